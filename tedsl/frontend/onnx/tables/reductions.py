"""Reductions, running totals and rankings."""

from collections.abc import Callable
from typing import Any

from tedsl import graph
from tedsl.frontend.onnx.values import (
    axis_of,
    cast,
    dtype_of,
    dynamic,
    numbers,
    own,
    rank_of,
    scalar,
    single,
    sizes_of,
    widened,
)
from tedsl.graph.ir.expr import Expr
from tedsl.ir import dtypes


def _reduction(function: Callable[[Expr, Any, bool], Expr]) -> Callable[..., Expr]:
    def converter(
        x: Expr, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Expr:
        chosen = [] if axes is None else numbers(axes)
        if chosen is not None:
            chosen = chosen or ([] if noop_with_empty_axes else list(range(rank_of(x))))
            chosen = sorted({axis_of(x, axis) for axis in chosen})
            return cast(function(x, chosen, bool(keepdims)), dtype_of(x))
        dynamic(axes)
        pairs = own("pair_axes")(x, axes)
        result = cast(function(pairs, list(range(1, rank_of(pairs), 2)), False), dtype_of(x))
        return result if keepdims else own("squeeze")(result, axes)

    return converter


def _as_float(x: Expr) -> Expr:
    return widened(x) if dtypes.is_float(dtype_of(x)) else cast(x, "float64")


def _sum_of_squares(x: Expr, axes: Any, keepdims: bool) -> Expr:
    wide = widened(x)
    return graph.sum(wide * wide, axes, keepdims)


def _log_sum_exp(x: Expr, axes: Any, keepdims: bool) -> Expr:
    x = _as_float(x)
    top = own("extreme")(x, axes, True, largest=True)
    top = graph.where(graph.isfinite(top), top, 0)
    result = graph.log(graph.sum(graph.exp(x - top), axes, True)) + top
    return result if keepdims else graph.squeeze(result, axes)


def _extreme(largest: bool) -> Callable[..., Expr]:
    def function(x: Expr, axes: Any, keepdims: bool) -> Expr:
        sizes = sizes_of(x)
        if all(isinstance(sizes[axis], int) and sizes[axis] for axis in axes):
            return (graph.max if largest else graph.min)(x, axes, keepdims)
        return own("extreme")(x, axes, keepdims, largest)

    return _reduction(function)


def _position(name: str) -> Callable[..., Expr]:
    def converter(x: Expr, *, axis: int, keepdims: int, select_last_index: int = 0) -> Expr:
        find, axis = graph.get_op(name), axis_of(x, axis)
        if not select_last_index:
            return find(x, axis, bool(keepdims))
        return -find(graph.flip(x, axis), axis, bool(keepdims)) + (sizes_of(x)[axis] - 1)

    return converter


def _running(name: str, identity: int) -> Callable[..., Expr]:
    def along(x: Expr, axis: int, exclusive: int, reverse: int) -> Expr:
        x = graph.flip(x, axis) if reverse else x
        if exclusive:
            pads = [int(n == axis) for n in range(rank_of(x))]
            x = own("pad")(x, pads + [-n for n in pads], identity)
        x = graph.get_op(name)(x, axis, dtype_of(x))
        return graph.flip(x, axis) if reverse else x

    def converter(x: Expr, axis: Expr, *, exclusive: int, reverse: int) -> Expr:
        if isinstance(chosen := single(axis), int):
            return along(x, axis_of(x, chosen), exclusive, reverse)
        return graph.reshape_like(along(own("around")(x, scalar(axis)), 1, exclusive, reverse), x)

    return converter


def _top_k(x: Expr, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Expr]:
    return list(graph.topk(x, k if isinstance(k, int) else single(k), axis, bool(largest)))


TABLE: dict[str, Callable[..., Any]] = {
    "ArgMax": _position("argmax"),
    "ArgMin": _position("argmin"),
    "CumProd": _running("cumprod", 1),
    "CumSum": _running("cumsum", 0),
    "ReduceL1": _reduction(lambda x, *how: graph.sum(abs(x), *how)),
    "ReduceL2": _reduction(lambda x, *how: graph.sqrt(_sum_of_squares(_as_float(x), *how))),
    "ReduceLogSum": _reduction(lambda x, *how: graph.log(graph.sum(_as_float(x), *how))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMax": _extreme(largest=True),
    "ReduceMean": _reduction(graph.mean),
    "ReduceMin": _extreme(largest=False),
    "ReduceProd": _reduction(graph.prod),
    "ReduceSum": _reduction(graph.sum),
    "ReduceSumSquare": _reduction(_sum_of_squares),
    "TopK": _top_k,
}
