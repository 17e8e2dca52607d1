"""Plain NumPy definitions of the sliding-window operators, on NC... data."""

import itertools
import math

import numpy as np

from topi.layout import Layout


def packed(array, primal, layout):
    """An array with the axes `primal`, rearranged into a layout such as NCHW4c."""
    layout, shape, letters = Layout(layout), [], ""
    for axis, size in zip(primal, array.shape, strict=True):
        factor = layout.factors.get(axis)
        shape += [size // factor, factor] if factor else [size]
        letters += axis + axis.lower() if factor else axis
    return np.ascontiguousarray(array.reshape(shape).transpose([*map(letters.index, layout.axes)]))


def _under_tap(tap, counts, strides, dilation):
    axes = zip(tap, counts, strides, dilation, strict=True)
    return [slice(t * d, t * d + n * s, s) for t, n, s, d in axes]


def convolve(x, w, strides=1, padding=0, dilation=1, groups=1):
    """`padding` is one number, or all the starts and then all the ends."""
    rank = x.ndim - 2
    strides, dilation = (np.broadcast_to(v, rank) for v in (strides, dilation))
    x = np.pad(x, [(0, 0), (0, 0), *np.broadcast_to(padding, 2 * rank).reshape(2, rank).T])
    counts = (np.array(x.shape[2:]) - dilation * (np.array(w.shape[2:]) - 1) - 1) // strides + 1
    out = np.zeros((len(x), len(w), *counts), x.dtype)
    for o, c, *tap in np.ndindex(w.shape):
        source = o // (len(w) // groups) * w.shape[1] + c
        out[:, o] += x[:, source, *_under_tap(tap, counts, strides, dilation)] * w[o, c, *tap]
    return out


def convolve_transposed(x, w, strides, padding, dilation, groups, output_padding):
    rank, sizes = x.ndim - 2, np.array(x.shape[2:])
    full = strides * (sizes - 1) + dilation * (np.array(w.shape[2:]) - 1) + 1 + output_padding
    out = np.zeros((len(x), w.shape[1] * groups, *full), x.dtype)
    for c, j, *tap in np.ndindex(w.shape):
        o = c // (len(w) // groups) * w.shape[1] + j
        out[:, o, *_under_tap(tap, sizes, strides, dilation)] += x[:, c] * w[c, j, *tap]
    return out[:, :, *map(slice, padding[:rank], full - padding[rank:])]


def pool(kind, x, pool_size, strides, padding, ceil_mode, dilation, count_include_pad=False):
    rank, axes = x.ndim - 2, []
    for a, n in enumerate(x.shape[2:]):
        before, after, step = padding[a], padding[rank + a], strides[a]
        room = before + n + after - dilation[a] * (pool_size[a] - 1) - 1
        count = (math.ceil if ceil_mode else math.floor)(room / step) + 1
        count -= bool(ceil_mode and (count - 1) * step >= n + before)
        windows = []
        for place in range(count):
            cells = [place * step - before + t * dilation[a] for t in range(pool_size[a])]
            inside = [cell for cell in cells if 0 <= cell < n]
            counted = [cell for cell in cells if cell < n + after] if count_include_pad else inside
            windows.append((inside, len(counted)))
        axes.append(windows)
    cells, spatial = [], tuple(range(2, x.ndim))
    for window in itertools.product(*axes):
        insides, counts = zip(*window, strict=True)
        values = x[:, :, *np.ix_(*insides)]
        mean = values.sum(spatial) / max(math.prod(counts), 1)
        cells.append(values.max(spatial, initial=-np.inf) if kind == "max" else mean)
    return np.stack(cells, -1).reshape(*x.shape[:2], *map(len, axes))


def with_torch(function):
    """A function of PyTorch tensors as a function of arrays."""
    import torch

    def on_arrays(*arrays):
        result = function(*map(torch.from_numpy, arrays))
        return [r.numpy() for r in result] if isinstance(result, list) else result.numpy()

    return on_arrays
