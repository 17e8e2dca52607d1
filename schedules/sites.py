"""The loops in which producers may be computed, and the part of each stage that they need."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from schedules.nests import LoopNest, PlannedLoop
from schedules.stages import StageInfo
from tedsl.analysis import Box, Interval
from tedsl.ir import Load, Var


@dataclass(eq=False)
class LoopLevel:
    """One loop of the stage `host`."""

    host: StageInfo
    nest: LoopNest
    loop: PlannedLoop
    repeats: float
    """How many iterations it has in all."""
    open_ended: int
    """How many loops of symbolic extent one iteration holds."""
    boxes: dict[StageInfo, Box] = field(default_factory=dict)
    """For the stages inside it, what a typical iteration covers."""

    def box_of(self, stage: StageInfo) -> Box:
        """The part of a stage that its readers inside need in one iteration."""
        parts = [
            self.part_read(reader, load)
            for reader in stage.readers
            for load in reader.loads
            if load.buffer in stage.buffers
        ]
        box = dict(stage.box)
        for axis, spans in zip(stage.axes, zip(*parts, strict=True), strict=True):
            box[axis.span.var] = min(low for low, _ in spans), max(high for _, high in spans)
        if stage.in_scan:
            box[stage.axes[0].span.var] = 0, 0
        return box

    def part_read(self, reader: StageInfo, load: Load) -> list[Interval]:
        return reader.footprint(load, self.boxes[reader])


def sites_of(
    stage: StageInfo, nest: LoopNest, path: Sequence[LoopLevel], roles: Mapping[Var, Var]
) -> list[LoopLevel]:
    """Those of a nest inside `path`. `roles` has the nest's axis for each of the stage's."""
    sites = []
    for loop in nest.outer:
        if nest.is_wrapping(loop):
            break
        if not loop.is_long and loop is not nest.outer[-1]:
            continue
        repeats, box = path[-1].repeats if path else float(stage.rounds), dict(stage.box)
        lengths, depth = nest.inside(loop), nest.loops.index(loop) + 1
        unending = {x.origin for x in nest.loops[:depth] if not x.static}
        for n, (var, role) in enumerate(roles.items()):
            low, high = nest.box[role]
            whole, part = high - low + 1, lengths[role]
            if role in unending:
                # A size that is only guessed must not hide that the loop repeats.
                part = min(part, -(-whole // 2))
            # A tile off the diagonal, so that A[i, j] and A[j, i] do not look like neighbours.
            start = low + whole // part * (1 + n % 2) // 3 * part
            repeats, box[var] = repeats * whole / part, (start, start + part - 1)
        open_ended = len({x.origin for x in nest.loops[depth:] if not x.static})
        sites.append(LoopLevel(stage, nest, loop, repeats, open_ended, {stage: box}))
    return sites


def common_sites(paths: Sequence[Sequence[LoopLevel]]) -> list[LoopLevel]:
    """The sites that lie on all of these paths, outermost first."""
    found = []
    for sites in zip(*paths, strict=False):
        if len(set(sites)) > 1:
            break
        found.append(sites[0])
    return found


def elements_in(box: Box, stage: StageInfo) -> int:
    return math.prod(box[x.span.var][1] - box[x.span.var][0] + 1 for x in stage.axes)
