"""Scripts in the style of TVM's classic GPU tutorials, run in the interpreter of PTX."""

import numpy as np
import pytest

import tedsl.compat as tvm
from tedsl.compat import autotvm, relay, te, topi
from tedsl.compat.contrib import graph_executor
from tedsl.tuning import child, trials
from tedsl.tuning.problem import Problem
from tests.gpu.rig.driver import installed


@pytest.fixture(autouse=True)
def interpreter():
    with installed():
        yield


def random(*shape):
    return np.random.default_rng(shape).uniform(0, 1, shape).astype("float32")


def run(s, args, inputs, shape):
    dev, function = tvm.gpu(0), tvm.build(s, args, "cuda")
    out = tvm.nd.array(np.zeros(shape, "float32"), dev)
    function(*(tvm.nd.array(x, dev) for x in inputs), out)
    return out.asnumpy()


def test_vector_add(tmp_path):
    n, target = te.var("n"), tvm.target.Target(target="cuda", host="llvm")
    A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
    C = te.compute(A.shape, lambda i: A[i] + B[i], name="C")
    s = te.create_schedule(C.op)
    bx, tx = s[C].split(C.op.axis[0], factor=64)
    s[C].bind(bx, te.thread_axis("blockIdx.x"))
    s[C].bind(tx, te.thread_axis("threadIdx.x"))
    assert "threadIdx.x" in str(tvm.lower(s, [A, B, C], simple_mode=True))
    fadd = tvm.build(s, [A, B, C], target=target, name="myadd")
    assert ".entry" in fadd.imported_modules[0].get_source()

    dev = tvm.device(target.kind.name, 0)
    assert dev == tvm.cuda() and dev.exist and tvm.testing.device_enabled("cuda")
    a, c = tvm.nd.array(random(100), dev), tvm.nd.empty((100,), "float32", dev)
    assert fadd.time_evaluator(fadd.entry_name, dev, number=1)(a, a, c).mean > 0
    tvm.testing.assert_allclose(c.numpy(), 2 * random(100))

    fadd.export_library(tmp_path / "myadd.so")
    tvm.runtime.load_module(tmp_path / "myadd.so")(a.copyfrom(np.ones(100)), a, c)
    assert c.device == dev and c.copyto(tvm.cpu()).numpy().tolist() == [2] * 100


