"""`sum_in_blocks`. A float32 accumulator that adds ones stalls at 2**24, so data starts there."""

import numpy as np
import pytest

import tedsl
from tedsl import te

LARGE = 2.0**24


def ones_after_a_large_term(*shape):
    data = np.ones(shape, "float32")
    data.reshape(len(data), -1)[:, 0] = LARGE
    return data


def as_written(s, total):
    pass


def in_lanes(s, total):
    s[total].vectorize(total.op.reduce_axis[-1])


def in_a_register_tile(s, total):
    outer, rows = s[total].split(total.op.axis[0], 2)
    s[total].reorder(outer, *total.op.reduce_axis, rows)
    s[total].unroll(rows)


def in_place(s, total):
    s[total].reorder(*total.op.reduce_axis, total.op.axis[0])
    s[total].vectorize(total.op.axis[0])


def in_a_new_stage(s, total):
    s.cache_write(total, "local")


def nested_in_its_reader(s, total):
    s[total].compute_inline()


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    "arrange",
    [as_written, in_lanes, in_a_register_tile, in_place, in_a_new_stage, nested_in_its_reader],
)
def test_only_the_first_block_loses_terms(arrange, symbolic):
    shape = (3, 50, 301)
    x = te.placeholder([te.var(name) for name in "nhw"] if symbolic else shape)
    r, c = te.reduce_axis((0, x.shape[1]), "r"), te.reduce_axis((0, x.shape[2]), "c")
    total = te.compute(x.shape[:1], lambda i: te.sum(x[i, r, c], axis=[r, c]))
    out = te.compute(total.shape, lambda i: total[i] * 1)
    s = te.create_schedule(out)
    s[total].sum_in_blocks(8)
    arrange(s, total)
    kernel = tedsl.build(s, [x, out])
    counted = kernel(ones_after_a_large_term(*shape)) - LARGE
    np.testing.assert_allclose(counted, 50 * 301 - 1, atol=12)
    for small in [(2, 0, 4), (1, 2, 3)] * symbolic:
        np.testing.assert_array_equal(kernel(np.ones(small, "float32")), np.prod(small[1:]))


@pytest.mark.parametrize("nested", [False, True])
def test_ragged_rows_keep_infinities_and_other_reducers_work(nested):
    x, ends = te.placeholder((te.var("n"),)), te.placeholder((5,), "int32")
    pair = te.comm_reducer(lambda a, b: (a[0] + b[0], te.maximum(a[1], b[1])), lambda *_: (0, -9))

    def row(i):
        k = te.reduce_axis((ends[i], ends[i + 1]))
        both = pair((x[k], x[k]), axis=k)
        return (te.sum(x[k], axis=k), *both) if nested else both

    results = te.compute((4,), row)
    s = te.create_schedule(results[0])
    s[results[0]].sum_in_blocks(4)
    data = np.arange(30, dtype="float32")
    data[12] = np.inf
    *sums, peaks = tedsl.build(s, [x, ends, *results])(data, np.array([0, 3, 3, 20, 30], "int32"))
    assert all(each.tolist() == [3, 0, np.inf, 245] for each in sums)
    assert peaks.tolist() == [2, -9, np.inf, 29]


@pytest.mark.parametrize(("dtype", "length"), [("float32", 4096), ("int32", 10**6)])
def test_sums_that_are_short_or_exact_keep_their_loops(dtype, length):
    x, k = te.placeholder((length,), dtype), te.reduce_axis((0, length))
    total = te.compute((), lambda: te.sum(x[k], axis=k))
    s = te.create_schedule(total)
    before = str(tedsl.lower(s, [x, total]))
    s[total].sum_in_blocks()
    assert str(tedsl.lower(s, [x, total])) == before
