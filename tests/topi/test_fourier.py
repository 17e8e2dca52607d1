"""Fourier transforms, beside NumPy's."""

import numpy as np
import pytest

import tedsl
import topi
from tedsl import ShapeError
from tests.topi.helpers import assert_same, random, run


def pairs(z):
    return np.stack([z.real, z.imag], -1)


def numbers(x):
    return x[..., 0] + 1j * x[..., 1]


@pytest.mark.parametrize(
    "length", [1, 12, *(pytest.param(n, marks=pytest.mark.slow) for n in (13, 120))]
)
def test_each_form_matches_numpy_when_it_cuts_or_pads(length):
    x = random((2, 20, 3, 2), "float64")
    results = run(
        lambda x: [
            topi.dft(x, length, 1, inverse=length % 2 == 1),
            topi.dft(x[..., :1], length, 1, onesided=True),
            topi.dft(x, length, 1, inverse=True, onesided=True),
        ],
        x,
    )
    full = (np.fft.ifft if length % 2 == 1 else np.fft.fft)(numbers(x), length, 1)
    real = np.fft.irfft(numbers(x), length, 1)[..., None]
    assert_same(results, [pairs(full), pairs(np.fft.rfft(x[..., 0], length, 1)), real])


@pytest.mark.slow
def test_one_kernel_transforms_every_length():
    compiled = tedsl.jit(topi.dft, dynamic=True)
    for length in (2, 7, 36, 1000):
        x = random((2, length, 2))
        assert_same(compiled(x), pairs(np.fft.fft(numbers(x))), 1e-4)


def test_frames_are_windowed_and_transformed():
    x, window = random((2, 50, 1)), np.hanning(12).astype("float32")
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 12, 1)[:, ::5]
    assert_same(run(topi.stft, x, 5, window), pairs(np.fft.rfft(frames * window)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: topi.dft(topi.transpose(x)), ShapeError, "must have 1 or 2 parts"),
        (lambda x: topi.dft(x, axis=1), ShapeError, "holds the parts"),
        (lambda x: topi.dft(x, 0), ShapeError, "length must be at least 1"),
        (lambda x: topi.dft(x, onesided=True), ShapeError, "must be real"),
        (lambda x: topi.stft(x, 1, frame_length=6), ShapeError, "a frame must have 1 to 5"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        run(call, random((5, 2)))
