"""Narrow weights stay narrow, in panels, and give NumPy's products."""

import numpy as np
import pytest

from tedsl import graph
from tedsl.graph import nn, passes
from tests.graph.compiling import assert_same, conv2d, function_of, integers, operators, random

MOVES = {"transpose", "layout_transform", "nn.contrib_dense_weight_pack"}


def narrow_weights():
    """Each as a graph value of (62, 256), with its values and its bytes."""
    half, packed = random(62, 256, dtype="float16"), integers(62, 128, dtype="uint8")
    small, scales = integers(62, 256, dtype="int8"), np.abs(random(62, 8))
    nibbles = np.stack([packed & 15, packed >> 4], -1).reshape(62, 256).astype("float32")
    blocks = nn.dequantize(nn.unpack_bits(packed), scales, np.uint8(8), block_size=32)
    zeros, sizes = integers(62, 8, dtype="int8") // 16, packed.nbytes + scales.nbytes
    signed = graph.reshape(nn.unpack_bits(packed.ravel(), signed=True), (256, 62))
    columns = nn.dequantize(signed, scales.T, zeros.T, axis=0, block_size=32)
    codes = ((nibbles + 8) % 16 - 8).reshape(256, 62).T
    by_hand = graph.cast(small.reshape(62, 8, 32), "float32") * scales[..., None]
    return {
        "float16": (graph.cast(half, "float32"), half.astype("float32"), half.nbytes),
        "int8": (nn.dequantize(small, scales[:, 0], axis=0), small * scales[:, :1], small.nbytes),
        "int4": (blocks, (nibbles - 8) * scales.repeat(32, 1), sizes),
        "int4 in columns": (
            graph.transpose(columns),
            (codes - zeros.repeat(32, 1)) * scales.repeat(32, 1),
            sizes,
        ),
        "by hand": (graph.reshape(by_hand, (62, 256)), small * scales.repeat(32, 1), 2 * sizes),
    }


@pytest.mark.parametrize("kind", narrow_weights())
def test_a_narrow_weight_is_stored_narrow_and_widened_by_its_product(kind):
    weight, values, stored = narrow_weights()[kind]
    y = graph.var("x", (3, 256)) @ graph.transpose(weight)
    optimized = passes.optimize(function_of(y))
    assert "nn.contrib_dense_pack" in operators(optimized)
    assert MOVES.isdisjoint(operators(optimized))
    run = graph.build(optimized, opt_level=1)
    assert_same(run(random(3, 256)), random(3, 256) @ values.T)
    assert sum(array.nbytes for array in run.run.constants) < 1.15 * stored
    assert len(run.run.plan["groups"]) == 1


def test_a_shared_narrow_weight_is_widened_by_each_user():
    weight, values, stored = narrow_weights()["int4"]
    rows = np.array([5, 0, 61])
    run = graph.build(nn.dense(graph.take(weight, graph.var("rows", (3,), "int64"), 0), weight))
    assert_same(run(rows), values[rows] @ values.T)
    assert sum(array.nbytes for array in run.run.constants) < 2.1 * stored
    assert all("dequantize" in label and "+" in label for label in run.run.plan["groups"])
    assert len(run.run.plan["groups"]) == 2


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_narrow_filters_stay_narrow(dtype):
    w, x, scales = (random(32, 32, 3, 3) * 9).astype(dtype), random(1, 32, 8, 8), random(32) ** 2
    if dtype == "int8":
        weight, values = nn.dequantize(w, scales, axis=0), w * scales[:, None, None, None]
    else:
        weight, values = graph.cast(w, "float32"), w.astype("float32")
    y = nn.conv2d(graph.var("x", x.shape), weight, padding=1) * 2
    optimized = passes.optimize(function_of(y))
    assert operators(optimized).count("layout_transform") == 2
    run = graph.build(optimized, opt_level=1)
    assert_same(run(x), conv2d(x, values, 1) * 2)
    assert sum(array.nbytes for array in run.run.constants) < 1.2 * w.nbytes
