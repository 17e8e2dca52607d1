"""Matrix products and convolutions as one kind of call: data times a weight, summed."""

from typing import NamedTuple, TypeGuard

from schedules.cpu.layouts import SEVEN_BITS
from tedsl import graph
from tedsl.graph.ir.expr import Call, Constant, Expr, is_op_call
from tedsl.graph.passes.common import only_moves
from tedsl.graph.typing.infer import tensor_type
from tedsl.graph.typing.layouts import declared_layouts
from tedsl.target.instructions import Factor

CONVOLUTIONS = ("nn.conv1d", "nn.conv2d", "nn.conv3d")
BYTES = ("int8", "uint8")


def is_product(node: Expr) -> TypeGuard[Call]:
    return is_op_call(node, "matmul", "nn.dense", *CONVOLUTIONS)


def as_factor(weight: Expr) -> Factor:
    """What is known of a weight's values, for the choice of an instruction."""
    while only_moves(weight):
        weight = weight.args[0]
    if isinstance(weight, Constant) and weight.data.dtype == "int8":
        low, high = SEVEN_BITS
        if low <= weight.data.min(initial=0) and weight.data.max(initial=0) <= high:
            return SEVEN_BITS
    return tensor_type(weight).dtype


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
