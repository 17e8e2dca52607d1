"""NumPy's functions that sort, search, count and correlate."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tedsl.errors import ArgumentError
from tedsl.tracing.syntax.arranging import concatenate, diff, pad
from tedsl.tracing.syntax.creation import linspace
from tedsl.tracing.syntax.indexing import WHOLE
from tedsl.tracing.syntax.operands import (
    Array,
    ArrayLike,
    array,
    arrays,
    cast,
    each,
    float_dtype,
    is_traced,
    library,
    ops,
    static,
)
from tedsl.tracing.syntax.shapes import atleast_2d, diagonal, moveaxis, ravel
from topi.shapes import normalize_axes, normalize_axis
from topi.signature import Axes


def sort(a: Array, axis: int | None = -1, kind: str | None = None, *, stable: bool = True) -> Array:
    """Every `kind` is served by the stable sort."""
    return ops.sort(a, axis)


def argsort(
    a: Array, axis: int | None = -1, kind: str | None = None, *, stable: bool = True
) -> Array:
    return ops.argsort(a, axis)


def partition(a: Array, kth: object, axis: int | None = -1) -> Array:
    """A sorted array is partitioned at every place."""
    return ops.sort(a, axis)


def argpartition(a: Array, kth: object, axis: int | None = -1) -> Array:
    return ops.argsort(a, axis)


def lexsort(keys: Sequence[ArrayLike], axis: int = -1) -> Array:
    first, *others = arrays(*keys)
    order = ops.argsort(first, axis)
    for key in others:
        order = ops.take_along_axis(
            order, ops.argsort(ops.take_along_axis(key, order, axis), axis), axis
        )
    return order


def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Array | tuple[Array, ...]:
    found = ops.unique(ar, axis)
    values, first, inverse, counts = (found[n] for n in range(4))
    inverse = ops.reshape_like(inverse, ar) if axis is None else inverse
    wanted = ((first, return_index), (inverse, return_inverse), (counts, return_counts))
    more = [result for result, is_wanted in wanted if is_wanted]
    return (values, *more) if more else values


def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left") -> Array:
    return ops.searchsorted(*arrays(a, v), side)


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    values, edges = arrays(x, bins)
    side = "left" if right else "right"
    falling = edges.shape[0] - searchsorted(ops.flip(edges), values, side)
    return each.where(
        edges[:1].max() <= edges[-1:].max(), searchsorted(edges, values, side), falling
    )


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: float | None = None,
    right: float | None = None,
) -> Array:
    at, xs, ys = (cast(given, "float64") for given in arrays(x, xp, fp))
    low = ops.searchsorted(xs, at, "right") - 1
    (x0, x1), (y0, y1) = ([ops.take(t, low + n, 0, "clip") for n in (0, 1)] for t in (xs, ys))
    inside = each.where(x0 < x1, (y1 - y0) / (x1 - x0) * (at - x0) + y0, y0)
    inside = inside if left is None else each.where(at < xs[0], left, inside)
    inside = inside if right is None else each.where(at > xs[-1], right, inside)
    return each.where(each.isnan(at), at, inside)


def trapezoid(y: Array, x: ArrayLike | None = None, dx: float = 1.0, axis: int = -1) -> Array:
    y = array(y, x)
    before = [WHOLE] * normalize_axis(axis, y.ndim)
    if x is not None:
        points = array(x, y)
        dx = diff(points, axis=axis if points.ndim > 1 else 0)  # type: ignore[assignment]
        dx = dx if points.ndim > 1 else ops.expand_dims(dx, 1, y.ndim - len(before) - 1)  # type: ignore[assignment]
    return ops.sum(dx * (y[(*before, slice(1, None))] + y[(*before, slice(-1))]) / 2.0, axis)


def quantile(a: Array, q: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """By linear interpolation, which is NumPy's default."""
    if is_traced(q) or np.ndim(q) > 1 or not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):  # type: ignore[arg-type]
        raise ArgumentError("quantiles must be numbers from 0 to 1, and percentiles up to 100")
    axes = normalize_axes(axis, a.ndim)
    lines = moveaxis(cast(a, float_dtype(a.dtype)), axes, range(-len(axes), 0))
    rising = ops.sort(ops.reshape(lines, (*lines.shape[: a.ndim - len(axes)], -1), True))
    last = static(rising.shape[-1], "a quantile") - 1

    def at(share: float) -> Array:
        below = math.floor(share * last)
        low, high = (ops.take(rising, min(below + n, last), -1) for n in (0, 1))
        value = low + (high - low) * (share * last - below) if share * last > below else low
        value = each.where(each.isnan(ops.take(rising, last, -1)), math.nan, value)
        kept = [1 if n in axes else size for n, size in enumerate(a.shape)]
        return ops.reshape(value, kept, True) if keepdims else value

    shares = np.asarray(q, float).tolist()
    result = ops.stack(list(map(at, shares))) if isinstance(shares, list) else at(shares)
    return cast(result, np.result_type(result.dtype, q if np.isscalar(q) else np.asarray(q)))


