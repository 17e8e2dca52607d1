"""The cost model's second half: the cycles spent moving lines between the caches."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from tedsl.analysis import Access
from tedsl.ir import Buffer, Var
from tedsl.ir.stmt import CACHE_LINE
from tedsl.target import Target

_OVERLAP = 0.3  # Of arithmetic and traffic, this share of the lesser is not hidden by the greater.
_WAYS = 8  # Lines that lie a multiple of this share of a cache apart compete for one set.
_FULL = 0.75  # Of a cache, what counts as filled if every way of some sets is.
_TRACKED_RUNS = 32  # A hardware prefetcher follows about so many at once.


class _Term(NamedTuple):
    """One loop's share in the addresses of a stream."""

    pitch: float
    """In bytes."""
    var: Var | None
    rate: float
    """How many different places each value of `var` adds."""
    most: float


class _Footprint(NamedTuple):
    runs: float
    length: float
    """The bytes of each run."""
    pitch: float
    """How far apart the nearest runs lie."""

    @property
    def lines(self) -> float:
        return self.runs * math.ceil(self.length / CACHE_LINE)

    def room(self, cache_bytes: int) -> float:
        """The bytes of a cache that it fills, or keeps others out of."""
        crowding = math.gcd(int(self.pitch), cache_bytes // _WAYS) if self.runs > 1 else 0
        return self.runs * max(self.length, CACHE_LINE, crowding)


class Stream:
    """Accesses to one buffer that move together, as the taps of a stencil do."""

    def __init__(self, accesses: Sequence[Access], home: float, weight: int) -> None:
        """`home` is the size of the storage that the lines come from. A store has weight 2."""
        first = accesses[0]
        self.variables, self.home, self.weight = first.variables, home, weight
        self.itemsize, self.size = first.itemsize, first.itemsize * math.prod(first.shape)
        terms = []
        for n, (index, size) in enumerate(zip(first.indices, first.shape, strict=True)):
            pitch, most = first.pitches[n] * first.itemsize, min(size, index.period)
            for var, slope in index.slopes.items():
                terms.append(_Term(pitch * max(1, abs(slope)), var, min(1, abs(slope)), most))
            terms += [_Term(max(pitch, CACHE_LINE), var, 1, size) for var in index.irregular]
            if len(taps := {access.indices[n].value for access in accesses}) > 1:
                gap = (max(taps) - min(taps)) / (len(taps) - 1)
                terms.append(_Term(pitch * gap, None, 0, len(taps)))
        self._terms = sorted(terms, key=lambda term: term.pitch)

    def footprint(self, counts: Mapping[Var, float]) -> _Footprint:
        """What it touches while each variable takes so many values."""
        length, outer, nearest, pitch, row = float(self.itemsize), 1.0, 0.0, 0.0, 1.0
        for term in self._terms:
            values = counts.get(term.var, 1) * term.rate if term.var else term.most
            if (count := min(values, term.most)) <= 1:
                continue
            if not nearest and term.pitch <= max(length, CACHE_LINE):
                length += term.pitch * (count - 1)
            elif term.pitch <= pitch * row:
                row += term.pitch / pitch * (count - 1)
            else:
                outer, nearest, pitch, row = outer * row, nearest or term.pitch, term.pitch, count
        length = min(length, self.size)
        return _Footprint(
            min(outer * row, max(1, self.size / max(length, CACHE_LINE))), length, nearest
        )


def streams_of(
    reads: Iterable[Access], writes: Iterable[Access], homes: Mapping[Buffer, float]
) -> list[Stream]:
    """`homes` has the size of the storage of each buffer that is not kept whole."""
    groups: dict[tuple[object, ...], list[Access]] = defaultdict(list)
    written = list(writes)
    for access in (*written, *reads):
        motion = (frozenset(index.slopes.items()) | index.irregular for index in access.indices)
        groups[access.buffer, *motion].append(access)
    return [
        Stream(
            group,
            homes.get(group[0].buffer, group[0].itemsize * math.prod(group[0].shape)),
            2 if group[0] in written else 1,
        )
        for group in groups.values()
    ]


def capacities(target: Target) -> tuple[float, float, float]:
    """What each cache holds of one loop's data. The last is shared with other cores."""
    return target.l1_bytes * 0.9, target.l2_bytes * 0.75, target.l3_bytes * 0.5


def pass_cycles(size: float, home: float, target: Target) -> float:
    """The cycles to read so many bytes in order, from storage of the size `home`."""
    levels = zip(capacities(target), target.costs.line, strict=True)
    return size / CACHE_LINE * sum(cycles for room, cycles in levels if 2 * home > room)


def traffic_cycles(
    streams: Sequence[Stream], loops: Sequence[tuple[Var, float]], target: Target
) -> float:
    """The cycles of cache misses in these loops, given outermost first with their extents.

    A cache keeps what one iteration of a loop touches if that fits, so each line that the whole
    loop touches is fetched once. Further out, everything is fetched again in each iteration.
    """
    counts: dict[Var, float] = {}
    footprints = [[stream.footprint(counts) for stream in streams]]
    repeats = [math.prod(extent for _, extent in loops)]
    for var, extent in reversed(loops):
        if extent > 1:
            counts[var] = counts.get(var, 1) * extent
            pairs = zip(streams, footprints[-1], strict=True)
            footprints.append(
                [x.footprint(counts) if var in x.variables else at for x, at in pairs]
            )
            repeats.append(repeats[-1] / extent)
    filled = [CACHE_LINE * sum(x.lines for x in level) for level in footprints]
    runs = [_run_length(levels) for levels in zip(*footprints, strict=True)]

    cycles, costs = 0.0, target.costs
    # The last cache hashes its addresses, so no stride crowds it.
    sizes = target.l1_bytes, target.l2_bytes, _WAYS * CACHE_LINE
    for capacity, size, line, jump in zip(
        capacities(target), sizes, costs.line, costs.jump, strict=True
    ):
        rooms = (
            max([n, *(x.room(size) * _FULL for x in level)])
            for n, level in zip(filled, footprints, strict=True)
        )
        depth = next((n for n, room in enumerate(rooms) if room > capacity), len(filled) - 1)
        for n, stream in enumerate(streams):
            lines = footprints[depth][n].lines * repeats[depth]
            if 2 * stream.home <= capacity:
                lines = max(0, lines - footprints[-1][n].lines)
            # Nothing fetches ahead the lines that are thrown out before they are used up.
            run = runs[n] if footprints[depth][n].length >= CACHE_LINE else 1
            cycles += lines * (stream.weight * line + jump / run)
    return cycles


def _run_length(levels: Sequence[_Footprint]) -> float:
    """How many lines a stream takes for each jump, given its footprints from the inside out.

    A prefetcher follows a run while there are few others beside it. Among a few more, the
    neighbours of a line still come cheaply.
    """
    followed = (x.length for x in takewhile(lambda x: x.runs <= _TRACKED_RUNS, levels))
    recent = (x.length for x in takewhile(lambda x: x.runs <= 4 * _TRACKED_RUNS, levels))
    return max(CACHE_LINE, *followed, min(4 * CACHE_LINE, max(recent, default=0))) / CACHE_LINE


def overlapped(arithmetic: float, traffic: float) -> float:
    """The cycles of a loop nest, from those of the two halves of the model."""
    return max(arithmetic, traffic) + _OVERLAP * min(arithmetic, traffic)
