"""Convolution and its transpose, for any number of spatial axes and any layouts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tedsl import te
from tedsl.errors import ArgumentError
from tedsl.lang import Axis, Tensor, Value, decided, exact_quotient, simplified
from topi.contraction import sum_of_products
from topi.layout import Layout
from topi.nn.padding import in_layout, pad_axes, unsplit
from topi.nn.windows import (
    Ints,
    Padding,
    Sizes,
    Window,
    layout_over,
    per_axis,
    read,
    spatial_axes,
    windows,
)
from topi.shapes import is_exactly, same_size
from topi.signature import DType, Size


class Operands:
    """The data and weight of a convolution, with their layouts and logical sizes, checked."""

    def __init__(
        self,
        rank: int,
        data: Tensor,
        weight: Tensor,
        layouts: tuple[str, str, str],
        groups: Size,
        channels: Size | None,
        transposed: bool = False,
    ) -> None:
        self.data, self.weight, self.groups, self.axes = data, weight, groups, spatial_axes(rank)
        self.data_layout = layout_over(layouts[0], f"NC{self.axes}", "data_layout")
        self.kernel_layout = layout_over(layouts[1], f"OI{self.axes}", "kernel_layout")
        self.out_layout = layout_over(layouts[2] or layouts[0], f"NC{self.axes}", "out_layout")
        self.sizes = self.data_layout.logical_shape(data.shape, "data")
        self.kernel = self.kernel_layout.logical_shape(weight.shape, "weight")

        if isinstance(groups, int) and groups < 1:
            raise ArgumentError(f"groups must be at least 1, but got {groups}")
        inputs = self.sizes["C"]
        self.group_inputs = self._share(inputs, "input")
        message = (
            f"data {data.shape} has {inputs} channels, which do not match weight {weight.shape} "
            f"in layout {self.kernel_layout} with groups={groups}"
        )
        if transposed:
            te.require(self.kernel["I"] == inputs, message)
            self.outputs = simplified(self.kernel["O"] * groups)
        else:
            self.group_inputs = same_size([self.kernel["I"], self.group_inputs], message)
            self.outputs = self.kernel["O"]
        self.group_outputs = self._share(self.outputs, "output")
        if channels is not None:
            message = f"channels is {channels}, but weight {weight.shape} gives {self.outputs}"
            te.require(channels == self.outputs, message)

    def _share(self, channels: Size, role: str) -> Size:
        share = exact_quotient(channels, self.groups)
        message = f"groups={self.groups} must divide the {channels} {role} channels"
        te.require(share * self.groups == channels, message)
        return share

    def windows(
        self, kernel_size: Sizes | None, strides: Ints, padding: Padding, dilation: Ints
    ) -> dict[str, Window]:
        sizes = per_axis([self.kernel[a] for a in self.axes], self.axes, "the weight's window")
        if kernel_size is not None:
            message = f"kernel_size is {kernel_size}, but the weight's is {tuple(sizes.values())}"
            stated = per_axis(kernel_size, self.axes, "kernel_size")
            sizes = {axis: same_size([sizes[axis], stated[axis]], message) for axis in sizes}
        return windows(sizes, strides, padding, dilation)

    def sum_layout(self) -> Layout:
        """The result's layout, but with whole spatial axes and the weight's block of outputs."""
        layout, block = unsplit(self.out_layout, self.axes), self.kernel_layout.factors.get("O", 1)
        if block in (1, layout.factors.get("C")):
            return layout
        return Layout(f"{unsplit(layout, 'C')}{block}c")

    def group(self, output: Size) -> Size:
        """The group of an output channel."""
        return 0 if is_exactly(self.groups, 1) else output // self.group_outputs

    def reduction(self, taps: Sequence[Axis]) -> tuple[Size, list[Axis]]:
        """The channel within its group, and the axes to sum over: blocks, taps, then in a block.

        The channel is split wherever an operand's layout splits it, so that no index divides.
        """
        size = self.group_inputs
        if is_exactly(size, 1):
            return 0, list(taps)
        factors = {self.data_layout.factors.get("C", 1), self.kernel_layout.factors.get("I", 1)}
        channel: Size = 0
        inner: list[Axis] = []
        step = 1
        for factor in sorted(factors - {1}):
            if factor % step == 0 and decided(size % factor == 0):
                inner.insert(0, te.reduce_axis((0, factor // step), name="ci"))
                channel, step = channel + inner[0] * step, factor
        outer = te.reduce_axis((0, exact_quotient(size, step)), name="c")
        return outer * step + channel, [outer, *taps, *inner]


def _taps(counts: Mapping[str, Size]) -> dict[str, Axis]:
    return {a: te.reduce_axis((0, count), name=f"k{a.lower()}") for a, count in counts.items()}


def convolve(
    of: Operands, window: Mapping[str, Window], out_dtype: DType | None, name: str
) -> Tensor:
    """Cross-correlate: a stage that pads with zeros, if any are needed, and one that sums."""
    sizes = {"N": of.sizes["N"], "C": of.outputs} | {
        a: w.count(of.sizes[a]) for a, w in window.items()
    }
    widths = {axis: (w.before, w.after) for axis, w in window.items()}
    padded = pad_axes(of.data, of.data_layout, widths, 0, f"{name}_pad")
    layout, taps = of.sum_layout(), _taps({axis: w.size for axis, w in window.items()})
    channel, summed = of.reduction(list(taps.values()))

    def element(*index: Axis) -> Value:
        at, loops = layout.logical_index(index), (*index, *summed)
        cell = {axis: w.cell(at[axis], taps[axis]) for axis, w in window.items()}
        cell |= {"N": at["N"], "C": of.group(at["C"]) * of.group_inputs + channel}
        x = read(padded, unsplit(of.data_layout, of.axes), cell, loops)
        w = read(of.weight, of.kernel_layout, {"O": at["C"], "I": channel, **taps}, loops)
        return sum_of_products(x, w, summed, out_dtype)

    result = te.compute(layout.physical_shape(sizes, "out_layout"), element, name=name)
    return in_layout(result, layout, of.out_layout)


@dataclass(frozen=True)
class _Phases:
    """One axis of a transposed convolution, as `count` plain convolutions that interleave.

    Taps `count` apart land on the same cells, modulo the stride. Phase p sums the taps
    `p + t * count`, and its entry m is the cell `m * stride + p * dilation` before cropping.
    No product is then wasted on the zeros that a stride would put between the inputs.
    """

    window: Window

    @property
    def unit(self) -> int:
        """Only the cells that are multiples of this are written."""
        return math.gcd(self.window.stride, self.window.dilation)

    @property
    def count(self) -> int:
        return self.window.stride // self.unit

    @property
    def taps(self) -> Size:
        """The most taps in one phase."""
        return simplified((self.window.size - 1) // self.count + 1)

    def lag(self, tap: Size) -> Size:
        """How many entries behind the input lies that this tap of a phase reads."""
        return tap * (self.window.dilation // self.unit)

    @property
    def reach(self) -> Size:
        return self.lag(self.taps - 1)

    def locate(self, position: Size, length: Size) -> tuple[Size, Size, Value]:
        """The phase and entry of a position in the result, and whether anything lands there."""
        cell = position + self.window.before
        phase = cell // self.unit * pow(self.lag(1), -1, self.count) % self.count
        entry = simplified((cell - phase * self.window.dilation) // self.window.stride)
        lands = te.all(cell % self.unit == 0, entry >= 0, entry < length + self.reach)
        return simplified(phase), entry, lands


def convolve_transposed(
    of: Operands,
    window: Mapping[str, Window],
    output_padding: Ints,
    out_dtype: DType | None,
    name: str,
) -> Tensor:
    """Spread each input over a window: stages that pad, sum each phase, and interleave them."""
    whole = {"N": of.sizes["N"], "C": of.outputs}
    sizes = whole | _transposed_sizes(of, window, output_padding)
    phases = {axis: _Phases(w) for axis, w in window.items()}
    widths = {axis: (p.reach, p.reach) for axis, p in phases.items()}
    padded = pad_axes(of.data, of.data_layout, widths, 0, f"{name}_pad")
    layout, taps = of.sum_layout(), _taps({axis: p.taps for axis, p in phases.items()})
    channel, summed = of.reduction(list(taps.values()))

    def partial(*index: Axis) -> Value:
        at, loops = layout.logical_index(index[len(phases) :]), (*index, *summed)
        group = of.group(at["C"])
        cell = {"N": at["N"], "C": group * of.group_inputs + channel}
        tap = {"I": cell["C"], "O": at["C"] - group * of.group_outputs}
        exists = []
        for phase, (axis, p) in zip(index, phases.items(), strict=False):
            cell[axis] = at[axis] + p.reach - p.lag(taps[axis])
            tap[axis] = phase + taps[axis] * p.count
            if not decided(p.window.size % p.count == 0):
                exists.append(tap[axis] < p.window.size)
        x = read(padded, unsplit(of.data_layout, of.axes), cell, loops)
        w = read(of.weight, of.kernel_layout, tap, loops)
        return sum_of_products(x, w, summed, out_dtype, where=te.all(*exists))

    def element(*index: Axis) -> Value:
        at = of.out_layout.logical_index(index)
        found = [p.locate(at[axis], of.sizes[axis]) for axis, p in phases.items()]
        phase, entry, lands = zip(*found, strict=True)
        cell = layout.physical_index(at | dict(zip(phases, entry, strict=True)))
        return te.if_then_else(te.all(*lands), sums[phase + cell], te.const(0, sums.dtype))

    entries = whole | {axis: of.sizes[axis] + p.reach for axis, p in phases.items()}
    shape = (*(p.count for p in phases.values()), *layout.physical_shape(entries, "out_layout"))
    sums = te.compute(shape, partial, name=f"{name}_phases")
    return te.compute(of.out_layout.physical_shape(sizes, "out_layout"), element, name=name)


def _transposed_sizes(
    of: Operands, window: Mapping[str, Window], output_padding: Ints
) -> dict[str, Size]:
    extra, sizes = per_axis(output_padding, of.axes, "output_padding", least=0), {}
    for axis, w in window.items():
        if extra[axis] >= max(w.stride, w.dilation):
            raise ArgumentError(
                f"output_padding must be less than the stride or the dilation, "
                f"but got {output_padding}"
            )
        full = w.stride * (of.sizes[axis] - 1) + w.span + extra[axis]
        sizes[axis] = simplified(full - w.before - w.after)
        message = f"padding {(w.before, w.after)} crops more than the {full} cells of axis {axis}"
        te.require(sizes[axis] >= 0, message)
    return sizes
