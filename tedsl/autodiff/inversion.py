"""Solving an access for its loops, so that each element can gather its own adjoint.

    for i in range(n), k in range(3):       ->      for y:
        g[2 * i + k] += v(i, k)                         g[y] = sum(v(y // 2 - j, y % 2 + 2 * j) ...

A quotient or remainder becomes two more loops and an equation. A minimum, maximum or choice, as at
a border, splits the access into cases. An index that is read from data is left for a scatter.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tedsl import poly
from tedsl.arith import Facts, exact, highest, lowest, simplify
from tedsl.arith.division import multiples
from tedsl.autodiff.formulas import Contribution
from tedsl.autodiff.nests import Box, index_of, is_data, negation
from tedsl.autodiff.pieces import Piece, facts_inside, solved, tidied, weight
from tedsl.autodiff.tables import seen_through
from tedsl.ir import (
    ONE,
    ZERO,
    Binary,
    Compare,
    Const,
    Expr,
    Node,
    Range,
    Select,
    Unary,
    Var,
    conjuncts,
    dtypes,
    new_var,
    walk,
)
from tedsl.lang.definition import domain

_MOST_CHOICES = 8  # In one access. Each may double the cases, so an index past that is scattered.


def inverted(part: Contribution, axes: Sequence[Range]) -> Iterator[Piece]:
    """A contribution as seen from the element `axes` of its target."""
    box = Box().add(part.nest)
    loops, facts = set(index_of(box.axes)), Facts.of(box.axes)
    tests = map(seen_through, box.conditions)
    conditions = [x for c in tests for x in conjuncts(c if c.reads else simplify(c))]
    inside = facts
    for condition in conditions:
        inside = inside if condition.reads else inside.given(condition)
    equations, unsolved, choices = [], {}, 0
    for n, (axis, given) in enumerate(zip(axes, part.target.indices, strict=True)):
        index = seen_through(box.of(given))
        index = index if is_data(index) else simplify(index, inside)
        choices += (own := sum(_is_choice(node) for node in _moving(index, loops)))
        if _is_solvable(index, loops, facts) and choices <= _MOST_CHOICES:
            equations.append(index - axis.var)
        else:
            unsolved[n], choices = index, choices - own
    for test in list(conditions):
        if isinstance(test, Compare) and test.op == "eq" and test.a.dtype == dtypes.INDEX:
            if _is_solvable(test, loops, facts) and not any(map(_is_choice, _moving(test, loops))):
                equations.append(test.a - test.b)
                conditions.remove(test)

    # No loop is empty at a point that counts, and a division by a size relies on that.
    filled = [Compare("le", ONE, axis.stop) for axis in box.axes]
    known = Facts.of(axis for n, axis in enumerate(axes) if n not in unsolved)
    for condition in filled:
        known = known.given(condition)
    whole = Piece(
        tuple(box.axes), (*conditions, *filled), tuple(equations), unsolved, box.of(part.value)
    )
    for piece in _cases(whole):
        while found := _first(piece, _is_division):
            piece = _with_quotient(piece, found, known)
        while piece.equations:
            piece = solved(piece, known)
        gathered = [axis for n, axis in enumerate(axes) if n not in unsolved]
        if tidy := tidied(piece, gathered):
            yield tidy


def _moving(root: Expr, loops: set[Var]) -> Iterator[Node]:
    return walk(root, enter=lambda node: not loops.isdisjoint(node.variables))


def _is_choice(node: Node) -> bool:
    is_extreme = isinstance(node, Binary | Unary) and node.op in ("min", "max", "abs")
    return is_extreme or isinstance(node, Select)


def _is_division(node: Node) -> bool:
    return isinstance(node, Binary) and node.op in ("floordiv", "mod")


def _is_solvable(index: Expr, loops: set[Var], facts: Facts) -> bool:
    """Whether it is affine in the loops, but for choices and for divisions by sizes."""

    def allows(node: Node) -> bool:
        match node:
            case Expr() if node.dtype not in (dtypes.INDEX, dtypes.BOOL):
                return False
            case Binary("mul", a, b):
                return loops.isdisjoint(a.variables) or loops.isdisjoint(b.variables)
            case Binary("floordiv" | "mod", _, b):
                return loops.isdisjoint(b.variables) and facts.nonnegative(exact(b) - 1)
            case Binary(op) | Unary(op):
                linear = op in ("add", "sub", "neg", "min", "max", "abs")
                return linear or node.dtype == dtypes.BOOL
        return isinstance(node, Var | Select | Compare)

    return not is_data(index) and all(map(allows, _moving(index, loops)))


def _first(piece: Piece, wanted: Callable[[Node], bool]) -> Expr | None:
    """The innermost such node of the equations; of divisions of one value, the finest."""
    loops = set(index_of(piece.loops))
    found = [
        x for e in piece.equations for x in _moving(e, loops) if wanted(x) and isinstance(x, Expr)
    ]
    if found and _is_division(first := found[0]):
        found = [x for x in found if x.children[0] is first.children[0]]
        found.sort(key=lambda x: weight(exact(x.children[1])))  # type: ignore[arg-type]
    return found[0] if found else None


def _cases(piece: Piece) -> Iterator[Piece]:
    """The piece, split until its equations hold no choice."""
    node = _first(piece, _is_choice)
    match node:
        case None:
            yield piece
            return
        case Select(test, Var() as var, Const(0)) if test.variables.isdisjoint(
            index_of(piece.loops)
        ):
            # An axis that may be broadcast is either kept or summed over, in one case.
            size = next(loop.stop for loop in piece.loops if loop.var is var)
            kept = Range(new_var(var.name), ZERO, Select(test, size, ONE))
            spread = Range(new_var(var.name), ZERO, Select(test, ONE, size))
            piece = piece.replacing({node: kept.var})
            yield from _cases(piece.without(var, kept.var + spread.var, kept, spread))
            return
        case Select(test, a, b):
            pass
        case Binary(op, a, b):
            # The side that moves takes the tie, so that the middle of a clamp is one case.
            a, b = (a, b) if a.variables.intersection(index_of(piece.loops)) else (b, a)
            test = Compare("le", a, b) if op == "min" else Compare("le", b, a)
        case Unary(_, a):
            test, b = Compare("le", ZERO, a), Unary("neg", a)
    for holds, value in ((test, a), (negation(test), b)):
        case = piece.given(holds).replacing({node: value})
        if poly.is_possible([*domain(case.loops), *(c for c in case.conditions if not c.reads)]):
            yield from _cases(case)


def _with_quotient(piece: Piece, division: Expr, known: Facts) -> Piece:
    """With loops for the quotient and the remainder of a division, and the equation of the two."""
    assert isinstance(division, Binary)
    top, bottom, facts = division.a, division.b, facts_inside(piece, known)
    running, whole = set(index_of(piece.loops)), exact(top // bottom)
    low, high = lowest(whole, running, facts), highest(whole, running, facts)
    assert low and high
    count = Range(new_var("q"), ZERO, simplify((high - low + 1).expr(), known))
    rest = Range(new_var("r"), ZERO, bottom)
    quotient, new = simplify(low.expr() + count.var), dict[Expr, Expr]()
    for node in walk(*piece.equations):
        if isinstance(node, Binary) and _is_division(node) and node.a is top:
            factor, left = multiples(exact(node.b), exact(bottom))
            if node.b is bottom:
                new[node] = quotient if node.op == "floordiv" else rest.var
            elif left.value == 0:
                coarse = Binary(node.op, quotient, factor.expr())
                new[node] = coarse if node.op == "floordiv" else coarse * bottom + rest.var
    piece = piece.replacing(new)
    equations = (*piece.equations, top - quotient * bottom - rest.var)
    return replace(piece, loops=(*piece.loops, count, rest), equations=equations)
