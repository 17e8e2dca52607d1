"""Exact remainders, and the floor division that agrees with them, bit for bit as NumPy's."""

import math

from tedsl.codegen.llvm.maths import exact
from tedsl.codegen.llvm.maths.lanes import Float, Truths, muladd, where


def _partial_remainder(r: Float, divisor: Float, stride: Float) -> Float:
    """One step of long division: `r` modulo `divisor * 2**k`, with `k` as small as is exact.

    `stride` is the divisor's significand, over the largest quotient that a step can take.
    """
    magnitude = (r.bits & -1 << r.format.fraction).as_float
    d = (stride * magnitude).at_least(divisor)
    # Rounding can make the quotient one too large, and never too small.
    quotient = exact.floor(r / d)
    if r.builder.has_fma:
        r = muladd(-quotient, d, r)
    else:
        head, tail = exact.halves(d)
        r = (r - quotient * head) - quotient * tail
    return where(r < 0, r + d, r)


def truncmod(x: Float, y: Float) -> Float:
    builder, fraction = x.builder, x.format.fraction
    a, b = abs(x), abs(y)
    defined = (a < math.inf) & (b > 0)
    # Lanes with nothing to divide hold 0 and 1, so that the loop ends whatever they were.
    active = defined & (a >= b)
    start, divisor = where(active, a, 0), where(active, b, 1)
    digits = (fraction if builder.has_fma else fraction // 2) - 2
    stride = exact.split(divisor)[0] * 2.0**-digits

    before, body, after = builder.block, builder.label("divide"), builder.label("divided")
    builder.jump(body)
    builder.start(body)
    carried = builder.phi((start.value, before))
    r = _partial_remainder(x.like(carried.value), divisor, stride)
    carried.add(r.value, builder.block)
    builder.branch((r >= divisor).any(), body, after, rare=True)
    builder.start(after)
    return where(active, r, where(defined, a, math.nan)).intrinsic("copysign", x)


def _has_wrong_sign(r: Float, y: Float) -> Truths:
    return (abs(r) > 0) & (r.negative ^ y.negative)


def mod(x: Float, y: Float) -> Float:
    r = truncmod(x, y)
    return where(_has_wrong_sign(r, y), r + y, r).intrinsic("copysign", y)


def floordiv(x: Float, y: Float) -> Float:
    r = truncmod(x, y)
    quotient = (x - r) / y
    quotient = where(_has_wrong_sign(r, y), quotient - 1, quotient)
    # That is whole but for rounding, so take the nearest whole number.
    below = exact.floor(quotient)
    whole = where(quotient - below > 0.5, below + 1, below)
    return where(y.equals(0), x / y, abs(whole).flipped(x.sign_bit ^ y.sign_bit))
