"""Loops for the stages that pass over their operands once: maps, transposes and reductions."""

from contextlib import suppress

from schedules.nesting import Loop, Nest
from schedules.structure import Work
from tedsl.codegen.target import Cpu
from tedsl.errors import ScheduleError
from tedsl.ir import Load, Reduction, Var, dtypes, find

_CHUNK = 4096  # Elements that producers hand over at a time, which stay in L1.
_STRIP = 16  # Rows of a stencil's producer, enough to make its overlap small.
_WINDOW = 32  # The longest reduction that is written out in full.
_SHORT_ROW = 16
_TRANSPOSE_BLOCK = 64


def _long(loops: list[Loop]) -> list[Loop]:
    return [loop for loop in loops if loop.extent > 1 or not loop.static]


def is_flat(work: Work, outer: Var, inner: Var) -> bool:
    """Whether two axes walk through every operand as one longer axis would."""
    if any({outer, inner} & test.variables for test in work.tests):
        return False
    for load in work.loads:
        places = [n for n, index in enumerate(load.indices) if {outer, inner} & index.variables]
        if places and not (
            len(places) == 2
            and [load.indices[n] for n in places] == [outer, inner]
            and all(
                not size.variables and size.value == 1
                for size in load.buffer.shape[places[0] + 1 : places[1]]
            )
            and load.buffer.shape[places[1]] is work.spans[inner].stop
        ):
            return False
    return True


def _merged(nest: Nest, loops: list[Loop]) -> tuple[list[Loop], Loop]:
    """The other loops, and the last one fused with as many before it as are flat with it."""
    long, work = _long(loops) or loops[-1:], nest.work
    count = 1
    while count < len(long) and long[-count].extent == work.extents[long[-count].origin]:
        if not is_flat(work, long[-count - 1].origin, long[-count].origin):
            break
        count += 1
    first, last = loops.index(long[-count]), loops.index(long[-1])
    return loops[:first] + loops[last + 1 :], nest.fuse(loops[first : last + 1])


def _by_divisors(nest: Nest, loops: list[Loop]) -> tuple[list[Loop], list[Loop]]:
    """Split each loop whose axis is divided in an index, which then needs no division."""
    outer, inner = [], []
    for loop in loops:
        divisor = nest.work.divisors.get(loop.origin, loop.extent)
        if divisor < loop.extent:
            loop, part = nest.split(loop, divisor)
            inner.append(part)
        outer.append(loop)
    return outer, inner


