"""The axes along which a part of a stage can be computed alone."""

from tedsl.ir import ZERO, Var, loads
from tedsl.lang import Operation
from tedsl.schedule.dependences import independent_axes, looks_ahead
from tedsl.schedule.state import Split, StageState, State, producer


def steps_of(state: State, scan: StageState) -> list[StageState]:
    return [stage for stage in state.stages.values() if stage.scan is scan.op]


def divisible_axes(state: State, stage: StageState) -> dict[int, Var]:
    """The dimensions of which any part can be computed alone, each with its axis."""
    definition, shape = stage.definition, stage.op.buffers[0].shape
    if definition.kind == "compute":
        return dict(enumerate(axis.var for axis in definition.axes))
    if any(buffer.shape != shape for buffer in stage.op.buffers):
        return {}
    # A scatter's domain, and a scan's time, may cover only some of the tensor.
    index = definition.writes[0].target.indices
    found = {
        n: axis.var
        for n, size in enumerate(shape)
        for axis in definition.axes
        if index[n] is axis.var
        and ((axis.start, axis.stop) == (ZERO, size) or (stage.scan and n == 0))
    }
    free = {var for var in found.values() if index.count(var) == 1}
    # The order was proved for whole axes, and a part of one changes what it is fused with.
    mixed = {x for r in stage.relations if not isinstance(r, Split) for x in (r.outer, r.inner)}
    free = {var for var in free if mixed.isdisjoint(stage.descendants(var))}
    if any(not step.inlined for step in steps_of(state, stage)):
        free = {var for n, var in found.items() if var in free and n and along(state, stage, n)}
    elif free and definition.kind != "scatter":
        free &= independent_axes(state, stage)
    return {n: var for n, var in found.items() if var in free}


def along(state: State, scan: StageState, dimension: int) -> dict[Operation, int] | None:
    """For a scan and each of its steps, the dimension that runs along one of the scan's.

    None unless each reads the others only at its own index there, so that one part serves all.
    """
    found = {scan.op: dimension}
    for stage in (scan, *reversed(steps_of(state, scan))):
        if stage.op not in found:
            continue
        if stage is not scan and stage.definition.kind != "compute":
            return None
        var = stage.definition.axes[found[stage.op]].var
        for load in loads(*stage.definition.values):
            source = state.stages.get(producer(load.buffer))
            if source and scan.op in (source.op, source.scan):
                if var not in load.indices:
                    return None
                if load.indices[found.setdefault(source.op, load.indices.index(var))] is not var:
                    return None
    return found


def resumable_axes(state: State, stage: StageState) -> dict[int, Var]:
    """The dimensions along which a recurrence or scan can stop, and later go on from there."""
    definition, shape = stage.definition, stage.op.buffers[0].shape
    if definition.kind not in ("recurrence", "scan") or stage.scan:
        return {}
    plain_steps = all(step.definition.kind == "compute" for step in steps_of(state, stage))
    if not plain_steps or any(buffer.shape != shape for buffer in stage.op.buffers):
        return {}
    axes = definition.axes[:1] if definition.kind == "scan" else definition.axes
    # The order was proved for loops that start at 0, which a split or a skew relies on.
    mixed = {x for r in stage.relations if not isinstance(r, Split) for x in (r.outer, r.inner)}
    return {
        n: axis.var
        for n, axis in enumerate(axes)
        if axis.var in stage.loops and axis.var not in mixed
        if n == 0 or not looks_ahead(state, stage, n)
    }
