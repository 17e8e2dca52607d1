"""Copies of operands, laid out as a tile goes through them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from schedules.arithmetic import Tile
from schedules.cpu.orders import step_order
from schedules.features import Features, Layout
from schedules.stages import StageInfo
from schedules.traffic import pass_cycles
from tedsl import te
from tedsl.analysis import Access, Index
from tedsl.arith import simplify
from tedsl.ir import Buffer, Expr, Load, Var, dtypes, loads, substitute
from tedsl.lang import Output
from tedsl.schedule.precompute import invariant_around

_FAR_BYTES = 256
_NEAR_TOTAL_BYTES = 16384
_MOST_OPERANDS = 8


@dataclass(frozen=True)
class Operand:
    """A read in the formula of `owner`, which is the stage itself or is inlined only there."""

    owner: StageInfo
    load: Load
    variables: frozenset[Var]
    """The loops of the stage that it depends on."""
    covers: tuple[Load, ...]
    """The stage's reads of stored tensors that it stands for."""
    value: Expr
    """What the copy holds: the read, or a formula around it."""

    def precompute(self, s: te.Schedule, scope: str) -> te.Tensor:
        assert isinstance(self.load.buffer, Output)
        definition = s[self.owner.tensor].op.definition
        assert definition
        alike = [x for x in loads(*definition.values) if x.buffer is self.load.buffer]
        source = self.load.buffer.tensor
        whole = self.value is not self.load
        return s.precompute(self.owner.tensor, source, alike.index(self.load), scope, whole)


def operands(features: Features, whole: bool) -> list[Operand]:
    """The reads that could be copied. With `whole`, each takes along what is computed from it
    and from smaller tensors, as a cast or a scale is."""
    stage = features.stage

    def inside(owner: StageInfo, load: Load | None) -> Iterator[tuple[Load, Load]]:
        """The reads in a formula: as it has them, and in terms of the stage's loops."""
        pairs = zip(owner.axes, load.indices, strict=True) if load else ()
        values = {axis.span.var: index for axis, index in pairs}
        for each in loads(*owner.definition.values):
            yield each, substitute(each, values).map_children(simplify)

    def stored(load: Load) -> list[Load]:
        pending = [load]
        for each in pending:
            if (source := stage.sources.get(each.buffer)) and len(pending) <= 4 * _MOST_OPERANDS:
                pending += [inner for _, inner in inside(source, each)]
        return [each for each in dict.fromkeys(pending) if each in features.reads]

    found: dict[tuple[StageInfo, Expr], Operand] = {}
    pending = [(stage, dict(inside(stage, None)))]
    for owner, reads in pending:
        for own, load in reads.items():
            covers, source = stored(load), stage.sources.get(load.buffer)
            used = [features.reads[each].variables for each in covers]
            variables = frozenset().union(*used)
            if source and not (whole and variables in used):
                if source.times_read == 1:
                    pending.append((source, dict(inside(source, load))))
            elif covers and variables <= features.extents.keys():
                value = invariant_around(own, owner.definition.values) if whole else own
                covers = list(
                    dict.fromkeys(x for each in loads(value) for x in stored(reads[each]))
                )
                found.setdefault(
                    (owner, value), Operand(owner, own, variables, tuple(covers), value)
                )
    return list(found.values())


@dataclass(frozen=True)
class Packing:
    """Operands to copy, each with the axis that it is then contiguous along."""

    copies: tuple[tuple[Operand, Var], ...] = ()
    dot: Var | None = None
    """The step of a dot product instruction, whose elements the copies keep together."""

    def reads(self, features: Features, tile: Tile) -> list[Access]:
        """The stage's accesses, once the copies are made."""
        gone = {load for operand, _ in self.copies for load in operand.covers}
        kept = [access for load, access in features.reads.items() if load not in gone]
        return kept + [_packed(features, tile, *copy, self.dot) for copy in self.copies]

    @property
    def spared(self) -> list[frozenset[Var]]:
        """What depends on no more than any of these loops is done as the copies are made."""
        return [] if self.dot else [operand.variables for operand, _ in self.copies]

    def cycles(self, features: Features) -> float:
        total, target = 0.0, features.target
        for operand, axis in self.copies:
            elements = math.prod(features.extents[var] for var in operand.variables)
            for access in map(features.reads.__getitem__, operand.covers):
                strides = {var: access.stride(var) for var in access.variables}
                turns = 0.1 if strides.get(axis, 1) == 1 else 0.5 if 1 in strides.values() else 1.2
                size = access.itemsize * math.prod(access.shape)
                total += elements * turns + pass_cycles(
                    min(size, elements * access.itemsize), size, target
                )
            total += elements * _own_cycles(features, operand) / target.lanes(features.dtype)
            size = elements * dtypes.itemsize(operand.value.dtype)
            total += 2 * pass_cycles(size, min(size, target.l1_bytes), target)
        return total


NO_COPIES = Packing()


