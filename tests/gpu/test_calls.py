"""Calling kernels for a GPU: other libraries' arrays and streams, copies, saving, and errors."""

import gc
import pickle
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import schedules
import tedsl
import topi
from schedules import records
from tedsl import te
from tedsl.runtime.cuda import driver, memory
from tedsl.runtime.cuda.arrays import GpuArray, to_gpu
from tedsl.runtime.cuda.dlpack import view_of
from tedsl.tuning import child, trials
from tedsl.tuning.problem import Problem
from tests.gpu.rig import toolkit
from tests.gpu.rig.driver import installed
from tests.topi.helpers import random

X = random((6, 8), "int32")


def built(args, outputs, target="cuda"):
    return tedsl.build(schedules.auto(outputs, target), [*args, *outputs], target, name="f")


@cache
def mirrored_sum():
    """`x + y[::-1] * scale`, for any number of rows."""
    x = te.placeholder((n := te.var("n"), 8), "int32", name="x")
    y, scale = te.placeholder((n, 8), "int32", name="y"), te.scalar("scale", "int32")
    return built(
        [x, y, scale],
        [te.compute((n, 8), lambda i, j: x[i, j] + y[n - 1 - i, j] * scale, name="z")],
    )


def strided(array, start, shape, strides):
    """Another view of an array on the GPU, in elements."""
    view, size = view_of(array, 1, ""), array.dtype.itemsize
    strides = tuple(size * stride for stride in strides)
    return GpuArray(
        view._replace(address=view.address + size * start, shape=shape, strides=strides), 0
    )


def test_numpy_arrays_are_copied_there_and_back(gpu):
    assert_array_equal(mirrored_sum()(X, X[:, ::-1], 3), X + X[::-1, ::-1] * 3)
    out = np.zeros((8, 6), "int32").T
    assert mirrored_sum()(X, X, 1, out) is out
    assert_array_equal(out, X + X[::-1])
    assert mirrored_sum()(X[:0], X[:0], 1).shape == (0, 8)


def test_pytorchs_tensors_on_the_cpu_are_copied_too(gpu):
    x = pytest.importorskip("torch").tensor(X)
    assert_array_equal(mirrored_sum()(x, x, 1), X + X[::-1])


def test_arrays_on_the_gpu_are_neither_copied_nor_waited_for(fake):
    x = to_gpu(X)
    mirrored_sum()(x, x, 1)
    fake.calls.clear()
    result = mirrored_sum()(x, x, 2)
    assert [name for name in fake.calls if "cpy" in name or "Sync" in name] == []
    assert fake.calls["cuLaunchKernel"] == 1
    assert_array_equal(result, X + X[::-1] * 2)
    del x, result
    gc.collect(0)
    assert not fake.allocations


def test_strided_misaligned_and_overlapping_arrays_on_the_gpu(gpu):
    flat = np.arange(100, dtype="int32")
    base, z = to_gpu(flat), to_gpu(np.zeros((8, 6), "int32"))
    mirrored_sum()(
        strided(base, 1, (6, 8), (8, 1)),
        strided(base, 7, (6, 8), (0, -1)),
        1,
        strided(z, 0, (6, 8), (1, 6)),
    )
    assert_array_equal(np.asarray(z).T, flat[1:49].reshape(6, 8) + flat[7::-1])
    x = to_gpu(X)
    assert mirrored_sum()(x, x, 1, x) is x
    assert_array_equal(x, X + X[::-1])
    assert toolkit.assemble(memory._copying_kernel(3, 2))


