"""Launches in which each row of a stage has a thread, or a team of threads.

A row is what one result of a reduction depends on, or serves. So a softmax is one launch: each
team finds its row's maximum, then its sum, and then writes the row. With no reduction in sight, a
row is one element.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from schedules.features import Features
from schedules.gpu import loops
from schedules.gpu.costs import BLOCK_THREADS, Candidate, Cycles, pass_over, widest_vector
from schedules.stages import StageInfo
from tedsl import te
from tedsl.errors import ScheduleError
from tedsl.ir import Var, dtypes
from tedsl.schedule.extraction import is_rectangular
from tedsl.target.cuda import SECTOR_BYTES, WARP

_TEAMS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_SHUFFLE = 30  # Cycles until its result.
_MOST_MEMBERS = 12
_MOST_RECOMPUTED = 2  # Stages of a whole row, which each reader computes for itself.
_SHORT = 4  # Turns, which are unrolled so that their loads are under way together.


@dataclass
class Group:
    """A stage, and the producers of which each of its rows needs one element."""

    host: Features
    rows: list[Var]
    members: list[Features] = field(default_factory=list)
    recomputed: list[StageInfo] = field(default_factory=list)

    @property
    def columns(self) -> list[Var]:
        return [var for var in own_axes(self.host) if var not in self.rows]

    def inner(self, features: Features) -> list[Var]:
        """The loops of a member that a team shares out."""
        return features.steps or (self.columns if features is self.host else [])


def own_axes(features: Features) -> list[Var]:
    """In a step of a scan, time is not among them."""
    return features.axes[features.stage.in_scan :]


@dataclass(frozen=True)
class Teams:
    """How the rows, in this order, are dealt out. A team of one may take a `vector` of rows."""

    rows: Sequence[Var]
    size: int = 1
    vector: int = 1
    interleaved: int = 0
    """How many teams lie side by side, thread for thread, as a sum of columns needs."""

    @property
    def in_a_block(self) -> int:
        return self.interleaved or max(BLOCK_THREADS // self.size, 1)


def candidates(
    s: te.Schedule, host: Features, features_of: Callable[[StageInfo], Features]
) -> Iterator[Candidate]:
    for group in filter(None, (Group(host, own_axes(host)), _with_reductions(host, features_of))):
        stages = [x.stage for x in (host, *group.members)] + group.recomputed
        for teams in _teams(group):
            kind = "threads" if teams.size == 1 else "columns" if teams.interleaved else "rows"
            yield Candidate(kind, _cost(group, teams), stages, partial(_apply, s, group, teams))


def _teams(group: Group) -> Iterator[Teams]:
    host = group.host
    shared = [x for x in (host, *group.members) if x.long(group.inner(x))]
    longest = max((_length(x, group.inner(x)) for x in shared), default=1)
    sizes = [size for size in _TEAMS if size <= longest]
    yield from (Teams(group.rows, size) for size in sizes)
    for last in host.long(group.rows)[::-1][: 3 if shared else 1]:
        rows = sorted(group.rows, key=lambda var: var is last)
        for width in (WARP, SECTOR_BYTES // max(dtypes.itemsize(host.dtype), 2)):
            yield from (
                Teams(rows, size, 1, width) for size in sizes if WARP // width <= size <= WARP
            )
        if not group.members and (vector := widest_vector(host, last)) > 1:
            yield Teams(rows, vector=vector)
        yield Teams(rows)
    if not host.long(group.rows):
        yield Teams(group.rows)


def _with_reductions(host: Features, features_of: Callable[[StageInfo], Features]) -> Group | None:
    """`roles` tells, for each stage of the group, which axes of the host its own follow."""
    roles = {host.stage: {var: var for var in own_axes(host)}}
    group, pending = Group(host, []), list(host.stage.producers)
    for stage in pending:
        if stage in roles or len(roles) > _MOST_MEMBERS or not stage.is_movable:
            continue
        if stage.in_scan or host.stage.in_scan or not all(x in roles for x in stage.readers):
            continue
        features, role = features_of(stage), _role(stage, roles)
        rows = [var for var in host.axes if var in role.values()]
        is_one = role.keys() >= set(features.long(features.axes)) and len(rows) == len(role)
        if is_one and group.members and rows == group.rows and not features.ragged:
            group.members.append(features)
        elif is_one and not group.members and _leads_to_a_sum(stage) and not features.ragged:
            group.rows, group.members = rows, [features]
        elif not stage.formula.reductions and len(group.recomputed) < _MOST_RECOMPUTED:
            if _is_rearranged(stage):
                continue
            group.recomputed.append(stage)
        else:
            continue
        roles[stage] = role
        pending += stage.producers
    is_product = host.steps and host.long(group.columns)
    return group if any(x.steps for x in group.members) and not is_product else None


def _leads_to_a_sum(stage: StageInfo) -> bool:
    """Whether it is a reduction, or only finishes some, as a mean does."""
    return bool(stage.reduce) or any(
        x.reduce and x.elements == stage.elements for x in stage.producers
    )


def _role(stage: StageInfo, roles: dict[StageInfo, dict[Var, Var]]) -> dict[Var, Var]:
    """The axes of a stage at which all its readers read it at one axis of the host."""
    reads = [(x, roles[r]) for r in stage.readers for x in r.loads if x.buffer in stage.buffers]
    found = {}
    for n, axis in enumerate(stage.axes):
        indices = {role.get(load.indices[n]) for load, role in reads}  # type: ignore[call-overload]
        if len(indices) == 1 and (var := indices.pop()):
            found[axis.span.var] = var
    return found


def _is_rearranged(stage: StageInfo) -> bool:
    """Whether a reader takes its elements otherwise than one for each of its own."""
    reads = [(x, r) for r in stage.readers for x in r.loads if x.buffer in stage.buffers]
    once = all(r.repeats(r.spans) <= stage.elements for _, r in reads)
    return not once or len(reads) > len(stage.readers)


def _length(features: Features, variables: Sequence[Var]) -> int:
    return math.prod(features.extents[var] for var in variables)


def _shared_loops(features: Features, inner: Sequence[Var]) -> list[Var]:
    """Those that a team's threads run through as one, with the nearest in memory last."""
    if not is_rectangular(features.stage.spans[var] for var in inner):
        return list(inner[-1:])
    operands = features.operands if features.steps else features.writes
    return sorted(inner, key=lambda var: -sum(abs(x.stride(var) or 0) for x in operands))


