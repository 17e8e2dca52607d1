"""Checks of what every proof assumes: that arithmetic on sizes and loop indices fits in int64."""

from collections.abc import Collection, Iterator
from functools import reduce

from tedsl.arith import Facts, Polynomial, highest, lowest, polynomial
from tedsl.arith.polynomial import is_arithmetic, magnitude
from tedsl.errors import ShapeError
from tedsl.ir import (
    ONE,
    Cast,
    Check,
    Compare,
    Const,
    DataSize,
    Expr,
    Failure,
    Node,
    Unary,
    Var,
    dtypes,
    walk,
)
from tedsl.lang.requirements import sizes_text
from tedsl.lowering.bounds import facts_at, inner_ranges
from tedsl.lowering.nest import Nest
from tedsl.schedule.state import ROOT, StageState

_LIMIT = 9.2e18  # Under 2**63 by enough for rounding, and for a constant below 2**48.
_TOO_LARGE = "does not fit in int64, as arithmetic on sizes and loop indices must"


def stage_checks(stage: StageState, others: Collection[Check], nest: Nest | None) -> list[Check]:
    """`overflow_checks` for a stage's formula, its other checks, and the loops made for it."""
    definition = stage.definition
    roots = [*definition.writes, *definition.axes, *others]
    checks = list(overflow_checks(roots, Facts.of(definition.axes), stage.name))
    if nest and stage.relations:
        extents = [loop.stop for loop in nest.loops]
        checks += overflow_checks(extents, nest.contexts[-1].facts, stage.name)
    # Where the tensor itself is too large, that is the better explanation.
    count = polynomial(reduce(Expr.__mul__, [ONE, *stage.op.buffers[0].shape])) if checks else None
    if count and nest and stage.compute_at == ROOT and _may_overflow(count):
        failure = Failure("MemoryError", (f"{stage.name} would be larger than any memory",))
        checks.insert(0, Check(_fits(count), failure, routine=True))
    return checks


def overflow_checks(roots: Collection[Node], facts: Facts, name: str) -> Iterator[Check]:
    """The checks of sizes under which no sum or product in `roots` wraps around.

        x[i * n + j]        ->      m * n < 2**63 in floats, given i < m and j < n

    What `arith` already takes to wrap, such as arithmetic on int64 data, needs none. Nor does a
    sum of small multiples of sizes, since each size is below 2**48.
    """
    values, ends = _arithmetic(*roots), dict[Expr, Polynomial]()
    ranges = inner_ranges(*roots) if values else []
    for value in values:
        for end in _extremes(polynomial(value), facts_at(value, facts, ranges)):
            if abs(end.value or 0) >= 2**63:
                raise ShapeError(f"in {name}, `{value}` reaches {end.value}, which {_TOO_LARGE}")
            if end.value is None:
                end = end - end.constant if abs(end.constant) < 2**48 else end
                ends[end.expr()] = end
    ends = {part: polynomial(part) for part in _arithmetic(*ends)} | ends
    for value, end in ends.items():
        if _may_overflow(end) and all(var.kind == "size" for var in value.variables):
            message = (f"`{value}` {_TOO_LARGE}", *sizes_text(value))
            yield Check(_fits(end), Failure("ShapeError", message), routine=True)


def _extremes(value: Polynomial, facts: Facts) -> Iterator[Polynomial]:
    """Its bounds over all loops, or where signs hide them, those of each term times their count."""
    running = {var for atom in value.atoms() for var in atom.variables if var.kind == "index"}
    running.update(facts.loops)
    terms = [Polynomial({m: c * len(value.terms)}) for m, c in value.terms.items()]
    for bound in (lowest, highest):
        whole = bound(value, running, facts)
        yield from [whole] if whole else filter(None, (bound(x, running, facts) for x in terms))


def _arithmetic(*roots: Node) -> list[Expr]:
    """The outermost sums and products, which `arith` takes for whole numbers that do not wrap.

    A size that is read from data is checked as a whole, so what lies inside it is left out.
    """
    outside = walk(*roots, enter=lambda node: not isinstance(node, DataSize))
    used = [*roots, *(x for node in outside if not is_arithmetic(node) for x in node.children)]
    found = [x for x in dict.fromkeys(used) if isinstance(x, Expr) and is_arithmetic(x)]
    return [value for value in found if magnitude(polynomial(value)) < 2**63]


def _may_overflow(value: Polynomial) -> bool:
    if not all(isinstance(atom, Var) for atom in value.atoms()):
        products = (polynomial(x) for x in _arithmetic(*value.atoms()))
        if any(len(monomial) > 1 for part in products for monomial in part.terms):
            return True
    linear = all(len(monomial) < 2 for monomial in value.terms)
    largest = magnitude(value - value.constant) * dtypes.SIZE_LIMIT + abs(value.constant)
    return not linear or largest >= _LIMIT


def _fits(value: Polynomial) -> Expr:
    """Whether the terms' absolute values, added up in floats, stay within int64."""
    terms = []
    for monomial, coefficient in value.terms.items():
        factors: list[Expr] = [Cast(atom, "float64") for atom in monomial]
        if abs(coefficient) != 1 or not monomial:
            factors.append(Const(float(abs(coefficient)), "float64"))
        term = reduce(Expr.__mul__, factors)
        terms.append(term if all(isinstance(x, Var) for x in monomial) else Unary("abs", term))
    return Compare("lt", reduce(Expr.__add__, terms), Const(_LIMIT, "float64"))
