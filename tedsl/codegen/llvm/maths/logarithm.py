"""Logarithms, from `x = (1 + f) * 2**k` with `1 + f` between sqrt(1/2) and sqrt(2)."""

import math

from tedsl.codegen.llvm.maths.exact import split, split_normal, two_product, two_sum
from tedsl.codegen.llvm.maths.lanes import Float, horner, muladd, where


def _shortfall(f: Float) -> tuple[Float, Float]:
    """Two factors of `f - log(1 + f)`."""
    # log(1 + f) = 2 atanh(s). As 2 s = f - s f, the rounding of s only touches the lesser term.
    s = f / (f + 2)
    square = s * s
    return s, muladd(-square, horner(square, f.format.tables["log"]), f)


def _log1p_reduced(f: Float) -> Float:
    s, factor = _shortfall(f)
    return muladd(-s, factor, f)


def _plus_ln2s(x: Float, k: Float) -> Float:
    head, tail = x.format.tables["ln2"]
    return muladd(k, head, muladd(k, tail, x))


def with_log_limits(x: Float, result: Float) -> Float:
    """`result` where `x` is positive and finite, and otherwise what any logarithm of `x` is."""
    limit = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, limit)


def log(x: Float) -> Float:
    m, k = split(x)
    return with_log_limits(x, _plus_ln2s(_log1p_reduced(m - 1), k))


def log2(x: Float) -> Float:
    m, k = split(x)
    return with_log_limits(x, muladd(_log1p_reduced(m - 1), 1 / math.log(2), k))


def log10(x: Float) -> Float:
    # The large terms are summed without loss, so that a power of ten gives a whole number.
    m, k = split(x)
    f = m - 1
    s, factor = _shortfall(f)
    log10_e, e_tail = x.format.tables["log10_e"]
    log10_2, two_tail = x.format.tables["log10_2"]
    product, tail = two_product(f, x.constant(log10_e))
    total, lost = two_sum(k * log10_2, product)
    tail = muladd(k, two_tail, muladd(f, e_tail, tail + lost))
    return with_log_limits(x, total + muladd(s * factor, -log10_e, tail))


def log1p(x: Float) -> Float:
    rounded = x + 1
    m, k = split_normal(rounded)
    # What the sum lost goes back into f, times 2**-k. It stops mattering long before the cap.
    lost = x - (rounded - 1)
    scale = ((x.format.magic + x.format.bias - k.at_most(64)).bits << x.format.fraction).as_float
    result = _plus_ln2s(_log1p_reduced(muladd(lost, scale, m - 1)), k)
    return with_log_limits(rounded, result).intrinsic("copysign", x)
