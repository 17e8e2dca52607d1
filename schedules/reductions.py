"""Loops for reductions that pass over their operands once: sums, statistics and small windows."""

from schedules.maps import CHUNK, strips, sweep
from schedules.nesting import Loop, Nest, long_loops
from schedules.structure import Work
from tedsl.ir import Var, dtypes
from tedsl.target import Target

_WINDOW = 32  # The longest reduction that is written out in full.
_ACCUMULATORS = 4
_LONG_ROW = 512
_FEW_ROWS = 8


def along_reduction(work: Work, cpu: Target) -> bool:
    """Whether vectors should run along the reduction's last axis, and not along the result's."""
    if not work.long_steps or not work.long_axes:
        return bool(work.long_steps)
    step, axis, lanes = work.long_steps[-1], work.long_axes[-1], cpu.lanes(work.dtype)
    if work.extents[step] < lanes and work.depth <= _WINDOW:
        return False

    def awkwardness(var: Var) -> tuple[int, int]:
        jumps = sum(work.stride(load, var) not in (0, 1, -1) for load in work.loads)
        return jumps, -min(work.extents[var], lanes)

    ragged = any(axis in each.span.variables for each in work.reduce)
    return ragged or awkwardness(step) < awkwardness(axis)


def schedule_reduction(nest: Nest, cpu: Target) -> None:
    work, lanes, long = nest.work, cpu.lanes(nest.work.dtype), long_loops(nest.axes)
    if along_reduction(work, cpu) or not long:
        return _along_rows(nest, lanes)
    others, last = [loop for loop in nest.axes if loop is not long[-1]], long[-1]
    if all(loop.static for loop in nest.reduce) and work.depth <= _WINDOW:
        sweep(nest, others, last, nest.reduce, 2 * lanes)
        nest.unroll(*nest.reduce)
    elif last.extent <= 8 * lanes or not work.is_rectangular:
        sweep(nest, others, last, nest.reduce, 8 * lanes)
    else:
        _across_rows(nest, others, last, lanes)


def _sharing(nest: Nest, loop: Loop, last: Loop) -> bool:
    """Whether the iterations of `loop` read the same vectors along `last` of some operand."""
    operands = [load for load in nest.work.operands if last.origin in load.variables]
    return any(loop.origin not in load.variables for load in operands)


def _along_rows(nest: Nest, lanes: int) -> None:
    """Several vectors of partial results for each element, so that none waits for another."""
    work = nest.work
    steps, last = nest.merged(nest.reduce)
    outer, rows = strips(nest, nest.axes, work.depth)
    # As in a matrix times a vector, rows that share an operand take turns with each load of it.
    shared = (
        [x for x in long_loops(outer) if _sharing(nest, x, last)] if work.is_rectangular else []
    )
    tile = []
    for loop in shared[-2:] if not rows else ():
        outer[outer.index(loop)], part = nest.split(loop, 3)
        tile.append(part)
    most = _ACCUMULATORS * (2 if last.static and last.extent >= _LONG_ROW and not tile else 1)
    count = min(most // len(work.reduction.state), last.extent // lanes // 2)
    if len(tile) > 1:
        count = 1
        outer.sort(key=lambda loop: -loop.extent)
    vectors, last = nest.split(last, lanes << max(count, 1).bit_length() - 1)
    nest.order(outer, [*rows, *steps, vectors, *tile, last])
    nest.vectors = vectors, last
    nest.unroll(*tile)
    nest.vectorize(last)


def _across_rows(nest: Nest, others: list[Loop], last: Loop, lanes: int) -> None:
    """Whole rows are added to results that wait in L1, several rows at a time."""
    few = [x for x in others if x.static and x.extent <= _FEW_ROWS and _sharing(nest, x, last)][-1:]
    room = 4 * CHUNK // dtypes.itemsize(nest.work.dtype) // (few[0].extent if few else 1)
    outer = [loop for loop in others if loop not in few]
    tasks = 1 if long_loops(outer) else 2
    width = min(room // lanes, max(32, -(-last.extent // tasks // lanes))) * lanes
    chunks, last = nest.split(last, width)
    (vectors, last), (steps, step) = nest.split(last, 2 * lanes), nest.split(nest.reduce[-1], 4)
    nest.order([*outer, chunks], [*nest.reduce[:-1], steps, vectors, *few, step, last])
    nest.bands = steps
    nest.unroll(step)
    nest.vectorize(last)
