"""The tiles worth costing: which axis gets the lanes, and what is unrolled beside it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from schedules.arithmetic import Tile
from schedules.features import Features, halves
from schedules.stages import SHORT_AXIS
from tedsl.analysis import Access
from tedsl.ir import Const, Var, dtypes
from tedsl.schedule.extraction import is_rectangular

Unrolled = tuple[tuple[Var, int], ...]

_WINDOW = 32  # The longest reduction that is written out in full.
_WORTH_ROWS = 12  # Steps, from which a loop with rows may beat writing all out.
_WORTH_WRAPPING = 256  # Steps, beside which it costs nothing that no tail can follow the tiles.
_MOST_DIGITS = 8
_MOST_COPIES = 256  # Of a formula, by unrolling.
_MOST_SHORT = 32  # Of those, for short axes.
_MOST_AXES = 3  # That are tried for the lanes, or for the rows, beside the obvious ones.
_MERGED_ROW = 1024
_ROWS_AT_ONCE = 4  # That are added to sums which wait in memory.
_DOT_TILES = ((3, 4), (4, 3), (2, 4), (4, 2), (4, 6), (6, 4))


def lane_axes(features: Features) -> list[Var]:
    """The axes along which something is contiguous, and the longest others."""
    if features.fixed_lanes:
        return [features.fixed_lanes[0]]
    axes = [var for var in features.long_axes if var not in features.ragged]
    steps = features.long(features.steps)
    accesses = [*features.reads.values(), *features.writes]
    dense = [v for v in (*axes[::-1], *steps) if any(x.stride(v) in (1, -1) for x in accesses)]
    longest = sorted(axes, key=lambda var: min(features.extents[var], _WINDOW))[::-1]
    others = longest[: _MOST_AXES if steps else 1] + [x for x in steps if not features.is_short(x)]
    last = [var for var in axes if not features.is_short(var)][-1:]
    return list(dict.fromkeys([*axes[-1:], *last, *dense, *others[: _MOST_AXES + 1]]))


def _whole(features: Features, variables: Sequence[Var]) -> Unrolled:
    return tuple((var, features.extents[var]) for var in variables)


def _window(features: Features, axis: Var | None) -> Unrolled:
    """The reduction's loops that are written out: all if they are few, and else the short last."""
    steps = [var for var in features.long(features.steps) if var is not axis]
    if all(var in features.static for var in steps) and axis not in features.steps:
        if features.depth <= _WINDOW:
            return _whole(features, steps)
    after = features.steps[features.steps.index(axis) + 1 :] if axis in features.steps else []
    short = [var for var in steps if var in after and features.is_short(var)]
    # What a `%` picks, such as a nibble of a byte, is then a constant.
    digits = [halves(var)[1] for var, size in features.divisions if isinstance(size, Const)]
    short += [var for var in steps if var in digits and features.extents[var] <= _MOST_DIGITS]
    return _whole(features, list(dict.fromkeys(short)))


def _short_axes(features: Features, axis: Var | None) -> list[Unrolled]:
    """The ways to unroll whole axes: those that pick a formula, and with them all short ones."""
    axes = features.long_axes
    axes = [var for var in axes if var is not axis and var not in features.ragged]
    cases = [var for var in axes if var in features.cases]
    inside = features.axes[features.axes.index(axis) :] if axis in features.axes else []
    moving = [x for x in features.reads.values() if axis is None or axis in x.variables]

    def pays(var: Var) -> bool:
        """Whether its copies fill whole vectors together, or share something."""
        accesses = [*moving, *features.writes]
        return var in inside or any(abs(x.stride(var) or 0) <= SHORT_AXIS for x in accesses)

    short = [var for var in axes if var in cases or (features.is_short(var) and pays(var))]
    while math.prod(features.extents[var] for var in short) > _MOST_SHORT and short != cases:
        short.remove(next(var for var in short if var not in cases))
    return [_whole(features, each) for each in dict.fromkeys([tuple(cases), tuple(short)])]


def scalar_tiles(features: Features) -> Iterator[Tile]:
    for short in _short_axes(features, None):
        yield from _if_small(Tile(None, 1, (*_window(features, None), *short)))
    yield Tile()


