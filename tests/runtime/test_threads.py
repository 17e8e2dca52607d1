"""The thread pool, and kernels among Python's threads and processes."""

import os
import pickle
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl.ir import Allocate, Check, Failure, Invoke, View, Views, block
from tests.codegen.programs import PARALLEL, at, buffer, build, less, loop, program, put, size


def accumulate():
    """y += x, which shows any iteration that ran twice or never. It fails at a negative x."""
    n = size()
    x, y, t = (buffer(name, [n], "int64") for name in "xyt")

    def body(i):
        positive = Check(less(-1, at(x, i)), Failure("BoundsError", ("negative at ", i)))
        return block([positive, put(t, i, at(x, i)), put(y, i, at(y, i) + at(t, i))])

    return [x], [y], Allocate(t, t.shape, loop(n, body, PARALLEL))


@pytest.fixture(scope="module")
def kernel():
    return build(*accumulate())


@pytest.fixture(autouse=True)
def _restore_threads():
    before = tedsl.get_num_threads()
    yield
    tedsl.set_num_threads(before)


def run_script(text, **environment):
    prelude = "import numpy as np, tedsl\nfrom tests.runtime.test_threads import *\n"
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", prelude + textwrap.dedent(text)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.parametrize("threads", [1, 2, 3, 17])
def test_each_iteration_runs_exactly_once(kernel, threads):
    tedsl.set_num_threads(threads)
    assert tedsl.get_num_threads() == threads
    for length in (0, 1, 2, 16, 1000, 100_003):
        x, y = np.arange(length), np.zeros(length, "int64")
        for _ in range(20):
            kernel(x, y)
        assert_array_equal(y, 20 * x)


@pytest.mark.parametrize("place", [0, 49_999, 99_999])
def test_a_failure_in_any_task_reaches_the_caller(kernel, place):
    tedsl.set_num_threads(4)
    x = np.ones(100_000, "int64")
    x[place] = -1
    with pytest.raises(tedsl.BoundsError, match=f"negative at {place}$"):
        kernel(x)
    assert kernel(abs(x), np.zeros_like(x)).all()


def test_a_parallel_loop_may_call_another():
    x, y = buffer("x", [6, 50], "int64"), buffer("y", [6, 50], "int64")
    rows = tuple(buffer("row", [50], "int64") for _ in range(2))

    def body(i):
        views = tuple(View(row, whole, i * 400) for row, whole in zip(rows, (x, y), strict=True))
        return Views(views, Invoke(program(*accumulate()), rows, (x.shape[1],)))

    tedsl.set_num_threads(3)
    data = np.arange(300).reshape(6, 50)
    assert_array_equal(build([x], [y], loop(6, body, PARALLEL))(data, data.copy()), 2 * data)


def test_python_threads_may_build_and_call_at_once(kernel):
    def work(seed):
        own, x, y = build(*accumulate()), np.arange(30_000) + seed, np.zeros(30_000, "int64")
        for turn in range(50):
            tedsl.set_num_threads(2 + turn // 20)
            own(x, kernel(x, y))
        return np.array_equal(y, 100 * x)

    with ThreadPoolExecutor(8) as executor:
        assert all(executor.map(work, range(8)))


def test_a_long_call_lets_other_threads_run():
    n, y = size(), buffer("y", [2], "int64")
    kernel = build([n], [y], loop(n, lambda i: put(y, i % 2, at(y, (i + 1) % 2) * 3 + i)))
    out, seen = np.zeros(2, "int64"), set()
    caller = threading.Thread(target=kernel, args=(10**8, out))
    caller.start()
    while caller.is_alive():
        seen.add(int(out[0]))
    assert len(seen) > 2


def test_the_pool_survives_fork_and_exit():
    script = """
        kernel, x = build(*accumulate()), np.arange(50_000)
        kernel(x)
        if not (child := os.fork()):
            os._exit(int(not np.array_equal(kernel(x, x.copy()), 2 * x)))
        print(tedsl.get_num_threads(), os.waitpid(child, 0)[1])
        threading.Thread(target=lambda: [kernel(x) for _ in iter(int, 1)], daemon=True).start()
    """
    assert run_script(script, TEDSL_NUM_THREADS="5") == ["5", "0"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and sets the affinity")
def test_memory_stays_flat_over_calls_failures_and_threads():
    script = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        kernel, x, bad = build(*accumulate()), np.arange(100_000), np.arange(100_000)[::-1] - 1
        def churn():
            for _ in range(200):
                worker = threading.Thread(target=kernel, args=(x,))
                worker.start(), worker.join()
                pytest.raises(tedsl.BoundsError, kernel, bad)
                type(kernel)(*kernel.parts)
            return int(Path("/proc/self/statm").read_text().split()[1]) * 4096
        print(tedsl.get_num_threads(), -churn() + churn() < 8 << 20)
    """
    assert run_script(script, TEDSL_NUM_THREADS="") == ["1", "True"]


@pytest.mark.parametrize("count", [0, -1, 10**6, 2.0, "2", True])
def test_a_senseless_number_of_threads_is_refused(count):
    with pytest.raises(tedsl.TedslError, match="the number of threads must be"):
        tedsl.set_num_threads(count)


def test_running_a_pickled_kernel_imports_no_compiler(kernel):
    script = (
        "import pickle, sys, numpy as np\n"
        "assert pickle.load(sys.stdin.buffer)(np.arange(3), np.arange(3)).sum() == 6\n"
        "assert not {'tedsl.ir', 'tedsl.codegen'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps(kernel),
        cwd=Path(__file__).parents[2],
        check=True,
    )
