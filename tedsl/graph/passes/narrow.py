"""Giving products their operands as narrow as they are stored. No value changes."""

import math
from typing import NamedTuple

import numpy as np

from schedules.cpu.layouts import best_bytes, dot_product
from tedsl import graph
from tedsl.graph.ir.expr import Call, Expr, const, is_op_call
from tedsl.graph.ir.traverse import rewrite
from tedsl.graph.ir.types import ANY, same_size
from tedsl.graph.passes.common import GraphPass, only_moves, widens
from tedsl.graph.passes.constants import Constants, known_value
from tedsl.graph.passes.products import (
    BYTES,
    CONVOLUTIONS,
    Axes,
    as_factor,
    is_product,
    product_axes,
)
from tedsl.graph.typing.infer import tensor_type, type_of
from tedsl.graph.typing.layouts import declared_layouts
from tedsl.ir import dtypes
from tedsl.lang.requirements import requirements
from tedsl.target import Target, parse_target
from topi.nn.windows import spatial_axes, windows


@GraphPass
def narrow_products(function: Expr, target: str | Target = "llvm") -> Expr:
    """Let matrix products and convolutions read narrow operands, and widen as they multiply.

        dense(x, cast(w, "float32"))                ->      dense(x, w, out_dtype="float32")
        (cast(a, "int32") - z) @ cast(b, "int32")   ->      dense(a, b.T, ...) - z * sum(b, 0)

    Integers wrap, so taking zero points out of a sum is exact. Where the weight is constant, data
    moves by 128 to the kind of byte that `target` multiplies faster.
    """
    constants, cpu = Constants(), parse_target(target)

    def rule(node: Expr) -> Expr | None:
        if only_moves(node) and widens(cast := node.args[0]) and constants.is_decoded(cast):
            moved = node.with_children(cast.args)
            return cast.with_children([moved]) if only_moves(moved) else None
        if not is_product(node):
            return None
        result = _without_zero_points(node, constants, cpu)
        return _without_casts(node, constants, cpu) if result is None else result

    return rewrite(function, rule)


def _without_casts(call: Call, constants: Constants, cpu: Target) -> Expr:
    """Floats other than large weights are still widened beforehand, which does it only once.

    The exception is a pair that one instruction multiplies as it is.
    """
    dtype = tensor_type(call).dtype
    if any(tensor_type(arg).dtype != dtype for arg in call.args):
        return call
    left, right = (tensor_type(x.args[0] if widens(x) else x).dtype for x in call.args)
    is_direct = dtypes.is_integer(dtype) or dot_product(left, right, dtype, cpu)
    data, weight = (
        x.args[0] if widens(x) and (is_direct or constants.is_decoded(x)) else x for x in call.args
    )
    if data is call.args[0] and weight is call.args[1]:
        return call
    if call.op.name != "matmul":
        return Call(call.op, [data, weight], {**call.attrs, "out_dtype": dtype})
    if tensor_type(weight).ndim != 2 or weight not in constants:
        return call  # Fusion puts the casts inside it.
    return graph.nn.dense(data, graph.transpose(weight), out_dtype=dtype)


class _Offset(NamedTuple):
    """An int32 operand as `values - zero`. A zero of None is 0."""

    values: Expr
    zero: Expr | None


