"""Users' own layers become the built-in ones, with NumPy's results."""

import numpy as np
import pytest

import tedsl
from tedsl import graph, te
from tedsl.graph import passes
from tedsl.graph.typing.layouts import WINOGRAD
from tests.graph.compiling import assert_same, calls, conv2d, function_of, operators, random


def taps(*sizes):
    return [te.reduce_axis((0, size)) for size in sizes]


@graph.register_op
def padded_first(x, w, b):
    """One image, with no axis for a batch."""
    channels, height, width = x.shape

    def bordered(c, i, j):
        outside = te.any(i < 1, i > height, j < 1, j > width)
        return te.if_then_else(outside, 0.0, x[c, i - 1, j - 1])

    wide, (c, r, s) = te.compute((channels, height + 2, width + 2), bordered), taps(*w.shape[1:])
    y = te.compute(
        (w.shape[0], height, width),
        lambda o, i, j: te.sum(wide[c, i + r, j + s] * w[o, c, r, s], axis=[c, r, s]),
    )
    return te.compute(y.shape, lambda o, i, j: te.if_then_else((z := y[o, i, j] + b[o]) > 0, z, 0))


@graph.register_op
def channels_last(x, w, margin=0):
    batch, height, width, _ = x.shape
    r, s, c = taps(*w.shape[:3])

    def element(n, i, j, o):
        row, column = 2 * i + r - 1, 2 * j + s - 1
        inside = te.all(row >= margin, row < height, column >= 0, column < width)
        inner = te.sum(w[r, s, c, o] * x[n, row, column, c], axis=c)
        return te.sum(inner, axis=[r, s], where=inside)

    return te.compute((batch, (height + 1) // 2, (width + 1) // 2, w.shape[3]), element)


@graph.register_op
def grouped(x, w, shift=0):
    (c, r, s), each = taps(*w.shape[1:]), w.shape[0] * w.shape[1] // x.shape[1]

    def element(n, o, i, j):
        value = x[n, o // each * w.shape[1] + c, i + r + shift, j + s]
        return te.sum(value * w[o, c, r, s], axis=[c, r, s])

    return te.compute((x.shape[0], w.shape[0], x.shape[2] - 2, x.shape[3] - 2), element)


@graph.register_op
def depthwise(x, w):
    (r,) = taps(w.shape[1])
    shape = (*x.shape[:2], x.shape[2] - 4)
    return te.compute(shape, lambda n, c, i: te.sum(x[n, c, i + 2 * r] * w[c, r], axis=r))


def recognized(body):
    return operators(passes.recognize_products(function_of(body)))


def test_layers_get_winograds_method_and_keep_their_layout_in_between():
    x, w, b = random(32, 16, 16), random(32, 32, 3, 3) / 16, random(32)
    y, expected = graph.var("x", x.shape), x
    for _ in range(2):
        y = graph.tanh(padded_first(y, w, b))
        expected = np.tanh(np.maximum(conv2d(expected[None], w, 1)[0] + b[:, None, None], 0))
    found = operators(passes.optimize(function_of(y)))
    assert (found.count(WINOGRAD), found.count("layout_transform")) == (2, 2)
    assert_same(graph.build(y)(x), expected)


@pytest.mark.parametrize("height", [6, te.var("height")])
def test_nested_sums_under_a_mask_in_any_order_of_axes(height):
    x, w = random(2, 6, 7, 3), random(3, 3, 3, 8)
    y = channels_last(graph.var("x", (te.var("n"), height, 7, 3)), w)
    assert recognized(y) == ["nn.conv2d"]
    expected = conv2d(x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), 1, 2)
    assert_same(graph.build(y)(x), expected.transpose(0, 2, 3, 1))


def test_groups_and_dilation():
    x, w = random(1, 6, 5, 5), random(4, 3, 3, 3)
    y = grouped(graph.var("x", x.shape), w)
    assert recognized(y) == ["nn.conv2d"]
    assert_same(graph.build(y)(x), conv2d(x, w, groups=2))
    x, w = random(2, 4, 9), random(4, 3)
    y = depthwise(graph.var("x", x.shape), w)
    assert recognized(y) == ["reshape", "nn.conv1d"]
    assert_same(graph.build(y)(x), sum(x[..., 2 * r :][..., :5] * w[:, r, None] for r in range(3)))


@pytest.mark.parametrize(
    ("equation", "name"), [("abk,kj->abj", "nn.dense"), ("nkw,jk->njw", "nn.conv1d")]
)
def test_any_product_with_a_constant_matrix(equation, name):
    x, w = random(2, 16, 16), random(16, 16)
    y = graph.einsum(equation, graph.var("x", x.shape), graph.const(w))
    assert recognized(y)[-1] == name
    assert_same(graph.build(y)(x), np.einsum(equation, x, w))


def test_what_only_looks_like_a_convolution_is_left_alone():
    x, w = graph.var("x", (1, 6, 6, 3)), random(3, 3, 3, 8)
    assert recognized(channels_last(x, w, margin=1)) == ["channels_last"]
    assert recognized(channels_last(x, w * np.inf)) == ["channels_last"]
    assert recognized(channels_last(x, graph.var("w", w.shape))) == ["channels_last"]


def test_a_read_out_of_bounds_does_not_become_padding():
    y = grouped(graph.var("x", (1, 6, 5, 5)), random(4, 3, 3, 3), shift=-1)
    assert not calls(passes.recognize_products(function_of(y)), "nn.conv2d")
    with pytest.raises(tedsl.BoundsError, match="-1"):
        graph.build(y)
