"""Stages that read along one axis and write along another: a square at a time, in shared memory."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from schedules.features import Features
from schedules.gpu import loops
from schedules.gpu.costs import BLOCK_THREADS, Candidate, Cycles, arithmetic_cycles, request_cycles
from schedules.stages import StageInfo
from tedsl import te
from tedsl.errors import ScheduleError
from tedsl.ir import Load, Var, loads
from tedsl.target.cuda import WARP

_ROWS = BLOCK_THREADS // WARP
_MOST_SQUARES = 4


def candidates(s: te.Schedule, features: Features) -> Iterator[Candidate]:
    stage = features.stage
    if features.steps or features.nested or stage.in_scan or len(features.long_axes) < 2:
        return
    *others, last = features.long_axes
    operands = loops.operands(stage)
    reads = {x: [features.access(y) for y in loops.stored_reads(stage, x)] for x in operands}
    for down in others:
        turned = [
            operand
            for operand, accesses in reads.items()
            if any(x.stride(down) in (1, -1) and x.stride(last) not in (0, 1, -1) for x in accesses)
            if not any(index.reads for index in operand.indices)
        ][:_MOST_SQUARES]
        if not turned:
            continue
        lengths = {down: WARP, last: WARP}
        blocks = math.prod(
            math.ceil(features.extents[x] / lengths.get(x, 1)) for x in features.axes
        )
        busy = arithmetic_cycles(features) + 1 + 2 * len(turned)
        busy += sum(request_cycles(x, [(last, WARP)]) for x in features.writes)
        for operand, accesses in reads.items():
            busy += sum(
                request_cycles(x, [(down if operand in turned else last, WARP)]) for x in accesses
            )
        cycles = Cycles(busy * WARP * blocks, 200 + 4 * busy).cycles(blocks, BLOCK_THREADS)
        yield Candidate("squares", cycles, [stage], partial(_apply, s, stage, turned, down, last))


def _apply(
    s: te.Schedule, own: StageInfo, turned: Sequence[Load], down: Var, last: Var
) -> list[StageInfo]:
    stage, copies = s[own.tensor], []
    for operand in turned:
        with suppress(ScheduleError):  # A read under a condition may have to stay where it is.
            same = [x for x in _reads(stage) if x.buffer is operand.buffer]
            copies.append(s.precompute(own.tensor, loops.tensor_of(operand), same.index(operand)))
    axes = {axis.span.var: axis for axis in stage.loops}
    axes[down], rows = stage.split(axes[down], WARP)
    axes[last], columns = stage.split(axes[last], WARP)
    stage.reorder(*axes.values(), rows, columns)
    stage.bind(site := stage.fuse(*axes.values()), loops.BLOCKS)
    _cover_square(stage, rows, columns)
    for tensor in copies:
        copy, (read,) = s[tensor], (x for x in _reads(stage) if x.buffer is tensor.buffer)
        pairs = list(zip(copy.op.axis, read.indices, strict=True))
        order = [
            x
            for x, _ in sorted(
                pairs, key=lambda p: (down in p[1].variables, last in p[1].variables)
            )
        ]
        copy.set_scope("shared")
        copy.compute_at(stage, site)
        if len(order) > 1:
            loops.arrange(copy, order)
            copy.reorder_storage(*order)
            copy.storage_align(order[-2], WARP, 1)
            _cover_square(copy, order[-2], order[-1])
    return [own]


def _reads(stage: te.Stage) -> list[Load]:
    assert stage.op.definition
    return loads(*stage.op.definition.values)


def _cover_square(stage: te.Stage, rows: te.Axis, columns: te.Axis) -> None:
    turns, inner = stage.split(rows, _ROWS)
    stage.unroll(turns)
    stage.bind(inner, loops.THREAD_ROWS)
    stage.bind(stage.split(columns, WARP)[1], loops.THREADS)
