"""Gather and Scatter in their forms, and operators that select by a mask."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from tedsl import graph
from tedsl.frontend.onnx.values import cast, fixed_size, rank_of, single
from tedsl.graph.ir.expr import Expr

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]


def _coordinates_first(indices: Expr) -> Expr:
    fixed_size(indices, -1, "a number of coordinates")
    return graph.transpose(indices, [-1, *range(rank_of(indices) - 1)])


def _gather_nd(x: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    return graph.gather_nd(x, _coordinates_first(indices), batch_dims)


def _scatter_elements(*inputs: Expr, axis: int, reduction: Reduction = "none") -> Expr:
    return graph.scatter(*inputs, axis, reduction.replace("none", "update"))


def _scatter_nd(x: Expr, indices: Expr, updates: Expr, *, reduction: Reduction = "none") -> Expr:
    mode = reduction.replace("none", "update")
    return graph.scatter_nd(x, _coordinates_first(indices), updates, mode)


def _tensor_scatter(
    cache: Expr, update: Expr, starts: Any = None, *, axis: int, mode: Literal["linear", "circular"]
) -> Expr:
    return graph.scatter_slices(cache, update, starts, axis, mode == "circular")


def _compress(x: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    return graph.take(x, graph.squeeze(graph.argwhere(condition), 1), axis)


def _non_zero(x: Expr) -> Expr:
    if rank_of(x):
        return graph.transpose(graph.argwhere(x))
    return graph.zeros([0, cast(cast(x, "bool"), "int64")], "int64")


def _one_hot(indices: Expr, depth: Expr, values: Expr, *, axis: int) -> Expr:
    indices, size = cast(indices, "int64"), single(cast(depth, "int64"))
    hot = graph.where(indices < 0, indices + size, indices)
    return graph.one_hot(hot, graph.take(values, 1), graph.take(values, 0), size, axis)


def _reverse_sequence(
    x: Expr, lengths: Expr, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]
) -> Expr:
    return graph.reverse_sequence(x, lengths, time_axis, batch_axis)


TABLE: dict[str, Callable[..., Any]] = {
    "Compress": _compress,
    "Gather": lambda x, indices, axis: graph.take(x, indices, axis),
    "GatherElements": lambda x, indices, axis: graph.gather(x, axis, indices),
    "GatherND": _gather_nd,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
}
