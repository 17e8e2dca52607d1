"""Tracing a NumPy function, and comparing what its trace means with what NumPy gives."""

import numpy as np

from tedsl.lang.interpreter import interpret
from tedsl.lang.nested import leaves
from tedsl.tracing.trace import trace


def interpreted(function, *arrays, dynamic=False, inplace=False):
    """As `jit(function)(*arrays)`, but with nothing to compile."""
    traced = trace(function, arrays, dynamic=dynamic, inplace=inplace)
    results = interpret(traced.outputs, dict(zip(traced.inputs, arrays, strict=True)))
    for position, contents in zip(traced.written, results, strict=False):
        arrays[position][...] = contents
    return traced.arrange(results)


def assert_same(results, expected):
    """Equal shapes, dtypes and values, up to the rounding of floats."""
    for result, wanted in zip(leaves(results), leaves(expected), strict=True):
        if wanted is None:
            assert result is None
        elif (wanted := np.asarray(wanted)).dtype.kind == "f":
            tolerance = 50 * np.finfo(wanted.dtype).resolution
            np.testing.assert_allclose(result, wanted, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)
