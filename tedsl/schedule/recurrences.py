"""A recurrence's reduction as loops of its stage, which it becomes when a step first names one."""

from collections.abc import Collection, Sequence

from tedsl import poly
from tedsl.arith import simplify
from tedsl.ir import Expr, Reduced, Reduction, Unary, Var, all_of, any_of, rename_bound, substitute
from tedsl.ir.traverse import replace_outermost
from tedsl.lang.definition import outer_reductions, recurrent_reduction, ways_to
from tedsl.schedule.loops import count
from tedsl.schedule.new_stages import guarded
from tedsl.schedule.state import RefusalError, StageState, State, own_reduction


def with_reduction_loops(state: State, stage: StageState, named: Collection[Var]) -> State:
    """The state with the reduction's loops innermost in the stage's, if one of them is `named`.

    x - sum(... for k in range(j)) if j <= i else 0     ->      for k in range(j):
                                                                    if j <= i: total += ...
                                                                x - total if j <= i else 0
    """
    reduction = None if stage.reduce else recurrent_reduction(stage.definition)
    if reduction is None or not any(span.var in named for span in reduction.ranges):
        return state
    runs = _any_way(ways_to(reduction, stage.definition.values[0]))
    # The stage finds its reduction by its axes, which the others must therefore give up.
    others = outer_reductions(*stage.definition.values)
    changes: dict[Reduction, Reduction] = {other: rename_bound(other) for other in others}
    changes[reduction] = reduction.replace(where=guarded(runs, reduction.where))
    return state.with_stage(
        stage.but(
            definition=replace_outermost(stage.definition, changes),
            reduce=reduction.ranges,
            loops=(*stage.loops, *(span.var for span in reduction.ranges)),
        )
    )


def peel(stage: StageState, loop: Var, factor: int) -> StageState:
    """Leave the last terms, which may need the elements just before, out of the stage's loops.

    sum(... for k in range(i))      ->      sum(... for k in range(i // 4 * 4))
                                            + sum(... for k in range(i // 4 * 4, i))
    """
    reduction = own_reduction(stage, stage.definition)
    if stage.definition.kind != "recurrence" or not reduction or loop is not stage.reduce[0].var:
        raise RefusalError(
            f"{loop.name} is not the first axis of a reduction in a recurrence",
            "peel such an axis before it is split",
        )
    span, *inner = reduction.ranges
    middle = simplify(span.start + count(span.start, span.stop) // factor * factor)
    whole = reduction.replace(ranges=(span.replace(stop=middle), *inner))
    rest = rename_bound(reduction.replace(ranges=(span.replace(start=middle), *inner)))
    fields = range(len(reduction.state))
    parts = [Reduced(part, n) for part in (whole, rest) for n in fields]
    values = dict(zip((*reduction.state, *reduction.operands), parts, strict=True))
    results = {Reduced(reduction, n): substitute(reduction.step[n], values) for n in fields}
    return stage.but(definition=replace_outermost(stage.definition, results), reduce=whole.ranges)


def _any_way(ways: Sequence[tuple[Expr, ...]]) -> Expr:
    """Branches that between them cover a triangle give just the triangle, which bounds loops."""
    common = all_of(*(test for test in ways[0] if all(test in way for way in ways)))
    exact = any_of(*(all_of(*way) for way in ways))
    return simplify(exact if poly.is_possible([common, Unary("not", exact)]) else common)
