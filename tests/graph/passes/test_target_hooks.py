"""The layouts and algorithms that are chosen by default."""

import numpy as np
import pytest

from tedsl import graph, te
from tedsl.graph import nn, passes
from tests.graph.compiling import (
    assert_same,
    calls,
    conv2d,
    function_of,
    operators,
    random,
)

AVX2, AVX512 = (
    "llvm -mtriple=x86_64-linux -mcpu=x86-64-v3",
    "llvm -mtriple=x86_64-linux -mcpu=x86-64-v4",
)


@pytest.mark.parametrize(
    ("target", "weight", "side", "attrs", "expected"),
    [
        (AVX2, (64, 32, 1, 1), 8, {}, ("NCHW16c", "OIHW16i16o", "NCHW16c", None)),
        (AVX512, (64, 48, 1, 1), 8, {}, ("NCHW16c", "OIHW16i32o", "NCHW32c", None)),
        (AVX512, (64, 3, 7, 7), 32, {"strides": 2}, ("NCHW", "OIHW32o", "NCHW32c", None)),
        (AVX512, (64, 1, 3, 3), 8, {"groups": 64}, ("NCHW32c", "OIHW1i32o", "NCHW32c", None)),
        (AVX512, (64, 64, 3, 3), 56, {}, ("NCHW32c", "HWOI32o", "NCHW32c", 4)),
        (AVX512, (64, 64, 3, 3), 14, {}, ("NCHW32c", "HWOI32o", "NCHW32c", 2)),
        (AVX512, (64, 64, 3, 3), 4, {}, ("NCHW32c", "OIHW32i32o", "NCHW32c", None)),
        (AVX512, (10, 64, 3, 3), 8, {}, ("NCHW32c", "OIHW32i10o", "NCHW10c", None)),
        (AVX512, (6, 64, 3, 3), 8, {}, ("NCHW", "OIHW", "", None)),
    ],
)
def test_the_target_chooses_blocks_and_algorithm(target, weight, side, attrs, expected):
    x = graph.var("x", (1, weight[1] * attrs.get("groups", 1), side, side))
    function = function_of(nn.conv2d(x, graph.const(random(*weight)), **attrs))
    result = passes.alter_op_layout(function, target=target)
    (found,) = [call.attrs for call in calls(result) if "data_layout" in call.attrs]
    names = "data_layout", "kernel_layout", "out_layout", "tile_size"
    assert tuple(map(found.get, names)) == expected
    assert graph.structural_equal(passes.alter_op_layout(result, target=target), result)


@pytest.mark.parametrize(
    ("channels", "weight", "side", "attrs"),
    [
        (3, (32, 3, 5, 5), 9, {"stride": 2, "padding": 2}),
        (32, (32, 1, 3, 3), 7, {"padding": 1, "groups": 32}),
        (32, (64, 16, 1, 1), 5, {"groups": 2}),
        (32, (32, 32, 3, 3), 15, {"padding": 1}),
    ],
)
def test_the_targets_choices_keep_values_for_any_batch(channels, weight, side, attrs):
    x, w = graph.var("x", (te.var("n"), channels, side, side)), random(*weight)
    ours = {"strides" if name == "stride" else name: value for name, value in attrs.items()}
    run = graph.build(function_of(nn.conv2d(x, graph.const(w), **ours)))
    for batch in (0, 1, 3):
        data = random(batch, channels, side, side)
        assert_same(run(data), conv2d(data, w, **attrs))


@pytest.mark.parametrize(
    ("channels", "weight", "side", "attrs"),
    [
        (20, (100, 20, 3, 3), 9, {"stride": 2, "padding": 1}),
        (44, (36, 44, 3, 3), 15, {"padding": 1}),
        (20, (20, 1, 3, 3), 9, {"stride": 2, "groups": 20}),
    ],
)
def test_channels_that_no_vector_divides_make_one_block(channels, weight, side, attrs):
    data, w = random(1, channels, side, side), random(*weight)
    ours = {"strides" if name == "stride" else name: value for name, value in attrs.items()}
    function = function_of(nn.conv2d(nn.relu(graph.var("x", data.shape)), graph.const(w), **ours))
    blocked = calls(passes.alter_op_layout(function))
    assert [c.attrs["out_layout"] for c in blocked if "out_layout" in c.attrs] == [
        f"NCHW{weight[0]}c"
    ]
    assert_same(graph.build(function)(data), conv2d(np.maximum(data, 0), w, **attrs))


def test_constant_matrices_are_packed_even_if_no_panel_width_divides_them():
    x, w = graph.var("x", (2, te.var("n"), 9)), random(70, 9)
    function = function_of(graph.Tuple([nn.dense(x, graph.const(w)), x @ graph.const(w.T)]))
    assert operators(passes.optimize(function)) == ["nn.contrib_dense_pack"] * 2
    data = random(2, 5, 9)
    assert_same(graph.build(function)(data), (data @ w.T, data @ w.T))
