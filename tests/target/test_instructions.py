"""The dot products: chosen where they are exact, and right on every CPU that can be run here."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import schedules
import tedsl
from tedsl import te
from tedsl.analysis.dot_products import best_offset, dot_product
from tedsl.ir import Reduction, find
from tedsl.target import parse_target
from tedsl.target.instructions import DOT_PRODUCTS
from tests.codegen.assembly import inner_loops, shortest_loop_with
from tests.codegen.programs import NEON, TARGETS, X86, fenced
from tests.runtime.c_programs import run_c

HASWELL, ALDER_LAKE, ZEN4 = (f"{X86} -mcpu={cpu}" for cpu in ("haswell", "alderlake", "znver4"))
ARM = f"{NEON} -mcpu=neoverse-n1"
ROWS, LENGTH = 3, 141


def matrix_vector(x_dtype, w_dtype, weight=lambda w, n, k: w[n, k], length=LENGTH):
    wide = "float32" if "float" in x_dtype else "int32"
    x, w = te.placeholder((length,), x_dtype, "x"), te.placeholder((ROWS, length), w_dtype, "w")
    k = te.reduce_axis((0, length), name="k")
    y = te.compute(
        (ROWS,), lambda n: te.sum(x[k].astype(wide) * weight(w, n, k).astype(wide), axis=k), "y"
    )
    return [x, w, y]


def chosen(y, target):
    return dot_product(find(Reduction, y.op.definition)[0], parse_target(target))


def tensorized(y, dot, intrinsic=None):
    s = te.create_schedule(y)
    outer, _ = s[y].split(y.op.reduce_axis[0], dot.depth)
    s[y].tensorize(s[y].vectorize(outer, dot.lanes)[1], intrinsic or dot.name)
    return s


def extremes(dtype, shape, limits=None):
    """The first half is all of one end, where any saturation would show."""
    low, high = limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    values = np.random.default_rng(0).integers(low, high, shape, endpoint=True)
    values[..., : LENGTH // 2] = low or high
    return values.astype(dtype)


def within_limits(dot):
    """A product that the instruction takes, with arguments at the ends of its limits."""
    (a, b), ends = dot.dtypes, dot.intrinsic.limits
    x, w = extremes(a, LENGTH, ends[0]), extremes(b, (ROWS, LENGTH), ends[1])
    vector, matrix, k = te.constant(x), te.constant(w), te.reduce_axis((0, LENGTH))
    y = te.compute(
        (ROWS,), lambda n: te.sum(vector[k].astype("int32") * matrix[n, k].astype("int32"), axis=k)
    )
    return y, w.astype("int32") @ x


@pytest.mark.parametrize(
    ("target", "x", "w", "instruction"),
    [
        (HASWELL, "uint8", "int8", "vpmaddwd"),
        (HASWELL, "int16", "uint8", "vpmaddwd"),
        (ALDER_LAKE, "int8", "uint8", "vpdpbusd"),
        (ZEN4, "int8", "int8", "vpdpbusd"),
        (ZEN4, "int16", "int16", "vpdpwssd"),
        (ZEN4, "bfloat16", "bfloat16", "vdpbf16ps"),
        (ARM, "int8", "int8", "sdot"),
        (ARM, "uint8", "uint8", "udot"),
    ],
)
def test_the_loop_has_the_targets_instruction(target, x, w, instruction):
    args = matrix_vector(x, w, length=1024)
    dot = chosen(args[-1], target)
    assert dot.mnemonic == instruction
    loop = shortest_loop_with(tedsl.build(tensorized(args[-1], dot), args, target), instruction)
    assert len(loop.splitlines()) <= 12


@pytest.mark.parametrize(
    ("weight", "instruction"),
    [
        (lambda w, n, k: te.clamp(w[n, k], -64, 64), "vpmaddubsw"),
        (lambda w, n, k: te.clamp(w[n, k], -65, 64), "vpmaddwd"),
        (lambda w, n, k: te.constant(np.int8([-64, 64]))[k % 2], "vpmaddubsw"),
        (lambda w, n, k: te.constant(np.int8([-64, 65]))[k % 2], "vpmaddwd"),
        (lambda w, n, k: te.compute(w.shape, lambda i, j: w[i, j] >> 1)[n, k], "vpmaddubsw"),
        (lambda w, n, k: w[n, k].astype("int32") - 200, "vpmaddwd"),
        (lambda w, n, k: w[n, k].astype("int32") * 300, None),
    ],
)
def test_ranges_decide_what_cannot_saturate(weight, instruction):
    y = matrix_vector("uint8", "int8", weight)[-1]
    assert getattr(chosen(y, HASWELL), "mnemonic", None) == instruction
    if instruction != "vpmaddubsw":
        with pytest.raises(tedsl.ScheduleError, match=r"may be from -?\d+ to -?\d+, but b is from"):
            tensorized(y, DOT_PRODUCTS["vpmaddubsw_u8s7x8"])


@pytest.mark.parametrize("target", TARGETS)
def test_nibbles_times_bytes_with_a_symbolic_length(target):
    def nibble(w, n, k):
        return w[n, k // 2] >> (k % 2 * 4) & 15

    args = matrix_vector("int8", "uint8", nibble, te.var("n"))
    if (dot := chosen(args[-1], target)) is None:
        pytest.skip("this CPU has no dot product")
    kernel = tedsl.build(tensorized(args[-1], dot), args, target)
    for n in [1, 64, LENGTH]:
        x, w = extremes("int8", n), extremes("uint8", (ROWS, n))
        unpacked = np.stack([w & 15, w >> 4], -1).reshape(ROWS, -1)[:, :n]
        assert_array_equal(kernel(fenced(x), fenced(w)), unpacked.astype("int32") @ x)


def emulated(dot):
    """Its text with Intel's definition of VNNI in place of the instruction."""
    count, narrow = dot.lanes * dot.depth, f"i{32 // dot.depth}"
    wide, factors, products = f"<{dot.lanes} x i32>", f"<{count} x {narrow}>", f"<{count} x i32>"
    lines = [
        f"define internal {wide} @vnni({wide} %sum0, {factors} %a, {factors} %b) {{",
        f"%x = {'zext' if dot.depth == 4 else 'sext'} {factors} %a to {products}",
        f"%y = sext {factors} %b to {products}",
        f"%all = mul {products} %x, %y",
    ]
    for k in range(dot.depth):
        picks = ", ".join(f"i32 {n}" for n in range(k, count, dot.depth))
        lines.append(f"%p{k} = shufflevector {products} %all, {products} poison, {wide} <{picks}>")
        lines.append(f"%sum{k + 1} = add {wide} %sum{k}, %p{k}")
    lines.append(f"ret {wide} %sum{dot.depth}\n}}")
    text = re.sub(r"@llvm[\w.]+", "@vnni", re.sub(r"declare.*", "", dot.intrinsic.llvm))
    return replace(dot.intrinsic, llvm="\n".join([text, *lines]), features=())


