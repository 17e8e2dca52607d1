"""A recurrence's reduction as loops of its stage, which it becomes when a step first names one."""

from collections.abc import Collection

from tedsl.arith import simplify
from tedsl.ir import FALSE, Reduction, Select, Var, all_of, rename_bound
from tedsl.ir.traverse import replace_outermost
from tedsl.lang.definition import outer_reductions, recurrent_reduction
from tedsl.schedule.state import StageState, State


def with_reduction_loops(state: State, stage: StageState, named: Collection[Var]) -> State:
    """The state with the reduction's loops innermost in the stage's, if one of them is `named`.

    x - sum(... for k in range(j)) if j <= i else 0     ->      for k in range(j):
                                                                    if j <= i: total += ...
                                                                x - total if j <= i else 0
    """
    found = None if stage.reduce else recurrent_reduction(stage.definition)
    if found is None or not any(span.var in named for span in found[0].ranges):
        return state
    reduction, runs = found[0], simplify(found[1])
    where = reduction.where
    # The stage finds its reduction by its axes, which the others must therefore give up.
    others = outer_reductions(*stage.definition.values)
    changes: dict[Reduction, Reduction] = {other: rename_bound(other) for other in others}
    changes[reduction] = reduction.replace(
        where=Select(runs, where, FALSE) if where.reads else all_of(runs, where)
    )
    return state.with_stage(
        stage.but(
            definition=replace_outermost(stage.definition, changes),
            reduce=reduction.ranges,
            loops=(*stage.loops, *(span.var for span in reduction.ranges)),
        )
    )
