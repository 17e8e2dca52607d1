"""Lowering, as two flat lists of passes: to the loops that users read, and on from there."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tedsl.errors import DTypeError
from tedsl.ir import Load, Node, Program, Stmt, rewrite_reads
from tedsl.lowering.arguments import parameters
from tedsl.lowering.edges import roll_edges
from tedsl.lowering.empty import skip_empty_nests
from tedsl.lowering.guards import guards_to_bounds
from tedsl.lowering.narrowing import narrow_lanes
from tedsl.lowering.operands import pass_operands
from tedsl.lowering.program import make_program
from tedsl.lowering.rims import split_gathers
from tedsl.lowering.scratch import put_lanes_last
from tedsl.lowering.simplify import simplify_loops, unroll_loops, write_out_short_reductions
from tedsl.lowering.storage import row_major
from tedsl.lowering.tiles import split_full_tiles
from tedsl.lowering.vectors import (
    allow_eager_selects,
    branch_on_broadcasts,
    settle_loop_kinds,
    widen_scratch,
)
from tedsl.lowering.verify import verify
from tedsl.schedule import Schedule

Pass = Callable[[Stmt], Stmt]


def flatten(program: Stmt) -> Stmt:
    """Give each load one row-major index.

    A[i, j]     ->      A[i * n + j]
    """

    def rule(node: Node) -> Node | None:
        if not isinstance(node, Load) or len(node.indices) == 1:
            return None
        return Load(node.buffer, (row_major(node.indices, node.buffer.shape),))

    return rewrite_reads(program, rule)


READABLE: list[Pass] = [
    pass_operands,
    simplify_loops,
    settle_loop_kinds,
    split_full_tiles,
    roll_edges,
    guards_to_bounds,
    simplify_loops,
]
FINAL: list[Pass] = [
    write_out_short_reductions,
    put_lanes_last,
    widen_scratch,
    branch_on_broadcasts,
    flatten,
    unroll_loops,
    split_gathers,
    allow_eager_selects,
    narrow_lanes,
    skip_empty_nests,
]


def _run(program: Program, passes: list[Pass]) -> Program:
    body = program.body
    for each in passes:
        body = each(body)
    return replace(program, body=body)


def lower(schedule: Any, args: Any, name: str = "kernel") -> Program:
    """The loops of a schedule, still with the user's indices."""
    if not isinstance(schedule, Schedule):
        raise DTypeError(f"expected a schedule from te.create_schedule, but got {schedule!r}")
    state = schedule._state
    return _run(make_program(state, parameters(state, args), name), READABLE)


def finalize(program: Program) -> Program:
    """A lowered program in the form that code generation takes."""
    return verify(_run(program, FINAL))
