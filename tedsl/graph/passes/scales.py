"""Folding a constant scale for each channel into the weights of the layer next to it."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from tedsl import graph
from tedsl.graph.ir.expr import Call, Constant, Expr, Literal, Tuple, const, is_op_call
from tedsl.graph.ir.traverse import post_order, rewrite_pairs, substitute, users
from tedsl.graph.ir.types import same_size
from tedsl.graph.passes.common import Constants, GraphPass
from tedsl.graph.passes.fold import fold_constants
from tedsl.graph.typing.infer import tensor_type, type_of
from tedsl.graph.typing.layouts import declared_layouts

_CONVOLUTIONS = [f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")]


@dataclass(frozen=True)
class _Channels:
    """The axis of the data or result that holds channels, and the weight's axis for them."""

    outside: int
    weight: int


@dataclass(frozen=True)
class _Layer:
    """A call with constant weights, plus perhaps a constant for each channel."""

    call: Call
    bias: Expr | None = None


@GraphPass
def fold_scales(function: Expr) -> Expr:
    """Move constant scales into the constant weights of convolutions, `nn.dense` and `matmul`.

        (conv(x, w) + b) * s + t        ->      conv(x, w * s) + (b * s + t)
        conv(x * s, w)                  ->      conv(x, w * s)

    After `simplify_inference`, this leaves only a bias of a batch norm. The results differ by
    rounding, so float16 and integers are left alone.
    """
    constants = Constants()
    function = _with_known_scales(function, constants)
    uses = users(function)
    used_once: set[Expr] = set()
    layers: dict[Expr, _Layer] = {}  # Only those with one user, so that no work is repeated.

    def rule(old: Expr, new: Any) -> Expr:
        layer = None
        if _channels(new) and new.args[1] in constants:
            layer = _Layer(_absorbed(new, constants) if new.args[0] in used_once else new)
        elif _is_binary(new, "add", "multiply", "divide"):
            found = (_extended(layers[x], x, new, constants) for x in new.args if x in layers)
            layer = next(filter(None, found), None)
        if layer:
            new = layer.call if layer.bias is None else layer.call + layer.bias
        if len(uses[old]) == 1:
            used_once.add(new)
            layers.update({new: layer} if layer else {})
        return new

    return rewrite_pairs(function, rule)


def _with_known_scales(function: Expr, constants: Constants) -> Expr:
    """Compute the constant vectors that scale something, to see whether they are finite."""

    def is_computed_vector(x: Expr) -> bool:
        if x not in constants or isinstance(x, Constant) or not tensor_type(x).is_static:
            return False
        return sum(size != 1 for size in tensor_type(x).shape) <= 1

    nodes = [node for node in post_order(function) if node not in constants]
    products = [node for node in nodes if _is_binary(node, "multiply", "divide")]
    scales = list(dict.fromkeys(x for p in products for x in p.children if is_computed_vector(x)))
    if not scales or not any(map(_channels, nodes)):
        return function
    known = fold_constants.on_typed(Tuple(scales))
    return substitute(function, dict(zip(scales, known.fields, strict=True)))


def _absorbed(call: Call, constants: Constants) -> Call:
    """The layer, with a scale of its input moved into its weight if there is one."""
    (product, weight), channels = cast(Any, call.args), _channels(call).get("I")
    if channels and _is_binary(product, "multiply"):
        for data in product.args:
            if (scale := _per_channel(product, data, channels, constants)) is not None:
                return _scaled(call.with_children([data, weight]), scale, channels)
    return call


def _extended(layer: _Layer, value: Expr, call: Call, constants: Constants) -> _Layer | None:
    """The layer that also does `call`, a sum, product or quotient of its `value` and a constant."""
    channels = _channels(layer.call)["O"]
    if (other := _per_channel(call, value, channels, constants)) is None:
        return None
    if call.op.name == "add":
        return _Layer(layer.call, other if layer.bias is None else layer.bias + other)
    if call.op.name == "divide" and call.args[0] is not value:
        return None
    scale = 1 / other if call.op.name == "divide" else other
    bias = None if layer.bias is None else layer.bias * scale
    return _Layer(_scaled(layer.call, scale, channels), bias)


def _per_channel(call: Call, value: Expr, channels: _Channels, constants: Constants) -> Expr | None:
    """The operand beside `value`, if it is a constant for each channel and changes no type."""
    other, type = call.args[call.args[0] is value], tensor_type(call)
    if other not in constants or value in constants or type_of(value) != type:
        return None
    other = const(other.number, type.dtype) if isinstance(other, Literal) else other
    # In a weight, an infinity would meet the input's zeros, and 0 as a divisor would make one.
    if call.op.name != "add":
        if not isinstance(other, Constant) or not np.isfinite(other.data).all():
            return None
        if call.op.name == "divide" and not other.data.all():
            return None
    found = tensor_type(other)
    sizes = enumerate(found.shape, type.ndim - found.ndim)
    fits = found.is_static and all(size == 1 for axis, size in sizes if axis != channels.outside)
    return other if fits and found.dtype == type.dtype else None


def _is_binary(node: Any, *names: str) -> bool:
    return is_op_call(node, *names) and len(node.args) == 2


def _channels(node: Any) -> dict[str, _Channels]:
    """Where a layer's input ("I") and output ("O") channels lie, of those that can take a scale."""
    if not is_op_call(node, "nn.dense", "matmul", *_CONVOLUTIONS):
        return {}
    data, weight, result = map(tensor_type, (*node.args, node))
    if not (data.dtype == weight.dtype == result.dtype in ("float32", "float64")):
        return {}
    if node.op.name in ("nn.dense", "matmul"):
        depth = int(node.op.name == "nn.dense")
        found = {"I": _Channels(data.ndim - 1, depth), "O": _Channels(result.ndim - 1, 1 - depth)}
        return found if weight.ndim == 2 else {}
    (source, kernel), target = declared_layouts(node)
    if source.factors or kernel.factors or target.factors:
        return {}
    found = {
        side: _Channels(layout.axes.index("C"), kernel.axes.index(side))
        for side, layout in (("I", source), ("O", target))
    }
    if same_size(node.attrs["groups"], 1):
        return found
    return {} if node.op.name.endswith("transpose") else {"O": found["O"]}


def _scaled(layer: Any, scale: Expr, channels: _Channels) -> Any:
    data, weight = layer.args
    shape = [-1 if axis == channels.weight else 1 for axis in range(tensor_type(weight).ndim)]
    return layer.with_children([data, weight * graph.reshape(scale, shape)])
