"""Simplifying quotients, remainders, minima and maxima of indices."""

import math

from tedsl.arith.facts import Facts
from tedsl.arith.polynomial import Polynomial, exact, nested_divisions, order, polynomial
from tedsl.ir import Binary, Const, Expr

_ZERO = Polynomial.number(0)
_MOST_NESTED = 8  # Divisions within one another. If so many have not cancelled, no more will.


def divide(top: Polynomial, bottom: Polynomial, facts: Facts) -> tuple[Polynomial, Polynomial]:
    """`(top // bottom, top % bottom)`."""
    # Loops tell next to nothing about `n // 16`, which every index of a nest may hold.
    if facts.of_sizes and bottom.value is not None and all(map(_is_size, top.atoms())):
        facts = facts.of_sizes
    if (key := (top.key, bottom.key)) not in facts.quotients:
        facts.quotients[key] = _divided(top.exact(), bottom.exact(), facts)
    return facts.quotients[key]


def _is_size(atom: Expr) -> bool:
    return not atom.reads and all(var.kind == "size" for var in atom.variables)


def _divided(top: Polynomial, bottom: Polynomial, facts: Facts) -> tuple[Polynomial, Polynomial]:
    divisor = bottom.value
    if divisor == 0 or top.value == 0:
        return _ZERO, _ZERO
    if divisor is not None and top.value is not None:
        return Polynomial.number(top.value // divisor), Polynomial.number(top.value % divisor)
    is_deep = any(nested_divisions(atom) > _MOST_NESTED for atom in top.atoms())
    if is_deep or not facts.nonnegative(bottom - 1):
        return _plain(top, bottom)

    whole, rest = multiples(top, bottom)
    for extra in (0, 1, -1):
        shifted = rest - bottom * extra
        if _below(shifted, bottom, facts):
            return whole + extra, shifted
    quotient, remainder = _by_constant(rest, divisor, facts) if divisor else _plain(rest, bottom)
    return whole + quotient, remainder


def _plain(top: Polynomial, bottom: Polynomial) -> tuple[Polynomial, Polynomial]:
    a, b = top.expr(), bottom.expr()
    return Polynomial.atom(a // b), Polynomial.atom(a % b)


def _below(value: Polynomial, limit: Polynomial, facts: Facts) -> bool:
    return facts.nonnegative(value) and facts.nonnegative(limit - 1 - value)


def multiples(top: Polynomial, bottom: Polynomial) -> tuple[Polynomial, Polynomial]:
    """`(whole, rest)` with `top == whole * bottom + rest`, taking out the plain multiples."""
    leading, scale = max(bottom.terms.items(), key=lambda term: len(term[0]))
    candidates = top
    for atom in leading:
        candidates = candidates.collect(atom)[0]
    terms = {
        m: c // scale for m, c in candidates.terms.items() if c % scale == 0 or not m + leading
    }
    whole = Polynomial({m: c for m, c in terms.items() if c})
    return whole, top - whole * bottom


def _by_constant(top: Polynomial, divisor: int, facts: Facts) -> tuple[Polynomial, Polynomial]:
    # (a * 4 + b) // 8 is a // 2 when 0 <= b < 4.
    for step in sorted({math.gcd(c, divisor) for m, c in top.terms.items() if m} - {1})[::-1]:
        coarse, fine = multiples(top, Polynomial.number(step))
        if _below(fine, Polynomial.number(step), facts):
            quotient, remainder = divide(coarse, Polynomial.number(divisor // step), facts)
            return quotient, remainder * step + fine

    quotient, remainder = _plain(top, Polynomial.number(divisor))
    match (top - top.constant).lone_atom:
        case Binary("floordiv", inner, Const(step)) if 0 < step < 2**62 // divisor:
            merged = exact(inner) + top.constant * step
            quotient = divide(merged, Polynomial.number(step * divisor), facts)[0]
        case Binary("mod", inner, Const(step)) if step > 0 and step % divisor == 0:
            remainder = divide(exact(inner) + top.constant, Polynomial.number(divisor), facts)[1]
    return quotient, remainder


def recombine(value: Polynomial, facts: Facts) -> Polynomial:
    """Turn `x // d * d + x % d` back into `x`, as reshapes and fused loops need."""
    while len(divisions := _divisions(value)) > 1:
        for atom in divisions:
            if atom.op == "mod" and facts.nonnegative(exact(atom.b) - 1):
                top, bottom = exact(atom.a), exact(atom.b)
                factor, rest = value.collect(atom)
                joined = (
                    factor * (polynomial(atom.a) - divide(top, bottom, facts)[0] * bottom) + rest
                )
                if len((joined - factor * top).terms) < len(rest.terms):
                    value = joined
                    break
        else:
            break
    return value


def _divisions(value: Polynomial) -> list[Binary]:
    return [a for a in value.atoms() if isinstance(a, Binary) and a.op in ("floordiv", "mod")]


def min_or_max(op: str, a: Polynomial, b: Polynomial, facts: Facts) -> Polynomial:
    """`min(a, b)` or `max(a, b)`."""
    for winner, loser in ((a, b), (b, a)):
        gap = winner.exact() - loser.exact()
        if facts.nonnegative(gap if op == "max" else -gap):
            return winner
    left, right = sorted([a.expr(), b.expr()], key=lambda e: (isinstance(e, Const), order(e)))
    return Polynomial.atom(Binary(op, left, right))