def _if_small(tile: Tile) -> Iterator[Tile]:
    if math.prod(tile.factors.values()) <= _MOST_COPIES:
        yield tile


def vector_tiles(
    features: Features, axis: Var, reads: Sequence[Access], may_merge: bool
) -> Iterator[Tile]:
    """`reads` are the stage's, as they are once its operands are packed."""
    window = _window(features, axis)
    yield from _with_window(features, axis, window, reads, may_merge)
    if len(window) == len(features.long(features.steps)) and features.depth >= _WORTH_ROWS:
        found = _with_window(features, axis, (), reads, False)
        yield from (tile for tile in found if tile.unrolled and not tile.in_memory)


def _with_window(
    features: Features, axis: Var, window: Unrolled, reads: Sequence[Access], may_merge: bool
) -> Iterator[Tile]:
    has_loop = len(window) < len(features.long(features.steps))
    merged = _flat_before(features, axis) if may_merge or axis in features.steps else ()
    for short in _short_axes(features, axis):
        taken = {axis, *dict(short)}
        for width in _widths(features, axis, (), has_loop):
            options = _rows(features, axis, width, short, reads, taken) if has_loop else [()]
            for rows in options:
                yield from _if_small(Tile(axis, width, (*window, *rows, *short)))
    for width in _widths(features, axis, merged, has_loop) if merged else ():
        kept = tuple(pair for pair in window if pair[0] not in merged)
        options = _rows(features, axis, width, (), reads, {axis, *merged}) if has_loop else [()]
        yield from (Tile(axis, width, (*kept, *rows), merged) for rows in options)
    if axis in features.axes:
        yield from _interleaved(features, axis, window)
        if has_loop and not features.fixed_lanes:
            yield from _in_memory(features, axis, merged, reads)


def dot_tiles(features: Features, axis: Var, reads: Sequence[Access]) -> Iterator[Tile]:
    """Those whose innermost loops are the target's instruction for narrow products."""
    dot, step = features.dot, features.dot_step
    assert dot and step
    if axis is step or (axis in features.static and features.extents[axis] < dot.lanes):
        return
    for count in (1, 2, 4) if axis in features.axes else (1,):
        if count == 1 or count * dot.lanes <= features.extents[axis]:
            options = _rows(features, axis, count * dot.lanes, (), reads, {axis})
            yield from (Tile(axis, count * dot.lanes, rows, dot=step) for rows in options)


def wrapped(features: Features, tile: Tile) -> Iterator[Tile]:
    """If a deep product's rows are too few for whole tiles, let those run on into the next."""
    rows = [(var, count) for var, count in tile.unrolled if var in features.axes]
    if len(rows) != 1 or tile.axis not in features.axes or features.depth < _WORTH_WRAPPING:
        return
    ((row, count),), axes = rows, features.long_axes
    outer, extent = axes[axes.index(row) - 1], features.extents[row]
    vectors = [x for x in features.operands if tile.axis in x.variables]
    shared = row is not axes[0] and all(x.variables.isdisjoint((outer, row)) for x in vectors)
    plain = {outer, row} <= features.static & features.stage.spans.keys()
    if shared and plain and extent % count and extent < 4 * count:
        yield replace(tile, wrapping=(outer, row))


def _widths(features: Features, axis: Var, merged: Sequence[Var], has_loop: bool) -> list[int]:
    lanes = features.target.lanes(features.dtype)
    if features.fixed_lanes:
        return [features.fixed_lanes[1]]
    for index in features.writes[0].indices:
        if axis in index.slopes and SHORT_AXIS <= index.period < math.inf:
            return [int(index.period)]  # The width of its panels.
    line = [*merged, axis]
    most = math.prod(features.extents[var] for var in line)
    widths = [lanes * count for count in ((1, 2, 3, 4, 8) if has_loop else (1, 2, 4))]
    if axis in features.steps:
        widths = [width for width in widths if width.bit_count() == 1]
    if features.static.issuperset(line):
        widths = [min(width, most) for width in widths]
    return list(dict.fromkeys(widths))


