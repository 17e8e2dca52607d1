"""Reshape and its kin, layouts, and tensors made from shapes."""

import math
import random as choices

import numpy as np
import pytest

import tedsl
import topi
from tedsl import ArgumentError, DTypeError, ShapeError, te
from tests.topi.helpers import assert_same, check, check_like_numpy, random, run, symbolic
from topi.layout import Layout

CODES = {
    (4, 6): (4, 6),
    (4, 0, 2): (4, 3, 2),
    (6, 1, -1): (6, 1, 4),
    (-1, 0): (8, 3),
    (2, -2): (2, 3, 4),
    (-2, 1, 1): (2, 3, 4, 1, 1),
    (-3, 4): (6, 4),
    (0, -3): (2, 12),
    (-4, 1, 2, -2): (1, 2, 3, 4),
    (2, -4, -1, 3, -2): (2, 1, 3, 4),
    (-1, 0, -4, -1, 2): (2, 3, 2, 2),
}


@pytest.mark.parametrize("dynamic", [False, True])
def test_each_reshape_code_gives_its_shape(dynamic):
    check(
        lambda x: [topi.reshape(x, codes) for codes in CODES],
        lambda x: [x.reshape(shape) for shape in CODES.values()],
        random((2, 3, 4)),
        dynamic=dynamic,
    )


def random_shape(rng, primes):
    shape = [1] * rng.randint(1, 5)
    for prime in primes:
        shape[rng.randrange(len(shape))] *= prime
    return shape


@pytest.mark.parametrize("seed", range(4))
def test_any_reshape_keeps_row_major_order(seed):
    rng = choices.Random(seed)
    primes = rng.choices([2, 2, 3, 5], k=5)
    x = np.arange(math.prod(primes)).reshape(random_shape(rng, primes))
    shapes = [random_shape(rng, primes) for _ in range(8)]
    codes = [[0 if x.shape[n : n + 1] == (s,) else s for n, s in enumerate(new)] for new in shapes]
    for each in codes[::2]:
        each[rng.randrange(len(each))] = -1
    results = run(lambda x: [topi.reshape(x, c) for c in codes], x, dynamic=seed % 2)
    assert_same(results, [x.reshape(shape) for shape in shapes])


def test_reshape_reads_its_codes_at_run_time():
    reshape, x = tedsl.jit(topi.reshape), random((2, 3, 4))
    for codes, shape in [((4, 6), (4, 6)), ((0, -1), (2, 12)), ((-1, 0), (8, 3))]:
        assert_same(reshape(x, np.array(codes)), x.reshape(shape))
    for codes, problem in [
        ((-1, -1), "only one size can be -1"),
        ((5, -1), "numbers of elements differ"),
        ((-2, -12), "a size is negative"),
        ((2**61 + 3, 8), "numbers of elements differ"),
    ]:
        with pytest.raises(ShapeError, match=problem):
            reshape(x, np.array(codes))


def test_reshape_handles_empty_and_rank_0_tensors():
    empty, one = np.zeros((0, 5, 2)), np.array(7)
    assert run(topi.reshape, empty, (-1, 10)).shape == (0, 10)
    assert run(topi.reshape, empty, (3, 0), True).shape == (3, 0)
    assert run(topi.reshape, empty, np.array([3, 0]), True).shape == (3, 0)
    assert_same(run(lambda x: topi.reshape(topi.reshape(x, (1, -1)), ()), one), one)


def test_reshape_keeps_symbols_and_plain_indices():
    x = symbolic("n", "c", 4, 6)
    n, c = x.shape[:2]
    assert topi.reshape(x, (0, -1)).shape == (n, c * 24)
    y = topi.reshape(x, (-1, c, 24))
    assert y.shape == (n, c, 24) and not y.op.requirements
    assert y.op.definition.values[0].indices[:2] == tuple(axis.raw for axis in y.op.axis[:2])


@pytest.mark.parametrize(
    ("codes", "error", "message"),
    [
        ((7,), ShapeError, r"cannot reshape \(2, 3\) to \(7,\)"),
        ((-1, -1), ShapeError, "only one size can be -1"),
        ((4, -1), ShapeError, "numbers of elements differ"),
        ((0, 0, 0), ShapeError, "code 0 runs past"),
        ((2, -3), ShapeError, "code -3 runs past"),
        ((-4, 3, -1, 0), ShapeError, "numbers of elements differ"),
        ((-4, 2), ArgumentError, "needs two sizes"),
        ((-5,), ArgumentError, "code -5 is unknown"),
    ],
)
def test_bad_reshape_codes_are_refused(codes, error, message):
    with pytest.raises(error, match=message):
        topi.reshape(symbolic(2, 3), codes)


@pytest.mark.parametrize("dynamic", [False, True])
def test_axes_of_size_1_come_and_go(dynamic):
    check(
        lambda x, y: [
            topi.expand_dims(x, -1),
            topi.expand_dims(x, -4, 2),
            topi.expand_dims(x, 1, 0),
            topi.squeeze(x, 0),
            topi.squeeze(x, [-1, 0]),
            topi.reshape_like(x, y),
        ],
        lambda x, y: [x[..., None], x[None, None], x, x[0], x[0, :, 0], x.reshape(y.shape)],
        random((1, 6, 1)),
        random((2, 3)),
        dynamic=dynamic,
    )


