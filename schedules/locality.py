"""How far away the data of a stage lies, if it is computed inside some sites."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence

from schedules.sites import LoopLevel, elements_in
from schedules.stages import StageInfo
from schedules.traffic import pass_cycles
from tedsl.analysis import Box, typical_shape, volume
from tedsl.ir import Buffer, Load, dtypes
from tedsl.target import Target

_GROWTH = 16  # How much longer than its guess a symbolic size is, where that matters.
_WRITTEN_AND_READ = 3  # Passes over a tensor's lines.


def whole_bytes(buffer: Buffer) -> int:
    return dtypes.itemsize(buffer.dtype) * math.prod(typical_shape(buffer.shape))


def held_bytes(buffer: Buffer, elements: float, path: Sequence[LoopLevel]) -> float:
    """The room for so many elements, in the last of these sites. Symbolic sizes count as large."""
    symbolic = sum(bool(size.variables) for size in buffer.shape)
    growth = _GROWTH ** (min(symbolic, path[-1].open_ended) if path else 3 * symbolic)
    return dtypes.itemsize(buffer.dtype) * elements * growth


class Locality:
    """For `stage`, whose work `worker` does over the box that `worked` gives for one of its own."""

    def __init__(
        self,
        stage: StageInfo,
        worker: StageInfo,
        worked: Callable[[Box], Box],
        placed: Container[StageInfo],
        target: Target,
    ) -> None:
        self.stage, self.worker, self.worked = stage, worker, worked
        self._placed, self._target = placed, target

    def _part(self, load: Load, path: Sequence[LoopLevel]) -> int:
        box = self.worked(path[-1].boxes[self.stage]) if path else self.worker.box
        return volume(self.worker.footprint(load, box))

    def home(self, load: Load, path: Sequence[LoopLevel]) -> float:
        """The bytes that a cache must hold, for a read to find its lines there."""
        buffer, size = load.buffer, math.prod(typical_shape(load.buffer.shape))
        # A producer follows the stage if it can, and `shared_cycles` counts where it cannot.
        if any(x.is_movable and buffer in x.buffers for x in self.worker.producers):
            if self._is_read_once(load, path):
                return min(whole_bytes(buffer), self._target.l1_bytes)
        for depth in range(len(path), 0, -1):
            site, part = path[depth - 1], self._part(load, path[:depth])
            around = self._part(load, path[: depth - 1]) * (
                path[depth - 2].repeats if depth > 1 else 1
            )
            others = (x for other in site.boxes if other is not self.stage for x in other.loads)
            if part * site.repeats >= 2 * around or any(x.buffer is buffer for x in others):
                return held_bytes(buffer, part, path[:depth])
        return held_bytes(buffer, size, [])

    def _is_read_once(self, load: Load, path: Sequence[LoopLevel]) -> bool:
        return not path or self._part(load, path) * path[-1].repeats < 2 * self._part(load, [])

    def shared_cycles(self, path: Sequence[LoopLevel]) -> float:
        """The traffic for the tensors that its producers share with other stages.

        No producer can lie deeper than the stage, however little that costs itself.
        """
        upstream, cycles = self.stage.upstream, 0.0
        direct = {load.buffer: load for load in self.worker.loads}
        for each in upstream[1:]:
            others = [reader for reader in each.readers if reader not in upstream]
            if others or len(each.readers) > 1:
                buffer, placed = each.buffers[0], [x for x in others if x in self._placed]
                inside = [site for site in path if all(x in site.boxes for x in placed)]
                load, elements = direct.get(buffer), each.elements
                if inside:
                    part = elements * self._share(inside[-1])
                    elements = self._part(load, inside) if load else math.ceil(part)
                held = held_bytes(buffer, elements, inside)
                cycles += _WRITTEN_AND_READ * pass_cycles(whole_bytes(buffer), held, self._target)
        return cycles + sum(self._reread_cycles(buffer, path) for buffer in self._sources(direct))

    def _share(self, site: LoopLevel) -> float:
        return elements_in(site.boxes[self.stage], self.stage) / self.stage.elements

    def _sources(self, direct: Container[Buffer]) -> list[Buffer]:
        """What its producers read of tensors that are stored whole."""
        upstream = self.stage.upstream[1:]
        made = {buffer for each in upstream for buffer in each.buffers}
        read = dict.fromkeys(load.buffer for each in upstream for load in each.loads)
        return [buffer for buffer in read if buffer not in made and buffer not in direct]

    def _reread_cycles(self, buffer: Buffer, path: Sequence[LoopLevel]) -> float:
        """A tensor that a stage in the same site reads too is fetched once for both."""
        held = held_bytes(buffer, math.prod(typical_shape(buffer.shape)), [])
        for depth, site in enumerate(path, 1):
            reads = ((x, load) for x in site.boxes for load in x.loads if load.buffer is buffer)
            if read := next(reads, None):
                held = held_bytes(buffer, volume(site.part_read(*read)), path[:depth])
        return pass_cycles(whole_bytes(buffer), held, self._target)
