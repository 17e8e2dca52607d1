"""One stage's loops over a given box: their bounds, their guards, and what is read inside."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from tedsl.arith import simplify
from tedsl.ir import (
    ONE,
    TRUE,
    ZERO,
    Binary,
    Buffer,
    Const,
    Expr,
    For,
    LoopKind,
    Node,
    Range,
    Reduction,
    Stmt,
    Var,
    all_of,
    conjuncts,
    loads,
    new_var,
    replace_nodes,
    substitute,
)
from tedsl.ir.traverse import N
from tedsl.lang.definition import Definition, Fill, outer_reductions
from tedsl.lowering.bounds import facts_at, inner_ranges
from tedsl.lowering.regions import Context, Reference, Span
from tedsl.schedule.loops import Loops, resolve
from tedsl.schedule.reshape_loops import check_extent, split_loop
from tedsl.schedule.state import RefusalError, StageState

WIDEST_VECTOR = 256
STRIP = {LoopKind.VECTOR: 16, LoopKind.UNROLLED: 4}
"""How many iterations at a time, for a loop of unknown or great length."""


@dataclass(frozen=True)
class Loop:
    var: Var
    stop: Expr
    kind: LoopKind
    reduces: bool = False

    def enclosing(self, body: Stmt) -> Stmt:
        return For(self.var, ZERO, self.stop, body, self.kind)


class Nest:
    """A stage's loops. Depth `d` is the start of the body of the first `d` of them."""

    def __init__(
        self,
        stage: StageState,
        definition: Definition,
        box: Mapping[Var, Span],
        conditions: Sequence[Expr],
        context: Context,
    ) -> None:
        """`conditions`, on the axes, say which points of the box are to be computed."""
        self.name, self.definition = stage.name, definition
        self.reduction = _own_reduction(stage, definition)
        self.fills = [_fill_over(fill, definition, box) for fill in definition.fills]
        self.loops: list[Loop] = []
        self.contexts: list[Context] = []
        self.lets: dict[int, list[tuple[Var, Expr]]] = defaultdict(list)
        self.guards: dict[int, list[Expr]] = defaultdict(list)
        self.reduce_guards: dict[int, list[Expr]] = defaultdict(list)

        if self.reduction:
            stage = stage.but(reduce=self.reduction.ranges)
        stage, loops, heirs = _strip_mined(stage, box)
        self.depths = {x: stage.loops.index(heirs.get(x, x)) + 1 for x in (*stage.loops, *heirs)}
        self.reduce_depth = stage.loops.index(stage.reducing[0]) if stage.reduce else None
        self.values = self._open_loops(stage, loops, conditions, context)
        self.lanes = self._choose_lanes()

    def _open_loops(
        self, stage: StageState, loops: Loops, conditions: Sequence[Expr], context: Context
    ) -> dict[Var, Expr]:
        """Go in loop by loop, putting each guard as far out as its variables allow."""
        own = [*loops.guards, *(substitute(condition, loops.values) for condition in conditions)]
        guards = _by_depth(own, loops, 0)
        reduce_guards = _by_depth(loops.reduce_guards, loops, (self.reduce_depth or 0) + 1)
        counts: dict[Expr, Var] = {}

        def settled(expr: Expr) -> Expr:
            return simplify(replace_nodes(expr, counts), context.facts)

        for depth in range(len(stage.loops) + 1):
            for waiting, kept in ((guards, self.guards), (reduce_guards, self.reduce_guards)):
                for guard in waiting[depth]:
                    if (guard := settled(guard)) is not TRUE:
                        kept[depth].append(guard)
                        context = context.given(guard)
            self.contexts.append(context)
            if depth == len(stage.loops):
                break
            span, loop = loops.ranges[depth], stage.loops[depth]
            # An extent that comes from data is read once, and is an index like any other from then.
            for axis, extent in loops.extents.items():
                if extent.reads and stage.family(axis)[0] is loop and extent not in counts:
                    self.lets[depth].append((new_var(f"{axis.name}_count"), settled(extent)))
                    counts[extent] = self.lets[depth][-1][0]
            stop = settled(span.stop)
            self.loops.append(Loop(span.var, stop, stage.kind(loop), loop in stage.reducing))
            context = context.inside(span.var, ZERO, stop, stage.kind(loop))
            if stop is ONE:
                context = Context(context.facts.fixing(span.var, ZERO), context.kinds)
        return {axis: settled(value) for axis, value in loops.values.items()}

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
        # What runs even when the reduction is empty cannot rely on the facts inside its loops.
        depth = len(self.loops) if self.reduce_depth is None else self.reduce_depth
        outside_context = self.contexts[depth]
        for loop in self.loops[depth:]:
            if not loop.reduces:
                outside_context = outside_context.inside(loop.var, ZERO, loop.stop, loop.kind)
        parts = [(self.in_loops(n), self.contexts[-1]) for n in inside]
        parts += [(self.in_loops(n), outside_context) for n in outside]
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


def _own_reduction(stage: StageState, definition: Definition) -> Reduction | None:
    """The reduction that the stage's loops carry out, among any that inlining brought in."""
    axes = [span.var for span in stage.reduce]
    found = outer_reductions(*definition.values, conditional=False) if axes else []
    return next((r for r in found if [span.var for span in r.ranges] == axes), None)


def _fill_over(fill: Fill, definition: Definition, box: Mapping[Var, Span]) -> Fill:
    """A fill of only the part of the tensor that the box stands for."""
    written = next(w.target for w in definition.writes if w.target.buffer is fill.target.buffer)
    axes = []
    for axis, index in zip(fill.axes, written.indices, strict=True):
        if isinstance(index, Var) and (span := box.get(index)):
            start = Binary("max", span.start, axis.start)
            axis = Range(axis.var, start, Binary("min", span.last + 1, axis.stop))
        axes.append(axis)
    return fill.replace(axes=tuple(axes))


def _strip_mined(
    stage: StageState, box: Mapping[Var, Span]
) -> tuple[StageState, Loops, dict[Var, Var]]:
    """Split the vector and unrolled loops that cannot be written out whole."""
    boxes = {axis: (span.start, span.extent) for axis, span in box.items()}
    loops, heirs = resolve(stage, boxes), {}
    for loop, span in zip(stage.loops, loops.ranges, strict=True):
        kind, extent = stage.kind(loop), span.stop
        try:
            check_extent(stage, loop, extent)
        except RefusalError as refusal:
            raise refusal.for_step(f"lower {stage.name}") from None
        long = not isinstance(extent, Const) or (
            kind is LoopKind.VECTOR and extent.value > WIDEST_VECTOR
        )
        if kind in STRIP and long:
            stage, _, heirs[loop] = split_loop(stage, loop, STRIP[kind], True)
    return stage, resolve(stage, boxes) if heirs else loops, heirs
