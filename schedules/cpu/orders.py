"""The orders in which a stage can go through its tiles. Each arranges the loops of a nest."""

import math
from collections.abc import Callable, Iterator

from schedules.arithmetic import Tile
from schedules.features import Features
from schedules.nests import LoopNest, PlannedLoop, long_loops
from schedules.stages import SHORT_AXIS, StageInfo
from tedsl.analysis import Access
from tedsl.ir import Binary, Var, dtypes, find
from tedsl.ir.stmt import CACHE_LINE
from tedsl.schedule.extraction import is_rectangular

Order = Callable[[LoopNest], None]

_CHUNK = 4096  # Elements that a producer hands over at a time, which stay in L1.
_STRIPS = (16, 32, 64)  # Rows over which a stencil's producer may be computed, or slide.
_BANDS = (48, 192)  # Likewise for a product: whole register tiles of any usual height.
_SHORT_ROW = 16  # Vectors.
_SQUARE = 64
_UNROLLED_STEPS = 4
_LIGHT_STEP = 8  # Operations.


def orders(features: Features, tile: Tile) -> Iterator[Order]:
    """Those that differ for a tile, but for `blocking.blocked`."""
    if tile.in_memory:
        yield across_rows
        return
    yield along_rows
    taken = {*tile.merged, *tile.interleaved, *tile.factors}
    axes = [var for var in features.long_axes if var not in taken or var is tile.axis]
    if tile.axis in axes[:-1]:
        yield as_written
    if _operand_order(features, axes) != axes:
        yield like_operand
    if crossing_axis(features, tile.axis):
        yield in_squares


def reduction_loops(nest: LoopNest) -> list[PlannedLoop]:
    """In the order of memory, with a few steps at a time written out to spare loop control."""
    features, tile, loops = nest.features, nest.tile, list(nest.steps)
    if is_rectangular(axis.span for axis in features.stage.reduce):
        order = step_order(features)
        loops.sort(key=lambda x: (x.is_long, x is nest.vectors, order.index(x.origin)))
    if not loops or tile.axis not in features.axes or tile.in_memory:
        return loops
    last, indices = loops[-1], [index for x in features.operands for index in x.indices]
    # If rows and steps share elements, LLVM would keep those in registers that the tile needs.
    slides = any(last.origin in x.slopes and x.slopes.keys() & tile.factors for x in indices)
    # It would also regroup the additions of unrolled dot products, and spill their sums.
    regroups = tile.dot and features.dot and features.dot.instructions > 1
    is_light = len(features.stage.formula.operations) <= _LIGHT_STEP
    if last.static and is_light and not (slides or regroups):
        if last.extent > 8 * _UNROLLED_STEPS:
            loops[-1:] = nest.split(last, _UNROLLED_STEPS, is_tile=True)
        if loops[-1].extent < 2 * _UNROLLED_STEPS:
            nest.call("unroll", loops[-1])
    nest.last_step = loops[-1]
    return loops


def step_order(features: Features) -> list[Var]:
    """The reduction's axes, from that which moves its operands most to that which least does."""

    def distance(var: Var) -> int:
        return sum(abs(access.stride(var) or 0) for access in features.operands)

    return sorted(features.steps, key=distance, reverse=True)


def one_tile(nest: LoopNest) -> None:
    nest.arrange([], [*nest.axes, *reduction_loops(nest)])
    nest.vectors = None


def as_written(nest: LoopNest) -> None:
    outer, inner = _strips(nest, nest.axes, 1)
    nest.arrange(outer, [*inner, *reduction_loops(nest)])


def like_operand(nest: LoopNest) -> None:
    """Follow the largest operand through memory, so that its producer can go a piece at a time."""
    order = _operand_order(nest.features, [loop.origin for loop in nest.axes])
    nest.arrange(sorted(nest.axes, key=lambda x: order.index(x.origin)), reduction_loops(nest))


def _operand_order(features: Features, axes: list[Var]) -> list[Var]:
    def size(access: Access) -> int:
        return access.itemsize * access.pitches[0] * access.shape[0] if access.shape else 0

    largest = max((*features.reads.values(), *features.writes), key=size)
    return sorted(axes, key=lambda var: -abs(largest.stride(var) or 0))


