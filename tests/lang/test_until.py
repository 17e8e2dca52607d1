"""Folds that stop early."""

import numpy as np
import pytest

import schedules
import tedsl
from tedsl import te
from tests.lang.running import check, integers, like

each_schedule = pytest.mark.parametrize("lanes", [0, 8, "auto"])


def scheduled(tensor, lanes):
    if lanes == "auto":
        return schedules.auto(tensor)
    s = te.create_schedule(tensor)
    if lanes:
        s[tensor].vectorize(s[tensor].split(tensor.op.axis[-1], factor=lanes)[1])
    return s


@each_schedule
def test_each_lane_stops_at_its_own_step(lanes):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    def collatz(i):
        def step(state):
            n, count = state
            return te.if_then_else(n % 2 == 1, 3 * n + 1, n // 2), count + 1

        # Without the exit, this many steps would never end.
        k = te.reduce_axis((0, 2**40))
        return te.fold((i + 1, 0), step, axis=k, until=lambda state: state[0] == 1)[1]

    out = te.compute((29,), collatz)
    check(out, {}, np.int32([steps(n) for n in range(1, 30)]), scheduled(out, lanes))


@each_schedule
def test_nothing_is_read_after_the_stop(lanes):
    text = np.uint8([[3, 1, 0, 7], [0, 5, 5, 5], [1, 2, 3, 0]])
    x, k = like(text), te.reduce_axis((0, 100))
    out = te.compute(
        (3,), lambda i: te.fold(0, lambda n: n + 1, axis=k, until=lambda n: x[i, k] == 0)
    )
    s = scheduled(out, lanes)
    check(out, {x: text}, np.int32([2, 0, 3]), s)
    with pytest.raises(tedsl.BoundsError, match=r"x\[0, 4\]"):
        tedsl.build(s, [x, out])(np.ones_like(text))


@each_schedule
def test_a_stop_ends_every_axis_and_is_asked_only_where_a_step_is_due(lanes):
    data = abs(integers(11, 4, 11))
    x = like(data)

    def total(i):
        r, c = te.reduce_axis((0, 4)), te.reduce_axis((0, i))
        return te.fold(
            0,
            lambda t: t + x[i, r, c],
            axis=[r, c],
            where=x[i, r, c] % 3 != 0,
            until=lambda t: t + x[i, r, c] > 150,
        )

    def expected(i):
        t = 0
        for value in (v for v in data[i, :, :i].flat if v % 3):
            if t + value > 150:
                break
            t += value
        return t

    out = te.compute((11,), total)
    check(out, {x: data}, np.int32([expected(i) for i in range(11)]), scheduled(out, lanes))


@each_schedule
def test_a_stop_that_all_lanes_share(lanes):
    data = integers(13)
    x, k = like(data), te.reduce_axis((0, 9))
    out = te.compute(
        (13,), lambda i: te.fold(x[i], lambda v: v * 2, axis=k, until=lambda v: k == 3)
    )
    check(out, {x: data}, data * 8, scheduled(out, lanes))


def test_until_is_printed_and_must_be_a_function():
    k = te.reduce_axis((0, 9))
    assert "until=state > 5" in repr(te.fold(1, lambda v: v * 2, axis=k, until=lambda v: v > 5))
    with pytest.raises(tedsl.DTypeError, match="until must be a function of the state"):
        te.fold(1, lambda v: v * 2, axis=k, until=k > 3)
