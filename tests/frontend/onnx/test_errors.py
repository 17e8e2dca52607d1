"""Models that are unsupported, invalid or damaged."""

import io

import numpy as np
import pytest

from tedsl import graph
from tedsl.errors import DTypeError, FileError, ShapeError, TargetError
from tests.frontend.onnx.helpers import backend, model, normal, onnx


def layer():
    return model("(float[1, 40] x) => (float[1, 40] y) { y = MatMul(x, w) }", w=normal(40, 40))


def test_one_error_lists_all_that_is_unsupported_with_the_names_of_nodes():
    text = """(float[2, 2] x, string[1] words, bool c) => (y) {
        [first] a = Det(x)
        [second] b = Det(a)
        [mine] d = custom.Magic(b)
        [odd] e = Pad<mode = "spiral">(d, d)
        [narrow] f = Cast<to = 17>(x)
        [unused] g = Det(x)
        y = If(c) <then_branch = p () => (q) { [inner] q = TfIdfVectorizer(f) },
                   else_branch = r () => (s) { [other] s = StringSplit(e) }>
    }"""
    with pytest.raises(graph.UnsupportedError) as caught:
        graph.from_onnx(model(text))
    *problems, advice = str(caught.value).splitlines()[1:]
    assert 'from_onnx(operators={"domain.Name": function})' in advice
    assert list(map(str.strip, problems)) == [
        "the dtype string: input 'words'",
        "the operator Det: Det node 'first', Det node 'second'",
        "the operator Magic of the domain custom: Magic node 'mine'",
        "Pad with mode='spiral': Pad node 'odd'",
        "the dtype float8e4m3fn: Cast node 'narrow'",
        "the operator TfIdfVectorizer: TfIdfVectorizer node 'inner'",
        "the operator StringSplit of opset 18: StringSplit node 'other'",
    ]
    assert not backend.is_compatible(model(text))


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ("y = MatMul(x, x)", ShapeError, r"MatMul node 'y': .*matmul"),
        (
            "y = Add(x, i)",
            DTypeError,
            "Add node 'y': its input B must hold float32, but holds int64",
        ),
        ("y = Relu(ghost)", graph.GraphError, "'ghost' is not an input"),
        ("y = Relu<slope = 2.0>(x)", graph.GraphError, "not valid ONNX: .*slope"),
        ("y = Concat(x, x)", graph.GraphError, "not valid ONNX: .*axis"),
    ],
)
def test_an_invalid_node_is_named(nodes, error, message):
    with pytest.raises(error, match=message):
        graph.from_onnx(model(f"(float[2, 3] x, int64[3] i) => (y) {{ {nodes} }}"))


@pytest.mark.parametrize("opset", [5, 999])
def test_an_opset_out_of_range_is_refused(opset):
    with pytest.raises(graph.UnsupportedError, match=f"opset {opset}"):
        graph.from_onnx(model("(float[2] x) => (y) { y = Neg(x) }", opset))


def test_a_model_is_read_from_a_path_bytes_or_an_open_file(tmp_path):
    (path := tmp_path / "modèle.json").write_bytes(data := layer().SerializeToString())
    for source in (path, str(path), data, io.BytesIO(data)):
        assert graph.from_onnx(source) == graph.from_onnx(layer())
    with open(path) as text, pytest.raises(DTypeError, match='open it with the mode "rb"'):
        graph.from_onnx(text)


@pytest.mark.parametrize("length", [0, 2, 30, 3000, -20])
def test_a_truncated_file_is_explained(tmp_path, length):
    (path := tmp_path / "cut.onnx").write_bytes(layer().SerializeToString()[:length])
    with pytest.raises(FileError, match=r"cut\.onnx is not an ONNX model, or is cut short"):
        graph.from_onnx(path)


def test_external_data_is_read_and_its_loss_is_explained(tmp_path):
    path, data = tmp_path / "m.onnx", tmp_path / "weights.bin"
    onnx.save(layer(), path, save_as_external_data=True, location=data.name)
    assert graph.from_onnx(path) == graph.from_onnx(layer())
    with pytest.raises(FileError, match="'w' is external data, which was not loaded"):
        graph.from_onnx(onnx.load(path, load_external_data=False))
    data.write_bytes(data.read_bytes()[:100])
    with pytest.raises(FileError, match="damaged"):
        graph.from_onnx(path)
    data.unlink()
    with pytest.raises(FileError, match=r"external data of .* is missing.*weights\.bin"):
        graph.from_onnx(path)


def test_the_backend_runs_nodes_and_models_on_the_cpu_only():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert backend.run_node(node, [np.array([5, 7]), np.array(1)]).c.tolist() == [4, 6]
    result = backend.run_model(layer(), normal(1, 40))["y"]
    np.testing.assert_allclose(result, normal(1, 40) @ normal(40, 40), atol=1e-5)
    with pytest.raises(DTypeError, match=r"takes the inputs \['x'\], but got 2"):
        backend.run_model(layer(), [result, result])
    with pytest.raises(TargetError, match="on the CPU"):
        backend.prepare(layer(), "CUDA")
