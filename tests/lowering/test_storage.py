"""Sliding windows and folded histories hold little, and compute nothing twice."""

from dataclasses import replace

import numpy as np
import pytest

import tedsl
from tedsl import lowering, te
from tedsl.driver import compile_program
from tedsl.ir import ZERO, Allocate, Buffer, Const, For, Load, LoopKind, Store, block, find, rewrite
from tests.fuzz.guards import suspicious
from tests.lang.running import check, integers, like

IMAGE = integers(34, 12)
ACROSS = IMAGE[:, :-2] + IMAGE[:, 1:-1] + IMAGE[:, 2:]
BLURRED = ACROSS[:-2] + ACROSS[1:-1] + ACROSS[2:]


def blur(height):
    x = te.placeholder((height, 12), "int32", name="x")
    rows = te.compute((height, 10), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2], name="rows")
    y = te.compute((height - 2, 10), lambda i, j: rows[i, j] + rows[i + 1, j] + rows[i + 2, j])
    return te.create_schedule(y), x, rows, y


def stores_to(name, program, *arrays):
    """How many elements of one buffer a serial program writes."""
    tally = Buffer("tally", (Const(1),), "int64")
    count = Load(tally, (ZERO,))

    def counting(node):
        if isinstance(node, Store) and node.targets[0].buffer.name == name:
            return block([node, Store((count,), (count + 1,))])

    body = block([Store((count,), (ZERO,)), rewrite(program.body, counting)])
    params, outputs = (*program.params, tally), (*program.outputs, tally)
    counted = lowering.finalize(replace(program, body=body, params=params, outputs=outputs))
    return compile_program(counted)(*arrays)[-1][0]


@pytest.mark.parametrize("height", [34, te.var("height")], ids=["static", "symbolic"])
def test_a_sliding_window_holds_four_rows_and_computes_each_element_once(height):
    s, x, rows, y = blur(height)
    s[rows].compute_at(s[y], y.op.axis[0])
    assert stores_to("rows", tedsl.lower(s, [x, y]), IMAGE) == 3 * 32 * 10
    s[rows].store_root()
    program = tedsl.lower(s, [x, y])
    assert [a.shape for a in find(Allocate, program.body)] == [(Const(4), Const(10))]
    assert stores_to("rows", program, IMAGE) == 34 * 10
    check(y, {x: IMAGE}, BLURRED, s)


def test_storage_outside_a_parallel_loop_sinks_into_it():
    s, x, rows, y = blur(34)
    strips, row = s[y].split(y.op.axis[0], 8)
    s[y].parallel(strips)
    s[rows].compute_at(s[y], row)
    s[rows].store_root()
    task = tedsl.lower(s, [x, y]).body
    assert isinstance(task, For) and task.kind is LoopKind.PARALLEL
    assert isinstance(task.body, Allocate) and task.body.shape == (Const(4), Const(10))
    check(y, {x: IMAGE}, BLURRED, s)


def test_store_at_starts_the_window_afresh_in_each_strip():
    s, x, rows, y = blur(34)
    strips, row = s[y].split(y.op.axis[0], 8)
    s[rows].compute_at(s[y], row)
    s[rows].store_at(s[y], strips)
    assert stores_to("rows", tedsl.lower(s, [x, y]), IMAGE) == 4 * 10 * 10
    check(y, {x: IMAGE}, BLURRED, s)


def test_a_recurrence_of_which_only_the_end_is_read_keeps_two_steps():
    x = like(IMAGE)
    total = te.recurrence(
        x.shape, "int32", lambda own, t, j: x[t, j] + te.if_then_else(t > 0, own[t - 1, j], 0)
    )
    s = te.create_schedule(y := te.compute((12,), lambda j: total[33, j]))
    assert [a.shape for a in find(Allocate, tedsl.lower(s, [x, y]).body)] == [(Const(2), Const(12))]
    check(y, {x: IMAGE}, IMAGE.sum(0, "int32"), s)


