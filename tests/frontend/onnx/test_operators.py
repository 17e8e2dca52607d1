"""What the node tests leave out: symbolic sizes, constant arguments and older opsets."""

import subprocess
import sys

import numpy as np
import pytest

from tedsl import graph
from tedsl.errors import BoundsError
from tests.frontend.onnx.helpers import assert_matches_onnx_runtime, model, normal, operators

F = np.float32
ON_IMAGES = [
    (11, "y = Softmax<axis = 1>(x)", {}),
    (11, "y = ReduceMax<axes = [0, -1], keepdims = 0>(x)", {}),
    (11, "t = Unsqueeze<axes = [-1, 0]>(x) y = Squeeze<axes = [0]>(t)", {}),
    (11, "y, z = Split<axis = 1, split = [3, 1]>(x)", {}),
    (11, 'y = Resize<mode = "linear">(x, none, s)', {"none": F([]), "s": F([1, 1, 2, 1.5])}),
    (9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)", {}),
    (9, "t = Clip<min = -0.5>(x) y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0>(t)", {}),
    (9, "y = Upsample(x, s)", {"s": F([1, 1, 2, 3])}),
    (18, 'y = Resize<mode = "cubic", antialias = 1>(x, , s)', {"s": F([1, 1, 0.7, 0.6])}),
    (18, "y = Resize(x, , , s)", {"s": [1, 4, 5, 13]}),
    (18, "y = Slice(x, a, b, c, d)", {"a": [-99, -1], "b": [-999, 0], "c": [2, 3], "d": [-1, -2]}),
    (18, "y = Pad(x, p)", {"p": [0, -1, 2, -3, 0, 1, -1, 1]}),
    (18, 'y = Pad<mode = "reflect">(x, p, , a)', {"p": [-1, 2, 2, -1], "a": [2, -1]}),
    (18, "y, z = Split<axis = 3, num_outputs = 2>(x)", {}),
    (18, "y = Flatten<axis = -1>(x)", {}),
    (18, "y = ArgMax<axis = 2, select_last_index = 1>(x)", {}),
    (18, "y = CumSum<exclusive = 1, reverse = 1>(x, a)", {"a": -2}),
    (
        18,
        'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 3], group = 2>(x, k)',
        {"k": normal(6, 2, 2, 4)},
    ),
    (
        18,
        'y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, k)',
        {"k": normal(4, 2, 3, 4)},
    ),
    (18, "y, z = MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(x)", {}),
    (18, "y = LpPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1, p = 3>(x)", {}),
    (18, "y = InstanceNormalization(x, s, s)", {"s": normal(4)}),
    (18, 'y = DepthToSpace<blocksize = 2, mode = "CRD">(x)', {}),
    (18, "y, z = TopK<axis = 2>(x, k)", {"k": [2]}),
]


@pytest.mark.parametrize(
    ("opset", "nodes", "weights"),
    [
        pytest.param(*row, id=row[1], marks=[pytest.mark.slow] if n % 3 else [])
        for n, row in enumerate(ON_IMAGES)
    ],
)
def test_an_operator_compiled_once_serves_images_of_any_size(opset, nodes, weights):
    outputs = "y, z" if "y, z" in nodes else "y"
    source = model(f"(float[n, 4, h, w] x) => ({outputs}) {{ {nodes} }}", opset, **weights)
    assert_matches_onnx_runtime(source, {"x": normal(1, 4, 10, 7)}, {"x": normal(2, 4, 5, 8)})


@pytest.mark.parametrize(
    ("cell", "gates", "attributes"),
    [
        ("RNN", 1, ', activations = ["LeakyRelu", "Softsign"], activation_alpha = [0.3]'),
        ("GRU", 3, ", clip = 0.8"),
        ("GRU", 3, ", linear_before_reset = 1"),
        ("LSTM", 4, ", clip = 0.8"),
    ],
)
def test_recurrent_layers_go_both_ways_over_sequences_of_unequal_length(cell, gates, attributes):
    text = f"""(float[t, n, 3] x, int32[n] lengths, float[2, n, 5] h) => (y, last) {{
        y, last = {cell}<hidden_size = 5, direction = "bidirectional"{attributes}>
            (x, w, r, b, lengths, h)
    }}"""
    source = model(
        text, w=normal(2, gates * 5, 3), r=normal(2, gates * 5, 5), b=normal(2, gates * 10)
    )
    inputs = {"x": normal(4, 3, 3), "lengths": np.int32([4, 1, 3]), "h": normal(2, 3, 5)}
    assert_matches_onnx_runtime(source, inputs, tolerance=1e-4)


@pytest.mark.slow
def test_suppression_handles_many_boxes_classes_and_images():
    text = (
        "(float[b, n, 4] p, float[b, c, n] s) => (y) { y = NonMaxSuppression(p, s, k, iou, low) }"
    )
    source = model(text, k=[9], iou=F([0.2]), low=F([-0.5]))
    runs = [{"p": normal(2, n, 4), "s": normal(2, 3, n)} for n in (70, 1)]
    assert_matches_onnx_runtime(source, *runs)


@pytest.mark.parametrize(
    "name", ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
)
def test_trigonometry_is_accurate_over_the_whole_range(name):
    steps = [0, 1e-300, 1e-9, 0.3, 0.999999, 1, 1.000001, 2.5, 710, 1e200, np.inf, np.nan]
    x = np.array([*steps, *np.negative(steps)])
    run = graph.build(graph.from_onnx(model(f"(double[n] x) => (y) {{ y = {name}(x) }}", 22)))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(x), getattr(np, name.lower())(x), rtol=1e-14)