def _strips(nest: Nest, outer: list[Loop], row: int) -> tuple[list[Loop], list[Loop]]:
    """Group rows of this length for producers: as many as fit in L1, within strips for stencils."""
    long = _long(outer)
    if not long:
        return outer, []
    rest, rows = [loop for loop in outer if loop is not long[-1]], long[-1]
    inner, near = [], min(_STRIP, 1 << max(_CHUNK // 2 // row, 1).bit_length() - 1)
    if near > 1:
        rows, *inner = nest.split(rows, near)
    if near < _STRIP and rows.extent * near > _STRIP:
        return [*rest, *nest.split(rows, _STRIP // near)], inner
    return [*rest, rows], inner


def _sweep(
    nest: Nest, outer: list[Loop], last: Loop, window: list[Loop], width: int, hosts: bool
) -> None:
    """Vectors along `last`, with the `window` loops around each vector."""
    inner: list[Loop] = []
    if last.extent > 2 * _CHUNK or not _long(outer):
        chunk = (
            max(width, min(_CHUNK, last.extent // 4 // width * width))
            if hosts and last.static
            else _CHUNK
        )
        if not last.static or last.extent > chunk:
            chunks, last = nest.split(last, chunk)
            outer = [*outer, chunks]
    elif hosts:
        outer, inner = _strips(nest, outer, last.extent)
    vectors, lanes = nest.split(last, width)
    nest.order(outer, [*inner, vectors, *window, lanes], hosts)
    # Written out, a short padded row has constant masks.
    if (
        vectors.static
        and vectors.extent <= _SHORT_ROW
        and any(last.origin in t.variables for t in nest.work.tests)
    ):
        nest.unroll(vectors)
    nest.vectorize(lanes)


def transposed_load(work: Work, last: Var) -> tuple[Load, Var] | None:
    """A load that jumps along the axis `last`, and another axis along which it is contiguous."""
    axes = [a.span.var for a in work.axes if work.extents[a.span.var] >= 4]
    if work.reduce or work.definition.kind != "compute" or last not in axes:
        return None
    for load in work.loads:
        if abs(work.stride(load, last) or 0) > 4:
            for axis in axes:
                if work.stride(load, axis) == 1:
                    return load, axis
    return None


def schedule_map(nest: Nest, cpu: Cpu, hosts: bool, last_axis: Var | None = None) -> None:
    """A stage with no reduction loops. `hosts` says that producers may come to its sites."""
    work, lanes = nest.work, cpu.lanes(nest.work.dtype)
    if not nest.axes:
        return
    long = _long(nest.axes) or nest.axes
    last = next((loop for loop in long if loop.origin is last_axis), long[-1])
    cases = [loop for loop in nest.axes if loop.origin in work.cases and loop is not last]
    others = [loop for loop in nest.axes if loop is not last and loop not in cases]
    if cases:
        # Follow the operand's order, so that its producer can go a piece at a time.
        others.sort(
            key=lambda loop: -abs(work.stride(work.loads[0], loop.origin) or 0) if work.loads else 0
        )
        vectors, last = nest.split(last, lanes)
        nest.order(others, [vectors, *cases, last], hosts)
        nest.unroll(*cases)
        nest.vectorize(last)
    elif crossing := transposed_load(work, last.origin):
        _transpose(nest, others, last, crossing[1], lanes)
    elif work.divisors:
        outer, inner = _by_divisors(nest, [*others, last])
        if last.origin in work.divisors and inner and inner[-1].origin is last.origin:
            last = inner.pop()
        else:
            last = outer.pop()
        vectors, last = nest.split(last, 2 * lanes)
        nest.order(outer, [*inner, vectors, last], hosts)
        nest.vectorize(last)
    else:
        if not hosts and last is long[-1] and not work.scan:
            others, last = _merged(nest, nest.axes)
        _sweep(nest, others, last, [], lanes * (WIDE[0] if work.cost > 8 else 2), hosts)


WIDE = [2]


def _transpose(nest: Nest, others: list[Loop], last: Loop, across: Var, lanes: int) -> None:
    """Square tiles, of which a row is a vector on one side and a column on the other."""
    first = next((loop for loop in others if loop.origin is across), None)
    if first is None:
        return _sweep(nest, others, last, [], lanes, False)
    others = [loop for loop in others if loop is not first]
    (rows, row), (columns, column) = nest.split(first, lanes), nest.split(last, lanes)
    block = max(1, min(nest.work.divisors.get(across, _TRANSPOSE_BLOCK), _TRANSPOSE_BLOCK) // lanes)
    (row_blocks, rows), (column_blocks, columns) = (
        nest.split(rows, block),
        nest.split(columns, _TRANSPOSE_BLOCK // lanes),
    )
    at = [loop.origin for loop in nest.axes].index(across)
    outer = [*others[:at], row_blocks, *others[at:], column_blocks]
    nest.order([*outer, rows, columns], [row, column])
    nest.outer = outer
    nest.unroll(row)
    nest.vectorize(column)


def schedule_tile(nest: Nest) -> None:
    """The copy of one tile of a transpose: a vector for each of its rows."""
    *rows, last = _long(nest.axes) or nest.axes
    nest.unroll(*(nest.split(loop, loop.extent)[1] for loop in rows if loop.extent <= _SHORT_ROW))
    nest.vectorize(nest.split(last, min(last.extent, _SHORT_ROW))[1])


def along_reduction(work: Work, cpu: Cpu) -> bool:
    """Whether vectors should run along the reduction's last axis, and not along the result's."""
    steps = [a.span.var for a in work.reduce if work.extents[a.span.var] > 1]
    axes = [a.span.var for a in work.axes if work.extents[a.span.var] > 1]
    if not steps or not axes:
        return bool(steps)
    ragged = any(axes[-1] in end.variables for a in work.reduce for end in a.span.children[1:])

    def jumps(axis: Var) -> int:
        return sum(work.stride(load, axis) not in (0, 1, -1) for load in work.loads)

    lanes = cpu.lanes(work.dtype)
    if work.depth < lanes or (work.depth <= _WINDOW and work.extents[steps[-1]] < lanes):
        return False
    return ragged or (jumps(steps[-1]), -min(work.extents[steps[-1]], lanes)) < (
        jumps(axes[-1]),
        -min(work.extents[axes[-1]], lanes),
    )


def schedule_reduction(nest: Nest, cpu: Cpu, hosts: bool) -> None:
    """A reduction that is no contraction."""
    work, lanes = nest.work, cpu.lanes(nest.work.dtype)
    long = _long(nest.axes)
    if along_reduction(work, cpu) or not long:
        steps, last = _merged(nest, nest.reduce)
        values = len(find(Reduction, *work.definition.values)[-1].state)
        count = max(1, min(4 // values, last.extent // lanes // 2)) if last.static else 2
        vectors, last = nest.split(last, lanes * (1 << count.bit_length() - 1))
        outer, rows = _strips(nest, nest.axes, work.depth) if hosts else (nest.axes, [])
        # Rows that share an operand, as in a matrix times a vector, take turns with it.
        if (
            long
            and not rows
            and any(
                long[-1].origin not in x.variables and last.origin in x.variables
                for x in work.loads
            )
            and work.is_static(last.origin)
        ):
            blocks, row = nest.split(outer[-1], 3 if last.extent > 2 * lanes else 4)
            nest.order([*outer[:-1], blocks], [*steps, vectors, row, last], hosts)
            nest.unroll(row)
        else:
            nest.order(outer, [*rows, *steps, vectors, last], hosts)
        nest.vectorize(last)
        return

    others, last = [loop for loop in nest.axes if loop is not long[-1]], long[-1]
    window = all(loop.static for loop in nest.reduce) and work.depth <= _WINDOW
    if (
        window
        or last.extent <= 8 * lanes
        or any(
            v.kind == "index" for a in work.reduce for e in a.span.children[1:] for v in e.variables
        )
    ):
        _sweep(nest, others, last, nest.reduce, lanes * (2 if window else 8), hosts)
        if window:
            nest.unroll(*nest.reduce)
        return
    # Whole rows are added to sums that wait in L1, several rows at a time.
    width = _CHUNK * 4 // dtypes.itemsize(work.dtype)
    chunks, last = nest.split(last, min(width, max(256, -(-last.extent // 2 // lanes) * lanes)))
    (vectors, last), (steps, step) = nest.split(last, 2 * lanes), nest.split(nest.reduce[-1], 4)
    nest.order([*others, chunks], [*nest.reduce[:-1], steps, vectors, step, last], hosts)
    nest.unroll(step)
    nest.vectorize(last)


def schedule_ordered(nest: Nest, cpu: Cpu, free: list[Var]) -> None:
    """A recurrence, scatter or scan: vectors and threads along the loops that are `free`."""
    long = _long(nest.axes)
    with suppress(ScheduleError):
        if long and long[-1].origin in free:
            nest.vectorize(nest.split(long[-1], 2 * cpu.lanes(nest.work.dtype))[1])
    if len(long) > 1 and long[0].origin in free:
        nest.outer = long[:1]
