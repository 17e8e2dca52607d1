"""Schedules that have given wrong answers in tensor compilers, this one among them."""

import numpy as np
import pytest

import tedsl
from tedsl import lowering, te
from tedsl.driver import compile_program
from tedsl.ir import Allocate, find
from tedsl.schedule import record
from tests.fuzz.guards import suspicious
from tests.lang.running import integers, like


def run(s, given, out):
    """The result, with every access checked against its allocation."""
    program = lowering.finalize(tedsl.lower(s, [*given, out]))
    result = compile_program(suspicious(program))(*given.values())
    np.testing.assert_array_equal(compile_program(program)(*given.values()), result)
    return result.tolist()


def copy(x, name="copy"):
    return te.compute(x.shape, lambda *index: x[index], name=name)


@pytest.mark.parametrize("length", [0, 3, 1003])
@pytest.mark.parametrize("symbolic", [False, True])
def test_a_vectorised_split_covers_any_length(length, symbolic):
    x, data = te.placeholder((te.var("n") if symbolic else length,), "int32"), integers(length)
    y = x * 3
    s = te.create_schedule(y)
    s[y].vectorize(s[y].split(y.op.axis[0], 16)[1])
    assert run(s, {x: data}, y) == (data * 3).tolist()


def test_two_splits_that_do_not_divide_stay_in_bounds():
    data = integers(48)
    x = like(data)
    y = copy(middle := copy(x))
    s = te.create_schedule(y)
    s[middle].split(middle.op.axis[0], 10)
    s[middle].compute_at(s[y], s[y].split(y.op.axis[0], 32)[0])
    assert run(s, {x: data}, y) == data.tolist()


@pytest.mark.parametrize("factor", [12, 9, 10, 3])
def test_a_producer_at_a_fused_and_split_loop_makes_just_its_rows(factor):
    data = integers(12, 6)
    x = like(data)
    y = (middle := copy(x)) + 3
    s = te.create_schedule(y)
    s[middle].compute_at(s[y], s[y].split(s[y].fuse(*y.op.axis), factor)[0])
    assert run(s, {x: data}, y) == (data + 3).tolist()
    (scratch,) = find(Allocate, tedsl.lower(s, [x, y]).body)
    assert scratch.shape[0].value == {12: 2, 9: 2, 10: 3, 3: 1}[factor]


@pytest.mark.parametrize("part", [0, 1])
def test_rfactor_of_a_split_that_does_not_divide(part):
    data = integers(128, 128)
    x, k = like(data), te.reduce_axis((0, 128))
    y = te.compute((128,), lambda i: te.sum(x[i, k], axis=k))
    s = te.create_schedule(y)
    partial = s.rfactor(y, s[y].split(k, 10)[part])
    s[partial].parallel(partial.op.axis[0])
    assert partial.shape == ([13, 10][part], 128)
    assert run(s, {x: data}, y) == data.sum(1).tolist()


def ragged_sums():
    x, lengths = te.placeholder((10,), "int32"), te.placeholder((3,), "int32", name="lengths")

    def row(n):
        k = te.reduce_axis((0, lengths[n]))
        return te.sum(x[k], axis=k)

    given = {x: np.ones(10, "int32"), lengths: np.int32([0, 3, 10])}
    return given, te.compute((3,), row, name="sums")


@pytest.mark.parametrize("cached", [False, True])
def test_an_empty_ragged_row_is_written(cached):
    given, y = ragged_sums()
    s = te.create_schedule(y)
    if cached:
        local = s.cache_write(y, "local")
        s[local].compute_at(s[y], y.op.axis[0])
        for tensor in given:
            s[s.cache_read(tensor, "local", [local])].compute_at(s[y], y.op.axis[0])
    assert run(s, given, y) == [0, 3, 10]


def test_a_cache_of_a_reductions_bounds_cannot_go_inside_it():
    given, y = ragged_sums()
    s = te.create_schedule(y)
    cache = s.cache_read(s.tensor("lengths"), "local", [y])
    with pytest.raises(tedsl.ScheduleError, match="for the bounds of k"):
        s[cache].compute_at(s[y], y.op.reduce_axis[0])
    s[y].split(y.op.reduce_axis[0], 4)
    assert run(record.replay(te.create_schedule(y), record.to_data(s)), given, y) == [0, 3, 10]


def scan_of(x, step):
    state = te.placeholder(x.shape, x.dtype)
    update = te.compute(x.shape, lambda t, j: step(state, t, j) + x[t, j])
    return update, te.scan(te.compute((1, x.shape[1]), lambda _, j: x[0, j]), update, state)


