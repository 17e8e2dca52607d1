"""Axes, sizes and indices, as operators of every kind need them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tedsl import te
from tedsl.errors import ArgumentError, DTypeError, ShapeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, as_value, elementwise, simplified
from tedsl.lang.sizes import as_size
from tedsl.lang.value import size_value
from topi.signature import Axes, Scalar, Size


def normalize_axis(axis: int, rank: int, role: str = "axis") -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ShapeError(f"{role} {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def normalize_axes(axes: Axes, rank: int, role: str = "axis") -> tuple[int, ...]:
    """Distinct axes counted from the front, in the order given. None means all.

    As in NumPy, a lone 0 or -1 may name the axis that a rank-0 tensor lacks.
    """
    if axes is None or (not rank and axes in (0, -1)):
        return tuple(range(rank))
    listed = [axes] if isinstance(axes, int) else axes
    result = tuple(normalize_axis(axis, rank, role) for axis in listed)
    if len(set(result)) < len(result):
        raise ArgumentError(f"{role} {axes} names an axis twice")
    return result


def check_rank(tensor: Tensor, rank: int, role: str) -> None:
    if tensor.ndim != rank:
        raise ShapeError(f"{role} must have rank {rank}, but has shape {tensor.shape}")


def check_integer(tensor: Tensor, role: str) -> None:
    if not dtypes.is_integer(tensor.dtype):
        raise DTypeError(f"{role} must hold integers, but holds {tensor.dtype}")


def check_float(tensor: Tensor, role: str = "data") -> None:
    if not dtypes.is_float(tensor.dtype):
        raise DTypeError(f"{role} must hold floats, but holds {tensor.dtype}")


def check_shape(tensor: Tensor, shape: Sequence[Size], role: str) -> None:
    message = f"{role} must have shape {tuple(shape)}, but has shape {tensor.shape}"
    if tensor.ndim != len(shape):
        raise ShapeError(message)
    for actual, expected in zip(tensor.shape, shape, strict=True):
        te.require(actual == expected, message)


def check_least_rank(tensor: Tensor, rank: int, role: str) -> None:
    if tensor.ndim < rank:
        raise ShapeError(f"{role} must have rank {rank} or more, but has shape {tensor.shape}")


def check_broadcasts(shape: Sequence[Size], to: Sequence[Size], role: str) -> None:
    """Require that `shape` can be stretched to `to`."""
    message = f"{role}: cannot broadcast {tuple(shape)} to {tuple(to)}"
    te.require(len(shape) <= len(to), message)
    for size, target in zip(shape[::-1], to[::-1], strict=False):
        te.require((size == target) | (size == 1), message)


def accumulator(dtype: str) -> str:
    """The dtype in which to add up values of `dtype`: a narrow float would lose a long sum."""
    return dtypes.computed_in(dtype)


def sum_dtype(dtype: str) -> str:
    """The dtype of NumPy's sum or product of `dtype`."""
    if dtypes.is_float(dtype):
        return dtype
    return "uint64" if dtype in dtypes.UNSIGNED else "int64"


def is_exactly(size: object, number: int) -> bool:
    """Whether a size is static and has this value."""
    return isinstance(size, int) and size == number


def replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """A shape or an index with entry `axis` (not negative) replaced by any number of others."""
    return (*items[:axis], *new, *items[axis + 1 :])


def product(sizes: Sequence[Size]) -> Size:
    """The number of elements in a shape."""
    return simplified(math.prod(sizes))


def same_size(sizes: Sequence[Size], message: str) -> Size:
    """Require that the sizes are equal, and give the one that says most: a static one, if any."""
    best = next((size for size in sizes if isinstance(size, int)), sizes[0])
    for size in sizes:
        te.require(size == best, message)
    return best


