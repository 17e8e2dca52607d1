"""Finding the instruction for a sum of products of narrow numbers."""

from tedsl.ir import Binary, Cast, Reduction, dtypes
from tedsl.lang.ranges import range_of
from tedsl.target import Target
from tedsl.target.instructions import DotProduct


def dot_product(reduction: Reduction, target: Target) -> DotProduct | None:
    """What `tensorize` accepts for the innermost loops of a reduction, if the target has it."""
    if len(reduction.operands) != 1 or reduction.where.reads:
        return None
    (total,), (item,), (step,) = reduction.state, reduction.operands, reduction.step
    if step not in (total + item, item + total):
        return None
    match reduction.sources[0]:
        case Binary("mul", x, y) if total.dtype == "int32":
            return target.dot_product(range_of(x), range_of(y))
        case Binary("mul" | "fused_mul", Cast(x), Cast(y)) if total.dtype == "float32":
            narrow = dtypes.is_float(x.dtype) and dtypes.is_float(y.dtype)
            return target.dot_product(x.dtype, y.dtype) if narrow else None
    return None
