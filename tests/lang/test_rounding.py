"""Where formulas round: the same places under every schedule."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import schedules
import tedsl
import topi
from tedsl import graph, te
from tedsl.lang.interpreter import interpret

HASWELL = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
RANDOM = np.random.default_rng(0).normal(size=(4, 40)).astype("float32")


def distance_from_largest(x):
    z = x * x
    return topi.sqrt(topi.max(z, 1, keepdims=True) - z)


def softmin(d):
    z = d * 0.3
    e = topi.exp(topi.min(z) - z)
    return e / topi.sum(e)


def test_every_reader_of_an_inlined_product_gets_it_rounded():
    z = RANDOM * RANDOM
    assert_array_equal(tedsl.jit(distance_from_largest)(RANDOM), np.sqrt(z.max(1)[:, None] - z))
    assert_allclose(tedsl.jit(softmin)(np.full(40, 1e10, "float32")), 0.025, rtol=1e-6)


def test_graph_levels_0_and_1_give_the_same_bits():
    x = graph.var("x", RANDOM.shape)
    function = graph.Function([x], x * x + x * 0.3 - x)
    for level in 0, 1:
        result = graph.build(function, opt_level=level)(RANDOM)
        assert_array_equal(result, RANDOM * RANDOM + RANDOM * np.float32(0.3) - RANDOM)


def elementwise(formula, target="llvm"):
    a, b = (te.placeholder(RANDOM.shape, name=name) for name in "ab")
    y = te.compute(a.shape, lambda i, j: formula(a[i, j], b[i, j]))
    return tedsl.build(schedules.auto(y, target), [a, b, y], target)


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a * a - b * b,
        lambda a, b: -(b * b) + a * a,
        lambda a, b: a * a + -b * b,
        lambda a, b: (a - b) + a * a - b * b,
        lambda a, b: te.maximum(a * b, 0) - a * b,
    ],
)
def test_products_that_are_subtracted_cancel(formula):
    assert_array_equal(elementwise(formula)(RANDOM, RANDOM), 0)


@pytest.mark.parametrize(
    "formula", [lambda a, b: a * b + a, lambda a, b: b - a * a, lambda a, b: a * a + b * b]
)
def test_a_product_fuses_with_a_sum_of_its_own_formula(formula):
    assert re.search("vfn?madd", elementwise(formula, HASWELL).get_source("asm"))


@pytest.mark.parametrize("masked", [False, True])
def test_a_sum_fuses_the_product_that_it_adds_up(masked):
    a, k = te.placeholder((32, 32)), te.reduce_axis((0, 32))

    def element(i, j):
        term = a[i, k] * a[k, j]
        return te.sum(te.if_then_else(k <= i, term, 0) if masked else term, axis=k)

    y = te.compute(a.shape, element)
    source = tedsl.build(schedules.auto(y, HASWELL), [a, y], HASWELL).get_source("asm")
    assert "vfmadd" in source and "vmulps" not in source


def test_a_product_of_constants_rounds_alike_when_its_loop_is_unrolled():
    x = te.placeholder((40,))
    y = te.compute(x.shape, lambda i: i.astype("float32") * 0.3 + x[i])
    plain, unrolled = te.create_schedule(y), te.create_schedule(y)
    unrolled[y].unroll(y.op.axis[0])
    assert_array_equal(*(tedsl.build(s, [x, y])(RANDOM[0]) for s in (plain, unrolled)))


def plain(s, y):
    pass


def cached(s, y):
    s.cache_write(y, "local")


def factored(s, y):
    s.rfactor(y, s[y].split(y.op.reduce_axis[0], nparts=3)[0])


def in_lanes(s, y):
    s[y].vectorize(s[y].split(y.op.reduce_axis[0], 2)[1])


def reduction_outside(s, y):
    s[y].reorder(y.op.reduce_axis[0], y.op.axis[0])


@pytest.mark.parametrize("schedule", [plain, cached, factored, in_lanes, reduction_outside])
def test_a_float16_sum_adds_in_float32(schedule):
    x, k = te.placeholder((2, 8192), "float16"), te.reduce_axis((0, 8192))
    y = te.compute((2,), lambda i: te.sum(x[i, k], axis=k))
    schedule(s := te.create_schedule(y), y)
    ones = np.ones((2, 8192), "float16")
    assert_array_equal(tedsl.build(s, [x, y])(ones), np.float16([8192, 8192]), strict=True)


def test_a_float16_product_in_a_sum_is_not_rounded():
    x, k = te.placeholder((3,), "float16"), te.reduce_axis((0, 3))
    y = te.compute((), lambda: te.sum(x[k] * x[2 - k], axis=k))
    data = np.float16([-256, 362, 256])  # Each product is beyond float16.
    assert tedsl.build(te.create_schedule(y), [x, y])(data) == data @ data[::-1] == -28


def test_a_custom_reducer_of_float16_works_in_float32():
    moments = te.comm_reducer(
        lambda a, b: (a[0] + b[0], te.maximum(a[1], b[1]), a[2] + b[2]), lambda *_: (0, 0, 0)
    )
    x, k = te.placeholder((4096,), "float16"), te.reduce_axis((0, 4096))
    outputs = te.compute((), lambda: moments((x[k], x[k], k), axis=k))
    ones, wanted = np.ones(4096, "float16"), [4096, 1, 4095 * 2048]
    assert list(tedsl.build(te.create_schedule(outputs), [x, *outputs])(ones)) == wanted
    assert interpret(outputs, {x: ones}) == wanted


def test_float16_outside_reductions_rounds_after_each_operation():
    x, k = te.placeholder((4096,), "float16"), te.reduce_axis((0, 4096))
    y = te.compute((), lambda: te.fold(x[0], lambda total: total + x[k], axis=k) + x[0] + x[1])
    assert tedsl.build(te.create_schedule(y), [x, y])(np.ones(4096, "float16")) == 2048
