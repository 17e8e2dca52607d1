"""NumPy's sums of products."""

import string
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike

from tedsl import te
from tedsl.errors import ArgumentError, ShapeError
from tedsl.ir import Load, dtypes
from tedsl.lang import decided
from tedsl.tracing.syntax import reductions
from tedsl.tracing.syntax.arranging import pad
from tedsl.tracing.syntax.creation import eye
from tedsl.tracing.syntax.operands import (
    Array,
    ArrayLike,
    arrays,
    as_tuple,
    cast,
    is_graph_value,
    ops,
    static,
)
from tedsl.tracing.syntax.shapes import diagonal, moveaxis, ravel
from tedsl.tracing.syntax.views import perhaps_view
from topi.contraction import sum_of_products
from topi.shapes import normalize_axes

_LETTERS = string.ascii_letters
_SYMMETRIC_FROM = 96  # For shorter axes, mirroring the result costs what it saves.


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """A large matrix times its own transpose is symmetric, so half of it is worked out."""
    x, y = arrays(a, b)
    is_large = all(isinstance(size, int) and size >= _SYMMETRIC_FROM for size in x.shape)
    if not (is_large and (_transposes(x, y) or _transposes(y, x))):
        return ops.matmul(x, y)
    k, shape = te.reduce_axis((0, x.shape[1])), (x.shape[0], x.shape[0])
    lower = te.compute(
        shape,
        lambda i, j: sum_of_products(x[i, k], y[k, j], [k], None, j <= i),
        name="matmul.lower",
    )
    return te.compute(
        shape, lambda i, j: te.if_then_else(j <= i, lower[i, j], lower[j, i]), name="matmul"
    )


def _transposes(x: Array, source: Array) -> bool:
    if (
        is_graph_value(x)
        or x.ndim != 2
        or x.shape != source.shape[::-1]
        or not dtypes.is_float(x.dtype)
    ):
        return False
    definition, swapped = x.op.definition, tuple(axis.raw for axis in x.op.axis[::-1])
    return definition is not None and definition.values == (Load(source.buffer, swapped),)


def dot(a: ArrayLike, b: ArrayLike) -> Array:
    x, y = arrays(a, b)
    if not x.ndim or not y.ndim:
        return x * y
    return matmul(x, y) if y.ndim <= 2 else tensordot(x, y, (-1, -2))


def vdot(a: ArrayLike, b: ArrayLike) -> Array:
    return ops.matmul(*map(ravel, arrays(a, b)))


def inner(a: ArrayLike, b: ArrayLike) -> Array:
    x, y = arrays(a, b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


def outer(a: ArrayLike, b: ArrayLike) -> Array:
    x, y = (v if v.ndim == 1 else ravel(v) for v in arrays(a, b))
    return x[:, None] * y


def tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[object] = 2) -> Array:
    x, y = arrays(a, b)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = (normalize_axes(as_tuple(n), t.ndim) for n, t in zip(pair, (x, y), strict=True))
    message = f"tensordot: the axes {left} of {x.shape} do not match {right} of {y.shape}"
    te.require(len(left) == len(right), message)
    ours, theirs = list(_LETTERS[: x.ndim]), list(_LETTERS[x.ndim : x.ndim + y.ndim])
    for i, j in zip(left, right, strict=True):
        if decided(x.shape[i] == y.shape[j]) is False:
            raise ShapeError(message)
        theirs[j] = ours[i]
    kept = [letter for letter in ours + theirs if (letter in ours) != (letter in theirs)]
    return ops.einsum(f"{''.join(ours)},{''.join(theirs)}->{''.join(kept)}", x, y)


def einsum(
    subscripts: str, *operands: ArrayLike, dtype: DTypeLike | None = None, optimize: object = None
) -> Array:
    """The cheapest pair is always contracted first, so `optimize` has nothing to choose."""
    if not isinstance(subscripts, str):
        raise ArgumentError('give the subscripts of einsum as a string, such as "ij,jk->ik"')
    given = [cast(x, dtype) for x in arrays(*operands)]
    result = ops.einsum(subscripts, *given)
    before, _, after = subscripts.partition("->")
    summed = set(before) - set(after) if "->" in subscripts else result.ndim < given[0].ndim
    if len(given) > 1 or (summed and summed != {" "}):
        return result
    return perhaps_view(given[0], lambda whole: ops.einsum(subscripts, whole), "einsum")


def trace(
    a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Array:
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    x, y = arrays(a, b)
    rank = max(x.ndim, y.ndim)
    left, right = ((1,) * (rank - t.ndim) + t.shape for t in (x, y))
    x = ops.reshape(x, [n for size in left for n in (size, 1)], True)
    y = ops.reshape(y, [n for size in right for n in (1, size)], True)
    return ops.reshape(x * y, [m * n for m, n in zip(left, right, strict=True)], True)


def cross(a: ArrayLike, b: ArrayLike, *, axis: int = -1) -> Array:
    x, y = (moveaxis(v, axis, -1) for v in arrays(a, b))
    for v in (x, y):
        te.require(v.shape[-1] == 3, f"cross needs vectors of 3 elements, but got {v.shape[-1]}")
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return ops.stack(parts, axis)


def multi_dot(arrays: Sequence[ArrayLike]) -> Array:
    terms = [_LETTERS[n : n + 2] for n in range(len(arrays))]
    first, last = (np.ndim(x) > 1 for x in (arrays[0], arrays[-1]))  # type: ignore[arg-type]
    result = terms[0][:first] + terms[-1][1 : 1 + last]
    terms[0], terms[-1] = terms[0][not first :], terms[-1][: 1 + last]
    return einsum(f"{','.join(terms)}->{result}", *arrays)


def matrix_power(a: Array, n: int) -> Array:
    if n < 0:
        raise ArgumentError(
            "a negative power of a matrix needs its inverse, which cannot be traced"
        )
    if n == 0:
        return ops.broadcast_to_like(eye(a.shape[-1], dtype=a.dtype, like=a), a)
    squares = [a]
    while len(squares) < int(n).bit_length():
        squares.append(ops.matmul(squares[-1], squares[-1]))
    return reduce(ops.matmul, [square for bit, square in enumerate(squares) if n >> bit & 1])


def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Array:
    signal, taps = arrays(a, v)
    if decided(signal.shape[0] < taps.shape[0]):
        return ops.flip(correlate(taps, signal, mode))
    count = static(taps.shape[0], 'the mode "same"') if mode == "same" else taps.shape[0]
    widths = {"valid": (0, 0), "same": (count // 2, (count - 1) // 2), "full": (count - 1,) * 2}
    if mode not in widths:
        raise ArgumentError(f'mode must be "full", "same" or "valid", but got {mode!r}')
    te.require(signal.shape[0] >= count, "the first array must be the longer one, or as long")
    padded = signal if mode == "valid" else pad(signal, widths[mode])
    return ops.matmul(ops.sliding_window(padded, count, 0), taps)


def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    signal, taps = arrays(a, v)
    if decided(signal.shape[0] < taps.shape[0]):
        signal, taps = taps, signal
    return correlate(signal, ops.flip(taps), mode)
