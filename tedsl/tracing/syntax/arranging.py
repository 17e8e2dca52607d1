"""NumPy's functions that copy elements into a new arrangement."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tedsl import te
from tedsl.errors import ArgumentError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, simplified
from tedsl.tracing.syntax import indexing
from tedsl.tracing.syntax.indexing import WHOLE
from tedsl.tracing.syntax.operands import (
    Array,
    ArrayLike,
    Size,
    array,
    arrays,
    as_tuple,
    cast,
    each,
    is_traced,
    library,
    ops,
)
from tedsl.tracing.syntax.shapes import atleast_1d, atleast_2d, atleast_3d, diagonal, ravel
from topi.shapes import is_exactly, normalize_axis, replaced
from topi.signature import Axes

Arrays = Sequence[ArrayLike]


def _along(x: Array, axis: int, start: Size | None, stop: Size | None) -> Array:
    return x[(*[WHOLE] * axis, slice(start, stop))]


def concatenate(parts: Arrays, /, axis: int | None = 0, *, dtype: DTypeLike | None = None) -> Array:
    return cast(ops.concatenate(arrays(*parts), axis), dtype)


def stack(parts: Arrays, /, axis: int = 0, *, dtype: DTypeLike | None = None) -> Array:
    return cast(ops.stack(arrays(*parts), axis), dtype)


def vstack(tup: Arrays) -> Array:
    return concatenate([atleast_2d(x) for x in arrays(*tup)])


def hstack(tup: Arrays) -> Array:
    parts = [atleast_1d(x) for x in arrays(*tup)]
    return concatenate(parts, min(parts[0].ndim - 1, 1))


def dstack(tup: Arrays) -> Array:
    return concatenate([atleast_3d(x) for x in arrays(*tup)], 2)


def column_stack(tup: Arrays) -> Array:
    return concatenate([x if x.ndim > 1 else atleast_1d(x)[:, None] for x in arrays(*tup)], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


def tile(A: ArrayLike, reps: object) -> Array:
    return ops.tile(array(A), as_tuple(reps))


def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    counts = repeats.tolist() if isinstance(repeats, np.ndarray) else repeats
    return ops.repeat(array(a, repeats), counts, axis)


def roll(a: Array, shift: object, axis: Axes = None) -> Array:
    if axis is None:
        return ops.reshape_like(roll(ravel(a), shift, 0), a)
    shifts, axes = as_tuple(shift), as_tuple(axis)
    count = max(len(shifts), len(axes))
    if {len(shifts), len(axes)} - {1, count}:
        raise ArgumentError(f"cannot roll the axes {axis} by {shift}")
    for n in range(count):
        along = normalize_axis(axes[n % len(axes)], a.ndim)
        a = _rolled(a, shifts[n % len(shifts)], along)
    return a


def _rolled(x: Array, shift: Size, axis: int) -> Array:
    size = x.shape[axis]
    if isinstance(x, Tensor):

        def element(*index: Value) -> Value:
            return x(*replaced(index, axis, (index[axis] - shift) % size))

        return te.compute(x.shape, element, name="roll")
    cut = simplified(size - shift % te.maximum(size, 1))
    joined = ops.concatenate([_along(x, axis, cut, None), _along(x, axis, None, cut)], axis)
    return joined if isinstance(size, int) else ops.reshape_like(joined, x)


def pad(
    array: Array, pad_width: object, mode: str = "constant", *, constant_values: ArrayLike = 0
) -> Array:
    x, pairs = array, (array.ndim, 2)
    widths = np.broadcast_to(np.array(pad_width, object), pairs).tolist()
    if any(isinstance(n, int | np.integer) and n < 0 for pair in widths for n in pair):
        raise ArgumentError(f"pad_width cannot be negative, but got {pad_width}")
    padded = library(x).nn.pad
    if mode == "symmetric":
        for axis, (before, after) in enumerate(widths):
            size = x.shape[axis]
            phase = library(x).arange(-before, size + after) % (2 * size)
            x = ops.take(x, each.minimum(phase, 2 * size - 1 - phase), axis, "fast")
        return x
    if mode not in ("constant", "edge", "empty", "reflect", "wrap"):
        raise ArgumentError(f"pad cannot be traced in the mode {mode!r}; use np.concatenate")
    if mode not in ("constant", "empty"):
        return padded(x, widths, pad_mode=mode)
    if is_traced(constant_values) or not np.ndim(constant_values):  # type: ignore[arg-type]
        return padded(x, widths, constant_values)
    for axis, values in enumerate(np.broadcast_to(constant_values, pairs).tolist()):  # type: ignore[arg-type]
        for side, value in enumerate(values):
            one = [[0, 0] for _ in widths]
            one[axis][side] = widths[axis][side]
            x = padded(x, one, value)
    return x


def take(
    a: ArrayLike, indices: ArrayLike, axis: int | None = None, *, mode: str = "raise"
) -> Array:
    return ops.take(*arrays(a, indices), axis, mode)


def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Array:
    return ops.take_along_axis(*arrays(arr, indices), axis)


def tril(m: Array, k: Size = 0) -> Array:
    return ops.tril(m, k)


def triu(m: Array, k: Size = 0) -> Array:
    return ops.triu(m, k)


def diag(v: Array, k: int = 0) -> Array:
    if v.ndim != 1:
        return diagonal(v, k)
    columns = v if not k else pad(v, (max(k, 0), max(-k, 0)))
    return ops.tril(ops.triu(columns, k), k)


def nonzero(a: Array) -> tuple[Array, ...]:
    return indexing.nonzero(a)


def flatnonzero(a: Array) -> Array:
    return indexing.nonzero(ravel(a))[0]


def argwhere(a: Array) -> Array:
    return ops.argwhere(a)


def diff(
    a: Array,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    axis = normalize_axis(axis, a.ndim)
    if n < 0:
        raise ArgumentError(f"the order of a difference cannot be negative, but got {n}")
    if n and (prepend is not None or append is not None):
        edge = tuple(1 if k == axis else size for k, size in enumerate(a.shape))
        parts = arrays(*(part for part in (prepend, a, append) if part is not None))
        a = concatenate([x if x.ndim else ops.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        later, earlier = _along(a, axis, 1, None), _along(a, axis, None, -1)
        a = each.not_equal(later, earlier) if a.dtype == "bool" else later - earlier
    return a


def gradient(f: Array, *spacing: float, axis: Axes = None) -> Array | tuple[Array, ...]:
    """Central differences at even spacing, and first differences at the ends."""
    axes = [normalize_axis(n, f.ndim) for n in (range(f.ndim) if axis is None else as_tuple(axis))]
    if any(np.ndim(step) for step in spacing) or len(spacing) not in (0, 1, len(axes)):
        raise ArgumentError("the spacing must be one number, or one for each axis")
    x, results = f if dtypes.is_float(f.dtype) else cast(f, "float64"), []
    for n, along in enumerate(axes):
        step = spacing[n % len(spacing)] if spacing else 1
        te.require(x.shape[along] >= 2, f"gradient needs 2 elements on axis {along} of {x.shape}")
        parts = [
            _along(x, along, 1, 2) - _along(x, along, 0, 1),
            (_along(x, along, 2, None) - _along(x, along, None, -2)) / 2,
            _along(x, along, -1, None) - _along(x, along, -2, -1),
        ]
        joined = ops.reshape_like(concatenate(parts, along), x)
        results.append(joined if is_exactly(step, 1) else cast(joined / step, x.dtype))
    return results[0] if len(results) == 1 else tuple(results)
