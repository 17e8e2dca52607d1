"""Random pipelines. All are valid at every size, and all of their arithmetic is exact."""

import random

import numpy as np

from tedsl import te

SIZES = [0, 1, 1, 2, 3, 3, 4, 5, 5, 6, 7, 7, 8, 9, 11, 17]
DTYPES = ["int32"] * 5 + ["int64", "int64", "int16", "uint8"]
KINDS = [
    *["pointwise", "stencil", "window", "window", "recurrence", "scan"] * 2,
    *["transpose", "upsample", "reshape", "cube", "contraction", "contraction", "reduction"],
    *["total", "nested", "triangle", "ragged", "tuples", "fold", "gather", "scatter", "scatter"],
    *["compaction", "lookup", "lookup", "normalized", "interleaved"],
]

argmax = te.comm_reducer(
    lambda a, b: tuple(
        te.if_then_else((a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1])), x, y)
        for x, y in zip(a, b, strict=True)
    ),
    lambda value, index: (te.min_value(value), te.max_value(index)),
    name="argmax",
)
parity = te.comm_reducer(lambda a, b: a ^ b, lambda dtype: 0, name="parity")


class Pipeline:
    """Each method named in `kinds` adds a stage or a few. Most tensors are matrices."""

    dtypes, kinds = DTYPES, KINDS

    def __init__(self, seed):
        self.seed = seed
        self.rng = rng = random.Random(f"pipeline {seed}")
        self.dtype = rng.choice(self.dtypes)
        symbolic = rng.choice([0, 0, 0.5, 1])
        shape = [te.var(name) if rng.random() < symbolic else rng.choice(SIZES) for name in "nm"]
        self.sizes = [size for size in shape if not isinstance(size, int)]
        self.inputs = [te.placeholder(shape, self.dtype, name=name) for name in "AB"]
        self.matrices, self.count = list(self.inputs), 0
        for _ in range(rng.choice([1, 1, 2, 2, 2, 3])):
            self.matrices.append(getattr(self, rng.choice(self.kinds))(self.pick()))
        self.outputs = [self.matrices[-1]]
        if len(self.matrices) > 3 and rng.random() < 0.15:
            self.outputs.append(rng.choice(self.matrices[2:-1]))

    def data(self, number):
        """Input arrays. Set 0 has sizes large enough to show every dependence."""
        rng = random.Random(f"data {number} {self.seed}")
        sizes = {s: rng.choice(SIZES[:-1]) if number else rng.choice([6, 7]) for s in self.sizes}
        shape = [sizes.get(size, size) for size in self.inputs[0].shape]
        values = self.values(np.random.default_rng(number), (2, *shape))
        return dict(zip(self.inputs, values.astype(self.dtype), strict=True))

    def values(self, generator, shape):
        return generator.integers(-9, 100, shape)

    def pick(self):
        return self.matrices[-1] if self.rng.random() < 0.8 else self.rng.choice(self.matrices)

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def compute(self, shape, function, stem):
        return te.compute(shape, function, name=self.name(stem))

    def read(self, tensor, *index):
        """An element at any index. A border is padded, clamped, wrapped or mirrored."""
        sizes = [te.const(n, "int64") if isinstance(n, int) else n for n in tensor.shape]
        pairs = list(zip(index, sizes, strict=True))
        border = self.rng.choice(["pad", "pad", "clamp", "wrap", "mirror"])
        if border == "pad":
            inside = te.all(*((i >= 0) & (i < n) for i, n in pairs))
        else:
            inside = te.all(*(n > 0 for n in sizes))
            index = [BORDERS[border](i, n) for i, n in pairs]
        return te.if_then_else(inside, tensor[tuple(index)], 3)

    def other(self, x, i, j):
        """An element of a second tensor, so that stages get several readers."""
        y = self.rng.choice(self.matrices)
        return y[i, j] if y.buffer.shape == x.buffer.shape else self.read(y, i, j)

    def spread(self, x, rows):
        """A matrix again, from a value for each row of `x`."""
        if self.rng.random() < 0.5:
            return self.compute((x.shape[0], 1), lambda i, j: rows[i], "column")
        return self.compute(x.shape, lambda i, j: x[i, j] - rows[i], "centred")

    def pointwise(self, x):
        formula = self.rng.choice(
            [
                lambda i, j: x[i, j] * 3 + self.other(x, i, j),
                lambda i, j: x[i, j] + (i * 5 + j).astype(self.dtype),
                lambda i, j: te.if_then_else(x[i, j] % 3 == 0, self.other(x, i, j), x[i, j] // 2),
                lambda i, j: te.if_then_else(j <= i, x[i, j], 1),
                lambda i, j: x[x.shape[0] - 1 - i, j] ^ x[i, x.shape[1] - 1 - j],
            ]
        )
        return self.compute(x.shape, formula, "point")

    def transpose(self, x):
        return self.compute(x.shape[::-1], lambda i, j: x[j, i] + 1, "turned")

    def stencil(self, x):
        taps = [(self.rng.randint(-2, 2), self.rng.randint(-1, 1)) for _ in range(2)]
        return self.compute(
            x.shape,
            lambda i, j: x[i, j] + sum(self.read(x, i + a, j + b) * 2 for a, b in taps),
            "stencil",
        )

    def window(self, x):
        (a, b), stride = (
            self.rng.choice([(2, 0), (1, 1), (0, 2), (2, 1)]),
            self.rng.choice([1, 1, 2]),
        )
        rows, columns = te.maximum(x.shape[0] - a, 0), te.maximum(x.shape[1] - b, 0)
        r, c = te.reduce_axis((0, a + 1), "r"), te.reduce_axis((0, b + 1), "c")
        formula = self.rng.choice(
            [
                lambda i, j: x[i * stride, j] + x[i * stride + a, j + b] * 3,
                lambda i, j: te.sum(x[i * stride + r, j + c], axis=[r, c]),
            ]
        )
        return self.compute(((rows + stride - 1) // stride, columns), formula, "window")

    def upsample(self, x):
        return self.compute((x.shape[0] * 2, x.shape[1]), lambda i, j: x[i // 2, j] + 1, "doubled")

    def interleaved(self, x):
        """Rows of a few values to each pixel, and rows that repeat each value."""
        (n, m), count = x.shape, self.rng.choice([2, 3, 4])
        pixels = self.compute(
            (n, m, count), lambda i, j, c: self.read(x, i, j + c - 1) * 3, "pixels"
        )
        if self.rng.random() < 0.5:
            return self.compute(
                x.shape, lambda i, j: pixels[i, j, 0] - pixels[i, m - 1 - j, count - 1], "mixed"
            )
        return self.compute(
            (n, m * count),
            lambda i, j: pixels[i, j // count, j % count] + x[i, j // count],
            "spread",
        )

    def reshape(self, x):
        n, m = x.shape
        flat = self.compute((n * m,), lambda f: x[f // m, f % m], "flat")
        return self.compute((m, n), lambda i, j: flat[i * n + j] + 1, "reshaped")

    def cube(self, x):
        planes = self.compute((x.shape[0], 2, x.shape[1]), lambda i, p, j: x[i, j] * 2, "cube")
        return self.compute(x.shape, lambda i, j: planes[i, 0, j] + planes[i, 1, j] * 3, "merged")

    def contraction(self, x):
        k = te.reduce_axis((0, x.shape[1]), "k")
        plain = self.rng.random() < 0.5

        def element(i, j):
            total = te.sum(x[i, k] * x[j, k], axis=k)
            return total if plain else total * 2 + self.read(x, i, j)

        return self.compute((x.shape[0], te.minimum(x.shape[0], 5)), element, "product")

    def reduction(self, x):
        reducer = self.rng.choice([te.sum, te.sum, te.max, te.min, te.prod, parity])
        k = te.reduce_axis((self.rng.choice([0, 0, 1]), x.shape[1]), "k")
        where = self.rng.choice([lambda i: None, lambda i: x[i, k] % 2 == 0, lambda i: k != i])
        rows = self.compute(x.shape[:1], lambda i: reducer(x[i, k], axis=k, where=where(i)), "rows")
        return self.spread(x, rows)

    def total(self, x):
        r, c = te.reduce_axis((0, x.shape[0]), "r"), te.reduce_axis((0, x.shape[1]), "c")
        whole = self.compute(
            (), lambda: te.sum((x[r, c] % 8).astype("float32"), axis=[r, c]), "all"
        )
        return self.compute(x.shape, lambda i, j: x[i, j] + whole().astype(self.dtype), "shifted")

    def nested(self, x):
        k, q = te.reduce_axis((0, x.shape[1]), "k"), te.reduce_axis((0, 3), "q")
        formula = self.rng.choice(
            [
                lambda i: te.sum(te.max(self.read(x, i + q, k), axis=q), axis=k),
                lambda i: te.sum(te.sum(self.read(x, i + q, k), axis=q), axis=k),
                lambda i: te.max(te.max(x[i, k] + q, axis=q), axis=k),
                lambda i: te.sum(x[i, k], axis=k) - te.max(self.read(x, q, i), axis=q),
                lambda i: te.if_then_else(i % 2 == 0, te.sum(x[i, k], axis=k), 7),
            ]
        )
        return self.spread(x, self.compute(x.shape[:1], formula, "nested"))

    def triangle(self, x):
        shape = self.rng.randrange(3)

        def element(i, j):
            if shape == 2:
                r = te.reduce_axis((0, te.minimum(i + 1, 3)), "r")
                c = te.reduce_axis((0, r + 1), "c")
                return te.sum(x[i - c, j], axis=[r, c])
            k = te.reduce_axis((j, x.shape[1]) if shape else (0, j + 1), "k")
            return te.sum(x[i, k], axis=k)

        return self.compute(x.shape, element, "triangle")

    def ragged(self, x):
        m = x.shape[1]
        ends = self.compute(
            x.shape[:1], lambda i: self.read(x, i, i * 0).astype("int64") % (m + 1), "ends"
        )
        from_zero = self.rng.random() < 0.5

        def row(i):
            k = te.reduce_axis((0 if from_zero else self.read(ends, i - 1) // 2, ends[i]), "k")
            return te.sum(x[i, k], axis=k)

        return self.spread(x, self.compute(x.shape[:1], row, "ragged"))

    def tuples(self, x):
        if self.rng.random() < 0.5:
            a, b = self.compute(x.shape, lambda i, j: (x[i, j] + 1, x[i, j] * 2), "pair")
            return self.compute(x.shape, lambda i, j: a[i, j] * self.read(b, i + 1, j), "joined")
        k = te.reduce_axis((0, x.shape[1]), "k")
        best, at = self.compute(x.shape[:1], lambda i: argmax((x[i, k], k), axis=k), "best")
        return self.compute(
            x.shape, lambda i, j: te.if_then_else(j == at[i], best[i], x[i, j] // 2), "marked"
        )

    def fold(self, x):
        k, first = te.reduce_axis((0, x.shape[1]), "k"), te.const(1, self.dtype)
        rows = self.compute(
            x.shape[:1], lambda i: te.fold(first, lambda h: h * 3 + x[i, k], axis=k), "hashes"
        )
        return self.spread(x, rows)

    def gather(self, x):
        def element(i, j):
            at = self.other(x, i, j).astype("int64")
            if self.rng.random() < 0.5:
                return x[at % x.shape[0], j]
            return self.read(x, i, at % 16 - 2)

        return self.compute(x.shape, element, "gathered")

    def lookup(self, x):
        """Indices that only a check at run time shows to be in bounds."""
        n, m = x.shape
        dtype = self.rng.choice(["int8", "uint16", "int32", "int64"])
        at = self.compute(x.shape, lambda i, j: (x[i, j].astype("int64") % n).astype(dtype), "at")
        match self.rng.randrange(3):
            case 0:
                return self.compute(x.shape, lambda i, j: x[at[i, j], j], "found")
            case 1:
                name = self.name("sent")
                return te.scatter(x, x.shape, lambda i, j: ((at[i, j], j), x[i, j]), "add", name)

        def chase(own, i, j):
            return te.if_then_else(at[i, j] < i, own[at[i, j], m - 1 - j] * 3, x[i, j])

        return te.recurrence(x.shape, self.dtype, chase, name=self.name("chased"))

    def normalized(self, x):
        """One axis serves several reductions, as in a softmax."""
        k = te.reduce_axis((0, x.shape[1]), "k")
        top = self.compute(x.shape[:1], lambda i: te.max(x[i, k], axis=k), "top")
        big = self.compute(x.shape, lambda i, j: x[i, j] * 2 > top[i], "big")
        count = self.compute(x.shape[:1], lambda i: te.sum(x[i, k], axis=k, where=big[i, k]), "sum")
        return self.compute(x.shape, lambda i, j: x[i, j] * count[i] - top[i], "normal")

    def recurrence(self, x):
        taps = self.rng.sample([(1, 0), (0, 1), (1, 1), (1, -1), (2, 0), (0, 2), (1, -2)], 2)
        taps = taps[: self.rng.randint(1, 2)]

        def element(own, i, j):
            value = x[i, j]
            for a, b in taps:
                inside = te.all(i >= a, j >= b, j - b < x.shape[1])
                value = value * 3 + te.if_then_else(inside, own[i - a, j - b], 1)
            return value

        def solve(own, i, j):
            k = te.reduce_axis((0, i), "k")
            return x[i, j] - te.sum(own[k, j], axis=k)

        function = element if self.rng.random() < 0.85 else solve
        return self.ending(te.recurrence(x.shape, self.dtype, function, name=self.name("rec")))

    def ending(self, history):
        """All of a history, or just its last step."""
        n, m = history.shape
        if self.rng.random() < 0.7:
            return history
        return self.compute((te.minimum(n, 1), m), lambda i, j: history[n - 1, j], "last")

    def scatter(self, x):
        n, m = x.shape
        write = self.rng.choice(
            [
                lambda i, j: ((x[i, j].astype("int64") % n, j), x[i, j]),
                lambda i, j: ((i, x[i, j].astype("int64") % m), x[i, j], x[i, j] % 3 > 0),
                lambda i, j: ((i // 2, j), x[i, j]),
                lambda i, j: ((n - 1 - i, j), x[i, j], j % 2 == 0),
                lambda i, j: ((i, (i + j) % m), x[i, j]),
            ]
        )
        combine = self.rng.choice([None, "add", "max", lambda old, new: old * 3 + new])
        init = self.compute(x.shape, lambda i, j: self.other(x, i, j), "init")
        domain = (n // 2, m) if self.rng.random() < 0.3 else x.shape
        return te.scatter(init, domain, write, combine, name=self.name("scattered"))

    def scan(self, x):
        rng, (n, m) = self.rng, x.shape
        lag, shift = rng.choice([1, 1, 2]), rng.choice([0, 0, 1, -1, 2])
        shapes = [x.shape, *rng.choice([[], [], [x.shape], [(n,)]])]
        states = [te.placeholder(shape, x.dtype, name=self.name("state")) for shape in shapes]
        inits = [
            self.compute((lag, *shape[1:]), lambda t, *j: self.read(x, t, sum(j, t * 0)), "first")
            for shape in shapes
        ]

        def before(state, t, j):
            if state.ndim == 1:
                return state[t - 1]
            if shift == 2:
                return state[t - lag, j] + state[0, m - 1 - j]
            return state[t - lag, clamp(j + shift, m) if shift else j]

        step = self.compute(x.shape, lambda t, j: before(states[0], t, j) * 3 + x[t, j], "step")
        if rng.random() < 0.3:
            k, wide = te.reduce_axis((0, m), "k"), step
            step = self.compute(x.shape, lambda t, j: te.sum(wide[t, k], axis=k) + x[t, j], "mixed")
        elif rng.random() < 0.15:
            step = self.ordered_step(step)
        if len(states) > 1 or rng.random() < 0.3:
            part = step
            step = self.compute(x.shape, lambda t, j: part[t, j] ^ before(states[-1], t, j), "next")
        updates = [step]
        if len(states) > 1 and states[1].ndim == 1:
            updates.append(self.compute((n,), lambda t: states[1][t - 1] + 2, "counter"))
        elif len(states) > 1:
            updates.append(self.compute(x.shape, lambda t, j: states[0][t - 1, j] + 1, "echo"))
        inits, updates = (
            [y if y.dtype == x.dtype else y.astype(x.dtype) for y in each]
            for each in (inits, updates)
        )
        return self.ending(te.scan(inits, updates, states, name=self.name("scan"))[0])

    def ordered_step(self, x):
        """A recurrence or a scatter that stays within each row."""
        name = self.name("inner")
        if self.rng.random() < 0.5:
            return te.scatter(x, x.shape, lambda t, j: ((t, j // 2), x[t, j]), "add", name)
        return te.recurrence(
            x.shape,
            self.dtype,
            lambda own, t, j: x[t, j] + te.if_then_else(j > 0, own[t, j - 1], 0),
            name=name,
        )

    def compaction(self, x):
        """A size that is read from data."""
        k = te.reduce_axis((0, x.shape[0]), "k")
        kept = self.compute(
            (), lambda: te.sum((self.read(x, k, k) % 4 > 0).astype("int64"), axis=k), "kept"
        )
        return self.compute((kept(), x.shape[1]), lambda i, j: x[i, j] + 1, "head")


def clamp(index, size):
    return te.maximum(te.minimum(index, size - 1), 0)


def mirror(index, size):
    last = size - 1
    return clamp(last - te.abs(last - te.abs(index)), size)


BORDERS = {"wrap": lambda index, size: index % size, "clamp": clamp, "mirror": mirror}
