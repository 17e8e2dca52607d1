"""Compiling in forked copies: whatever happens to them, the results are right and none is left."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import tedsl
from tedsl.driver.processes import run_all


@pytest.fixture(autouse=True)
def _three_jobs(monkeypatch):
    monkeypatch.setenv("TEDSL_BUILD_JOBS", "3")


def after_a_copy_has_started(marker, in_copy):
    """Six tasks that give their numbers. The parent's wait until a copy has taken one."""
    parent = os.getpid()

    def task(number):
        if os.getpid() != parent:
            marker.touch()
            in_copy()
        while not marker.exists():
            time.sleep(0.01)
        return number, os.getpid() == parent

    return [partial(task, number) for number in range(6)]


def test_copies_share_the_work_also_from_a_thread(tmp_path):
    tasks = after_a_copy_has_started(tmp_path / "started", lambda: None)
    with ThreadPoolExecutor() as pool:
        numbers, in_parent = zip(*pool.submit(run_all, tasks).result(), strict=True)
    assert numbers == tuple(range(6))
    assert not all(in_parent)


@pytest.mark.parametrize("fail", [lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: 1 / 0])
def test_what_a_copy_fails_to_deliver_is_done_here(fail, tmp_path):
    tasks = after_a_copy_has_started(tmp_path / "started", fail)
    assert run_all(tasks) == [(number, True) for number in range(6)]


def test_an_error_is_raised_here():
    with pytest.raises(ValueError, match="invalid literal"):
        run_all([partial(int, text) for text in "12345x"])


def test_ctrl_c_ends_every_copy_with_one_traceback():
    code = (
        "import os, time; from tedsl.driver.processes import run_all\n"
        "run_all([lambda: (os.write(1, b'%d\\n' % os.getpid()), time.sleep(60))] * 6)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True, **pipes) as child:
        workers = [int(child.stdout.readline()) for _ in range(3)]
        os.killpg(child.pid, signal.SIGINT)
        assert child.stderr.read().count("KeyboardInterrupt") == 1
    for worker in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)


def test_a_wrong_number_of_jobs_is_explained(monkeypatch):
    monkeypatch.setenv("TEDSL_BUILD_JOBS", "many")
    with pytest.raises(tedsl.ArgumentError, match="TEDSL_BUILD_JOBS must be a whole number"):
        run_all([int])
