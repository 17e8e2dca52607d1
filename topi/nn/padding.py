"""Padding, as an operator and as the first stage of the sliding-window operators."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from tedsl import te
from tedsl.errors import ShapeError
from tedsl.lang import Tensor, Value, as_value, decided, simplified
from topi.axes import axes_from, spread
from topi.layout import Layout, layout_transform
from topi.shapes import clamped, is_exactly, is_read, scalar_from, sizes_from
from topi.signature import DynamicSize, DynamicSizes, Scalar, Size, operator
from topi.slicing import strided_slice

Width: TypeAlias = tuple[Size, Size]
"""How many cells go before an axis, and how many after."""
PadWidth: TypeAlias = Sequence[tuple[DynamicSize, DynamicSize]] | Sequence[DynamicSize] | Tensor


def _padded_shape(data: Tensor, widths: Sequence[Width]) -> list[Size]:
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


def _source(at: Value, size: Size, width: Width, mode: str) -> Value:
    """Which element stands at position `at`, counted from the start of the data."""
    if all(is_exactly(side, 0) for side in width):
        return at
    if mode == "edge":
        return clamped(at, size)
    if mode == "wrap":
        return at % size
    period = 2 * size - 2
    if decided(te.maximum(*width) < size):
        return te.minimum(te.maximum(at, -at), period - at)
    phase = at % te.maximum(period, 1)
    return te.minimum(phase, period - phase)


def _read_once(width: Size) -> Size:
    """A width in a stage of its own if it comes from data. Unlike a size, it may be negative."""
    return te.compute((), lambda: width, name="pad.width")[()] if is_read(width) else width


def _widths(data: Tensor, pad_width: PadWidth, axes: DynamicSizes | None) -> list[Width]:
    """The pair of each axis."""
    chosen = axes_from(range(data.ndim) if axes is None else axes, data.ndim)
    if isinstance(pad_width, Tensor) or not any(isinstance(item, tuple) for item in pad_width):
        flat = sizes_from(pad_width, "pad_width")
    else:
        flat = sizes_from(sum(zip(*pad_width, strict=True), ()), "pad_width")
    if len(flat) != 2 * len(chosen):
        which = f"each axis of {data.shape}" if axes is None else f"each of the {len(chosen)} axes"
        raise ShapeError(f"pad_width needs a pair for {which}, but has {len(flat) / 2:g}")
    sides = [
        spread(side, chosen, [0] * data.ndim) for side in (flat[: len(chosen)], flat[len(chosen) :])
    ]
    if not all(isinstance(axis, int) for axis in chosen):
        sides = [list(map(_read_once, side)) for side in sides]
    return list(zip(*sides, strict=True))


def _cropped(data: Tensor, widths: Sequence[Width]) -> tuple[Tensor, list[Width]]:
    """The data without what negative widths remove, and the widths that remain."""
    begin = [te.maximum(-before, 0) for before, _ in widths]
    pairs = zip(data.shape, widths, strict=True)
    end = [te.maximum(size + te.minimum(after, 0), 0) for size, (_, after) in pairs]
    rest = [(simplified(te.maximum(a, 0)), simplified(te.maximum(b, 0))) for a, b in widths]
    return strided_slice(data, begin, end), rest


@operator
def pad(
    data: Tensor,
    pad_width: PadWidth,
    pad_value: Scalar = 0,
    pad_mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    axes: DynamicSizes | None = None,
) -> Tensor:
    """Extend each axis, or each of `axes`, by `(before, after)` cells, as `np.pad` does.

    The new cells hold `pad_value` ("constant"), the nearest element ("edge"), the mirror image
    about that element ("reflect"), or the other end of the axis ("wrap"). A negative count removes
    cells first. `pad_width` may also list all the starts and then all the ends. That list and
    `axes` may be integer vectors that are known only at run time.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.pad)(np.array([1, 2, 3]), [(2, 1)], pad_mode="reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    widths = _widths(data, pad_width, axes)
    for size in _padded_shape(data, widths):
        te.require(size >= 0, f"pad_width removes more than all of shape {data.shape}")
    if pad_mode == "constant":
        return pad_constant(data, widths, scalar_from(pad_value, "pad_value"), "pad")
    if not all(decided(side >= 0) for width in widths for side in width):
        data, widths = _cropped(data, widths)
    for size, (before, after) in zip(data.shape, widths, strict=True):
        message = f"mode {pad_mode!r} cannot extend an empty axis of shape {data.shape}"
        te.require((size > 0) | (before + after == 0), message)

    def element(*index: Value) -> Value:
        axes = zip(index, data.shape, widths, strict=True)
        return data[[_source(at - width[0], size, width, pad_mode) for at, size, width in axes]]

    return te.compute(_padded_shape(data, widths), element, name="pad")


@operator
def dilate(data: Tensor, strides: Sequence[int], dilation_value: Scalar = 0) -> Tensor:
    """Put the elements `strides` apart on each axis, with `dilation_value` between them.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.dilate)(np.array([1, 2]), [3])
    array([1, 0, 0, 2])
    """
    if len(strides) != data.ndim or min(strides, default=1) < 1:
        raise ShapeError(f"each axis of {data.shape} needs a positive stride, but got {strides}")
    fill = as_value(scalar_from(dilation_value, "dilation_value")).astype(data.dtype)

    def element(*index: Value) -> Value:
        pairs = list(zip(index, strides, strict=True))
        on_grid = te.all(*(at % step == 0 for at, step in pairs if step > 1))
        return te.if_then_else(on_grid, data[[at // step for at, step in pairs]], fill)

    sizes = zip(data.shape, strides, strict=True)
    shape = [simplified(te.maximum((size - 1) * step + 1, 0)) for size, step in sizes]
    return te.compute(shape, element, name="dilate")
