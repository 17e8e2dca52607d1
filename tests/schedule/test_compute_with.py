"""Stages that share loops: what they compute, and which dependences between them forbid it."""

import numpy as np
import pytest

import tedsl
from tedsl import ScheduleError, te
from tedsl.ir import Allocate, For, find
from tests.lang.running import check, integers, like

DATA = integers(6, 20)
X = like(DATA)
DOUBLED = te.compute(X.shape, lambda i, j: X[i, j] * 2, name="doubled")
K = te.reduce_axis((0, 20), "k")


def loop_names(s, args):
    return [loop.var.name for loop in find(For, tedsl.lower(s, args).body)]


@pytest.mark.parametrize("lengths", [(0, 5), (5, 0), (37, 20), (3, 40)])
def test_stages_of_different_extents_share_one_vector_loop(lengths):
    x, y = (te.placeholder((te.var(size),), "int32", name=size.upper()) for size in "nm")
    a = te.compute(x.shape, lambda i: x[i] + 1, name="a")
    b = te.compute(y.shape, lambda j: y[j] * 2, name="b")
    s = te.create_schedule([a, b])
    s[b].compute_with(s[a], a.op.axis[0])
    s[b].vectorize(b.op.axis[0])
    assert not any(name.startswith("j") for name in loop_names(s, [x, y, a, b]))
    one, other = map(integers, lengths)
    check([a, b], {x: one, y: other}, [one + 1, other * 2], s)


def test_two_reductions_make_one_pass_over_a_producer_that_they_share():
    total = te.compute((6,), lambda i: te.sum(DOUBLED[i, K], axis=K), name="total")
    top = te.compute((6,), lambda i: te.max(DOUBLED[i, K], axis=K) + 1, name="top")
    s = te.create_schedule([total, top])
    outer, inner = s[total].vectorize(K, 8)
    s[top].split(K, 8)
    s[top].compute_with(s[total], inner)
    s[DOUBLED].compute_at(s[total], outer)
    scratch = find(Allocate, tedsl.lower(s, [X, total, top]).body)
    assert all(np.prod([size.value for size in each.shape]) <= 8 for each in scratch)
    check([total, top], {X: DATA}, [(DATA * 2).sum(1, "int32"), DATA.max(1) * 2 + 1], s)


def test_a_reduction_may_finish_with_the_result_of_another_in_the_same_loop():
    top = te.compute((6,), lambda i: te.max(X[i, K], axis=K), name="top")
    out = te.compute((6,), lambda i: te.sum(X[i, K], axis=K) - top[i], name="out")
    s = te.create_schedule(out)
    s[top].compute_with(s[out], K)
    assert loop_names(s, [X, out]) == ["k", "i"]
    check(out, {X: DATA}, DATA.sum(1, "int32") - DATA.max(1), s)


def test_a_reader_may_share_the_loops_in_which_it_looks_back():
    out = te.compute(X.shape, lambda i, j: DOUBLED[te.maximum(i - 1, 0), 19 - j], name="out")
    s = te.create_schedule(out)
    row, column = out.op.axis
    with pytest.raises(
        ScheduleError, match=r"i=0, j=0, out reads doubled\[0, 19\], which .* later"
    ):
        s[DOUBLED].compute_with(s[out], column)
    s[DOUBLED].compute_with(s[out], row)
    with pytest.raises(ScheduleError, match="doubled writes in another iteration of the loop i"):
        s[out].parallel(row)
    check(out, {X: DATA}, DATA[[0, 0, 1, 2, 3, 4], ::-1] * 2, s)


def test_a_term_cannot_read_a_reduction_that_is_still_running():
    top = te.compute((6,), lambda i: te.max(X[i, K], axis=K), name="top")
    out = te.compute((6,), lambda i: te.sum(X[i, K] - top[i], axis=K), name="out")
    s = te.create_schedule(out)
    with pytest.raises(ScheduleError, match=r"out reads top\[0\], which top writes only later"):
        s[out].compute_with(s[top], K)


def test_a_stage_in_between_is_named_unless_it_is_inlined():
    between = te.compute(X.shape, lambda i, j: DOUBLED[i, j] + 1, name="between")
    out = te.compute(X.shape, lambda i, j: between[i, j] * 3, name="out")
    s = te.create_schedule(out)
    with pytest.raises(ScheduleError, match="between needs one of them to be complete"):
        s[out].compute_with(s[DOUBLED], DOUBLED.op.axis[1])
    s[between].compute_inline()
    s[out].compute_with(s[DOUBLED], DOUBLED.op.axis[1])
    with pytest.raises(ScheduleError, match="between needs one of them"):
        s[between].compute_root()
    check(out, {X: DATA}, (DATA * 2 + 1) * 3, s)


def test_a_reader_of_the_first_stage_waits_for_the_whole_group():
    reader = te.compute(X.shape, lambda i, j: DOUBLED[5 - i, j], name="reader")
    other = te.compute(X.shape, lambda i, j: X[i, j] + 1, name="other")
    s = te.create_schedule([reader, other])
    s[other].compute_with(s[DOUBLED], DOUBLED.op.axis[1])
    check([reader, other], {X: DATA}, [DATA[::-1] * 2, DATA + 1], s)


def test_a_group_moves_with_its_leader():
    other = te.compute(X.shape, lambda i, j: X[i, j] + 1, name="other")
    out = te.compute((5, 19), lambda i, j: DOUBLED[i + 1, j] - other[i, j + 1], name="out")
    s = te.create_schedule(out)
    s[other].compute_with(s[DOUBLED], DOUBLED.op.axis[1])
    s[DOUBLED].compute_at(s[out], out.op.axis[0])
    assert loop_names(s, [X, out]) == ["j", "j", "i"]
    check(out, {X: DATA}, DATA[1:, :-1] * 2 - DATA[:-1, 1:] - 1, s)


def test_a_follower_cannot_take_the_lead_for_more_loops_than_the_other_has():
    sums = te.compute((6,), lambda i: te.sum(X[i, K], axis=K), name="sums")
    first = te.compute((6,), lambda i: X[i, 0], name="first")
    s = te.create_schedule([sums, first])
    s[sums].compute_with(s[first], first.op.axis[0])
    with pytest.raises(ScheduleError, match="2 loops are shared, but first has 1"):
        s[first].compute_with(s[sums], K)
