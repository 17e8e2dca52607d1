"""Recognising reductions that reuse their operands, such as matrix products and convolutions.

A tile of the result stays in registers. Its columns are the lanes of vectors, along which the
"column operands" move. Its rows are along an axis that those operands ignore, so that each of
their vectors is loaded once for all rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from schedules import estimates
from schedules.structure import Work
from tedsl.ir import Load, Var, dtypes
from tedsl.target import Target

_SHALLOWEST = 4
_IN_FLIGHT = 8  # Independent sums that keep two multiply-add units busy.
_MOST_ROWS = 12
_FEW_ROWS = 4
_WINDOW = 32
_FAR_BYTES = 256
_NEAR_TOTAL_BYTES = 16384


@dataclass(frozen=True)
class Contraction:
    """The roles of a reduction's axes, and the size of its register tile."""

    work: Work
    column: Var
    row: Var | None
    rows: int
    width: int
    vectors: int
    """How many times `width` columns the tile has."""

    @property
    def operands(self) -> list[Load]:
        """The column operands."""
        return [load for load in self.work.operands if self.column in load.variables]

    @property
    def row_operands(self) -> list[Load]:
        return [load for load in self.work.operands if self.column not in load.variables]

    @property
    def panel_bytes(self) -> int:
        """What one tile reads of a column operand."""
        return self.work.depth * self.width * dtypes.itemsize(self.work.dtype)

    def is_row_like(self, axis: Var) -> bool:
        """Whether the column operands are the same all along an axis."""
        return not any(axis in load.variables for load in self.operands)

    def is_column_like(self, axis: Var) -> bool:
        """Whether the row operands are."""
        return not any(axis in load.variables for load in self.row_operands)


def reuse(work: Work, operands: list[Load]) -> int:
    """How many elements of the result use each element of these operands."""
    ignored = [a for a in work.long_axes if not any(a in load.variables for load in operands)]
    return math.prod(work.extents[axis] for axis in ignored)


def is_scattered(work: Work, load: Load) -> bool:
    """Whether the reduction's steps lie so far apart as to crowd a few cache sets."""
    apart = abs(work.stride(load, work.long_steps[-1]) or 0) * dtypes.itemsize(load.dtype)
    return apart > _FAR_BYTES and apart * work.depth > _NEAR_TOTAL_BYTES


def register_tile(cpu: Target, dtype: str, columns: int, rows: int | None) -> tuple[int, int]:
    """The rows and columns whose sums fit in registers beside the operands."""
    lanes = cpu.lanes(dtype)
    vectors = min(cpu.vector_registers // 8, -(-columns // lanes))
    most = min((cpu.vector_registers - vectors - 2) // vectors, _MOST_ROWS)
    if rows is None or rows > 32 * most:
        return most, vectors * lanes

    def steps(height: int) -> float:
        # A tile of few rows takes as long as one that fills the pipeline with some slack.
        tiles = [height] * (rows // height) + [rows % height] * (rows % height > 0)
        # Each also loads the column operand again, which tells where that is several lines.
        return sum(max(tile * vectors, _IN_FLIGHT + 0.5) + vectors // 4 for tile in tiles)

    return min(rows, min(range(most, most - 3, -1), key=steps)), vectors * lanes


def as_contraction(work: Work, cpu: Target) -> Contraction | None:
    """The stage as a contraction, if vectors along an axis of its result can share operands."""
    if work.depth < _SHALLOWEST or not work.is_rectangular or work.scan:
        return None
    wide = [axis for axis in work.long_axes if 2 * work.extents[axis] >= cpu.lanes(work.dtype)]
    # A few columns leave most lanes idle, but a long sum still gains from many rows in flight.
    narrow = [axis for axis in work.long_axes[1:][-1:] if axis not in wide and work.depth > _WINDOW]
    return _along_last(work, wide[-2:], cpu) or _along_last(work, narrow, cpu)


def _along_last(work: Work, columns: list[Var], cpu: Target) -> Contraction | None:
    """With vectors along the last of these axes that some operand ignores."""
    for column in reversed(columns):
        moving = [load for load in work.operands if column in load.variables]
        if moving and len(moving) < len(work.operands):
            return _along(work, column, moving, cpu)
    return None


def _along(work: Work, column: Var, moving: list[Load], cpu: Target) -> Contraction | None:
    shared = [a for a in work.long_axes if not any(a in load.variables for load in moving)]
    # With few rows, an operand is better streamed as it lies than packed or read in strips.
    if reuse(work, moving) < _IN_FLIGHT:
        if any(work.stride(x, column) not in (1, 2) or is_scattered(work, x) for x in moving):
            return None
        if not shared and work.depth <= _WINDOW:
            return None

    def rows_along(axis: Var) -> int:
        # A symbolic size, such as a batch, may well turn out to be 1.
        return min(work.extents[axis], 2 * _MOST_ROWS) if work.is_static(axis) else _FEW_ROWS

    row = max(reversed(shared), key=rows_along, default=None)
    height = 1 if row is None else work.extents[row] if work.is_static(row) else None
    columns = work.divisors.get(column, work.extents[column])
    rows, width = register_tile(cpu, work.dtype, columns, height)
    rows = max(1, rows // len(work.reduction.state))
    vectors = _IN_FLIGHT * cpu.lanes(work.dtype) // (rows * width) if rows == height else 1
    return Contraction(work, column, row, rows, min(width, columns), max(vectors, 1))


def tail_roles(reader: Work, product: Contraction) -> dict[Var, Var] | None:
    """If a stage just finishes a product's elements, the product's axis for each of its own.

    Adding up partial products counts as finishing them.
    """
    work = product.work
    reads = {load.indices for load in reader.loads if load.buffer in work.buffers}
    alone = not work.is_output and work.readers == [reader] and len(reads) == 1
    one_each = reader.iterations * work.depth == work.iterations
    if not (alone and one_each) or reader.definition.kind != "compute" or reader.cases:
        return None
    pairs = [(i, a.span.var) for i, a in zip(*reads, work.axes, strict=True) if i.variables]
    roles = {i: axis for i, axis in pairs if isinstance(i, Var) and i in reader.spans}
    if len(roles) < len(pairs) or [roles.get(a) for a in reader.long_axes[-1:]] != [product.column]:
        return None
    summed = [roles.get(axis.span.var) for axis in reader.reduce]
    blocks = all(a and not product.is_row_like(a) and not product.is_column_like(a) for a in summed)
    return roles if blocks else None


def suits(product: Contraction, box: estimates.Box, cpu: Target) -> bool:
    """Whether a part of a product fills whole register tiles, and its operands stay in cache."""
    extents = product.work.extents
    for axis, least in ((product.row, product.rows), (product.column, product.width)):
        if axis and estimates.volume([box[axis]]) < min(least, extents[axis]):
            return False
    read = sum(estimates.volume(estimates.footprint(load, box)) for load in product.operands)
    return read * dtypes.itemsize(product.work.dtype) <= cpu.l2_bytes // 2
