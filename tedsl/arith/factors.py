"""Float formulas as real ones in sympy: by what factor a term changes with one of its parts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection
from functools import reduce
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from tedsl.ir import Binary, Cast, Const, Expr, Node, Unary, dtypes, walk

if TYPE_CHECKING:
    import sympy

_SMALL = 8  # Any other constant is a symbol, which keeps powers and fractions short.
_OPERATIONS = ("add", "sub", "mul", "div", "neg", "abs", "exp", "exp2")


def is_algebraic(node: Node) -> bool:
    """Whether sympy is shown a node's operation, and not just a symbol for its value."""
    match node:
        case Cast(value, dtype):
            return dtypes.is_float(value.dtype) and dtypes.is_float(dtype)
        case Binary("pow", _, power):
            return _is_small(power)
        case Binary(op) | Unary(op):
            return op in _OPERATIONS and dtypes.is_float(node.dtype)
    return False


def _is_small(node: Node) -> TypeGuard[Const]:
    return isinstance(node, Const) and abs(node.value) <= _SMALL and node.value % 1 == 0


class Reals:
    """A translation to sympy and back, in which some nodes are symbols."""

    def __init__(self, is_symbol: Callable[[Node], bool]) -> None:
        self._is_symbol = is_symbol
        self._symbols: dict[Expr, sympy.Symbol] = {}
        self._nodes: dict[sympy.Basic, Expr] = {}

    def symbol(self, node: Expr) -> sympy.Symbol:
        import sympy

        if node not in self._symbols:
            self._symbols[node] = sympy.Symbol(f"x{len(self._symbols)}", real=True)
            self._nodes[self._symbols[node]] = node
        return self._symbols[node]

    def parts(self, value: sympy.Expr) -> list[Expr]:
        """The nodes whose symbols a formula has."""
        return [node for symbol, node in self._nodes.items() if symbol in value.free_symbols]

    def exponents(self, value: sympy.Expr) -> list[Expr]:
        """The `parts` that lie in an exponent."""
        import sympy

        return self.parts(sympy.Tuple(*value.atoms(sympy.exp)))

    def of(self, root: Expr) -> sympy.Expr:
        import sympy

        done: dict[Node, sympy.Expr] = {}

        def value(node: Expr) -> sympy.Expr:
            if node in done:
                return done[node]
            return sympy.Integer(int(node.value)) if _is_small(node) else self.symbol(node)

        for node in walk(root, enter=lambda x: is_algebraic(x) and not self._is_symbol(x)):
            match node:
                case Cast(a):
                    done[node] = value(a)
                case Unary("exp2", a):
                    done[node] = sympy.exp(value(a) * self.symbol(Const(math.log(2), "float64")))
                case Unary(op, a):
                    done[node] = {"neg": sympy.Expr.__neg__, "abs": abs, "exp": sympy.exp}[op](
                        value(a)
                    )
                case Binary(op, a, b):
                    x, y = value(a), value(b)
                    x, y = {"sub": (x, -y), "div": (x, 1 / y)}.get(op, (x, y))
                    done[node] = x + y if op in ("add", "sub") else x**y if op == "pow" else x * y
        return value(root)

    def expr(self, value: sympy.Expr, dtype: str) -> Expr:
        """A formula as an expression that works in `dtype`."""
        import sympy

        if not value.free_symbols:
            return Const(float(np.array(float(value), dtype)), dtype)
        if node := self._nodes.get(value):
            return node if node.dtype == dtype else Cast(node, dtype)
        if isinstance(value, sympy.exp | sympy.Abs):
            op = "exp" if isinstance(value, sympy.exp) else "abs"
            return Unary(op, self.expr(sympy.factor_terms(value.args[0]), dtype))
        if value.is_Add:
            first, *rest = sorted(value.args, key=lambda x: x.could_extract_minus_sign())
            total = self.expr(first, dtype)
            for term in rest:
                minus = term.could_extract_minus_sign()
                total = total - self.expr(-term, dtype) if minus else total + self.expr(term, dtype)
            return total
        return self._product(value, dtype)

    def _product(self, value: sympy.Expr, dtype: str) -> Expr:
        """Each factor is divided by one of the denominator, so `a**2 / b**2` cannot overflow."""
        sides: dict[bool, list[Expr]] = {True: [], False: []}
        for factor in value.as_ordered_factors():
            base, power = factor.args if factor.is_Pow else (factor, 1)
            sides[bool(power > 0)] += [self.expr(base, dtype)] * abs(int(power))
        pairs = itertools.zip_longest(sides[True], sides[False])
        one = Const(1.0, dtype)
        return reduce(Expr.__mul__, [Binary("div", a or one, b) if b else a for a, b in pairs])

    def disagreement(
        self, factor: sympy.Expr, varying: Collection[Expr]
    ) -> list[tuple[dict[Expr, int], float]]:
        """Two sets of values, alike but for the `varying` parts, that give a factor two values."""
        parts, found = self.parts(factor), list[tuple[dict[Expr, int], float]]()
        for offset in range(3, 9):
            values = {x: 2 + n + offset * (n + 1) * (x in varying) for n, x in enumerate(parts)}
            known = {self.symbol(x): x.value if isinstance(x, Const) else values[x] for x in parts}
            result = factor.subs(known)
            if result.is_real and not any(math.isclose(result, other) for _, other in found):
                shown = {x: value for x, value in values.items() if not isinstance(x, Const)}
                found.append((shown, float(result)))
        return found[:2] if len(found) > 1 else []


def quotient(top: sympy.Expr, bottom: sympy.Expr | int = 1) -> sympy.Expr:
    """`top / bottom`, with common factors cancelled and the exponentials made one."""
    import sympy

    def separated(value: sympy.Expr) -> sympy.Expr:
        return sympy.factor_terms(value.replace(sympy.exp, lambda x: sympy.exp(x).expand()))

    return sympy.powsimp(separated(top) / separated(sympy.sympify(bottom)), combine="exp")
