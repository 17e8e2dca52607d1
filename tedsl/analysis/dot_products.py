"""Finding the instruction for a sum of products of narrow numbers."""

import math
from collections.abc import Sequence

from tedsl.analysis.footprints import typical_length
from tedsl.ir import Binary, Cast, Const, Expr, Range, Reduction, dtypes
from tedsl.lang.ranges import range_of
from tedsl.target import Target
from tedsl.target.instructions import DotProduct

_WORTH_A_PASS = 8  # How many sums must share one sum of a factor.


def summed_factors(reduction: Reduction) -> tuple[Expr, Expr] | None:
    """`x` and `y`, if it is `sum(x * y)`."""
    match reduction:
        case Reduction(state=(total,), operands=(item,), init=(Const(0),), step=(step,)):
            match reduction.sources:
                case (Binary("mul" | "fused_mul", x, y),) if step in (total + item, item + total):
                    return x, y
    return None


def dot_product(reduction: Reduction, target: Target) -> DotProduct | None:
    """What `tensorize` accepts for the innermost loops of a reduction, if the target has it."""
    match None if reduction.where.reads else summed_factors(reduction):
        case x, y if x.dtype == "int32":
            # A matrix times a vector has its lanes along the sum, which must fill them.
            is_shared = not (x.variables >= y.variables or y.variables >= x.variables)
            terms = math.prod(typical_length(span, {}) for span in reduction.ranges)
            ranges = range_of(x), range_of(y)
            fitting = None if is_shared else target.dot_product(*ranges, terms)
            return fitting or target.dot_product(*ranges)
        case Cast(x, "float32"), Cast(y) if dtypes.is_float(x.dtype) and dtypes.is_float(y.dtype):
            return target.dot_product(x.dtype, y.dtype)
    return None


def best_offset(
    reduction: Reduction, axes: Sequence[Range], target: Target
) -> tuple[int, int] | None:
    """The factor and the offset for `offset_factor`, if that leads to a quicker instruction."""
    factors = None if reduction.where.reads else summed_factors(reduction)
    if not factors or factors[0].dtype != "int32":
        return None
    ranges = list(map(range_of, factors))
    usual = target.dot_product(ranges[0], ranges[1])
    choices = []
    for n, (low, high) in enumerate(ranges):
        sharing = [x for x in axes if x.var not in factors[1 - n].variables]
        if high - low < 256 and math.prod(typical_length(x, {}) for x in sharing) >= _WORTH_A_PASS:
            for offset in -low, -128 - low:
                dot = target.dot_product((low + offset, high + offset), ranges[1 - n])
                if dot and (not usual or dot.rate > usual.rate):
                    # The factor that differs along the last axis is the one that is packed.
                    choices.append((dot.rate, axes[-1] in sharing, n, offset))
    return max(choices)[2:] if choices else None
