"""Operators that read or write at positions that another tensor holds."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeAlias

from tedsl import te
from tedsl.errors import DTypeError, ShapeError
from tedsl.ir import dtypes
from tedsl.lang import Axis, Tensor, Value, as_value, broadcast_index, broadcast_shapes, functions
from topi.reshaping import along
from topi.shapes import (
    accumulator,
    check_integer,
    check_least_rank,
    check_rank,
    check_shape,
    clamped,
    narrowed,
    normalize_axes,
    normalize_axis,
    replaced,
    scalar_from,
    shape_from,
)
from topi.signature import DType, DynamicSize, Operand, Scalar, Size, operator


def from_either_end(position: Value, size: Size) -> Value:
    """Count a negative position from the end. One out of range is kept, for the error to show."""
    if position.dtype in dtypes.UNSIGNED:
        return position
    position = position.astype("int64")
    return te.if_then_else((position < 0) & (position >= -size), position + size, position)


def _clamped(position: Value, size: Size) -> Size:
    if position.dtype == "uint64":
        position = te.minimum(position, 2**63 - 1)
    return clamped(position.astype("int64"), size)


Reduction: TypeAlias = Literal["update", "add", "mul", "max", "min"]

_COMBINE = {"update": None, "add": "add", "mul": functions.multiply, "max": "max", "min": "min"}
_MODES = {
    "raise": from_either_end,
    "clip": _clamped,
    "wrap": lambda position, size: position.astype("int64") % size,
    "fast": lambda position, size: position,
}


@operator
def take(
    data: Tensor,
    indices: Operand,
    axis: int | None = None,
    mode: Literal["raise", "clip", "wrap", "fast"] = "raise",
) -> Tensor:
    """The entries at `indices` of `axis`, or of the flattened data. Their shape replaces the axis.

    On an axis of size n, the mode says what an index means:

    - "raise": a negative one counts from the end, and one outside [-n, n) is a `BoundsError`.
    - "clip": it is clamped to [0, n - 1], so -1 reads element 0.
    - "wrap": it is taken modulo n.
    - "fast": it is used as it is, and one outside [0, n) is a `BoundsError`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.take)(np.array([10, 20, 30]), np.array([-1, 0]))
    array([30, 10])
    """
    data, axis = along(data, axis)
    at = indices if isinstance(indices, Tensor) else te.compute((), lambda: indices, name="indices")
    check_integer(at, "indices")
    end = axis + at.ndim

    def element(*index: Axis) -> Value:
        position = _MODES[mode](at[index[axis:end]], data.shape[axis])
        return data[(*index[:axis], position, *index[end:])]

    return te.compute(replaced(data.shape, axis, *at.shape), element, name="take")


@operator
def take_along_axis(data: Tensor, indices: Tensor, axis: int | None = -1) -> Tensor:
    """For each line along `axis`, its entries at the positions on the same line of `indices`.

    Both have one rank, and broadcast on the other axes. Negative positions count from the end.
    With `axis=None` the data is flattened first.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.take_along_axis)(np.array([[1, 2], [3, 4]]), np.array([[1], [0]])).tolist()
    [[2], [3]]
    """
    data, axis = along(data, axis)
    check_integer(indices, "indices")
    check_rank(indices, data.ndim, "indices")
    lines = replaced(data.shape, axis, 1)
    shape = broadcast_shapes(lines, indices.shape, name="take_along_axis")

    def element(*index: Axis) -> Value:
        position = indices[broadcast_index(indices.shape, shape, index)]
        line = broadcast_index(lines, shape, index)
        return data[replaced(line, axis, from_either_end(position, data.shape[axis]))]

    return te.compute(shape, element, name="take_along_axis")


def _along_axis(
    data: Tensor, indices: Tensor, axis: int, index: Sequence[Size]
) -> tuple[Size, ...]:
    """The element of `data` that `indices[index]` names on `axis`."""
    return replaced(index, axis, from_either_end(indices[index], data.shape[axis]))


@operator
def gather(data: Tensor, axis: int, indices: Tensor) -> Tensor:
    """PyTorch's `gather`: for `axis=0`, `out[i, j] = data[indices[i, j], j]`.

    Unlike in `take_along_axis`, the other axes of `indices` may be shorter, and do not broadcast.
    Negative positions count from the end.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.gather)(np.array([[1, 2], [3, 4]]), 0, np.array([[1], [0]])).tolist()
    [[3], [1]]
    """
    check_integer(indices, "indices")
    check_rank(indices, data.ndim, "indices")
    axis = normalize_axis(axis, data.ndim)
    return te.compute(indices.shape, lambda *i: data[_along_axis(data, indices, axis, i)], "gather")


def _points_shape(data: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Size, ...]:
    """The shape of what `indices` names, with coordinates along its first axis."""
    check_integer(indices, "indices")
    if not 0 <= batch_dims <= max(indices.ndim - 1, 0):
        raise ShapeError(f"batch_dims={batch_dims} does not suit indices of shape {indices.shape}")
    rank = data.ndim - batch_dims
    if not indices.ndim or not isinstance(depth := indices.shape[0], int) or depth > rank:
        raise ShapeError(
            f"the first size of indices must be static and at most {rank}, the rank of "
            f"data, but indices has shape {indices.shape}"
        )
    for ours, theirs in zip(data.shape[:batch_dims], indices.shape[1:], strict=False):
        te.require(ours == theirs, f"the batches of {data.shape} and {indices.shape} differ")
    return indices.shape[1:] + data.shape[batch_dims + depth :]


def _point(
    data: Tensor, indices: Tensor, index: Sequence[Size], batch_dims: int = 0
) -> tuple[Size, ...]:
    """The element of `data` that stands at `index` of `_points_shape`."""
    outer, rest = index[: indices.ndim - 1], index[indices.ndim - 1 :]
    sizes = data.shape[batch_dims : batch_dims + indices.shape[0]]
    at = [from_either_end(indices[(n, *outer)], size) for n, size in enumerate(sizes)]
    return (*index[:batch_dims], *at, *rest)


@operator
def gather_nd(data: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """NumPy's `data[tuple(indices)]`: the first axis of `indices` holds coordinates in `data`.

    That axis has a static size M, and the result has shape `indices.shape[1:] + data.shape[M:]`.
    The first `batch_dims` axes of the data and of the result are shared, and the coordinates are
    on the axes after those.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.gather_nd)(np.array([[1, 2], [3, 4]]), np.array([[1, 0], [0, 1]]))
    array([3, 2])
    """
    shape = _points_shape(data, indices, batch_dims)
    return te.compute(shape, lambda *i: data[_point(data, indices, i, batch_dims)], "gather_nd")


@operator
def one_hot(
    indices: Tensor,
    on_value: Scalar,
    off_value: Scalar,
    depth: DynamicSize,
    axis: int = -1,
    dtype: DType = "",
) -> Tensor:
    """`on_value` at each index on a new axis of size `depth`, and `off_value` elsewhere.

    An index outside [0, depth) sets nothing. The values and `depth` may be rank-0 tensors, and
    without `dtype` the result has the values'.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.one_hot)(np.array([2, 0]), 1, 0, 3).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    check_integer(indices, "indices")
    axis, (size,) = normalize_axis(axis, indices.ndim + 1), shape_from([depth], "one_hot", "depth")
    values = [scalar_from(on_value, "on_value"), scalar_from(off_value, "off_value")]
    on, off = (as_value(value).astype(dtype) if dtype else value for value in values)

    def element(*index: Value) -> Value:
        hot = indices[replaced(index, axis)].astype("int64")
        return te.if_then_else(hot == index[axis], on, off)

    return te.compute((*indices.shape[:axis], size, *indices.shape[axis:]), element, "one_hot")


