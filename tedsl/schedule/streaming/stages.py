"""The state after `stream`: which stages go, which come, and where they are computed."""

from collections.abc import Sequence
from contextlib import suppress

from tedsl.ir import Const, Expr, Load, Var, loads, substitute
from tedsl.lang import Operation
from tedsl.schedule.fusion import check_groups, follow_leaders
from tedsl.schedule.loops import whole_extents
from tedsl.schedule.placement import check_placement
from tedsl.schedule.state import ROOT, RefusalError, Site, Split, StageState, State, producer
from tedsl.schedule.streaming.blocks import Blocks
from tedsl.schedule.streaming.chain import Link, ReductionChain
from tedsl.schedule.streaming.joining import Joined


def stream(state: State, stage: StageState, loop: Var) -> tuple[State, Operation]:
    """The state in which the statistics that a reduction reads share its loop, and the new stage
    of the reduction's own blocks."""
    length = _block_length(stage, loop)
    chain = ReductionChain(state, last := Link.of(stage))
    if not chain.links:
        raise RefusalError(
            f"{stage.name} reads no other reduction over the same terms",
            "stream the last reduction of a chain, such as the product that follows a softmax",
        )
    if len(state.group(stage)) > 1 or stage.inlined:
        raise RefusalError(f"{stage.name} is inlined, or shares loops", "take this step first")
    blocks, site = Blocks(chain, length), Site(stage.op, loop)
    changed = [_over_blocks(stage, Joined(blocks, last, loop).values, loop)]
    result = _rewritten(state, blocks, changed, site)

    # Another reduction of the same terms, such as a softmax's total, would make all of them twice.
    for op in reversed(list(state.stages)):
        if op in result.stages and op is not stage.op and (link := _sibling(chain, op)):
            with suppress(RefusalError):
                joined = _following(chain, link, Joined(blocks, link, loop).values, site)
                trial = _rewritten(state, blocks, [*changed, joined], site)
                check_groups(trial)
                check_placement(trial, trial.stages[op])
                result, changed = trial, [*changed, joined]

    for op in reversed(list(result.stages)):
        if op in _terms(chain) and _is_unplaced(result, result.stages[op]):
            with suppress(RefusalError):
                trial = result.with_stage(result.stages[op].but(compute_at=site))
                check_placement(trial, trial.stages[op])
                result = trial
    own = producer(blocks.of(last)[0].buffer)
    gone = [op for op in state.stages if op not in result.stages]
    own.requirements = tuple(dict.fromkeys(check for op in gone for check in op.requirements))
    return State.of(result.outputs, list(result.stages.values())), own


def _block_length(stage: StageState, loop: Var) -> int:
    if loop not in stage.reducing:
        names = ", ".join(each.name for each in stage.reducing) or "none"
        raise RefusalError(f"{loop.name} is not a loop of a reduction", f"those loops are: {names}")
    axes = [span.var for span in stage.reduce]
    for relation in stage.relations:
        if isinstance(relation, Split) and relation.outer is loop and relation.parent in axes:
            if isinstance(length := whole_extents(stage)[relation.inner], Const):
                return int(length.value)
    if loop not in axes:
        raise RefusalError(
            f"{loop.name} does not go over whole blocks of a fixed length",
            "use the reduction's axis, or split it by a factor and use the outer loop",
        )
    return 1


def _over_blocks(stage: StageState, values: Sequence[Expr], loop: Var) -> StageState:
    """The stage with `loop` as the only one of its reduction."""
    definition = stage.definition.with_values(values)
    gone = stage.descendants(*(span.var for span in stage.reduce)) - {loop}
    return stage.but(
        definition=definition,
        reduce=StageState.of(stage.op, definition).reduce,
        loops=tuple(x for x in stage.loops if x not in gone),
        relations=tuple(r for r in stage.relations if r.inner not in gone),
        kinds={x: kind for x, kind in stage.kinds.items() if x not in gone},
        prefetches=tuple(entry for entry in stage.prefetches if entry[1] not in gone),
    )


def _is_unplaced(state: State, stage: StageState) -> bool:
    alone = len(state.group(stage)) == 1 and stage.op not in state.outputs
    return alone and not stage.inlined and stage.compute_at == ROOT and not stage.store_at


def _sibling(chain: ReductionChain, op: Operation) -> Link | None:
    """A statistic that is needed elsewhere too, or another reduction that reads one."""
    stage = chain.state.stages[op]
    if stage.inlined or len(chain.state.group(stage)) > 1:
        return None
    known = next((link for link in chain.links.values() if link.stage is stage), None)
    link = known or chain.link_like_last(op)
    return link if link and (known or chain.depends(link.term)) else None


def _statistics_read(chain: ReductionChain, link: Link) -> list[Load]:
    return [x for x in (link.own, *loads(chain.opened(link.term))) if x.buffer in chain.links]


def _following(chain: ReductionChain, link: Link, values: Sequence[Expr], site: Site) -> StageState:
    """A sibling in the loops of the last link. Axes correspond if they index a statistic alike."""
    pairs = {
        ours: theirs
        for a in _statistics_read(chain, chain.last)
        for b in _statistics_read(chain, link)
        if a.buffer is b.buffer
        for ours, theirs in zip(a.indices, b.indices, strict=True)
        if ours.variables and theirs.variables
    }
    plain = all(isinstance(x, Var) for x in (*pairs, *pairs.values()))
    if not plain or len(set(pairs.values())) < len(pairs):
        raise RefusalError(f"the rows of {link.stage.name} are not those of the last reduction")
    stage = StageState.of(link.stage.op, link.stage.definition.with_values(values))
    return stage.but(compute_with=site, follows=pairs, block_terms=link.stage.block_terms)


def _rewritten(state: State, blocks: Blocks, changed: Sequence[StageState], site: Site) -> State:
    """The state with some stages changed, with the new ones they need, and with no unused one."""
    order = dict(state.stages)
    order.update((stage.op, stage) for stage in changed)
    new = [*blocks.rows, *(x if x.inlined else x.but(compute_at=site) for x in blocks.stages)]
    everything = State.of(state.outputs, [*order.values(), *new])
    stages = everything.needed()
    live = {stage.op: stage for stage in stages}
    for stage in state.stages.values():
        if stage.op not in live and len(state.group(stage)) > 1:
            raise RefusalError(f"{stage.name} shares loops, and would go", "take this step first")
    for stage in stages:
        for at in filter(None, (stage.compute_at, stage.store_at)):
            if at.op and (at.op not in live or at.loop not in live[at.op].loops):
                assert at.loop
                raise RefusalError(
                    f"{stage.name} is placed at {at.op.name}'s loop {at.loop.name}, which would go",
                    "take this step first",
                )
    return follow_leaders(State.of(state.outputs, stages))


def _terms(chain: ReductionChain) -> set[Operation]:
    """The stages, such as scores, of which each element serves just one term of one row."""
    last, found = chain.last, set[Operation]()
    needed = {last.k}.union(*(x.variables for x in _statistics_read(chain, last)))
    pending, seen = loads(last.term, last.where), set[Expr]()
    while pending:
        load = pending.pop()
        stage = chain.state.stages.get(producer(load.buffer))
        if stage and stage.definition.kind == "compute" and needed <= load.variables:
            found.add(stage.op)
            at = dict(zip((axis.var for axis in stage.definition.axes), load.indices, strict=True))
            inner = (x for value in stage.definition.values for x in loads(substitute(value, at)))
            pending += [x for x in inner if x not in seen]
            seen.update(pending)
    return found
