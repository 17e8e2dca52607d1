import pytest
from numpy.testing import assert_allclose

from tedsl import graph
from tedsl.graph import passes
from tests.graph.compiling import calls, random
from tests.programs import resnet18

pytest.importorskip("torch")
ESPRESSO, CATS = 967, range(281, 286)  # Classes of ImageNet.


def test_a_small_resnet_matches_pytorch_with_only_convolutions_and_pools_as_kernels():
    weights, image = resnet18.random_weights((32, 32, 64, 64), 20), random(1, 3, 64, 64)
    model = graph.build(resnet18.resnet18(weights, image.shape))
    assert_allclose(model(image), resnet18.torch_resnet18(weights)(image), atol=1e-4)
    groups = model.run.plan["groups"]
    assert len(groups) == 20 + 2 + 1
    assert not any("layout_transform" in group or "multiply" in group for group in groups)


@pytest.mark.download
def test_pretrained_resnet_matches_pytorch_and_knows_coffee_and_a_cat():
    from skimage import data

    weights = resnet18.pretrained_weights()
    module, oracle = resnet18.resnet18(weights), resnet18.torch_resnet18(weights)
    assert len(calls(passes.optimize(module), "layout_transform")) <= 2
    model = graph.build(module)
    for photograph, classes in [(data.coffee(), [ESPRESSO]), (data.chelsea(), CATS)]:
        image = resnet18.prepared(photograph)
        assert_allclose(model(image), oracle(image), rtol=0, atol=1e-4)
        assert model(image).argmax() in classes
