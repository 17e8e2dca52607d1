"""Scripts in the style of TVM's classic CPU tutorials."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tedsl
import tedsl.compat as tvm
import tedsl.compat.testing
from tedsl.compat import te, topi
from tedsl.compat.contrib import util

dev = tvm.cpu(0)


def random(*shape, dtype="float32"):
    return np.random.default_rng(shape).uniform(0, 8, shape).astype(dtype)


def run(s, args, inputs, *shapes):
    """Build and call as a script does, and give the outputs."""
    outputs = [
        tvm.nd.empty(shape, t.dtype, dev)
        for shape, t in zip(shapes, args[len(inputs) :], strict=True)
    ]
    tvm.build(s, args, "llvm")(*(tvm.nd.array(x, dev) for x in inputs), *outputs)
    return [output.numpy() for output in outputs]


def test_vector_add(tmp_path):
    tgt = tvm.target.Target(target="llvm -num-cores 4", host="llvm")
    n = te.var("n")
    A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
    C = te.compute(A.shape, lambda i: A[i] + B[i], name="C")
    s = te.create_schedule(C.op)
    outer, inner = s[C].split(C.op.axis[0], factor=4)
    s[C].parallel(outer)
    s[C].vectorize(inner)
    text = str(tvm.lower(s, [A, B, C], simple_mode=True))
    assert "parallel" in text and "vectorized" in text

    fadd = tvm.build(s, [A, B, C], tgt, name="myadd")
    dev = tvm.device(tgt.kind.name, 0)
    a, b = tvm.nd.array(random(1023), dev), tvm.nd.array(random(1023)[::-1], tvm.context("llvm", 0))
    c = tvm.nd.array(np.zeros(1023, dtype=C.dtype), dev)
    fadd(a, b, c)
    tvm.testing.assert_allclose(c.numpy(), a.asnumpy() + b.numpy())
    timing = fadd.time_evaluator(fadd.entry_name, dev, number=2, repeat=3)(a, b, c)
    assert len(timing.results) == 3 and timing.min <= timing.mean
    assert "fadd" in fadd.get_source()

    fadd.export_library(tmp_path / "myadd.so")
    tvm.runtime.load_module(tmp_path / "myadd.so")["myadd"](a, a, c)
    tvm.testing.assert_allclose(c.numpy(), 2 * a.numpy())
    tvm.build(tvm.lower(s, [A, B, C]), target="llvm")(b, b, c)
    tvm.testing.assert_allclose(c.numpy(), 2 * b.numpy())


def test_row_sums_with_rfactor():
    n, m = te.var("n"), te.var("m")
    A, k = te.placeholder((n, m), name="A"), te.reduce_axis((0, m), "k")
    B = te.compute((n,), lambda i: te.sum(A[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    _, ki = s[B].split(B.op.reduce_axis[0], factor=16)
    BF = s.rfactor(B, ki)
    xo, _ = s[B].split(s[B].op.axis[0], factor=32)
    s[BF].compute_at(s[B], s[B].op.reduce_axis[0])
    s[B].parallel(xo)
    assert s[B].op.reduce_axis[0].dom.extent.value == 16
    a = random(70, 50)
    tvm.testing.assert_allclose(run(s, [A, B], [a], (70,))[0], a.sum(1), rtol=1e-5)


def test_convolution_and_a_reducer_of_ones_own():
    n = te.var("n")
    Input, Filter = te.placeholder((n, n), name="Input"), te.placeholder((3, 3), name="Filter")
    di, dj = te.reduce_axis((0, 3), name="di"), te.reduce_axis((0, 3), name="dj")
    Output = te.compute(
        (n - 2, n - 2), lambda i, j: te.sum(Input[i + di][j + dj] * Filter(di, dj), [di, dj])
    )
    product = te.comm_reducer(lambda x, y: x * y, lambda t: tvm.tir.const(1, dtype=t), "product")
    Rows = te.compute((3,), lambda i: product(Filter[i, dj], axis=dj, where=dj > 0, init=2.0))
    x, f = random(6, 6), random(3, 3)
    s = te.create_schedule([Output.op, Rows.op])
    out, rows = run(s, [Input, Filter, Output, Rows], [x, f], (4, 4), (3,))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3))
    tvm.testing.assert_allclose(out, (windows * f).sum((2, 3)), rtol=1e-5)
    tvm.testing.assert_allclose(rows, 2 * f[:, 1:].prod(1), rtol=1e-5)


def test_scan_with_a_cell_of_two_stages():
    m, n = te.var("m"), te.var("n")
    X, state = te.placeholder((m, n), name="X"), te.placeholder((m, n))
    init = te.compute((1, n), lambda _, i: X[0, i])
    doubled = te.compute((m, n), lambda t, i: state[t - 1, i] * 2, name="s1")
    update = te.compute((m, n), lambda t, i: doubled[t, i] + X[t, i], name="s2")
    result = tvm.te.scan(init, update, state, inputs=[X])
    s = te.create_schedule(result.op)
    xo, _ = s[update].split(update.op.axis[1], factor=4)
    s[doubled].compute_at(s[update], xo)
    expected = (x := random(5, 10)).copy()
    for t in range(1, 5):
        expected[t] += 2 * expected[t - 1]
    tvm.testing.assert_allclose(run(s, [X, result], [x], x.shape)[0], expected, rtol=1e-6)
    assert result.op.scan_axis.dom.min == 1


def test_tuple_inputs_and_argmax():
    def fcombine(x, y):
        keep = x[1] >= y[1]
        return tvm.tir.Select(keep, x[0], y[0]), tvm.tir.Select(keep, x[1], y[1])

    argmax = te.comm_reducer(
        fcombine, lambda t0, t1: (tvm.tir.const(-1, t0), tvm.te.min_value(t1)), name="argmax"
    )
    m, n = te.var("m"), te.var("n")
    A, k = te.placeholder((m, n), name="A"), te.reduce_axis((0, n), "k")
    B0, B1 = te.compute((m, n), lambda i, j: (A[i, j] + 2, A[i, j] * 3), name="B")
    T0, T1 = te.compute((m,), lambda i: argmax((k.var, B1[i, k] - B0[i, k]), axis=k), name="T")
    s = te.create_schedule(T0.op)
    s[B0].compute_at(s[T0], T0.op.axis[0])
    where, best = run(s, [A, T0, T1], [a := random(4, 9)], (4,), (4,))
    assert where.dtype == "int32" and where.tolist() == a.argmax(1).tolist()
    tvm.testing.assert_allclose(best, 2 * a.max(1) - 2, rtol=1e-5)


def test_blocked_and_packed_gemm():
    M, K, N, bn = 64, 48, 96, 32
    k = te.reduce_axis((0, K), "k")
    A, B = te.placeholder((M, K), name="A"), te.placeholder((K, N), name="B")
    packedB = te.compute((N / bn, K, bn), lambda bigN, k, littleN: B[k, bigN * bn + littleN])
    C = te.compute(
        (M, N),
        lambda m, n: te.sum(A[m, k] * packedB[n // bn, k, tvm.tir.indexmod(n, bn)], axis=k),
        name="C",
    )
    s = te.create_schedule(C.op)
    CC = s.cache_write(C, "global")
    mo, no, _, ni = s[C].tile(C.op.axis[0], C.op.axis[1], bn, bn)
    s[CC].compute_at(s[C], no)
    mc, nc = s[CC].op.axis
    (kaxis,) = s[CC].op.reduce_axis
    ko, ki = s[CC].split(kaxis, factor=4)
    s[CC].reorder(ko, mc, ki, nc)
    s[CC].vectorize(nc)
    s[CC].unroll(ki)
    s[C].vectorize(ni)
    s[C].parallel(mo)
    s[C].pragma(mo, "auto_unroll_max_step", 16)
    bigN, _, littleN = s[packedB].op.axis
    s[packedB].vectorize(littleN)
    s[packedB].parallel(bigN)
    a, b = random(M, K), random(K, N)
    tvm.testing.assert_allclose(run(s, [A, B, C], [a, b], (M, N))[0], a @ b, rtol=1e-5)


def test_a_producer_may_be_attached_before_its_other_readers():
    A = te.placeholder((8, 8), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    C = te.compute(A.shape, lambda i, j: B[i, j] * 2, name="C")
    D = te.compute(A.shape, lambda i, j: B[i, j] + C[i, j], name="D")
    s = te.create_schedule(D.op)
    s[B].compute_at(s[D], D.op.axis[0])
    with pytest.raises(tvm.TVMError, match="C reads it outside that loop"):
        tvm.lower(s, [A, D])
    for finish in lambda: s[C].compute_at(s[D], D.op.axis[1]), s[C].compute_inline:
        finish()
        (d,) = run(s, [A, D], [a := random(8, 8)], (8, 8))
        tvm.testing.assert_allclose(d, 3 * a + 3, rtol=1e-6)
    assert D.op.input_tensors == [B, C] and D.op.output(0) == D and D.op.name == "D"
    assert D.op.axis[1] in s[D].leaf_iter_vars and A.shape[0].value == 8


def test_a_var_is_a_scalar_of_any_sign_unless_a_shape_uses_it():
    n, shift, scale = te.var("n"), te.var("shift"), te.var("scale", dtype="float32")
    A = te.placeholder((n,), "int32")
    B = te.compute((n,), lambda i: te.if_then_else(shift < 0, A[i] + shift, n) * scale)
    f = tvm.build(te.create_schedule(B.op), [n, shift, scale, A, B])
    a, b = tvm.nd.array(np.arange(3, dtype="int32")), tvm.nd.empty((3,))
    for by, expected in [(-4, [-2, -1.5, -1]), (4, [1.5] * 3)]:
        f(3, by, 0.5, a, b)
        assert b.numpy().tolist() == expected


X = np.array([-7, -1, 0, 5, 100], "int32")
F = np.array([-2.5, -0.5, 0.49999997, 1.5, 2.5], "float32")


@pytest.mark.parametrize(
    ("formula", "expected", "dtype"),
    [
        (lambda x, f, i: i, range(5), "int32"),
        (lambda x, f, i: x + i, X + np.arange(5), "int32"),
        (lambda x, f, i: x * f, X.astype("float32") * F, "float32"),
        (lambda x, f, i: x * 0.5, X / 2, "float32"),
        (lambda x, f, i: i / 2.0, np.arange(5) / 2, "float32"),
        (lambda x, f, i: f.astype("float64") * 0.1, F.astype("float64") * 0.1, "float64"),
        (lambda x, f, i: x.astype("int8") * 3, X * 3, "int32"),
        (lambda x, f, i: x.astype("uint8") + 200, X % 256 + 200, "int32"),
        (lambda x, f, i: x.astype("uint32") + x, 2 * X, "uint32"),
        (lambda x, f, i: (x > 0) + 1, (X > 0) + 1, "int32"),
        (lambda x, f, i: f.astype("int32"), [-2, 0, 0, 1, 2], "int32"),
        (lambda x, f, i: te.div(x, 2), [-3, 0, 0, 2, 50], "int32"),
        (lambda x, f, i: x // 2 + x % 3, X // 2 + X % 3, "int32"),
        (lambda x, f, i: te.round(f), [-3, -1, 0, 2, 3], "float32"),
        (lambda x, f, i: te.max(f, 0), np.maximum(F, 0), "float32"),
        (lambda x, f, i: te.min(3, i, x), [-7, -1, 0, 3, 3], "int32"),
        (lambda x, f, i: -f + -i, -F - np.arange(5), "float32"),
        (lambda x, f, i: te.all(i.equal(3), x != 0, i < 4), [0, 0, 0, 1, 0], "bool"),
        (lambda x, f, i: te.min_value("float32"), [np.finfo("float32").min] * 5, "float32"),
        (lambda x, f, i: tvm.runtime.convert(2**31 - 1) * 0 + 1, [1] * 5, "int32"),
    ],
)
def test_scalar_arithmetic_has_tvms_dtypes_and_numbers(formula, expected, dtype):
    A, B = te.placeholder((5,), "int32"), te.placeholder((5,))
    C = te.compute((5,), lambda i: formula(A[i], B[i], i))
    (c,) = run(te.create_schedule(C.op), [A, B, C], [X, F], (5,))
    np.testing.assert_array_equal(c, np.array(expected).astype(dtype), strict=True)


M = np.arange(-5, 7, dtype="int32").reshape(3, 4)
IMAGE = np.arange(32, dtype="float32").reshape(1, 2, 4, 4)
ONES = np.ones((2, 2, 3, 3), "float32")
BOX = np.lib.stride_tricks.sliding_window_view(IMAGE, (3, 3), (2, 3)).sum((4, 5))


@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        (lambda a: topi.sum(a, axis=[]), [M], np.int32(6)),
        (lambda a: topi.argmax(a, axis=1), [M], np.int32([3, 3, 3])),
        (lambda a: a / 2, [M], np.trunc(M / 2).astype("int32")),
        (lambda a: topi.mod(a, 3), [M], np.fmod(M, 3)),
        (lambda a: topi.floor_mod(a, 3) + a * 0.5, [M], np.float32(M % 3 + M / 2)),
        (lambda a: topi.clip(a, -1.0, 2.0), [M], M.clip(-1, 2)),
        (lambda a: topi.cumsum(a, 1), [M], M.cumsum(1, "int32")),
        (lambda a, i: topi.take(a, i), [M, np.int32([-1, 99])], np.int32([-5, 6])),
        (lambda a, c: topi.where(c, a, -a), [M, M[:, 0] > 0], np.where(M[:, :1] > 0, M, -M)),
        (lambda a: topi.round(a), [F], np.float32([-3, -1, 0, 2, 3])),
        (lambda a: topi.matmul(a, a, transp_b=True), [M], M @ M.T),
        (lambda a, b: topi.nn.dense(a, a, b), [M, M[:, 0]], M @ M.T + M[:, 0]),
        (lambda a: topi.nn.pad(a, [1, 0], name="padded"), [M], np.pad(M, [(1, 1), (0, 0)])),
        (lambda a: topi.reshape(topi.flip(a), (-1,)), [M], M[::-1].ravel()),
        (
            lambda x, w: topi.nn.relu(topi.nn.conv2d(x, w, 1, 0, 1)),
            [IMAGE, ONES],
            BOX.sum(1, keepdims=True).repeat(2, 1),
        ),
        (
            lambda x, w: topi.nn.depthwise_conv2d_nchw(x, w, 1, 0, 1),
            [IMAGE, ONES],
            BOX.repeat(2, 1),
        ),
        (
            lambda x: topi.nn.pool2d(x, (4, 8), (1, 1), (1, 1), (0, 2, 0, 2), "avg"),
            [IMAGE],
            IMAGE.mean((2, 3), keepdims=True) / 2,
        ),
        (lambda x: topi.nn.flatten(topi.nn.global_pool(x, "max")), [IMAGE], np.float32([[15, 31]])),
    ],
)
def test_topi_has_tvms_signatures_and_numbers(function, inputs, expected):
    tensors = [te.placeholder(x.shape, x.dtype) for x in inputs]
    with tvm.target.Target("llvm"):
        s = topi.x86.schedule_injective([out := function(*tensors)])
    (result,) = run(s, [*tensors, out], inputs, topi.utils.get_const_tuple(out.shape))
    np.testing.assert_array_equal(result, expected, strict=True)


def test_what_is_ambiguous_or_missing_says_what_to_do():
    A = te.placeholder((4, 4), "int32")
    B = A + 1
    s = te.create_schedule(B.op)
    for attempt, advice in [
        (lambda: A[0, 0] / 2, "use //, te.truncdiv"),
        (lambda: te.thread_axis("warpIdx"), "a thread axis is one of"),
        (lambda: s[B].set_store_predicate(A[0, 0] > 0), "a thread axis equals 0"),
        (lambda: s[B].pragma(B.op.axis[0], "import_llvm"), "leave it out"),
        (lambda: tvm.build(s, [A, B], "opencl"), 'use "llvm"'),
        (lambda: tvm.device("opencl"), 'use "llvm"'),
        (lambda: tvm.auto_scheduler, "tedsl.tune"),
        (lambda: te.extern, "te.compute"),
        (lambda: topi.nn.binary_dense, "see the package topi"),
        (lambda: topi.where(te.placeholder((4,), "bool"), A, A), "as many axes"),
        (lambda: tvm.build(s, [A, B])(tvm.nd.empty((4, 4), "int32")), "but got 1 arguments"),
    ]:
        with pytest.raises(tedsl.TedslError, match=advice):
            attempt()
    with pytest.raises(ImportError, match=r"tedsl\.tune"):
        from tedsl.compat import auto_scheduler  # noqa: F401
    assert not hasattr(tvm, "opencl")


@pytest.mark.parametrize(
    "name",
    ["", "autotvm", "contrib", "ir", "nd", "relay", "runtime", "target", "te", "tir", "topi"],
)
def test_every_listed_name_exists(name):
    module = getattr(tvm, name) if name else tvm
    assert all(hasattr(module, listed) for listed in module.__all__)


def test_pythons_max_cannot_choose_between_tensors():
    a, b = te.placeholder((3,)), te.placeholder((3,))
    with pytest.raises(tvm.TVMError, match="no truth value"):
        max(a, b)


def test_a_numpy_scalar_keeps_its_dtype():
    A = te.placeholder((1,), "int32")
    for make in tvm.tir.const, tvm.const, tvm.convert:
        B = te.compute((1,), lambda i, make=make: A[i] * make(np.int64(100000)))
        assert run(te.create_schedule(B.op), [A, B], [np.int32([100000])], (1,))[0] == 10**10


def test_the_primitives_shown_one_by_one():
    m, n = te.var("m"), te.var("n")
    A = te.placeholder((m, n), name="A")
    B = te.compute((m, n), lambda i, j: A[i, j] + 1, name="B")
    C = te.compute((m, n), lambda i, j: B[i, j] * 2, name="C")
    assert isinstance(C.op.body[0], tvm.tir.PrimExpr) and "B[i, j]" in str(C.op.body[0])
    assert isinstance(C.op, te.tensor.ComputeOp) and isinstance(A.op, te.PlaceholderOp)
    a = random(7, 9)
    for place, filled in [
        (lambda s: s[B].compute_at(s[C], s[C].split(C.op.axis[0], nparts=3)[0]), a + 1),
        (lambda s: s[C].fuse(*s[C].tile(*C.op.axis, x_factor=2, y_factor=5)[2:]), a + 1),
        (lambda s: s[C].split(parent=C.op.axis[1], factor=m), a + 1),
        (te.schedule.AutoInlineInjective, 0),
    ]:
        place(s := te.create_schedule(C.op))
        assert "C[" in str(tvm.lower(s, [A], simple_mode=True))
        assert "C[" in str(tvm.lower(s, [A, B, C], simple_mode=True))
        b, c = (tvm.nd.array(np.zeros_like(a)) for _ in range(2))
        tvm.driver.build(s, [A, B, C])(tvm.nd.array(a), b, c)
        tvm.testing.assert_allclose(b.asnumpy(), filled)
        tvm.testing.assert_allclose(c.asnumpy(), 2 * (a + 1))


def test_a_reduction_axis_of_one_computation_serves_another():
    A, k = te.placeholder((4, 6), name="A"), te.reduce_axis((0, 6), "k")
    s = te.create_schedule((B := te.compute((4,), lambda i: te.sum(A[i, k], axis=k))).op)
    (k,) = s[B].op.reduce_axis
    C = te.compute((4,), lambda i: te.sum(A[i, k] * A[i, k], axis=k))
    s = te.create_schedule(C.op)
    s[C].split(k, factor=4)
    tvm.testing.assert_allclose(run(s, [A, C], [a := random(4, 6)], (4,))[0], (a * a).sum(1), 1e-6)


def test_a_module_of_several_functions():
    A = te.placeholder((3,), name="A")
    results = {"up": A + 1.0, "down": A - 1.0}
    lowered = [tvm.lower(te.create_schedule(B.op), [A, B], name=n) for n, B in results.items()]
    temp = util.tempdir()
    tvm.build(lowered, target="llvm").export_library(temp.relpath("both.so"))
    assert temp.listdir() == ["both.so"]
    module, a, b = tvm.runtime.load_module(temp.relpath("both.so")), random(3), tvm.nd.empty((3,))
    for name, expected in [("up", a + 1), ("down", a - 1)]:
        assert module.time_evaluator(name, ctx=dev, number=1)(tvm.nd.array(a), b).mean > 0
        tvm.testing.assert_allclose(b.asnumpy(), expected)


def test_a_module_of_format_1_still_loads():
    module = tvm.runtime.load_module(Path(__file__).parent / "samples" / "functions_v1.tedsl")
    a, b = random(3), tvm.nd.empty((3,))
    for name, expected in [("up", a + 1), ("down", a - 1)]:
        module[name](tvm.nd.array(a), b)
        tvm.testing.assert_allclose(b.numpy(), expected)


def test_an_unedited_script_runs_once_tvm_is_installed(tmp_path):
    (tmp_path / "script.py").write_text(
        "import numpy as np, tvm, tvm.testing, tvm.relay.testing, tvm.topi.util\n"
        "from tvm import autotvm, relay, te\n"
        "from tvm.contrib import graph_executor, util\n"
        "from tvm.error import TVMError\n"
        "from tvm.relay.op import nn\n"
        "from tvm.relay.transform import InferType\n"
        "from tvm.topi.utils import get_const_tuple\n"
        "x = relay.var('x', shape=(1, 1, 2))\n"
        "y = nn.max_pool1d(x, (1,), (3,), ceil_mode=True)\n"
        "run = relay.create_executor().evaluate(relay.Function([x], y))\n"
        "print(run([[[5, 7]]]).numpy().ravel())\n"
        "data = te.placeholder((1, 1, 2))\n"
        "pooled = tvm.topi.nn.pool1d(data, [1], [3], [1], [0, 0], 'avg', True)\n"
        "print(get_const_tuple(pooled.shape))\n"
    )
    command = [sys.executable, "-m", "tedsl.compat", tmp_path / "script.py"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines == [str(np.float32([5, np.finfo("float32").min])), "(1, 1, 2)"]
    x = tvm.relay.var("x", shape=(1, 1, 2))
    assert tvm.relay.nn.max_pool1d(x, (1,), (3,), ceil_mode=True).checked_type.shape == (1, 1, 1)


def test_gradients_with_and_without_a_head():
    X, H = te.placeholder((3,), name="X"), te.placeholder((2, 3), name="H")
    Y = te.compute((3,), lambda i: X[i] * X[i])
    results = [*te.gradient(Y, [X]), *te.gradient(Y, X, head=X), *te.gradient(Y, [X], H)]
    s, x, h = te.create_schedule([each.op for each in results]), random(3), random(2, 3)
    found = run(s, [X, H, *results], [x, h], (3, 3), (3,), (2, 3))
    for result, expected in zip(found, [np.diag(2 * x), 2 * x * x, 2 * h * x], strict=True):
        tvm.testing.assert_allclose(result, expected, rtol=1e-6)
