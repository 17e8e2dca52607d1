"""Matrix products, softmax and normalisations."""

from collections.abc import Callable
from typing import Any, Literal

from tedsl import graph
from tedsl.errors import ShapeError
from tedsl.frontend.onnx.files import dtype_from
from tedsl.frontend.onnx.values import (
    along,
    axis_of,
    cast,
    dtype_of,
    product,
    rank_of,
    shape_of,
    sizes_of,
)
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.expr import Expr
from tedsl.graph.ir.types import same_size


def _gemm(
    a: Expr, b: Expr, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Expr:
    if (rank := rank_of(a)) < 1 or rank_of(b) != 2:
        raise ShapeError(f"cannot multiply shapes {shape_of(a)} and {shape_of(b)}")
    if transA and rank > 1:
        a = graph.transpose(a, [*range(rank - 2), rank - 1, rank - 2])
    y = graph.nn.dense(a, b if transB else graph.transpose(b))
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * beta)
    return cast(y, dtype_of(a))


def _rows(function: Callable[[Expr, int], Expr]) -> Callable[..., Expr]:
    """Before opset 13, these work on all axes from `axis` on."""

    def converter(x: Expr, *, axis: int, opset: int) -> Expr:
        axis = axis_of(x, axis)
        if opset >= 13 or axis == rank_of(x) - 1:
            return function(x, axis)
        sizes = sizes_of(x)
        rows = graph.reshape(x, [*sizes[:axis], product(sizes[axis:])], allowzero=True)
        return graph.reshape_like(function(rows, axis), x)

    return converter


def _hardmax(x: Expr, axis: int) -> Expr:
    positions = along(graph.arange(sizes_of(x)[axis]), rank_of(x), axis)
    return cast(graph.equal(positions, graph.argmax(x, axis, keepdims=True)), dtype_of(x))


def _batch_norm(
    x: Expr, *vectors: Expr, epsilon: float, momentum: float, outputs: int, training_mode: int = 0
) -> list[Expr]:
    scale, bias, mean, variance = vectors
    if not training_mode:
        if outputs > 1:
            raise UnsupportedError(
                "BatchNormalization with the outputs of training before opset 14"
            )
        return [graph.nn.batch_norm(x, *vectors, min(1, rank_of(x) - 1), epsilon)[0]]
    axes = [0, *range(2, rank_of(x))]
    now = [graph.mean(x, axes), graph.variance(x, axes)]
    running = [
        cast(old * momentum + new * (1 - momentum), dtype_of(old))
        for old, new in zip((mean, variance), now, strict=True)
    ]
    return [graph.nn.batch_norm(x, scale, bias, *now, 1, epsilon)[0], *running]


def _fits(x: Expr, axis: int, *parameters: Expr) -> bool:
    """Whether the parameters have just the shape of the axes from `axis` on."""
    return all(
        rank_of(p) == rank_of(x) - axis and all(map(same_size, shape_of(p), shape_of(x)[axis:]))
        for p in parameters
    )


def _layer_norm(
    x: Expr,
    scale: Expr,
    bias: Any = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    outputs: int,
) -> list[Expr]:
    axes = list(range(axis_of(x, axis), rank_of(x)))
    mean = graph.mean(x, axes, keepdims=True)
    centred = x - mean
    factor = graph.rsqrt(graph.mean(centred * centred, axes, keepdims=True) + epsilon)
    shift = scale if bias is None else bias
    if _fits(x, axes[0], scale, shift):
        over = axes if axes[1:] else -1
        y = graph.nn.layer_norm(x, scale, shift, over, epsilon, center=bias is not None)
    else:
        y = centred * factor * scale
        y = y if bias is None else y + bias
    return [y, *(cast(each, dtype_from(stash_type)) for each in (mean, factor)[: outputs - 1])]


def _rms_norm(x: Expr, scale: Expr, *, axis: int, epsilon: float, stash_type: int) -> Expr:
    axes = list(range(axis_of(x, axis), rank_of(x)))
    factor = graph.rsqrt(graph.mean(x * x, axes, keepdims=True) + epsilon)
    return cast(x * factor * scale, dtype_of(scale))


def _instance_norm(x: Expr, scale: Expr, bias: Expr, *, epsilon: float) -> Expr:
    return _group_norm(x, scale, bias, epsilon=epsilon, num_groups=shape_of(scale)[0], opset=21)


def _group_norm(
    x: Expr, *affine: Expr, epsilon: float, num_groups: int, opset: int, stash_type: int = 1
) -> Expr:
    if opset < 21:  # The parameters were for each group, and not for each channel.
        channels = sizes_of(x)[axis_of(x, 1)]
        affine = tuple(graph.repeat(vector, channels // num_groups, 0) for vector in affine)
    return graph.nn.group_norm(x, num_groups, *affine, epsilon)


def _lp_norm(x: Expr, *, axis: int, p: Literal[1, 2]) -> Expr:
    total = graph.sum(abs(x) if p == 1 else x * x, axis, keepdims=True)
    norm = total if p == 1 else graph.sqrt(total)
    return graph.where(graph.equal(norm, 0), 0, x / norm)


def _lrn(x: Expr, *, size: int, alpha: float, beta: float, bias: float) -> Expr:
    if rank_of(x) == 4 and size % 2:
        return graph.nn.lrn(x, size, 1, bias, alpha, beta)
    sizes = sizes_of(x)
    rows = graph.reshape(x, [*sizes[:2], product(sizes[2:])], allowzero=True)
    padding = ((size - 1) // 2, size // 2)
    mean = graph.nn.avg_pool1d(rows * rows, size, 1, padding, "NWC", count_include_pad=True)
    return graph.reshape_like(rows / (bias + alpha * mean) ** beta, x)


TABLE: dict[str, Callable[..., Any]] = {
    "BatchNormalization": _batch_norm,
    "Einsum": lambda *xs, equation: graph.einsum(equation.replace(" ", ""), *xs),
    "Gemm": _gemm,
    "GroupNormalization": _group_norm,
    "Hardmax": _rows(_hardmax),
    "InstanceNormalization": _instance_norm,
    "LRN": _lrn,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _rows(graph.nn.log_softmax),
    "LpNormalization": _lp_norm,
    "MatMul": lambda a, b: graph.matmul(a, b),
    "RMSNormalization": _rms_norm,
    "Softmax": _rows(graph.nn.softmax),
}
