"""The statements of the nests that share some loops, which is most often one nest alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tedsl.arith import simplify
from tedsl.ir import (
    FALSE,
    NOTHING,
    TRUE,
    Allocate,
    Binary,
    Buffer,
    Const,
    Expr,
    If,
    Let,
    LoopKind,
    Range,
    Select,
    Stmt,
    Store,
    all_of,
    block,
    new_var,
    substitute,
)
from tedsl.lang.definition import Fill
from tedsl.lowering.intrinsics import tensorized
from tedsl.lowering.loops import STRIP, Loop
from tedsl.lowering.nest import Nest
from tedsl.lowering.ragged import with_short_rows

Attach = Callable[[Nest, int, Stmt], Stmt]
"""Puts what other stages compute or store at a depth of a nest around the statement there."""


@dataclass
class Level:
    """What a stage itself does at one depth, before and after the next loop, if there is one."""

    before: Stmt = NOTHING
    after: Stmt = NOTHING
    scratch: list[Buffer] = field(default_factory=list)


@dataclass
class Body:
    """A nest, with one level for each depth down to the last that has a loop."""

    nest: Nest
    levels: list[Level]


def only_if(conditions: Sequence[Expr], stmt: Stmt) -> Stmt:
    condition = all_of(*conditions)
    return stmt if condition is TRUE or stmt is NOTHING else If(condition, stmt)


def plain_body(nest: Nest) -> Body:
    """With no reduction: one store for all the writes that share a condition, and so their work."""
    writes = [nest.in_loops(write) for write in nest.definition.writes]
    stmts = []
    for when in dict.fromkeys(write.when for write in writes):
        targets, values = zip(*((x.target, x.value) for x in writes if x.when is when), strict=True)
        stmts.append(_in_turn(when, Store(targets, values, nest.label)))
    return Body(nest, [*(Level() for _ in nest.loops), Level(block(stmts))])


def _in_turn(when: Expr, stmt: Stmt) -> Stmt:
    """`b if a else False` as one `if` in another. The store can then reuse what `b` computed."""
    if isinstance(when, Select) and when.b is FALSE:
        return only_if([when.condition], only_if([when.a], stmt))
    return only_if([when], stmt)


def common_guards(nests: Sequence[Nest], depth: int) -> list[Expr]:
    """Those without which none of some stages does anything in a loop that they share."""
    first, *others = (nest.guards_down_to(depth) for nest in nests)
    return [guard for guard in first if all(guard in each for each in others)]


def group_statement(bodies: Sequence[Body], shared: int, attach: Attach) -> Stmt:
    """Some stages whose first `shared` loops are the same, each under guards of its own.

    for i in range(max(n, m)):
        ...                     # What is computed at i
        if i < n: a[i] = ...
        if i < m: b[i] = ...
    """
    first = bodies[0].nest
    stmt = block(only_if(x.nest.guards_down_to(shared), _alone(x, shared, attach)) for x in bodies)
    for depth in reversed(range(shared)):
        loop = first.loops[depth]
        if any(body.nest.loops[depth].kind is not loop.kind for body in bodies):
            loop = replace(loop, kind=LoopKind.SERIAL)  # A reduction can have no lanes here.
        common = common_guards([body.nest for body in bodies], depth + 1)
        stmt = loop.enclosing(only_if(common, attach(first, depth + 1, stmt)))
        levels = [(body.nest.guards_down_to(depth), body.levels[depth]) for body in bodies]
        before = [only_if(guards, level.before) for guards, level in levels]
        after = [only_if(guards, level.after) for guards, level in levels]
        scratch = [buffer for _, level in levels for buffer in level.scratch]
        stmt = allocated(scratch, block([*before, stmt, *after]))
    fills = [_fill(fill, body.nest.label) for body in bodies for fill in body.nest.fills]
    return block([*fills, stmt])


def _alone(body: Body, start: int, attach: Attach) -> Stmt:
    """What lies inside the guards of depth `start`."""
    nest = body.nest
    stmt: Stmt = NOTHING
    for depth, level in reversed(list(enumerate(body.levels))[start:]):
        stmt = allocated(level.scratch, block([level.before, stmt, level.after]))
        if depth == nest.reduce_depth:
            stmt = with_short_rows(nest, stmt)
        if depth > start:
            stmt = only_if(nest.reduce_guards[depth], attach(nest, depth, stmt))
            stmt = nest.loops[depth - 1].enclosing(only_if(nest.guards[depth], stmt))
            if nest.tensorized and nest.tensorized[0] == depth - 1:
                stmt = tensorized(stmt, nest.tensorized[1], nest.name)
            for var, value in reversed(nest.lets[depth - 1]):
                stmt = Let(var, value, stmt)
            if depth - 1 == nest.reduce_depth:
                stmt = only_if(nest.entry_guards, stmt)
    return stmt


def allocated(scratch: Sequence[Buffer], stmt: Stmt) -> Stmt:
    for buffer in reversed(scratch):
        stmt = Allocate(buffer, buffer.shape, stmt)
    return stmt


def _fill(fill: Fill, label: str) -> Stmt:
    """A plain nest whose last axis goes by vectors."""
    stmt: Stmt = Store((fill.target,), (fill.value,), label)
    if fill.axes:
        stmt = _in_vectors(stmt, fill.axes[-1])
    for axis in reversed(fill.axes[:-1]):
        var = new_var(axis.var.name)
        stmt = substitute(stmt, {axis.var: axis.start + var})
        stmt = Loop(var, axis.stop - axis.start, LoopKind.SERIAL).enclosing(stmt)
    return stmt


def _in_vectors(stmt: Stmt, axis: Range) -> Stmt:
    """Whole vectors, and then what is left. No later pass has to tell the two apart."""
    var, lane, lanes = new_var(axis.var.name), new_var("lane"), STRIP[LoopKind.VECTOR]
    count = simplify(Binary("max", axis.stop - axis.start, Const(0)))
    whole, left = simplify(count // lanes), simplify(count % lanes)
    body = substitute(stmt, {axis.var: axis.start + var * lanes + lane})
    body = Loop(lane, Const(lanes), LoopKind.VECTOR).enclosing(body)
    rest = substitute(stmt, {axis.var: axis.start + whole * lanes + lane})
    if isinstance(left, Const):
        rest = Loop(lane, left, LoopKind.VECTOR).enclosing(rest) if left.value else NOTHING
    else:
        rest = Loop(lane, left, LoopKind.SERIAL).enclosing(rest)
    return block([Loop(var, whole, LoopKind.SERIAL).enclosing(body), rest])
