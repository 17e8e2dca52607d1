"""Recurrences and scans that are computed a part at a time."""

import math

import numpy as np
import pytest

import tedsl
from tedsl import te
from tedsl.ir import Allocate, find
from tests.lang.running import check, integers, like

DATA = integers(40, 22)
X = like(DATA)


def scratch(s, args):
    found = find(Allocate, tedsl.lower(s, args).body)
    return {each.buffer.name: math.prod(size.value for size in each.shape) for each in found}


def two_stage_scan(shift=0):
    state = te.placeholder(X.shape, "int32", name="state")
    first = te.compute((1, 22), lambda t, c: X[0, c], name="first")
    mixed = te.compute(X.shape, lambda t, c: state[t - 1, (c + shift) % 22 if shift else c] * 3)
    step = te.compute(X.shape, lambda t, c: mixed[t, c] + X[t, c], name="step")
    expected = DATA.copy()
    for t in range(1, 40):
        expected[t] += np.roll(expected[t - 1], -shift) * 3
    return te.scan(first, step, state, name="history"), expected


@pytest.mark.parametrize(("shift", "columns"), [(0, 8), (1, 22)])
def test_each_tile_computes_only_its_own_columns_of_a_scan_if_they_are_free(shift, columns):
    history, expected = two_stage_scan(shift)
    out = te.compute(X.shape, lambda t, c: history[t, c] + 1, name="out")
    s = te.create_schedule(out)
    outer, _ = s[out].vectorize(out.op.axis[1], 8)
    s[out].reorder(outer, out.op.axis[0])
    s[history].compute_at(s[out], outer)
    s[history].split(history.op.axis[1], 3)
    assert scratch(s, [X, out])["history"] == 40 * columns
    check(out, {X: DATA}, expected + 1, s)


def test_a_scan_slides_along_its_reader():
    history, expected = two_stage_scan(shift=1)
    out = te.compute((38, 22), lambda t, c: history[t + 2, c] - history[t, c], name="out")
    s = te.create_schedule(out)
    s[history].compute_at(s[out], out.op.axis[0])
    s[history].store_root()
    assert scratch(s, [X, out])["history"] == 4 * 22
    check(out, {X: DATA}, expected[2:] - expected[:-2], s)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_recurrence_slides_along_the_axis_that_carries_it(axis):
    def running(own, *index):
        before = [i - (n == axis) for n, i in enumerate(index)]
        return X[index] + te.if_then_else(index[axis] > 0, own[before], 0)

    total = te.recurrence(X.shape, "int32", running, name="total")
    out = te.compute(X.shape, lambda i, j: total[i, j] * 2, name="out")
    s = te.create_schedule(out)
    outer, _ = s[out].split(out.op.axis[axis], 4)
    s[total].reorder(total.op.axis[axis], total.op.axis[1 - axis])
    s[total].compute_at(s[out], outer)
    s[total].store_root() if axis == 0 else s[total].store_at(s[out], out.op.axis[0])
    assert scratch(s, [X, out])["total"] == (4 * 22 if axis == 0 else 4)
    check(out, {X: DATA}, DATA.cumsum(axis, "int32") * 2, s)
