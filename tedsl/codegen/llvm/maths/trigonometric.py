"""sin, cos and tan, from `|x| = n pi / 2 + r` with `n` whole and `|r| <= pi / 4`."""

import math
from collections.abc import Callable

from tedsl.codegen.llvm.maths import exact
from tedsl.codegen.llvm.maths.coefficients import TWO_OVER_PI
from tedsl.codegen.llvm.maths.functions import call_outlined
from tedsl.codegen.llvm.maths.lanes import Bits, Float, horner, muladd, where

_NEAR = {32: 2.0**17, 64: 2.0**40}
"""Up to here, three floats' worth of pi is enough to find `r`."""


def _reduce_near(a: Float) -> tuple[Bits, Float]:
    """Cody and Waite's reduction. Only the two lowest bits of `n` are meant."""
    rounded = muladd(a, 2 / math.pi, a.format.magic)
    n = rounded - a.format.magic
    first, second, third = map(a.constant, a.format.tables["half_pi"])
    r = exact.minus_product(a, n, first)
    if a.builder.has_fma:
        return rounded.bits, muladd(-n, third, muladd(-n, second, r))
    product, lost = exact.two_product(n, second)
    return rounded.bits, (r - product) - muladd(n, third, lost)


def _high_product(a: Bits, b: Bits) -> Bits:
    """The upper 64 bits of `a * b`, from the 32-bit products that vector units have."""
    low = 2**32 - 1
    a0, a1, b0, b1 = a & low, a >> 32, b & low, b >> 32
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & low) >> 32)


def _window(start: Bits, limit: int) -> list[Bits]:
    """Three words of the bits of 2 / pi, after one word of zeros, from bit `start <= limit` on.

    Each bit of `start` shifts the whole table or not, so no lane indexes memory.
    """
    table = [0, *TWO_OVER_PI][: limit // 64 + 4]
    words = [start.constant(word) for word in table]
    for bit in reversed(range((limit // 64).bit_length())):
        step, shifted = 1 << bit, (start & 64 << bit).differs(0)
        moved = [
            where(shifted, b, a) for a, b in zip(words[: step + 3], words[step:], strict=False)
        ]
        words = moved + words[len(moved) : step + 3]
    return [words[i].intrinsic("fshl", words[i + 1], start) for i in range(3)]


def _reduce_far(x: Float) -> tuple[Bits, Float]:
    """Payne and Hanek's reduction: `x * 2 / pi` modulo 4, in fixed point with 126 places."""
    a = x.widened()
    significand = a.bits & 2**52 - 1 | 2**52
    # Earlier bits of 2 / pi only add multiples of 4.
    first, second, third = _window((a.bits >> 52) - (1023 + 52 + 2 - 64), x.format.bias + 10)
    carried = _high_product(significand, third)
    low = significand * second + carried
    high = significand * first + _high_product(significand, second)
    high = where(low < carried, high + 1, high) + 2**61  # A half, to round n to the nearest.

    # The fraction, less that half, becomes a float in three exact parts.
    top = (high >> 20 & 2**42 - 1).to_float(2**41) * 2.0**-42
    middle = ((high & 2**20 - 1) << 22 | low >> 42).to_float() * 2.0**-84
    fraction, tail = exact.two_sum(top, middle)
    tail = muladd((low & 2**42 - 1).to_float(), 2.0**-126, tail)
    half_pi, half_pi_tail, _ = a.format.tables["half_pi"]
    r, lost = exact.two_product(fraction, a.constant(half_pi))
    r = r + muladd(tail, half_pi, muladd(fraction, half_pi_tail, lost))
    n = Bits(x.builder, x.builder.resize((high >> 62).value, x.value.type.integer))
    return n, r.narrowed_to(x)


def _sine_and_cosine(r: Float) -> tuple[Float, Float]:
    tables, square = r.format.tables, r * r
    sine = muladd(r * square, horner(square, tables["sin"]), r)
    return sine, horner(square, [1, *tables["cos"]])


def _sine(n: Bits, r: Float) -> Float:
    """`sin(n pi / 2 + r)`."""
    sine, cosine = _sine_and_cosine(r)
    top = r.format.width - 1
    return where((n << top).as_float.negative, cosine, sine).flipped(n >> 1 << top)


def _tangent(n: Bits, r: Float) -> Float:
    """`tan(n pi / 2 + r)`."""
    sine, cosine = _sine_and_cosine(r)
    odd = (n << r.format.width - 1).as_float.negative
    return where(odd, -cosine, sine) / where(odd, sine, cosine)


def _far_tan(a: Float) -> Float:
    return _tangent(*_reduce_far(a))


def _far_sin(a: Float) -> Float:
    return _sine(*_reduce_far(a))


def _far_cos(a: Float) -> Float:
    n, r = _reduce_far(a)
    return _sine(n + 1, r)


def _unless_far(a: Float, near: Float, far: Callable[[Float], Float]) -> Float:
    """`near`, but `far(a)` in any lanes that need it. The others must not depend on those."""
    builder, needed = a.builder, (a > _NEAR[a.format.width]) & (a < math.inf)
    before = builder.block
    with builder.when(needed.any(), rare=True):
        mixed = where(needed, call_outlined(far, a), near).value, builder.block
    return a.like(builder.phi((near.value, before), mixed).value)


def sin(x: Float) -> Float:
    a = abs(x)
    return _unless_far(a, _sine(*_reduce_near(a)), _far_sin).flipped(x.sign_bit)


def cos(x: Float) -> Float:
    a = abs(x)
    n, r = _reduce_near(a)
    return _unless_far(a, _sine(n + 1, r), _far_cos)


def tan(x: Float) -> Float:
    a = abs(x)
    return _unless_far(a, _tangent(*_reduce_near(a)), _far_tan).flipped(x.sign_bit)
