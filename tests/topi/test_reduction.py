"""Reductions and sums of products."""

import numpy as np
import pytest

import tedsl
import topi
from tedsl import ArgumentError, ShapeError, te
from tests.topi.helpers import assert_same, check, check_like_numpy, random, run, symbolic

NAMES = ["sum", "prod", "mean", "max", "min", "std", "any", "all"]
both = pytest.mark.parametrize("dynamic", [False, True])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16", "float32", "float64"])
def test_reductions_give_numpys_dtypes_and_values(dtype):
    names = [*NAMES, "argmax", "argmin"]
    check_like_numpy(lambda m, x: [getattr(m, n)(x, 1) for n in names], random((3, 7), dtype))


@both
@pytest.mark.parametrize(
    ("axis", "keepdims"), [(None, False), (0, True), ((-1, 0), True), ((), False)]
)
def test_reductions_take_any_axes(axis, keepdims, dynamic):
    check_like_numpy(
        lambda m, x: [getattr(m, name)(x, axis, keepdims=keepdims) for name in NAMES],
        random((3, 2, 19), "float64"),
        dynamic=dynamic,
    )


@both
def test_exclude_and_positions_over_several_axes(dynamic):
    check(
        lambda x: [
            topi.sum(x, 1, exclude=True),
            topi.max(x, exclude=True),
            topi.argmax(x),
            topi.argmin(x, [2, 0], keepdims=True),
            topi.argmax(x, []),
            topi.variance(x, (0, 1), ddof=1),
        ],
        lambda x: [
            x.sum((0, 2)),
            x.max(),
            x.argmax(),
            x.transpose(1, 0, 2).reshape(4, -1).argmin(1)[None, :, None],
            np.zeros(x.shape, "int64"),
            x.var((0, 1), ddof=1),
        ],
        random(np.array([3, 4, 37], "int64"), "int32"),
        dynamic=dynamic,
    )


