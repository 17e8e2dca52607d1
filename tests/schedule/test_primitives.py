"""What each primitive does to the loops, what it refuses, and how steps are recorded."""

import json
import platform

import numpy as np
import pytest

import tedsl
from tedsl import ScheduleError, te
from tedsl.ir import Allocate, For, LoopKind, Prefetch, find
from tedsl.schedule import record
from tests.lang.running import check, integers, like

DATA = integers(6, 10)
X = like(DATA)
DOUBLED = te.compute(X.shape, lambda i, j: X[i, j] * 2, name="doubled")
K = te.reduce_axis((0, 10), "k")
ROWS = te.compute((6,), lambda i: te.sum(DOUBLED[i, K], axis=K), name="rows")
OUT = te.compute(X.shape, lambda i, j: DOUBLED[i, j] - ROWS[i], name="out")
ROW, COLUMN = OUT.op.axis


@pytest.fixture
def s():
    """A schedule whose answer is checked once the test has had its way with it."""
    schedule = te.create_schedule(OUT.op)
    yield schedule
    check(OUT, {X: DATA}, DATA * 2 - (DATA * 2).sum(1, "int32", keepdims=True), schedule)


def lowered(s, kind):
    return find(kind, tedsl.lower(s, [X, OUT]).body)


def scratch(s):
    return {a.buffer.name: [size.value for size in a.shape] for a in lowered(s, Allocate)}


def extents(axes):
    return [axis.extent for axis in axes]


def test_split_takes_a_factor_or_a_number_of_parts(s):
    assert extents(s[OUT].split(COLUMN, factor=4)) == [3, 4]
    assert extents(s[OUT].split(ROW, nparts=2)) == [2, 3]


def test_tile_fuse_and_reorder_arrange_the_loops(s):
    io, jo, ii, ji = s[OUT].tile(ROW, COLUMN, 2, 4)
    s[OUT].reorder(ji, ii)
    s[OUT].fuse(io, jo)
    s[OUT].fuse()
    assert extents(s[OUT].loops) == [1, 9, 4, 2]


def test_loops_take_their_kinds(s):
    s[OUT].parallel(ROW)
    s[OUT].vectorize(COLUMN)
    s[ROWS].unroll(K)
    kinds = [loop.kind for loop in lowered(s, For) if loop.kind is not LoopKind.SERIAL]
    assert kinds == [LoopKind.UNROLLED, LoopKind.VECTOR, LoopKind.PARALLEL]


def test_of_nested_vector_loops_the_innermost_wins(s):
    s[OUT].vectorize(ROW)
    s[OUT].vectorize(COLUMN)
    assert [loop.var.name for loop in lowered(s, For) if loop.kind is LoopKind.VECTOR] == ["j"]


def test_a_producer_with_two_readers_goes_around_both(s):
    s[ROWS].compute_at(s[OUT], ROW)
    s[DOUBLED].compute_at(s[OUT], ROW)
    assert scratch(s) == {"doubled": [1, 10], "rows": [1]}
    s[DOUBLED].compute_root()
    assert scratch(s)["doubled"] == [6, 10]


def test_inlining_stores_nothing(s):
    s[DOUBLED].compute_inline()
    s[ROWS].compute_inline()
    assert scratch(s) == {}


def test_storage_is_reordered_and_aligned(s):
    i, j = DOUBLED.op.axis
    s[DOUBLED].reorder_storage(j, i)
    s[DOUBLED].storage_align(j, 8, 1)
    assert scratch(s)["doubled"] == [10, 9]


def test_prefetch_asks_for_a_later_iterations_elements(s):
    s[OUT].prefetch(DOUBLED, ROW, 2)
    assert list(map(str, lowered(s, Prefetch))) == ["prefetch(doubled[i + 2, 0])"]


def test_caches_add_stages_and_a_copy_goes_its_own_way(s):
    twin = s.copy()
    s.cache_read(X, "global", [DOUBLED])
    s.cache_write(ROWS, "local")
    names = ["x.global", "doubled", "rows.local", "rows", "out"]
    assert [stage.name for stage in s.stages] == names
    assert len(twin.stages) == 3 and twin.as_python() == "s = te.create_schedule(out)"