@operator
def reverse_sequence(
    data: Tensor, seq_lengths: Tensor, seq_axis: int = 1, batch_axis: int = 0
) -> Tensor:
    """Reverse the first `seq_lengths[b]` steps along `seq_axis`, for each b along `batch_axis`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.reverse_sequence)(np.array([[1, 2, 3]]), np.array([2])).tolist()
    [[2, 1, 3]]
    """
    time, batch = normalize_axes([seq_axis, batch_axis], data.ndim)
    check_integer(seq_lengths, "seq_lengths")
    check_shape(seq_lengths, [data.shape[batch]], "seq_lengths")

    def element(*index: Value) -> Value:
        step, length = index[time], seq_lengths[index[batch]].astype("int64")
        return data[replaced(index, time, te.if_then_else(step < length, length - 1 - step, step))]

    return te.compute(data.shape, element, "reverse_sequence")


def _written(
    data: Tensor,
    domain: Sequence[Size],
    place: Callable[[tuple[Value, ...]], Sequence[Size]],
    updates: Tensor,
    reduction: Reduction,
    name: str,
) -> Tensor:
    """A copy of `data` with `updates[i]` merged into it at `place(i)`, for each i of `domain`."""
    if updates.dtype != data.dtype:
        role = "src" if name == "scatter_add" else "updates"
        raise DTypeError(f"{role} must hold {data.dtype}, as data does, but holds {updates.dtype}")
    wide = accumulator(data.dtype) if reduction in ("add", "mul") else data.dtype
    start = data if wide == data.dtype else data.astype(wide)
    result = te.scatter(
        start, domain, lambda *at: (place(at), updates[at]), _COMBINE[reduction], name
    )
    return narrowed(result, data.dtype, name)


