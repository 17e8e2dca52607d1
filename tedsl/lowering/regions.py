"""The box of a tensor that one iteration of a loop reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tedsl import poly
from tedsl.arith import Facts, Polynomial, as_extremes, exact, highest, simplify
from tedsl.arith.division import min_or_max
from tedsl.ir import ZERO, Binary, Const, Expr, LoopKind, Select, Var, within
from tedsl.lowering.guards import slack
from tedsl.schedule.extraction import is_size
from tedsl.schedule.loops import MOST_LANES

_MOST_TESTS = 3


@dataclass(frozen=True)
class Context:
    """A point in the loop nest: what is known there, and how each loop around it runs."""

    facts: Facts
    kinds: dict[Var, LoopKind]

    def inside(self, var: Var, start: Expr, stop: Expr, kind: LoopKind) -> "Context":
        return Context(self.facts.inside(var, start, stop), {**self.kinds, var: kind})

    def given(self, condition: Expr) -> "Context":
        return Context(self.facts.given(condition), self.kinds)


@dataclass(frozen=True)
class Reference:
    """An access to a buffer, and what is known where it happens."""

    indices: tuple[Expr, ...]
    facts: Facts


@dataclass(frozen=True)
class Span:
    """`extent` values from `start`. Those past `last`, or outside the tensor, are not needed."""

    start: Expr
    extent: Expr
    last: Expr


def whole(start: Expr, stop: Expr) -> Span:
    return Span(start, stop if start is ZERO else simplify(stop - start), simplify(stop - 1))


def covering(references: Sequence[tuple[Expr, Facts]], at: Facts, start: Expr, stop: Expr) -> Span:
    """A span, fixed where `at` holds, that covers each index wherever inside there it is used.

    Its extent is a constant if possible, since only then can loops over it be unrolled or
    vectorised, and its storage be kept in registers. `start` and `stop` bound the tensor.
    """
    tests = [x.condition for x, _ in references if isinstance(x, Select) and is_size(x.condition)]
    if not 0 < len(set(tests)) <= _MOST_TESTS:
        return _hull(references, at, start, stop)
    # A broadcast index is `i` or 0 throughout, and not everything from 0 to `i`.
    a, b = (
        covering([(_branch(x, tests[0], holds), facts) for x, facts in references], at, start, stop)
        for holds in (True, False)
    )

    def either(first: Expr, second: Expr) -> Expr:
        return simplify(Select(tests[0], first, second), at)

    extent: Expr = simplify(Binary("max", a.extent, b.extent), at)
    extent = extent if isinstance(extent, Const) else either(a.extent, b.extent)
    return Span(either(a.start, b.start), extent, either(a.last, b.last))


def _branch(index: Expr, test: Expr, holds: bool) -> Expr:
    if isinstance(index, Select) and index.condition is test:
        return index.a if holds else index.b
    return index


def _hull(references: Sequence[tuple[Expr, Facts]], at: Facts, start: Expr, stop: Expr) -> Span:
    lows, highs = [], []
    for index, facts in references:
        inner = index.variables.union(*(e.variables for p in facts.loops.values() for e in p))
        running = {var for var in inner if var.kind == "index" and var not in at.loops}
        value = exact(as_extremes(index, facts))
        below, above = (_last_guarded(x, running, facts) for x in (-value, value))
        lows.append(-below if below else exact(start))
        highs.append(above or exact(stop) - 1)
    if not references:
        return Span(start, ZERO, start - 1)
    low = reduce(lambda a, b: min_or_max("min", a, b, at), lows)
    high = reduce(lambda a, b: min_or_max("max", a, b, at), highs)
    if at.nonnegative(exact(start) - low) and at.nonnegative(high + 1 - exact(stop)):
        return whole(start, stop)

    first, last = simplify(low.expr(), at), simplify(high.expr(), at)
    most = _largest(exact(last) - exact(first) + 1, at)
    # An index from int32 data has a constant range too, far beyond what a symbolic size will be.
    limit = stop.value if isinstance(stop, Const) else MOST_LANES
    if most is not None and most <= limit and not at.nonnegative(exact(start) + most - exact(stop)):
        return Span(first, Const(max(most, 0)), last)
    first = simplify(Binary("max", first, start), at)
    last = simplify(Binary("min", last, stop - 1), at)
    return Span(first, simplify(Binary("max", last - first + 1, ZERO), at), last)


def _last_guarded(value: Polynomial, running: set[Var], facts: Facts) -> Polynomial | None:
    """`highest`, without the part of a last tile that a guard cuts off.

    o * 10 + i, for o < 2 and i < 10, if o * 10 + i < 12        ->      11
    """
    high = highest(value, running, facts)
    for guard in facts.conditions if high else ():
        loops = [var for var in facts.loops if var in running and var in guard.variables]
        if guard.op in ("lt", "le") and loops and not guard.reads:
            room = slack(guard)
            rise, fall = (x.collect(loops[-1])[0].value or 0 for x in (value, -room))
            if rise * fall > 0 and rise % fall == 0:
                lower = highest(value + room * (rise // fall), running, facts)
                high = lower if lower and high and ((high - lower).value or 0) > 0 else high
    return high


def _largest(value: Polynomial, at: Facts) -> int | None:
    """The largest that a value gets in any iteration, if that is a constant."""
    if value.value is not None or all(isinstance(atom, Var) for atom in value.atoms()):
        bound = highest(value, set(at.loops), at)
        return bound.value if bound else None
    return poly.maximum(value.expr(), [within(var, *ends) for var, ends in at.loops.items()])
