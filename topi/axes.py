"""Lists of axes that may be known only at run time. Their length is always static."""

from collections.abc import Sequence
from typing import TypeAlias

from tedsl import te
from tedsl.errors import ShapeError
from tedsl.lang import Tensor, simplified
from topi.shapes import named, sizes_from
from topi.signature import Axes, DynamicSizes, Size

DynamicAxes: TypeAlias = Axes | Tensor


def axes_from(axes: DynamicSizes, rank: int) -> list[Size]:
    """Distinct axes, counted from the front."""
    found: list[Size] = []
    for axis in sizes_from(axes, "axes"):
        te.require((axis >= -rank) & (axis < rank), f"an axis is out of range for rank {rank}")
        axis = simplified(te.if_then_else(axis < 0, axis + rank, axis))
        te.require(te.all(*(axis != other for other in found)), "an axis is listed twice")
        found.append(axis)
    return found


def spread(values: Sequence[Size], axes: Sequence[Size], others: Sequence[Size]) -> list[Size]:
    """For each axis, the value that is listed for it, or else its entry of `others`."""
    if len(values) != len(axes):
        raise ShapeError(f"got {len(values)} entries for {len(axes)} axes")
    result = list(others)
    for value, axis in zip(values, axes, strict=True):
        result = [simplified(te.if_then_else(axis == n, value, x)) for n, x in enumerate(result)]
    return result


def axis_flags(axes: Tensor, rank: int) -> list[Size]:
    """For each axis, 1 if it is listed and 0 if not."""
    chosen = axes_from(axes, rank)
    return [named(flag, "listed") for flag in spread([1] * len(chosen), chosen, [0] * rank)]


def listed_axes_apart(data: Tensor, axes: Tensor) -> Tensor:
    """Each axis as two, `(1, n)` if it is listed and else `(n, 1)`: the listed ones are the odd."""
    shape = [
        named(te.if_then_else(flag == odd, size, 1), "apart.size")
        for flag, size in zip(axis_flags(axes, data.ndim), data.shape, strict=True)
        for odd in (0, 1)
    ]
    return te.compute(
        shape, lambda *i: data[[a + b for a, b in zip(i[::2], i[1::2], strict=True)]], name="apart"
    )