@pytest.mark.parametrize(
    ("dtype", "gap", "nodes"),
    [
        ("float32", 18, "y = LogSoftmax(x)"),
        ("float16", 10, "e = Exp(x) s = ReduceSum(e) l = Log(s) y = Sub(x, l)"),
    ],
)
def test_the_log_probability_of_a_confident_prediction_is_not_0(dtype, gap, nodes):
    mod = graph.from_onnx(model(f"({dtype.removesuffix('32')}[2] x) => (y) {{ {nodes} }}"))
    result = graph.build(mod)(np.array([0, -gap], dtype))
    np.testing.assert_allclose(result, [-np.exp(-gap), -gap], rtol=3e-3)


def test_a_scatter_outside_the_data_is_an_error():
    text = "(float[3] x, int64[1, 1] at, float[1] new) => (y) { y = ScatterND(x, at, new) }"
    with pytest.raises(BoundsError, match="3"):
        graph.build(graph.from_onnx(model(text)))(normal(3), np.array([[3]]), normal(1))


def test_layers_become_the_operators_that_the_passes_know():
    text = """(float[n, 4] x) => (y) {
        a = Gemm<transB = 1>(x, w)
        b = Pow(a, two)
        c = MatMul(b, w)
        y = Softmax(c)
    }"""
    mod = graph.from_onnx(model(text, w=normal(4, 4), two=F(2)))
    assert operators(mod) == ["nn.dense", "multiply", "matmul", "nn.softmax"]


def test_a_function_of_the_model_gets_its_attributes_and_defaults():
    text = """(float[3] x) => (y) { t = custom.Leak(x) y = custom.Leak<slope = 0.25>(t) }
    <domain: "custom", opset_import: ["": 18]>
    Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    assert graph.build(graph.from_onnx(model(text)))(F([-8, 0, 2])).tolist() == [-1, 0, 2]


def test_an_imported_module_is_parsed_by_a_process_without_onnx():
    text = """(float[1, 1, h, w] x) => (y, shape) {
        t = Pad(x, pads, low)
        y = Resize<mode = "linear">(t, , scales)
        shape = Shape(y)
    }"""
    weights = {"pads": [0, 0, -1, 0, 0, 0, 0, 1], "low": F("-inf"), "scales": F([1, 1, 2, 0.6])}
    mod = graph.from_onnx(model(text, **weights))
    assert {"nn.pad", "image.interpolate", "from_scalars"} <= set(operators(mod))
    assert graph.parse(str(mod)) == mod
    script = (
        "import sys; sys.modules['onnx'] = None; from tedsl import graph;"
        "print(graph.passes.infer_type(graph.parse(sys.stdin.read())) is not None)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], input=str(mod), text=True, capture_output=True
    )
    assert done.stdout == "True\n", done.stderr


def test_a_node_that_nothing_uses_may_be_unsupported():
    source = model("(float[2, 2] x) => (y) { unused = Det(x) y = Neg(x) }")
    assert_matches_onnx_runtime(source, {"x": normal(2, 2)})


def test_a_recurrent_layer_takes_activations_with_parameters():
    source = model(
        """(float[4, 1, 2] x) => (y) {
            y = GRU<hidden_size = 3, activations = ["HardSigmoid", "Tanh"],
                    activation_alpha = [0.3], activation_beta = [0.4]>(x, w, r) }""",
        w=normal(1, 9, 2),
        r=normal(1, 9, 3),
    )
    assert_matches_onnx_runtime(source, {"x": normal(4, 1, 2)})


@pytest.mark.parametrize(("size", "stride"), [(4, 2), (3, 2)])
def test_a_transposed_convolution_runs_on_blocks_of_channels(size, stride):
    source = model(
        f"""(float[1, 16, h, 5] x) => (y) {{
            t = ConvTranspose<strides = [{stride}, 3], pads = [1, 0, 1, 1]>(x, w, b)
            y = Relu(t) }}""",
        w=normal(16, 32, size, size),
        b=normal(32),
    )
    blocked = graph.passes.alter_op_layout(graph.from_onnx(source))
    assert 'out_layout="NCHW' in str(blocked).replace("'", '"')
    assert_matches_onnx_runtime(source, {"x": normal(1, 16, 4, 5)}, tolerance=1e-4)


@pytest.mark.parametrize("sizes", ["7, 7", "h, w"])
def test_a_window_far_larger_than_the_image_costs_only_the_image(sizes):
    source = model(
        f"""(float[1, 2, {sizes}] x) => (y, z, padded) {{
            y = AveragePool<kernel_shape = [999999, 999999], strides = [999999, 999999],
                            ceil_mode = 1>(x)
            z = MaxPool<kernel_shape = [999999, 1], pads = [499999, 0, 499999, 0]>(x)
            padded = AveragePool<kernel_shape = [1, 21], pads = [0, 9, 0, 9],
                                 count_include_pad = 1>(x)
        }}"""
    )
    x = normal(1, 2, 7, 7)
    y, z, padded = graph.build(graph.from_onnx(source))(x)
    np.testing.assert_allclose(y, x.mean((2, 3), keepdims=True), atol=1e-6)
    np.testing.assert_array_equal(z, x.max(2, keepdims=True).repeat(7, 2))
    np.testing.assert_allclose(padded, x.sum(3, keepdims=True).repeat(5, 3) / 21, atol=1e-6)
