"""Random stencils of real sizes, on their default schedules, against NumPy.

python -m tests.fuzz.stencils [count] [first seed]
"""

import random
import sys

import numpy as np

import schedules
import tedsl
from tedsl import te

BORDERS = {  # By their names in `np.pad`.
    "edge": lambda i, n: te.clamp(i, 0, n - 1),
    "wrap": lambda i, n: i % n,
    "reflect": lambda i, n: n - 1 - abs(n - 1 - abs(i)),
    "constant": lambda i, n: i,
}


class Stencil:
    def __init__(self, seed):
        pick = random.Random(seed).choice
        self.sizes = pick([1, 5, 64, 130, 300]), pick([1, 3, 17, 100, 257, 700])
        self.channels, self.dtype = pick([(), (), (3,), (4,)]), pick(["float32", "uint8", "int16"])
        self.window = pick([1, 3, 5]), pick([1, 3, 5, 9])
        self.stride, self.gap = pick([1, 1, 2, 3]), pick([1, 1, -1, 2])
        self.margins = [taps // 2 * abs(self.gap) for taps in self.window]
        can_mirror = all(np.less(self.margins, self.sizes))
        self.border = pick([name for name in BORDERS if can_mirror or name != "reflect"])
        self.reducer, self.function = pick(["sum", "max"]), pick(["abs", "sqrt"])
        self.is_transposed, self.is_symbolic = pick([False, False, True]), pick([False, True])

    def stored(self, pair):
        return (*(pair[::-1] if self.is_transposed else pair),)

    def in_numpy(self, x, weights):
        widths = [*((n, n) for n in self.margins), *((0, 0) for _ in self.channels)]
        padded = np.pad(getattr(np, self.function)(x.astype("float64")), widths, self.border)
        terms = []
        for tap in np.ndindex(self.window):
            top, left = self.margins + (tap - np.array(self.window) // 2) * self.gap
            part = padded[top:, left:][: self.sizes[0] : self.stride, : self.sizes[1] : self.stride]
            terms.append(part * weights[tap])
        return getattr(np, self.reducer)(terms, 0)

    def kernel(self):
        rows, columns = sizes = (
            (te.var("rows"), te.var("columns")) if self.is_symbolic else self.sizes
        )
        x = te.placeholder(self.stored(sizes) + self.channels, self.dtype)
        weights = te.placeholder(self.window)
        a, b = (te.reduce_axis((0, taps)) for taps in self.window)

        def element(i, j, *channel):
            u = i * self.stride + (a - self.window[0] // 2) * self.gap
            v = j * self.stride + (b - self.window[1] // 2) * self.gap
            at = BORDERS[self.border](u, rows), BORDERS[self.border](v, columns)
            value = getattr(te, self.function)(x[self.stored(at) + channel].astype("float32"))
            if self.border == "constant":
                inside = (u >= 0) & (u < rows) & (v >= 0) & (v < columns)
                value = te.if_then_else(inside, value, 0)
            return getattr(te, self.reducer)(value * weights[a, b], axis=[a, b])

        shape = tuple((size + self.stride - 1) // self.stride for size in sizes)
        y = te.compute(shape + self.channels, element)
        return tedsl.build(schedules.auto(y), [x, weights, y])


def fuzz(seed):
    stencil, rng = Stencil(seed), np.random.default_rng(seed)
    x = rng.integers(0, 100, stencil.sizes + stencil.channels).astype(stencil.dtype)
    weights = rng.normal(size=stencil.window).astype("float32")
    given = np.ascontiguousarray(x.swapaxes(0, 1)) if stencil.is_transposed else x
    found, expected = stencil.kernel()(given, weights), stencil.in_numpy(x, weights)
    np.testing.assert_allclose(found, expected, atol=1e-3, err_msg=f"seed {seed}: {vars(stencil)}")


def main(count=200, first=0):
    for seed in range(first, first + count):
        fuzz(seed)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
