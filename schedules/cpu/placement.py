"""Where a stage is computed: the site at which its arithmetic and its traffic cost least."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from schedules.arithmetic import Tile
from schedules.cpu.candidates import Candidate, cycles_of
from schedules.cpu.threads import PARALLEL_CYCLES
from schedules.features import Features
from schedules.locality import Locality, held_bytes, whole_bytes
from schedules.sites import LoopLevel, elements_in
from schedules.stages import StageInfo
from schedules.traffic import pass_cycles
from tedsl.analysis import Box, volume
from tedsl.ir import Select, Unary, Var, walk

_ENTRY = 12  # Cycles to find a box, and to enter and leave its loops.
_SLIDE = 6  # More of them, to find what is new and where the window lies.
_MEETING = 1500  # Cycles for threads to start a stage together and to finish it.
_GAIN = 0.995  # A deeper site makes more code, so it has to be a little better.
_HIDDEN = 0.5  # The share of a reader's traffic that its arithmetic hides.
_FEW_TASKS = 16
_HOPELESS = 3  # A site that repeats a stage so often is not costed, unless the stage is tiny.


class Placement(NamedTuple):
    path: Sequence[LoopLevel]
    """The sites around the stage, outermost first. It is computed at the last, if any."""
    box: Box
    """What is computed each time."""
    store: LoopLevel | None = None
    """Where a window is kept, if that slides."""


def place(
    sites: Sequence[LoopLevel],
    worker: Features,
    candidates: Sequence[Candidate],
    locality: Locality,
) -> tuple[Placement, Candidate]:
    """The best of the root and of `sites`, which enclose all readers of `locality`'s stage.

    `worker` does the work, as one of its `candidates` has it. That is the stage itself, or a
    product of which it is the tail.
    """
    stage, worked = locality.stage, locality.worked
    best, least = (Placement([], stage.box), candidates[0]), math.inf
    for option in _options(stage, sites, worker, worked) if sites else ():
        extents = worker.extents_in(worked(option.box))
        sides = candidates[0].tile.sides.items()
        if worker.staged and any(extents[v] < min(n, worker.extents[v]) for v, n in sides):
            continue  # A part of a square takes as many shuffles as all of it.
        shared = locality.shared_cycles(option.path)
        for candidate in _suited(candidates, extents):
            cycles = shared + _cycles(option, worker, candidate, locality)
            if cycles < least * _GAIN:
                best, least = (option, candidate), cycles
    for site in sites[len(best[0].path) :]:
        site.boxes.pop(stage, None)
    return best


def _suited(candidates: Sequence[Candidate], extents: Mapping[Var, int]) -> list[Candidate]:
    """The best, and if a box would cut its tile, the best whose tile fits."""

    def fits(tile: Tile) -> bool:
        sides = tile.factors if tile.merged else tile.sides
        return all(extents[var] >= side for var, side in sides.items())

    plain = (x for x in candidates if not x.staged and not x.packing.copies)
    fitting = next((x for x in plain if fits(x.tile)), candidates[0])
    return [candidates[0]] if fitting is candidates[0] else [candidates[0], fitting]


def _options(
    stage: StageInfo, sites: Sequence[LoopLevel], worker: Features, worked: Callable[[Box], Box]
) -> Iterator[Placement]:
    yield Placement([], stage.box)
    for n, site in enumerate(sites, 1):
        box = site.boxes[stage] = site.box_of(stage)
        own, extents = worked(box), worker.extents_in(worked(box))
        # Formulas that an axis picks, and divisions of an axis, must stay plain to see.
        if any(extents[var] < worker.extents[var] for var in worker.cases):
            return
        if not all(
            worker.is_aligned(own, parts[0]) for parts in worker.parts.values() if parts[1:]
        ):
            return
        if site.repeats * elements_in(box, stage) <= _HOPELESS * stage.elements * stage.rounds:
            yield Placement(sites[:n], box)
        if sliding := _sliding(stage, sites[:n]):
            yield sliding


def _sliding(stage: StageInfo, path: Sequence[LoopLevel]) -> Placement | None:
    """A window that is kept over a strip of rows, if neighbouring iterations share some of it."""
    site = path[-1]
    around = takewhile(lambda x: x.loop.origin is site.loop.origin, reversed(path[:-1]))
    strips = [x for x in around if x.nest is site.nest][::-1]
    if not strips or not site.loop.static or (steps := site.repeats / strips[0].repeats) < 2:
        return None
    inner, outer = site.boxes[stage], strips[0].boxes[stage]
    grown = {v: volume([outer[v]]) - volume([inner[v]]) for v in inner if outer[v] != inner[v]}
    if len(grown) != 1:
        return None
    ((var, more),) = grown.items()
    # A window cannot follow an index that turns back, as a mirrored one does.
    n = [axis.span.var for axis in stage.axes].index(var)
    reads = [
        x.indices[n] for each in stage.readers for x in each.loads if x.buffer in stage.buffers
    ]
    if any(isinstance(node, Select | Unary) for node in walk(*reads)):
        return None
    step, (low, high) = round(more / (steps - 1)), inner[var]
    if not 0 < step <= high - low:
        return None
    return Placement(path, {**inner, var: (low, low + step - 1)}, strips[0])


def _cycles(option: Placement, worker: Features, candidate: Candidate, locality: Locality) -> float:
    """All that the stage costs, and what its readers pay to fetch it."""
    path, stage = option.path, locality.stage
    times = path[-1].repeats if path else float(stage.rounds)
    if option.store:
        strip = elements_in(option.store.boxes[stage], stage)
        times = option.store.repeats * strip / elements_in(option.box, stage)
    elements = elements_in(path[-1].boxes[stage] if path else stage.box, stage)
    kept = sum(held_bytes(buffer, elements, path) for buffer in stage.buffers)

    homes = {load.buffer: locality.home(load, path) for load in worker.reads}
    homes |= dict.fromkeys(worker.stage.buffers, kept)
    nest = candidate.nest(worker, locality.worked(option.box))
    own = cycles_of(nest, list(worker.reads.values()), homes)
    cycles = times * (own + _ENTRY + _SLIDE * bool(option.store))
    size = sum(map(whole_bytes, stage.buffers))
    cycles += len(stage.readers) * pass_cycles(size, kept, worker.target) * _HIDDEN
    if candidate.cycles < PARALLEL_CYCLES:
        return cycles
    return cycles * _crowding(path, candidate) if path else cycles + _MEETING * stage.rounds


def _crowding(path: Sequence[LoopLevel], candidate: Candidate) -> float:
    """What it counts for that a site leaves a long stage only the few tasks of its host."""
    nest = path[0].nest
    last = next(site for site in reversed(path) if site.nest is nest)
    loops = [x for x in nest.loops[: nest.loops.index(last.loop) + 1] if x in nest.shared]
    tasks = math.prod(loop.extent if loop.static else _FEW_TASKS for loop in loops)
    wanted = min(_FEW_TASKS, candidate.cycles / (4 * PARALLEL_CYCLES))
    return 1 + 0.4 * max(0, 1 / tasks - 1 / wanted)
