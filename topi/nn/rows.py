"""Statistics of the rows of a tensor, which softmax, attention and the norms share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tedsl import te
from tedsl.lang import Tensor, Value
from topi.shapes import accumulator, check_float, product

Index: TypeAlias = tuple[Any, ...]
Term: TypeAlias = Callable[[Index], Value]
"""A value for each element of a tensor."""


def widened(data: Tensor) -> Term:
    """The elements of a float tensor, in the dtype that they are worked on in."""
    check_float(data)
    return lambda index: data[index].astype(accumulator(data.dtype))


shift_of = te.comm_reducer(lambda a, b: te.if_then_else(b > a, b, a), te.min_value, "max")
"""The maximum that a softmax subtracts. It saves work by skipping NaN, which the sum then meets."""


class Rows:
    """A shape seen as rows that run along some of its axes.

    A statistic has a stage of its own with one element for each row, and is read with the index
    of any element of that row.
    """

    def __init__(self, shape: Sequence[Any], axes: Sequence[int]) -> None:
        self.shape, self.axes = tuple(shape), sorted(axes)
        self.others = [axis for axis in range(len(shape)) if axis not in axes]
        self.length = product([shape[axis] for axis in axes])

    def stage(self, term: Term, name: str) -> Term:
        """Store a value that is the same throughout a row."""

        def element(*row: Any) -> Value:
            at = dict(zip(self.others, row, strict=True))
            return term(tuple(at.get(axis) for axis in range(len(self.shape))))

        tensor = te.compute([self.shape[axis] for axis in self.others], element, name=name)
        return lambda index: tensor[tuple(index[axis] for axis in self.others)]

    def reduce(self, reducer: Callable[..., Value], term: Term, name: str) -> Term:
        """Store the reduction of each row."""
        along = {axis: te.reduce_axis((0, self.shape[axis]), f"k{axis}") for axis in self.axes}

        def total(index: Index) -> Value:
            value = term(tuple(along.get(axis, at) for axis, at in enumerate(index)))
            return reducer(value, axis=list(along.values())) if along else value

        return self.stage(total, name)
