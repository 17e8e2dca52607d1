"""For each sort of operator, how it runs on values whose layouts have been changed.

A rule gives the new call with the layouts of its result, or None to fall back: the operands then
return to their original layouts. The pass checks the type of whatever a rule gives.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

from tedsl import graph
from tedsl.errors import ShapeError
from tedsl.graph.ir.expr import Call, Expr
from tedsl.graph.ir.types import ANY, same_size
from tedsl.graph.passes.common import formula
from tedsl.graph.typing.infer import tensor_type
from tedsl.graph.typing.layouts import declared_layouts, has_layouts
from tedsl.lang import decided
from topi.layout import Layout
from topi.shapes import normalize_axes


@dataclass(frozen=True, eq=False)
class LaidOut:
    """`value` holds, in the layout `current`, what was written in the layout `original`.

    Both are None while the layout is unknown.
    """

    value: Expr
    original: Layout | None = None
    current: Layout | None = None

    @property
    def is_moved(self) -> bool:
        return self.original != self.current


Placed: TypeAlias = "LaidOut | tuple[Placed, ...]"
"""What stands for an old node: for one that makes a tuple, a tuple."""


class Transforms:
    """The nodes that change layouts. All consumers of a value in one layout share one node."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Expr] = {}

    def between(self, value: Expr, source: Layout, target: Layout) -> Expr:
        if source == target:
            return value
        if (value, source, target) not in self._made:
            check_divides(value, source, target)
            node = graph.layout_transform(value, source.name, target.name)
            self._made[value, source, target] = node
        return self._made[value, source, target]

    def restored(self, placed: LaidOut) -> Expr:
        if placed.current is None or placed.original is None:
            return placed.value
        return self.between(placed.value, placed.current, placed.original)

    def into(self, placed: LaidOut, label: Layout, needed: Layout) -> Expr:
        """The value in the layout `needed`, for a consumer that took it to be in `label`."""
        if placed.current is not None and placed.original == label:
            return self.between(placed.value, placed.current, needed)
        return self.between(self.restored(placed), label, needed)

    def expanded(self, value: Expr, count: int) -> Expr:
        if (value, count) not in self._made:
            self._made[value, count] = graph.expand_dims(value, 0, count)
        return self._made[value, count]


def check_divides(value: Expr, source: Layout, target: Layout) -> None:
    """A factor has to divide its axis for certain, or a call that was fine could fail."""
    sizes = dict(zip(source.axes, tensor_type(value).shape, strict=False))
    for axis, factor in target.factors.items():
        size, block = sizes.get(axis, ANY), source.factors.get(axis, 1)
        if block % factor and (size is ANY or not decided(size * block % factor == 0)):
            raise ShapeError(f"{factor} may not divide the axis {axis} of {source}")


Rule = Callable[[Call, list[Any], Transforms], LaidOut | None]
"""From a call as it was written, and a `LaidOut` or a tuple of them for each argument."""


_REDUCTIONS = ("all", "any", "logsumexp", "max", "mean", "min", "prod", "std", "sum", "variance")


def rule_for(call: Call) -> Rule:
    if has_layouts(call):
        return _window if "layout" in call.attrs else _convolution
    if call.op.name in _REDUCTIONS:
        return _reduction
    rules = {"concatenate": _concatenate, "nn.pad": _pad, "expand_dims": _batch, "squeeze": _batch}
    return rules.get(call.op.name, _elementwise)


def _convolution(call: Call, args: list[Any], transforms: Transforms) -> LaidOut:
    layouts, result = declared_layouts(call)
    operands = [transforms.into(x, layout, layout) for x, layout in zip(args, layouts, strict=True)]
    return LaidOut(call.with_children(operands), result, result)


def _window(call: Call, args: list[Any], transforms: Transforms) -> LaidOut | None:
    """Pooling and resampling follow their input, unless it splits an axis that they work along."""
    (data, *others), layout = args, Layout(call.attrs["layout"])
    if any(isinstance(other, tuple) for other in others):
        return None
    follows = data.original == layout and data.current.factors.keys().isdisjoint("DHW")
    current = data.current if follows else layout
    operands = [transforms.into(data, layout, current), *map(transforms.restored, others)]
    return LaidOut(Call(call.op, operands, {**call.attrs, "layout": current.name}), layout, current)


def _concatenate(call: Call, args: list[Any], transforms: Transforms) -> LaidOut | None:
    (parts,), axis = args, call.attrs["axis"]
    if not isinstance(parts, tuple) or axis is None:
        return None
    (original, current), *others = {(part.original, part.current) for part in parts}
    if others or original is None or (letter := original.axes[axis]).islower():
        return None
    joined = graph.concatenate([part.value for part in parts], current.axes.index(letter))
    return LaidOut(joined, original, current)


def _pad(call: Call, args: list[Any], transforms: Transforms) -> LaidOut | None:
    data, *others = args
    pairs = call.attrs.get("pad_width") if call.attrs.get("axes", ()) is None else None
    if data.original is None or not pairs or not isinstance(pairs[0], tuple):
        return None
    widths = dict(zip(data.original.axes, pairs, strict=True))
    split = {*data.original.factors, *data.current.factors}
    if any(a.upper() in split and not same_size(n, 0) for a in widths for n in widths[a]):
        return None
    attrs = {**call.attrs, "pad_width": [widths.get(axis, (0, 0)) for axis in data.current.axes]}
    padded = Call(call.op, [data.value, *map(transforms.restored, others)], attrs)
    return LaidOut(padded, data.original, data.current)


