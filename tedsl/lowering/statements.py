"""The statements of one stage's nest: fills, writes, and the three parts of a reduction."""

import math
from collections.abc import Callable, Sequence

from tedsl.ir import (
    TRUE,
    ZERO,
    Allocate,
    Buffer,
    Compare,
    Const,
    Expr,
    If,
    Let,
    Load,
    LoopKind,
    Node,
    Reduced,
    Reduction,
    Stmt,
    Store,
    all_of,
    block,
    dtypes,
    new_var,
    rewrite_reads,
    substitute,
)
from tedsl.lang.definition import Fill
from tedsl.lowering.nest import STRIP, Loop, Nest

_REGISTER_BYTES = 4096

Guests = Callable[[int, Stmt], Stmt]
"""Puts what other stages compute or store at a depth of a nest around the statement there."""


def nest_statement(nest: Nest, guests: Guests, own_storage: bool) -> Stmt:
    """The whole stage. `own_storage` says that it has scratch of just the size of its box."""
    depth = len(nest.loops) if nest.reduce_depth is None else nest.reduce_depth
    if nest.reduction:
        alone = own_storage and all(loop.stop is Const(1) for loop in nest.loops[:depth])
        inner = _reduction(nest, nest.reduction, depth, guests, alone)
    else:
        inner = _writes(nest)
    main = _only_if(nest.guards[0], _descend(nest, 0, depth, inner, guests))
    return block([*map(_fill, nest.fills), main])


def _only_if(conditions: Sequence[Expr], stmt: Stmt) -> Stmt:
    condition = all_of(*conditions)
    return stmt if condition is TRUE else If(condition, stmt)


def _descend(nest: Nest, start: int, stop: int, stmt: Stmt, guests: Guests) -> Stmt:
    """Put the nest's loops from depth `start` to depth `stop` around a statement."""
    for depth in range(stop, start, -1):
        stmt = guests(depth, stmt)
        stmt = _only_if(nest.guards[depth], _only_if(nest.reduce_guards[depth], stmt))
        stmt = nest.loops[depth - 1].around(stmt)
        for var, value in reversed(nest.lets[depth - 1]):
            stmt = Let(var, value, stmt)
    return stmt


def _writes(nest: Nest) -> Stmt:
    """One store for all the writes that share a condition, so that they share their work too."""
    writes = [nest.in_loops(write) for write in nest.definition.writes]
    stmts = []
    for when in dict.fromkeys(write.when for write in writes):
        pairs = [(write.target, write.value) for write in writes if write.when is when]
        stmts.append(_only_if([when], Store(*zip(*pairs, strict=True))))
    return block(stmts)


def _fill(fill: Fill) -> Stmt:
    """A plain nest whose last axis goes by vectors."""
    stmt: Stmt = Store((fill.target,), (fill.value,))
    for axis in reversed(fill.axes):
        var, count = new_var(axis.var.name), axis.stop - axis.start
        if axis is fill.axes[-1]:
            lane, lanes = new_var("lane"), STRIP[LoopKind.VECTOR]
            offset = var * lanes + lane
            stmt = If(
                Compare("lt", offset, count), substitute(stmt, {axis.var: axis.start + offset})
            )
            stmt, count = (
                Loop(lane, Const(lanes), LoopKind.VECTOR).around(stmt),
                (count + (lanes - 1)) // lanes,
            )
        else:
            stmt = substitute(stmt, {axis.var: axis.start + var})
        stmt = Loop(var, count, LoopKind.SERIAL).around(stmt)
    return stmt


