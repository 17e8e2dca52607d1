"""`operators=` and `inputs=`."""

import numpy as np
import pytest

import topi
from tedsl import graph, te
from tedsl.errors import ArgumentError, DTypeError
from tests.frontend.onnx.helpers import model, normal, onnx

LAGGED = """(float[n] x) => (y, z) {
    d, z = custom.Steps<lag = 2, label = "a">(x, , w)
    y = Relu(d)
}"""


def steps(x, absent, weight, lag, label):
    assert (absent, label) == (None, "a")
    difference = te.compute((x.shape[0] - lag,), lambda i: (x[i + lag] - x[i]) * weight[()])
    return difference, topi.sum(x)


def test_a_function_stands_for_a_node_with_its_attributes_and_outputs(tmp_path):
    onnx.save(model(LAGGED, w=np.float32(3)), path := tmp_path / "m.onnx")
    run, x = graph.build(graph.from_onnx(path, operators={"custom.Steps": steps})), normal(9)
    y, z = run(x)
    np.testing.assert_allclose(y, np.maximum(3 * (x[2:] - x[:-2]), 0), 1e-6)
    np.testing.assert_allclose(z, x.sum(), 1e-5)
    assert run.output_names == ("y", "z")


def test_a_bare_name_overrides_a_standard_operator_and_no_cache_remembers_it(tmp_path):
    onnx.save(model("(float[2] x) => (y) { y = Relu(x) }"), path := tmp_path / "m.onnx")
    for function, expected in [(None, [0, 2]), (topi.abs, [1, 2]), (topi.negative, [1, -2])]:
        mod = graph.from_onnx(path, operators=function and {"Relu": function})
        assert graph.build(mod)(np.float32([-1, 2])).tolist() == expected


@pytest.mark.parametrize(
    ("operators", "message"),
    [
        ({"custom.Steps": lambda x: x}, r"Steps node 'd': .* must take 3 inputs and .*'lag'"),
        ({"custom.Steps": lambda x, *_, **__: x + 1}, "2 outputs, but its function gives 1"),
        ({"custom.Steps": 3}, "must map names to functions"),
        ([steps], "must be a dict"),
    ],
)
def test_a_function_that_does_not_fit_is_explained(operators, message):
    with pytest.raises(DTypeError, match=message):
        graph.from_onnx(model(LAGGED, w=np.float32(3)), operators=operators)


def test_an_initializer_can_be_fed():
    source = model(
        "(float[2] x) => (y) { t = Mul(x, gain) y = Add(t, b) }", gain=normal(2), b=normal(2)
    )
    run = graph.build(graph.from_onnx(source, inputs=["gain"]))
    np.testing.assert_allclose(
        run(np.float32([1, 2]), gain=np.float32([3, 4])), normal(2) + np.array([3, 8]), 1e-6
    )
    with pytest.raises(ArgumentError, match="not an initializer; did you mean 'gain'"):
        graph.from_onnx(source, inputs=["gian"])