@operator
def scatter_add(data: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy of `data` with `src` added to it, at the positions on `dim` that `index` holds.

    As in PyTorch: for `dim=0`, `out[index[i, j], j] += src[i, j]` at each point of `index`. All
    three have one rank, and a position outside [0, size) is a `BoundsError`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.scatter_add)(np.zeros(3), 0, np.array([2, 0, 2]), np.array([1.0, 2.0, 4.0]))
    array([2., 0., 5.])
    """
    dim = normalize_axis(dim, data.ndim, "dim")
    check_integer(index, "index")
    check_rank(index, data.ndim, "index")
    check_rank(src, data.ndim, "src")
    message = (
        f"scatter_add: index {index.shape} is larger than src {src.shape} or data {data.shape}"
    )
    for axis, size in enumerate(index.shape):
        te.require(size <= src.shape[axis], message)
        te.require(axis == dim or size <= data.shape[axis], message)
    return _written(
        data, index.shape, lambda at: replaced(at, dim, index[at]), src, "add", "scatter_add"
    )


@operator
def scatter(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: Reduction = "update"
) -> Tensor:
    """A copy of `data` with `updates` written, or merged by `reduction`, where `gather` would read.

    `updates` has the shape of `indices`. Of several writes to one element, the last stays.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.scatter)(np.zeros(3), np.array([-1, 0]), np.array([1.0, 2.0]))
    array([2., 0., 1.])
    """
    check_integer(indices, "indices")
    check_rank(indices, data.ndim, "indices")
    check_shape(updates, indices.shape, "updates")
    place = partial(_along_axis, data, indices, normalize_axis(axis, data.ndim))
    return _written(data, indices.shape, place, updates, reduction, "scatter")


@operator
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, mode: Reduction = "update"
) -> Tensor:
    """A copy of `data` with `updates` written, or merged by `mode`, where `gather_nd` would read.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.scatter_nd)(np.zeros((2, 2)), np.array([[1]]), np.ones((1, 2))).tolist()
    [[0.0, 0.0], [1.0, 1.0]]
    """
    shape = _points_shape(data, indices)
    check_shape(updates, shape, "updates")
    return _written(data, shape, partial(_point, data, indices), updates, mode, "scatter_nd")


@operator
def scatter_slices(
    data: Tensor,
    updates: Tensor,
    starts: Tensor | None = None,
    axis: int = -2,
    circular: bool = False,
) -> Tensor:
    """A copy of `data` with `updates[b]` written along `axis` from `starts[b]`, or else from 0.

    This appends to a cache of keys or values, whose axis 0 is the batch. With `circular`, positions
    past the end wrap around.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.scatter_slices)(np.zeros((1, 4)), np.ones((1, 2)), np.array([1]), axis=1)
    array([[0., 1., 1., 0.]])
    """
    axis = normalize_axis(axis, data.ndim)
    check_rank(updates, data.ndim, "updates")
    check_shape(updates, replaced(data.shape, axis, updates.shape[axis]), "updates")
    if starts is not None:
        check_integer(starts, "starts")
        check_shape(starts, updates.shape[:1], "starts")

    def place(index: tuple[Value, ...]) -> tuple[Size, ...]:
        at = index[axis] + (0 if starts is None else starts[index[0]].astype("int64"))
        return replaced(index, axis, at % data.shape[axis] if circular else at)

    return _written(data, updates.shape, place, updates, "update", "scatter_slices")


@operator
def sequence_mask(
    data: Tensor, valid_length: Tensor, mask_value: Scalar = 0, axis: Literal[0, 1] = 0
) -> Tensor:
    """The data, with `mask_value` from each sequence's `valid_length` onwards.

    Of the first two axes, `axis` is time and the other is the batch.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.sequence_mask)(np.ones((2, 3), "int8"), np.array([1, 2]), axis=1).tolist()
    [[1, 0, 0], [1, 1, 0]]
    """
    check_least_rank(data, 2, "data")
    check_shape(valid_length, [data.shape[1 - axis]], "valid_length")
    fill = as_value(scalar_from(mask_value, "mask_value")).astype(data.dtype)
    return te.compute(
        data.shape,
        lambda *i: te.if_then_else(i[axis] < valid_length[i[1 - axis]], data[i], fill),
        name="sequence_mask",
    )
