"""The cache on disk."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tedsl
import topi
from tedsl import graph, te
from tedsl.driver import cache, cpu, pipeline, program_of
from tedsl.graph.driver import regions
from tedsl.graph.ops import registry
from tests.runtime.examples import (
    EXAMPLES,
    ROOT,
    W,
    X,
    check_layer,
    check_row_sums,
    layer_module,
    output_of,
    positives,
    row_sums,
    run_python,
    start_python,
)


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(1) or function(*args))
    return calls


@pytest.fixture
def objects(monkeypatch):
    """An item for each time that LLVM runs."""
    return counted(monkeypatch, cpu, "assemble")


@pytest.fixture
def graphs(monkeypatch):
    """An item for each time that a graph is scheduled and lowered."""
    return counted(monkeypatch, regions, "assemble")


def test_a_kernel_is_compiled_once_for_each_target(objects):
    row_sums()
    check_row_sums(renamed := row_sums(name="other"))
    assert len(objects) == 1 and renamed.name == "other"
    row_sums("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a53")
    assert len(objects) == 2


@pytest.fixture
def lowerings(monkeypatch):
    """An item for each time that a kernel is lowered."""
    return counted(monkeypatch, pipeline, "lower")


def test_a_kernel_that_is_found_is_not_lowered_and_is_whole(lowerings, tmp_path):
    for make in row_sums, positives:
        first, again = make(), make()
        assert repr(program_of(again)) == repr(program_of(first))
        assert again.get_source() == first.get_source()
    assert len(lowerings) == 2
    row_sums().save(tmp_path / "k")
    check_row_sums(tedsl.load(tmp_path / "k", "llvm"))


def test_kernels_that_nearly_agree_keep_their_own_meanings(lowerings):
    def build(zero=0.0, factor=2, name="x", multiple=1, swapped=False, sizes="nn"):
        size = {letter: te.var("n") for letter in sizes}
        x, z = te.placeholder((size[sizes[0]],), name=name), te.placeholder((size[sizes[1]],))
        y = te.compute(x.shape, lambda i: x[i] * zero)
        te.require(x.shape[0] % multiple == 0, "uneven", on=y)
        s = te.create_schedule(y)
        s[y].split(y.op.axis[0], factor)
        return tedsl.build(s, [z, x, y] if swapped else [x, z, y])

    ones = np.ones(3, "float32")
    for _ in range(2):
        assert not np.signbit(build()(ones, ones)).any()
        assert np.signbit(build(zero=-0.0)(ones, ones)).all()
        assert np.signbit(build(swapped=True)(ones, -ones)).all()
        assert build(sizes="nm")(ones, ones[:1]).shape == (3,)
        assert "other:" in repr(build(name="other"))
        assert "3" in repr(program_of(build(factor=3)))
        with pytest.raises(tedsl.ShapeError, match="uneven"):
            build(multiple=2)(ones, ones)
        assert len(lowerings) == 7


def test_a_new_process_neither_schedules_nor_lowers_a_kernel_that_was_built():
    script = """
        import numpy as np, schedules, topi
        from tedsl import driver, te
        def builder(outputs, args, target, name):
            print("scheduled")
            return driver.compile_schedule(schedules.auto(outputs, target), args, target, name)
        lower = driver.pipeline.lower
        driver.pipeline.lower = lambda *args: print("lowered") or lower(*args)
        x = te.placeholder((te.var("n"), 4))
        y = topi.cumsum(topi.matmul(x, topi.transpose(x)), 1)
        first = driver.build_with(builder, [y], [x, y])
        for kernel in first, driver.build(schedules.auto(y), [x, y]):
            print(kernel(np.ones((2, 4), "float32"))[0, 1])
    """
    assert run_python(script) == ["scheduled", "lowered", "lowered", "8.0", "8.0"]
    assert run_python(script) == ["8.0", "8.0"]


@pytest.mark.parametrize("name", ["graph", "control_flow"])
def test_a_graph_is_compiled_once_and_can_still_be_saved(name, graphs, tmp_path):
    make, check = EXAMPLES[name]
    make()
    graphs.clear()
    check(again := make())
    assert not graphs
    again.save(tmp_path / "again")
    check(tedsl.load(tmp_path / "again", "llvm"))


def test_a_graph_is_keyed_on_all_that_decides_its_code(graphs, tmp_path):
    (log := tmp_path / "log.jsonl").touch()
    graph.build(layer_module(), log=log)
    log.write_text("\n")
    for options in [{"log": log}, {"opt_level": 1}]:
        check_layer(graph.build(layer_module(), **options))
    graph.build(layer_module(), target="llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a53")
    for change in [{"weight": W + np.eye(2, 4, 3, "float32")}, {"slope": 0.25}]:
        check_layer(graph.build(layer_module(**change)), **change)
    assert len(graphs) == 6


def test_graphs_that_nearly_agree_keep_their_own_meanings():
    def build(body, shapes=((4,), (4,)), names="ab", dtype="int8", **options):
        a, b = (graph.var(name, shape, dtype) for name, shape in zip(names, shapes, strict=True))
        return graph.build(graph.Function([a, b], body(a, b)), **options)

    a, b = np.arange(4, dtype="int8"), np.ones(4, "int8")
    for body in [lambda a, b: a - b, lambda a, b: b - a, lambda a, b: a - 1, lambda a, b: a - 1.0]:
        np.testing.assert_array_equal(build(body)(a, b), body(a, b), strict=True)
    assert build(lambda a, b: a - graph.const(1))(a, b).dtype == "int32"
    assert build(graph.subtract, names="ba")(a=a, b=b).tolist() == [1, 0, -1, -2]
    for value in 1, 2:
        assert build(graph.subtract, params={"b": b * value})(a)[0] == -value
    n, other = te.var("n"), te.var("n")
    build(lambda a, b: a, shapes=((n,), (n,)))
    assert build(lambda a, b: a, shapes=((n,), (other,)))(a, b[:1]).shape == (4,)


def test_a_users_operator_is_traced_afresh_and_its_machine_code_is_cached(objects, monkeypatch):
    monkeypatch.setattr(registry, "_users_ops", {})
    settings = {}
    scaled = graph.register_op(lambda x: x * settings["factor"], "scaled")
    for settings["factor"] in (2, 3, 2):
        x = graph.var("x", X.shape)
        run = graph.build(graph.Function([x], scaled(x)))
        np.testing.assert_array_equal(run(X), X * settings["factor"])
    assert len(objects) == 4  # A group and its caller, for each factor.
    for ours, numpys in (topi.abs, np.abs), (topi.negative, np.negative):
        run = graph.build(graph.Function([x], graph.register_op(ours, "one_name")(x)))
        np.testing.assert_array_equal(run(X), numpys(X))


@pytest.mark.parametrize("name", ["kernel", "graph"])
def test_damaged_entries_are_made_again(name, objects):
    make, check = EXAMPLES[name]
    cache.put(stranger := cache.key_of("another"), "value")
    misplaced = (cache.folder() / f"{stranger}.tedsl").read_bytes()
    make()
    for damage in [lambda b: b[:-1], lambda b: b[:99] + b"?" + b[100:], lambda b: misplaced]:
        for entry in cache.folder().iterdir():
            entry.write_bytes(damage(entry.read_bytes()))
        objects.clear()
        check(make())
        assert objects
    objects.clear()
    check(make())
    assert not objects


def test_it_can_be_turned_off_and_moved(monkeypatch, tmp_path):
    monkeypatch.setenv("TEDSL_CACHE_DIR", str(tmp_path / "a" / "b"))
    monkeypatch.setenv("TEDSL_CACHE_MB", "0")
    check_layer(graph.build(layer_module()))
    assert not os.listdir(tmp_path)
    monkeypatch.setenv("TEDSL_CACHE_MB", "lots")
    with pytest.raises(tedsl.ArgumentError, match="TEDSL_CACHE_MB must be a whole number"):
        row_sums()
    monkeypatch.delenv("TEDSL_CACHE_MB")
    row_sums()
    assert os.listdir(tmp_path / "a" / "b")
    monkeypatch.delenv("TEDSL_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == tmp_path / "tedsl"


def test_it_stays_within_its_limit_and_deletes_only_its_own_unused_entries(monkeypatch):
    monkeypatch.setenv("TEDSL_CACHE_MB", "1")
    cache.put(favourite := cache.key_of("favourite"), "kept")
    (letter := cache.folder() / "letter.tedsl").write_text("mine")
    os.utime(letter, (0, 0))
    for n in range(400):
        cache.put(cache.key_of(str(n)), bytes(30 * n))
        assert cache.get(favourite) == "kept"
        assert sum(entry.stat().st_size for entry in cache.folder().iterdir()) <= 1 << 20
    assert letter.exists() and cache.get(cache.key_of("399")) and not cache.get(cache.key_of("1"))
    cache.put(large := cache.key_of("large"), bytes(1 << 20))
    assert cache.get(large) is None and cache.get(favourite)


def test_a_folder_that_cannot_be_written_is_harmless(monkeypatch, objects, tmp_path):
    row_sums()
    with monkeypatch.context() as read_only:  # Permissions would not stop root.

        def refuse(*args, **options):
            raise PermissionError(30, "Read-only file system")

        for owner, name in [(os, "utime"), (Path, "mkdir"), (Path, "unlink"), (Path, "replace")]:
            read_only.setattr(owner, name, refuse)
        check_row_sums(row_sums())
        assert len(objects) == 1
        check_layer(graph.build(layer_module()))
    (tmp_path / "file").touch()
    monkeypatch.setenv("TEDSL_CACHE_DIR", str(tmp_path / "file" / "below"))
    check_row_sums(row_sums())


def test_a_full_disk_is_harmless_and_leaves_no_litter():
    script = """
        import resource
        from tests.runtime.examples import *
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        check_row_sums(row_sums()), check_layer(layer())
    """
    run_python(script, PYTHONDONTWRITEBYTECODE="1")
    assert not os.listdir(cache.folder())


def test_processes_may_write_read_and_trim_at_once():
    script = """
        from tedsl.driver import cache
        for turn in range(300):
            key, value = cache.key_of(str(turn % 40)), bytes([turn % 40]) * 50_000
            assert cache.get(key) in (None, value)
            cache.put(key, value)
    """
    for process in [start_python(script, TEDSL_CACHE_MB="1") for _ in range(3)]:
        output_of(process)
    assert {entry.suffix for entry in cache.folder().iterdir()} == {".tedsl"}


def test_another_process_finds_a_graph_until_the_source_is_edited(tmp_path):
    for package in cache.PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / package)
    script = """
        import sys, numpy as np
        from tedsl import graph
        from tedsl.graph.driver import regions
        x = graph.var("x", ())
        function, assemble = graph.Function([x], graph.negative(x)), regions.assemble
        regions.assemble = lambda *args: print("compiled") or assemble(*args)
        if sys.argv[1:]:
            with open("topi/__init__.py", "a") as source:
                source.write("negative = abs\\n")
        print(graph.build(function)(np.float32(2)))
    """
    assert run_python(script, cwd=tmp_path) == ["compiled", "-2.0"]
    assert run_python(script, cwd=tmp_path) == ["-2.0"]
    # This process edits the source after importing it, so it must not file old code as new.
    assert run_python(script, "edit", cwd=tmp_path) == ["compiled", "-2.0"]
    assert len(os.listdir(cache.folder())) == 4
    assert run_python(script, cwd=tmp_path) == ["compiled", "2.0"]


def test_an_onnx_file_is_converted_once_for_each_content_and_shapes(tmp_path, monkeypatch):
    onnx = pytest.importorskip("onnx")
    from tedsl.frontend.onnx import model

    conversions, path = counted(monkeypatch, model, "convert_model"), tmp_path / "m.onnx"
    text = """<ir_version: 8, opset_import: ["": 17]>
    m (float[n, 4] x) => (float[n, 2] y) { y = Gemm<transB = 1, alpha = 0.5>(x, w) }"""

    def check(weight, shapes=None, **saving):
        proto = onnx.parser.parse_model(text)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
        (tmp_path / "data").unlink(missing_ok=True)
        onnx.save(proto, path, **saving)
        mod = graph.from_onnx(path, shapes)
        np.testing.assert_array_equal(graph.build(mod)(X), X @ weight.T / 2)
        return str(mod)

    assert check(W) == check(W) and len(conversions) == 1
    check(W + 1), check(W, {"n": 3})
    assert len(conversions) == 3
    for weight in W, W + 1:
        check(weight, save_as_external_data=True, location="data", size_threshold=0)
