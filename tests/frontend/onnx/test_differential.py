"""Random nodes against ONNX Runtime. `python -m tests.frontend.onnx.differential` runs more."""

import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from tests.frontend.onnx.differential import DRAWS, check


@pytest.mark.parametrize("name", sorted(DRAWS)[::7])
def test_a_random_node_gives_onnx_runtimes_result(name):
    check(name, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(DRAWS))
def test_many_random_nodes_give_onnx_runtimes_results(name):
    for seed in range(6):
        check(name, seed)
