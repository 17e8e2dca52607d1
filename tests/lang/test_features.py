"""Each feature of the language, compiled and interpreted, against NumPy or plain Python."""

import doctest
import importlib
import math
import pkgutil

import numpy as np
import pytest

import tedsl
from tedsl import lang, te
from tedsl.lang.interpreter import interpret
from tests.lang.running import check, integers, like

MATRIX = integers(5, 7)


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(lang.__path__)])
def test_the_examples_in_docstrings_hold(name):
    assert not doctest.testmod(importlib.import_module(f"tedsl.lang.{name}")).failed


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
def test_reducers_keep_their_dtype(name):
    x, k = like(MATRIX), te.reduce_axis((0, 7))
    y = te.compute((5,), lambda i: getattr(te, name)(x[i, k], axis=k))
    check(y, {x: MATRIX}, getattr(np, name)(MATRIX, axis=1).astype("int32"))


def test_an_empty_reduction_gives_its_identity():
    x = te.placeholder((te.var("n"),))
    k = te.reduce_axis((0, x.shape[0]))
    results = te.compute((), lambda: tuple(f(x[k], axis=k) for f in (te.sum, te.prod, te.max)))
    check(results, {x: np.zeros(0, "float32")}, np.float32([0, 1, -np.inf]))


def test_reductions_nest_and_take_conditions():
    x, r, c = like(MATRIX), te.reduce_axis((0, 5)), te.reduce_axis((0, 7))
    y = te.compute((), lambda: 1 + te.max(te.sum(x[r, c], axis=c, where=x[r, c] > 0), axis=r))
    check(y, {x: MATRIX}, 1 + MATRIX.sum(1, where=MATRIX > 0, dtype="int32").max())


def test_an_inner_reduction_may_reuse_the_outer_ones_axis():
    x, k = like(MATRIX), te.reduce_axis((0, 7))
    y = te.compute((5,), lambda i: te.sum(x[i, k] - te.max(x[i, k], axis=k), axis=k))
    check(y, {x: MATRIX}, (MATRIX - MATRIX.max(1, keepdims=True)).sum(1, dtype="int32"))


def test_bounds_may_use_the_indices():
    x = like(MATRIX)

    def prefix(i, j):
        k = te.reduce_axis((0, j + 1))
        return te.sum(x[i, k], axis=k)

    check(te.compute(x.shape, prefix), {x: MATRIX}, MATRIX.cumsum(1, dtype="int32"))


def test_bounds_may_be_read_from_tensors_as_in_a_sparse_matrix():
    arrays = np.int32([0, 2, 2, 5]), np.int32([1, 3, 0, 2, 3]), np.int32([5, 6, 7, 8, 9])
    vector = np.int32([1, 10, 100, 1000])
    starts, columns, values, x = tensors = [like(array) for array in (*arrays, vector)]

    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(values[k] * x[columns[k]], axis=k)

    given = dict(zip(tensors, (*arrays, vector), strict=True))
    check(te.compute((3,), row), given, np.int32([6050, 0, 9807]))


