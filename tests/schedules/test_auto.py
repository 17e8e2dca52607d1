"""`schedules.auto` gives NumPy's answers, and the loops that each structure calls for."""

import re
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import schedules
import tedsl
import topi
from schedules.default import alternatives
from tedsl import te
from tedsl.schedule import record

RNG = np.random.default_rng(0)


def integers(*shape, dtype="int32"):
    return RNG.integers(-9, 10, shape).astype(dtype)


def lowered(output, inputs, target="llvm -mcpu=x86-64-v3"):
    return str(tedsl.lower(schedules.auto(output, target), [*inputs, output]))


def product(m, n, p, transposed=False):
    a = te.placeholder((m, p), name="a")
    b = te.placeholder((n, p) if transposed else (p, n), name="b")
    k = te.reduce_axis((0, p), name="k")
    right = (lambda j: b[j, k]) if transposed else (lambda j: b[k, j])
    return te.compute((m, n), lambda i, j: te.sum(a[i, k] * right(j), axis=k), name="c"), [a, b]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_products_are_exact_at_awkward_sizes(dtype, dynamic):
    matmul = tedsl.jit(topi.matmul, dynamic=dynamic)
    dense = tedsl.jit(topi.nn.dense, dynamic=dynamic)
    for m, n, p in [(1, 70, 300), (37, 101, 67), (50, 3, 9), (20, 40, 5001), (4, 5, 0)]:
        a, b = integers(m, p, dtype=dtype), integers(p, n, dtype=dtype)
        assert_array_equal(matmul(a, b), a @ b)
        assert_array_equal(dense(a, b.T.copy()), a @ b)


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
@pytest.mark.parametrize("shape", [(64, 128), (77, 131), (3, 33, 20)])
def test_transposes_move_every_element(shape, dtype):
    data = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    assert_array_equal(tedsl.jit(topi.transpose)(data), data.T)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(2**25,), (2**12, 2**13)])
def test_a_long_float_sum_is_as_accurate_as_numpys(shape, dynamic):
    total = tedsl.jit(topi.sum, dynamic=dynamic)(np.full(shape, 0.1, "float32"))
    assert_allclose(total, 2**25 * float(np.float32(0.1)), rtol=1e-5)


@pytest.mark.parametrize(
    ("target", "tile"),
    [("-mcpu=x86-64-v3", "(6, 16)"), ("-mcpu=x86-64-v4", "(6, 64)"), ("-mcpu=x86-64", "(6, 8)")],
)
def test_the_register_tile_follows_the_target(target, tile):
    assert f"empty({tile}, float32)" in lowered(*product(600, 512, 512), f"llvm {target}")


def test_a_users_contraction_is_packed_and_its_tail_fused():
    c, inputs = product(600, 512, 512, transposed=True)
    text = lowered(te.compute(c.shape, lambda i, j: te.maximum(c[i, j], 0)), inputs)
    assert "c = empty((6, 16), float32)" in text
    assert "b_packed = empty(" in text


def test_row_statistics_are_computed_beside_their_rows():
    x = te.placeholder((512, 1024), name="x")
    rows = re.findall(r"empty\(\((\d+),", lowered(topi.nn.softmax(x), [x]))
    assert rows
    assert max(map(int, rows)) < 512


def test_a_reduction_repeated_along_a_row_is_computed_once_per_row():
    x, k = te.placeholder((8, 1000), name="x"), te.reduce_axis((0, 1000), name="k")
    shares = te.compute(x.shape, lambda i, j: x[i, j] / te.sum(x[i, k], axis=k))
    assert "sum(" not in lowered(shares, [x])


def test_only_enough_work_goes_parallel():
    small, large = te.placeholder((10, 10)), te.placeholder((1000, 1000))
    assert "parallel" not in lowered(te.exp(small), [small])
    assert "parallel" in lowered(te.exp(large), [large])


def test_the_printed_schedule_rebuilds_the_same_loops():
    q, k, v = (te.placeholder((1, 2, 40, 32), name=name) for name in "qkv")
    out = topi.nn.scaled_dot_product_attention(q, k, v)
    s, names = schedules.auto(out), {"te": te, out.name: out}
    exec(s.as_python(), names)
    assert str(tedsl.lower(names["s"], [q, k, v, out])) == str(tedsl.lower(s, [q, k, v, out]))


def test_a_register_tile_takes_its_rows_from_a_static_axis_before_a_symbolic_batch():
    x, w = te.placeholder((te.var("batch"), 7, 64), name="x"), te.placeholder((64, 16), name="w")
    text = lowered(topi.matmul(x, w), [x, w])
    assert "unrolled(4)" in text
    assert "< batch" not in text


