"""Algebra on symbolic sizes, by sympy. Static sizes and lone variables do not load it.

sympy's own `floor`, `Mod`, `Min` and `Max` can give wrong answers for integers, so it sees every
atom as an opaque symbol and works on the polynomial parts alone.
"""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from tedsl.arith.division import multiples
from tedsl.arith.facts import Facts
from tedsl.arith.polynomial import MOST_TERMS, Polynomial, is_arithmetic, polynomial
from tedsl.arith.simplify import simplify
from tedsl.ir import ONE, ZERO, Binary, Const, DataSize, Expr, Node, Var, dtypes, rewrite

if TYPE_CHECKING:
    from sympy.polys.rings import PolyElement

# None for a size that is its own normal form, since a value must not keep its key alive.
_normal_forms: WeakKeyDictionary[Expr, Expr | None] = WeakKeyDictionary()


class _Ring:
    """sympy's ring of integer polynomials in the atoms of some expressions."""

    def __init__(self, *exprs: Expr) -> None:
        import sympy

        self.atoms = list(dict.fromkeys(x for expr in exprs for x in polynomial(expr).atoms()))
        self.ring, *symbols = sympy.ring([f"s{n}" for n in range(len(self.atoms))], sympy.ZZ)
        self.symbols: dict[Expr, PolyElement] = dict(zip(self.atoms, symbols, strict=True))

    def element(self, expr: Expr) -> PolyElement:
        terms = polynomial(expr).terms.items()
        return self.ring.add(*(self.ring.mul(c, *map(self.symbols.get, m)) for m, c in terms))

    def polynomial(self, element: PolyElement) -> Polynomial:
        total = Polynomial.number(0)
        for powers, coefficient in element.terms():
            term = Polynomial.number(int(coefficient))
            for atom, power in zip(self.atoms, powers, strict=True):
                for _ in range(power):
                    term = term * Polynomial.atom(atom)
            total = total + term
        return total


def normal_form(size: Expr) -> Expr:
    """A size with its products expanded, and the common factors of its quotients cancelled."""
    size = simplify(size)
    if isinstance(size, Const | Var | DataSize):
        return size
    if size not in _normal_forms:
        reduced = rewrite(size, _in_lowest_terms, lambda node: not isinstance(node, DataSize))
        normal = simplify(_expanded(reduced))
        _normal_forms[size] = None if normal is size else normal
    return _normal_forms[size] or size


def _expanded(size: Expr) -> Expr:
    if not is_arithmetic(size):
        return size
    ring = _Ring(size)
    return ring.polynomial(ring.element(size)).expr()


def _in_lowest_terms(node: Node) -> Expr | None:
    """A power as a product, or a quotient or remainder without a positive common factor."""
    match node:
        case Binary("pow", a, Const(count, dtypes.INDEX)) if 0 <= count <= MOST_TERMS:
            return reduce(Expr.__mul__, [a] * count or [ONE])
        case Binary("floordiv" | "mod" as op, a, b) if node.dtype == dtypes.INDEX:
            ring = _Ring(a, b)
            common, top, bottom = map(ring.polynomial, ring.element(a).cofactors(ring.element(b)))
            if common.value is None and Facts().nonnegative(common - 1):
                reduced = Binary(op, top.expr(), bottom.expr())
                return reduced * common.expr() if op == "mod" else reduced
    return None


def cancel(total: Expr, divisor: Expr) -> Expr | None:
    """The size that gives `total` when multiplied by `divisor`, if algebra finds one.

    Unlike `total // divisor`, this keeps its value where the divisor is 0: `n * c` by `c` is `n`.
    """
    total, divisor = simplify(total), simplify(divisor)
    if divisor is ZERO:
        return None
    if len(polynomial(divisor).terms) <= 1:
        # One term, as in most reshapes, is not worth the time that sympy takes to load.
        whole, rest = multiples(polynomial(total), polynomial(divisor))
        return whole.expr() if rest.value == 0 else None
    ring = _Ring(total, divisor)
    quotient, remainder = divmod(ring.element(total), ring.element(divisor))
    return None if remainder else ring.polynomial(quotient).expr()


class Solution(NamedTuple):
    """A size as `(offset + scale * x + higher[0] * x**2 + ...) // divisor`, for a variable `x`."""

    offset: Expr
    scale: Expr
    higher: tuple[Expr, ...] = ()
    divisor: int = 1


def solve(size: Expr, var: Var) -> Solution | None:
    """`size` as a polynomial in `var`, if no two values of `var` give the same size."""
    if size is var:
        return Solution(ZERO, ONE)
    top, divisor = _over_constant(size, var)
    ring = _Ring(top, var)
    if any(var in atom.variables for atom in ring.atoms if atom is not var):
        return None
    element, x = ring.element(top), ring.symbols[var]
    degree = element.degree(x)
    growth = element.compose(x, x + 1) - element
    if degree < 1 or (
        (degree > 1 or divisor > 1) and not _rises(ring.polynomial(growth), var, divisor)
    ):
        return None
    offset, scale, *higher = (
        ring.polynomial(element.coeff_wrt(x, power)).expr() for power in range(degree + 1)
    )
    return Solution(offset, scale, tuple(higher), divisor)


def _over_constant(size: Expr, var: Var) -> tuple[Expr, int]:
    """A numerator and a divisor: `n * n // 2 + n` is `(n * n + 2 * n) // 2`."""
    whole = polynomial(size)
    for atom in whole.atoms():
        factor, rest = whole.collect(atom)
        match atom:
            case Binary("floordiv", top, Const(divisor)) if divisor > 0 and factor.value == 1:
                if var in top.variables:
                    return (polynomial(top) + rest * divisor).expr(), divisor
    return size, 1


def _rises(growth: Polynomial, var: Var, divisor: int) -> bool:
    """Whether each step of `var` adds a whole `divisor`, unless other sizes are 0."""
    first_step = Polynomial({m: c for m, c in growth.terms.items() if var not in m})
    others = first_step.value is None and divisor == 1
    return Facts().nonnegative(growth if others else growth - divisor)
