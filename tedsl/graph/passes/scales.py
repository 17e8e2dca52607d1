"""Folding a constant scale for each channel into the weights of the layer next to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tedsl import graph
from tedsl.graph.expr import Call, Constant, Expr, Literal, const, is_op_call
from tedsl.graph.infer import type_of
from tedsl.graph.passes.common import Constants, graph_pass, tensor_type
from tedsl.graph.passes.layout_rules import declared_layouts
from tedsl.graph.traverse import rewrite_pairs, users

_CONVOLUTIONS = [f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")]


@dataclass(frozen=True)
class _Channels:
    """The axis of the data or result that holds channels, and the weight's axis for them."""

    outside: int
    weight: int


@graph_pass
def fold_scales(function: Expr) -> Expr:
    """Move constant scales into the constant weights of convolutions, `nn.dense` and `matmul`.

        (conv(x, w) + b) * s + t        ->      conv(x, w * s) + (b * s + t)
        conv(x * s, w)                  ->      conv(x, w * s)

    After `simplify_inference`, this leaves only a bias of a batch norm. The results differ by
    rounding, so float16 and integers are left alone.
    """
    uses, constants = users(function), Constants()
    layers: dict[Expr, tuple[Call, Expr | None]] = {}
    """The values, each with one user, that are a layer plus perhaps a bias."""
    used_once: set[Expr] = set()

    def factor(call: Call, channels: _Channels) -> tuple[Expr, Expr] | None:
        """The operands of a call, if the second is a constant for each channel of the first."""
        for value, other in [call.args, call.args[::-1]][: 1 if call.op.name == "divide" else 2]:
            type = tensor_type(call)
            if type_of(value) != type or other not in constants or isinstance(value, Literal):
                continue
            other = const(other.number, type.dtype) if isinstance(other, Literal) else other
            sizes = enumerate(tensor_type(other).shape, type.ndim - tensor_type(other).ndim)
            if tensor_type(other).is_static and tensor_type(other).dtype == type.dtype:
                finite = not isinstance(other, Constant) or np.isfinite(other.data).all()
                if finite and all(size == 1 for n, size in sizes if n != channels.outside):
                    return value, other
        return None

    def folded(node: Any) -> tuple[Call, Expr | None] | None:
        if (channels := _channels(node)) and node.args[1] in constants:
            data, inputs = node.args[0], channels[0]
            scaled = inputs and data in used_once and _is_binary(data, "multiply")
            if inputs and scaled and (found := factor(data, inputs)):
                node = _scaled(node.with_children([found[0], node.args[1]]), found[1], inputs)
            return node, None
        if not _is_binary(node, "add", "multiply", "divide"):
            return None
        for operand in (arg for arg in node.args if arg in layers):
            layer, bias = layers[operand]
            _, outputs = _channels(layer) or (None, None)
            found = outputs and factor(node, outputs)
            if outputs and found and found[0] is operand:
                if node.op.name == "add":
                    return layer, found[1] if bias is None else bias + found[1]
                scale = 1 / found[1] if node.op.name == "divide" else found[1]
                return _scaled(layer, scale, outputs), None if bias is None else bias * scale
        return None

    def rule(old: Expr, new: Expr) -> Expr:
        if found := folded(new):
            new = found[0] if found[1] is None else graph.add(*found)
        if len(uses[old]) == 1:
            used_once.add(new)
            layers.update({new: found} if found else {})
        return new

    return rewrite_pairs(function, rule)


def _is_binary(node: Any, *names: str) -> bool:
    return is_op_call(node, *names) and len(node.args) == 2


def _channels(node: Any) -> tuple[_Channels | None, _Channels] | None:
    """For a layer that can take scales, where its input channels lie and where its outputs do."""
    if not is_op_call(node, "nn.dense", "matmul", *_CONVOLUTIONS):
        return None
    data, weight, result = map(tensor_type, (*node.args, node))
    if not (data.dtype == weight.dtype == result.dtype in ("float32", "float64")):
        return None
    if node.op.name in ("nn.dense", "matmul"):
        depth = int(node.op.name == "nn.dense")
        found = _Channels(data.ndim - 1, depth), _Channels(result.ndim - 1, 1 - depth)
        return found if weight.ndim == 2 else None
    (source, kernel), target = declared_layouts(node)
    grouped = node.attrs["groups"] != 1
    if source.factors or kernel.factors or target.factors:
        return None
    if grouped and node.op.name.endswith("transpose"):
        return None
    inputs = None if grouped else _Channels(source.axes.index("C"), kernel.axes.index("I"))
    return inputs, _Channels(target.axes.index("C"), kernel.axes.index("O"))


def _scaled(layer: Any, scale: Expr, channels: _Channels) -> Any:
    data, weight = layer.args
    shape = [-1 if axis == channels.weight else 1 for axis in range(tensor_type(weight).ndim)]
    return layer.with_children([data, weight * graph.reshape(scale, shape)])
