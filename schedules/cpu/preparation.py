"""Choosing each stage's candidate, and adding the stages that those call for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from schedules.arithmetic import Tile
from schedules.cpu import orders, packing, partials, streaming, windows
from schedules.cpu.candidates import Candidate, ranked
from schedules.cpu.packing import NO_COPIES, Packing
from schedules.features import Divisions, Features, Layout
from schedules.stages import StageInfo, analyze
from tedsl import te
from tedsl.errors import ScheduleError
from tedsl.ir import Buffer, Var
from tedsl.lang import Output
from tedsl.target import Target

Chooser = Callable[[Features, Sequence[Candidate]], Sequence[Candidate]]
"""Given a stage's candidates from the best to the worst, it returns those to try, in order."""


class Preparation:
    """The stages of a schedule, readers first, once the partial sums and copies are added."""

    def __init__(self, s: te.Schedule, target: Target, choose: Chooser) -> None:
        self.target, self._choose = target, choose
        self.packed: set[te.Tensor] = set()
        """The copies that are laid out for the tiles of a product."""
        self.squares: set[te.Tensor] = set()
        """The copies that hold one square of a transpose, in registers."""
        self.bands: set[te.Tensor] = set()
        """The partial results for threads, which are computed whole."""
        self.blocks: dict[Buffer, Buffer] = {}
        """For each stage that works on one block of a stream, the stream's own."""
        self._streams: dict[Buffer, Var] = {}
        """Each with the axis of its rows."""
        self._layouts: dict[Buffer, Layout] = {}
        self._settled: dict[Buffer, tuple[Candidate, Divisions]] = {}
        """The candidates for which copies were made."""
        self._ranked: dict[object, Sequence[Candidate]] = {}
        self.s = windows.with_copies(s, target)
        self._analyze()
        self._stream()
        self._cut_reductions()
        self._pack()
        self._stage_transposes()

    def _analyze(self) -> None:
        # The stages of a stream lose their place if they are inlined, and copies their reader.
        needed = *self.blocks, *self._streams, *self._settled
        kept = {x.tensor for x in needed if isinstance(x, Output)}
        kept.update(x.op.output(0) for x in self.s.stages if x._stage.compute_with)
        self.stages = analyze(self.s, self.target, self.packed | self.squares | kept)
        self._features: dict[StageInfo, Features] = {}

    def features(self, stage: StageInfo) -> Features:
        if stage not in self._features:
            divisions = (
                self._settled[stage.buffers[0]][1] if stage.buffers[0] in self._settled else None
            )
            self._features[stage] = Features(self.s, stage, self.target, self._layouts, divisions)
        return self._features[stage]

    def candidates(self, stage: StageInfo) -> Sequence[Candidate]:
        """Those to try for a stage, in order."""
        if stage.buffers[0] in self._settled:
            return [self._settled[stage.buffers[0]][0]]
        key = stage.buffers[0], *stage.expressions, stage.has_producers
        if key not in self._ranked:
            features = self.features(stage)
            self._ranked[key] = self._choose(features, ranked(self.s, features))
        return self._ranked[key]

    def _computed(self) -> Iterator[tuple[Features, Candidate]]:
        """The stages that have loops. If any are added meanwhile, all are then looked at anew."""
        for stage in self.stages:
            if stage.is_compute and not stage.inlined and not self.is_follower(stage):
                yield self.features(stage), self.candidates(stage)[0]
        if len(self.s.stages) > len(self.stages):
            self._analyze()

    def _settle(self, features: Features, candidate: Candidate) -> None:
        done = replace(candidate, packing=NO_COPIES, staged=None)
        self._settled[features.stage.buffers[0]] = done, features.divisions

    def _stream(self) -> None:
        rows = self._streams
        for stage in self.stages:
            if stage.reduce and stage.is_compute and not stage.inlined:
                if row := streaming.row_axis(self.features(stage)):
                    with suppress(ScheduleError):
                        streaming.stream(trial := self.s.copy(), stage)
                        self.s, rows[stage.buffers[0]] = trial, row
        if rows:
            self._analyze()
        for stage in self.stages if rows else ():
            if row := rows.get(stage.buffers[0]):
                features = self.features(stage)
                self._settle(features, streaming.candidate(features, row))
                for inner, layout in streaming.inner_stages(self.s, features, row, self.stages):
                    self._layouts.update(dict.fromkeys(inner.buffers, layout))
                    self.blocks[inner.buffers[0]] = stage.buffers[0]
                self._features.clear()

    def in_planning_order(self) -> list[StageInfo]:
        """Readers first, and each stream before all the stages of its blocks."""
        position: dict[Buffer, int] = {stage.buffers[0]: n for n, stage in enumerate(self.stages)}

        def turn(stage: StageInfo) -> tuple[int, bool]:
            own = stage.buffers[0]
            return max(position[own], position[self.blocks.get(own, own)]), own in self.blocks

        return sorted(self.stages, key=turn)

    def is_follower(self, stage: StageInfo) -> bool:
        """Whether a stream has taken it into its own loops."""
        return self.s[stage.tensor]._stage.compute_with is not None

    def _cut_reductions(self) -> None:
        for stage in self.stages:
            if stage.definition.commutes:
                best = self.candidates(stage)[0]
                partials.for_private_copies(self.s, self.features(stage), best)
        if len(self.s.stages) > len(self.stages):
            self._analyze()
        for features, candidate in self._computed():
            if features.fixed_lanes or candidate.order is streaming.in_blocks:
                continue
            if partials.for_cache(self.s, features, candidate) is None:
                if (bands := partials.for_threads(self.s, features, candidate)) is not None:
                    self.bands.add(bands)

    def _pack(self) -> None:
        made: list[tuple[te.Tensor, Buffer, Tile, Var, list[Var]]] = []
        for features, first in self._computed():
            for candidate in self.candidates(features.stage) if first.packing.copies else ():
                if (copies := self._copies(candidate.packing)) is not None:
                    self._settle(features, candidate)
                    steps, owner = orders.step_order(features), features.stage.buffers[0]
                    made += [(copy, owner, candidate.tile, axis, steps) for copy, axis in copies]
                    self.packed.update(copy for copy, _ in copies)
                    break
        readers: dict[Buffer, StageInfo] = {stage.buffers[0]: stage for stage in self.stages}
        for copy, key, tile, axis, steps in made:
            reader = self.features(readers[key])
            self._layouts[copy.buffer] = packing.lay_out(self.s, copy, reader, tile, axis, steps)
        if made:
            self._features.clear()

    def _copies(self, wanted: Packing) -> list[tuple[te.Tensor, Var]] | None:
        """Make all of them, or none."""
        trial = self.s.copy()
        try:
            copies = [(x.precompute(trial, "packed"), axis) for x, axis in wanted.copies]
        except ScheduleError:
            return None
        self.s = trial
        return copies

    def _stage_transposes(self) -> None:
        for features, candidate in self._computed():
            if candidate.staged:
                self._settle(features, candidate)
                try:
                    square = candidate.staged.precompute(self.s, "tile")
                except ScheduleError:
                    continue
                self.squares.add(square)
                self._layouts[square.buffer] = Layout(range(len(square.shape)), in_registers=True)
