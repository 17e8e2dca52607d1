"""Pipelines for the steps on reductions that need earlier ones: softmaxes, and factorisations."""

import math

from tedsl import te
from tests.fuzz.pipelines import Pipeline


class ChainPipeline(Pipeline):
    """Weights are powers of two, so that each result is a whole number once it is rounded."""

    dtypes = ("int32", "int64")
    kinds = (*["attention"] * 5, *["factorisation"] * 3, "pointwise", "transpose", "scatter")

    def attention(self, x):
        rng, (n, m) = self.rng, x.shape
        k, q = te.reduce_axis((0, m), "k"), te.reduce_axis((0, 2), "q")
        seen = rng.choice(
            [
                lambda i, j: j >= 0,
                lambda i, j: j < i,
                lambda i, j: (j <= i + 1) & (j > i - 3),
                lambda i, j: x[i, j] % 3 == 0,
            ]
        )
        score = rng.choice(
            [lambda i, j: x[i, j] % 4, lambda i, j: te.sum(self.read(x, i + q, j) % 2, axis=q)]
        )
        scores = self.compute(x.shape, lambda i, j: score(i, j).astype("float32") * 1.0, "scores")
        hidden = rng.random() < 0.6
        where = (lambda i: None) if hidden else (lambda i: seen(i, k))
        if hidden:
            plain = scores
            scores = self.compute(
                x.shape, lambda i, j: te.if_then_else(seen(i, j), plain[i, j], -math.inf), "masked"
            )
        top = self.compute((n,), lambda i: te.max(scores[i, k], axis=k, where=where(i)), "top")
        shift = rng.choice([top, lambda i: te.if_then_else(top[i] == -math.inf, 0, top[i])])
        powers = self.compute(x.shape, lambda i, j: te.exp2(scores[i, j] - shift(i)), "powers")
        total = self.compute((n,), lambda i: te.sum(powers[i, k], axis=k, where=where(i)), "total")
        inside, after = rng.choice([(total, None), (None, total), (None, top), (None, None)])

        def mix(i, d):
            term = powers[i, k] * (self.read(x, d, k) % 5).astype("float32")
            return te.sum(term if inside is None else term * inside[i], axis=k, where=where(i))

        mixed = self.compute((n, rng.choice([1, 3, 4])), mix, "mixed")

        def rounded(i, d):
            value = (mixed[i, d] if after is None else mixed[i, d] + after[i]) * 64
            return te.if_then_else(te.abs(value) < math.inf, te.round(value), 77).astype(self.dtype)

        return self.compute(mixed.shape, rounded, "attended")

    def factorisation(self, x):
        size, shape = te.minimum(*x.shape), self.rng.randrange(3)

        def element(own, i, j):
            k = te.reduce_axis((te.maximum(i - 3, 0) if shape == 2 else 0, i if shape else j), "k")
            if shape:
                return x[i, j] * 3 - te.sum(own[k, j] * x[i, k], axis=k)
            rest = x[i, j] - te.sum(own[i, k] * own[j, k], axis=k)
            return te.if_then_else(j < i, rest ^ own[j, j], te.if_then_else(j == i, rest, 1))

        return te.recurrence((size, size), self.dtype, element, name=self.name("factor"))
