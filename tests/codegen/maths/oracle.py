"""Arguments that are hard for each function, true results, and errors in ULPs."""

import itertools
import math
from fractions import Fraction
from functools import cache

import mpmath
import numpy as np

UNARY = ["exp", "expm1", "log", "log2", "log1p", "tanh", "sigmoid", "erf", "sin", "cos"]
UNARY += ["exp2", "log10", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]
BOUNDS = {**dict.fromkeys([*UNARY, "pow", "atan2", "hypot"], 4), "exp": 2, "log": 2}
EXACT = {"mod": np.mod, "truncmod": np.fmod, "floordiv": np.floor_divide}


def _erf(x):
    if x.dtype == np.float64:
        return np.frompyfunc(math.erf, 1, 1)(x).astype(x.dtype)
    result = np.where(abs(x) < 1e-10, x * (2 / np.sqrt(4 * np.arctan(x.dtype.type(1)))), np.sign(x))
    inside = (abs(x) >= 1e-10) & (abs(x) < 7)
    with mpmath.workprec(80):
        result[inside] = [x.dtype.type(str(mpmath.erf(float(value)))) for value in x[inside]]
    return result


def _sigmoid(x):
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def truth(op, *args):
    """The result in a wider type: float64 for float32, and long double for float64."""
    wider = np.float64 if args[0].dtype == np.float32 else np.longdouble
    function = {"erf": _erf, "sigmoid": _sigmoid, "pow": np.power}.get(op) or getattr(np, op)
    with np.errstate(all="ignore"):
        return function(*(arg.astype(wider) for arg in args))


def ulps(result, true):
    """Each error, over the spacing of floats at the true value.

    It is infinite for a wrong sign, even of a zero, and for a NaN or an infinity on one side only.
    """
    info = np.finfo(result.dtype)
    with np.errstate(all="ignore"):
        rounded = true.astype(result.dtype)
        exponent = np.frexp(np.maximum(abs(true), info.tiny))[1]
        errors = abs(result - true) / np.ldexp(np.ones_like(true), exponent - 1 - info.nmant)
    errors[np.isinf(rounded) | np.isnan(errors) | ((true == 0) & (result != 0))] = np.inf
    errors[np.isinf(result) & (result == rounded)] = 0
    errors[np.signbit(result) != np.signbit(true)] = np.inf
    errors[np.isnan(result) & np.isnan(true)] = 0
    return errors


def special_values(dtype):
    info = np.finfo(dtype)
    whole = 2.0**info.nmant
    sizes = [0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny, info.eps, 0.1, 0.5]
    sizes += [1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 3, 10, 1000, whole - 0.5, whole - 1, whole]
    sizes += [whole + 1, 2 * whole - 1, 2 * whole + 2, 1e30, info.max / 2, info.max, np.inf, np.nan]
    values = np.array(sizes, dtype)
    return np.concatenate([values, -values])


def _neighbours(values, reach):
    """The floats within `reach` steps of some positive ones, and their negatives."""
    bits = values.view(f"i{values.itemsize}")
    near = (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).view(values.dtype)
    return np.concatenate([near, -near]).ravel()


def _any_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


@cache
def _closest_to_right_angles(dtype):
    """For each exponent, the float that comes closest to a multiple of pi / 2."""
    info = np.finfo(dtype)
    with mpmath.workprec(1400):
        two_over_pi = Fraction(int(mpmath.ldexp(2 / mpmath.pi, 1300)), 2**1300)
    spacings = [Fraction(2) ** e for e in range(-info.nmant, info.maxexp - info.nmant)]
    limit = 2 ** (info.nmant + 1) - 1
    return [float((s * two_over_pi).limit_denominator(limit).denominator * s) for s in spacings]


def _unary_arguments(op, dtype, rng, count):
    info = np.finfo(dtype)
    limits = -np.log(info.smallest_subnormal) + np.log(2), -np.log(info.tiny), np.log(info.max)
    edges = [*limits, np.log(2) / 4, np.log(2) / 2, 0.5**0.5, 1, 2**0.5, 2**17, 2**40, info.tiny]
    edges += [0.5, np.log(info.max) + np.log(2), info.maxexp, -info.minexp, 2.0**info.nmant]
    yield special_values(dtype)
    yield _neighbours(np.array(edges, dtype), 20)
    yield _any_bits(rng, dtype, count)
    yield rng.choice([-1, 1], count) * 2 ** rng.uniform(-30, 45, count)
    yield rng.uniform(0, info.tiny, count // 10)
    for reach in (1, 4, 20, 1.1 * limits[0]):
        yield rng.uniform(-reach, reach, count)
    if op in ("sin", "cos", "tan"):
        multiples = np.round(2 ** rng.uniform(0, 45, count // 10))
        yield _neighbours((multiples * np.pi / 2).astype(dtype), 1)
        yield _closest_to_right_angles(dtype)


def _binary_arguments(op, dtype, rng, count):
    info = np.finfo(dtype)
    yield np.transpose(list(itertools.product(special_values(dtype), repeat=2)))
    yield _any_bits(rng, dtype, count), _any_bits(rng, dtype, count)
    yield rng.uniform(-20, 20, (2, count))
    yield rng.uniform(-20, 20, count), rng.integers(-30, 30, count)
    if op == "pow":
        # Results of every size, which magnify the logarithm's error as far as it can go.
        near_one = 1 + rng.uniform(-0.5, 0.5, count) ** 9
        for x in (abs(_any_bits(rng, dtype, count)), rng.uniform(0.5, 2, count), near_one):
            yield x, rng.uniform(-1.1, 1.1, count) * np.log(info.max) / np.log(x)
    elif op not in EXACT:
        x = _any_bits(rng, dtype, count) / 4
        yield x, x * rng.uniform(-2, 2, count)
    else:
        subnormal = info.tiny * 2 ** rng.uniform(-info.nmant, 3, count)
        yield _any_bits(rng, dtype, count), subnormal
        for y in (_any_bits(rng, dtype, count), subnormal.astype(dtype), np.full(count, 0.1)):
            yield y * np.round(2 ** rng.uniform(0, info.nmant + 5, count)), y
        yield np.full(count, info.max), info.max / np.round(2 ** rng.uniform(0, 30, count))


def arguments(op, dtype, count, seed=0):
    """One array per operand: special values, thresholds, and `count` of each random family."""
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        if op in UNARY:
            families = [[x] for x in _unary_arguments(op, dtype, rng, count)]
        else:
            families = list(_binary_arguments(op, dtype, rng, count))
        operands = zip(*families, strict=True)
        return [np.concatenate([np.asarray(x, dtype) for x in parts]) for parts in operands]
