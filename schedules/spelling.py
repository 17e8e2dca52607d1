"""Undoing differences of spelling, so that equal programs get equal schedules."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress

from schedules.stages import SHORT_AXIS, StageInfo
from tedsl import te
from tedsl.analysis import typical, typical_length
from tedsl.analysis.dot_products import best_offset
from tedsl.errors import ScheduleError
from tedsl.ir import ZERO, Binary, Const, Expr, Node, Range, Reduction, Var, find, walk
from tedsl.lang.definition import main_reduction, outer_reductions
from tedsl.schedule.extraction import is_rectangular, is_size, merged
from tedsl.target import Target

_WRITTEN_OUT = 16  # Terms of a reduction that lowering writes out inside a formula.


def open_reductions(s: te.Schedule, target: Target) -> None:
    """Make each long reduction the only one of some stage, where its loops can be scheduled."""
    pending = [stage.op.output(0) for stage in s.stages]
    for tensor in pending:
        op = s[tensor].op
        assert op.definition
        found = outer_reductions(*op.definition.values)
        if op.definition.kind != "compute" or not found or not all(x.operands for x in found):
            continue
        long = {a.span.var for a in op.axis if not isinstance(a.extent, int) or a.extent > 1}
        own = main_reduction(op.definition)
        if own is None or not own.variables >= long:
            if any(_is_long(x) or not x.variables >= long for x in found):
                pending += s.extract_reductions(tensor, conditional=True)
            continue
        if merged(own):
            s.merge_reductions(tensor)
            pending.append(tensor)
        elif is_rectangular(own.ranges) and not own.where.reads:
            inner = outer_reductions(*own.sources)
            if any(map(_is_long, inner)) and all(x.operands for x in inner):
                pending += s.extract_inner_reductions(tensor)
            elif offset := best_offset(own, op.definition.axes, target):
                with suppress(ScheduleError):
                    s.offset_factor(tensor, *offset)


def _is_long(reduction: Reduction) -> bool:
    """With those inside it."""
    ranges = find(Range, reduction)
    ends = [end for span in ranges for end in (span.start, span.stop)]
    terms = math.prod(typical_length(span, {}) for span in ranges)
    return terms > _WRITTEN_OUT or not all(isinstance(end, Const) for end in ends)


def next_divisor(
    s: te.Schedule, stage: StageInfo, roots: Iterable[Node], extents: Mapping[Var, int]
) -> tuple[Var, Expr] | None:
    """An axis that was flattened from two, as `f // n` and `f % n` betray, and its `n`."""
    found = [
        (node.a, node.b)
        for node in walk(*roots)
        if isinstance(node, Binary) and node.op in ("floordiv", "mod") and node.a in extents
        if isinstance(node.a, Var) and is_size(node.b) and s._can_record(node.b)
    ]
    axes = [axis.span.var for axis in reversed(stage.axes)]
    last = next((var for var in axes if not stage.is_short(var)), None)
    for var, size in sorted(found, key=lambda pair: typical(pair[1])):
        span = stage.spans.get(var)
        if span and (span.start is not ZERO or span.stop is size or not is_size(span.stop)):
            continue
        if isinstance(size, Const) and not 1 < size.value < extents[var]:
            continue
        # Rows that come in twos and threes are divided once for each row, which costs nothing.
        # But a producer needs whole groups of them.
        if (
            typical(size) > SHORT_AXIS
            or var is last
            or span is None
            or stage.reduce
            or stage.has_producers
        ):
            return var, size
    return None
