"""Memory that cannot be had, stacks that are small, and things that must be freed."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest

import tedsl
import topi
from tedsl import graph, te
from tedsl.driver import program_of
from tests.runtime.examples import layer, row_sums, run_python

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def through_scratch(size, n=None):
    """Each element of the result reads the two ends of `size` elements of scratch of its own."""
    x = te.placeholder((4,), "int64", name="x")
    wide = te.compute((4, size), lambda i, j: x[i] + j, name="wide")
    y = te.compute((4,), lambda i: wide[i, 0] + wide[i, size - 1], name="y")
    s = te.create_schedule(y)
    s[wide].compute_at(s[y], y.op.axis[0])
    s[y].parallel(y.op.axis[0])
    return tedsl.build(s, [x, y] if n is None else [x, n, y])


def test_scratch_too_large_is_a_memory_error_and_the_kernel_lives_on():
    n = te.var("n")
    kernel, x = through_scratch(n, n), np.arange(4)
    for call in lambda: kernel(x, 2**47), lambda: through_scratch(2**46)(x):
        with pytest.raises(MemoryError, match="not enough memory for wide"):
            call()
    assert kernel(x, 10).tolist() == [9, 11, 13, 15]


@pytest.mark.parametrize("size", [2**24, 2**32, 2**47])
def test_an_output_too_large_is_a_memory_error(size):
    n = te.var("n")
    y = te.compute((n, n), lambda i, j: i + j, name="y")
    with pytest.raises(MemoryError, match="memory"):
        tedsl.build(te.create_schedule(y), [n, y])(size)
    with pytest.raises(MemoryError, match="memory"):
        tedsl.jit(lambda x: topi.broadcast_to(x, (size, size)))(np.ones(1))


def test_a_graph_whose_arena_or_data_dependent_result_is_too_large_is_a_memory_error():
    x = graph.var("x", (), "int64")
    spread = graph.cumsum(graph.broadcast_to(x, (2**46,)))
    for body in graph.take(spread, x), graph.arange(x):
        with pytest.raises(MemoryError, match="not enough memory"):
            graph.build(graph.Function([x], body))(2**46 - 1)


@pytest.mark.parametrize("size", [8000, 4_000_000])
def test_a_large_region_overflows_neither_a_workers_stack_nor_a_small_callers(size):
    kernel, results = through_scratch(size), []
    before = threading.stack_size(256 << 10)
    caller = threading.Thread(target=lambda: results.append(kernel(np.arange(4))))
    caller.start()
    threading.stack_size(before)
    caller.join()
    assert results[0].tolist() == [2 * i + size - 1 for i in range(4)]


def test_nothing_holds_on_to_a_dropped_kernel_or_graph():
    kernel, run = row_sums(), layer()
    held = [kernel, program_of(kernel), run, run.run.kernels[0], run.run.constants[0]]
    references = list(map(weakref.ref, held))
    del kernel, run, held
    gc.collect()
    assert [reference() for reference in references] == [None] * 5


@needs_linux
@pytest.mark.parametrize("calls", [300_000, pytest.param(3_000_000, marks=pytest.mark.slow)])
def test_calls_leave_memory_flat(calls):
    script = (
        f"from tests.programs.memory import *; marks = calling({calls}); print(marks[3] - marks[0])"
    )
    assert float(*run_python(script, TEDSL_NUM_THREADS="1")) < 1


@needs_linux
@pytest.mark.slow
def test_two_thousand_kernels_leave_memory_flat():
    script = (
        "from tests.programs.memory import *; marks = building(2000); print(marks[3] - marks[1])"
    )
    assert float(*run_python(script, seconds=900)) < 8
