"""Counter-based random numbers."""

import math

import numpy as np
import pytest

import tedsl
import topi
from tedsl import ArgumentError, DTypeError, te
from tests.topi.helpers import run


def threefry(key, counter):
    """Threefry-2x32-20 from its paper, on Python's integers."""
    keys = [key % 2**32, key >> 32]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = (counter + keys[0]) % 2**32, ((counter >> 32) + keys[1]) % 2**32
    for n in range(20):
        places = (13, 15, 26, 6, 17, 29, 16, 24)[n % 8]
        a = (a + b) % 2**32
        b = (b << places | b >> 32 - places) % 2**32 ^ a
        if n % 4 == 3:
            s = n // 4 + 1
            a, b = (a + keys[s % 3]) % 2**32, (b + keys[(s + 1) % 3] + s) % 2**32
    return b << 32 | a


def test_bits_are_threefrys_under_any_schedule_shape_and_kind_of_seed():
    assert threefry(0, 0) == 0x99BA4EFE_6B200159  # The generator's published known answer.
    seed = 0xFEDCBA98_76543210
    expected = [threefry(seed, n) for n in range(51)]
    assert run(topi.random.bits, seed, (3, 17), "uint64").ravel().tolist() == expected
    given = te.placeholder((), "int64")
    drawn = topi.random.bits(given, (51,), "uint16")
    plain = tedsl.build(te.create_schedule(drawn), [given, drawn])
    assert plain(np.array(seed - 2**64)).tolist() == [x % 2**16 for x in expected]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floats_have_their_distributions(dtype):
    count = 100_000
    flat, bell = run(
        lambda seed: [
            topi.random.uniform(seed, count, dtype),
            topi.random.normal(seed + 1, count, dtype),
        ],
        np.array(4),
    )
    assert flat.dtype == bell.dtype == dtype and flat.min() >= 0 and flat.max() < 1
    for shares in (flat.astype(float), [(1 + math.erf(x / 2**0.5)) / 2 for x in bell.tolist()]):
        # Kolmogorov and Smirnov's test, at the level of 0.1%.
        assert abs(np.sort(shares) - np.arange(count) / count).max() < 1.95 / count**0.5
    assert abs(np.corrcoef([flat[1:], flat[:-1], bell[1:], bell[:-1]]) - np.eye(4)).max() < 0.015


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: topi.random.bits(2**64, 3), ArgumentError, "seed must fit in 64 bits"),
        (lambda: topi.random.bits(te.placeholder(()), 3), DTypeError, "seed must be an integer"),
        (lambda: topi.random.bits(0, 3, "float32"), DTypeError, "must be an integer or bool"),
        (lambda: topi.random.normal(0, 3, "int32"), DTypeError, "dtype must be a float"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
