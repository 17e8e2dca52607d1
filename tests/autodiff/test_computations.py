"""Gradients of each kind of computation, against finite differences."""

import numpy as np
import pytest

import topi
from tedsl import te
from tests.autodiff.checking import check, normal


def over(size, start=0):
    return te.reduce_axis((start, size))


def summing(shape, size, term):
    """The tensor of `sum(term(*index, k) for k in range(size))`."""
    k = over(size)
    return te.compute(shape, lambda *i: te.sum(term(*i, k), axis=k))


def triangle(a, x):
    return te.compute(x.shape, lambda i: te.sum(a[i, k := over(i + 1)] * x[k], axis=k))


def band(x):
    return te.compute((4,), lambda i: te.sum(te.sin(x[k := over(i + 3, i)]), axis=k))


def sparse_product(values, columns, starts, x):
    def row(i):
        k = over(starts[i + 1], starts[i])
        return te.sum(values[k] * x[columns[k]], axis=k)

    return te.compute((starts.shape[0] - 1,), row)


def nested(a, b):
    j, k = over(a.shape[1]), over(b.shape[1])
    return te.compute(
        a.shape[:1], lambda i: te.sqrt(te.sum(te.exp(te.sum(a[i, j] * b[j, k], axis=j)), axis=k))
    )


def one_axis_twice(x):
    k = over(x.shape[0])
    return te.compute(
        x.shape,
        lambda i: te.if_then_else(i > 0, te.sum(x[k] * x[i], axis=k), 2) * te.max(x[k], axis=k),
    )


def nearest(a, b):
    j, c = over(b.shape[0]), over(b.shape[1])
    return te.compute(
        a.shape[:1], lambda i: te.min(te.sum((a[i, c] - b[j, c]) ** 2, axis=c), axis=j)
    )


def log_sum(x):
    reducer = te.comm_reducer(lambda a, b: te.log(te.exp(a) + te.exp(b)), te.min_value)
    return te.compute(x.shape[:1], lambda i: reducer(x[i, k := over(x.shape[1])], axis=k))


def moments(x):
    def merge(a, b):
        count = a[0] + b[0]
        gap, share = b[1] - a[1], b[0] / te.maximum(count, 0.5)
        return count, a[1] + gap * share, a[2] + b[2] + gap * gap * a[0] * share

    k, one = over(x.shape[0]), te.const(1, x.dtype)
    welford = te.comm_reducer(merge, lambda *_: (0, 0, 0))
    _, mean, squares = te.compute((), lambda: welford((one, x[k], one * 0), axis=k))
    return mean * squares


def horner(coefficients, x):
    k = over(coefficients.shape[0])
    return te.compute(
        x.shape, lambda i: te.fold(x[i], lambda y: y * x[i] + coefficients[k], axis=k)
    )


def stopping_fold(x):
    def element(i):
        j, k = over(i + 1), over(2)
        return te.fold(
            (x[0], te.const(0)),
            lambda s: (te.tanh(s[0]) + x[j] * x[k], s[1] + 1),
            axis=[j, k],
            where=j != 1,
            until=lambda s: s[1] == 5,
        )[0]

    return te.compute(x.shape, element)


def fold_of_folds(x):
    j, k = over(3), over(2)
    inner = lambda a: te.fold(a, lambda b: te.sin(b * a + x[j + k]), axis=k)  # noqa: E731
    return te.compute((), lambda: te.fold(x[0], inner, axis=j))


def forward_substitution(a, b):
    def element(x, i):
        k = over(i)
        return (b[i] - te.sum(a[i, k] * x[k], axis=k)) / (3 + a[i, i] ** 2)

    return te.recurrence(b.shape, b.dtype, element)


def soft_alignment(cost):
    def element(d, i, j):
        above = te.if_then_else(i > 0, d[i - 1, j], 0)
        return cost[i, j] * te.tanh(above + te.if_then_else(j > 0, d[i, j - 1], 1))

    return te.recurrence(cost.shape, cost.dtype, element)


def along_a_tree(x, parent):
    step = lambda r, i: te.if_then_else(i > 0, r[parent[i]] * x[i], x[0])  # noqa: E731
    return te.recurrence(x.shape, x.dtype, step)


def fold_in_recurrence(x):
    step = lambda r, i: x[i] + te.prod(te.cos(r[k := over(i)]), axis=k)  # noqa: E731
    return te.recurrence(x.shape, x.dtype, step)


def scanned(x, given, step):
    state = te.placeholder(x.shape, x.dtype, "state")
    return te.scan(te.compute((given, *x.shape[1:]), lambda *i: x[i]), step(state), state)


def recurrent(x, w):
    def step(h):
        mixed = summing(x.shape, w.shape[0], lambda t, j, k: h[t - 1, k] * w[k, j])
        return te.compute(x.shape, lambda t, j: te.tanh(mixed[t, j] + x[t, j]) * h[t - 2, j])

    return scanned(x, 2, step)


def busy_steps(x, order):
    """A step with a gather, a recurrence, a scatter and a fold."""

    def step(h):
        picked = te.compute(x.shape, lambda t, j: h[t - 1, order[j]] * x[t, j])
        totals = te.recurrence(
            x.shape,
            x.dtype,
            lambda r, t, j: te.if_then_else(j > 0, te.sin(r[t, j - 1]), 0) + picked[t, j],
        )
        moved = te.scatter(totals, x.shape, lambda t, j: ((t, order[j]), picked[t, j]))
        k = over(x.shape[1])
        return te.compute(x.shape, lambda t, j: te.prod(te.cos(moved[t, k] - x[t, j]), axis=k))

    return scanned(x, 1, step)


