"""A result depends on the argument alone, and the code stays in vector registers."""

import re

import numpy as np
import pytest

import tedsl
from tedsl import te
from tests.codegen.maths.kernels import TARGETS, kernel
from tests.codegen.maths.oracle import BOUNDS, EXACT, arguments

ONE_OF_EACH_METHOD = ["exp", "log", "tanh", "erf", "sin", "atan2", "asinh", "pow", *EXACT]
_OTHERS = [pytest.param(x, marks=pytest.mark.slow) for x in BOUNDS if x not in ONE_OF_EACH_METHOD]
each_op = pytest.mark.parametrize("op", [*ONE_OF_EACH_METHOD, *_OTHERS])
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


def bits(x):
    return np.where(np.isnan(x), np.nan, x).tobytes()


def assert_same_as_scalar_code(op, dtype, lanes, target):
    # Shuffled, so that huge arguments share vectors with ordinary ones.
    args = np.random.default_rng(0).permutation(arguments(op, dtype, 2000), axis=1)
    expected = kernel(op, dtype, 0, target)(*args)
    assert bits(kernel(op, dtype, lanes, target)(*args)) == bits(expected)


@pytest.mark.parametrize("target", TARGETS)
@each_dtype
@each_op
def test_vector_code_gives_the_bits_of_scalar_code(op, dtype, target):
    assert_same_as_scalar_code(op, dtype, 16, target)


@pytest.mark.parametrize("lanes", [1, 3, 37, 256])
@pytest.mark.parametrize(
    ("op", "dtype"), [("exp", "float32"), ("sin", "float32"), ("mod", "float64")]
)
def test_any_lane_count_gives_the_same_bits(op, dtype, lanes):
    assert_same_as_scalar_code(op, dtype, lanes, "llvm")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", ["exp", "tanh", "log", "sin"])
def test_arguments_known_at_compile_time_give_the_same_bits(op, target):
    out = te.compute((32,), lambda i: getattr(te, op)(i.astype("float32") * 0.375))
    s = te.create_schedule(out)
    s[out].unroll(out.op.axis[0])
    expected = kernel(op, "float32", 16, target)(np.arange(32, dtype="float32") * 0.375)
    assert bits(tedsl.build(s, [out], target=target)()) == bits(expected)


@pytest.mark.parametrize(
    "target", ["llvm -mtriple=aarch64-linux-gnu", "llvm -mtriple=x86_64-linux-gnu"]
)
@each_dtype
@each_op
def test_baseline_cpus_need_no_libm(op, dtype, target):
    assembly = kernel(op, dtype, 4, target).get_source("asm")
    libm = "exp|expm1|log|log2|log1p|tanh|erf|a?sinh?|a?cosh?|atan2?|hypot|pow"
    libm += "|fmod|fma|floor|trunc|rint|ldexp"
    assert not re.search(rf"\s(callq?|jmp|bl?|movabsq)\s+[*$]?({libm})f?\b", assembly)


@pytest.mark.parametrize("lanes", [16, 37])
@each_dtype
def test_exp_scales_in_one_instruction_on_avx512(dtype, lanes):
    target = "llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64-v4"
    assert "vscalefp" in kernel("exp", dtype, lanes, target).get_source("asm")
