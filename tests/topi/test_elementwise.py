"""Element-wise operators, promotion and broadcasting."""

import math
import random as choices

import numpy as np
import pytest

import tedsl
import topi
from tedsl import DTypeError, ShapeError, te
from tests.topi.helpers import assert_same, check, random, run, symbolic

MATHS = ["exp", "expm1", "log", "log2", "log1p", "sqrt", "sin", "cos", "tanh"]
MORE_MATHS = [
    "exp2",
    "log10",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
]
EXACT = [
    "floor",
    "ceil",
    "trunc",
    "round",
    "negative",
    "abs",
    "sign",
    "isnan",
    "isinf",
    "isfinite",
    "logical_not",
    "copy",
]
ARITHMETIC = ["add", "subtract", "multiply", "divide", "floor_divide", "mod", "maximum", "minimum"]
TESTS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
LOGIC = ["logical_and", "logical_or", "logical_xor"]
BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]


def awkward(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if np.dtype(dtype).kind == "f":
        return np.array([0, -0.0, 0.5, -1.5, 2.5, 7, -7, 3, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    return np.array(
        [0, 1, 2, 3, 7, 70, limits.max, limits.min, *[-1, -7] * (limits.min < 0)], dtype
    )


def check_each(names, *arrays, **options):
    def applied(library):
        return lambda *operands: [getattr(library, name)(*operands) for name in names]

    check(applied(topi), applied(np), *arrays, **options)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint16", "int64"])
def test_functions_of_one_tensor_match_numpy(dtype):
    check_each(MATHS + EXACT, awkward(dtype))


def test_the_rarer_functions_match_numpy():
    check_each(MORE_MATHS, awkward("float32"))
    check_each(["atan2", "hypot", "copysign"], awkward("float32")[:, None], awkward("float32"))
    check(
        lambda x: [topi.popcount(x), topi.reinterpret(x, "int8"), topi.saturate(x, "int8")],
        lambda x: [np.bitwise_count(x), x.view("int8"), x.clip(0, 127).astype("int8")],
        awkward("uint8"),
    )


def test_functions_that_numpy_lacks_match_their_formulas():
    check(
        lambda x: [topi.sigmoid(x), topi.rsqrt(x), topi.erf(x)],
        lambda x: [1 / (1 + np.exp(-x)), 1 / np.sqrt(x), np.vectorize(math.erf)(x)],
        awkward("float64"),
    )


@pytest.mark.parametrize(
    "pair",
    [
        ("float32", "float32"),
        ("float16", "int8"),
        ("int32", "float32"),
        ("int32", "int32"),
        ("int32", "uint32"),
        ("uint8", "uint8"),
        ("int64", "uint64"),
        ("bool", "int16"),
    ],
    ids="-".join,
)
def test_functions_of_two_tensors_match_numpy_on_every_pair_of_values(pair):
    names = ARITHMETIC + TESTS + LOGIC + BITS * (np.result_type(*pair).kind != "f")
    check_each(names, awkward(pair[0])[:, None], awkward(pair[1]))


def test_bools_and_powers_match_numpy():
    flags = awkward("bool")
    check_each(["add", "multiply", "maximum", *TESTS, *LOGIC, *BITS[:3]], flags[:, None], flags)
    check_each(["bitwise_not"], flags)
    check_each(["power", "pow"], awkward("float32")[:, None], awkward("float32"))
    check_each(["power"], awkward("int32")[:, None], np.arange(5, dtype="int32"))


def test_python_numbers_are_weak_and_numpy_scalars_are_not():
    def mixed(m):
        return lambda h, i: [
            m.add(h, 1.5),
            m.subtract(1, i),
            m.multiply(i, 0.5),
            m.add(h, np.float64(1)),
            m.less(i, 1000),
            m.where(i, h, 0),
            m.clip(i, -2.5, 3),
            m.clip(i, -1000, 3),
            m.clip(h, None, 1),
            m.clip(h, 2, 1),
        ]

    check(mixed(topi), mixed(np), awkward("float16")[1:], awkward("int8"))


def test_cast_matches_astype():
    dtypes = ["bool", "int8", "int64", "float16", np.float64]
    check(
        lambda *xs: [topi.cast(x, dtype) for x in xs for dtype in dtypes],
        lambda *xs: [x.astype(dtype) for x in xs for dtype in dtypes],
        np.array([-1.9, 0, 0.4, 100.5], "float32"),
        awkward("int32"),
    )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_any_shapes_broadcast_as_in_numpy(seed, dynamic):
    rng, triples = choices.Random(seed), []
    for _ in range(4):
        full = rng.choices([0, 2, 3, 17], [1, 4, 4, 2], k=rng.randrange(4))
        shapes = [[rng.choice([n, n, 1]) for n in full[rng.randint(0, 2) :]] for _ in range(3)]
        triples.append([random(shape, "int32", n) for n, shape in enumerate(shapes)])

    def selected(m):
        return lambda triples: [m.where(m.greater(c, 0), x, y) for c, x, y in triples]

    check(selected(topi), selected(np), triples, dynamic=dynamic)


def test_an_unknown_length_broadcasts_or_fails_at_the_call():
    add = tedsl.jit(topi.add, dynamic=True)
    matrix = random((3, 2))
    for length in (1, 2):
        assert_same(add(random(length), matrix), random(length) + matrix)
    with pytest.raises(ShapeError, match="add: cannot broadcast"):
        add(random(3), matrix)


def test_broadcasting_keeps_symbols():
    x = symbolic("n", 1)
    assert topi.add(x, te.placeholder((x.shape[0], 4))).shape == (x.shape[0], 4)


def test_nan_wins_in_maximum():
    assert np.isnan(run(topi.maximum, np.array([np.nan, 1]), np.array([1, np.nan]))).all()


def test_what_numpy_refuses_is_refused():
    with pytest.raises(ShapeError, match=r"add: cannot broadcast shapes \(3,\) and \(2,\)"):
        topi.add(symbolic(3), symbolic(2))
    with pytest.raises(DTypeError, match="left_shift needs integers"):
        topi.left_shift(symbolic(3), 1)
    with pytest.raises(DTypeError, match="add: 300 is outside the range of uint8"):
        topi.add(symbolic(3, dtype="uint8"), 300)
    with pytest.raises(DTypeError, match="sign: bools have no sign"):
        topi.sign(symbolic(3, dtype="bool"))