def test_a_reducer_over_tuples_finds_the_minimum_and_where_it_is():
    def combine(a, b):
        first = (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return te.if_then_else(first, a[0], b[0]), te.if_then_else(first, a[1], b[1])

    argmin = te.comm_reducer(combine, lambda v, i: (te.max_value(v), te.max_value(i)))
    x, k = like(MATRIX), te.reduce_axis((0, 7))
    results = te.compute((5,), lambda i: argmin((x[i, k], k), axis=k))
    check(results, {x: MATRIX}, [MATRIX.min(1), MATRIX.argmin(1)])


def test_a_fold_carries_state_that_indexes_as_in_a_binary_search():
    table, wanted = np.sort(integers(16)), integers(9, seed=1)
    t, w, k = like(table), like(wanted), te.reduce_axis((0, 5))

    def search(i):
        def halve(ends):
            low, high = ends
            middle = (low + high) // 2
            above = te.if_then_else(low < high, t[middle] < w[i], False)
            return te.if_then_else(above, middle + 1, low), te.if_then_else(above, high, middle)

        return te.fold((te.const(0, "int64"), te.const(16, "int64")), halve, axis=k)[0]

    check(te.compute((9,), search), {t: table, w: wanted}, np.searchsorted(table, wanted))


def test_the_branch_not_taken_is_not_read():
    x = like(MATRIX)
    y = te.compute((7, 7), lambda i, j: te.if_then_else(te.all(i >= 1, i < 6), x[i - 1, j], 0))
    check(y, {x: MATRIX}, np.pad(MATRIX, ((1, 1), (0, 0))))


def test_a_recurrence_gives_the_edit_distance():
    words = [np.frombuffer(word, "uint8") for word in (b"kitten", b"sitting")]
    a, b = map(like, words)

    def distance(d, i, j):
        swap = d[i - 1, j - 1] + (a[i - 1] != b[j - 1])
        best = te.minimum(te.minimum(d[i - 1, j], d[i, j - 1]) + 1, swap)
        return te.if_then_else(te.any(i == 0, j == 0), i + j, best)

    table = te.recurrence((7, 8), "int32", distance)
    check(te.compute((), lambda: table[6, 7]), {a: words[0], b: words[1]}, np.int32(3))


def test_a_scan_has_several_states_and_stages():
    x, a, b = like(MATRIX), like(MATRIX, "a"), like(MATRIX, "b")
    first = te.compute((1, 7), lambda _, j: x[0, j])
    added = te.compute(x.shape, lambda t, j: a[t - 1, j] + x[t, j])
    total = te.compute(x.shape, lambda t, j: added[t, j] + 0)
    peak = te.compute(x.shape, lambda t, j: te.maximum(b[t - 1, j], added[t, j]))
    sums = MATRIX.cumsum(0, dtype="int32")
    results = te.scan([first, first], [total, peak], [a, b], inputs=[x])
    check(results, {x: MATRIX}, [sums, np.maximum.accumulate(sums)])


@pytest.mark.parametrize(
    ("combine", "plain"),
    [
        (None, lambda old, new: new),
        ("add", lambda old, new: old + new),
        ("max", max),
        ("min", min),
        (lambda old, new: old * 2 - new,) * 2,
    ],
)
def test_a_scatter_applies_its_writes_in_order(combine, plain):
    start, values = integers(4), integers(12, seed=1)
    init, x = like(start), like(values)
    y = te.scatter(init, (12,), lambda i: (x[i] % 4, x[i], i != 5), combine)
    expected = start.copy()
    for value in np.delete(values, 5):
        expected[value % 4] = plain(expected[value % 4], value)
    check(y, {init: start, x: values}, expected)


@pytest.mark.parametrize("count", [-2, 0, 4])
def test_a_size_may_be_read_from_data(count):
    n = te.placeholder((), "int32")
    check(te.compute((n(),), lambda i: i * i), {n: np.array(count, "int32")}, np.arange(count) ** 2)


def test_scalars_and_sizes_are_arguments():
    n, step = te.var("n"), te.scalar("step", "int64")
    check(te.compute((n,), lambda i: i * step), {n: 4, step: -3}, np.arange(4) * -3)


def test_a_size_is_learnt_through_arithmetic():
    n = te.var("n")
    x = te.placeholder((2 * n + 1,), "int32")
    y = te.compute((n,), lambda i: x[2 * i + 1])
    kernel = tedsl.build(te.create_schedule(y), [x, y])
    assert kernel(np.arange(7, dtype="int32")).tolist() == [1, 3, 5]
    with pytest.raises(tedsl.ShapeError, match=r"n \* 2 \+ 1"):
        kernel(np.arange(6, dtype="int32"))


def test_a_rank_zero_tensor_stands_unindexed():
    x, scale, k = te.placeholder((10,)), te.placeholder(()), te.reduce_axis((0, 10))
    y = te.compute((), lambda: te.sum(x[k] * scale, axis=k))
    check(y, {x: np.ones(10, "float32"), scale: np.array(3, "float32")}, np.float32(30))


def test_whole_tensors_broadcast():
    row = integers(7)
    x, y = te.placeholder((5, te.var("n")), "int32"), te.placeholder((te.var("m"),), "int32")
    check(abs(x - y) * 2, {x: MATRIX, y: row}, abs(MATRIX - row) * 2)
    check(x + y, {x: MATRIX, y: row[:1]}, MATRIX + row[:1])


def test_shapes_mix_kinds_of_number_and_axes_take_the_parameters_names():
    y = te.compute((np.int32(2), 3.0, 4), lambda row, column, depth: row)
    assert y.shape == (2, 3, 4) and all(type(size) is int for size in y.shape)
    assert [axis.name for axis in y.op.axis] == ["row", "column", "depth"]


def test_the_functions_of_floats_are_numpys():
    names = "exp log log2 log1p expm1 sqrt tanh sin cos abs floor ceil trunc round isnan isinf"
    oracles = {name: getattr(np, name) for name in names.split()} | {
        "rsqrt": lambda v: v**-0.5,
        "sigmoid": lambda v: 1 / (1 + np.exp(-v)),
        "erf": lambda v: np.float32([math.erf(item) for item in v]),
    }
    data = np.float32([0.25, 0.5, 1.5, 2.5, 7.75])
    x = like(data)
    results = te.compute((5,), lambda i: [getattr(te, name)(x[i]) for name in oracles])
    check(results, {x: data}, [oracle(data) for oracle in oracles.values()])


def test_each_division_rounds_its_own_way():
    top, bottom = np.int32([7, -7, 7, -7]), np.int32([2, 2, -2, -2])
    a, b = like(top), like(bottom)
    functions = te.floordiv, te.floormod, te.truncdiv, te.truncmod
    results = te.compute((4,), lambda i: [f(a[i], b[i]) for f in functions])
    expected = [top // bottom, top % bottom, np.int32([3, -3, -3, 3]), np.fmod(top, bottom)]
    check(results, {a: top, b: bottom}, expected)


def test_the_interpreter_does_not_let_a_negative_index_wrap():
    x = like(MATRIX)
    with pytest.raises(tedsl.BoundsError, match=r"x\[-1, 0\] is outside"):
        interpret([te.compute((5,), lambda i: x[i - 1, 0])], {x: MATRIX})