class Foreign:
    """As much of another library's array as DLPack shows."""

    def __init__(self, array):
        self.inner, self.asked, self.device = array, [], nullcontext()

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()

    def __dlpack__(self, stream=None):
        self.asked.append(stream)
        return self.inner.__dlpack__()


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_work_goes_on_the_current_stream_and_results_are_the_librarys_own(name, fake, monkeypatch):
    def empty(shape, dtype):
        return kind(to_gpu(np.empty(shape, dtype)))

    kind = type("Tensor", (Foreign,), {"__module__": name, "new_empty": staticmethod(empty)})
    stream = SimpleNamespace(cuda_stream=77, ptr=77)
    cuda = SimpleNamespace(current_stream=lambda gpu: stream, get_current_stream=lambda: stream)
    monkeypatch.setitem(
        sys.modules, name, SimpleNamespace(Tensor=kind, cuda=cuda, empty=empty, int32="int32")
    )
    x = kind(to_gpu(X))
    result = mirrored_sum()(x, x, 1)
    assert (type(result), set(x.asked), fake.launches[0].stream) == (kind, {77}, 77)
    assert_array_equal(result.inner, X + X[::-1])


def test_a_library_with_no_stream_to_ask_for_is_waited_for(fake):
    class Array(Foreign):
        def __array_namespace__(self):
            return SimpleNamespace(from_dlpack=Array)

    x = Array(to_gpu(X))
    fake.calls.clear()
    result = mirrored_sum()(x, x, 1)
    assert (type(result), set(x.asked), fake.calls["cuStreamSynchronize"]) == (Array, {1}, 1)


def test_bad_arguments_are_explained(fake):
    x, kernel = to_gpu(X), mirrored_sum()
    for args, error, message in [
        ((x, X, 1), tedsl.ArgumentError, r"1 \(x\) is on GPU 0, but .*2 \(y\) is on the CPU"),
        ((x, to_gpu(X, 1), 1), tedsl.ArgumentError, r"is on GPU 0, but .* is on GPU 1"),
        ((x, to_gpu(X[:2]), 1), tedsl.ShapeError, r"must have shape \(n, 8\) = \(6, 8\)"),
        ((x, to_gpu(X * 1.0), 1), tedsl.DTypeError, "must have dtype int32, but got float64"),
        ((x, "y", 1), tedsl.DTypeError, "but got 'y'"),
    ]:
        with pytest.raises(error, match=message):
            kernel(*args)
    with pytest.raises(tedsl.DTypeError, match="cannot be used as an array on the CPU"):
        tedsl.jit(topi.negative, target="llvm")(x)


@pytest.mark.parametrize(
    ("options", "target", "message"),
    [
        ({"version": 10020}, "cuda", "supports CUDA 10.2, but tedsl needs CUDA 11.2"),
        (
            {"version": 11040, "architecture": 90},
            "cuda -arch=sm_90",
            "CUDA 11.4, but this kernel's PTX is newer",
        ),
        ({"gpus": 0}, "cuda", "no CUDA-capable device"),
        ({"architecture": 75}, "cuda -arch=sm_80", "built for sm_80, but GPU 0 is an sm_75"),
    ],
)
def test_a_machine_that_cannot_run_a_kernel_says_why(options, target, message):
    with installed(**options), pytest.raises(tedsl.TargetError, match=message):
        tedsl.jit(topi.negative, target=target)(X)


def test_with_no_driver_a_kernel_builds_and_only_a_call_fails(fake, monkeypatch):
    def missing():
        raise OSError("libcuda.so.1: cannot open shared object file")

    monkeypatch.setattr(driver, "open_library", missing)
    assert ".entry" in mirrored_sum().get_source("ptx")
    with pytest.raises(tedsl.TargetError, match="needs NVIDIA's driver, which did not load"):
        mirrored_sum()(X, X, 1)


def test_exhausted_memory_names_the_array_and_leaks_nothing():
    n = te.var("n")
    squares = te.compute((n,), lambda i: i * i, name="squares")
    ends = te.compute((2,), lambda i: squares[i * (n - 1)], name="ends")
    with installed(memory=1 << 16) as fake:
        with pytest.raises(MemoryError, match=r"on the GPU for squares.* 800,000 bytes"):
            built([n], [squares])(100_000)
        with pytest.raises(MemoryError, match=r"for squares, a int64 array of shape \[100000\]"):
            tedsl.build(te.create_schedule(ends), [n, ends], "cuda")(100_000)
        gc.collect()
        assert not fake.allocations


