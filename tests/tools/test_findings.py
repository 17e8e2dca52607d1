"""What `explain` finds in first drafts. Each finding goes once its suggestion is taken."""

import numpy as np
import pytest
import sympy

import schedules
import tedsl
import topi
from tedsl import te

AVX2, AVX512 = "llvm -mtriple=x86_64 -mcpu=x86-64-v3", "llvm -mtriple=x86_64 -mcpu=x86-64-v4"


def found(s, args, kind, target=AVX512):
    findings = tedsl.explain(s, args, target, threads=1).findings
    return " ".join(f"{x.stage}: {x.cost}; {x.suggestion}" for x in findings if x.kind == kind)


def in_vectors(outputs, lanes=16):
    """The lanes lie on the last axis of each stage, inside its reduction."""
    s = te.create_schedule(outputs)
    for stage in s.stages:
        inner = stage.split(stage.op.axis[-1], lanes)[1]
        stage.reorder(*stage.op.reduce_axis, inner)
        stage.vectorize(inner)
    return s


def test_a_table_that_no_loop_walks_through_is_no_gather():
    x, table = te.placeholder((64, 512), "uint8"), te.placeholder((256,), "uint8")
    half = te.compute(x.shape, lambda i, j: x[i, j] >> 1, name="half")
    y = te.compute(x.shape, lambda i, j: table[half[i, j]], name="y")
    s = in_vectors(y)
    s[half].compute_at(s[y], y.op.axis[0])
    assert not found(s, [x, table, y], "gather")


def test_a_short_last_axis_leaves_lanes_idle():
    at, j = te.placeholder((512, 3), name="at"), te.reduce_axis((0, 512), name="j")
    pull = te.compute(at.shape, lambda i, c: te.sum(te.tanh(at[j, c] - at[i, c]), axis=j), "pull")
    s, (i, c) = te.create_schedule(pull), pull.op.axis
    s[pull].reorder(j, c)
    s[pull].vectorize(c)
    text = found(s, [at, pull], "idle lanes")
    assert "3 of 16 lanes of float32" in text and "unroll c and give the lanes to i" in text

    s = te.create_schedule(pull)
    outer, lanes = s[pull].split(i, 16)
    s[pull].reorder(outer, j, c, lanes)
    s[pull].unroll(c)
    s[pull].vectorize(lanes)
    assert not found(s, [at, pull], "idle lanes")


def test_lanes_are_counted_in_the_dtype_that_they_are_narrowed_to():
    x = te.placeholder((4096,), "uint8", name="x")
    y = te.compute(x.shape, lambda i: (x[i].astype("int64") * 3 >> 2).astype("uint8"), "y")
    assert "8 of 32 lanes of uint16 busy; split by 32" in found(
        in_vectors(y, 8), [x, y], "idle lanes"
    )
    assert tedsl.explain(in_vectors(y, 32), [x, y], AVX512, threads=1).findings == []


@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_int64_arithmetic_on_narrow_data_is_too_wide(dtype):
    x, k = te.placeholder((64, 256), "int32", name="x"), te.reduce_axis((0, 64), name="k")
    y = te.compute((256,), lambda i: te.sum(x[k, i].astype(dtype) * x[k, i], axis=k), "y")
    text = found(in_vectors(y), [x, y], "wide lanes")
    assert ("in int64 on values of int32" in text) == bool(text) == (dtype == "int64")


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (
            lambda x, n, i: x[i] * n[i],
            'the int32 `n[i]` meets a float or `/`; write `n[i]`.astype("f',
        ),
        (lambda x, n, i: x[i] * np.float64(0.1), "`x[i]` is widened; use Python floats"),
        (lambda x, n, i: x[i] * te.constant(np.arange(512.0), "taps")[i], "the constant taps is"),
        (lambda x, n, i: x[i] * n[i].astype("float32") * 0.1, None),
    ],
)
def test_accidental_float64_is_traced_to_its_cause(formula, cause):
    x, n = te.placeholder((512,), name="x"), te.placeholder((512,), "int32", name="n")
    y = te.compute(x.shape, lambda i: formula(x, n, i).astype("float32"), "y")
    text = found(in_vectors(y), [x, n, y], "float64")
    assert cause in text if cause else not text


