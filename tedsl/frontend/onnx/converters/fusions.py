"""What ONNX Runtime's optimiser fuses, which it does before it quantises. Each is taken apart."""

from collections.abc import Callable, Sequence
from typing import Any

from tedsl import graph
from tedsl.frontend.onnx.converters import layers, maths, windows
from tedsl.frontend.onnx.values import axis_of, rank_of
from tedsl.graph.errors import GraphError, UnsupportedError
from tedsl.graph.ir.expr import Expr

_ACTIVATIONS = ("Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh")


def _plus(x: Expr, bias: Expr | None) -> Expr:
    return x if bias is None else x + bias


def _normalized(x: Expr, axis: int, epsilon: float) -> tuple[Expr, Expr]:
    """`x` over its root mean square from `axis` on, and the factor that this takes."""
    axes = list(range(axis_of(x, axis), rank_of(x)))
    factor = graph.rsqrt(graph.mean(x * x, axes, keepdims=True) + epsilon)
    return x * factor, factor


def _simplified_norm(
    x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Expr]:
    y, factor = _normalized(x, axis, epsilon)
    return [y * scale, factor]


def _skip_norm(
    x: Expr,
    skip: Expr,
    scale: Expr,
    shift: Expr | None = None,
    bias: Expr | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Expr]:
    total = _plus(x + skip, bias)
    mean = graph.mean(total, -1, keepdims=True)
    y = graph.nn.layer_norm(
        total, scale, scale if shift is None else shift, -1, epsilon, center=shift is not None
    )
    return [y, mean, _normalized(total - mean, -1, epsilon)[1], total]


def _skip_simplified_norm(
    x: Expr, skip: Expr, scale: Expr, bias: Expr | None = None, *, epsilon: float = 1e-12
) -> list[Expr]:
    total = _plus(x + skip, bias)
    y, factor = _normalized(total, -1, epsilon)
    return [y * scale, graph.zeros_like(factor), factor, total]


def _matmul(
    a: Expr,
    b: Expr,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    def arranged(x: Expr, turns: int, first_is_rows: int) -> Expr:
        order = list(range(rank_of(x)))
        order = [*order[1:-1], 0, order[-1]] if first_is_rows else order
        order = [*order[:-2], *order[-2:][::-1]] if turns else order
        return x if order == sorted(order) else graph.transpose(x, order)

    y = graph.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return y if alpha == 1 else y * alpha


def _activated(x: Expr, name: str, parameters: Sequence[float]) -> Expr:
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the fused activation {name}")
    count = {"Clip": 2, "HardSigmoid": 2, "LeakyRelu": 1}.get(name, 0)
    if len(parameters) < count:
        raise GraphError(f"its activation {name} needs {count} parameters")
    if name == "HardSigmoid":
        return maths.TABLE[name](x, alpha=parameters[0], beta=parameters[1])
    return maths.TABLE[name](x, *parameters[:count])


def _conv(
    x: Expr,
    w: Expr,
    bias: Expr | None = None,
    other: Expr | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: windows.AutoPad = "NOTSET",
    dilations: windows.Ints = None,
    group: int = 1,
    kernel_shape: windows.Ints = None,
    pads: windows.Ints = None,
    strides: windows.Ints = None,
) -> Expr:
    window = {
        "dilations": dilations,
        "kernel_shape": kernel_shape,
        "pads": pads,
        "strides": strides,
    }
    y = _plus(windows.conv(x, w, bias, auto_pad=auto_pad, group=group, **window), other)
    return _activated(y, activation, activation_params) if activation else y


def _gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    y = layers.TABLE["Gemm"](a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(
        y, activation, [p for p in (activation_alpha, activation_beta) if p is not None]
    )


TABLE: dict[str, Callable[..., Any]] = {
    "SimplifiedLayerNormalization": _simplified_norm,  # It is filed among the standard's operators.
    "com.microsoft.BiasGelu": lambda x, bias: graph.nn.gelu(x + bias),
    "com.microsoft.FastGelu": lambda x, bias=None: graph.nn.gelu(_plus(x, bias), "tanh"),
    "com.microsoft.FusedConv": _conv,
    "com.microsoft.FusedGemm": _gemm,
    "com.microsoft.FusedMatMul": _matmul,
    "com.microsoft.Gelu": lambda x: graph.nn.gelu(x),
    "com.microsoft.QuickGelu": lambda x, alpha=1.702: x * graph.sigmoid(x * alpha),
    "com.microsoft.SkipLayerNormalization": _skip_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_simplified_norm,
}
