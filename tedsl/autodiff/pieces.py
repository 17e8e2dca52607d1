"""A sum over loops under equations, and the elimination of those loops one equation at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from tedsl import poly
from tedsl.arith import Facts, Polynomial, exact, highest, lowest, simplify
from tedsl.arith.division import divide
from tedsl.autodiff.nests import index_of, is_data, negation
from tedsl.ir import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Compare,
    Const,
    Expr,
    Range,
    Var,
    conjuncts,
    new_var,
    replace_nodes,
    substitute,
    within,
)
from tedsl.lang.definition import domain


@dataclass(frozen=True)
class Piece:
    """At a point of the target's axes: `for loops: if conditions: adjoint += value`."""

    loops: tuple[Range, ...]
    conditions: tuple[Expr, ...]
    equations: tuple[Expr, ...]
    """Differences that must be zero too, and are yet to be solved."""
    unsolved: dict[int, Expr]
    """By axis, the indices that only a scatter can follow."""
    value: Expr

    def mapped(self, change: Callable[[Expr], Expr]) -> "Piece":
        conditions, equations = (tuple(map(change, x)) for x in (self.conditions, self.equations))
        unsolved = {axis: change(index) for axis, index in self.unsolved.items()}
        return Piece(self.loops, conditions, equations, unsolved, change(self.value))

    def replacing(self, nodes: Mapping[Expr, Expr]) -> "Piece":
        return self.mapped(lambda expr: replace_nodes(expr, nodes))

    def given(self, *conditions: Expr) -> "Piece":
        return replace(self, conditions=(*conditions, *self.conditions))

    def without(self, var: Var, value: Expr, *new: Range) -> "Piece":
        """With a loop replaced by its value, which may use `new` loops."""
        at = index_of(self.loops).index(var)
        loops = (*self.loops[:at], *new, *self.loops[at + 1 :])
        kept = replace(self, loops=loops).given(within(var, ZERO, self.loops[at].stop))
        return kept.mapped(lambda expr: substitute(expr, {var: value}))


def weight(value: Polynomial) -> tuple[int, int]:
    """A key that sorts sizes and strides by how large they are likely to be."""
    return max(((len(monomial), abs(c)) for monomial, c in value.terms.items()), default=(0, 0))


def facts_inside(piece: Piece, outer: Facts) -> Facts:
    for loop in piece.loops:
        outer = outer.inside(loop.var, loop.start, loop.stop)
    return outer


def _unknowns(value: Polynomial, piece: Piece, known: Facts) -> dict[Var, Polynomial]:
    """The loops in which a value is linear, with their coefficients, if those are never zero."""
    loops, found = set(index_of(piece.loops)), {}
    hidden = {var for atom in value.atoms() if not isinstance(atom, Var) for var in atom.variables}
    for var in index_of(piece.loops):
        factor = value.collect(var)[0]
        fixed = all(loops.isdisjoint(atom.variables) for atom in factor.atoms())
        if fixed and var not in hidden and any(known.nonnegative(x - 1) for x in (factor, -factor)):
            found[var] = factor
    return found


def solved(piece: Piece, known: Facts) -> Piece:
    """The piece with its simplest equation used up, like the digits of a number from the top."""
    equation = min(
        piece.equations, key=lambda e: len(e.variables.intersection(index_of(piece.loops)))
    )
    piece = replace(piece, equations=tuple(e for e in piece.equations if e is not equation))
    value = exact(equation)
    unknowns = _unknowns(value, piece, known)
    while unknowns:
        sizes = {loop.var: _length(loop.stop) for loop in piece.loops}
        var = max(unknowns, key=lambda v: (weight(unknowns[v]), -sizes[v]))
        if not known.nonnegative(value.collect(var)[0]):
            value = -value
        stride, rest = value.collect(var)
        del unknowns[var]
        others = sum(
            (rest.collect(v)[0] * Polynomial.atom(v) for v in unknowns), Polynomial.number(0)
        )
        facts = facts_inside(piece, known)
        low, high = lowest(others, set(unknowns), facts), highest(others, set(unknowns), facts)
        if not low or not high:
            continue
        # The others span so little that only a few values of this loop can be the right one.
        more = divide(high - low, stride, facts)[0].value
        if more is not None and (more <= 0 or more + 1 < sizes[var]):
            quotient, remainder = divide(others - rest - low, stride, facts)
            back = [Range(new_var(var.name), ZERO, Const(more + 1))] if more > 0 else []
            steps = Polynomial.atom(back[0].var) if back else Polynomial.number(0)
            piece = piece.without(var, (quotient - steps).expr(), *back)
            value = others - low - remainder - stride * steps
    return piece.given(Compare("eq", value.expr(), ZERO))


def _length(size: Expr) -> float:
    return size.value if isinstance(size, Const) else math.inf


def tidied(piece: Piece, axes: Sequence[Range]) -> Piece | None:
    """The piece without needless loops and conditions; None if it never applies."""
    for loop in piece.loops:
        if loop.stop is ONE:
            piece = piece.without(loop.var, ZERO)
    nest = (*axes, *piece.loops)
    facts = Facts.of(nest)
    tests = [x for c in piece.conditions if not is_data(c) for x in conjuncts(simplify(c, facts))]
    tests = list(dict.fromkeys(tests))
    if FALSE in tests or (tests and not poly.is_possible([*domain(nest), *tests])):
        return None
    for test in tests[::-1]:
        others = [other for other in tests if other is not test]
        if not poly.is_possible([*domain(nest), *others, negation(test)]):
            tests = others
    inside = facts
    for test in tests:
        inside = inside.given(test)
    piece = replace(piece, conditions=tuple(c for c in piece.conditions if is_data(c)))
    piece = piece.mapped(lambda expr: simplify(expr, inside))
    left = tuple(c for c in piece.conditions if c is not TRUE)
    return replace(piece, conditions=(*tests, *left))
