"""What `te.gradient` takes and gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tedsl
import topi
from tedsl import te
from tedsl.ir import Const, Reduction, find
from tedsl.lang import producers_first
from tests.autodiff.checking import interpreter_of, normal, pullback
from tests.autodiff.test_computations import recurrent, summing
from tests.fuzz import gradients

SIGNED = np.array([-1.0, 0.0, 4.0])


def run(function, *arrays):
    return interpreter_of(function, arrays)(*arrays)


def definitions(tensors):
    return [op.definition for op in producers_first(x.op for x in tensors) if op.definition]


def test_without_a_head_it_is_the_jacobian():
    a, x = normal(2, 3), normal(3)
    by_a, by_x = tedsl.jit(lambda a, x: te.gradient(np.sin(a @ x), [a, x]))(a, x)
    assert_allclose(by_x, np.cos(a @ x)[:, None] * a, strict=True)
    assert_allclose(by_a, np.diag(np.cos(a @ x))[:, :, None] * x, strict=True)


def test_the_jacobian_of_a_gradient_is_the_hessian():
    def hessian(x, at):
        return te.gradient(te.gradient((x[at].cumsum() ** 2).sum(), x)[0], x)[0]

    reads = np.eye(3)[[2, 0, 2]].cumsum(0)
    assert_allclose(run(hessian, normal(3), np.array([2, 0, 2])), 2 * reads.T @ reads)


def test_the_jacobian_of_a_scan():
    x, w, step = normal(4, 2), normal(2, 2), normal(2, 2, seed=1) * 1e-6
    (found,) = tedsl.jit(lambda x, w: te.gradient(recurrent(x, w), w))(x, w)
    change = run(recurrent, x, w + step) - run(recurrent, x, w - step)
    assert_allclose(np.tensordot(found, step), change / 2, atol=1e-13)


def test_results_are_distinct_tensors_that_can_be_scheduled():
    n = te.var("n")
    a, b, unused, head = (te.placeholder((n,), name=name) for name in ("a", "b", "unused", "head"))
    results = te.gradient(a + b, [a, b, unused], head)
    s = te.create_schedule(results)
    s["a.grad"].vectorize(results[0].op.axis[0], 4)
    found = tedsl.build(s, [head, *results])(np.arange(5, dtype="float32"))
    assert_array_equal(found, [range(5), range(5), [0] * 5])


def test_outputs_in_a_list_inputs_in_the_middle_and_heads_that_broadcast():
    def function(x):
        y = x * x
        return te.gradient([y * 3, y.sum(0)], [x, y], [2.0, np.array([1.0, 10.0])])

    x = normal(3, 2)
    by_x, by_y = run(function, x)
    assert_array_equal(by_y, [[7, 16]] * 3)
    assert_allclose(by_x, 2 * x * [7, 16])


def test_no_gradient_passes_stop_gradient():
    assert_array_equal(run(lambda x: te.gradient(x * te.stop_gradient(x), x, 1), SIGNED), [SIGNED])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: te.compute((3,), lambda i: te.if_then_else(x[i] > 0, te.sqrt(x[i]), 0)), 1 / 4),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), 1 / 4),
        (lambda x: np.where(x > 0, x * np.log(x), 0), 1 + np.log(4)),
        (lambda x: np.where(x[:, None] > 0, np.log(x)[:, None] * np.ones(2), 0).sum(1), 1 / 2),
        (lambda x: np.log(x)[2:], 1 / 4),
        (lambda x: np.sqrt(x)[x > 0], 1 / 4),
    ],
)
def test_a_branch_that_is_not_taken_gives_no_nan(function, expected):
    def first(x):
        return te.gradient(function(x).sum(), x)[0]

    assert_allclose(tedsl.jit(first)(SIGNED), [0, 0, expected])
    assert_array_equal(run(lambda x: te.gradient(first(x).sum(), x)[0], SIGNED)[:2], 0)


def test_a_nan_in_the_branch_that_is_taken_is_kept():
    (found,) = run(lambda x: te.gradient(np.where(x != 0, np.sqrt(x), 0), x, 1), SIGNED)
    assert_array_equal(found, [np.nan, 0, 1 / 4])


def test_a_strided_window_is_gathered_from_the_few_places_that_read_an_element():
    x, w = te.placeholder((2 * te.var("n") + 4,)), te.placeholder((5,))
    y = summing((x.shape[0] // 2 - 2,), 5, lambda i, k: x[2 * i + k] * w[k])
    (definition,) = definitions(te.gradient(y, x, te.placeholder(y.shape)))
    assert definition.kind == "compute"
    assert [loop.stop for loop in find(Reduction, definition)[0].ranges] == [Const(3)]


def test_moving_elements_needs_no_sum_and_no_scatter():
    x = te.placeholder((te.var("m"), te.var("n"), 6))
    y = np.roll(topi.reshape(x.T, (3, -1))[::-1, 1:], 2, 0)
    found = definitions(te.gradient(y, x, te.placeholder(y.shape)))
    assert {each.kind for each in found} == {"compute"}
    assert not find(Reduction, *found)


def test_a_causal_mask_bounds_the_sums_behind_it():
    q, k = te.placeholder((64, 8)), te.placeholder((64, 8))
    scores = np.where(np.tri(64, dtype=bool), q @ k.T, 0)
    (result,) = te.gradient(scores, q, te.placeholder(scores.shape))
    assert result.op.reduce_axis[0].span.stop is (result.op.axis[0] + 1).raw


def test_one_index_for_each_row_needs_no_scatter():
    x, labels = te.placeholder((5, 9)), te.placeholder((5,), "int64")
    found = definitions(te.gradient(x[np.arange(5), labels].sum(), x))
    assert {each.kind for each in found} == {"compute"}


def test_what_the_computation_requires_holds_for_its_gradient():
    product = tedsl.jit(pullback(topi.matmul), dynamic=True)
    with pytest.raises(tedsl.ShapeError, match="matmul"):
        product(normal(2, 2), normal(2, 3), normal(4, 2))
    with pytest.raises(tedsl.ShapeError, match="head of shape"):
        product(normal(3, 2), normal(2, 3), normal(3, 2))


def test_narrow_floats_are_added_up_in_float32():
    at = np.zeros(5000, "int32")
    (found,) = tedsl.jit(lambda x, at: te.gradient(x[at], x, 1))(np.ones(2, "float16"), at)
    assert_array_equal(found, np.array([5000, 0], "float16"), strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: te.gradient(x > 0, x), tedsl.DTypeError, "output must hold floats"),
        (lambda x: te.gradient(x, [x.astype("int32")]), tedsl.DTypeError, "input must hold floats"),
        (lambda x: te.gradient(x, [SIGNED]), tedsl.DTypeError, "input must be a tensor"),
        (lambda x: te.gradient(x, x, x[1:]), tedsl.ShapeError, r"head of shape \(2,\) does not"),
        (
            lambda x: te.gradient(te.reinterpret(te.reinterpret(x, "int32") + 1, x.dtype), x),
            tedsl.DefinitionError,
            "reinterpret, which has no derivative",
        ),
        (lambda x: te.gradient([x, x], x, x), tedsl.ArgumentError, "list of as many heads"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call(te.placeholder((3,)))


@pytest.mark.parametrize("seed", range(10))
def test_random_computations(seed):
    gradients.fuzz(seed)
