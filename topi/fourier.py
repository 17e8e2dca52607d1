"""Fourier transforms. A last axis of 2 holds real and imaginary parts, and one of 1 only real."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tedsl import te
from tedsl.errors import ShapeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, simplified
from topi.axes import axes_from, spread
from topi.reshaping import reshaped, with_axis_in_middle
from topi.shapes import (
    check_float,
    check_least_rank,
    check_shape,
    clamped,
    fixed,
    normalize_axis,
    product,
    replaced,
    size_from,
)
from topi.signature import DynamicSize, Size, operator

_RADICES = (5, 4, 3, 2)


def _factors(length: Size) -> list[Size]:
    """Small factors of a static length. Any other is cut in two, as evenly as it can be."""
    if not isinstance(length, int):
        k = te.reduce_axis((1, te.sqrt(length.astype("float64")).astype("int64") + 1))
        most = te.compute((), lambda: te.max(k, axis=k, where=length % k == 0), "dft.factor")
        first = fixed(te.maximum(most[()], 1))
        return [first, fixed(te.compute((), lambda: length // first, "dft.cofactor")[()])]
    choices = (*_RADICES, *range(7, math.isqrt(length) + 1))
    radix = next((n for n in choices if length % n == 0), length)
    return [radix] if radix == length else [radix, *_factors(length // radix)]


def _rotations(length: Size, sign: int, dtype: str) -> Tensor:
    """The powers of a root of unity, as 2 by 2 matrices in the first two axes."""
    if isinstance(length, int):
        roots = np.exp(sign * 2j * np.pi * np.arange(length) / length)
        table = np.array([[roots.real, -roots.imag], [roots.imag, roots.real]])
        # sin(pi) keeps its 1e-16. Exported models take a phase as atan(im / re), and 0 / 0 is NaN.
        return te.constant(table.astype(dtype), name="dft.roots")

    def element(row: Value, column: Value, n: Value) -> Value:
        angle = sign * math.tau * n.astype("float64") / length
        sine = te.sin(angle) * (row - column).astype("float64")
        return te.if_then_else(row == column, te.cos(angle), sine).astype(dtype)

    return te.compute((2, 2, length), element, name="dft.roots")


def _butterflies(state: Tensor, roots: Tensor, radix: Size, rest: Size, wanted: Size) -> Tensor:
    """One step of Stockham's FFT, which gives the first `wanted` frequencies.

    `state[part, k, m, ...]` is frequency k of the samples m, m + M, m + 2 M, ..., where M is the
    size of that axis. The result joins `radix` of those, and so has M / `radix` = `rest`.
    """
    parts, done, count, *lines = state.shape
    length = roots.shape[2]
    p, d = te.reduce_axis((0, radix), name="p"), te.reduce_axis((0, parts), name="d")

    def element(part: Value, k: Value, m: Value, *line: Value) -> Value:
        root = roots[part, d, clamped(p * k * rest % length, length)]
        item = state[(d, clamped(k % done, done), clamped(m + rest * p, count), *line)]
        return te.sum(root * item, axis=[p, d])

    return te.compute((2, wanted, rest, *lines), element, name="dft.step")


def _transformed(
    sample: Callable[..., Value], shape: Sequence[Size], sign: int, bins: Size
) -> Callable[..., Value]:
    """The first `bins` frequencies of `sample(part, time, *line)`, indexed likewise.

    The lines go last, so that every step can have its vectors along them.
    """
    parts, length, *lines = shape
    state = te.compute((parts, 1, length, *lines), lambda c, _, *at: sample(c, *at), "dft.samples")
    roots, factors = _rotations(length, sign, state.dtype), _factors(length)
    for n, radix in enumerate(factors, 1):
        wanted = bins if n == len(factors) else product(factors[:n])
        state = _butterflies(state, roots, radix, product(factors[n:]), wanted)
    return lambda part, k, *line: state[(part, k, 0, *line)]


def _parts(data: Tensor, role: str) -> Size:
    check_float(data, role)
    check_least_rank(data, 2, role)
    parts, message = data.shape[-1], f"the last axis of {role} {data.shape} must have 1 or 2 parts"
    te.require((parts >= 1) & (parts <= 2), message)
    return parts


def _along(
    data: Tensor, axis: int, length: DynamicSize | None, inverse: bool, onesided: bool
) -> Tensor:
    parts, size, wide = data.shape[-1], data.shape[axis], dtypes.computed_in(data.dtype)
    mirrors = inverse and onesided
    count = simplified(2 * size - 2 if mirrors else size) if length is None else length
    count = fixed(size_from(count, "length"))
    te.require(count > 0, f"dft: the length must be at least 1, but is {count}")

    def sample(part: Value, t: Value, *line: Value) -> Value:
        at = te.minimum(t, count - t) if mirrors else t
        item = data[(*line[:axis], clamped(at, size), *line[axis:], part)].astype(wide)
        item = te.if_then_else((at < t) & (part == 1), -item, item) if mirrors else item
        return te.if_then_else(at < size, item, 0)

    bins = simplified(count // 2 + 1) if onesided and not inverse else count
    lines = replaced(data.shape[:-1], axis)
    result = _transformed(sample, (parts, count, *lines), 1 if inverse else -1, bins)

    def element(*index: Value) -> Value:
        value = result(index[-1], index[axis], *replaced(index[:-1], axis))
        return (value / count if inverse else value).astype(data.dtype)

    return te.compute((*replaced(data.shape[:-1], axis, bins), 1 if mirrors else 2), element, "dft")


@operator
def dft(
    data: Tensor,
    length: DynamicSize | None = None,
    axis: int | Tensor = -2,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    """The discrete Fourier transform along `axis`, as `np.fft.fft` or `ifft` gives it.

    The last axis holds real and imaginary parts, or only a real one. The data is cut or padded
    with zeros to `length`. With `onesided` it is `rfft`, or `irfft`, whose result has one part.
    A static length takes time in proportion to the sum of its prime factors for each element, and
    any other at best in proportion to its square root. `length` and `axis` may be rank-0 tensors.

    >>> import numpy as np, tedsl, topi
    >>> spectrum = tedsl.jit(topi.dft)(np.array([[1.0], [2.0], [3.0], [4.0]]), onesided=True)
    >>> spectrum.round().astype(int).tolist()
    [[10, 0], [-2, 2], [-2, 0]]
    """
    parts = _parts(data, "data")
    if onesided:
        needed = "complex" if inverse else "real"
        te.require(parts == 1 + inverse, f"dft: with onesided, data {data.shape} must be {needed}")
    if isinstance(axis, int):
        if normalize_axis(axis, data.ndim) == data.ndim - 1:
            raise ShapeError(f"axis {axis} holds the parts of each number in shape {data.shape}")
        return _along(data, axis % data.ndim, length, inverse, onesided)
    (at,) = axes_from([axis], data.ndim)
    te.require(at < data.ndim - 1, "dft: the last axis holds the parts of each number")
    before, size, after = with_axis_in_middle(data, axis).shape
    rows = reshaped(data, (before, size, fixed(after // parts), parts), "dft.rows")
    result = _along(rows, 1, length, inverse, onesided)
    sizes = spread([result.shape[1]], [at], data.shape[:-1])
    return reshaped(result, (*map(fixed, sizes), result.shape[-1]), "dft")


@operator
def stft(
    signal: Tensor,
    frame_step: DynamicSize,
    window: Tensor | None = None,
    frame_length: DynamicSize | None = None,
    onesided: bool = True,
) -> Tensor:
    """The `dft` of each frame of `signal` (..., time, parts), as (..., frames, frequencies, 2).

    A frame has `frame_length` samples, or as many as `window`, by which it is multiplied, or else
    all. Frames start `frame_step` apart, and nothing is padded. With `onesided`, the result has
    only the first `frame_length // 2 + 1` frequencies.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.stft)(np.array([[1.0], [2.0], [4.0]]), 1, frame_length=2)[..., 0].tolist()
    [[3.0, -1.0], [6.0, -2.0]]
    """
    parts, wide = _parts(signal, "signal"), dtypes.computed_in(signal.dtype)
    *batch, size, _ = signal.shape
    length = size if frame_length is None else fixed(size_from(frame_length, "frame_length"))
    if window is not None:
        check_least_rank(window, 1, "window")
        check_shape(window, window.shape[:1] if frame_length is None else (length,), "window")
        length = length if isinstance(length, int) and frame_length is not None else window.shape[0]
    step = fixed(size_from(frame_step, "frame_step"))
    te.require(step > 0, f"stft: frame_step must be at least 1, but is {step}")
    message = f"stft: a frame must have 1 to {size} samples, but has {length}"
    te.require((length > 0) & (length <= size), message)

    def sample(part: Value, t: Value, *line: Value) -> Value:
        item = signal[(*line[:-1], clamped(line[-1] * step + t, size), part)].astype(wide)
        return item if window is None else item * window[t].astype(wide)

    frames = fixed(simplified((size - length) // step + 1))
    bins = simplified(length // 2 + 1) if onesided else length
    result = _transformed(sample, (parts, length, *batch, frames), -1, bins)
    return te.compute(
        (*batch, frames, bins, 2),
        lambda *index: result(index[-1], index[-2], *index[:-2]).astype(signal.dtype),
        name="stft",
    )
