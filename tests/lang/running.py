"""Running a computation both ways: compiled, and in the reference interpreter."""

import numpy as np

import tedsl
from tedsl import te
from tedsl.lang.interpreter import interpret


def integers(*shape, dtype="int32", seed=0):
    return np.random.default_rng(seed).integers(-50, 50, shape).astype(dtype)


def like(array, name="x"):
    return te.placeholder(array.shape, array.dtype, name=name)


def check(outputs, given, expected, s=None):
    """Assert that the kernel and the interpreter both give `expected`, dtypes included."""
    if isinstance(outputs, te.Tensor):
        outputs, expected = [outputs], [expected]
    kernel = tedsl.build(s or te.create_schedule(outputs), [*given, *outputs])
    compiled = kernel(*given.values())
    for results in (compiled if len(outputs) > 1 else [compiled], interpret(outputs, given)):
        for result, wanted in zip(results, expected, strict=True):
            if result.dtype.kind == "f":
                np.testing.assert_allclose(result, wanted, rtol=2e-5, atol=1e-6, strict=True)
            else:
                np.testing.assert_array_equal(result, wanted, strict=True)