def test_a_result_whose_shape_depends_on_data_stays_on_the_gpu(gpu):
    result = tedsl.jit(lambda x: x[x > 2])(to_gpu(X))
    assert isinstance(result, GpuArray)
    assert_array_equal(result, X[X > 2])


def test_kernels_are_saved_cached_and_built_again_for_another_gpu(gpu, tmp_path, monkeypatch):
    values = random(2000, "int32")
    x, large, small = te.placeholder((6, 8), "int32"), te.constant(values), te.constant(values[:8])
    y = te.compute(x.shape, lambda i, j: large[x[i, j] % 2000] + small[j])
    built([x], [y]).save(tmp_path / "f.tedsl")
    again = tedsl.load(tmp_path / "f.tedsl", target="cuda -arch=sm_75")
    with pytest.raises(tedsl.TargetError, match="scheduled for a GPU"):
        tedsl.load(tmp_path / "f.tedsl", target="llvm")
    assert toolkit.assemble(again.get_source("ptx"))
    monkeypatch.delattr("tedsl.driver.cuda.generate")
    for kernel in (
        again,
        built([x], [y]),
        tedsl.load(tmp_path / "f.tedsl"),
        pickle.loads(pickle.dumps(again)),
    ):
        assert_array_equal(kernel(X), values[X % 2000] + values[:8])


def test_a_kernel_of_this_format_keeps_working(gpu):
    kernel = tedsl.load(Path(__file__).parent / "samples" / "take_v2.tedsl")
    assert_array_equal(kernel(X[0], np.array([7, 0, 7])), X[0, [7, 0, 7]])
    with pytest.raises(tedsl.BoundsError, match=r"table\[8\] is out of bounds"):
        kernel(X[0], np.array([8]))


def test_jit_compiles_for_where_the_arrays_live(gpu):
    @tedsl.jit(inplace=True)
    def shift(x):
        x[1:] = x[:-1]
        return x.sum(0)

    wanted = np.concatenate([X[:1], X[:-1]])
    for x in (to_gpu(X), X.copy()):
        result = shift(x)
        assert type(result) is type(x)
        assert_array_equal(x, wanted)
        assert_array_equal(result, wanted.sum(0))


def test_bench_compares_results_on_the_gpu_and_waits_for_its_work(fake):
    negate, x = tedsl.jit(topi.negative), to_gpu(X)
    assert len(tedsl.bench(negate, x, against=tedsl.jit(lambda x: 0 - x), rounds=1).times) == 2
    assert fake.calls["cuCtxSynchronize"]
    with pytest.raises(tedsl.ArgumentError, match="differs from"):
        tedsl.bench(negate, x, against=lambda x: x)


def test_tune_tries_the_cost_models_candidates_and_logs_them_for_the_gpu_alone(
    gpu, tmp_path, monkeypatch
):
    def in_this_process(job):
        outcome = child.attempt(Problem.unpacked(job.packed), job)
        return replace(outcome, cpu=records.cpu_key())

    monkeypatch.setattr(
        trials,
        "run",
        lambda job: in_this_process(job) if job.packed else trials.Outcome(needs_problem=True),
    )
    monkeypatch.setattr(child, "_alarm", lambda seconds: None)
    function, log = tedsl.jit(lambda x: x.max(1)), tmp_path / "log.jsonl"
    kernel = tedsl.tune(function, to_gpu(X), trials=2, log=log, quiet=True)
    assert_array_equal(kernel(to_gpu(X)), X.max(1))
    tried = records.Log(log).records()
    assert len(tried) > 2 and not any(record.error for record in tried)
    outputs = function.trace(X).outputs
    assert records.tuned(outputs, log, "cuda") and not records.tuned(outputs, log, "llvm")
