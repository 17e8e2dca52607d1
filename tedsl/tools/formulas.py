"""A computation's FLOPs and bytes, as formulas of its sizes. No schedule changes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tedsl import ir
from tedsl.arith.symbols import weighted_points
from tedsl.ir import dtypes
from tedsl.lang import Operation
from tedsl.tools.counts import contents_of, reduction_step

if TYPE_CHECKING:
    import sympy

_Nest = tuple[int, tuple[ir.Range, ...]]


def flops_of(operations: Sequence[Operation]) -> sympy.Expr:
    """Any operation on floats counts as one, and so do those that a mask may skip."""
    nests: list[_Nest] = []
    for definition in filter(None, (op.definition for op in operations)):
        nests += _nests(ir.Store((), definition.values), definition.axes)
        for fill in definition.fills:
            nests += _nests(ir.Store((), (fill.value,)), fill.axes)
    return weighted_points(nests)


def _nests(store: ir.Store, ranges: tuple[ir.Range, ...]) -> Iterator[_Nest]:
    contents = contents_of(store)
    if count := contents.flops.total():
        yield count, ranges
    for reduction in contents.reductions:
        yield from _nests(reduction_step(reduction), (*ranges, *reduction.ranges))


def bytes_of(buffers: Sequence[ir.Buffer]) -> sympy.Expr:
    def ranges(buffer: ir.Buffer) -> tuple[ir.Range, ...]:
        return tuple(ir.Range(ir.new_var(buffer.name), ir.ZERO, size) for size in buffer.shape)

    return weighted_points([(dtypes.itemsize(each.dtype), ranges(each)) for each in buffers])
