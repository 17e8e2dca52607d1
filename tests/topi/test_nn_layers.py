"""Activations, products, attention and padding."""

import math

import numpy as np
import pytest

import tedsl
from tests.topi.helpers import assert_same, check, random, run, symbolic
from tests.topi.nn_oracles import with_torch
from topi import nn


def softmax(x, axis=-1):
    exps = np.exp(x - x.max(axis, keepdims=True))
    return exps / exps.sum(axis, keepdims=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_activations_follow_their_formulas(dtype):
    def formulas(x, slopes):
        x, erf = x.astype("float64"), np.vectorize(math.erf)
        results = [
            np.maximum(x, 0),
            np.where(x > 0, x, 0.1 * x),
            np.where(x > 0, x, slopes[:, None] * x),
            x * (1 + erf(x / 2**0.5)) / 2,
            x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
            x / (1 + np.exp(-x)),
        ]
        return [result.astype(dtype) for result in results]

    x = random((2, 3, 5), dtype) * 3
    x[0, 0, :3] = np.nan, np.inf, -200
    check(
        lambda x, slopes: [
            nn.relu(x),
            nn.leaky_relu(x, 0.1),
            nn.prelu(x, slopes),
            nn.gelu(x),
            nn.gelu(x, "tanh"),
            nn.silu(x),
        ],
        formulas,
        x,
        random(3, dtype),
    )


def test_rectifiers_and_dropout_keep_an_integer_dtype():
    actual = run(
        lambda x: [nn.relu(x), nn.leaky_relu(x, 0.5), *nn.dropout_raw(x)], np.int8([-4, 3])
    )
    assert_same(actual, list(np.int8([[0, 3], [-2, 3], [-4, 3], [1, 1]])))


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "dynamic"),
    [
        ((3, 37), -1, "float32", True),
        ((4, 5, 3), 1, "float64", False),
        ((3000,), 0, "float16", False),
    ],
)
def test_softmax_survives_large_inputs_on_any_axis(shape, axis, dtype, dynamic):
    def oracle(x):
        shares = softmax(x.astype("float64"), axis)
        return [shares.astype(dtype), np.log(shares).astype(dtype)]

    x = random(shape, dtype) + 1000
    check(lambda x: [nn.softmax(x, axis), nn.log_softmax(x, axis)], oracle, x, dynamic=dynamic)


def test_softmax_of_an_empty_axis_is_empty():
    assert run(nn.softmax, np.zeros((2, 0))).shape == (2, 0)


@pytest.mark.parametrize(("shape", "dynamic"), [((5,), False), ((2, 3, 7), True), ((3, 0), False)])
def test_dense_multiplies_by_the_transposed_weight(shape, dynamic):
    check(nn.dense, lambda x, w: x @ w.T, random(shape), random((4, shape[-1])), dynamic=dynamic)


def test_dense_accumulates_in_a_wide_dtype():
    halves, octets = np.ones((1, 4096), "float16"), np.full((1, 4), 100, "int8")
    actual = run(lambda h, b: [nn.dense(h, h), nn.dense(b, b, 1, "int32")], halves, octets)
    assert_same(actual, [np.float16([[4096]]), np.int32([[40000]])])


