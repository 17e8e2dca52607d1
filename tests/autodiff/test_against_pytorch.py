"""Gradients at ties and kinks, and of whole layers, against PyTorch's autograd."""

import numpy as np
import pytest

import tedsl
import topi
from tedsl import te
from tests.autodiff.checking import interpreter_of, normal, pullback
from tests.fuzz import gradients
from topi import nn

torch = pytest.importorskip("torch")
F = torch.nn.functional

KINKS = np.array([-2.0, -1.0, 0.0, 0.0, 1.0, 1.0, 2.0])
OTHERS = np.array([-2.0, 0.0, 0.0, 2.0, 1.0, -1.0, 0.0])
TIED = np.random.default_rng(0).integers(0, 3, (1, 2, 5, 6)).astype("float64")
AT = np.array([0, 0, 1, 1, 1, 6, 6])


def scatter_max(x, y):
    at = te.constant(AT)
    return te.scatter(x, y.shape, lambda i: (at[i], y[i]), "max")


TIES = {
    "abs": (abs, abs, KINKS),
    "relu": (nn.relu, F.relu, KINKS),
    "leaky_relu": (nn.leaky_relu, F.leaky_relu, KINKS),
    "maximum": (np.maximum, torch.maximum, KINKS, OTHERS),
    "minimum": (np.minimum, torch.minimum, KINKS, OTHERS),
    "clamp": (lambda x: te.clamp(x, -1, 1), lambda x: x.clamp(-1, 1), KINKS),
    "clip": (lambda x: x.clip(0, None), lambda x: x.clamp(min=0), KINKS),
    "clip by tensors": (
        lambda x, y: x.clip(y, y + 1),
        lambda x, y: x.clamp(y, y + 1),
        KINKS,
        OTHERS,
    ),
    "power": (lambda x, y: abs(x) ** abs(y), lambda x, y: abs(x) ** abs(y), KINKS, OTHERS),
    "copysign": (np.copysign, torch.copysign, KINKS, OTHERS),
    "atan2": (np.arctan2, torch.atan2, KINKS, OTHERS),
    "norm": (lambda x: np.linalg.norm(x, axis=1), lambda x: x.norm(dim=1), np.outer(KINKS, OTHERS)),
    "max": (lambda x: x.max((1, 3)), lambda x: x.amax((1, 3)), TIED),
    "min": (lambda x: x.min(), lambda x: x.min(), TIED),
    "prod": (lambda x: x.prod(3), lambda x: x.prod(3), TIED),
    "cumprod": (lambda x: x.cumprod(3), lambda x: x.cumprod(3), TIED),
    "sort": (np.sort, lambda x: x.sort(stable=True)[0], KINKS[::-1].copy()),
    "max_pool": (lambda x: nn.max_pool2d(x, 3, 2, 1), lambda x: F.max_pool2d(x, 3, 2, 1), TIED),
    "adaptive_max_pool": (
        lambda x: nn.adaptive_max_pool2d(x, (2, 4)),
        lambda x: F.adaptive_max_pool2d(x, (2, 4)),
        TIED,
    ),
    "softmax": (nn.softmax, lambda x: x.softmax(-1), TIED),
    "log_softmax": (nn.log_softmax, lambda x: x.log_softmax(-1), TIED),
    "logsumexp": (lambda x: topi.logsumexp(x, 3), lambda x: x.logsumexp(3), TIED),
    "scatter_max": (
        scatter_max,
        lambda x, y: x.scatter_reduce(0, torch.tensor(AT), y, "amax"),
        KINKS,
        np.array([-2.0, -2.0, 3.0, 3.0, 0.0, 1.0, 1.0]),
    ),
}
IMAGE = normal(2, 4, 7, 8)
LAYERS = {
    "attention": (
        lambda *qkv: nn.scaled_dot_product_attention(*qkv, is_causal=True),
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True),
        *(normal(2, 5, 4, seed=n) for n in range(3)),
    ),
    "conv2d": (
        lambda x, w: nn.conv2d(x, w, strides=2, padding=1, dilation=(1, 2), groups=2),
        lambda x, w: F.conv2d(x, w, None, 2, 1, (1, 2), 2),
        IMAGE,
        normal(6, 2, 3, 3),
    ),
    "conv2d_transpose": (
        lambda x, w: nn.conv2d_transpose(x, w, strides=2, padding=1),
        lambda x, w: F.conv_transpose2d(x, w, None, 2, 1),
        IMAGE,
        normal(4, 3, 4, 3),
    ),
    "layer_norm": (
        nn.layer_norm,
        lambda x, *affine: F.layer_norm(x, (8,), *affine),
        IMAGE,
        normal(8),
        normal(8, seed=1),
    ),
    "reflect": (
        lambda x: np.pad(x, [(0, 0), (0, 0), (2, 1), (3, 3)], "reflect"),
        lambda x: F.pad(x, (3, 3, 2, 1), "reflect"),
        IMAGE,
    ),
    "avg_pool": (
        lambda x: nn.avg_pool2d(x, 3, 2, 1),
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        IMAGE,
    ),
}


def compare(ours, theirs, *arrays, run):
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    result = theirs(*tensors)
    head = normal(*result.shape, seed=9)
    expected = torch.autograd.grad(result, tensors, torch.tensor(head), materialize_grads=True)
    for found, wanted in zip(run(pullback(ours), head, *arrays), expected, strict=True):
        np.testing.assert_allclose(found, wanted.numpy(), 1e-9, 1e-9, strict=True)


@pytest.mark.parametrize("case", TIES.values(), ids=TIES)
def test_ties_and_kinks(case):
    compare(*case, run=lambda f, *arrays: interpreter_of(f, arrays)(*arrays))


@pytest.mark.parametrize(
    "name", ["attention", *(pytest.param(n, marks=pytest.mark.slow) for n in list(LAYERS)[1:])]
)
def test_layers(name):
    compare(*LAYERS[name], run=lambda f, *arrays: tedsl.jit(f)(*arrays))


@pytest.mark.parametrize("seed", range(100, 108))
def test_random_computations(seed):
    gradients.fuzz(seed, pytorch=True)
