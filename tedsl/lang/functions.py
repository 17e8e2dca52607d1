"""The scalar functions and operators. Given whole tensors, each works element by element."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from numpy.typing import DTypeLike

from tedsl.errors import DTypeError
from tedsl.ir import Binary, Const, Select, Unary, dtypes
from tedsl.ir.evaluate import fold
from tedsl.lang import operators
from tedsl.lang.operators import named
from tedsl.lang.promotion import common_type, promoted
from tedsl.lang.value import Value, const, lifted


def _float_function(op: str, doc: str) -> Callable[..., Any]:
    def function(x: Value) -> Value:
        dtype = "float64" if x.weak else dtypes.to_float(x.dtype)
        return Value(fold(Unary(op, x.to(dtype))), "literal" if x.weak else "")

    return lifted(named(op, doc, function))


def _float_function_of_two(op: str, doc: str) -> Callable[..., Any]:
    def function(a: Value, b: Value) -> Value:
        dtype, weak = common_type(a, b)
        dtype = dtypes.to_float(dtype)
        return Value(fold(Binary(op, a.to(dtype), b.to(dtype))), "literal" if weak else "")

    return lifted(named(op, doc, function))


def _rounding(op: str, doc: str) -> Callable[..., Any]:
    def function(x: Value) -> Value:
        return Value(fold(Unary(op, x.raw)), x.weak) if dtypes.is_float(x.raw.dtype) else x

    return lifted(named(op, f"{doc} Integers are left as they are.", function))


add = lifted(operators.add)
subtract = lifted(operators.subtract)
multiply = lifted(operators.multiply)
divide = lifted(operators.divide)
floordiv = lifted(operators.floordiv)
floormod = lifted(operators.floormod)
truncdiv = lifted(operators.truncdiv)
truncmod = lifted(operators.truncmod)
power = lifted(operators.power)
minimum = lifted(operators.minimum)
maximum = lifted(operators.maximum)
bitwise_and = lifted(operators.bitwise_and)
bitwise_or = lifted(operators.bitwise_or)
bitwise_xor = lifted(operators.bitwise_xor)
left_shift = lifted(operators.left_shift)
right_shift = lifted(operators.right_shift)

less = lifted(operators.less)
less_equal = lifted(operators.less_equal)
equal = lifted(operators.equal)
not_equal = lifted(operators.not_equal)

negative = lifted(operators.negative)
abs = lifted(operators.abs)
invert = lifted(operators.invert)

exp = _float_function("exp", "e to the power `x`.")
exp2 = _float_function("exp2", "2 to the power `x`.")
expm1 = _float_function("expm1", "`exp(x) - 1`, accurate near 0.")
log = _float_function("log", "The natural logarithm.")
log2 = _float_function("log2", "The logarithm to base 2.")
log10 = _float_function("log10", "The logarithm to base 10.")
log1p = _float_function("log1p", "`log(1 + x)`, accurate near 0.")
sqrt = _float_function("sqrt", "The square root.")
rsqrt = _float_function("rsqrt", "`1 / sqrt(x)`.")
tanh = _float_function("tanh", "The hyperbolic tangent.")
sigmoid = _float_function("sigmoid", "`1 / (1 + exp(-x))`.")
erf = _float_function("erf", "The error function.")
sin = _float_function("sin", "The sine of `x` radians.")
cos = _float_function("cos", "The cosine of `x` radians.")
tan = _float_function("tan", "The tangent of `x` radians.")
asin = _float_function("asin", "The inverse sine, in radians.")
acos = _float_function("acos", "The inverse cosine, in radians.")
atan = _float_function("atan", "The inverse tangent, in radians.")
sinh = _float_function("sinh", "The hyperbolic sine.")
cosh = _float_function("cosh", "The hyperbolic cosine.")
asinh = _float_function("asinh", "The inverse hyperbolic sine.")
acosh = _float_function("acosh", "The inverse hyperbolic cosine.")
atanh = _float_function("atanh", "The inverse hyperbolic tangent.")

atan2 = _float_function_of_two("atan2", "The angle of the point `(b, a)`, from -pi to pi.")
hypot = _float_function_of_two("hypot", "`sqrt(a * a + b * b)`, with no needless overflow.")
copysign = _float_function_of_two("copysign", "`a` with the sign of `b`.")

floor = _rounding("floor", "Round down.")
ceil = _rounding("ceil", "Round up.")
trunc = _rounding("trunc", "Round towards zero.")
round = _rounding("round", "Round to the nearest whole number, halves to even.")


@lifted
def bit_length(x: Value) -> Value:
    """The number of binary digits of an integer, without its sign, as in Python."""
    if not dtypes.is_integer(x.dtype):
        raise DTypeError(f"bit_length needs an integer, but got {x.dtype}")
    return Value(fold(Unary("bit_length", x.raw)), x.weak)


@lifted
def popcount(x: Value) -> Value:
    """How many bits of an integer are set. Those of a negative one are its two's complement."""
    if not dtypes.is_integer(x.dtype):
        raise DTypeError(f"popcount needs an integer, but got {x.dtype}")
    return Value(fold(Unary("popcount", x.expr)), "index" if x.weak == "index" else "")


@lifted
def clamp(x: Value, low: Value, high: Value) -> Value:
    """`minimum(maximum(x, low), high)`."""
    return minimum(maximum(x, low), high)


@lifted
def isnan(x: Value) -> Value:
    """Whether `x` is NaN."""
    return x != x if dtypes.is_float(x.dtype) else const(False)


@lifted
def isinf(x: Value) -> Value:
    """Whether `x` is infinite."""
    return abs(x) == math.inf if dtypes.is_float(x.dtype) else const(False)


@lifted
def if_then_else(condition: Value, a: Value, b: Value) -> Value:
    """`a` where `condition` is true or non-zero, else `b`. The branch not taken is not read."""
    dtype, weak = common_type(a, b)
    test, taken, other = condition.to(dtypes.BOOL), promoted(a, dtype), promoted(b, dtype)
    if isinstance(test, Const):
        return Value(taken if test.value else other, weak)
    return Value(Select(test, taken, other), weak)


def cast(x: Any, dtype: DTypeLike) -> Any:
    """`x.astype(dtype)`."""
    return lifted(operators.cast_to(dtype))(x)


@lifted
def all(*conditions: Value) -> Value:
    """Whether every condition holds. All are evaluated; `if_then_else` is what guards a read."""
    return reduce(bitwise_and, [c.astype(dtypes.BOOL) for c in conditions] or [const(True)])


@lifted
def any(*conditions: Value) -> Value:
    """Whether at least one condition holds. All are evaluated."""
    return reduce(bitwise_or, [c.astype(dtypes.BOOL) for c in conditions] or [const(False)])


def min_value(dtype: DTypeLike) -> Value:
    """The value that no other is below: -inf for floats. It is the identity of `max`."""
    dtype = dtypes.canonical(dtype)
    return const(-math.inf if dtypes.is_float(dtype) else dtypes.limits(dtype)[0], dtype)


def max_value(dtype: DTypeLike) -> Value:
    """The value that no other is above: inf for floats. It is the identity of `min`."""
    dtype = dtypes.canonical(dtype)
    return const(math.inf if dtypes.is_float(dtype) else dtypes.limits(dtype)[1], dtype)
