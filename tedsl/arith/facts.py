"""What is known at one place in a program, and the inequalities that follow from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tedsl.arith.polynomial import Polynomial, exact, order
from tedsl.ir import Binary, Cast, Compare, DataSize, Expr, Range, Select, Unary, Var, dtypes

_STEPS = 120  # Of one proof. Giving up is always safe.
_FACTS_PER_ATOM = 6


class Facts:
    """The enclosing loops and conditions. Entering one makes a new `Facts`."""

    def __init__(self) -> None:
        self.loops: dict[Var, tuple[Expr, Expr]] = {}
        self.conditions: tuple[Compare, ...] = ()
        self.values: dict[Var, Expr] = {}
        self.memo: dict[Any, Any] = {}
        self.outside_selects: Facts | None = None
        """If these are the facts in a branch of a select, those around all such selects."""
        self._depth: dict[Var, int] = {}
        self._ranks: dict[Expr, tuple[Any, ...]] = {}
        # Polynomials known to be nonnegative, filed under their innermost atom.
        self._known: dict[Expr, tuple[Polynomial, ...]] = {}

    @staticmethod
    def of(nest: Iterable[Range]) -> Facts:
        """The facts inside these loops, outermost first."""
        facts = Facts()
        for span in nest:
            facts = facts.inside(span.var, span.start, span.stop)
        return facts

    def _copy(self) -> Facts:
        copy = Facts()
        copy.loops, copy.conditions, copy._depth = self.loops, self.conditions, self._depth
        copy.values, copy._ranks, copy._known = self.values, self._ranks, self._known.copy()
        return copy

    def fixing(self, var: Var, value: Expr) -> Facts:
        """The facts where `var` stands for `value`, which the simplifier puts in its place."""
        inner = self._copy()
        inner.values = {**self.values, var: value}
        return inner

    def inside(self, var: Var, start: Expr, stop: Expr) -> Facts:
        """The facts in the body of a loop."""
        inner = self._copy()
        inner.loops = {**self.loops, var: (start, stop)}
        inner._depth, inner._ranks = {**self._depth, var: len(self._depth) + 1}, {}
        index, low, high = Polynomial.atom(var), exact(start), exact(stop)
        # The new variable is the innermost atom of both its bounds.
        inner._known[var] = (high - 1 - index, index - low)
        inner._learn(high - 1 - low)
        return inner

    def given(self, condition: Expr, holds: bool = True) -> Facts:
        """The facts where `condition` has the value `holds`. Only int64 comparisons teach any."""
        found = comparisons(condition, holds)
        if not found:
            return self
        inner = self._copy()
        inner.conditions = (*self.conditions, *found)
        for comparison in found:
            gap = exact(comparison.b) - exact(comparison.a)
            if comparison.op == "ne":
                news = [side - 1 for side in (gap, -gap) if self.nonnegative(side)]
            else:
                news = {"lt": [gap - 1], "le": [gap], "eq": [gap, -gap]}[comparison.op]
            for fact in news:
                inner._learn(fact)
            # A size with an index below it is positive, as a division by it needs to know.
            if comparison.op == "lt" and comparison.b.variables.isdisjoint(self.loops):
                if comparison.b.variables and self.nonnegative(exact(comparison.a)):
                    inner._learn(exact(comparison.b) - 1)
        return inner

    def _learn(self, fact: Polynomial) -> None:
        if fact.value is not None:
            return
        atom = self.innermost(fact)
        self._known[atom] = (fact, *self._known.get(atom, ())[: _FACTS_PER_ATOM - 1])
        factor, rest = fact.collect(atom)
        if factor.value is None:
            # A positive product of nonnegative factors has positive factors.
            parts = [factor, Polynomial.atom(atom)]
            if rest.value is not None and rest.value < 0 and all(map(self.nonnegative, parts)):
                for part in parts:
                    self._learn(part - 1)
        elif isinstance(atom, Binary) and atom.op == ("min" if factor.value > 0 else "max"):
            for operand in (atom.a, atom.b):
                if operand.variables and len(self._known) < _STEPS:
                    self._learn(factor * exact(operand) + rest)

    def innermost(self, value: Polynomial) -> Expr:
        """The atom to eliminate first: of the innermost loop, and a compound before a variable."""
        return max(value.atoms(), key=self._rank)

    def _rank(self, atom: Expr) -> tuple[Any, ...]:
        if atom not in self._ranks:
            depth = max([self._depth.get(var, 0) for var in atom.variables], default=0)
            self._ranks[atom] = depth, not isinstance(atom, Var), order(atom)
        return self._ranks[atom]

    def nonnegative(self, value: Polynomial) -> bool:
        """Whether `value >= 0` is proved."""
        if value.value is not None:
            return value.value >= 0
        key = frozenset(value.terms.items())
        if key not in self.memo:
            self.memo[key] = self._prove(value, [_STEPS])
        return self.memo[key]

    def _prove(self, value: Polynomial, steps: list[int]) -> bool:
        """Replace the innermost atom by each of its bounds in turn, until a constant is left."""
        if (constant := value.value) is not None:
            return constant >= 0
        steps[0] -= 1
        if steps[0] < 0:
            return False
        atom = self.innermost(value)
        factor, rest = value.collect(atom)
        if self._prove(factor, steps):
            sign = 1
        elif self._prove(-factor, steps):
            sign = -1
        else:
            return False

        for fact in self._bounds(atom, sign, steps):
            scale, offset = fact.collect(atom)
            if scale.value == sign:
                lowest = rest - factor * offset * sign
            elif scale.value != -sign and self._prove(scale * sign - 1, steps):
                # Whole numbers: scale * value > -scale is enough.
                lowest = (rest * scale - factor * offset + scale) * sign - 1
            else:
                continue
            if self._prove(lowest, steps):
                return True
        match atom:
            case Binary("min" | "max", a, b) | Select(_, a, b):
                either = isinstance(atom, Binary) and (atom.op == "max") == (sign > 0)
                proofs = (self._prove(factor * exact(side) + rest, steps) for side in (a, b))
                return any(proofs) if either else all(proofs)
        return False

    def _bounds(self, atom: Expr, sign: int, steps: list[int]) -> Iterator[Polynomial]:
        """Nonnegative polynomials in `atom`, among them its lower or upper bounds by `sign`."""
        yield from self._known.get(atom, ())
        this = Polynomial.atom(atom)
        match atom:
            case Var(kind="size") | DataSize():
                yield this
            case Binary("floordiv", a, b):
                top, bottom = exact(a), exact(b)
                if isinstance(a, Var) and a in self.loops and (bottom.value or 0) > 0:
                    # Rounding down the last value first is tighter than what follows.
                    if (stop := exact(self.loops[a][1]).value) is not None:
                        yield -this + (stop - 1) // bottom.constant
                if self._prove(bottom - 1, steps):
                    yield this * bottom + bottom - 1 - top if sign > 0 else top - this * bottom
                if self._prove(bottom, steps) and self._prove(top, steps):
                    yield this if sign > 0 else top - this
            case Binary("mod", a, b) if self._prove(exact(b), steps):
                yield this
                if self._prove(exact(b) - 1, steps):
                    yield exact(b) - 1 - this
            case _ if known := natural_range(atom):
                yield this - known[0] if sign > 0 else -this + known[1]


def natural_range(atom: Expr) -> tuple[int, int] | None:
    """The lowest and highest value of an atom, where its kind alone says so."""
    match atom:
        case Cast(value) if not dtypes.is_float(value.dtype) and dtypes.itemsize(value.dtype) < 8:
            return dtypes.limits(value.dtype)
        case Unary("bit_length" | "popcount"):
            return 0, 64
    return None


def negated(comparison: Compare) -> Compare:
    """The opposite of a comparison of integers."""
    op = {"lt": "le", "le": "lt", "eq": "ne", "ne": "eq"}[comparison.op]
    return Compare(op, comparison.b, comparison.a)


def comparisons(condition: Expr, holds: bool = True) -> list[Compare]:
    """The int64 comparisons that must be true when `condition` has the value `holds`."""
    found, pending, seen = [], [(condition, holds)], set()
    while pending:
        if (item := pending.pop()) in seen:
            continue
        seen.add(item)
        match item:
            case Binary("and", a, b), True:
                pending += [(b, True), (a, True)]
            case Binary("or", a, b), False:
                pending += [(b, False), (a, False)]
            case Unary("not", a), truth:
                pending.append((a, not truth))
            case Compare(_, a, _) as comparison, truth if a.dtype == dtypes.INDEX:
                found.append(comparison if truth else negated(comparison))
    return found
