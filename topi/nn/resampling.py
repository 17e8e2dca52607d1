"""Resampling the axes H and W, one after the other."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, TypeAlias

from tedsl import te
from tedsl.errors import ArgumentError
from tedsl.ir import dtypes
from tedsl.lang import Axis, Tensor, Value, decided, elementwise, exact_quotient, simplified
from topi.nn.windows import spatial_positions, with_spatial
from topi.shapes import replaced
from topi.signature import operator

Method: TypeAlias = Literal["nearest_neighbor", "bilinear", "bicubic"]
Coordinates: TypeAlias = Literal["half_pixel", "asymmetric", "align_corners"]

_CUBIC = -0.5
_OFFSETS = {"bilinear": (0, 1), "bicubic": (-1, 0, 1, 2)}


def _lowest_terms(old: Any, new: Any) -> tuple[Any, Any]:
    """The ratio of two sizes. Constants in place of symbols keep the indices affine."""
    if isinstance(old, int) and isinstance(new, int):
        common = math.gcd(old, new) or 1
        return old // common, new // common
    if isinstance(factor := exact_quotient(new, old), int) and decided(new == old * factor):
        return 1, factor
    return old, new


def _position(place: Any, old: Any, new: Any, coordinates: str) -> tuple[Any, Any]:
    """Where an output lies in the source, as a fraction, so that its floor is exact."""
    if coordinates == "align_corners":
        return place * (old - 1), te.maximum(new - 1, 1)
    old, new = _lowest_terms(old, new)
    if coordinates == "asymmetric":
        return place * old, new
    return (2 * place + 1) * old - new, 2 * new


def _clamped(index: Any, size: Any) -> Any:
    return simplified(te.maximum(te.minimum(index, size - 1), 0))


def _nearest(place: Axis, old: Any, new: Any, coordinates: str) -> Any:
    if coordinates == "align_corners":
        top, bottom = _position(place, old, new, coordinates)
        return _clamped((2 * top + bottom) // (2 * bottom), old)
    top, bottom = _position(place, old, new, "asymmetric")
    return _clamped(top // bottom, old)


def _weight(distance: Value, method: str, near: bool) -> Value:
    """The weight of a tap. The two taps on either side of the position are `near`."""
    if method == "bilinear":
        return 1 - distance
    if near:
        return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1
    return _CUBIC * (((distance - 5) * distance + 8) * distance - 4)


def _interpolate(
    data: Tensor, axis: int, new: Any, method: str, coordinates: str, dtype: str, whole: bool
) -> Tensor:
    """Resample one axis in the float `dtype`. `whole` says that an integer is at either end."""
    old, offsets = data.shape[axis], _OFFSETS[method]

    def table(offset: int) -> Tensor:
        def entry(place: Axis) -> Value:
            top, bottom = _position(place, old, new, coordinates)
            fraction = (top % bottom).astype(dtype) / bottom
            distance = offset - fraction if offset > 0 else fraction - offset
            return _weight(distance, method, near=offset in (0, 1))

        return te.compute((new,), entry, name=f"resize_weight{axis}")

    weights = {offset: table(offset) for offset in offsets}

    def element(*index: Axis) -> Value:
        top, bottom = _position(index[axis], old, new, coordinates)
        taps = {
            n: data[replaced(index, axis, _clamped(top // bottom + n, old))].astype(dtype)
            for n in offsets
        }
        if whole:
            # Weights that sum to just under 1 would truncate a flat 255 to 254.
            steps = (weights[n][index[axis]] * (taps[n] - taps[0]) for n in offsets if n)
            return sum(steps, taps[0])
        first, *rest = (weights[n][index[axis]] * taps[n] for n in offsets)
        return sum(rest, first)

    return te.compute(replaced(data.shape, axis, new), element, name=f"resize_axis{axis}")


def _converted(x: Value, dtype: str) -> Value:
    """`x.astype(dtype)`, except that a float stops at the ends of an integer's range."""
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype):
        low, high = map(float, dtypes.limits(dtype))
        x = te.minimum(te.maximum(x, low), high)
    return x.astype(dtype)


def resample(
    data: Tensor, size: Sequence[Any], layout: str, method: str, coordinates: str, out_dtype: str
) -> Tensor:
    """Bring H and W to `size`."""
    positions, new = spatial_positions(data, layout, 2), dict(zip("HW", size, strict=True))
    for axis, position in positions.items():
        message = f"axis {axis} of {data.shape} is empty, so it cannot grow to {new[axis]}"
        te.require((data.shape[position] > 0) | (new[axis] == 0), message)

    if method == "nearest_neighbor":

        def source(axis: str, place: Axis) -> Any:
            return _nearest(place, data.shape[positions[axis]], new[axis], coordinates)

        return te.compute(
            with_spatial(data.shape, positions, lambda axis, _: new[axis]),
            lambda *index: _converted(data[with_spatial(index, positions, source)], out_dtype),
            name="resize",
        )

    whole = not (dtypes.is_float(data.dtype) and dtypes.is_float(out_dtype))
    dtype = dtypes.promote(data.dtype, out_dtype, "float32")
    if not dtypes.is_float(out_dtype):
        dtype = "float64"
    for axis in "WH":
        if not decided(data.shape[positions[axis]] == new[axis]):
            data = _interpolate(data, positions[axis], new[axis], method, coordinates, dtype, whole)
    return elementwise(lambda x: _converted(x, out_dtype), data, name="resize")


def _scaled(size: Any, scale: float, role: str) -> Any:
    """`round(size * scale)`, in integer arithmetic wherever nothing needs rounding."""
    if not 0 < scale < math.inf:
        raise ArgumentError(f"{role} must be positive and finite, but got {scale}")
    if isinstance(size, int):
        return round(size * scale)
    ratio = Fraction(scale)
    if ratio.denominator < 2**16 and decided(size % ratio.denominator == 0):
        return simplified(exact_quotient(size, ratio.denominator) * ratio.numerator)
    return simplified(te.round(size.astype("float64") * scale).astype("int64"))


@operator
def upsampling(
    data: Tensor,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCHW",
    method: Method = "nearest_neighbor",
    align_corners: bool = False,
) -> Tensor:
    """Resize images to `round(H * scale_h)` by `round(W * scale_w)`; `layout` must not split those.

    From n cells to m, output i reads position `i * n / m`, or with `align_corners`
    `i * (n - 1) / (m - 1)`. The methods are those of `image.resize`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.upsampling)(np.array([[[[1, 2]]]]), 2, 2).tolist()
    [[[[1, 1, 2, 2], [1, 1, 2, 2]]]]
    """
    height, width = (data.shape[at] for at in spatial_positions(data, layout, 2).values())
    size = _scaled(height, scale_h, "scale_h"), _scaled(width, scale_w, "scale_w")
    coordinates = "align_corners" if align_corners else "asymmetric"
    return resample(data, size, layout, method, coordinates, data.dtype)
