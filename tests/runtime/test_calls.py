"""The calling rules: any array gives NumPy's answer or a clear error."""

import copy
import gc
import json
import pickle
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import ArgumentError, DTypeError, FileError, ShapeError
from tedsl.driver import compile_program
from tedsl.ir import NOTHING, Allocate, Binding, Check, Const, Failure, Program, block, new_var
from tedsl.runtime import Kernel
from tests.codegen.programs import at, buffer, build, each, expr, less, loop, put, size

DATA = np.arange(12, dtype="float32").reshape(3, 4)


@pytest.fixture(scope="module")
def transposed_sum():
    """out = a.T + b."""
    m, n = size("m"), size()
    a, b, out = buffer("a", [m, n]), buffer("b", [n, m]), buffer("out", [n, m])

    def row(i):
        return each(m, 8, lambda j: put(out, i * m + j, at(a, j * n + i) + at(b, i * m + j)))

    return build([a, b], [out], loop(n, row))


@pytest.fixture(scope="module")
def pair():
    n = size()
    x, double, square = (buffer(name, [n], "int64") for name in ("x", "double", "square"))
    body = loop(
        n, lambda i: block([put(double, i, at(x, i) * 2), put(square, i, at(x, i) * at(x, i))])
    )
    return build([x], [double, square], body)


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


class Exported:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Subclass(np.ndarray):
    pass


LAYOUTS = {
    "plain": np.copy,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "unaligned": unaligned,
    "byte-swapped": lambda a: a.astype(">f4"),
    "unpickled": lambda a: pickle.loads(pickle.dumps(a)),
    "subclass": lambda a: a.copy().view(Subclass),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_works_as_input_and_output(transposed_sum, layout):
    a, b, out = layout(DATA), layout(DATA.T.copy()), layout(np.zeros((4, 3), "float32"))
    assert transposed_sum(a, b, out) is out
    assert_array_equal(out, 2 * DATA.T)
    assert_array_equal(transposed_sum(a, b), 2 * DATA.T, strict=True)


def test_read_only_broadcast_and_empty_inputs_work(transposed_sum):
    assert_array_equal(transposed_sum(DATA, np.broadcast_to(np.float32(1), (4, 3))), DATA.T + 1)
    assert transposed_sum(np.zeros((0, 5), "float32"), np.zeros((5, 0), "float32")).shape == (5, 0)


def test_dlpack_tensors_are_read_and_written_in_place(transposed_sum):
    out = np.zeros((4, 3), "float32")
    transposed_sum(Exported(DATA), Exported(DATA.T), Exported(out))
    assert_array_equal(out, 2 * DATA.T)


def test_an_output_may_overlap_an_input(transposed_sum):
    memory = np.arange(20, dtype="float32")
    a, out = memory[:16].reshape(4, 4), memory[4:].reshape(4, 4)
    for target in (a, out):
        wanted = a.T + a
        assert_array_equal(transposed_sum(a, a, target), wanted)


def test_ordinary_calls_run_no_python_and_keep_no_references(pair):
    x, y, z = (np.arange(8, dtype=dtype) for dtype in ("longlong", "int64", "int64"))
    counts, frames = [sys.getrefcount(v) for v in (x, y, z, y.dtype)], []
    sys.setprofile(lambda frame, event, _: frames.append(frame) if event == "call" else None)
    given, fresh = pair(x, y, z), pair(x)
    sys.setprofile(None)
    assert not frames and given[0] is y and given[1] is z
    assert_array_equal(fresh, [2 * x, x * x])
    del given, fresh
    with pytest.raises(ShapeError):
        pair(x, y, z[1:])
    assert [sys.getrefcount(v) for v in (x, y, z)] == counts[:3]


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        (
            [DATA],
            DTypeError,
            r"3 arguments \(a, b, out\) or its 2 inputs alone \(a, b\), but got 1",
        ),
        ([DATA.astype("float64"), DATA.T], DTypeError, r"1 \(a\).*float32, but got float64"),
        ([DATA.view("int32"), DATA.T], DTypeError, "float32, but got int32"),
        ([DATA.tolist(), DATA.T], DTypeError, "must be a NumPy array.*but got list"),
        ([DATA, DATA.T, None], DTypeError, r"3 \(out\).*NoneType"),
        ([np.ma.array(DATA), DATA.T], DTypeError, "would ignore its mask"),
        ([DATA.ravel(), DATA.T], ShapeError, r"shape \(m, n\), but got \(12,\)"),
        ([DATA, DATA], ShapeError, r"\(n, m\) = \(4, 3\), with m = 3 from axis 0 of a.*\(3, 4\)"),
        ([DATA, DATA.T, np.broadcast_to(DATA.T, (4, 3))], ArgumentError, "read-only"),
    ],
)
def test_a_wrong_argument_is_named(transposed_sum, args, error, message):
    with pytest.raises(error, match=message):
        transposed_sum(*args)


def test_keywords_are_refused(pair):
    with pytest.raises(DTypeError, match=r"by position.*keyword 'out'"):
        pair(np.arange(3), out=None)


