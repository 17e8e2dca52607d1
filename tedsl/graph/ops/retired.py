"""The operators `onnx.<name>`, which models imported by release 0.1 hold in their text and pickles.

Each keeps its name and parameters, and calls the operator of topi that replaced it.
"""

from collections.abc import Sequence
from typing import Any

import topi
from tedsl import te
from tedsl.lang import Tensor
from topi.axes import listed_axes_apart
from topi.reshaping import with_axis_in_middle
from topi.signature import DynamicSize, DynamicSizes, Scalar


def _coordinates_first(indices: Tensor) -> Tensor:
    return topi.transpose(indices, [-1, *range(indices.ndim - 1)])


def _reduction(how: str) -> Any:
    return "update" if how == "none" else how


def _extremum(data: Tensor, axes: Sequence[int], keepdims: bool, largest: bool) -> Tensor:
    reduce, initial = (topi.max, te.min_value) if largest else (topi.min, te.max_value)
    return reduce(data, axes, keepdims, initial=initial(data.dtype).value)


def _one_hot(indices: Tensor, depth: DynamicSize, values: Tensor, axis: int) -> Tensor:
    whole = indices.astype("int64")
    hot = topi.where(whole < 0, topi.add(whole, depth), whole)
    return topi.one_hot(hot, values[1], values[0], depth, axis)


def _suppress(
    boxes: Tensor,
    scores: Tensor,
    most: DynamicSize,
    overlap: Scalar,
    least_score: Scalar | None,
    centred: bool,
) -> Tensor:
    limits = te.maximum(most, 0), overlap, least_score
    return topi.vision.all_class_non_max_suppression(boxes, scores, *limits, centred)


def _unpool(data: Tensor, indices: Tensor, grown: Any, shape: DynamicSizes | None) -> Tensor:
    return topi.nn.max_unpool(data, indices, (*data.shape[:2], *grown) if shape is None else shape)


def _resize(
    data: Tensor,
    roi: Any,
    scales: Any,
    sizes: DynamicSizes | None,
    axes: Sequence[int] | None,
    mode: Any,
    transform: Any,
    rounding: Any,
    policy: Any,
    cubic_a: float,
    antialias: bool,
    exclude_outside: bool,
    outside: float,
) -> Tensor:
    options = mode, transform, rounding, policy, cubic_a, antialias, exclude_outside
    return topi.image.interpolate(data, sizes, scales, axes, *options, roi, outside)


_SAMPLING: dict[str, Any] = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
_MATHS = ["acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh", "tan"]

ONNX_OPERATORS: dict[str, Any] = {
    **{name: getattr(topi, name) for name in _MATHS},
    "around": with_axis_in_middle,
    "expand": topi.expand,
    "extreme": _extremum,
    "gather_elements": lambda data, indices, axis: topi.gather(data, axis, indices),
    "gather_nd": lambda data, indices, batch: topi.gather_nd(
        data, _coordinates_first(indices), batch
    ),
    "grid_sample": lambda data, grid, mode, padding, aligned: topi.image.grid_sample(
        data, grid, _SAMPLING[mode], padding, aligned
    ),
    "one_hot": _one_hot,
    "pad": lambda data, pads, value, axes=None, mode="constant": topi.nn.pad(
        data, pads, value, mode, axes
    ),
    "pair_axes": listed_axes_apart,
    "pool_positions": lambda data, maxima, kernel, strides, pads, dilations, column_major: (
        topi.nn.max_pool_indices(data, maxima, kernel, strides, pads, dilations, column_major)
    ),
    "quotient": lambda a, b: topi.trunc_divide(a, b),
    "recur": topi.nn.recurrent,
    "remainder": lambda a, b: topi.trunc_mod(a, b),
    "resize": _resize,
    "reverse_sequence": lambda data, lengths, time, batch: topi.reverse_sequence(
        data, lengths, time, batch
    ),
    "roi_align": lambda data, rois, images, size, scale, samples, half_pixel: topi.vision.roi_align(
        data, rois, size, scale, samples, half_pixel, images
    ),
    "scatter_elements": lambda data, indices, updates, axis, how: topi.scatter(
        data, indices, updates, axis, _reduction(how)
    ),
    "scatter_nd": lambda data, indices, updates, how: topi.scatter_nd(
        data, _coordinates_first(indices), updates, _reduction(how)
    ),
    "sizes": topi.from_scalars,
    "slice": lambda data, starts, ends, axes=None, steps=None: topi.strided_slice(
        data, starts, ends, steps, "clamp", axes
    ),
    "split": lambda data, lengths, axis: topi.split_with_sizes(data, lengths, axis),
    "squeeze": lambda data, axes: topi.squeeze(data, axes),
    "suppress": _suppress,
    "unpool": _unpool,
    "unsqueeze": lambda data, axes: topi.expand_dims(data, axes),
    "write_cache": lambda cache, update, starts, axis, circular: topi.scatter_slices(
        cache, update, starts, axis, circular
    ),
}
