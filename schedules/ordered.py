"""Loops for recurrences, scatters and scans, which have only some loops free of dependences."""

import math
from collections.abc import Container
from contextlib import suppress

from schedules.nesting import Nest, long_loops
from schedules.structure import Work
from tedsl.errors import ScheduleError
from tedsl.ir import Var
from tedsl.target import Target

_STRIP_ELEMENTS = 1024  # Enough to stream from memory.
_LINES = 8  # More would crowd one cache set, if they lie a power of two apart.


def schedule_ordered(nest: Nest, cpu: Target, free: Container[Var]) -> None:
    """Vectors and threads along the loops that are `free`."""
    work = nest.work
    long = long_loops(nest.axes[1:] if work.scan else nest.axes)
    at = next((n for n, loop in enumerate(long) if loop.origin in free), None)
    if at is None:
        return
    with suppress(ScheduleError):
        width = max(1, _STRIP_ELEMENTS // math.prod(loop.extent for loop in long[at + 1 :]))
        if at and not work.scan and _keeps_history(work) and long[at].extent >= 2 * width:
            # Each task takes a strip through all steps.
            strip, long[at] = nest.split(long[at], width)
            long, at = [strip, *long], 0
            nest.stage.reorder(*(loop.axis for loop in long))
        if long[-1].origin in free:
            nest.vectorize(nest.split(long[-1], 2 * cpu.lanes(work.dtype))[1])
        else:
            # Each step waits for the one before, so several lines take turns.
            static = long[at].static
            long[at], lines = nest.split(long[at], _LINES if static else _LINES // 2)
            nest.stage.reorder(*(loop.axis for loop in (*long, lines)))
            (nest.vectorize if static else nest.unroll)(lines)
        if at + 1 < len(long):
            nest.outer = [long[at]]
            nest.rounds *= math.prod(loop.extent for loop in long[:at])


def _keeps_history(work: Work) -> bool:
    """Whether all steps along axis 0 are wanted. If not, they are dropped as that loop goes on."""
    reads = [x for reader in work.readers for x in reader.loads if x.buffer in work.buffers]
    return work.is_output or any(v.kind == "index" for x in reads for v in x.indices[0].variables)
