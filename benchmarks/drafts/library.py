"""Drafts that call the operator library, directly or as ONNX nodes."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

import topi
from benchmarks.peers import onnx_session
from benchmarks.races import Race, floats, in_torch
from tedsl import graph

Node = tuple[str, Sequence[str], Sequence[str], Mapping[str, object]]
"""An operator, its inputs, its outputs and its attributes. Each name is one letter, or empty."""


def _model(
    nodes: Sequence[Node],
    inputs: Mapping[str, np.ndarray],
    constants: Mapping[str, np.ndarray],
    symbolic: bool = False,
) -> Race:
    """The last node gives the results."""
    from onnx import helper, numpy_helper, shape_inference

    def declared(name: str, x: np.ndarray) -> object:
        shape = [f"{name}{n}" for n in range(x.ndim)] if symbolic else x.shape
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    body = helper.make_graph(
        [helper.make_node(op, [*reads], [*writes], **attrs) for op, reads, writes, attrs in nodes],
        "draft",
        [declared(*item) for item in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in nodes[-1][2]],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    model = shape_inference.infer_shapes(model)
    session = onnx_session(model.SerializeToString(), 1)
    peers = {"ONNX Runtime": lambda *x: session.run(None, dict(zip(inputs, x, strict=True)))}
    return Race(graph.build(graph.from_onnx(model)), list(inputs.values()), peers, is_built=True)


def tile() -> Race:
    return _model([("Tile", "xr", "o", {})], {"x": floats(300, 300)}, {"r": np.array([2, 2])}, True)


def resize() -> Race:
    node = "Resize", ["x", "", "s"], "o", {"mode": "nearest"}
    scales = np.array([1, 1, 2, 2], "float32")
    return _model([node], {"x": floats(1, 32, 64, 64)}, {"s": scales}, True)


def sort() -> Race:
    return Race(topi.sort, [floats(1_000_000)], {"NumPy": np.sort})


def top_k() -> Race:
    return _model([("TopK", "xk", "vi", {})], {"x": floats(1, 50_000)}, {"k": np.array([50])})


def suppression() -> Race:
    rng = np.random.default_rng(0)
    corners = rng.random((1, 8400, 2), "float32") * 600
    boxes = np.concatenate([corners, corners + 10 + rng.random(corners.shape, "float32") * 80], 2)
    scores = rng.random((1, 80, 8400), "float32") ** 4000
    limits = {"m": np.array([100]), "u": np.float32([0.5]), "t": np.float32([0.25])}
    return _model([("NonMaxSuppression", "bsmut", "o", {})], {"b": boxes, "s": scores}, limits)


def transposed_convolution() -> Race:
    node = "ConvTranspose", "xw", "o", {"strides": [2, 2], "pads": [1] * 4}
    return _model([node], {"x": floats(1, 256, 16, 16)}, {"w": floats(256, 128, 4, 4)})


def oversized_pool() -> Race:
    window = {"kernel_shape": [1280] * 2, "strides": [1280] * 2, "ceil_mode": 1}
    nodes = [("Conv", "xw", "c", {}), ("AveragePool", "c", "o", window)]
    return _model(nodes, {"x": floats(1, 320, 7, 7)}, {"w": floats(1280, 320, 1, 1)})


def join() -> Race:
    pieces = [floats(128, 64, seed=seed) for seed in range(27)]
    return Race(
        lambda *x: topi.concatenate(x, 1), pieces, {"NumPy": lambda *x: np.concatenate(x, 1)}
    )


def _layer(race: Race, weight: np.ndarray, *ways: object) -> Race:
    """An ONNX node against PyTorch's function instead, in each of the given ways."""
    import torch

    held = torch.from_numpy(weight)
    race.peers = {f"PyTorch {n}": in_torch(way(held)) for n, way in enumerate(ways, 1)}
    return race


def pointwise_convolution() -> Race:
    from torch.nn.functional import conv2d

    weight = floats(64, 256, 1, 1)
    race = _model([("Conv", "xw", "o", {})], {"x": floats(1, 256, 56, 56)}, {"w": weight})
    return _layer(race, weight, lambda w: partial(conv2d, weight=w))


def few_rows(rows: int) -> Race:
    def product(w: object) -> object:
        return lambda x: x @ w

    weight = floats(1024, 1024)
    race = _model([("MatMul", "xw", "o", {})], {"x": floats(rows, 1024)}, {"w": weight})
    return _layer(race, weight, product, lambda w: product(w.T.contiguous().T))


RACES = {
    "tile": tile,
    "nearest resize": resize,
    "sort": sort,
    "top 50": top_k,
    "nms": suppression,
    "transposed convolution": transposed_convolution,
    "oversized pool": oversized_pool,
    "join": join,
    "conv 1x1": pointwise_convolution,
    "dense of 2 rows": partial(few_rows, 2),
    "dense of 8 rows": partial(few_rows, 8),
}
