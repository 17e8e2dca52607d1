"""The loops of a contraction: blocks for the caches, and a tile in registers."""

import math

from schedules.contraction import Contraction
from schedules.nesting import Loop, Nest, long_loops
from tedsl.ir import Var
from tedsl.target import Target

_FEWEST_BLOCKS, _ENOUGH_BLOCKS = 4, 8  # So that there are tasks for threads.
_UNROLLED_STEPS = 4
_SHORT_TAIL, _LONG_TAIL = 4, 40


def tile_outer_loops(nest: Nest, product: Contraction, roles: dict[Var, Var], cpu: Target) -> None:
    """Cut the result into register tiles. `roles` gives the product's axis for each of the nest's.

    for batch axes:
        for blocks of columns whose operands fit in L2:
            for partial products, if the nest adds them up:
                for row axes:
                    for column tiles of the block:
                        one tile
    """
    batch, columns, rows, tile = [], [], [], []
    for loop in nest.axes:
        role = roles.get(loop.origin)
        if role is product.column:
            loop, lanes = nest.split(loop, product.width * product.vectors)
        elif role and role is product.row:
            loop, inner = nest.split(loop, product.rows)
            tile.append(inner)
        if role is None or product.is_row_like(role):
            rows.append(loop)
        elif product.is_column_like(role):
            columns.append(loop)
        else:
            batch.append(loop)
    block = _block_columns(nest, product, batch, columns, cpu)
    if product.vectors > 1:
        wide, lanes = nest.split(lanes, product.width)
        tile.append(wide)

    own = nest.work is product.work
    partials, steps = ([], _steps(nest, product)) if own else (nest.reduce, [])
    nest.order([*batch, *columns, *partials, *rows, *block], [*steps, *tile, lanes])
    # Threads share the blocks if there are enough, and else the rows within each.
    by_blocks = math.prod(loop.extent for loop in (*batch, *columns)) >= _FEWEST_BLOCKS
    if partials:
        nest.outer = [*batch, *columns] if by_blocks else rows
    if by_blocks or nest.path:
        nest.blocks = next(reversed(long_loops([*batch, *columns, *partials])), None)
    nest.rows = next(reversed(long_loops(rows)), None) if block else None
    nest.vectorize(lanes)
    # With a symbolic size, a tail is compiled once more for each kind of edge.
    static = all(loop.static for loop in nest.axes)
    if own or nest.work.cost <= (_LONG_TAIL if static else _SHORT_TAIL):
        nest.unroll(*tile)


def _block_columns(
    nest: Nest, product: Contraction, batch: list[Loop], columns: list[Loop], cpu: Target
) -> list[Loop]:
    """Split the innermost of `columns`, in place, and return the loop within one block."""
    several = [loop for loop in columns if loop.extent > 1]
    count = cpu.l2_bytes // 2 // product.panel_bytes
    tasks = math.prod(loop.extent for loop in (*batch, *columns))
    if not nest.path and tasks >= _FEWEST_BLOCKS:
        # A symbolic size is only a guess, and it matters most where it is larger.
        least = 1 if all(loop.static for loop in columns) else 2
        count = min(count, max(least, round(tasks / _ENOUGH_BLOCKS)))
    if not several or not product.row or count <= 1:
        return []
    loop = several[-1]
    blocks = -(-loop.extent // count)
    columns[columns.index(loop)], inner = nest.split(loop, -(-loop.extent // blocks))
    return [inner]


def tile_inner_loops(nest: Nest, product: Contraction) -> None:
    """The loops of a product that is computed one register tile at a time, for its reader."""
    lanes = next(loop for loop in nest.axes if loop.origin is product.column)
    tile = [loop for loop in nest.axes if loop.origin is product.row]
    rest = [loop for loop in nest.axes if loop is not lanes and loop not in tile]
    if product.vectors > 1:
        wide, lanes = nest.split(lanes, product.width)
        tile.append(wide)
    nest.order([], [*rest, *_steps(nest, product), *tile, lanes])
    nest.unroll(*tile)
    nest.vectorize(lanes)


def _steps(nest: Nest, product: Contraction) -> list[Loop]:
    """The reduction's loops, with a few steps at a time written out to spare loop control."""
    outer, inner = nest.by_divisors(nest.reduce)
    loops = sorted([*outer, *inner], key=lambda loop: loop.is_long)
    last = loops[-1]
    # If rows and steps share elements, LLVM would keep those in registers that the tile needs.
    indices = [index for load in product.work.operands for index in load.indices]
    may_unroll = last.static and not any({product.row, last.origin} <= i.variables for i in indices)
    if may_unroll and last.extent < 2 * _UNROLLED_STEPS:
        nest.unroll(last)
    elif may_unroll and last.extent > 8 * _UNROLLED_STEPS:
        loops[-1:] = nest.split(last, _UNROLLED_STEPS)
        nest.unroll(loops[-1])
    nest.steps = loops[-1]
    return loops
