"""Schedules with bound loops: what they compute, where they wait, and which are refused."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import ScheduleError, te
from tedsl.arrays import numpy_dtype
from tests.gpu.fuzz import fuzz
from tests.gpu.rig import toolkit
from tests.topi.helpers import random

BX, BY, TX, TY = map(te.thread_axis, ("blockIdx.x", "blockIdx.y", "threadIdx.x", "threadIdx.y"))
pytestmark = pytest.mark.usefixtures("gpu")


def build(s, args, target="cuda"):
    kernel = tedsl.build(s, args, target)
    assert toolkit.assemble(kernel.get_source("ptx"))
    return kernel


def spread(stage, axis, threads):
    blocks, inner = stage.split(axis, threads)
    stage.bind(blocks, BX)
    stage.bind(inner, TX)
    return blocks, inner


def window_sum(n, scope="shared", reach=2):
    x = te.placeholder((n + reach,), "int32", name="x")
    y = te.compute((n,), lambda i: x[i] + x[i + reach], name="y")
    s = te.create_schedule(y)
    _, thread = spread(s[y], y.op.axis[0], 32)
    copy = s.cache_read(x, scope, [y])
    s[copy].compute_at(s[y], thread)
    s[copy].bind(s[copy].split(copy.op.axis[0], 32)[1], TX)
    return s, [x, y]


def test_a_shared_stage_covers_what_the_whole_block_reads():
    assert str(tedsl.lower(*window_sum(64))).splitlines()[1:] == [
        "    with launch():",
        "        for i_outer in blockIdx.x(2):",
        "            x_shared = shared((34,), int32)",
        "            for i_inner in threadIdx.x(32):",
        "                for i0_outer in range(2):",
        "                    if i0_outer * 32 + i_inner < 34:",
        "                        x_shared[i0_outer * 32 + i_inner] = "
        "x[i0_outer * 32 + i_outer * 32 + i_inner]",
        "                barrier()",
        "                y[i_outer * 32 + i_inner] = x_shared[i_inner] + x_shared[i_inner + 2]",
    ]


def test_threads_past_a_ragged_edge_still_load_and_wait():
    kernel = build(*window_sum(te.var("n")))
    for n in (0, 1, 31, 32, 70):
        x = random(n + 2, "int32")
        assert_array_equal(kernel(x), x[:-2] + x[2:])


@pytest.mark.parametrize(
    ("dtype", "across", "rows"),
    [("int8", 8, 4), ("float16", 32, 2), ("float64", 96, 1), ("int64", 5, 3), ("bool", 64, 1)],
)
def test_threads_share_a_reduction_whether_or_not_they_fill_warps(dtype, across, rows):
    x = te.placeholder((7, te.var("n")), dtype)
    k = te.reduce_axis((0, x.shape[1]))
    y = te.compute((7,), lambda i: te.max(x[i, k], axis=k))
    s = te.create_schedule(y)
    blocks, row = s[y].split(y.op.axis[0], rows)
    for loop, axis in (blocks, BX), (row, TY), (s[y].split(k, across)[1], TX):
        s[y].bind(loop, axis)
    kernel = build(s, [x, y])
    for data in (random((7, 3), dtype), random((7, 201), dtype)):
        assert_array_equal(kernel(data), data.max(1))


def test_threads_share_a_reduction_of_pairs_in_each_turn_of_a_loop():
    argmax = te.comm_reducer(
        lambda a, b: tuple(te.if_then_else(a[0] > b[0], *pair) for pair in zip(a, b, strict=True)),
        lambda value, index: (te.min_value(value), te.const(-1, index)),
    )
    x, k = te.placeholder((3, 150), "int32"), te.reduce_axis((0, 150))
    value, index = te.compute((3,), lambda i: argmax((x[i, k], k), axis=k))
    s = te.create_schedule(value)
    s[value].bind(s[value].split(k, 64)[1], TX)
    data = np.random.default_rng(0).permutation(450).reshape(3, 150).astype("int32")
    assert_array_equal(build(s, [x, value, index])(data), (data.max(1), data.argmax(1)))


@pytest.mark.parametrize(
    ("dtype", "combine"),
    [
        ("int32", "add"),
        ("float32", "add"),
        ("float32", "max"),
        ("uint8", "add"),
        ("int64", "min"),
        ("bfloat16", "max"),
    ],
)
def test_a_scatter_that_commutes_is_atomic(dtype, combine):
    where, values = te.placeholder((100,), "int32"), te.placeholder((100,), dtype)
    init = te.placeholder((7,), dtype)
    y = te.scatter(init, (100,), lambda i: (where[i], values[i]), combine=combine)
    s = te.create_schedule(y)
    spread(s[y], y.op.axis[0], 32)
    at, data = (
        random(100, "uint8").astype("int32") % 7,
        random(100, "uint8", 1).astype(numpy_dtype(dtype)),
    )
    wanted = np.full(7, 5, data.dtype)
    result = build(s, [where, values, init, y])(at, data, wanted)
    {"add": np.add, "max": np.maximum, "min": np.minimum}[combine].at(wanted, at, data)
    assert_array_equal(result, wanted)


def test_each_block_counts_into_a_histogram_of_its_own_in_shared_memory():
    x, zeros = te.placeholder((3, 100), "uint8"), te.compute((3, 256), lambda row, bin: 0)
    counts = te.scatter(zeros, x.shape, lambda row, i: ((row, x[row, i]), 1), combine="add")
    y = te.compute(counts.shape, lambda row, bin: counts[row, bin] * 2)
    s = te.create_schedule(y)
    s[y].bind(y.op.axis[0], BX)
    s[y].bind(y.op.axis[1], TX)
    s[counts].compute_at(s[y], y.op.axis[0])
    s[counts].bind(counts.op.axis[1], TX)
    kernel, data = build(s, [x, y]), random((3, 100), "uint8")
    assert_array_equal(kernel(data), [2 * np.bincount(row, minlength=256) for row in data])
    assert "atom.shared" in kernel.get_source()


def test_a_barrier_in_a_loop_that_differs_among_threads_is_refused():
    x = te.placeholder((8,), name="x")

    def prefix(i):
        k = te.reduce_axis((0, i), name="k")
        return te.sum(x[k], axis=k)

    y = te.compute((8,), prefix, name="y")
    s = te.create_schedule(y)
    s[y].bind(y.op.axis[0], TX)
    s[s.cache_read(x, "shared", [y])].compute_at(s[y], y.op.reduce_axis[0])
    with pytest.raises(ScheduleError, match="loop k around it may not run equally often in each"):
        tedsl.lower(s, [x, y])


def test_scalars_of_every_width_reach_the_threads():
    flag, small, half, wide = (te.scalar("s", x) for x in ("bool", "int8", "float16", "float64"))
    y = te.compute((4,), lambda i: te.if_then_else(flag, small * i, half) + wide)
    kernel = build(te.create_schedule(y), [flag, small, half, wide, y])
    assert kernel(True, -3, 0.5, 0.25).tolist() == [0.25, -2.75, -5.75, -8.75]
    assert kernel(False, -3, 0.5, 0.25).tolist() == [0.75] * 4


@pytest.mark.slow
def test_a_pipeline_is_not_limited_by_pythons_stack():
    stages = [te.placeholder((4,), "int32")]
    for _ in range(600):
        stages.append(te.compute((4,), lambda i: stages[-1][3 - i] + 1))
    kernel = tedsl.build(te.create_schedule(stages[-1]), [stages[0], stages[-1]], "cuda")
    assert kernel(np.arange(4, dtype="int32")).tolist() == [600, 601, 602, 603]


def diffusion(shape=(5, 8, 8)):
    x = te.placeholder(shape[1:], "int32", name="x")

    def step(heat, t, i, j):
        return te.if_then_else(
            t == 0, x[i, j], heat[t - 1, i, te.maximum(j - 1, 0)] + heat[t - 1, i, j]
        )

    heat = te.recurrence(shape, "int32", step, name="heat")
    return te.create_schedule(heat), x, heat


@pytest.mark.parametrize(("axis", "launches"), [(TX, 1), (BX, 5)])
def test_the_steps_of_a_recurrence_wait_at_a_barrier_or_between_launches(axis, launches, fake):
    s, x, heat = diffusion()
    s[heat].bind(heat.op.axis[2], axis)
    s[heat].bind(heat.op.axis[1], TY)
    steps = [random((8, 8), "int32")]
    for _ in range(4):
        steps.append(steps[-1] + steps[-1][:, [0, *range(7)]])
    assert_array_equal(build(s, [x, heat])(steps[0]), steps)
    assert len(fake.launches) == launches


def test_an_unrolled_loop_of_the_host_launches_each_step_of_a_scan():
    x, state = (te.placeholder(shape, "int32") for shape in [(te.var("n"), 5)] * 2)
    step = te.compute(x.shape, lambda t, j: state[t - 1, j] + x[t, j])
    total = te.scan(te.compute((1, 5), lambda _, j: x[0, j]), step, state)
    s, data = te.create_schedule(total), random((7, 5), "int32")
    s[total].unroll(total.op.axis[0])
    s[step].bind(step.op.axis[1], BX)
    assert_array_equal(build(s, [x, total])(data), data.cumsum(0))


@pytest.mark.parametrize("axis", [None, TX])
def test_a_sum_in_a_recurrence_starts_and_ends_within_one_launch(axis):
    x, k = te.placeholder((4, 4), "int32"), te.reduce_axis((0, 4))

    def step(power, t, j):
        return te.sum(te.if_then_else(t == 0, 1, power[t - 1, k]) * x[k, j], axis=k)

    power = te.recurrence((3, 4), "int32", step)
    s, data = te.create_schedule(power), random((4, 4), "int32")
    (own,), j = s[power].op.reduce_axis, power.op.axis[1]
    s[power].reorder(own, j)
    s[power].bind(j, BX)
    if axis:
        s[power].bind(own, axis)
    wanted = [np.linalg.matrix_power(data, t + 1).sum(0) for t in range(3)]
    assert_array_equal(build(s, [x, power])(data), wanted)


def test_a_loop_that_carries_a_dependence_is_refused_with_a_witness():
    s, _, heat = diffusion()
    with pytest.raises(
        ScheduleError, match=r"iteration t=1 reads heat\[0, 0, 0\], which iteration t=0 writes"
    ):
        s[heat].bind(heat.op.axis[0], TX)


def test_blocks_that_would_have_to_wait_for_each_other_are_refused_with_a_witness():
    s, x, heat = diffusion()
    t, i, j = heat.op.axis
    s[heat].reorder(i, t, j)
    s[heat].bind(i, BY)
    s[heat].bind(j, BX)
    witness = r"block blockIdx.x=0 writes heat\[0, 0, 0\], which block blockIdx.x=1 reads"
    with pytest.raises(ScheduleError, match=witness):
        tedsl.lower(s, [x, heat])


def test_blocks_cannot_share_a_reduction_nor_threads_a_plain_scatter():
    x, k = te.placeholder((9,), "int32", name="x"), te.reduce_axis((0, 9), name="k")
    total = te.compute((), lambda: te.sum(x[k], axis=k), name="total")
    with pytest.raises(ScheduleError, match=r"(?s)iteration k=1 updates total\[\].*rfactor"):
        te.create_schedule(total)[total].bind(k, BX)
    last = te.scatter(x, (9,), lambda i: (i // 2, x[i]), name="last")
    with pytest.raises(
        ScheduleError, match=r"iteration i=1 writes last\[0\], which iteration i=0 also"
    ):
        te.create_schedule(last)[last].bind(last.op.axis[0], TX)


def doubled(*shape):
    x = te.placeholder(shape, name="x")
    y = te.compute(shape, lambda i, j: x[i, j] * 2, name="y")
    return te.create_schedule(y), x, y


@pytest.mark.parametrize(
    ("shape", "axes", "message"),
    [
        ((64, 32), (TY, TX), "2048 threads, 64 along threadIdx.y by 32 along threadIdx.x"),
        ((70000, 2), (BY, TX), "blockIdx.y would count to 70000, and its limit is 65535"),
        ((4, 4), (TX, TX), "i and j would both be threadIdx.x"),
        ((4, 4), (TX, "warp"), "'warp' is not a thread axis"),
    ],
)
def test_a_binding_past_a_limit_is_refused(shape, axes, message):
    s, _, y = doubled(*shape)
    with pytest.raises(ScheduleError, match=message):
        for loop, axis in zip(y.op.axis, axes, strict=True):
            s[y].bind(loop, axis)


def test_a_limit_that_depends_on_sizes_is_checked_at_the_call():
    s, x, y = doubled(2, te.var("n"))
    s[y].bind(y.op.axis[1], TX)
    with pytest.raises(ScheduleError, match=r"j is bound to threadIdx.x"):
        s[y].split(y.op.axis[1], 2)
    kernel = build(s, [x, y])
    assert_array_equal(kernel(np.ones((2, 1024), "float32")), 2)
    with pytest.raises(
        tedsl.ShapeError, match=r"y needs 1025 along threadIdx.x, and the limit is 1024"
    ):
        kernel(np.ones((2, 1025), "float32"))


def test_shared_memory_is_limited_by_the_architecture():
    with pytest.raises(
        ScheduleError, match="80128 bytes of shared memory on sm_75, and the limit is 65536"
    ):
        tedsl.build(*window_sum(64, reach=20000), "cuda")
    assert "sm_86" in tedsl.build(*window_sum(64, reach=20000), "cuda -arch=sm_86").get_source()
    x = random(13064, "int32")  # Over 48 KiB, for which the driver must be asked.
    assert_array_equal(build(*window_sum(64, reach=13000))(x), x[:64] + x[-64:])


def test_threads_cannot_fill_a_local_stage_together():
    with pytest.raises(
        ScheduleError, match=r'it is "local".*loop i0_inner is bound to threadIdx.x'
    ):
        tedsl.lower(*window_sum(40, "local"))


def test_a_bound_schedule_is_not_for_a_cpu():
    with pytest.raises(tedsl.TargetError, match='needs target="cuda"'):
        tedsl.build(*window_sum(40))
    with pytest.raises(tedsl.TargetError, match="explain knows only CPUs"):
        tedsl.explain(*window_sum(40))


def test_an_index_from_data_is_checked_and_the_failing_thread_still_meets_its_barrier():
    table, at = te.placeholder((5,), name="table"), te.placeholder((40,), "int64", name="at")
    taken = te.compute((40,), lambda i: table[at[i]], name="taken")
    y = te.compute((40,), lambda i: taken[39 - i], name="y")
    s = te.create_schedule(y)
    s[y].bind(y.op.axis[0], TX)
    s[taken].compute_at(s[y], y.op.axis[0])
    s[taken].bind(taken.op.axis[0], TX)
    kernel, values, indices = build(s, [table, at, y]), random(5), np.arange(40) % 5
    assert_array_equal(kernel(values, indices), values[indices][::-1])
    indices[17] = 2**40
    with pytest.raises(
        tedsl.BoundsError, match=r"table\[1099511627776\] is out of bounds in taken"
    ):
        kernel(values, indices)


def test_without_fma_a_product_is_rounded_before_its_sum():
    x = te.placeholder((64,))
    y = te.compute((64,), lambda i: x[i] * x[63 - i] + x[i])
    s, data = te.create_schedule(y), random(64)
    s[y].bind(y.op.axis[0], TX)
    kernel = build(s, [x, y], "cuda -fma=off")
    assert_array_equal(kernel(data), data * data[::-1] + data)
    assert "mul.rn.f32" in kernel.get_source("ptx")  # Without .rn, ptxas would fuse the two.


@pytest.mark.parametrize(
    ("seeds", "auto"),
    [
        (range(12), False),
        (range(3), True),
        pytest.param(range(2700), False, marks=pytest.mark.slow),
        pytest.param(range(300), True, marks=pytest.mark.slow),
    ],
)
def test_random_schedules_are_right_or_refused(seeds, auto):
    counts = Counter()
    for seed in seeds:
        fuzz(seed, counts, auto)
    assert counts["right"] >= 0.6 * len(seeds)
