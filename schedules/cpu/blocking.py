"""The order for reductions that reuse their operands, such as matrix products and convolutions.

The "column operands" of a tile are those that move with its lanes. A block of them stays in L2
while all the rows, along the axes that they ignore, pass over it.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from schedules.arithmetic import Tile
from schedules.cpu.orders import reduction_loops
from schedules.features import Features
from schedules.nests import LoopNest, PlannedLoop, long_loops
from tedsl.analysis import Access
from tedsl.ir import Var

_FEWEST_BLOCKS, _ENOUGH_BLOCKS = 4, 8  # So that there are tasks for threads.
_MANY_BLOCKS = 64
_ROWS_FOR_A_BLOCK = 256  # So many rows pay for packing a block once more.
_TASK_VECTORS = 1 << 20  # Steps of a vector that make a task for one of very many cores.


@dataclass(frozen=True)
class Operands:
    """The two sides of a product."""

    columns: list[Access]
    rows: list[Access]
    panel_bytes: int
    """What one tile reads of the column operands."""

    def is_row_like(self, var: Var) -> bool:
        return not any(var in access.variables for access in self.columns)

    def is_column_like(self, var: Var) -> bool:
        return not any(var in access.variables for access in self.rows)


def sides(features: Features, tile: Tile) -> Operands | None:
    """The operands by their side, if several rows of tiles read the same column operands."""
    rows = [var for var in features.axes if var in tile.factors]
    column = tile.axis if tile.axis in features.axes else next(reversed(rows), None)
    moving = [access for access in features.operands if column in access.variables]
    if not moving or tile.in_memory or features.ragged:
        return None
    widths = tile.sides
    across = [[widths.get(v, 1) for v in x.variables if v in features.axes] for x in moving]
    each = sum(x.itemsize * math.prod(n) for x, n in zip(moving, across, strict=True))
    found = Operands(
        moving, [x for x in features.operands if x not in moving], each * features.depth
    )
    several = (var for var in features.long_axes if features.extents[var] > widths.get(var, 1))
    return found if found.rows and any(map(found.is_row_like, several)) else None


def blocked(
    nest: LoopNest, summed: Collection[Var] = (), is_tail: bool = False, unroll: bool = True
) -> None:
    """A tail only finishes the tiles, and adds them up along the `summed` axes.

    for batch axes:
        for blocks of columns whose operands fit in L2:
            for the summed axes:
                for row axes:
                    for column tiles of the block:
                        one tile
    """
    operands = sides(nest.features, nest.tile)
    assert operands
    batch, columns, partials, rows = (list[PlannedLoop]() for _ in range(4))
    for loop in nest.axes:
        if loop.origin in summed:
            partials.append(loop)
        elif loop.is_long and operands.is_row_like(loop.origin):
            rows.append(loop)
        else:
            (columns if loop.is_long and operands.is_column_like(loop.origin) else batch).append(
                loop
            )
    block = _block_columns(nest, operands, batch, columns)
    batch += _band_rows(nest, [*batch, *columns], rows)
    outer = [*batch, *columns, *partials, *rows, *block]
    nest.arrange(outer, [] if is_tail else reduction_loops(nest), unroll)
    # Threads share the blocks if there are enough, and else the rows within each.
    by_blocks = _tasks([*batch, *columns]) >= _FEWEST_BLOCKS
    if partials:
        nest.shared = [*batch, *columns] if by_blocks else rows
    if by_blocks or nest.extents != nest.features.extents:
        nest.blocks = next(reversed(long_loops([*batch, *columns, *partials])), None)
    nest.rows = next(reversed(long_loops(rows)), None) if block else None
    nest.vectors = None


def _tasks(loops: list[PlannedLoop]) -> int:
    return math.prod(loop.extent for loop in loops)


def _block_columns(
    nest: LoopNest, operands: Operands, batch: list[PlannedLoop], columns: list[PlannedLoop]
) -> list[PlannedLoop]:
    """Split the innermost of `columns`, in place, and return the loop within one block."""
    several = [loop for loop in columns if loop.extent > 1]
    count = nest.features.target.l2_bytes // 2 // operands.panel_bytes
    tasks = _tasks([*batch, *columns])
    rows = sum(x.itemsize * math.prod(x.shape) for x in operands.rows)
    # If one block does, rows that come from afar come once, and threads share those.
    written = sum(x.itemsize * math.prod(x.shape) for x in nest.features.writes)
    is_one_block = count >= _tasks(columns) and rows > max(written, nest.features.target.l2_bytes)
    if nest.extents == nest.features.extents and tasks >= _FEWEST_BLOCKS and not is_one_block:
        # A symbolic size is only a guess, and it matters most where it is larger.
        least = 1 if all(loop.static for loop in columns) else 2
        count = min(count, max(least, round(tasks / _ENOUGH_BLOCKS)))
    if not several or count <= 1:
        return []
    loop = several[-1]
    blocks = -(-loop.extent // count)
    columns[columns.index(loop)], inner = nest.split(loop, -(-loop.extent // blocks))
    return [inner]


def _band_rows(
    nest: LoopNest, blocks: list[PlannedLoop], rows: list[PlannedLoop]
) -> list[PlannedLoop]:
    """If the blocks are too few for many cores, cut long `rows`, in place, into outer bands."""
    if not rows or not all(loop.static for loop in (*blocks, rows[0])):
        return []
    height = _tasks(rows) * _tasks([x for x in nest.unrolled if x.origin in nest.features.axes])
    bands = min(-(-_MANY_BLOCKS // _tasks(blocks)), height // _ROWS_FOR_A_BLOCK, rows[0].extent)
    work = math.prod(nest.extents.values()) // nest.features.target.lanes(nest.features.dtype)
    if bands < 2 or _tasks(blocks) == 1 or work < _MANY_BLOCKS * _TASK_VECTORS:
        return []
    band, rows[0] = nest.split(rows[0], -(-rows[0].extent // bands))
    return [band]
