"""Quantised operators on integers of 2 to 16 bits. Products are summed in int32."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from tedsl import graph
from tedsl.frontend.onnx.converters.windows import conv
from tedsl.frontend.onnx.files import BITS, dtype_from
from tedsl.frontend.onnx.values import (
    along,
    cast,
    dtype_of,
    rank_of,
    scalar,
    shape_of,
)
from tedsl.graph.ir.expr import Expr
from tedsl.graph.ir.types import same_size
from tedsl.ir import dtypes


def spread(parameter: Expr, x: Expr, axis: int) -> Expr:
    """A scale or zero point that broadcasts against `x`: for all of it, or along an axis."""
    if all(same_size(size, 1) for size in shape_of(parameter)):
        return scalar(parameter)
    return along(parameter, rank_of(x), axis) if rank_of(parameter) == 1 else parameter


def centred(x: Expr, zero: Expr | None, axis: int) -> Expr:
    wide = cast(x, "int32")
    return wide if zero is None else wide - spread(zero, x, axis)


def quantize(
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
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


def dequantize(
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    dtype = dtype_from(output_dtype) if output_dtype else dtype_of(scale)
    wide = cast(scale, dtypes.promote(dtype, dtype_of(scale)))
    return cast(graph.nn.dequantize(x, wide, zero, axis, block_size), dtype)


def matmul_integer(
    a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None
) -> Expr:
    return graph.matmul(centred(a, a_zero, -2), centred(b, b_zero, -1))


def rescaled(total: Expr, scales: list[Expr], zero: Expr) -> Expr:
    a, b, result = scales
    rounded = graph.round(cast(total, "float32") * (a * b / result)) + zero
    return cast(graph.clip(rounded, *dtypes.limits(dtype_of(zero))), dtype_of(zero))


def _matmul(*inputs: Expr) -> Expr:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    total = matmul_integer(a, b, a_zero, b_zero)
    scales = [spread(a_scale, a, -2), spread(b_scale, b, -1), spread(scale, total, -2)]
    return rescaled(total, scales, spread(zero, total, -2))


@wraps(conv, assigned=())  # It takes the attributes of Conv.
def _conv_integer(
    x: Expr, w: Expr, x_zero: Expr | None = None, w_zero: Expr | None = None, **attrs: Any
) -> Expr:
    return conv(centred(x, x_zero, 1), centred(w, w_zero, 0), **attrs)


@wraps(conv, assigned=())
def _conv(*inputs: Any, **attrs: Any) -> Expr:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    total = conv(centred(x, x_zero, 1), centred(w, w_zero, 0), *bias, **attrs)
    scales = [spread(each, total, 1) for each in (x_scale, w_scale, scale)]
    return rescaled(total, scales, scalar(zero))


TABLE: dict[str, Callable[..., Any]] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": dequantize,
    "MatMulInteger": matmul_integer,
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    "QuantizeLinear": quantize,
}
