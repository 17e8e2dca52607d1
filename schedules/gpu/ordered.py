"""Recurrences, scans and scatters: a thread for each point of the axes that carry no dependence."""

import math
from collections.abc import Sequence
from contextlib import suppress

from schedules.features import Features
from schedules.gpu import loops
from tedsl import te
from tedsl.errors import ScheduleError
from tedsl.ir import Var
from tedsl.target.cuda import MOST_THREADS

_ONE_BLOCK = 16 * MOST_THREADS  # Up to this many points a step, a barrier beats a launch.
_THREADS = 64  # Each runs long, so small blocks spread them over more multiprocessors.


def schedule_ordered(s: te.Schedule, features: Features, has_steps: bool) -> None:
    """With `has_steps`, it is a scan whose steps are launched for each time."""
    stage, axes = s[features.stage.tensor], features.axes[features.stage.in_scan :]
    if features.stage.definition.commutes and axes:
        loops.spread(stage, loops.axes_of(stage, axes))
        return
    free = [var for var in _free(s, stage) if var in axes]
    if has_steps:
        free = axes[1:]
    elif apart := [var for var in features.long(free) if _is_free_outside(s, stage, var)]:
        loops.arrange(stage, loops.axes_of(stage, [*apart, *(x for x in axes if x not in apart)]))
        loops.spread(stage, loops.axes_of(stage, apart), _THREADS)
        return
    if inner := _last_run(axes, free):
        points = math.prod(features.extents[var] for var in inner)
        with suppress(ScheduleError):  # With symbolic extents, the proof for a fused loop may fail.
            if has_steps or points > _ONE_BLOCK or not features.static.issuperset(inner):
                loops.spread(stage, loops.axes_of(stage, inner))
            else:
                loops.take_turns(stage, loops.axes_of(stage, inner), MOST_THREADS)


def _free(s: te.Schedule, stage: te.Stage) -> list[Var]:
    return [axis.span.var for axis in s.dependences(stage).free]


def _is_free_outside(s: te.Schedule, stage: te.Stage, var: Var) -> bool:
    """Whether no dependence at all runs along an axis."""
    trial = s.copy()
    try:
        trial[stage].reorder(*sorted(stage.loops, key=lambda axis: axis.span.var is not var))
    except ScheduleError:
        return False
    return var in _free(trial, stage)


def _last_run(axes: Sequence[Var], free: Sequence[Var]) -> list[Var]:
    """The innermost neighbours among the free axes."""
    run: list[Var] = []
    for var in reversed(axes):
        if var in free:
            run.insert(0, var)
        elif run:
            break
    return run
