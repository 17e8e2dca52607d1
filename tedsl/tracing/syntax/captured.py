"""The arrays that a function captures, as tensors.

`np.zeros(n)`, `np.arange(n)`, `np.eye(n)` and `np.tri(n)` are made before any tensor is in sight.
Written as formulas again, they take no memory, and a mask among them bounds the loops under it.
"""

import numpy as np

import topi
from tedsl import te
from tedsl.ir import dtypes
from tedsl.lang import Tensor


def captured(data: np.ndarray) -> Tensor:
    """A tensor with the present contents of an array."""
    if data.size < 2 or data.dtype.name not in dtypes.TABLE or not data.dtype.isnative:
        return te.constant(data)
    bits = data.view(f"u{data.itemsize}")  # They tell 0.0 from -0.0.
    if (bits == bits.flat[0]).all():
        return topi.full(data.flat[0], data.shape, data.dtype)
    axes = [axis for axis, size in enumerate(data.shape) if size > 1]
    if len(axes) == 1 and data.dtype == dtypes.INDEX and np.abs(data).max() < 2**31:
        start, step = int(data.flat[0]), int(data.flat[1] - data.flat[0])
        if (np.diff(data.ravel()) == step).all():
            return te.compute(data.shape, lambda *i: start + i[axes[0]] * step, name="arange")
    if len(axes) == 2 and (band := _band(bits.squeeze())):
        return _banded(data, axes, *band)
    return te.constant(data)


def _band(matrix: np.ndarray) -> tuple[int, int] | None:
    """The diagonals, from one up to another, that hold one value where all others hold a second."""
    diagonals = np.concatenate([matrix[:0:-1, 0], matrix[0]])
    edges = np.flatnonzero(diagonals[1:] != diagonals[:-1]) + 1
    if not 1 <= len(edges) <= 2 or len(set(diagonals.tolist())) != 2:
        return None
    low, high = (int(edge) - (len(matrix) - 1) for edge in (*edges, len(diagonals))[:2])
    return (low, high) if (matrix[1:, 1:] == matrix[:-1, :-1]).all() else None


def _banded(data: np.ndarray, axes: list[int], low: int, high: int) -> Tensor:
    matrix = data.squeeze()
    inside, outside = matrix[max(-low, 0), max(low, 0)], matrix[-1, 0]

    def element(*index: te.Value) -> te.Value:
        diagonal = index[axes[1]] - index[axes[0]]
        within = te.all(diagonal >= low, *[diagonal < high] * (high < matrix.shape[1]))
        if data.dtype == dtypes.BOOL:
            return within if inside else ~within
        return te.if_then_else(within, inside, outside)

    return te.compute(data.shape, element, name="band")
