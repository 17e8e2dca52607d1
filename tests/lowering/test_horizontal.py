"""The lanes of unrolled rows are combined side by side, and give what each row gives alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import te
from tests.codegen.assembly import shortest_loop_with
from tests.codegen.programs import X86, fenced

lowest_and_place = te.comm_reducer(
    lambda a, b: (te.minimum(a[0], b[0]), te.if_then_else(a[0] < b[0], a[1], b[1])),
    lambda value, place: (te.max_value(value), te.const(0, place)),
)


def by_rows(x, reduce, rows, lanes, target="llvm"):
    k = te.reduce_axis((0, x.shape[1]))
    y = te.compute(x.shape[:1], lambda i: reduce(x[i, k], k))
    s = te.create_schedule(y)
    strips, lane = s[y].vectorize(k, lanes)
    if rows:
        s[y].reorder(strips, s[y].unroll(y.op.axis[0], rows)[1], lane)
    return tedsl.build(s, [x, y], target)


def total(value, k):
    return te.sum(value, axis=k)


@pytest.mark.parametrize(("rows", "lanes"), [(3, 16), (8, 8), (11, 4)])
def test_sums_keep_their_bits(rows, lanes):
    x = te.placeholder((te.var("n"), 37))
    together, alone = by_rows(x, total, rows, lanes), by_rows(x, total, 0, lanes)
    for n in 1, rows, 2 * rows + 2:
        data = np.random.default_rng(n).standard_normal((n, 37), "float32")
        np.testing.assert_allclose(together(fenced(data)), data.sum(1), atol=1e-5)
        assert_array_equal(together(data), alone(data))


def test_a_reducer_of_pairs_finds_each_rows_own_place():
    x = te.placeholder((13, 20), "int32")
    kernel = by_rows(x, lambda value, k: lowest_and_place((value, k), axis=k)[1], 5, 8)
    data = np.random.default_rng(0).permutation(260).reshape(13, 20).astype("int32")
    assert_array_equal(kernel(data), data.argmin(1))


def test_eight_rows_take_fewer_than_four_instructions_each():
    kernel = by_rows(te.placeholder((64, 8)), total, 8, 8, f"{X86} -mcpu=haswell")
    loads_and_looping = 2 * 8 + 4
    assert len(shortest_loop_with(kernel, "vaddps").splitlines()) < loads_and_looping + 4 * 8


def test_the_rows_of_a_recurrence_finish_in_order():
    x, k = te.placeholder((8, 8), "int32"), te.reduce_axis((0, 8))
    y = te.recurrence(
        (8,), "int32", lambda y, i: te.sum(x[i, k], axis=k) + te.if_then_else(i > 0, y[i - 1], 0)
    )
    s = te.create_schedule(y)
    strips, lane = s[y].vectorize(k, 4)
    s[y].reorder(strips, y.op.axis[0], lane)
    s[y].unroll(y.op.axis[0])
    data = np.arange(64, dtype="int32").reshape(8, 8)
    assert_array_equal(tedsl.build(s, [x, y])(data), data.sum(1).cumsum())
