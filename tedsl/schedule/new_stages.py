"""The steps that add a stage: caches and partial reductions."""

from collections.abc import Sequence

from tedsl.arith import simplify
from tedsl.ir import (
    FALSE,
    ZERO,
    Buffer,
    Expr,
    Load,
    Range,
    Reduced,
    Select,
    Var,
    all_of,
    new_var,
    replace_nodes,
    substitute,
)
from tedsl.lang import Operation, Output
from tedsl.lang.compute import define_compute
from tedsl.lang.definition import Definition, main_reduction
from tedsl.schedule.loops import check_is_size, resolve
from tedsl.schedule.state import RefusalError, Site, StageState, State, redirect

Added = tuple[State, Operation]


def new_stage(
    name: str, axes: Sequence[Range], values: Sequence[Expr], scan: Operation | None
) -> StageState:
    """A new compute stage, with axes of its own in place of these."""
    fresh = {axis.var: new_var(axis.var.name) for axis in axes}
    spans = tuple(axis.replace(var=fresh[axis.var]) for axis in axes)
    op = define_compute(name, spans, [substitute(value, fresh) for value in values])
    assert op.definition
    return StageState.of(op, op.definition, scan)


def with_new_stage(state: State, added: StageState, changed: Sequence[StageState]) -> Added:
    """The state with some stages changed, and a new one just before the first of them."""
    replaced = {stage.op: stage for stage in changed}
    stages = [replaced.get(op, stage) for op, stage in state.stages.items()]
    stages.insert(min(n for n, stage in enumerate(stages) if stage.op in replaced), added)
    return State.of(state.outputs, stages), added.op


def cache_read(state: State, buffer: Output, scope: str, readers: Sequence[StageState]) -> Added:
    """Make `readers` read a copy of `buffer`."""
    source = state.stages.get(buffer.op)
    for reader in readers:
        if reader.op is buffer.op or reader.scan is buffer.op:
            raise RefusalError(
                f"{reader.name} reads {buffer.name} while it is still being computed",
                "cache what it reads of other tensors",
            )
        if reader.op not in state.readers.get(buffer, ()):
            actual = ", ".join(op.name for op in state.readers.get(buffer, ()))
            raise RefusalError(
                f"{reader.name} does not read {buffer.name}", f"its readers: {actual}"
            )
    names = [f"i{n}" for n in range(len(buffer.shape))]
    if source and source.definition.kind == "compute":
        names = [axis.var.name for axis in source.definition.axes]
    axes = [Range(new_var(n), ZERO, size) for n, size in zip(names, buffer.shape, strict=True)]
    scan = source.scan if source else None
    if source and scan:
        axes[0] = source.definition.axes[0]
    copy = new_stage(
        f"{buffer.name}.{scope}", axes, [Load(buffer, tuple(a.var for a in axes))], scan
    )
    copies: dict[Buffer, Buffer] = {buffer: copy.op.buffers[0]}
    changed = [
        r.but(
            definition=redirect(r.definition, copies),
            reduce=tuple(redirect(span, copies) for span in r.reduce),
        )
        for r in readers
    ]
    return with_new_stage(state, copy.but(scope=scope), changed)


def check_is_compute(stage: StageState) -> None:
    if stage.definition.kind != "compute":
        raise RefusalError(
            f"{stage.name} is a {stage.definition.kind}, which updates its elements in place",
            f"define a compute that copies {stage.name}, and schedule the two",
        )


def with_reduction(state: State, stage: StageState, definition: Definition) -> StageState:
    """The stage under a definition with another reduction, or none. Its other loops stay."""
    sites = [
        site for s in state.stages.values() for site in (s.compute_at, s.compute_with, s.store_at)
    ]
    for loop in stage.reducing:
        if Site(stage.op, loop) in sites:
            raise RefusalError(
                f"another stage is placed at {stage.name}'s loop {loop.name}, which would go",
                "take this step first",
            )
    gone = stage.descendants(*(span.var for span in stage.reduce))
    reduce = StageState.of(stage.op, definition).reduce
    return stage.but(
        definition=definition,
        reduce=reduce,
        loops=(*(x for x in stage.loops if x not in gone), *(span.var for span in reduce)),
        relations=tuple(r for r in stage.relations if r.inner not in gone),
        kinds={loop: kind for loop, kind in stage.kinds.items() if loop not in gone},
        prefetches=tuple(entry for entry in stage.prefetches if entry[1] not in gone),
    )


def cache_write(state: State, stage: StageState, scope: str) -> Added:
    """Move a stage's work to a new one, and leave it copying the result."""
    check_is_compute(stage)
    definition = stage.definition
    cache = new_stage(f"{stage.name}.{scope}", definition.axes, definition.values, stage.scan)
    index = tuple(axis.var for axis in definition.axes)
    copying = definition.with_values(Load(buffer, index) for buffer in cache.op.buffers)
    return with_new_stage(state, cache.but(scope=scope), [with_reduction(state, stage, copying)])


def rfactor(state: State, stage: StageState, loop: Var, position: int) -> Added:
    """Give each iteration of a reduction's loop its own partial result, in a new stage."""
    check_is_compute(stage)
    reduction = main_reduction(stage.definition)
    if reduction is None or loop not in stage.reducing:
        names = ", ".join(each.name for each in stage.reducing) or "none"
        raise RefusalError(f"{loop.name} is not a loop of a reduction", f"those loops are: {names}")
    if stage.scan and position == 0:
        raise RefusalError("axis 0 of a step of a scan must be time", "give factor_axis=1")

    # The other axes are left whole, so that only the reduction's loops remain to be expressed.
    axes = stage.definition.axes
    kept = stage.descendants(*(span.var for span in stage.reduce))
    alone = stage.but(
        loops=(*(axis.var for axis in axes), *stage.reducing),
        relations=tuple(r for r in stage.relations if r.inner in kept),
    )
    loops = resolve(alone)
    outer, inner = loops.ranges[: len(axes)], loops.ranges[len(axes) :]
    factored = inner.pop(stage.reducing.index(loop))
    check_is_size(loop, factored.stop)
    parts = [substitute(x, loops.values) for x in (reduction.where, *reduction.sources)]
    partial = reduction.replace(
        init=tuple(substitute(value, loops.values) for value in reduction.init),
        step=tuple(substitute(value, loops.values) for value in reduction.step),
        ranges=tuple(inner),
        where=guarded(all_of(*loops.reduce_guards), parts[0]),
        sources=tuple(parts[1:]),
    )
    # `resolve` counts each axis from 0, and a step's time does not start there.
    back = {span.var: axis.var - axis.start for span, axis in zip(outer, axes, strict=True)}
    partial = simplify(substitute(partial, back))
    spans = [*axes[:position], factored, *axes[position:]]
    results = [Reduced(partial, n) for n in range(len(partial.state))]
    added = new_stage(f"{stage.name}.rf", spans, results, stage.scan)

    across = factored.replace(var=new_var(loop.name))
    index = tuple(across.var if span is factored else span.var for span in spans)
    sources = tuple(Load(buffer, index) for buffer in added.op.buffers)
    final = reduction.replace(ranges=(across,), where=all_of(), sources=sources)
    definition = replace_nodes(stage.definition, {reduction: final})
    return with_new_stage(state, added, [with_reduction(state, stage, definition)])


def guarded(guard: Expr, where: Expr) -> Expr:
    """`guard and where`, where the second may read only if the first holds."""
    return Select(guard, where, FALSE) if where.reads else all_of(guard, where)
