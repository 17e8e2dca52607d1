"""exp, and the functions made of it: exp2, expm1, sigmoid, tanh and erf.

All start from `x = n ln 2 + r`, with `n` whole and `|r| <= ln(2) / 2`. A NaN passes through the
clamps and `r` to the result, so it needs no instruction of its own.

Intel's processors take a slow path when a result underflows, even to zero. So a lane whose result
is zero computes something else, which is then replaced.
"""

import math
from collections.abc import Callable

from tedsl.codegen.llvm.maths.functions import in_parts
from tedsl.codegen.llvm.maths.lanes import Float, horner, muladd, where
from tedsl.llvm.values import I32, Type, const

LN2 = math.log(2)
_SHIFT = 64
"""An exponent that brings any subnormal into the normal range, with room to spare."""


def nearest_multiple(x: Float, step: float, offset: int = 0) -> tuple[Float, Float]:
    """The whole number `n` nearest `x / step`, and `2**(n + offset)` if that is a normal float.

    One step past the normal floats, the power is 0 or infinity.
    """
    magic = x.format.magic + x.format.bias + offset
    rounded = muladd(x, 1 / step, magic)
    return rounded - magic, (rounded.bits << x.format.fraction).as_float


def minus_ln2s(x: Float, n: Float) -> Float:
    """`x - n ln 2`."""
    head, tail = x.format.tables["ln2"]
    return muladd(n, -tail, muladd(n, -head, x))


def exponent_range(x: Float) -> tuple[float, float]:
    """A power of two whose exponent is outside this rounds to 0 or infinity."""
    return -(x.format.bias + x.format.fraction), x.format.bias + 2


def _vscalef(p: Float, n: Float) -> Float:
    type = p.value.type
    name = f"llvm.x86.avx512.mask.scalef.{'ps' if type.bits == 32 else 'pd'}.512"
    every_lane, usual_rounding = const(Type(f"i{type.lanes}"), -1), const(I32, 4)
    return p.like(p.builder.call(name, type, p.value, n.value, p.value, every_lane, usual_rounding))


def exp_from(x: Float, step: float, reduced: Callable[[Float, Float], Float]) -> Float:
    """`2 ** (x / step)`, given `reduced(x, n)`, which is that over `2**n`."""
    low, high = exponent_range(x)
    vanishes = x < low * step
    x = where(vanishes, 0, x.at_most(high * step))
    n, biased_twice = nearest_multiple(x, step, x.format.bias)
    p, type = reduced(x, n), x.value.type
    # 2**n may be no float. AVX-512 has an instruction that copes; two factors give the same bits.
    if type.lanes * type.bits >= 512 and "avx512f" in x.builder.module.features:
        result = in_parts(_vscalef, 512 // type.bits, p, n)
    else:
        last = where(x.negative, x.constant(2.0**-_SHIFT), 2.0**_SHIFT)
        result = p * (biased_twice.bits - last.bits).as_float * last
    return where(vanishes, 0, result)


def _exp_reduced(r: Float) -> Float:
    tables = r.format.tables
    # Without FMA, float32 needs the one more term that expm1 has to stay within 2 ULP.
    return horner(r, [1, *tables["exp"]] if r.builder.has_fma else [1, 1, *tables["expm1"]])


def exp(x: Float) -> Float:
    return exp_from(x, LN2, lambda x, n: _exp_reduced(minus_ln2s(x, n)))


def exp2(x: Float) -> Float:
    return exp_from(x, 1, lambda x, n: _exp_reduced((x - n) * LN2))


def expm1(x: Float) -> Float:
    # Working with half of 2**n keeps it finite just below the overflow.
    bounded = x.clamped(-_SHIFT * LN2, (x.format.bias + 1.25) * LN2)
    n, half = nearest_multiple(bounded, LN2, -1)
    r = minus_ln2s(bounded, n)
    reduced = muladd(r * r, horner(r, x.format.tables["expm1"]), r)
    result = muladd(half, reduced, half - 0.5) * 2
    return where(abs(x) < 2.0**-_SHIFT, x, result)


def sigmoid(x: Float) -> Float:
    # Both sides of 1 / (1 + exp(-x)) are scaled down, so the division can give a subnormal.
    # Where it would give 0, `power` is made infinite, which gives that without an underflow.
    vanishes = x < exponent_range(x)[0] * LN2
    x = where(vanishes, -(x.format.bias + 1 + _SHIFT) * LN2, x.at_most(40))
    n, power = nearest_multiple(x, -LN2, -_SHIFT)
    one = 2.0**-_SHIFT
    return one / muladd(_exp_reduced(minus_ln2s(-x, n)), power, one)


def tanh(x: Float) -> Float:
    # The addition formula, with tanh(n ln(2) / 2) = (2**n - 1) / (2**n + 1). It is exactly odd,
    # never passes 1, and is the polynomial alone near 0.
    x = x.clamped(-20, 20)
    n, power = nearest_multiple(x, LN2 / 2)
    r = muladd(n, -LN2 / 2, x)
    t = r * horner(r * r, [1, *x.format.tables["tanh"]])
    plus, minus = 1 + power, 1 - power  # Subtracting `minus` keeps the sign of a zero.
    return muladd(plus, t, -minus) / muladd(-minus, t, plus)


def erf(x: Float) -> Float:
    tables = x.format.tables
    a = abs(x).at_most(tables["erf_stop"][0])
    if x.format.width == 32:
        # Unlike a plain ratio of polynomials, this one damps their rounding errors as it nears 1.
        above = muladd(a, horner(a, tables["erf_above"]), a)
        result = above / (above + horner(a, [1, *tables["erf_below"]]))
    else:
        # That ratio would need 30 terms here, and they would cancel badly.
        small = muladd(a, horner(a * a, tables["erf"]), a)
        logarithm = horner(a - 1, tables["log_erfc"])
        n, power = nearest_multiple(logarithm, LN2)
        large = muladd(-_exp_reduced(minus_ln2s(logarithm, n)), power, 1)
        result = where(a < 1, small, large)
    return result.flipped(x.sign_bit)
