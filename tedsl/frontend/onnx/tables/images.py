"""Resizing, sampling and detection."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from tedsl import graph
from tedsl.errors import ArgumentError, ShapeError
from tedsl.frontend.onnx.values import (
    cast,
    dtype_of,
    dynamic,
    listed,
    own,
    shape_of,
    single,
    widened,
)
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.expr import Expr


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
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "floor",
) -> Expr:
    if opset < 11:
        raise UnsupportedError("Resize before opset 11, which left its rounding open")
    scales, sizes = _given(scales), _given(sizes)
    if (scales is None) == (sizes is None):
        raise ArgumentError("it needs either scales or sizes")
    return own("resize")(
        x,
        _given(roi) if coordinate_transformation_mode == "tf_crop_and_resize" else None,
        scales,
        sizes,
        axes,
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        keep_aspect_ratio_policy,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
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
    wide, rank = widened(theta), len(sizes) - 2
    *columns, grid = (graph.expand_dims(graph.take(wide, n, 2), 1, rank) for n in range(rank + 1))
    for n, (column, count) in enumerate(zip(columns, sizes[:1:-1], strict=True)):
        steps = cast(graph.arange(count), dtype_of(wide))
        last = cast(graph.ndarray_size(steps, "int64"), dtype_of(wide)) - 1
        places = (2 * steps - last) / (graph.maximum(last, 1) if align_corners else last + 1)
        grid = grid + column * graph.expand_dims(places, 1, n + 1)
    return cast(grid, dtype_of(theta))


def _grid_sample(
    x: Expr,
    grid: Expr,
    *,
    align_corners: int,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
) -> Expr:
    return own("grid_sample")(x, grid, mode.removeprefix("bi"), padding_mode, bool(align_corners))


def _suppress(boxes: Expr, scores: Expr, *limits: Any, center_point_box: Literal[0, 1]) -> Expr:
    given = zip([*limits, None, None, None], (0, 0.0, None), strict=False)
    chosen = [default if limit is None else single(limit) for limit, default in given]
    return own("suppress")(boxes, scores, *chosen, bool(center_point_box))


def _roi_align(
    *inputs: Expr,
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
    return own("roi_align")(*inputs, size, spatial_scale, max(sampling_ratio, 0), shifted)


TABLE: dict[str, Callable[..., Any]] = {
    "AffineGrid": _affine_grid,
    "GridSample": _grid_sample,
    "NonMaxSuppression": _suppress,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Upsample": _upsample,
}