def _own_cycles(features: Features, operand: Operand) -> float:
    """For one vector of an operand, the arithmetic that a copy would spare the reduction."""
    groups = features.arithmetic.items()
    inside = (
        x
        for (loops, _), x in groups
        if not loops.isdisjoint(features.steps) and loops <= operand.variables
    )
    return sum(inside)


def _dimension_order(features: Features, variables: list[Var], axis: Var) -> list[Var]:
    order = [*features.axes, *step_order(features)]
    return sorted(variables, key=lambda var: (var is axis, order.index(var)))


def _panel(features: Features, tile: Tile, axis: Var) -> int | None:
    is_cut = axis is tile.axis and axis in features.axes and features.extents[axis] > tile.width
    return tile.width if is_cut else None


def _packed(features: Features, tile: Tile, operand: Operand, axis: Var, dot: Var | None) -> Access:
    order = _dimension_order(features, list(operand.variables - {dot}), axis)
    order += [dot] if dot else []
    indices = tuple(Index(0, {var: 1}) for var in order)
    shape = tuple(features.extents[var] for var in order)
    access = Access(Buffer("packed", (), operand.value.dtype), indices, shape)
    panel = _panel(features, tile, axis)
    return access.in_blocks(order.index(axis), panel) if panel else access


def dot_packings(features: Features, axis: Var) -> Iterator[Packing]:
    """No copies, or the vectors' operands with the steps of each lane side by side."""
    yield NO_COPIES
    step = features.dot_step
    found = [x for x in operands(features, False) if {axis, step} <= x.variables]
    if axis in features.axes and len(found) == 1:
        if not found[0].variables.issuperset(features.long_axes):
            yield Packing(((found[0], axis),), step)


def packings(features: Features, axis: Var, found: list[Operand]) -> Iterator[Packing]:
    """For lanes along an axis: no copies, those of the vectors' operands, and the rows' too."""
    yield NO_COPIES

    def is_reused(operand: Operand) -> bool:
        split = [
            parts for parts in features.parts.values() if len(operand.variables & {*parts}) > 1
        ]
        moves = not operand.variables.isdisjoint(features.steps) and not features.ragged
        return (
            moves
            and not operand.variables.issuperset(features.long_axes)
            and not any(axis in x for x in split)
        )

    def is_awkward(operand: Operand, along: Var) -> bool:
        for access in map(features.reads.__getitem__, operand.covers):
            if along in access.variables and access.stride(along) != 1:
                return True
            if along is not step and is_scattered(features, access):
                return True
        return _own_cycles(features, operand) > 0

    reused, step = list(filter(is_reused, found)), step_order(features)[-1]
    vectors = [(x, axis) for x in reused if axis in x.variables and is_awkward(x, axis)]
    rows = [
        (x, step)
        for x in reused
        if axis not in x.variables and step in x.variables
        if any(is_scattered(features, features.reads[load]) for load in x.covers)
        or _own_cycles(features, x)
    ]
    computed = [pair for pair in rows if _own_cycles(features, pair[0])]
    for copies in dict.fromkeys(map(tuple, (vectors, computed, vectors + rows))):
        if 0 < len(copies) <= _MOST_OPERANDS:
            yield Packing(copies)


def is_scattered(features: Features, access: Access) -> bool:
    """Whether the reduction's steps lie so far apart as to crowd a few cache sets."""
    steps = features.long(step_order(features))
    apart = abs(access.stride(steps[-1]) or 0) * access.itemsize if steps else 0
    return apart > _FAR_BYTES and apart * features.depth > _NEAR_TOTAL_BYTES


def lay_out(
    s: te.Schedule, copy: te.Tensor, reader: Features, tile: Tile, axis: Var, steps: list[Var]
) -> Layout:
    """Store a copy as `_packed` has it. `steps` is the order of the reduction's axes."""
    access = next(x for load, x in reader.reads.items() if load.buffer is copy.buffer)
    loops = [*reader.axes, *steps]

    def place(n: int) -> tuple[bool, bool, int]:
        used = access.indices[n].slopes
        return tile.dot in used, axis in used, max(map(loops.index, used), default=0)

    order, axes = sorted(range(len(access.indices)), key=place), s[copy].op.axis
    if order != sorted(order):
        s[copy].reorder_storage(*(axes[n] for n in order))
    lanes, panel = reader.target.lanes(reader.dtype), _panel(reader, tile, axis)
    is_divided = tile.dot in reader.static - reader.stage.spans.keys()
    depth = reader.extents[tile.dot] if tile.dot and is_divided else 1
    if panel:
        s[copy].block_storage(axes[order[-2 if tile.dot else -1]], panel)
    elif axis is tile.axis and not tile.dot and len(order) > 1 and access.shape[order[-1]] % lanes:
        s[copy].storage_align(axes[order[-2]], lanes, 0)
    if depth > 1:
        s[copy].block_storage(axes[order[-1]], depth)
    return Layout(order, panel, depth)