@pytest.mark.parametrize("side", [10**6, 2**32, te.var("n")], ids=str)
def test_scratch_too_large_to_allocate_is_a_memory_error(side):
    huge = te.compute((side,) * 3, lambda i, j, k: i + j + k, name="huge")
    at = te.placeholder((1,), "int64")
    y = te.compute((1,), lambda i: huge[at[i], at[i], at[i]])
    sizes = {} if isinstance(side, int) else {side: 2**22}
    with pytest.raises(MemoryError, match="not enough memory for huge"):
        tedsl.build(te.create_schedule(y), [*sizes, at, y])(*sizes.values(), np.int64([0]))


def test_a_gathered_producer_takes_the_size_of_its_tensor_not_the_range_of_the_index():
    x, at = te.placeholder((te.var("n"),), "int64"), te.placeholder((3,), "int32")
    doubled = x * 2
    s = te.create_schedule(y := te.compute((3,), lambda i: doubled[at[i]]))
    s[doubled].compute_at(s[y], y.op.axis[0])
    s[doubled].vectorize(doubled.op.axis[0])
    check(y, {x: np.arange(6), at: np.int32([5, 0, 2])}, np.int64([10, 0, 4]), s)


def test_a_large_region_does_not_overflow_a_workers_stack():
    wide = te.compute((4, 2**22), lambda i, j: (i + j).astype("int32"))
    k = te.reduce_axis((0, 2**22))
    s = te.create_schedule(y := te.compute((4,), lambda i: te.max(wide[i, k], axis=k)))
    s[y].parallel(y.op.axis[0])
    s[wide].compute_at(s[y], y.op.axis[0])
    assert tedsl.build(s, [y])().tolist() == [2**22 - 1 + i for i in range(4)]


def test_scratch_may_be_sized_by_a_loop_that_is_then_simplified_away():
    data = integers(2, 7)
    x = like(data)
    y = te.compute((1, 5), lambda i, j: x[2 * i, j] + x[2 * i, j + 2])
    s = te.create_schedule(y)
    outer, inner = s[y].split(s[y].fuse(*y.op.axis), 3)
    s[y].vectorize(inner)
    _, inner = s[y].split(s[y].fuse(outer, inner), 5)
    s[s.cache_write(y, "local")].compute_at(s[y], inner)
    check(y, {x: data}, data[:1, :5] + data[:1, 2:], s)


def test_a_step_of_a_scan_is_not_computed_ahead_of_its_time():
    data = integers(7, 6)
    x = te.placeholder((te.var("n"), te.var("m")), "int32", name="x")
    state = te.placeholder(x.shape, "int32", name="state")
    tripled = te.compute(x.shape, lambda t, j: state[t - 1, j] * 3)
    step = te.compute(x.shape, lambda t, j: tripled[t, j] + x[t, j])
    y = te.scan(te.compute((1, x.shape[1]), lambda _, j: x[0, j]), step, state)
    s = te.create_schedule(y)
    s[tripled].store_root()
    s[step].vectorize(s[step].fuse(*step.op.axis))
    expected = data.copy()
    for t in range(1, 7):
        expected[t] += expected[t - 1] * 3
    check(y, {x: data}, expected, s)


def test_a_step_that_fuses_its_time_with_another_axis_finds_its_producers():
    data = integers(5, 6)
    x, state = like(data), like(data, "state")
    step = te.compute(x.shape, lambda t, j: state[t - 1, j] + x[t, j])
    sums = te.recurrence(
        x.shape, "int32", lambda f, t, j: te.if_then_else(j > 0, f[t, j - 1], 0) + step[t, j]
    )
    y = te.scan(te.compute((1, 6), lambda _, j: x[0, j]), sums, state)
    s = te.create_schedule(y)
    s[sums].fuse(*sums.op.axis)
    expected = data.copy()
    for t in range(1, 5):
        expected[t] = np.cumsum(expected[t - 1] + data[t])
    guarded = compile_program(suspicious(lowering.finalize(tedsl.lower(s, [x, y]))))
    np.testing.assert_array_equal(guarded(data), expected)
