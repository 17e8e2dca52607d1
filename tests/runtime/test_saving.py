"""`save`, `tedsl.load` and pickles."""

import errno
import hashlib
import os
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import tedsl
from tedsl import FileError, graph, ir, te
from tedsl.codegen.cpu.program import generate
from tedsl.driver import cpu, program_of, target_of
from tedsl.graph.ops import registry
from tedsl.ir.serialize import from_json, to_json
from tedsl.runtime import archive
from tedsl.runtime import kernel as kernel_module
from tedsl.target import parse_target
from tests.runtime.examples import EXAMPLES, check_row_sums, positives, row_sums, run_python

SAMPLES = Path(__file__).parent / "samples"
OTHER_MACHINE = f"llvm -mtriple={'aarch64' if parse_target().is_x86 else 'x86_64'}-linux-gnu"
each_example = pytest.mark.parametrize(("make", "check"), EXAMPLES.values(), ids=EXAMPLES)


@pytest.fixture(scope="module")
def kernel():
    return row_sums()


@each_example
def test_what_is_saved_or_pickled_runs_again_without_compiling(make, check, tmp_path, monkeypatch):
    original = make()
    original.save(path := tmp_path / "a b é.tedsl")
    monkeypatch.delattr(cpu, "generate")
    monkeypatch.setenv("TEDSL_CACHE_MB", "0")
    for source in path, str(path), path.read_bytes():
        check(tedsl.load(source))
    check(pickle.loads(pickle.dumps(tedsl.load(path))))
    assert os.listdir(tmp_path) == [path.name]


@each_example
def test_code_for_another_machine_is_rebuilt(make, check, tmp_path):
    foreign = make(OTHER_MACHINE)
    with pytest.raises(tedsl.TargetError):
        check(foreign)
    foreign.save(tmp_path / "foreign")
    check(tedsl.load(tmp_path / "foreign"))
    check(pickle.loads(pickle.dumps(foreign)))


def test_code_is_rebuilt_if_the_cpu_lacks_a_feature_or_the_convention_is_another(kernel):
    data = kernel.as_data() | {"code": b"never run"}
    lacking = data | {"signature": data["signature"] | {"features": ["future"]}}
    for changed in lacking, data | {"format": kernel_module.FORMAT + 1, "signature": {}}:
        check_row_sums(tedsl.load(b"".join(archive.packed(changed))))


def test_a_program_of_format_1_keeps_its_fused_products():
    entries = '["Var", "x", "data", "float32"], ["Binary", "mul", 0, 0], ["Binary", "add", 1, 0]'
    assert from_json(f'{{"format": 1, "entries": [{entries}]}}').a.op == "fused_mul"
    assert from_json(f'{{"format": 2, "entries": [{entries}]}}').a.op == "mul"


def test_load_compiles_for_a_target_that_it_is_given(kernel, tmp_path):
    kernel.save(tmp_path / "k")
    assert target_of(tedsl.load(tmp_path / "k", OTHER_MACHINE)) == parse_target(OTHER_MACHINE)


def test_regions_that_were_not_saved_are_compiled():
    make, check = EXAMPLES["control_flow"]
    data = make().as_data()
    data["machine"]["regions"] = data["machine"]["regions"][:0:-1]
    check(tedsl.load(b"".join(archive.packed(data))))


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("target", [None, "llvm"])
def test_files_of_version_1_still_load(name, target):
    EXAMPLES[name][1](tedsl.load(SAMPLES / f"{name}_v1.tedsl", target))


def test_pickles_of_version_1_still_load():
    check_row_sums(pickle.loads((SAMPLES / "kernel_v1.pickle").read_bytes()))


@each_example
def test_a_pickle_names_only_the_public_load(make, check):
    words = [arg for _, arg, _ in pickletools.genops(pickle.dumps(make())) if isinstance(arg, str)]
    assert words == ["tedsl", "load"]


def test_loading_a_kernel_imports_no_compiler(kernel, tmp_path):
    kernel.save(tmp_path / "k")
    script = """
        import sys, numpy as np, tedsl
        print(tedsl.load(sys.argv[1])(np.ones((1, 4), "float32"), np.zeros(1, "int32"), 2.0)[0])
        print(*{"tedsl.ir", "islpy", "topi"} & set(sys.modules))
    """
    assert run_python(script, tmp_path / "k") == ["8.0"]


