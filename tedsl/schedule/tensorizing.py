"""The step that hands a stage's innermost loops to an intrinsic, and what keeps it valid."""

from difflib import get_close_matches

from tedsl.ir import (
    ONE,
    Buffer,
    Const,
    Intrinsic,
    Load,
    LoopKind,
    Range,
    Var,
    conjuncts,
    substitute,
)
from tedsl.schedule.inline import formulas_of, inline
from tedsl.schedule.loops import resolve, whole_extents
from tedsl.schedule.matching import match
from tedsl.schedule.state import RefusalError, Site, StageState, State, own_reduction
from tedsl.target.instructions import DOT_PRODUCTS


def as_intrinsic(given: object) -> Intrinsic:
    """One of tedsl's own may be given by its name."""
    if isinstance(given, Intrinsic):
        return given
    if not isinstance(given, str) or given not in DOT_PRODUCTS:
        names = get_close_matches(str(given), DOT_PRODUCTS) or DOT_PRODUCTS
        raise RefusalError(
            f"{given!r} is not an intrinsic", f"use te.intrinsic, or one of: {', '.join(names)}"
        )
    return DOT_PRODUCTS[given].intrinsic


def tensorize(stage: StageState, loop: Var, intrinsic: Intrinsic) -> StageState:
    """A reduction's start and finish, and tiles that are not full, go by vectors."""
    inner, kinds = stage.loops[stage.loops.index(loop) :], dict(stage.kinds)
    if stage.definition.kind == "compute" and LoopKind.VECTOR not in map(stage.kind, inner):
        kinds.update(
            dict.fromkeys([x for x in inner if x not in stage.reducing][-1:], LoopKind.VECTOR)
        )
    return stage.but(tensorized=(loop, intrinsic), kinds=kinds)


def check_tensorized(state: State, stage: StageState, changed: bool) -> None:
    """Prove the match, with the producers inlined, if the stage or one of those has `changed`."""
    assert stage.tensorized
    first, intrinsic = stage.tensorized
    _check_loops(state, stage, first)
    if not changed:
        return
    definition = inline(stage.definition, formulas_of(state), stage.definition.axes)
    reduction = own_reduction(stage, definition)
    if len(definition.writes) > 1 or (reduction and len(reduction.state) > 1):
        raise RefusalError(f"{stage.name} has several results, and an intrinsic has one")

    loops, depth = resolve(stage), stage.loops.index(first)
    inner = dict(zip(stage.loops[depth:], loops.ranges[depth:], strict=True))
    vectors = [x for x in stage.reducing if stage.kind(x) is LoopKind.VECTOR]
    spatial = [x for x in inner if x not in stage.reducing or x in vectors[-1:]]
    (write,) = definition.writes
    target, value = substitute(write.target, loops.values), write.value
    if reduction:
        totals = Buffer(stage.name, (), reduction.state[0].dtype)
        target = Load(totals, tuple(inner[x].var for x in spatial))
        carried = {reduction.state[0]: target, reduction.operands[0]: reduction.sources[0]}
        value = substitute(reduction.step[0], carried)
        for mask in conjuncts(substitute(reduction.where, loops.values)):
            if mask.reads and any(span.var in mask.variables for span in inner.values()):
                raise RefusalError(f"the mask {mask!r} differs within the loops")
    inner |= _as_placed(state, stage, {x: inner[x] for x in spatial}, intrinsic)
    match(intrinsic, list(inner.values()), target, substitute(value, loops.values))


def _check_loops(state: State, stage: StageState, first: Var) -> None:
    if stage.definition.kind != "compute" or stage.inlined:
        what = "inlined" if stage.inlined else f"a {stage.definition.kind}"
        raise RefusalError(f"{stage.name} is {what}, and only a compute's loops are tensorized")
    if first not in stage.loops:
        raise RefusalError(
            f"{stage.name} is tensorized from its loop {first.name}", "tensorize last"
        )
    sites = {x for s in state.stages.values() for x in (s.compute_at, s.store_at)}
    shared = stage.loops[: state.shared_depth(stage)]
    for loop in stage.loops[stage.loops.index(first) :]:
        prefetches = any(at is loop for _, at, _ in stage.prefetches)
        if Site(stage.op, loop) in sites or loop in shared or prefetches:
            raise RefusalError(
                f"{stage.name}'s loop {loop.name} would be the intrinsic's and hold other work too",
                f"place that work outside {first.name}",
            )
        if stage.kind(loop) is LoopKind.PARALLEL:
            raise RefusalError(
                f"{stage.name}'s loop {loop.name} cannot be parallel in an intrinsic"
            )


def _as_placed(
    state: State, stage: StageState, spatial: dict[Var, Range], intrinsic: Intrinsic
) -> dict[Var, Range]:
    """`compute_at` may yet shrink a whole axis to the intrinsic's. Lowering sees that it has."""
    if stage.op in state.outputs:
        return {}
    axes, extents = {axis.var for axis in stage.definition.axes}, whole_extents(stage)
    long = [loop for loop in spatial if extents[loop] is not ONE]
    wanted = [axis.stop for axis in intrinsic.axes if axis.stop is not ONE]
    return {
        loop: spatial[loop].replace(stop=stop)
        for loop, stop in zip(long, wanted, strict=False)
        if loop in axes and isinstance(stop, Const)
        if getattr(extents[loop], "value", stop.value) >= stop.value
    }
