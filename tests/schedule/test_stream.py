"""`s.stream`, against NumPy's run of the same formulas."""

import math

import numpy as np
import pytest

import tedsl
import topi
from tedsl import te
from tedsl.ir import Allocate, find
from tedsl.schedule import record

RNG = np.random.default_rng(0)
N, D = 21, 5


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


def streamed(last, length, out=None):
    s = te.create_schedule(last if out is None else out)
    (k,) = last.op.reduce_axis
    loop = s[last].split(k, length)[0] if length else k
    s[last].reorder(*last.op.axis[:-1], loop, last.op.axis[-1]) if last.ndim > 1 else None
    s.stream(last, loop)
    return s


def scratch(s, args):
    found = find(Allocate, tedsl.lower(s, args).body)
    return sum(math.prod(size.value for size in each.shape) for each in found)


class Attention:
    """Each spelling is a method, which takes the scores and a mask."""

    def __init__(self, spelling, mask, n=N):
        self.q, self.v = (te.placeholder((n, D), name=name) for name in "qv")
        self.allowed = te.placeholder((n, n), "bool", name="allowed")
        self.n, e = n, te.reduce_axis((0, D), "e")
        self.k = te.reduce_axis((0, n), "k")
        x = te.compute((n, n), lambda i, j: te.sum(self.q[i, e] * self.q[j, e], axis=e), name="x")
        masks = {
            "causal": lambda i, j: j < i,
            "data": self.allowed,
            "band": lambda i, j: (j <= i) & (j > i - 6),
        }
        self.last, self.out = getattr(self, spelling)(x, masks[mask])
        self.args = [self.q, self.v, self.allowed, self.out]

    def rows(self, function, name):
        return te.compute((self.n,), function, name=name)

    def square(self, function, name):
        return te.compute((self.n, self.n), function, name=name)

    def mix(self, function):
        return te.compute(self.v.shape, function, name="mix")

    def normalised_first(self, x, mask):
        k = self.k
        y = self.square(lambda i, j: te.if_then_else(mask(i, j), x[i, j] * 0.3, -math.inf), "y")
        m = self.rows(lambda i: te.max(y[i, k], axis=k), "m")
        e = self.square(lambda i, j: te.exp(y[i, j] - m[i]), "e")
        total = self.rows(lambda i: te.sum(e[i, k], axis=k), "total")
        p = self.square(lambda i, j: e[i, j] / total[i], "p")
        return (self.mix(lambda i, d: te.sum(p[i, k] * self.v[k, d], axis=k)),) * 2

    def normalised_last(self, x, mask):
        k = self.k
        y = self.square(lambda i, j: x[i, j] + te.if_then_else(mask(i, j), 0.0, -math.inf), "y")
        m = self.rows(lambda i: te.max(y[i, k], axis=k), "m")
        e = self.square(lambda i, j: te.exp(0.3 * (y[i, j] - m[i])), "e")
        total = self.rows(lambda i: te.sum(e[i, k], axis=k), "total")
        mix = self.mix(lambda i, d: te.sum(e[i, k] * self.v[k, d], axis=k))
        return mix, te.compute(mix.shape, lambda i, d: mix[i, d] / total[i], name="out")

    def with_where(self, x, mask):
        k, v = self.k, self.v
        m = self.rows(lambda i: te.max(x[i, k], axis=k, where=mask(i, k)), "m")

        def weight(i):
            return te.exp2(x[i, k] * (0.3 / math.log(2)) - m[i] * (0.3 / math.log(2)))

        total = self.rows(lambda i: te.sum(weight(i), axis=k, where=mask(i, k)), "total")
        mix = self.mix(
            lambda i, d: te.sum(weight(i) / total[i] * v[k, d], axis=k, where=mask(i, k))
        )
        return mix, mix

    def guarded(self, x, mask):
        k = self.k
        y = self.square(lambda i, j: te.if_then_else(mask(i, j), x[i, j] * 0.3, -math.inf), "y")
        m = self.rows(lambda i: te.max(y[i, k], axis=k), "m")
        e = self.square(lambda i, j: te.exp(y[i, j] - te.maximum(m[i], -1e30)), "e")
        total = self.rows(lambda i: te.sum(e[i, k], axis=k), "total")
        p = self.square(lambda i, j: te.if_then_else(total[i] > 0, e[i, j] / total[i], 0), "p")
        return (self.mix(lambda i, d: te.sum(p[i, k] * self.v[k, d], axis=k)),) * 2

    def through_logsumexp(self, x, mask):
        k = self.k
        y = self.square(lambda i, j: te.if_then_else(mask(i, j), x[i, j] * 0.3, -math.inf), "y")
        m = self.rows(lambda i: te.max(y[i, k], axis=k), "m")
        log = self.rows(lambda i: m[i] + te.log(te.sum(te.exp(y[i, k] - m[i]), axis=k)), "log")
        return (self.mix(lambda i, d: te.sum(te.exp(y[i, k] - log[i]) * self.v[k, d], axis=k)),) * 2


