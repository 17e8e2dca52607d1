import numpy as np
import pytest

import schedules
import tedsl
import topi
from tedsl import te

AVX2, AVX512 = "llvm -mtriple=x86_64 -mcpu=x86-64-v3", "llvm -mtriple=x86_64 -mcpu=x86-64-v4"


def found(s, args, kind, target=AVX2, threads=1, **options):
    result = tedsl.explain(s, args, target, threads=threads, **options)
    return [f"{x.stage}: {x.cost}; {x.suggestion}" for x in result.findings if x.kind == kind]


def blur(n=1024, name="rows"):
    x = te.placeholder((n + 2, n + 2), name="x")
    rows = te.compute((n + 2, n), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2], name=name)
    y = te.compute((n, n), lambda i, j: rows[i, j] + rows[i + 1, j] + rows[i + 2, j], name="y")
    return x, rows, y, te.create_schedule(y)


def tiled_matmul(rows, columns, transposed=False):
    a, b = te.placeholder((96, 256), name="A"), te.placeholder((256, 256), name="B")
    k = te.reduce_axis((0, 256), name="k")
    c = te.compute(
        (96, 256), lambda i, j: te.sum(a[i, k] * (b[j, k] if transposed else b[k, j]), axis=k), "C"
    )
    s = te.create_schedule(c)
    i_outer, j_outer, i, j = s[c].tile(*c.op.axis, rows, columns)
    s[c].reorder(j_outer, i_outer, k, i, j)
    s[c].unroll(i)
    s[c].vectorize(j)
    return s, [a, b, c]


@pytest.mark.parametrize(
    ("how", "rows_computed", "rows_kept"),
    [
        ("root", 1026, 1026),
        ("inline", 3072, 0),
        ("at", 3072, 3),
        ("tiles", 1088, 34),
        ("slide", 1026, 4),
    ],
)
def test_recomputation_and_scratch_follow_the_placement(how, rows_computed, rows_kept):
    x, rows, y, s = blur()
    if how == "inline":
        s[rows].compute_inline()
    elif how != "root":
        s[rows].compute_at(s[y], s[y].split(y.op.axis[0], 32 if how == "tiles" else 1)[0])
    if how == "slide":
        s[rows].store_root()
    stage = tedsl.explain(s, [x, y], AVX2).stages[0]
    assert stage.recomputed == pytest.approx(rows_computed / 1026)
    assert stage.scratch_bytes == rows_kept * 1024 * 4
    assert bool(found(s, [x, y], "recompute")) == (rows_computed == 3072)


def test_scratch_beyond_the_cache_suggests_compute_at():
    x, _, y, s = blur()
    (text,) = found(s, [x, y], "scratch")
    assert "4.01 MiB is larger than L2 (512 KiB)" in text and "s[rows].compute_at(s[y]" in text


def test_stages_of_one_name_are_told_apart():
    x, rows, y, s = blur(name="y")
    s[rows].compute_at(s[y], y.op.axis[0])
    stages = tedsl.explain(s, [x, y]).stages
    assert [(each.name, round(each.recomputed)) for each in stages] == [("y", 3), ("y #2", 1)]


def test_stages_of_one_name_are_told_apart_when_the_first_runs_last():
    x = te.placeholder((10, 16), name="x")
    inner, whole = (te.compute(x.shape, lambda i, j, n=n: x[i, j] + n) for n in (1, 2))
    y = te.compute(x.shape, lambda i, j: inner[i, j] * whole[i, j])
    s = te.create_schedule(y)
    s[inner].compute_at(s[y], y.op.axis[0])
    assert [each.scratch_bytes for each in tedsl.explain(s, [x, y]).stages] == [64, 640, 0]


def test_symbolic_sizes_take_the_given_values():
    x, _, y, s = blur(n := te.var("n"))
    assert tedsl.explain(s, [x, y], sizes={n: 10}).stages[0].scratch_bytes == 12 * 10 * 4
    assert "n = 256" in str(tedsl.explain(s, [x, y]))
    with pytest.raises(tedsl.ArgumentError, match="'m', but the symbolic sizes are: n"):
        tedsl.explain(s, [x, y], sizes={"m": 1})


def test_a_scalar_loop_names_the_axis_to_vectorize():
    x, _, y, s = blur()
    assert all("split j by 8" in text for text in found(s, [x, y], "scalar"))
    assert len(found(s, [x, y], "scalar")) == 2


def test_a_strided_vector_read_is_a_gather():
    (text,) = found(*tiled_matmul(6, 16, transposed=True), "gather")
    assert "j_inner reads B 256 elements apart" in text and "cache_read(B" in text


def test_a_transpose_in_registers_is_no_gather():
    x = te.placeholder((256, 256), name="x")
    y = topi.transpose(x)
    assert found(schedules.auto(y, AVX2), [x, y], "gather") == []


def test_rows_with_sums_of_their_own_do_not_wait_for_each_other():
    x = te.placeholder((4096, 16), name="x")
    y = topi.sum(x, 1)
    assert found(schedules.auto(y, AVX2), [x, y], "latency") == []


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_jit_function_is_explained_on_the_arguments_of_a_call(dynamic):
    plain, x = tedsl.jit(topi.nn.softmax, te.create_schedule, dynamic), np.ones((30, 50), "float32")
    assert 50 * 4 <= tedsl.explain(plain, [x, 0]).stages[0].scratch_bytes < 64 * 4
    with pytest.raises(tedsl.DTypeError, match=r"explain\(jit_function, \[a, b\]\)"):
        tedsl.explain(plain, x)


