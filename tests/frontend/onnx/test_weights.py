"""Large weights, which are read apart from their model and kept out of memory."""

import gc
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tedsl
from tedsl import graph
from tedsl.errors import FileError
from tedsl.graph.passes import fold
from tests.frontend.onnx.helpers import model, normal, onnx

TEXT = """(float[2, 300] x) => (float[2, 100] y) {
    a = MatMul(x, first)
    b = Add(a, bias)
    y = MatMul(b, second)
}"""
WEIGHTS = {"first": normal(300, 1001), "bias": normal(1001), "second": normal(1001, 100)}


def check(run):
    x = normal(2, 300)
    expected = (x @ WEIGHTS["first"] + WEIGHTS["bias"]) @ WEIGHTS["second"]
    np.testing.assert_allclose(run(x), expected, atol=2e-3)


@pytest.fixture
def path(tmp_path):
    onnx.save(model(TEXT, **WEIGHTS), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("external", [False, True])
def test_a_module_does_not_depend_on_the_files_that_it_came_from(tmp_path, external):
    onnx.save(model(TEXT, **WEIGHTS), tmp_path / "m.onnx", save_as_external_data=external)
    modules = [graph.from_onnx(tmp_path / "m.onnx") for _ in range(2)]
    for file in filter(Path.is_file, tmp_path.iterdir()):
        file.write_bytes(b"")
    assert modules[0] == modules[1] == graph.from_onnx(model(TEXT, **WEIGHTS))
    run = graph.build(modules[0], opt_level=1)
    del modules
    gc.collect()
    run.save(tmp_path / "m.tedsl")
    check(run)
    check(tedsl.load(tmp_path / "m.tedsl"))


def test_weights_are_packed_in_batches(path, monkeypatch):
    monkeypatch.setattr(fold, "_BATCH_BYTES", 1)
    check(graph.build(graph.passes.optimize(graph.from_onnx(path)), opt_level=0))


def test_weights_stay_in_memory_if_there_is_no_temporary_folder(path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(path.parent / "absent"))
    check(graph.build(graph.from_onnx(path)))


@pytest.mark.parametrize("length", [70_000, 1_210_000, -200_000, -3])
def test_a_file_that_ends_inside_a_weight_is_explained(path, length):
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(FileError, match=r"m\.onnx is not an ONNX model, or is cut short"):
        graph.from_onnx(path)


def test_a_weight_with_too_few_bytes_is_named(path):
    damaged = model(TEXT, **WEIGHTS)
    damaged.graph.initializer[0].raw_data = WEIGHTS["first"].tobytes()[:-5]
    onnx.save(damaged, path)
    with pytest.raises(FileError, match="the tensor 'first' is damaged"):
        graph.from_onnx(path)


def test_a_weight_of_a_branch_is_not_taken_for_one_of_the_model(path):
    text = """(bool c) => (float[1] y) {
        y = If(c) <then_branch = p () => (float[1] q) <float[1] own = {7}> { q = Neg(own) },
                   else_branch = r () => (float[1] s) { s = ReduceMax(table) }>
    }"""
    onnx.save(model(text, table=np.arange(50_000, dtype="float32")), path)
    run = graph.build(graph.from_onnx(path))
    assert [run(np.array(c)).item() for c in (True, False)] == [-7, 49_999]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_table_takes_memory_only_for_the_rows_that_are_read(path):
    def resident_mib():
        return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) >> 10

    for rows in (1 << 8, 1 << 17):  # The first loads the compiler.
        text = "(int64[2] i) => (float[2, 128] y) { y = Gather(table, i) }"
        onnx.save(model(text, table=np.full((rows, 128), 3, "float32")), path)
        before = resident_mib()
        run = graph.build(graph.from_onnx(path))
        run.save(path.with_suffix(".tedsl"))
        assert (run(np.array([0, -1])) == 3).all()
    assert resident_mib() - before < 32
