"""`-subnormals=flush`."""

import pickle

import numpy as np
import pytest

import tedsl
from tedsl import graph, te
from tests.runtime.c_programs import run_c

FLUSH = "llvm -subnormals=flush"
TINY = np.float32(1e-40)


def scale(target, dtype="float32"):
    """y = factor * x[at], on threads."""
    n, factor = te.var("n"), te.scalar("factor", dtype)
    x, at = te.placeholder((n,), dtype, name="x"), te.placeholder((n,), "int32", name="at")
    y = te.compute((n,), lambda i: factor * x[at[i]], name="y")
    s = te.create_schedule(y)
    s[y].parallel(y.op.axis[0])
    return tedsl.build(s, [x, at, factor, y], target, "scale")


@pytest.fixture
def four_threads():
    before = tedsl.get_num_threads()
    tedsl.set_num_threads(4)
    yield
    tedsl.set_num_threads(before)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_subnormals_are_zeros_on_every_thread_and_only_during_the_call(dtype, four_threads):
    flushing, keeping = scale(FLUSH, dtype), scale("llvm", dtype)
    least, at = np.finfo(dtype).smallest_normal, np.arange(2_000_000, dtype="int32")
    normal, subnormal = (np.full(at.shape, value, dtype) for value in (least, least / 4))
    for kernel in flushing, pickle.loads(pickle.dumps(flushing)):
        assert not kernel(normal, at, 0.25).any() and not kernel(subnormal, at, 8.0).any()
        assert not kernel(subnormal[::-1], at, 8.0).any()
        assert (kernel(normal, at, 2.0) == 2 * least).all()
        assert (keeping(normal, at, 0.25).view("uint8") == subnormal.view("uint8")).all()
    assert TINY * np.float32(0.5) > 0


def test_the_mode_is_put_back_after_an_error():
    with pytest.raises(tedsl.BoundsError, match="x"):
        scale(FLUSH)(np.ones(1, "float32"), np.ones(1, "int32"), 1.0)
    assert TINY * np.float32(0.5) > 0


def test_it_holds_in_a_graph_in_place_and_when_compiled_again(tmp_path):
    x, data = graph.var("x", (5,)), np.full(5, TINY)
    assert not graph.build(graph.Function([x], x * 1e10), target=FLUSH)(data).any()
    t = te.placeholder((5,))
    y = t * 1e10
    kernel = tedsl.build(te.create_schedule(y), [t, y], FLUSH)
    kernel.save(tmp_path / "k")
    assert not tedsl.load(tmp_path / "k", "llvm")(data).any()
    assert tedsl.load(tmp_path / "k", "llvm -subnormals=keep")(data).all()
    assert not kernel(data, data).any()


@pytest.mark.parametrize("arm", [False, True], ids=["here", "arm"])
def test_it_holds_in_an_exported_kernel(arm, tmp_path):
    scale(FLUSH + " -mtriple=aarch64-linux-gnu" * arm).export(tmp_path / "k")
    body = r"""
        static float x[500000], y[500000];
        static int32_t at[500000];
        volatile float tiny = x[0] = 1e-40f;
        tedsl_scale_set_num_threads(3);
        int code = tedsl_scale(x, at, 1e10f, y, 500000), kept = 0;
        for (int i = 0; i < 500000; i++) kept += y[i] != 0;
        printf("%d %d %d\n", code, kept, tiny / 2 > 0);
    """
    assert run_c(tmp_path, body, arm=arm) == ["0 0 1"]


def test_another_value_is_refused():
    with pytest.raises(tedsl.TargetError, match="-subnormals is keep or flush, but got 'zero'"):
        scale("llvm -subnormals=zero")
