"""Cutting a reduction into partial ones: for threads, or to keep a product's panels in L2."""

import math

from schedules.cpu import blocking
from schedules.cpu.candidates import Candidate
from schedules.cpu.threads import ENOUGH_TASKS, PARALLEL_CYCLES
from schedules.features import Features
from tedsl import te
from tedsl.schedule.extraction import is_rectangular

_FEW_TASKS = 16
_STEPS_OF_A_PART = 120  # So that combining the parts costs next to nothing.
_SYMBOLIC_PART = 1 << 14  # Terms.
_WRITES_OF_AN_ELEMENT = 16  # Of a private copy, so that merging costs next to nothing.
_MOST_COPIES = 64
_PANELS_IN_L2 = 16
_REUSE = 20  # From this many uses of each element, a panel is worth keeping near.


def for_threads(s: te.Schedule, features: Features, candidate: Candidate) -> te.Tensor | None:
    """If the results are too few to share out, give threads bands of the reduction."""
    stage, tile = features.stage, candidate.tile
    if not _can_cut(features) or not features.static.issuperset(features.axes):
        return None
    tasks = math.prod(x.extent for x in candidate.nest(features, stage.box).shared)
    first = features.long(features.steps)[0]
    line = [*tile.merged, tile.axis] if tile.axis and first in tile.merged else [first]
    if tasks >= _FEW_TASKS or not all(var in stage.spans for var in line):
        return None
    length = math.prod(features.extents[var] for var in line)
    unit = tile.width if tile.axis in line else tile.factors.get(first, 1)
    terms = features.depth // length
    if features.static.issuperset(line):
        steps = features.depth // (tile.width if tile.axis in features.steps else 1)
        parts = min(ENOUGH_TASKS // tasks, steps // _STEPS_OF_A_PART, length // unit)
        parts = min(parts, int(candidate.cycles / PARALLEL_CYCLES))
        if parts < 2:
            return None
        factor = -(-length // parts // unit) * unit
    elif stage.elements <= _FEW_TASKS:
        factor = max(_SYMBOLIC_PART // terms // unit, 1) * unit
    else:
        return None
    order = [axis.span.var for axis in stage.reduce]
    axes = stage.reduce[order.index(first) : order.index(line[-1]) + 1]
    whole = s[stage.tensor].fuse(*axes) if len(axes) > 1 else axes[0]
    return _first(s.rfactor(stage.tensor, s[stage.tensor].split(whole, factor)[0]))


def for_private_copies(s: te.Schedule, features: Features, candidate: Candidate) -> None:
    """Give threads a copy each of a scatter's target, if that is small beside the writes."""
    stage, target = features.stage, features.writes[0]
    if stage.in_scan or not features.long_axes:
        return
    first, shared = features.long_axes[0], candidate.nest(features, stage.box).shared
    is_static = first in features.static and not any(x.variables for x in target.buffer.shape)
    parts = min(stage.elements // math.prod(target.shape) // _WRITES_OF_AN_ELEMENT, _MOST_COPIES)
    parts = min(parts, features.extents[first], int(candidate.cycles / PARALLEL_CYCLES))
    if is_static and parts > 1 and not (shared and shared[0].origin is first):
        axis = next(axis for axis in stage.axes if axis.span.var is first)
        s.rfactor(stage.tensor, s[stage.tensor].split(axis, nparts=parts)[0])


def for_cache(s: te.Schedule, features: Features, candidate: Candidate) -> te.Tensor | None:
    """Cut a product whose panels crowd L2 into partial ones, with several panels in L2 at once."""
    stage, room = features.stage, features.target.l2_bytes
    operands = blocking.sides(features, candidate.tile)
    if not operands or not _can_cut(features) or len(features.steps) > 1:
        return None
    rows = math.prod(features.extents[x] for x in features.long_axes if operands.is_row_like(x))
    if (
        operands.panel_bytes >= room // 2
        and rows >= _REUSE
        and candidate.tile.axis in features.axes
    ):
        blocks = -(-operands.panel_bytes * _PANELS_IN_L2 // room)
        parts, _ = s[stage.tensor].split(stage.reduce[0], nparts=blocks)
        return _first(s.rfactor(stage.tensor, parts))
    return None


def _can_cut(features: Features) -> bool:
    """Later axes may depend on a long first one, as those of a triangle do, but not on data."""
    stage, spans = features.stage, [axis.span for axis in features.stage.reduce]
    if not stage.is_compute or stage.in_scan or not features.long(features.steps):
        return False
    fixed = spans[:1] if features.extents.get(spans[0].var, 1) > 1 else spans
    return is_rectangular(fixed) and not any(span.reads for span in spans)


def _first(tensors: te.Tensor | tuple[te.Tensor, ...]) -> te.Tensor:
    return tensors[0] if isinstance(tensors, tuple) else tensors
