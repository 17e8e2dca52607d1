"""NumPy's functions that work element by element, but are not ufuncs."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tedsl.autodiff import breaking_ties
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value
from tedsl.tracing.syntax.indexing import nonzero
from tedsl.tracing.syntax.operands import (
    Array,
    ArrayLike,
    array,
    arrays,
    cast,
    each,
    float_dtype,
    operands,
    ops,
    static,
)
from tedsl.tracing.syntax.shapes import unstack
from topi.signature import Number


def where(
    condition: ArrayLike, x: ArrayLike | None = None, y: ArrayLike | None = None, /
) -> Array | tuple[Array, ...]:
    if x is None and y is None:
        return nonzero(array(condition))
    if type(x) in (int, float) and type(y) in (int, float) and not isinstance(condition, Value):
        x, y = np.array([x, y])  # With no array to take a dtype from, they have 64 bits.
    return each.where(condition, x, y)


def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    given = operands(*choicelist, default, *condlist)[: len(choicelist) + 1]
    dtype = np.result_type(*(x if isinstance(x, Number) else x.dtype for x in given))
    *choices, result = (dtype.type(x) if isinstance(x, Number) else x for x in given)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = each.where(condition, choice, result)
    return result


def clip(
    a: Array,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
) -> Array:
    low, high = (
        first if first is not None else second for first, second in ((a_min, min), (a_max, max))
    )
    if all(isinstance(bound, Number | None) for bound in (low, high)) and not isinstance(a, Value):
        return ops.clip(a, low, high)
    for limit, bound in ((each.maximum, low), (each.minimum, high)):
        if bound is not None and isinstance(a := limit(a, bound), Tensor):
            breaking_ties(a, "first")
    return a


def round(a: Array, decimals: int = 0) -> Array:
    if decimals == 0 or (decimals > 0 and not dtypes.is_float(a.dtype)):
        return each.round(a)
    scale = 10.0 ** abs(decimals)
    rounded = each.round(a * scale) / scale if decimals > 0 else each.round(a / scale) * scale
    return cast(rounded, a.dtype)


around = round


def fix(x: Array) -> Array:
    return each.trunc(x)


def sinc(x: Array) -> Array:
    angle = cast(x, float_dtype(x.dtype)) * math.pi
    return each.where(each.equal(x, 0), 1, each.sin(angle) / angle)


def nan_to_num(
    x: Array, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Array:
    if not dtypes.is_float(x.dtype):
        return each.copy(x)
    largest = dtypes.largest(x.dtype)
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    finite = each.where(each.isinf(x), cast(where(x > 0, high, low), x.dtype), x)  # type: ignore[arg-type]
    return each.where(each.isnan(x), nan, finite)


def isposinf(x: Array) -> Array:
    return each.equal(x, math.inf)


def isneginf(x: Array) -> Array:
    return each.equal(x, -math.inf)


def array_equal(a1: ArrayLike, a2: ArrayLike) -> Array:
    x, y = arrays(a1, a2)
    sizes = [static(size, "array_equal") for size in (*x.shape, *y.shape)]
    if sizes[: x.ndim] != sizes[x.ndim :]:
        return array(False, x)
    return ops.all(each.equal(x, y))


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    x, y = operands(a, b)
    y = y * 1.0
    finite = np.isfinite(y) if isinstance(y, Number) else each.isfinite(y)
    close = ((abs(x - y) <= atol + rtol * abs(y)) & finite) | each.equal(x, y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    return ops.all(array(isclose(a, b, rtol, atol, equal_nan)))


def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    (at,) = operands(x, p)[:1]
    terms = unstack(arrays(p, x)[0]) if not isinstance(p, np.ndarray | list | tuple) else p
    terms = np.asarray(p) if all(isinstance(term, Number) for term in terms) else terms
    return reduce(lambda total, term: total * at + term, terms, np.zeros_like(at))  # type: ignore[return-value]


def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    count = static(x.shape[0], "vander") if N is None else N
    powers = np.arange(count)[:: 1 if increasing else -1]
    return each.power(cast(x, np.result_type(x.dtype, int))[:, None], powers)
