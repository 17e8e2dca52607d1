"""Reductions that reuse their operands, such as matrix products and convolutions.

A tile of the result stays in registers. Its columns are the lanes of vectors, along which the
"column operands" move. Its rows are along an axis that those operands ignore, so that each of
their vectors is loaded once for all rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from schedules import estimates
from schedules.nesting import Loop, Nest
from schedules.structure import Work
from tedsl import te
from tedsl.codegen.target import Cpu
from tedsl.ir import Load, Reduction, Var, dtypes, find, loads

_SHALLOWEST = 4
_LATENCY = 8  # Independent sums that keep two multiply-add units busy.
_FEWEST_BLOCKS = 8
_UNROLLED_STEPS = 4


@dataclass(frozen=True)
class Contraction:
    """The roles of a reduction's axes, and the size of its register tile."""

    work: Work
    column: Var
    row: Var | None
    operands: list[Load]
    """The column operands."""
    rows: int
    width: int
    vectors: int
    """How many times `width` columns the tile has."""

    def shares(self, axis: Var) -> bool:
        """Whether the column operands are the same all along an axis."""
        return not any(axis in load.variables for load in self.operands)

    def is_column_like(self, axis: Var) -> bool:
        """Whether all other operands are."""
        others = [load for load in _operands(self.work) if load not in self.operands]
        return not any(axis in load.variables for load in others)

    @property
    def reuse(self) -> int:
        """How many rows use each element of the column operands."""
        axes = [axis.span.var for axis in self.work.axes]
        return math.prod(self.work.extents[axis] for axis in axes if self.shares(axis))


def _operands(work: Work) -> list[Load]:
    reduce = {axis.span.var for axis in work.reduce}
    return [load for load in work.loads if not reduce.isdisjoint(load.variables)]


