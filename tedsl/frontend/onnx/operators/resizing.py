"""ONNX's Resize, one axis at a time. Positions are worked out in float64."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tedsl import te
from tedsl.errors import ShapeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, as_value, simplified
from topi.shapes import accumulator, fixed, normalize_axes, replaced, shape_from

_ROUNDINGS = {
    "round_prefer_floor": lambda x: te.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: te.floor(x + 0.5),
    "floor": te.floor,
    "ceil": te.ceil,
}


def real(number: Any) -> Value:
    return as_value(number).astype("float64")


def clamped(position: Any, size: Any) -> Value:
    return te.maximum(te.minimum(position, size - 1), 0)


def cubic(distance: Value, a: float) -> Value:
    """The weight of a tap in cubic interpolation."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return te.if_then_else(distance <= 1, near, te.if_then_else(distance < 2, far, 0))


@dataclass
class _Axis:
    """An axis of `old` cells that gets `new`. Its `length` is that before rounding."""

    old: Any
    new: Any
    length: Value
    transform: str
    crop: tuple[Any, Any]

    def source(self, index: Value) -> Value:
        """The position in the input that a cell of the result stands for."""
        at, old, new, length = real(index), real(self.old), real(self.new), self.length
        centred = (at + 0.5) * old / length - 0.5
        if self.transform == "half_pixel_symmetric":
            return centred + old / 2 * (1 - new / length)
        if self.transform == "pytorch_half_pixel":
            return te.if_then_else(new > 1, centred, 0)
        if self.transform == "align_corners":
            return te.if_then_else(new > 1, at * (old - 1) / (new - 1), 0)
        if self.transform == "tf_crop_and_resize":
            start, end = self.crop
            spread = start * (old - 1) + at * (end - start) * (old - 1) / (new - 1)
            return te.if_then_else(new > 1, spread, (start + end) / 2 * (old - 1))
        shift = {"asymmetric": 0.0, "tf_half_pixel_for_nn": 0.5}.get(self.transform)
        return centred if shift is None else (at + shift) * old / length

    def is_unchanged(self) -> bool:
        same = as_value(self.old).raw is as_value(self.new).raw
        return (
            same and self.length.raw is real(self.old).raw and not self.transform.startswith("tf")
        )


def _reals(given: Any, count: int, role: str) -> list[Any]:
    """A list of numbers, or the elements of a vector."""
    length = given.shape[0] if isinstance(given, Tensor) and given.ndim == 1 else None
    if (
        not isinstance(length := len(given) if isinstance(given, tuple) else length, int)
        or length != count
    ):
        raise ShapeError(f"{role} must have {count} entries, but got {given}")
    return [given[n] for n in range(count)]


def _whole(number: Value) -> Any:
    """A length rounded down, as a size."""
    size = te.floor(number).astype("int64")
    if not size.raw.variables and not size.raw.reads:
        return simplified(size)
    return fixed(te.compute((), lambda: size, name="resize.size")[()])


