"""Keeping long float sums accurate."""

import math

from schedules.plans import Plan
from tedsl.arith import simplify
from tedsl.ir import Const, Reduction, dtypes

MOST_TERMS = 4096
"""No default schedule adds more in a row into one accumulator."""
_TERMS_OF_A_PASS = 512  # A pass over memory has time for shorter blocks, which round less.


def terms_in_a_row(plan: Plan) -> int | None:
    """The length of the blocks in which a stage must add, if any of its sums may be long."""
    if not any(map(may_be_long, plan.stage.formula.reductions)):
        return None
    has_rows = not plan.nest.tile.factors.keys().isdisjoint(plan.features.axes)
    is_product = has_rows and plan.nest.last_step is not None
    return MOST_TERMS if is_product or not plan.stage.is_compute else _TERMS_OF_A_PASS


def may_be_long(reduction: Reduction) -> bool:
    if not any(dtypes.is_float(x.dtype) for x in reduction.state) or not reduction.operands:
        return False
    lengths = [simplify(span.stop - span.start) for span in reduction.ranges]
    terms = math.prod(x.value if isinstance(x, Const) else math.inf for x in lengths)
    return reduction.name not in ("min", "max") and terms > MOST_TERMS
