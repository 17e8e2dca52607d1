"""Sampling an image at the positions that a grid holds, or that boxes span."""

import itertools
import math
from typing import Literal

from tedsl import te
from tedsl.lang import Tensor, Value, as_value
from topi.nn.resampling import filter_weight
from topi.nn.windows import Ints, per_axis
from topi.shapes import (
    check_float,
    check_integer,
    check_least_rank,
    check_rank,
    check_shape,
    clamped,
)
from topi.signature import DType, Size, operator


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


@operator
def crop_and_resize(
    data: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: Ints,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
    method: Literal["bilinear", "nearest_neighbor"] = "bilinear",
    extrapolation_value: float = 0,
    out_dtype: DType | None = None,
) -> Tensor:
    """TensorFlow's `crop_and_resize`: for each box, `crop_size` samples from corner to corner.

    A row of `boxes` is `[y1, x1, y2, x2]`, where 0 and 1 are the first and the last pixel of the
    image that `box_indices` names. A lone sample lies in the middle, and one outside the image is
    `extrapolation_value`. The result has `out_dtype`, by default the data's.

    >>> import numpy as np, tedsl, topi
    >>> image, box = np.array([[[[0.0, 8.0]]]]), np.array([[0, 0.5, 0, 1.5]])
    >>> tedsl.jit(topi.image.crop_and_resize)(image, box, np.array([0]), (1, 3)).ravel()
    array([4., 8., 0.])
    """
    check_rank(data, 4, "data")
    check_rank(box_indices, 1, "box_indices")
    check_integer(box_indices, "box_indices")
    check_shape(boxes, (box_indices.shape[0], 4), "boxes")
    old, new = dict(zip(layout, data.shape, strict=True)), per_axis(crop_size, "HW", "crop_size")
    wide = "float64" if data.dtype == "float64" else "float32"

    def element(*index: Value) -> Value:
        at, taps, inside = dict(zip(layout, index, strict=True)), [], []
        for n, axis in enumerate("HW"):
            start, end = (boxes[at["N"], m].astype(wide) for m in (n, n + 2))
            part = at[axis].astype(wide) / (new[axis] - 1) if new[axis] > 1 else 0.5
            last = as_value(old[axis] - 1).astype(wide)
            # In this form the two ends are exact, so that a box up to 1 stays inside.
            where = te.if_then_else(part == 1, end, start + part * (end - start)) * last
            inside.append((where >= 0) & (where <= last))
            low = te.floor(where if method == "bilinear" else where + 0.5)
            weights = (1 - (where - low), where - low) if method == "bilinear" else (1,)
            cells = (clamped(low.astype("int64") + m, old[axis]) for m in (0, 1))
            taps.append(list(zip(cells, weights, strict=False)))

        def pixel(y: Value, x: Value) -> Value:
            source = at | {"N": box_indices[at["N"]], "H": y, "W": x}
            return data[[source[axis] for axis in layout]].astype(wide)

        first, *rest = (pixel(y, x) * (u * v) for (y, u), (x, v) in itertools.product(*taps))
        value = te.if_then_else(te.all(*inside), sum(rest, first), extrapolation_value)
        return value.astype(out_dtype or data.dtype)

    shape = old | new | {"N": boxes.shape[0]}
    return te.compute([shape[axis] for axis in layout], element, "crop_and_resize")
