"""Running totals, sorting and compaction."""

import numpy as np
import pytest

import tedsl
import topi
from tedsl import ShapeError
from tests.topi.helpers import assert_same, check, check_like_numpy, random, run
from topi.ordering import true_positions

both = pytest.mark.parametrize("dynamic", [False, True])
both_if_slow = pytest.mark.parametrize(
    "dynamic", [False, pytest.param(True, marks=pytest.mark.slow)]
)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((3, 5), "float32"), ((4, 3), "bool"), ((2, 3), "uint8"), ((0, 2), "int8")]
)
def test_running_totals_match_numpy(shape, dtype):
    check_like_numpy(
        lambda m, x: [m.cumsum(x), m.cumsum(x, 0), m.cumprod(x, -1), m.cumsum(x, 1, "float64")],
        random(shape, dtype),
        dynamic=dtype == "float32",
    )


def sorts(x, axis=-1):
    return [topi.sort(x, axis), topi.argsort(x, axis)]


def numpy_sorts(x, axis=-1):
    return [np.sort(x, axis), np.argsort(x, axis, kind="stable")]


def test_one_kernel_sorts_every_length_stably_with_nan_last():
    compiled = tedsl.jit(sorts, dynamic=True)
    values = np.array([-np.inf, -1, -0.0, 0, 1, 2, np.inf, np.nan], "float32")
    for length in [*range(35), 384, 385, 50_000]:
        x = np.random.default_rng(length).choice(values, (2, length))
        assert_same(compiled(x), numpy_sorts(x))


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((3, 21), -1, "float16"),
        ((9, 2, 3), 0, "int64"),
        ((2, 8, 3), 1, "uint8"),
        ((3, 4), None, "bool"),
        ((3, 1), 1, "float64"),
        ((2, 0), 1, "int32"),
    ],
)
def test_any_axis_and_dtype_sorts(shape, axis, dtype):
    check(sorts, numpy_sorts, random(shape, dtype), axis)


@pytest.mark.parametrize(
    "dtype",
    [
        "int8",
        "float16",
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in ("uint16", "uint32", "int64", "float64")
        ),
    ],
)
def test_long_lines_sort_by_every_bit(dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(10_000 * np.dtype(dtype).itemsize), dtype)
    x = x.reshape(2, -1) if dtype != "uint32" else x.reshape(10, -1)
    with np.errstate(invalid="ignore"):
        assert_same(run(sorts, x), numpy_sorts(x), tolerance=0)


def test_a_sort_keeps_the_signs_of_zeros():
    x = np.float32([0, -0.0, 1, -0.0, -1])
    assert np.signbit(run(topi.sort, x, -1, True)).tolist() == [False, False, True, True, True]


def test_a_descending_sort_is_stable_with_nan_first():
    x = np.array([1, 3, np.nan, 1, 3, np.nan, 2])
    assert run(topi.argsort, x, -1, True).tolist() == [2, 5, 1, 4, 6, 0, 3]


@both_if_slow
def test_topk_gives_the_best_first_and_the_earliest_of_equals(dynamic):
    x = random((12, 30), "int32")

    def oracle(k, axis, sign):
        order = np.argsort(sign * x, axis, kind="stable").take(range(k), axis)
        return np.take_along_axis(x, order, axis), order

    results = run(
        lambda x, k: [topi.topk(x, 3), topi.topk(x, k, 0, largest=False), topi.topk(x, 0)],
        x,
        np.array(5),
        dynamic=dynamic,
    )
    assert_same(results, [oracle(3, 1, -1), oracle(5, 0, 1), oracle(0, 1, -1)])


def test_topk_counts_nan_as_the_largest():
    k = 17
    x = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 0, 1], (2, 20))
    rank = np.nan_to_num(x, nan=3, posinf=2, neginf=-1)
    results = run(lambda x: [topi.topk(x, k, largest=flag)[1] for flag in (True, False)], x)
    assert_same(results, [np.argsort(sign * rank, kind="stable")[:, :k] for sign in (-1, 1)])


@pytest.mark.parametrize(
    ("k", "largest", "axis"), [(5, True, 1), pytest.param(20, False, 0, marks=pytest.mark.slow)]
)
@both_if_slow
def test_topk_of_a_long_axis_is_the_start_of_a_stable_sort(k, largest, axis, dynamic):
    compiled = tedsl.jit(topi.topk, dynamic=dynamic)
    rng, special = np.random.default_rng(k), [np.nan, np.inf, -np.inf]
    for length in [k, 33, 1501] if dynamic else [1501]:
        lines = [rng.choice(300, length), rng.choice([*special, *range(200)], length)]
        x = np.stack([*lines, *(np.full(length, value) for value in special)], 1 - axis)
        rank = np.nan_to_num(x, nan=400, posinf=300, neginf=-1)
        order = np.argsort(-rank if largest else rank, axis, kind="stable").take(range(k), axis)
        assert_same(compiled(x, k, axis, largest), (np.take_along_axis(x, order, axis), order))


def test_one_kernel_finds_any_top_k_even_where_one_group_holds_all_the_best():
    compiled = tedsl.jit(topi.topk, dynamic=True)
    for k, length in [(0, 9), (3, 3), (2, 41 * 500), (600, 9000)]:
        x = random(length) + 9 * (np.arange(length) % 41 == 0).astype("float32")
        order = np.argsort(-x, kind="stable")[:k]
        assert_same(compiled(x, np.array(k)), (x[order], order))


@pytest.mark.parametrize(("shape", "axis"), [((6, 7), None), ((2, 40, 2), 1), ((0, 2), 0)])
def test_unique_matches_numpy(shape, axis):
    x = random(shape, "int8") // 6
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    assert_same(run(topi.unique, x, axis), [values, firsts, inverse.ravel(), counts])


def test_unique_can_keep_the_order_of_the_data_and_counts_nan_once():
    results = run(topi.unique, np.array([2, np.nan, -0.0, 2, 0, np.nan]), None, False)
    expected = [2, np.nan, 0], [0, 1, 2], [0, 1, 2, 0, 2, 1], [2, 2, 2]
    assert_same(results, list(map(np.array, expected)))


@pytest.mark.parametrize("k", [-1, 4, np.array(-1), np.array(4)], ids=repr)
def test_k_must_fit_the_axis(k):
    with pytest.raises(ShapeError, match="topk: k must be from 0 to 3"):
        run(topi.topk, random(3), k)


@both
@pytest.mark.parametrize("shape", [(), (0, 2), (40,), (3, 4, 5)])
def test_argwhere_matches_numpy(shape, dynamic):
    compiled = tedsl.jit(topi.argwhere, dynamic=dynamic)
    for x in (random(shape, "bool") * np.array(0.5), np.zeros(shape), np.full(shape, np.nan)):
        assert_same(compiled(np.asarray(x)), np.argwhere(x))


def test_a_result_of_unknown_length_feeds_other_operators():
    check_like_numpy(
        lambda m, x: m.sort(m.take(x, m.reshape(m.argwhere(m.greater(x, 0)), -1))), random(50)
    )


def test_true_positions_packs_each_line():
    counts, positions = run(true_positions, np.array([[0, 1, 1], [0, 0, 0], [5, 0, 7]]))
    assert counts.tolist() == [2, 0, 2]
    assert positions.tolist() == [[1, 2, -1], [-1, -1, -1], [0, 2, -1]]
