"""The fused operators of ONNX Runtime's optimiser, beside ONNX Runtime."""

import pytest

from tests.frontend.onnx.helpers import assert_matches_onnx_runtime, model, normal


@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"),
    [pytest.param("float", "float32", 1e-5, marks=pytest.mark.slow), ("float16", "float16", 1e-2)],
)
def test_activations_and_normalisations_match(name, dtype, tolerance):
    source = model(
        f"""({name}[1, n, 8] x) => (a, b, c, d, e, f, g) {{
            a = com.microsoft.FastGelu(x, bias)
            t = com.microsoft.BiasGelu(x, bias)
            b = com.microsoft.Gelu(t)
            c = com.microsoft.QuickGelu(x)
            d, "", "", e = com.microsoft.SkipLayerNormalization<epsilon = 0.1>(
                x, x, scale, bias, bias)
            f = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, c, scale)
            g = SimplifiedLayerNormalization<axis = -1, epsilon = 0.1>(x, scale)
        }}""",
        scale=normal(8).astype(dtype),
        bias=normal(8)[::-1].astype(dtype),
    )
    assert_matches_onnx_runtime(source, {"x": normal(1, 3, 8).astype(dtype)}, tolerance=tolerance)


def test_products_and_convolutions_match():
    source = model(
        """(float[2, 2, 3, 4] x) => (a, b, c) {
            a = com.microsoft.FusedMatMul<alpha = 0.5, transA = 1, transBatchA = 1,
                                          transBatchB = 1>(x, x)
            b = com.microsoft.FusedConv<activation = "Clip", activation_params = [0.0, 0.6]>(
                x, k, , x)
            c = com.microsoft.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3,
                                        transB = 1>(w, w)
        }""",
        k=normal(2, 2, 1, 1),
        w=normal(3, 5),
    )
    assert_matches_onnx_runtime(source, {"x": normal(2, 2, 3, 4)})
