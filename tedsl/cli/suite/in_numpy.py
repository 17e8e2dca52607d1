"""The workloads as a careful NumPy user would write them: in place, with scratch made once.

Each function takes the arrays, the output last, and returns the call to time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import sliding_window_view

Call: TypeAlias = Callable[[], Any]


def matmul(a: ndarray, b: ndarray, out: ndarray, transposed: str) -> Call:
    a, b = (x.mT if name in transposed else x for name, x in (("a", a), ("b", b)))
    return partial(np.matmul, a, b, out)


def dense(x: ndarray, weight: ndarray, out: ndarray) -> Call:
    # BLAS is quicker with rows for one input vector, and with columns for many.
    return partial(np.matmul, x, weight.T if len(x) == 1 else weight.T.copy(), out)


def _padded(x: ndarray, size: int, fill: float) -> tuple[ndarray, Call]:
    """Images with a border of half of `size`, and the call that copies `x` into them."""
    pad, (height, width) = size // 2, x.shape[2:]
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    return padded, partial(np.copyto, padded[:, :, pad : pad + height, pad : pad + width], x)


def conv(x: ndarray, weight: ndarray, out: ndarray, stride: int) -> Call:
    """The windows are copied into columns, and those are multiplied by the filters."""
    size, (batch, channels) = weight.shape[-1], out.shape[:2]
    groups = x.shape[1] // weight.shape[1]
    filters = weight.reshape(groups, channels // groups, -1)
    flat = out.reshape(batch, groups, channels // groups, -1)
    shape = (batch, groups, filters.shape[2], -1)
    if size == stride == 1:
        return partial(np.matmul, filters, x.reshape(shape), flat)
    padded, pad = _padded(x, size, 0)
    windows = sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
    windows = windows.transpose(0, 1, 4, 5, 2, 3)
    columns = np.empty(windows.shape, x.dtype)

    def call() -> None:
        pad()
        np.copyto(columns, windows)
        np.matmul(filters, columns.reshape(shape), flat)

    return call


def max_pool(x: ndarray, out: ndarray, size: int, stride: int) -> Call:
    """Down the columns first, since that leaves fewer elements to read with a stride."""
    padded, pad = _padded(x, size, -np.inf)
    height, width = out.shape[2:]
    rows = np.empty_like(padded[:, :, :height])
    passes = [
        (rows, [padded[:, :, n::stride][:, :, :height] for n in range(size)]),
        (out, [rows[..., n::stride][..., :width] for n in range(size)]),
    ]

    def call() -> None:
        pad()
        for target, (first, *others) in passes:
            for other in others:
                first = np.maximum(first, other, out=target)

    return call


def softmax(x: ndarray, out: ndarray) -> Call:
    def call() -> None:
        np.exp(np.subtract(x, x.max(-1, keepdims=True), out), out)
        np.multiply(out, 1 / out.sum(-1, keepdims=True), out)

    return call


def layer_norm(x: ndarray, gamma: ndarray, beta: ndarray, out: ndarray) -> Call:
    def call() -> None:
        np.subtract(x, x.mean(-1, keepdims=True), out)
        variance = np.vecdot(out, out)[:, None] / x.shape[-1]
        np.multiply(out, 1 / np.sqrt(variance + 1e-5), out)
        np.add(np.multiply(out, gamma, out), beta, out)

    return call


def gelu(x: ndarray, out: ndarray) -> Call:
    """NumPy has no erf, so this is formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7."""
    highest, *others = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
    size, t, tail = np.empty((3, *x.shape), x.dtype)

    def call() -> None:
        np.abs(x, size)
        np.reciprocal(np.add(np.multiply(size, 0.3275911 * 0.5**0.5, t), 1, t), t)
        np.multiply(t, highest / 2, tail)
        for coefficient in others:
            np.multiply(np.add(tail, coefficient / 2, tail), t, tail)
        np.exp(np.multiply(np.square(x, t), -0.5, t), t)
        np.multiply(np.multiply(tail, t, tail), size, tail)
        np.subtract(np.maximum(x, 0, out=out), tail, out)

    return call


def multiply_add_tanh(a: ndarray, b: ndarray, c: ndarray, out: ndarray) -> Call:
    scratch = np.empty_like(out)
    return lambda: np.add(np.multiply(a, b, out), np.tanh(c, scratch), out)


def transpose(x: ndarray, out: ndarray) -> Call:
    """By strips, whose rows stay in the cache."""
    strips = [(out[:, n : n + 64], x[n : n + 64].T) for n in range(0, len(x), 64)]

    def call() -> None:
        for target, source in strips:
            np.copyto(target, source)

    return call


def blur(x: ndarray, out: ndarray) -> Call:
    rows = np.empty_like(x[:, 2:])

    def call() -> None:
        np.add(np.add(x[:, :-2], x[:, 1:-1], rows), x[:, 2:], rows)
        np.add(np.add(rows[:-2], rows[1:-1], out), rows[2:], out)
        np.multiply(out, 1 / 9, out)

    return call