def _reduction(nest: Nest, reduction: Reduction, depth: int, guests: Guests, alone: bool) -> Stmt:
    """What lies inside the loops that come before the reduction's first.

        total = empty((4, 8))               # the other loops inside, and the reduction's lanes
        for j in range(4): total[j, :] = 0
        for k in range(n // 8):
            for j in range(4): total[j, :] += ...
        for j in range(4): out[i, j] = finish(sum of total[j, :])

    A result that needs no finishing is accumulated in place, unless registers could hold it.
    """
    spatial = [(n, loop) for n, loop in enumerate(nest.loops, 1) if n > depth and not loop.reduces]
    lanes = [loop for loop in nest.loops if loop.reduces and loop.kind is LoopKind.VECTOR][-1:]
    held = [loop for _, loop in spatial] + lanes
    sizes = [loop.stop.value for loop in held if isinstance(loop.stop, Const)]
    width = sum(dtypes.itemsize(var.dtype) for var in reduction.state)
    small = len(sizes) == len(held) and math.prod(sizes) * width <= _REGISTER_BYTES
    plain = nest.definition.values == tuple(
        Reduced(reduction, n) for n in range(len(reduction.state))
    )
    in_place = plain and not lanes and (alone or not small)

    targets = tuple(nest.in_loops(write.target) for write in nest.definition.writes)
    shape, index = tuple(loop.stop for loop in held), tuple(loop.var for loop in held)
    scratch = (
        []
        if in_place
        else [Buffer(f"{nest.name}.{reduction.name}", shape, v.dtype) for v in reduction.state]
    )
    totals = targets if in_place else tuple(Load(buffer, index) for buffer in scratch)

    def combined(left: Sequence[Expr], right: Sequence[Expr]) -> tuple[Expr, ...]:
        pairs = zip((*reduction.state, *reduction.operands), (*left, *right), strict=True)
        values = dict(pairs)
        return tuple(substitute(nest.in_loops(step), values) for step in reduction.step)

    def each_element(stmt: Stmt, guarded: bool) -> Stmt:
        for n, loop in reversed(spatial):
            stmt = loop.around(_only_if(nest.guards[n] if guarded else [], stmt))
        return stmt

    start: Stmt = Store(totals, tuple(map(nest.in_loops, reduction.init)))
    start = lanes[0].around(start) if lanes else start
    stmts = [each_element(start, in_place or any(value.reads for value in reduction.init))]

    update = Store(
        totals, combined(totals, [nest.in_loops(source) for source in reduction.sources])
    )
    update = _only_if([nest.in_loops(reduction.where)], update)
    stmts.append(_descend(nest, depth, len(nest.loops), update, guests))

    if not in_place:
        finish = []
        if lanes:
            finish = _fold_lanes(totals, lanes[0], combined)
            totals = tuple(substitute(total, {lanes[0].var: ZERO}) for total in totals)
        marks = [new_var("total", "data", total.dtype) for total in totals]

        def result(node: Node) -> Node | None:
            own = isinstance(node, Reduced) and node.reduction is reduction
            return marks[node.index] if own else None  # type: ignore[attr-defined]

        results = dict(zip(marks, totals, strict=True))
        values = (nest.in_loops(rewrite_reads(v, result)) for v in nest.definition.values)
        finish.append(Store(targets, tuple(substitute(value, results) for value in values)))
        stmts.append(each_element(block(finish), True))
    stmt = block(stmts)
    for buffer in reversed(scratch):
        stmt = Allocate(buffer, shape, stmt)
    return stmt


def _fold_lanes(
    totals: tuple[Load, ...],
    lanes: Loop,
    combined: Callable[[Sequence[Expr], Sequence[Expr]], tuple[Expr, ...]],
) -> list[Stmt]:
    """Combine the upper half of the lanes into the lower, until lane 0 has the result."""
    assert isinstance(lanes.stop, Const)
    stmts, count = [], lanes.stop.value
    while count > 1:
        lane, kept = new_var("lane"), (count + 1) // 2
        lower, upper = (
            tuple(substitute(total, {lanes.var: at}) for total in totals)
            for at in (lane, lane + kept)
        )
        halve = Loop(lane, Const(count - kept), LoopKind.VECTOR)
        stmts.append(halve.around(Store(lower, combined(lower, upper))))
        count = kept
    return stmts
