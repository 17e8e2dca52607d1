"""Reading and writing at positions that another tensor holds."""

import operator
from collections.abc import Sequence
from typing import Any

import topi
from tedsl import te
from tedsl.errors import ShapeError
from tedsl.lang import Tensor, Value
from topi.indexing import from_either_end
from topi.reshaping import flattened, reshaped
from topi.shapes import (
    check_rank,
    fixed,
    normalize_axis,
    product,
    ravel,
    replaced,
    shape_from,
    size_from,
)

_COMBINE = {"none": None, "add": "add", "mul": operator.mul, "max": "max", "min": "min"}


def _check_same(a: Sequence[Any], b: Sequence[Any], message: str) -> None:
    te.require(len(a) == len(b) and te.all(*map(operator.eq, a, b)), message)


def _element(data: Tensor, indices: Tensor, axis: int, index: Sequence[Any]) -> tuple[Any, ...]:
    check_rank(indices, data.ndim, "indices")
    axis = normalize_axis(axis, data.ndim)
    return replaced(index, axis, from_either_end(indices[index], data.shape[axis]))


def gather_elements(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take_along_axis`, but the other axes of `indices` may be shorter, and do not broadcast."""
    return te.compute(indices.shape, lambda *i: data[_element(data, indices, axis, i)], "gather")


def scatter_elements(data: Tensor, indices: Tensor, updates: Tensor, axis: int, how: str) -> Tensor:
    """The data with `updates` written, or merged, where `gather_elements` would read."""
    _check_same(indices.shape, updates.shape, "indices and updates must have one shape")
    return te.scatter(
        data,
        indices.shape,
        lambda *i: (_element(data, indices, axis, i), updates[i]),
        _COMBINE[how],
    )


def _gathered_shape(data: Tensor, indices: Tensor, batch: int) -> tuple[Any, ...]:
    depth = indices.shape[-1] if indices.ndim > batch >= 0 else None
    message = f"indices of shape {indices.shape} do not suit data of shape {data.shape}"
    if not isinstance(depth, int) or batch + depth > data.ndim:
        raise ShapeError(message)
    _check_same(indices.shape[:batch], data.shape[:batch], message)
    return indices.shape[:-1] + data.shape[batch + depth :]


def _point(data: Tensor, indices: Tensor, batch: int, index: Sequence[Any]) -> tuple[Any, ...]:
    outer, rest = index[: indices.ndim - 1], index[indices.ndim - 1 :]
    sizes = data.shape[batch : batch + indices.shape[-1]]
    at = [from_either_end(indices[(*outer, n)], size) for n, size in enumerate(sizes)]
    return (*index[:batch], *at, *rest)


def gather_nd(data: Tensor, indices: Tensor, batch: int) -> Tensor:
    """The last axis of `indices` holds coordinates on the axes after the first `batch`."""
    shape = _gathered_shape(data, indices, batch)
    return te.compute(shape, lambda *i: data[_point(data, indices, batch, i)], "gather_nd")


def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, how: str) -> Tensor:
    """The data with `updates` written, or merged, where `gather_nd` would read."""
    shape = _gathered_shape(data, indices, 0)
    _check_same(shape, updates.shape, f"updates must have shape {shape}, but has {updates.shape}")
    return te.scatter(
        data, shape, lambda *i: (_point(data, indices, 0, i), updates[i]), _COMBINE[how]
    )


def write_cache(cache: Tensor, update: Tensor, starts: Any, axis: int, circular: bool) -> Tensor:
    """The cache with `update` written along an axis, from a start for each entry of the batch."""
    axis = normalize_axis(axis, cache.ndim)
    message = f"an update of shape {update.shape} does not suit a cache of shape {cache.shape}"
    _check_same(replaced(cache.shape, axis), replaced(update.shape, axis), message)

    def write(*index: Value) -> tuple[Any, Value]:
        at = index[axis] + (0 if starts is None else starts[index[0]])
        return replaced(index, axis, at % cache.shape[axis] if circular else at), update[index]

    return te.scatter(cache, update.shape, write, name="write_cache")


def one_hot(indices: Tensor, depth: Any, values: Tensor, axis: int) -> Tensor:
    """`values[1]` at each index on a new axis of size `depth`, and `values[0]` elsewhere."""
    axis, depth = normalize_axis(axis, indices.ndim + 1), fixed(size_from(depth, "depth"))

    def element(*index: Value) -> Value:
        hot = from_either_end(indices[replaced(index, axis)].astype("int64"), depth)
        return te.if_then_else(hot == index[axis], values[1], values[0])

    return te.compute((*indices.shape[:axis], depth, *indices.shape[axis:]), element, "one_hot")


def reverse_sequence(data: Tensor, lengths: Tensor, time: int, batch: int) -> Tensor:
    """Reverse the first `lengths[b]` steps of each entry b of the batch."""

    def element(*index: Value) -> Value:
        step, length = index[time], lengths[index[batch]]
        return data[replaced(index, time, te.if_then_else(step < length, length - 1 - step, step))]

    return te.compute(data.shape, element, "reverse_sequence")


def pool_positions(
    data: Tensor,
    maxima: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[Any],
    dilations: Sequence[int],
    column_major: bool,
) -> Tensor:
    """The flat position in `data` of the first cell of each window that holds its maximum."""
    sizes, order = data.shape[2:], -1 if column_major else 1

    def element(n: Value, c: Value, *place: Value) -> Value:
        taps = [te.reduce_axis((0, size)) for size in kernel]
        parts = zip(place, strides, taps, dilations, pads, strict=False)
        cell = [at * stride + tap * gap - before for at, stride, tap, gap, before in parts]
        inside = te.all(*((at >= 0) & (at < size) for at, size in zip(cell, sizes, strict=True)))
        item = data[(n, c, *cell)]
        wins = te.if_then_else(inside, (item == maxima[(n, c, *place)]) | te.isnan(item), False)
        flat = ravel((n, c, *cell[::order]), (*data.shape[:2], *sizes[::order]))
        none = te.const(-1, "int64")
        return te.fold(none, lambda at: te.if_then_else((at < 0) & wins, flat, at), axis=taps)

    return te.compute(maxima.shape, element, "pool_positions")


def unpool(data: Tensor, indices: Tensor, grown: Sequence[Any], shape: Any) -> Tensor:
    """Zeros of `shape`, or with the spatial sizes `grown`, and the data at these flat positions."""
    _check_same(data.shape, indices.shape, "data and indices must have one shape")
    shape = (*data.shape[:2], *grown) if shape is None else shape_from(shape, "unpool")
    zeros, at, items = topi.zeros([product(shape)], data.dtype), flattened(indices), flattened(data)
    return reshaped(te.scatter(zeros, at.shape, lambda i: (at[i], items[i])), shape, "unpool")
