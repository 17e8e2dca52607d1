"""`x[mask]`, remembered so that `y[mask] = f(x[mask])` becomes `where(mask, f(x), y)`.

That needs no positions, and no size that depends on the data.
"""

from tedsl import te
from tedsl.ir import Expr, Load, Node, rewrite_reads
from tedsl.lang import Output, Tensor, Value, producers_first
from tedsl.tracing.syntax.scope import scope


def selection(result: Tensor, source: Tensor, mask: Tensor) -> Tensor:
    """`result`, noted to be `source[mask]`."""
    scope().selections[result.buffer] = source.buffer, mask.buffer
    return result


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
        if source and by is mask.buffer:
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
