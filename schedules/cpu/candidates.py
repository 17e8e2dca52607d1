"""Listing the ways to run one stage, and ranking them by the cost model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from schedules.arithmetic import Tile, arithmetic_cycles
from schedules.cpu import blocking, orders, packing, recurrences, tiles
from schedules.cpu.orders import Order
from schedules.cpu.packing import NO_COPIES, Operand, Packing
from schedules.features import Features
from schedules.nests import LoopNest
from schedules.traffic import overlapped, streams_of, traffic_cycles
from tedsl import te
from tedsl.analysis import Access, Box
from tedsl.ir import Buffer, Var, dtypes

_TILES_OF_A_KIND = 2  # Only the best by their arithmetic are given an order and its traffic.
_FETCHED_AHEAD = 0.98  # What is left of a blocked product's time, as its panels are prefetched.
_SIDE_BY_SIDE = 1.15  # Rows that share nothing stream more slowly together than in turn.
_LARGEST_SQUARE = 16  # LLVM takes a second for the shuffles of a larger one.
_CLOSE = 1.2  # If its arithmetic alone takes this much longer than the best, it is costed no more.


@dataclass(frozen=True)
class Candidate:
    """One way to run a stage, and the cycles that all of it then takes."""

    tile: Tile
    order: Order
    packing: Packing = NO_COPIES
    staged: Operand | None = None
    """An operand that comes through a square of registers, where its rows become columns."""
    carried: tuple[Var, ...] = ()
    cycles: float = math.inf

    def unordered(self, features: Features, box: Box, is_one_tile: bool = False) -> LoopNest:
        """Its loops over a box of the stage, to which the tile is cut down."""
        extents, tile = features.extents_in(box), self.tile
        known = {
            v: n for v, n in extents.items() if v in features.static or n < features.extents[v]
        }
        unrolled = tuple(
            (var, tiles.evened(n, extents[var]) if extents[var] < features.extents[var] else n)
            for var, n in tile.unrolled
        )
        if tile.wrapping and any(extents[var] < features.extents[var] for var in tile.wrapping):
            tile = replace(tile, wrapping=None)
        width = tile.width
        if tile.axis and not tile.merged and not tile.dot:
            width = min(width, known.get(tile.axis, width))
        return LoopNest(features, box, replace(tile, width=width, unrolled=unrolled), is_one_tile)

    def nest(self, features: Features, box: Box) -> LoopNest:
        """The same, in their order."""
        nest = self.unordered(features, box)
        is_moot = self.order is blocking.blocked and not blocking.sides(features, nest.tile)
        (orders.along_rows if is_moot else self.order)(nest)
        return nest


def cycles_of(
    nest: LoopNest,
    reads: Sequence[Access],
    homes: Mapping[Buffer, float],
    carried: Sequence[Var] = (),
    arithmetic: float | None = None,
) -> float:
    """The cycles of a nest. `homes` has the bytes of storage for each buffer not kept whole."""
    features = nest.features
    if arithmetic is None:
        arithmetic = arithmetic_cycles(
            features, nest.tile, nest.extents, reads, features.staged, carried
        )
    streams = streams_of(reads, features.writes, homes)
    traffic = traffic_cycles(
        streams, [*nest.counts(nest.loops), *features.nested.items()], features.target
    )
    rows = nest.tile.factors.keys() & features.axes
    if features.steps and rows and all(rows <= x.variables for x in features.operands):
        traffic *= _SIDE_BY_SIDE
    return overlapped(arithmetic, traffic)


def near_homes(features: Features, reads: Sequence[Access]) -> dict[Buffer, float]:
    """What can be computed inside the stage's loops is taken to be waiting in L2."""
    stage = features.stage
    scratch = {b for producer in stage.producers if producer.is_movable for b in producer.buffers}
    near = [x for x in reads if x.buffer in scratch or (not x.buffer.shape and x.shape)]
    return {x.buffer: min(x.itemsize * math.prod(x.shape), features.target.l1_bytes) for x in near}


def ranked(s: te.Schedule, features: Features) -> list[Candidate]:
    """The candidates of a stage, fastest first. The loops as they are written are among them."""
    stage, best, costed = features.stage, math.inf, []
    listed = list(_computed(features) if stage.is_compute else _ordered(s, features))
    copies = {each: each.cycles(features) for each in {x.packing for _, x in listed}}
    for arithmetic, first in sorted(listed, key=lambda pair: pair[0] + copies[pair[1].packing]):
        copying = copies[first.packing]
        if arithmetic + copying > _CLOSE * best and first.tile != Tile():
            costed.append(replace(next(_with_orders(features, first)), cycles=arithmetic + copying))
            continue
        reads = first.packing.reads(features, first.tile)
        homes = near_homes(features, reads)
        for candidate in _with_orders(features, first):
            cycles = copying + cycles_of(
                candidate.nest(features, stage.box), reads, homes, (), arithmetic
            )
            cycles *= _FETCHED_AHEAD if candidate.order is blocking.blocked else 1
            costed.append(replace(candidate, cycles=cycles))
            best = min(best, cycles)
    return sorted(costed, key=lambda candidate: candidate.cycles)


