"""Resizing any axes, with all the choices of ONNX's Resize."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np

from tedsl import te
from tedsl.errors import ArgumentError, ShapeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, as_value, simplified
from topi.nn.coordinates import Rounding, Stretch, Transform, lowest_terms, short_ratio
from topi.nn.resampling import filter_weight, interpolated, nearest
from topi.shapes import accumulator, clamped, fixed, normalize_axes, replaced, shape_from
from topi.signature import Axes, DynamicSizes, Size, operator

Reals: TypeAlias = Sequence[float] | Tensor
Scale: TypeAlias = float | Value | None
Policy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]


def _real(size: Size, dtype: str = "float64") -> Value:
    return as_value(size).astype(dtype)


def _reals(given: Reals | None, count: int, role: str) -> list[float | Value]:
    """A list of numbers, or the elements of a vector."""
    shape = given.shape if isinstance(given, Tensor) else (len(given or ()),)
    if given is None or len(shape) != 1 or not isinstance(shape[0], int) or shape[0] != count:
        raise ShapeError(f"{role} must have {count} entries, but got {given}")
    return [given[n] for n in range(count)]


def _whole(number: Value) -> Size:
    """A length rounded down, as a size."""
    size = te.floor(number).astype("int64")
    if not size.raw.variables and not size.raw.reads:
        return simplified(size)
    return fixed(te.compute((), lambda: size, name="resize.size")[()])


def _scaled(old: Size, scale: float | Value) -> Size:
    te.require((scale > 0) & (_real(old) * scale < 2.0**62), "a scale must be positive and finite")
    if ratio := short_ratio(scale):
        return simplified(old * ratio[1] // ratio[0])
    # In float32, 10 * 0.7 is 7. In float64 it is less.
    return _whole(_real(old, "float32") * scale)


def _new_sizes(
    olds: Sequence[Size], sizes: DynamicSizes | None, scales: Reals | None, policy: Policy
) -> list[tuple[Size, Scale]]:
    """For each axis its new size, and its scale unless that is the ratio of the sizes."""
    if (sizes is None) == (scales is None):
        raise ArgumentError("it needs either sizes or scales")
    if sizes is None:
        given = _reals(scales, len(olds), "scales")
        return [(_scaled(old, scale), scale) for old, scale in zip(olds, given, strict=True)]
    news = shape_from(sizes, "interpolate", "sizes")
    if len(news) != len(olds):
        raise ShapeError(f"sizes must have {len(olds)} entries, but has {len(news)}")
    if policy == "stretch":
        return [(new, None) for new in news]
    ratios = [_real(new) / _real(old) for new, old in zip(news, olds, strict=True)]
    scale = reduce(te.minimum if policy == "not_larger" else te.maximum, ratios)
    return [(_whole(_real(old) * scale + 0.5), scale) for old in olds]


def _in_float32(stretch: Stretch) -> Stretch:
    """The stretch with its scale rounded as ONNX Runtime's is, which decides the nearest cell."""
    if stretch.scale is not None:
        return stretch
    old, new = lowest_terms(stretch.old, stretch.new)
    if isinstance(old, int) and isinstance(new, int) and old and new:
        return replace(stretch, scale=float(np.float32(new / old)))
    return replace(stretch, scale=stretch.factor("float32"))


