"""`tensorize` is proved or refused, and a user's code is tried before it is trusted."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import te
from tedsl.schedule import record
from tests.codegen.programs import NEON, X86, fenced

RANK_ONE = """
define void @update(ptr %c, i64 %c0, i64 %c1, ptr %a, i64 %a0, i64 %a1, ptr %b, i64 %b0, i64 %b1) {
  %row = load <4 x float>, ptr %b, align 4
  call void @add(ptr %c, ptr %a, <4 x float> %row)
  %next_c = getelementptr float, ptr %c, i64 %c0
  %next_a = getelementptr float, ptr %a, i64 %a0
  call void @add(ptr %next_c, ptr %next_a, <4 x float> %row)
  ret void
}
define internal void @add(ptr %c, ptr %a, <4 x float> %row) {
  %x = load <1 x float>, ptr %a, align 4
  %xs = shufflevector <1 x float> %x, <1 x float> poison, <4 x i32> zeroinitializer
  %old = load <4 x float>, ptr %c, align 4
  %product = fmul <4 x float> %xs, %row
  %new = fadd <4 x float> %old, %product
  store <4 x float> %new, ptr %c, align 4
  ret void
}
"""
STEPS = """
define void @steps(ptr %out, i64 %s, ptr %x, i64 %t) {
  %next = getelementptr i32, ptr %x, i64 1
  %left = load <4 x i32>, ptr %x, align 4
  %right = load <4 x i32>, ptr %next, align 4
  %steps = sub <4 x i32> %right, %left
  store <4 x i32> %steps, ptr %out, align 4
  ret void
}
"""


def rank_one(text=RANK_ONE, **options):
    a, b = te.placeholder((2, 1), name="a"), te.placeholder((1, 4), name="b")
    k = te.reduce_axis((0, 1), name="k")
    c = te.compute((2, 4), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c")
    return te.intrinsic(c, [a, b], text, name="rank_one", **options)


def steps(text=STEPS):
    x = te.placeholder((5,), "int32", name="x")
    return te.intrinsic(te.compute((4,), lambda i: x[i + 1] - x[i], name="steps"), [x], text)


def product(term=lambda A, B, i, j, k: A[i, k] * B[k, j], size=8, tile=(2, 4)):
    A, B = (te.placeholder((size, size), name=name) for name in "AB")
    k = te.reduce_axis((0, size), name="k")
    C = te.compute((size, size), lambda i, j: te.sum(term(A, B, i, j, k), axis=k), name="C")
    s = te.create_schedule(C)
    _, _, i, j = s[C].tile(*C.op.axis, *tile)
    s[C].reorder(k, i, j)
    return s, i, [A, B, C]


def differences(formula=lambda x, i: x[i + 1] - x[i], intrinsic=None, target="llvm"):
    x = te.placeholder((te.var("n"),), "int32", name="x")
    y = te.compute((x.shape[0] // 2 - 1,), lambda i: formula(x, i), name="y")
    s = te.create_schedule(y)
    s[y].tensorize(s[y].split(y.op.axis[0], 4)[1], intrinsic or steps())
    return tedsl.build(s, [x, y], target)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (lambda A, B, i, j, k: A[i, k] * B[k, j], lambda a, b: a @ b),
        (lambda A, B, i, j, k: B[j, k] * (A[k, i] + 1), lambda a, b: (a.T + 1) @ b.T),
        (lambda A, B, i, j, k: (k <= 2) * A[i, k] * B[k, j], lambda a, b: a[:, :3] @ b[:3]),
    ],
)
def test_full_tiles_call_the_code_and_edges_run_the_loops(term, expected):
    s, i, args = product(term, te.var("n"))
    s["C"].tensorize(i, rank_one())
    assert "rank_one(" in str(tedsl.lower(s, args))
    kernel = tedsl.build(s, args)
    for n in [0, 1, 4, 7, 9]:
        a, b = np.random.default_rng(n).integers(-9, 9, (2, n, n)).astype("float32")
        assert_array_equal(kernel(fenced(a), fenced(b)), expected(a, b))


def test_operands_that_lie_in_memory_are_not_copied():
    s, i, args = product()
    s["C"].tensorize(i, rank_one())
    call = "rank_one(C_sum[0, 0], A[i_outer * 2, k], B[k, j_outer * 4])"
    assert call in str(tedsl.lower(s, args))


def test_an_input_may_be_read_twice_if_both_reads_agree():
    x = np.arange(24, dtype="int32") ** 3
    kernel = differences(lambda x, i: x[2 * i + 2] - x[2 * i])
    assert_array_equal(kernel(fenced(x)), np.diff(x[::2]))
    with pytest.raises(tedsl.ScheduleError, match=r"no array gives x\[.*\] when read as x\[i\]"):
        differences(lambda x, i: x[i + 2] - x[i])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"tile": (2, 8)}, "over the output are 2 by 8, but the intrinsic does 2 by 4"),
        ({"term": lambda A, B, i, j, k: A[i, k] + B[k, j]}, r"is not of the form a\[i, k\] \* b"),
        ({"term": lambda A, B, i, j, k: A[i, j] * B[k, j]}, "no array gives"),
        ({"term": lambda A, B, i, j, k: A[i, k].astype("float64")}, "the result is float64"),
    ],
)
def test_other_formulas_are_refused_side_by_side(options, reason):
    s, i, _ = product(**options)
    with pytest.raises(tedsl.ScheduleError, match=reason) as refusal:
        s["C"].tensorize(i, rank_one())
    assert "cannot tensorize C's loop i_inner with rank_one" in str(refusal.value)
    assert "the loops:" in str(refusal.value) and "| rank_one:" in str(refusal.value)
    assert "c[i, j] += a[i, k] * b[k, j]" in str(refusal.value)


def test_later_steps_cannot_undo_the_match():
    s, i, (A, _, C) = product()
    s[C].tensorize(i, rank_one())
    copy, j = s.cache_read(A, "local", [C]), s[C].loops[-1]
    for step, reason in [
        (lambda: s[C].split(i, 2), "tensorized from its loop"),
        (lambda: s[C].split(j, 2), "are 2 by 2 by 2"),
        (lambda: s[C].reorder(i, C.op.reduce_axis[0]), "to reduce are 8"),
        (lambda: s[C].parallel(i), "cannot be parallel"),
        (lambda: s[copy].compute_at(s[C], i), "hold other work"),
    ]:
        with pytest.raises(tedsl.ScheduleError, match=reason):
            step()


def test_an_axis_must_have_been_shrunk_to_the_intrinsics_by_the_time_of_lowering():
    x = te.placeholder((13,), "int32", name="x")
    y = te.compute((12,), lambda i: x[i + 1] - x[i], name="y")
    z = te.compute((12,), lambda i: y[i] * 2, name="z")
    s = te.create_schedule(z)
    s[y].tensorize(y.op.axis[0], steps())
    with pytest.raises(tedsl.ScheduleError, match="are 12, but the intrinsic does 4"):
        tedsl.lower(s, [x, z])
    s[y].compute_at(s[z], s[z].split(z.op.axis[0], 4)[0])
    data = np.arange(13, dtype="int32") ** 2
    assert_array_equal(tedsl.build(s, [x, z])(data), 2 * np.diff(data))


def test_the_step_is_recorded_and_the_kernel_saved(tmp_path):
    s, i, args = product()
    s["C"].tensorize(i, code := rank_one())
    logged = json.loads(json.dumps(record.to_data(s)))
    exec(s.as_python(), scope := {"te": te, "C": args[2], "rank_one": code})
    for again in record.replay(te.create_schedule(args[2]), logged), scope["s"]:
        assert str(tedsl.lower(again, args)) == str(tedsl.lower(s, args))
    tedsl.build(s, args).save(tmp_path / "k.tedsl")
    a = np.arange(64, dtype="float32").reshape(8, 8)
    assert_array_equal(tedsl.load(tmp_path / "k.tedsl")(a, a), a @ a)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sub <4", "add <4", r"does not do what its description says: steps\[\d\] becomes"),
        ("ret void", "unreachable", "(does not do|could not be tried)"),
        ("sub <4", "subtract <4", "is rejected by LLVM: .*expected instruction opcode"),
        ("%left = load <4 x i32>, ptr %x", "%left = add <4 x i32> %steps, %steps ;", "dominate"),
        (", i64 %t", "", r"must have void \(ptr, i64, ptr, i64\)"),
        ("define void", "define internal void", "must define one function"),
        ("ret void\n}", "call void @puts()\nret void\n}\ndeclare void @puts()", "uses @puts"),
        ("ret void", "store volatile i32 0, ptr inttoptr (i64 8 to ptr)\nret void", "crashed"),
        (
            "ret void",
            "%o = getelementptr i32, ptr %out, i64 4\nstore i32 77, ptr %o\nret void",
            r"steps\[4\] becomes 77",
        ),
    ],
)
def test_bad_code_is_an_error(old, new, message):
    with pytest.raises(tedsl.DefinitionError, match=f"(?s)the intrinsic steps .*{message}"):
        differences(intrinsic=steps(STEPS.replace(old, new)))


def test_an_instruction_that_the_target_lacks_is_an_error_and_no_abort():
    call = "call <4 x i32> @llvm.x86.ssse3.psign.d.128(<4 x i32> %right, <4 x i32> %left)"
    with pytest.raises(tedsl.DefinitionError, match=r"could not be tried on .*LLVM ERROR"):
        differences(
            intrinsic=steps(STEPS.replace("sub <4 x i32> %right, %left", call)), target=NEON
        )
    s, i, args = product()
    s["C"].tensorize(i, rank_one(features=["avx512f"]))
    with pytest.raises(tedsl.TargetError, match="rank_one needs avx512f, which haswell lacks"):
        tedsl.build(s, args, f"{X86} -mcpu=haswell")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x, i: x[i], "must read all of x"),
        (lambda x, i: x[i + 2] + x[i], r"reads x\[i \+ 2\] outside x"),
        (lambda x, i: x[i * i % 5], "needs sums of multiples of its axes"),
        (lambda x, i: te.if_then_else(i < 1, x[i], x[i + 1]), "cannot choose by comparing"),
        (lambda x, i: x[i + 1] - x[i] * te.scalar("a", "int32"), "cannot use scalars"),
        (lambda x, i: te.sum(x[(k := te.reduce_axis((0, 5)))], axis=k) + 1, "not hold one"),
        (lambda x, i: x[i] + te.placeholder((4,), "int32", "y")[i], "each input once: x, y"),
    ],
)
def test_a_description_must_be_plain(formula, message):
    x = te.placeholder((5,), "int32", name="x")
    with pytest.raises(tedsl.DefinitionError, match=message):
        te.intrinsic(te.compute((4,), lambda i: formula(x, i)), [x], STEPS)


def test_explain_counts_the_work_of_an_intrinsic():
    s, i, args = product()
    s["C"].tensorize(i, rank_one())
    assert "1.02k FLOPs" in str(tedsl.explain(s, args))
