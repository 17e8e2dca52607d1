"""Random numbers. Each is a function of the seed and of its own row-major position alone.

So no schedule, target or thread count changes the bits. The generator is Threefry-2x32 with 20
rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"), which needs no multiply.
It is not for cryptography.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tedsl import te
from tedsl.errors import ArgumentError, DTypeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, as_value
from topi.shapes import ravel, scalar_from, shape_from
from topi.signature import DType, DynamicSizes, operator

__all__ = ["bits", "normal", "uniform"]

Seed: TypeAlias = int | Value | Tensor
Words: TypeAlias = tuple[Value, Value]
"""The low and the high half of 64 bits, as uint32."""

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _halves(number: Value) -> Words:
    return number.astype("uint32"), (number >> 32).astype("uint32")


def _joined(words: Words) -> Value:
    return words[0].astype("uint64") | (words[1].astype("uint64") << 32)


def _threefry(key: Words, counter: Words) -> Words:
    keys = (*key, key[0] ^ key[1] ^ _PARITY)
    a, b = counter[0] + keys[0], counter[1] + keys[1]
    for n in range(1, 6):
        for places in _ROTATIONS[(n - 1) % 2]:
            a = a + b
            b = ((b << places) | (b >> (32 - places))) ^ a
        a, b = a + keys[n % 3], b + (keys[(n + 1) % 3] + n)
    return a, b


def _key(seed: Seed) -> Words:
    if isinstance(seed, int):
        if not -(2**63) <= seed < 2**64:
            raise ArgumentError(f"seed must fit in 64 bits, but got {seed}")
        return _halves(te.const(np.uint64(seed % 2**64)))
    value = scalar_from(seed, "seed")
    if not dtypes.is_integer(value.dtype):
        raise DTypeError(f"seed must be an integer, but holds {value.dtype}")
    return _halves(value.astype("uint64"))


def _drawn(
    seed: Seed, shape: DynamicSizes, element: Callable[[Words, Words], Value], name: str
) -> Tensor:
    """`element` is given two draws, and only those that it uses are made."""
    key, sizes = _key(seed), shape_from(shape, name)

    def draw(*index: Value) -> Value:
        low, high = _halves(as_value(ravel(index, sizes)).astype("int64"))
        return element(_threefry(key, (low, high)), _threefry(key, (low, ~high)))

    return te.compute(sizes, draw, name=name)


def _fraction(word: Value, places: int, dtype: str) -> Value:
    """The first `places` bits of an unsigned integer, after the binary point."""
    width = 8 * dtypes.itemsize(word.dtype)
    return (word >> (width - places)).astype(f"int{width}").astype(dtype) * 2.0**-places


def _float_dtype(dtype: DType) -> str:
    if not dtypes.is_float(name := dtypes.canonical(dtype)):
        raise DTypeError(f"dtype must be a float, but got {name}")
    return name


@operator
def bits(seed: Seed, shape: DynamicSizes, dtype: DType = "uint32") -> Tensor:
    """Integers or bools of which every bit is random. `seed` may be a rank-0 integer tensor.

    Each element depends only on the seed and on its row-major position. Draws with one seed are
    made of the same bits, so give each tensor a seed of its own; any two seeds are independent.

    >>> import tedsl, topi
    >>> tedsl.jit(topi.random.bits)(0, (1,))
    array([1797259609], dtype=uint32)
    """
    if dtypes.is_float(name := dtypes.canonical(dtype)):
        raise DTypeError(f"dtype must be an integer or bool, but got {name}")

    def element(words: Words, _: Words) -> Value:
        return (words[0] & 1) == 1 if name == "bool" else _joined(words).astype(name)

    return _drawn(seed, shape, element, "bits")


@operator
def uniform(seed: Seed, shape: DynamicSizes, dtype: DType = "float32") -> Tensor:
    """Floats spread evenly from 0 up to, but never, 1. `seed` is as for `bits`.

    >>> import tedsl, topi
    >>> round(float(tedsl.jit(topi.random.uniform)(7, (10000,)).mean()), 1)
    0.5
    """
    name = _float_dtype(dtype)
    places = dtypes.TABLE[name].fraction + 1

    def element(words: Words, _: Words) -> Value:
        word = _joined(words) if places > 32 else words[0]
        return _fraction(word, places, dtypes.computed_in(name)).astype(name)

    return _drawn(seed, shape, element, "uniform")


@operator
def normal(seed: Seed, shape: DynamicSizes, dtype: DType = "float32") -> Tensor:
    """Floats of mean 0 and variance 1, by the Box-Muller transform. `seed` is as for `bits`.

    >>> import tedsl, topi
    >>> round(float(tedsl.jit(topi.random.normal)(7, (10000,)).std()), 1)
    1.0
    """
    name = _float_dtype(dtype)
    wide = dtypes.computed_in(name)

    def element(one: Words, other: Words) -> Value:
        words, places = ((_joined(one), _joined(other)), 63) if wide == "float64" else (one, 31)
        radius, turn = (_fraction(word, places, wide) for word in words)
        length = te.sqrt(-2 * te.log(radius + 2.0 ** -(places + 1)))
        return (length * te.cos(turn * math.tau)).astype(name)

    return _drawn(seed, shape, element, "normal")
