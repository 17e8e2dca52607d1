"""Cutting a long reduction with few results into partial ones, to occupy the whole GPU."""

import math

from schedules.features import Features
from schedules.gpu import loops
from schedules.gpu.costs import BLOCK_THREADS, MULTIPROCESSORS
from tedsl import te
from tedsl.schedule.extraction import is_rectangular

_ENOUGH_THREADS = 4 * MULTIPROCESSORS * BLOCK_THREADS
_TERMS_OF_A_THREAD = 32
_FEWEST_PARTS, _SYMBOLIC_PARTS = 8, 128


def cut(s: te.Schedule, features: Features) -> bool:
    """Say whether it did."""
    stage, steps = features.stage, features.long(features.steps)
    is_plain = not stage.in_scan and is_rectangular(axis.span for axis in stage.reduce)
    if not (steps and is_plain and features.static.issuperset(features.axes)):
        return False
    # Where the terms are neighbours in memory, a whole block shares each result.
    along = all(x.stride(steps[-1]) in (0, 1, -1) for x in features.operands)
    team = BLOCK_THREADS if along else 1
    parts = _ENOUGH_THREADS // (stage.elements * team)
    is_static = features.static.issuperset(steps)
    if is_static:
        parts = min(parts, features.depth // (team * _TERMS_OF_A_THREAD))
    if parts < _FEWEST_PARTS or (is_static and features.depth < 2048):
        return False
    face, first = s[stage.tensor], steps[0]
    is_long = first not in features.static or features.extents[first] >= parts
    whole = loops.fused(face, loops.axes_of(face, [first] if is_long else features.steps))
    if isinstance(whole.extent, int):
        unit = 4 * team if whole.extent >= 4 * team * parts else 1
        outer, _ = face.split(whole, math.ceil(whole.extent / parts / unit) * unit)
    else:
        outer, _ = face.split(whole, nparts=min(parts, _SYMBOLIC_PARTS))
    s.rfactor(stage.tensor, outer, -1 if along else 0)
    return True