def test_a_reduction_across_threads():
    n, m = te.var("n"), te.var("m")
    A, k = te.placeholder((n, m), name="A"), te.reduce_axis((0, m), "k")
    B = te.compute((n,), lambda i: te.sum(A[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    BF = s.rfactor(B, s[B].split(B.op.reduce_axis[0], factor=16)[1])
    xo, xi = s[B].split(s[B].op.axis[0], factor=4)
    s[B].bind(xo, te.thread_axis("blockIdx.x"))
    s[B].bind(xi, te.thread_axis("threadIdx.y"))
    s[B].bind(s[B].op.reduce_axis[0], tx := te.thread_axis("threadIdx.x"))
    s[BF].compute_at(s[B], s[B].op.reduce_axis[0])
    s[B].set_store_predicate(tx.var.equal(0))
    tvm.testing.assert_allclose(run(s, [A, B], [a := random(6, 40)], 6), a.sum(1), rtol=1e-5)


def test_a_scan_whose_stages_are_bound():
    m, n = te.var("m"), te.var("n")
    X, state = te.placeholder((m, n), name="X"), te.placeholder((m, n))
    init = te.compute((1, n), lambda _, i: X[0, i])
    update = te.compute((m, n), lambda t, i: state[t - 1, i] + X[t, i])
    s = te.create_schedule((result := te.scan(init, update, state, inputs=[X])).op)
    block, thread = te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
    for stage in init, update:
        outer, inner = s[stage].split(stage.op.axis[1], factor=32)
        s[stage].bind(outer, block)
        s[stage].bind(inner, thread)
    x = random(4, 40)
    tvm.testing.assert_allclose(run(s, [X, result], [x], x.shape), x.cumsum(0), rtol=1e-6)


def test_a_product_with_shared_memory_and_virtual_threads():
    A, B = te.placeholder((16, 32), name="A"), te.placeholder((16, 32), name="B")
    k = te.reduce_axis((0, 16), name="k")
    C = te.compute((32, 32), lambda i, j: te.sum(A[k, i] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    shared = [s.cache_read(each, "shared", [C]) for each in (A, B)]
    local = [s.cache_read(each, "local", [C]) for each in shared]
    CL = s.cache_write(C, "local")
    threads = [te.thread_axis((0, 4), f"threadIdx.{name}") for name in "yx"]
    loops = []
    for axis, name, thread in zip(C.op.axis, "yx", threads, strict=True):
        block, axis = s[C].split(axis, factor=16)
        virtual, axis = s[C].split(axis, nparts=2)
        own, axis = s[C].split(axis, nparts=4)
        s[C].bind(block, te.thread_axis(f"blockIdx.{name}"))
        s[C].bind(virtual, te.thread_axis((0, 2), "vthread", name=f"v{name}"))
        s[C].bind(own, thread)
        loops.append([block, virtual, own, axis])
    s[C].reorder(*(loop for pair in zip(*loops, strict=True) for loop in pair))
    s[CL].compute_at(s[C], loops[1][2])
    ko, ki = s[CL].split(s[CL].op.reduce_axis[0], factor=4)
    s[CL].reorder(ko, ki, *s[CL].op.axis)
    for tile, row in zip(shared, local, strict=True):
        s[tile].compute_at(s[CL], ko)
        s[row].compute_at(s[CL], ki)
        for axis, thread in zip(s[tile].op.axis, threads, strict=True):
            s[tile].bind(s[tile].split(axis, nparts=4)[0], thread)
        s[tile].double_buffer()
    a, b = random(16, 32), random(32, 16).T.copy()
    tvm.testing.assert_allclose(run(s, [A, B, C], [a, b], (32, 32)), a.T @ b, rtol=1e-5)


def test_topis_default_schedules():
    a, b = te.placeholder((6, 5), name="a"), te.placeholder((5,), name="b")
    total = topi.sum((a + b) * b / 2.0, axis=1)
    with tvm.target.cuda():
        schedules = topi.cuda.schedule_reduce(total), topi.generic.schedule_reduce([total])
    x, y = random(6, 5), random(5)
    for s in schedules:
        assert "threadIdx.x" in str(tvm.lower(s, [a, b], simple_mode=True))
        tvm.testing.assert_allclose(run(s, [a, b, total], [x, y], 6), (x + y) @ y / 2, rtol=1e-5)


def test_a_relay_function_through_the_graph_executor():
    x, w = relay.var("x", shape=(2, 4)), relay.var("w", shape=(3, 4))
    function, dev = relay.Function([x, w], relay.nn.relu(relay.nn.dense(x, w))), tvm.cuda()
    library = relay.build(
        function, tvm.target.cuda(), params={"w": tvm.nd.array(random(3, 4), dev)}
    )
    module = graph_executor.GraphModule(library["default"](dev))
    module.run(x=tvm.nd.array(random(2, 4), dev))
    out = module.get_output(0, tvm.nd.empty((2, 3), ctx=dev))
    tvm.testing.assert_allclose(out.numpy(), random(2, 4) @ random(3, 4).T, rtol=1e-5)


def test_a_template_chooses_how_many_threads(monkeypatch, tmp_path):
    """Trials run in this process, which has the interpreter."""
    monkeypatch.setattr(trials, "run", lambda job: child.attempt(Problem.unpacked(job.packed), job))
    monkeypatch.setattr(child, "_alarm", lambda seconds: None)

    @autotvm.template("tests/double")
    def double(n):
        A = te.placeholder((n,), name="A")
        s, cfg = te.create_schedule((B := A * 2.0).op), autotvm.get_config()
        cfg.define_knob("threads", [2048, 32])
        block, thread = s[B].split(B.op.axis[0], cfg["threads"].val)
        s[B].bind(block, te.thread_axis("blockIdx.x"))
        s[B].bind(thread, te.thread_axis("threadIdx.x"))
        return s, [A, B]

    tuner = autotvm.tuner.GridSearchTuner(autotvm.task.create("tests/double", [2048], "cuda"))
    callback = autotvm.callback.log_to_file(log := tmp_path / "double.log")
    tuner.tune(2, autotvm.measure_option("local", "local"), callbacks=[callback])
    with autotvm.apply_history_best(log), tvm.target.cuda():
        tvm.testing.assert_allclose(run(*double(2048), [x := random(2048)], 2048), 2 * x)
