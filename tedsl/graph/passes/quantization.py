"""Folding pairs of `nn.quantize` and `nn.dequantize` into arithmetic on the integers themselves."""

import math
from typing import NamedTuple

import numpy as np

from schedules.cpu.layouts import best_bytes
from tedsl import graph
from tedsl.graph.ir.expr import Call, Expr, const, is_op_call
from tedsl.graph.ir.traverse import rewrite
from tedsl.graph.passes.common import GraphPass, only_moves, typical_elements
from tedsl.graph.passes.constants import known_value
from tedsl.graph.passes.products import BYTES, is_product, product_axes
from tedsl.graph.typing.infer import tensor_type, type_of
from tedsl.ir import dtypes
from tedsl.target import Target, parse_target

_POOLS = ("nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d")
_LARGEST_TERM = 255 * 255
# Within these, no product or quotient of three scales and an int32 leaves float32's normal range.
_LEAST_SCALE, _MOST_SCALE = 2.0**-40, 2.0**20


class _Coding(NamedTuple):
    """The operand of a quantize or dequantize, and its constant scales and zero points."""

    data: Expr
    dtype: str
    """That of the integers."""
    scale: np.ndarray
    zero: np.ndarray
    axis: int | None
    """None for one scale and one zero point."""

    def is_like(self, other: "_Coding") -> bool:
        same = np.array_equal(self.scale, other.scale) and np.array_equal(self.zero, other.zero)
        return same and (self.dtype, self.axis) == (other.dtype, other.axis)

    def beside(self, vector: np.ndarray) -> Expr:
        """A constant for each position of `axis`, which broadcasts against the data."""
        trailing = 0 if self.axis is None else tensor_type(self.data).ndim - 1 - self.axis
        return const(vector.reshape(vector.shape + (1,) * trailing))

    def centred(self) -> Expr:
        wide = self.data if self.dtype == "int32" else graph.cast(self.data, "int32")
        return wide - self.beside(self.zero) if self.zero.any() else wide


class _Sum(NamedTuple):
    """A float32 value as `total * scale`, where no element of the int32 `total` is above `most`."""

    total: Expr
    scale: np.ndarray
    most: int


@GraphPass
def fold_quantization(function: Expr, target: str | Target = "llvm") -> Expr:
    """Multiply quantised values as integers, and quantise the sums directly.

        quantize(dequantize(a, s) @ dequantize(b, t), u)    ->      round(a @ b * (s * t / u))
        quantize(max_pool2d(dequantize(a, s)), s)           ->      max_pool2d(a)

    A bias of int32 with the scale `s * t` is added to the sums. Scales must be float32 constants:
    one for the data, and one or one for each output channel for the weight. The sums are exact, so
    a result that lies between two steps may go to the other one.
    """
    preferred = best_bytes("uint8", "int8", parse_target(target))
    function = rewrite(function, lambda node: _recoded(node, preferred))
    sums: dict[Expr, _Sum] = {}

    def rule(node: Expr) -> Expr | None:
        if coding := _coding(node, "nn.quantize"):
            whole = sums.get(coding.data)
            return _requantized(whole, coding) if whole else _already_quantized(coding)
        if only_moves(node):
            return _moved_first(node)
        found = _product(node) if is_product(node) else None
        if is_op_call(node, "add") and len(node.args) == 2:
            found = _with_bias(node, sums)
        if found is None:
            return None
        value = graph.cast(found.total, "float32") * const(found.scale)
        sums[value] = found
        return value

    return rewrite(function, rule)


def _coding(node: Expr, name: str) -> _Coding | None:
    """What a call to this operator does, if its scales are plain, moderate constants."""
    if not is_op_call(node, name) or node.attrs["block_size"] or node.attrs.get("bits"):
        return None
    data, scale, *zero = node.args[0], *map(known_value, node.args[1:])
    zeros = zero[0] if zero else np.array(0)
    if scale is None or zeros is None or scale.dtype != np.float32:
        return None
    if not scale.size or not ((scale >= _LEAST_SCALE) & (scale <= _MOST_SCALE)).all():
        return None
    dtype = tensor_type(node if name == "nn.quantize" else data).dtype
    low, high = dtypes.limits(dtype)
    if dtype not in (*BYTES, "int32") or not low <= zeros.min() <= zeros.max() <= high:
        return None
    scale, zeros = np.broadcast_arrays(scale.reshape(-1), zeros.reshape(-1).astype("int32"))
    if scale.size == 1:
        return _Coding(data, dtype, scale.reshape(()), zeros.reshape(()), None)
    return _Coding(data, dtype, scale, zeros, node.attrs["axis"] % tensor_type(data).ndim)


