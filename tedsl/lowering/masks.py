"""A reduction's conditions on indices, as guards that skip whole loops and tiles."""

from collections.abc import Iterator, Sequence

from tedsl.arith import Facts, at_least_zero, highest
from tedsl.ir import Compare, Expr, Range, all_of, conjuncts, dtypes
from tedsl.lowering.guards import slack


def split_mask(where: Expr) -> tuple[list[Expr], Expr]:
    """The comparisons of indices that a condition requires, and the rest of it."""
    parts = conjuncts(where)
    on_indices = [part for part in parts if _compares_indices(part)]
    return on_indices, all_of(*(part for part in parts if part not in on_indices))


def _compares_indices(condition: Expr) -> bool:
    return (
        isinstance(condition, Compare)
        and condition.a.dtype == dtypes.INDEX
        and not condition.reads
        and all(var.kind != "data" for var in condition.variables)
    )


def projections(guard: Expr, loops: Sequence[Range], facts: Facts) -> Iterator[tuple[int, Expr]]:
    """For each depth outside a guard, a condition without which it fails in all inner loops.

    k <= i * 8 + lane       ->      k <= i * 8 + 7
    """
    if not isinstance(guard, Compare) or guard.op not in ("lt", "le"):
        return
    for span in loops:
        facts = facts.inside(span.var, span.start, span.stop)
    for depth in reversed(range(len(loops))):
        inner = {span.var for span in loops[depth:]}
        if not inner.isdisjoint(guard.variables):
            most = highest(slack(guard), inner, facts)
            if most is None or not most.is_moderate:
                return
            yield depth, at_least_zero(most)
