"""Vectors of integers are as narrow as their ranges allow, and no narrower."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import te
from tedsl.ir import Allocate, Reduction, find
from tedsl.lowering import finalize
from tests.codegen.assembly import shortest_loop_with
from tests.codegen.programs import X86

HASWELL = f"{X86} -mcpu=haswell"
FORMULAS = {
    "mean": lambda a, b: (a + b + 1) // 3,
    "luma": lambda a, b: (77 * a + 179 * b + 128) >> 8,
    "past 16 bits": lambda a, b: (200 * a + 179 * b) >> 9,
    "signed": lambda a, b: (a - b) * 100 // 7 % 11,
    "distance": lambda a, b: abs(a - b) * 128 >> 7,
    "comparison": lambda a, b: (a * 256 > b * 257 + 1) * a,
    "past 32 bits": lambda a, b: a * b * a * b >> 24,
}


def of_bytes(formula, dtype, target="llvm"):
    a, b = (te.placeholder((2**16,), "uint8") for _ in "ab")
    y = te.compute(
        a.shape, lambda i: formula(a[i].astype(dtype), b[i].astype(dtype)).astype("uint8")
    )
    s = te.create_schedule(y)
    s[y].vectorize(y.op.axis[0], 16)
    return tedsl.build(s, [a, b, y], target)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", FORMULAS)
def test_every_pair_of_bytes_gives_numpys_answer(name, dtype):
    a, b = np.indices((256, 256), "uint8").reshape(2, -1)
    expected = FORMULAS[name](a.astype(dtype), b.astype(dtype)).astype("uint8")
    assert_array_equal(of_bytes(FORMULAS[name], dtype)(a, b), expected)


def test_a_mean_of_bytes_takes_16_bit_lanes():
    loop = shortest_loop_with(of_bytes(FORMULAS["mean"], "int64", HASWELL), "vpadd")
    assert "vpmulhuw" in loop and "vpaddd" not in loop and "vpaddq" not in loop


def test_a_look_up_gathers_by_32_bit_offsets():
    table, x = te.placeholder((256,), "float32"), te.placeholder((64,), "uint8")
    y = te.compute(x.shape, lambda i: table[x[i]])
    s = te.create_schedule(y)
    s[y].vectorize(y.op.axis[0], 8)
    assert "vgatherq" not in tedsl.build(s, [table, x, y], f"{X86} -mcpu=skx").get_source("asm")


@pytest.mark.parametrize(("terms", "dtype"), [(257, "uint16"), (258, "int32")])
def test_a_sum_is_kept_in_the_narrowest_scratch_that_holds_it(terms, dtype):
    x, k = te.placeholder((terms, 16), "uint8"), te.reduce_axis((0, terms))
    y = te.compute((16,), lambda j: te.sum(x[k, j].astype("int64"), axis=k) // 2)
    s = te.create_schedule(y)
    s[y].reorder(k, y.op.axis[0])
    s[y].vectorize(y.op.axis[0])
    program = finalize(tedsl.lower(s, [x, y]))
    assert [each.buffer.dtype for each in find(Allocate, program.body)] == [dtype]
    assert_array_equal(tedsl.build(s, [x, y])(np.full((terms, 16), 255, "uint8")), terms * 255 // 2)


@pytest.mark.parametrize(("steps", "is_loop"), [(0, False), (3, False), (16, False), (17, True)])
def test_a_short_reduction_inside_a_formula_is_written_out(steps, is_loop):
    x, k = te.placeholder((5, steps), "int32"), te.reduce_axis((0, steps))
    y = te.compute((5,), lambda i: te.sum(x[i, k], axis=k) - te.sum(x[i, k] * x[i, k], axis=k))
    s = te.create_schedule(y)
    assert bool(find(Reduction, finalize(tedsl.lower(s, [x, y])).body)) == is_loop
    data = np.arange(5 * steps, dtype="int32").reshape(5, steps)
    assert_array_equal(tedsl.build(s, [x, y])(data), data.sum(1) - (data * data).sum(1))
