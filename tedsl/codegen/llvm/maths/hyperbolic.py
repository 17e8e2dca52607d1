"""sinh and cosh by their addition formulas, and the inverse functions by log1p."""

import math

from tedsl.codegen.llvm.maths.exponential import LN2, minus_ln2s, nearest_multiple
from tedsl.codegen.llvm.maths.lanes import Float, horner, muladd, where
from tedsl.codegen.llvm.maths.logarithm import log1p


def _addition_formula(x: Float, odd: bool) -> Float:
    """sinh or cosh of `|x| = n ln 2 + r`, halved until the end so that nothing overflows early."""
    a = abs(x).at_most((x.format.bias + 2.25) * LN2)
    n, up = nearest_multiple(a, LN2, -2)
    # The product of the two is 1/16, until `down` no longer counts.
    exponents = (2 * x.format.bias - 4) << x.format.fraction
    down = (exponents - up.at_most(2.0**32).bits).as_float
    same, other = (up - down, up + down) if odd else (up + down, up - down)

    r, terms = minus_ln2s(a, n), x.format.tables["expm1"]
    square = r * r
    sinh_r = muladd(r * square, horner(square, terms[1::2]), r)
    cosh_r_less_1 = square * horner(square, terms[::2])
    # For n = 0 the halves are 0 and 1/2, and halving a subnormal would lose its last bit.
    result = (same + muladd(other, sinh_r, same * cosh_r_less_1)) * 2
    return where(n < 1, sinh_r, result) if odd else result


def sinh(x: Float) -> Float:
    return _addition_formula(x, odd=True).flipped(x.sign_bit)


def cosh(x: Float) -> Float:
    return _addition_formula(x, odd=False)


def _log_of_twice_or(a: Float, near: Float) -> Float:
    """`log1p(near)`; but `log(2 a)` for an `a` so large that `near` is that, or has overflowed."""
    large = a > 2.0**a.format.fraction
    return log1p(where(large, a, near)) + where(large, a.constant(LN2), 0)


def asinh(x: Float) -> Float:
    a = abs(x)
    near = a + a * a / (1 + muladd(a, a, 1).intrinsic("sqrt"))
    return _log_of_twice_or(a, near).flipped(x.sign_bit)


def acosh(x: Float) -> Float:
    t = x - 1
    near = t + muladd(t, t, t + t).intrinsic("sqrt")
    return where(x < 1, math.nan, _log_of_twice_or(x, near))


def atanh(x: Float) -> Float:
    a = abs(x)
    return (log1p((a + a) / (1 - a)) * 0.5).flipped(x.sign_bit)
