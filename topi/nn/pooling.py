"""Pooling over any number of spatial axes."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from tedsl import te
from tedsl.autodiff import breaking_ties, differentiated_as
from tedsl.ir import dtypes
from tedsl.lang import Axis, Tensor, Value, decided, exact_quotient, simplified
from topi.layout import Layout
from topi.nn.padding import Width, pad_axes
from topi.nn.windows import (
    Ints,
    Sizes,
    Window,
    per_axis,
    spatial_axes,
    spatial_positions,
    windows,
    with_spatial,
)
from topi.shapes import accumulator, is_exactly, replaced
from topi.signature import Size

Kind: TypeAlias = Literal["max", "avg"]

_LARGE_WINDOW = 16  # Up to here, a fixed number of taps is worth more than the ones it wastes.


def _pooled(kind: Kind, x: Value, taps: Sequence[Axis], count: Value) -> Value:
    """The maximum of `x`, or its sum over `count`, which for integers is rounded towards zero."""
    if kind == "max":
        return te.max(x, axis=taps)
    if dtypes.is_float(x.dtype):
        return (te.sum(x.astype(accumulator(x.dtype)), axis=taps) / count).astype(x.dtype)
    wide = "uint64" if x.dtype == "uint64" else "int64"
    return te.truncdiv(te.sum(x.astype(wide), axis=taps), count.astype(wide)).astype(x.dtype)


def _counted_taps(window: Window, place: Value, start: Size, stop: Size) -> Size:
    """How many taps of the window at `place` lie from `start` up to `stop` in the padded axis."""
    first, last = (
        (bound - window.cell(place, 0) + window.dilation - 1) // window.dilation
        for bound in (start, stop)
    )
    return te.maximum(te.minimum(last, window.size) - te.maximum(first, 0), 0)


def _maximum_along(data: Tensor, at: int, window: Window, places: Size, name: str) -> Tensor:
    tap = te.reduce_axis((0, window.size), name="k")
    result = te.compute(
        replaced(data.shape, at, places),
        lambda *i: te.max(data[replaced(i, at, window.cell(i[at], tap))], axis=tap),
        name=name,
    )
    return breaking_ties(result, "first")


def _fitted(window: Window, length: Size, places: Size, ceil_mode: bool) -> tuple[Window, Width]:
    """The window to compute with, and its padding. It may be stated far larger than the data."""
    is_static = isinstance(length, int) and isinstance(window.size, int)
    is_large = bool(decided(window.size > _LARGE_WINDOW))
    w = window.trimmed(length, places) if is_static or is_large else window
    beyond = simplified(te.maximum(w.cell(places - 1, 0) + w.span - w.before - length, 0))
    most = w.after + (w.stride - 1) * ceil_mode
    return w, (w.before, beyond if isinstance(beyond, int) or is_large else most)


def pool(
    kind: Kind,
    rank: int,
    data: Tensor,
    geometry: tuple[Sizes, Ints, Sizes, Ints],
    layout: str,
    ceil_mode: bool,
    count_include_pad: bool = False,
) -> Tensor:
    """Pool over a sliding window, whose `geometry` is its size, strides, padding and dilation."""
    name, positions = f"{kind}_pool{rank}d", spatial_positions(data, layout, rank)
    window = windows(per_axis(geometry[0], spatial_axes(rank), "pool_size"), *geometry[1:])
    shape = with_spatial(data.shape, positions, lambda a, n: window[a].count(n, ceil_mode))
    stated, widths, counted = dict(window), {}, {}
    for axis, w in stated.items():
        length, places = data.shape[positions[axis]], shape[positions[axis]]
        window[axis], widths[axis] = _fitted(w, length, places, ceil_mode)
        counted[axis] = (
            (0, w.before + length + w.after) if count_include_pad else (w.before, w.before + length)
        )
    fill = te.min_value(data.dtype) if kind == "max" else 0
    padded = pad_axes(data, Layout(layout), widths, fill, f"{name}_pad")
    if kind == "max":
        order = sorted(positions, key=positions.__getitem__)

        def in_passes(axes: Sequence[str]) -> Tensor:
            result = padded
            for axis in axes:
                at, stage = positions[axis], name if axis == axes[-1] else f"{name}_{axis.lower()}"
                result = _maximum_along(result, at, window[axis], shape[at], stage)
            return result

        # One axis at a time takes fewer comparisons, and only the last needs strided vectors.
        # The gradient goes to the first of equal cells, which the opposite order finds.
        return differentiated_as(in_passes(order), lambda: in_passes(list(positions)[::-1]))
    taps = {a: te.reduce_axis((0, w.size), name=f"k{a.lower()}") for a, w in window.items()}
    is_whole = all(decided(window[axis].size == w.size) for axis, w in stated.items())
    all_count = (padded is data and is_whole) or (count_include_pad and not ceil_mode)

    def element(*index: Axis) -> Value:
        x = padded[with_spatial(index, positions, lambda a, at: window[a].cell(at, taps[a]))]
        count = math.prod(
            w.size if all_count else _counted_taps(w, index[positions[a]], *counted[a])
            for a, w in stated.items()
        )
        return _pooled(kind, x, list(taps.values()), te.maximum(count, 1))

    return te.compute(shape, element, name=name)


def _cell(place: Axis, length: Size, places: Size, name: str) -> tuple[Size, Axis]:
    """The cells that one output of adaptive pooling covers: an index, and the axis it runs over."""
    step = exact_quotient(length, places)
    if isinstance(rest := simplified(length - step * places), int) and rest == 0:
        tap = te.reduce_axis((0, step), name=name)
        return tap if is_exactly(places, 1) else place * step + tap, tap
    stop = te.minimum(((place + 1) * length + places - 1) // places, length)
    tap = te.reduce_axis((te.maximum(place * length // places, 0), stop), name=name)
    return tap, tap


def adaptive_pool(
    kind: Kind, rank: int, data: Tensor, output_size: Sizes | None, layout: str, name: str
) -> Tensor:
    """Pool over windows that spread evenly over the input, to give a result of `output_size`."""
    positions = spatial_positions(data, layout, rank)
    lengths = {axis: data.shape[position] for axis, position in positions.items()}
    sizes = lengths
    if output_size is not None:
        sizes = per_axis(output_size, spatial_axes(rank), "output_size", least=0)
    for axis, length in lengths.items():
        te.require((length > 0) | (sizes[axis] == 0), f"axis {axis} of {data.shape} is empty")

    def element(*index: Axis) -> Value:
        cells = {
            axis: _cell(index[position], lengths[axis], sizes[axis], f"k{axis.lower()}")
            for axis, position in positions.items()
        }
        x = data[with_spatial(index, positions, lambda axis, _: cells[axis][0])]
        taps = [tap for _, tap in cells.values()]
        return _pooled(kind, x, taps, te.maximum(math.prod(tap.extent for tap in taps), 1))

    shape = with_spatial(data.shape, positions, lambda a, _: sizes[a])
    return breaking_ties(te.compute(shape, element, name=name), "first")
