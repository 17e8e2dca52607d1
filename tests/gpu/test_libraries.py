"""PyTorch, CuPy and JAX themselves, which only a real GPU can run: `make gpu`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tedsl
import topi
from tests.gpu.rig.driver import IS_REAL
from tests.topi.helpers import random

pytestmark = pytest.mark.skipif(not IS_REAL, reason="needs a GPU")
X = random((300, 200))


def test_pytorchs_stream_orders_a_kernel_between_its_own():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.tensor(X, device="cuda")
        torch.cuda._sleep(10**8)
        result = tedsl.jit(topi.negative)((x * 2).T) + 1
        assert_allclose(result.cpu(), 1 - 2 * X.T)


def test_an_operator_has_pytorchs_gradient():
    torch = pytest.importorskip("torch")
    from tedsl.torch import op

    x = torch.tensor(X, device="cuda", requires_grad=True)
    ours, theirs = op(lambda x: topi.nn.softmax(x) * x)(x), x.softmax(-1) * x
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (ours, theirs)))


@pytest.mark.parametrize("name", ["cupy", "jax.numpy"])
def test_a_librarys_arrays_come_back_as_its_own(name):
    x = pytest.importorskip(name).asarray(X)
    result = tedsl.jit(topi.negative)(x)
    assert type(result) is type(x)
    assert np.array_equal(result.tolist(), -X)
