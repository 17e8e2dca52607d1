"""Random programs: a few layers on an image of rows, columns and perhaps channels."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.cliffs.writers import Array, Channels, Writer

_SIDES = (64, 96, 100, 128, 200, 256, 333, 384, 512, 1000)
_LONGEST_PRODUCT = 384  # With longer sides, a product with no schedule would take seconds.
_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "scale": lambda maths, x: 0.5 * x + 0.25,
    "square": lambda maths, x: x * x,
    "relu": lambda maths, x: maths.maximum(x, 0),
    "tanh": lambda maths, x: maths.tanh(x),
    "bell": lambda maths, x: maths.exp(-(x * x)),
    "root": lambda maths, x: maths.sqrt(x * x + 1),
}


class Program:
    """The same seed writes the same program with every writer. `steps` say what it does."""

    def __init__(self, seed: int, writer: Writer) -> None:
        self.rng, self.w, self.steps = random.Random(seed), writer, list[str]()
        rng, self._numbers = self.rng, np.random.default_rng(seed)
        layers = rng.choices(_LAYERS, k=rng.choice([1, 1, 2, 2, 3]))
        has_product = Program.product in layers or Program.triangle in layers
        self._sides = [n for n in _SIDES if n <= _LONGEST_PRODUCT or not has_product]
        self.lengths = [*rng.choices(self._sides, k=2), *rng.choice([[], [], [2], [3], [3], [4]])]
        """The values of the sizes of the current array."""
        dtype = rng.choice(["float32"] * 3 + ["uint8"])
        self.steps.append(f"{dtype} {'x'.join(map(str, self.lengths))}")
        shape = [*map(writer.size, self.lengths[:2]), *map(Channels, self.lengths[2:])]
        array = self._input(shape, self.lengths, dtype)
        for layer in [*layers, *[Program.total] * (rng.random() < 0.2)]:
            array = layer(self, array)
        self.result = array

    def _input(self, shape: list[Any], lengths: list[int], dtype: str = "float32") -> Array:
        values = self._numbers.uniform(-1, 1, lengths)
        return self.w.input(shape, (values if dtype == "float32" else 2 * values + 2).astype(dtype))

    def _clamped(self, index: Any, size: Any) -> Any:
        return self.w.maths.minimum(self.w.maths.maximum(index, 0), size - 1)

    def pointwise(self, x: Array) -> Array:
        name, x = self.rng.choice(list(_FUNCTIONS)), self.w.operand(x, False)
        other = self._input(list(x.shape), self.lengths) if self.rng.random() < 0.5 else None
        self.steps.append(name + " times another" * bool(other))

        def element(*index: Any) -> Any:
            value = _FUNCTIONS[name](self.w.maths, x.at(*index))
            return value * other.at(*index) if other else value

        return Array(x.shape, element, is_cheap=x.is_cheap)

    def window(self, x: Array) -> Array:
        """A filter, or the largest element, of a window with clamped borders."""
        taps, x = (
            self.rng.choice([(1, 5), (5, 1), (3, 3), (5, 5), (1, 16)]),
            self.w.operand(x, True),
        )
        kind, (h, w) = self.rng.choice(["sum", "sum", "max"]), x.shape[:2]
        weights = self._input(list(taps), list(taps)) if kind == "sum" else None
        self.steps.append("{} of {}x{}".format("filter" if weights else "max", *taps))

        def element(i: Any, j: Any, *c: Any) -> Any:
            def term(di: Any, dj: Any) -> Any:
                row, column = i + di - taps[0] // 2, j + dj - taps[1] // 2
                value = x.at(self._clamped(row, h), self._clamped(column, w), *c)
                return value * weights.at(di, dj) if weights else value

            return self.w.reduce(kind, taps, term)

        return Array(x.shape, element)

    def halve(self, x: Array) -> Array:
        x, shape = self.w.operand(x, False), (x.shape[0] // 2, x.shape[1] // 2, *x.shape[2:])
        self.lengths[:2] = (n // 2 for n in self.lengths[:2])
        self.steps.append("halve")

        def element(i: Any, j: Any, *c: Any) -> Any:
            return self.w.reduce("sum", (2, 2), lambda di, dj: x.at(2 * i + di, 2 * j + dj, *c)) / 4

        return Array(shape, element)

    def product(self, x: Array) -> Array:
        """Each row against each of some others: their dot product, or their squared distance."""
        x, length = self.w.operand(x, True), self.rng.choice([8, *self._sides])
        is_distance, inner, columns = self.rng.random() < 0.3, x.shape[1], self.w.size(length)
        other = self._input([inner, columns], [self.lengths[1], length])
        scale, self.lengths[1] = 1 / self.lengths[1], length
        self.steps.append(f"{'distances' if is_distance else 'product'} to {length}")

        def element(i: Any, j: Any, *c: Any) -> Any:
            def term(k: Any) -> Any:
                a, b = x.at(i, k, *c), other.at(k, j)
                return (a - b) * (a - b) if is_distance else a * b

            return self.w.reduce("sum", [inner], term) * scale

        return Array((x.shape[0], columns, *x.shape[2:]), element)

    def triangle(self, x: Array) -> Array:
        """Each row becomes a mix of those up to it."""
        x, rows, length = self.w.operand(x, True), x.shape[0], self.lengths[0]
        mix = self._input([rows, rows], [length, length])
        self.steps.append("triangular product")

        def element(i: Any, j: Any, *c: Any) -> Any:
            total = self.w.reduce("sum", [rows], lambda k: mix.at(i, k) * x.at(k, j, *c), last=i)
            return total * (1 / length)

        return Array(x.shape, element)

    def _along(self, x: Array, axis: int, kind: str) -> Array:
        """The reduction of one axis."""
        scale = 1 / self.lengths[axis] if kind == "sum" else 1

        def element(*index: Any) -> Any:
            def term(k: Any) -> Any:
                return x.at(*index[:axis], k, *index[axis:])

            return self.w.reduce(kind, [x.shape[axis]], term) * scale

        return Array(x.shape[:axis] + x.shape[axis + 1 :], element)

    def centre(self, x: Array) -> Array:
        """Subtract the mean or the largest element of each row, column or pixel."""
        x, axis = self.w.operand(x, True), self.rng.randrange(len(x.shape))
        kind = self.rng.choice(["sum", "max"])
        level = self.w.operand(self._along(x, axis, kind), True)
        self.steps.append(f"less the {kind} of axis {axis}")
        return Array(
            x.shape, lambda *i: x.at(*i) - level.at(*i[:axis], *i[axis + 1 :]), False, x.is_cheap
        )

    def mix(self, x: Array) -> Array:
        """Multiply each pixel's channels by a small matrix."""
        if len(x.shape) < 3:
            return self.pointwise(x)
        x, count = self.w.operand(x, True), self.lengths[2]
        matrix = self._input([count, count], [count, count])
        self.steps.append("mix channels")

        def element(i: Any, j: Any, c: Any) -> Any:
            return self.w.reduce("sum", [count], lambda k: matrix.at(c, k) * x.at(i, j, k))

        return Array(x.shape, element)

    def total(self, x: Array) -> Array:
        axis = self.rng.randrange(len(x.shape))
        self.steps.append(f"mean of axis {axis}")
        return self._along(self.w.operand(x, False), axis, "sum")


_LAYERS = [
    *(Program.pointwise, Program.pointwise, Program.window, Program.window, Program.halve),
    *(Program.product, Program.triangle, Program.centre, Program.mix),
]