def _reduction(call: Call, args: list[Any], transforms: Transforms) -> LaidOut | None:
    """An axis is reduced together with its block: axis 1 of NCHW is axes 1 and 4 of NCHW16c."""
    data, *others = args
    if others or data.original is None:
        return None
    listed = normalize_axes(call.attrs["axis"], len(data.original.axes))
    inverted = bool(call.attrs.get("exclude")) and call.attrs["axis"] is not None
    letters = {x for n, x in enumerate(data.original.axes) if (n in listed) != inverted}
    primal = {letter.upper() for letter in letters}
    if any(x.upper() in primal and x not in letters for x in data.original.axes):
        return None
    axes = [n for n, letter in enumerate(data.current.axes) if letter.upper() in primal]
    attrs = {**call.attrs, "axis": axes} | ({"exclude": False} if inverted else {})
    reduced = Call(call.op, [data.value], attrs)
    if not call.attrs["keepdims"] and len(axes) == len(data.current.axes):
        return LaidOut(reduced)

    def left(layout: Layout) -> Layout:
        kept = [x for x in layout.axes if call.attrs["keepdims"] or x.upper() not in primal]
        return Layout.of(kept, layout.factors | dict.fromkeys(primal, 1))

    return LaidOut(reduced, left(data.original), left(data.current))


def _batch(call: Call, args: list[Any], transforms: Transforms) -> LaidOut | None:
    """A first axis N of one element comes or goes."""
    data, (before, after) = args[0], (tensor_type(x).ndim for x in (call.args[0], call))
    if len(args) > 1 or not data.is_moved or call.attrs["axis"] not in (0, (0,)):
        return None
    names = data.original.name, data.current.name
    if after == before + 1 and "N" not in data.original.axes:
        original, current = (Layout(f"N{name}") for name in names)
    elif after < before and all(name[0] == "N" and "n" not in name for name in names):
        original, current = (Layout(name[1:]) for name in names)
    else:
        return None
    return LaidOut(call.with_children([data.value]), original, current)


def _elementwise(call: Call, args: list[Any], transforms: Transforms) -> LaidOut | None:
    """Whatever works on one element of each operand follows the one with the most primal axes."""
    if not all(isinstance(arg, LaidOut) for arg in args) or not any(x.original for x in args):
        return None
    if (arithmetic := formula(call)) is None:
        return None
    shapes = [tensor_type(arg).shape for arg in call.args]
    ranks = [len(x.original.primal if x.original else s) for x, s in zip(args, shapes, strict=True)]
    lead = ranks.index(max(ranks))
    leader = args[lead]
    if leader.original is None or len(shapes[lead]) < max(map(len, shapes)):
        return None
    operands = [
        leader.value if arg is leader else _aligned(arg, shape, leader, shapes[lead], transforms)
        for arg, shape in zip(args, shapes, strict=True)
    ]
    if any(operand is None for operand in operands):
        return None
    result = Call(call.op, operands, call.attrs)
    # An operator may also use the shape, to divide by the number of channels, say.
    same = formula(result) is arithmetic
    return LaidOut(result, leader.original, leader.current) if same else None


def _aligned(
    other: LaidOut,
    shape: tuple[Any, ...],
    leader: Any,
    leader_shape: tuple[Any, ...],
    transforms: Transforms,
) -> Expr | None:
    """An operand of the original shape `shape`, made to broadcast against the leader as it is now.

    Against NCHW16c, (C, 1, 1) goes from CHW to CHW16c, and (H, W) becomes CHW and then CHW1c.
    """
    original, current = leader.original, leader.current
    ones = [same_size(size, 1) for size in shape]
    is_scalar = all(ones) and len(shape) < len(original.axes) and len(shape) <= len(current.axes)
    if is_scalar or not leader.is_moved:
        return transforms.restored(other)
    suffixes = {frozenset(axes.upper()): axes for axes in _suffixes(current)}
    label = next(
        axes
        for axes in _suffixes(original)
        if len(axes) >= len(shape) and frozenset(axes.upper()) in suffixes
    )
    missing = len(label) - len(shape)
    sizes = dict(zip(label, (1,) * missing + shape, strict=True))
    full = dict(zip(original.axes, leader_shape, strict=True))
    single = set()
    for axis in {*original.factors, *current.factors}.intersection(label):
        parts = [part for part in label if part.upper() == axis]
        if all(same_size(sizes[part], 1) for part in parts):
            single.add(axis)
        elif not all(same_size(sizes[part], full[part]) for part in parts):
            return None
    source, target = (
        Layout.of(axes, layout.factors | dict.fromkeys(single, 1))
        for axes, layout in ((label, original), (suffixes[frozenset(label.upper())], current))
    )
    if missing:
        other = LaidOut(transforms.expanded(transforms.restored(other), missing))
    return transforms.into(other, source, target)


def _suffixes(layout: Layout) -> list[str]:
    """The trailing runs of axes, shortest first, that part no block from its primal axis."""
    runs = [(layout.axes[:n].upper(), layout.axes[n:]) for n in reversed(range(len(layout.axes)))]
    return [run for before, run in runs if set(before).isdisjoint(run.upper())]
