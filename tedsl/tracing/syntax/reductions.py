"""NumPy's reductions and running totals."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from tedsl.errors import ArgumentError
from tedsl.ir import dtypes
from tedsl.tracing.syntax.operands import (
    Array,
    ArrayLike,
    array,
    arrays,
    as_tuple,
    cast,
    each,
    float_dtype,
    ops,
)
from tedsl.tracing.syntax.selections import unselected
from topi.shapes import normalize_axes
from topi.signature import Axes

Reduce = Callable[..., Array]


def _reducing(operator: str, combine: str, identity: Callable[[np.dtype], object]) -> Reduce:
    """A reduction that takes NumPy's `dtype`, `initial` and `where`."""

    def reduce(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        initial: float | None = None,
        where: ArrayLike = True,
    ) -> Array:
        x = array(a, where)
        # Of no elements, a maximum or minimum is an error, which needs their count.
        if where is True and not keepdims and operator not in ("max", "min"):
            x, where, axis = unselected(x, axis) or (x, where, axis)
        x = cast(x, dtype)
        if where is not True:
            x = each.where(where, x, np.array(identity(np.dtype(x.dtype)), x.dtype)[()])
        result = cast(getattr(ops, operator)(x, axis, keepdims), dtype)
        if initial is None:
            return result
        return getattr(each, combine)(result, np.array(initial, result.dtype)[()])

    return reduce


def _limit(dtype: np.dtype, highest: bool) -> object:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
    return highest if dtype.kind == "b" else math.inf if highest else -math.inf


sum = _reducing("sum", "add", lambda _: 0)
prod = _reducing("prod", "multiply", lambda _: 1)
max = amax = _reducing("max", "maximum", lambda dtype: _limit(dtype, False))
min = amin = _reducing("min", "minimum", lambda dtype: _limit(dtype, True))
any = _reducing("any", "logical_or", lambda _: 0)
all = _reducing("all", "logical_and", lambda _: 1)


def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: ArrayLike = True,
) -> Array:
    x = array(a, where)
    if where is True and not keepdims:
        x, where, axis = unselected(x, axis) or (x, where, axis)
    x = cast(x, dtype)
    if where is True:
        return cast(ops.mean(x, axis, keepdims), dtype)
    wide = cast(x, float_dtype(x.dtype))
    count = ops.sum(ops.broadcast_to_like(array(where, x), x), axis, keepdims)
    return cast(sum(wide, axis, keepdims=keepdims, where=where) / count, dtype or wide.dtype)


def var(
    a: Array,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    return ops.variance(array(a), axis, dtype, ddof, keepdims)


def std(
    a: Array,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    return ops.std(array(a), axis, dtype, ddof, keepdims)


def argmax(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return ops.argmax(array(a), axis, keepdims)


def argmin(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return ops.argmin(array(a), axis, keepdims)


def cumsum(a: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    return ops.cumsum(array(a), axis, dtype)


def cumprod(a: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    return ops.cumprod(array(a), axis, dtype)


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: DTypeLike | None = None
) -> Array:
    return cumsum(x, axis, dtype)


def nancumsum(a: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    return cumsum(each.where(each.isnan(a), 0, a), axis, dtype)


def ptp(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


def count_nonzero(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return ops.sum(cast(array(a), bool), axis, keepdims)


def nansum(
    a: Array, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    return sum(a, axis, dtype, keepdims=keepdims, where=~each.isnan(a))


def nanprod(
    a: Array, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    return prod(a, axis, dtype, keepdims=keepdims, where=~each.isnan(a))


def nanmean(
    a: Array, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    return mean(a, axis, dtype, keepdims=keepdims, where=~each.isnan(a))


def nanvar(a: Array, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    gaps = a - nanmean(a, axis, keepdims=True)
    freedom = each.maximum(ops.sum(~each.isnan(a), axis, keepdims) - ddof, 0)
    squares = sum(gaps * gaps, axis, keepdims=keepdims, where=~each.isnan(a))
    return each.where(freedom > 0, cast(squares / freedom, gaps.dtype), math.nan)


def nanstd(a: Array, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    return each.sqrt(nanvar(a, axis, ddof=ddof, keepdims=keepdims))


def _skipping_nan(reduce: Reduce) -> Reduce:
    def skipping(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
        if not dtypes.is_float(a.dtype):
            return reduce(a, axis, keepdims=keepdims)
        known = ~each.isnan(a)
        result = reduce(a, axis, keepdims=keepdims, where=known)
        return each.where(ops.any(known, axis, keepdims), result, math.nan)

    return skipping


nanmax, nanmin = _skipping_nan(max), _skipping_nan(min)


def average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike | None = None, *, keepdims: bool = False
) -> Array:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    x, w = arrays(a, weights)
    if w.ndim != x.ndim:
        axes = normalize_axes(axis, x.ndim)
        if axis is None or len(axes) != 1 or w.ndim != 1:
            raise ArgumentError(f"weights of shape {w.shape} need an axis, or the shape {x.shape}")
        w = ops.expand_dims(w, 1, x.ndim - 1 - axes[0])
    dtype = np.result_type(float_dtype(x.dtype), w.dtype)
    w = ops.broadcast_to_like(cast(w, dtype), x)
    return ops.sum(x * w, axis, keepdims) / ops.sum(w, axis, keepdims)


def norm(
    x: Array, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Array:
    """`np.linalg.norm`, but for the norms of a matrix that need its singular values."""
    x = cast(x, float_dtype(x.dtype))
    axes = normalize_axes(None if axis is None else as_tuple(axis), x.ndim)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        squares = ops.sum(x * x, axes, keepdims)
        return each.sqrt(each.where(each.equal(squares, 0), 0, squares))  # So the gradient is 0.
    size = each.abs(x)
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        lines = ops.sum(size, axes[abs(ord) != 1], True)
        return (ops.max if ord > 0 else ops.min)(lines, axes, keepdims)
    if len(axes) != 1 or isinstance(ord, str):
        raise ArgumentError(f"the norm of order {ord!r} over {len(axes)} axes cannot be traced")
    if math.isinf(ord):
        return (ops.max if ord > 0 else ops.min)(size, axes, keepdims)
    if ord == 0:
        return cast(count_nonzero(x, axes, keepdims=keepdims), x.dtype)
    return ops.sum(size**ord, axes, keepdims) ** (1 / ord)


def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    axes = normalize_axes(None if axis is None else as_tuple(axis), x.ndim)
    for along in axes:  # The norm of norms is that of the whole.
        x = (
            sum(x, along, keepdims=True)
            if ord == 0 and along != axes[0]
            else norm(x, ord, along, True)
        )
    return x if keepdims else ops.squeeze(x, axes)
