"""Large and odd input: work grows about linearly, limits refuse at once, and names stay text."""

import cProfile
from functools import reduce

import numpy as np
import pytest

import tedsl
import topi
from tedsl import lowering, te
from tests.lang.running import check, integers, like


def calls_to_lower(make, size):
    with cProfile.Profile() as profile:
        lowering.finalize(tedsl.lower(*make(size)))
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("kind", ["unroll", "vectorize"])
def test_an_unroll_or_a_vector_of_a_million_is_refused(kind):
    x = te.placeholder((10**6,))
    y = (middle := x + 1) * 2
    s = te.create_schedule(y)
    with pytest.raises(tedsl.ScheduleError, match="1000000 iterations, and the limit"):
        getattr(s[y], kind)(y.op.axis[0])
    # A later compute_at could still shorten this loop, so only lowering can refuse it.
    getattr(s[middle], kind)(middle.op.axis[0])
    with pytest.raises(tedsl.ScheduleError, match="1000000 iterations, and the limit"):
        tedsl.lower(s, [x, y])


def test_nested_unrolls_of_a_million_are_refused():
    y = te.compute((100, 100, 100), lambda i, j, k: i + j + k)
    s = te.create_schedule(y)
    for axis in y.op.axis:
        s[y].unroll(axis)
    with pytest.raises(tedsl.ScheduleError, match="1000000 copies"):
        tedsl.build(s, [y])


@pytest.mark.parametrize("name", ["a b", 'q"\\\n', "é中", "malloc", "", "{0} %s", "for", "s", "\0"])
def test_any_name_may_be_given_to_everything_at_once(name):
    data = integers(3, 5)
    x, k = te.placeholder((te.var(name), 5), "int32", name), te.reduce_axis((0, 5), name)
    middle = te.compute(x.shape, lambda i, j: x[i, j] + 1, name=name)
    y = te.compute(x.shape[:1], lambda i: te.sum(middle[i, k], axis=k), name=name)
    s = te.create_schedule(y)
    s[middle].compute_at(s[y], s[y].split(k, 2)[0])
    for source in (str(tedsl.lower(s, [x, y], name=name)), s.as_python()):
        compile(source, "<printed>", "exec")
    np.testing.assert_array_equal(tedsl.build(s, [x, y], name=name)(data), (data + 1).sum(1))


def test_a_chain_of_inlined_stencils_does_not_grow_exponentially():
    data = integers(50)
    stages, expected = [like(data)], data
    for _ in range(30):
        x, expected = stages[-1], expected[:-1] + expected[1:]
        stages.append(te.compute((x.shape[0] - 1,), lambda i, x=x: x[i] + x[i + 1]))
    s = te.create_schedule(stages[-1])
    for stage in stages[1:-1]:
        s[stage].compute_inline()
    check(stages[-1], {stages[0]: data}, expected, s)


def test_sibling_selects_that_would_repeat_exponentially_are_refused():
    x = te.placeholder((te.var("n"),), "int32")

    def nested(depth, choose, value, i):
        for n in range(depth):
            value = choose(i % (n + 2) == 0, value, 1) + choose(i % (n + 50) == 1, value, 2)
        return value

    data, y = integers(60), te.compute(x.shape, lambda i: nested(6, te.if_then_else, x[i], i))
    check(y, {x: data}, nested(6, np.where, data, np.arange(60)))
    y = te.compute(x.shape, lambda i: nested(20, te.if_then_else, x[i], i))
    with pytest.raises(tedsl.ScheduleError, match="make a shared value a tensor of its own"):
        tedsl.build(te.create_schedule(y), [x, y])


def test_a_prefetch_through_data_does_not_fetch_the_whole_table_in_each_iteration():
    table, rows = te.placeholder((te.var("m"), 16)), te.placeholder((100,), "int32")
    y = te.compute((100, 16), lambda i, j: table[rows[i], j])
    s = te.create_schedule(y)
    s[y].prefetch(table, y.op.axis[0], 4)
    assert "prefetch" not in str(tedsl.lower(s, [table, rows, y]))


def test_wide_vectors_count_towards_the_limit_on_unrolling():
    y = te.compute((1024, 256), lambda i, j: i + j)
    s = te.create_schedule(y)
    s[y].unroll(y.op.axis[0])
    s[y].vectorize(y.op.axis[1])
    with pytest.raises(tedsl.ScheduleError, match="32768 copies"):
        tedsl.build(s, [y])


@pytest.mark.parametrize(
    "again",
    [
        lambda index, n: te.minimum(index, n + 1) + te.maximum(index, 2) // 3,
        lambda index, n: te.if_then_else(index % 2 == 0, index // 2, te.minimum(index + 1, n)),
    ],
)
def test_an_index_that_shares_its_parts_does_not_take_exponential_work(again):
    def make(depth):
        x = te.placeholder((n := te.var("n"),))
        y = te.compute((n,), lambda i: x[reduce(lambda v, _: again(v, n), range(depth), i) % n])
        return te.create_schedule(y), [x, y]

    assert calls_to_lower(make, 12) < 10 * calls_to_lower(make, 6)


def test_a_guard_that_shares_its_parts_is_taken_apart_once():
    def guard(i):
        return reduce(lambda test, n: (test & (i != n)) & (test & (i < 99)), range(9, 49), i > 0)

    x = like(data := integers(12))
    y = te.compute((12,), lambda i: te.if_then_else(guard(i), x[i], 0))
    s = te.create_schedule(y)
    s[y].vectorize(s[y].split(y.op.axis[0], 4)[1])
    check(y, {x: data}, data * ((np.arange(12) > 0) & (np.arange(12) < 9)), s)


def test_only_full_tiles_are_written_out_by_a_long_unrolled_loop():
    x = te.placeholder((te.var("n"), 8), "int32")
    y = te.compute(x.shape, lambda i, j: x[i, j] * 3)
    s = te.create_schedule(y)
    s[y].unroll(y.op.axis[0], 32)
    s[y].vectorize(y.op.axis[1])
    assert str(tedsl.lower(s, [x, y])).count("unrolled(32)") == 1
    check(y, {x: (data := integers(75, 8))}, data * 3, s)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("function", [topi.cumsum, topi.flip])
def test_an_empty_array_with_an_endless_axis_returns_at_once(function, axis):
    run = tedsl.jit(lambda x: function(x, axis), dynamic=True)
    for shape in (2**40, 0), (0, 2**40):
        assert run(np.empty(shape, "float32")).shape == shape


def test_the_truth_of_a_deep_expression_is_refused_briefly():
    x = te.placeholder((1,))[0]
    with pytest.raises(tedsl.DTypeError, match=r"^.{0,1000}$"):
        bool(reduce(lambda y, _: y * y + x, range(20), x) > 0)


def test_a_clamped_narrow_index_needs_no_check():
    x, at = like(data := integers(10)), like(places := np.int32([-5, 3, 99]))
    y = te.compute((3,), lambda i: x[te.clamp(at[i], 0, 9)])
    assert "BoundsError" not in str(tedsl.lower(te.create_schedule(y), [x, at, y]))
    check(y, {x: data, at: places}, data[[0, 3, 9]])
