"""The cost model's first half: the cycles that a core spends on a tile, if all is in L1."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from schedules.features import Features
from tedsl.analysis import Access
from tedsl.ir import Var, dtypes
from tedsl.target.base import SPARE_REGISTERS

_LOOP = 0.5  # Cycles of control in each iteration.
_CONTENTION = 0.15  # Ports do not quite work side by side.
_STALL = 0.3  # The share of one register's work that is lost while nothing else is in flight.
_WRITTEN_OUT = 16  # Steps of a reduction inside a formula. No chain holds up so few.
_UNKNOWN_ROWS = 1.15  # A symbolic size may well be a batch of 1, where a static one would do.
_UNKNOWN_LANES = 1.6  # Likewise, for lanes along one that is not the last.
_DISTANT_ROWS = 1.02  # Rows along the last axis that is left have the nearest addresses.
_BY_LANE = 1.4  # Shuffles to put one lane into a vector, or to take it out.
_SLACK = 1.25  # Chains that only just fill the pipelines leave gaps in them.
_RIM_TILES = 6  # What the masked loads at both borders of a symbolic axis add, in whole tiles.
_CODE_SIZE = 1 / 4000  # What a cycle's worth of instructions counts for, as a share of the time.


@dataclass(frozen=True)
class Tile:
    """What one iteration of a stage's innermost plain loop does."""

    axis: Var | None = None
    """The axis of the lanes, or None for scalar code."""
    width: int = 1
    unrolled: tuple[tuple[Var, int], ...] = ()
    merged: tuple[Var, ...] = ()
    """The axes just before `axis`, which make one longer axis with it."""
    interleaved: tuple[Var, ...] = ()
    """The short axes after it, of which the lanes hold every value for each one of `axis`."""
    in_memory: bool = False
    """Whether the sums of a whole row wait in L1, and not those of the tile in registers."""
    dot: Var | None = None
    """The step of the reduction that a dot product instruction takes whole, within each lane."""
    wrapping: tuple[Var, Var] | None = None
    """An axis, and after it the unrolled one, whose rows go on from one value of it to the next."""

    @cached_property
    def factors(self) -> dict[Var, int]:
        return dict(self.unrolled)

    @cached_property
    def sides(self) -> dict[Var, int]:
        """Its length along each axis, that of the lanes too."""
        return self.factors | ({self.axis: self.width} if self.axis else {})

    @cached_property
    def lane_axes(self) -> frozenset[Var]:
        return frozenset(filter(None, (self.axis, *self.merged, *self.interleaved)))


@dataclass
class _Ports:
    """Cycles on each kind of port."""

    alu: float = 0
    loads: float = 0
    stores: float = 0

    @property
    def total(self) -> float:
        return self.alu + self.loads + self.stores

    @property
    def cycles(self) -> float:
        busiest = max(self.alu, self.loads, self.stores)
        return busiest + _CONTENTION * (self.total - busiest)