def test_float64_inputs_are_no_accident():
    x = te.placeholder((512,), "float64")
    assert not found(in_vectors(y := x * x), [x, y], "float64")


def test_dividing_an_index_by_a_size_ends_with_a_split_by_it():
    x = te.placeholder((n := te.var("n"), m := te.var("m")), name="x")
    y = te.compute((n * m,), lambda f: x[f % n, f // n] + 1, "y")
    s = te.create_schedule(y)
    assert "divides an index by `n` in its inner loop; split" in found(s, [x, y], "division")
    s[y].split(y.op.axis[0], n)
    assert not found(s, [x, y], "division")


@pytest.mark.parametrize(
    ("dtype", "formula", "text"),
    [
        ("float32", lambda x, by, other: x / by, "multiply by 1 / `by[i]`"),
        ("float32", lambda x, by, other: x * (1 / by), ""),
        ("float32", lambda x, by, other: x / other / 4, ""),
        ("int32", lambda x, by, other: x // other, "one at a time"),
        ("int32", lambda x, by, other: x // 7, ""),
    ],
)
def test_only_divisions_that_can_be_avoided_are_named(dtype, formula, text):
    x, by = te.placeholder((8, 512), dtype, name="x"), te.placeholder((8,), dtype, name="by")
    y = te.compute(x.shape, lambda i, j: formula(x[i, j], by[i], x[7 - i, j]), "y")
    said = found(in_vectors(y), [x, by, y], "division")
    assert text in said and bool(said) == bool(text)


def test_results_that_each_pass_over_memory_can_share_a_loop():
    g = te.placeholder((1 << 22,), name="g")
    mean = te.compute(g.shape, lambda i: 0.1 * g[i], name="mean")
    square = te.compute(g.shape, lambda i: g[i] * g[i], name="square")
    s = in_vectors([mean, square])
    text = found(s, [g, mean, square], "passes")
    assert "each make a pass of their own over g, whose 16 MiB" in text
    assert "s[mean].compute_with(s[square], i_outer)" in text
    s[mean].compute_with(s[square], s[square].loops[0])
    assert not found(s, [g, mean, square], "passes")


def test_a_second_pass_that_needs_the_first_ones_result_is_not_named():
    x = te.placeholder((1 << 22,), name="x")
    y = x - topi.max(x)
    assert not found(te.create_schedule(y), [x, y], "passes")


def test_an_operand_that_is_swept_again_and_again_wants_blocks():
    a, b = (te.placeholder((1024, 1024), name=name) for name in "ab")
    k = te.reduce_axis((0, 1024), name="k")
    c = te.compute(a.shape, lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "c")
    s = in_vectors(c, 64)
    text = found(s, [a, b, c], "passes")
    assert "1,024 iterations of i makes a pass over 4 MiB of b" in text
    assert "split j_outer with nparts=16, and move that outside i" in text
    s[c].reorder(s[c].split(s[c].loops[1], nparts=16)[0], c.op.axis[0])
    assert "over 4 MiB of b" not in found(s, [a, b, c], "passes")


def test_a_walk_down_columns_waits_for_the_caches():
    x, k = te.placeholder((1024, 1024), name="x"), te.reduce_axis((0, 1024), name="k")
    y = te.compute((1024,), lambda j: te.sum(x[k, j], axis=k), "y")
    s = in_vectors(y)
    assert "each iteration of k moves 1,024 elements on in x" in found(s, [x, y], "stride")
    s[y].reorder(k, s[y].loops[0])
    assert not found(s, [x, y], "stride")


def test_the_sum_inside_a_recurrence_can_have_the_lanes():
    a = te.placeholder((300, 300), name="a")

    def element(x, i):
        k = te.reduce_axis((0, i), name="k")
        return a[i, i] - te.sum(a[i, k] * x[k], axis=k)

    s = te.create_schedule(x := te.recurrence((300,), "float32", element, name="x"))
    assert "split k by 16" in found(s, [a, x], "scalar")
    s[x].vectorize(x.op.reduce_axis[0], 16)
    assert not found(s, [a, x], "scalar")


@pytest.mark.parametrize("as_where", [False, True])
def test_masked_terms_cost_time_until_the_reducer_knows_the_mask(as_where):
    a, k = te.placeholder((256, 256), name="a"), te.reduce_axis((0, 256), name="k")

    def element(i, j):
        if as_where:
            return te.sum(a[i, k] * a[k, j], axis=k, where=k <= i)
        return te.sum(te.if_then_else(k <= i, a[i, k], 0) * a[k, j], axis=k)

    text = found(in_vectors(y := te.compute(a.shape, element, "y")), [a, y], "masked")
    assert ("only 50% of its terms pass the test `k <= i`" in text) == bool(text) != as_where


def test_a_stage_that_is_read_under_a_mask_computes_too_much():
    q, d = te.placeholder((64, 256), name="q"), te.reduce_axis((0, 64), name="d")

    def causal(masks_itself):
        def score(i, j):
            total = te.sum(q[d, i] * q[d, j], axis=d)
            return te.if_then_else(j <= i, total, 0) if masks_itself else total

        scores = te.compute((256, 256), score, "scores")
        y = te.compute((256, 256), lambda i, j: te.if_then_else(j <= i, scores[i, j], -1), "y")
        return found(te.create_schedule(y), [q, y], "masked")

    assert "scores: y reads only 50% of what it computes, where `j <= i`" in causal(False)
    assert not causal(True)


def test_the_parts_of_a_join_are_no_masked_work():
    x = te.placeholder((64, 64), name="x")
    y = topi.concatenate([topi.exp(x), topi.tanh(x), x * x], 1)
    assert not found(te.create_schedule(y), [x, y], "masked")


def test_small_faults_of_many_stages_add_up():
    x = y = te.placeholder((64, 64), name="x")
    for _ in range(21):
        y = te.compute(x.shape, lambda i, j, y=y: y[i, j] * y[63 - i, j])
    assert "(and likewise in 20 other stages)" in found(te.create_schedule(y), [x, y], "scalar")


@pytest.mark.parametrize("target", [AVX2, AVX512])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (topi.matmul, [(100, 300), (300, 200)]),
        (topi.nn.dense, [(2, 512), (1000, 512)]),
        (topi.nn.conv2d, [(1, 8, 7, 7), (16, 8, 3, 3)]),
        (lambda x: topi.sum(x, 1), [(999, 5)]),
        (topi.transpose, [(300, 3)]),
    ],
)
def test_no_tile_of_a_default_schedule_is_faulted(function, shapes, target):
    inputs = [te.placeholder(shape) for shape in shapes]
    y = function(*inputs)
    kinds = {
        x.kind for x in tedsl.explain(schedules.auto(y, target), [*inputs, y], target).findings
    }
    assert not kinds & {"scalar", "gather", "idle lanes", "spill", "latency", "stride"}


def test_flops_and_bytes_are_formulas_of_the_sizes():
    sizes = [te.var(name) for name in "mnp"]
    a, b = te.placeholder(sizes[::2]), te.placeholder(sizes[:0:-1], "float64")
    m, n, p = map(te.to_sympy, sizes)
    c = topi.matmul(a, b)
    for s in te.create_schedule(c), schedules.auto(c):
        report = tedsl.explain(s, [a, b, c])
        assert (report.flops, report.bytes) == (2 * m * n * p, 4 * m * p + 8 * p * n + 8 * m * n)
    assert "2*m*n*p FLOPs" in str(report)


def test_the_flops_of_triangles_and_of_ragged_rows():
    x, starts = te.placeholder((n := te.var("n"),)), te.placeholder((n + 1,), "int32")

    def sums(first, last):
        def element(i):
            k = te.reduce_axis((first(i), last(i)), name="k")
            return te.sum(x[k], axis=k)

        y = te.compute(x.shape, element)
        return tedsl.explain(te.create_schedule(y), [x, starts, y]).flops

    size = te.to_sympy(n)
    assert sums(lambda i: 0, lambda i: i + 1) == sympy.expand(size * (size + 1) / 2)
    assert sums(lambda i: te.maximum(i - 2, 0), lambda i: i).subs(size, 10).doit() == 17
    assert str(sums(lambda i: starts[i], lambda i: starts[i + 1])) == "k_length*n"
