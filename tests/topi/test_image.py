import math

import numpy as np
import pytest

import tedsl
from tedsl import te
from tests.topi.helpers import assert_same, check, random, run, symbolic
from tests.topi.nn_oracles import packed, with_torch
from topi import image, nn

MODES = "half_pixel", "asymmetric", "align_corners"


def cubic(d, a=-0.5):
    return (a + 2) * d**3 - (a + 3) * d**2 + 1 if d <= 1 else a * (d**3 - 5 * d**2 + 8 * d - 4)


def resampler(old, new, method, mode):
    matrix = np.zeros((new, old))
    for o in range(new):
        places = (o + 0.5) * old / new - 0.5, o * old / new, o * (old - 1) / max(new - 1, 1)
        u = places[MODES.index(mode)]
        if method == "nearest_neighbor":
            taps = {math.floor(u + 0.5) if mode == "align_corners" else o * old // new: 1}
        elif method == "bilinear":
            taps = {math.floor(u) + n: 1 - abs(math.floor(u) + n - u) for n in (0, 1)}
        else:
            taps = {math.floor(u) + n: cubic(abs(math.floor(u) + n - u)) for n in (-1, 0, 1, 2)}
        for tap, weight in taps.items():
            matrix[o, np.clip(tap, 0, old - 1)] += weight
    return matrix


def resized(x, size, method, mode):
    rows, columns = (resampler(*pair, method, mode) for pair in zip(x.shape[2:], size, strict=True))
    return (rows @ x @ columns.T).astype(x.dtype)


@pytest.mark.parametrize("method", ["nearest_neighbor", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("size", "dtype", "dynamic"), [((11, 3), "float32", False), ((1, 9), "float64", True)]
)
def test_resize_follows_its_definition(method, size, dtype, dynamic):
    check(
        lambda x: [image.resize(x, size, "NCHW", method, mode) for mode in MODES],
        lambda x: [resized(x, size, method, mode) for mode in MODES],
        random((1, 2, 4, 7), dtype),
        dynamic=dynamic,
    )


def test_bilinear_gives_the_worked_values():
    actual = run(
        lambda x: [image.resize(x, (1, 4), "HW", "bilinear", mode, "float32") for mode in MODES],
        np.uint8([[0, 6]]),
    )
    assert_same(actual, list(np.float32([[[0, 1.5, 4.5, 6]], [[0, 3, 6, 6]], [[0, 2, 4, 6]]])))


def test_resize_agrees_with_pytorch():
    interpolate = pytest.importorskip("torch").nn.functional.interpolate
    check(
        lambda x: [image.resize(x, 5), nn.upsampling(x, 2, 1.5, "NCHW", "bilinear", True)],
        with_torch(
            lambda x: [
                interpolate(x, 5, mode="bilinear"),
                interpolate(x, (6, 12), mode="bilinear", align_corners=True),
            ]
        ),
        random((2, 2, 3, 8)),
    )


@pytest.mark.parametrize("layout", ["NHWC", "NCHW2c"])
def test_other_axes_pass_through(layout):
    x = random((1, 4, 3, 5), "float16")
    actual = run(lambda x: image.resize(x, (5, 4), layout), packed(x, "NCHW", layout))
    assert_same(actual, packed(resized(x, (5, 4), "bilinear", "half_pixel"), "NCHW", layout))


def test_integer_pixels_stay_flat_and_do_not_wrap():
    pixels = np.uint8([[0, 0, 0, 255, 255, 255]])
    row = run(lambda x: image.resize(x, (1, 23), "HW", "bicubic"), pixels)[0].astype(int)
    assert (np.diff(row) >= 0).all()
    assert row[:9].tolist() == [0] * 9 and row[-9:].tolist() == [255] * 9


def test_nearest_neighbours_stop_at_the_ends_of_an_integer_range():
    actual = run(
        lambda x: image.resize(x, (1, 2), "HW", "nearest_neighbor", out_dtype="uint8"),
        np.float32([[-5, 300]]),
    )
    assert_same(actual, np.uint8([[0, 255]]))


def test_the_size_may_come_at_run_time():
    x = random((1, 1, 3, 4))
    actual = run(image.resize, x, np.array([5, 2]))
    assert_same(actual, resized(x, (5, 2), "bilinear", "half_pixel"))


def test_upsampling_folds_sizes_to_integers():
    n, h = te.var("n"), te.var("h")
    assert nn.upsampling(symbolic("n", "c", 100, 200), 2.0, 2.0).shape[2:] == (200, 400)
    scaled = nn.upsampling(te.placeholder((n, 3, h, 2 * n)), 2.0, 1.5)
    assert str(scaled.shape) == "(n, 3, h * 2, n * 3)"


def test_upsampling_rounds_a_symbolic_size_as_a_static_one():
    upsample = tedsl.jit(lambda x: nn.upsampling(x, 1.5, 2), dynamic=True)
    for height in (3, 5):
        x = random((1, 1, height, 2))
        expected = resized(x, (round(height * 1.5), 4), "nearest_neighbor", "asymmetric")
        assert_same(upsample(x), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: image.resize(x, (1, 2, 3)), "size must be one number, or one for each"),
        (lambda x: image.resize(x, (2, -1)), "size must be at least 0"),
        (lambda x: image.resize(x, 2, method="lanczos"), "method must be one of"),
        (lambda x: image.resize(symbolic(1, 1, 0, 2), 2), "is empty, so it cannot grow"),
        (lambda x: nn.upsampling(x, 0), "scale_h must be positive"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(tedsl.TedslError, match=message):
        call(symbolic(1, 1, 2, 2))
