"""Computing vectors of integers in lanes that are as narrow as their ranges allow.

The low bits of a sum or a product depend only on the low bits of its operands. So whatever feeds an
operation on small numbers is computed in that operation's dtype, even if it wraps on the way.
"""

from collections.abc import Mapping
from typing import cast

import numpy as np

from tedsl.arith import Polynomial, polynomial
from tedsl.arith.ranges import Interval, Ranges, holds, hull
from tedsl.ir import (
    ZERO,
    Allocate,
    Binary,
    Buffer,
    Cast,
    Checked,
    Compare,
    Const,
    Expr,
    For,
    If,
    Load,
    LoopKind,
    Node,
    Prefetch,
    Recursive,
    Select,
    Stmt,
    Store,
    Unary,
    Var,
    all_of,
    conjuncts,
    dtypes,
    unwind,
)
from tedsl.lowering.scratch import scratch_ranges

# Bytes are left out, as few instructions multiply, shift or divide them.
_NARROW = ("uint16", "int16", "int32")
_WRAPPING = ("add", "sub", "mul", "and", "or", "xor", "neg", "not")
_EXACT = ("floordiv", "mod", "truncdiv", "truncmod", "shr", "min", "max", "abs")


def narrow_lanes(program: Stmt) -> Stmt:
    """Narrow the arithmetic of vector loops, the offsets of their gathers, and their scratch.

        uint8((int32(a[i]) + b[i]) // 3)        ->      uint8((uint16(a[i]) + b[i]) // 3)

    It runs last, since the other passes understand indices and their tests only as int64s.
    """
    ranges = scratch_ranges(program)
    scratch = {
        buffer: Buffer(buffer.name, buffer.shape, dtype)
        for buffer, interval in ranges.items()
        if (dtype := _narrowest(buffer.dtype, interval))
    }
    return unwind(_Narrower(Ranges(ranges.get), scratch, None).statement(program))


def _narrowest(dtype: str, interval: Interval, choices: tuple[str, ...] = _NARROW) -> str | None:
    narrower = (x for x in choices if dtypes.itemsize(x) < dtypes.itemsize(dtype))
    return next((x for x in narrower if holds(x, interval)), None)


def _cast(value: Expr, dtype: str) -> Expr:
    return value if value.dtype == dtype else Cast(value, dtype)


