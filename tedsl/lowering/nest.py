"""One stage's loops over a given box: their bounds, their guards, and what is read inside."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from tedsl.arith import Facts, simplify
from tedsl.ir import (
    ONE,
    TRUE,
    ZERO,
    Binary,
    Buffer,
    Compare,
    Expr,
    LoopKind,
    Node,
    Range,
    Var,
    all_of,
    conjuncts,
    loads,
    new_var,
    replace_nodes,
    substitute,
)
from tedsl.ir.traverse import N
from tedsl.lang.definition import Definition, Fill
from tedsl.lowering.bounds import facts_at, inner_ranges
from tedsl.lowering.loops import Box, Loop, SharedLoops, box_extents, strip_mined, too_long
from tedsl.lowering.masks import projections, split_mask
from tedsl.lowering.regions import Context, Reference
from tedsl.schedule.loops import Loops, resolve
from tedsl.schedule.state import StageState, own_reduction


class Nest:
    """A stage's loops. Depth `d` is the start of the body of the first `d` of them."""

    def __init__(
        self,
        stage: StageState,
        label: str,
        definition: Definition,
        box: Box,
        conditions: Sequence[Expr],
        context: Context,
        shared: SharedLoops,
    ) -> None:
        """`conditions`, on the axes, say which points of the box are to be computed."""
        self.op, self.name, self.label = stage.op, stage.name, label
        self.definition, self.shared = definition, shared.loops
        self.reduction = own_reduction(stage, definition)
        self.fills = [_fill_over(fill, definition, box) for fill in definition.fills]
        self.loops: list[Loop] = []
        self.contexts: list[Context] = []
        self.lets: dict[int, list[tuple[Var, Expr]]] = defaultdict(list)
        self.guards: dict[int, list[Expr]] = defaultdict(list)
        self.reduce_guards: dict[int, list[Expr]] = defaultdict(list)
        self.entry_guards: list[Expr] = []
        """Those around all the loops of the reduction."""
        masks, self.where = split_mask(self.reduction.where if self.reduction else TRUE)

        if self.reduction:
            stage = stage.but(reduce=self.reduction.ranges)
        counters = [loop.var for loop in shared.loops]
        long, loops = too_long(stage, box)
        stage, heirs = strip_mined(stage, {*long, *shared.stripped})
        if heirs or counters:
            loops = resolve(stage, box_extents(box), counters)
        self.depths = {x: stage.loops.index(heirs.get(x, x)) + 1 for x in (*stage.loops, *heirs)}
        self.tensorized = stage.tensorized and (
            stage.loops.index(stage.tensorized[0]),
            stage.tensorized[1],
        )
        self.reduce_depth = stage.reduce_depth if stage.reduce else None
        loops.guards += [substitute(condition, loops.values) for condition in conditions]
        loops.reduce_guards += [substitute(mask, loops.values) for mask in masks]
        for n, loop in enumerate(shared.loops):
            own = loops.reduce_guards if stage.loops[n] in stage.reducing else loops.guards
            own.append(Compare("lt", loop.var, loops.ranges[n].stop))
            loops.ranges[n] = Range(loop.var, ZERO, loop.stop)
        self.values = self._open_loops(stage, loops, context)
        self.lanes = self._choose_lanes()

    def is_shared(self, depth: int) -> bool:
        return 0 < depth <= len(self.shared)

    def guards_down_to(self, depth: int) -> list[Expr]:
        """All that must hold for this stage to do anything at a depth."""
        kinds = (self.guards, self.reduce_guards)
        found = [guard for n in range(depth + 1) for kept in kinds for guard in kept[n]]
        inside = self.reduce_depth is not None and depth > self.reduce_depth
        return [*found, *self.entry_guards] if inside else found

    def _open_loops(self, stage: StageState, loops: Loops, context: Context) -> dict[Var, Expr]:
        """Go in loop by loop, putting each guard as far out as its variables allow."""
        guards = _by_depth(loops.guards, loops, 0)
        reduce_guards = _reduce_guards_by_depth(stage, loops, context.facts)
        counts: dict[Expr, Var] = {}
        # A reduction starts and finishes even if it has no terms, so the other loops and their
        # guards rely on nothing that holds only for its terms.
        plain = context

        def settled(expr: Expr, at: Context) -> Expr:
            return simplify(replace_nodes(expr, counts), at.facts)

        for depth in range(len(stage.loops) + 1):
            for guard in guards[depth]:
                if (guard := settled(guard, plain)) is not TRUE:
                    self.guards[depth].append(guard)
                    given = context.given(guard)
                    context, plain = given, given if plain is context else plain.given(guard)
            outside = context
            for guard in reduce_guards[depth]:
                if (guard := settled(guard, context)) is not TRUE:
                    at_entry = depth == self.reduce_depth
                    (self.entry_guards if at_entry else self.reduce_guards[depth]).append(guard)
                    context = context.given(guard)
            self.contexts.append(outside if depth == self.reduce_depth else context)
            if depth == len(stage.loops):
                break
            span, loop = loops.ranges[depth], stage.loops[depth]
            # An extent that comes from data is read once, and is an index like any other from then.
            for axis, extent in loops.extents.items():
                if extent.reads and stage.family(axis)[0] is loop and extent not in counts:
                    count = new_var(f"{axis.name}_count")
                    self.lets[depth].append((count, settled(extent, context)))
                    counts[extent] = count
            reduces = loop in stage.reducing
            stop = span.stop
            if not self.is_shared(depth + 1):
                stop = settled(stop, context if reduces else plain)
            self.loops.append(Loop(span.var, stop, stage.kind(loop), reduces))
            inner = self.loops[-1].body_of(context)
            if not reduces:
                plain = inner if plain is context else self.loops[-1].body_of(plain)
            context = inner
        self.element_context = plain
        own = {axis.var for axis in stage.definition.axes}
        return {v: settled(x, plain if v in own else context) for v, x in loops.values.items()}

    def _choose_lanes(self) -> Loop | None:
        """The reduction's one loop that keeps a result per lane. Its other vector loops, whose
        lanes would share a result, become serial."""
        vectors = [x for x in self.loops if x.reduces and x.kind is LoopKind.VECTOR]
        lanes = next((x for x in reversed(vectors) if x.stop not in (ZERO, ONE)), None)
        self.loops = [
            replace(x, kind=LoopKind.SERIAL) if x in vectors and x is not lanes else x
            for x in self.loops
        ]
        return lanes

    def plain_loops_from(self, depth: int) -> list[Loop]:
        """The serial loops directly inside a depth whose extents are known there."""
        inner = {loop.var for loop in self.loops[depth:]}
        inner.update(var for lets in self.lets.values() for var, _ in lets)

        def is_plain(loop: Loop) -> bool:
            return loop.kind is LoopKind.SERIAL and inner.isdisjoint(loop.stop.variables)

        return list(takewhile(is_plain, self.loops[depth:]))

    def in_loops(self, node: N) -> N:
        """A part of the definition, with the loops in place of the axes."""
        return substitute(node, self.values)

    def references(self) -> Iterator[tuple[Buffer, Reference]]:
        """Every access that the nest makes."""
        inside: list[Node] = []
        outside: list[Node] = list(self.definition.writes)
        if reduction := self.reduction:
            bounds = [end for span in reduction.ranges for end in (span.start, span.stop)]
            inside = [reduction.where, *reduction.sources, *reduction.step]
            hidden = reduction.replace(where=TRUE, sources=(), step=(), ranges=())
            outside = [*bounds, *(replace_nodes(w, {reduction: hidden}) for w in outside)]
        parts = [(self.in_loops(n), self.contexts[-1]) for n in inside]
        parts += [(self.in_loops(n), self.element_context) for n in outside]
        for fill in self.fills:
            context = self.contexts[0]
            for axis in fill.axes:
                context = context.inside(axis.var, axis.start, axis.stop, LoopKind.SERIAL)
            parts.append((fill.value, context))
        for root, context in parts:
            ranges = inner_ranges(root)
            for load in loads(root):
                facts = facts_at(load, context.facts, ranges)
                yield load.buffer, Reference(tuple(simplify(i, facts) for i in load.indices), facts)