def ravel(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The row-major position of an element."""
    position: Size = 0
    for entry, size in zip(index, shape, strict=True):
        position = position * size + entry
    return simplified(position)


def unravel(position: Size, shape: Sequence[Size]) -> tuple[Size, ...]:
    """The index of the element at a row-major position."""
    index = []
    for size in shape[:0:-1]:
        index.append(position % size)
        position = position // size
    return (position, *index[::-1]) if shape else ()


def clamped(position: Size, size: Size) -> Value:
    """The nearest position on an axis, so that reading there needs no check."""
    return te.maximum(te.minimum(position, size - 1), 0)


def scalar_from(value: Scalar, role: str) -> Any:
    """A `Scalar` as a Python number, or as an expression that may read a tensor."""
    if not isinstance(value, Tensor):
        return value
    check_shape(value, (1,) * value.ndim, role)
    return value[(0,) * value.ndim]


def size_from(size: Any, role: str) -> Any:
    """A `DynamicSize` as an int, or as an int64 expression that may read a tensor."""
    if isinstance(size, Tensor):
        check_integer(size, role)
        if not all(is_exactly(n, 1) for n in size.shape):
            raise ShapeError(f"{role} must be a single number, but has shape {size.shape}")
        size = size[(0,) * size.ndim]
    if not dtypes.is_integer(as_value(size).dtype):
        raise DTypeError(f"{role} must be an integer, but got {size!r}")
    return simplified(size)


def sizes_from(sizes: Any, role: str) -> tuple[Any, ...]:
    """`DynamicSizes` as a tuple of what `size_from` gives. A None in it is kept."""
    if isinstance(sizes, Tensor) and sizes.ndim:
        check_integer(sizes, role)
        if sizes.ndim > 1 or not isinstance(sizes.shape[0], int):
            raise ShapeError(
                f"{role} must be a vector of static length, but has shape {sizes.shape}"
            )
        sizes = [sizes[n] for n in range(sizes.shape[0])]
    listed = sizes if isinstance(sizes, Sequence) else [sizes]
    return tuple(None if size is None else size_from(size, role) for size in listed)


def fixed(size: Size) -> Size:
    """A size as it would stand in a shape: if it reads tensors, they are read once per call."""
    return size_value(as_size(size))


def is_read(size: Size) -> bool:
    """Whether an integer comes from data, so that it may have any value."""
    return isinstance(size, Value) and as_value(fixed(size)).raw is not size.raw


def named(size: Size, name: str) -> Size:
    """`fixed`, with a long formula over data in a stage of its own, so that shapes stay short."""
    size = simplified(size)
    return fixed(te.compute((), lambda: size, name=name)[()]) if is_read(size) else size


def shape_from(shape: Any, name: str, role: str = "shape") -> tuple[Any, ...]:
    """`DynamicSizes` as a shape. Requires that none is negative."""
    sizes = sizes_from(shape, role)
    for size in sizes:
        te.require(size >= 0, f"{name}: {role} cannot have a negative entry, but got {sizes}")
    return tuple(map(fixed, sizes))


def choose(position: Size, starts: Sequence[Size], branch: Callable[[int], Value]) -> Value:
    """`branch(n)` for the last n with `starts[n] <= position`, found by halving. `starts` rises."""

    def among(low: int, high: int) -> Value:
        if high - low == 1:
            return branch(low)
        middle = (low + high) // 2
        return te.if_then_else(position < starts[middle], among(low, middle), among(middle, high))

    return among(0, len(starts))


def pick(position: Size, values: Sequence[Size | float], dtype: str = dtypes.INDEX) -> Value:
    """`values[position]` for a position that is an expression."""
    values = values or [0]
    return choose(position, range(len(values)), lambda n: as_value(values[n]).astype(dtype))


def narrowed(tensor: Tensor, dtype: str, name: str) -> Tensor:
    """A result that was computed in an `accumulator`, in its final dtype."""
    if tensor.dtype == dtype:
        return tensor
    return elementwise(lambda x: x.astype(dtype), tensor, name=name)
