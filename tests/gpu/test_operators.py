"""Every operator of topi with its default schedule for a GPU, on its docstring's example."""

import doctest
from functools import partial

import numpy as np
import pytest

import tedsl
from tedsl.lang.nested import leaves
from tests.gpu.rig import toolkit
from tests.topi.helpers import assert_same
from tests.topi.test_reference import OPERATORS

# One of each kind of stage and of launch. The others are slow only by their number.
QUICK = {
    "argmax",
    "avg_pool2d",
    "cumsum",
    "einsum",
    "nonzero",
    "pad",
    "power",
    "scatter_nd",
    "take",
}


@pytest.mark.parametrize(
    "operator",
    [pytest.param(x, marks=[pytest.mark.slow] * (x.__name__ not in QUICK)) for x in OPERATORS],
    ids=lambda operator: operator.__name__,
)
def test_an_operator_gives_what_its_example_shows(operator, gpu, monkeypatch):
    """The example checks the CPU's result, and that is what the GPU's is compared with."""
    jit, kernels = tedsl.jit, []

    def on_both(function, *args, **named):
        for_gpu, result = jit(function, target="cuda"), jit(function)(*args, **named)
        kernels.append(for_gpu.kernel(*args, **named))
        assert_same(leaves(for_gpu(*args, **named)), list(map(np.asarray, leaves(result))))
        return result

    monkeypatch.setattr(tedsl, "jit", lambda function: partial(on_both, function))
    example = doctest.DocTestParser().get_doctest(operator.__doc__, {}, "example", None, 0)
    try:
        doctest.DebugRunner().run(example)
    except doctest.UnexpectedException as failure:
        raise failure.exc_info[1] from None
    assert kernels and all(toolkit.assemble(x.get_source("ptx")) is not None for x in kernels)
