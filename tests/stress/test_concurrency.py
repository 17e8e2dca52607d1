"""Whole builds and calls among threads and processes, and at exit."""

import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tedsl
import topi
from tests.runtime.examples import EXAMPLES, check_row_sums, row_sums, run_python

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


@pytest.fixture(autouse=True)
def _three_threads():
    before = tedsl.get_num_threads()
    tedsl.set_num_threads(3)
    yield
    tedsl.set_num_threads(before)


def test_eight_threads_build_save_and_call_at_once(tmp_path):
    examples = list(EXAMPLES.values())
    shared = [make() for make, _ in examples]

    def work(seed):
        make, check = examples[seed % 3]
        make().save(tmp_path / str(seed % 3))
        own, x = tedsl.load(tmp_path / str(seed % 3)), np.arange(50_000 + seed)
        total = tedsl.jit(lambda x: topi.sum(x * seed))
        for _ in range(30):
            check(own), check(shared[seed % 3])
            assert total(x) == seed * x.sum()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as executor:
            list(executor.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


def test_eight_threads_may_all_be_the_first_to_use_tedsl():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, tedsl

        def work(seed):
            x = np.arange(100_000.0)
            if seed % 2:
                return tedsl.jit(lambda x: x + seed, dynamic=True)(x)[0]
            v = tedsl.graph.var("x", x.shape, "float64")
            return tedsl.graph.build(tedsl.graph.Function([v], v + seed))(x)[0]

        print(*map(int, ThreadPoolExecutor(8).map(work, range(8))))
    """
    assert run_python(script) == list("01234567")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_process_pools_call_and_build_after_the_thread_pool_has_run(method):
    check_row_sums(kernel := row_sums())
    with multiprocessing.get_context(method).Pool(2) as pool:
        pool.map_async(check_row_sums, [kernel] * 4).get(60)
        built = pool.map_async(row_sums, ["llvm"] * 2).get(60)
    for each in kernel, *built:
        check_row_sums(each)


def test_a_child_forked_while_other_threads_call_can_build_and_call():
    script = """
        import os, signal, threading
        from tests.programs.memory import *

        def churn():
            while True:
                kernel(long, ROWS)

        kernel, long = gather(0), np.arange(1 << 20)
        for _ in range(2):
            threading.Thread(target=churn, daemon=True).start()
        for n in range(6):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(int(gather(-n)(long, ROWS)[0] != 3 - n))
            assert os.waitpid(child, 0)[1] == 0
    """
    run_python(script, TEDSL_NUM_THREADS="3")


def test_the_interpreter_exits_with_kernels_alive_running_and_called_last_of_all():
    script = """
        import atexit, threading
        from tests.runtime.examples import *

        kernel, run = row_sums(), layer()
        cycle = [kernel, run, doubling()]
        cycle.append(cycle)
        big, rows = np.ones((1 << 20, 4), "float32"), np.zeros(1, "int32")
        for _ in range(2):
            forever = lambda own=row_sums(): all(own(big, rows, 1.0) for _ in iter(int, 1))
            threading.Thread(target=forever, daemon=True).start()

        class Last:
            def __del__(self, arguments=(X, rows, 1.0), kernel=kernel, write=os.write):
                write(1, b"%d" % len(kernel(*arguments)))

        sys.last = Last()
        atexit.register(check_layer, run)
    """
    assert run_python(script, TEDSL_NUM_THREADS="4") in ([], ["1"])


@pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity")
@pytest.mark.parametrize(("setting", "threads"), [("", "1"), ("64", "64")])
def test_one_allowed_cpu_serves_any_number_of_threads(setting, threads):
    script = """
        import os, pickle, sys, numpy as np, tedsl
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        kernel, x = pickle.loads(bytes.fromhex(sys.argv[1])), np.ones((5000, 4), "float32")
        rows = np.arange(5000, dtype="int32")
        print(tedsl.get_num_threads(), all((kernel(x, rows, n) == 4 * n).all() for n in range(300)))
    """
    kernel = pickle.dumps(row_sums()).hex()
    assert run_python(script, kernel, TEDSL_NUM_THREADS=setting) == [threads, "True"]


def test_a_child_forked_while_another_thread_builds_can_build():
    script = """
        import itertools, os, signal, sys, threading, numpy as np, tedsl
        from tedsl import te

        def build(n):
            y = te.recurrence((te.var(),), "int64", lambda y, i: te.if_then_else(i, y[i - 1], n))
            return tedsl.build(te.create_schedule(y), [y])(np.empty(3, "int64"))[2]

        build(0)
        sys.setswitchinterval(1e-5)
        threading.Thread(target=lambda: all(map(build, itertools.count(1))), daemon=True).start()
        for n in range(20):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(int(build(-n) != -n))
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """
    run_python(script)