def test_a_contraction_written_by_broadcasting_packs_its_operand_and_not_its_terms():
    def distances(a, b):
        return topi.sum((topi.expand_dims(a, 1) - topi.expand_dims(b, 0)) ** 2, axis=-1)

    a, b = integers(30, 20, dtype="float32"), integers(70, 20, dtype="float32")
    assert_array_equal(tedsl.jit(distances)(a, b), ((a[:, None] - b) ** 2).sum(-1))
    inputs = [te.placeholder(x.shape) for x in (a, b)]
    assert re.search(r"_packed = empty\(\((\d+, )?20, \d+\),", lowered(distances(*inputs), inputs))


def clamped_window(x):
    k = te.reduce_axis((-2, 3), name="k")
    last = x.shape[0] - 1
    return te.compute(x.shape, lambda i: te.sum(x[te.minimum(te.maximum(i + k, 0), last)], axis=k))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_clamp_is_left_out_away_from_the_edges(dynamic):
    compiled = tedsl.jit(clamped_window, dynamic=dynamic)
    for x in map(integers, (1, 17, 18, 50, 100)):
        assert_array_equal(compiled(x), np.convolve(np.pad(x, 2, "edge"), [1] * 5, "valid"))
    x = te.placeholder((te.var("n") if dynamic else 100,), name="x")
    assert re.search(r"x\[[^(\]]*\]", lowered(clamped_window(x), [x]).split("\n", 1)[1])


def test_a_size_that_turns_out_to_be_one_broadcasts_without_a_gather():
    add = tedsl.jit(topi.add, dynamic=True)
    for left, right in [(40, 1), (1, 40), (40, 40), (1, 1), (0, 1)]:
        a, b = integers(3, left), integers(3, right)
        assert_array_equal(add(a, b), a + b)
    assert "gather" not in add.kernel(a, b).get_source("ll")


def test_threads_share_the_free_axes_of_ordered_stages():
    x, data = te.placeholder((100, 5000), "int32", name="x"), integers(100, 5000)
    assert_array_equal(tedsl.jit(topi.cumsum)(data, 0), data.cumsum(0))
    assert_array_equal(tedsl.jit(topi.sort)(data), np.sort(data))
    assert "parallel" in lowered(topi.cumsum(x, 0), [x]).splitlines()[1]
    assert "in parallel" in lowered(topi.sort(x), [x])


def test_a_fused_pass_prefetches_only_the_lines_that_it_will_read():
    x = te.placeholder((20, 100, 1000), name="x")
    (hint,) = set(re.findall(r"for line in (.*):", lowered(te.exp(x), [x])))
    assert hint == "unrolled(2)"


@pytest.mark.parametrize(
    ("function", "oracle"),
    [
        (lambda x: x + 1, lambda x: x + 1),
        (lambda x: topi.reshape(x, -1), np.ravel),
        (lambda x: topi.max(x, (2, 3)), lambda x: x.max((2, 3))),
    ],
)
def test_fused_symbolic_axes_are_read_as_whole_vectors(function, oracle):
    compiled, x = tedsl.jit(function, dynamic=True), integers(2, 3, 7, 11)
    assert_array_equal(compiled(x), oracle(x))
    assert "gather" not in compiled.kernel(x).get_source("ll")


def test_threads_reduce_bands_of_whole_rows():
    data = integers(1001, 301)
    assert_array_equal(tedsl.jit(topi.sum)(data, 0), data.sum(0))
    assert_array_equal(tedsl.jit(topi.argmin)(data, 0), data.argmin(0))
    x = te.placeholder(data.shape, name="x")
    assert "empty((8, 301), float32)" in lowered(topi.sum(x, 0), [x])


def test_a_product_with_few_columns_fills_its_lanes_along_the_sum():
    assert "for k_inner in vectorized(8)" in lowered(*product(600, 3, 512))
    a, b = integers(61, 100, dtype="float32"), integers(100, 3, dtype="float32")
    assert_array_equal(tedsl.jit(topi.matmul)(a, b), a @ b)


@pytest.mark.parametrize("target", ["llvm -mcpu=x86-64-v3", "llvm -mcpu=x86-64-v4"])
@pytest.mark.parametrize("columns", [16, 40, 100, 384])
def test_threads_share_a_deep_product_however_few_its_columns(columns, target):
    assert "in parallel" in lowered(*product(500, columns, 9000), target)


def test_a_deep_product_with_few_columns_is_exact():
    a, b = integers(50, 20000, dtype="float32"), integers(20000, 40, dtype="float32")
    assert_array_equal(tedsl.jit(topi.matmul)(a, b), a @ b)


@pytest.mark.parametrize("rows", [120, 128, te.var("rows")])
def test_fetching_the_next_panel_takes_one_request_in_four_steps(rows):
    x, w = te.placeholder((rows, 768), name="x"), te.placeholder((24, 768, 16), name="w")
    text = lowered(topi.nn.contrib_dense_pack(x, w, 384), [x, w])
    assert "prefetch(w[" in text
    assert "for line in" not in text


