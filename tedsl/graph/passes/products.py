"""Matrix products and convolutions as one kind of call: data times a weight, summed."""

from typing import NamedTuple, TypeGuard

from tedsl import graph
from tedsl.graph.ir.expr import Call, Expr, is_op_call
from tedsl.graph.typing.infer import tensor_type
from tedsl.graph.typing.layouts import declared_layouts

CONVOLUTIONS = ("nn.conv1d", "nn.conv2d", "nn.conv3d")
BYTES = ("int8", "uint8")


def is_product(node: Expr) -> TypeGuard[Call]:
    return is_op_call(node, "matmul", "nn.dense", *CONVOLUTIONS)


class Axes(NamedTuple):
    """The axes of a product's weight that are summed, and where the others go in the result."""

    summed: tuple[int, ...]
    channels: int
    """The weight's axis of output channels."""
    trailing: int
    """How many axes of the result come after its channels."""

    def per_channel(self, value: Expr) -> Expr:
        """One number for each output channel, or for all, made to broadcast against the result."""
        return graph.reshape(value, (-1,) + (1,) * self.trailing)


def product_axes(call: Call) -> Axes | None:
    """None if an operand is a vector, or has a blocked layout."""
    data, weight = (tensor_type(arg).ndim for arg in call.args)
    if min(data, weight) < 2:
        return None
    if call.op.name not in CONVOLUTIONS:
        is_dense = call.op.name == "nn.dense"
        return Axes((1,), 0, 0) if is_dense else Axes((weight - 2,), weight - 1, 0)
    (source, kernel), result = declared_layouts(call)
    if source.factors or kernel.factors or result.factors:
        return None
    channels = kernel.axes.index("O")
    summed = tuple(axis for axis in range(weight) if axis != channels)
    return Axes(summed, channels, len(result.axes) - 1 - result.axes.index("C"))
