"""Quantised graphs against ONNX Runtime, and integer products against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tedsl import graph, te
from tedsl.graph import const, nn, passes
from tests.graph.compiling import (
    calls,
    conv2d,
    function_of,
    integers,
    operators,
    random,
)

PRODUCTS = ("nn.dense", "nn.contrib_dense_pack", "nn.conv2d")
AVX2, VNNI = "llvm -mcpu=haswell", "llvm -mcpu=cascadelake"
ARM = "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1"


def operand_dtypes(function, target):
    found = calls(passes.optimize(function, target), *PRODUCTS)
    return {tuple(graph.type_of(arg).dtype for arg in call.args) for call in found}


def centred(value, zero):
    return graph.cast(value, "int32") - zero


@pytest.mark.parametrize(
    "dtypes", [("uint8", "uint8"), pytest.param(("int8", "int8"), marks=pytest.mark.slow)]
)
def test_zero_points_leave_a_matrix_product(dtypes):
    a, w = integers(2, 5, 24, dtype=dtypes[0]), integers(24, 20, dtype=dtypes[1])
    rows, columns = integers(5, 1, dtype=dtypes[0]), integers(20, dtype=dtypes[1])
    x, zero = graph.var("x", (te.var("n"), 5, 24), dtypes[0]), graph.var("z", (5, 1), dtypes[0])
    function = graph.Function([x, zero], centred(x, zero) @ centred(const(w), const(columns)))
    assert operand_dtypes(function, VNNI) == {("uint8", "int8")}
    assert operand_dtypes(function, ARM) == {("int8", "int8")}
    expected = (a.astype("int32") - rows) @ (w.astype("int32") - columns)
    assert_array_equal(graph.build(function)(a, rows), expected, strict=True)


@pytest.mark.slow
def test_a_product_of_two_arguments_widens_inside_its_kernel():
    a, b = integers(2, 3, 7, dtype="uint8"), integers(2, 7, 4, dtype="int8")
    n = te.var("n")
    x, y = graph.var("x", (2, 3, n), "uint8"), graph.var("y", (2, n, 4), "int8")
    run = graph.build(graph.Function([x, y], centred(x, 7) @ centred(y, -3)))
    assert_array_equal(run(a, b), (a.astype("int32") - 7) @ (b.astype("int32") + 3), strict=True)
    assert "cast" not in run.run.plan["groups"]


def test_a_zero_point_that_varies_along_the_sum_stays_in_it():
    a, w, zero = (integers(*shape, dtype="int8") for shape in [(3, 8), (8, 4), (8,)])
    body = centred(graph.var("x", a.shape, "int8"), const(zero)) @ graph.cast(const(w), "int32")
    assert_array_equal(graph.build(body)(a), (a.astype("int32") - zero) @ w)


@pytest.mark.parametrize(("groups", "zero"), [(1, None), (4, 200), (1, 300)])
def test_a_convolution_is_padded_with_its_zero_point(groups, zero):
    a, w = integers(1, 4, 5, 6, dtype="uint8"), integers(4, 4 // groups, 3, 3, dtype="uint8")
    offsets, x = integers(4, 1, 1, 1, dtype="uint8"), graph.var("x", a.shape, "uint8")
    given = graph.var("zero", (), "uint8")
    data, weight = centred(x, zero or given), centred(const(w), const(offsets))
    body = nn.conv2d(data, weight, strides=2, padding=1, groups=groups)
    expected = conv2d(a.astype("int32") - (zero or 9), w.astype("int32") - offsets, 1, 2, groups)
    assert_array_equal(graph.build(graph.Function([x, given], body))(a, np.uint8(9)), expected)


@pytest.mark.parametrize(
    ("target", "most", "data", "depth"),
    [
        (AVX2, 127, "int16", 2),
        (AVX2, 64, "uint8", 4),
        (VNNI, 127, "uint8", 4),
        (ARM, 64, "int8", 4),
    ],
)
def test_weights_are_packed_for_the_targets_instruction(target, most, data, depth):
    w = integers(32, 32, 3, 3, dtype="int8").clip(-most, most)
    y = nn.conv2d(graph.var("x", (1, 32, 6, 6), "int8"), w, out_dtype="int32")
    z = nn.dense(graph.var("y", (5, 288), "int8"), w.reshape(32, -1), out_dtype="int32")
    optimized = passes.optimize(function_of(graph.Tuple([y, z])), target)
    operands = [map(graph.type_of, call.args) for call in calls(optimized, *PRODUCTS)]
    assert [(x.dtype, w.shape[-1]) for x, w in operands] == [(data, depth)] * 2
    assert len(calls(optimized, "clip")) == 2 * ((target, most) == (AVX2, 64))


@pytest.mark.parametrize("most", [64, 127])
def test_packed_sums_are_exact_at_the_limits_and_for_any_number_of_channels(most):
    a, w = integers(1, 3, 6, 7, dtype="int8"), integers(16, 3, 3, 3, dtype="int8").clip(-most, most)
    a[:, :, :3], w[0], w[1] = 127, most, -most
    x, wide = graph.var("x", a.shape, "int8"), a.astype("int32")
    y = nn.conv2d(x, w, padding=1, out_dtype="int32")
    z = nn.dense(x, w.reshape(16, -1)[:, :7], out_dtype="int32")
    convolved, multiplied = graph.build(graph.Tuple([y, z]))(a)
    assert_array_equal(convolved, conv2d(wide, w, 1), strict=True)
    assert_array_equal(multiplied, wide @ w.reshape(16, -1)[:, :7].T, strict=True)


def test_bfloat16_data_stays_narrow_only_for_an_instruction_that_takes_it():
    x, w = graph.var("x", (8, 256), "bfloat16"), const(random(256, 64, dtype="bfloat16"))
    function = function_of(x.astype("float32") @ w.astype("float32"))
    assert operand_dtypes(function, AVX2) == {("float32", "bfloat16")}
    assert operand_dtypes(function, f"{VNNI} -mattr=+avx512bf16") == {("bfloat16", "bfloat16")}


def quantized_network(dtype):
    """A convolution, a pool and a dense layer in QDQ form: as an ONNX model, and as a graph."""
    from onnx import helper, numpy_helper

    nodes, arrays = [], {}

    def node(kind, *inputs, **attrs):
        for array in inputs:
            if not isinstance(array, str):
                arrays[f"c{id(array)}"] = array
        names = [x if isinstance(x, str) else f"c{id(x)}" for x in inputs]
        nodes.append(helper.make_node(kind, names, [f"v{len(nodes)}"], **attrs))
        return nodes[-1].output[0]

    def pair(value, scale, zero):
        coding = np.array(scale, "float32"), np.array(zero + np.iinfo(dtype).min, dtype)
        name = node("DequantizeLinear", node("QuantizeLinear", value[0], *coding), *coding)
        return name, nn.dequantize(nn.quantize(value[1], *coding), *coding)

    def stored(array, scale):
        zero = np.zeros(len(array), array.dtype)
        name = node("DequantizeLinear", array, scale, zero, axis=0)
        return name, nn.dequantize(array, scale, zero, axis=0)

    def layer(count, shape, scale):
        # Without VNNI, ONNX Runtime's sums saturate on weights of more than 7 bits.
        weight = integers(count, *shape, dtype="int8") // 2
        scales = (np.abs(random(count)) + 1) / 1000
        bias = integers(count, dtype="int16").astype("int32") // 8
        return stored(weight, scales), stored(bias, scales * np.float32(scale))

    x, (w, b) = pair(("x", graph.var("x", (2, 8, 6, 6))), 0.03, 120), layer(16, (8, 3, 3), 0.03)
    y = nn.bias_add(nn.conv2d(x[1], w[1], padding=1), b[1])
    x = pair((node("Conv", x[0], w[0], b[0], pads=[1] * 4), y), 0.02, 30)
    y = nn.max_pool2d(x[1], 2, 2)
    x = pair((node("MaxPool", x[0], kernel_shape=[2, 2], strides=[2, 2]), y), 0.02, 30)
    x, (w, b) = (
        pair((node("Flatten", x[0]), nn.batch_flatten(x[1])), 0.02, 30),
        layer(32, [144], 0.02),
    )
    x = pair((node("Gemm", x[0], w[0], b[0], transB=1), nn.dense(x[1], w[1]) + b[1]), 0.03, 128)

    ends = [[helper.make_tensor_value_info(name, 1, None)] for name in ("x", x[0])]
    weights = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    body = helper.make_graph(nodes, "qdq", *ends, weights)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(body, opset_imports=opsets, ir_version=9), function_of(x[1])


@pytest.mark.parametrize("dtype", [pytest.param("uint8", marks=pytest.mark.slow), "int8"])
def test_pairs_fold_into_integer_kernels_with_onnx_runtimes_results(dtype):
    import onnxruntime

    model, function = quantized_network(dtype)
    folded = operators(passes.optimize(function))
    assert (folded.count("nn.quantize"), folded.count("nn.dequantize")) == (1, 1)
    assert operand_dtypes(function, VNNI) == {("uint8", "int8")}
    assert operand_dtypes(function, ARM) == {("int8", "int8")}
    x = random(2, 8, 6, 6)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    assert len(np.unique(expected)) > 30
    assert_array_equal(graph.build(function)(x), expected)


def test_sums_that_could_wrap_stay_floats():
    x = nn.dequantize(graph.var("x", (1, 40_000), "uint8"), np.float32(0.5))
    y = nn.dense(x, nn.dequantize(np.full((1, 40_000), 255, "uint8"), np.float32(0.25)))
    assert_allclose(graph.build(y)(np.full((1, 40_000), 255, "uint8")), 40_000 * 255**2 / 8, 1e-4)
