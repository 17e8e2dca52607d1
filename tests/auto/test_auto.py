"""`schedules.auto` gives NumPy's answers, and the loops that each structure calls for."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import schedules
import tedsl
import topi
from tedsl import te

RNG = np.random.default_rng(0)


def integers(*shape, dtype="int32"):
    return RNG.integers(-9, 10, shape).astype(dtype)


def lowered(output, inputs, target="llvm -mcpu=x86-64-v3"):
    return str(tedsl.lower(schedules.auto(output, target), [*inputs, output]))


def product(m, n, p, transposed=False):
    a = te.placeholder((m, p), name="a")
    b = te.placeholder((n, p) if transposed else (p, n), name="b")
    k = te.reduce_axis((0, p), name="k")
    right = (lambda j: b[j, k]) if transposed else (lambda j: b[k, j])
    return te.compute((m, n), lambda i, j: te.sum(a[i, k] * right(j), axis=k), name="c"), [a, b]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_products_are_exact_at_awkward_sizes(dtype, dynamic):
    matmul = tedsl.jit(topi.matmul, dynamic=dynamic)
    dense = tedsl.jit(topi.nn.dense, dynamic=dynamic)
    for m, n, p in [(1, 70, 300), (37, 101, 67), (50, 3, 9), (20, 40, 5001), (4, 5, 0)]:
        a, b = integers(m, p, dtype=dtype), integers(p, n, dtype=dtype)
        assert_array_equal(matmul(a, b), a @ b)
        assert_array_equal(dense(a, b.T.copy()), a @ b)


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
@pytest.mark.parametrize("shape", [(64, 128), (77, 131), (3, 33, 20)])
def test_transposes_move_every_element(shape, dtype):
    data = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    assert_array_equal(tedsl.jit(topi.transpose)(data), data.T)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(2**25,), (2**12, 2**13)])
def test_a_long_float_sum_is_as_accurate_as_numpys(shape, dynamic):
    total = tedsl.jit(topi.sum, dynamic=dynamic)(np.full(shape, 0.1, "float32"))
    assert_allclose(total, 2**25 * float(np.float32(0.1)), rtol=1e-5)


@pytest.mark.parametrize(
    ("target", "tile"),
    [("-mcpu=x86-64-v3", "(6, 16)"), ("-mcpu=x86-64-v4", "(6, 64)"), ("-mcpu=x86-64", "(6, 8)")],
)
def test_the_register_tile_follows_the_target(target, tile):
    assert f"empty({tile}, float32)" in lowered(*product(600, 512, 512), f"llvm {target}")


def test_a_users_contraction_is_packed_and_its_tail_fused():
    c, inputs = product(600, 512, 512, transposed=True)
    text = lowered(te.compute(c.shape, lambda i, j: te.maximum(c[i, j], 0)), inputs)
    assert "c = empty((6, 16), float32)" in text
    assert "b_packed = empty(" in text


def test_row_statistics_are_computed_beside_their_rows():
    x = te.placeholder((512, 1024), name="x")
    rows = re.findall(r"empty\(\((\d+),", lowered(topi.nn.softmax(x), [x]))
    assert rows
    assert max(map(int, rows)) < 512


def test_a_reduction_repeated_along_a_row_is_computed_once_per_row():
    x, k = te.placeholder((8, 1000), name="x"), te.reduce_axis((0, 1000), name="k")
    shares = te.compute(x.shape, lambda i, j: x[i, j] / te.sum(x[i, k], axis=k))
    assert "sum(" not in lowered(shares, [x])


def test_only_enough_work_goes_parallel():
    small, large = te.placeholder((10, 10)), te.placeholder((1000, 1000))
    assert "parallel" not in lowered(te.exp(small), [small])
    assert "parallel" in lowered(te.exp(large), [large])


def test_the_printed_schedule_rebuilds_the_same_loops():
    q, k, v = (te.placeholder((1, 2, 40, 32), name=name) for name in "qkv")
    out = topi.nn.scaled_dot_product_attention(q, k, v)
    s, names = schedules.auto(out), {"te": te, out.name: out}
    exec(s.as_python(), names)
    assert str(tedsl.lower(names["s"], [q, k, v, out])) == str(tedsl.lower(s, [q, k, v, out]))


def test_a_register_tile_takes_its_rows_from_a_static_axis_before_a_symbolic_batch():
    x, w = te.placeholder((te.var("batch"), 7, 64), name="x"), te.placeholder((64, 16), name="w")
    text = lowered(topi.matmul(x, w), [x, w])
    assert "unrolled(4)" in text
    assert "< batch" not in text
