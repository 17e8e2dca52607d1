"""What the network operators share: sums of products, and statistics of the rows of a tensor."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tedsl import te
from tedsl.errors import DTypeError, ShapeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value
from topi.shapes import accumulator, product

Index: TypeAlias = tuple[Any, ...]
Term: TypeAlias = Callable[[Index], Value]
"""A value for each element of a tensor."""
Scalar: TypeAlias = bool | float | Value | Tensor
"""A number, or a tensor that holds one."""


def check_float(tensor: Tensor, role: str = "data") -> None:
    if not dtypes.is_float(tensor.dtype):
        raise DTypeError(f"{role} must hold floats, but holds {tensor.dtype}")


def check_shape(tensor: Tensor, shape: Sequence[Any], role: str) -> None:
    message = f"{role} must have shape {tuple(shape)}, but has shape {tensor.shape}"
    if tensor.ndim != len(shape):
        raise ShapeError(message)
    for actual, expected in zip(tensor.shape, shape, strict=True):
        te.require(actual == expected, message)


def scalar_from(value: Scalar, role: str) -> Any:
    """A `Scalar` as a Python number, or as an expression that may read a tensor."""
    if not isinstance(value, Tensor):
        return value
    check_shape(value, (1,) * value.ndim, role)
    return value[(0,) * value.ndim]


def widened(data: Tensor) -> Term:
    """The elements of a float tensor, in the dtype that they are worked on in."""
    check_float(data)
    return lambda index: data[index].astype(accumulator(data.dtype))


def sum_of_products(
    a: Value, b: Value, axes: Sequence[Any], out_dtype: Any, where: Any = None
) -> Value:
    """The sum of `a * b` in `out_dtype`. Without one, the result has the dtype of `a`."""
    operands = out_dtype or dtypes.promote(a.dtype, b.dtype)
    left, right = (x.astype(operands).astype(accumulator(operands)) for x in (a, b))
    return te.sum(left * right, axis=axes, where=where).astype(out_dtype or a.dtype)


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
