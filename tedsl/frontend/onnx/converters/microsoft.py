"""What ONNX Runtime's quantiser emits, in its own domain."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Literal

from tedsl import graph
from tedsl.errors import ArgumentError
from tedsl.frontend.onnx.converters import layers, recurrent, windows
from tedsl.frontend.onnx.converters.quantization import (
    centred,
    dequantize,
    matmul_integer,
    quantize,
    rescaled,
    spread,
)
from tedsl.frontend.onnx.values import (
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


def _requantized(y: Expr, scale: Expr, zero: Expr | None, like: Expr) -> Expr:
    return graph.nn.quantize(y, scale, zero, dtype=dtype_of(like))


def _binary(function: Op) -> Callable[..., Expr]:
    def converter(
        a: Expr,
        a_scale: Expr,
        a_zero: Expr | None,
        b: Expr,
        b_scale: Expr,
        b_zero: Expr | None,
        scale: Expr,
        zero: Expr | None = None,
    ) -> Expr:
        reals = graph.nn.dequantize(a, a_scale, a_zero), graph.nn.dequantize(b, b_scale, b_zero)
        return _requantized(function(*reals), scale, zero, a)

    return converter


def _sigmoid(
    x: Expr, x_scale: Expr, x_zero: Expr | None, scale: Expr, zero: Expr | None = None
) -> Expr:
    return _requantized(graph.sigmoid(graph.nn.dequantize(x, x_scale, x_zero)), scale, zero, x)


def _leaky_relu(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None,
    scale: Expr,
    zero: Expr | None = None,
    *,
    alpha: float = 0.01,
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
    total = graph.sum(centred(x, x_zero, 1), axes, keepdims=True)
    count = product([sizes_of(x)[axis] for axis in axes])
    count = cast(count, "float32") if isinstance(count, Expr) else count
    return rescaled(total, [scalar(x_scale), graph.const(1.0), scalar(scale) * count], scalar(zero))


def _softmax(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None,
    scale: Expr,
    zero: Expr | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Expr:
    real = graph.nn.dequantize(x, x_scale, x_zero)
    return _requantized(layers.TABLE["Softmax"](real, axis=axis, opset=opset), scale, zero, x)


def _average_pool(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None,
    scale: Expr,
    zero: Expr | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: windows.AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: Literal[0] = 0,
    count_include_pad: int = 0,
    pads: windows.Ints = None,
    strides: windows.Ints = None,
) -> Expr:
    real = graph.nn.dequantize(x, x_scale, x_zero)
    window = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "pads": pads, "strides": strides}
    options = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad, "outputs": 1}
    return _requantized(windows.TABLE["AveragePool"](real, **window, **options), scale, zero, x)


def _where(condition: Expr, *inputs: Expr) -> Expr:
    if len(inputs) != 8:
        raise GraphError(f"it must have 9 inputs, but has {1 + len(inputs)}")
    x, y = graph.nn.dequantize(*inputs[:3]), graph.nn.dequantize(*inputs[3:6])
    return _requantized(graph.where(condition, x, y), inputs[6], inputs[7], inputs[0])


def _matmul_to_float(
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    total = cast(matmul_integer(a, b, a_zero, b_zero), "float32")
    y = total * (spread(a_scale, a, -2) * spread(b_scale, b, -1))
    return cast(y if bias is None else y + bias, dtype_of(a_scale))


def _dynamic_matmul(
    a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None = None, bias: Expr | None = None
) -> Expr:
    low, high = graph.min(a, initial=0.0), graph.max(a, initial=0.0)
    scale = graph.where(high > low, (high - low) / 255, 1.0)
    zero = graph.nn.quantize(-low, scale)
    return _matmul_to_float(
        graph.nn.quantize(a, scale, zero), b, scale, b_scale, zero, b_zero, bias
    )


@wraps(recurrent.TABLE["LSTM"], assigned=())  # It takes the attributes of LSTM.
def _lstm(*inputs: Any, **attrs: Any) -> list[Expr]:
    """Only the weights are quantised here. ONNX Runtime also rounds the input and the state."""
    if len(inputs) != 12:
        raise GraphError(f"it must have 12 inputs, but has {len(inputs)}")
    x, w, r, *rest = inputs[:8]

    def weight(codes: Expr, scale: Expr, zero: Expr) -> Expr:
        scale, zero = (graph.expand_dims(p, 1, 3 - rank_of(p)) for p in (scale, zero))
        return graph.transpose(cast(cast(codes, "int32") - zero, "float32") * scale, [0, 2, 1])

    weights = weight(w, *inputs[8:10]), weight(r, *inputs[10:])
    return recurrent.TABLE["LSTM"](x, *weights, *rest, **attrs)


def _gemm(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr | None,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr | None,
    bias: Expr | None = None,
    scale: Expr | None = None,
    zero: Expr | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    a, b = graph.transpose(a) if transA else a, graph.transpose(b) if transB else b
    total = matmul_integer(a, b, a_zero, b_zero)
    total = total if bias is None else total + bias
    scales = [scalar(a_scale) * alpha, spread(b_scale, b, -1)]
    if scale is None or zero is None:
        return cast(total, "float32") * (scales[0] * scales[1])
    return rescaled(total, [*scales, scalar(scale)], scalar(zero))


def _matmul_n_bits(
    x: Expr,
    packed: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    groups: Expr | None = None,
    bias: Expr | None = None,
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


def _gather_blocks(
    data: Expr,
    indices: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    *,
    scope: Any,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Expr:
    """A table of uint8 has `bits` to an entry. One of a narrower integer is unpacked already."""
    if data not in scope.precision.bits:
        if bits < 8:
            data = graph.nn.unpack_bits(data, bits)
            zeros = (
                zeros if zeros is None else graph.nn.unpack_bits(zeros, bits, shape_of(scales)[-1])
            )
        zeros = graph.const(2 ** (bits - 1), "uint8") if zeros is None else zeros
    table = graph.nn.dequantize(data, scales, zeros, quantize_axis, block_size)
    return graph.take(table, indices, gather_axis)


def _in_rows(x: Expr, count: int) -> Expr:
    """A tensor as a matrix. A constant stays one, and shares its memory."""
    if isinstance(x, Constant) and count > 0 and x.data.size % count == 0:
        return adopted(x.data.reshape(count, -1))
    return graph.reshape(x, [count, -1])


_OPERATORS: dict[str, Callable[..., Any]] = {
    "DequantizeLinear": dequantize,
    "DynamicQuantizeLSTM": _lstm,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "GatherBlockQuantized": _gather_blocks,
    "MatMulIntegerToFloat": _matmul_to_float,
    "MatMulNBits": _matmul_n_bits,
    "QGemm": _gemm,
    "QLinearAdd": _binary(graph.add),
    "QLinearAveragePool": _average_pool,
    "QLinearConcat": _concat,
    "QLinearGlobalAveragePool": _global_average_pool,
    "QLinearLeakyRelu": _leaky_relu,
    "QLinearMul": _binary(graph.multiply),
    "QLinearSigmoid": _sigmoid,
    "QLinearSoftmax": _softmax,
    "QLinearWhere": _where,
    "QuantizeLinear": quantize,
}
TABLE = {f"com.microsoft.{name}": converter for name, converter in _OPERATORS.items()}
