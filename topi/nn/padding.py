"""Padding, as an operator and as the first stage of the sliding-window operators."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from tedsl import te
from tedsl.errors import ShapeError
from tedsl.lang import Tensor, Value, as_value, decided
from topi.layout import Layout, layout_transform
from topi.shapes import is_exactly, scalar_from, size_from
from topi.signature import DynamicSize, Scalar, operator

Width: TypeAlias = tuple[Any, Any]
"""How many cells go before an axis, and how many after."""


def _padded_shape(data: Tensor, widths: Sequence[Width]) -> list[Any]:
    return [before + size + after for size, (before, after) in zip(data.shape, widths, strict=True)]


def pad_constant(data: Tensor, widths: Sequence[Width], fill: Any, name: str) -> Tensor:
    """The data with `fill` around it."""

    def element(*index: Value) -> Value:
        source, inside = [], []
        for at, size, (before, after) in zip(index, data.shape, widths, strict=True):
            source.append(at if is_exactly(before, 0) else at - before)
            inside += [] if is_exactly(before, 0) else [at >= before]
            inside += [] if is_exactly(after, 0) else [at < before + size]
        return te.if_then_else(te.all(*inside), data[source], as_value(fill).astype(data.dtype))

    return te.compute(_padded_shape(data, widths), element, name=name)


def unsplit(layout: Layout, axes: str) -> Layout:
    """The layout without the blocks of these primal axes."""
    return Layout.of([axis for axis in layout.axes if axis not in axes.lower()], layout.factors)


def in_layout(data: Tensor, source: Layout, target: Layout) -> Tensor:
    """`layout_transform`, or the data itself where nothing would move."""
    return data if source == target else layout_transform(data, source.name, target.name)


def pad_axes(
    data: Tensor, layout: Layout, widths: Mapping[str, Width], fill: Any, name: str
) -> Tensor:
    """The data in `unsplit(layout, axes of widths)` with those axes padded, if any needs it."""
    plain = unsplit(layout, "".join(widths))
    data = in_layout(data, layout, plain)
    if all(is_exactly(side, 0) for width in widths.values() for side in width):
        return data
    return pad_constant(data, [widths.get(axis, (0, 0)) for axis in plain.axes], fill, name)


def _source(at: Value, size: Any, width: Width, mode: str) -> Value:
    """Which element stands at position `at`, counted from the start of the data."""
    if all(is_exactly(side, 0) for side in width):
        return at
    if mode == "edge":
        return te.maximum(te.minimum(at, size - 1), 0)
    if mode == "wrap":
        return at % size
    period = 2 * size - 2
    if decided(te.maximum(*width) < size):
        return te.minimum(te.maximum(at, -at), period - at)
    phase = at % te.maximum(period, 1)
    return te.minimum(phase, period - phase)


@operator
def pad(
    data: Tensor,
    pad_width: Sequence[tuple[DynamicSize, DynamicSize]],
    pad_value: Scalar = 0,
    pad_mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Tensor:
    """Extend each axis by a pair `(before, after)` of cell counts, as `np.pad` does.

    The new cells hold `pad_value` ("constant"), the nearest element ("edge"), the mirror image
    about that element ("reflect"), or the other end of the axis ("wrap").

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.pad)(np.array([1, 2, 3]), [(2, 1)], pad_mode="reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    if len(pad_width) != data.ndim:
        raise ShapeError(
            f"pad_width needs a pair for each axis of {data.shape}, but has {len(pad_width)}"
        )
    widths = [(size_from(a, "pad_width"), size_from(b, "pad_width")) for a, b in pad_width]
    for before, after in widths:
        te.require((before >= 0) & (after >= 0), f"pad_width cannot be negative: {(before, after)}")
    if pad_mode == "constant":
        return pad_constant(data, widths, scalar_from(pad_value, "pad_value"), "pad")
    for size, (before, after) in zip(data.shape, widths, strict=True):
        message = f"mode {pad_mode!r} cannot extend an empty axis of shape {data.shape}"
        te.require((size > 0) | (before + after == 0), message)

    def element(*index: Value) -> Value:
        axes = zip(index, data.shape, widths, strict=True)
        return data[[_source(at - width[0], size, width, pad_mode) for at, size, width in axes]]

    return te.compute(_padded_shape(data, widths), element, name="pad")
