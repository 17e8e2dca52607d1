"""Random graphs give NumPy's values, both as they are written and fully optimised.

python -m tests.graph.driver.test_fuzz FIRST_SEED [SECONDS]
"""

import itertools
import math
import sys
import time
from dataclasses import dataclass

import numpy as np
import pytest

from tedsl import graph, te
from tedsl.graph import nn
from tests.graph.compiling import assert_same, conv2d, function_of


@dataclass
class Both:
    """A graph value, and what NumPy says that it holds."""

    node: graph.Expr
    data: np.ndarray


class Maker:
    """Grows a graph. Each step takes a value, and gives a new one or, if it cannot, None."""

    def __init__(self, seed):
        self.rng, self.arguments = np.random.default_rng(seed), {}
        rank = self.pick([2, 3, 4, 4, 4])
        shape = [
            self.pick([1, 2, 3]),
            self.pick([3, 8, 16, 32]),
            self.pick([4, 9]),
            self.pick([1, 8]),
        ]
        data = self.array(shape[:rank])
        batch = self.pick([data.shape[0], te.var("n"), graph.Any()])
        self.values = [self.argument(data, (batch, *data.shape[1:]))]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def array(self, shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype("float32")

    def argument(self, data, shape):
        node = graph.var(f"x{len(self.arguments)}", shape)
        self.arguments[node.name] = data
        return Both(node, data)

    def operand(self, shape, scale=1.0):
        data = self.array(shape, scale)
        return (
            Both(graph.const(data), data) if self.rng.random() < 0.7 else self.argument(data, shape)
        )

    def unary(self, x):
        ours, numpys = self.pick(
            [
                (nn.relu, lambda a: np.maximum(a, 0)),
                (graph.tanh, np.tanh),
                (graph.abs, np.abs),
                (lambda a: a * 0.5, lambda a: a * 0.5),
                (lambda a: graph.tanh(a) ** 2, lambda a: np.tanh(a) ** 2),
                (lambda a: graph.clip(a, -1, 2), lambda a: np.clip(a, -1, 2)),
                (nn.dropout, np.copy),
            ]
        )
        return Both(ours(x.node), numpys(x.data))

    def binary(self, x):
        others = [v for v in self.values if v.data.shape == x.data.shape]
        shape = x.data.shape[self.rng.integers(x.data.ndim + 1) :]
        if self.rng.random() < 0.5:
            others = [self.operand([self.pick([size, 1]) for size in shape])]
        a, b = [x, self.pick(others)][:: self.pick([1, -1])]
        name = self.pick(["add", "add", "subtract", "multiply", "multiply", "maximum"])
        return Both(getattr(graph, name)(a.node, b.node), getattr(np, name)(a.data, b.data))

    def bias(self, x):
        axis = int(self.rng.integers(x.data.ndim))
        b = self.operand([x.data.shape[axis]])
        along = b.data.reshape(-1, *[1] * (x.data.ndim - 1 - axis))
        return Both(nn.bias_add(x.node, b.node, axis), x.data + along)

    def reduce(self, x):
        name, axis = self.pick(["sum", "mean", "max"]), int(self.rng.integers(x.data.ndim))
        keep = x.data.ndim == 1 or self.pick([True, False])
        node, data = (
            getattr(m, name)(v, axis, keepdims=keep) for m, v in [(graph, x.node), (np, x.data)]
        )
        return (
            Both(x.node - node, x.data - data) if keep and self.pick([0, 1]) else Both(node, data)
        )

    def softmax(self, x):
        axis = int(self.rng.integers(x.data.ndim))
        e = np.exp(x.data - x.data.max(axis, keepdims=True))
        return Both(nn.softmax(x.node, axis), e / e.sum(axis, keepdims=True))

    def transpose(self, x):
        order = self.rng.permutation(x.data.ndim).tolist()
        return Both(graph.transpose(x.node, order), x.data.transpose(order))

    def reshape(self, x):
        shape = x.data.shape
        new = self.pick([(-1, shape[-1]), (-1, math.prod(shape[1:])), (-1, *shape[:0:-1]), (-1,)])
        return Both(graph.reshape(x.node, new), x.data.reshape(new))

    def join(self, x):
        axis = int(self.rng.integers(x.data.ndim))
        y = self.pick([v for v in self.values if v.data.shape == x.data.shape])
        return Both(
            graph.concatenate([x.node, y.node], axis), np.concatenate([x.data, y.data], axis)
        )

    def split(self, x):
        if x.data.shape[-1] % 2 == 0:
            (a, b), (c, d) = graph.split(x.node, 2, -1), np.split(x.data, 2, -1)
            return Both(a - b, c - d) if self.pick([0, 1]) else Both(b, d)

    def pad(self, x):
        widths = [self.pick([(0, 0), (0, 0), (1, 2)]) for _ in x.data.shape]
        return Both(nn.pad(x.node, widths), np.pad(x.data, widths))

    def dense(self, x):
        depth = x.data.shape[-1]
        w = self.operand([self.pick([3, 16, 40]), depth], depth**-0.5)
        node = self.pick([nn.dense(x.node, w.node), x.node @ graph.transpose(w.node)])
        return Both(node, x.data @ w.data.T)

    def conv(self, x):
        if x.data.ndim == 4:
            channels, size, stride = x.data.shape[1], self.pick([1, 3, 3]), self.pick([1, 1, 2])
            groups = self.pick([1, 1, 1, channels])
            shape = [
                channels if groups > 1 else self.pick([5, 16, 32]),
                channels // groups,
                size,
                size,
            ]
            w = self.operand(shape, math.prod(shape[1:]) ** -0.5)
            node = nn.conv2d(x.node, w.node, stride, size // 2, groups=groups)
            return Both(node, conv2d(x.data, w.data, size // 2, stride, groups))

    def pool(self, x):
        if x.data.ndim == 4 and min(x.data.shape[2:]) > 1:
            cells = np.lib.stride_tricks.sliding_window_view(x.data, (2, 2), (2, 3))
            return Both(nn.max_pool2d(x.node, 2), cells.max((4, 5)))

    def grow(self, count):
        steps = [self.unary, self.binary, self.conv] * 3 + [self.bias, self.reduce, self.softmax]
        steps += [
            self.transpose,
            self.reshape,
            self.join,
            self.split,
            self.pad,
            self.dense,
            self.pool,
        ]
        while len(self.values) <= count:
            value = self.pick(steps)(self.pick(self.values[-2:] + self.values[-1:]))
            if value is not None and value.data.size < 20_000:
                self.values.append(value)
        return [self.values[-1], self.pick(self.values)]


def check(seed, count):
    maker = Maker(seed)
    results = maker.grow(count)
    function = function_of([result.node for result in results])
    arguments = {param.name: maker.arguments[param.name] for param in function.params}
    for opt_level in (0, 3):
        found = graph.build(function, opt_level=opt_level)(arguments)
        assert_same(found, tuple(result.data for result in results))


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_agree_with_numpy(seed):
    check(seed, 10)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6, 300))
def test_many_larger_random_graphs_agree_with_numpy(seed):
    check(seed, 18)


def main(first, seconds=60):
    """Check one seed after another, until one fails or the time is up."""
    end = time.monotonic() + seconds
    for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first)):
        print(f"seed {seed}", flush=True)
        check(seed, 18)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