@dataclass
class _Body:
    """The instructions of one tile: those of each step of its reduction, and those around them."""

    features: Features
    tile: Tile
    lanes: int
    step: _Ports = field(default_factory=_Ports)
    once: _Ports = field(default_factory=_Ports)

    def registers(self, itemsize: int) -> int:
        return -(-self.lanes * itemsize // self.features.target.vector_bytes)

    def copies(self, loops: frozenset[Var]) -> int:
        """How often the tile repeats what depends on these loops."""
        factors, nested, count = self.tile.factors, self.features.nested, 1
        for var in loops:
            count *= factors.get(var) or nested.get(var, 1)
        return count

    def ports(self, loops: frozenset[Var]) -> _Ports:
        """Where what depends on these loops is done: it is lifted out of those that it can be."""
        inner = self.features.steps or self.tile.lane_axes
        return self.once if inner and loops.isdisjoint(inner) else self.step

    def add_arithmetic(self, spared: Sequence[frozenset[Var]]) -> None:
        features, costs = self.features, self.features.target.costs
        if self.tile.dot and features.dot:
            sums = self.lanes // features.dot.lanes * self.copies(frozenset(features.axes))
            sums *= self.copies(frozenset(features.steps))
            self.step.alu += sums * features.dot.instructions * costs.dot_instruction
        for (loops, itemsize), cycles in features.arithmetic.items():
            if any(loops <= each for each in spared):
                continue
            if self.tile.dot in loops and loops.issuperset(features.long_axes):
                continue
            count = 1 if loops.isdisjoint(self.tile.lane_axes) else self.registers(itemsize)
            self.ports(loops).alu += cycles * count * self.copies(loops)

    def add_access(self, access: Access, is_store: bool, is_staged: bool = False) -> None:
        costs, ports = self.features.target.costs, self.ports(access.variables)
        moves, shuffles = self._moves(access, is_store, is_staged)
        count = self.copies(access.variables)
        ports.alu += shuffles * costs.shuffle * count
        if is_store:
            ports.stores += moves * costs.store * count
        else:
            ports.loads += moves * costs.load * count

    def _moves(self, access: Access, is_store: bool, is_staged: bool) -> tuple[float, float]:
        """How many loads or stores, and how many shuffles, move the lanes of one access."""
        tile, target = self.tile, self.features.target
        if tile.dot in access.variables:
            return self._dot_moves(access)
        if tile.axis is None or access.variables.isdisjoint(tile.lane_axes):
            return 1, 0
        registers = self.registers(access.itemsize)
        if is_staged:
            return registers, registers * math.log2(self.lanes)
        extents = {var: self.features.extents[var] for var in tile.interleaved}
        strides = [(access.stride(v), n) for v, n in (extents | {tile.axis: tile.width}).items()]
        wraps = any(tile.axis in x.slopes and x.period < self.lanes for x in access.indices)
        if wraps or any(stride is None for stride, _ in strides):
            cycles = self.lanes * target.costs.gathered_lane
            return (self.lanes, self.lanes) if is_store else (cycles / target.costs.load, 1)
        span = 1 + sum(abs(stride or 0) * (count - 1) for stride, count in strides)
        if span == self.lanes and (strides[0][0] or 0) > 0:
            return registers, 0
        density = -(-span // self.lanes)
        # A store with gaps is whole vectors only if unrolled copies of it fill them.
        fills = not is_store or self.copies(access.variables) % density == 0
        if (
            density <= target.costs.shuffled_stride
            and fills
            and 2 * density * registers <= self.lanes
        ):
            shared = min(density, self.copies(access.variables))
            return registers * density / shared, registers * density
        return self.lanes, self.lanes * _BY_LANE

    def _dot_moves(self, access: Access) -> tuple[float, float]:
        dot, axis, step = self.features.dot, self.tile.axis, self.tile.dot
        assert dot and axis and step
        count = self.lanes // dot.lanes if axis in access.variables else 1
        # Packed bits move by less than an element in each step.
        along, across = access.stride(step), access.stride(axis)
        if along in (0, 1) and across is not None and 0 <= across <= dot.depth:
            return count, count * (access.itemsize < dtypes.itemsize(dot.dtypes[0]))
        if across in (0, 1):
            return count * dot.depth, count * dot.depth * 1.5
        return self.lanes * dot.depth, self.lanes * dot.depth

    def add_sums(self) -> float:
        """Count what keeping a reduction's state takes. Return how many registers it fills."""
        features, tile = self.features, self.tile
        if not features.reduction:
            return 0
        costs, state = features.target.costs, features.reduction.state
        each = sum(self.registers(dtypes.itemsize(x.dtype)) if tile.axis else 1 for x in state)
        sums = each * self.copies(frozenset(features.axes))
        if tile.in_memory:
            self.step.loads += sums * costs.load
            self.step.stores += sums * costs.store
            self.once.stores += sums * costs.store
            return 0
        if tile.axis in features.steps:
            halvings = math.log2(min(self.lanes, features.target.lanes(state[0].dtype)))
            combine = costs.shuffle + features.chains[features.reduction] / 4
            self.once.alu += sums * (1 + halvings / each * len(state)) * combine
        return sums

    def spills(self, sums: float, reads: Sequence[Access]) -> float:
        """How many registers are missing."""
        tile, features = self.tile, self.features
        rows = [var for var in tile.factors if var in features.axes]
        vectors = [x for x in reads if not x.variables.isdisjoint(tile.lane_axes)]
        shared = [
            self.registers(4 if tile.dot else x.itemsize)
            * self.copies(x.variables - features.nested.keys())
            for x in vectors
            if self.ports(x.variables) is self.step and not x.variables.issuperset(rows)
        ]
        # If all operands are vectors, as in a tile of dot products, those of one side pass through.
        passing = max(shared) if len(shared) > 1 and tile.axis in features.steps else 0
        held = sum(shared) - passing if features.steps else 0
        held += features.dot.instructions - 1 if tile.dot and features.dot else 0
        return max(0, sums + held + SPARE_REGISTERS - features.target.vector_registers)


def arithmetic_cycles(
    features: Features,
    tile: Tile,
    extents: Mapping[Var, int],
    reads: Sequence[Access],
    staged: Access | None = None,
    carried: Sequence[Var] = (),
    spared: Sequence[frozenset[Var]] = (),
) -> float:
    """The cycles for a box with these extents, at one tile for each iteration.

    `staged` is a read that goes through a square of registers. Each iteration of the `carried`
    axes waits for the one before. What depends on no more than any `spared` loops is done already.
    """
    lanes = tile.width * math.prod(features.extents[var] for var in tile.interleaved)
    body = _Body(features, tile, lanes)
    body.add_arithmetic(spared)
    for access in reads:
        body.add_access(access, False, access is staged)
    for access in features.writes:
        body.add_access(access, True)
    sums = body.add_sums()
    width = body.registers(dtypes.itemsize(features.dtype)) * math.prod(tile.factors.values())
    busy = body.step.cycles + _LOOP + _STALL * body.step.alu / width + body.spills(sums, reads)

    counts = _tile_counts(features, tile, extents)
    steps = math.prod(counts[var][0] + bool(counts[var][1]) for var in features.steps)
    waiting = _latency(body, busy, steps)
    if carried:
        after = features.axes[features.axes.index(carried[-1]) + 1 :]
        apart = steps * math.prod(counts[var][0] + bool(counts[var][1]) for var in after)
        waiting = max(waiting, features.recurrence_chain / apart)
    step = max(busy, waiting)

    def tiles(variables: Sequence[Var]) -> float:
        # A part of a tile waits as long as a whole one.
        partial = (counts[var] for var in variables)
        return math.prod(n + (part and max(part + 0.1, waiting / step)) for n, part in partial)

    around = [var for var in features.axes if features.steps or var is not tile.axis]
    cycles = tiles([*features.axes, *features.steps]) * step + tiles(around) * (
        body.once.cycles + 1
    )
    if not features.static.issuperset(tile.factors):
        vectors = [x.variables for x in reads if tile.axis in x.variables]
        known = features.static.intersection(features.long_axes)
        cycles *= _UNKNOWN_ROWS if any(known - used for used in vectors) else 1
    if tile.axis in features.axes and tile.axis not in features.static:
        cycles *= 1 if features.writes[0].stride(tile.axis) == 1 else _UNKNOWN_LANES
    others = [var for var in features.long_axes if var not in tile.lane_axes]
    cycles *= _DISTANT_ROWS if tile.factors.keys() & others[:-1] else 1
    versions = 1 + bool(tile.axis and counts[tile.axis][1])
    return cycles * (1 + _CODE_SIZE * versions * (body.step.total + body.once.total))


def _latency(body: _Body, busy: float, steps: float) -> float:
    """The least time for one iteration that chains of dependent steps allow."""
    features, tile, waits = body.features, body.tile, 0.0
    lookahead = features.target.costs.lookahead
    for reduction in features.stage.formula.reductions:
        if reduction is features.reduction:
            repeats = 0 if tile.in_memory else body.copies(frozenset(features.steps))
            waits += (
                _SLACK * features.chains[reduction] * repeats / (1 + lookahead / (busy * steps))
            )
        elif (trips := body.copies(frozenset(x.var for x in reduction.ranges))) > _WRITTEN_OUT:
            # Unrolled copies of such a loop run one after the other.
            copies = body.copies(features.stage.formula.loops_of(reduction))
            waits += features.chains[reduction] * trips * copies / (1 + lookahead / busy)
    return waits


def _tile_counts(
    features: Features, tile: Tile, extents: Mapping[Var, int]
) -> dict[Var, tuple[float, float]]:
    """Along each axis, the number of whole tiles, and the share of one that the rest costs."""
    counts: dict[Var, tuple[float, float]] = {var: (n, 0) for var, n in extents.items()}
    for var, factor in tile.unrolled:
        counts[var] = extents[var] // factor, extents[var] % factor / factor
    if tile.wrapping:
        outer, row = tile.wrapping
        whole, rest = divmod(extents[outer] * extents[row], tile.factors[row])
        counts[outer], counts[row] = (1, 0), (whole, rest / tile.factors[row])
    counts.update(dict.fromkeys(filter(None, (*tile.merged, *tile.interleaved, tile.dot)), (1, 0)))
    if tile.axis:
        line = (tile.axis, *tile.merged)
        whole, rest = divmod(math.prod(extents[var] for var in line), tile.width)
        lanes = features.target.lanes(features.dtype)
        if all(var in features.static or extents[var] < features.extents[var] for var in line):
            pieces = -(-rest // lanes) + 0.5 * ((rest % lanes).bit_count() > 1)
            counts[tile.axis] = whole, min(1.2, pieces / -(-tile.width // lanes))
        else:
            rims = _RIM_TILES * (tile.axis in features.bordered)
            counts[tile.axis] = whole + rest / tile.width + rims, 0.75
    return counts