def _with_orders(features: Features, candidate: Candidate) -> Iterator[Candidate]:
    if not features.stage.is_compute or candidate.staged:
        yield candidate
        return
    if blocking.sides(features, candidate.tile):
        yield replace(candidate, order=blocking.blocked)
        if candidate.packing.copies:
            return
    yield from (
        replace(candidate, order=order) for order in orders.orders(features, candidate.tile)
    )


def _computed(features: Features) -> Iterator[tuple[float, Candidate]]:
    """For each axis and way of packing, the tiles with the least arithmetic."""
    plain, extents = list(features.reads.values()), features.extents

    def best(
        found: Iterator[Tile], reads: Sequence[Access], copies: Packing = NO_COPIES
    ) -> list[tuple[float, Tile]]:
        cost = partial(
            arithmetic_cycles, features, extents=extents, reads=reads, spared=copies.spared
        )
        listed = (
            x for tile in dict.fromkeys(found) for x in (tile, *tiles.wrapped(features, tile))
        )
        costed = [(cost(x), x) for x in listed]
        kinds: dict[object, list[tuple[float, Tile]]] = {}
        for pair in sorted(costed, key=lambda pair: pair[0]):
            tile = pair[1]
            rows = frozenset(features.axes).intersection(tile.factors)
            kinds.setdefault((tile.in_memory, rows, tile.wrapping, tile == Tile()), []).append(pair)
        return [pair for kind in kinds.values() for pair in kind[:_TILES_OF_A_KIND]]

    for cycles, tile in best(tiles.scalar_tiles(features), plain):
        yield cycles, Candidate(tile, orders.along_rows)
    operands = packing.operands(features, True) if features.long(features.steps) else []
    for axis in tiles.lane_axes(features):
        for each in packing.packings(features, axis, operands) if operands else [NO_COPIES]:
            reads = each.reads(features, Tile())
            found = tiles.vector_tiles(features, axis, reads, not each.copies)
            if each.copies:
                found = (x for x in found if not (x.merged or x.interleaved or x.in_memory))
            for cycles, tile in best(found, reads, each):
                yield cycles, Candidate(tile, orders.along_rows, each)
        yield from _through_registers(features, axis)
        for each in packing.dot_packings(features, axis) if features.dot_step else ():
            reads = each.reads(features, Tile())
            for cycles, tile in best(tiles.dot_tiles(features, axis, reads), reads):
                yield cycles, Candidate(tile, orders.along_rows, each)


def _through_registers(features: Features, axis: Var) -> Iterator[tuple[float, Candidate]]:
    """A transposed operand is loaded as the rows of a square, whose columns are shuffled out."""
    across, lanes = orders.crossing_axis(features, axis), features.target.lanes(features.dtype)
    lanes = min(lanes, _LARGEST_SQUARE)
    if across is None or features.cases or features.stage.in_scan:
        return
    tile, size = Tile(axis, lanes, ((across, lanes),)), dtypes.itemsize(features.dtype)

    def crosses(access: Access) -> bool:
        return access.stride(across) == 1 and abs(access.stride(axis) or 0) > 1

    # A formula of transposed operands alone is worked out first, so that only its result turns.
    for operand in (*packing.operands(features, True), *packing.operands(features, False)):
        moving = [x for x in map(features.reads.get, operand.covers) if x and across in x.variables]
        if moving and all(map(crosses, moving)) and dtypes.itemsize(operand.value.dtype) == size:
            reads = [x for x in features.reads.values() if x not in moving[1:]]
            cycles = arithmetic_cycles(features, tile, features.extents, reads, moving[0])
            yield cycles, Candidate(tile, orders.in_squares, staged=operand)
            return


def _ordered(s: te.Schedule, features: Features) -> Iterator[tuple[float, Candidate]]:
    free = {axis.span.var for axis in s.dependences(features.stage.tensor).free}
    is_chain = features.stage.definition.kind != "scatter"
    carried = tuple(var for var in features.long_axes if var not in free and is_chain)
    reads = list(features.reads.values())
    for tile, order in recurrences.ordered_plans(features, free):
        cycles = arithmetic_cycles(features, tile, features.extents, reads, carried=carried)
        yield cycles, Candidate(tile, order, carried=carried)
