"""Algebra on symbolic sizes. This is the only importer of sympy, and loads it only when needed.

sympy's own `floor`, `Mod`, `Min` and `Max` can give wrong answers for integers, so it sees every
atom as an opaque symbol and works on the polynomial part alone.
"""

from typing import Any

from tedsl.arith.division import multiples
from tedsl.arith.polynomial import Polynomial, polynomial
from tedsl.arith.simplify import simplify
from tedsl.ir import Const, Expr, Var


class _Algebra:
    """A two-way translation between our polynomials and sympy's."""

    def __init__(self) -> None:
        import sympy

        self.sympy = sympy
        self.symbols: dict[Expr, Any] = {}

    def to_sympy(self, expr: Expr) -> Any:
        terms = polynomial(expr).terms.items()
        return self.sympy.Add(*(self.sympy.Mul(c, *map(self._symbol, m)) for m, c in terms))

    def _symbol(self, atom: Expr) -> Any:
        return self.symbols.setdefault(atom, self.sympy.Symbol(f"s{len(self.symbols)}"))

    def from_sympy(self, value: Any) -> Expr | None:
        """The expression, if `value` is a polynomial with whole coefficients."""
        symbols = list(self.symbols.values())
        if not value.is_polynomial(*symbols):
            return None
        total = Polynomial.number(0)
        for powers, coefficient in self.sympy.Poly(value, *symbols).terms():
            if not coefficient.is_integer:
                return None
            term = Polynomial.number(int(coefficient))
            for atom, power in zip(self.symbols, powers, strict=True):
                for _ in range(power):
                    term = term * Polynomial.atom(atom)
            total = total + term
        return total.expr()


def cancel(total: Expr, divisor: Expr) -> Expr | None:
    """The size that gives `total` when multiplied by `divisor`, if algebra finds one.

    Unlike `total // divisor`, this keeps its value where the divisor is 0: `n * c` by `c` is `n`.
    """
    total, divisor = simplify(total), simplify(divisor)
    if len(polynomial(divisor).terms) <= 1:
        # One term, as in most reshapes, is not worth the time that sympy takes to load.
        if divisor is Const(0):
            return None
        whole, rest = multiples(polynomial(total), polynomial(divisor))
        return whole.expr() if rest.value == 0 else None
    algebra = _Algebra()
    quotient = algebra.sympy.cancel(algebra.to_sympy(total) / algebra.to_sympy(divisor))
    return algebra.from_sympy(quotient)


def solve(size: Expr, var: Var) -> tuple[Expr, Expr] | None:
    """`(offset, scale)` such that `size` is `offset + scale * var`, if it is linear in `var`."""
    if size is var:
        return Const(0), Const(1)
    algebra = _Algebra()
    value, symbol = algebra.to_sympy(size), algebra.to_sympy(var)
    offset, scale = (algebra.from_sympy(v) for v in (value.subs(symbol, 0), value.diff(symbol)))
    if offset is None or scale is None or var in offset.variables | scale.variables:
        return None
    return offset, scale
