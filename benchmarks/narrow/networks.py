"""Whole quantised models, and one step of a language model, beside ONNX Runtime."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.narrow import quantized, smollm
from benchmarks.peers import onnx_session
from benchmarks.races import Function, Race, Races
from tedsl import graph
from tests.programs import models

Inputs = Mapping[str, np.ndarray]


def _built(path: Path, inputs: Inputs, is_static: bool) -> Function:
    shapes = {name: array.shape for name, array in inputs.items() if is_static}
    run = graph.build(graph.from_onnx(path, shapes))
    with tempfile.TemporaryDirectory() as folder:
        run.save(saved := Path(folder, "model.tedsl"))
        ours, theirs = saved.stat().st_size, path.stat().st_size
    print(f"  {path.name}: {theirs / 1e6:.1f} MB, and saved {ours / theirs:.2f} times that")
    return lambda: run(inputs)


def _in_onnx_runtime(path: Path, inputs: Inputs) -> Function:
    session = onnx_session(path, 1)
    return lambda: session.run(None, inputs)


def _beside_onnx_runtime(
    path: Path, inputs: Inputs, is_static: bool, tolerance: float | None = None
) -> Race:
    peers = {"ONNX Runtime": _in_onnx_runtime(path, inputs)}
    return Race(_built(path, inputs, is_static), [], peers, tolerance=tolerance, is_built=True)


def minilm() -> Race:
    """ONNX Runtime's rewrites change this model's results, so the oracle is it without them.

    A value that rounds to the other step in one layer still moves all that follows a little.
    """
    path, inputs, plain = quantized.minilm(), models.minilm_inputs(), onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    race = _beside_onnx_runtime(path, inputs, True, 0.25)
    race.oracle = lambda: onnxruntime.InferenceSession(path, plain).run(None, inputs)
    return race


def resnet50() -> Race:
    path = quantized.with_qdq_nodes(models.resnet50())
    return _beside_onnx_runtime(path, models.image_inputs(), True, 0.05)


def decoding() -> Race:
    """One token after 1,024. The model is built for any lengths."""
    return _beside_onnx_runtime(smollm.decoder(), smollm.inputs(), False)


def decoding_in_4_bits() -> Race:
    path, inputs = quantized.with_4_bit_weights(smollm.decoder()), smollm.inputs()
    expected = _in_onnx_runtime(path, inputs)()
    peers = {"tedsl, float32": _built(smollm.decoder(), inputs, False)}
    ours = _built(path, inputs, False)
    return Race(ours, [], peers, oracle=lambda: expected, is_built=True, in_mean=False)


NETWORKS: Races = {
    "MiniLM, int8": minilm,
    "ResNet-50, QDQ": resnet50,
    "SmolLM2, float32": decoding,
    "SmolLM2, 4 bits": decoding_in_4_bits,
}
