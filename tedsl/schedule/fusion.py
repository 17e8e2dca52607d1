"""Stages that share their outer loops: the dependences between them, and when they can run."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tedsl import poly
from tedsl.arith import simplify
from tedsl.ir import Compare, Expr, Load, LoopKind, Unary, Var, all_of, new_var, substitute
from tedsl.lang import Operation
from tedsl.lang.definition import Access, accesses, domain, earlier, same
from tedsl.schedule.dependences import Phase, phases
from tedsl.schedule.inline import formulas_of, inline
from tedsl.schedule.loops import iteration_of
from tedsl.schedule.placement import describe, gives_size, readers_of
from tedsl.schedule.reshape_loops import with_heirs
from tedsl.schedule.state import (
    ROOT,
    Fuse,
    RefusalError,
    Relation,
    Site,
    Skew,
    Split,
    StageState,
    State,
    producer,
)


def compute_with(state: State, stage: StageState, site: Site) -> State:
    """Make a stage, and any that share loops with it, share those down to `site`."""
    assert site.op and site.loop
    other, depth = state.stages[site.op], state.depth(site)
    if other.op is stage.op:
        raise RefusalError("a stage cannot share loops with itself")
    joining = [stage] if stage.compute_with else state.group(stage)
    staying = [each for each in state.group(other) if each not in joining]
    if not staying:  # The same stages again, so only the depth changes.
        joining, staying = [each for each in joining if each is not other], [other]
    if len(staying) > 1 and state.shared_depth(other) != depth:
        raise RefusalError(
            f"{other.name} shares {state.shared_depth(other)} loops with other stages, not {depth}",
            "all stages of a group share the same loops",
        )
    leader = next((each for each in staying if not each.compute_with), other)
    shared = Site(leader.op, leader.loops[depth - 1])
    own_site = state.group_leader(leader).compute_at
    state = state.with_stage(leader := leader.but(compute_with=None, compute_at=own_site))
    for each in joining:
        state = state.with_stage(
            each.but(compute_with=shared, follows=None, compute_at=ROOT, inlined=False)
        )
    _check_shape(state, state.group(leader))
    for n in range(depth):
        kinds = [each.kind(each.loops[n]) for each in (leader, *joining)]
        kind = next((kind for kind in kinds if kind is not LoopKind.SERIAL), LoopKind.SERIAL)
        state = mark(state, state.stages[leader.op], leader.loops[n], kind)
    return state


def mark(state: State, stage: StageState, loop: Var, kind: LoopKind) -> State:
    """Give a loop its kind, in each stage that shares it."""
    position = stage.loops.index(loop)
    for each in state.group(stage) if position < state.shared_depth(stage) else [stage]:
        if position < len(each.loops):  # Otherwise `check_groups` refuses the step.
            state = state.with_stage(each.but(kinds={**each.kinds, each.loops[position]: kind}))
    return state


def follow_leaders(state: State, before: State | None = None) -> State:
    """Give each stage that follows its leader the loops that the leader has, if those are new.

    An axis that it lacks is a loop of one iteration, and any that it has besides goes innermost.
    """
    for op in (op for ops in state.groups.values() for op in ops):
        stage, leader = state.stages[op], state.group_leader(state.stages[op])
        old = before and before.stages.get(leader.op)
        same_loops = old and (old.loops, old.kinds) == (leader.loops, leader.kinds)
        if stage.follows is None or stage is leader or same_loops:
            continue
        own = stage.follows

        def renamed(relation: Relation, own: Mapping[Var, Var] = own) -> Relation:
            fields: list[Any] = [own.get(field, field) for field in vars(relation).values()]
            return type(relation)(*fields)

        lacking = [axis.var for axis in leader.definition.axes if axis.var not in own]
        besides = [axis.var for axis in stage.definition.axes if axis.var not in own.values()]
        like_leader = stage.but(
            loops=(*(own.get(loop, loop) for loop in leader.loops), *besides),
            relations=tuple(map(renamed, leader.relations)),
            units=(*leader.units, *lacking),
            kinds={own.get(loop, loop): kind for loop, kind in leader.kinds.items()},
        )
        state = with_heirs(state, like_leader, _heirs(stage.loops, like_leader.relations))
    return state


def _heirs(loops: Sequence[Var], relations: Sequence[Relation]) -> dict[Var, Var]:
    """For each of these loops that the relations replace, the innermost one that comes of it."""
    heirs = {loop: loop for loop in loops}
    for relation in relations:
        match relation:
            case Split(parent, _, inner):
                made = {parent: inner}
            case Fuse(outer, inner, fused):
                made = {outer: fused, inner: fused}
            case Skew(_, inner, skewed):
                made = {inner: skewed}
        heirs = {loop: made.get(heir, heir) for loop, heir in heirs.items()}
    return {loop: heir for loop, heir in heirs.items() if heir is not loop}


def check_groups(state: State) -> None:
    """Refuse shared loops in which a stage would read what another has yet to write."""
    for ops in state.groups.values():
        members = [state.stages[op] for op in ops]
        _check_shape(state, members)
        _check_kinds(members, state.shared_depth(members[0]))
    in_run_order(state)
    for ops in state.groups.values():
        for op in ops[1:]:
            _check_reads(state, state.stages[op], ops[: ops.index(op)])


def _check_shape(state: State, members: Sequence[StageState]) -> None:
    leader, depth = state.group_leader(members[0]), state.shared_depth(members[0])
    for stage in members:
        if stage.inlined:
            raise RefusalError(f"{stage.name} shares loops, but an inlined stage has none")
        if stage.definition.kind == "scan" or stage.scan is not leader.scan:
            raise RefusalError(
                f"the steps of {(stage.scan or leader.scan or stage.op).name} fill its loops",
                "only the steps of one scan can share loops, with each other",
            )
        if len(stage.loops) < depth:
            raise RefusalError(
                f"{depth} loops are shared, but {stage.name} has {len(stage.loops)}",
                "split the loops of all the stages alike, and then let them share",
            )
        if stage.op in state.outputs and state.site(stage) != ROOT:
            raise RefusalError(
                f"{stage.name} is an output, so all of it must be written, but it would be "
                f"computed at {describe(state, state.site(stage))}"
            )
        for span in stage.reduce:
            first = stage.family(span.var)[0]
            on_data = span.reads or any(var.kind == "data" for var in span.variables)
            if on_data and stage.loops.index(first) < depth:
                raise RefusalError(
                    f"the bounds of {stage.name}'s loop {first.name} are read from data",
                    "share only the loops outside it",
                )


def _check_kinds(members: Sequence[StageState], depth: int) -> None:
    first = members[0]
    for stage in members[1:]:
        for one, other in zip(first.loops[:depth], stage.loops, strict=False):
            if first.kind(one) is not stage.kind(other):
                raise RefusalError(
                    f"{first.name}'s loop {one.name} and {stage.name}'s loop {other.name} would "
                    f"be one loop, both {first.kind(one).value} and {stage.kind(other).value}",
                    "arrange the loops of all the stages, and then let them share",
                )


def in_run_order(state: State) -> State:
    """The state with whatever reads one stage of a group after all of that group."""
    if not state.groups:
        return state
    position = {op: n for n, op in enumerate(state.stages)}
    needs: dict[Operation, set[Operation]] = defaultdict(set)
    for buffer, readers in state.readers.items():
        for op in readers:
            if position.get(producer(buffer), len(position)) < position[op]:
                needs[op].add(producer(buffer))
    for op, stage in state.stages.items():
        site = state.site(stage)
        if site.op and position[op] < position[site.op]:
            needs[site.op].add(op)
        group = [each.op for each in state.group(stage)]
        for reader, buffer in readers_of(state, stage) if len(group) > 1 else ():
            if reader.op not in group or gives_size(reader, buffer):
                needs[reader.op].update(group)

    sorter = TopologicalSorter({op: sorted(needs[op], key=position.__getitem__) for op in position})
    try:
        sorter.prepare()
    except CycleError as error:
        raise _needed_in_between(state, error.args[1]) from None
    stages, ordered, ready = list(state.stages.values()), [], list[int]()
    while sorter.is_active():
        for op in sorter.get_ready():
            heapq.heappush(ready, position[op])
        ordered.append(stages[heapq.heappop(ready)])
        sorter.done(ordered[-1].op)
    return State.of(state.outputs, ordered)


def _needed_in_between(state: State, cycle: list[Operation]) -> RefusalError:
    stages = [state.stages[op] for op in cycle]
    group = next(group for group in map(state.group, stages) if len(group) > 1)
    between = next((each for each in stages if each not in group), stages[0])
    return RefusalError(
        f"{' and '.join(each.name for each in group)} would run together, but {between.name} "
        "needs one of them to be complete, and one of them needs it",
        f"inline {between.name}, or let it share the loops too",
    )


def _check_reads(state: State, reader: StageState, sources: Sequence[Operation]) -> None:
    written, formulas = [b for op in sources for b in op.buffers], formulas_of(state)
    for phase, root, conditions in phases(reader):
        for access in accesses(inline(root, formulas), lambda x: x.buffer in written, conditions):
            source = state.stages[producer(access.load.buffer)]
            if state.site(reader) != ROOT:
                raise RefusalError(
                    f"{reader.name} reads {source.name}, and inside "
                    f"{describe(state, state.site(reader))} their parts need not line up",
                    f"compute {source.name} at a loop of {reader.name} instead",
                )
            _check_read(state, source, reader, phase, access)


def _check_read(
    state: State, source: StageState, reader: StageState, phase: Phase, access: Access
) -> None:
    """Each write to the element must come before the read, and in the same task or lane."""
    depth, load = state.shared_depth(reader), access.load
    # A reduction starts before its first loop and finishes after it, where fewer loops are open.
    finish = source.reduce_depth if source.reduce else depth
    own = {Phase.FILL: 0, Phase.UPDATE: depth}.get(phase, reader.reduce_depth)
    common = min(depth, finish, own)
    writes_in = Phase.FINISH if finish == common < depth else Phase.UPDATE
    reads_in = phase if own == common < depth or phase is Phase.FILL else Phase.UPDATE
    tied = writes_in <= reads_in

    point, writing = _writer(source, access.load)
    first = tuple(simplify(substitute(x, point)) for x in _counters(source, common))
    then = tuple(map(simplify, _counters(reader, common)))
    late = earlier(then, first) if tied else Unary("not", earlier(first, then))
    faults = [(late, "writes only later")]
    for n, loop in enumerate(reader.loops[:common]):
        if reader.kind(loop) not in (LoopKind.SERIAL, LoopKind.UNROLLED):
            apart = all_of(same(first[:n], then[:n]), Compare("ne", first[n], then[n]))
            faults.append((apart, f"writes in another iteration of the loop {loop.name}"))
    axes = [span.var for span in reader.spans if span.var in load.variables]
    for fault, how in faults:
        conditions = [*access.conditions, *writing, fault]
        if witness := poly.find_witness(conditions, [*axes, *load.indices]):
            at = witness.values
            where = ", ".join(f"{var.name}={at[var]}" for var in axes if at)
            element = ", ".join(str(at.get(index, index)) for index in load.indices)
            raise RefusalError(
                f"{f'at {where}, ' if where else ''}{reader.name} "
                f"{'reads' if witness.certain else 'may read'} {load.buffer.name}[{element}], "
                f"which {source.name} {how}",
                "share fewer loops; compute_at recomputes what each iteration needs",
            )


def _counters(stage: StageState, depth: int) -> list[Expr]:
    values = iteration_of(stage)
    return [values[loop] for loop in stage.loops[:depth]]


def _writer(source: StageState, element: Load) -> tuple[dict[Var, Expr], list[Expr]]:
    """The axes of `source` in an iteration that writes an element, and the conditions on them."""
    axes = source.definition.axes
    write = next(x for x in source.definition.writes if x.target.buffer is element.buffer)
    point: dict[Var, Expr] = {span.var: new_var(span.var.name) for span in source.spans}
    if source.definition.kind != "scatter":
        point.update(zip((axis.var for axis in axes), element.indices, strict=True))
    conditions = [substitute(x, point) for x in (*domain(axes), write.when)]
    return point, [*conditions, same(substitute(write.target, point).indices, element.indices)]
