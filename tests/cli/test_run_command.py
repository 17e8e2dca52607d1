"""`tedsl run`."""

from pathlib import Path

import numpy as np
import pytest

import tedsl
from tedsl import graph, te
from tedsl.cli.main import main
from tests.frontend.onnx.helpers import model, normal, onnx

A, B = normal(2, 3), normal(3)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "(float[n, 3] a, float[3] b) => (file, z) { file = Add(a, b) z = Erf(a) }"
    onnx.save(model(text), "two.onnx")
    onnx.save(model("(float[n, 3] a) => (float[n, 3] y) { y = Neg(a) }"), "one.onnx")
    np.save("a.npy", A)
    np.save("b.npy", B)


def run(line):
    return main(["run", *line.split()])


def test_outputs_are_shown_and_saved_by_name(capsys):
    assert run("two.onnx --input a=a.npy --input b=b.npy --output out.npz") == 0
    assert capsys.readouterr().out.startswith("file: float32 (2, 3) [")
    with np.load("out.npz") as saved:
        assert list(saved) == ["file", "z"]
        np.testing.assert_array_equal(saved["file"], A + B)


@pytest.mark.parametrize("array", [A, np.asfortranarray(A), A.astype(">f4")])
def test_the_only_input_needs_no_name_and_may_have_any_memory_order(array):
    np.save("x=1.npy", array)
    assert run("one.onnx -i x=1.npy -o out.npy") == 0
    np.testing.assert_array_equal(np.load("out.npy"), -A)


def test_a_model_is_timed_and_compared_with_onnx_runtime(capsys):
    pytest.importorskip("onnxruntime")
    np.savez_compressed("both.npz", a=A, b=B)
    assert run("two.onnx -i both.npz --time --compare --threads 1") == 0
    out = capsys.readouterr().out
    assert "z: matches ONNX Runtime" in out
    assert out.count("ms per run") == 2


def test_a_difference_from_onnx_runtime_fails_the_command(capsys):
    pytest.importorskip("onnxruntime")
    np.save("a.npy", normal(500, 3))
    assert run("two.onnx -i a=a.npy b=b.npy --compare --tolerance 0") == 1
    assert "z: DIFFERS from ONNX Runtime, largest difference" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("none.onnx", "cannot read none.onnx: No such file"),
        ("a.npy", "a.npy is not an ONNX model"),
        ("two.onnx -i a=a.npy", "the model needs --input b=FILE.npy"),
        ("two.onnx -i c=a.npy", "the model has no input 'c'; it has ['a', 'b']"),
        ("two.onnx -i a.npy", "say which of the inputs"),
        ("one.onnx -i a=a.npy a.npy", "'a' is given twice"),
        ("one.onnx -i a=cut.npy", "cut.npy is not a .npy or .npz file of numbers, or is cut short"),
        ("one.onnx -i a=b.npy", "'a' has shape (3,), but the model declares ('n', 3)"),
        ("one.onnx -i a=wide.npy", "'a' holds float64, but the model takes float32"),
        ("two.onnx -i a=a.npy b=b.npy -o out.npy", "--output must be a .npz file"),
        ("one.onnx -i a.npy -o nowhere/out.npy", "there is no folder nowhere"),
    ],
)
def test_a_mistake_is_explained_in_one_line(capsys, line, message):
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-4])
    np.save("wide.npy", A.astype("float64"))
    assert run(line) == 1
    assert message in capsys.readouterr().err


def test_a_saved_graph_runs_whatever_its_file_is_called(capsys):
    a, b = graph.var("a", (graph.Any(), 3)), graph.var("b", (3,))
    graph.build(graph.Function([a, b], graph.Tuple([a + b, graph.Tuple([-a])]))).save("net.onnx")
    assert run("net.onnx -i a=a.npy b=b.npy -o out.npz --target llvm") == 0
    with np.load("out.npz") as saved:
        total, negated = saved.values()
    np.testing.assert_array_equal(total, A + B)
    np.testing.assert_array_equal(negated, -A)
    assert run("net.onnx -i a=b.npy b=b.npy") == run("net.onnx --compare") == 1
    assert "--compare needs an ONNX model" in capsys.readouterr().err


def test_a_saved_kernel_runs_with_its_scalars(capsys):
    x, scale = te.placeholder((3,), name="x"), te.scalar("scale", "float32")
    y = te.compute(x.shape, lambda i: scale * x[i], name="y")
    tedsl.build(te.create_schedule(y), [x, scale, y]).save("scale.tedsl")
    np.save("two.npy", 2.0)
    assert run("scale.tedsl -i x=b.npy scale=two.npy -o y.npy") == 0
    assert capsys.readouterr().out.startswith("y: float32 (3,) [")
    np.testing.assert_array_equal(np.load("y.npy"), 2 * B)
