"""pow, as `exp(y log |x|)` in more than the working precision, and then C's special cases."""

import math

from tedsl.codegen.llvm.maths import exact
from tedsl.codegen.llvm.maths.exponential import exp_from, exp_range, nearest_multiple
from tedsl.codegen.llvm.maths.lanes import Float, Mask, horner, muladd, where
from tedsl.codegen.llvm.maths.logarithm import with_log_limits


def _in_float64(a: Float, y: Float) -> Float:
    """`a**y` for float32, which needs only short polynomials once it is widened."""
    wide = a.widened()
    tables = wide.format.tables
    m, k = exact.split_normal(wide)
    s = (m - 1) / (m + 1)
    log2 = with_log_limits(wide, muladd(s, horner(s * s, tables["short_log2"]), k))
    exponent = (log2 * y.widened()).clamped(-200, 200)
    n, power = nearest_multiple(exponent, 1)
    return (horner(exponent - n, [1, *tables["short_exp2"]]) * power).narrowed_to(a)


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
    bounded = product.clamped(*exp_range(a))
    tail = where(bounded.equals(product), muladd(y, log_tail, tail), 0)

    def reduced(n: Float) -> Float:
        ln2, ln2_tail = a.format.tables["ln2"]
        r, r_tail = exact.two_sum(muladd(n, -ln2, bounded), muladd(n, -ln2_tail, tail))
        # Only the last addition rounds by much, so a result such as 10**2 comes out exact.
        head, lost = exact.two_sum(a.constant(1), r)
        return head + muladd(r * r, horner(r, a.format.tables["expm1"]), muladd(r_tail, head, lost))

    return exp_from(bounded, reduced)


def _is_whole(x: Float) -> Mask:
    return exact.nearest_integer(x).equals(x)


def power(x: Float, y: Float) -> Float:
    a, size = abs(x), abs(y)
    result = _in_float64(a, y) if x.format.width == 32 else _in_pairs(a, y)
    whole = _is_whole(size)
    result = where(y.equals(0) | (a.equals(1) & (whole | (x > 0))), 1, result)
    result = where(whole & ~_is_whole(size * 0.5), result.flipped(x.sign_bit), result)
    return where((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
