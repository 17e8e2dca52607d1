"""`tvm.relay.testing`: helpers for passes, and networks with random weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tedsl import graph
from tedsl.compat import nd
from tedsl.compat.ir import IRModule
from tedsl.compat.relay_ops import translated
from tedsl.compat.transform import Pass
from tedsl.errors import ArgumentError
from tedsl.graph import nn

Workload = tuple[IRModule, dict[str, nd.NDArray]]
_UNITS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}


def _typed(program: graph.Module | graph.Expr) -> IRModule:
    return IRModule.of(graph.passes.infer_type(translated(program)))


def run_opt_pass(expr: graph.Expr, opt_pass: Pass) -> Any:
    main = _typed(opt_pass(_typed(expr)))["main"]
    return main if isinstance(expr, graph.Function) else main.body


def run_infer_type(expr: graph.Expr) -> Any:
    return run_opt_pass(expr, lambda mod: mod)


def rand(dtype: str, *shape: int) -> nd.NDArray:
    return nd.array(np.random.rand(*shape).astype(dtype))


def create_workload(net: graph.Expr, *, seed: int = 0) -> Workload:
    """A module, and a value for each parameter but `data`. Weights are Xavier's."""
    mod, rng, params = _typed(net), np.random.default_rng(seed), {}
    for param in (param for param in mod["main"].params if param.name != "data"):
        shape, dtype = param.type_annotation.shape, param.type_annotation.dtype
        if param.name.endswith("weight"):
            limit = np.sqrt(6 / ((shape[0] + shape[1]) * np.prod(shape[2:])))
            values = rng.uniform(-limit, limit, shape)
        else:
            values = np.full(shape, param.name.endswith(("gamma", "var")))
        params[param.name] = nd.array(values.astype(dtype))
    return mod, params


def _dense(x: graph.Expr, units: int, name: str) -> graph.Expr:
    product = nn.dense(x, graph.var(f"{name}_weight"), units)
    return nn.bias_add(product, graph.var(f"{name}_bias"), -1)


def _conv(x: graph.Expr, channels: int, size: int, stride: int, name: str) -> graph.Expr:
    weight = graph.var(f"{name}_weight")
    return nn.conv2d(x, weight, stride, size // 2, channels=channels, kernel_size=(size, size))


def _activated(x: graph.Expr, name: str) -> graph.Expr:
    parts = (graph.var(f"{name}_{part}") for part in ("gamma", "beta", "moving_mean", "moving_var"))
    return nn.relu(nn.batch_norm(x, *parts, epsilon=2e-5)[0])


def mlp_workload(
    batch_size: int,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> Workload:
    x = nn.batch_flatten(graph.var("data", (batch_size, *image_shape), dtype))
    x = nn.relu(_dense(nn.relu(_dense(x, 128, "fc1")), 64, "fc2"))
    return create_workload(nn.softmax(_dense(x, num_classes, "fc3")))


def resnet_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    """A ResNet whose units normalise and activate before they convolve."""
    if num_layers not in _UNITS:
        raise ArgumentError(f"num_layers must be one of {list(_UNITS)}, but got {num_layers}")
    x: graph.Expr = graph.var("data", (batch_size, *image_shape), dtype)
    x = nn.max_pool2d(_activated(_conv(x, 64, 7, 2, "conv0"), "bn0"), (3, 3), (2, 2), (1, 1))
    for stage, units in enumerate(_UNITS[num_layers]):
        width = 64 << stage
        layers = [(width, 3)] * 2 if num_layers < 50 else [(width, 1), (width, 3), (4 * width, 1)]
        for unit in range(units):
            name, stride = f"stage{stage + 1}_unit{unit + 1}", 2 if stage and not unit else 1
            y = _activated(x, f"{name}_bn1")
            x = x if unit else _conv(y, layers[-1][0], 1, stride, f"{name}_sc")
            y = _conv(y, *layers[0], stride, f"{name}_conv1")
            for n, layer in enumerate(layers[1:], 2):
                y = _conv(_activated(y, f"{name}_bn{n}"), *layer, 1, f"{name}_conv{n}")
            x = x + y
    x = nn.batch_flatten(nn.global_avg_pool2d(_activated(x, "bn1")))
    return create_workload(nn.softmax(_dense(x, num_classes, "fc1")))
