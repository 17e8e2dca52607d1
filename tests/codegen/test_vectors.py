"""Vector loops: every lane gets the scalar answer, and inactive lanes touch nothing."""

import operator
import random
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tedsl import BoundsError
from tedsl.codegen.cpu.program import generate
from tedsl.ir import (
    Allocate,
    Binary,
    Cast,
    Checked,
    Compare,
    Const,
    Failure,
    If,
    Let,
    Prefetch,
    Reduced,
    Select,
    Store,
    block,
    new_var,
    within,
)
from tedsl.target import parse_target
from tests.codegen.programs import (
    AVX512,
    NEON,
    TARGETS,
    VECTOR,
    X86,
    at,
    buffer,
    build,
    each,
    expr,
    fenced,
    less,
    loop,
    program,
    put,
    size,
    total,
)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("lanes", "dtype"),
    [(1, "int32"), (3, "float64"), (7, "float32"), (8, "float32"), (14, "int32"), (16, "uint8")],
)
@pytest.mark.parametrize("masked", [False, True])
def test_strided_accesses_stay_within_their_arrays(target, lanes, dtype, masked):
    strides, n = [1, -1, 2, -2, 3, 8, 9, 0], 2 * lanes - (lanes // 2 if masked else 0)
    count = size() if masked else n
    lengths = [abs(stride) * (n - 1) + 1 for stride in strides]
    sources, spread = ([buffer(name, [m], dtype) for m in lengths] for name in "xy")
    packed = [buffer("z", [count], dtype) for _ in strides]

    def body(i):
        stores = []
        for stride, m, x, y, z in zip(strides, lengths, sources, spread, packed, strict=True):
            index = i * stride + (m - 1 if stride < 0 else 0)
            stores += [put(z, i, at(x, index))] + [put(y, index, at(x, index))] * bool(stride)
        return block(stores)

    whole = loop(2, lambda o: loop(lanes, lambda i: body(o * lanes + i), VECTOR))
    kernel = build(sources, spread + packed, each(count, lanes, body) if masked else whole, target)
    for side in ("start", "end"):
        xs = [fenced(np.arange(1, m + 1).astype(dtype), side) for m in lengths]
        ys = [fenced(np.zeros(m, dtype), side) for m in lengths]
        zs = [fenced(np.zeros(n, dtype), side) for _ in strides]
        kernel(*xs, *ys, *zs)
        for stride, x, y, z in zip(strides, xs, ys, zs, strict=True):
            assert_array_equal(z, x[::stride] if stride else x[0])
            written = np.arange(len(x)) % stride == 0 if stride else False
            assert_array_equal(y, np.where(written, x, 0))


@pytest.mark.parametrize("lanes", [6, 49, 256])
def test_any_number_of_lanes_covers_every_length(lanes):
    n = size()
    x, y = buffer("x", [n]), buffer("y", [n])
    kernel = build([x], [y], each(n, lanes, lambda i: put(y, i, at(x, i) + Cast(i, "float32"))))
    for length in (0, 1, lanes - 1, lanes, 2 * lanes + 1):
        data = fenced(np.arange(length, dtype="float32"))
        assert_array_equal(kernel(data, fenced(data)), 2 * data)


def random_index(rng, depth, names):
    """An index expression, as a function of its variables that works on nodes and on ints."""
    if depth == 0:
        name, number = rng.choice(names), rng.randint(-9, 9)
        return (lambda v: v[name]) if rng.random() < 0.7 else (lambda v: v["zero"] + number)
    a, b = random_index(rng, depth - 1, names), random_index(rng, rng.randrange(depth), names)
    op, c = rng.choice(["add", "add", "sub", "mul", "floordiv", "mod"]), rng.choice([2, 3, 4, -3])
    apply = getattr(operator, op)
    return lambda v: apply(a(v), c if op in ("floordiv", "mod") else b(v))


@pytest.mark.parametrize("seed", range(24))
def test_random_indices_and_masks_match_python(seed):
    rng = random.Random(seed)
    lanes, target = rng.choice([2, 4, 5, 8, 16]), rng.choice(TARGETS)
    names = rng.choice([["i"], ["i", "o"], ["i", "i", "o", "n"]])
    cases = [[random_index(rng, rng.randrange(4), names) for _ in range(3)] for _ in range(6)]
    ops = [rng.choice(["lt", "le", "eq", "ne"]) for _ in cases]
    n, x = size(), buffer("x", [12], "int32")
    outputs = [buffer("y", [3 * lanes], "int32") for _ in cases]

    def body(o, i):
        v, stores = {"o": o, "i": i, "n": n, "zero": Const(0)}, []
        for (index, a, b), op, y in zip(cases, ops, outputs, strict=True):
            padded = Select(
                within(index(v), expr(0), expr(12)), at(x, index(v)), Const(-1, "int32")
            )
            branches = (put(y, o * lanes + i, e) for e in (padded, Cast(index(v), "int32")))
            stores.append(If(Compare(op, a(v), b(v)), *branches))
        return block(stores)

    nest = loop(3, lambda o: loop(lanes, lambda i: body(o, i), VECTOR))
    kernel, data = build([x, n], outputs, nest, target), np.arange(100, 112, dtype="int32")
    for side, number in ("start", 1), ("end", 3):
        points = [{"o": o, "i": i, "n": number, "zero": 0} for o in range(3) for i in range(lanes)]
        for (index, a, b), op, y in zip(
            cases, ops, kernel(fenced(data, side), number), strict=True
        ):
            assert y.tolist() == [
                (data[index(v)] if 0 <= index(v) < 12 else -1)
                if getattr(operator, op)(a(v), b(v))
                else index(v)
                for v in points
            ]


def test_indices_compare_rightly_with_extreme_bounds():
    bound, y = new_var("bound", "data"), buffer("y", [16], "bool")
    kernel = build([bound], [y], each(16, 8, lambda i: put(y, i, less(i - 12, bound))))
    for value in (-(2**63), -(2**32), -5, 2**32 - 10, 2**63 - 1):
        assert_array_equal(kernel(value), np.arange(16) - 12 < value)


@pytest.mark.parametrize("target", TARGETS)
def test_uniform_work_does_not_run_when_no_lane_wants_it(target):
    n = size()
    x, y = buffer("x", [n]), buffer("y", [8])
    last = Checked(less(0, n), Failure("BoundsError", ("empty",)), at(x, n - 1))
    value = at(x, 0) + last + total(0, 1, lambda k: at(x, k))
    body = loop(8, lambda i: put(y, i, Select(less(i, n), value, Const(-1.0, "float32"))), VECTOR)
    kernel = build([x], [y], body, target)
    assert kernel(fenced(np.zeros(0, "float32"))).tolist() == [-1] * 8
    assert kernel(np.array([1, 5], "float32")).tolist() == [7, 7] + [-1] * 6


@pytest.mark.parametrize("lanes", [0, 4, 7])
def test_a_failed_check_reports_the_first_lane_at_fault(lanes):
    n = size()
    x, where, y = buffer("x", [8]), buffer("where", [n], "int64"), buffer("y", [n])

    def body(i):
        j = at(where, i)
        failure = Failure("BoundsError", ("x[", j, "] at i = ", i, ' "é" {} %s'))
        return put(y, i, Checked(within(j, expr(0), expr(8)), failure, at(x, j)))

    kernel, data = build([x, where], [y], each(n, lanes, body)), np.arange(8, dtype="float32")
    assert kernel(fenced(data), fenced(np.array([7, 0, 3]))).tolist() == [7, 0, 3]
    with pytest.raises(BoundsError, match=re.escape('x[1073741824] at i = 5 "é" {} %s')):
        kernel(data, np.array([0, 1, 2, 3, 4, 2**30, -1]))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("lanes", [0, 4, 6])
def test_loop_bounds_may_differ_by_lane(target, lanes):
    n, m = size(), size("m")
    x, ends = buffer("x", [m], "int32"), buffer("ends", [n], "int64")
    outputs = ragged, odd, window, suffix, nested = [buffer("y", [n], "int32") for _ in range(5)]

    def body(i):
        def element(k):
            return at(x, k)

        return block(
            [
                put(ragged, i, Const(0, "int32")),
                loop(at(ends, i), lambda k: put(ragged, i, at(ragged, i) + at(x, k))),
                put(odd, i, total(0, m, element, lambda k: Compare("eq", (k + i) % 2, expr(1)))),
                put(window, i, total(i, i + 3, element)),
                put(suffix, i, total(i, m, element, lambda k: less(k, 9))),
                put(
                    nested,
                    i,
                    total(0, total(0, i, lambda k: expr(1)), lambda j: total(j, i, element)),
                ),
            ]
        )

    data, stops = (
        np.arange(1, 12, dtype="int32") ** 2,
        np.array([3, 0, 11, -(2**63), 1, 5, 2, 9, 4]),
    )
    results = build([x, ends], outputs, each(n, lanes, body), target)(fenced(data), fenced(stops))
    assert np.transpose(results).tolist() == [
        [
            data[: max(stop, 0)].sum(),
            data[1 - i % 2 :: 2].sum(),
            data[i : i + 3].sum(),
            data[i:9].sum(),
            sum(data[j:i].sum() for j in range(i)),
        ]
        for i, stop in enumerate(stops)
    ]


def test_fields_of_one_reduction_share_a_loop():
    x, y, z = buffer("x", [5], "int64"), buffer("y", [1], "int64"), buffer("z", [1], "int64")
    one = total(0, 5, lambda k: at(x, k)).reduction
    count = new_var("count", "data")
    both = one.replace(
        state=(*one.state, count), init=(*one.init, expr(0)), step=(*one.step, count + 1)
    )
    body = Store((at(y, 0), at(z, 0)), (Reduced(both, 0), Reduced(both, 1)))
    assert np.ravel(build([x], [y, z], body)(np.arange(5))).tolist() == [10, 5]
    assert generate(program([x], [y, z], body), parse_target())[0].count("\nloop") == 1


def test_a_store_evaluates_everything_first_and_later_loads_see_it():
    y, old = buffer("y", [8], "int64"), new_var("old", "data")

    def body(i):
        low, high = at(y, i), at(y, i + 4)
        swap = Store((low, high), (high, low))
        return Let(
            old, low, block([Prefetch(at(y, i + 10**12)), swap, Store((low,), (low + old,))])
        )

    assert build([], [y], loop(4, body, VECTOR))(np.arange(8)).tolist() == [4, 6, 8, 10, 0, 1, 2, 3]


def tile(lanes, target):
    """Two rows of a matrix product, with a masked accumulator."""
    n, p = size(), size("p")
    a, b, c, acc = (
        buffer("a", [2, p]),
        buffer("b", [p, n]),
        buffer("c", [2, n]),
        buffer("acc", [2, lanes]),
    )

    def rows(body):
        return block(
            loop(lanes, lambda j, i=i: If(less(j, n), body(i, j, j + i * lanes)), VECTOR)
            for i in (0, 1)
        )

    def update(k):
        def product(i, j):
            return Binary("fused_mul", at(a, p * i + k), at(b, k * n + j))

        return rows(lambda i, j, s: put(acc, s, at(acc, s) + product(i, j)))

    clear = rows(lambda i, j, s: put(acc, s, Const(0.0, "float32")))
    write = rows(lambda i, j, s: put(c, n * i + j, at(acc, s)))
    return build(
        [a, b], [c], Allocate(acc, acc.shape, block([clear, loop(p, update), write])), target
    )


@pytest.mark.parametrize("lanes", [7, 14, 16])
def test_masked_accumulators_live_in_registers(lanes):
    kernel = tile(lanes, "llvm")
    a, b = np.arange(6, dtype="float32").reshape(2, 3), np.arange(15, dtype="float32").reshape(3, 5)
    assert_array_equal(kernel(a, fenced(b)), a @ b)
    assert "alloca" not in kernel.get_source("ll")


@pytest.mark.parametrize(
    ("target", "instruction"),
    [(AVX512, r"vfmadd.*zmm"), (NEON, r"fmla.*\.4s"), (f"{X86} -mcpu=haswell", r"vfmadd.*ymm")],
)
def test_each_target_uses_its_widest_fused_multiply_add(target, instruction):
    assert re.search(instruction, tile(16, target).get_source("asm"))


@pytest.mark.parametrize("lanes", [0, 8])
def test_selects_that_share_operands_do_not_multiply(lanes):
    n = size()
    x, y = buffer("x", [n], "int64"), buffer("y", [n], "int64")
    w, depth = buffer("w", [64], "int64"), 32

    def body(i):
        value = at(x, i)
        for k in range(depth):
            branched = Select(less(i, k), value + at(w, k), value - at(w, k + depth))
            value = Select(less(k, i), branched * at(w, 1), Const(0)) + branched
        return put(y, i, value)

    data, weights = np.arange(40), np.arange(64)
    wanted, i = data, np.arange(40)
    for k in range(depth):
        branched = np.where(i < k, wanted + k, wanted - k - depth)
        wanted = np.where(k < i, branched, 0) + branched
    assert_array_equal(build([x, w], [y], each(n, lanes, body))(data, weights), wanted)


def test_deep_expressions_need_no_recursion():
    x, y = buffer("x", [7], "int32"), buffer("y", [2], "int32")
    chain = nested = at(x, 0)
    for k in range(5000):
        chain = Binary("xor" if k % 2 else "add", chain, at(x, k % 7))
    n = size()
    for k in range(1200):
        nested = Select(Compare("eq", n, expr(k)), at(x, k % 7), nested)
    data, wanted = np.arange(3, 10, dtype="int32"), 3
    for k in range(5000):
        wanted = wanted ^ data[k % 7] if k % 2 else wanted + data[k % 7]
    kernel = build([x, n], [y], block([put(y, 0, chain), put(y, 1, nested)]))
    assert kernel(data, 500).tolist() == [wanted, data[500 % 7]]
