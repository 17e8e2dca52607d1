"""What release 0.1 stored opens, and gives the answers of NumPy or of ONNX's specification."""

import io
import json
import pickle
import re
import warnings
import zipfile

import numpy as np
import pytest

import tedsl
from schedules.records import cpu_key
from tedsl import graph
from tests.promises import examples
from tests.promises.examples import FORMULAS, GRAPHS, RELEASE, X, assert_close

with zipfile.ZipFile(RELEASE / "stored.zip") as archive:
    STORED = {name: archive.read(name) for name in archive.namelist()}

either_way = pytest.mark.parametrize("target", [None, "llvm"], ids=["as saved", "compiled again"])


def unpickled(name):
    return pickle.loads(STORED[f"pickles/{name}.pickle"])


def check(run, example):
    _, arrays, expected = example
    assert_close(run(*arrays), expected)


@either_way
@pytest.mark.parametrize("name", FORMULAS)
def test_a_kernel_runs(name, target):
    check(tedsl.load(STORED[f"kernels/{name}.tedsl"], target), FORMULAS[name])


@either_way
def test_a_kernel_with_every_kind_of_loop_runs_and_is_saved_again(target):
    kernel = tedsl.load(STORED["kernels/scheduled.tedsl"], target)
    for each in kernel, pickle.loads(pickle.dumps(kernel)):
        assert_close(each(6, X, 2.0), 2 * X[::-1] + 1)
        data = X.copy()
        assert each(6, data, 2.0, data) is data
        assert_close(data, 2 * X[::-1] + 1)


@either_way
def test_a_kernel_still_checks_its_indices(target):
    with pytest.raises(tedsl.BoundsError, match="9"):
        tedsl.load(STORED["kernels/gathered.tedsl"], target)(X, np.array([9], "int32"))


def test_a_kernel_can_still_be_exported_and_profiled(tmp_path):
    kernel = tedsl.load(STORED["kernels/scheduled.tedsl"])
    kernel.export(tmp_path / "k")
    assert "int tedsl_kernel(" in (tmp_path / "k.h").read_text()
    assert {stage.name for stage in tedsl.profile(kernel, 6, X, 2.0).stages} >= {"scaled", "y"}


def test_a_kernel_for_another_cpu_is_compiled_again():
    check(tedsl.load(STORED["kernels/arm.tedsl"]), FORMULAS["product"])


@pytest.mark.parametrize("machine", ["", "-arm"], ids=["x86", "arm"])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_runs_and_is_saved_again(name, machine):
    run = tedsl.load(STORED[f"graphs/{name}{machine}.tedsl"])
    check(run, GRAPHS[name])
    check(pickle.loads(pickle.dumps(run)), GRAPHS[name])


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graphs_text_builds(name):
    check(graph.build(graph.parse(STORED[f"text/{name}.txt"].decode())), GRAPHS[name])


def test_pickles_of_compiled_code_run():
    assert_close(unpickled("kernel")(6, X, 2.0), 2 * X[::-1] + 1)
    check(unpickled("executable"), GRAPHS["layer"])
    check(unpickled("machine"), GRAPHS["recursion"])
    check(unpickled("jit"), FORMULAS["softmax"])
    x, y = tedsl.compat.nd.array(X), tedsl.compat.nd.array(0 * X)
    unpickled("compat module")(x, y)
    assert_close(y.numpy(), X + 1)


def test_pickles_of_graphs_build():
    check(graph.build(unpickled("function")), GRAPHS["layer"])
    check(graph.build(unpickled("module")), GRAPHS["lists"])
    assert "def @rev" in str(unpickled("prelude").mod)


def test_pickles_of_values_are_what_they_were():
    for name, value in examples.values().items():
        assert (name, repr(unpickled(name))) == (name, repr(value))
    assert unpickled("errors")[1].column == 2
    x, picks, _ = unpickled("nodes")
    assert graph.type_of(graph.take(x, picks)) == graph.TensorType((4,), "float32")


def test_pickles_of_reports_print():
    comparison, profile = unpickled("reports")
    assert comparison.seconds > 0 and "kernel" in str(comparison)
    assert "scaled" in str(profile)


IMPORTED = {name[5:-4]: STORED[name].decode() for name in STORED if re.match(r"onnx/.*txt", name)}
# By default, only those are run whose operators have little in common with NumPy's.
QUICK = re.compile(r"(gru_defaults|resize_upsample_scales_nearest|constant_pad|slice)-1")


def test_the_text_of_every_imported_model_has_its_types():
    assert (
        len({name for text in IMPORTED.values() for name in re.findall(r"onnx\.\w+", text)}) == 35
    )
    for name, text in IMPORTED.items():
        mod = graph.parse(text)
        assert isinstance(graph.type_of(mod["main"]), graph.FuncType), name
        assert graph.parse(str(mod)) == mod, name


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if QUICK.fullmatch(n) else pytest.mark.slow) for n in IMPORTED],
)
def test_the_text_of_an_imported_model_gives_the_specifications_result(name):
    arrays, given = list(np.load(io.BytesIO(STORED[f"onnx/{name}.npz"])).values()), int(name[-1])
    results = graph.build(graph.parse(IMPORTED[name]))(*arrays[:given])
    results = results if isinstance(results, tuple) else [results]
    for result, expected in zip(results, arrays[given:], strict=True):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-4)


RECORDS = [json.loads(line) for line in (RELEASE / "tuning.jsonl").read_text().splitlines()]
REDEFINED = ["argwhere"]  # Their formulas are not those of that release.


def log_of(name, path, **changes):
    """The records of one computation, as if they had been made on this CPU."""
    chosen = [r | {"cpu": cpu_key(), **changes} for r in RECORDS if r["name"] == name]
    path.write_text("".join(json.dumps(record) + "\n" for record in chosen))
    return path


@pytest.mark.parametrize("sizes", ["static", "symbolic"])
@pytest.mark.parametrize("name", [name for name in FORMULAS if name not in REDEFINED])
def test_a_log_gives_a_kernel_its_schedule(name, sizes, tmp_path):
    def untuned(outputs):
        raise AssertionError("the record was not used")

    log = log_of(f"{name} {sizes}", tmp_path / "log")
    function = tedsl.jit(FORMULAS[name][0], untuned, dynamic=sizes == "symbolic", log=log)
    if sizes == "static":
        check(function, FORMULAS[name])
    else:
        assert function.schedule_for(function.trace(*FORMULAS[name][1])) is not None


@pytest.mark.parametrize("name", REDEFINED)
def test_a_record_of_another_formula_leaves_the_default_schedule(name, tmp_path):
    log = log_of(f"{name} static", tmp_path / "log")
    check(tedsl.jit(FORMULAS[name][0], log=log), FORMULAS[name])


def test_a_log_gives_each_group_of_a_graph_its_schedule(tmp_path):
    with warnings.catch_warnings(action="error"):
        check(graph.build(examples.chain(), log=log_of("chain", tmp_path / "a")), GRAPHS["chain"])
    # Only a record that is found can be complained of.
    with pytest.warns(UserWarning, match="is not used") as complaints:
        graph.build(examples.chain(), log=log_of("chain", tmp_path / "b", steps=[["nonsense"]]))
    assert len(complaints) >= sum(record["name"] == "chain" for record in RECORDS)
