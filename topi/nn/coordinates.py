"""Where each cell of a resampled axis lies on the original one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from tedsl import te
from tedsl.lang import Value, as_value, decided, exact_quotient
from topi.signature import Size

Transform: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_LARGEST_DENOMINATOR = 256
_ROUNDED_FRACTION: dict[str, Callable[[Value, Size], Value]] = {
    "round_prefer_floor": lambda top, bottom: (2 * top + bottom - 1) // (2 * bottom),
    "round_prefer_ceil": lambda top, bottom: (2 * top + bottom) // (2 * bottom),
    "floor": lambda top, bottom: top // bottom,
    "ceil": lambda top, bottom: (top + bottom - 1) // bottom,
}
_ROUNDED_FLOAT: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda x: te.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: te.floor(x + 0.5),
    "floor": te.floor,
    "ceil": te.ceil,
}


def lowest_terms(old: Size, new: Size) -> tuple[Size, Size]:
    """The ratio of two sizes. Constants in place of symbols keep the indices affine."""
    if isinstance(old, int) and isinstance(new, int):
        common = math.gcd(old, new) or 1
        return old // common, new // common
    if isinstance(factor := exact_quotient(new, old), int) and decided(new == old * factor):
        return 1, factor
    return old, new


def short_ratio(scale: float | Value) -> tuple[int, int] | None:
    """A scale as a ratio of old to new cells, if it is a constant of few binary places."""
    if isinstance(scale, Value):
        return None
    new, old = float(scale).as_integer_ratio()
    return (old, new) if old <= _LARGEST_DENOMINATOR else None


@dataclass(frozen=True)
class Stretch:
    """An axis of `old` cells that gets `new`, at `scale` or else at the ratio of the two.

    Positions are fractions of integers where they can be, since those are exact and schedules
    understand them. Otherwise they are floats.
    """

    old: Size
    new: Size
    transform: str
    scale: float | Value | None = None
    crop: tuple[float | Value, float | Value] = (0, 1)

    @property
    def ratio(self) -> tuple[Size, Size] | None:
        return lowest_terms(self.old, self.new) if self.scale is None else short_ratio(self.scale)

    @property
    def is_identity(self) -> bool:
        same = decided(self.old == self.new) and not self.transform.startswith("tf")
        return bool(same) and (self.scale is None or short_ratio(self.scale) == (1, 1))

    @property
    def is_exact(self) -> bool:
        """Whether positions are fractions of integers."""
        plain = self.transform in ("asymmetric", "half_pixel", "pytorch_half_pixel")
        return self.transform == "align_corners" or (plain and self.ratio is not None)

    def fraction(self, place: Value) -> tuple[Value, Size]:
        """The numerator and denominator of an exact position."""
        if self.transform == "align_corners":
            return place * (self.old - 1), te.maximum(self.new - 1, 1)
        assert self.ratio
        old, new = self.ratio
        if self.transform == "asymmetric":
            return place * old, new
        top = (2 * place + 1) * old - new
        if self.transform == "pytorch_half_pixel":
            # The only cell of an axis lies at 0.
            top -= te.if_then_else(self.new > 1, 0, old - new)
        return top, 2 * new

    def factor(self, dtype: str) -> Value:
        """The scale as a float."""
        if self.scale is None:
            return as_value(self.new).astype(dtype) / self.old
        return (
            self.scale.astype(dtype)
            if isinstance(self.scale, Value)
            else te.const(self.scale, dtype)
        )

    def position(self, place: Value, dtype: str = "float64") -> Value:
        """A position as a float. The order of the operations is ONNX Runtime's."""
        at, old, new = (as_value(size).astype(dtype) for size in (place, self.old, self.new))
        scale = self.factor(dtype)
        centred = (at + 0.5) / scale - 0.5
        match self.transform:
            case "asymmetric":
                return at / scale
            case "tf_half_pixel_for_nn":
                return (at + 0.5) / scale
            case "half_pixel_symmetric":
                return old / 2 * (1 - new / (scale * old)) + (at + 0.5) / scale - 0.5
            case "pytorch_half_pixel":
                return te.if_then_else(new > 1, centred, 0)
            case "align_corners":
                return te.if_then_else(new > 1, at * (old - 1) / (new - 1), 0)
            case "tf_crop_and_resize":
                start, end = (te.const(0, dtype) + edge for edge in self.crop)
                spread = start * (old - 1) + at * (end - start) * (old - 1) / (new - 1)
                return te.if_then_else(new > 1, spread, (start + end) / 2 * (old - 1)).astype(dtype)
        return centred

    def cells(self, rounding: str, dtype: str = "float64") -> Callable[[Value], Value]:
        """The rounded position of each place, which may lie outside the axis."""
        if self.is_exact:
            return lambda place: _ROUNDED_FRACTION[rounding](*self.fraction(place))
        return te.compute(
            (self.new,),
            lambda place: _ROUNDED_FLOAT[rounding](self.position(place, dtype)).astype("int64"),
            name="resize_cell",
        )

    def remainder(self, place: Value, dtype: str) -> Value:
        """How far a position lies past its floor."""
        if self.is_exact:
            top, bottom = self.fraction(place)
            return (top % bottom).astype(dtype) / bottom
        return (self.position(place) - te.floor(self.position(place))).astype(dtype)
