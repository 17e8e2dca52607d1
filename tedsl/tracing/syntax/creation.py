"""NumPy's functions that make new arrays. `like` says whether a tensor or a graph value."""

import numpy as np
from numpy.typing import DTypeLike

from tedsl import te
from tedsl.lang import simplified
from tedsl.tracing.syntax import operands, subscripts
from tedsl.tracing.syntax.operands import (
    Array,
    ArrayLike,
    Size,
    as_tuple,
    cast,
    each,
    is_traced,
    library,
    ops,
)
from tedsl.tracing.syntax.views import assign, is_contiguous, owned, perhaps_view
from topi.signature import Number


def full(
    shape: object, fill_value: ArrayLike, dtype: DTypeLike | None = None, *, like: object = None
) -> Array:
    given = fill_value if is_traced(fill_value) else np.asarray(fill_value, dtype)
    if isinstance(given, np.ndarray) and not given.ndim:
        return owned(library(like).full(given[()], as_tuple(shape), given.dtype))
    return owned(ops.broadcast_to(cast(operands.array(given, like), dtype), as_tuple(shape)))


def zeros(shape: object, dtype: DTypeLike | None = None, *, like: object = None) -> Array:
    return full(shape, 0, dtype or float, like=like)


def ones(shape: object, dtype: DTypeLike | None = None, *, like: object = None) -> Array:
    return full(shape, 1, dtype or float, like=like)


empty = zeros


def full_like(
    a: Array, fill_value: ArrayLike, dtype: DTypeLike | None = None, *, shape: object = None
) -> Array:
    x = operands.array(a)
    if shape is not None:
        return full(shape, fill_value, dtype or x.dtype, like=x)
    if isinstance(fill_value, Number) and not operands.is_graph_value(x):
        return owned(full(x.shape, fill_value, dtype or x.dtype), is_contiguous(x))
    value = cast(operands.array(fill_value, x), dtype or x.dtype)
    return owned(ops.broadcast_to_like(value, x), is_contiguous(x))


def zeros_like(a: Array, dtype: DTypeLike | None = None, *, shape: object = None) -> Array:
    return full_like(a, 0, dtype, shape=shape)


def ones_like(a: Array, dtype: DTypeLike | None = None, *, shape: object = None) -> Array:
    return full_like(a, 1, dtype, shape=shape)


empty_like = zeros_like


def arange(
    start: Size,
    stop: Size | None = None,
    step: Size = 1,
    dtype: DTypeLike | None = None,
    *,
    like: object = None,
) -> Array:
    return library(like).arange(start, stop, step, dtype)


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Size = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    first, last = operands.operands(start, stop)
    span = (last - first) * 1.0
    counts = library(span).arange(0, num, 1, span.dtype if is_traced(span) else "float64")
    counts = ops.expand_dims(counts, 1, len(getattr(span, "shape", ())))
    points = counts * (span / simplified(te.maximum(num - endpoint, 1))) + first
    if endpoint:
        points = each.where((counts == num - 1) & (counts > 0), last, points)
    return cast(points, dtype)


def eye(
    N: Size,
    M: Size | None = None,
    k: int = 0,
    dtype: DTypeLike | None = float,
    *,
    like: object = None,
) -> Array:
    rows, columns = arange(N, like=like), arange(N if M is None else M, like=like)
    return owned(cast(each.equal(rows[:, None] + k, columns), dtype))


def identity(n: Size, dtype: DTypeLike | None = None, *, like: object = None) -> Array:
    return eye(n, dtype=dtype or float, like=like)


def copy(a: ArrayLike, order: str = "K") -> Array:
    x = operands.array(a)
    return owned(ops.copy(x), order == "C" or (order != "F" and is_contiguous(x)))


def astype(x: Array, dtype: DTypeLike | None, *, copy: bool = True) -> Array:
    if not copy and np.dtype(dtype) == x.dtype:
        return x
    return owned(ops.cast(x, dtype), is_contiguous(x))


def asarray(a: ArrayLike, dtype: DTypeLike | None = None, *, like: object = None) -> Array:
    return cast(operands.array(a if is_traced(a) else np.asarray(a, dtype), like), dtype)


asanyarray = asarray


def array(object: ArrayLike, dtype: DTypeLike | None = None, *, like: object = None) -> Array:
    return copy(asarray(object, dtype, like=like), "C" if isinstance(object, list | tuple) else "K")


def ascontiguousarray(
    a: ArrayLike, dtype: DTypeLike | None = None, *, like: object = None
) -> Array:
    x = asarray(a, dtype, like=like)
    x = x if x.ndim else x[None]
    return x if is_contiguous(x) else perhaps_view(x, lambda whole: whole, "ascontiguousarray")


def meshgrid(*xi: ArrayLike, indexing: str = "xy", sparse: bool = False) -> tuple[Array, ...]:
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        ops.reshape(x, [-1 if n == axis else 1 for n in range(len(xi))])
        for x, axis in zip(operands.arrays(*xi), axes, strict=True)
    ]
    return tuple(lines if sparse else map(ops.copy, np.broadcast_arrays(*lines)))


def copyto(dst: Array, src: ArrayLike, *, where: ArrayLike = True) -> None:
    assign(dst, src if where is True else each.where(where, src, dst))


def fill_diagonal(a: Array, val: ArrayLike) -> None:
    if a.ndim == 2 and not np.ndim(val):  # type: ignore[arg-type]
        copyto(a, cast(operands.array(val), a.dtype), where=eye(a.shape[0], a.shape[1], dtype=bool))
    else:
        length = a.shape[0] if a.ndim > 2 else np.minimum(*a.shape)
        subscripts.setitem(a, (arange(length),) * a.ndim, val)


def result_type(*arrays_and_dtypes: object) -> np.dtype:
    return np.result_type(*(x.dtype if is_traced(x) else x for x in arrays_and_dtypes))  # type: ignore[attr-defined, arg-type]