def _team_vector(features: Features, line: Sequence[Var], teams: Teams) -> int:
    vector = 1 if teams.interleaved else widest_vector(features, line[-1])
    return vector if _length(features, line) >= teams.size * vector else 1


def _cost(group: Group, teams: Teams) -> float:
    host, work, size = group.host, Cycles(), teams.size
    count = max(math.ceil(_length(host, teams.rows) / teams.vector), 1)
    warps = math.ceil(count * size / WARP)
    for features in (host, *group.members):
        inner, vector = group.inner(features), teams.vector
        order = teams.rows if features is host else features.axes
        lanes, taken = [(var, features.extents[var]) for var in reversed(order)], 1
        if size > 1 and features.long(inner):
            line = _shared_loops(features, inner)
            vector = _team_vector(features, line, teams)
            taken = covered = size * vector
            own = []
            for var in reversed(line):
                own.append((var, min(features.extents[var], covered)))
                covered = math.ceil(covered / features.extents[var])
            lanes = [(lanes[0][0], teams.interleaved), *own] if teams.interleaved else own + lanes
        turns = max(math.ceil(_length(features, inner) / taken), 1)
        work = work.plus(pass_over(features, lanes, vector, warps, turns))
        if size > 1 and features.steps:
            lanes_each = 1 if teams.interleaved else min(size, WARP)
            shuffles, parts = math.log2(lanes_each), (8 + size // lanes_each) * (size > lanes_each)
            work = work.plus(
                Cycles(warps * (2 * shuffles + parts), _SHUFFLE * shuffles + 4 * parts)
            )
    return work.cycles(math.ceil(count / teams.in_a_block), min(count, teams.in_a_block) * size)


def _apply(s: te.Schedule, group: Group, teams: Teams) -> list[StageInfo]:
    host, stage = group.host, s[group.host.stage.tensor]
    for each in group.recomputed:
        s[each.tensor].compute_inline()
    outer = loops.axes_of(stage, teams.rows)
    inner = loops.axes_of(stage, [*group.columns, *host.steps])
    if teams.vector > 1:
        outer[-1], lanes = stage.vectorize(outer[-1], teams.vector)
        inner.insert(0 if host.ragged else len(inner), lanes)
    loops.arrange(stage, [*outer, *inner])
    between, within = loops.THREAD_ROWS, loops.THREADS
    if teams.size == 1 or teams.interleaved:
        between, within = within, between
    site, placed = loops.spread(stage, outer, teams.in_a_block, between), [host]
    for member in group.members:
        with suppress(ScheduleError):  # A reader may need it further out, as for its bounds.
            s[member.stage.tensor].compute_at(stage, site)
            placed.append(member)
    for features in placed if teams.size > 1 else ():
        if features.long(group.inner(features)):
            line, face = _shared_loops(features, group.inner(features)), s[features.stage.tensor]
            vector, axes = _team_vector(features, line, teams), loops.axes_of(face, line)
            loops.arrange(face, axes)
            turns = loops.take_turns(face, axes, teams.size, vector, within)
            if features.static.issuperset(line):
                if 1 < _length(features, line) / teams.size / vector <= _SHORT:
                    face.unroll(turns)
    return [features.stage for features in placed] + group.recomputed