def _recoded(node: Expr, dtype: str) -> Expr | None:
    """The same values by way of the kind of byte that the target multiplies best."""
    if not (outer := _coding(node, "nn.dequantize")) or outer.dtype not in set(BYTES) - {dtype}:
        return None
    inner = _coding(outer.data, "nn.quantize")
    if inner is None or inner.axis is not None or outer.axis is not None:
        return None
    shift = dtypes.limits(dtype)[0] - dtypes.limits(outer.dtype)[0]
    zeros = [const(np.asarray(coding.zero + shift, dtype)) for coding in (inner, outer)]
    values = graph.nn.quantize(inner.data, const(inner.scale), zeros[0])
    return graph.nn.dequantize(values, const(outer.scale), zeros[1])


def _moved_first(move: Call) -> Expr | None:
    """Move the integers instead of the floats, so that the next operator finds a dequantize."""
    source = move.args[0]
    coding = _coding(source, "nn.dequantize")
    if coding is None or coding.dtype not in BYTES or coding.axis is not None:
        return None
    moved = move.with_children([coding.data])
    if not only_moves(moved) or typical_elements(move) > typical_elements(source):
        return None
    return source.with_children([moved, *source.children[1:]])


def _already_quantized(wanted: _Coding) -> Expr | None:
    """The integers themselves, if all that lies between is a choice of the largest."""
    pool = wanted.data if is_op_call(wanted.data, *_POOLS) else None
    given = _coding(wanted.data if pool is None else pool.args[0], "nn.dequantize")
    if given is None or given.dtype not in BYTES or not given.is_like(wanted):
        return None
    if pool is None:
        return given.data
    return pool.with_children([given.data, *pool.args[1:]]) if given.axis is None else None


def _product(call: Call) -> _Sum | None:
    data, weight = (_coding(arg, "nn.dequantize") for arg in call.args)
    if not (data and weight and data.dtype in BYTES and weight.dtype in BYTES):
        return None
    if (axes := product_axes(call)) is None or tensor_type(call).dtype != "float32":
        return None
    if data.axis is not None or weight.axis not in (None, axes.channels):
        return None
    depth = [tensor_type(weight.data).shape[axis] for axis in axes.summed]
    if not all(type(size) is int for size in depth):
        return None
    if (most := math.prod(depth) * _LARGEST_TERM) > dtypes.limits("int32")[1]:
        return None
    attrs = {**call.attrs, "out_dtype": ""} if "out_dtype" in call.attrs else call.attrs
    scale = np.asarray(data.scale * weight.scale)
    scale = scale.reshape(scale.shape + (1,) * axes.trailing * scale.ndim)
    return _Sum(Call(call.op, [data.centred(), weight.centred()], attrs), scale, most)


def _with_bias(call: Call, sums: dict[Expr, _Sum]) -> _Sum | None:
    """The sum plus a constant of int32, if that has the same scale and cannot make it wrap."""
    value, bias = call.args if call.args[0] in sums else call.args[::-1]
    if value not in sums or type_of(value) != type_of(call):
        return None
    whole, stored = sums[value], bias
    while is_op_call(stored, "expand_dims", "reshape") and only_moves(stored):
        stored = stored.args[0]
    coding, shape = _coding(stored, "nn.dequantize"), tensor_type(bias).shape
    if coding is None or coding.dtype != "int32" or coding.zero.any():
        return None
    if (terms := known_value(coding.data)) is None or terms.ndim > 1 or not terms.size:
        return None
    scale = np.broadcast_to(coding.scale, terms.shape).reshape(shape)
    most = whole.most + max(-int(terms.min()), int(terms.max()))
    if most > dtypes.limits("int32")[1] or not np.allclose(scale, whole.scale, 1e-6, 0):
        return None
    return _Sum(whole.total + const(terms.reshape(shape)), whole.scale, most)


def _requantized(whole: _Sum, wanted: _Coding) -> Expr | None:
    """As ONNX Runtime's integer kernels round: once, after one product with the joint scale."""
    if wanted.axis is not None or wanted.dtype not in BYTES:
        return None
    joint = const(np.asarray(whole.scale / wanted.scale))
    steps = graph.round(graph.cast(whole.total, "float32") * joint) + int(wanted.zero)
    return graph.cast(graph.clip(steps, *dtypes.limits(wanted.dtype)), wanted.dtype)
