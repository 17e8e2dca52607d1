"""Checks of what every proof assumes: that arithmetic on sizes and loop indices fits in int64."""

from collections.abc import Collection, Iterator
from functools import reduce

from tedsl.arith import Facts, Polynomial, highest, lowest, polynomial
from tedsl.arith.polynomial import is_arithmetic, magnitude
from tedsl.errors import ShapeError
from tedsl.ir import Cast, Check, Compare, Const, Expr, Failure, Node, Unary, Var, dtypes, walk
from tedsl.lang.sizes import sizes_text
from tedsl.lowering.bounds import facts_around, inner_ranges

_LIMIT = 9.2e18  # Under 2**63 by enough for rounding, and for a constant below 2**48.
_TOO_LARGE = "does not fit in int64, as arithmetic on sizes and loop indices must"


def overflow_checks(roots: Collection[Node], facts: Facts, name: str) -> Iterator[Check]:
    """The checks of sizes under which no sum or product in `roots` wraps around.

        x[i * n + j]        ->      m * n < 2**63 in floats, given i < m and j < n

    What `arith` already takes to wrap, such as arithmetic on int64 data, needs none. Nor does a
    sum of small multiples of sizes, since each size is below 2**48.
    """
    ranges, ends = None, dict[Expr, None]()
    for value in _arithmetic(*roots):
        if magnitude(terms := polynomial(value)) >= 2**63:
            continue
        ranges = inner_ranges(*roots) if ranges is None else ranges
        inside = facts_around(value, facts, ranges)
        running = {var for var in value.variables if var.kind == "index"}.union(inside.loops)
        for end in filter(None, (bound(terms, running, inside) for bound in (lowest, highest))):
            if abs(end.value or 0) >= 2**63:
                raise ShapeError(f"in {name}, `{value}` reaches {end.value}, which {_TOO_LARGE}")
            if end.value is None and all(var.kind == "size" for var in end.expr().variables):
                ends[(end - end.constant if abs(end.constant) < 2**48 else end).expr()] = None
    for value in _arithmetic(*ends):
        if _may_overflow(polynomial(value)):
            fits = Compare("lt", _in_floats(polynomial(value)), Const(_LIMIT, "float64"))
            message = (f"`{value}` {_TOO_LARGE}", *sizes_text(value))
            yield Check(fits, Failure("ShapeError", message))


def _arithmetic(*roots: Node) -> list[Expr]:
    """The sums and products that are not part of another, and whose wrapping would so be seen."""
    used = [*roots, *(x for node in walk(*roots) if not is_arithmetic(node) for x in node.children)]
    return [x for x in dict.fromkeys(used) if isinstance(x, Expr) and is_arithmetic(x)]


def _may_overflow(value: Polynomial) -> bool:
    if not all(isinstance(atom, Var) for atom in value.atoms()):
        products = (polynomial(x) for x in _arithmetic(*value.atoms()))
        if any(len(monomial) > 1 for part in products for monomial in part.terms):
            return True
    linear = all(len(monomial) < 2 for monomial in value.terms)
    largest = magnitude(value - value.constant) * dtypes.SIZE_LIMIT + abs(value.constant)
    return not linear or largest >= _LIMIT


def _in_floats(value: Polynomial) -> Expr:
    """The sum of the terms' absolute values."""
    terms = []
    for monomial, coefficient in value.terms.items():
        factors: list[Expr] = [Cast(atom, "float64") for atom in monomial]
        if abs(coefficient) != 1 or not monomial:
            factors.append(Const(float(abs(coefficient)), "float64"))
        term = reduce(Expr.__mul__, factors)
        terms.append(term if all(isinstance(x, Var) for x in monomial) else Unary("abs", term))
    return reduce(Expr.__add__, terms)
