"""Sampling an image at the positions that a grid holds."""

import math
from typing import Literal

from tedsl import te
from tedsl.lang import Tensor, Value, as_value
from topi.nn.resampling import filter_weight
from topi.shapes import check_float, check_least_rank, check_rank, clamped
from topi.signature import Size, operator


def _reflected(at: Value, low: float, span: Value) -> Value:
    phase = abs(at - low) % (2 * span)
    return te.if_then_else(span > 0, low + te.minimum(phase, 2 * span - phase), low)


@operator
def grid_sample(
    data: Tensor,
    grid: Tensor,
    mode: Literal["nearest", "bilinear", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """PyTorch's `grid_sample` of data (N, C, ...), over any number of spatial axes.

    `grid` is (N, ..., rank) and lists the last axis first: x, then y. Its -1 and 1 are the outer
    edges of the image, or with `align_corners` the centres of the corner cells.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.image.grid_sample)(np.array([[[2.0, 4.0]]]), np.array([[[0.0], [1.0]]]))
    array([[[3., 2.]]])
    """
    check_least_rank(data, 3, "data")
    check_float(grid, "grid")
    sizes, wide = data.shape[2:], "float64" if data.dtype == "float64" else "float32"
    check_rank(grid, data.ndim, "grid")
    te.require(
        (grid.shape[-1] == len(sizes)) & (grid.shape[0] == data.shape[0]),
        f"a grid of shape {grid.shape} does not suit data of shape {data.shape}",
    )
    width = {"nearest": 1, "bilinear": 2, "bicubic": 4}[mode]

    def padded(at: Value, size: Value) -> Value:
        if padding_mode == "reflection":
            at = _reflected(at, 0, size - 1) if align_corners else _reflected(at, -0.5, size)
        return at if padding_mode == "zeros" else clamped(at, size)

    def tap(unit: Value, length: Size, k: Value) -> tuple[Value, Value, Value]:
        """The cell of tap k, its weight and whether it is inside."""
        size = as_value(length).astype(wide)
        at = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        at = at if mode == "bicubic" else padded(at, size)
        cell = te.round(at) if mode == "nearest" else te.floor(at) + (k + 1 - width // 2)
        weight = filter_weight(abs(cell - at), -0.75) if mode == "bicubic" else 1 - abs(cell - at)
        cell = padded(cell, size)
        inside = (cell >= 0) & (cell < size)
        return clamped(cell.astype("int64"), length), weight, inside

    def element(n: Value, c: Value, *place: Value) -> Value:
        loops = [te.reduce_axis((0, width)) for _ in sizes]
        units = [grid[(n, *place, m)].astype(wide) for m in reversed(range(len(sizes)))]
        cells, weights, inside = zip(*map(tap, units, sizes, loops), strict=True)
        item = data[(n, c, *cells)] * (1 if mode == "nearest" else math.prod(weights))
        return te.sum(te.if_then_else(te.all(*inside), item, 0), axis=loops).astype(data.dtype)

    return te.compute((*data.shape[:2], *grid.shape[1:-1]), element, "grid_sample")
