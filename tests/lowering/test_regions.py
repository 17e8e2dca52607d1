"""A producer's box holds what its readers take, and no more."""

import numpy as np
from numpy.testing import assert_array_equal

import tedsl
from tedsl import te


def test_a_tile_that_overhangs_a_box_does_not_widen_the_next_one():
    x = te.placeholder((48,), "int64", "x")
    first = te.compute((48,), lambda i: x[i] * 3, name="first")
    second = te.compute((48,), lambda i: first[i] + 1, name="second")
    third = te.compute((48,), lambda i: second[i] * 2, name="third")
    s = te.create_schedule(third)
    outer, _ = s[third].split(third.op.axis[0], 12)
    s[second].split(second.op.axis[0], 10)
    s[second].compute_at(s[third], outer)
    s[first].compute_at(s[third], outer)
    assert "first = empty((12,)" in str(tedsl.lower(s, [x, third]))
    assert_array_equal(tedsl.build(s, [x, third])(np.arange(48)), (np.arange(48) * 3 + 1) * 2)


def test_a_size_that_may_broadcast_keeps_a_box_to_its_tile():
    x, y = (te.placeholder((te.var(f"n{name}"),), "int64", name) for name in "xy")
    tripled = te.compute(x.shape, lambda i: x[i] * 3, name="tripled")
    s = te.create_schedule(total := tripled + y)
    outer, _ = s[total].split(total.op.axis[0], 8)
    s[tripled].compute_at(s[total], outer)
    assert "tripled = empty((8,)" in str(tedsl.lower(s, [x, y, total]))
    kernel = tedsl.build(s, [x, y, total])
    for a, b in (21, 21), (1, 21), (21, 1), (1, 1), (1, 0):
        left, right = np.arange(a) + 5, np.arange(b)
        assert_array_equal(kernel(left, right), left * 3 + right)


def test_a_read_that_stays_in_place_does_not_stretch_a_prefetch():
    x = te.placeholder((4096,), name="x")
    s = te.create_schedule(y := te.compute(x.shape, lambda i: x[i] * x[3]))
    outer, inner = s[y].split(y.op.axis[0], 16)
    s[y].vectorize(inner)
    s[y].prefetch(x, outer, 8)
    assert "prefetch(x[i_outer * 16 + 128])" in str(tedsl.lower(s, [x, y]))
