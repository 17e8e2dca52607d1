"""Small graphs on which tensor compilers have been known to go wrong."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import graph
from tedsl.graph import nn, vision
from tests.graph.compiling import assert_same, function_of, random


def run(make, *arrays):
    params = [graph.var(f"x{n}", a.shape, a.dtype) for n, a in enumerate(arrays)]
    return graph.build(graph.Function(params, make(*params)))(*arrays)


def test_reblocking_is_the_same_as_going_through_the_plain_layout():
    x = random(2, 5, 2, 2, 4)
    plain = x.transpose(0, 1, 4, 2, 3).reshape(2, 20, 2, 2)
    expected = plain.reshape(2, 10, 2, 2, 2).transpose(0, 1, 3, 4, 2)
    assert_array_equal(run(lambda x: graph.layout_transform(x, "NCHW4c", "NCHW2c"), x), expected)


def test_argmax_of_a_tensor_whose_shape_came_as_int64():
    x, data = graph.var("x", np.array([3, 5], "int64")), random(3, 5)
    assert_same(graph.build(function_of(graph.argmax(x, 1)))(data), data.argmax(1))


def test_ceil_mode_drops_a_window_that_starts_past_the_input():
    ones = np.ones((1, 1, 17, 17), "float32")
    result = run(lambda x: nn.avg_pool2d(x, 2, 2, 1, ceil_mode=True), ones)
    assert_same(result, np.ones((1, 1, 9, 9), "float32"))


def test_output_padding_of_a_transposed_convolution_is_computed():
    ones, side = np.ones((1, 1, 3, 3), "float32"), [1, 2, 1, 2, 1, 1]
    result = run(lambda x: nn.conv2d_transpose(x, graph.const(ones), 2, 1, output_padding=1), ones)
    assert_array_equal(result[0, 0], np.outer(side, side))


def test_nan_and_infinity_go_through_maxima_as_in_numpy():
    def make(a, b, c, low):
        return [graph.maximum(a, b), nn.relu(a), graph.argmax(c), graph.max(low), graph.argmax(low)]

    arrays = map(np.float32, ([np.nan, 1], [1, np.nan], [2, np.nan, 7], [-np.inf] * 3))
    expected = [[np.nan, np.nan], [np.nan, 1], 1, -np.inf, 0]
    for result, wanted in zip(run(make, *arrays), expected, strict=True):
        assert_array_equal(result, wanted)


def test_an_empty_tensor_reshapes_and_a_wrong_count_does_not():
    assert run(lambda x: graph.reshape(x, (-1, 10)), random(0, 5, 2)).shape == (0, 10)
    with pytest.raises(tedsl.ShapeError, match="reshape"):
        run(lambda x: graph.reshape(x, (7,)), random(2, 3))


def test_a_scalar_inside_a_sum_counts_once_for_each_term():
    assert run(lambda x, k: graph.sum(x * k), np.ones(10, "float32"), np.float32(3)) == 30


def test_suppression_keeps_the_best_boxes_every_time():
    scores = np.random.default_rng(0).permutation(100) + 1
    boxes = np.float32([[[0, score, 2 * n, 0, 2 * n + 1, 1] for n, score in enumerate(scores)]])
    count, rows, places = vision.get_valid_counts(graph.var("boxes", boxes.shape), 0.0)
    best = graph.build(function_of(vision.nms(rows, count, places, max_output_size=3)))
    for _ in range(20):
        kept, number = best(boxes)
        assert (kept[0, :4].tolist(), number.item()) == ([*np.argsort(-scores)[:3], -1], 3)


def test_a_vector_of_unknown_length_broadcasts_or_is_refused():
    add = graph.build(function_of(graph.var("v", (graph.Any(),)) + graph.var("m", (3, 2))))
    for length in (1, 2):
        assert_same(add(random(length), random(3, 2)), random(length) + random(3, 2))
    with pytest.raises(tedsl.ShapeError, match="cannot broadcast"):
        add(random(3), random(3, 2))
