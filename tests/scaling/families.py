"""Programs that can be written at any size, each with NumPy's result.

They use only what release 0.1 had, so that a benchmark can build them with that too.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

import schedules
import tedsl
import topi
from tedsl import te


class Case(NamedTuple):
    function: Callable
    arrays: list
    expected: np.ndarray
    schedule: Callable | None = None
    dynamic: bool = False

    def build(self):
        return tedsl.jit(self.function, self.schedule, self.dynamic).kernel(*self.arrays)

    def check(self, kernel):
        tolerance = 2e-3 * (self.expected.dtype.kind == "f")
        np.testing.assert_allclose(kernel(*self.arrays), self.expected, tolerance, tolerance)


def random(*shape, dtype="float32"):
    values = np.random.default_rng(shape).random(shape)
    return (values if np.dtype(dtype).kind == "f" else 100 * values).astype(dtype)


def long_sum(terms, dtype):
    def function(x):
        return te.compute((8,), lambda i: sum(x[i + n] * (n % 7 + 2) for n in range(terms)))

    x = random(terms + 7, dtype=dtype)
    return Case(function, [x], np.correlate(x, np.arange(terms) % 7 + 2), te.create_schedule)


def pipeline(length, placement):
    stages = []

    def step(value, n):
        return value * 3 + (value >> 2) + n

    def function(x):
        stages[:] = [x]
        for n in range(length):
            stages.append(te.compute(x.shape, lambda i, j, n=n: step(stages[-1][i, j], n)))
        return stages[-1]

    def schedule(outputs):
        s = te.create_schedule(outputs)
        for producer, consumer in reversed(list(pairwise(stages[1:]))):
            if placement == "inlined":
                s[producer].compute_inline()
            elif placement == "nested":
                s[producer].compute_at(s[consumer], consumer.op.axis[0])
        return s

    x = random(3, 16, dtype="int32")
    return Case(function, [x], reduce(step, range(length), x), placement and schedule, True)


def repeated(step, count, x, dynamic=False):
    """`step(library, x, n)` again and again, where the library is topi or NumPy."""

    def function(x, library=topi):
        return reduce(partial(step, library), range(count), x)

    return Case(function, [x], function(x, np), dynamic=dynamic)


def reshapes(count):
    shapes = [(6, 20), (8, 15), (2, 3, 20), (120,), (5, 24), (10, 4, 3)]
    return repeated(lambda lib, x, n: lib.reshape(x, shapes[n % 6]), count, random(12, 10))


def shuffles(count):
    def step(lib, x, _):
        return lib.reshape(lib.transpose(lib.reshape(x, (6, 10))), (60,))

    return repeated(step, count, random(60))._replace(schedule=schedules.auto)


def sinkhorn(rounds):
    def step(lib, x, n):
        top = lib.max(x, n % 2, keepdims=True)
        return x - (top + lib.log(lib.sum(lib.exp(x - top), n % 2, keepdims=True)))

    return repeated(step, 2 * rounds, random(48, 48))


def blurs(count, dynamic):
    """Each step has a border, and reads the one before three times."""

    def blur(x):
        def at(i):
            return x[te.minimum(te.maximum(i, 0), x.shape[0] - 1)]

        return te.compute(x.shape, lambda i: (at(i - 1) + at(i) + at(i + 1)) / 3)

    def step(lib, x, _):
        return blur(x) if lib is topi else np.convolve(np.pad(x, 1, "edge"), [1 / 3] * 3, "valid")

    return repeated(step, count, random(200), dynamic)


def binary_search(bits):
    size = 2 ** min(bits, 12)

    def function(table, queries):
        def search(i):
            low = te.const(0, "int64")
            for bit in reversed(range(bits)):
                middle = low + 2**bit if bits <= 12 else te.minimum(low + 2**bit, size - 1)
                low = te.if_then_else(table[middle] <= queries[i], middle, low)
            return low

        return te.compute(queries.shape, search)

    table, queries = np.arange(size, dtype="float32"), random(100) * size
    return Case(function, [table, queries], queries.astype("int64"))


def stacked_slices(count):
    def function(x):
        return topi.stack([topi.strided_slice(x, [n], [n + 16]) for n in range(count)])

    x = random(count + 15)
    return Case(function, [x], np.lib.stride_tricks.sliding_window_view(x, 16))


def joined(count):
    arrays = [random(4, 1 + n % 9) + n for n in range(count)]
    return Case(lambda *xs: topi.concatenate(xs, 1), arrays, np.concatenate(arrays, 1))


def broadcast_sum(count):
    arrays = [random(1 if n % 3 == 1 else 5, 1 if n % 4 == 2 else 37) + n for n in range(count)]
    return Case(lambda *xs: reduce(topi.add, xs), arrays, sum(arrays), dynamic=True)


def sorted_rows(length):
    return Case(topi.sort, [x := random(100, length)], np.sort(x))


FAMILIES = {  # With a size that takes a moment to build.
    "float terms": (partial(long_sum, dtype="float32"), 100),
    "integer terms": (partial(long_sum, dtype="int64"), 100),
    "stages at the root": (partial(pipeline, placement="root"), 20),
    "inlined stages": (partial(pipeline, placement="inlined"), 20),
    "nested stages": (partial(pipeline, placement="nested"), 20),
    "default stages": (partial(pipeline, placement=None), 20),
    "reshapes": (reshapes, 6),
    "shuffles": (shuffles, 4),
    "sinkhorn": (sinkhorn, 2),
    "blurs": (partial(blurs, dynamic=False), 3),
    "symbolic blurs": (partial(blurs, dynamic=True), 3),
    "binary search": (binary_search, 4),
    "stacked slices": (stacked_slices, 20),
    "joined arrays": (joined, 15),
    "broadcast sum": (broadcast_sum, 3),
    "sorted rows": (sorted_rows, 100),
}