def _without_zero_points(call: Call, constants: Constants, cpu: Target) -> Expr | None:
    """sum((x - a) * (w - b)) is sum(x * w) - b * sum(x) - a * sum(w - b)."""
    shape, is_convolution = tensor_type(call.args[1]).shape, call.op.name in CONVOLUTIONS
    if any(tensor_type(x).dtype not in ("int32", *BYTES) for x in call.args):
        return None
    if tensor_type(call).dtype != "int32":
        return None
    call = Call(call.op, [_as_int32(arg) for arg in call.args], call.attrs)
    if (axes := product_axes(call)) is None or any(shape[axis] is ANY for axis in axes.summed):
        return None
    data = _offset(call.args[0], tuple(range(len(shape))) if is_convolution else (-1,))
    if data is None or (weight := _offset(call.args[1], axes.summed)) is None:
        return None
    if weight.values in constants:
        weight = _recoded(weight, "int8")
        own = tensor_type(data.values).dtype
        data = _recoded(data, best_bytes(own, as_factor(weight.values), cpu))
    if weight.zero is not None and not same_size(call.attrs.get("groups", 1), 1):
        weight = _Offset(call.args[1], None)  # Each group would need sums of its own.
    attrs = dict(call.attrs)
    if is_convolution and data.zero is not None:
        if (padded := _padded(call, data.values, data.zero)) is None:
            return None
        data, attrs["padding"] = _Offset(padded, data.zero), 0

    def product(values: Expr, **changes: None) -> Expr:
        operands = [_as_int32(data.values), _as_int32(values)]
        return _without_casts(Call(call.op, operands, attrs | changes), constants, cpu)

    total = product(weight.values)
    sums = _as_int32(graph.sum(weight.values, axes.summed, keepdims=True))
    if weight.zero is not None:
        ones = graph.ones([n if at in axes.summed else 1 for at, n in enumerate(shape)], "int8")
        data_sums = product(ones, **dict.fromkeys(attrs.keys() & {"units", "channels"}))
        total = total - data_sums * _beside_result(weight.zero, call, axes)
        sums = _as_int32(sums - _as_int32(weight.zero) * math.prod(shape[n] for n in axes.summed))
    return total if data.zero is None else total - data.zero * _beside_result(sums, call, axes)


def _as_int32(value: Expr) -> Expr:
    return value if tensor_type(value).dtype == "int32" else graph.cast(value, "int32")


def _beside_result(value: Expr, call: Call, axes: Axes) -> Expr:
    """What broadcasts against the weight, and is one along its summed axes, for the result."""
    return value if call.op.name == "matmul" else axes.per_channel(value)


def _offset(operand: Expr, summed: tuple[int, ...]) -> _Offset | None:
    """None unless the values are bytes, and the zero point is one along the `summed` axes."""
    type = tensor_type(operand)
    is_offset = is_op_call(operand, "subtract") and len(operand.args) == 2
    wide, zero = operand.children if is_offset else (operand, None)
    if not widens(wide) or type_of(wide) != type or tensor_type(wide.args[0]).dtype not in BYTES:
        return None
    if zero is None:
        return _Offset(wide.args[0], None)
    shape = (1,) * (type.ndim - tensor_type(zero).ndim) + tensor_type(zero).shape
    if not all(same_size(shape[axis], 1) for axis in summed):
        return None
    known = known_value(zero)
    return _Offset(wide.args[0], zero if known is None else _unless_zero(known.astype("int32")))


def _unless_zero(array: np.ndarray) -> Expr | None:
    return const(array) if array.any() else None


def _recoded(operand: _Offset, dtype: str) -> _Offset:
    """The same numbers from the other kind of byte, whose values and zero differ by 128."""
    values, zero = operand
    if (own := tensor_type(values).dtype) == dtype:
        return operand

    def moved(value: Expr) -> Expr:
        return graph.cast(value ^ const(128 if own == "uint8" else -128, own), dtype)

    if (known := np.array(0, "int32") if zero is None else known_value(zero)) is not None:
        shift = dtypes.limits(dtype)[0] - dtypes.limits(own)[0]
        return _Offset(moved(values), _unless_zero(np.asarray(known + shift)))
    assert zero is not None
    return _Offset(moved(values), moved(zero)) if tensor_type(zero).dtype == own else operand


def _padded(call: Call, values: Expr, zero: Expr) -> Expr | None:
    """A convolution's data, padded with its zero point. None if its dtype may not hold that."""
    (source, kernel), _ = declared_layouts(call)
    sizes = dict(zip(kernel.axes, tensor_type(call.args[1]).shape, strict=True))
    window = {axis: sizes[axis] for axis in spatial_axes(len(sizes) - 2)}
    with requirements():  # The convolution states them again.
        found = windows(window, *(call.attrs[name] for name in ("strides", "padding", "dilation")))
    widths = [(found[a].before, found[a].after) if a in found else (0, 0) for a in source.axes]
    if all(same_size(side, 0) for width in widths for side in width):
        return values
    dtype = tensor_type(values).dtype
    if (known := known_value(zero)) is None:
        fits, fill = tensor_type(zero).dtype == dtype, graph.reshape(zero, ())
    else:
        fits, fill = known.astype(dtype).item() == known.item(), known.item()
    return graph.nn.pad(values, widths, fill) if fits else None
