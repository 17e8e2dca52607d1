"""Operators that rearrange, slice and index."""

import itertools
import random as choices

import numpy as np
import pytest

import tedsl
import topi
from tedsl import ArgumentError, BoundsError, DTypeError, ShapeError
from tests.topi.helpers import assert_same, check, check_like_numpy, random, run, symbolic

both = pytest.mark.parametrize("dynamic", [False, True])


@both
@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 0, 1)])
def test_rearranging_matches_numpy(shape, dynamic):
    check_like_numpy(
        lambda m, x: [
            m.transpose(x),
            m.transpose(x, (1, -1, 0)),
            m.flip(x),
            m.flip(x, (0, -1)),
            m.tile(x, (2, 1)),
            m.tile(x, (2, 0, 1, 1)),
            m.repeat(x, 2),
            m.repeat(x, 3, axis=1),
            m.repeat(x, [0, 2], axis=0),
            m.tril(x),
            m.triu(x, -1),
            m.broadcast_to(x, (2, *shape[:2], 4)),
        ],
        random(shape, "int16"),
        dynamic=dynamic,
    )


def test_rearranging_low_ranks_matches_numpy():
    check_like_numpy(
        lambda m, s, v: [
            *(m.transpose(s), m.flip(s), m.tile(s, 2), m.repeat(s, 2), m.stack([s, s, s])),
            *(m.tril(v, 1), m.take(s, 0), m.take(v, -1)),
        ],
        np.array(3.0),
        random(3),
    )


def test_counts_and_shapes_may_come_at_run_time():
    check_like_numpy(
        lambda m, x, counts, k: [
            m.tile(x, counts),
            m.repeat(x, counts, axis=1),
            m.repeat(x, k),
            m.broadcast_to(x, counts),
            m.triu(x, k),
        ],
        random((1, 3)),
        np.array([2, 0, 3]),
        np.array(1),
    )
    with pytest.raises(ShapeError, match="repeat: repeats cannot have a negative entry"):
        run(topi.repeat, random(2), np.array([3, -1]))
    with pytest.raises(ShapeError, match=r"must be below 2\*\*48, but is 9223372036854775807"):
        run(topi.repeat, random(3), np.array([2**63 - 1, 2**63 - 1, 4]))
    with pytest.raises(ShapeError, match="broadcast_to: cannot broadcast"):
        run(topi.broadcast_to, random(2), np.array([3]))


@both
def test_joining_matches_numpy_and_promotes(dynamic):
    check_like_numpy(
        lambda m, a, b, empty: [
            m.concatenate([a, empty, b, a]),
            m.concatenate([a, b], axis=-1),
            m.concatenate([a], axis=1),
            m.concatenate([a, empty, b], axis=None),
            m.stack([a, b, a], axis=1),
            m.stack([empty], axis=-1),
        ],
        random((2, 19)),
        random((2, 19), "int32"),
        random((0, 19)),
        dynamic=dynamic,
    )


def test_hundreds_of_tensors_concatenate():
    check(topi.concatenate, np.concatenate, [np.full(n % 3, n) for n in range(200)])


def test_joining_needs_matching_shapes():
    with pytest.raises(ShapeError, match=r"concatenate: the shapes \(2, 3\), \(2, 4\) do not"):
        topi.concatenate([symbolic(2, 3), symbolic(2, 4)])
    with pytest.raises(ShapeError, match=r"stack: the shapes .* do not match"):
        run(topi.stack, [random(2), random(3)], dynamic=True)
    with pytest.raises(ArgumentError, match="at least one tensor"):
        topi.concatenate([])
    with pytest.raises(ShapeError, match=r"transpose: axes .* must list every axis"):
        topi.transpose(symbolic(2, 3), [0])


BOUNDS = [-(2**63), -7, -5, -2, -1, 0, 1, 3, 5, 7, 2**63 - 1]
STEPS = [-(2**63), -3, -1, 1, 2, 2**63 - 1]


@both
@pytest.mark.parametrize("seed", range(3))
def test_any_slice_is_pythons(seed, dynamic):
    rng = choices.Random(seed)

    def some_slice():
        return [rng.choice([None, None, *options]) for options in (BOUNDS, BOUNDS, STEPS)]

    cases = [[some_slice() for _ in range(rng.randint(1, 2))] for _ in range(16)]
    sliced = tedsl.jit(
        lambda x: [topi.strided_slice(x, *zip(*case, strict=True)) for case in cases],
        dynamic=dynamic,
    )
    for shape in [(5, 6), (0, 1), (2, 9)][: 3 if dynamic else 1]:
        x = random(shape)
        assert_same(sliced(x), [x[tuple(slice(*each) for each in case)] for case in cases])


def test_every_slice_with_run_time_bounds_is_pythons():
    sliced = tedsl.jit(lambda x, b: topi.strided_slice(x, [b[0]], [b[1]], [b[2]]), dynamic=True)
    for size, *bounds in itertools.product([0, 1, 5], BOUNDS, BOUNDS, STEPS):
        x = np.arange(size)
        assert sliced(x, np.array(bounds)).tolist() == x[slice(*bounds)].tolist(), (size, bounds)
    with pytest.raises(ShapeError, match="a stride cannot be 0"):
        sliced(np.arange(3), np.array([0, 3, 0]))


