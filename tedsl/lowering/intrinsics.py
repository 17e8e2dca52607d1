"""Putting intrinsics in place of tensorized loops, and giving them their operands in memory."""

import math
from collections.abc import Sequence

from tedsl.arith import Facts, Polynomial, at_least_zero, exact, lowest, simplify
from tedsl.ir import (
    FALSE,
    ZERO,
    Allocate,
    Buffer,
    CallIntrinsic,
    Compare,
    Const,
    Expr,
    For,
    If,
    Intrinsic,
    Load,
    LoopKind,
    Node,
    Range,
    Stmt,
    Store,
    all_of,
    block,
    conjuncts,
    dtypes,
    new_var,
    rewrite,
    substitute,
)
from tedsl.lowering.guards import slack
from tedsl.lowering.nest import WIDEST_VECTOR
from tedsl.lowering.storage import row_major
from tedsl.schedule.matching import Tile, match
from tedsl.schedule.state import RefusalError

_MOST_ROWS_UNROLLED = 16


class _OnTiles(Stmt):
    """A call whose operands are still formulas, since their storage is not settled yet."""

    intrinsic: Intrinsic
    tiles: tuple[Tile, ...]
    stage: str


def tensorized(nest: Stmt, intrinsic: Intrinsic, name: str) -> Stmt:
    """The intrinsic wherever all iterations pass their guards, and elsewhere the loops.

    for j in range(8):                  if o * 8 + 7 < n:
        if o * 8 + j < n: ...   ->          intrinsic(...)
                                        else:
                                            for j in range(8): ...
    """
    loops, guards, inner = list[Range](), list[Expr](), nest
    while isinstance(inner, For | If):
        if isinstance(inner, For):
            loops.append(Range(inner.var, inner.start, inner.stop))
        else:
            guards += conjuncts(inner.condition)
        inner = inner.body if isinstance(inner, For) else inner.then
    points = math.prod(x.stop.value if isinstance(x.stop, Const) else math.inf for x in loops)
    if not isinstance(inner, Store) or points < intrinsic.points:
        return nest  # `compute_at` has left no tile that is full.
    try:
        tiles = match(intrinsic, loops, inner.targets[0], inner.values[0])
    except RefusalError as refusal:
        raise refusal.for_step(f"tensorize {name} with {intrinsic.name}") from None
    full = all_of(*(_throughout(guard, loops) for guard in guards))
    return If(full, _OnTiles(intrinsic, tuple(tiles), inner.stage), nest)


def _throughout(guard: Expr, loops: Sequence[Range]) -> Expr:
    """A condition under which a guard holds in all iterations."""
    running = {span.var for span in loops}
    if running.isdisjoint(guard.variables):
        return guard
    match guard:
        case Compare("lt" | "le", a) if a.dtype == dtypes.INDEX and not guard.reads:
            least = lowest(slack(guard), running, Facts.of(loops))
            return at_least_zero(least) if least and least.is_moderate else FALSE
    return FALSE


def pass_operands(program: Stmt) -> Stmt:
    """Point at each operand that lies in memory as the intrinsic wants it, and copy the others.

    A copy of a vector or a few stays in registers, so it costs a load and perhaps a shuffle.

        dot(C[i, j] for j, A[i, p % 4] for p)   ->      for p in vectorized(32): a[p] = A[i, p % 4]
                                                        dot(C[i, 0], a[0])
    """

    def rule(call: Node) -> Node | None:
        if not isinstance(call, _OnTiles):
            return None
        blocks, strides, scratch = list[Load](), list[Expr](), list[Buffer]()
        before, after = list[Stmt](), list[Stmt]()
        for buffer, tile in zip(call.intrinsic.buffers, call.tiles, strict=True):
            if (found := _in_memory(tile)) is None:
                scratch.append(Buffer(buffer.name, buffer.shape, buffer.dtype))
                copy = Load(scratch[-1], tuple(axis.var for axis in tile.axes))
                is_output = buffer is call.intrinsic.target.buffer
                if call.intrinsic.reduce or not is_output:
                    before.append(_each(tile.axes, Store((copy,), (tile.value,), call.stage)))
                if is_output and isinstance(tile.value, Load):
                    after.append(_each(tile.axes, Store((tile.value,), (copy,), call.stage)))
                found = _in_memory(Tile(tile.axes, copy))
            assert found
            blocks.append(found[0])
            strides += found[1]
        made = CallIntrinsic(call.intrinsic, tuple(blocks), tuple(strides), call.stage)
        stmt = block([*before, made, *after])
        for buffer in scratch:
            stmt = Allocate(buffer, buffer.shape, stmt)
        return stmt

    return rewrite(program, rule, lambda node: isinstance(node, Stmt))


def _in_memory(tile: Tile) -> tuple[Load, list[Expr]] | None:
    """The first element and the strides of a tile that is a block of a buffer."""
    load, facts = tile.value, Facts.of(tile.axes)
    if not isinstance(load, Load):
        return None
    rest, strides = exact(simplify(row_major(load.indices, load.buffer.shape), facts)), []
    for axis in tile.axes:
        stride, rest = rest.collect(axis.var)
        strides.append(stride)
    if tile.axes and exact(tile.axes[-1].stop).value == 1:
        strides[-1] = Polynomial.number(1)
    own = {axis.var for axis in tile.axes}
    affine = all(own.isdisjoint(x.variables) for part in (rest, *strides) for x in part.atoms())
    if not affine or (strides and strides[-1].value != 1):
        return None
    return simplify(substitute(load, dict.fromkeys(own, ZERO))), [x.expr() for x in strides]


def _each(axes: Sequence[Range], stmt: Stmt) -> Stmt:
    rows = 1
    for axis in reversed(axes):
        count, var = exact(axis.stop).constant, new_var(axis.var.name)
        if axis is axes[-1]:
            kind = LoopKind.VECTOR if count <= WIDEST_VECTOR else LoopKind.SERIAL
        else:
            rows *= count
            kind = LoopKind.UNROLLED if rows <= _MOST_ROWS_UNROLLED else LoopKind.SERIAL
        stmt = For(var, ZERO, axis.stop, substitute(stmt, {axis.var: var}), kind)
    return stmt