def test_squeeze_needs_sizes_of_1():
    with pytest.raises(ShapeError, match="squeeze: axis must be given"):
        topi.squeeze(symbolic("n", 1))
    with pytest.raises(ShapeError, match=r"squeeze: axis 0 .* does not have size 1"):
        run(topi.squeeze, np.zeros(2), 0, dynamic=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_layout_transform_permutes_splits_merges_and_reblocks(dynamic):
    x = random((2, 5, 2, 3, 4))
    plain = x.transpose(0, 1, 4, 2, 3).reshape(2, 20, 2, 3)
    expected = {
        "NCHW": plain,
        "NCHW2c": plain.reshape(2, 10, 2, 2, 3).transpose(0, 1, 3, 4, 2),
        "NHWC5c": plain.transpose(0, 2, 3, 1).reshape(2, 2, 3, 4, 5),
        "N2nCHW": plain[None],
    }
    results = run(
        lambda x: [topi.layout_transform(x, "NCHW4c", to) for to in expected], x, dynamic=dynamic
    )
    assert_same(results, list(expected.values()))


@pytest.mark.parametrize("name", ["NCHWC", "NHW4c", "NCHWc", "NC0c", "N4C", "NC4", "N_C", "NÇ"])
def test_a_malformed_layout_is_refused(name):
    with pytest.raises(ArgumentError, match=f"'{name}' is not a layout"):
        Layout(name)


@pytest.mark.parametrize(
    ("source", "target"),
    [("NCHW", "NHWC"), ("NC4c", "NC"), ("NCW", "NCW4c"), ("NCW", "NCH")],
)
def test_layout_errors_show_the_shape_and_both_layouts(source, target):
    with pytest.raises(ValueError, match=rf"of \(1, 6, 2\) from {source} to {target}"):
        topi.layout_transform(symbolic(1, 6, 2), source, target)


def test_filled_tensors_have_the_asked_shape_and_dtype():
    check(
        lambda x, value, shape: [
            topi.full(0.1, (2, 0)),
            topi.full(0.1, 3, "float64"),
            topi.full(True),
            topi.full(value, shape),
            topi.full_like(x, value),
            topi.zeros((2, shape[1]), "bool"),
            topi.ones(shape, "uint8"),
            topi.zeros_like(x),
            topi.ones_like(x),
        ],
        lambda x, value, shape: [
            np.full((2, 0), 0.1, "float32"),
            np.full(3, 0.1),
            np.array(True),
            np.full(shape, value),
            np.full_like(x, value),
            np.zeros((2, shape[1]), "bool"),
            np.ones(shape, "uint8"),
            np.zeros_like(x),
            np.ones_like(x),
        ],
        random((2, 3), "int16"),
        np.array(2.5),
        np.array([3, 4], "int32"),
    )


def test_bad_fills_are_refused():
    with pytest.raises(ShapeError, match="zeros: shape cannot have a negative entry"):
        run(topi.zeros, np.array([2, -1]), "int8")
    with pytest.raises(DTypeError, match="full: 300 is outside the range of int8"):
        topi.full(300, 2, "int8")
    with pytest.raises(ShapeError, match="full: fill_value must have rank 0"):
        topi.full(symbolic(1), 2)


LIMITS = [(0, 5, 1), (5, 0, 1), (10, -3, -4), (2, 9, 7), (0.0, 1.0, 0.3), (1.0, -1.0, -0.5)]


def test_arange_matches_numpy_with_static_and_run_time_limits():
    check_like_numpy(
        lambda m: [m.arange(4), m.arange(3, dtype="float16"), *(m.arange(*x) for x in LIMITS)]
    )
    for limits in LIMITS:
        assert_same(tedsl.jit(topi.arange)(*map(np.array, limits)), np.arange(*limits))
    n = te.var("n")
    assert topi.arange(n).shape == (n,)


def test_arange_refuses_endless_ranges():
    with pytest.raises(ArgumentError, match="arange: step cannot be 0"):
        topi.arange(0, 5, 0)
    with pytest.raises(ShapeError, match="arange: step cannot be 0"):
        run(topi.arange, np.array(0), np.array(5), np.array(0))
    with pytest.raises(ShapeError, match="finite length"):
        topi.arange(np.inf)
    with pytest.raises(ShapeError, match="too far apart"):
        topi.arange(-(2**63), 2**63 - 1, 2**62)


@pytest.mark.parametrize("shape", [(), (0,), (2, 5, 3)])
def test_shape_and_size_are_those_of_the_call(shape):
    check(
        lambda x: [topi.shape_of(x), topi.ndarray_size(x, "int64")],
        lambda x: [np.array(x.shape, "int32"), np.int64(x.size)],
        np.zeros(shape),
        dynamic=True,
    )


def test_a_size_too_large_for_its_dtype_is_an_error():
    with pytest.raises(ShapeError, match="ndarray_size: 2147483648 is too large for int32"):
        topi.ndarray_size(symbolic(2**16, 2**15))
    with pytest.raises(ShapeError, match=r"shape_of: .* is too large for int8"):
        run(topi.shape_of, np.zeros(200), "int8", dynamic=True)
