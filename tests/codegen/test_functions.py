"""Scratch memory, and programs that call other programs."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tedsl import BoundsError
from tedsl.codegen.cpu.program import generate
from tedsl.ir import Allocate, Check, Failure, Invoke, Timed, View, Views, block
from tedsl.target import parse_target
from tests.codegen.programs import (
    PARALLEL,
    at,
    buffer,
    build,
    expr,
    less,
    loop,
    program,
    put,
    size,
    total,
)


def increment():
    n = size()
    x, y = buffer("x", [n], "int64"), buffer("y", [n], "int64")
    small = Check(less(at(x, 0), 10**6), Failure("BoundsError", ("reached ", at(x, 0))))
    return program([x], [y], block([small, loop(n, lambda i: put(y, i, at(x, i) + 1), PARALLEL)]))


def chain(length):
    """Add `length` to x, one call at a time, through two halves of an arena."""
    n, step = size(), increment()
    x, y, arena = (
        buffer("x", [n], "int64"),
        buffer("y", [n], "int64"),
        buffer("arena", [n * 16], "uint8"),
    )
    steps = [buffer("t", [n], "int64") for _ in range(length - 1)]
    views = tuple(View(t, arena, n * (i % 2 * 8)) for i, t in enumerate(steps))
    calls = block(Invoke(step, ends, (n,)) for ends in zip([x, *steps], [*steps, y], strict=True))
    return [x], [y], Allocate(arena, arena.shape, Views(views, calls))


def test_a_callee_is_emitted_once_and_its_failure_is_the_callers():
    kernel = build(*chain(1000))
    assert_array_equal(kernel(np.arange(5)), np.arange(5) + 1000)
    assert kernel.get_source().count("call i32 @tedsl_parallel") == 1
    with pytest.raises(BoundsError, match="reached 1000000"):
        kernel(np.array([10**6 - 500]))


def test_generated_text_is_the_same_each_time():
    first, second = (generate(program(*chain(40)), parse_target()) for _ in range(2))
    assert first == second


def test_a_program_may_have_hundreds_of_parameters():
    xs, y = [buffer("x", [1], "int64") for _ in range(300)], buffer("y", [300], "int64")
    kernel = build(xs, [y], block(put(y, i, at(x, 0)) for i, x in enumerate(xs)))
    assert_array_equal(kernel(*np.arange(300).reshape(300, 1)), np.arange(300))


@pytest.mark.parametrize("length", [3, 5000, 2 * 10**6])
def test_each_task_has_scratch_of_its_own(length):
    y, t = buffer("y", [4], "int64"), buffer("t", [length], "int64")

    def task(i):
        fill = loop(length, lambda k: put(t, k, k + i))
        return Allocate(
            t,
            t.shape,
            block([fill, put(y, i, total(0, length, lambda k: at(t, expr(length - 1) - k)))]),
        )

    wanted = length * (length - 1) // 2 + length * np.arange(4)
    assert_array_equal(build([], [y], loop(4, task, PARALLEL))(), wanted)


def test_scratch_that_is_too_large_is_a_memory_error():
    n, m = size(), size("m")
    y, t, u = buffer("y", [1]), buffer("t", [n, m]), buffer("u", [n * m - 5])
    for scratch in (t, u):
        kernel = build([n, m], [y], Allocate(scratch, scratch.shape, put(y, 0, at(y, 0))))
        kernel(0, 2**47)
        for huge in (2**27, 2**27), (2**32, 2**32):
            with pytest.raises(
                MemoryError, match=f"not enough memory for {scratch.name}, a float32"
            ):
                kernel(*huge)


def test_hundreds_of_allocations_may_nest():
    n = size()
    stages = [buffer("t", [n], "int64") for _ in range(202)]
    body = block([])
    for before, after in reversed(list(pairwise(stages))):
        body = block([loop(n, lambda i, a=after, b=before: put(a, i, at(b, i) + 1)), body])
        body = body if after is stages[-1] else Allocate(after, after.shape, body)
    assert build(stages[:1], stages[-1:], body)(np.arange(3)).tolist() == [201, 202, 203]


def test_timed_statements_add_to_their_counter():
    x, y, spent = (
        buffer("x", [9], "int64"),
        buffer("y", [9], "int64"),
        buffer("spent", [2], "int64"),
    )
    kernel = build([x], [y, spent], Timed(at(spent, 1), Invoke(increment(), (x, y), (expr(9),))))
    _, counters = kernel(np.arange(9), np.arange(9), np.array([7, 7]))
    assert counters[0] == 7 and counters[1] > 7
