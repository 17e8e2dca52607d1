"""Running one candidate. `run` is what an executor is given; it hands the job to a child."""

import os
import pickle
import platform
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from schedules.records import cpu_key

IDLE_SECONDS = 10
"""A child is kept this long for the next job, and ends by itself a while later."""
TIMED_OUT = "timed out"


@dataclass(frozen=True)
class Job:
    """A schedule to try. The problem is `packed` only for a child that has asked for it."""

    number: int
    problem: str
    steps: list[Any]
    threads: int
    timeout: float
    to_beat: float
    packed: bytes | None = None


@dataclass(frozen=True)
class Outcome:
    seconds: float | None = None
    error: str | None = None
    needs_problem: bool = False
    cpu: str = ""
    worker: str = ""


class _Child:
    def __init__(self) -> None:
        # Candidates would only push useful code out of the cache.
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "TEDSL_CACHE_MB": "0"}
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", "tedsl.tuning.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={**os.environ, **settings, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the search to handle.
        )
        self._used, self._parent = time.monotonic(), os.getpid()

    @property
    def is_ready(self) -> bool:
        is_fresh = time.monotonic() - self._used < IDLE_SECONDS
        return is_fresh and self._parent == os.getpid() and self._process.poll() is None

    def ask(self, job: Job) -> Outcome:
        try:
            pickle.dump(job, self._process.stdin)
            self._process.stdin.flush()
            outcome: Outcome = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            if (status := self._process.wait()) == -signal.SIGALRM:
                return Outcome(error=TIMED_OUT)
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace").strip().splitlines()
            return Outcome(error=f"crashed: {said[-1] if said else f'exit status {status}'}")
        self._used = time.monotonic()
        return outcome

    def close(self) -> None:
        if self._parent == os.getpid():
            self._process.kill()
        with suppress(BrokenPipeError), self._errors, self._process:
            pass


_idle: list[_Child] = []


def run(job: Job) -> Outcome:
    """The outcome of a job, with the CPU that it ran on."""
    child = None
    with suppress(IndexError):
        while not (child := _idle.pop()).is_ready:
            child.close()
            child = None
    child = child or _Child()
    try:
        outcome = child.ask(job)
    except BaseException:
        child.close()
        raise
    _idle.append(child)
    worker = f"{platform.node()} {os.getpid()} {threading.get_ident()}"
    return replace(outcome, cpu=cpu_key(), worker=worker)


def close_children() -> None:
    """End this process's idle children."""
    with suppress(IndexError):
        while True:
            _idle.pop().close()


class OneAtATime(Executor):
    """The executor of a search that is given none, so that no trial disturbs another."""

    def submit(self, fn: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(fn(*args, **kwargs))
        return future
