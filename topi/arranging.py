"""Operators that reorder, join and repeat elements."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from tedsl import te
from tedsl.autodiff import differentiated_as
from tedsl.errors import ArgumentError, ShapeError
from tedsl.ir import dtypes
from tedsl.lang import Axis, Tensor, Value, broadcast_index, broadcast_shapes, simplified
from tedsl.lang.join import join
from topi.ordering import cumsum
from topi.reshaping import along, flattened
from topi.searching import first_above
from topi.shapes import (
    check_broadcasts,
    check_integer,
    check_rank,
    choose,
    is_exactly,
    normalize_axes,
    normalize_axis,
    pick,
    replaced,
    same_size,
    shape_from,
    size_from,
)
from topi.signature import Axes, DynamicSize, DynamicSizes, Size, operator

_MOST_CHOICES = 16  # A formula that chooses among more pieces fuses, but is slow to compile.


@operator
def transpose(data: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """Permute the axes: axis n of the result is axis `axes[n]` of `data`. None reverses them.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.transpose)(np.array([[1, 2, 3], [4, 5, 6]])).tolist()
    [[1, 4], [2, 5], [3, 6]]
    """
    order = normalize_axes(range(data.ndim)[::-1] if axes is None else axes, data.ndim)
    if len(order) != data.ndim:
        raise ShapeError(f"axes {axes} must list every axis of shape {data.shape}")
    return te.compute(
        [data.shape[axis] for axis in order],
        lambda *index: data[[index[order.index(axis)] for axis in range(data.ndim)]],
        name="transpose",
    )


@operator
def flip(data: Tensor, axis: Axes = None) -> Tensor:
    """Reverse the order of the elements along the listed axes, or along all.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.flip)(np.array([[1, 2], [3, 4]]), axis=1).tolist()
    [[2, 1], [4, 3]]
    """
    axes = normalize_axes(axis, data.ndim)

    def element(*index: Axis) -> Value:
        return data[[data.shape[n] - 1 - i if n in axes else i for n, i in enumerate(index)]]

    return te.compute(data.shape, element, name="flip")


def _common_shape(data: Sequence[Tensor], name: str, free: int | None = None) -> list[Any]:
    """The shape that the tensors share, on all axes but `free`."""
    shapes = ", ".join(dict.fromkeys(str(tensor.shape) for tensor in data))
    message = f"{name}: the shapes {shapes} do not match"
    te.require(len({tensor.ndim for tensor in data}) == 1, message)
    columns = enumerate(zip(*(tensor.shape for tensor in data), strict=True))
    return [None if axis == free else same_size(sizes, message) for axis, sizes in columns]


def _common_dtype(data: Sequence[Tensor]) -> str:
    if not data:
        raise ArgumentError("data must hold at least one tensor")
    return dtypes.promote(*(tensor.dtype for tensor in data))


@operator
def concatenate(data: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    """Join tensors along an axis; their other sizes must match. None joins them flattened.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.concatenate)([np.array([1, 2]), np.array([3])])
    array([1, 2, 3])
    """
    dtype = _common_dtype(data)
    data = [flattened(tensor) for tensor in data] if axis is None else data
    joined = normalize_axis(axis or 0, data[0].ndim)
    shape = _common_shape(data, "concatenate", joined)
    sizes = (tensor.shape[joined] for tensor in data)
    *starts, total = accumulate(sizes, lambda a, b: simplified(a + b), initial=0)

    def element(*index: Axis) -> Value:
        def part(n: int) -> Value:
            return data[n][replaced(index, joined, index[joined] - starts[n])].astype(dtype)

        return choose(index[joined], starts, part)

    whole = replaced(shape, joined, total)
    formula = partial(te.compute, whole, element, name="concatenate")
    if len(data) <= _MOST_CHOICES:
        return formula()
    return differentiated_as(join(whole, dtype, data, joined, starts, "concatenate"), formula)


@operator
def stack(data: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.stack)([np.array([1, 2]), np.array([3, 4])], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    dtype, shape = _common_dtype(data), _common_shape(data, "stack")
    axis = normalize_axis(axis, len(shape) + 1)
    whole = (*shape[:axis], len(data), *shape[axis:])

    def element(*index: Axis) -> Value:
        return pick(index[axis], [part[replaced(index, axis)] for part in data], dtype)

    def layer(part: Tensor) -> Tensor:
        return te.compute(
            replaced(whole, axis, 1), lambda *i: part[replaced(i, axis)], name="layer"
        )

    formula = partial(te.compute, whole, element, name="stack")
    if len(data) <= _MOST_CHOICES:
        return formula()
    layers = list(map(layer, data))
    return differentiated_as(join(whole, dtype, layers, axis, range(len(data)), "stack"), formula)


def _broadcast(data: Tensor, shape: Sequence[Size], name: str) -> Tensor:
    check_broadcasts(data.shape, shape, name)
    return te.compute(shape, lambda *i: data[broadcast_index(data.shape, shape, i)], name=name)


@operator
def broadcast_to(data: Tensor, shape: DynamicSizes) -> Tensor:
    """Repeat `data` along new leading axes and its axes of size 1, until it has `shape`.

    The shape may be an integer vector that is known only at run time.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.broadcast_to)(np.array([1, 2]), (2, 2)).tolist()
    [[1, 2], [1, 2]]
    """
    return _broadcast(data, shape_from(shape, "broadcast_to"), "broadcast_to")


@operator
def broadcast_to_like(data: Tensor, broadcast_type: Tensor) -> Tensor:
    """Broadcast `data` to the shape of `broadcast_type`, whose values are not read.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.broadcast_to_like)(np.array([7]), np.zeros(3))
    array([7, 7, 7])
    """
    return _broadcast(data, broadcast_type.shape, "broadcast_to_like")


@operator
def expand(data: Tensor, shape: DynamicSizes) -> Tensor:
    """Broadcast `data` together with `shape`. Unlike in `broadcast_to`, a 1 there keeps the size.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.expand)(np.array([1, 2]), (2, 1)).tolist()
    [[1, 2], [1, 2]]
    """
    both = broadcast_shapes(data.shape, shape_from(shape, "expand"), name="expand")
    return _broadcast(data, both, "expand")


@operator
def tile(data: Tensor, reps: DynamicSizes) -> Tensor:
    """Repeat the whole of `data`, `reps[n]` times along axis n.

    The shorter of the shape and `reps` gains leading ones. `reps` may be an integer vector that
    is known only at run time.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.tile)(np.array([1, 2]), (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    times = shape_from(reps, "tile", "reps")
    rank = max(data.ndim, len(times))
    sizes, times = ((1,) * (rank - len(each)) + each for each in (data.shape, times))

    def element(*index: Axis) -> Value:
        wrapped = [
            i if is_exactly(count, 1) else i % size
            for i, size, count in zip(index, sizes, times, strict=True)
        ]
        return data[wrapped[rank - data.ndim :]]

    return te.compute([s * n for s, n in zip(sizes, times, strict=True)], element, name="tile")


@operator
def repeat(data: Tensor, repeats: DynamicSizes, axis: int | None = None) -> Tensor:
    """Repeat each element along `axis`, or of the flattened data.

    `repeats` is one count for all, or a list or integer vector with a count for each.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.repeat)(np.array([7, 8, 9]), np.array([2, 0, 1]))
    array([7, 7, 9])
    """
    data, axis = along(data, axis)
    size = data.shape[axis]
    if not isinstance(repeats, Tensor) or not repeats.ndim:
        counts = shape_from(repeats, "repeat", "repeats")
        if len(counts) == 1:
            return te.compute(
                replaced(data.shape, axis, size * counts[0]),
                lambda *index: data[replaced(index, axis, index[axis] // counts[0])],
                name="repeat",
            )
        repeats = te.compute((len(counts),), lambda i: pick(i, counts), name="repeats")

    check_integer(repeats, "repeats")
    check_rank(repeats, 1, "repeats")
    each = _broadcast(repeats, (size,), "repeat")
    k = te.reduce_axis((0, size))
    lowest = te.compute((), lambda: te.min(each[k], axis=k), name="repeat.lowest")
    te.require(lowest[()] >= 0, "repeat: repeats cannot have a negative entry")
    # In floats, a total too large to allocate cannot wrap around to a small one.
    total = te.compute((), lambda: te.sum(each[k].astype("float64"), axis=k), name="repeat.total")
    ends = cumsum(each, dtype="int64")
    length = total[()].astype("int64")
    source = te.compute((length,), lambda i: first_above(ends, i), name="repeat.source")
    return te.compute(
        replaced(data.shape, axis, *source.shape),
        lambda *index: data[replaced(index, axis, source[index[axis]])],
        name="repeat",
    )


def _triangle(data: Tensor, k: Size | Tensor, lower: bool, name: str) -> Tensor:
    if not data.ndim:
        raise ShapeError("data must have at least one axis")
    offset = size_from(k, "k")

    def element(*index: Axis) -> Value:
        diagonal = index[-1] - index[-2]
        kept = diagonal <= offset if lower else diagonal >= offset
        return te.if_then_else(kept, data[index[-data.ndim :]], te.const(0, data.dtype))

    return te.compute(data.shape * 2 if data.ndim == 1 else data.shape, element, name=name)


@operator
def tril(data: Tensor, k: DynamicSize = 0) -> Tensor:
    """Zero what lies above diagonal `k` of the last two axes. A positive `k` is above the main one.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.tril)(np.array([[1, 2], [3, 4]])).tolist()
    [[1, 0], [3, 4]]
    """
    return _triangle(data, k, True, "tril")


@operator
def triu(data: Tensor, k: DynamicSize = 0) -> Tensor:
    """Zero what lies below diagonal `k` of the last two axes. A positive `k` is above the main one.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.triu)(np.array([[1, 2], [3, 4]]), k=1).tolist()
    [[0, 2], [0, 0]]
    """
    return _triangle(data, k, False, "triu")
