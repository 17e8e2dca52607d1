"""Ordinary mistakes get the right answer, or an error in the user's terms."""

import copy
import pickle

import numpy as np
import pytest

import tedsl
from tedsl import BoundsError, DefinitionError, DTypeError, ShapeError, te
from tests.lang.running import check, integers, like

A = te.placeholder((8,), "int32", name="A")
K = te.reduce_axis((0, 8), "k")


def build(*tensors):
    return tedsl.build(te.create_schedule(tensors[-1]), tensors)


def test_a_read_past_a_static_end_fails_to_build():
    with pytest.raises(BoundsError, match=r"A\[i \+ 1\] goes out of bounds.* i=7 this is A\[8\]"):
        build(A, te.compute((8,), lambda i: A[i + 1]))


def test_a_read_past_a_symbolic_end_fails_at_the_call():
    x = te.placeholder((te.var("n"),), "int32", name="A")
    kernel = build(x, te.compute(x.shape, lambda i: x[i + 1]))
    with pytest.raises(BoundsError, match=r"A\[i \+ 1\] goes out of bounds"):
        kernel(integers(5))
    assert kernel(integers(0)).size == 0


@pytest.mark.parametrize("kind", ["unroll", "vectorize", "parallel"])
def test_a_wild_gather_index_is_an_error(kind):
    at = te.placeholder((5,), "int32")
    y = te.compute((5,), lambda i: A[at[i]])
    s = te.create_schedule(y)
    getattr(s[y], kind)(y.op.axis[0])
    kernel, data = tedsl.build(s, [A, at, y]), integers(8)
    for index in (9, -1, 2**30):
        with pytest.raises(BoundsError, match=rf"A\[{index}\] is out of bounds"):
            kernel(data, np.int32([0, 1, 2, index, 3]))
    assert kernel(data, np.int32([7, 0, 7, 1, 2])).tolist() == data[[7, 0, 7, 1, 2]].tolist()


def test_a_wild_scatter_index_is_an_error():
    y = te.scatter(A, (8,), lambda i: (A[i], 1), name="marks")
    with pytest.raises(BoundsError, match=r"marks\[8\] is out of bounds"):
        build(A, y)(np.arange(1, 9, dtype="int32"))


def test_unaligned_and_overlapping_arrays_give_numpys_answer():
    x = te.placeholder((10,))
    y = x + 1
    s = te.create_schedule(y)
    s[y].vectorize(s[y].split(y.op.axis[0], 8)[1])
    data = np.arange(11, dtype="float32")[1:]
    tedsl.build(s, [x, y])(data, data)
    assert data.tolist() == list(range(2, 12))

    square = integers(5, 5)
    x, expected = like(square), square.T.copy()
    build(x, te.compute((5, 5), lambda i, j: x[j, i]))(square, square)
    np.testing.assert_array_equal(square, expected)


