"""The lowest and highest value of an integer expression, data included, as plain numbers."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from tedsl.ir import (
    Binary,
    Buffer,
    Cast,
    Checked,
    Const,
    Expr,
    For,
    Load,
    Node,
    Select,
    Unary,
    Var,
    dtypes,
    walk,
)

Interval: TypeAlias = tuple[int, int]


def hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def holds(dtype: str, interval: Interval) -> bool:
    return hull(limits := dtypes.limits(dtype), interval) == limits


def is_whole(node: Node) -> bool:
    """Whether it is an integer or a bool."""
    return isinstance(node, Expr) and not dtypes.is_float(node.dtype)


class Ranges:
    """The ranges at one place in a program, given those of some buffers' elements."""

    def __init__(
        self,
        buffers: Callable[[Buffer], Interval | None],
        loops: Mapping[Var, Interval] | None = None,
    ) -> None:
        self._buffers, self._loops = buffers, loops or {}
        self._known: dict[Node, Interval] = {}

    def inside(self, loop: For) -> "Ranges":
        first, last = self.of(loop.start)[0], self.of(loop.stop)[1] - 1
        return Ranges(self._buffers, {**self._loops, loop.var: (first, max(first, last))})

    def of(self, expr: Expr) -> Interval:
        """Where a result may wrap around, that is the whole of its dtype."""
        known = self._known
        if expr not in known:
            for node in walk(expr, enter=lambda x: x not in known and is_whole(x)):
                assert isinstance(node, Expr)
                found = self._from_operands(node)
                fits = found is not None and holds(node.dtype, found)
                known[node] = found if found and fits else dtypes.limits(node.dtype)
        return known[expr]

    def _from_operands(self, node: Expr) -> Interval | None:
        known = self._known
        match node:
            case Const(value):
                return int(value), int(value)
            case Var(kind="size"):
                return 0, dtypes.limits(node.dtype)[1]
            case Var():
                return self._loops.get(node)
            case Load(buffer):
                return buffer.contents.limits if buffer.contents else self._buffers(buffer)
            case Cast(value) | Checked(value=value):
                return known.get(value)
            case Select(_, a, b):
                return hull(known[a], known[b])
            case Unary("neg", a):
                return -known[a][1], -known[a][0]
            case Unary("abs", a):
                return max(known[a][0], 0), max(map(abs, known[a]))
            case Binary(op, a, b):
                return _of_operation(op, known[a], known[b])
        return None


def _of_operation(op: str, a: Interval, b: Interval) -> Interval | None:
    shifts, divides = b[0] >= 0 and b[1] < 64, b[0] > 0
    match op:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "mul":
            corners = [x * y for x in a for y in b]
        case "shl" if shifts:
            corners = [x << y for x in a for y in b]
        case "shr" if shifts:
            corners = [x >> y for x in a for y in b]
        case "floordiv" if divides:
            corners = [x // y for x in a for y in b]
        case "truncdiv" if divides and a[0] >= 0:
            corners = [x // y for x in a for y in b]
        case "mod" if divides:
            return 0, b[1] - 1
        case "truncmod" if divides:
            return 0 if a[0] >= 0 else 1 - b[1], b[1] - 1
        case "and" if max(a[0], b[0]) >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case "or" | "xor" if min(a[0], b[0]) >= 0:
            return 0, (1 << max(a[1], b[1]).bit_length()) - 1
        case _:
            return None
    return min(corners), max(corners)
