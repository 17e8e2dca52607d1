"""The reductions whose gradients need no history: sums, maxima and minima."""

from tedsl.autodiff.derivatives import converted
from tedsl.autodiff.marks import Ties
from tedsl.autodiff.nests import Box, Nest, flattened, negation, stored, summed
from tedsl.ir import (
    TRUE,
    Binary,
    Compare,
    Const,
    Expr,
    Reduced,
    Reduction,
    substitute,
    walk,
)
from tedsl.lang import reduce as reducers


def loops_of(reduction: Reduction) -> Nest:
    return (*reduction.ranges, *{reduction.where} - {TRUE})


def _combiner(node: Reduced) -> str | None:
    """The operation by which a field takes in its source, if that is all that it does."""
    reduction, n = node.reduction, node.index
    step = reduction.step[n]
    if reduction.operands and isinstance(step, Binary):
        if {step.a, step.b} == {reduction.state[n], reduction.operands[n]}:
            return step.op
    return None


def is_sum(node: Reduced) -> bool:
    return _combiner(node) == "add"


def is_extreme(node: Reduced) -> bool:
    return _combiner(node) in ("min", "max")


def may_round_otherwise(value: Expr) -> bool:
    """Whether it may differ in another formula, where sums are reordered and products fused."""
    parts = walk(value, enter=lambda node: not isinstance(node, Expr) or node.dtype != "int64")
    return any(isinstance(x, Reduction) or (isinstance(x, Binary) and x.op == "mul") for x in parts)


def reaches(value: Expr, result: Expr, op: str | None) -> Expr:
    """Whether a value is as good as the maximum or minimum. If that is NaN, all are."""
    return negation(Compare("lt", value, result) if op == "max" else Compare("lt", result, value))


def winners(
    name: str, node: Reduced, nest: Nest, result: Expr, adjoint: Expr, ties: Ties
) -> tuple[Nest, Expr]:
    """The points that make a maximum or minimum, and the adjoint of each."""
    op, source = _combiner(node), node.reduction.sources[node.index]
    loops = loops_of(node.reduction)
    if may_round_otherwise(source):
        (source,) = stored(f"{name}.candidates", (*nest, *loops), [source])
        best = summed(loops, source, reducers.max if op == "max" else reducers.min)
        (result,) = stored(f"{name}.{op}", nest, [best])
    hits = (*loops, reaches(source, result, op))
    if ties == "even":
        (count,) = stored(f"{name}.ties", nest, [summed(hits, Const(1, "int32"))])
        return (*nest, *hits), Binary("div", adjoint, converted(count, adjoint.dtype))
    box = Box().add(nest)
    outer = len(box.axes)
    place = substitute(flattened(box.add(loops).axes[outer:])[0], box.position)
    (first,) = stored(f"{name}.first", nest, [summed(hits, place, reducers.min)])
    return (*nest, *loops, Compare("eq", first, place)), adjoint
