"""Gather and Scatter in their forms, and operators that select by a mask."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from tedsl import graph
from tedsl.frontend.onnx.values import cast, fixed_size, own, rank_of, single
from tedsl.graph.ir.expr import Expr

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]


def _gather_nd(x: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    fixed_size(indices, -1, "a number of coordinates")
    return own("gather_nd")(x, indices, batch_dims)


def _scatter_elements(*inputs: Expr, axis: int, reduction: Reduction = "none") -> Expr:
    return own("scatter_elements")(*inputs, axis, reduction)


def _scatter_nd(x: Expr, indices: Expr, updates: Expr, *, reduction: Reduction = "none") -> Expr:
    fixed_size(indices, -1, "a number of coordinates")
    return own("scatter_nd")(x, indices, updates, reduction)


def _tensor_scatter(
    cache: Expr, update: Expr, starts: Any = None, *, axis: int, mode: Literal["linear", "circular"]
) -> Expr:
    return own("write_cache")(cache, update, starts, axis, mode == "circular")


def _compress(x: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    return graph.take(x, graph.squeeze(graph.argwhere(condition), 1), axis)


def _non_zero(x: Expr) -> Expr:
    if rank_of(x):
        return graph.transpose(graph.argwhere(x))
    return graph.zeros([0, cast(cast(x, "bool"), "int64")], "int64")


def _one_hot(indices: Expr, depth: Expr, values: Expr, *, axis: int) -> Expr:
    return own("one_hot")(indices, single(cast(depth, "int64")), values, axis)


def _reverse_sequence(
    x: Expr, lengths: Expr, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]
) -> Expr:
    return own("reverse_sequence")(x, lengths, time_axis, batch_axis)


TABLE: dict[str, Callable[..., Any]] = {
    "Compress": _compress,
    "Gather": lambda x, indices, axis: graph.take(x, indices, axis),
    "GatherElements": lambda x, indices, axis: own("gather_elements")(x, indices, axis),
    "GatherND": _gather_nd,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
}