def test_sums_inside_a_formula_are_scalar_and_then_gather_at_clamped_indices():
    x, k = te.placeholder((500,), name="x"), te.reduce_axis((-4, 5), name="k")

    def mean(i):
        near = x[te.minimum(te.maximum(i + k, 0), 499)]
        return te.sum(near * near, axis=k) / te.sum(near, axis=k)

    y = te.compute(x.shape, mean, name="y")
    s = te.create_schedule(y)
    assert "split i by 8" in found(s, [x, y], "scalar")[0]
    s[y].vectorize(s[y].split(y.op.axis[0], 8)[1])
    assert "reads x at indices that are clamped" in found(s, [x, y], "gather")[0]


@pytest.mark.parametrize("as_scan", [False, True])
def test_a_recurrence_inside_its_readers_loop_is_computed_again(as_scan):
    x, state = (te.placeholder((40, 16), name=name) for name in ("x", "state"))
    if as_scan:
        step = te.compute(x.shape, lambda t, j: state[t - 1, j] + x[t, j])
        h = te.scan(te.compute((1, 16), lambda _, j: x[0, j]), step, state, name="h")
    else:
        h = te.recurrence(
            x.shape,
            "float32",
            lambda h, t, j: te.if_then_else(t > 0, h[t - 1, j], 0) + x[t, j],
            "h",
        )
    y = te.compute(x.shape, lambda t, j: 2 * h[t, j], name="y")
    s = te.create_schedule(y)
    assert found(s, [x, y], "recompute") == []
    s[h].compute_at(s[y], y.op.axis[0])
    assert "h: each element is computed 40.0 times" in found(s, [x, y], "recompute")[0]


def test_a_tile_spills_only_where_registers_are_too_few():
    (text,) = found(*tiled_matmul(6, 64), "spill")
    assert "needs 48 registers, and the CPU has 16" in text and "6 x 16" in text
    assert found(*tiled_matmul(6, 64), "spill", AVX512) == []


def test_too_few_sums_wait_for_each_other():
    assert "with 1 register of sums" in found(*tiled_matmul(1, 8), "latency")[0]


def test_a_good_schedule_has_no_findings():
    result = tedsl.explain(*tiled_matmul(6, 16), AVX2, threads=1)
    assert result.findings == [] and str(result).endswith("No findings.")


def test_parallel_loops_are_judged_by_the_threads():
    s, args = tiled_matmul(6, 128)
    outer, _, *_ = s[args[2]].loops
    assert "s[C].parallel(j_outer)" in found(s, args, "serial", threads=4)[0]
    s[args[2]].parallel(outer)
    assert "2 iterations for 8 threads" in found(s, args, "short parallel", threads=8)[0]
    assert found(s, args, "short parallel", threads=2) == []

    x, _, y, s = blur()
    s[y].parallel(y.op.axis[1])
    assert "starts 1,024 times" in found(s, [x, y], "fine parallel", threads=2)[0]


@pytest.mark.parametrize("clamped", [False, True])
def test_a_check_is_reported_until_the_index_is_clamped(clamped):
    table, index = te.placeholder((50,), name="table"), te.placeholder((999,), "int64", name="at")
    clamp = (lambda n: te.minimum(te.maximum(n, 0), 49)) if clamped else (lambda n: n)
    y = te.compute((999,), lambda i: table[clamp(index[i])], name="y")
    texts = found(te.create_schedule(y), [table, index, y], "check")
    assert ["an index of table is checked in every" in text for text in texts] == [True] * (
        not clamped
    )


def test_a_test_on_indices_inside_a_reduction_is_a_branch():
    x, k = te.placeholder((30,), name="x"), te.reduce_axis((0, 9), name="k")
    y = te.compute((30,), lambda i: te.sum(te.if_then_else(i * k % 7 < 6, x[k], 0), axis=k), "y")
    assert "is tested in every iteration of k" in found(te.create_schedule(y), [x, y], "branch")[0]


@pytest.mark.parametrize(
    "operator",
    [
        topi.nn.softmax,
        topi.cumsum,
        lambda x: topi.argmax(x, 1),
        topi.argwhere,
        topi.sum,
        lambda x: x * 2,
    ],
)
@pytest.mark.parametrize("shape", [(0, 4), (30, te.var("n"))], ids=["empty", "symbolic"])
def test_every_stage_of_any_kind_of_computation_is_listed(operator, shape):
    x = te.placeholder(shape, name="<x>")
    y = operator(x)
    s = schedules.auto(y)
    result = tedsl.explain(s, [x, y], threads=2)
    assert [each.name.split(" #")[0] for each in result.stages] == [x.name for x in s.stages]
    assert "<x>" not in result._repr_html_()


def test_a_gpu_is_refused():
    with pytest.raises(tedsl.TargetError, match="explain knows only CPUs"):
        tedsl.explain(*tiled_matmul(6, 16), "cuda")
