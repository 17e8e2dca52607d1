"""Helpers for tests of the passes and of graph.build."""

import numpy as np
from numpy.testing import assert_allclose

from tedsl import graph
from tedsl.graph.ir.expr import is_op_call


def function_of(body):
    return graph.Function(graph.free_vars(graph.Tuple([body])), body)


def calls(program, *names):
    root = program["main"] if isinstance(program, graph.Module) else program
    return [node for node in graph.post_order(root) if is_op_call(node, *names)]


def operators(program):
    return [call.op.name for call in calls(program)]


def random(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(*shape, dtype, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape, dtype)


def arguments_for(function):
    types = graph.type_of(function).arg_types
    return [random(*type.shape, dtype=type.dtype, seed=n) for n, type in enumerate(types)]


def as_written(function, *arrays):
    return graph.build(function, opt_level=0)(*arrays)


def assert_same(actual, expected, tolerance=1e-4):
    """The same tuples, shapes and dtypes, and values that are close beside the largest."""
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, tolerance)
        return
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    largest = np.abs(expected[np.isfinite(expected)].astype("float64")).max(initial=1)
    assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)


def conv2d(x, w, padding=0, stride=1, groups=1):
    """The oracle, for NCHW data and OIHW weights."""
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    cells = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))[
        :, :, ::stride, ::stride
    ]
    parts = zip(np.split(cells, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate(
        [np.einsum("nchwij,ocij->nohw", a, b, optimize=True) for a, b in parts], 1
    )
