"""Lowered loops read like Python that a person wrote, in the user's names."""

import tedsl
from tedsl import te

VECTOR_WITH_EDGE = """\
def double(x: float32[n], y: float32[n]):
    for i_outer in range(n // 8):
        for i_inner in vectorized(8):
            y[i_outer * 8 + i_inner] = x[i_outer * 8 + i_inner] * 2.0
    for i_outer in range(n // 8, (n + 7) // 8):
        for i_inner in vectorized(8):
            if i_outer * 8 + i_inner < n:
                y[i_outer * 8 + i_inner] = x[i_outer * 8 + i_inner] * 2.0"""

REDUCTION_WITH_TAIL = """\
def kernel(x: float32[4, 10], mean: float32[4]):
    for i in range(4):
        mean_sum = empty((), float32)
        mean_sum[()] = 0.0
        for k in range(10):
            mean_sum[()] += x[i, k]
        mean[i] = mean_sum[()] / 10.0"""

SLIDING_WINDOW = """\
def kernel(x: int32[34], sums: int32[32]):
    squares = empty((4,), int32)
    for i in range(32):
        for t in range(0 if i == 0 else 2, 3):
            squares[(i + t) % 4] = x[i + t] * x[i + t]
        sums[i] = squares[i % 4] + squares[(i + 2) % 4]"""


def test_full_vectors_have_no_guard_and_the_edge_has_a_mask():
    x = te.placeholder((te.var("n"),), name="x")
    y = te.compute(x.shape, lambda i: x[i] * 2, name="y")
    s = te.create_schedule(y)
    s[y].vectorize(s[y].split(y.op.axis[0], 8)[1])
    assert str(tedsl.lower(s, [x, y], name="double")) == VECTOR_WITH_EDGE


def test_a_reduction_starts_accumulates_and_finishes():
    x, k = te.placeholder((4, 10), name="x"), te.reduce_axis((0, 10))
    mean = te.compute((4,), lambda i: te.sum(x[i, k], axis=k) / 10, name="mean")
    assert str(tedsl.lower(te.create_schedule(mean), [x, mean])) == REDUCTION_WITH_TAIL


def test_a_sliding_window_computes_only_what_is_new():
    x = te.placeholder((34,), "int32", name="x")
    squares = te.compute((34,), lambda t: x[t] ** 2, name="squares")
    sums = te.compute((32,), lambda i: squares[i] + squares[i + 2], name="sums")
    s = te.create_schedule(sums)
    s[squares].compute_at(s[sums], sums.op.axis[0])
    s[squares].store_root()
    assert str(tedsl.lower(s, [x, sums])) == SLIDING_WINDOW


def test_a_long_line_names_what_it_repeats_unless_a_condition_guards_the_read():
    x = te.placeholder((100,), name="a_tensor_with_a_rather_long_name")

    def element(i):
        here, before = x[i], x[i - 1]
        return here * here + te.if_then_else(i > 0, before * before, 0)

    y = te.compute(x.shape, element, name="y")
    *_, first, second = str(tedsl.lower(te.create_schedule(y), [x, y])).splitlines()
    assert first.strip() == f"t = {x.name}[i]"
    assert (
        second.strip() == f"y[i] = t * t + ({x.name}[i - 1] * {x.name}[i - 1] if i >= 1 else 0.0)"
    )
