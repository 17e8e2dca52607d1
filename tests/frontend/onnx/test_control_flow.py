"""If, Loop, Scan and sequences."""

import numpy as np
import pytest

from tedsl import graph
from tedsl.errors import BoundsError
from tests.frontend.onnx.helpers import assert_matches_onnx_runtime, model, normal, operators

GROWING = """(float[n] x, int64 trips) => (float[?] y, float[?, n] steps) {
    y, steps = Loop(trips, yes, x) <body = f (int64 i, bool go, old) => (more, next, row) {
        next = Concat<axis = 0>(old, x)
        size = Size(next)
        more = Less(size, limit)
        real = Cast<to = 1>(i)
        row = Mul(x, real)
    }>
}"""


def test_a_loop_carries_a_tensor_that_grows_until_either_limit():
    runs = [{"x": normal(n), "trips": np.array(trips)} for n, trips in [(2, 3), (4, 100)]]
    assert_matches_onnx_runtime(model(GROWING, yes=True, limit=20), *runs)


def test_a_loop_of_no_steps_gives_its_inputs_and_an_empty_stack():
    y, steps = graph.build(graph.from_onnx(model(GROWING, yes=True, limit=20)))(
        normal(3), np.array(0)
    )
    assert (y.tolist(), steps.shape) == (normal(3).tolist(), (0, 3))


def test_a_module_with_a_loop_prints_and_parses():
    mod = graph.from_onnx(model(GROWING, yes=True, limit=20))
    assert graph.parse(str(mod)) == mod


def test_branches_may_give_different_sizes():
    text = """(bool c, float[3] x) => (float[?] y) {
        y = If(c) <then_branch = a () => (p) { p = Concat<axis = 0>(x, x) },
                   else_branch = b () => (q) { q = Neg(x) }>
    }"""
    assert_matches_onnx_runtime(
        model(text), *({"c": np.array(c), "x": normal(3)} for c in (True, False))
    )


def test_a_branch_on_a_known_shape_is_chosen_at_import():
    text = """(float[n, 1] x) => (y) {
        last = Shape<start = 1>(x)
        is_one = Equal(last, one)
        y = If(is_one) <then_branch = a () => (p) { p = Squeeze(x, one) },
                        else_branch = b () => (q) { q = Identity(x) }>
    }"""
    assert operators(graph.from_onnx(model(text, one=[1]))) == ["squeeze"]


def test_a_scan_follows_its_axes_and_directions():
    text = """(float[2] start, float[2, t] x) => (float[2] total, float[2, t] sums) {
        total, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[2] a, float[2] b) => (float[2] c, float[2] d) {
                c = Add(a, b)
                d = Neg(c)
            }>
    }"""
    assert_matches_onnx_runtime(model(text), {"start": normal(2), "x": normal(2, 5)})


def test_a_sequence_of_known_length_costs_nothing():
    text = """(float[2, 3] x) => (y) {
        parts = SplitToSequence<keepdims = 0>(x)
        more = SequenceInsert(parts, row, zero)
        fewer = SequenceErase(more)
        y = ConcatFromSequence<axis = 1, new_axis = 1>(fewer)
    }"""
    source = model(text, row=normal(3), zero=0)
    assert operators(graph.from_onnx(source)) == ["take", "stack"]
    assert_matches_onnx_runtime(source, {"x": normal(2, 3)})


def test_a_sequence_is_edited_at_positions_known_only_at_run_time():
    text = """(float[2, n] x, int64 at) => (one, count, joined, seq(float[2, ?]) rest) {
        parts = SplitToSequence<axis = 1>(x, two)
        one = SequenceAt(parts, at)
        more = SequenceInsert(parts, x, at)
        count = SequenceLength(more)
        joined = ConcatFromSequence<axis = -1>(more)
        rest = SequenceErase(parts, at)
    }"""
    source = model(text, two=2)
    assert_matches_onnx_runtime(
        source, *({"x": normal(2, 7), "at": np.array(at)} for at in (1, -1))
    )
    with pytest.raises(BoundsError, match="out of range"):
        graph.build(graph.from_onnx(source))(normal(2, 7), np.array(2**32))


def test_a_loop_fills_a_sequence_that_starts_empty():
    text = """(float[n, 3] x) => (float[3, n] y) {
        empty = SequenceEmpty()
        size = Shape<end = 1>(x)
        rows = Loop(size, , empty) <body = step (int64 i, bool go, seq(float) old) => (on, new) {
            on = Identity(go)
            row = Gather(x, i)
            new = SequenceInsert(old, row)
        }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
    }"""
    np.testing.assert_array_equal(
        graph.build(graph.from_onnx(model(text)))(normal(5, 3)), normal(5, 3).T
    )


def test_branches_may_differ_in_rank_until_a_reshape():
    source = model(
        """(float[n, m] x) => (y) {
            shape = Shape<start = 1>(x)
            single = Equal(shape, one)
            t = If(single) <then_branch = a () => (p) { p = Squeeze(x, one) },
                            else_branch = b () => (q) { q = Identity(x) }>
            u = Neg(t)
            y = Reshape(u, flat)
        }""",
        one=[1],
        flat=[-1],
    )
    assert_matches_onnx_runtime(source, {"x": normal(3, 1)}, {"x": normal(2, 4)})