def register_tile(cpu: Cpu, dtype: str, columns: int, rows: int | None) -> tuple[int, int]:
    """The most rows and lanes whose sums fit in registers beside the operands."""
    lanes = cpu.lanes(dtype)
    vectors = min(cpu.vector_registers // 8, -(-columns // lanes))
    most = min((cpu.vector_registers - vectors - 2) // vectors, 12)
    if rows is None:
        return most, vectors * lanes

    def steps(height: int) -> int:
        # A tile of few rows takes as long as one that fills the pipeline.
        tiles = [height] * (rows // height) + [rows % height] * (rows % height > 0)
        return sum(max(tile * vectors, _LATENCY) for tile in tiles)

    return min(
        rows, min(range(most, max(most - 3, 0), -1), key=steps) if rows < 100 else most
    ), vectors * lanes


def as_contraction(work: Work, cpu: Cpu) -> Contraction | None:
    """The stage as a contraction, if vectors along an axis of its result can share operands."""
    axes = [axis.span.var for axis in work.axes if work.extents[axis.span.var] > 1]
    rectangular = all(
        v.kind == "size" for r in work.reduce for e in r.span.children[1:] for v in e.variables
    )
    if not axes or not work.reduce or work.depth < _SHALLOWEST or not rectangular or work.scan:
        return None
    lanes, operands = cpu.lanes(work.dtype), _operands(work)
    wide = [axis for axis in axes if 2 * work.extents[axis] >= lanes]
    for column in reversed(wide[-2:]):
        moving = [load for load in operands if column in load.variables]
        if not moving or len(moving) == len(operands):
            continue
        shared = [a for a in axes if not any(a in load.variables for load in moving)]
        contiguous = all(work.stride(load, column) in (1, 2) for load in moving)
        # Packing an operand pays only if enough rows use it.
        if not contiguous and math.prod(work.extents[a] for a in shared) < _LATENCY:
            return None
        row = max(reversed(shared), key=lambda a: min(work.extents[a], 24), default=None)
        if row is None and work.depth <= 32:
            return None
        columns = work.divisors.get(column, work.extents[column])
        height = 1 if row is None else work.extents[row] if work.is_static(row) else None
        rows, width = register_tile(cpu, work.dtype, columns, height)
        rows = max(1, rows // len(find(Reduction, *work.definition.values)[-1].state))
        vectors = max(1, _LATENCY * lanes // (rows * width)) if height and height < 4 else 1
        return Contraction(work, column, row, moving, rows, min(width, columns), vectors)
    return None


def pack_operands(
    s: te.Schedule, product: Contraction, works: dict[te.Tensor, Work]
) -> Iterator[tuple[te.Tensor, Var]]:
    """Copy each column operand that vectors cannot stream through, with its columns last."""
    work, column = product.work, product.column
    sources = find(Reduction, *work.definition.values)[-1].sources
    for load in loads(*sources):
        plain = all(isinstance(index, Var) or not index.variables for index in load.indices)
        once = sum(other.buffer is load.buffer for other in loads(*work.definition.values)) == 1
        if not plain or load.indices.count(column) != 1 or not _needs_packing(product):
            continue
        tensor = load.buffer.tensor
        own = works.get(tensor)
        if (
            not own
            or own.inlined
            or own.is_output
            or own.reduce
            or len(own.readers) > 1
            or own.definition.kind != "compute"
        ):
            if not once:
                continue
            tensor = s.cache_read(tensor, "packed", [work.tensor])
        axes = list(s[tensor].op.axis)
        axes.append(axes.pop(load.indices.index(column)))
        if load.indices[-1] is not column:
            s[tensor].reorder_storage(*axes)
        yield tensor, axes[-1].span.var


def _needs_packing(product: Contraction) -> bool:
    work, step = product.work, product.work.reduce[-1].span.var
    step = next((a.span.var for a in reversed(work.reduce) if work.extents[a.span.var] > 1), step)
    for load in product.operands:
        if work.stride(load, product.column) != 1:
            return True
        apart = abs(work.stride(load, step) or 0) * dtypes.itemsize(load.dtype)
        # Rows far apart fall in few cache sets and many pages.
        if (
            apart > 4 * product.width * dtypes.itemsize(load.dtype)
            and apart * work.depth > 16384
            and product.reuse > 3 * product.rows
        ):
            return True
    return False


def tile_outer_loops(nest: Nest, product: Contraction, roles: dict[Var, Var], cpu: Cpu) -> None:
    """Cut the result into register tiles. `roles` gives the product's axis for each of the nest's.

    for batch axes:
      for blocks of columns whose operands fit in L2:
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
        if role is None or product.shares(role):
            rows.append(loop)
        else:
            (columns if product.is_column_like(role) else batch).append(loop)

    block: list[Loop] = []
    several = [loop for loop in columns if loop.extent > 1]
    if several and product.row:
        last = several[-1]
        panel = product.work.depth * product.width * dtypes.itemsize(product.work.dtype)
        count = max(1, cpu.l2_bytes // 2 // panel)
        tasks = math.prod(loop.extent for loop in (*batch, *columns))
        if not nest.path and tasks >= _FEWEST_BLOCKS:
            count = min(count, tasks // _FEWEST_BLOCKS)
        if count > 1:
            count = -(-last.extent // -(-last.extent // count))
            columns[columns.index(last)], inner = nest.split(last, count)
            block.append(inner)

    wide: list[Loop] = []
    if product.vectors > 1:
        *wide, lanes = nest.split(lanes, product.width)
    own = nest.work is product.work
    steps = _reduction_loops(nest, product) if own else []
    nest.order([*batch, *columns, *rows, *block], [*steps, *tile, *wide, lanes])
    nest.vectorize(lanes)
    if own or nest.work.cost <= 4:
        nest.unroll(*tile, *wide)


def tile_inner_loops(nest: Nest, product: Contraction) -> None:
    """The loops of a product that is computed one register tile at a time, for its reader."""
    lanes = next(loop for loop in nest.axes if loop.origin is product.column)
    tile = [loop for loop in nest.axes if loop.origin is product.row]
    rest = [loop for loop in nest.axes if loop is not lanes and loop not in tile]
    if product.vectors > 1:
        wide, lanes = nest.split(lanes, product.width)
        tile.append(wide)
    nest.order([], [*rest, *_reduction_loops(nest, product), *tile, lanes])
    nest.unroll(*tile)
    nest.vectorize(lanes)


def _reduction_loops(nest: Nest, product: Contraction) -> list[Loop]:
    """The reduction's loops, with a few steps unrolled to spare loop control."""
    loops = []
    for loop in nest.reduce:
        divisor = nest.work.divisors.get(loop.origin)
        loops += nest.split(loop, divisor) if divisor else [loop]
    loops.sort(key=lambda loop: loop.extent > 1 or not loop.static)
    last = loops[-1]
    if last.static and last.extent <= _UNROLLED_STEPS:
        nest.unroll(last)
    elif last.static and last.extent % _UNROLLED_STEPS == 0 and UNROLL[0] > 1:
        loops[-1:] = nest.split(last, UNROLL[0])
        nest.unroll(loops[-1])
    return loops


UNROLL = [1]


def tail_roles(reader: Work, product: Contraction) -> dict[Var, Var] | None:
    """If a stage just finishes a product's elements, the product's axis for each of its own."""
    work = product.work
    reads = {load.indices for load in reader.loads if load.buffer in work.buffers}
    if work.is_output or work.readers != [reader] or len(reads) != 1 or reader.reduce:
        return None
    if (
        reader.definition.kind != "compute"
        or reader.cases
        or reader.iterations * work.depth != work.iterations
    ):
        return None
    pairs = [(i, axis.span.var) for i, axis in zip(*reads, work.axes, strict=True) if i.variables]
    roles = {
        index: axis for index, axis in pairs if isinstance(index, Var) and index in reader.spans
    }
    last = [axis.span.var for axis in reader.axes if reader.extents[axis.span.var] > 1][-1:]
    aligned = last and roles.get(last[0]) is product.column
    return roles if len(roles) == len(pairs) and aligned else None


def suits(product: Contraction, box: estimates.Box, cpu: Cpu) -> bool:
    """Whether a part of a product fills whole register tiles, and its operands stay in cache."""
    extents = product.work.extents
    for axis, least in ((product.row, product.rows), (product.column, product.width)):
        if axis and estimates.volume([box[axis]]) < min(least, extents[axis]):
            return False
    read = sum(estimates.volume(estimates.footprint(load, box)) for load in product.operands)
    return read * dtypes.itemsize(product.work.dtype) <= cpu.l2_bytes // 2