def _filtered(
    data: Tensor, axis: int, stretch: Stretch, cubic: float | None, antialias: bool, inside: bool
) -> Tensor:
    """Interpolate with weights that are made to sum to 1: widened ones, or only those `inside`."""
    width = te.maximum(1 / stretch.factor("float64"), 1) if antialias else te.const(1, "float64")
    radius = _whole(te.ceil(width * (1 if cubic is None else 2)))
    table, floor = (stretch.new, 2 * radius), stretch.cells("floor")

    def cell(place: Value, tap: Value) -> Value:
        return floor(place) + tap + 1 - radius

    def weight(place: Value, tap: Value) -> Value:
        at = cell(place, tap)
        value = filter_weight(abs(_real(at) - stretch.position(place)) / width, cubic)
        return te.if_then_else((at >= 0) & (at < stretch.old), value, 0) if inside else value

    k, raw = te.reduce_axis((0, table[1])), te.compute(table, weight, "resize.filter")
    total = te.compute(table[:1], lambda i: te.sum(raw[i, k], axis=k), "resize.total")
    weights = te.compute(
        table, lambda i, j: (raw[i, j] / total[i]).astype(data.dtype), "resize.weights"
    )

    def element(*index: Value) -> Value:
        item = data[replaced(index, axis, clamped(cell(index[axis], k), stretch.old))]
        share = weights[index[axis], k]
        return te.sum(te.if_then_else(share == 0, 0, item * share), axis=k)

    return te.compute(replaced(data.shape, axis, stretch.new), element, name="resize")


@operator
def interpolate(
    data: Tensor,
    sizes: DynamicSizes | None = None,
    scales: Reals | None = None,
    axes: Axes = None,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Transform = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    keep_aspect_ratio_policy: Policy = "stretch",
    cubic_coeff_a: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    roi: Reals | None = None,
    extrapolation_value: float = 0.0,
) -> Tensor:
    """Resample `axes`, or all, to `sizes` or by `scales`. The arguments are those of ONNX's Resize.

    A scale gives `floor(n * scale)` cells. PyTorch's "nearest" is "asymmetric" with "floor", and
    the nearest cell is found in float32, as it is there. `antialias` widens the filter as an axis
    shrinks. `roi` has all the starts and then all the ends for "tf_crop_and_resize", from 0 to 1.
    Interpolated integers are rounded. `sizes`, `scales` and `roi` may be vectors that are known
    only at run time.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.image.interpolate)(np.array([0.0, 6.0]), scales=[2], mode="linear")
    array([0. , 1.5, 4.5, 6. ])
    """
    chosen, transform = normalize_axes(axes, data.ndim), coordinate_transformation_mode
    olds, crops = [data.shape[axis] for axis in chosen], transform == "tf_crop_and_resize"
    box = _reals(roi, 2 * len(olds), "roi") if crops else [0] * len(olds) + [1] * len(olds)
    stretches = {}
    for n, (new, scale) in enumerate(_new_sizes(olds, sizes, scales, keep_aspect_ratio_policy)):
        te.require((olds[n] > 0) | (new == 0), f"an empty axis of {data.shape} cannot grow")
        stretch = Stretch(olds[n], new, transform, scale, (box[n], box[len(olds) + n]))
        if not stretch.is_identity:
            stretches[chosen[n]] = _in_float32(stretch) if mode == "nearest" else stretch

    if mode == "nearest":
        result = nearest(data, stretches, nearest_mode, data.dtype)
    else:
        cubic = cubic_coeff_a if mode == "cubic" else None
        wide = accumulator(data.dtype) if dtypes.is_float(data.dtype) else "float64"
        result = data if wide == data.dtype else data.astype(wide)
        for axis, stretch in sorted(stretches.items(), reverse=True):
            if antialias or (exclude_outside and mode == "cubic"):
                result = _filtered(result, axis, stretch, cubic, antialias, exclude_outside)
            else:
                result = interpolated(result, axis, stretch, cubic, wide)
        if not dtypes.is_float(data.dtype):
            low, high = map(float, dtypes.limits(data.dtype))
            result = te.minimum(te.maximum(te.round(result), low), math.nextafter(high + 1, 0))
    if not crops and result.dtype == data.dtype:
        return result

    def element(*index: Value) -> Value:
        places = [(s.position(index[n], "float32"), s.old) for n, s in stretches.items() if crops]
        inside = te.all(*((at >= 0) & (at <= old - 1) for at, old in places))
        return te.if_then_else(inside, result[index], extrapolation_value).astype(data.dtype)

    return te.compute(result.shape, element, "resize")
