"""What is known at one place in a program, and the inequalities that follow from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any, cast

from tedsl.arith.box import Box
from tedsl.arith.polynomial import (
    Order,
    Polynomial,
    Terms,
    exact,
    natural_range,
    nested_divisions,
    order,
)
from tedsl.arith.samples import Samples
from tedsl.ir import Binary, Compare, Const, DataSize, Expr, Range, Select, Unary, Var, dtypes

_STEPS = 120  # Of one proof. Giving up is always safe.
_LEAST_STEPS = 8  # Each search that runs out leaves less for the next among the same facts.
_MOST_DIVISIONS = 5  # One within another. No search gets to the bottom of more.
_FACTS_PER_ATOM = 6


class Facts:
    """The enclosing loops and conditions. Entering one makes a new `Facts`.

    An inequality is proved by the loops' constant bounds, refuted by a sample point, or else
    searched for. What the last two need is worked out only once a question gets that far.
    """

    def __init__(self, outer: Facts | None = None) -> None:
        self.loops: dict[Var, tuple[Expr, Expr]] = outer.loops if outer else {}
        self.conditions: tuple[Compare, ...] = outer.conditions if outer else ()
        self.values: dict[Var, Expr] = outer.values if outer else {}
        self.memo: dict[Hashable, Any] = {}
        self.quotients: dict[tuple[Terms, Terms], tuple[Polynomial, Polynomial]] = {}
        self.outside_selects: Facts | None = None
        """If these are the facts in a branch of a select, those around all such selects."""
        self._unfixed: tuple[Var, Facts] | None = None
        """If these facts only fix a variable: that, and the facts without it."""
        self._subject: Var | None = None
        """The one variable, if so it is, of which these facts tell more than the outer ones."""
        self.of_sizes: Facts | None = outer and (outer.of_sizes or outer)
        """The facts at the last condition on sizes alone, unless these are those."""
        self._outer = outer
        self._loop: Var | None = None
        """The loop that these facts add to the outer ones."""
        self._box: Box = outer._box if outer else Box(self.loops)
        self._ranks: dict[Expr, tuple[int, bool, Order]] = outer._ranks if outer else {}
        self._proved: dict[Terms, bool] = {}
        self._steps = _STEPS
        self._samples: Samples | None = None
        # Polynomials known to be nonnegative, filed under their innermost atom.
        self._known: dict[Expr, tuple[Polynomial, ...]] = {}
        self._has_learnt = outer is None

    @staticmethod
    def of(nest: Iterable[Range]) -> Facts:
        """The facts inside these loops, outermost first."""
        facts = Facts()
        for span in nest:
            facts = facts.inside(span.var, span.start, span.stop)
        return facts

    def fixing(self, var: Var, value: Expr) -> Facts:
        """The facts where `var` stands for `value`, which the simplifier puts in its place."""
        inner = Facts(self)
        inner.values, inner._unfixed = {**self.values, var: value}, (var, self)
        inner._subject = var
        inner._proved, inner.quotients = self._proved, self.quotients
        return inner

    def inside(self, var: Var, start: Expr, stop: Expr) -> Facts:
        """The facts in the body of a loop."""
        if self._unfixed and self._unfixed[0] is not var:
            # The copies of an unrolled loop's body share the loops within them.
            fixed, outer = self._unfixed
            if (key := ("inside", var, start, stop)) not in outer.memo:
                outer.memo[key] = outer.inside(var, start, stop)
            return cast(Facts, outer.memo[key]).fixing(fixed, self.values[fixed])
        inner = Facts(self)
        inner._loop, inner.loops = var, {**self.loops, var: (start, stop)}
        inner._box, inner._ranks = Box(inner.loops), {}
        inner._subject = var if type(start) is type(stop) is Const else None
        return inner

    def given(self, condition: Expr, holds: bool = True) -> Facts:
        """The facts where `condition` has the value `holds`. Only int64 comparisons teach any."""
        found = comparisons(condition, holds)
        if not found:
            return self
        inner = Facts(self)
        inner.conditions = (*self.conditions, *found)
        variables = condition.variables
        if len(variables) == 1 and not condition.reads and self._is_independent(*variables):
            (inner._subject,) = variables
        if any(x.variables and x.variables.isdisjoint(self.loops) for x in found):
            inner.of_sizes = None
        return inner

    def _is_independent(self, var: Var) -> bool:
        """Whether it counts a loop of constant bounds, and no fact ties it to another variable."""
        if var not in self.loops or any(type(end) is not Const for end in self.loops[var]):
            return False
        uses = chain(*self.loops.values(), self.values.values())
        tied = (x for x in self.conditions if len(x.variables) > 1)
        return not any(var in x.variables for x in chain(uses, tied))

    def concerning(self, variables: frozenset[Var]) -> Facts:
        """The outermost facts that tell as much about these variables.

        Unrolled copies, sibling loops and the branches of a select share their work there.
        """
        facts = self
        while facts._subject and facts._outer and facts._subject not in variables:
            facts = facts._outer
        return facts

    def _outwards(self, is_done: Callable[[Facts], object]) -> list[tuple[Facts, Facts]]:
        """These facts and those around them that are not done, outermost first, with the next."""
        facts, found = self, []
        while facts._outer and not is_done(facts):
            found.append((facts, facts._outer))
            facts = facts._outer
        return found[::-1]

    def _sampled(self) -> Samples:
        for facts, outer in self._outwards(lambda facts: facts._samples):
            samples = outer._samples = outer._samples or Samples({})
            if facts._loop:
                samples = samples.inside(facts._loop, *facts.loops[facts._loop])
            elif added := facts.conditions[len(outer.conditions) :]:
                samples = samples.given(added)
            facts._samples = samples
        self._samples = self._samples or Samples({})
        return self._samples

    def _learn_all(self) -> None:
        for facts, outer in self._outwards(lambda facts: facts._has_learnt):
            facts._known, facts._has_learnt = outer._known.copy(), True
            if var := facts._loop:
                index, (low, high) = Polynomial.atom(var), map(exact, facts.loops[var])
                # The new variable is the innermost atom of both its bounds.
                facts._known[var] = (high - 1 - index, index - low)
                facts._learn(high - 1 - low)
            for comparison in facts.conditions[len(outer.conditions) :]:
                for fact in outer._consequences(comparison):
                    facts._learn(fact)

    def _consequences(self, comparison: Compare) -> list[Polynomial]:
        small, large = exact(comparison.a), exact(comparison.b)
        gap, sizes = large - small, comparison.b.variables
        if comparison.op == "ne":
            return [side - 1 for side in (gap, -gap) if self.nonnegative(side)]
        if comparison.op != "lt":
            return [gap] if comparison.op == "le" else [gap, -gap]
        # A size with an index below it is positive, as a division by it needs to know.
        is_size = sizes and sizes.isdisjoint(self.loops) and self.nonnegative(small)
        return [gap - 1, large - 1] if is_size else [gap - 1]

    def _learn(self, fact: Polynomial) -> None:
        if fact.value is not None:
            return
        self._proved = {}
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

    def _rank(self, atom: Expr) -> tuple[int, bool, Order]:
        if atom not in self._ranks:
            depths = (n for n, var in enumerate(self.loops, 1) if var in atom.variables)
            depth = max(depths, default=0)
            self._ranks[atom] = depth, not isinstance(atom, Var), order(atom)
        return self._ranks[atom]

    def nonnegative(self, value: Polynomial) -> bool:
        """Whether `value >= 0` is proved."""
        if value.value is not None:
            return value.value >= 0
        return self._prove(value, None)

    def _prove(self, value: Polynomial, steps: list[int] | None) -> bool:
        """`steps` holds what is left of the budget, within a proof."""
        if (constant := value.value) is not None:
            return constant >= 0
        if (proved := self._proved.get(key := value.key)) is None:
            low, high = self._box.span(value)
            proved = low >= 0
            if low < 0 <= high and not self._sampled().refute(value):
                proved = self._search(value, budget := steps or [self._steps])
                if not steps and budget[0] < 0:
                    self._steps = max(self._steps * 3 // 4, _LEAST_STEPS)
            if proved or not steps or steps[0] >= 0:
                self._proved[key] = proved
        return proved

    def _search(self, value: Polynomial, steps: list[int]) -> bool:
        """Replace the innermost atom by each of its bounds in turn, until a constant is left."""
        if not self._has_learnt:
            self._learn_all()
        steps[0] -= 1
        if steps[0] < 0:
            return False
        atom = self.innermost(value)
        if nested_divisions(atom) > _MOST_DIVISIONS:
            return False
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
