"""Whether each stage is computed, and stored, where all of its readers can reach it.

A stage that is computed inside a loop recomputes all that the loop's body reads of it, so
placement can go wrong only through a reader outside that body.
"""

from collections.abc import Iterator

from tedsl.ir import Buffer, DataSize, Node, find, loads, walk
from tedsl.ir.expr import Load, Reduction
from tedsl.lang.definition import buffers_read
from tedsl.schedule.state import ROOT, RefusalError, Site, StageState, State


def describe(state: State, site: Site) -> str:
    return f"{site.op.name}'s loop {site.loop.name}" if site.op and site.loop else "the root"


def check_placement(state: State, stage: StageState) -> None:
    """Refuse a site that some reader, or the stage's own storage, lies outside of."""
    site = state.site(stage)
    if stage.inlined or site.op is None:
        return
    parent, order = state.stages[site.op], list(state.stages)
    here = f"{stage.name} is computed at {describe(state, site)}"
    if parent.inlined:
        raise RefusalError(f"{here}, but an inlined stage has no loops", "compute it elsewhere")
    if order.index(state.group(parent)[-1].op) <= order.index(state.group(stage)[-1].op):
        raise RefusalError(f"{parent.name} does not read {stage.name}", "choose a loop of a reader")
    if stage.scan and not state.encloses(state.outermost_site(stage), site):
        raise RefusalError(
            f"{here}, outside the loop over the time of {stage.scan.name}, of which it is a step",
            "choose a loop inside that one",
        )
    for reader, buffer in readers_of(state, stage):
        limit, reason = _deepest_site(state, reader, buffer)
        if not state.encloses(site, limit):
            raise RefusalError(
                f"{here}, but {reader.name} reads it outside that loop{reason}",
                f"choose a loop around all readers, or first move {reader.name} into that one",
            )
    if stage.store_at and not state.encloses(stage.store_at, site):
        raise RefusalError(
            f"{here}, which is outside its storage at {describe(state, stage.store_at)}",
            "store it at that loop or further out",
        )


def readers_of(state: State, stage: StageState) -> Iterator[tuple[StageState, Buffer]]:
    """Each stage that needs this one, with the buffer through which it does, inlined or not."""
    pending: list[Buffer] = list(stage.op.buffers)
    seen = set(pending)
    while pending:
        buffer = pending.pop()
        for op in state.readers.get(buffer, ()):
            reader = state.stages[op]
            if reader.scan is stage.op:
                continue
            if not reader.inlined or gives_size(reader, buffer):
                yield reader, buffer
            else:
                pending += [b for b in op.buffers if b not in seen]
                seen.update(op.buffers)


def gives_size(reader: StageState, buffer: Buffer) -> bool:
    """Whether a size of `reader`, or one of its requirements, is read from `buffer`."""
    roots = [reader.definition, *reader.op.buffers[0].shape, *reader.op.requirements]
    return buffer in buffers_read(*find(DataSize, *roots))


def _deepest_site(state: State, reader: StageState, buffer: Buffer) -> tuple[Site, str]:
    """The innermost site that encloses all of a stage's reads of a buffer, and why."""

    def reads(*nodes: Node) -> bool:
        return any(load.buffer is buffer for load in loads(*nodes))

    if gives_size(reader, buffer):
        return ROOT, ", for a size"
    limits = [(len(reader.loops), "")]
    if reads(*reader.definition.fills):
        limits.append((0, ", for its initial contents"))
    for span in reader.reduce:
        if reads(span):
            first = reader.loops.index(reader.family(span.var)[0])
            limits.append((first, f", for the bounds of {span.var.name}"))
    if reader.reduce and reads(*_outside_reduction(reader)):
        limits.append((reader.reduce_depth, ", before or after its reduction"))
    depth, reason = min(limits)
    return Site(reader.op, reader.loops[depth - 1]) if depth else state.site(reader), reason


def _outside_reduction(stage: StageState) -> list[Node]:
    """The reduction's identity, and the loads in what is done with its result."""
    found: list[Node] = []

    def enter(node: Node) -> bool:
        if isinstance(node, Reduction):
            found.extend(node.init)
        return node.reads and not isinstance(node, Reduction)

    outside = [n for n in walk(*stage.definition.values, enter=enter) if isinstance(n, Load)]
    return found + [Load(load.buffer, ()) for load in outside]
