"""Each family of kernels, as a function from its sizes to a workload."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

import schedules
import topi
from tedsl import te
from tedsl.cli.suite import in_numpy
from tedsl.cli.suite.in_numpy import Call
from tedsl.driver import build
from tedsl.tracing.trace import trace


@dataclass
class Workload:
    """One computation on random arrays, with an output for every side to fill.

    `define` takes `topi` or `graph`, and then an operand for each input. With `has_weights`, the
    last input is a constant that a side may pack ahead of time. `flops` counts the textbook
    algorithm, with one for a function such as `exp`.
    """

    define: Callable[..., Any]
    numpy_form: Callable[..., Call]
    shapes: Sequence[Sequence[int]]
    out_shape: Sequence[int]
    flops: int
    has_weights: bool = False
    dtype: str = "float32"
    out_dtype: str | None = None

    @cached_property
    def inputs(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [rng.standard_normal(shape, np.dtype(self.dtype)) for shape in self.shapes]

    @cached_property
    def out(self) -> np.ndarray:
        return np.zeros(self.out_shape, self.out_dtype or self.dtype)

    @property
    def bytes(self) -> int:
        """What has to be read and written at the least."""
        return sum(array.nbytes for array in (*self.inputs, self.out))

    @property
    def arguments(self) -> list[np.ndarray]:
        """The inputs that `compiled` takes."""
        return self.inputs[:-1] if self.has_weights else self.inputs

    def compiled(self, target: str = "llvm") -> Any:
        """A kernel on the default schedule, or with weights, a built graph."""
        if self.has_weights:
            from tedsl import graph

            params = [graph.var("x", x.shape, self.dtype) for x in self.arguments]
            body = self.define(graph, *params, graph.const(self.inputs[-1]))
            return graph.build(graph.Function(params, body), target=target)

        traced = trace(lambda *x: self.define(topi, *x), self.inputs)
        return build(schedules.auto(traced.outputs, target), traced.arguments, target)

    def call_of(self, compiled: Any) -> Call:
        """The call in which `compiled` fills `out`."""
        if self.has_weights:
            return partial(compiled, *self.arguments, out=self.out)
        return partial(compiled, *self.inputs, self.out)

    def numpy_call(self) -> Call:
        return self.numpy_form(*self.inputs, self.out)

    def result_of(self, call: Call) -> np.ndarray:
        """What a call writes, over values that no call would write."""
        self.out[...] = np.nan if self.out.dtype.kind == "f" else -1
        call()
        return self.out.copy()


def _product(batch: tuple[int, ...], m: int, k: int, n: int, transposed: str) -> Workload:
    def define(op: Any, a: Any, b: Any) -> Any:
        axes = (*range(len(batch)), -1, -2)
        pairs = (("a", a), ("b", b))
        return op.matmul(*(op.transpose(x, axes) if name in transposed else x for name, x in pairs))

    a, b = (k, m) if "a" in transposed else (m, k), (n, k) if "b" in transposed else (k, n)
    numpy_form = partial(in_numpy.matmul, transposed=transposed)
    flops = 2 * math.prod(batch) * m * k * n
    return Workload(define, numpy_form, [batch + a, batch + b], (*batch, m, n), flops)


def matmul(m: int, k: int, n: int, transposed: str = "", dtype: str = "float32") -> Workload:
    """`transposed` has the letters of the operands, "a" and "b", that are stored so."""
    workload = _product((), m, k, n, transposed)
    workload.dtype = dtype
    return workload


def batch_matmul(batch: int, m: int, k: int, n: int, transposed: str = "") -> Workload:
    return _product((batch,), m, k, n, transposed)


def dense(m: int, k: int, n: int) -> Workload:
    shapes, flops = [(m, k), (n, k)], 2 * m * k * n
    return Workload(lambda op, x, w: op.nn.dense(x, w), in_numpy.dense, shapes, (m, n), flops, True)


def _slid(side: int, size: int, stride: int) -> int:
    return (side + size // 2 * 2 - size) // stride + 1


def conv(
    size: int,
    inputs: int,
    outputs: int,
    side: int,
    stride: int = 1,
    batch: int = 1,
    groups: int = 1,
) -> Workload:
    """Square NCHW images, padded by half the filter's size."""
    out = (batch, outputs, *[_slid(side, size, stride)] * 2)
    weight = (outputs, inputs // groups, size, size)
    return Workload(
        lambda op, x, w: op.nn.conv2d(x, w, (stride, stride), size // 2, groups=groups),
        partial(in_numpy.conv, stride=stride),
        [(batch, inputs, side, side), weight],
        out,
        2 * math.prod(out) * math.prod(weight[1:]),
        has_weights=True,
    )


def depthwise(size: int, channels: int, side: int, stride: int = 1, batch: int = 1) -> Workload:
    return conv(size, channels, channels, side, stride, batch, channels)


def max_pool(size: int, channels: int, side: int, stride: int = 2, batch: int = 1) -> Workload:
    out = (batch, channels, *[_slid(side, size, stride)] * 2)
    return Workload(
        lambda op, x: op.nn.max_pool2d(x, (size, size), (stride, stride), size // 2),
        partial(in_numpy.max_pool, size=size, stride=stride),
        [(batch, channels, side, side)],
        out,
        size * size * math.prod(out),
    )


def softmax(m: int, n: int) -> Workload:
    return Workload(lambda op, x: op.nn.softmax(x), in_numpy.softmax, [(m, n)], (m, n), 5 * m * n)


def layer_norm(m: int, n: int) -> Workload:
    shapes = [(m, n), (n,), (n,)]
    return Workload(
        lambda op, *x: op.nn.layer_norm(*x), in_numpy.layer_norm, shapes, (m, n), 7 * m * n
    )


def gelu(n: int) -> Workload:
    return Workload(lambda op, x: op.nn.gelu(x), in_numpy.gelu, [(n,)], (n,), 5 * n)


def exp(n: int) -> Workload:
    return Workload(lambda op, x: op.exp(x), partial(partial, np.exp), [(n,)], (n,), n)


def multiply_add_tanh(n: int) -> Workload:
    return Workload(
        lambda op, a, b, c: a * b + op.tanh(c), in_numpy.multiply_add_tanh, [(n,)] * 3, (n,), 3 * n
    )


def _reduction(name: str, m: int, n: int, axis: int, out_dtype: str | None) -> Workload:
    return Workload(
        lambda op, x: getattr(op, name)(x, axis),
        lambda x, out: partial(getattr(x, name), axis, out=out),
        [(m, n)],
        (m if axis else n,),
        m * n,
        out_dtype=out_dtype,
    )


def total(m: int, n: int, axis: int) -> Workload:
    return _reduction("sum", m, n, axis, None)


def argmax(m: int, n: int, axis: int) -> Workload:
    return _reduction("argmax", m, n, axis, "int64")


def transpose(m: int, n: int) -> Workload:
    return Workload(lambda op, x: op.transpose(x), in_numpy.transpose, [(m, n)], (n, m), 0)


def blur(m: int, n: int) -> Workload:
    """The mean of each 3x3 window that lies inside the image, as a user would write it."""

    def define(op: Any, x: Any) -> Any:
        rows = te.compute((m, n - 2), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2], "rows")
        return te.compute(
            (m - 2, n - 2), lambda i, j: (rows[i, j] + rows[i + 1, j] + rows[i + 2, j]) / 9, "blur"
        )

    return Workload(define, in_numpy.blur, [(m, n)], (m - 2, n - 2), 5 * m * n)