def test_outputs_may_interleave_but_not_overlap(pair):
    x, both = np.arange(4), np.zeros(8, "int64")
    pair(x, both[::2], both[1::2])
    assert both.tolist() == [0, 0, 2, 1, 4, 4, 6, 9]
    with pytest.raises(ArgumentError, match="both outputs, but share memory"):
        pair(x, both[:4], both[3:7])


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("bool", [True, np.False_], [2, 0.5]),
        ("int8", [-128, np.int64(127), np.array(3)], [128, 1.0, "1"]),
        ("uint64", [0, 2**64 - 1], [-1, 2**64, 10**5000]),
        ("float16", [0.1, 3, np.float32(2.5)], [1j]),
        ("float64", [0.1, float("inf")], [10**400, None]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_scalars_are_checked_against_their_dtype(dtype, good, bad):
    value, y = new_var("value", "data", dtype), buffer("y", [], dtype)
    kernel = build([value], [y], put(y, 0, value))
    for number in good:
        assert_array_equal(kernel(number), np.array(number, dtype), strict=True)
    for number in bad:
        with pytest.raises((ArgumentError, DTypeError), match=r"argument 1 \(value\)"):
            kernel(number)


def test_numbers_stand_for_inputs_of_rank_0():
    x, y = buffer("x", []), buffer("y", [])
    kernel = build([x], [y], put(y, 0, at(x, 0) + at(x, 0)))
    assert [kernel(v) for v in (np.float32(1.5), np.array(2, "float32"), 0.25, 3)] == [3, 4, 0.5, 6]
    with pytest.raises(DTypeError, match="float32, but got float64"):
        kernel(np.float64(1))


def test_sizes_are_checked_before_anything_is_allocated():
    n, m = size(), size("m")
    kernel = build([n, m], [buffer("y", [n * m - 1])], NOTHING)
    assert kernel(2, 3).shape == (5,)
    for bad in (-1, 2**48):
        with pytest.raises(ShapeError, match=r"at least 0 and below 2\*\*48"):
            kernel(bad, 1)
    with pytest.raises(ShapeError, match=r"negative shape \(n \* m - 1,\) = \(-1,\)"):
        kernel(0, 3)
    for huge in (2**25, 2**25), (2**32 + 1, 2**32):
        with pytest.raises(MemoryError, match="memory"):
            kernel(*huge)


def test_sizes_bind_through_offsets_and_scales():
    n = size()
    x, y = buffer("x", [n * 2 + 3]), buffer("y", [n])
    small = Check(less(n, 5), Failure("ShapeError", ("n = ", n, " is too large")))
    binding = Binding(n, x, 0, expr(3), expr(2))
    kernel = compile_program(Program("f", (x, y), (y,), (binding,), (small,), NOTHING))
    assert kernel(np.zeros(7, "float32")).shape == (2,)
    for length, message in (
        (8, r"\(7,\), but got \(8,\)"),
        (1, "makes n = -1"),
        (13, "n = 5 is too"),
    ):
        with pytest.raises(ShapeError, match=message):
            kernel(np.zeros(length, "float32"))


def test_a_size_that_only_an_output_tells_needs_that_output():
    n = size()
    y = buffer("y", [n], "int64")
    kernel = build([], [y], loop(n, lambda i: put(y, i, i)))
    assert kernel(np.zeros(3, "int64")).tolist() == [0, 1, 2]
    with pytest.raises(ShapeError, match="cannot allocate y, as no input tells the size n"):
        kernel()


def test_a_shape_may_depend_on_data():
    count = buffer("count", [], "int64")
    y = buffer("y", [new_var("rows", "size"), 1], "int64")
    body = Allocate(y, (at(count, 0), Const(1)), loop(at(count, 0), lambda i: put(y, i, i)))
    kernel = compile_program(Program("f", (count, y), (y,), (), (), body))
    assert kernel(3).tolist() == [[0], [1], [2]] and kernel(-2).shape == (0, 1)
    out = np.zeros((2, 1), "int64")
    assert kernel(2, out) is out and out.tolist() == [[0], [1]]
    with pytest.raises(ShapeError, match=r"result of shape \(3, 1\)"):
        kernel(3, out)
    with pytest.raises(MemoryError, match="not enough memory for y"):
        kernel(2**62)


def test_kernels_pickle_and_their_signatures_are_json(pair):
    code, signature, source, version = pair.parts
    remade = Kernel(code, json.loads(json.dumps(signature)), source)
    for kernel in remade, pickle.loads(pickle.dumps(pair)), copy.deepcopy(pair):
        assert_array_equal(kernel(np.arange(3)), [[0, 2, 4], [0, 1, 4]])
    with pytest.raises(FileError, match="build it again"):
        Kernel(code, signature, source, version + 1)


def test_dropping_a_kernel_unloads_it_without_the_collector(pair):
    kernel = Kernel(*pair.parts)
    library = weakref.ref(kernel.__call__.__self__[1])
    gc.disable()
    try:
        del kernel
        assert library() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["malloc", "tedsl_run", 'a "b" é\n%0 @x', ""])
def test_names_are_only_text(name):
    x, y = buffer(name, [2]), buffer(name, [2])
    kernel = build([x], [y], loop(2, lambda i: put(y, i, at(x, i))), name=name)
    assert kernel.name == name and kernel(DATA[0, :2]).tolist() == [0, 1]


def test_an_output_of_unversioned_dlpack_is_refused_with_the_reason():
    class Old(Exported):
        def __init__(self, array):
            super().__init__(array)
            self.__dlpack__ = lambda stream=None: array.__dlpack__()

    x = np.ones(3, "float32")
    kernel = tedsl.jit(lambda v: v + 1).kernel(x)
    assert kernel(Old(x)).tolist() == [2, 2, 2]
    with pytest.raises(tedsl.ArgumentError, match=r"DLPack as it was before version 1\.0"):
        kernel(x, Old(x.copy()))
