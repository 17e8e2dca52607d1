"""Tensors whose values are compiled in."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import schedules
import tedsl
from tedsl import graph, te
from tests.lang.running import check, integers, like

SMALL, LARGE = 16, 100_000
each_length = pytest.mark.parametrize("length", [SMALL, LARGE])
AT = np.int32([0, 15, 3, 3, 9])


def look_up(table):
    at = te.placeholder((te.var("n"),), "int32", name="at")
    values = te.constant(table, name="table")
    found = te.compute(at.shape, lambda i: values[at[i]], name="found")
    return tedsl.build(schedules.auto(found), [at, found])


@each_length
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32"])
def test_a_constant_is_read_like_any_tensor(dtype, length):
    table = integers(length).astype(dtype)
    at, values = like(AT), te.constant(table)
    check(te.compute(AT.shape, lambda i: values[at[i]]), {at: AT}, table[AT])


def test_a_constant_is_a_copy_in_row_major_order():
    array = integers(3, 4).astype(">i4").T
    expected, values = array + 1, te.constant(array)
    array[...] = 0
    check(values + 1, {}, expected.astype("int32"))


@pytest.mark.parametrize(
    ("given", "dtype", "shape"),
    [
        ([1, 2], "int32", (2,)),
        ([[1], [2**40]], "int64", (2, 1)),
        ((1, 0.5), "float32", (2,)),
        ([1e300], "float64", (1,)),
        ([np.float64(1)], "float64", (1,)),
        (True, "bool", ()),
        (np.zeros((0, 3)), "float64", (0, 3)),
    ],
)
def test_arrays_keep_their_dtype_and_python_numbers_are_narrow(given, dtype, shape):
    values = te.constant(given)
    assert (values.dtype, values.shape) == (dtype, shape)
    check(te.compute(shape, lambda *i: values[i]), {}, np.array(given, dtype))


def test_a_large_constant_is_no_text_and_is_saved_once():
    table = integers(LARGE)
    kernel = look_up(table)
    assert len(kernel.get_source()) + len(kernel.get_source("asm")) < 50_000
    assert table.nbytes < len(pickle.dumps(kernel)) < 1.2 * table.nbytes


@each_length
def test_saved_and_cached_kernels_keep_their_own_constants(length, tmp_path):
    for seed in (0, 1, 0):
        table = integers(length, seed=seed)
        at = np.append(AT, np.int32(length - 1))
        kernel = look_up(table)
        kernel.save(tmp_path / "kernel")
        compiled_again = tedsl.load(tmp_path / "kernel", target="llvm -fma=off")
        for each in (kernel, pickle.loads(pickle.dumps(kernel)), compiled_again):
            assert_array_equal(each(at), table[at])


@each_length
def test_an_operator_of_a_graph_may_hold_a_constant(length):
    table = integers(length)

    def through_table(at: te.Tensor) -> te.Tensor:
        values = te.constant(table)
        return te.compute(at.shape, lambda i: values[at[i]])

    x = graph.var("x", AT.shape, "int32")
    run = graph.build(graph.Function([x], graph.register_op(through_table, f"at{length}")(x) + 1))
    assert_array_equal(pickle.loads(pickle.dumps(run))(AT), table[AT] + 1)


def test_an_index_outside_a_constant_is_caught():
    with pytest.raises(tedsl.BoundsError, match=r"table\[16\] is out of bounds"):
        look_up(integers(SMALL))(np.int32([16]))


def test_mistakes_with_constants_are_named():
    for wrong in ("text", [[1], [2, 3]], None, te.placeholder((2,))):
        with pytest.raises(tedsl.DTypeError, match="taps needs an array of numbers"):
            te.constant(wrong, name="taps")
    with pytest.raises(tedsl.DTypeError, match="unsupported dtype 'complex128'"):
        te.constant([1j])
    with pytest.raises(tedsl.ShapeError, match=r"a constant has at most 2\*\*30"):
        te.constant(np.broadcast_to(0.0, (2**31,)))
    taps = te.constant([1, 2], name="taps")
    twice = taps * 2
    with pytest.raises(tedsl.DefinitionError, match="taps is a constant, so it is no argument"):
        tedsl.build(te.create_schedule(twice), [taps, twice])
