"""Results against wider arithmetic, for special values, thresholds and random arguments."""

import ctypes.util
import platform
from functools import lru_cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import te
from tests.codegen.maths.kernels import TARGETS, kernel
from tests.codegen.maths.oracle import BOUNDS, EXACT, UNARY, arguments, truth, ulps

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_target = pytest.mark.parametrize("target", TARGETS)


@lru_cache(maxsize=1)
def problem(op, dtype):
    args = arguments(op, dtype, 1000 if (op, dtype) == ("erf", "float64") else 10_000)
    return args, truth(op, *args)


def assert_within(bound, args, result, true):
    errors = ulps(result, true)
    worst = errors.argmax()
    assert errors[worst] <= bound, f"{[x[worst] for x in args]}: {result[worst]} for {true[worst]}"


@each_target
@each_dtype
@pytest.mark.parametrize("op", BOUNDS)
def test_errors_are_within_the_bound_and_special_values_are_numpys(op, dtype, target):
    if np.finfo(np.longdouble).nmant <= np.finfo(dtype).nmant:
        pytest.skip("long double is no wider than float64 here")
    args, true = problem(op, dtype)
    assert_within(BOUNDS[op], args, kernel(op, dtype, 16, target)(*args), true)


@each_target
@each_dtype
@pytest.mark.parametrize("op", EXACT)
def test_remainders_and_floor_division_are_exactly_numpys(op, dtype, target):
    args = arguments(op, dtype, 5000)
    with np.errstate(all="ignore"):
        expected = EXACT[op](*args)
    assert_within(0, args, kernel(op, dtype, 16, target)(*args), expected)


@each_target
@each_dtype
def test_whole_powers_that_fit_are_exact(dtype, target):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(x, y, x**y) for x in range(-200, 200) for y in range(54) if abs(x**y) <= limit]
    x, y, expected = np.array(cases, dtype).T
    assert_array_equal(kernel("pow", dtype, 16, target)(x, y), expected)


@each_target
@each_dtype
def test_log2_of_every_power_of_two_is_exact(dtype, target):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(np.ones(1, dtype), exponents)
    assert_array_equal(kernel("log2", dtype, 16, target)(powers), exponents)


@each_dtype
@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        ("exp", 0, 1),
        ("exp", -np.inf, 0),
        ("expm1", -np.inf, -1),
        ("cos", 0, 1),
        ("sigmoid", 0, 0.5),
        ("sigmoid", 50, 1),
        ("sigmoid", -np.inf, 0),
        ("tanh", 30, 1),
        ("tanh", 2.0**-30, 2.0**-30),
        ("erf", 6, 1),
        ("erf", -np.inf, -1),
    ],
)
def test_landmarks_are_exact(op, x, expected, dtype):
    for target in TARGETS:
        assert kernel(op, dtype, 16, target)(np.array([x], dtype)) == expected


@each_target
@each_dtype
@pytest.mark.parametrize("op", ["tanh", "erf", "sigmoid", "sin", "cos"])
def test_bounded_functions_never_pass_one(op, dtype, target):
    x = np.linspace(-40, 40, 1_000_001, dtype=dtype)
    assert abs(kernel(op, dtype, 16, target)(x)).max() <= 1


@each_dtype
@pytest.mark.parametrize("op", ["tanh", "erf", "sin"])
def test_odd_functions_are_exactly_odd(op, dtype):
    (x,), function = arguments(op, dtype, 10_000), kernel(op, dtype, 16, "llvm")
    assert_array_equal(function(-x), -function(x))


@pytest.mark.parametrize(("dtype", "target"), [("float32", "llvm"), ("float64", TARGETS[-1])])
@pytest.mark.parametrize("power", [-3, -2, 2, 5, 6, 17, 64])
def test_small_whole_powers_are_products_within_the_bound(power, dtype, target):
    x = te.placeholder((te.var("n"),), dtype)
    y = te.compute(x.shape, lambda i: x[i] ** power)
    products = tedsl.build(te.create_schedule(y), [x, y], target)
    assert "tedsl.maths.power" not in products.get_source()
    (data,) = args = arguments("exp", dtype, 2000)
    assert_within(4, args, products(data), truth("pow", data, np.full_like(data, power)))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flag's number is x86's")
@each_dtype
@pytest.mark.parametrize("op", BOUNDS)
def test_nothing_underflows_on_the_way_to_a_normal_result_or_zero(op, dtype):
    """Intel's processors take a slow path for each operation that underflows."""
    libm, underflow = ctypes.CDLL(ctypes.util.find_library("m")), 0x10
    info, function = np.finfo(dtype), kernel(op, dtype, 16, "llvm")
    for value in [-np.inf, info.min, -1e30, -1e9, -1e4, -1100, 0, 1100, 1e30, np.inf, np.nan]:
        x, other = np.full(16, value, dtype), np.full(16, 2, dtype)
        for args in [(x,)] if op in UNARY else [(x, other), (other, x)]:
            libm.feclearexcept(underflow)
            result = function(*args)
            raised = libm.fetestexcept(underflow)
            assert not raised or 0 < abs(result[0]) < 4 * info.tiny, [each[0] for each in args]