def test_a_scan_inside_its_readers_rows_starts_from_the_beginning():
    data = integers(6, 25)
    x = like(data)
    _, total = scan_of(x, lambda state, t, j: state[t - 1, j])
    y = total + 1
    s = te.create_schedule(y)
    s[total].compute_at(s[y], s[y].split(y.op.axis[0], 3)[0])
    assert run(s, {x: data}, y) == (data.cumsum(0) + 1).tolist()


def test_a_column_of_a_scan_gets_the_first_steps_of_the_other_columns_that_it_reads():
    data = integers(4, 5)
    x = like(data)
    update, total = scan_of(x, lambda state, t, j: state[0, 4 - j])
    s = te.create_schedule(y := copy(total))
    s[update].compute_inline()
    s[total].compute_at(s[y], y.op.axis[1])
    assert run(s, {x: data}, y) == [data[0].tolist(), *(data[1:] + data[0, ::-1]).tolist()]


def test_states_of_different_ranks_share_a_storage_order():
    wide, narrow = te.placeholder((4, 3), "int64"), te.placeholder((4,), "int64")
    inits = [te.compute((1, 3), lambda _, j: j), te.compute((1,), lambda t: t + 1)]
    updates = [
        te.compute((4, 3), lambda t, j: wide[t - 1, j] + narrow[t - 1]),
        te.compute((4,), lambda t: narrow[t - 1] * 2),
    ]
    total, _ = te.scan(inits, updates, [wide, narrow])
    s = te.create_schedule(y := copy(total))
    s[total].reorder_storage(*total.op.axis[::-1])
    assert run(s, {}, y) == [[j + 2**t - 1 for j in range(3)] for t in range(4)]


def test_a_part_of_a_scatter_holds_the_elements_beyond_its_domain():
    data = integers(8)
    x = like(data)
    marked = te.scatter(x, (3,), lambda i: (i, 0))
    s = te.create_schedule(y := copy(marked))
    s[marked].compute_at(s[y], s[y].split(y.op.axis[0], 4)[0])
    assert run(s, {x: data}, y) == [0, 0, 0, *data[3:]]


@pytest.mark.parametrize("shape", [(0, 0), (4, 0), (4, 1), (1, 4), (3, 4)])
def test_both_loops_of_a_reduction_may_be_vectorised_however_short(shape):
    data = integers(*shape)
    x, axes = like(data), [te.reduce_axis((0, size)) for size in shape]
    y = te.compute((), lambda: te.sum(x[axes], axis=axes))
    s = te.create_schedule(y)
    for axis in axes:
        s[y].vectorize(axis)
    assert run(s, {x: data}, y) == data.sum()


def box_mean():
    p = te.compute((14, 14), lambda y, x: 2 * (x - 2) + 5 * (y - 2), name="p")
    r, c = te.reduce_axis((-2, 3), "r"), te.reduce_axis((-2, 3), "c")
    q = te.compute((10, 10), lambda y, x: te.sum(p[y + 2 + r, x + 2 + c], axis=[r, c]), name="q")
    return p, q, q // 25


def test_two_windows_slide_one_inside_the_other():
    p, q, out = box_mean()
    s = te.create_schedule(out)
    s[q].compute_at(s[out], out.op.axis[0])
    s[p].compute_at(s[q], q.op.axis[1])
    s[q].store_root()
    s[p].store_root()
    assert run(s, {}, out) == [[2 * x + 5 * y for x in range(10)] for y in range(10)]


def test_a_vector_loop_is_not_fused_with_a_reduction():
    _, q, out = box_mean()
    s = te.create_schedule(out)
    s[q].reorder(*q.op.axis[::-1])
    s[q].vectorize(q.op.axis[0])
    with pytest.raises(tedsl.ScheduleError, match="r is a loop of the reduction and y is not"):
        s[q].fuse(q.op.axis[0], q.op.reduce_axis[0])
    assert run(s, {}, out) == [[2 * x + 5 * y for x in range(10)] for y in range(10)]


def test_the_tiles_of_a_triangular_product_keep_the_triangle():
    matrix, vector = integers(10, 10), integers(10)
    a, x = like(matrix), like(vector)

    def row(i):
        j = te.reduce_axis((0, i + 1), "j")
        return te.sum(a[i, j] * x[j], axis=j)

    s = te.create_schedule(y := te.compute((10,), row))
    s[y].tile(*y.op.axis, *y.op.reduce_axis, 4, 4)
    assert run(s, {a: matrix, x: vector}, y) == (np.tril(matrix) @ vector).tolist()
