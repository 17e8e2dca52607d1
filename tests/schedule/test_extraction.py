"""The steps that respell a formula: its reductions taken out or merged, and one read copied."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import ScheduleError, te
from tedsl.schedule import record

RNG = np.random.default_rng(0)


def run(s, inputs, output, *arrays):
    """Through the recorded steps, so that those are tested too."""
    again = record.replay(te.create_schedule(output), record.to_data(s))
    return tedsl.build(again, [*inputs, output])(*arrays)


def grouped():
    w, scales = te.placeholder((5, 3, 8), "int64", "w"), te.placeholder((3,), "int64", "scales")
    g, k = te.reduce_axis((0, 3), name="g"), te.reduce_axis((0, 8), name="k")
    return w, scales, g, k


def test_a_sum_under_a_condition_on_indices_reads_only_where_it_ran():
    x, k = te.placeholder((6, 4), "int64", "x"), te.reduce_axis((0, 4), name="k")
    out = te.compute((9,), lambda i: te.if_then_else(i < 6, te.sum(x[i, k], axis=k), -1))
    s, data = te.create_schedule(out), RNG.integers(0, 9, (6, 4))
    assert s.copy().extract_reductions(out) == []
    (total,) = s.extract_reductions(out, conditional=True)
    s[total].vectorize(total.op.axis[0])
    assert run(s, [x], out, data).tolist() == [*data.sum(1), -1, -1, -1]


def test_a_sum_under_a_condition_on_data_stays():
    x, k = te.placeholder((6, 4), name="x"), te.reduce_axis((0, 4), name="k")
    out = te.compute((6,), lambda i: te.if_then_else(x[i, 0] > 0, te.sum(x[i, k], axis=k), 0))
    assert te.create_schedule(out).extract_reductions(out, conditional=True) == []


def test_an_inner_sum_gets_the_axes_of_the_outer_one():
    w, scales, g, k = grouped()
    out = te.compute((5,), lambda i: te.sum(scales[g] * te.sum(w[i, g, k], axis=k), axis=g))
    s, a, b = te.create_schedule(out), RNG.integers(0, 9, w.shape), np.array([1, 10, 100])
    (inner,) = s.extract_inner_reductions(out)
    assert inner.shape == (5, 3)
    s[inner].vectorize(inner.op.reduce_axis[0])
    assert_array_equal(run(s, [w, scales], out, a, b), a.sum(2) @ b)


def test_a_sum_of_sums_becomes_one_sum():
    w, _, g, k = grouped()
    out = te.compute((5,), lambda i: te.sum(te.sum(w[i, g, k], axis=k, where=k >= g), axis=g))
    s, a = te.create_schedule(out), RNG.integers(0, 9, w.shape)
    s.merge_reductions(out)
    s[out].vectorize(s[out].fuse(*s[out].op.reduce_axis))
    assert_array_equal(run(s, [w], out, a), np.triu(a).sum((1, 2)))


def test_a_sum_of_maxima_is_not_merged():
    w, _, g, k = grouped()
    out = te.compute((5,), lambda i: te.sum(te.max(w[i, g, k], axis=k), axis=g), name="out")
    with pytest.raises(ScheduleError, match="terms of out's sum are not just another sum"):
        te.create_schedule(out).merge_reductions(out)


@pytest.mark.parametrize("n", [7, te.var("n")])
def test_a_flattened_operand_is_copied_with_an_axis_for_each_loop(n):
    a, b = te.placeholder((3, n), "int64", "a"), te.placeholder((n * 5,), "int64", "b")
    k = te.reduce_axis((0, n), name="k")
    c = te.compute((3, 5), lambda i, j: te.sum(a[i, k] * b[j * n + k], axis=k))
    s, left, right = te.create_schedule(c), RNG.integers(0, 9, (3, 7)), RNG.integers(0, 9, 35)
    assert s.precompute(c, b).ndim == 2
    assert_array_equal(run(s, [a, b], c, left, right), left @ right.reshape(5, 7).T)


def test_a_read_that_a_condition_keeps_in_bounds_is_not_copied():
    x = te.placeholder((8,), name="x")
    out = te.compute((8,), lambda i: te.if_then_else(i > 0, x[i - 1], 0))
    with pytest.raises(ScheduleError, match="may be out of bounds"):
        te.create_schedule(out).precompute(out, x)


def test_a_whole_operand_is_converted_and_scaled_once():
    a, b = te.placeholder((3, 8), name="a"), te.placeholder((8, 5), "int8", "b")
    scales, k = te.placeholder((5,), name="scales"), te.reduce_axis((0, 8), name="k")
    c = te.compute((3, 5), lambda i, j: te.sum(a[i, k] * (b[k, j] * scales[j]), axis=k))
    s = te.create_schedule(c)
    assert s.copy().precompute(c, b).dtype == "int8"
    assert s.precompute(c, b, whole=True).dtype == "float32"
    x, y, z = (RNG.integers(-9, 9, t.shape).astype(t.dtype) for t in (a, b, scales))
    assert_array_equal(run(s, [a, b, scales], c, x, y, z), x @ (y * z))


def test_a_whole_operand_ends_where_the_other_half_of_a_flattened_axis_comes_in():
    a, b = te.placeholder((3, 8), "int64", "a"), te.placeholder((8, 5), "int64", "b")
    k = te.reduce_axis((0, 8), name="k")
    c = te.compute((15,), lambda f: te.sum((a[f // 5, k] + 1) * b[k, f % 5], axis=k))
    s, x, y = te.create_schedule(c), RNG.integers(0, 9, a.shape), RNG.integers(0, 9, b.shape)
    assert s.precompute(c, a, whole=True).shape == (3, 8)
    assert_array_equal(run(s, [a, b], c, x, y), ((x + 1) @ y).ravel())
