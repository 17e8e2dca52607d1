"""Resizing, sampling and detection."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from tedsl import graph, te
from tedsl.errors import ShapeError
from tedsl.frontend.onnx.values import (
    cast,
    dtype_of,
    dynamic,
    listed,
    shape_of,
    single,
)
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.expr import Expr
from tedsl.lang import simplified
from topi.image.interpolation import Policy
from topi.nn.coordinates import Rounding, Transform


def _given(vector: Any) -> Any:
    """Opset 11 has an empty tensor for an input that is left out."""
    return None if vector is None or listed(vector) == [] else dynamic(vector)


def _resize(
    x: Expr,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    opset: int,
    mode: Literal["nearest", "linear", "cubic"],
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Transform = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Policy = "stretch",
    nearest_mode: Rounding = "floor",
) -> Expr:
    if opset < 11:
        raise UnsupportedError("Resize before opset 11, which left its rounding open")
    return graph.image.interpolate(
        x,
        _given(sizes),
        _given(scales),
        axes,
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        keep_aspect_ratio_policy,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        _given(roi) if coordinate_transformation_mode == "tf_crop_and_resize" else None,
        extrapolation_value,
    )


def _upsample(x: Expr, scales: Any, *, mode: Literal["nearest", "linear"]) -> Expr:
    return _resize(x, None, scales, opset=11, mode=mode)


def _affine_grid(theta: Expr, size: Expr, *, align_corners: int) -> Expr:
    """The standard's function body squeezes sizes that may be 1, so it needs fixed ones.

    It leaves open where the one cell of an axis lies if corners are aligned. Here it is at 0.
    """
    sizes = dynamic(size)
    if isinstance(sizes, Expr):
        sizes = [graph.take(size, n) for n in range(shape_of(size)[0])]
    if len(sizes) not in (4, 5):
        raise ShapeError(f"size must have 4 or 5 entries, but has {len(sizes)}")
    rank = len(sizes) - 2
    *columns, grid = (graph.expand_dims(graph.take(theta, n, 2), 1, rank) for n in range(rank + 1))
    for n, (column, count) in enumerate(zip(columns, sizes[:1:-1], strict=True)):
        steps = cast(graph.arange(count), dtype_of(theta))
        last = cast(graph.ndarray_size(steps, "int64"), dtype_of(theta)) - 1
        places = (2 * steps - last) / (graph.maximum(last, 1) if align_corners else last + 1)
        grid = grid + column * graph.expand_dims(places, 1, n + 1)
    return grid


def _grid_sample(
    x: Expr,
    grid: Expr,
    *,
    align_corners: int,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
) -> Expr:
    method = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return graph.image.grid_sample(x, grid, method, padding_mode, bool(align_corners))


def _suppress(boxes: Expr, scores: Expr, *limits: Any, center_point_box: Literal[0, 1]) -> Expr:
    given = zip([*limits, None, None, None], (0, 0.0, None), strict=False)
    most, *thresholds = [default if limit is None else single(limit) for limit, default in given]
    most = graph.maximum(most, 0) if isinstance(most, Expr) else simplified(te.maximum(most, 0))
    suppress = graph.vision.all_class_non_max_suppression
    return suppress(boxes, scores, most, *thresholds, bool(center_point_box))


def _roi_align(
    x: Expr,
    boxes: Expr,
    images: Expr,
    *,
    mode: Literal["avg"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
) -> Expr:
    size, shifted = (output_height, output_width), coordinate_transformation_mode == "half_pixel"
    return graph.vision.roi_align(x, boxes, size, spatial_scale, sampling_ratio, shifted, images)


TABLE: dict[str, Callable[..., Any]] = {
    "AffineGrid": _affine_grid,
    "GridSample": _grid_sample,
    "NonMaxSuppression": _suppress,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Upsample": _upsample,
}
