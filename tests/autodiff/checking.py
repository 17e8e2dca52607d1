"""Comparing `te.gradient` with finite differences."""

import numpy as np

import tedsl
from tedsl import te
from tedsl.lang.interpreter import interpret
from tedsl.tracing.trace import trace

STEP = 1e-6


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def interpreter_of(function, arrays, dynamic=False):
    traced = trace(function, arrays, dynamic=dynamic)
    return lambda *given: traced.arrange(
        interpret(traced.outputs, dict(zip(traced.inputs, given, strict=True)))
    )


def floats_among(items):
    return [x for x in items if np.dtype(x.dtype).kind == "f"]


def pullback(function):
    """From the head and the arguments, the gradient for each float argument."""
    return lambda head, *args: te.gradient(function(*args), floats_among(args), head)


def along(function, directions):
    """The derivative of `sum(function * head)` in some directions, as a function of tensors."""

    def derivative(head, *args):
        gradients = pullback(function)(head, *args)
        return sum((g * d).sum() for g, d in zip(gradients, directions, strict=True))

    return derivative


def check(function, *arrays, compiled=False, dynamic=False, twice=False):
    """The gradient agrees with central differences in a random direction for each argument."""
    forward = interpreter_of(function, arrays, dynamic)
    head = normal(*forward(*arrays).shape, seed=1)
    if compiled:
        gradients = tedsl.jit(pullback(function), dynamic=dynamic)(head, *arrays)
    else:
        gradients = interpreter_of(pullback(function), (head, *arrays), dynamic)(head, *arrays)
    directions = [normal(*x.shape, seed=2 + n) for n, x in enumerate(floats_among(arrays))]
    for x, gradient, direction in zip(floats_among(arrays), gradients, directions, strict=True):
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        above, below = (
            forward(*(np.asarray(x + step * direction) if y is x else y for y in arrays))
            for step in (STEP, -STEP)
        )
        expected = np.sum((above - below) * head) / (2 * STEP)
        np.testing.assert_allclose(np.sum(gradient * direction), expected, 2e-5, 2e-6)
    if twice:
        check(along(function, directions), head, *arrays, compiled=compiled, dynamic=dynamic)