def _flat_before(features: Features, axis: Var) -> tuple[Var, ...]:
    """The axes before this one that every access walks through as if they were one with it."""
    group = features.steps if axis in features.steps else features.axes[features.stage.in_scan :]
    line = features.long(group[: group.index(axis) + 1])
    count = 1
    while count < len(line) and features.is_flat(line[-count - 1], line[-count]):
        # Producers need loops outside, and take their parts by rows.
        length = math.prod(features.extents[var] for var in line[-count - 1 :])
        if features.stage.has_producers and axis in features.axes:
            if length > _MERGED_ROW or not features.static.issuperset(line[-count - 1 :]):
                break
        count += 1
    return tuple(line[-count:-1])


def _rows(
    features: Features,
    axis: Var,
    width: int,
    short: Unrolled,
    reads: Sequence[Access],
    taken: set[Var],
) -> Iterator[Unrolled]:
    """Other axes to unroll in a reduction: for sums that share operands, or wait side by side."""
    yield ()
    assert features.reduction
    target, state = features.target, features.reduction.state
    axes = features.long_axes[::-1]
    axes = [var for var in axes if var not in taken and var not in features.ragged]
    operands = [x for x in reads if not x.variables.isdisjoint(features.steps)]
    vectors = [x for x in operands if axis in x.variables]
    sharing = [var for var in axes if any(var not in x.variables for x in vectors)]
    beside = [var for var in axes if any(var not in x.variables for x in operands)]
    registers = sum(-(-width * dtypes.itemsize(x.dtype) // target.vector_bytes) for x in state)
    most = target.register_rows(registers) // math.prod(count for _, count in short)
    if not sharing:
        most = min(most, max(1, 8 // registers))
    for var in list(dict.fromkeys([*sharing[:_MOST_AXES], *beside[:1], *axes[:1]]))[:_MOST_AXES]:
        counts = [count for count in (most, most - 1, most - 2, most // 2) if count > 1]
        if var in features.static:
            extent = features.extents[var]
            counts = [*(evened(n, extent) for n in counts), *(n for n in counts[:1] if n < extent)]
        yield from (((var, count),) for count in dict.fromkeys(counts) if count > 1)
    if axis in features.steps and len(sharing) > 1 and registers == 1 and not short:
        second, first = sharing[:2]
        for pair in _DOT_TILES:
            sides = zip((first, second), pair, strict=True)
            yield tuple((var, min(count, features.extents[var])) for var, count in sides)


def evened(count: int, extent: int) -> int:
    """The fewest rows for which there are no more tiles than with `count`: 8, for 10 of 16."""
    return -(-extent // -(-extent // count))


def _interleaved(features: Features, axis: Var, window: Unrolled) -> Iterator[Tile]:
    """Lanes that run through short last axes as memory does: r g b r g b ..."""
    after = features.long(features.axes[features.axes.index(axis) + 1 :])
    if after and all(features.is_short(var) for var in after) and features.ragged.isdisjoint(after):
        lanes = features.target.lanes(features.dtype)
        for width in (lanes, 2 * lanes):
            if width * math.prod(features.extents[var] for var in after) <= 16 * lanes:
                yield Tile(axis, width, window, interleaved=tuple(after))


def _in_memory(
    features: Features, axis: Var, merged: tuple[Var, ...], reads: Sequence[Access]
) -> Iterator[Tile]:
    """Whole rows are added to sums that wait in L1, several rows at a time."""
    lanes, step = features.target.lanes(features.dtype), features.long(features.steps)[-1]
    length = math.prod(features.extents[var] for var in (*merged, axis))
    if length <= 8 * lanes or not is_rectangular(x.span for x in features.stage.reduce):
        return
    rows = ((step, min(_ROWS_AT_ONCE, features.extents[step])),)
    yield Tile(axis, 2 * lanes, rows, merged, in_memory=True)
    vectors = [x for x in reads if {axis, step} <= x.variables]
    for var in features.long_axes:
        if var in features.static and features.extents[var] <= 2 * SHORT_AXIS:
            if (
                var is not axis
                and var not in merged
                and any(var not in x.variables for x in vectors)
            ):
                few = _whole(features, [var])
                yield Tile(axis, 2 * lanes, (*few, *rows), merged, in_memory=True)