@both
def test_slices_by_length_by_example_and_by_points(dynamic):
    check(
        lambda x, y, at: [
            topi.strided_slice(x, [1, -4], [-1, 2], [9, 9], "size"),
            topi.strided_slice(x, at, at, slice_mode="size"),
            topi.slice_like(x, y),
            topi.slice_like(x, y, [-1]),
            topi.split(x, 3, axis=1),
            topi.split(x, [3, 1, 9]),
            topi.split(x, at, axis=-1),
        ],
        lambda x, y, at: [
            *(x[1:, 2:4], x[1:2, 4:], x[:2, :3], x[:, :3]),
            *(np.split(x, 3, axis=1), np.split(x, [3, 1, 9]), np.split(x, at, axis=-1)),
        ],
        random((5, 6)),
        random((2, 3)),
        np.array([1, 4], "int32") if not dynamic else [1, 4],
        dynamic=dynamic,
    )


def test_whole_and_reversed_slices_keep_symbols():
    x = symbolic("n", "m")
    assert topi.strided_slice(x, [0, None], [2**63 - 1, None], [1, -1]).shape == x.shape


def test_bad_slices_are_refused():
    x = symbolic(5)
    with pytest.raises(ArgumentError, match="a stride cannot be 0"):
        topi.strided_slice(x, [0], [1], [0])
    with pytest.raises(ShapeError, match="bounds for 2 axes"):
        topi.strided_slice(x, [0, 0], [1, 1])
    with pytest.raises(ShapeError, match="cannot cut 5 into 2 equal sections"):
        topi.split(x, 2)
    with pytest.raises(ShapeError, match=r"cannot cut axis 0 of \(5,\) to \(6,\)"):
        topi.slice_like(x, symbolic(6))


@both
def test_gathers_match_numpy(dynamic):
    check_like_numpy(
        lambda m, x, near, far, lines: [
            m.take(x, near),
            m.take(x, near, axis=1),
            m.take(x, far, axis=-1, mode="clip"),
            m.take(x, far, mode="wrap"),
            m.take_along_axis(x, lines, 1),
        ],
        random((3, 4, 5)),
        np.array([[0, -3, 2], [-1, 3, 0]], "int8"),
        np.array([-70, -1, 4, 99]),
        np.array([[[3], [-4]]], "int32"),
        dynamic=dynamic,
    )


@pytest.mark.parametrize("indices", [[[0, -3, 2], [-1, 3, 0]], [2, 1, -1], [[[1], [0]]]])
def test_gather_nd_reads_coordinates_from_the_first_axis(indices):
    check(topi.gather_nd, lambda x, at: x[tuple(at)], random((3, 4, 5)), np.array(indices))


@pytest.mark.parametrize(
    ("mode", "index"), [("raise", 8), ("raise", -9), ("raise", 2**30), ("fast", -1), ("fast", 9)]
)
def test_an_index_out_of_range_is_an_error_that_shows_it(mode, index):
    with pytest.raises(BoundsError, match=str(index)):
        run(topi.take, random(8), np.array([0, index]), None, mode)


def test_nothing_can_be_taken_from_an_empty_axis():
    for mode in ("clip", "wrap"):
        with pytest.raises(BoundsError, match="data"):
            run(topi.take, random(0), np.array([0]), 0, mode, dynamic=True)
    with pytest.raises(DTypeError, match="take: indices must hold integers"):
        topi.take(symbolic(3), symbolic(2))


@both
@pytest.mark.parametrize("dtype", ["int32", "float16"])
def test_scatter_add_matches_add_at(dtype, dynamic):
    x, source, index = random((3, 4), dtype), random((5, 4), dtype, 1), random((5, 3), "uint8") % 3
    expected = x.copy()
    np.add.at(expected, (index, np.arange(3)), source[:, :3])
    assert_same(run(topi.scatter_add, x, 0, index, source, dynamic=dynamic), expected)
    with pytest.raises(BoundsError, match="scatter_add"):
        run(topi.scatter_add, x, 0, index + 1, source, dynamic=dynamic)


@pytest.mark.parametrize(
    ("axis", "dynamic"), [(0, False), pytest.param(1, True, marks=pytest.mark.slow), (2, False)]
)
def test_many_pieces_of_any_length_are_joined(axis, dynamic):
    shapes = [[n % 5 * 9 if at == axis else 3 for at in range(3)] for n in range(1, 21)]
    pieces = [random(shape, "int16" if n else "float32", n) for n, shape in enumerate(shapes)]
    check_like_numpy(
        lambda m, *xs: m.concatenate([xs[0] * 2, *xs[1:]], axis)[1:, 2:, :-1] + 1,
        *pieces,
        dynamic=dynamic,
    )


def test_a_join_of_many_pieces_has_a_gradient():
    def gradient(x):
        return tedsl.te.gradient(topi.sum(topi.concatenate([x * n for n in range(20)])), [x])[0]

    assert run(gradient, random(3)).tolist() == [190] * 3


@pytest.mark.parametrize("axis", [0, 2])
def test_many_tensors_are_stacked(axis):
    parts = list(np.arange(20 * 6).reshape(20, 2, 3))
    assert (tedsl.jit(topi.stack)(parts, axis=axis) == np.stack(parts, axis)).all()