def along_rows(nest: LoopNest) -> None:
    """The vectors follow one another, in chunks if they are many, within strips of rows."""
    features, vectors = nest.features, nest.vectors if nest.vectors in nest.axes else None
    outer, inner = [loop for loop in nest.axes if loop is not vectors], list[PlannedLoop]()
    length = _volume(nest.lanes)
    if vectors is None:
        terms = features.depth * (length if nest.tile.axis in features.axes else 1)
        outer, inner = _strips(nest, outer, terms)
    elif vectors.extent * length > 2 * _CHUNK or not long_loops(outer):
        count = max(1, _chunk(nest, vectors.extent * length) // length)
        if not vectors.static or vectors.extent > count:
            chunks, vectors = nest.split(vectors, count)
            outer.append(chunks)
    else:
        outer, inner = _strips(nest, outer, vectors.extent * length)
    if vectors:
        nest.vectors = vectors
        inner.append(vectors)
        # Written out, a short padded row has constant masks.
        padded = any(vectors.origin in test.variables for test in features.tests)
        if padded and vectors.static and 1 < vectors.extent <= _SHORT_ROW and not nest.steps:
            if vectors.extent * _volume(nest.unrolled) <= 4 * _SHORT_ROW:
                nest.call("unroll", vectors)
    nest.arrange(outer, [*inner, *reduction_loops(nest)])


def _volume(loops: list[PlannedLoop]) -> int:
    return math.prod(loop.extent for loop in loops)


def _chunk(nest: LoopNest, length: int) -> int:
    """What the producers read for one chunk should stay in L2, for the next of them."""
    stage = nest.features.stage
    terms = nest.features.depth * max(nest.features.nested.values(), default=1)
    if not nest.vectors or not nest.vectors.static:
        return _CHUNK // terms
    most = max(math.prod(each.extents.values()) for each in stage.upstream)
    most = max(most, stage.elements * terms)
    if most <= stage.elements and not stage.has_producers:
        return _CHUNK
    return min(_CHUNK, length // 4, 8 * _CHUNK * stage.elements // most)


def _has_stencil(stage: StageInfo) -> bool:
    """Whether neighbouring rows need the same elements of something that is computed for them."""
    for reader in stage.upstream:
        movable = {b for each in reader.producers if each.is_movable for b in each.buffers}
        indices = [x for load in reader.loads if load.buffer in movable for x in load.indices[:-1]]
        if any(node.variables & reader.spans.keys() for node in find(Binary, *indices)):
            return True
    return False


def _has_product(stage: StageInfo) -> bool:
    """Whether something that is computed for it reads an operand again for each row."""
    for each in stage.upstream[1:]:
        axes = {x.span.var for x in each.axes if each.extents[x.span.var] > SHORT_AXIS}
        steps = {x.span.var for x in each.reduce if each.extents[x.span.var] > SHORT_AXIS}
        if any(
            x.variables & steps and x.variables & axes and axes - x.variables for x in each.loads
        ):
            return True
    return False


def _strips(
    nest: LoopNest, outer: list[PlannedLoop], length: int
) -> tuple[list[PlannedLoop], list[PlannedLoop]]:
    """Group rows of this length for producers: as many as fit in L1, within strips for stencils."""
    stage, long = nest.features.stage, long_loops(outer)
    if not long or not stage.has_producers:
        return outer, []
    at, rows, inner = outer.index(long[-1]), long[-1], list[PlannedLoop]()
    unit = nest.tile.factors.get(rows.origin) or (nest.tile.width if rows is nest.vectors else 1)
    length *= _volume(nest.unrolled) * (unit if rows is nest.vectors else 1)
    near = min(_STRIPS[0], 1 << max(_CHUNK // 2 // length, 1).bit_length() - 1)
    if near > 1:
        rows, *inner = nest.split(rows, near)
    levels, height = [rows], near * unit
    for strip in _STRIPS if _has_stencil(stage) else _BANDS if _has_product(stage) else ():
        if strip >= 2 * height and levels[0].extent * height >= 2 * strip:
            levels[:1], height = nest.split(levels[0], strip // height), strip
    return [*outer[:at], *outer[at + 1 :], *levels], inner


def crossing_axis(features: Features, axis: Var | None) -> Var | None:
    """An axis along which an access is contiguous that jumps along the lanes."""
    if axis not in features.axes or features.steps:
        return None
    assert axis
    accesses = (*features.reads.values(), *features.writes)
    jumping = [access for access in accesses if abs(access.stride(axis) or 0) > SHORT_AXIS]
    others = [v for v in features.long_axes if v is not axis and features.extents[v] >= SHORT_AXIS]
    return next((var for x in jumping for var in others if x.stride(var) == 1), None)


def in_squares(nest: LoopNest) -> None:
    """Square blocks, in which the lines of both sides of a transpose are used up while in L1."""
    tile, outer, middle, inner = nest.tile, [], [], []
    across, line = (
        crossing_axis(nest.features, tile.axis),
        CACHE_LINE // nest.features.writes[0].itemsize,
    )
    for loop in nest.axes:
        if loop.origin in (across, tile.axis):
            unit = tile.sides.get(loop.origin, 1)
            if 1 < unit < line:
                loop, part = nest.split(loop, line // unit)
                inner.append(part)
            loop, part = nest.split(loop, max(1, _SQUARE // (max(unit, line) if unit > 1 else 1)))
            middle.append(part)
        outer.append(loop)
    for loops in (middle, inner):
        loops.sort(key=lambda loop: loop.origin is tile.axis)
    nest.arrange([*outer, *middle, *inner], [])
    nest.shared, nest.vectors = outer, None


def across_rows(nest: LoopNest) -> None:
    """For sums that wait in L1: a chunk of columns at a time, through all rows."""
    features, vectors = nest.features, nest.vectors
    assert vectors
    outer = [loop for loop in nest.axes if loop is not vectors]
    few = _volume([loop for loop in nest.unrolled if loop.origin in features.axes])
    room = features.target.l1_bytes // 2 // dtypes.itemsize(features.dtype) // few
    tasks = 1 if long_loops(outer) else 2
    count = min(room // nest.tile.width, max(16, -(-vectors.extent // tasks)))
    chunks, vectors = nest.split(vectors, max(count, 1))
    steps = reduction_loops(nest)
    nest.arrange([*outer, chunks], [*steps, vectors])
    nest.bands, nest.vectors = next(reversed(steps), None), None
