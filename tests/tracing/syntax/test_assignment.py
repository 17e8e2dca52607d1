"""Assignment to tensors, views of them, and `inplace=True`."""

import numpy as np
import pytest
from numpy import zeros
from numpy.testing import assert_array_equal

import tedsl
from tedsl import graph, te
from tedsl.ir import DataSize, find
from tedsl.lang import producers_first
from tests.fuzz.numpy_programs import fuzz
from tests.tracing.against_numpy import assert_same, interpreted


def grid():
    return np.arange(20.0).reshape(4, 5) ** 2 - 50


def test_random_programs_give_numpys_answer_and_few_are_refused():
    assert sum(map(fuzz, range(150))) > 130


@pytest.mark.parametrize("seed", range(1000, 1004))
def test_random_programs_compiled(seed):
    fuzz(seed, compiled=True)


def laplacian(u):
    out = np.zeros_like(u)
    out[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    out[0], out[:, -1] = u[0], 7
    out[out < 0] = 0
    return out


@pytest.mark.parametrize("dynamic", [False, True])
def test_intermediates_can_be_assigned_to(dynamic):
    assert_same(tedsl.jit(laplacian, dynamic=dynamic)(grid()), laplacian(grid()))


def test_a_tensor_that_was_assigned_to_can_be_scheduled_and_its_readers_are_unchanged():
    x = te.placeholder((4,), "int32", name="x")
    y = x + 1
    before = y * 2
    y[1:] = 0
    s = te.create_schedule([y, before])
    s[y].vectorize(y.op.axis[0])
    results = tedsl.build(s, [x, y, before])(np.arange(4, dtype="int32"))
    assert [r.tolist() for r in results] == [[1, 0, 0, 0], [2, 4, 6, 8]]


def scratch(rows):
    return zeros((rows, 2))


def made_inside(x):
    first, second, total = np.empty(x.shape[1]), scratch(x.shape[0]), np.ones(x.shape[1])
    first[:] = np.asarray(x)[0]
    second[0, 1], second[1:, 0] = x[2, 2], x[1:, 3]
    alias = total
    total += first
    return first, second, alias, np.array([x[0, 0], 1])


@pytest.mark.parametrize("dynamic", [False, True])
def test_arrays_that_the_function_makes_can_be_assigned_to(dynamic):
    results = interpreted(made_inside, grid(), dynamic=dynamic, inplace=True)
    assert_same(results, made_inside(grid()))
    assert type(scratch(1)) is np.ndarray


@pytest.mark.parametrize(
    "statement", ["made[1:] = x[1:, 0]", "made[0] = x[0, 0]", "made += x[:, 0]"]
)
def test_assigning_into_an_array_made_elsewhere_names_like(statement):
    def function(x):
        exec(statement, {"made": np.arange(4.0), "x": x})

    with pytest.raises(tedsl.DTypeError, match="like=x"):
        interpreted(function, grid())


def test_the_other_ways_to_assign():
    def function(x):
        y, z, w = x.copy(), -x, x * 1
        np.fill_diagonal(y, 3)
        np.fill_diagonal(z, x[0, :4])
        z[0].sort()
        np.maximum.at(w, ([0, 0, 1], [2, 2, 2]), x[3, :3])
        np.multiply(x, 2, out=y, where=x > 0)
        np.sum(x, 0, out=w[3])
        return y, z, w

    assert_same(interpreted(function, grid()), function(grid()))


def test_an_update_under_a_mask_needs_no_positions():
    def function(x):
        y, big = x.copy(), x > 0
        y[big] = np.sqrt(x[big]) + y[big]
        return y

    traced = tedsl.jit(function).trace(grid())
    ops = producers_first([traced.outputs[0].op])
    assert not find(DataSize, *(size for op in ops for size in op.buffers[0].shape))
    assert_same(interpreted(function, grid()), function(grid()))


def test_without_inplace_an_augmented_assignment_rebinds_the_name():
    def function(x):
        alias = x
        x += 1
        return x, alias

    x = grid()
    assert_same(tedsl.jit(function)(x), (grid() + 1, grid()))
    assert_array_equal(x, grid())


def test_without_inplace_assigning_into_an_argument_is_refused():
    def function(u):
        u[1:][0] = 0

    with pytest.raises(tedsl.DefinitionError, match=r"into the argument u.*inplace=True"):
        tedsl.jit(function)(grid())


@pytest.mark.parametrize("dynamic", [False, True])
def test_inplace_writes_into_the_callers_arrays(dynamic):
    def step(u, v):
        u[1:-1] += v[2:] - v[:-2]
        total = u.sum()
        kept = total
        total += 1
        return u, kept, u[0] * 2

    whole, wanted = np.zeros((4, 10)), np.zeros((4, 10))
    u = whole[:, ::2]
    results = tedsl.jit(step, inplace=True, dynamic=dynamic)(u, grid())
    assert_same((results, whole), (step(wanted[:, ::2], grid()), wanted))
    assert results[0] is u


def test_inplace_with_one_array_twice_or_two_that_overlap():
    @tedsl.jit(inplace=True)
    def twice(a, b):
        a += 1
        b *= 2

    x, y = np.ones(4), np.ones(4)
    assert twice(x, y) is None
    twice(x, x)
    assert (x.tolist(), y.tolist()) == ([6] * 4, [2] * 4)
    with pytest.raises(tedsl.ArgumentError, match="into a, which shares memory with b"):
        twice(x[1:], x[:-1])


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("k += 0.5", tedsl.DTypeError, "gives float64, which cannot be written into int64"),
        ("k += x.astype(int)", tedsl.ShapeError, r"shape \(4, 5\), which does not fit in \(5,\)"),
        ("x[1:] = k[:2]", tedsl.ShapeError, r"cannot broadcast \(2,\) to \(3, 5\)"),
        ("k[0] = 2**70", tedsl.DTypeError, "cannot assign"),
        ("x.diagonal()[0] = 1", tedsl.ArgumentError, "read-only"),
        ("x.T.reshape(-1)[0] = 1", tedsl.DefinitionError, r"depends on the layout.*\.copy\(\)"),
    ],
)
def test_bad_assignments_are_refused(statement, error, message):
    def function(x, k):
        exec(statement, {"x": x, "k": k})

    with pytest.raises(error, match=message):
        interpreted(function, grid(), np.arange(5), inplace=True)


def test_a_graph_value_is_not_assigned_to():
    with pytest.raises(tedsl.DTypeError, match=r"cannot assign to a graph value.*np\.where"):
        graph.var("x", (3,))[0] = 1
