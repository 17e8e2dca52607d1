"""`x[mask]`, remembered so that `y[mask] = f(x[mask])` becomes `where(mask, f(x), y)`.

Likewise `x[mask].sum()` becomes a sum under the mask. That needs no positions, and no size that
depends on the data.
"""

import topi
from tedsl import te
from tedsl.ir import Expr, Load, Node, rewrite_reads
from tedsl.lang import Output, Tensor, Value, producers_first
from tedsl.tracing.syntax.operands import Array
from tedsl.tracing.syntax.scope import scope
from topi.shapes import normalize_axes
from topi.signature import Axes


def note_selection(result: Tensor, source: Tensor, mask: Tensor) -> None:
    """Remember that `result` is `source[mask]`."""
    scope().selections[result.buffer] = source.buffer, mask.buffer


class _NotElementwiseError(Exception):
    """An element of the value needs more than the same element of what the mask selects."""


def spread(value: Tensor, mask: Tensor) -> Tensor | None:
    """`f(x)`, if `value` is `f(x[mask])` for an element-wise `f`."""
    selections = scope().selections
    selected = {buffer.op for buffer in selections}
    for op in producers_first([value.op]):
        if any(buffer.op in selected for buffer in op.inputs):
            selected.add(op)
    wholes: dict[Output, Tensor] = {}

    def whole(buffer: Output) -> Tensor:
        if buffer not in wholes:
            wholes[buffer] = compute_whole(buffer)
        return wholes[buffer]

    def compute_whole(buffer: Output) -> Tensor:
        source, by = selections.get(buffer, (None, None))
        if source and by is mask.buffer and len(buffer.shape) == 1:
            return source.tensor
        definition = buffer.op.definition
        if by or not definition or definition.kind != "compute" or len(buffer.shape) != 1:
            raise _NotElementwiseError
        own = definition.axes[0].var
        formula = definition.values[buffer.op.buffers.index(buffer)]

        def element(*index: Value) -> Value:
            def rule(node: Node) -> Expr | None:
                if not isinstance(node, Load) or not isinstance(node.buffer, Output):
                    return None
                if node.buffer.op not in selected:
                    return None
                if node.indices != (own,):
                    raise _NotElementwiseError
                return whole(node.buffer)(*index).expr

            result = rewrite_reads(formula, rule)
            if own in result.variables:
                raise _NotElementwiseError
            return Value(result)

        return te.compute(mask.shape, element, name=buffer.name)

    try:
        return whole(value.buffer) if value.op in selected else None
    except _NotElementwiseError:
        return None


def unselected(x: Array, axis: Axes) -> tuple[Tensor, Tensor, tuple[int, ...]] | None:
    """For a reduction of `f(y[mask])` over what the mask picks: `f(y)`, the mask, and its axes."""
    if not isinstance(x, Tensor) or not x.ndim or isinstance(x.shape[0], int):
        return None
    axes, selections = normalize_axes(axis, x.ndim), scope().selections
    masks = (by for made, (_, by) in selections.items() if made.shape[0] is x.buffer.shape[0])
    if 0 not in axes or (mask := next(masks, None)) is None:
        return None
    whole = selections[x.buffer][0].tensor if x.buffer in selections else spread(x, mask.tensor)
    if whole is None:
        return None
    count = len(mask.shape)
    others = (n + count - 1 for n in axes if n)
    return whole, topi.expand_dims(mask.tensor, count, whole.ndim - count), (*range(count), *others)
