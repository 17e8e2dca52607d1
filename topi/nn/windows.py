"""The geometry of a window that slides over the spatial axes of a tensor in any layout."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from tedsl import te
from tedsl.arith import simplify
from tedsl.arith.facts import Facts
from tedsl.errors import ArgumentError
from tedsl.lang import Axis, Tensor, Value, simplified
from tedsl.lang.value import as_index
from topi.layout import Layout
from topi.signature import Size

Ints: TypeAlias = int | Sequence[int]
"""One for every spatial axis, or one each."""
Sizes: TypeAlias = Size | Sequence[Size]
Padding: TypeAlias = Sizes | Literal["VALID", "SAME"]


def spatial_axes(rank: int) -> str:
    """The letters of the spatial axes of a sequence, an image or a volume."""
    return "DHW"[-rank:]


def per_axis(value: Any, axes: str, role: str, least: int = 1) -> dict[str, Any]:
    """An attribute that is given once or for each axis, by the axis's letter."""
    items = tuple(value) if isinstance(value, Sequence) else (value,) * len(axes)
    if len(items) != len(axes):
        raise ArgumentError(
            f"{role} must be one number, or one for each of the axes {axes}, but got {value}"
        )
    _check_least(items, least, role)
    return dict(zip(axes, items, strict=True))


def _check_least(items: tuple[Size, ...], least: int, role: str) -> None:
    message = f"{role} must be at least {least}, but got {items}"
    for item in items:
        if isinstance(item, int) and item < least:
            raise ArgumentError(message)
        te.require(item >= least, message)


@dataclass(frozen=True)
class Window:
    """`size` taps, `dilation` apart, that move by `stride` along an axis with padded ends."""

    size: Size
    stride: int
    dilation: int
    before: Size
    after: Size

    @property
    def span(self) -> Size:
        """The number of cells from the first tap to the last."""
        return simplified(self.dilation * (self.size - 1) + 1)

    def count(self, length: Size, ceil_mode: bool = False) -> Size:
        """The number of places for the window on an axis of `length` cells."""
        slack = self.after - self.span
        if ceil_mode:
            # Round up, unless the window that this adds would start past the input.
            slack = te.minimum(slack + self.stride - 1, te.maximum(slack, 0) - 1)
        count = simplified((self.before + length + slack) // self.stride + 1)
        te.require(
            (count > 0) | ((length == 0) & (count == 0)),
            f"a window of {self.span} cells does not fit an axis of {length} "
            f"with padding {(self.before, self.after)}",
        )
        return count

    def trimmed(self, length: Size, places: Size) -> "Window":
        """The window without the taps at either end that meet only padding, in all its places."""
        skipped = simplified(
            te.maximum(self.before - (places - 1) * self.stride, 0) // self.dilation
        )
        reached = te.minimum(self.size, (self.before + length - 1) // self.dilation + 1)
        size = simplified(te.maximum(reached - skipped, 1))
        return replace(self, size=size, before=simplified(self.before - skipped * self.dilation))

    def cell(self, place: Size, tap: Size) -> Size:
        """Where a tap of the window at `place` lies in the padded axis."""
        return place * self.stride + tap * self.dilation


def windows(
    sizes: Mapping[str, Size], strides: Ints, padding: Padding, dilation: Ints
) -> dict[str, Window]:
    """A window for each axis of `sizes`, from an operator's attributes."""
    axes, rank = "".join(sizes), len(sizes)
    steps, gaps = per_axis(strides, axes, "strides"), per_axis(dilation, axes, "dilation")
    if isinstance(padding, str):
        totals = [gaps[a] * (sizes[a] - 1) if padding == "SAME" else 0 for a in axes]
        padding = [simplified((total + odd) // 2) for odd in (1, 0) for total in totals]
    sides: tuple[Any, ...] = tuple(padding) if isinstance(padding, Sequence) else (padding,) * rank
    if len(sides) not in (rank, 2 * rank):
        raise ArgumentError(
            f"padding must be one number, one for each of the axes {axes}, or all the starts and "
            f"then all the ends, but got {padding}"
        )
    _check_least(sides, 0, "padding")
    ends = zip(axes, sides[:rank], sides[-rank:], strict=True)
    return {a: Window(sizes[a], steps[a], gaps[a], before, after) for a, before, after in ends}


def layout_over(name: str, primal: str, role: str) -> Layout:
    """A layout that must have just these primal axes."""
    layout = Layout(name)
    if not layout.convertible(Layout(primal)):
        raise ArgumentError(f"{role} must have the axes {primal} in some order, but got {name!r}")
    return layout


def spatial_positions(data: Tensor, name: str, rank: int) -> dict[str, int]:
    """Where each spatial axis lies in the data, whose layout must not split them."""
    layout, axes = Layout(name), spatial_axes(rank)
    if any(axis not in layout.axes or axis in layout.factors for axis in axes):
        raise ArgumentError(f"layout must have the axes {axes}, unsplit, but got {name!r}")
    layout.logical_shape(data.shape, "data")
    return {axis: layout.axes.index(axis) for axis in axes}


def with_spatial(
    items: Sequence[Any], positions: Mapping[str, int], entry: Callable[[str, Any], Any]
) -> tuple[Any, ...]:
    """A shape or an index in which each spatial entry `x` of axis `a` becomes `entry(a, x)`."""
    new = {position: entry(axis, items[position]) for axis, position in positions.items()}
    return tuple(new.get(position, item) for position, item in enumerate(items))


def read(tensor: Tensor, layout: Layout, index: Mapping[str, Size], loops: Iterable[Axis]) -> Value:
    """The element at a logical index, without the divisions that the loops' ranges settle."""
    facts = Facts()
    for loop in loops:
        facts = facts.inside(loop.span.var, loop.span.start, loop.span.stop)
    physical = layout.physical_index(index)
    return tensor[[Value(simplify(as_index(at, "an index"), facts)) for at in physical]]