def test_a_wide_tile_fetches_its_panel_some_steps_ahead():
    text = lowered(*product(600, 640, 512), "llvm -mcpu=x86-64-v4")
    assert re.search(r"prefetch\(b_packed\[.*k_inner \+ 8, line \* 16\]\)", text)
    assert "prefetch(b_packed" not in lowered(*product(600, 640, 512))


def test_a_sum_of_rows_fetches_the_next_ones_only_from_beyond_l3():
    def columns(rows):
        x = te.placeholder((rows, 1030), "int32", name="x")
        return topi.sum(x, 0), [x]

    assert "prefetch(x[" not in lowered(*columns(300))
    total, (x,) = columns(2051)
    assert "prefetch(x[" in lowered(total, [x])
    s, data = schedules.auto(total, "llvm -mcpu=x86-64-v3"), integers(2051, 1030)
    assert_array_equal(tedsl.build(s, [x, total])(data), data.sum(0))


@pytest.mark.parametrize(
    ("transposed", "dynamic"),
    [
        (False, False),
        (True, False),
        *(pytest.param(x, True, marks=pytest.mark.slow) for x in (0, 1)),
    ],
)
def test_a_users_product_of_bytes_uses_the_dot_instruction(transposed, dynamic):
    def widened(a, b):
        a, b = a.astype("int32"), b.astype("int32")
        return a @ (b.T if transposed else b)

    a, b = (RNG.integers(-128, 128, shape).astype("int8") for shape in [(37, 75), (75, 41)])
    operands = a, b.T.copy() if transposed else b
    assert_array_equal(tedsl.jit(widened, dynamic=dynamic)(*operands), a.astype("int32") @ b)
    for cpu, instruction in ("x86-64-v3", "vpmaddwd"), ("znver4", "vpdpbusd"):
        built = tedsl.jit(
            widened, dynamic=dynamic, target=f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}"
        )
        assert instruction in built.kernel(*operands).get_source("asm")


@pytest.mark.parametrize("dynamic", [False, True])
def test_causal_attention_streams(dynamic):
    attention = tedsl.jit(topi.nn.scaled_dot_product_attention, dynamic=dynamic)
    q, k, v = RNG.standard_normal((3, 2, 211, 8), "float32")
    weights = np.tril(np.exp(q @ k.mT / np.sqrt(8)))
    expected = weights / weights.sum(-1, keepdims=True) @ v
    assert_allclose(attention(q, k, v, is_causal=True), expected, atol=1e-5)
    assert (
        ".stream(" in attention.schedule_for(attention.trace(q, k, v, is_causal=True)).as_python()
    )


def test_outputs_that_read_the_same_arrays_share_one_pass():
    def both(x, y):
        mean = (x + y) // 2
        return mean, mean * x

    x, y = integers(100_000), integers(100_000)
    compiled = tedsl.jit(both)
    assert_array_equal(compiled(x, y), both(x, y))
    assert "compute_with" in compiled.schedule_for(compiled.trace(x, y)).as_python()


def test_a_stencils_producer_slides_along_the_rows():
    def smoothed(x):
        rows = sum(x[:, d : d + 1500] for d in range(9))
        return sum(rows[d : d + 1000] for d in range(9))

    x, compiled = integers(1008, 1508), tedsl.jit(smoothed)
    assert_array_equal(compiled(x), smoothed(x))
    assert "store_at" in compiled.schedule_for(compiled.trace(x)).as_python()


def test_the_lanes_leave_a_short_last_axis():
    x, j = te.placeholder((500, 3), name="x"), te.reduce_axis((0, 500), name="j")
    pull = te.compute(x.shape, lambda i, c: te.sum(te.exp(x[j, 0] - x[i, 0]) * x[j, c], axis=j))
    assert re.search(r"for c in unrolled\(3\):\n +for [ij]_inner in vectorized", lowered(pull, [x]))


def test_the_alternatives_put_the_lanes_elsewhere_and_give_the_same_result():
    c, inputs = product(40, 50, 60)
    a, b, lanes = integers(40, 60, dtype="float32"), integers(60, 50, dtype="float32"), set()
    for s in islice(alternatives(c), 4):
        assert_array_equal(tedsl.build(s, [*inputs, c])(a, b), a @ b)
        lanes.update(re.findall(r"vectorize\((\w)", s.as_python()))
    assert len(lanes) > 1


def test_threads_count_a_histogram_in_private_copies():
    x = integers(300, 1000) + 9
    values = te.placeholder(x.shape, "int32", name="values")
    counts = te.scatter(topi.zeros((19,), "int32"), x.shape, lambda *i: ((values[i],), 1), "add")
    assert "in parallel" in lowered(counts, [values])
    assert_array_equal(
        tedsl.build(schedules.auto(counts), [values, counts])(x), np.bincount(x.ravel())
    )