def attention(q, v, allowed, empty):
    x = np.where(allowed, q.astype("float64") @ q.T * 0.3, -np.inf)
    with np.errstate(invalid="ignore"):
        e = np.exp(x - x.max(1, keepdims=True))
    return np.where(allowed.any(1, keepdims=True), e / e.sum(1, keepdims=True) @ v, empty)


@pytest.mark.parametrize(
    ("spelling", "mask", "length", "empty"),
    [
        ("normalised_first", "causal", 8, np.nan),
        ("normalised_first", "data", None, np.nan),
        ("normalised_last", "band", 4, np.nan),
        ("normalised_last", "data", 8, np.nan),
        ("with_where", "causal", None, 0),
        ("with_where", "data", 4, 0),
        ("guarded", "data", 4, 0),
        ("through_logsumexp", "causal", 4, np.nan),
    ],
)
def test_attention_keeps_its_answer_in_rows_and_blocks_that_are_wholly_masked(
    spelling, mask, length, empty
):
    case = Attention(spelling, mask)
    s = streamed(case.last, length, case.out)
    assert scratch(s, case.args) < N * N / 2
    i, j = np.indices((N, N))
    allowed = {"causal": j < i, "band": (j <= i) & (j > i - 6), "data": (i * j % 7 > 2) & (j > i)}[
        mask
    ]
    q, v = normal(N, D) * 12, normal(N, D)  # Scores in the hundreds.
    found = tedsl.build(s, case.args)(q, v, allowed)
    np.testing.assert_allclose(found, attention(q, v, allowed, empty), atol=2e-4)


def test_symbolic_lengths_later_steps_and_records():
    case = Attention("normalised_last", "band", te.var("n"))
    s = streamed(case.last, 4, case.out)
    outer, rows = s[case.last].split(case.last.op.axis[0], 4)
    s[case.last].reorder(outer, s[case.last].op.reduce_axis[0], case.last.op.axis[1], rows)
    s[case.last].vectorize(rows)
    s[case.last].parallel(outer)
    s["e"].vectorize(s["e"].op.axis[-1])
    s["total"].unroll(s["total"].loops[2])
    kernel = tedsl.build(s, case.args)
    for n in (0, 1, 9):
        (i, j), q, v = np.indices((n, n)), normal(n, D), normal(n, D)
        allowed = (j <= i) & (j > i - 6)
        np.testing.assert_allclose(
            kernel(q, v, allowed), attention(q, v, allowed, 0) if n else v, atol=1e-5
        )
    exec(s.as_python(), scope := {"te": te, "out": case.out})
    for again in (scope["s"], record.replay(te.create_schedule(case.out), record.to_data(s))):
        assert str(tedsl.lower(again, case.args)) == str(tedsl.lower(s, case.args))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_librarys_attention_streams_and_reads_no_block_above_the_diagonal(dtype):
    q, v = (te.placeholder((2, 64, 4), dtype) for _ in range(2))
    out = topi.nn.scaled_dot_product_attention(q, q, v, is_causal=True, scale=0.3)
    s = streamed(te.create_schedule(out).tensor("attention_mix"), 8, out)
    assert scratch(s, [q, v, out]) < 1000
    assert "for s_outer in range(i1 // 8 + 1)" in str(tedsl.lower(s, [q, v, out]))
    a, b = normal(2, 64, 4).astype(dtype), normal(2, 64, 4).astype(dtype)
    wanted = [attention(*pair, np.tri(64, dtype=bool), 0) for pair in zip(a, b, strict=True)]
    np.testing.assert_allclose(tedsl.build(s, [q, v, out])(a, b), wanted, atol=2e-3)


