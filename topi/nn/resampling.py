"""Resampling, by the nearest cell or by interpolation along one axis after another."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Literal, TypeAlias

from tedsl import te
from tedsl.errors import ArgumentError
from tedsl.ir import dtypes
from tedsl.lang import Axis, Tensor, Value, decided, elementwise, exact_quotient, simplified
from topi.nn.coordinates import Stretch
from topi.nn.windows import spatial_positions
from topi.shapes import clamped, replaced
from topi.signature import Size, operator

Method: TypeAlias = Literal["nearest_neighbor", "bilinear", "bicubic"]
VolumeMethod: TypeAlias = Literal["nearest_neighbor", "trilinear"]
Coordinates: TypeAlias = Literal["half_pixel", "asymmetric", "align_corners"]

_CUBIC = -0.5


def nearest(
    data: Tensor, stretches: Mapping[int, Stretch], rounding: str, out_dtype: str
) -> Tensor:
    """Resample the axes of `stretches` by reading one cell for each."""
    # In float32, 4 / 0.2 is 20, as in PyTorch and ONNX Runtime. In float64 it is just below.
    cells = {axis: stretch.cells(rounding, "float32") for axis, stretch in stretches.items()}

    def source(axis: int, place: Axis) -> Size:
        return simplified(clamped(cells[axis](place), data.shape[axis])) if axis in cells else place

    return te.compute(
        [stretches[n].new if n in stretches else size for n, size in enumerate(data.shape)],
        lambda *index: _converted(data[[source(*pair) for pair in enumerate(index)]], out_dtype),
        name="resize",
    )


def _tap_weight(distance: Value, cubic: float | None, near: bool) -> Value:
    """The weight of a tap. The two taps on either side of the position are `near`."""
    if cubic is None:
        return 1 - distance if near else 0 * distance
    if near:
        return ((cubic + 2) * distance - (cubic + 3)) * distance * distance + 1
    return cubic * (((distance - 5) * distance + 8) * distance - 4)


def filter_weight(distance: Value, cubic: float | None) -> Value:
    """The weight at any distance, of the linear filter or the cubic one with this coefficient."""
    near, far = (_tap_weight(distance, cubic, side) for side in (True, False))
    return te.if_then_else(distance <= 1, near, te.if_then_else(distance < 2, far, 0))


def interpolated(
    data: Tensor, axis: int, stretch: Stretch, cubic: float | None, dtype: str, whole: bool = False
) -> Tensor:
    """Resample one axis in the float `dtype`. `whole` says that an integer is at either end."""
    offsets, floor = (0, 1) if cubic is None else (-1, 0, 1, 2), stretch.cells("floor")

    def table(offset: int) -> Tensor:
        def entry(place: Axis) -> Value:
            fraction = stretch.remainder(place, dtype)
            distance = offset - fraction if offset > 0 else fraction - offset
            return _tap_weight(distance, cubic, near=offset in (0, 1))

        return te.compute((stretch.new,), entry, name=f"resize_weight{axis}")

    weights = {offset: table(offset) for offset in offsets}

    def element(*index: Axis) -> Value:
        cells = {n: simplified(clamped(floor(index[axis]) + n, stretch.old)) for n in offsets}
        taps = {n: data[replaced(index, axis, cell)].astype(dtype) for n, cell in cells.items()}
        if whole:
            # Weights that sum to just under 1 would truncate a flat 255 to 254.
            steps = (weights[n][index[axis]] * (taps[n] - taps[0]) for n in offsets if n)
            return sum(steps, taps[0])
        first, *rest = (weights[n][index[axis]] * taps[n] for n in offsets)
        return sum(rest, first)

    return te.compute(replaced(data.shape, axis, stretch.new), element, name=f"resize_axis{axis}")


def _converted(x: Value, dtype: str) -> Value:
    """`x.astype(dtype)`, except that a float stops at the ends of an integer's range."""
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype):
        low, high = map(float, dtypes.limits(dtype))
        x = te.minimum(te.maximum(x, low), high)
    return x.astype(dtype)


def resample(
    data: Tensor, size: Sequence[Size], layout: str, method: str, coordinates: str, out_dtype: str
) -> Tensor:
    """Bring H and W, or D, H and W, to `size`."""
    positions = spatial_positions(data, layout, len(size))
    new = dict(zip(positions, size, strict=True))
    for axis, position in positions.items():
        message = f"axis {axis} of {data.shape} is empty, so it cannot grow to {new[axis]}"
        te.require((data.shape[position] > 0) | (new[axis] == 0), message)

    if method == "nearest_neighbor":
        aligned = coordinates == "align_corners"
        transform, rounding = (
            (coordinates, "round_prefer_ceil") if aligned else ("asymmetric", "floor")
        )
        stretches = {at: Stretch(data.shape[at], new[a], transform) for a, at in positions.items()}
        return nearest(data, stretches, rounding, out_dtype)

    whole = not (dtypes.is_float(data.dtype) and dtypes.is_float(out_dtype))
    dtype = dtypes.promote(data.dtype, out_dtype, "float32")
    if not dtypes.is_float(out_dtype):
        dtype = "float64"
    cubic = _CUBIC if method == "bicubic" else None
    for axis in reversed(positions):
        stretch = Stretch(data.shape[positions[axis]], new[axis], coordinates)
        if not stretch.is_identity:
            data = interpolated(data, positions[axis], stretch, cubic, dtype, whole)
    return elementwise(lambda x: _converted(x, out_dtype), data, name="resize")


def _scaled(size: Size, scale: float, role: str) -> Size:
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


@operator
def upsampling3d(
    data: Tensor,
    scale_d: float = 1,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCDHW",
    method: VolumeMethod = "nearest_neighbor",
    coordinate_transformation_mode: Coordinates = "half_pixel",
) -> Tensor:
    """`image.resize3d` to `round(D * scale_d)` by `round(H * scale_h)` by `round(W * scale_w)`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.upsampling3d)(np.ones((1, 1, 2, 2, 2)), 2, 1, 3).shape
    (1, 1, 4, 2, 6)
    """
    scales = {"D": scale_d, "H": scale_h, "W": scale_w}
    places = spatial_positions(data, layout, 3).items()
    size = [_scaled(data.shape[at], scales[axis], f"scale_{axis.lower()}") for axis, at in places]
    return resample(data, size, layout, method, coordinate_transformation_mode, data.dtype)
