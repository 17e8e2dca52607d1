"""The steps that rearrange one stage's loops. Each maps a state to the next."""

import math
from collections.abc import Iterable, Mapping, Sequence

from tedsl.arith import polynomial
from tedsl.ir import Const, Expr, LoopKind, Var, new_var
from tedsl.schedule.loops import MOST_LANES, MOST_UNROLLED, box_of, extents_of, whole_extents
from tedsl.schedule.state import Fuse, RefusalError, Site, Skew, Split, StageState, State


def split_loop(
    stage: StageState, loop: Var, count: int | Expr, counts_inner: bool
) -> tuple[StageState, Var, Var]:
    """Make one loop two. A parallel loop passes its kind to the outer; the rest go to the inner."""
    outer, inner = new_var(f"{loop.name}_outer"), new_var(f"{loop.name}_inner")
    kinds = dict(stage.kinds)
    if kind := kinds.pop(loop, None):
        kinds[outer if kind is LoopKind.PARALLEL else inner] = kind
    relations = (*stage.relations, Split(loop, outer, inner, count, counts_inner))
    loops = _spliced(stage.loops, loop, 1, [outer, inner])
    return stage.but(relations=relations, loops=loops, kinds=kinds), outer, inner


def split(
    state: State, stage: StageState, loop: Var, count: int | Expr, counts_inner: bool
) -> tuple[State, Var, Var]:
    """`split_loop`, with whatever was placed at the loop moved to the inner one."""
    stage, outer, inner = split_loop(stage, loop, count, counts_inner)
    return with_heirs(state, stage, {loop: inner}), outer, inner


def fuse(state: State, stage: StageState, loops: Sequence[Var]) -> tuple[State, Var]:
    """Make neighbouring loops one; with none, add an outermost loop of one iteration."""
    if not loops:
        unit = new_var("once")
        stage = stage.but(loops=(unit, *stage.loops), units=(*stage.units, unit))
        return state.with_stage(stage), unit
    loops = sorted(loops, key=stage.loops.index)
    start = stage.loops.index(loops[0])
    if list(stage.loops[start : start + len(loops)]) != loops:
        order = ", ".join(loop.name for loop in stage.loops)
        raise RefusalError(f"they are not neighbours in {order}", "reorder them first")
    _check_alike(stage, loops)
    _check_countable(stage, loops)
    fused, relations = loops[0], list(stage.relations)
    for inner in loops[1:]:
        relations.append(Fuse(fused, inner, fused := new_var(f"{fused.name}_{inner.name}")))
    marked = [stage.kind(loop) for loop in loops if stage.kind(loop) is not LoopKind.SERIAL]
    kinds = {**stage.kinds, fused: marked[0]} if marked else stage.kinds
    spliced = _spliced(stage.loops, loops[0], len(loops), [fused])
    stage = stage.but(relations=tuple(relations), loops=spliced, kinds=kinds)
    return with_heirs(state, stage, dict.fromkeys(loops, fused)), fused


def skew(state: State, stage: StageState, outer: Var, inner: Var, factor: int) -> tuple[State, Var]:
    """Replace `inner` by a loop over `inner + factor * outer`."""
    _check_alike(stage, [outer, inner])
    skewed = new_var(f"{inner.name}_skewed")
    stage = stage.but(
        relations=(*stage.relations, Skew(outer, inner, skewed, factor)),
        loops=_spliced(stage.loops, inner, 1, [skewed]),
        kinds={**stage.kinds, skewed: stage.kind(inner)},
    )
    return with_heirs(state, stage, {inner: skewed}), skewed


def reorder(state: State, stage: StageState, loops: Sequence[Var]) -> State:
    """Put the listed loops in this order, in the places that they hold between them."""
    remaining = iter(loops)
    order = tuple(next(remaining) if loop in loops else loop for loop in stage.loops)
    return state.with_stage(stage.but(loops=order))


def check_extent(stage: StageState, loop: Var, extent: object) -> None:
    """Refuse an unrolled or vector loop that is too long."""
    limit = {LoopKind.UNROLLED: MOST_UNROLLED, LoopKind.VECTOR: MOST_LANES}.get(stage.kind(loop))
    if limit and isinstance(extent, Const) and extent.value > limit:
        raise RefusalError(
            f"{stage.name}'s loop {loop.name} has {extent.value} iterations, and the limit for "
            f"{stage.kind(loop).value} loops is {limit}",
            "split it, and use the inner loop",
        )


def check_extents(state: State, stage: StageState) -> None:
    """`check_extent` for the loops whose extents no later `compute_at` can shrink."""
    if stage.kinds:
        movable = stage.definition.axes if stage.op not in state.outputs else ()
        given = {
            span.var: new_var("part", "size") if span in movable else box_of(span, stage)[1]
            for span in stage.spans
        }
        extents = extents_of(stage, given)
        for loop in stage.loops:
            check_extent(stage, loop, extents[loop])


def _check_alike(stage: StageState, loops: Sequence[Var]) -> None:
    reducing = [loop.name for loop in loops if loop in stage.reducing]
    others = [loop.name for loop in loops if loop not in stage.reducing]
    if reducing and others:
        raise RefusalError(
            f"{reducing[0]} is a loop of the reduction and {others[0]} is not, so no place would "
            "be left to start and finish each element's reduction",
            "combine loops of the reduction with each other, and the others with each other",
        )


def _check_countable(stage: StageState, loops: Sequence[Var]) -> None:
    """Refuse to fuse loops whose constant factors overflow. Lowering checks those of sizes."""

    def factor(extents: Iterable[Expr]) -> int:
        return math.prod(max(polynomial(x).terms.values(), default=0) for x in extents)

    extents = whole_extents(stage)
    # A tensor so large is only ever computed in parts, or else is a `MemoryError`.
    vast = loops[0] not in stage.reducing and factor(stage.op.buffers[0].shape) >= 2**62
    if factor(extents[loop] for loop in loops) >= 2**62 and not vast:
        raise RefusalError("together they have too many iterations to count in int64")


def _spliced(loops: tuple[Var, ...], at: Var, count: int, new: list[Var]) -> tuple[Var, ...]:
    start = loops.index(at)
    return (*loops[:start], *new, *loops[start + count :])


def with_heirs(state: State, stage: StageState, heirs: Mapping[Var, Var]) -> State:
    """The state with `stage`, and whatever was placed at a loop that is gone at its heir."""
    prefetches = tuple((b, heirs.get(loop, loop), ahead) for b, loop, ahead in stage.prefetches)
    state = state.with_stage(stage.but(prefetches=prefetches))
    moved = {Site(stage.op, old): Site(stage.op, new) for old, new in heirs.items()}
    for other in list(state.stages.values()):
        sites = {name: getattr(other, name) for name in ("compute_at", "compute_with", "store_at")}
        if changes := {name: moved[site] for name, site in sites.items() if site in moved}:
            state = state.with_stage(other.but(**changes))
    return state
