"""Folding a constant scale for each channel into the weights of the layer next to it."""

from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from tedsl import graph
from tedsl.graph.ir.expr import Call, Expr, Literal, Tuple, const, is_op_call
from tedsl.graph.ir.traverse import post_order, rewrite_pairs, substitute, users
from tedsl.graph.ir.types import same_size
from tedsl.graph.passes.common import GraphPass
from tedsl.graph.passes.constants import Constants
from tedsl.graph.passes.fold import fold_constants
from tedsl.graph.passes.magnitudes import HEADROOM, magnitudes
from tedsl.graph.typing.infer import tensor_type, type_of
from tedsl.graph.typing.layouts import declared_layouts
from tedsl.target import Target

_DTYPES = ("float32", "float64")
_FOLDED = ("add", "subtract", "multiply", "divide")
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
def fold_scales(function: Expr, target: str | Target = "llvm") -> Expr:
    """Move constant scales into the constant weights of convolutions, `nn.dense` and `matmul`.

        (conv(x, w) + b) * s + t        ->      conv(x, w * s) + (b * s + t)
        conv(x * s, w)                  ->      conv(x, w * s)

    After `simplify_inference`, this leaves only a bias of a batch norm. The results differ by
    rounding, so float16 and integers are left alone. So is a layer whose new weights or bias could
    overflow or underflow, and one whose scale is large enough to make a partial sum overflow.
    """
    constants = Constants()
    function = _with_known_scales(function, constants, target)
    uses = users(function)
    used_once: set[Expr] = set()
    layers: dict[Expr, _Layer] = {}  # Only those with one user, so that no work is repeated.

    def rule(old: Expr, new: Any) -> Expr:
        layer = None
        if _channels(new) and new.args[1] in constants:
            layer = _Layer(_absorbed(new, constants) if new.args[0] in used_once else new)
        elif _is_binary(new, *_FOLDED):
            found = (_extended(layers[x], x, new, constants) for x in new.args if x in layers)
            layer = next(filter(None, found), None)
        if layer:
            new = layer.call if layer.bias is None else layer.call + layer.bias
        if len(uses[old]) == 1:
            used_once.add(new)
            layers.update({new: layer} if layer else {})
        return new

    return rewrite_pairs(function, rule)


def _with_known_scales(function: Expr, constants: Constants, target: str | Target) -> Expr:
    """Compute the constant vectors that may be folded, to see how large they are."""

    def is_computed_vector(x: Expr) -> bool:
        if x not in constants or magnitudes(x) or not tensor_type(x).is_static:
            return False
        type = tensor_type(x)
        return type.dtype in _DTYPES and sum(size != 1 for size in type.shape) <= 1

    nodes = [node for node in post_order(function) if node not in constants]
    products = [node for node in nodes if _is_binary(node, *_FOLDED)]
    scales = list(dict.fromkeys(x for p in products for x in p.children if is_computed_vector(x)))
    if not scales or not any(map(_channels, nodes)):
        return function
    known = fold_constants.on_typed(Tuple(scales), target)
    return substitute(function, dict(zip(scales, known.children, strict=True)))


def _absorbed(call: Call, constants: Constants) -> Call:
    """The layer, with a scale of its input moved into its weight if there is one."""
    (product, weight), channels = call.args, _channels(call).get("I")
    if channels and _is_binary(product, "multiply"):
        for data in product.args:
            if (scale := _per_channel(product, data, channels, constants)) is not None:
                scaled = _scaled(Call(call.op, [data, weight], call.attrs), scale, channels)
                return call if scaled is None else scaled
    return call


def _extended(layer: _Layer, value: Expr, call: Call, constants: Constants) -> _Layer | None:
    """The layer that also does `call`, which is arithmetic on its `value` and a constant."""
    channels = _channels(layer.call)["O"]
    if (other := _per_channel(call, value, channels, constants)) is None:
        return None
    if call.op.name in ("subtract", "divide") and call.args[0] is not value:
        return None
    scaled: Call | None
    if call.op.name in ("add", "subtract"):
        term = other if call.op.name == "add" else -other
        if layer.bias is None:
            return _Layer(layer.call, term)
        scaled, bias = layer.call, layer.bias + term
    else:
        scale = 1 / other if call.op.name == "divide" else other
        scaled = _scaled(layer.call, scale, channels)
        bias = None if layer.bias is None else layer.bias * scale
    if scaled is None or not (bias is None or _is_far_from_overflow(bias)):
        return None
    return _Layer(scaled, bias)


def _is_far_from_overflow(value: Expr) -> bool:
    found = magnitudes(value)
    return found is not None and found.is_far_from_overflow(tensor_type(value).dtype)


def _per_channel(call: Call, value: Expr, channels: _Channels, constants: Constants) -> Expr | None:
    """The operand beside `value`, if it is a constant for each channel and changes no type."""
    other, type = call.args[call.args[0] is value], tensor_type(call)
    if other not in constants or value in constants or type_of(value) != type:
        return None
    if isinstance(other, Literal):
        with np.errstate(over="ignore"):
            other = const(np.array(other.number, type.dtype))
    found = tensor_type(other)
    sizes = enumerate(found.shape, type.ndim - found.ndim)
    fits = found.is_static and all(size == 1 for axis, size in sizes if axis != channels.outside)
    return other if fits and found.dtype == type.dtype else None


def _is_binary(node: Expr, *names: str) -> TypeGuard[Call]:
    return is_op_call(node, *names) and len(node.args) == 2


def _channels(node: Expr) -> dict[str, _Channels]:
    """Where a layer's input ("I") and output ("O") channels lie, of those that can take a scale."""
    if not is_op_call(node, "nn.dense", "matmul", *_CONVOLUTIONS):
        return {}
    data, weight, result = map(tensor_type, (*node.args, node))
    if not (data.dtype == weight.dtype == result.dtype in _DTYPES):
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


def _scaled(layer: Call, scale: Expr, channels: _Channels) -> Call | None:
    """The layer with scaled weights, if they surely keep all their digits."""
    data, weight = layer.args
    type, factors = tensor_type(weight), magnitudes(scale)
    if factors is None or factors.most > HEADROOM or not factors.is_normal(type.dtype):
        return None
    shape = [-1 if axis == channels.weight else 1 for axis in range(type.ndim)]
    weight = weight * graph.reshape(scale, shape)
    found = magnitudes(weight)
    if found and found.is_normal(type.dtype) and found.is_far_from_overflow(type.dtype):
        return Call(layer.op, [data, weight], layer.attrs)
    return None
