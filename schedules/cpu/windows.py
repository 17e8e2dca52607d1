"""Padded copies for stencils, so that borders, transposes and functions are paid for only once."""

import math
from contextlib import suppress

from schedules.stages import StageInfo, is_window, tap_cycles
from tedsl import te
from tedsl.analysis import Formula, typical_shape
from tedsl.arith import simplify
from tedsl.errors import ScheduleError
from tedsl.ir import Load, loads
from tedsl.lang import Output
from tedsl.schedule.precompute import reads_of
from tedsl.target import Target

_MOST_READS = 4
_SLOW_OPERATION = 2  # Cycles.


def with_copies(s: te.Schedule, target: Target) -> te.Schedule:
    """A copy for each window whose taps cost more than a load. Inlining may yet undo it."""
    for op in [stage.op for stage in s.stages if stage.op.reduce_axis and not stage._stage.scan]:
        stage = StageInfo(op, False, False)
        found = [x for x in loads(*stage.definition.values) if is_window(stage, x)]
        for load in found if stage.is_compute and len(found) <= _MOST_READS else ():
            cycles = tap_cycles(stage, simplify(load, stage.facts), target)
            if cycles >= 1 or _has_functions(stage, target):
                with suppress(ScheduleError):
                    s = _copied(s, stage, load)
    return s


def _has_functions(stage: StageInfo, target: Target) -> bool:
    (formula := Formula(dict(stage.box))).add(*stage.definition.values)
    steps, cost = {axis.span.var for axis in stage.reduce}, target.costs.throughput
    inside = (x for x in formula.operations if x.variables & steps)
    return any(cost(x.name, x.dtype) > _SLOW_OPERATION for x in inside)


def _copied(s: te.Schedule, stage: StageInfo, load: Load) -> te.Schedule:
    reads = reads_of(s[stage.tensor]._stage, load.buffer)
    if not isinstance(load.buffer, Output) or load not in reads:
        return s
    trial = s.copy()
    copy = trial.precompute(
        stage.tensor, load.buffer.tensor, reads.index(load), "padded", True, True
    )
    made, source = (math.prod(typical_shape(x.shape)) for x in (copy.buffer, load.buffer))
    return trial if made <= 2 * source else s
