"""What the cost model knows of a stage: its loops, its arithmetic and its accesses."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from schedules.spelling import next_divisor
from schedules.stages import SHORT_AXIS, StageInfo, case_axes
from tedsl import te
from tedsl.analysis import Access, Box, longest_chain, typical
from tedsl.analysis.dot_products import dot_product
from tedsl.arith import simplify
from tedsl.ir import (
    ONE,
    ZERO,
    Binary,
    Buffer,
    Const,
    Expr,
    Load,
    Reduction,
    Var,
    dtypes,
    find,
    substitute,
)
from tedsl.ir.traverse import N
from tedsl.target import Target

Divisions = Sequence[tuple[Var, Expr]]
"""Axes to take apart, in order, each with the extent of its inner part."""


class Layout(NamedTuple):
    """How a stage is stored: the order of its dimensions, and the width of its panels, if any."""

    order: Sequence[int]
    panel: int | None = None
    depth: int = 1
    """How many neighbours along the last dimension stay together, for an instruction that adds up
    their products. The panels then lie along the dimension before it."""
    lanes: int | None = None
    """If its loops are bound to have their lanes along the last dimension, how many."""
    in_registers: bool = False
    """Whether it is one small square, whose columns are shuffled out of its rows."""

    def applied(self, access: Access) -> Access:
        """`access` has its dimensions in order already."""
        if self.depth > 1:
            access = access.in_blocks(-1, self.depth)
        return access.in_blocks(-1 - (self.depth > 1), self.panel) if self.panel else access


def halves(var: Var) -> tuple[Var, Var]:
    """The outer and inner part of a divided axis. They are the same whenever they are asked for."""
    return var.replace(name=f"{var.name}_outer"), var.replace(name=f"{var.name}_inner")


class Features:
    """A stage with its flattened axes taken apart again. Everything is in terms of those parts."""

    def __init__(
        self,
        s: te.Schedule,
        stage: StageInfo,
        target: Target,
        layouts: Mapping[Buffer, Layout],
        divisions: Divisions | None = None,
    ) -> None:
        """Without `divisions`, it makes those that the formula calls for."""
        self.stage, self.target, self._layouts = stage, target, layouts
        self.extents = dict(stage.extents)
        self.static = {var for var in stage.spans if stage.is_static(var)}
        self.parts = {var: [var] for var in stage.spans}
        """For each of the stage's axes, its parts from the outermost to the innermost."""
        self.divisions: list[tuple[Var, Expr]] = []
        self._values: dict[Var, Expr] = {}
        self._facts = stage.facts
        self.dot = dot_product(self.reduction, target) if self.reduction else None
        """An instruction for several steps of its reduction at once."""
        self._divide_axes(s, divisions)
        self.axes, self.steps = (
            [part for axis in axes for part in self.parts[axis.span.var]]
            for axes in (stage.axes, stage.reduce)
        )
        self.nested = {v: n + 1 for v, (_, n) in stage.formula.box.items() if v not in stage.spans}
        """The loops of the reductions inside its formula."""
        self._middle = {var: n // 2 for var, n in (self.extents | self.nested).items()}
        reads = [load for load in stage.loads if load not in stage.initial]
        self.reads = {load: self.access(load) for load in reads}
        in_registers = {buffer for buffer, layout in layouts.items() if layout.in_registers}
        self.staged = next((x for x in self.reads.values() if x.buffer in in_registers), None)
        own = layouts.get(stage.buffers[0])
        self.fixed_lanes = (
            (stage.axes[own.order[-1]].span.var, own.lanes) if own and own.lanes else None
        )
        self.writes = [self.access(write.target) for write in stage.definition.writes]
        self.tests = [self.in_parts(test) for test in stage.formula.tests]
        self.cases = case_axes(
            self.tests, {v: n for v, n in self.extents.items() if v in self.static}
        )

    def _divide_axes(self, s: te.Schedule, given: Divisions | None) -> None:
        if given is not None:
            for var, size in given:
                self._divide(var, size)
            return
        own = self._layouts.get(self.stage.buffers[0])
        if own and own.lanes:
            return None
        if own and own.depth > 1:
            return self._divide(self.stage.axes[own.order[-1]].span.var, Const(own.depth))
        if self.dot and (step := self._nearest_step()) and self.extents[step] >= self.dot.depth:
            if self.extents[step] > self.dot.depth or step not in self.static:
                self._divide(step, Const(self.dot.depth))
        roots = [*self.stage.loads, *self.stage.formula.tests] if self.stage.is_compute else []
        while found := next_divisor(s, self.stage, map(self.in_parts, roots), self._divisible):
            self._divide(*found)

    def _nearest_step(self) -> Var | None:
        """The axis of the reduction along which the operands move least."""
        middle = {var: high // 2 for var, (_, high) in self.stage.formula.box.items()}
        reads = [Access.of(load, middle) for load in self.stage.loads]
        spans = [x.span for x in reversed(self.stage.reduce) if x.span.start is ZERO]
        steps = self.long([span.var for span in spans if not span.reads])
        return min(steps, key=lambda var: sum(abs(x.stride(var) or 0) for x in reads), default=None)

    @cached_property
    def dot_step(self) -> Var | None:
        """The loop that `dot` can stand for."""
        fitting = [var for var in self.steps if self.dot and self.extents[var] == self.dot.depth]
        fitting = [var for var in reversed(fitting) if var in self.static]
        return min(
            fitting, key=lambda v: sum(abs(x.stride(v) or 0) for x in self.operands), default=None
        )

    @property
    def _divisible(self) -> dict[Var, int]:
        """Only the outermost part of an axis, and not a scan's time."""
        parts = list(self.parts.values())[self.stage.in_scan :]
        return {outer: self.extents[outer] for outer, *rest in parts if len(rest) < SHORT_AXIS}

    def _divide(self, var: Var, size: Expr) -> None:
        outer, inner = halves(var)
        self.divisions.append((var, size))
        self.extents[inner] = typical(size)
        self.extents[outer] = -(-self.extents.pop(var) // typical(size))
        if isinstance(size, Const):
            self.static |= {inner, outer} if var in self.static else {inner}
        stop = self._facts.loops[var][1]
        self._facts = self._facts.inside(outer, ZERO, simplify((stop + size - 1) // size))
        self._facts = self._facts.inside(inner, ZERO, size)
        for axis, parts in self.parts.items():
            if parts[0] is var:
                parts[:1] = outer, inner
                value = self._values.get(axis, axis)
                self._values[axis] = substitute(value, {var: outer * size + inner})

    def in_parts(self, node: N) -> N:
        if node.variables.isdisjoint(self._values):
            return node
        node = substitute(node, self._values)
        if isinstance(node, Load):
            return node.map_children(lambda index: simplify(index, self._facts))
        return simplify(node, self._facts)

    def access(self, load: Load) -> Access:
        access = Access.of(self.in_parts(load), self._middle)
        if layout := self._layouts.get(load.buffer):
            return layout.applied(access.reordered(layout.order))
        return access

    def extents_in(self, box: Box) -> dict[Var, int]:
        """The extent of each part, when only a box of the stage is computed."""
        extents = {}
        for axis, parts in self.parts.items():
            left = box[axis][1] - box[axis][0] + 1
            for part in reversed(parts):
                extents[part] = min(left, self.extents[part])
                left = -(-left // self.extents[part])
        return extents

    def is_aligned(self, box: Box, var: Var) -> bool:
        """Whether a box keeps the parts of an axis apart, as it must to be rid of the divisions."""
        axis, parts = next(item for item in self.parts.items() if var in item[1])
        unit, (low, high) = math.prod(self.extents[part] for part in parts[1:]), box[axis]
        length = high - low + 1
        whole = length == self.stage.extents[axis]
        return whole or (low % min(unit, length) == 0 and not (length % unit and unit % length))

    def long(self, variables: Sequence[Var]) -> list[Var]:
        return [var for var in variables if self.extents[var] > 1 or var not in self.static]

    def is_short(self, var: Var) -> bool:
        return var in self.static and self.extents[var] <= SHORT_AXIS

    @cached_property
    def long_axes(self) -> list[Var]:
        """In a step of a scan, time is not among them."""
        return self.long(self.axes[self.stage.in_scan :])

    @cached_property
    def depth(self) -> int:
        """How many terms each element's reduction has."""
        return math.prod(self.extents[var] for var in self.steps)

    @cached_property
    def reduction(self) -> Reduction | None:
        own = [axis.span.var for axis in self.stage.reduce]
        found = (x for x in self.stage.formula.reductions if [r.var for r in x.ranges] == own)
        return next(found, None)

    @cached_property
    def operands(self) -> list[Access]:
        """The reads that move with the reduction."""
        return [x for x in self.reads.values() if not x.variables.isdisjoint(self.steps)]

    @cached_property
    def bordered(self) -> frozenset[Var]:
        """The loops at whose ends an index is clamped, mirrored or wrapped, or a read is masked."""
        indices = [index for load in self.reads for index in self.in_parts(load).indices]
        limits = [x for x in find(Binary, *indices) if x.op in ("min", "max", "mod")]
        return frozenset().union(*(x.variables for x in (*limits, *self.tests)))

    @cached_property
    def ragged(self) -> set[Var]:
        """The axes that must stay outside the reduction, whose bounds read data along them."""
        spans = [axis.span for axis in self.stage.reduce]
        used = {var for span in spans for var in span.variables if any(x.reads for x in spans)}
        return {part for var in used - {x.var for x in spans} for part in self.parts.get(var, ())}

    @cached_property
    def dtype(self) -> str:
        """The widest dtype that its inner loop streams. It decides how many lanes a vector has."""
        moving = self.operands or [x for x in (*self.reads.values(), *self.writes) if x.variables]
        used = [access.buffer.dtype for access in moving] or [self.stage.tensor.dtype]
        used += [var.dtype for var in self.reduction.state[:1]] if self.reduction else []
        return max(map(dtypes.computed_in, used), key=dtypes.itemsize)

    @cached_property
    def arithmetic(self) -> Mapping[tuple[frozenset[Var], int], float]:
        """The cycles for one register of the operations, by their loops and their lanes' bytes."""
        costs, groups = self.target.costs, defaultdict[tuple[frozenset[Var], int], float](float)
        products: dict[frozenset[Var], int] = defaultdict(int)
        for name, dtype, loops in self.stage.formula.operations:
            if dtypes.is_float(dtype) and self.target.has_fma:
                if name == "add" and products[loops]:
                    products[loops] -= 1
                    continue
                products[loops] += name == "mul"
            groups[self._used_parts(loops), dtypes.itemsize(dtype)] += costs.throughput(name, dtype)
        return groups

    def _used_parts(self, loops: frozenset[Var]) -> frozenset[Var]:
        return frozenset(part for var in loops for part in self.parts.get(var, [var]))

    @cached_property
    def chains(self) -> dict[Reduction, float]:
        """For each reduction, the cycles from one step to the next."""
        latency, found = self.target.costs.latency, self.stage.formula.reductions
        return {x: longest_chain(x.step, x.state.__contains__, latency) for x in found}

    @cached_property
    def recurrence_chain(self) -> float:
        """The cycles from one element of a recurrence or scan to the next that needs it."""
        costs, stage = self.target.costs, self.stage
        own = {*stage.buffers, *stage.sources, *(x for p in stage.producers for x in p.buffers)}

        def is_own(node: object) -> bool:
            return isinstance(node, Load) and node.buffer in own

        roots = [x for x in stage.expressions if isinstance(x, Expr)]
        return costs.forwarding + sum(longest_chain((x,), is_own, costs.latency) for x in roots)

    @cached_property
    def _units(self) -> dict[Var, Expr]:
        """The loops of one iteration, such as those of a 1 by 1 window."""
        spans = self.stage.spans.items()
        return {v: x.start for v, x in spans if v in self.static and self.extents.get(v) == 1}

    def is_flat(self, outer: Var, inner: Var) -> bool:
        """Whether two axes walk through every operand as one longer axis would."""
        stage = self.stage
        if not {outer, inner} <= stage.spans.keys() or stage.spans[inner].start is not ZERO:
            return False
        bounds = [span for span in stage.spans.values() if span.var not in (outer, inner)]
        others = [*self.tests, *bounds, *([self.reduction.where] if self.reduction else [])]
        if any({outer, inner} & node.variables for node in others):
            return False
        for load in (*self.reads, *(write.target for write in stage.definition.writes)):
            places = [n for n, index in enumerate(load.indices) if {outer, inner} & index.variables]
            if not places:
                continue
            indices = [simplify(substitute(load.indices[n], self._units)) for n in places]
            if indices != [outer, inner] or load.buffer in self._layouts:
                return False
            *between, last = load.buffer.shape[places[0] + 1 : places[1] + 1]
            if last is not stage.spans[inner].stop or any(size is not ONE for size in between):
                return False
        return True
