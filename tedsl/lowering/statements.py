"""The statements of one stage's nest: fills, writes, and the three parts of a reduction."""

import math
from collections.abc import Callable, Sequence

from tedsl.ir import (
    NOTHING,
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
    Reduced,
    Reduction,
    Stmt,
    Store,
    all_of,
    block,
    dtypes,
    new_var,
    replace_nodes,
    substitute,
)
from tedsl.lang.definition import Fill
from tedsl.lowering.nest import STRIP, Loop, Nest

_REGISTER_BYTES = 4096

Attach = Callable[[int, Stmt], Stmt]
"""Puts what other stages compute or store at a depth of a nest around the statement there."""


def nest_statement(nest: Nest, attach: Attach, own_storage: bool) -> Stmt:
    """The whole stage. `own_storage` says that it has scratch of just the size of its box."""
    depth = len(nest.loops) if nest.reduce_depth is None else nest.reduce_depth
    if nest.reduction:
        alone = own_storage and all(loop.stop is Const(1) for loop in nest.loops[:depth])
        inner = _reduction(nest, nest.reduction, depth, attach, alone)
    else:
        inner = _writes(nest)
    main = _only_if(nest.guards[0], _descend(nest, 0, depth, inner, attach))
    return block([*map(_fill, nest.fills), main])


def _only_if(conditions: Sequence[Expr], stmt: Stmt) -> Stmt:
    condition = all_of(*conditions)
    return stmt if condition is TRUE else If(condition, stmt)


def _descend(nest: Nest, start: int, stop: int, stmt: Stmt, attach: Attach) -> Stmt:
    """Put the nest's loops from depth `start` to depth `stop` around a statement."""
    for depth in range(stop, start, -1):
        stmt = attach(depth, stmt)
        stmt = _only_if(nest.guards[depth], _only_if(nest.reduce_guards[depth], stmt))
        stmt = nest.loops[depth - 1].enclosing(stmt)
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
            stmt = substitute(stmt, {axis.var: axis.start + offset})
            stmt = If(Compare("lt", offset, count), stmt)
            stmt = Loop(lane, Const(lanes), LoopKind.VECTOR).enclosing(stmt)
            count = (count + (lanes - 1)) // lanes
        else:
            stmt = substitute(stmt, {axis.var: axis.start + var})
        stmt = Loop(var, count, LoopKind.SERIAL).enclosing(stmt)
    return stmt


def _reduction(nest: Nest, reduction: Reduction, depth: int, attach: Attach, alone: bool) -> Stmt:
    """What lies inside the loops that come before the reduction's first.

        total = empty((4, 8))               # the other loops inside, and the reduction's lanes
        for j in range(4): total[j, :] = 0
        for k in range(n // 8):
            for j in range(4): total[j, :] += ...
        for j in range(4): out[i, j] = finish(sum of total[j, :])

    A result that needs no finishing is accumulated in place, unless registers could hold it.
    """
    spatial = [(n, loop) for n, loop in enumerate(nest.loops, 1) if n > depth and not loop.reduces]
    lanes = [nest.lanes] if nest.lanes else []
    held = [loop for _, loop in spatial] + lanes
    results = tuple(Reduced(reduction, n) for n in range(len(reduction.state)))
    plain = nest.definition.values == results and not lanes
    in_place = plain and (alone or not _fits_registers(held, reduction))

    name, shape = f"{nest.name}.{reduction.name}", tuple(loop.stop for loop in held)
    scratch = [] if in_place else [Buffer(name, shape, var.dtype) for var in reduction.state]
    totals = tuple(Load(buffer, tuple(loop.var for loop in held)) for buffer in scratch)
    totals = totals or _targets(nest)

    def each_element(stmt: Stmt, guarded: bool) -> Stmt:
        for n, loop in reversed(spatial):
            stmt = loop.enclosing(_only_if(nest.guards[n] if guarded else [], stmt))
        return stmt

    start: Stmt = Store(totals, tuple(map(nest.in_loops, reduction.init)))
    start = lanes[0].enclosing(start) if lanes else start
    sources = [nest.in_loops(source) for source in reduction.sources]
    update = _only_if([nest.in_loops(reduction.where)], _combine(nest, reduction, totals, sources))
    stmt = block(
        [
            each_element(start, in_place or any(value.reads for value in reduction.init)),
            _descend(nest, depth, len(nest.loops), update, attach),
            NOTHING if in_place else each_element(_finish(nest, reduction, totals), True),
        ]
    )
    for buffer in reversed(scratch):
        stmt = Allocate(buffer, shape, stmt)
    return stmt


def _fits_registers(loops: Sequence[Loop], reduction: Reduction) -> bool:
    sizes = [loop.stop.value if isinstance(loop.stop, Const) else math.inf for loop in loops]
    width = sum(dtypes.itemsize(var.dtype) for var in reduction.state)
    return math.prod(sizes) * width <= _REGISTER_BYTES


def _targets(nest: Nest) -> tuple[Load, ...]:
    return tuple(nest.in_loops(write.target) for write in nest.definition.writes)


def _combine(
    nest: Nest, reduction: Reduction, totals: tuple[Load, ...], items: Sequence[Expr]
) -> Stmt:
    """`totals = step(totals, items)`."""
    values = dict(zip((*reduction.state, *reduction.operands), (*totals, *items), strict=True))
    return Store(totals, tuple(substitute(nest.in_loops(x), values) for x in reduction.step))


def _finish(nest: Nest, reduction: Reduction, totals: tuple[Load, ...]) -> Stmt:
    """Combine the upper half of the lanes into the lower until one is left, and use its result."""

    def of_lane(lane: Expr) -> tuple[Load, ...]:
        return tuple(substitute(x, {nest.lanes.var: lane}) if nest.lanes else x for x in totals)

    stmts = []
    count = nest.lanes.stop.value if nest.lanes and isinstance(nest.lanes.stop, Const) else 1
    while count > 1:
        lane, kept = new_var("lane"), (count + 1) // 2
        halve = Loop(lane, Const(count - kept), LoopKind.VECTOR)
        stmts.append(
            halve.enclosing(_combine(nest, reduction, of_lane(lane), of_lane(lane + kept)))
        )
        count = kept
    results = {Reduced(reduction, n): total for n, total in enumerate(of_lane(ZERO))}
    values = [nest.in_loops(replace_nodes(value, results)) for value in nest.definition.values]
    return block([*stmts, Store(_targets(nest), tuple(values))])
