"""What release 0.1 stored of imported models names operators that topi has since replaced."""

import pickle
import re
from pathlib import Path

import pytest

from tedsl import graph
from tedsl.graph.ops.retired import ONNX_OPERATORS
from tests.frontend.onnx.helpers import assert_same, model, run_onnx_runtime
from tests.frontend.onnx.retired_models import MODELS

SAMPLES = Path(__file__).with_name("samples")


def assert_runs_as_its_model(mod, name):
    text, weights, inputs = MODELS[name]
    results = graph.build(mod)(inputs)
    results = list(results) if isinstance(results, tuple) else [results]
    opset = 21 if "RoiAlign" in text else 24  # ONNX Runtime lacks its later version.
    assert_same(results, run_onnx_runtime(model(text, opset, **weights), inputs), 1e-5, 1e-5)


def test_the_samples_cover_every_retired_operator():
    texts = "".join(path.read_text() for path in SAMPLES.glob("*.tedsl"))
    assert set(re.findall(r"onnx\.(\w+)", texts)) == set(ONNX_OPERATORS)
    assert len(ONNX_OPERATORS) == 35


@pytest.mark.parametrize("name", MODELS)
def test_stored_text_gives_the_results_of_its_model(name):
    text = (SAMPLES / f"{name.replace(' ', '_')}_v1.tedsl").read_text()
    assert_runs_as_its_model(graph.parse(text), name)


def test_a_stored_pickle_opens():
    mod, operator = pickle.loads((SAMPLES / "shapes_v1.pickle").read_bytes())
    assert operator is graph.get_op("onnx.slice")
    assert_runs_as_its_model(mod, "shapes")