@pytest.mark.parametrize("name", [x for x in DOT_PRODUCTS if x.startswith("vp")])
def test_x86_integers_are_exact(name):
    dot, here = DOT_PRODUCTS[name], parse_target()
    y, expected = within_limits(dot)
    if set(dot.features) <= set(here.features):
        assert_array_equal(tedsl.build(tensorized(y, dot), [y])(), expected)
        return
    target = ALDER_LAKE if "avxvnni" in dot.features else ZEN4
    tedsl.build(tensorized(y, dot), [y], target)
    if dot.mnemonic.startswith("vpdp"):
        assert_array_equal(tedsl.build(tensorized(y, dot, emulated(dot)), [y])(), expected)


def test_arm_integers_are_exact_under_qemu(tmp_path):
    lines, expected = [f"int32_t y[{ROWS}];"], []
    for name, dot in DOT_PRODUCTS.items():
        if dot.features == ("dotprod",):
            y, values = within_limits(dot)
            kernel = tedsl.build(tensorized(y, dot), [y], ARM, name)
            assert dot.mnemonic in kernel.get_source("asm")
            kernel.export(tmp_path / name)
            lines.append(
                f'tedsl_{name}(y); for (int n = 0; n < {ROWS}; n++) printf("%d\\n", y[n]);'
            )
            expected += map(str, values)
    assert len(expected) == 3 * ROWS and run_c(tmp_path, "".join(lines), arm=True) == expected


@pytest.mark.parametrize(
    ("target", "dtype", "zero", "expected"),
    [
        (ZEN4, "int8", 0, (1, 128)),
        (ZEN4, "uint8", 0, (1, -128)),
        (ZEN4, "int8", 3, (1, 131)),
        (ARM, "int8", 0, None),
        (HASWELL, "int8", 0, None),
    ],
)
def test_an_offset_gives_bytes_the_signs_of_the_instruction(target, dtype, zero, expected):
    a, b = te.placeholder((9, LENGTH), dtype), te.placeholder((10, LENGTH), dtype)
    k = te.reduce_axis((0, LENGTH))
    c = te.compute(
        (9, 10),
        lambda i, j: te.sum(a[i, k].astype("int32") * (b[j, k].astype("int32") - zero), axis=k),
    )
    definition, cpu = c.op.definition, parse_target(target)
    assert best_offset(find(Reduction, definition)[0], definition.axes, cpu) == expected
    if expected:
        s = te.create_schedule(c)
        assert s.offset_factor(c, *expected).shape == (9,)
        assert chosen(s[c], target).instructions == 1
        x, y = extremes(dtype, a.shape), extremes(dtype, b.shape)
        assert_array_equal(tedsl.build(s, [a, b, c])(x, y), x @ (y.astype("int32") - zero).T)


