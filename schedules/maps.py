"""Loops for stages without a reduction: element-wise work, stencils and transposes."""

from schedules.nesting import Loop, Nest, long_loops
from schedules.structure import Work
from tedsl.ir import Load, Var
from tedsl.target import Target

CHUNK = 4096
"""Elements that a producer hands over at a time, which stay in L1."""
_STRIP = 16  # Rows of a stencil's producer, enough to make its overlap small.
_SHORT_ROW = 16
_HEAVY = 8
_TRANSPOSE_BLOCK = 64


def schedule_map(nest: Nest, cpu: Target, last_axis: Var | None = None) -> None:
    """Vectors along the contiguous axis, which is `last_axis` if the storage was reordered."""
    work, lanes = nest.work, cpu.lanes(nest.work.dtype)
    if not nest.axes:
        return
    long = long_loops(nest.axes) or nest.axes
    last = next((loop for loop in long if loop.origin is last_axis), long[-1])
    cases = [loop for loop in nest.axes if loop.origin in work.cases and loop is not last]
    others = [loop for loop in nest.axes if loop is not last and loop not in cases]
    crossing = transposed_load(work, last.origin)
    if cases:
        # Follow the operand's order, so that its producer can go a piece at a time.
        first = work.loads[:1]
        others.sort(key=lambda loop: [-abs(work.stride(x, loop.origin) or 0) for x in first])
        vectors, last = nest.split(last, lanes)
        nest.order(others, [vectors, *cases, last])
        nest.unroll(*cases)
        nest.vectorize(last)
    elif crossing:
        _transpose(nest, others, last, crossing[1], lanes)
    elif work.divisors:
        outer, inner = nest.by_divisors([*others, last])
        last = inner.pop() if inner and inner[-1].origin is last.origin else outer.pop()
        vectors, last = nest.split(last, 2 * lanes)
        nest.order(outer, [*inner, vectors, last])
        nest.vectorize(last)
    else:
        if not nest.hosts and last_axis is None and not work.scan:
            others, last = nest.merged(nest.axes)
        # A long formula needs several vectors in flight, to hide the latency of its steps.
        # So does the last pass over a row that its producers have just read.
        wide = (work.cost > _HEAVY or (nest.hosts and last.static)) and last.extent >= 16 * lanes
        sweep(nest, others, last, [], lanes * (4 if wide else 2))


def sweep(nest: Nest, outer: list[Loop], last: Loop, window: list[Loop], width: int) -> None:
    """Vectors of `width` along `last`, with the `window` loops around each vector."""
    inner: list[Loop] = []
    if last.extent > 2 * CHUNK or not long_loops(outer):
        chunk = CHUNK
        if nest.hosts and last.static:
            # What the producers read for one chunk should stay in L2, for the next of them.
            fitting = 8 * CHUNK * nest.work.iterations // max(nest.work.upstream, 1)
            chunk = max(width, min(CHUNK, last.extent // 4, fitting) // width * width)
        if not last.static or last.extent > chunk:
            chunks, last = nest.split(last, chunk)
            outer = [*outer, chunks]
    else:
        outer, inner = strips(nest, outer, last.extent)
    vectors, lanes = nest.split(last, width)
    nest.order(outer, [*inner, vectors, *window, lanes])
    nest.vectors = vectors, lanes
    # Written out, a short padded row has constant masks.
    padded = any(last.origin in test.variables for test in nest.work.tests)
    if padded and vectors.static and vectors.extent <= _SHORT_ROW:
        nest.unroll(vectors)
    nest.vectorize(lanes)


def strips(nest: Nest, outer: list[Loop], row: int) -> tuple[list[Loop], list[Loop]]:
    """Group rows of this length for producers: as many as fit in L1, within strips for stencils."""
    long = long_loops(outer)
    if not long or not nest.hosts:
        return outer, []
    rest, rows = [loop for loop in outer if loop is not long[-1]], long[-1]
    inner: list[Loop] = []
    near = min(_STRIP, 1 << max(CHUNK // 2 // row, 1).bit_length() - 1)
    if near > 1:
        rows, *inner = nest.split(rows, near)
    if near < _STRIP < rows.extent * near:
        return [*rest, *nest.split(rows, _STRIP // near)], inner
    return [*rest, rows], inner


def transposed_load(work: Work, last: Var) -> tuple[Load, Var] | None:
    """A load that jumps along the axis `last`, and another axis along which it is contiguous."""
    axes = [axis for axis in work.long_axes if work.extents[axis] >= 4]
    if work.reduce or work.definition.kind != "compute" or last not in axes:
        return None
    jumping = [load for load in work.loads if abs(work.stride(load, last) or 0) > 4]
    return next(((x, axis) for x in jumping for axis in axes if work.stride(x, axis) == 1), None)


def _transpose(nest: Nest, others: list[Loop], last: Loop, across: Var, lanes: int) -> None:
    """Blocks of square tiles, of which a row is a vector on one side and a column on the other."""
    at = [loop.origin for loop in others].index(across)
    (rows, row), (columns, column) = nest.split(others.pop(at), lanes), nest.split(last, lanes)
    height = min(nest.work.divisors.get(across, _TRANSPOSE_BLOCK), _TRANSPOSE_BLOCK)
    row_blocks, rows = nest.split(rows, max(1, height // lanes))
    column_blocks, columns = nest.split(columns, max(1, _TRANSPOSE_BLOCK // lanes))
    outer = [*others[:at], row_blocks, *others[at:], column_blocks]
    nest.order([*outer, rows, columns], [row, column])
    nest.outer = outer
    nest.unroll(row)
    nest.vectorize(column)


def schedule_tile(nest: Nest) -> None:
    """The copy of one tile of a transpose: a vector for each of its rows."""
    *rows, last = long_loops(nest.axes) or nest.axes
    nest.unroll(*(nest.split(loop, loop.extent)[1] for loop in rows if loop.extent <= _SHORT_ROW))
    nest.vectorize(nest.split(last, min(last.extent, _SHORT_ROW))[1])
