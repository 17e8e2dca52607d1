"""What `benchmarks.compile_time` builds. Each row gives something with `build` and `check`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import topi
from tedsl import graph
from tests.programs import models
from tests.scaling import families
from tests.scaling.families import Case, random


@dataclass
class Model:
    """An ONNX file, checked against ONNX Runtime."""

    path: Path
    inputs: dict[str, np.ndarray]
    symbolic: bool = False

    def build(self) -> Any:
        shapes = None if self.symbolic else {name: x.shape for name, x in self.inputs.items()}
        return graph.build(graph.from_onnx(str(self.path), shapes=shapes))

    def check(self, run: Any) -> None:
        import onnxruntime

        expected = onnxruntime.InferenceSession(self.path).run(None, self.inputs)[0]
        found = result[0] if isinstance(result := run(self.inputs), tuple) else result
        np.testing.assert_allclose(found, expected, atol=5e-3 * np.abs(expected).max())


def _saved(name: str, model: onnx.ModelProto) -> Path:
    models.FOLDER.mkdir(exist_ok=True)
    onnx.save(model, path := models.FOLDER / f"{name}.onnx")
    return path


class _Graph:
    """Writes an ONNX model node by node. Arrays among the operands become initializers."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.weights.append(numpy_helper.from_array(operand, f"w{len(self.weights)}"))
            names.append(operand if isinstance(operand, str) else self.weights[-1].name)
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def save(self, name: str, **shapes: Sequence[int | str]) -> Path:
        inputs = [helper.make_tensor_value_info(n, 1, shape) for n, shape in shapes.items()]
        output = helper.make_empty_tensor_value_info(self.nodes[-1].output[0])
        body = helper.make_graph(self.nodes, name, inputs, [output], self.weights)
        opsets = [helper.make_opsetid("", 17)]
        return _saved(name, helper.make_model(body, opset_imports=opsets, ir_version=8))


def _weight(*shape: int) -> np.ndarray:
    return (random(*shape) - 0.5) * float(np.sqrt(24 / np.prod(shape[1:])))


def unet() -> Model:
    """Four levels, of symbolic height and width."""
    node = _Graph()

    def block(x: str, inputs: int, outputs: int) -> str:
        for channels in inputs, outputs:
            weights = _weight(outputs, channels, 3, 3), random(outputs)
            x = node("Relu", node("Conv", x, *weights, pads=[1] * 4))
        return x

    skips, x, width = [], block("image", 3, 32), 32
    for _ in range(4):
        skips.append(x)
        x = block(
            node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), width, width := 2 * width
        )
    for skip in reversed(skips):
        x = node("ConvTranspose", x, _weight(width, width // 2, 2, 2), strides=[2, 2])
        x = block(node("Concat", x, skip, axis=1), width, width := width // 2)
    node("Sigmoid", node("Conv", x, _weight(1, width, 1, 1) / 50))
    path = node.save("unet-symbolic", image=[1, 3, "height", "width"])
    return Model(path, models.image_inputs(side=64), symbolic=True)


def suppression() -> Model:
    node = _Graph()
    node("NonMaxSuppression", "boxes", "scores", np.array([100]), *np.float32([[0.5], [0.9995]]))
    inputs = {"boxes": 50 * random(1, 8400, 4), "scores": random(1, 80, 8400)}
    return Model(node.save("suppression", **{n: x.shape for n, x in inputs.items()}), inputs)


def dilated() -> Model:
    node = _Graph()
    node("Conv", "x", _weight(128, 128, 7), random(128), dilations=[3], pads=[9, 9])
    return Model(node.save("dilated", x=[1, 128, "length"]), {"x": random(1, 128, 99)}, True)


def piper() -> Model:
    """A speech synthesiser (63 MB, downloaded once), with its random numbers taken out."""
    from huggingface_hub import hf_hub_download

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model = onnx.load(hf_hub_download("rhasspy/piper-voices", name))
    for node in model.graph.node:
        if node.op_type == "RandomNormalLike":
            node.op_type = "Identity"
            node.ClearField("attribute")
    inputs = {
        "input": 1 + random(1, 21, dtype="int64"),
        "input_lengths": np.array([21]),
        "scales": np.float32([0, 1, 0]),
    }
    return Model(_saved("piper", model), inputs, symbolic=True)


def _symbolic(function: Callable[..., Any], oracle: Callable[..., Any], *arrays: Any) -> Case:
    return Case(function, list(arrays), oracle(*arrays), dynamic=True)


def _softmax(x: np.ndarray) -> np.ndarray:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def _layer_norm(x: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * scale + shift


def _convolution(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w)


def top() -> Case:
    return Case(lambda x: topi.topk(x, 50)[0], [x := random(50_000)], np.sort(x)[:-51:-1])


_X = random(40, 40)
ROWS: dict[str, tuple[Callable[[], Case | Model], int]] = {  # With the speed-up that is aimed at.
    "symbolic matmul": (partial(_symbolic, topi.matmul, np.matmul, _X, _X), 2),
    "symbolic softmax": (partial(_symbolic, topi.nn.softmax, _softmax, _X), 2),
    "symbolic layer norm": (partial(_symbolic, topi.nn.layer_norm, _layer_norm, _X, *_X[:2]), 2),
    "symbolic conv2d": (
        partial(_symbolic, topi.nn.conv2d, _convolution, random(1, 4, 20, 20), random(8, 4, 3, 3)),
        2,
    ),
    "symbolic conv1d": (dilated, 2),
    "12 shuffles": (partial(families.shuffles, 12), 2),
    "sort of bytes": (
        partial(
            _symbolic,
            lambda x: topi.sort(x, 0),
            partial(np.sort, axis=0),
            random(99, 7, dtype="uint8"),
        ),
        6,
    ),
    "sort of 100 by 100": (partial(families.sorted_rows, 100), 6),
    "top 50": (top, 6),
    "suppression": (suppression, 6),
    "400 slices": (partial(families.stacked_slices, 400), 6),
    "300 arrays": (partial(families.joined, 300), 6),
    "binary search": (partial(families.binary_search, 12), 6),
    "sum of 8": (partial(families.broadcast_sum, 8), 6),
    "sinkhorn": (partial(families.sinkhorn, 40), 6),
    "minilm symbolic": (lambda: Model(models.minilm(), models.minilm_inputs(), True), 2),
    "resnet50": (lambda: Model(models.resnet50(), models.image_inputs()), 2),
    "minilm": (lambda: Model(models.minilm(), models.minilm_inputs()), 2),
    "unet": (unet, 6),
    "piper": (piper, 6),
}
