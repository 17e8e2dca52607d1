"""Real networks beside ONNX Runtime. `pytest -m download tests/frontend/onnx` runs MiniLM."""

import pytest

from tests.frontend.onnx.helpers import assert_matches_onnx_runtime
from tests.programs import models

EXPORTERS = [False, pytest.param(True, marks=pytest.mark.slow)]


@pytest.mark.download
def test_minilm_compiled_once_matches_at_several_sizes_with_padding():
    runs = [models.minilm_inputs(*size) for size in [(1, 1), (1, 128), (3, 17), (2, 512)]]
    assert_matches_onnx_runtime(models.minilm(), *runs, tolerance=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", EXPORTERS)
@pytest.mark.parametrize("export", [models.resnet18, models.mobilenet])
def test_a_convolutional_network_from_pytorch_matches(export, dynamo):
    pytest.importorskip("torch")
    assert_matches_onnx_runtime(export(dynamo), models.image_inputs(), tolerance=1e-4)


@pytest.mark.parametrize("dynamo", EXPORTERS)
def test_a_causal_transformer_from_pytorch_matches_at_several_sizes(dynamo):
    pytest.importorskip("torch")
    runs = [models.token_inputs(*size) for size in [(1, 1), (3, 17), (1, 256)]]
    assert_matches_onnx_runtime(models.causal_transformer(dynamo), *runs, tolerance=1e-4)
