"""Powers. pow is `exp(y log |x|)` in more than the working precision, then C's special cases."""

import math
from collections.abc import Callable
from operator import mul
from typing import TypeVar

from tedsl.codegen.llvm.maths import exact
from tedsl.codegen.llvm.maths.exponential import LN2, exp_from, exponent_range, nearest_multiple
from tedsl.codegen.llvm.maths.lanes import Float, Truths, horner, muladd, where
from tedsl.codegen.llvm.maths.logarithm import with_log_limits

T = TypeVar("T")


def _in_float64(a: Float, y: Float) -> Float:
    """`a**y` for float32, which needs only short polynomials once it is widened."""
    wide = a.widened()
    tables = wide.format.tables
    m, k = exact.split_normal(wide)
    s = (m - 1) / (m + 1)
    log2 = with_log_limits(wide, muladd(s, horner(s * s, tables["short_log2"]), k))
    exponent, (low, high) = log2 * y.widened(), exponent_range(a)
    vanishes = exponent < low
    exponent = exponent.clamped(low, high)
    n, power = nearest_multiple(exponent, 1)
    result = horner(exponent - n, [1, *tables["short_exp2"]]) * power
    return where(vanishes, 0, result).narrowed_to(a)


def _long_log(a: Float) -> tuple[Float, Float]:
    """`log(a)` to about 64 bits, as a sum of two floats. Each `x_tail` is what `x` lacks."""
    tables = a.format.tables
    m, k = exact.split(a)
    f = m - 1
    divisor, divisor_tail = exact.two_sum(a.constant(2), f)
    inverse = 1 / divisor
    s = f * inverse
    s_tail = muladd(-s, divisor_tail, exact.minus_product(f, s, divisor)) * inverse

    # The series is 2 s + 2/3 s^3 + ..., and from s^5 on one float is enough.
    square, square_tail = exact.two_product(s, s)
    cube, cube_tail = exact.two_product(square, s)
    cube_tail = muladd(square_tail, s, cube_tail)
    ratio, ratio_tail = tables["two_thirds"]
    term, tail = exact.two_product(cube, a.constant(ratio))
    tail = muladd(cube_tail, ratio, tail)
    tail = muladd(s_tail, horner(square, [2, 2, 2]), tail)  # Times the series' derivative.
    tail = muladd(k, tables["ln2"][1], tail)
    tail = muladd(cube, muladd(square, horner(square, tables["long_log"]), ratio_tail), tail)

    total, first_lost = exact.two_sum(k * tables["ln2"][0], s + s)
    total, second_lost = exact.two_sum(total, term)
    return exact.two_sum(total, tail + (first_lost + second_lost))


def _in_pairs(a: Float, y: Float) -> Float:
    """`a**y` for float64."""
    log, log_tail = _long_log(a)
    product, tail = exact.two_product(y, with_log_limits(a, log))

    def reduced(bounded: Float, n: Float) -> Float:
        kept = where(bounded.equals(product), muladd(y, log_tail, tail), 0)
        ln2, ln2_tail = a.format.tables["ln2"]
        r, r_tail = exact.two_sum(muladd(n, -ln2, bounded), muladd(n, -ln2_tail, kept))
        # Only the last addition rounds by much, so a result such as 10**2 comes out exact.
        head, lost = exact.two_sum(a.constant(1), r)
        return head + muladd(r * r, horner(r, a.format.tables["expm1"]), muladd(r_tail, head, lost))

    return exp_from(product, LN2, reduced)


def _is_whole(x: Float) -> Truths:
    return exact.nearest_integer(x).equals(x)


def power(x: Float, y: Float) -> Float:
    a, size = abs(x), abs(y)
    result = _in_float64(a, y) if x.format.width == 32 else _in_pairs(a, y)
    whole = _is_whole(size)
    result = where(y.equals(0) | (a.equals(1) & (whole | (x > 0))), 1, result)
    result = where(whole & ~_is_whole(size * 0.5), result.flipped(x.sign_bit), result)
    return where((x < 0) & (x > -math.inf) & ~whole, math.nan, result)


def _by_squaring(x: T, n: int, multiply: Callable[[T, T], T]) -> T:
    result = x
    for digit in f"{n:b}"[1:]:
        result = multiply(result, result)
        if digit == "1":
            result = multiply(result, x)
    return result


def _pair_product(a: tuple[Float, Float], b: tuple[Float, Float]) -> tuple[Float, Float]:
    product, lost = exact.two_product(a[0], b[0])
    return product, muladd(a[0], b[1], muladd(a[1], b[0], lost))


def whole_power(x: Float, n: int) -> Float:
    """`x**n` as products, in more precision wherever they would lose over 4 ULP."""
    if n == 0:
        return x.constant(1)
    if -2 <= n <= 5:
        return _by_squaring(x if n > 0 else 1 / x, abs(n), mul)
    if x.format.width == 32:
        wide = x.widened()
        return _by_squaring(wide if n > 0 else 1 / wide, abs(n), mul).narrowed_to(x)
    base = x, x.constant(0)
    if n < 0:
        inverse = 1 / x
        base = inverse, exact.minus_product(x.constant(1), inverse, x) * inverse
    head, tail = _by_squaring(base, abs(n), _pair_product)
    return where(abs(tail) < abs(head), head + tail, head)


def hypot(x: Float, y: Float) -> Float:
    a, b = abs(x), abs(y)
    large, small = where(a < b, b, a), where(a < b, a, b)
    # Powers of two bring the squares into range, and a square that cannot count is not computed.
    small = where(small * 2.0 ** (x.format.fraction // 2 + 2) < large, 0, small)
    edge = 2.0 ** (3 * x.format.bias // 8)
    huge, tiny = large > edge, large < 1 / edge
    scale = where(huge, edge**-2, where(tiny, x.constant(edge**2), 1))
    undo = where(huge, edge**2, where(tiny, x.constant(edge**-2), 1))
    large, small = large * scale, small * scale
    result = muladd(large, large, small * small).intrinsic("sqrt") * undo
    return where(a.equals(math.inf) | b.equals(math.inf), math.inf, result)