@pytest.mark.parametrize("dynamic", [False, True])
def test_batch_matmul_transposes_and_broadcasts(dynamic):
    check(
        lambda a, b: [
            nn.batch_matmul(a, b),
            nn.batch_matmul(b, a, transpose_a=True, transpose_b=False),
        ],
        lambda a, b: [a @ b.mT, b.mT @ a],
        random((3, 4, 5)),
        random((1, 4, 5), seed=1),
        dynamic=dynamic,
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_bias_add_and_batch_flatten(dynamic):
    check(
        lambda x, b: [nn.bias_add(x, b, -2), nn.batch_flatten(x), nn.batch_flatten(b)],
        lambda x, b: [x + b[:, None], x.reshape(2, 12), b[:, None]],
        random((2, 3, 4)),
        random(3),
        dynamic=dynamic,
    )


def test_attention_follows_its_formula_at_any_size():
    def oracle(q, k, v, mask):
        return softmax(q @ k.mT / 2 + mask) @ v

    arrays = random((2, 3, 4)), random((1, 5, 4), seed=1), random((2, 5, 6)), random((3, 5))
    check(nn.scaled_dot_product_attention, oracle, *arrays, dynamic=True)


def test_attention_agrees_with_pytorch():
    def cases(attend):
        return lambda q, k, v, mask: [
            attend(q, k, v, mask, enable_gqa=True),
            attend(q, k, v, is_causal=True, scale=0.3, enable_gqa=True),
        ]

    theirs = pytest.importorskip("torch").nn.functional.scaled_dot_product_attention
    mask = random((2, 1, 3, 5), "bool")
    mask[0, 0, 1] = False
    arrays = random((2, 4, 3, 8)), random((2, 2, 5, 8), seed=1), random((2, 2, 5, 6), seed=2)
    check(cases(nn.scaled_dot_product_attention), with_torch(cases(theirs)), *arrays, mask)


@pytest.mark.parametrize(
    ("shape", "widths", "dynamic"),
    [
        ((3, 4), [(2, 0), (1, 3)], False),
        ((1, 3), [(2, 1), (7, 9)], False),
        ((2, 5), [(0, 0), (6, 2)], True),
    ],
)
def test_pad_is_numpys_however_wide(shape, widths, dynamic):
    modes = "edge", "reflect", "wrap"
    check(
        lambda x: [nn.pad(x, widths, -7), *(nn.pad(x, widths, pad_mode=m) for m in modes)],
        lambda x: [np.pad(x, widths, constant_values=-7), *(np.pad(x, widths, m) for m in modes)],
        random(shape, "int16"),
        dynamic=dynamic,
    )


def test_pad_takes_its_widths_and_value_at_run_time():
    pad = tedsl.jit(lambda x, n, value: nn.pad(x, [(n, 1)], value))
    assert pad(np.array([1.0]), np.array(2), np.array(9.0)).tolist() == [9, 9, 1, 9]
    with pytest.raises(tedsl.ShapeError, match="pad_width removes more than all"):
        pad(np.array([1.0]), np.array(-3), np.array(9.0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.dense(x, symbolic(4, 2)), "dense: .* must have the same last size"),
        (lambda x: nn.dense(x, x, units=5), "dense: units is 5"),
        (lambda x: nn.bias_add(x, symbolic(2)), r"bias must have shape \(3,\)"),
        (lambda x: nn.batch_matmul(x, x), "tensor_a must have rank 3"),
        (lambda x: nn.softmax(x, 2), "softmax: axis 2 is out of range"),
        (lambda x: nn.softmax(x.astype("int32")), "softmax: data must hold floats"),
        (lambda x: nn.prelu(x, symbolic(2)), "weight must hold 1 or 3 slopes"),
        (lambda x: nn.gelu(x, "fast"), "approximate must be one of"),
        (lambda x: nn.dropout(x, 2), "rate must lie between 0 and 1"),
        (lambda x: nn.pad(x, [(1, 1)]), "a pair for each axis"),
        (lambda x: nn.pad(x, [(0, 0), (-99, 0)]), "removes more than all"),
        (lambda x: nn.pad(symbolic(0), [(1, 0)], pad_mode="edge"), "cannot extend an empty axis"),
        (
            lambda x: nn.scaled_dot_product_attention(x, x, x, x),
            r"attn_mask: cannot broadcast .* to \(2, 2\)",
        ),
        (lambda x: nn.scaled_dot_product_attention(x, x, x, None, 0.1), "dropout_p must be 0"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(tedsl.TedslError, match=message):
        call(symbolic(2, 3))


def test_patches_add_up_where_a_convolution_would_read_them():
    patches, padded = random((1, 2 * 6, 3 * 4)), np.zeros((1, 2, 8, 7), "float32")
    for (_, c, a, b, i, j), x in np.ndenumerate(patches.reshape(1, 2, 2, 3, 3, 4)):
        padded[0, c, 2 * i + 3 * a, j + b] += x
    result = run(nn.col2im, patches, (7, 4), (2, 3), (2, 1), (1, 0, 0, 2), (3, 1))
    assert_same(result, padded[:, :, 1:, :4])
