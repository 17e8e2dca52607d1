"""Constant bounds that follow from the loops alone. They settle most true inequalities at once."""

import math
from collections.abc import Mapping

from tedsl.arith.polynomial import Polynomial, exact, natural_range
from tedsl.ir import Binary, Const, DataSize, Expr, Select, Var

Span = tuple[float, float]
"""The lowest and highest value. Each is an int, or infinite."""
_ANY: Span = -math.inf, math.inf
_DEEPEST = 64


class Box:
    def __init__(self, loops: Mapping[Var, tuple[Expr, Expr]]) -> None:
        self._loops = loops
        self._spans: dict[Expr, Span] = {}

    def span(self, value: Polynomial, depth: int = _DEEPEST) -> Span:
        low: float = 0
        high: float = 0
        spans = self._spans
        for monomial, coefficient in value.terms.items():
            least: float = 1
            most: float = 1
            for atom in monomial:
                a, b = spans.get(atom) or spans.setdefault(atom, self._of_atom(atom, depth - 1))
                if len(monomial) > 1 and a < 0:
                    return _ANY
                least, most = least * a, most and b and most * b
                if most > 2**64:
                    least, most = min(least, 2**64), math.inf
            if abs(coefficient) > 2**128:  # Beyond a float, it could not be multiplied by infinity.
                return _ANY
            if coefficient < 0:
                least, most = most, least
            low, high = low + coefficient * least, high + coefficient * most
        return low, high

    def _of_atom(self, atom: Expr, depth: int) -> Span:
        def span(operand: Expr) -> Span:
            return self.span(exact(operand), depth) if depth > 0 else _ANY

        match atom:
            case Var() if atom in self._loops:
                start, stop = self._loops[atom]
                return span(start)[0], span(stop)[1] - 1
            case Var(kind="size") | DataSize():
                return 0, math.inf
            case Binary("floordiv", a, Const(divisor)) if divisor > 0:
                low, high = (end if abs(end) == math.inf else end // divisor for end in span(a))
                return low, high
            case Binary("floordiv", a, b) if (top := span(a))[0] >= 0 and span(b)[0] >= 0:
                return 0, top[1]
            case Binary("mod", _, b) if (bottom := span(b))[0] >= 0:
                return 0, max(bottom[1] - 1, 0)
            case Binary("min" | "max" as op, a, b):
                low, high = map(min if op == "min" else max, span(a), span(b))
                return low, high
            case Select(_, a, b):
                lows, highs = zip(span(a), span(b), strict=True)
                return min(lows), max(highs)
        return natural_range(atom) or _ANY
