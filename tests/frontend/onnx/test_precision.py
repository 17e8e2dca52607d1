"""Where the standard leaves rounding open, results are ONNX Runtime's or PyTorch's."""

import numpy as np
import pytest

from tests.frontend.onnx.helpers import assert_matches_onnx_runtime, backend, model, normal

NEAREST = 'Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'
LAYER_NORM = """({0}[1, 64] x) => (y) {{
    mean = ReduceMean<axes = [-1]>(x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)
    deviation = Sqrt(variance)
    y = Div(centred, deviation)
}}"""


def test_nearest_resize_finds_its_cells_in_float32():
    scales = [0.2, 0.1, 1 / 3, 0.4, 0.8, 1.6]
    nodes = " ".join(f"y{n} = {NEAREST}(x, , s{n})" for n in range(6))
    weights = {f"s{n}": np.float32([scale]) for n, scale in enumerate(scales)}
    source = model(f"(float[n] x) => (y0, y1, y2, y3, y4, y5) {{ {nodes} }}", **weights)
    assert backend.run_model(source, np.arange(20, dtype="float32"))[0].tolist() == [0, 5, 10, 15]
    assert_matches_onnx_runtime(source, *({"x": np.arange(n, dtype="float32")} for n in (30, 97)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-3), ("bfloat16", 1e-2)])
def test_narrow_floats_keep_float32_between_nodes(dtype, tolerance):
    x = np.zeros((1, 64), dtype)
    x[0, 0] = 400
    source = model(LAYER_NORM.format(dtype), 17, two=np.array(2, dtype))
    (y,) = backend.run_model(source, x)
    assert y.dtype == dtype
    np.testing.assert_allclose(y[0, :2].astype("float32"), [63**0.5, -(63**-0.5)], tolerance)


def test_every_cast_rounds():
    source = model("""(float16[2] x, float[2] wide) => (own, down) {
        square = Mul(x, x)
        rounded = Cast<to = 10>(square)
        own = Div(rounded, x)
        narrow = Cast<to = 10>(wide)
        down = Cast<to = 1>(narrow)
    }""")
    own, down = backend.run_model(source, [np.float16([400, 2]), np.float32([1e5, 1.0001])])
    assert (own.tolist(), down.tolist()) == ([np.inf, 2], [np.inf, 1])


def test_a_square_root_by_pow_is_cs():
    source = model("(float[4] x) => (y) { y = Pow(x, half) }", half=np.float32(0.5))
    (y,) = backend.run_model(source, np.float32([-np.inf, -0.0, -1, 4]))
    np.testing.assert_array_equal(y, [np.inf, 0, np.nan, 2])
    assert not np.signbit(y[1])


@pytest.mark.parametrize(("name", "dtype"), [("float16", "float16"), ("double", "float64")])
def test_a_function_body_with_float32_constants_runs_in_any_float(name, dtype):
    x = normal(3, 2, 4, 4).astype(dtype)
    source = model(f"({name}[3, 2, 4, 4] x) => (y) {{ y = MeanVarianceNormalization(x) }}")
    wide, over = x.astype("float64"), {"axis": (0, 2, 3), "keepdims": True}
    (y,) = backend.run_model(source, x)
    assert y.dtype == dtype
    np.testing.assert_allclose(y, (wide - wide.mean(**over)) / wide.std(**over), atol=2e-3)


def test_a_cast_to_four_bits_rounds_floats_and_wraps_integers():
    source = model(
        """(float[5] x, int32[3] i) => (y, z) {
            a = Cast<to = 22>(x) y = Cast<to = 1>(a) b = Cast<to = 22>(i) z = Cast<to = 6>(b) }""",
        21,
    )
    feeds = {"x": np.float32([-8, -1.7, 0.6, 2.5, 7]), "i": np.int32([-9, 8, 17])}
    assert_matches_onnx_runtime(source, feeds)
