"""Giving intrinsics their operands in memory."""

from collections.abc import Sequence
from typing import Any

from tedsl.arith import Facts, Polynomial, exact, simplify
from tedsl.ir import (
    TRUE,
    ZERO,
    Allocate,
    Binary,
    Buffer,
    CallIntrinsic,
    Cast,
    Checked,
    Const,
    Expr,
    For,
    If,
    Intrinsic,
    Load,
    LoopKind,
    Node,
    Range,
    Recursive,
    Select,
    Stmt,
    Store,
    block,
    find,
    loads,
    new_var,
    substitute,
    unwind,
    walk,
)
from tedsl.lang.definition import in_bounds
from tedsl.lowering.loops import WIDEST_VECTOR
from tedsl.lowering.storage import row_major
from tedsl.schedule.matching import Tile

_MOST_ROWS_UNROLLED = 16
_LONGEST_PERIOD = 8


class CallOnTiles(Stmt):
    """A call whose operands are still formulas, since their storage is not settled yet.

    The elements of a tile that are not `wanted` may be anything, and may not exist.
    """

    intrinsic: Intrinsic
    tiles: tuple[Tile, ...]
    wanted: tuple[Expr, ...]
    stage: str

    def _derived(self) -> dict[str, Any]:
        return {"variables": self.variables - {x.var for tile in self.tiles for x in tile.axes}}


def pass_operands(program: Stmt) -> Stmt:
    """Point at each operand that lies in memory as the intrinsic wants it, and copy the others.

    A copy of a vector or a few stays in registers, so it costs a load and perhaps a shuffle.

        dot(C[i, j] for j, A[i, p % 4] for p)   ->      for p in vectorized(32): a[p] = A[i, p % 4]
                                                        dot(C[i, 0], a[0])
    """
    holders: set[Node] = set()
    for node in walk(program, enter=lambda node: isinstance(node, Stmt)):
        if isinstance(node, CallOnTiles) or not holders.isdisjoint(node.children):
            holders.add(node)

    def visit(stmt: Node, facts: Facts) -> Recursive[Node]:
        if isinstance(stmt, CallOnTiles):
            return _Call(stmt, facts).statement()
        if isinstance(stmt, For):
            facts = facts.inside(stmt.var, stmt.start, stmt.stop)
        done = {}
        for child in filter(holders.__contains__, stmt.children):
            done[child] = yield visit(child, facts)
        return stmt.map_children(lambda child: done.get(child, child))

    result = unwind(visit(program, Facts())) if holders else program
    assert isinstance(result, Stmt)
    return result


class _Call:
    def __init__(self, call: CallOnTiles, facts: Facts) -> None:
        self._call, self._facts = call, facts
        self._scratch, self._before, self._after = list[Buffer](), list[Stmt](), list[Stmt]()

    def statement(self) -> Stmt:
        call = self._call
        output, *inputs = zip(call.intrinsic.buffers, call.tiles, call.wanted, strict=True)
        blocks = [self._output(*output), *(self._input(*each) for each in inputs)]
        strides = tuple(stride for _, own in blocks for stride in own)
        made = CallIntrinsic(call.intrinsic, tuple(x for x, _ in blocks), strides, call.stage)
        stmt = block([*self._before, made, *self._after])
        for buffer in self._scratch:
            stmt = Allocate(buffer, buffer.shape, stmt)
        return stmt

    def _output(self, like: Buffer, tile: Tile, wanted: Expr) -> tuple[Load, list[Expr]]:
        if wanted is TRUE and (found := _in_memory(tile)):
            return found
        assert isinstance(tile.value, Load)
        read = tile.replace(value=self._masked(tile, wanted))
        copy = self._copy(like.name, read, fill=bool(self._call.intrinsic.reduce))
        self._after.append(_each(tile.axes, If(wanted, self._store(tile.value, copy))))
        return _block(tile, copy)

    def _input(self, like: Buffer, tile: Tile, wanted: Expr) -> tuple[Load, list[Expr]]:
        tile = tile.replace(value=self._masked(tile, wanted))
        return _in_memory(tile) or _block(tile, self._copy(like.name, tile))

    def _masked(self, tile: Tile, wanted: Expr) -> Expr:
        """Packed operands are padded to whole tiles, and need no mask."""
        facts = self._facts
        for axis in tile.axes if wanted is not TRUE else ():
            facts = facts.inside(axis.var, axis.start, axis.stop)
        exists = (simplify(in_bounds(x), facts) is TRUE for x in loads(tile.value))
        if wanted is TRUE or (not find(Checked, tile.value) and all(exists)):
            return tile.value
        return Select(wanted, tile.value, simplify(Cast(ZERO, tile.value.dtype)))

    def _store(self, target: Load, value: Expr) -> Store:
        return Store((target,), (value,), self._call.stage)

    def _copy(self, name: str, tile: Tile, fill: bool = True) -> Load:
        """The element of new scratch that stands for a tile's."""
        axes, value = tile.axes, simplify(tile.value, Facts.of(tile.axes))
        self._scratch.append(Buffer(name, tuple(axis.stop for axis in axes), value.dtype))
        copy = Load(self._scratch[-1], tuple(axis.var for axis in axes))
        if not fill:
            return copy
        stmt, period = self._store(copy, value), _period(tile.replace(value=value))
        if period and _repeats(axes[0], value, period) and find(Select, value):
            # A mask is cheaper on the few elements than on their repeats.
            few = self._copy(name, Tile((axes[0].replace(stop=Const(period)),), value))
            stmt = self._store(copy, Load(few.buffer, (axes[0].var % period,)))
        elif period and any(x.op == "shr" and x.b.variables for x in find(Binary, value)):
            # Packed bits are shifted by one amount in all lanes, and then interleaved.
            field, byte = new_var("field"), new_var(axes[0].var.name)
            stmt = substitute(stmt, {axes[0].var: byte * period + field})
            axes = (
                Range(field, ZERO, Const(period)),
                Range(byte, ZERO, simplify(axes[0].stop // period)),
            )
        self._before.append(_each(axes, stmt))
        return copy


def _period(tile: Tile) -> int | None:
    """The shortest `n` of a `... % n` in a vector's formula, if the vector is several of those."""
    if len(tile.axes) != 1:
        return None
    (axis,), remainders = tile.axes, (x for x in find(Binary, tile.value) if x.op == "mod")
    found = {exact(x.b).value or 0 for x in remainders if x.a is axis.var}
    length = exact(axis.stop).constant
    periods = (n for n in found if 1 < n <= _LONGEST_PERIOD and n < length and length % n == 0)
    return min(periods, default=None)


def _repeats(axis: Range, value: Expr, period: int) -> bool:
    return simplify(substitute(value, {axis.var: axis.var % period}), Facts.of([axis])) is value


def _block(tile: Tile, copy: Load) -> tuple[Load, list[Expr]]:
    found = _in_memory(tile.replace(value=copy))
    assert found
    return found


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
