"""Sharing a nest's outer loops among threads."""

import math
from collections import defaultdict
from collections.abc import Sequence

from schedules.nests import LoopNest, PlannedLoop, long_loops
from schedules.plans import Plan

PARALLEL_CYCLES = 12_000
"""Some microseconds' worth, from which threads pay."""
ENOUGH_TASKS = 128
"""For 64 cores, even if some are slow."""
_TASK_CYCLES = 400
_ENOUGH_SYMBOLIC_TASKS = 8  # Fusing symbolic loops is slow to compile.


def parallelize(plans: Sequence[Plan]) -> None:
    """Give threads to each nest that does not lie within another's. `plans` has readers first."""
    work: dict[LoopNest, float] = defaultdict(float)
    for plan in plans:
        for nest in dict.fromkeys([*(site.nest for site in plan.path), plan.nest]):
            work[nest] += plan.cycles
    threaded: set[PlannedLoop] = set()
    for plan in plans:
        nest, path = plan.nest, plan.path
        if nest in work and threaded.isdisjoint(site.loop for site in path):
            rounds = max(nest.rounds, path[-1].repeats if path else 1)
            if first := _share_out(nest, work.pop(nest) / rounds, bool(path)):
                threaded.update(nest.loops[nest.loops.index(first) :])


def _share_out(nest: LoopNest, cycles: float, is_inside: bool) -> PlannedLoop | None:
    """Take the outermost loop, fused with the next while there may be too few tasks."""
    long = long_loops(nest.shared)
    # A lone symbolic axis may be far longer than its guess.
    is_open = len(long) == 1 and not long[0].static and nest.rounds == 1 and not is_inside
    chosen = long[:1] if cycles >= PARALLEL_CYCLES or is_open else []
    for loop in long[1:] if chosen else ():
        tasks = math.prod(each.extent for each in chosen if each.static)
        each_task = cycles / math.prod(each.extent for each in chosen)
        symbolic = sum(not each.static for each in (*chosen, loop))
        enough = ENOUGH_TASKS // 2 if all(x.static for x in long) else _ENOUGH_SYMBOLIC_TASKS
        if tasks >= enough or symbolic > 2:
            break
        if chosen[-1] not in nest.pinned and loop.even and chosen[-1].even:
            if each_task / loop.extent < _TASK_CYCLES:
                break
            chosen.append(loop)
        elif _likely_tasks(nest, chosen) < 4 <= loop.extent and each_task >= PARALLEL_CYCLES:
            chosen, cycles = [loop], each_task
        else:
            break
    if chosen:
        loops = nest.shared[nest.shared.index(chosen[0]) : nest.shared.index(chosen[-1]) + 1]
        nest.call("parallel", nest.fuse(loops))
    return next(iter(chosen), None)


def _likely_tasks(nest: LoopNest, loops: Sequence[PlannedLoop]) -> int:
    """The first of three or more axes is a batch, which is often 1 if it is symbolic."""
    axes = nest.features.axes
    return math.prod(x.extent for x in loops if x.static or x.origin is not axes[0] or not axes[2:])