def _scaled(old: Any, scale: Any) -> tuple[Any, Value]:
    te.require((scale > 0) & (real(old) * scale < 2.0**62), "a scale must be positive and finite")
    if isinstance(scale, float) and (ratio := scale.as_integer_ratio())[1] <= 256:
        length = real(old) if scale == 1 else real(old) * scale
        return simplified(old * ratio[0] // ratio[1]), length
    # In float32, as the scale is, 10 * 0.7 is 7. In float64 it is less.
    return _whole(real(old).astype("float32") * scale), real(old) * real(scale)


def _lengths(olds: list[Any], scales: Any, sizes: Any, policy: str) -> list[tuple[Any, Value]]:
    if sizes is None:
        return list(map(_scaled, olds, _reals(scales, len(olds), "scales")))
    news = shape_from(sizes, "resize", "sizes")
    if len(news) != len(olds):
        raise ShapeError(f"sizes must have {len(olds)} entries, but has {len(news)}")
    if policy == "stretch":
        return [(new, real(new)) for new in news]
    ratios = [real(new) / real(old) for new, old in zip(news, olds, strict=True)]
    scale = reduce(te.minimum if policy == "not_larger" else te.maximum, ratios)
    return [(_whole(real(old) * scale + 0.5), real(old) * scale) for old in olds]


def _nearest(data: Tensor, axes: dict[int, _Axis], rounding: str) -> Tensor:
    def cell(axis: _Axis, at: Value) -> Value:
        if (axis.transform, rounding) == ("asymmetric", "floor") and axis.length.raw is real(
            axis.new
        ).raw:
            return at * axis.old // axis.new  # The same, but an index that schedules understand.
        return clamped(_ROUNDINGS[rounding](axis.source(at)).astype("int64"), axis.old)

    return te.compute(
        [axes[n].new if n in axes else size for n, size in enumerate(data.shape)],
        lambda *index: data[[cell(axes[n], i) if n in axes else i for n, i in enumerate(index)]],
        name="resize",
    )


def _interpolated(
    data: Tensor, n: int, axis: _Axis, cubic_a: float | None, antialias: bool, exclude_outside: bool
) -> Tensor:
    """With `antialias`, the filter widens as the axis shrinks."""
    radius: Any = 1 if cubic_a is None else 2
    stretch = te.maximum(real(axis.old) / axis.length, 1) if antialias else 1
    radius = _whole(te.ceil(radius * stretch)) if antialias else radius
    table = (axis.new, 2 * radius)

    def cell(at: Value, tap: Any) -> Value:
        return te.floor(axis.source(at)).astype("int64") + tap + 1 - radius

    def weight(at: Value, tap: Value) -> Value:
        distance = abs(real(cell(at, tap)) - axis.source(at)) / stretch
        value = te.maximum(1 - distance, 0) if cubic_a is None else cubic(distance, cubic_a)
        inside = (cell(at, tap) >= 0) & (cell(at, tap) < axis.old)
        return te.if_then_else(inside, value, 0) if exclude_outside else value

    k, raw = te.reduce_axis((0, table[1])), te.compute(table, weight, "resize.filter")
    total = te.compute(table[:1], lambda i: te.sum(raw[i, k], axis=k), "resize.total")
    weights = te.compute(
        table, lambda i, j: (raw[i, j] / total[i]).astype(data.dtype), "resize.weights"
    )
    first = te.compute(table[:1], lambda i: cell(i, 0), "resize.first")

    def element(*index: Value) -> Value:
        item = data[replaced(index, n, clamped(first[index[n]] + k, axis.old))]
        share = weights[index[n], k]
        return te.sum(te.if_then_else(share == 0, 0, item * share), axis=k)

    return te.compute(replaced(data.shape, n, axis.new), element, name="resize")


def resize(
    data: Tensor,
    roi: Any,
    scales: Any,
    sizes: Any,
    axes: Sequence[int] | None,
    mode: str,
    transform: str,
    rounding: str,
    policy: str,
    cubic_a: float,
    antialias: bool,
    exclude_outside: bool,
    outside: float,
) -> Tensor:
    """ONNX's Resize. `roi`, `scales` and `sizes` are each None, a list or a vector."""
    chosen = normalize_axes(axes, data.ndim)
    olds, count, crops = (
        [data.shape[n] for n in chosen],
        len(chosen),
        transform == "tf_crop_and_resize",
    )
    box = list(map(real, _reals(roi, 2 * count, "roi"))) if crops else [0] * 2 * count
    found = zip(chosen, olds, _lengths(olds, scales, sizes, policy), box, box[count:], strict=False)
    every = {n: _Axis(old, *new, transform, (start, end)) for n, old, new, start, end in found}
    changed = {n: axis for n, axis in every.items() if not axis.is_unchanged()}
    if mode == "nearest":
        result = _nearest(data, changed, rounding)
    else:
        is_float, a = dtypes.is_float(data.dtype), cubic_a if mode == "cubic" else None
        wide = accumulator(data.dtype) if is_float else "float64"
        result = data if wide == data.dtype else data.astype(wide)
        for n in sorted(changed, reverse=True):
            result = _interpolated(result, n, changed[n], a, antialias, exclude_outside)
        if not is_float:
            low, high = map(float, dtypes.limits(data.dtype))
            result = te.minimum(te.maximum(te.round(result), low), math.nextafter(high + 1, 0))

    def element(*index: Value) -> Value:
        sources = [(axis.source(index[n]), real(axis.old)) for n, axis in changed.items() if crops]
        inside = te.all(*((at >= 0) & (at <= old - 1) for at, old in sources))
        return te.if_then_else(inside, result[index], outside).astype(data.dtype)

    return (
        te.compute(result.shape, element, "resize")
        if crops or result.dtype != data.dtype
        else result
    )
