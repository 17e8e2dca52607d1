"""Quantised operators on 8 and 16-bit integers. Products are summed in int32."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from tedsl import graph
from tedsl.frontend.onnx.converters.windows import conv
from tedsl.frontend.onnx.files import dtype_from
from tedsl.frontend.onnx.values import along, cast, dtype_of, rank_of, scalar, shape_of, widened
from tedsl.graph.ir.expr import Expr
from tedsl.graph.ir.types import same_size
from tedsl.ir import dtypes


def _spread(parameter: Expr, x: Expr, axis: int, block_size: int = 0) -> Expr:
    """A scale or zero point that broadcasts against `x`: for all of it, an axis or each block."""
    if all(same_size(size, 1) for size in shape_of(parameter)):
        return scalar(parameter)
    if block_size:
        return graph.slice_like(graph.repeat(parameter, block_size, axis), x)
    return along(parameter, rank_of(x), axis) if rank_of(parameter) == 1 else parameter


def _centred(x: Expr, zero: Any, axis: int, block_size: int = 0) -> Expr:
    wide = cast(x, "int32")
    return wide if zero is None else wide - _spread(zero, x, axis, block_size)


def _saturated(scaled: Expr, zero: Any, dtype: str) -> Expr:
    rounded = graph.round(widened(scaled))
    return cast(
        graph.clip(rounded if zero is None else rounded + zero, *dtypes.limits(dtype)), dtype
    )


def _quantize(
    x: Expr,
    scale: Expr,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Expr:
    dtype = (
        dtype_from(output_dtype) if output_dtype else "uint8" if zero is None else dtype_of(zero)
    )
    work = dtype_from(precision) if precision else dtype_of(scale)
    scaled = cast(x, work) / cast(_spread(scale, x, axis, block_size), work)
    return _saturated(scaled, None if zero is None else _spread(zero, x, axis, block_size), dtype)


def _dequantize(
    x: Expr,
    scale: Expr,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    y = cast(_centred(x, zero, axis, block_size), "float32") * _spread(scale, x, axis, block_size)
    return cast(y, dtype_from(output_dtype) if output_dtype else dtype_of(scale))


def _matmul_integer(a: Expr, b: Expr, a_zero: Any = None, b_zero: Any = None) -> Expr:
    return graph.matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


def _rescaled(total: Expr, scales: list[Expr], zero: Expr) -> Expr:
    a, b, result = map(widened, scales)
    return _saturated(cast(total, "float32") * (a * b / result), zero, dtype_of(zero))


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


TABLE: dict[str, Callable[..., Any]] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantize,
    "MatMulInteger": _matmul_integer,
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    "QuantizeLinear": _quantize,
}
