"""Giving packed products of integers their operands as the target's instruction takes them."""

from schedules.cpu import layouts
from tedsl import graph
from tedsl.graph.ir.expr import Call, Constant, Expr, is_op_call
from tedsl.graph.ir.traverse import rewrite
from tedsl.graph.passes.common import GraphPass
from tedsl.graph.passes.products import BYTES, CONVOLUTIONS, as_factor
from tedsl.graph.typing.infer import tensor_type
from tedsl.target import Target, parse_target


@GraphPass
def fit_dot_products(function: Expr, target: str | Target = "llvm") -> Expr:
    """State the range of a weight, or widen the data once, where that lets a product run faster.

        dense_pack(x, w)        ->      dense_pack(x, clip(w, -64, 64))
        dense_pack(x, w)        ->      dense_pack(cast(x, "int16"), w)

    A kernel's weight is an argument, so only its formula can tell it the range. No value changes.
    It runs after `fold_constants`, which would fold the clip.
    """
    cpu = parse_target(target)

    def rule(node: Expr) -> Expr | None:
        if not is_op_call(node, "nn.contrib_dense_pack", *CONVOLUTIONS):
            return None
        (data, weight), result = node.args, tensor_type(node).dtype
        dtype, stored = tensor_type(data).dtype, tensor_type(weight).dtype
        if not isinstance(weight, Constant) or not {dtype, stored} <= set(BYTES):
            return None
        usual = layouts.dot_product(dtype, stored, result, cpu)
        best = layouts.dot_product(dtype, as_factor(weight), result, cpu)
        if best and best != usual and best.depth == _depth(node):
            return node.with_children([data, graph.clip(weight, *layouts.SEVEN_BITS)])
        if usual and usual.depth == _depth(node) and usual.dtypes[0] not in BYTES:
            return node.with_children([graph.cast(data, usual.dtypes[0]), weight])
        return None

    return rewrite(function, rule)


def _depth(call: Call) -> int:
    """How many terms of the sum lie together in the weight."""
    shape = tensor_type(call.args[1]).shape
    is_packed = (
        call.attrs["kernel_layout"][-1] == "i" if "kernel_layout" in call.attrs else len(shape) == 4
    )
    return int(shape[-1]) if is_packed else 1