def test_only_sums_of_integer_products_take_an_offset():
    y = matrix_vector("bfloat16", "bfloat16")[-1]
    with pytest.raises(tedsl.ScheduleError, match="the sum of y is no sum of products of integers"):
        te.create_schedule(y).offset_factor(y, 0, 1)


@pytest.mark.parametrize(("limit", "packed"), [(64, True), (127, False)])
def test_the_edges_of_a_register_tile_stay_inside_their_arrays(limit, packed):
    m, n, p = map(te.var, "mnp")
    A, B = te.placeholder((m, p), "uint8", name="A"), te.placeholder((p, n), "int8", name="B")
    k = te.reduce_axis((0, p), name="k")

    def element(i, j):
        return te.sum(A[i, k].astype("int32") * te.clamp(B[k, j], -limit, limit), axis=k)

    C = te.compute((m, n), element, name="C")
    if (dot := chosen(C, "llvm")) is None:
        pytest.skip("this CPU has no dot product")
    s = te.create_schedule(C)
    rows, panel, i, j = s[C].tile(*C.op.axis, 2, dot.lanes)
    groups, term = s[C].split(k, dot.depth)
    s[C].reorder(panel, rows, groups, i, j, term)
    s[C].unroll(i)
    s[C].tensorize(j, dot.intrinsic)
    if packed:
        copy = s[s.cache_read(B, "global", [C])]
        copy.compute_at(s[C], panel)
        copy.reorder_storage(*copy.op.axis[::-1])
        copy.block_storage(copy.op.axis[0], dot.depth)
    assert "* int32(" not in str(tedsl.lower(s, [A, B, C]))
    kernel, random = tedsl.build(s, [A, B, C]), np.random.default_rng(0)
    for height, depth, width in [(1, 1, 1), (2, 8, 16), (5, 7, 19), (3, 0, 2), (4, 130, 33)]:
        a = random.integers(0, 256, (height, depth), "uint8")
        b = random.integers(-128, 128, (depth, width), "int8")
        for side in "start", "end":
            assert_array_equal(
                kernel(fenced(a, side), fenced(b, side)), a.astype("int32") @ b.clip(-limit, limit)
            )


@pytest.mark.parametrize(
    ("target", "rows", "instruction"),
    [(HASWELL, 64, "vpmaddwd"), (ZEN4, 64, "vpdpbusd"), (ZEN4, 1, "vpdpbusd"), (ARM, 64, "sdot")],
)
def test_the_default_schedule_uses_them_for_a_users_product(target, rows, instruction):
    a, b = te.placeholder((rows, 512), "int8"), te.placeholder((128, 512), "int8")
    k = te.reduce_axis((0, 512))
    c = te.compute((rows, 128), lambda i, j: te.sum(a[i, k].astype("int32") * b[j, k], axis=k))
    kernel = tedsl.build(schedules.auto(c, target), [a, b, c], target)
    loop = max(inner_loops(kernel), key=lambda loop: loop.count(instruction))
    spills = re.findall(r"mov\w*\t%[yz]mm\d+, .*rsp|\bst[rp]\t", loop)
    assert instruction in loop and len(spills) <= 1


def test_bfloat16_pairs_may_be_added_in_intels_order():
    dot, wide = DOT_PRODUCTS["vdpbf16ps_bf16bf16x16"], "<16 x float>"
    odd, even = (", ".join(f"i32 {n}" for n in range(k, 32, 2)) for k in (1, 0))
    code = f"""
        %wide_x = fpext <32 x bfloat> %x to <32 x float>
        %wide_y = fpext <32 x bfloat> %y to <32 x float>
        %all = fmul <32 x float> %wide_x, %wide_y
        %odd = shufflevector <32 x float> %all, <32 x float> poison, <16 x i32> <{odd}>
        %even = shufflevector <32 x float> %all, <32 x float> poison, <16 x i32> <{even}>
        %half = fadd {wide} %old, %odd
        %new = fadd {wide} %half, %even
    """
    args = matrix_vector("bfloat16", "bfloat16")
    plain = replace(dot, features=(), declarations="", code=code).intrinsic
    x, w = (np.random.default_rng(0).normal(size=a.shape).astype("bfloat16") for a in args[:2])
    result = tedsl.build(tensorized(args[-1], dot, plain), args)(fenced(x), fenced(w))
    np.testing.assert_allclose(result, w.astype(float) @ x.astype(float), atol=1e-4)
