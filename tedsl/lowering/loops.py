"""A loop as lowering makes it, alone or shared, and those that are cut into strips."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from tedsl.arith import Facts, simplify
from tedsl.ir import (
    ONE,
    ZERO,
    Binary,
    Const,
    Expr,
    For,
    LoopKind,
    Stmt,
    Var,
    new_var,
)
from tedsl.lowering.regions import Context, Span
from tedsl.schedule.loops import Loops, resolve
from tedsl.schedule.reshape_loops import check_extent, split_loop
from tedsl.schedule.state import RefusalError, StageState

WIDEST_VECTOR = 256
STRIP = {LoopKind.VECTOR: 16, LoopKind.UNROLLED: 4}
"""How many iterations at a time, for a loop of unknown or great length."""

Box = Mapping[Var, Span]
"""The part of each axis that is to be computed. An axis that is left out is computed whole."""


@dataclass(frozen=True)
class Loop:
    var: Var
    stop: Expr
    kind: LoopKind
    reduces: bool = False

    def enclosing(self, body: Stmt) -> Stmt:
        return For(self.var, ZERO, self.stop, body, self.kind)

    def body_of(self, outside: Context) -> Context:
        inside = outside.inside(self.var, ZERO, self.stop, self.kind)
        fixed = inside.facts.fixing(self.var, ZERO) if self.stop is ONE else inside.facts
        return Context(fixed, inside.kinds)


@dataclass(frozen=True)
class SharedLoops:
    """The outer loops of a group of stages, each as long as the longest that it stands for."""

    loops: Sequence[Loop] = ()
    stripped: Collection[int] = ()
    """The positions, in the stages as they were scheduled, of those that go by strips."""

    @staticmethod
    def of(members: Sequence[tuple[StageState, Box]], depth: int, facts: Facts) -> "SharedLoops":
        stripped = {n for stage, box in members for n in too_long(stage, box)[0] if n < depth}
        stages = [(strip_mined(stage, stripped)[0], box) for stage, box in members]
        first = stages[0][0]
        counters = [new_var(loop.name) for loop in first.loops[: depth + len(stripped)]]
        ranges = [resolve(stage, box_extents(box), counters).ranges for stage, box in stages]
        loops = []
        for n, var in enumerate(counters):
            stop = reduce(lambda a, b: Binary("max", a, b), [each[n].stop for each in ranges])
            loops.append(Loop(var, simplify(stop, facts), first.kind(first.loops[n])))
            facts = facts.inside(var, ZERO, loops[-1].stop)
        return SharedLoops(loops, stripped)


def box_extents(box: Box) -> dict[Var, tuple[Expr, Expr]]:
    return {axis: (span.start, span.extent) for axis, span in box.items()}


def goes_by_strips(kind: LoopKind, extent: Expr) -> bool:
    """Whether a loop is to be written out, but is too long for that."""
    if isinstance(extent, Const):
        return kind is LoopKind.VECTOR and extent.value > WIDEST_VECTOR
    return kind in STRIP


def too_long(stage: StageState, box: Box) -> tuple[list[int], Loops]:
    """The positions of the loops that go by strips."""
    loops, found = resolve(stage, box_extents(box)), []
    for n, (loop, span) in enumerate(zip(stage.loops, loops.ranges, strict=True)):
        kind, extent = stage.kind(loop), span.stop
        try:
            check_extent(stage, loop, extent)
        except RefusalError as refusal:
            raise refusal.for_step(f"lower {stage.name}") from None
        if goes_by_strips(kind, extent):
            found.append(n)
    return found, loops


def strip_mined(stage: StageState, positions: Collection[int]) -> tuple[StageState, dict[Var, Var]]:
    """The stage with these loops split, and the inner loop that stands for each."""
    heirs = {}
    for loop in [stage.loops[n] for n in sorted(positions)]:
        stage, _, heirs[loop] = split_loop(stage, loop, STRIP[stage.kind(loop)], True)
        if stage.tensorized and stage.tensorized[0] is loop:
            stage = stage.but(tensorized=(heirs[loop], stage.tensorized[1]))
    return stage, heirs