def test_integer_division_never_traps():
    top, bottom = np.int32([7, -(2**31), 7]), np.int32([0, -1, -2])
    a, b = like(top), like(bottom)
    check(a // b, {a: top, b: bottom}, np.int32([0, -(2**31), -4]))
    assert [(te.const(7) // divisor).value for divisor in (0, -2)] == [0, -4]


def test_a_negative_index_wraps_as_in_python_under_a_remainder():
    y = te.compute((8,), lambda i: A[(i - 3) % 8])
    check(y, {A: np.arange(8, dtype="int32")}, np.int32([5, 6, 7, 0, 1, 2, 3, 4]))


def test_a_recurrence_that_data_sends_forwards_is_stopped():
    y = te.recurrence((8,), "int32", lambda f, i: te.if_then_else(i > 0, f[A[i]], 0), name="f")
    with pytest.raises(BoundsError, match=r"f\[5\] is read before it is computed, by f\[1\]"):
        build(A, y)(np.full(8, 5, "int32"))


def test_a_size_that_comes_out_negative_is_an_error():
    x = te.placeholder((te.var("n"),), "int32")
    with pytest.raises(ShapeError, match=r"n - 2|negative"):
        build(x, te.compute((x.shape[0] - 2,), lambda i: x[i + 2]))(integers(1))


def test_a_size_read_from_data_cannot_make_an_index_wrap():
    x = te.placeholder((2,), "int64")
    (size,) = te.compute((x[0],), lambda i: i).shape
    with pytest.raises(ShapeError, match=r"must be below 2\*\*48"):
        build(x, te.compute((1,), lambda i: x[size * 4]))(np.int64([2**61 + 2**30, 0]))


def scan_reading(index):
    state = te.placeholder((8,), "int32", name="state")
    first = te.compute((1,), lambda t: A[0])
    return te.scan(first, te.compute((8,), lambda t: state[index(t)]), state)


def each(function):
    return lambda: te.compute((8,), function, name="B")


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (each(lambda i: 1 if i == 0 else A[i]), DTypeError, "te.if_then_else"),
        (each(lambda i: i == 1 or i == 2), DTypeError, "te.any"),
        (each(lambda i: te.max(A[i], 0)), DTypeError, r"te.maximum\(a, b\)"),
        (each(lambda i: sum(A[j] for j in range(i))), DTypeError, "te.reduce_axis"),
        (each(lambda i: A[i / 2]), DTypeError, "use // to divide"),
        (each(lambda i: A[i, 0]), ShapeError, "takes 1 indices, but it was given 2"),
        (each(lambda i: A[K]), DefinitionError, "B uses the index k"),
        (each(lambda i: te.sum(A[i], axis=i)), DTypeError, "made by te.reduce_axis"),
        (each(lambda i: te.sum(A[K], axis=[K, K])), DefinitionError, "lists the axis k twice"),
        (each(lambda i: A[i] + np.ones(8)), DTypeError, "te.placeholder"),
        (each(lambda i: None), DefinitionError, "must return a value"),
        (each(lambda i, j: 0), DefinitionError, "must take 1 arguments"),
        (lambda: max(A, A + 1), DTypeError, "no truth value.*np.maximum"),
        (lambda: A + te.placeholder((3,)), ShapeError, r"cannot broadcast shapes \(8,\) and"),
        (lambda: te.placeholder((-1,)), ShapeError, "cannot be negative"),
        (lambda: te.placeholder((2.5,)), DTypeError, "must be an integer"),
        (lambda: te.placeholder((2,), "complex64"), DTypeError, "unsupported dtype"),
        (lambda: te.placeholder((1,) * 33), ShapeError, "limit is 32"),
        (lambda: te.scatter(A, (8,), lambda i: (i, 0.5)), DTypeError, "astype"),
        (lambda: te.scatter(A, (8,), lambda i: (i, 1), "mul"), tedsl.ArgumentError, "'add'"),
        (lambda: scan_reading(lambda t: t), DefinitionError, r"iteration t=1 reads state\[1\]"),
        (
            lambda: te.recurrence((8,), "int32", lambda f, i: f[(i + 1) % 8], name="f"),
            DefinitionError,
            r"iteration i=0 reads f\[1\], which is not computed yet",
        ),
        (lambda: build(A + 1), DefinitionError, "reads A, which is not among the arguments"),
        (lambda: build(A, A, A + 1), DefinitionError, "A is listed twice"),
        (lambda: build(A, A + te.scalar("t")), DefinitionError, "t is a scalar"),
        (lambda: build(np.ones(8), A + 1), DTypeError, "an argument is a tensor"),
    ],
)
def test_a_mistake_is_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.slow
def test_a_matrix_of_more_than_two_billion_elements_is_indexed_rightly():
    data = np.zeros((2**16 + 1, 2**15), "int8")
    data[-1, -3:], data[0, 0] = 7, 1
    x, k = like(data), te.reduce_axis((0, 2**15))
    y = te.compute(data.shape[:1], lambda i: te.sum(x[i, k], axis=k))
    s = te.create_schedule(y)
    s[y].vectorize(s[y].split(k, 64)[1])
    result = tedsl.build(s, [x, y])(data)
    assert (result[0], result[-1], np.count_nonzero(result)) == (1, 21, 2)


def test_a_fold_needs_a_function_and_an_init_from_outside_its_loops():
    x, k = te.placeholder((4,)), te.reduce_axis((0, 4), name="k")
    with pytest.raises(tedsl.DefinitionError, match=r"init of fold .* cannot use k"):
        te.fold(x[k], lambda state: state + 1, axis=k)
    with pytest.raises(tedsl.DTypeError, match="must be a function of the state"):
        te.fold(0, 3, axis=k)


def test_copies_share_their_tensors_and_pickling_says_what_to_do():
    x = te.placeholder((4,))
    s = te.create_schedule(y := x + 1)
    for twin in (copy.copy(s), copy.deepcopy(s)):
        twin[copy.deepcopy(y)].split(y.op.axis[0], 2)
        assert tedsl.build(twin, [x, y])(np.ones(4, "float32")).tolist() == [2] * 4
    assert len(s[y].loops) == 1
    with pytest.raises(tedsl.DTypeError, match="pickle the built kernel"):
        pickle.dumps(y)
