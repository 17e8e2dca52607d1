"""Steps that lose nothing: rounding to integers, taking floats apart, and errors of roundings."""

import math

from tedsl.codegen.llvm.maths.lanes import Float, muladd, where


def nearest_integer(x: Float) -> Float:
    """`rint(x)` for x >= 0. Baseline x86-64 has no instruction for it, and LLVM would call libm."""
    whole = 2.0**x.format.fraction
    return where(x < whole, (x + whole) - whole, x)


def floor(x: Float) -> Float:
    nearest = nearest_integer(abs(x)).intrinsic("copysign", x)
    return where(nearest > x, nearest - 1, nearest)


def split_normal(x: Float) -> tuple[Float, Float]:
    """`m` and `k` with `x = m * 2**k` and `sqrt(1/2) <= m < sqrt(2)`, for a normal x > 0."""
    fraction, bias = x.format.fraction, x.format.bias
    gap = round((2 - math.sqrt(2)) * 2**fraction)  # From the bits of sqrt(1/2) to those of 1.
    moved = x.bits + gap
    m = (moved & (1 << fraction) - 1) + ((bias << fraction) - gap)
    return m.as_float, (moved >> fraction).to_float(bias)


def split(x: Float) -> tuple[Float, Float]:
    """`split_normal` for subnormals too."""
    fraction = x.format.fraction
    subnormal = x < 2.0 ** (1 - x.format.bias)
    m, k = split_normal(x * where(subnormal, x.constant(2.0**fraction), 1))
    return m, k - where(subnormal, x.constant(fraction), 0)


def halves(x: Float) -> tuple[Float, Float]:
    """Two floats of half the precision that sum to `x`."""
    head = (x.bits & -1 << x.format.fraction // 2 + 1).as_float
    return head, x - head


def two_sum(large: Float, small: Float) -> tuple[Float, Float]:
    """The rounded sum, and what the rounding lost."""
    total = large + small
    return total, small - (total - large)


def two_product(a: Float, b: Float) -> tuple[Float, Float]:
    """The rounded product, and what the rounding lost (to twice the precision, without FMA)."""
    product = a * b
    if a.builder.has_fma:
        return product, muladd(a, b, -product)
    (a1, a2), (b1, b2) = halves(a), halves(b)
    return product, (a1 * b1 - product) + a1 * b2 + a2 * b1 + a2 * b2


def minus_product(x: Float, a: Float, b: Float) -> Float:
    """`x - a * b`, rounded once, where the two terms nearly cancel."""
    if x.builder.has_fma:
        return muladd(-a, b, x)
    product, lost = two_product(a, b)
    return (x - product) - lost
