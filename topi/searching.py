"""Bisection, and a merge sort by it for things that have no integer key."""

from collections.abc import Callable

from tedsl import te
from tedsl.lang import Tensor, Value, as_value, simplified
from topi.shapes import clamped
from topi.signature import Size


def bisect(low: Size, high: Size, steps: Size, passed: Callable[[Value], Value]) -> Value:
    """The first position from `low` that is not `passed`, or `high`; within 2**steps of `low`."""

    def halve(bounds: tuple[Value, Value]) -> tuple[Value, Value]:
        low, high = bounds
        middle = (low + high) >> 1
        beyond = (low < high) & passed(middle)
        return te.if_then_else(beyond, middle + 1, low), te.if_then_else(beyond, high, middle)

    bounds = tuple(as_value(bound).astype("int64") for bound in (low, high))
    return te.fold(bounds, halve, axis=te.reduce_axis((0, steps), name="halving"))[0]


def first_above(rising: Tensor, value: Value) -> Value:
    """The position of the first element of a sorted vector that is above `value`."""
    (size,) = rising.shape
    return bisect(0, size, te.bit_length(size), lambda at: rising[clamped(at, size)] <= value)


def merge_sort(size: Size, precedes: Callable[[Value, Value], Value], name: str) -> Tensor:
    """The numbers below `size` in the order that `precedes` gives them, stably.

    Pass t merges neighbouring runs of 2**(t - 1), and each place finds its own number in them.
    """
    passes = simplified(te.bit_length(te.maximum(size - 1, 0)))
    state = te.placeholder((passes + 1, size), "int64", f"{name}.state")

    def element(t: Value, i: Value) -> Value:
        def number(at: Value) -> Value:
            return clamped(state[t - 1, clamped(at, size)], size)

        width = 1 << (t - 1)
        start = i & (-2 * width)
        middle, end = te.minimum(start + width, size), te.minimum(start + 2 * width, size)
        # The cursors of the two runs add up to i + middle.
        low, high = te.maximum(start, i + middle - end), te.minimum(middle, i)
        left = bisect(low, high, t, lambda at: ~precedes(number(i + middle - at - 1), number(at)))
        right = i + middle - left
        overtakes = (right < end) & ((left >= middle) | precedes(number(right), number(left)))
        return number(te.if_then_else(overtakes, right, left))

    first = te.compute((1, size), lambda _, i: i, f"{name}.first")
    merged = te.scan(first, te.compute(state.shape, element, f"{name}.merged"), state, name=name)
    return te.compute((size,), lambda i: merged[passes, i], f"{name}.order")
