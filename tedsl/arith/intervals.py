"""The range of an index as some loops run, in terms of the loops that stand still."""

from collections.abc import Set

from tedsl.arith.division import divide, min_or_max
from tedsl.arith.facts import Facts
from tedsl.arith.polynomial import Polynomial, exact, natural_range
from tedsl.ir import Binary, Expr, Select, Var

_DEEPEST = 40


def lowest(value: Polynomial, running: Set[Var], facts: Facts) -> Polynomial | None:
    """A lower bound of `value` that reads no memory and has no `running` variable, if any."""
    return _bound(value, -1, frozenset(running), facts, _DEEPEST)


def highest(value: Polynomial, running: Set[Var], facts: Facts) -> Polynomial | None:
    """An upper bound, like `lowest`."""
    return _bound(value, 1, frozenset(running), facts, _DEEPEST)


def _bound(
    value: Polynomial, side: int, running: Set[Var], facts: Facts, depth: int
) -> Polynomial | None:
    while moving := [atom for atom in value.atoms() if _moves(atom, running)]:
        depth -= 1
        atom = facts.innermost(Polynomial({(each,): 1 for each in moving}))
        factor, rest = value.collect(atom)
        sign = 1 if facts.nonnegative(factor) else -1 if facts.nonnegative(-factor) else 0
        if not sign or depth <= 0:
            return None
        if (key := ("bound", atom, side * sign, running)) not in facts.memo:
            facts.memo[key] = _atom_bound(atom, side * sign, running, facts, depth)
        if (end := facts.memo[key]) is None:
            return None
        value = factor * end + rest
    return value


def _moves(atom: Expr, running: Set[Var]) -> bool:
    return atom.reads or any(var in running or var.kind == "data" for var in atom.variables)


def _atom_bound(
    atom: Expr, side: int, running: Set[Var], facts: Facts, depth: int
) -> Polynomial | None:
    def bound(expr: Expr) -> Polynomial | None:
        return _bound(exact(expr), side, running, facts, depth)

    outward = "max" if side > 0 else "min"
    match atom:
        case Var() if atom in facts.loops:
            start, stop = facts.loops[atom]
            return exact(stop) - 1 if side > 0 else exact(start)
        case Binary("floordiv", a, b) if not _moves(b, running) and facts.nonnegative(exact(b)):
            top = bound(a)
            return top and divide(top, exact(b), facts)[0]
        case Binary("mod", _, b) if facts.nonnegative(exact(b)):
            zero = Polynomial.number(0)
            last = bound(b) if side > 0 else zero
            return last and min_or_max("max", last - 1, zero, facts)
        case Binary("min" | "max", a, b) | Select(_, a, b):
            op = atom.op if isinstance(atom, Binary) else outward
            left, right = bound(a), bound(b)
            if left and right:
                return min_or_max(op, left, right, facts)
            return None if op == outward else left or right
    known = natural_range(atom)
    return Polynomial.number(known[side > 0]) if known else None
