"""Element-wise functions, built from those of `te`."""

import math
from collections.abc import Callable
from functools import wraps

from tedsl import te
from tedsl.lang import Tensor, Value, elementwise


def quotient(a: Tensor, b: Tensor) -> Tensor:
    """Integer division that rounds towards zero."""
    return te.truncdiv(a, b)


def remainder(a: Tensor, b: Tensor) -> Tensor:
    """The remainder with the sign of `a`."""
    return te.truncmod(a, b)


def _pointwise(formula: Callable[[Value], Value]) -> Callable[[Tensor], Tensor]:
    """A formula as an operator. In float64, its roundings are lost in that of narrower data."""

    @wraps(formula)
    def function(x: Tensor) -> Tensor:
        name = formula.__name__
        return elementwise(lambda v: formula(v.astype("float64")).astype(x.dtype), x, name=name)

    return function


def _odd(x: Value, of_magnitude: Value) -> Value:
    return te.if_then_else(x < 0, -of_magnitude, te.if_then_else(x == 0, x, of_magnitude))


def _angle(slope: Value) -> Value:
    """The arctangent of a slope that is not negative."""
    r = te.if_then_else(slope > 1, 1 / slope, slope)
    for _ in range(2):
        r = r / (1 + te.sqrt(1 + r * r))  # Halves the angle, so r ends below 0.2.
    series = te.const(0, "float64")
    for n in range(23, 0, -2):
        series = 1 / n - r * r * series
    return te.if_then_else(slope > 1, math.pi / 2 - 4 * r * series, 4 * r * series)


@_pointwise
def tan(x: Value) -> Value:
    """The tangent."""
    return te.sin(x) / te.cos(x)


@_pointwise
def atan(x: Value) -> Value:
    """The inverse tangent."""
    return _odd(x, _angle(abs(x)))


@_pointwise
def asin(x: Value) -> Value:
    """The inverse sine."""
    return _odd(x, _angle(abs(x) / te.sqrt((1 - x) * (1 + x))))


@_pointwise
def acos(x: Value) -> Value:
    """The inverse cosine."""
    return 2 * _angle(te.sqrt((1 - x) / (1 + x)))


def _half_exp(x: Value) -> Value:
    root = te.exp(abs(x) / 2)  # exp itself would overflow before its half does.
    return root / 2 * root


@_pointwise
def sinh(x: Value) -> Value:
    """The hyperbolic sine."""
    return _odd(x, -_half_exp(x) * te.expm1(-2 * abs(x)))


@_pointwise
def cosh(x: Value) -> Value:
    """The hyperbolic cosine."""
    return _half_exp(x) + 0.25 / _half_exp(x)


def _log_of_twice(x: Value, near: Value) -> Value:
    """`near`, until the squares in it could overflow and it is `log(2 * x)` anyway."""
    return te.if_then_else(x > 1e9, te.log(x) + math.log(2), near)


@_pointwise
def asinh(x: Value) -> Value:
    """The inverse hyperbolic sine."""
    return _odd(x, _log_of_twice(abs(x), te.log1p(abs(x) + x * x / (1 + te.sqrt(1 + x * x)))))


@_pointwise
def acosh(x: Value) -> Value:
    """The inverse hyperbolic cosine."""
    return _log_of_twice(x, te.log1p(x - 1 + te.sqrt(x - 1) * te.sqrt(x + 1)))


@_pointwise
def atanh(x: Value) -> Value:
    """The inverse hyperbolic tangent."""
    return (te.log1p(x) - te.log1p(-x)) / 2
