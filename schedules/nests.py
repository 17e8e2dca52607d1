"""A stage's loops as a plan, which can be costed and thrown away, or turned into steps."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from schedules.arithmetic import Tile
from schedules.features import Features, halves
from tedsl import te
from tedsl.analysis import Box, Interval
from tedsl.ir import Var
from tedsl.lang.value import size_value


@dataclass(frozen=True, eq=False)
class PlannedLoop:
    """A loop that came from the axis `origin`, or from several fused ones of which that is last."""

    origin: Var
    extent: int
    static: bool
    even: bool = True
    """False if it ends in a partial tile of known size, which fusing would hide."""

    @property
    def is_long(self) -> bool:
        return self.extent > 1 or not self.static


def long_loops(loops: Sequence[PlannedLoop]) -> list[PlannedLoop]:
    return [loop for loop in loops if loop.is_long]


@dataclass(frozen=True)
class _Call:
    """A primitive of a stage, with loops in place of its axes."""

    method: str
    arguments: tuple[object, ...]
    results: tuple[PlannedLoop, ...] = ()


@dataclass
class Progress:
    """How far a stage has followed a nest: its axis for each loop, and the number of steps."""

    axes: dict[PlannedLoop, te.Axis]
    taken: int = 0


class LoopNest:
    """The loops of one stage over a box, once a tile is cut out of them. An order arranges them."""

    def __init__(self, features: Features, box: Box, tile: Tile, is_one_tile: bool = False) -> None:
        """`is_one_tile` says that the box is sure to be no larger than the tile."""
        self.features, self.box, self.tile, self._is_one_tile = features, box, tile, is_one_tile
        self.extents = features.extents_in(box)
        self._calls: list[_Call] = []
        self._first = {var: self._whole(var, box[var]) for var in features.stage.spans}
        self._loops = dict(self._first)
        for var, size in features.divisions:
            parts = tuple(self._part(part) for part in halves(var))
            self._calls.append(_Call("split", (self._loops.pop(var), size_value(size)), parts))
            self._loops.update((part.origin, part) for part in parts)

        if tile.wrapping:
            self._loops[tile.wrapping[1]] = self.fuse(list(map(self._loops.pop, tile.wrapping)))
        self.unrolled = [self._cut(var, factor) for var, factor in tile.unrolled]
        self.lanes = self._cut_lanes()
        self._dot = self._loops.pop(tile.dot) if tile.dot else None
        self.axes, self.steps = (
            [self._loops[var] for var in variables if var in self._loops]
            for variables in (features.axes, features.steps)
        )
        """What is left of the loops of the axes, and of those of the reduction."""
        self.vectors = self._loops.get(tile.axis) if tile.axis else None
        """The loop from one vector to the next."""
        self.loops: list[PlannedLoop] = []
        self.outer: list[PlannedLoop] = []
        """The outermost loops, in which producers may be computed."""
        self.shared: list[PlannedLoop] = []
        """Neighbours among those that threads may share."""
        self.inner_site: PlannedLoop | None = None
        """The innermost loop outside the reduction and the tile, which siblings may share."""
        self.rounds = features.stage.rounds
        """How often the shared loops run, and so how often threads would meet."""
        self.blocks: PlannedLoop | None = None
        """The last loop from one block of the operands that stay in L2 to the next."""
        self.rows: PlannedLoop | None = None
        """The loop from one row of tiles to the next, within a block."""
        self.last_step: PlannedLoop | None = None
        """The innermost loop of a reduction over a register tile."""
        self.bands: PlannedLoop | None = None
        """For a reduction that reads a few rows side by side, the loop from these to the next."""
        self.pinned: set[PlannedLoop] = set()
        """The loops that something is computed or fetched in, which fusing would move."""

    def _whole(self, var: Var, values: Interval) -> PlannedLoop:
        stage, extent = self.features.stage, values[1] - values[0] + 1
        return PlannedLoop(var, extent, stage.is_static(var) or extent < stage.extents[var])

    def _part(self, var: Var) -> PlannedLoop:
        """A part that is divided further has no extent of its own, and needs none."""
        extent, features = self.extents.get(var, 1), self.features
        return PlannedLoop(
            var, extent, var in features.static or extent < features.extents.get(var, 0)
        )

    def _cut(self, var: Var, factor: int) -> PlannedLoop:
        """The inner part of an axis's loop, or all of it if that is sure to be short enough."""
        loop = self._loops.pop(var)
        is_whole = var in self.features.static and self.features.extents[var] == loop.extent
        if (is_whole and loop.extent <= factor) or (
            self._is_one_tile and var in self.features.axes
        ):
            return loop
        self._loops[var], inner = self.split(loop, factor, is_tile=True)
        return inner

    def _cut_lanes(self) -> list[PlannedLoop]:
        tile = self.tile
        if tile.axis is None:
            return []
        if tile.merged:
            line = [self._loops.pop(var) for var in (*tile.merged, tile.axis)]
            self._loops[tile.axis], lanes = self.split(self.fuse(line), tile.width, is_tile=True)
            return [lanes]
        return [self._cut(tile.axis, tile.width), *map(self._loops.pop, tile.interleaved)]

    def split(
        self, loop: PlannedLoop, factor: int, is_tile: bool = False
    ) -> tuple[PlannedLoop, PlannedLoop]:
        factor = min(factor, loop.extent) if loop.static else factor
        even = not (is_tile and loop.static and loop.extent % factor)
        outer = PlannedLoop(loop.origin, -(-loop.extent // factor), loop.static, even)
        parts = outer, PlannedLoop(loop.origin, factor, True, loop.even)
        self._calls.append(_Call("split", (loop, factor), parts))
        return parts

    def fuse(self, loops: Sequence[PlannedLoop]) -> PlannedLoop:
        if len(loops) == 1:
            return loops[0]
        extent = math.prod(loop.extent for loop in loops)
        fused = PlannedLoop(loops[-1].origin, extent, all(loop.static for loop in loops))
        self._calls.append(_Call("fuse", tuple(loops), (fused,)))
        return fused

    def skew(self, outer: PlannedLoop, inner: PlannedLoop, factor: int) -> PlannedLoop:
        skewed = PlannedLoop(inner.origin, inner.extent + (outer.extent - 1) * factor, inner.static)
        self._calls.append(_Call("skew", (outer, inner, factor), (outer, skewed)))
        return skewed

    def call(self, method: str, *arguments: object) -> None:
        """Take a step that makes no loop."""
        self._calls.append(_Call(method, arguments))

    def arrange(
        self, outer: Sequence[PlannedLoop], inner: Sequence[PlannedLoop], unroll: bool = True
    ) -> None:
        """Order all loops: the `outer` ones, the `inner` ones, and the tile."""
        self.outer, self.shared = list(outer), list(outer)
        self.loops = [*outer, *inner, *self.unrolled, *self.lanes]
        steps = self.features.steps
        around = takewhile(lambda loop: loop.origin not in steps, [*outer, *inner])
        self.inner_site = next(reversed(list(around)), None)
        written_out = list(self.unrolled if unroll else ())
        if self._dot and self.features.dot:
            registers, lanes = self.split(self.loops.pop(), self.features.dot.lanes)
            # Rows that lie inside the sum have their lanes added up side by side.
            rows = len(self.unrolled) if self.tile.axis in steps else 0
            self.loops.insert(len(self.loops) - rows, registers)
            self.loops += [lanes, self._dot]
            written_out.append(registers)
        self.call("reorder", *self.loops)
        for loop in written_out:
            self.call("unroll", loop)
        if self._dot and self.features.dot:
            self.call("vectorize", lanes)
            self.call("tensorize", lanes, self.features.dot.name)
        elif self.lanes:
            self.call("vectorize", self.fuse(self.lanes))

    def counts(self, loops: Sequence[PlannedLoop]) -> list[tuple[Var, float]]:
        """How many values of which axis each of these loops goes through."""
        found: list[tuple[Var, float]] = []
        for loop in loops:
            if self.is_wrapping(loop) and self.tile.wrapping:
                outer = min(loop.extent, self.extents[self.tile.wrapping[0]])
                found += zip(self.tile.wrapping, (outer, loop.extent / outer), strict=True)
            else:
                found.append((loop.origin, loop.extent))
        return found

    def is_wrapping(self, loop: PlannedLoop) -> bool:
        """Whether it goes through tiles that run on from one row into the next."""
        return loop.origin in (self.tile.wrapping or ()) and loop not in self.unrolled

    def inside(self, loop: PlannedLoop) -> dict[Var, int]:
        """How many values of each of the stage's axes one iteration of a loop covers."""
        counts: dict[Var, int] = {}
        for var, count in self.counts(self.loops[self.loops.index(loop) + 1 :]):
            counts[var] = math.ceil(counts.get(var, 1) * count)
        lengths = {}
        for axis, parts in self.features.parts.items():
            length, unit = 1, 1
            for part in reversed(parts):
                length += (min(counts.get(part, 1), self.extents[part]) - 1) * unit
                unit *= self.features.extents[part]
            lengths[axis] = min(length, self.box[axis][1] - self.box[axis][0] + 1)
        return lengths

    def pin(self, loop: PlannedLoop, window: PlannedLoop | None = None) -> None:
        """Keep a loop that something happens in. Inside `window`, loops must run in order."""
        self.pinned.update(filter(None, (loop, window)))
        if window:
            inside = self.loops[self.loops.index(window) + 1 :]
            self.shared = [each for each in self.shared if each not in inside]

    def start(self, axes: Mapping[Var, te.Axis]) -> Progress:
        """For a stage with these axes for ours. The steps on those that it lacks are left out."""
        return Progress({self._first[var]: axis for var, axis in axes.items()})

    def apply(self, stage: te.Stage, progress: Progress) -> None:
        """Take the steps that a stage has not taken yet."""
        known = progress.axes
        for call in self._calls[progress.taken :]:
            progress.taken += 1
            given = [x for x in call.arguments if not isinstance(x, PlannedLoop) or x in known]
            axes = [known[x] for x in given if isinstance(x, PlannedLoop)]
            if call.method == "reorder":
                _reorder(stage, axes, together=False)
            elif call.method == "fuse" and axes:
                _reorder(stage, axes, together=True)
                # What was to happen in the innermost of them happens in the fused loop.
                fused = stage.fuse(*axes) if axes[1:] else axes[0]
                known.update(
                    (x, fused) for x in (*call.results, given[-1]) if isinstance(x, PlannedLoop)
                )
            elif len(given) == len(call.arguments):
                made = getattr(stage, call.method)(*axes, *given[len(axes) :])
                known.update(zip(call.results, made or (), strict=False))


def _reorder(stage: te.Stage, axes: list[te.Axis], together: bool) -> None:
    """Only if that changes anything, so that a printed schedule stays short."""
    present, listed = list(stage.loops), [axis.span.var for axis in axes]
    places = [n for n, loop in enumerate(present) if loop.span.var in listed]
    if together and places:
        axes = [x for x in present[places[0] : places[-1]] if x.span.var not in listed] + axes
        listed = [axis.span.var for axis in axes]
    if [loop.span.var for loop in present if loop.span.var in listed] != listed:
        stage.reorder(*axes)