def test_nan_and_the_first_extreme_win():
    x = np.zeros((5, 70), "float32")
    x[0] = -np.inf
    x[1, [69, 33, 17]] = np.nan, np.nan, 7
    x[2, [65, 18, 3]] = 5
    x[3] = np.inf
    names = ["max", "min", "argmax", "argmin"]
    check_like_numpy(lambda m, x: [getattr(m, n)(x, axis) for n in names for axis in (0, 1)], x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_empty_and_rank_0_tensors_reduce_as_in_numpy():
    check_like_numpy(
        lambda m, empty, one: [
            *(getattr(m, name)(empty, 0) for name in NAMES if name not in ("max", "min")),
            m.max(empty, 1),
            *(getattr(m, name)(one) for name in [*NAMES, "argmax"]),
        ],
        random((0, 3)),
        np.array(5, "int8"),
    )
    with pytest.raises(ShapeError, match="max: cannot reduce an empty axis"):
        topi.max(symbolic(0, 3), 0)
    with pytest.raises(ShapeError, match="argmin: cannot reduce an empty axis"):
        run(topi.argmin, random(0), dynamic=True)


def test_float16_is_added_in_float32():
    ones = np.ones(5000, "float16")
    results = run(lambda x: [topi.sum(x), topi.mean(x), topi.matmul(x, x)], ones)
    assert_same(results, [np.float16(5000), np.float16(1), np.float16(5000)], tolerance=0)


def test_a_small_variance_survives_a_large_mean():
    x = random(1000) + np.float32(1e4)
    assert run(topi.variance, x) == pytest.approx(x.astype("float64").var(), rel=1e-3)


def test_an_unindexed_rank_0_tensor_takes_part_in_a_sum():
    def scaled(x, factor):
        return topi.sum(te.compute(x.shape, lambda i: x[i] * factor))

    assert run(scaled, np.ones(10), np.array(3.0)) == 30


@both
def test_collapsing_undoes_a_broadcast(dynamic):
    collapse, x = tedsl.jit(topi.collapse_sum_like, dynamic=dynamic), random((2, 3, 4), "int8")
    for shape, axes in [((3, 4), 0), ((1, 4), (0, 1)), ((3, 1), (0, 2)), ((), None)]:
        assert_same(collapse(x, np.zeros(shape)), x.sum(axes, "int8").reshape(shape))
    assert_same(run(topi.collapse_sum_to, x, np.array([2, 1, 4])), x.sum(1, "int8", keepdims=True))
    with pytest.raises(ShapeError, match="collapse_sum_like: cannot broadcast"):
        collapse(x, np.zeros((2, 4)))


@both
@pytest.mark.parametrize(
    "shapes",
    [
        [(7, 5), (5, 19)],
        [(5,), (5,)],
        [(5,), (2, 5, 3)],
        [(2, 3, 5), (5,)],
        [(2, 1, 3, 4), (5, 4, 2)],
        [(3, 0), (0, 2)],
    ],
    ids=str,
)
def test_matmul_matches_numpy(shapes, dynamic):
    check(topi.matmul, np.matmul, random(shapes[0]), random(shapes[1], seed=1), dynamic=dynamic)


@pytest.mark.parametrize("pair", [("bool",) * 2, ("int8",) * 2, ("int32", "float16")], ids=str)
def test_matmul_promotes_and_wraps_as_numpy_does(pair):
    check(topi.matmul, np.matmul, random((3, 9), pair[0]), random((9, 4), pair[1]))


def test_matmul_of_matrices_is_one_plain_stage():
    a, b = te.placeholder((4, 5), name="a"), te.placeholder((5, 6), name="b")
    (value,) = topi.matmul(a, b).op.definition.values
    assert repr(value) == "sum(a[i0, k] * b[k, i1] for k in range(5))"


def test_matmul_does_not_broadcast_the_summed_axis():
    with pytest.raises(ShapeError, match=r"cannot multiply shapes \(2, 1\) and \(3, 2\)"):
        topi.matmul(symbolic(2, 1), symbolic(3, 2))
    with pytest.raises(ShapeError, match="matmul: cannot multiply"):
        run(topi.matmul, random((2, 1)), random((3, 2)), dynamic=True)


EINSUMS = {
    "ij,jk": [(2, 3), (3, 4)],
    "ba": [(2, 3)],
    "ii": [(3, 3)],
    "iji->ij": [(3, 2, 3)],
    "i,J": [(2,), (3,)],
    ", i -> i": [(), (3,)],
    "...ij,...jk->...ik": [(2, 1, 2, 3), (4, 3, 2)],
    "i...,i...": [(3, 2), (3,)],
    "ab,bc,cd,d->a": [(2, 3), (3, 4), (4, 5), (5,)],
}


@both
def test_einsum_matches_numpy(dynamic):
    operands = [[random(s, "int32", n) for n, s in enumerate(each)] for each in EINSUMS.values()]
    check_like_numpy(
        lambda m, operands: [m.einsum(s, *xs) for s, xs in zip(EINSUMS, operands, strict=True)],
        operands,
        dynamic=dynamic,
    )


def test_einsum_broadcasts_a_static_1_and_multiplies_the_cheapest_pair_first():
    check_like_numpy(lambda m, a, b: m.einsum("ij,ij->i", a, b), random((1, 3)), random((2, 3)))
    chain = topi.einsum("ab,bc,c", symbolic(9, 9), symbolic(9, 9), symbolic(9))
    assert sorted(tensor.shape for tensor in chain.op.input_tensors) == [(9,), (9, 9)]


@pytest.mark.parametrize(
    ("subscripts", "error", "message"),
    [
        ("ij,jk", ArgumentError, "has 2 operands, but got 1"),
        ("i", ShapeError, "do not fit the shape"),
        ("ijk...", ShapeError, "do not fit the shape"),
        ("i1", ArgumentError, "are not letters"),
        ("ij->k", ArgumentError, "unknown"),
        ("ij->ii", ArgumentError, "repeats a letter"),
        ("i...->i", ArgumentError, "needs '...'"),
        ("ii", ShapeError, "the sizes of i differ"),
    ],
)
def test_bad_subscripts_are_refused(subscripts, error, message):
    with pytest.raises(error, match=message):
        topi.einsum(subscripts, symbolic(2, 3))


@pytest.mark.parametrize("axis", [0, -1])
def test_a_lone_axis_may_name_the_one_that_rank_0_lacks(axis):
    def calls(library, x):
        names = "sum", "max", "argmax", "any", "cumsum", "squeeze"
        return [*(getattr(library, name)(x, axis) for name in names), library.repeat(x, 2, axis)]

    check_like_numpy(calls, np.array(2.5))
    check(lambda x: topi.nn.softmax(x, axis), np.ones_like, np.array(2.5))


@pytest.mark.parametrize("length", [1024, 1100, 300_000])
def test_the_first_extreme_of_a_long_row_is_found_in_any_block(length):
    x = np.zeros((6, length), "float32")
    x[1, -1], x[2, [255, 256, -1]], x[3, -200:] = 1, -1, 1
    x[4, [3, 700, 900]], x[5] = (np.inf, np.nan, np.nan), random(length)
    check_like_numpy(lambda m, x: [m.argmax(x, 1), m.argmin(x, -1, keepdims=True)], x)