def two_states(x):
    a, b = te.placeholder(x.shape, x.dtype), te.placeholder(x.shape[:1], x.dtype)
    inits = [te.compute((1, x.shape[1]), lambda _, j: x[0, j]), te.compute((1,), lambda _: x[0, 0])]
    updates = [
        te.compute(x.shape, lambda t, j: te.sin(a[t - 1, j] + b[t - 1]) * x[t, j]),
        summing(x.shape[:1], x.shape[1], lambda t, k: a[t - 1, k] * 0.5),
    ]
    return te.scan(inits, updates, [a, b])[0]


def scattering(combine):
    def scatter(start, at, items):
        write = lambda i: (at[i], te.sin(items[i]) * 2, i != 3)  # noqa: E731
        return te.scatter(start, at.shape, write, combine)

    return scatter


def reading(shape, index):
    return lambda x: te.compute(shape, lambda *i: te.sin(x[index(*i)]))


AT = np.array([2, 0, 2, 1, 2, 0])
SCATTERED = normal(4), AT, normal(6)
CASES = {
    "product": (lambda a, b: a @ b, normal(3, 4), normal(4, 2)),
    "broadcast": (lambda a, b: a * b + b, normal(2, 1, 3), normal(4, 1)),
    "diagonal": (reading((3,), lambda i: (i, i)), normal(3, 3)),
    "reversed": (reading((3,), lambda i: 5 - 2 * i), normal(7)),
    "skewed": (reading((3, 4), lambda i, j: (i + j, j)), normal(6, 4)),
    "strides": (
        lambda x, w: summing((4,), 3, lambda i, k: x[2 * i + 3 * k] * w[k]),
        normal(14),
        normal(3),
    ),
    "wide window": (
        lambda x, w: summing((19,), 20, lambda i, k: x[i + k] * w[k]),
        normal(38),
        normal(20),
    ),
    "clamped": (reading((9, 3), lambda i, k: te.clamp(i + k - 3, 0, 4)), normal(5)),
    "mirrored": (reading((7,), lambda i: te.abs(i - 3)), normal(4)),
    "periodic": (reading((11,), lambda i: (i - 1) % 4), normal(4)),
    "repeated": (reading((11,), lambda i: i // 3), normal(4)),
    "squares": (reading((4, 2), lambda i, j: (i * i, j)), normal(10, 2)),
    "reshaped": (lambda x: np.sin(x.T.reshape(4, 2, 3)).reshape(-1), normal(2, 3, 4)),
    "triangle": (triangle, normal(4, 4), normal(4)),
    "band": (band, normal(6)),
    "gathered": (lambda x, at: np.sin(x[at]), normal(3, 2), AT),
    "channels": (lambda x, at: np.sin(x[:, :, at]) * x[:, :, at[::-1]], normal(2, 2, 3), AT),
    "one in each row": (lambda x, at: np.sin(x[np.arange(6), at]), normal(6, 3), AT),
    "masked product": (lambda a: np.where(np.tri(3, dtype=bool), a @ a.T, 0) @ a, normal(3, 2)),
    "coordinates": (
        lambda x, p: te.compute(x.shape, lambda c, i: x[c, i] * p[i, 0] * p[i, 1]),
        normal(2, 3),
        normal(3, 2),
    ),
    "ragged": (sparse_product, normal(6), AT, np.array([0, 2, 2, 6]), normal(3)),
    "nested sums": (nested, normal(2, 3), normal(3, 4)),
    "one axis twice": (one_axis_twice, normal(4)),
    "nearest": (nearest, normal(3, 2), normal(4, 2)),
    "product with a zero": (lambda x: x.prod(1), np.array([[2.0, 0.0, 3.0], [1.0, 2.0, 4.0]])),
    "own reducer": (log_sum, normal(2, 3)),
    "reducer of tuples": (moments, normal(4)),
    "fold": (horner, normal(3), normal(4)),
    "fold that stops": (stopping_fold, normal(5)),
    "fold of folds": (fold_of_folds, normal(4)),
    "running product": (lambda x: topi.cumprod(x, 1, reverse=True), normal(2, 4)),
    "substitution": (forward_substitution, normal(4, 4), normal(4)),
    "alignment": (soft_alignment, normal(3, 4)),
    "tree": (along_a_tree, normal(5), np.array([0, 0, 1, 1, 0])),
    "fold in a recurrence": (fold_in_recurrence, normal(4)),
    "scan": (recurrent, normal(5, 3), normal(3, 3)),
    "busy steps": (busy_steps, normal(3, 3), np.array([2, 0, 2])),
    "two states": (two_states, normal(4, 2)),
    "replacing scatter": (scattering(None), *SCATTERED),
    "adding scatter": (scattering("add"), *SCATTERED),
    "largest scatter": (scattering("max"), *SCATTERED),
    "own scatter": (scattering(lambda old, new: te.sin(old) * new + 1), *SCATTERED),
}
cases = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
QUICK = ["strides", "ragged", "fold", "substitution", "scan", "own scatter"]


@pytest.mark.parametrize("name", CASES)
def test_derivatives(name):
    check(*CASES[name], twice=name in QUICK)


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in CASES if n not in QUICK)]
)
def test_compiled(name):
    check(*CASES[name], compiled=True)


@pytest.mark.slow
@cases
def test_second_derivatives(case):
    check(*case, twice=True)


@pytest.mark.slow
@cases
def test_compiled_with_symbolic_sizes(case):
    check(*case, compiled=True, dynamic=True)
