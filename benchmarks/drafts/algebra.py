"""Drafts from linear algebra and attention: spellings of a product, recurrences and masks."""

from collections.abc import Callable
from functools import partial

import numpy as np

import tedsl
import topi
from benchmarks.races import Race, floats, in_torch
from tedsl import te
from tedsl.te import Tensor, Value


def _by_range(a: Tensor, b: Tensor) -> Tensor:
    def element(i: Value, j: Value) -> Value:
        k = te.reduce_axis((0, i + 1), name="k")
        return te.sum(a[i, k] * b[k, j], axis=k)

    return te.compute(a.shape, element, name="product")


def _by_mask(a: Tensor, b: Tensor) -> Tensor:
    k = te.reduce_axis((0, a.shape[1]), name="k")
    return te.compute(
        a.shape,
        lambda i, j: te.if_then_else(j <= i, te.sum(a[i, k] * b[k, j], axis=k), 0),
        "product",
    )


def _flattened(a: Tensor, b: Tensor) -> Tensor:
    n = a.shape[0]
    k = te.reduce_axis((0, n), name="k")
    return te.compute((n * n,), lambda f: te.sum(a[f // n, k] * b[k, f % n], axis=k), "product")


def product(spelling: Callable[..., Tensor], oracle: Callable[..., np.ndarray]) -> Race:
    inputs, plain = [floats(512, 512), floats(512, 512, seed=1)], tedsl.jit(topi.matmul)
    return Race(spelling, inputs, {"tedsl, plain": plain}, oracle=oracle, in_mean=False)


def _definite(n: int) -> np.ndarray:
    a = floats(n, n)
    return a @ a.T / n + np.eye(n, dtype="float32")


def cholesky() -> Race:
    import scipy.linalg

    def factor(a: Tensor) -> Tensor:
        def element(lower: Tensor, i: Value, j: Value) -> Value:
            k = te.reduce_axis((0, j), name="k")
            rest = a[i, j] - te.sum(lower[i, k] * lower[j, k], axis=k)
            value = te.if_then_else(i == j, te.sqrt(rest), rest / lower[j, j])
            return te.if_then_else(j <= i, value, 0)

        return te.recurrence(a.shape, a.dtype, element, name="lower")

    library = partial(scipy.linalg.cholesky, lower=True, check_finite=False)
    return Race(factor, [_definite(512)], {"SciPy": library})


def triangular_solve() -> Race:
    import scipy.linalg

    def solve(lower: Tensor, b: Tensor) -> Tensor:
        def element(x: Tensor, i: Value, j: Value) -> Value:
            k = te.reduce_axis((0, i), name="k")
            return (b[i, j] - te.sum(lower[i, k] * x[k, j], axis=k)) / lower[i, i]

        return te.recurrence(b.shape, b.dtype, element, name="x")

    library = partial(scipy.linalg.solve_triangular, lower=True, check_finite=False)
    return Race(solve, [np.linalg.cholesky(_definite(512)), floats(512, 512)], {"SciPy": library})


def _causal(scores: Tensor) -> Tensor:
    def masked(*index: Value) -> Value:
        return te.if_then_else(index[-1] <= index[-2], scores[index], -np.inf)

    return te.compute(scores.shape, masked, name="masked")


def causal_softmax() -> Race:
    def oracle(x: np.ndarray) -> np.ndarray:
        return np.tril(np.exp(x)) / np.tril(np.exp(x)).sum(1, keepdims=True)

    peers = {"tedsl, unmasked": tedsl.jit(topi.nn.softmax)}
    return Race(
        lambda x: topi.nn.softmax(_causal(x)),
        [floats(512, 512)],
        peers,
        oracle=oracle,
        in_mean=False,
    )


def causal_attention(length: int = 1024) -> Race:
    from torch.nn.functional import scaled_dot_product_attention

    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        heads, n, width = q.shape
        d = te.reduce_axis((0, width), name="d")
        scores = te.compute(
            (heads, n, n),
            lambda h, i, j: te.sum(q[h, i, d] * k[h, j, d], axis=d) / width**0.5,
            "scores",
        )
        masked = _causal(scores)
        j = te.reduce_axis((0, n), name="j")
        peak = te.compute((heads, n), lambda h, i: te.max(masked[h, i, j], axis=j), name="peak")
        weights = te.compute(
            masked.shape, lambda h, i, j: te.exp(masked[h, i, j] - peak[h, i]), "weights"
        )
        total = te.compute((heads, n), lambda h, i: te.sum(weights[h, i, j], axis=j), name="total")
        return te.compute(
            q.shape,
            lambda h, i, c: te.sum(weights[h, i, j] / total[h, i] * v[h, j, c], axis=j),
            "out",
        )

    def library(*operands: object) -> object:
        return scaled_dot_product_attention(*(x[None] for x in operands), is_causal=True)[0]

    inputs = [floats(8, length, 64, seed=seed) for seed in range(3)]
    return Race(attention, inputs, {"PyTorch": in_torch(library)})


def cube() -> Race:
    peers = {"tedsl, x * x * x": tedsl.jit(lambda x: x * x * x)}
    return Race(lambda x: x**3, [floats(1 << 16)], peers, oracle=lambda x: x**3, in_mean=False)


def flat_transpose() -> Race:
    def flattened(x: Tensor) -> Tensor:
        n, m = x.shape
        return te.compute((n * m,), lambda f: x[f % n, f // n], name="flat")

    return Race(flattened, [floats(500, 700)], {"NumPy": lambda x: x.T.ravel()}, dynamic=True)


RACES = {
    "product by range": partial(product, _by_range, lambda a, b: np.tril(a) @ b),
    "product by mask": partial(product, _by_mask, lambda a, b: np.tril(a @ b)),
    "product flattened": partial(product, _flattened, lambda a, b: (a @ b).ravel()),
    "cholesky": cholesky,
    "triangular solve": triangular_solve,
    "causal softmax": causal_softmax,
    "causal attention": causal_attention,
    "cube": cube,
    "flat transpose": flat_transpose,
}