def _by_depth(guards: Sequence[Expr], loops: Loops, least: int) -> dict[int, list[Expr]]:
    """The parts of the guards, each at the first depth, from `least`, that has its variables."""
    depths = {span.var: depth for depth, span in enumerate(loops.ranges, 1)}
    placed = defaultdict(list)
    for part in conjuncts(all_of(*guards)):
        placed[max([least, *(depths.get(var, 0) for var in part.variables)])].append(part)
    return placed


def _reduce_guards_by_depth(stage: StageState, loops: Loops, facts: Facts) -> dict[int, list[Expr]]:
    """`_by_depth`, and for a triangle or a band, also what skips each loop of the reduction."""
    first = stage.reduce_depth
    placed = _by_depth(loops.reduce_guards, loops, first)
    pairs = list(zip(stage.loops, loops.ranges, strict=True))
    spatial = {span.var for loop, span in pairs if loop not in stage.reducing}
    serial = [loop in stage.reducing and stage.kind(loop) is LoopKind.SERIAL for loop, _ in pairs]
    for guard in conjuncts(all_of(*loops.reduce_guards)):
        if spatial.isdisjoint(guard.variables):
            continue
        for depth, necessary in projections(guard, loops.ranges, facts):
            is_own = depth > first and pairs[depth - 1][1].var in necessary.variables
            if depth == first or (is_own and serial[depth - 1]):
                placed[depth].insert(0, necessary)
    return placed


def _fill_over(fill: Fill, definition: Definition, box: Box) -> Fill:
    """A fill of only the part of the tensor that the box stands for."""
    written = next(w.target for w in definition.writes if w.target.buffer is fill.target.buffer)
    axes = []
    for axis, index in zip(fill.axes, written.indices, strict=True):
        if isinstance(index, Var) and (span := box.get(index)):
            start = Binary("max", span.start, axis.start)
            axis = Range(axis.var, start, Binary("min", span.last + 1, axis.stop))
        axes.append(axis)
    return fill.replace(axes=tuple(axes))
