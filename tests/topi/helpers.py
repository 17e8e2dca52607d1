"""Run operators on arrays, and compare them with an oracle."""

from functools import partial

import numpy as np

import tedsl
import topi
from tedsl import te

TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-12}


def random(shape, dtype="float32", seed=0):
    """Normal floats, integers of at most one digit, or coin flips."""
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[kind]
    return np.asarray(rng.integers(low, high, shape), dtype)


def symbolic(*shape, dtype="float32"):
    """A placeholder in which each string becomes a new size of that name."""
    return te.placeholder([te.var(n) if isinstance(n, str) else n for n in shape], dtype)


def assert_same(actual, expected, tolerance=None, where="the result"):
    """Equal shapes, dtypes and values, floats up to rounding. Lists and tuples go item by item."""
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected), where
        for n, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, tolerance, f"{where}[{n}]")
        return
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
    if expected.dtype.kind == "f":
        limit = TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
        np.testing.assert_allclose(actual, expected, rtol=limit, atol=limit, err_msg=where)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=where)


def run(function, *arrays, dynamic=False):
    """Call a function of tensors on arrays. To save builds, let it return a list of results."""
    return tedsl.jit(function, dynamic=dynamic)(*arrays)


def check(function, oracle, *arrays, dynamic=False, tolerance=None):
    """`function` on tensors gives what `oracle` gives on arrays."""
    with np.errstate(all="ignore"):
        expected = oracle(*arrays)
    assert_same(run(function, *arrays, dynamic=dynamic), expected, tolerance)


def check_like_numpy(calls, *arrays, **options):
    """`calls(library, *operands)` gives the same with topi on tensors and NumPy on arrays."""
    check(partial(calls, topi), partial(calls, np), *arrays, **options)
