"""Promotion, constants and requirements."""

import itertools
import operator

import numpy as np
import pytest

import tedsl
from tedsl import te
from tedsl.ir import dtypes
from tedsl.lang import keeping_requirements
from tedsl.lang.interpreter import interpret
from tests.lang.running import check, like

OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and_",
    "or_",
    "xor",
    "lshift",
    "rshift",
    "lt",
    "ge",
    "eq",
    "ne",
]


def sample(dtype):
    return np.array([1, 2, 3, 0 if dtype == "bool" else 5]).astype(dtype)


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_give_numpys_dtype_and_value(name):
    function = getattr(operator, name)
    numbers = [True, 3, 2.5, np.float32(2), np.int16(3)]
    for a, b in itertools.product(map(sample, dtypes.ALL), [*map(sample, dtypes.ALL), *numbers]):
        x, y = like(a), like(b) if np.ndim(b) else b
        given = {x: a, y: b} if np.ndim(b) else {x: a}

        def element(i, x=x, y=y):
            return function(x[i], y[i] if isinstance(y, te.Tensor) else y)

        try:
            with np.errstate(all="ignore"):
                expected = function(a, b)
        except TypeError:
            with pytest.raises(tedsl.DTypeError, match=r"needs integers|cannot subtract"):
                te.compute((4,), element)
            continue
        (result,) = interpret([te.compute((4,), element)], given)
        assert result.dtype == expected.dtype, (a.dtype, np.asarray(b).dtype)
        np.testing.assert_allclose(result.astype(float), expected.astype(float), rtol=1e-3)


def test_indices_are_wide_among_integers_and_weak_against_floats():
    n, k = te.var("n"), te.reduce_axis((0, 4))
    narrow, real = te.placeholder((4,), "int8"), te.placeholder((4,), "float32")
    assert (narrow[k] * n).dtype == "int64"
    assert (te.sum(real[k], axis=k) / n).dtype == "float32"
    assert te.sum(narrow[k], axis=k).dtype == "int8"
    assert te.compute((2,), lambda i: 1.5).dtype == "float32"


def test_unsigned_and_negative_numbers_compare_exactly():
    big, small = np.uint64([2**63, 0, 2**64 - 1]), np.int64([2**63 - 1, -1, -1])
    a, b = like(big), like(small)
    results = te.compute((3,), lambda i: (a[i] > b[i], a[i] == b[i], a[i] < -1))
    check(results, {a: big, b: small}, [big > small, big == small, big < -1])


def test_a_python_int_that_does_not_fit_is_an_error_as_in_numpy():
    with pytest.raises(tedsl.DTypeError, match="300 is outside the range of uint8"):
        te.placeholder((1,), "uint8")[0] + 300


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (0.1, "float32"),
        (np.float64(1), "float64"),
        (np.float32(1.5), "float32"),
        (np.uint8(1), "uint8"),
        (True, "bool"),
        (2**31 - 1, "int32"),
        (2**31, "int64"),
        (2**40, "int64"),
        (1e300, "float64"),
    ],
)
def test_a_constant_keeps_its_value(value, dtype):
    for constant in (tedsl.const(value), tedsl.convert(value), tedsl.convert([(value,)])[0][0]):
        assert constant.dtype == dtype
        assert constant.value == np.dtype(dtype).type(value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((2**63,), "outside the range"), ((-1, "uint8"), "outside the range"), (("7",), "'7'")],
)
def test_a_constant_never_wraps_or_guesses(arguments, message):
    with pytest.raises(tedsl.DTypeError, match=message):
        tedsl.const(*arguments)


def test_convert_leaves_expressions_alone():
    n = te.var("n")
    assert tedsl.convert([n])[0] is n


def test_only_a_decided_comparison_has_a_truth_value():
    n = te.var("n")
    assert n == n and n // 2 // 2 == n // 4 and not n < 0
    with pytest.raises(tedsl.DTypeError, match="if_then_else"):
        bool(n == 4)


def test_a_requirement_is_dropped_refuted_or_checked_at_the_call():
    n = te.var("n")
    x = te.placeholder((n,))
    te.require(n + 1 > 0, "never shown")
    with pytest.raises(tedsl.ShapeError, match="cannot be"):
        te.require(2 * n == 7, "cannot be")
    te.require(n % 2 == 0, "needs pairs")
    y = te.compute((n // 2,), lambda i: x[2 * i + 1])
    s = te.create_schedule(y)
    assert "never shown" not in str(tedsl.lower(s, [x, y]))
    kernel = tedsl.build(s, [x, y])
    assert kernel(np.float32([1, 2, 3, 4])).tolist() == [2, 4]
    with pytest.raises(tedsl.ShapeError, match=r"needs pairs \(with n = 3\)"):
        kernel(np.zeros(3, "float32"))


def test_a_functions_requirements_carry_its_name_and_cost_no_copy():
    def twice(x):
        te.require(x.shape[0] > 2, "too short")
        return (x + 1) * 2

    x = te.placeholder((te.var("n"),))
    y = keeping_requirements(twice, "twice")(x)
    s = te.create_schedule(y)
    assert len(s.stages) == 2
    with pytest.raises(tedsl.ShapeError, match="twice: too short"):
        tedsl.build(s, [x, y])(np.zeros(1, "float32"))


def test_a_requirement_does_not_stick_to_an_older_tensor():
    def validated(x):
        te.require(x.shape[0] > 2, "too short")
        return x

    x = te.placeholder((te.var("n"),))
    older = x + 1
    keeping_requirements(validated)(older)
    check(older, {x: np.float32([1])}, np.float32([2]))


def test_a_choice_among_literals_never_wraps_to_fit_a_dtype():
    data = np.array([100, 100], "uint8")
    x = like(data)
    below = te.compute((2,), lambda i: x[i] < te.if_then_else(i > 0, 300, -1))
    large = te.compute((2,), lambda i: te.if_then_else(i > 0, 2**20, 1) * 2**20)
    check([below, large], {x: data}, [np.array([False, True]), np.array([2**20, 2**40])])
    with pytest.raises(tedsl.DTypeError, match="300 is outside the range of uint8"):
        te.compute((2,), lambda i: te.maximum(x[i], te.if_then_else(i > 0, 300, 0)))


def test_the_condition_of_a_choice_does_not_decide_its_dtype():
    x = te.placeholder((2,), "float64")
    assert te.compute((2,), lambda i: te.if_then_else(x[i] > 1e300, 1.0, 0.0)).dtype == "float32"
    assert te.compute((2,), lambda i: te.if_then_else(i < 2**40, 1, 0)).dtype == "int32"


def test_bit_length_is_pythons_for_negative_numbers_too():
    data = np.array([-128, -5, -1, 0, 1, 127], "int8")
    x = like(data)
    check(te.bit_length(x), {x: data}, np.array([int(n).bit_length() for n in data], "int8"))