def percentile(a: Array, q: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    shares = q / 100 if np.isscalar(q) or is_traced(q) else np.asarray(q) / 100  # type: ignore[operator]
    return quantile(a, shares, axis, keepdims=keepdims)


def median(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return quantile(a, 0.5, axis, keepdims=keepdims)


def bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    bins = cast(array(x, weights), "int64")
    length = each.maximum(ops.max(pad(bins, (0, 1), constant_values=-1)) + 1, minlength)
    return _counted(bins, length, None if weights is None else cast(array(weights, x), "float64"))


def _counted(bins: Array, length: Array | int, weights: Array | None) -> Array:
    weights = ops.ones_like(bins) if weights is None else weights
    shape = (length,) if isinstance(length, int) else ops.reshape(length, (1,))
    return ops.scatter_add(library(bins).zeros(shape, weights.dtype), 0, bins, weights)


def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: tuple[float, float] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    values = ravel(array(a, (bins, weights)))
    if isinstance(bins, str):
        raise ArgumentError(f"bins={bins!r} depends on the data; give a number or the edges")
    if isinstance(bins, int | np.integer):
        edges = _even_edges(values, int(bins), range)
        found = _even_bins(cast(values, edges.dtype), edges, int(bins))
    else:
        edges = array(bins, values)
        found = ops.searchsorted(edges, values, "right") - 1
    count = static(edges.shape[0], "the number of bins") - 1
    inside = (values >= edges[0]) & (values <= edges[-1])
    shares = (
        cast(inside, "int64")
        if weights is None
        else each.where(inside, ravel(array(weights, values)), 0)
    )
    totals = _counted(ops.clip(found, 0, count - 1), count, shares)
    return (totals / cast(diff(edges), "float64") / ops.sum(totals) if density else totals), edges


def _even_edges(values: Array, count: int, limits: tuple[float, float] | None) -> Array:
    if count < 1:
        raise ArgumentError(f"the number of bins must be positive, but got {count}")
    if limits is not None and not is_traced(limits):
        return array(np.histogram_bin_edges(np.empty(0, values.dtype), count, limits), values)
    values = cast(values, float_dtype(values.dtype))
    low, high = arrays(*limits) if limits is not None else (ops.min(values), ops.max(values))
    margin = cast(each.equal(low, high), values.dtype) / 2
    return linspace(low - margin, high + margin, count + 1, dtype=values.dtype)


def _even_bins(values: Array, edges: Array, count: int) -> Array:
    """The bin by division, corrected where rounding puts a value beside its edges."""
    scaled = (values - edges[0]) / (edges[-1] - edges[0]) * count
    guess = ops.clip(cast(scaled, "int64"), 0, count - 1)
    below, above = (ops.take(edges, guess + n, 0, "clip") for n in (0, 1))
    return guess - (values < below) + (values >= above)


def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    given = arrays(m) if y is None else arrays(m, y)
    rows = [atleast_2d(x) if rowvar or x.ndim < 2 else ops.transpose(x) for x in given]
    data = cast(rows[0] if y is None else concatenate(rows), dtype or "float64")
    centred = data - ops.mean(data, 1, True)
    freedom = data.shape[1] - (int(not bias) if ddof is None else ddof)
    result = centred @ ops.transpose(centred) / freedom
    return ops.squeeze(result) if isinstance(data.shape[0], int) else result


def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Array:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread = each.sqrt(diagonal(covariance))
    return ops.clip(covariance / spread[:, None] / spread, -1, 1)