def test_steps_rebuild_the_schedule_as_python_and_as_data(s):
    partial = s.rfactor(ROWS, s[ROWS].split(K, 4)[1], 1)
    s[partial].vectorize(partial.op.axis[1])
    s[ROWS].unroll(*s[ROWS].op.reduce_axis)
    s[ROWS].compute_at(s[OUT], s[OUT].split(ROW, nparts=2)[0])
    exec(s.as_python(), scope := {"te": te, "out": OUT})
    replayed = record.replay(te.create_schedule(OUT), json.loads(json.dumps(record.to_data(s))))
    assert len({str(tedsl.lower(each, [X, OUT])) for each in (s, scope["s"], replayed)}) == 1


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s: s[OUT].split(ROW, 0), "factor must be a whole number"),
        (lambda s: s[OUT].split(ROW, 2, 2), "either factor or nparts"),
        (lambda s: s[OUT].tile(ROW, COLUMN, 2, -1), "factor must be a whole number"),
        (lambda s: s[OUT].reorder(ROW, ROW), "listed twice"),
        (lambda s: s[OUT].unroll(K), "k is not a loop of out\n  hint: its loops are: i, j"),
        (lambda s: s[OUT].compute_inline(), "out is an output"),
        (lambda s: s[ROWS].parallel(K), "also updates\n  hint: s.rfactor"),
        (lambda s: s[ROWS].skew(ROWS.op.axis[0], K), "k is a loop of the reduction"),
        (lambda s: s[DOUBLED].compute_at(s[OUT], ROW), "rows reads it outside that loop"),
        (lambda s: s[ROWS].compute_at(s[DOUBLED], DOUBLED.op.axis[0]), "does not read rows"),
        (lambda s: s.rfactor(OUT, ROW), "i is not a loop of a reduction"),
        (lambda s: s.cache_read(X, "local", [OUT]), "out does not read x"),
        (lambda s: s[X], "x is a placeholder"),
        (lambda s: s[X + 1], "not part of this schedule"),
        (lambda s: record.replay(s, [["copy", None]]), "is not a step"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(step, message):
    s = te.create_schedule(OUT)
    before = str(tedsl.lower(s, [X, OUT])), s.as_python()
    with pytest.raises(ScheduleError, match=message):
        step(s)
    assert (str(tedsl.lower(s, [X, OUT])), s.as_python()) == before


def test_a_later_step_cannot_undo_an_earlier_proof(s):
    s[ROWS].compute_at(s[OUT], ROW)
    s[DOUBLED].compute_at(s[OUT], ROW)
    with pytest.raises(ScheduleError, match="rows reads it outside that loop"):
        s[ROWS].compute_root()


def test_a_stage_cannot_be_computed_inside_itself(s):
    s[ROWS].compute_at(s[OUT], ROW)
    s[DOUBLED].compute_at(s[OUT], ROW)
    with pytest.raises(ScheduleError, match="rows does not read rows"):
        s[ROWS].compute_at(s[ROWS], K)


def running_total():
    def add(total, t, col):
        return X[t, col] + te.if_then_else(t > 0, total[t - 1, col], 0)

    return te.recurrence(X.shape, "int32", add, name="total")


def test_a_refusal_gives_two_iterations_their_element_and_a_way_out():
    s = te.create_schedule(total := running_total())
    with pytest.raises(ScheduleError) as refusal:
        s[total].parallel(total.op.axis[0])
    assert str(refusal.value) == (
        "cannot run total's loop t in parallel\n"
        "  because: iteration t=1 reads total[0, 0], which iteration t=0 writes\n"
        "  hint: loops that carry no dependence: col"
    )


def test_dependences_are_shown_with_the_free_loops():
    found = te.create_schedule(total := running_total()).dependences(total)
    assert found.examples == ("iteration t=1 reads total[0, 0], which iteration t=0 writes",)
    assert [axis.name for axis in found.free] == ["col"]


def test_a_skew_frees_the_wavefront_of_a_recurrence():
    def paths(p, i, j):
        return te.if_then_else((i == 0) | (j == 0), 1, p[i - 1, j] + p[i, j - 1])

    s = te.create_schedule(y := te.recurrence((9, 9), "int64", paths))
    with pytest.raises(ScheduleError, match="hint: skew the inner loop"):
        s[y].vectorize(y.op.axis[1])
    i, wave = s[y].skew(*y.op.axis)
    s[y].reorder(wave, i)
    s[y].vectorize(i)
    assert tedsl.build(s, [y])()[8, 8] == 12870


def matmul(m, n, p):
    A = te.placeholder((m, p), "float32", name="A")
    B = te.placeholder((p, n), "float32", name="B")
    k = te.reduce_axis((0, p), name="k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")

    s = te.create_schedule(C.op)
    acc = s.cache_write(C, "local")
    io, jo, ii, ji = s[C].tile(*C.op.axis, 6, 64)
    s[C].reorder(jo, io, ii, ji)
    s[C].parallel(jo)
    s[C].vectorize(ji)
    s[acc].compute_at(s[C], io)
    i, j = s[acc].op.axis
    s[acc].reorder(*s[acc].op.reduce_axis, i, j)
    s[acc].unroll(i)
    s[acc].vectorize(j)
    packed = s.cache_read(B, "global", [acc])
    s[packed].compute_at(s[C], jo)
    s[packed].vectorize(s[packed].op.axis[1])
    return s, [A, B, C]


@pytest.mark.parametrize("target", ["llvm", "llvm -mcpu=x86-64-v3", "llvm -mcpu=x86-64"])
@pytest.mark.parametrize("symbolic", [False, True])
def test_the_tiled_matmul_is_right_on_each_target(target, symbolic):
    if target != "llvm" and platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("this is not an x86 machine")
    sizes = [(50, 130, 9), (0, 3, 2), (1, 1, 0), (12, 128, 1)][: 4 if symbolic else 1]
    kernel = tedsl.build(*matmul(*(map(te.var, "mnp") if symbolic else sizes[0])), target=target)
    for m, n, p in sizes:
        a, b = integers(m, p, dtype="float32"), integers(p, n, dtype="float32")
        try:
            np.testing.assert_array_equal(kernel(a, b), a @ b)
        except tedsl.TargetError as error:
            pytest.skip(str(error))


def test_the_tiled_matmul_is_emitted_for_aarch64():
    kernel = tedsl.build(*matmul(12, 128, 9), target="llvm -mtriple=aarch64-linux-gnu")
    assert "fmla" in kernel.get_source("asm")


def test_the_full_tiles_of_an_awkward_matmul_have_no_guards():
    s, args = matmul(1000, 1000, 1000)
    reductions = [x for x in find(For, tedsl.lower(s, args).body) if x.var.name == "k"]
    full = [str(loop) for loop in reductions if "unrolled(6)" in str(loop)]
    assert any("vectorized(64)" in text and "if " not in text for text in full)


def test_blocked_storage_keeps_each_panel_contiguous():
    x = te.placeholder((5, 10), "int32", name="x")
    y = te.compute(x.shape, lambda i, j: x[i, j] + 1, name="y")
    s = te.create_schedule(y)
    panels = s.cache_read(x, "panels", [y])
    s[panels].block_storage(panels.op.axis[1], 4)

    assert "x_panels = empty((3, 5, 4), int32)" in str(tedsl.lower(s, [x, y]))
    data = np.arange(50, dtype="int32").reshape(5, 10)
    assert (tedsl.build(s, [x, y])(data) == data + 1).all()


def test_a_prefetch_counts_lines_along_the_axis_that_is_stored_last():
    x = te.placeholder((32, 100), name="x")
    copy = te.compute(x.shape, lambda i, j: x[i, j], name="copy")
    y = te.compute((100, 32), lambda j, i: copy[i, j], name="y")
    s = te.create_schedule(y)
    s[copy].reorder_storage(*copy.op.axis[::-1])
    s[y].vectorize(y.op.axis[1])
    s[y].prefetch(copy, y.op.axis[0], 3)
    text = str(tedsl.lower(s, [x, y]))
    assert "for line in unrolled(2):" in text
    assert "prefetch(copy[j + 3, line * 16])" in text


def test_a_prefetch_is_spread_over_the_loops_inside():
    x = te.placeholder((8, 64), name="x")
    y = te.compute(x.shape, lambda i, j: x[i, j] * 2, name="y")
    s = te.create_schedule(y)
    s[y].vectorize(s[y].split(y.op.axis[1], 16)[1])
    s[y].prefetch(x, y.op.axis[0], 2)
    assert "prefetch(x[i + 2, j_outer * 16])" in str(tedsl.lower(s, [x, y]))


def test_a_prefetch_of_a_tensor_that_is_later_inlined_is_dropped():
    x = te.placeholder((8,), "int32", name="x")
    doubled = x * 2
    y = doubled + 1
    s = te.create_schedule(y)
    s[y].prefetch(doubled, y.op.axis[0], 1)
    s[doubled].compute_inline()
    assert tedsl.build(s, [x, y])(np.arange(8, dtype="int32")).tolist() == list(range(1, 17, 2))


def test_a_factor_splits_and_marks_in_one_step(s):
    assert extents(s["out"].vectorize(COLUMN, 4)) == [3, 4]
    assert extents(s["rows"].unroll(K, 5)) == [2, 5]
    assert {LoopKind.VECTOR, LoopKind.UNROLLED} <= {loop.kind for loop in lowered(s, For)}
    assert "j_outer, j_inner = s[out].vectorize(j, 4)" in s.as_python()


def test_a_name_must_be_that_of_one_stage():
    s = te.create_schedule(te.compute(X.shape, lambda i, j: OUT[i, j], name="doubled"))
    with pytest.raises(ScheduleError, match="no stage is named 'row'; the stages are: doubled, r"):
        s["row"]
    with pytest.raises(ScheduleError, match="2 stages are named 'doubled'"):
        s["doubled"]
    with pytest.raises(ScheduleError, match="x is a placeholder"):
        s["x"]


@pytest.mark.parametrize("shape", [(3, 5), (4, 1), (0, 2), (2, 0)])
def test_splitting_by_a_size_takes_a_flattened_axis_apart(shape):
    n, m = te.var("n"), te.var("m")
    x = te.placeholder((n, m), "int32", name="x")
    flat = te.compute((m * n,), lambda f: x[f % n, f // n], name="flat")
    s = te.create_schedule(flat)
    s[flat].vectorize(s[flat].split(flat.op.axis[0], n)[1], 4)
    text = str(tedsl.lower(s, [x, flat]))
    assert "// n" not in text and "% n" not in text
    replayed = record.replay(te.create_schedule(flat), json.loads(json.dumps(record.to_data(s))))
    assert "split(f, x.shape[0])" in replayed.as_python()
    data = integers(*shape)
    check(flat, {x: data}, data.T.ravel(), replayed)

    uneven = te.create_schedule(flat)
    uneven[flat].split(flat.op.axis[0], n * 2 - 3)
    check(flat, {x: data}, data.T.ravel(), uneven)
