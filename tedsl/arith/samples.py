"""A few points at which all the facts hold.

Most inequalities that a simplifier asks about are false. One that fails at such a point needs no
search for a proof, which would take a hundred times as long to fail.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from itertools import compress
from typing import cast

from tedsl.arith.polynomial import Polynomial, natural_range, order, wrapped
from tedsl.ir import Binary, Compare, Const, DataSize, Expr, Node, Select, Unary, Var, dtypes, walk

Column = list[int]
"""A value at each point."""

# For each point: the least of its sizes, how many values they take, and where it lies in loops
# from the outermost inwards, as eighths of the way from the first iteration to the last.
_POINTS = (
    (4000, 97, (0,)),
    (5000, 89, (8,)),
    (900, 83, (3, 8, 0, 5)),
    (700, 79, (0, 8, 8)),
    (300, 73, (8, 0, 8, 0, 0)),
    (200, 71, (4, 4, 3, 0, 8, 8, 0)),
    (9, 29, (8, 8, 0)),
    (1, 3, (0,)),
)
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": lambda a, b: wrapped(a * b),
    "floordiv": lambda a, b: b and a // b,
    "mod": lambda a, b: b and a % b,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")},
}


class Samples:
    """Whatever provers cannot see into, such as a load, gets a value of its own at each point."""

    __slots__ = ("_columns", "_loops", "_valid")

    def __init__(
        self,
        loops: dict[Node, Column],
        valid: Iterable[object] = _POINTS,
        columns: dict[Node, Column] | None = None,
    ) -> None:
        self._loops, self._valid = loops, list(valid)
        self._columns = dict(loops) if columns is None else columns

    def inside(self, var: Var, start: Expr, stop: Expr) -> Samples:
        """The points at which a loop runs, each in one of its iterations."""
        depth, first, end = len(self._loops), self._column(start), self._column(stop)
        values = [
            a + (b - 1 - a) * eighths[depth % len(eighths)] // 8
            for a, b, (_, _, eighths) in zip(first, end, _POINTS, strict=True)
        ]
        valid = map(operator.and_, map(bool, self._valid), map(operator.lt, first, end))
        return Samples({**self._loops, var: values}, valid)

    def given(self, conditions: Iterable[Expr]) -> Samples:
        valid = map(all, zip(self._valid, *map(self._column, conditions), strict=True))
        return Samples(self._loops, valid, self._columns)

    def refute(self, value: Polynomial) -> bool:
        """Whether `value` is negative at some point."""
        totals, columns = [0] * len(_POINTS), self._columns
        for monomial, coefficient in value.terms.items():
            term: Iterable[int] = [coefficient] * len(_POINTS)
            for atom in monomial:
                term = map(operator.mul, term, columns.get(atom) or self._column(atom))
            totals = list(map(operator.add, totals, term))
        return min(compress(totals, self._valid), default=0) < 0

    def _column(self, expr: Expr) -> Column:
        columns = self._columns
        if expr not in columns:
            for node in walk(expr, enter=lambda n: n not in columns and _is_plain(n)):
                columns[node] = _evaluated(
                    node, [self._column(cast(Expr, x)) for x in node.children]
                )
            if expr not in columns:
                columns[expr] = _chosen(expr)
        return columns[expr]


def _is_plain(node: Node) -> bool:
    match node:
        case Const() | Select() | Unary("neg"):
            return node.dtype == dtypes.INDEX
        case Binary(op, a) | Compare(op, a):
            return op in _OPERATIONS and a.dtype in (dtypes.INDEX, dtypes.BOOL)
    return isinstance(node, Unary) and node.dtype == dtypes.BOOL


def _evaluated(node: Node, operands: list[Column]) -> Column:
    match node:
        case Const(value):
            return [value] * len(_POINTS)
        case Binary(op) | Compare(op):
            return list(map(_OPERATIONS[op], *operands))
        case Unary(op):
            return list(map(operator.neg if op == "neg" else operator.not_, *operands))
    return [a if condition else b for condition, a, b in zip(*operands, strict=True)]


def _chosen(unknown: Expr) -> Column:
    if isinstance(unknown, Const):
        return [unknown.value] * len(_POINTS)
    seed = order(unknown)[1]
    values = [least + seed % count for least, count, _ in _POINTS]
    if isinstance(unknown, DataSize) or (isinstance(unknown, Var) and unknown.kind == "size"):
        return values
    low, high = (0, 1) if unknown.dtype == dtypes.BOOL else natural_range(unknown) or (-4096, 4096)
    return [low + value % (high + 1 - low) for value in values]
