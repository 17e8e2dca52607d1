"""Small models, written in ONNX's text form, and ONNX Runtime as their oracle."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from tedsl import graph  # noqa: E402
from tedsl.frontend.onnx import backend  # noqa: E402
from tests.frontend.onnx.node_tests import assert_same  # noqa: E402


def model(text, opset=18, **weights):
    """`text` is a graph from its signature on, and then any functions."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "custom": 1, "com.microsoft": 1]>'
    parsed = onnx.parser.parse_model(f"{header} g {text}")
    for name, array in weights.items():
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return parsed


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def operators(mod):
    calls = [node for node in graph.post_order(mod["main"]) if isinstance(node, graph.Call)]
    return [call.op.name for call in calls if isinstance(call.op, graph.Op)]


def run_onnx_runtime(source, inputs):
    runtime = pytest.importorskip("onnxruntime")
    return runtime.InferenceSession(source.SerializeToString()).run(None, inputs)


def assert_matches_onnx_runtime(source, *runs, tolerance=1e-5):
    """The model is compiled once. Each run is a dict of inputs."""
    runtime = pytest.importorskip("onnxruntime")
    is_proto = isinstance(source, onnx.ModelProto)
    session = runtime.InferenceSession(source.SerializeToString() if is_proto else source)
    prepared = backend.prepare(source)
    for inputs in runs:
        assert_same(list(prepared.run(inputs)), session.run(None, inputs), tolerance, tolerance)