def test_eight_heads_of_length_4096_need_less_than_16_mib_of_scratch():
    q = te.placeholder((8, 4096, 64))
    out = topi.nn.scaled_dot_product_attention(q, q, q, is_causal=True)
    s = streamed(te.create_schedule(out).tensor("attention_mix"), 96, out)
    assert scratch(s, [q, out]) * 4 < 16 << 20


def chained(first, second):
    x, k = te.placeholder((4, N), name="x"), te.reduce_axis((0, N), "k")
    r = te.compute((4,), lambda i: first(x[i, k], k), name="r")
    return x, te.compute((4,), lambda i: second(x[i, k], r[i], k), name="out")


@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        (
            lambda x, k: te.max(te.abs(x), axis=k),
            lambda x, r, k: r * te.sqrt(te.sum((x / r) ** 2, axis=k)),
            lambda x: np.linalg.norm(x, axis=1),
        ),
        (
            lambda x, k: te.min(x, axis=k),
            lambda x, r, k: r - te.log(te.sum(te.exp(r - x), axis=k)),
            lambda x: -np.logaddexp.reduce(-x, axis=1),
        ),
        (
            lambda x, k: te.sum(te.abs(x), axis=k) / N,
            lambda x, r, k: te.sum(x * te.rsqrt(r + 1), axis=k),
            lambda x: x.sum(1) / np.sqrt(abs(x).mean(1) + 1),
        ),
    ],
)
def test_other_chains_stay_in_range(first, second, wanted):
    x, out = chained(first, second)
    data = abs(normal(4, N)) * np.array([[1e30], [1e-30], [1], [100]], "float32")
    data[:, :4] = 0
    found = tedsl.build(streamed(out, 4), [x, out])(data)
    np.testing.assert_allclose(found, wanted(data.astype("float64")), rtol=1e-5)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (
            lambda x, k: te.sum(x, axis=k) / N,
            lambda x, r, k: te.sum((x - r) * (x - r), axis=k),
            r"scales one by [\d.]+ where x\[i, k\] = \d+ and .* but one by [\d.]+ where",
        ),
        (
            lambda x, k: te.max(x, axis=k),
            lambda x, r, k: te.sum(te.tanh(x - r), axis=k),
            "no product",
        ),
        (lambda x, k: te.sum(x, axis=k), lambda x, r, k: te.max(x / r, axis=k), "not distribute"),
        (lambda x, k: te.sum(x, axis=k), lambda x, r, k: te.sum(te.exp(x - r), axis=k), "overflow"),
        (
            lambda x, k: te.max(x, axis=k),
            lambda x, r, k: te.sum(te.exp(2 * x - r), axis=k),
            "overflow",
        ),
        (
            lambda x, k: te.max(x, axis=k, where=k > 2),
            lambda x, r, k: te.sum(te.exp(x - r), axis=k),
            "sees a term only if",
        ),
        (lambda x, k: te.max(x, axis=k), lambda x, r, k: te.sum(x, axis=k), "reads no other"),
    ],
)
def test_a_chain_with_no_repair_is_refused(first, second, reason):
    with pytest.raises(tedsl.ScheduleError, match=reason):
        streamed(chained(first, second)[1], 4)


def test_a_stage_at_a_followers_loop_moves_along_when_the_leaders_is_split():
    x, v = te.placeholder((6, N), name="x"), te.placeholder((N, D), name="v")
    k = te.reduce_axis((0, N), "k")
    top = te.compute((6,), lambda i: te.max(x[i, k], axis=k), name="top")
    powers = te.compute(x.shape, lambda i, j: te.exp(x[i, j] - top[i]), name="powers")
    total = te.compute((6,), lambda i: te.sum(powers[i, k], axis=k), name="total")
    mixed = te.compute((6, D), lambda i, d: te.sum(powers[i, k] * v[k, d], axis=k), name="mixed")
    s = te.create_schedule(out := te.compute((6, D), lambda i, d: mixed[i, d] / total[i]))
    s.stream(total, step := s[total].op.reduce_axis[0])
    s["mixed.block"].compute_at(s[mixed], s[mixed].op.reduce_axis[0])
    s[total].split(step, 4)
    a, b = normal(6, N), normal(N, D)
    expected = np.exp(a) / np.exp(a).sum(1, keepdims=True) @ b
    np.testing.assert_allclose(tedsl.build(s, [x, v, out])(a, b), expected, atol=1e-5)
