"""clamp, saturate, reinterpret and popcount, against plain Python and NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import schedules
import tedsl
from tedsl import te
from tedsl.ir import dtypes
from tedsl.lang.interpreter import interpret
from tests.lang.running import like

INTEGERS = dtypes.SIGNED + dtypes.UNSIGNED


def assert_all_give(outputs, x, data, expected):
    kernel = tedsl.build(schedules.auto(outputs), [x, *outputs])
    for results in (kernel(data), interpret(outputs, {x: data})):
        for result, wanted in zip(results, expected, strict=True):
            assert result.dtype == wanted.dtype
            assert_array_equal(result.tolist(), wanted.tolist(), f"to {wanted.dtype}")


def edges(dtype):
    near = [
        sign * 2**bits + step
        for sign in (1, -1)
        for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64)
        for step in (-1, 0, 1)
    ]
    if dtype in INTEGERS:
        return np.array([n for n in near if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max], dtype)
    with np.errstate(over="ignore"):
        return np.array(
            [*map(float, near), 254.9, -0.9, 1e300, math.inf, -math.inf, math.nan], dtype
        )


def saturated(number, dtype):
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        return 0 if math.isnan(number) else int(min(max(number, info.min), info.max))
    largest = float(np.finfo(dtype).max)
    return min(max(number, -largest), largest)


@pytest.mark.parametrize(
    "source", ["int8", "uint16", "int64", "uint64", "float16", "float32", "float64"]
)
def test_saturate_gives_the_nearest_value_in_range(source):
    data, targets = edges(source), [*INTEGERS, "float16", "float32", "float64"]
    x = like(data)
    outputs = te.compute(x.shape, lambda i: [te.saturate(x[i], dtype) for dtype in targets])
    expected = [np.array([saturated(n, dtype) for n in data.tolist()], dtype) for dtype in targets]
    assert_all_give(outputs, x, data, expected)


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_reinterpret_keeps_the_bits(bits):
    data, names = edges(f"float{bits}")[:-1], [f"int{bits}", f"uint{bits}"]
    x = like(data)
    signed = te.reinterpret(x, names[0])
    outputs = [signed, te.reinterpret(signed, names[1]), te.reinterpret(signed ^ 1, x.dtype)]
    expected = [*(data.view(name) for name in names), (data.view(names[0]) ^ 1).view(data.dtype)]
    assert_all_give(outputs, x, data, expected)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_popcount_and_clamp(dtype):
    data = edges(dtype)
    x, ones = like(data), 2 ** (8 * data.itemsize) - 1
    counts = np.array([(n & ones).bit_count() for n in data.tolist()], dtype)
    assert_all_give([te.popcount(x), te.clamp(x, 1, 100)], x, data, [counts, data.clip(1, 100)])


def test_a_clamped_index_needs_no_check():
    x, at = te.placeholder((te.var("n") + 1,)), te.placeholder((9,), "int64")
    picked = te.compute((9,), lambda i: x[te.clamp(at[i], 0, x.shape[0] - 1)])
    assert "checked" not in str(tedsl.lower(te.create_schedule(picked), [x, at, picked]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: te.reinterpret(x, "int64"), "float32 as int64, which has another width"),
        (lambda x: te.reinterpret(x.astype("int8"), "bool"), "has only two values"),
        (lambda x: te.saturate(x, "bool"), "cannot saturate to bool"),
        (te.popcount, "popcount needs an integer, but got float32"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(tedsl.DTypeError, match=message):
        mistake(te.placeholder((3,)))
