"""Statistics of the rows of a tensor, which softmax, attention and the norms share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tedsl import te
from tedsl.autodiff import held_constant
from tedsl.lang import Tensor, Value
from topi.shapes import accumulator, check_float, product

Index: TypeAlias = tuple[Any, ...]
Term: TypeAlias = Callable[[Index], Value]
"""A value for each element of a tensor."""


def widened(data: Tensor) -> Term:
    """The elements of a float tensor, in the dtype that they are worked on in."""
    check_float(data)
    return lambda index: data[index].astype(accumulator(data.dtype))


Mark: TypeAlias = Callable[[Tensor], Tensor]
"""What tells `te.gradient` about a stage."""

# It saves work by skipping NaN, which the sum of a softmax then meets.
_largest = te.comm_reducer(lambda a, b: te.if_then_else(b > a, b, a), te.min_value, "max")


class Rows:
    """A shape seen as rows that run along some of its axes.

    A statistic has a stage of its own with one element for each row, and is read with the index
    of any element of that row.
    """

    def __init__(self, shape: Sequence[Any], axes: Sequence[int]) -> None:
        self.shape, self.axes = tuple(shape), sorted(axes)
        self.others = [axis for axis in range(len(shape)) if axis not in axes]
        self.length = product([shape[axis] for axis in axes])

    def tensor(self, term: Term, name: str) -> Tensor:
        """With one element for each row, a value that is the same throughout it."""

        def element(*row: Any) -> Value:
            at = dict(zip(self.others, row, strict=True))
            return term(tuple(at.get(axis) for axis in range(len(self.shape))))

        return te.compute([self.shape[axis] for axis in self.others], element, name=name)

    def stage(self, term: Term, name: str, mark: Mark = lambda x: x) -> Term:
        """Store such a value."""
        tensor = mark(self.tensor(term, name))
        return lambda index: tensor[tuple(index[axis] for axis in self.others)]

    def reduce(
        self, reducer: Callable[..., Value], term: Term, name: str, mark: Mark = lambda x: x
    ) -> Term:
        """Store the reduction of each row."""
        along = {axis: te.reduce_axis((0, self.shape[axis]), f"k{axis}") for axis in self.axes}

        def total(index: Index) -> Value:
            value = term(tuple(along.get(axis, at) for axis, at in enumerate(index)))
            return reducer(value, axis=list(along.values())) if along else value

        return self.stage(total, name, mark)

    def peak(self, term: Term, name: str) -> Term:
        """Store the maximum that a softmax subtracts. The result does not depend on it."""
        return self.reduce(_largest, term, name, held_constant)
