"""Proofs that a stage's loops respect its dependences, and counter-examples when they do not."""

from dataclasses import dataclass

from tedsl import poly
from tedsl.ir import (
    FALSE,
    ZERO,
    Compare,
    Const,
    Expr,
    LoopKind,
    Unary,
    Var,
    all_of,
    any_of,
    new_var,
)
from tedsl.lang.definition import earlier, same
from tedsl.schedule.dependences import Dependence, dependences
from tedsl.schedule.loops import whole_extents
from tedsl.schedule.state import Fuse, RefusalError, Skew, Split, StageState, State

Pair = tuple[Expr, Expr]


@dataclass
class _Timing:
    """The values of a stage's loops at the two ends of a dependence, where those have any."""

    loops: list[Var]
    first: tuple[Expr, ...]
    second: tuple[Expr, ...]
    lemmas: list[Expr]

    def backwards(self) -> list[Expr]:
        return [*self.lemmas, earlier(self.second, self.first)]

    def not_apart(self, depth: int) -> list[Expr]:
        """That the first end is in no earlier iteration of the outermost loops."""
        return [*self.lemmas, Unary("not", earlier(self.first[:depth], self.second[:depth]))]

    def across(self, loop: Var) -> list[Expr]:
        if loop not in self.loops:
            return [FALSE]
        position = self.loops.index(loop)
        differs = Compare("ne", self.first[position], self.second[position])
        return [*self.lemmas, same(self.first[:position], self.second[:position]), differs]


def _timing(stage: StageState, dependence: Dependence) -> _Timing:
    extents, spans = whole_extents(stage), stage.spans[: len(dependence.first)]
    at: dict[Var, Pair] = dict.fromkeys(stage.units, (ZERO, ZERO))
    for span, one, other in zip(spans, dependence.first, dependence.second, strict=True):
        start = ZERO if span in stage.reduce and not isinstance(span.start, Const) else span.start
        at[span.var] = (one - start, other - start)

    untimed = stage.descendants(*(span.var for span in stage.spans[len(spans) :]))
    lemmas = []
    for relation in (r for r in stage.relations if r.inner not in untimed):
        match relation:
            case Split(parent, outer, inner) if isinstance(size := extents[inner], Const):
                a, b = at[parent]
                at[outer], at[inner] = (a // size, b // size), (a % size, b % size)
            case Fuse(outer, inner, fused) if isinstance(size := extents[inner], Const):
                at[fused] = _each(at[outer], size, at[inner])
            case Skew(outer, inner, skewed, factor):
                shift = (extents[outer] - 1) * max(-factor, 0)
                a, b = _each(at[outer], Const(factor), at[inner])
                at[skewed] = (a + shift, b + shift)
            case Split(whole, outer, inner) | Fuse(outer, inner, whole):
                # With a symbolic extent, all that is linear is that both forms keep one order.
                for made in (whole, outer, inner):
                    at.setdefault(made, (new_var(made.name), new_var(made.name)))
                lemmas += _same_order(at[whole], at[outer], at[inner])
    loops = [loop for loop in stage.loops if loop not in untimed]
    first, second = (tuple(at[loop][n] for loop in loops) for n in (0, 1))
    return _Timing(loops, first, second, lemmas)


def _each(outer: Pair, scale: Expr, inner: Pair) -> Pair:
    return outer[0] * scale + inner[0], outer[1] * scale + inner[1]


def _same_order(whole: Pair, outer: Pair, inner: Pair) -> list[Expr]:
    one, other = (outer[0], inner[0]), (outer[1], inner[1])
    cases = [
        all_of(Compare("lt", *whole), earlier(one, other)),
        all_of(Compare("eq", *whole), same(one, other)),
        all_of(Unary("not", Compare("le", *whole)), earlier(other, one)),
    ]
    return [any_of(*cases), *(Compare("le", ZERO, value) for value in (*whole, *one, *other))]


def _is_concurrent(stage: StageState, loop: Var) -> bool:
    """Whether iterations run at once, on the same elements.

    The lanes of a reduction each get an accumulator, as a GPU's threads do. There, the updates of
    a scatter that commute are atomic.
    """
    kind = stage.kind(loop)
    if kind.is_bound and stage.definition.commutes:
        return False
    if kind is LoopKind.VECTOR or kind.is_thread:
        return loop not in stage.reducing
    return kind is LoopKind.PARALLEL or kind.is_block


def check_order(state: State, stage: StageState) -> None:
    """Refuse loops that run a dependence backwards, or both of its ends at once."""
    concurrent = [loop for loop in stage.loops if _is_concurrent(stage, loop)]
    if stage.scan:
        _check_time_is_serial(state, stage, concurrent)
    if stage.definition.kind == "compute":
        concurrent = [loop for loop in concurrent if loop in stage.reducing]
        if not concurrent:
            return
    for dependence in dependences(state, stage):
        timing = _timing(stage, dependence)
        if not dependence.commutes and (example := dependence.example(*timing.backwards())):
            hint = "skew the inner loop by the outer one first, or keep their order"
            raise RefusalError(f"{example}, and would now run before it", hint)
        if dependence.early:
            if example := dependence.example(*timing.not_apart(stage.reduce_depth)):
                hint = "peel the nearest terms off the reduction, or keep its loops further in"
                raise RefusalError(f"{example}, but their reductions would run together", hint)
        for loop in concurrent:
            if example := dependence.example(*timing.across(loop)):
                raise RefusalError(example, _way_out(state, stage))


def _check_time_is_serial(state: State, stage: StageState, concurrent: list[Var]) -> None:
    time = stage.definition.axes[0].var
    if time in concurrent and stage.scan:
        for dependence in dependences(state, state.stages[stage.scan]):
            if example := dependence.example():
                others = ", ".join(loop.name for loop in stage.loops if loop is not time)
                raise RefusalError(example, f"only the loops within one step are free: {others}")


def free_loops(state: State, stage: StageState) -> list[Var]:
    """The loops that carry no dependence, and so may be parallel."""
    timed = [(d, _timing(stage, d)) for d in dependences(state, stage)]
    return [
        loop
        for loop in stage.loops
        if not any(poly.is_possible([*d.conditions, *t.across(loop)]) for d, t in timed)
    ]


def _way_out(state: State, stage: StageState) -> str:
    free = ", ".join(loop.name for loop in free_loops(state, stage))
    hints = [f"loops that carry no dependence: {free}"] if free else []
    if stage.definition.commutes:
        hints.insert(0, "s.rfactor gives each iteration a private copy")
    elif stage.reduce and stage.definition.kind == "compute":
        hints.insert(0, "s.rfactor gives each iteration a partial result of its own")
    elif not free and stage.definition.kind != "scatter" and len(stage.loops) > 1:
        hints.append("skew the inner loop by the outer one and swap them, to free a loop")
    return "; ".join(hints) or "every loop carries a dependence, so keep this stage serial"
