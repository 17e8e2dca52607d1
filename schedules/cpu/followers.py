"""Stages that take the loops of another: the tail of a product, and siblings that share a pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from schedules.arithmetic import Tile, arithmetic_cycles
from schedules.cpu import blocking
from schedules.cpu.candidates import Candidate
from schedules.features import Features
from schedules.nests import LoopNest
from schedules.stages import StageInfo
from tedsl.analysis import Box
from tedsl.ir import Load, Var, dtypes, substitute

Roles = dict[Var, Var]
"""For each loop of a follower, the leader's."""

_LIGHT_TAIL, _HEAVY_TAIL = 4, 40  # Operations.
_WORTH_A_TAIL = 1.04
_AS_GOOD = 1.25


def tiled(ranking: Sequence[Candidate]) -> Candidate | None:
    """The best candidate whose tiles a tail could finish, if that makes up for what it loses."""
    close = (x for x in ranking if x.cycles <= _WORTH_A_TAIL * ranking[0].cycles)
    plain = (x for x in close if not x.packing.copies and not x.tile.wrapping)
    return next((x for x in plain if x.order is blocking.blocked), None)


def tail_roles(tail: Features, product: Features, candidate: Candidate) -> Roles | None:
    """The roles, if a stage just finishes the tiles of a product. Adding up parts counts too."""
    stage, source = tail.stage, product.stage
    reads = {load.indices for load in stage.loads if load.buffer in source.buffers}
    if candidate.tile.axis not in product.axes:
        return None
    if not (source.is_movable and stage.is_compute and source.readers == [stage]):
        return None
    if len(reads) != 1 or tail.cases or len(product.axes) > len(source.axes) or stage.in_scan:
        return None
    pairs = [(i, x.span.var) for i, x in zip(*reads, source.axes, strict=True) if i.variables]
    roles = {i: axis for i, axis in pairs if isinstance(i, Var) and i in stage.spans}
    if len(roles) < len(pairs) or stage.elements * tail.depth != source.elements:
        return None
    own = {role: var for var, role in roles.items()}
    if not own.keys() >= set(product.long_axes) or len(tail.axes) > len(stage.axes):
        return None
    lanes = own[(candidate.tile.interleaved or (candidate.tile.axis,))[-1]]
    operands = blocking.sides(product, candidate.tile)
    summed = [roles.get(var) for var in tail.steps]
    assert operands
    if not all(
        x and not operands.is_row_like(x) and not operands.is_column_like(x) for x in summed
    ):
        return None
    return roles if all(write.stride(lanes) == 1 for write in tail.writes) else None


def leader_box(box: Box, roles: Roles, leader: StageInfo) -> Box:
    return {**leader.box, **{role: box[var] for var, role in roles.items()}}


def tail_nest(
    tail: Features, box: Box, roles: Roles, product: Features, candidate: Candidate
) -> LoopNest:
    """The product's loops from tile to tile, with those of one tile inside."""
    candidate = replace(candidate, tile=replace(candidate.tile, dot=None))
    nest = candidate.unordered(product, leader_box(box, roles, product.stage))
    # With a symbolic size, a tail is compiled once more for each kind of edge.
    most = _HEAVY_TAIL if tail.static.issuperset(tail.axes) else _LIGHT_TAIL
    operations = tail.stage.formula.operations
    weight = sum(max(1, tail.target.costs.throughput(x.name, x.dtype)) for x in operations)
    blocking.blocked(nest, [roles[var] for var in tail.steps], is_tail=True, unroll=weight <= most)
    return nest


def sibling_roles(
    features: Features, own: Candidate, group: Sequence[tuple[Features, Roles]], nest: LoopNest
) -> Roles | None:
    """The roles, if a stage gains from sharing one pass over memory with a group of others.

    `nest` has the loops of the first of those.
    """
    stage, leader = features.stage, nest.features.stage
    alike = (len(stage.axes), _extents(stage)) == (len(leader.axes), _extents(leader))
    if (
        not alike
        or features.divisions
        or nest.features.divisions
        or not nest.inner_site
        or nest.tile.dot
    ):
        return None
    if nest.tile.wrapping:
        return None
    roles = dict(zip(stage.spans, leader.spans, strict=True))
    here = {substitute(x, roles) for x in _streams(features)}
    theirs = {substitute(x, others) for each, others in group for x in _streams(each)}
    if here.isdisjoint(theirs) or any(x.buffer in stage.buffers for x in theirs - here):
        return None
    tile = _renamed(nest.tile, {role: var for var, role in roles.items()})
    line = [*tile.merged, tile.axis] if tile.axis else []
    if not all(map(features.is_flat, line, line[1:])) or not features.cases <= tile.factors.keys():
        return None
    reads = list(features.reads.values())
    cycles = [arithmetic_cycles(features, x, features.extents, reads) for x in (tile, own.tile)]
    return roles if cycles[0] <= _AS_GOOD * cycles[1] else None


def _extents(stage: StageInfo) -> list[object]:
    return [(span.start, span.stop) for span in stage.spans.values()]


def _streams(features: Features) -> list[Load]:
    """Its reads and writes of tensors that would not stay in L1 from one pass to the next."""
    stage, found = features.stage, []
    for load in (*stage.loads, *(write.target for write in stage.definition.writes)):
        size = dtypes.itemsize(load.dtype) * stage.repeats(stage.formula.loops_of(load))
        if size > features.target.l1_bytes or any(x.variables for x in load.buffer.shape):
            found.append(load)
    return found


def _renamed(tile: Tile, names: Mapping[Var, Var]) -> Tile:
    return replace(
        tile,
        axis=tile.axis and names[tile.axis],
        unrolled=tuple((names[var], n) for var, n in tile.unrolled),
        merged=tuple(names[var] for var in tile.merged),
        interleaved=tuple(names[var] for var in tile.interleaved),
    )
