"""If, Loop and Scan. A loop is a function that calls itself last."""

from collections.abc import Callable, Sequence
from typing import Any

from tedsl import graph
from tedsl.errors import ArgumentError
from tedsl.frontend.onnx.branches import Either, chosen, settled
from tedsl.frontend.onnx.lists import choose, merged, repeated, retyped
from tedsl.frontend.onnx.values import axis_of, numbers, scalar, shape_of, sizes_of
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.expr import Expr
from tedsl.graph.ir.types import ANY, TensorType
from topi.shapes import normalize_axis


def _if(condition: Expr, *, then_branch: Any, else_branch: Any, scope: Any) -> list[Any]:
    if (truth := numbers(condition)) in ([True], [False]):
        return scope.run(then_branch if truth == [True] else else_branch, [])
    return chosen(scope.prelude, scalar(condition), *scope.run_each([then_branch, else_branch]))


def _stacked(p: Any, items: Expr, item: TensorType, count: Any = ANY) -> Expr:
    """The results of all steps on a new first axis. With no step, a size that is unknown is 0."""
    whole = TensorType((ANY, *item.shape), item.dtype)
    empty = graph.zeros([0 if size is ANY else size for size in whole.shape], item.dtype)
    result = choose(items, p.Nil, retyped(empty, whole), retyped(merged(p, items, 0, True), whole))
    return retyped(result, TensorType((count, *item.shape), item.dtype))


def _run_step(scope: Any, body: Any, count: Expr, inputs: list[Any], least: int) -> list[Any]:
    outputs = scope.in_step(count).run(body, inputs, least)
    return [settled(scope.prelude, x) if isinstance(x, Either) else x for x in outputs]


def _loop(
    trips: Any = None, condition: Any = None, *first: Any, body: Any, scope: Any
) -> list[Expr]:
    if trips is None and condition is None:
        raise UnsupportedError("a Loop with neither a trip count nor a condition, which never ends")

    def step(count: Expr, going: Expr, carried: list[Any]) -> tuple[Any, ...]:
        outputs = _run_step(scope, body, count, [count, going, *carried], 1 + len(first))
        return outputs[0], outputs[1 : 1 + len(first)], outputs[1 + len(first) :]

    limits = [None if x is None else scalar(x) for x in (trips, condition)]
    last, results = repeated(scope.prelude, limits[0], limits[1], first, step)
    return [*last, *(_stacked(scope.prelude, *result) for result in results)]


def _scan(
    *inputs: Expr,
    body: Any,
    num_scan_inputs: int,
    opset: int,
    scope: Any,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Expr]:
    if opset < 9:
        raise UnsupportedError("Scan before opset 9")
    if not 0 < num_scan_inputs <= len(inputs):
        raise ArgumentError(
            f"num_scan_inputs is {num_scan_inputs}, but it has {len(inputs)} inputs"
        )
    first, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes = [axis_of(x, _entry(scan_input_axes, n)) for n, x in enumerate(scanned)]

    def step(count: Expr, going: Expr, carried: list[Any]) -> tuple[Any, ...]:
        rows = [
            graph.take(x, -1 - count if _entry(scan_input_directions, n) else count, axes[n])
            for n, x in enumerate(scanned)
        ]
        outputs = _run_step(scope, body, count, [*carried, *rows], len(first))
        return going, outputs[: len(first)], outputs[len(first) :]

    outputs, results = repeated(scope.prelude, sizes_of(scanned[0])[axes[0]], None, first, step)
    for n, (items, item) in enumerate(results):
        y = _stacked(scope.prelude, items, item, shape_of(scanned[0])[axes[0]])
        y = graph.flip(y, 0) if _entry(scan_output_directions, n) else y
        order = list(range(1, item.ndim + 1))
        order.insert(axis := normalize_axis(_entry(scan_output_axes, n), item.ndim + 1), 0)
        outputs.append(graph.transpose(y, order) if axis else y)
    return outputs


def _entry(attribute: Sequence[int], n: int) -> int:
    return attribute[n] if n < len(attribute) else 0


TABLE: dict[str, Callable[..., Any]] = {"If": _if, "Loop": _loop, "Scan": _scan}
