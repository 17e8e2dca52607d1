"""No fold may overflow, underflow or make a NaN where the graph as written does not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tedsl import graph
from tedsl.graph import const, nn, passes
from tests.graph.compiling import (
    as_written,
    assert_same,
    conv2d,
    function_of,
    operators,
    random,
)

X = graph.var("x", (2, 4, 3))


def floats(*values):
    return np.array(values, "float32")


EXTREMES = {
    "the weight overflows": (lambda dense, x: dense(x) * 1e20, [1e20, 1e20], [1e-20, 0]),
    "it overflows by a little": (lambda dense, x: dense(x) * 4.0, [1e38, 1e38], [1e-20, 0]),
    "it overflows from the input": (lambda dense, x: dense(x * 1e20), [1e20, 1e20], [1e-30, 0]),
    "it underflows": (lambda dense, x: dense(x) * 1e-30, [1e-30, 1e-30], [1e30, 0]),
    "it underflows beside inf": (lambda dense, x: dense(x) / 1e30, [1e-30, 1], [np.inf, 0]),
    "two scales overflow": (lambda dense, x: dense(x) * 1e6 * 1e6, [1e27, 1e27], [1e-20, 0]),
    "the reciprocal overflows": (lambda dense, x: dense(x) / 1e-40, [1e-10, 0], [1e-10, 1]),
    "the terms overflow": (lambda dense, x: dense(x) * 1e20, [1, 1], [2.0**70, -(2.0**70)]),
    "the bias overflows": (lambda dense, x: (dense(x) + 2.0**126) * 8.0, [1, 0], [-(2.0**126), 0]),
    "two biases overflow": (lambda dense, x: dense(x) + 3e38 + 3e38, [1, 0], [-3e38, 0]),
    "inf meets a zero scale": (lambda dense, x: dense(x * 0.0), [1, 1], [np.inf, 1]),
}


@pytest.mark.parametrize("case", EXTREMES)
def test_extreme_scales_give_what_is_written(case):
    layer, weight, data = EXTREMES[case]
    weight, data = floats(weight), floats(data)
    run = graph.build(layer(lambda x: nn.dense(x, const(weight)), graph.var("x", (1, 2))))
    with np.errstate(invalid="ignore"):
        expected = layer(lambda x: (x * weight).sum(1, keepdims=True), data)
    assert_allclose(run(data), expected, rtol=1e-6)


def test_a_batch_norm_with_no_variance_or_a_large_mean_makes_no_nan():
    vectors = floats(1, 1e10), floats(0, 2), floats(1, 1e30), floats(0, 1)
    y = nn.batch_norm(graph.var("x", (1, 2)), *map(const, vectors), epsilon=0)[0]
    assert graph.build(y)(floats([3, 1e30])).tolist() == [[np.inf, 2]]


def test_a_moved_weight_and_a_subtracted_mean_are_folded():
    y = nn.dense(graph.var("x", (1, 3)), graph.transpose(const(random(3, 4))))
    result = passes.fold_constants(passes.fold_scales(function_of((y - const(random(4))) * 3)))
    assert operators(result) == ["nn.dense", "add"]


def test_winograds_method_is_not_used_for_weights_near_overflow():
    def altered(weight):
        y = nn.conv2d(graph.var("x", (1, 32, 16, 16)), const(weight), padding=1)
        return " ".join(operators(passes.alter_op_layout(function_of(y))))

    assert "winograd" in altered(random(32, 32, 3, 3))
    assert "winograd" not in altered(np.full((32, 32, 3, 3), 3e38, "float32"))


def test_fusion_changes_no_bit():
    x, y = graph.var("x", (5, 40)), graph.var("y", (5, 40))
    z, scaled = x * x, y * 0.3
    body = [graph.sqrt(graph.max(z, 1, keepdims=True) - z), graph.exp(graph.min(scaled) - scaled)]
    function = graph.Function([x, y], [*body, x * y + x, graph.sqrt(x * 3 * x - x * 3 * x)])
    a, b = random(5, 40), np.full((5, 40), 1e10, "float32")
    apart, fused = (graph.build(function, opt_level=level)(a, b) for level in (0, 1))
    for ours, theirs in zip(fused, apart, strict=True):
        assert_array_equal(ours, theirs)
        assert not np.isnan(ours).any()
    assert_array_equal(fused[2], a * b + a)


def test_a_batch_norm_after_a_convolution_leaves_only_a_bias():
    w, bias, (g, b, m, v) = random(8, 4, 3, 3), random(8), np.abs(random(4, 8)) + 0.5
    y = nn.bias_add(nn.conv2d(graph.var("x", (1, 4, 5, 5)), const(w)), const(bias))
    function = function_of(nn.batch_norm(y, *map(const, (g, b, m, v)))[0])
    for name in ("simplify_inference", "canonicalize_ops", "fold_scales", "fold_constants"):
        function = getattr(passes, name)(function)
    assert operators(function) == ["nn.conv2d", "add"]
    x, (bias, g, b, m, v) = random(1, 4, 5, 5), (a[:, None, None] for a in (bias, g, b, m, v))
    assert_same(as_written(function, x), (conv2d(x, w) + bias - m) / np.sqrt(v + 1e-5) * g + b)


def test_scales_on_both_sides_of_a_matrix_are_folded():
    w, before, after, x = random(5, 3), random(3), random(5), random(2, 4, 3)
    body = [nn.dense(X * const(before), const(w)) / 4, const(after) * (X @ const(w.T) + 1)]
    result = passes.fold_constants(passes.fold_scales(function_of(body)))
    assert operators(result) == ["nn.dense", "matmul", "add"]
    assert_same(as_written(result, x), ((x * before) @ w.T / 4, after * (x @ w.T + 1)))


def test_a_scale_stays_where_folding_would_change_values_or_repeat_work():
    y = nn.dense(X, const(random(4, 3)))
    whole = nn.dense(graph.cast(X, "int8"), const(np.ones((4, 3), "int8")))
    for body in (y * const(random(4, 1)), y * np.inf, y / 0, 2 / y, [y, y * 2], whole * 2):
        function = passes.infer_type(function_of(body))
        assert graph.structural_equal(passes.fold_scales(function), function)


def test_a_computed_scale_that_is_infinite_stays_out_of_the_weights():
    x, divisor = graph.var("x", (1, 2)), nn.relu(graph.const([-1.0, 2.0]))
    layer = nn.dense(x, graph.const([[1.0, 0.0], [3.0, 1.0]]))
    for y in (layer / divisor, layer * (1 / divisor)):
        assert graph.build(y)(np.ones((1, 2), "float32")).tolist() == [[np.inf, 2]]
