"""A stage must stay in bounds only where its value can be needed."""

import numpy as np
import pytest

import tedsl
from tedsl import BoundsError, te
from tests.lang.running import integers


def delayed_sum(shape, delay=1):
    x, state = te.placeholder(shape, "int32", name="x"), te.placeholder(shape, "int32")
    u = te.compute(shape, lambda t, c: 2 * x[t - delay, c], name="u")
    v = te.compute(shape, lambda t, c: u[t, c] + 1, name="v")
    first = te.compute((1, shape[1]), lambda t, c: 0)
    step = te.compute(shape, lambda t, c: state[t - 1, c] + v[t, c])
    return x, u, te.scan(first, step, state)


@pytest.mark.parametrize("shape", [(6, 3), (te.var("n"), te.var("m"))])
@pytest.mark.parametrize("inlined", [False, True])
def test_what_feeds_a_step_is_not_computed_before_the_first_one(shape, inlined):
    x, u, total = delayed_sum(shape)
    s = te.create_schedule(total)
    if inlined:
        s[u].compute_inline()
    data = integers(6, 3)
    expected = np.cumsum([[0, 0, 0], *(2 * data[:-1] + 1)], 0)
    np.testing.assert_array_equal(tedsl.build(s, [x, total])(data), expected)


def test_a_needed_element_must_still_be_in_bounds():
    x, _, total = delayed_sum((6, 3), delay=2)
    with pytest.raises(BoundsError, match=r"at t=1, c=0 this is x\[-1, 0\]"):
        tedsl.lower(te.create_schedule(total), [x, total])


def test_all_of_an_argument_is_needed():
    x, u, total = delayed_sum((6, 3))
    with pytest.raises(BoundsError, match="at t=0"):
        tedsl.lower(te.create_schedule(total), [x, u, total])


def test_either_margin_may_be_left_out():
    x = te.placeholder((8,), "int32")
    slope = te.compute((8,), lambda i: x[i + 1] - x[i - 1])
    out = te.compute((8,), lambda i: te.if_then_else((i > 0) & (i < 7), slope[i], 0))
    data = integers(8)
    result = tedsl.build(te.create_schedule(out), [x, out])(data)
    np.testing.assert_array_equal(result, [0, *(data[2:] - data[:-2]), 0])