class _Narrower:
    """Rewrites what lies directly in one loop. Ranges are asked of the nodes as they were."""

    def __init__(self, ranges: Ranges, scratch: Mapping[Buffer, Buffer], lane: Var | None) -> None:
        self._ranges, self._scratch, self._lane = ranges, scratch, lane
        self._done: dict[tuple[Node, str | None], Node] = {}

    def statement(self, stmt: Stmt) -> Recursive[Stmt]:
        inner = self
        if isinstance(stmt, For):
            lane = stmt.var if stmt.kind is LoopKind.VECTOR else self._lane
            inner = _Narrower(self._ranges.inside(stmt), self._scratch, lane)
        if isinstance(stmt, Store):
            return (yield self._store(stmt))
        if isinstance(stmt, Prefetch):
            return stmt.replace(element=(yield self._element(stmt.element)))
        done: dict[Node, Node] = {}
        for child in stmt.children:
            if isinstance(child, Stmt):
                done[child] = yield inner.statement(child)
            elif child.reads or isinstance(stmt, If):
                done[child] = yield self._same(child)
        if isinstance(stmt, Allocate):
            stmt = stmt.replace(buffer=self._scratch.get(stmt.buffer, stmt.buffer))
        return stmt.map_children(lambda child: done.get(child, child))

    def _store(self, store: Store) -> Recursive[Stmt]:
        targets, values = [], []
        for target, value in zip(store.targets, store.values, strict=True):
            targets.append((yield self._element(target)))
            narrowed = targets[-1].dtype != value.dtype
            values.append(
                (yield self._low(value, targets[-1].dtype) if narrowed else self._same(value))
            )
        return store.replace(targets=tuple(targets), values=tuple(values))

    def _varies(self, node: Node) -> bool:
        return self._lane in node.variables

    def _costs_lanes(self, node: Expr) -> bool:
        """Code generation tracks an affine index, or one of the lane alone, without vectors."""
        if not self._varies(node) or node.dtype != dtypes.INDEX:
            return self._varies(node)
        moving = [atom for atom in polynomial(node).atoms() if self._varies(atom)]
        return any(atom.reads or atom.variables != {self._lane} for atom in moving)

    def _same(self, node: Node) -> Recursive[Node]:
        """An equal node."""
        if not (node.reads or self._varies(node)):
            return node
        if (node, None) not in self._done:
            self._done[node, None] = yield self._rewritten(node)
        return self._done[node, None]

    def _rewritten(self, node: Node) -> Recursive[Node]:
        match node:
            case Load():
                return _cast((yield self._element(node)), node.dtype)
            case Checked(condition, failure, value):
                test = yield self._bounds_test(condition)
                return Checked(test, (yield self._same(failure)), (yield self._same(value)))
            case Cast(value, dtype) if dtypes.is_integer(value.dtype) and self._varies(value):
                if narrow := self._dtype_before_cast(value, dtype):
                    return _cast((yield self._low(value, narrow)), dtype)
            case Compare() | Binary() | Unary() if narrow := self._dtype_of_operation(node):
                operands: dict[Node, Expr] = {}
                for operand in (node.a,) if isinstance(node, Unary) else (node.a, node.b):
                    operands[operand] = yield self._low(operand, narrow)
                return _cast(node.map_children(operands.__getitem__), node.dtype)
        done = {}
        for child in node.children:
            done[child] = yield self._same(child)
        return node.map_children(done.__getitem__)

    def _dtype_before_cast(self, value: Expr, dtype: str) -> str | None:
        if dtypes.is_float(dtype):
            return _narrowest(value.dtype, self._ranges.of(value), ("int32",))
        narrow = "uint16" if dtypes.itemsize(dtype) == 1 else dtype
        truncates = dtypes.is_integer(dtype) and dtypes.itemsize(narrow) < dtypes.itemsize(
            value.dtype
        )
        return narrow if truncates else None

    def _dtype_of_operation(self, node: Compare | Binary | Unary) -> str | None:
        """A narrower dtype that holds the operands and the result, where those must be exact."""
        operands = [x for x in node.children if isinstance(x, Expr)]
        if not dtypes.is_integer(node.a.dtype) or not (
            isinstance(node, Compare) or node.op in _EXACT
        ):
            return None
        of_indices = node.a.dtype == dtypes.INDEX and not node.reads
        if not any(map(self._costs_lanes, operands if isinstance(node, Compare) else [node])):
            return None
        interval = hull(*map(self._ranges.of, [node, *operands]))
        return _narrowest(node.a.dtype, interval, ("int32",) if of_indices else _NARROW)

    def _low(self, node: Expr, dtype: str) -> Recursive[Expr]:
        """An integer or a bool, wrapped to `dtype`."""
        if (node, dtype) not in self._done:
            self._done[node, dtype] = yield self._wrapped(node, dtype)
        return cast(Expr, self._done[node, dtype])

    def _wrapped(self, node: Expr, dtype: str) -> Recursive[Expr]:
        bits = 8 * dtypes.itemsize(dtype)
        if isinstance(node, Const):
            return Const(np.array(node.value, node.dtype).astype(dtype).item(), dtype)
        if 8 * dtypes.itemsize(node.dtype) > bits and self._varies(node):
            match node:
                case Cast(value) if not dtypes.is_float(value.dtype):
                    return (yield self._low(value, dtype))
                case Select(condition, a, b):
                    a, b = (yield self._low(a, dtype)), (yield self._low(b, dtype))
                    return node.replace(condition=(yield self._same(condition)), a=a, b=b)
                case Binary(op, a, b) if op in _WRAPPING or self._is_short_shift(node, bits):
                    return Binary(op, (yield self._low(a, dtype)), (yield self._low(b, dtype)))
                case Unary(op, a) if op in _WRAPPING:
                    return Unary(op, (yield self._low(a, dtype)))
        same = yield self._same(node)
        widened = isinstance(same, Cast) and same.value.dtype in _NARROW
        if widened and bits <= 8 * dtypes.itemsize(same.dtype) and dtypes.is_integer(same.dtype):
            same = same.value
        return _cast(same, dtype)

    def _is_short_shift(self, node: Binary, bits: int) -> bool:
        return node.op == "shl" and hull(self._ranges.of(node.b), (0, bits)) == (0, bits)

    def _element(self, load: Load) -> Recursive[Load]:
        """In a gather, what is uniform comes first, and the rest in 32 bits if it fits."""
        buffer, (index,) = self._scratch.get(load.buffer, load.buffer), load.indices
        if all(isinstance(atom, Var) for atom in polynomial(index).atoms()):
            return Load(buffer, (index,))
        if self._costs_lanes(index):
            terms = polynomial(index).terms.items()
            moving = Polynomial({m: c for m, c in terms if any(map(self._varies, m))})
            if holds("int32", self._ranges.of(moving.expr())):
                start = yield self._same((polynomial(index) - moving).expr())
                offsets = Cast((yield self._low(moving.expr(), "int32")), dtypes.INDEX)
                return Load(buffer, (offsets if start is ZERO else start + offsets,))
        return Load(buffer, ((yield self._same(index)),))

    def _bounds_test(self, condition: Expr) -> Recursive[Expr]:
        """`0 <= i < n` as one comparison of unsigned numbers, where `i` is data."""
        parts, tests = conjuncts(condition), []
        for part in list(parts):
            match part:
                case Compare("lt", index, size) if index.reads and index.dtype == dtypes.INDEX:
                    if self._varies(index) and not self._costs_lanes(index):
                        continue
                    if Compare("le", ZERO, index) in parts and self._ranges.of(size)[0] >= 0:
                        parts = [x for x in parts if x not in (part, Compare("le", ZERO, index))]
                        tests.append((yield self._unsigned_test(index, size)))
        for part in parts:
            tests.append((yield self._same(part)))
        return all_of(*tests)

    def _unsigned_test(self, index: Expr, size: Expr) -> Recursive[Expr]:
        limit = yield self._same(size)
        if self._varies(index) and holds("int32", self._ranges.of(index)):
            limit = Cast(Binary("min", limit, Const(2**31)), "uint32")
            return Compare("lt", (yield self._low(index, "uint32")), limit)
        return Compare("lt", Cast((yield self._same(index)), "uint64"), Cast(limit, "uint64"))
