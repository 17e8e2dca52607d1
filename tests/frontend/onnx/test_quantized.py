"""Models as ONNX Runtime's quantiser writes them, beside ONNX Runtime."""

import numpy as np
import pytest

from tedsl import graph
from tests.frontend.onnx.helpers import backend, model, normal, onnx, run_onnx_runtime

quantization = pytest.importorskip("onnxruntime.quantization")

NETWORK = """(float[1, 3, 8, 8] x) => (float[1, 5] y) {
    [conv] a = Conv<pads = [1, 1, 1, 1]>(x, k, bias)
    [leaky] b = LeakyRelu<alpha = 0.1>(a)
    [gate] c = Sigmoid(a)
    [mul] d = Mul(b, c)
    [add] e = Add(d, a)
    [join] f = Concat<axis = 1>(e, c)
    [pool] g = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(f)
    [top] h = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f)
    [both] i = Add(g, h)
    [mean] j = GlobalAveragePool(i)
    [flat] l = Flatten(j)
    [gemm] m = Gemm<transB = 1>(l, w, shift)
    [softmax] y = Softmax(m)
}"""


class Samples(quantization.CalibrationDataReader):
    def __init__(self, *feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def assert_close(source, feeds, tolerance):
    results = backend.prepare(source).run(feeds)
    for got, expected in zip(results, run_onnx_runtime(source, feeds), strict=True):
        assert got.dtype == expected.dtype
        np.testing.assert_allclose(got, expected, atol=tolerance)


@pytest.mark.parametrize("form", ["QOperator", pytest.param("QDQ", marks=pytest.mark.slow)])
def test_a_statically_quantised_network_matches(form, tmp_path):
    weights = {
        "k": normal(4, 3, 3, 3) / 3,
        "bias": normal(4),
        "w": normal(5, 8),
        "shift": normal(5),
    }
    feeds = {"x": normal(1, 3, 8, 8)}
    onnx.save(model(NETWORK, **weights), path := tmp_path / "m.onnx")
    quantization.quantize_static(
        path,
        result := tmp_path / "q.onnx",
        Samples(feeds),
        quantization.QuantFormat[form],
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    names = {node.op_type for node in onnx.load(result).graph.node}
    assert form == "QDQ" or {"QGemm", "QLinearAdd", "QLinearGlobalAveragePool"} <= names
    assert_close(onnx.load(result), feeds, 4 / 255)


@pytest.mark.slow
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_recurrent_network_matches(per_channel, tmp_path):
    source = model(
        """(float[5, 2, 4] x) => (float[5, 1, 2, 3] y) {
            [lstm] h = LSTM<hidden_size = 6>(x, w, r)
            [out] y = MatMul(h, v) }""",
        w=normal(1, 24, 4) / 2,
        r=normal(1, 24, 6) / 2,
        v=normal(6, 3) / 2,
    )
    onnx.save(source, path := tmp_path / "m.onnx")
    quantization.quantize_dynamic(path, path, per_channel=per_channel, reduce_range=True)
    assert "DynamicQuantizeLSTM" in {node.op_type for node in onnx.load(path).graph.node}
    assert_close(onnx.load(path), {"x": normal(5, 2, 4)}, 0.02)


def codes(*shape, dtype="uint8", high=256):
    return np.random.default_rng(shape).integers(0, high, shape).astype(dtype)


@pytest.mark.parametrize(("bits", "zeros"), [(4, ""), (4, "z"), (8, "z")])
def test_a_product_with_packed_weights_matches(bits, zeros):
    source = model(
        f"""(float[n, 40] x) => (y) {{
            y = com.microsoft.MatMulNBits<K = 40, N = 6, bits = {bits}, block_size = 16>(
                x, w, s{zeros and ", z"}) }}""",
        w=codes(6, 3, 2 * bits),
        s=normal(6, 3) / 2**bits,
        z=codes(6, -(-3 * bits // 8)),
    )
    assert_close(source, {"x": normal(3, 40)}, 1e-4)


@pytest.mark.parametrize("dtype", ["uint8", "int4"])
def test_rows_of_a_packed_table_match(dtype):
    packed = dtype == "uint8"
    source = model(
        """(int64[2, 2] at) => (y) {
            y = com.microsoft.GatherBlockQuantized<block_size = 16>(w, at, s, z) }""",
        w=codes(5, 24 if packed else 48, dtype=dtype),
        s=normal(5, 3),
        z=codes(5, 2 if packed else 3, dtype=dtype),
    )
    assert_close(source, {"at": np.array([[4, 0], [-1, 2]])}, 1e-6)


def test_a_product_that_quantises_its_input_matches():
    source = model(
        "(float[3, 8] x) => (y) { y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b) }",
        w=codes(8, 5, dtype="int8", high=60),
        s=abs(normal(5)) / 60,
        z=codes(5, dtype="int8", high=60),
        b=normal(5),
    )
    assert_close(source, {"x": normal(3, 8)}, 1e-5)


def test_a_choice_between_two_codings_matches():
    source = model(
        """(bool[9] c, uint8[9] a, uint8[9] b) => (y) {
            y = com.microsoft.QLinearWhere(c, a, s, z, b, t, z, s, z) }""",
        s=np.float32(0.5),
        t=np.float32(0.13),
        z=np.uint8(100),
    )
    assert_close(source, {"c": normal(9) > 0, "a": codes(9), "b": codes(9)[::-1].copy()}, 0)


def test_four_bit_weights_stay_packed_in_the_module():
    source = model(
        "(float[1, 64] x) => (y) { w = DequantizeLinear(q, s) y = MatMul(x, w) }",
        21,
        q=codes(64, 32, dtype="int4"),
        s=np.float32(0.5),
    )
    nodes = graph.post_order(graph.from_onnx(source)["main"])
    assert max(x.data.nbytes for x in nodes if isinstance(x, graph.Constant)) == 64 * 32 // 2
    expected = normal(1, 64) @ codes(64, 32, dtype="int4").astype("float32") / 2
    np.testing.assert_allclose(backend.run_model(source, normal(1, 64))[0], expected, atol=1e-4)
