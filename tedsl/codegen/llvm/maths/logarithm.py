"""log, log2 and log1p, from `x = (1 + f) * 2**k` with `1 + f` between sqrt(1/2) and sqrt(2)."""

import math

from tedsl.codegen.llvm.maths.exact import split, split_normal
from tedsl.codegen.llvm.maths.lanes import Float, horner, muladd, where


def _log1p_reduced(f: Float) -> Float:
    # log(1 + f) = 2 atanh(s). As 2 s = f - s f, the rounding of s only touches the lesser term.
    s = f / (f + 2)
    square = s * s
    return muladd(-s, muladd(-square, horner(square, f.format.tables["log"]), f), f)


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


def log1p(x: Float) -> Float:
    rounded = x + 1
    m, k = split_normal(rounded)
    # What the sum lost goes back into f, times 2**-k. It stops mattering long before the cap.
    lost = x - (rounded - 1)
    scale = ((x.format.magic + x.format.bias - k.at_most(64)).bits << x.format.fraction).as_float
    result = _plus_ln2s(_log1p_reduced(muladd(lost, scale, m - 1)), k)
    return with_log_limits(rounded, result).intrinsic("copysign", x)
