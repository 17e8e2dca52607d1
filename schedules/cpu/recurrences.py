"""Tiles and orders for recurrences, scatters and scans, of which only some loops are free."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

from schedules.arithmetic import Tile
from schedules.cpu.orders import Order
from schedules.features import Features
from schedules.nests import LoopNest, PlannedLoop, long_loops
from tedsl.ir import Var

_STRIP_BYTES = 4096  # Enough to stream from memory.
_LINES = 8  # More would crowd one cache set, if they lie a power of two apart.


def ordered_plans(features: Features, free: Collection[Var]) -> Iterator[tuple[Tile, Order]]:
    """The first is the scalar one, as it is written."""
    yield Tile(), partial(in_order, free=free)
    last = features.long_axes[1:][-1:]
    if last and features.stage.is_short(last[0]):
        yield Tile(unrolled=((last[0], features.extents[last[0]]),)), partial(in_order, free=free)
    axes, lanes = features.long_axes, features.target.lanes(features.dtype)
    usable = [var for var in axes if var in free and var not in features.ragged]
    tiles = [Tile(var, lanes * n) for var in features.long(features.steps)[-1:] for n in (1, 2, 4)]
    for var in usable[-2:]:
        most = features.extents[var] if var in features.static else math.inf
        widths = (lanes * n for n in ((1, 2, 4, 8) if features.steps else (1, 2, 4)))
        if _suits_lanes(features, var):
            tiles += [Tile(var, int(n)) for n in dict.fromkeys(min(x, most) for x in widths)]
        if var is not axes[-1]:
            tiles += [Tile(unrolled=((var, int(min(n, most))),)) for n in (_LINES // 2, _LINES)]
    tiles += [each for tile in tiles for each in _with_rows(features, tile)]
    for tile in tiles:
        yield tile, partial(in_order, free=free)
        if _may_go_by_strips(features, tile):
            yield tile, partial(in_order, free=free, strips=True)
    if not usable and (factor := _wavefront(features)):
        rows = (Tile(axes[-2], _LINES), Tile(unrolled=((axes[-2], _LINES // 2),)))
        yield from ((tile, partial(skewed, factor=factor)) for tile in rows)


def _suits_lanes(features: Features, var: Var) -> bool:
    """A scatter's lanes gain nothing if data gives each its place. If they are few, they overlap
    those just stored, and must wait until those reach L1."""
    is_apart = features.writes[0].stride(var) is None
    return features.stage.definition.kind != "scatter" or not (features.is_short(var) or is_apart)


def _with_rows(features: Features, tile: Tile) -> Iterator[Tile]:
    """Several rows, whose sums share the vectors of an operand."""
    vectors = [x for x in features.operands if tile.axis in x.variables]
    registers = -(-tile.width // features.target.lanes(features.dtype))
    rows = min(_LINES, features.target.register_rows(registers))
    for var in features.long_axes if rows > 1 else ():
        if var is not tile.axis and any(var not in x.variables for x in vectors):
            yield replace(tile, unrolled=((var, min(rows, features.extents[var])),))


def _keeps_history(features: Features) -> bool:
    """Whether all steps along axis 0 are wanted. If not, they are dropped as that loop goes on."""
    stage = features.stage
    reads = [x for reader in stage.readers for x in reader.loads if x.buffer in stage.buffers]
    return stage.is_output or any(v.kind == "index" for x in reads for v in x.indices[0].variables)


def _may_go_by_strips(features: Features, tile: Tile) -> bool:
    """Whether no element needs another one of a different strip along the lanes."""
    if tile.axis not in features.long_axes[1:] or not _keeps_history(features):
        return False
    stage = features.stage
    if any(producer.in_scan for producer in stage.producers):
        return False
    own = [load for load in stage.loads if load.buffer in stage.buffers]
    index = stage.definition.writes[0].target.indices
    return tile.axis in index and all(
        load.indices[index.index(tile.axis) :][:1] == (tile.axis,) for load in own
    )


def in_order(nest: LoopNest, free: Collection[Var], strips: bool = False) -> None:
    """The loops as they are written. With `strips`, a task takes some columns through all steps."""
    features, loops = nest.features, list(nest.axes)
    for row, count in nest.tile.unrolled if nest.tile.axis in features.axes else ():
        # Rows whose sums differ in length share what they all have.
        for step in nest.steps:
            if row in features.stage.spans[step.origin].stop.variables:
                nest.call("peel", step, count)
    if strips and nest.vectors:
        # A reduction reads earlier rows of the strip again, and a narrow one keeps them near.
        size = nest.tile.width * features.writes[0].itemsize
        at = loops.index(nest.vectors)
        strip, loops[at] = nest.split(
            nest.vectors, 1 if features.steps else max(1, _STRIP_BYTES // size)
        )
        nest.arrange([strip], [*loops, *nest.steps])
    else:
        nest.arrange(loops, nest.steps)
        _share_first_free(nest, long_loops(loops), free)
    nest.vectors = None


def _share_first_free(nest: LoopNest, loops: list[PlannedLoop], free: Collection[Var]) -> None:
    at = next((n for n, loop in enumerate(loops) if loop.origin in free), len(loops))
    is_innermost = at + 1 == len(loops) and not nest.steps and loops[at] is nest.vectors
    nest.shared = [] if is_innermost else loops[at : at + 1]
    nest.rounds = math.prod(loop.extent for loop in loops[:at])


def _wavefront(features: Features) -> int | None:
    """The skew that makes the elements of a diagonal independent, if the last two axes have one."""
    stage, axes = features.stage, features.long_axes
    if stage.definition.kind != "recurrence" or len(axes) < 2 or features.steps:
        return None
    if axes[-2] is features.axes[0] and not _keeps_history(features):
        return None
    here, factor = features.writes[0].indices, 1
    rows, columns = (features.axes.index(var) for var in axes[-2:])
    for access in (x for x in features.reads.values() if x.buffer in stage.buffers):
        if any(
            x.irregular or x.slopes != y.slopes for x, y in zip(access.indices, here, strict=True)
        ):
            return None
        up, right = (access.indices[n].value - here[n].value for n in (rows, columns))
        factor = max(factor, int(right // -up) + 1) if up < 0 else factor
    return factor


def skewed(nest: LoopNest, factor: int) -> None:
    """A band of rows moves along together, each a little behind the one above."""
    (row,), columns = nest.lanes or nest.unrolled, long_loops(nest.axes)[-1]
    diagonal = nest.skew(row, columns, factor)
    nest.arrange([], [diagonal if loop is columns else loop for loop in nest.axes])
    nest.vectors = None
