"""Every operation and cast against NumPy, on each dtype's awkward values."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tedsl.ir import Binary, Cast, Compare, Const, Unary, block, dtypes
from tedsl.ir.evaluate import UFUNCS, convert
from tests.codegen.programs import TARGETS, at, buffer, build, each, put, size

COMPARISONS = ["lt", "le", "eq", "ne"]
DIVISIONS = ["floordiv", "mod", "truncdiv", "truncmod"]
ROUNDINGS = ["floor", "ceil", "trunc", "round"]
FORMS = [("llvm", 0), *((target, 8) for target in TARGETS)]


def awkward(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtypes.is_float(dtype):
        info = ml_dtypes.finfo(dtype)
        sizes = [0, 0.3, 0.5, 1, 1.5, 2.5, 7, 300.7, 2.0**23 + 1, 2.0**31, 2.0**52 + 1, 2.0**63]
        sizes += [info.max, info.smallest_subnormal, np.inf, np.nan]
        with np.errstate(over="ignore"):
            return np.array(sizes + [-x for x in sizes]).astype(dtype)
    low, high = dtypes.limits(dtype)
    bits = 8 * dtypes.itemsize(dtype)
    values = {low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, bits - 1, bits, 100, high - 1, high}
    return np.array(sorted(v for v in values if v >= low), dtype)


def compute(arrays, make, target="llvm", lanes=8):
    """The values of the expressions that `make` builds from an element of each array."""
    n = size()
    inputs = [buffer("x", [n], array.dtype.name) for array in arrays]
    outputs = [buffer("y", [n], e.dtype) for e in make(*(at(x, 0) for x in inputs))]

    def body(i):
        values = make(*(at(x, i) for x in inputs))
        return block(put(y, i, value) for y, value in zip(outputs, values, strict=True))

    results = build(inputs, outputs, each(n, lanes, body), target)(*arrays)
    return results if len(outputs) > 1 else (results,)


def expected(op, *arrays):
    with np.errstate(all="ignore"):
        return np.array([UFUNCS[op](*values) for values in zip(*arrays, strict=True)])


@pytest.mark.parametrize(("target", "lanes"), FORMS)
@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_exact_operations_match_numpy(dtype, target, lanes):
    binary, unary = ["min", "max"], []
    if dtype != "bool":
        binary, unary = [*binary, "add", "sub", "mul", *DIVISIONS], ["neg", "abs"]
    if dtypes.is_float(dtype):
        binary, unary = [*binary, "div"], [*unary, "sqrt", "rsqrt", *ROUNDINGS]
    else:
        binary += ["and", "or", "xor"] + ["shl", "shr", "pow"] * (dtype != "bool")
        unary += ["not"]
    a, b = (grid.ravel() for grid in np.meshgrid(awkward(dtype), awkward(dtype)))

    def make(x, y):
        pairs = [Binary(op, x, y) for op in binary] + [Compare(op, x, y) for op in COMPARISONS]
        return pairs + [Unary(op, x) for op in unary]

    results = compute([a, b], make, target, lanes)
    for op, result in zip(binary + COMPARISONS + unary, results, strict=True):
        wanted = expected(op, a) if op in unary else expected(op, a, b)
        assert_array_equal(result, wanted, err_msg=op, strict=True)
        if op in ROUNDINGS:
            assert_array_equal(np.signbit(result[a == a]), np.signbit(wanted[a == a]), err_msg=op)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint16", "uint64"])
def test_constant_operands_give_numpys_values(dtype):
    a = awkward(dtype)
    cases = [(op, c) for op in [*DIVISIONS, "pow", "shr"] for c in a[[0, 2, 3, 4, 5, 6, 7, 8, -1]]]
    results = compute(
        [a], lambda x: [Binary(op, x, Const(int(c), dtype)) for op, c in cases], lanes=4
    )
    for (op, c), result in zip(cases, results, strict=True):
        assert_array_equal(result, expected(op, a, np.full_like(a, c)), err_msg=f"{op} {c}")


@pytest.mark.parametrize(("target", "lanes"), FORMS)
@pytest.mark.parametrize("source", ["bool", "int8", "uint32", "int64", "uint64", *dtypes.FLOATS])
def test_casts_saturate_then_wrap(source, target, lanes):
    a = awkward(source)
    results = compute([a], lambda x: [Cast(x, dtype) for dtype in dtypes.ALL], target, lanes)
    for dtype, result in zip(dtypes.ALL, results, strict=True):
        with np.errstate(all="ignore"):
            assert_array_equal(result, [convert(value, dtype) for value in a], err_msg=dtype)


@pytest.mark.parametrize("target", TARGETS)
def test_float16_rounds_once_at_every_tie(target):
    halves = np.arange(2**16, dtype="uint16").view("float16")
    with np.errstate(all="ignore"):
        assert_array_equal(compute([halves], lambda x: [Cast(x, "float32")], target)[0], halves)
        ties = (halves[:-1].astype("float64") + halves[1:]) / 2
        for dtype in ("float32", "float64"):
            middle = np.append(ties, 65520).astype(dtype)
            near = np.concatenate([middle, np.nextafter(middle, np.inf), np.nextafter(middle, 0)])
            (result,) = compute([near], lambda x: [Cast(x, "float16")], target)
            assert_array_equal(result, near.astype("float16"))


@pytest.mark.parametrize("target", TARGETS)
def test_bfloat16_rounds_once_at_every_tie(target):
    bits = np.arange(0x7F7F, dtype="uint32")
    below, above = (((bits + n) << 16).view("float32").astype("float64") for n in (0, 1))
    even = np.where(bits % 2, above, below)
    for dtype in ("float32", "float64", "int32", "uint32", "int64", "uint64"):
        is_float = dtypes.is_float(dtype)
        kept = slice(None) if is_float else (below >= 512) & (above < dtypes.limits(dtype)[1])
        ties = ((below + above) / 2)[kept].astype(dtype)
        near = [np.nextafter(ties, x) for x in (0, np.inf)] if is_float else [ties - 1, ties + 1]
        values = np.concatenate([ties, *near])
        wanted = np.concatenate([even[kept], below[kept], above[kept]])
        if dtype not in dtypes.UNSIGNED:
            values, wanted = np.append(values, -values), np.append(wanted, -wanted)
        (result,) = compute([values], lambda x: [Cast(x, "bfloat16")], target)
        assert_array_equal(result.astype("float64"), wanted, err_msg=dtype)


def test_a_nan_with_any_digits_stays_one_in_bfloat16():
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], "uint32").view("float32")
    assert np.isnan(compute([nans], lambda x: [Cast(x, "bfloat16")])[0]).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_round_after_each_operation(dtype):
    a, b, c = np.random.default_rng(0).normal(size=(3, 1000)).astype(dtype)
    assert_array_equal(compute([a, b, c], lambda x, y, z: [x * y + z])[0], a * b + c)


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_approximate_functions_reach_the_vector_maths(dtype):
    a = np.linspace(0.1, 4, 21).astype(dtype)
    exp, power = compute([a], lambda x: [Unary("exp", x), Binary("pow", x, Const(1.5, dtype))])
    a, rtol = a.astype(float), 4 * float(ml_dtypes.finfo(dtype).eps)
    assert_allclose(exp.astype(float), np.exp(a), rtol)
    assert_allclose(power.astype(float), a**1.5, rtol)


def test_bit_length_counts_binary_digits():
    a = np.array([0, 1, 2, 255, 256, 2**63 - 1])
    assert compute([a], lambda x: [Unary("bit_length", x)])[0].tolist() == [0, 1, 2, 8, 9, 63]


def test_any_nonzero_byte_is_true():
    a = np.array([0, 1, 2, 128, 255], "uint8").view("bool")
    assert compute([a], lambda x: [Cast(x, "int32")])[0].tolist() == [0, 1, 1, 1, 1]
