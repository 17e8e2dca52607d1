"""Random operators. The standard fixes their distributions, and not their draws."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tedsl import graph
from tedsl.errors import ShapeError
from tedsl.frontend.onnx.files import dtype_from
from tedsl.frontend.onnx.values import cast, dtype_of, numbers, rank_of, scalar, shape_of, sizes_of
from tedsl.graph.ir.expr import Expr
from tedsl.ir import dtypes


def _seed(scope: Any, stated: float | None) -> Expr:
    """The node's own seed or one for each call, and from that another for each step of a loop."""
    own = None if stated is None else graph.const(np.float64(stated).view("uint64"))
    seed = scope.shared.next_seed() if own is None else own
    for step in scope.steps:
        seed = graph.random.bits(seed, (), "uint64") + cast(step, "uint64")
    return seed


def _layout(x: Expr | None, shape: Sequence[int], dtype: int) -> tuple[Sequence[Any], str]:
    """The shape and dtype of a draw, which may be like those of `x`."""
    if x is None:
        return shape, dtype_from(dtype)
    return sizes_of(x), dtype_from(dtype) if dtype else dtype_of(x)


def _uniform(
    x: Expr | None = None,
    *,
    low: float,
    high: float,
    scope: Any,
    shape: Sequence[int] = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Expr:
    shape, name = _layout(x, shape, dtype)
    unit = cast(graph.random.uniform(_seed(scope, seed), shape, name), dtypes.computed_in(name))
    return cast(unit if (low, high) == (0, 1) else unit * (high - low) + low, name)


def _normal(
    x: Expr | None = None,
    *,
    mean: float,
    scale: float,
    scope: Any,
    shape: Sequence[int] = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Expr:
    shape, name = _layout(x, shape, dtype)
    unit = graph.random.normal(_seed(scope, seed), shape, dtypes.computed_in(name))
    return cast(unit if (mean, scale) == (0, 1) else unit * scale + mean, name)


def _bernoulli(x: Expr, *, scope: Any, dtype: int = 0, seed: float | None = None) -> Expr:
    chance = scope.precision.wide(x)
    draw = graph.random.uniform(_seed(scope, seed), sizes_of(x), dtype_of(chance))
    return cast(draw < chance, dtype_from(dtype) if dtype else dtype_of(x))


def _multinomial(
    x: Expr, *, dtype: int, sample_size: int, scope: Any, seed: float | None = None
) -> Expr:
    if rank_of(x) != 2:
        raise ShapeError(f"its input must have rank 2, but has shape {shape_of(x)}")
    totals = graph.cumsum(graph.nn.softmax(cast(scope.precision.wide(x), "float64")), 1)
    draws = graph.random.uniform(_seed(scope, seed), [sizes_of(x)[0], sample_size, 1], "float64")
    totals = graph.expand_dims(totals, 1)
    passed = totals <= draws * graph.max(totals, 2, keepdims=True)
    return cast(graph.sum(passed, 2), dtype_from(dtype))


def _dropout(
    x: Expr,
    ratio: Expr | None = None,
    training: Expr | None = None,
    *,
    opset: int,
    scope: Any,
    seed: float | None = None,
) -> list[Expr]:
    if training is None or numbers(training) == [False] or numbers(ratio) == [0]:
        return [x, graph.ones(sizes_of(x), "bool" if opset >= 10 else dtype_of(x))]
    wide = scope.precision.wide(x)
    share = 0.5 if ratio is None else cast(scalar(ratio), dtype_of(wide))
    share = cast(graph.where(scalar(training), share, 0.0), dtype_of(wide))
    kept = graph.random.uniform(_seed(scope, seed), sizes_of(x), dtype_of(wide)) >= share
    return [scope.precision.rounded(graph.where(kept, wide / (1 - share), 0), dtype_of(x)), kept]


TABLE: dict[str, Callable[..., Any]] = {
    "Bernoulli": _bernoulli,
    "Dropout": _dropout,
    "Multinomial": _multinomial,
    "RandomNormal": _normal,
    "RandomNormalLike": _normal,
    "RandomUniform": _uniform,
    "RandomUniformLike": _uniform,
}