@pytest.mark.parametrize(
    "make", [row_sums, positives, lambda: EXAMPLES["graph"][0]().run.kernels[0]]
)
def test_a_program_read_back_from_json_gives_the_same_code(make):
    program, cpu = program_of(make()), parse_target()
    again = from_json(to_json(program))
    assert generate(again, cpu) == generate(program, cpu)
    assert to_json(again) == to_json(program)


def test_json_keeps_the_bits_of_numbers_and_needs_no_stack():
    for number in [-0.0, float("nan"), -float("nan"), float("inf"), 5e-324, 2**64 - 1, True]:
        assert from_json(to_json(ir.Const(number))) is ir.Const(number)
    chain = ir.ONE
    for n in range(5000):
        chain += n
    assert from_json(to_json(chain)) is chain


def test_a_later_format_is_refused_by_name(kernel):
    body = bytearray(b"".join(archive.packed(kernel.as_data())[:-1]))
    body[8] = 3
    with pytest.raises(FileError, match=r"has format 3, .* upgrade tedsl"):
        tedsl.load(bytes(body) + hashlib.sha256(body).digest())
    with pytest.raises(FileError, match="has format 99"):
        from_json(b'{"format": 99}')


def test_any_changed_or_missing_byte_is_noticed(kernel):
    whole = b"".join(archive.packed(kernel.as_data()))
    for place in [*range(40), *range(40, len(whole), 97), len(whole) - 1]:
        flipped = whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        for damaged in flipped, whole[:place]:
            with pytest.raises(FileError, match="damaged"):
                tedsl.load(damaged)


def test_what_is_no_archive_gets_a_clear_error(kernel, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "model.onnx").write_bytes(b"\x08\x07" * 100)
    for name, reason in [
        ("empty", "not a saved"),
        ("model.onnx", "not a saved"),
        (".", "director"),
    ]:
        with pytest.raises(FileError, match=reason):
            tedsl.load(tmp_path / name)
    with pytest.raises(FileError, match=r"cannot read .*absent.*: No such file"):
        tedsl.load(tmp_path / "absent")
    with pytest.raises(FileError, match=r"cannot write .*No such file"):
        kernel.save(tmp_path / "absent" / "k")
    with pytest.raises(FileError, match="not a regular file"):
        kernel.save(tmp_path)
    for call in tedsl.load, kernel.save:
        with pytest.raises(tedsl.DTypeError, match="path of a file, but got int"):
            call(0)


def test_a_save_that_fails_leaves_the_old_file(kernel, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (path := tmp_path / "k").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FileError, match="No space left"):
        kernel.save(path)
    assert os.listdir(tmp_path) == ["k"] and path.read_text() == "old"


def test_a_save_goes_through_a_link(kernel, tmp_path):
    (link := tmp_path / "latest").symlink_to("v1")
    kernel.save(link)
    assert link.is_symlink()
    check_row_sums(tedsl.load(tmp_path / "v1"))


def test_odd_constants_and_data_dependent_shapes_survive():
    x = graph.var("x", (3,), "int32")
    constants = [np.zeros((0, 2), "float16"), np.array(True), np.arange(5000)]
    run = graph.build(graph.Function([x], [graph.argwhere(x) + 1, *map(graph.const, constants)]))
    again = pickle.loads(pickle.dumps(run))
    np.testing.assert_equal(again(np.array([1, 0, 1], "int32")), ([[1], [3]], *constants))
    assert [program.name for program in again.run.programs] == run.run.plan["groups"]


def test_only_control_flow_needs_a_users_operator_when_it_is_loaded(monkeypatch):
    monkeypatch.setattr(registry, "_users_ops", {})
    apply = graph.register_op(lambda x, f=None: te.compute((), lambda: f(x) if f else x * 3), "op")
    x = graph.var("x", (), "int32")
    straight, branching, opaque = (
        graph.build(graph.Function([x], body))
        for body in (apply(x), graph.If(x > 0, apply(x), x), graph.If(x > 0, apply(x, abs), x))
    )
    with pytest.raises(FileError, match="saved as text"):
        pickle.dumps(opaque)
    straight, branching = pickle.dumps(straight), pickle.dumps(branching)
    assert pickle.loads(branching)(2) == 6
    registry._users_ops.clear()
    assert pickle.loads(straight)(2) == 6
    with pytest.raises(graph.ParseError, match="register_op"):
        pickle.loads(branching)


@pytest.mark.parametrize("name", ["kernel", "graph"])
@pytest.mark.parametrize("target", [None, "llvm"])
def test_files_of_version_2_still_load(name, target):
    EXAMPLES[name][1](tedsl.load(SAMPLES / f"{name}_v2.tedsl", target))