def test_flat_arrays_of_symbolic_sizes_are_multiplied_in_tiles():
    m, n, p = (te.var(name) for name in "mnp")
    a, b, k = (
        te.placeholder((m * p,), name="a"),
        te.placeholder((p * n,), name="b"),
        te.reduce_axis((0, p)),
    )
    c = te.compute(
        (m * n,), lambda f: te.sum(a[f // n * p + k] * b[k * n + f % n], axis=k), name="c"
    )
    s, names = schedules.auto(c, "llvm -mcpu=x86-64-v3"), {"te": te, "c": c}
    exec(s.as_python(), names)
    again = record.replay(te.create_schedule(c), record.to_data(s))
    texts = {str(tedsl.lower(each, [m, n, p, a, b, c])) for each in (s, names["s"], again)}
    assert len(texts) == 1 and "empty((6, 16), float32)" in texts.pop()
    x, y = integers(13, 9, dtype="float32"), integers(9, 21, dtype="float32")
    assert_array_equal(
        tedsl.build(s, [m, n, p, a, b, c])(13, 21, 9, x.ravel(), y.ravel()), (x @ y).ravel()
    )


def test_a_lone_symbolic_axis_gets_threads():
    x, taps = (te.placeholder((te.var(name),), name=name) for name in ("x", "taps"))
    k = te.reduce_axis((0, taps.shape[0]))
    count = x.shape[0] - taps.shape[0] + 1
    filtered = te.compute((count,), lambda i: te.sum(x[i + k] * taps[k], axis=k))
    assert "parallel" in lowered(te.exp(x), [x])
    assert "parallel" in lowered(filtered, [x, taps])


def test_a_product_outside_the_threads_of_its_reader_has_its_own():
    x = te.placeholder((te.var("batch"), te.var("length"), 384), name="x")
    w, bias = te.placeholder((6, 384, 64), name="w"), te.placeholder((384,), name="bias")
    lines = lowered(topi.nn.contrib_dense_pack(x, w) + bias, [x, w, bias], "llvm -mcpu=znver4")
    assert "parallel" in lines[: lines.index("+=")]


def test_the_terms_of_a_triangle_are_shared_among_threads():
    def pairs(x):
        i = te.reduce_axis((0, x.shape[0]))
        j = te.reduce_axis((0, i))
        return te.compute((), lambda: te.sum(te.sum(abs(x[i] - x[j]), axis=j), axis=i))

    x, tensor = integers(1500), te.placeholder((1500,), "int32")
    assert tedsl.jit(pairs)(x) == np.abs(x[:, None] - x).sum() // 2
    assert "parallel" in lowered(pairs(tensor), [tensor])


def test_a_formula_of_transposed_operands_turns_only_its_result():
    def turned(a, b):
        return te.compute(a.shape[::-1], lambda i, j: a[j, i] * b[j, i].astype("int32") + 1)

    a, b = integers(70, 100), integers(70, 100, dtype="int8")
    assert_array_equal(tedsl.jit(turned)(a, b), (a * b + 1).T)
    inputs = [te.placeholder(x.shape, x.dtype, name) for x, name in ((a, "a"), (b, "b"))]
    assert re.search(r"_tile\[.*\] = a\[.*b\[", lowered(turned(*inputs), inputs))


def test_a_blocked_copy_is_prefetched_by_its_lines():
    a, b = (te.placeholder((512, 512), "bfloat16", name) for name in "ab")
    lines = lowered(topi.matmul(a, b), [a, b], "llvm -mcpu=znver4")
    assert "for line in range" not in lines


def test_a_stage_whose_transposed_read_is_staged_keeps_its_loops():
    def convolved(x, w):
        blocked = topi.transpose(topi.reshape(x, (2, 32, 56, 56)), (0, 2, 3, 1))
        padded = topi.nn.pad(blocked, ((0, 0), (1, 1), (1, 1), (0, 0)))
        c, y, z, ci = (te.reduce_axis((0, n)) for n in (2, 3, 3, 32))

        def element(o, i, j, oi):
            return te.sum(
                padded[c, 2 * i + y, 2 * j + z, ci] * w[o, c, y, z, ci, oi], axis=[c, y, z, ci]
            )

        return te.compute((4, 28, 28, 32), element)

    x, w = integers(64, 56, 56, dtype="float32"), integers(4, 2, 3, 3, 32, 32, dtype="float32")
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1))).reshape(2, 32, 58, 58)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    expected = np.einsum("cnijyz,ocyznm->oijm", windows, w, optimize=True)
    assert_array_equal(tedsl.jit(convolved)(x, w), expected)
