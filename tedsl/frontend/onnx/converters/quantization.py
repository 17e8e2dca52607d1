"""Quantised operators on integers of 2 to 16 bits. Products are summed in int32."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal

from tedsl import graph
from tedsl.errors import ArgumentError
from tedsl.frontend.onnx.converters.windows import conv
from tedsl.frontend.onnx.files import BITS, dtype_from
from tedsl.frontend.onnx.values import (
    along,
    cast,
    dtype_of,
    product,
    rank_of,
    scalar,
    shape_of,
    sizes_of,
)
from tedsl.graph.errors import GraphError, UnsupportedError
from tedsl.graph.ir.expr import Constant, Expr, adopted
from tedsl.graph.ir.types import same_size
from tedsl.graph.ops.op import Op
from tedsl.ir import dtypes


def _spread(parameter: Expr, x: Expr, axis: int) -> Expr:
    """A scale or zero point that broadcasts against `x`: for all of it, or along an axis."""
    if all(same_size(size, 1) for size in shape_of(parameter)):
        return scalar(parameter)
    return along(parameter, rank_of(x), axis) if rank_of(parameter) == 1 else parameter


def _centred(x: Expr, zero: Any, axis: int) -> Expr:
    wide = cast(x, "int32")
    return wide if zero is None else wide - _spread(zero, x, axis)


def _quantize(
    x: Expr,
    scale: Expr,
    zero: Any = None,
    *,
    scope: Any,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Expr:
    dtype = dtype_from(output_dtype) if output_dtype else ""
    bits = BITS.get(output_dtype) if output_dtype else scope.precision.bits.get(zero)
    x, scale = scope.precision.wide(x), scope.precision.wide(scale)
    if precision:
        x, scale = (cast(each, dtype_from(precision)) for each in (x, scale))
    y = graph.nn.quantize(x, scale, zero, axis, block_size, dtype, bits)
    return scope.precision.noted(y, bits)


def _dequantize(
    x: Expr,
    scale: Expr,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    dtype = dtype_from(output_dtype) if output_dtype else dtype_of(scale)
    wide = cast(scale, dtypes.promote(dtype, dtype_of(scale)))
    return cast(graph.nn.dequantize(x, wide, zero, axis, block_size), dtype)


def _matmul_integer(a: Expr, b: Expr, a_zero: Any = None, b_zero: Any = None) -> Expr:
    return graph.matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


def _rescaled(total: Expr, scales: list[Expr], zero: Expr) -> Expr:
    a, b, result = scales
    rounded = graph.round(cast(total, "float32") * (a * b / result)) + zero
    return cast(graph.clip(rounded, *dtypes.limits(dtype_of(zero))), dtype_of(zero))


def _matmul(*inputs: Expr) -> Expr:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    total = _matmul_integer(a, b, a_zero, b_zero)
    scales = [_spread(a_scale, a, -2), _spread(b_scale, b, -1), _spread(scale, total, -2)]
    return _rescaled(total, scales, _spread(zero, total, -2))


@wraps(conv, assigned=())  # It takes the attributes of Conv.
def _conv_integer(x: Expr, w: Expr, x_zero: Any = None, w_zero: Any = None, **attrs: Any) -> Expr:
    return conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), **attrs)


@wraps(conv, assigned=())
def _conv(*inputs: Any, **attrs: Any) -> Expr:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    total = conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), *bias, **attrs)
    scales = [_spread(each, total, 1) for each in (x_scale, w_scale, scale)]
    return _rescaled(total, scales, scalar(zero))


def _requantized(y: Expr, scale: Expr, zero: Any, like: Expr) -> Expr:
    return graph.nn.quantize(y, scale, zero, dtype=dtype_of(like))


def _binary(function: Op) -> Callable[..., Expr]:
    def converter(
        a: Expr,
        a_scale: Expr,
        a_zero: Any,
        b: Expr,
        b_scale: Expr,
        b_zero: Any,
        scale: Expr,
        zero: Any = None,
    ) -> Expr:
        reals = graph.nn.dequantize(a, a_scale, a_zero), graph.nn.dequantize(b, b_scale, b_zero)
        return _requantized(function(*reals), scale, zero, a)

    return converter


def _sigmoid(x: Expr, x_scale: Expr, x_zero: Any, scale: Expr, zero: Any = None) -> Expr:
    return _requantized(graph.sigmoid(graph.nn.dequantize(x, x_scale, x_zero)), scale, zero, x)


def _leaky_relu(
    x: Expr, x_scale: Expr, x_zero: Any, scale: Expr, zero: Any = None, *, alpha: float = 0.01
) -> Expr:
    y = graph.nn.leaky_relu(graph.nn.dequantize(x, x_scale, x_zero), alpha)
    return _requantized(y, scale, zero, x)


def _concat(scale: Expr, zero: Expr, *triples: Expr, axis: int) -> Expr:
    if len(triples) % 3:
        raise GraphError("each of its inputs needs a scale and a zero point")
    parts = list(map(graph.nn.dequantize, triples[::3], triples[1::3], triples[2::3]))
    return graph.nn.quantize(graph.concatenate(parts, axis), scale, zero)


def _global_average_pool(
    x: Expr, x_scale: Expr, x_zero: Expr, scale: Expr, zero: Expr, *, channels_last: int = 0
) -> Expr:
    axes = list(range(1, rank_of(x) - 1) if channels_last else range(2, rank_of(x)))
    total = graph.sum(_centred(x, x_zero, 1), axes, keepdims=True)
    count = product([sizes_of(x)[axis] for axis in axes])
    count = cast(count, "float32") if isinstance(count, Expr) else count
    return _rescaled(
        total, [scalar(x_scale), graph.const(1.0), scalar(scale) * count], scalar(zero)
    )


def _gemm(
    a: Expr,
    a_scale: Expr,
    a_zero: Any,
    b: Expr,
    b_scale: Expr,
    b_zero: Any,
    bias: Any = None,
    scale: Any = None,
    zero: Any = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    a, b = graph.transpose(a) if transA else a, graph.transpose(b) if transB else b
    total = _matmul_integer(a, b, a_zero, b_zero)
    total = total if bias is None else total + bias
    scales = [scalar(a_scale) * alpha, _spread(b_scale, b, -1)]
    if scale is None or zero is None:
        return cast(total, "float32") * (scales[0] * scales[1])
    return _rescaled(total, [*scales, scalar(scale)], scalar(zero))


def _matmul_n_bits(
    x: Expr,
    packed: Expr,
    scales: Expr,
    zeros: Any = None,
    groups: Any = None,
    bias: Any = None,
    *,
    K: int,
    N: int,
    block_size: int,
    scope: Any,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
) -> Expr:
    """`accuracy_level` only allows an implementation to round the input further."""
    if groups is not None:
        raise UnsupportedError("MatMulNBits with g_idx")
    if block_size < 1:
        raise ArgumentError(f"block_size must be at least 1, but got {block_size}")
    blocks, wide = -(-K // block_size), scope.precision.wide

    def rows(data: Expr, count: int) -> Expr:
        data = _in_rows(data, N)
        if bits == 8 or dtype_of(data) != "uint8":
            return (
                data
                if same_size(shape_of(data)[1], count)
                else graph.strided_slice(data, [0], [count], axes=[1])
            )
        return graph.nn.unpack_bits(data, bits, count)

    zero = graph.const(2 ** (bits - 1), "uint8") if zeros is None else rows(wide(zeros), blocks)
    weight = graph.nn.dequantize(rows(packed, K), wide(_in_rows(scales, N)), zero, 1, block_size)
    y = graph.nn.dense(wide(x), weight)
    return scope.precision.rounded(y if bias is None else y + wide(bias), dtype_of(x))


def _in_rows(x: Expr, count: int) -> Expr:
    """A tensor as a matrix. A constant stays one, and shares its memory."""
    if isinstance(x, Constant) and count > 0 and x.data.size % count == 0:
        return adopted(x.data.reshape(count, -1))
    return graph.reshape(x, [count, -1])


TABLE: dict[str, Callable[..., Any]] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantize,
    "MatMulInteger": _matmul_integer,
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    "QuantizeLinear": _quantize,
    # What ONNX Runtime's quantiser emits.
    "com.microsoft.DequantizeLinear": _dequantize,
    "com.microsoft.MatMulNBits": _matmul_n_bits,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearAdd": _binary(graph.add),
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearGlobalAveragePool": _global_average_pool,
    "com.microsoft.QLinearLeakyRelu": _leaky_relu,
    "com.microsoft.QLinearMul": _binary(graph.multiply),
    "com.microsoft.QLinearSigmoid": _sigmoid,
    "com.microsoft.QuantizeLinear": _quantize,
}
