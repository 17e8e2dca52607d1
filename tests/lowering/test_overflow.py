"""Sizes and ranges so large that int64 would wrap give an error, never a wrong answer."""

import numpy as np
import pytest

import tedsl
from tedsl import te
from tests.lang.running import check

ONES = np.ones(4, "int32")


def build(y, *inputs, s=None):
    return tedsl.build(s or te.create_schedule(y), [*inputs, y])


def vector():
    return te.placeholder((te.var("m"),), "int32", name="x")


@pytest.mark.parametrize(
    ("index", "size"),
    [
        (lambda i, n: n * n, 2**32 - 2**10),
        (lambda i, n: i * n * n, 2**32 - 2**10),
        (lambda i, n: i * (n - 5) * n, 2**32 - 2**10),
        (lambda i, n: n * 2**20 + i, 2**44 - 2**20),
        (lambda i, n: n * n // 3 * 4, 2**31 + 2**29),
        (lambda i, n: te.minimum(n * n, 3), 2**32 - 2**10),
    ],
)
def test_arithmetic_on_sizes_that_would_wrap_is_an_error(index, size):
    x, n = vector(), te.var("n")
    kernel = build(te.compute((2,), lambda i: x[index(i, n)]), x, n)
    assert kernel(ONES, 0).tolist() == [1, 1]
    with pytest.raises(tedsl.ShapeError, match=rf"does not fit in int64.*n = {size}"):
        kernel(ONES, size)


def test_the_size_of_an_empty_array_cannot_make_an_index_wrap():
    x, empty = vector(), te.placeholder((0, n := te.var("n")))
    kernel = build(te.compute((1,), lambda i: x[n * n]), x, empty)
    with pytest.raises(tedsl.ShapeError, match="`n \\* n` does not fit in int64"):
        kernel(ONES, np.empty((0, 2**32 - 2**10), "float32"))


def test_a_size_that_is_read_from_data_cannot_make_an_index_wrap():
    x, count = vector(), te.placeholder((), "int64")
    (n,) = te.compute((count[()],), lambda i: i).shape
    kernel = build(te.compute((1,), lambda i: x[n * n]), x, count)
    with pytest.raises(tedsl.ShapeError, match="does not fit in int64"):
        kernel(ONES, 2**32 - 2**10)


def test_static_indices_that_would_wrap_are_refused_by_the_build():
    k = te.reduce_axis((2**40, 2**40 + 2))
    with pytest.raises(tedsl.ShapeError, match="does not fit in int64"):
        build(te.compute((), lambda: te.sum(k * 2**30 // 2**30, axis=k)))


def test_products_that_fit_and_products_of_data_are_not_refused():
    data, n = np.array([2**31 - 1, -(2**31)], "int32"), te.var("n")
    x = te.placeholder((2,), "int32")
    outputs = te.compute((2,), lambda i: (n * n + i, x[i] * n * n // n))
    size = 3_000_000_000
    wrapped = data.astype("int64") * size * size // size
    check(list(outputs), {x: data, n: size}, [size * size + np.arange(2), wrapped])


def test_fused_loops_too_many_to_count_are_an_error():
    x, n = vector(), te.var("n")
    j, k = te.reduce_axis((0, n)), te.reduce_axis((0, n))
    y = te.compute((), lambda: te.sum(x[x[0] + j + k], axis=[j, k]))
    s = te.create_schedule(y)
    s[y].fuse(j, k)
    with pytest.raises(tedsl.ShapeError, match="does not fit in int64"):
        build(y, x, n, s=s)(ONES, 2**32)

    s = te.create_schedule(z := x + 1)
    s[z].split(s[z].split(z.op.axis[0], 2**31)[0], 2**31)
    with pytest.raises(tedsl.ScheduleError, match="too many iterations"):
        s[z].fuse(*s[z].loops)


@pytest.mark.parametrize("steps", ["none", "split", "rfactor"])
@pytest.mark.parametrize("bounds", [(-(2**62) - 5, 2**62 + 5), (0, 2**63 - 1)])
def test_a_range_from_data_too_wide_to_count_is_not_taken_as_empty(steps, bounds):
    x, ends = vector(), te.placeholder((2,), "int64")
    k = te.reduce_axis((ends[0], ends[1]))
    y = te.compute((), lambda: te.sum(x[k], axis=k))
    s = te.create_schedule(y)
    if steps != "none":
        inner = s[y].split(k, 8)[1]
    if steps == "rfactor":
        s.rfactor(y, inner)
    kernel = build(y, x, ends, s=s)
    assert kernel(ONES, np.array([1, 4])) == 3
    assert kernel(ONES, np.array(bounds[::-1])) == 0
    with pytest.raises(tedsl.BoundsError, match="k would run from"):
        kernel(ONES, np.array(bounds))


@pytest.mark.parametrize("inlined", [False, True])
def test_an_axis_that_starts_from_data_is_checked_where_its_multiples_wrap(inlined):
    x, ends = vector(), te.placeholder((2,), "int64")
    k = te.reduce_axis((te.maximum(ends[0], 0), ends[1]))
    total = te.compute((), lambda: te.sum(x[4 * k], axis=k))
    s = te.create_schedule(y := total + 1)
    if inlined:
        s[total].compute_inline()
    start = 2**62 - 2**40
    with pytest.raises(tedsl.BoundsError, match="out of bounds"):
        build(y, x, ends, s=s)(ONES, np.array([start, start + 1]))


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    "condition",
    [
        lambda i, n: i <= -(2**63) + 1,
        lambda i, n: i // 2 < -(2**63),
        lambda i, n: n - i > 2**63 - 6,
        lambda i, n: i - n < 2**63 - 1,
    ],
)
def test_a_comparison_with_an_end_of_int64_survives_splitting_into_tiles(condition, symbolic):
    x, data = vector() if symbolic else te.placeholder((21,), "int32"), np.int32(range(1, 22))
    y = te.compute(x.shape, lambda i: te.if_then_else(condition(i, x.shape[0]), x[i], -x[i]))
    s = te.create_schedule(y)
    s[y].vectorize(s[y].split(y.op.axis[0], 4)[1])
    expected = [x if condition(i, 21) else -x for i, x in enumerate(data.tolist())]
    assert build(y, x, s=s)(data).tolist() == expected


def test_an_empty_loop_may_lie_in_one_of_unknown_length():
    x, ends = vector(), te.placeholder((3,), "int64")

    def row(i):
        k, none = te.reduce_axis((ends[i] % x.shape[0], x.shape[0])), te.reduce_axis((0, 0))
        every = te.reduce_axis((0, x.shape[0]))

        def step(state):
            nothing = te.fold(
                0, lambda s: te.fold(s, lambda t: t + x[every], axis=every), axis=none
            )
            return state + te.if_then_else(x[k] > 0, x[k] + nothing, 0)

        return te.fold(0, step, axis=k)

    y = te.compute((3,), row)
    assert build(y, x, ends)(np.int32([1, 2, 3, 4]), np.array([0, 2, 7])).tolist() == [10, 7, 4]


@pytest.mark.parametrize(
    "formula",
    [
        lambda i: (i + (2**63 - 6)) % 21,
        lambda i: (i + (2**63 - 6)) // 2,
        lambda i: (i + (2**63 - 6) < i).astype("int64"),
    ],
)
def test_an_index_that_wraps_within_a_vector_does_so_as_in_numpy(formula):
    y = te.compute((21,), formula)
    s = te.create_schedule(y)
    s[y].vectorize(s[y].split(y.op.axis[0], 4)[1])
    assert build(y, s=s)().tolist() == formula(np.arange(21)).tolist()


@pytest.mark.parametrize(
    "bounds",
    [
        lambda i, far: (far + i, far + i + 3),
        lambda i, far: (far - 2, far + i),
        lambda i, far: (far + i % 11, far + 10),
    ],
)
def test_each_lane_keeps_its_own_range_at_the_end_of_int64(bounds):
    x, far = te.placeholder((1,), "int64"), np.array([2**63 - 11])

    def row(i):
        k = te.reduce_axis(bounds(i, x[0]))
        return te.fold(0, lambda count: count + 1, axis=k)

    s = te.create_schedule(y := te.compute((21,), row))
    s[y].vectorize(s[y].split(y.op.axis[0], 8)[1])
    expected = [len(range(*(end.item() for end in bounds(i, far)))) for i in range(21)]
    assert build(y, x, s=s)(far).tolist() == expected
