"""Reductions, running totals and rankings."""

from collections.abc import Callable
from typing import Any

from tedsl import graph, te
from tedsl.frontend.onnx.values import (
    axis_of,
    cast,
    dtype_of,
    dynamic,
    numbers,
    rank_of,
    scalar,
    shape_of,
    single,
    sizes_of,
)
from tedsl.graph.ir.expr import Expr
from tedsl.graph.ops.op import Op
from tedsl.ir import dtypes
from tedsl.lang import Value


def _reduction(function: Callable[[Expr, Any, bool], Expr]) -> Callable[..., Expr]:
    def converter(
        x: Expr, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Expr:
        chosen = [] if axes is None else numbers(axes)
        if chosen is None:
            dynamic(axes)
        else:
            chosen = chosen or ([] if noop_with_empty_axes else list(range(rank_of(x))))
            axes = sorted({axis_of(x, axis) for axis in chosen})
        return cast(function(x, axes, bool(keepdims)), dtype_of(x))

    return converter


def _as_float(x: Expr) -> Expr:
    return x if dtypes.is_float(dtype_of(x)) else cast(x, "float64")


def _sum_of_squares(x: Expr, axes: Any, keepdims: bool) -> Expr:
    return graph.sum(x * x, axes, keepdims)


def _bounded(reduce: Op, identity: Callable[[str], Value]) -> Callable[..., Expr]:
    """The maximum or minimum, which of no elements is the other end of the dtype."""

    def function(x: Expr, axes: Any, keepdims: bool) -> Expr:
        if all(isinstance(size, int) and size for size in shape_of(x)):
            return reduce(x, axes, keepdims)
        return reduce(x, axes, keepdims, initial=identity(dtype_of(x)).value)

    return _reduction(function)


def _position(name: str) -> Callable[..., Expr]:
    def converter(x: Expr, *, axis: int, keepdims: int, select_last_index: int = 0) -> Expr:
        find, axis = graph.get_op(name), axis_of(x, axis)
        if not select_last_index:
            return find(x, axis, bool(keepdims))
        return -find(graph.flip(x, axis), axis, bool(keepdims)) + (sizes_of(x)[axis] - 1)

    return converter


def _running(total: Op) -> Callable[..., Expr]:
    def converter(x: Expr, axis: Expr, *, exclusive: int, reverse: int) -> Expr:
        at = chosen if isinstance(chosen := single(axis), int) else scalar(axis)
        return total(x, at, dtype_of(x), bool(exclusive), bool(reverse))

    return converter


def _top_k(x: Expr, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Expr]:
    return list(graph.topk(x, k if isinstance(k, int) else single(k), axis, bool(largest)))


TABLE: dict[str, Callable[..., Any]] = {
    "ArgMax": _position("argmax"),
    "ArgMin": _position("argmin"),
    "CumProd": _running(graph.cumprod),
    "CumSum": _running(graph.cumsum),
    "ReduceL1": _reduction(lambda x, *how: graph.sum(abs(x), *how)),
    "ReduceL2": _reduction(lambda x, *how: graph.sqrt(_sum_of_squares(_as_float(x), *how))),
    "ReduceLogSum": _reduction(lambda x, *how: graph.log(graph.sum(_as_float(x), *how))),
    "ReduceLogSumExp": _reduction(graph.logsumexp),
    "ReduceMax": _bounded(graph.max, te.min_value),
    "ReduceMean": _reduction(graph.mean),
    "ReduceMin": _bounded(graph.min, te.max_value),
    "ReduceProd": _reduction(graph.prod),
    "ReduceSum": _reduction(graph.sum),
    "ReduceSumSquare": _reduction(_sum_of_squares),
    "TopK": _top_k,
    "Unique": lambda x, sorted, axis=None: list(graph.unique(x, axis, bool(sorted))),
}
