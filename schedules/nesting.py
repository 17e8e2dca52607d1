"""A stage's loops with their estimated extents, and the places in them offered to producers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from schedules import estimates
from schedules.estimates import Interval
from schedules.structure import Work
from tedsl import te
from tedsl.ir import Var


@dataclass(frozen=True, eq=False)
class Loop:
    """A loop that came from the axis `origin`, or from several fused ones."""

    axis: te.Axis
    origin: Var
    extent: int
    static: bool
    even: bool = True
    """False if it ends in a partial tile of known size, which fusing would hide."""

    @property
    def is_long(self) -> bool:
        return self.extent > 1 or not self.static


def long_loops(loops: Sequence[Loop]) -> list[Loop]:
    return [loop for loop in loops if loop.is_long]


@dataclass(eq=False)
class Site:
    """A loop at which producers may be computed, and how much one iteration of it covers."""

    host: Work
    loop: Loop
    repeats: float
    """How many iterations there are in all."""
    boxes: dict[Work, dict[Var, Interval]] = field(default_factory=dict)
    guests: list[Work] = field(default_factory=list)


class Nest:
    """The loops of one stage, over a box of its axes, inside the sites of `path`."""

    def __init__(self, work: Work, path: Sequence[Site], hosts: bool) -> None:
        """`hosts` says that it has producers which may come to its sites."""
        self.hosts = hosts
        self.work, self.stage, self.path = work, work.stage, list(path)
        self.box = (
            box_at(path[-1], work) if path else {v: (0, n - 1) for v, n in work.extents.items()}
        )
        self.sites: list[Site] = []
        self.outer: list[Loop] = []
        """The outermost loops, if they may be parallel."""
        self.rounds = work.extents[work.axes[0].span.var] if work.scan else 1
        """How often those loops run, and so how often threads would meet."""
        self.blocks: Loop | None = None
        """For a contraction, the last loop from one block of its column operands to the next."""
        self.rows: Loop | None = None
        """For a contraction, the loop from one row of tiles to the next, within a block."""
        self.steps: Loop | None = None
        """For a contraction, the innermost loop of the reduction."""
        self.bands: Loop | None = None
        """For a reduction that reads a few rows side by side, the loop from these to the next."""
        self.prefetching: set[Loop] = set()
        """The loops that fetch for a later iteration, which fusing would bring much too close."""
        self.vectors: tuple[Loop, Loop] | None = None
        """For a pass along memory, the loop from vector to vector, and that over the lanes."""
        self.axes = [self._loop(axis) for axis in work.axes]
        self.reduce = [self._loop(axis) for axis in work.reduce]

    def _loop(self, axis: te.Axis) -> Loop:
        var = axis.span.var
        extent = estimates.volume([self.box[var]])
        return Loop(axis, var, extent, self.work.is_static(var) or extent < self.work.extents[var])

    def split(self, loop: Loop, factor: int) -> tuple[Loop, Loop]:
        factor = min(factor, loop.extent) if loop.static else factor
        outer, inner = self.stage.split(loop.axis, factor)
        count = -(-loop.extent // factor)
        even = loop.even and (not loop.static or loop.extent % factor == 0)
        return Loop(outer, loop.origin, count, loop.static, even), Loop(
            inner, loop.origin, factor, True, loop.even
        )

    def fuse(self, loops: Sequence[Loop]) -> Loop:
        if len(loops) == 1:
            return loops[0]
        fused = self.stage.fuse(*(loop.axis for loop in loops))
        extent = math.prod(loop.extent for loop in loops)
        return Loop(fused, loops[-1].origin, extent, all(loop.static for loop in loops))

    def merged(self, loops: list[Loop]) -> tuple[list[Loop], Loop]:
        """The other loops, and the last one fused with as many before it as are flat with it."""
        long, count = long_loops(loops) or loops[-1:], 1
        while count < len(long):
            outer, inner = long[-count - 1].origin, long[-count].origin
            if long[-count].extent < self.work.extents[inner] or not self.work.is_flat(
                outer, inner
            ):
                break
            count += 1
        first, last = loops.index(long[-count]), loops.index(long[-1])
        return loops[:first] + loops[last + 1 :], self.fuse(loops[first : last + 1])

    def by_divisors(self, loops: list[Loop]) -> tuple[list[Loop], list[Loop]]:
        """Split each loop whose axis is divided in an index, which then needs no division."""
        outer, inner = [], []
        for loop in loops:
            divisor = self.work.divisors.get(loop.origin, loop.extent)
            if divisor < loop.extent:
                loop, part = self.split(loop, divisor)
                inner.append(part)
            outer.append(loop)
        return outer, inner

    def order(self, outer: Sequence[Loop], inner: Sequence[Loop]) -> None:
        """Order all loops, and offer each of the `outer` ones as a site, and to threads."""
        loops = [*outer, *inner]
        if [x.axis.span.var for x in loops] != [x.span.var for x in self.stage.loops]:
            self.stage.reorder(*(loop.axis for loop in loops))
        self.outer = list(outer)
        for n, loop in enumerate(outer if self.hosts else (), 1):
            if loop.is_long or n == len(outer):
                self.sites.append(self._site(loop, loops[n:]))

    def _site(self, loop: Loop, inside: Sequence[Loop]) -> Site:
        repeats, box = self.path[-1].repeats if self.path else 1.0, {}
        for n, (var, (low, high)) in enumerate(self.box.items()):
            whole = high - low + 1
            part = min(whole, math.prod(x.extent for x in inside if x.origin is var))
            # A tile off the diagonal, so that A[i, j] and A[j, i] do not look like neighbours.
            start = low + whole // part * (1 + n % 2) // 3 * part
            repeats, box[var] = repeats * whole / part, (start, start + part - 1)
        return Site(self.work, loop, repeats, {self.work: box})

    def vectorize(self, loop: Loop) -> None:
        self.stage.vectorize(loop.axis)

    def unroll(self, *loops: Loop) -> None:
        for loop in loops:
            self.stage.unroll(loop.axis)


def box_at(site: Site, work: Work) -> dict[Var, Interval]:
    """The part of a stage's axes that one iteration of a site needs. Its readers must be inside."""
    if work not in site.boxes:
        parts = [
            estimates.footprint(load, site.boxes[reader])
            for reader in work.readers
            for load in reader.loads
            if load.buffer in work.buffers
        ]
        box = {var: (0, extent - 1) for var, extent in work.extents.items()}
        if work.definition.kind == "compute":
            for axis, spans in zip(work.axes, zip(*parts, strict=True), strict=True):
                box[axis.span.var] = min(low for low, _ in spans), max(high for _, high in spans)
        site.boxes[work] = box
    return site.boxes[work]


def recomputation(site: Site, work: Work) -> float:
    """How many times each element of a stage would be computed, on average, at a site."""
    return site.repeats * estimates.volume(box_at(site, work).values()) / work.iterations
