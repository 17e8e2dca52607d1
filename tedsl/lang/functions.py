"""The scalar functions and operators. Given whole tensors, each works element by element."""

import builtins
import math
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

from tedsl.errors import DTypeError
from tedsl.ir import FALSE, TRUE, Binary, Compare, Const, Expr, Select, Unary, dtypes
from tedsl.ir.evaluate import fold
from tedsl.lang.broadcast import elementwise
from tedsl.lang.tensor import Tensor
from tedsl.lang.value import Value, as_value, common_type, const, fits, promoted

_BITWISE = ("and", "or", "xor", "shl", "shr")
_ON_BOOLS = {
    "add": "or",
    "mul": "and",
    "min": "and",
    "max": "or",
    "and": "and",
    "or": "or",
    "xor": "xor",
}


def _lifted(function: Callable[..., Value]) -> Callable[..., Any]:
    """Let a function of values take numbers, and map it over tensors."""

    @wraps(function)
    def lifted(*operands: Any) -> Any:
        tensors = [x for x in operands if isinstance(x, Tensor)]
        scalar = builtins.any(isinstance(x, Value) and x.raw.reads for x in operands)
        looping = builtins.any(
            var.kind != "size" for x in operands if isinstance(x, Value) for var in x.raw.variables
        )
        if builtins.any(t.ndim for t in tensors) or (tensors and not scalar and not looping):
            return elementwise(lifted, *operands, name=lifted.__name__)
        return function(*map(as_value, operands))

    return lifted


def _named(name: str, doc: str, function: Callable[..., Value]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return _lifted(function)


def _binary(name: str, op: str, doc: str) -> Callable[..., Any]:
    def function(a: Value, b: Value) -> Value:
        dtype, weak = common_type(a, b)
        actual = op
        if op == "div" and not dtypes.is_float(dtype):
            dtype, weak = "float64", "literal" if weak else ""
        elif dtype == dtypes.BOOL and op == "sub":
            raise DTypeError("cannot subtract bools; use ^, or convert them with .astype")
        elif dtype == dtypes.BOOL:
            actual, dtype = (_ON_BOOLS[op], dtype) if op in _ON_BOOLS else (op, "int8")
        elif op in _BITWISE and dtypes.is_float(dtype):
            raise DTypeError(
                f"{name} needs integers or bools, but got {a.dtype} and {b.dtype}; "
                "comparisons need parentheses, as in (a < b) & (c < d)"
            )
        return Value(_operation(actual, promoted(a, dtype), promoted(b, dtype)), weak)

    return _named(name, doc, function)


def _operation(op: str, a: Expr, b: Expr) -> Expr:
    if op == "pow" and isinstance(b, Const):
        if b.value < 0 and dtypes.is_integer(b.dtype):
            raise DTypeError("an integer cannot be raised to a negative power; convert it to float")
        # NumPy takes the same short cuts.
        if b.value in (1, 2):
            return a if b.value == 1 else fold(a * a)
        if b.value == 0.5:
            return fold(Unary("sqrt", a))
        if b.value == -1:
            return fold(Binary("div", Const(1.0, a.dtype), a))
    return fold(Binary(op, a, b))


def _comparison(name: str, op: str) -> Callable[..., Any]:
    def function(a: Value, b: Value) -> Value:
        dtype, _ = common_type(a, b)
        integers = dtypes.is_integer(a.raw.dtype) and dtypes.is_integer(b.raw.dtype)
        if not (fits(a, dtype) and fits(b, dtype)) or (integers and dtype == "float64"):
            if "uint64" in (a.raw.dtype, b.raw.dtype):
                return Value(_compare_across_signs(op, a, b))
            dtype = "int64"
        return Value(fold(Compare(op, a.to(dtype), b.to(dtype))))

    return _named(name, "Compare, giving a bool.", function)


def _compare_across_signs(op: str, a: Value, b: Value) -> Expr:
    """No dtype holds both uint64 and negative numbers, yet NumPy compares them exactly."""
    signed = b if a.raw.dtype == "uint64" else a
    if_negative = op == "ne" or (op != "eq" and signed is a)
    negative = Compare("lt", signed.to("int64"), Const(0))
    return Select(
        negative, TRUE if if_negative else FALSE, Compare(op, a.to("uint64"), b.to("uint64"))
    )


def _float_function(op: str, doc: str) -> Callable[..., Any]:
    def function(x: Value) -> Value:
        dtype = "float64" if x.weak else dtypes.to_float(x.dtype)
        return Value(fold(Unary(op, x.to(dtype))), "literal" if x.weak else "")

    return _named(op, doc, function)


def _rounding(op: str, doc: str) -> Callable[..., Any]:
    def function(x: Value) -> Value:
        return Value(fold(Unary(op, x.raw)), x.weak) if dtypes.is_float(x.raw.dtype) else x

    return _named(op, f"{doc} Integers are left as they are.", function)


add = _binary("add", "add", "`a + b`.")
subtract = _binary("subtract", "sub", "`a - b`.")
multiply = _binary("multiply", "mul", "`a * b`.")
divide = _binary("divide", "div", "`a / b`: true division, for integers too.")
floordiv = _binary("floordiv", "floordiv", "`a // b`. An integer divided by 0 gives 0.")
floormod = _binary("floormod", "mod", "`a % b`, with the sign of `b`.")
truncdiv = _binary("truncdiv", "truncdiv", "The quotient rounded towards zero, as in C.")
truncmod = _binary("truncmod", "truncmod", "The remainder with the sign of `a`, as in C.")
power = _binary("power", "pow", "`a ** b`.")
minimum = _binary("minimum", "min", "The smaller of two values. NaN wins.")
maximum = _binary("maximum", "max", "The larger of two values. NaN wins.")
bitwise_and = _binary("bitwise_and", "and", "`a & b`.")
bitwise_or = _binary("bitwise_or", "or", "`a | b`.")
bitwise_xor = _binary("bitwise_xor", "xor", "`a ^ b`.")
left_shift = _binary("left_shift", "shl", "`a << b`.")
right_shift = _binary("right_shift", "shr", "`a >> b`.")

less = _comparison("less", "lt")
less_equal = _comparison("less_equal", "le")
equal = _comparison("equal", "eq")
not_equal = _comparison("not_equal", "ne")

exp = _float_function("exp", "e to the power `x`.")
expm1 = _float_function("expm1", "`exp(x) - 1`, accurate near 0.")
log = _float_function("log", "The natural logarithm.")
log2 = _float_function("log2", "The logarithm to base 2.")
log1p = _float_function("log1p", "`log(1 + x)`, accurate near 0.")
sqrt = _float_function("sqrt", "The square root.")
rsqrt = _float_function("rsqrt", "`1 / sqrt(x)`.")
tanh = _float_function("tanh", "The hyperbolic tangent.")
sigmoid = _float_function("sigmoid", "`1 / (1 + exp(-x))`.")
erf = _float_function("erf", "The error function.")
sin = _float_function("sin", "The sine of `x` radians.")
cos = _float_function("cos", "The cosine of `x` radians.")

floor = _rounding("floor", "Round down.")
ceil = _rounding("ceil", "Round up.")
trunc = _rounding("trunc", "Round towards zero.")
round = _rounding("round", "Round to the nearest whole number, halves to even.")


@_lifted
def negative(x: Value) -> Value:
    """`-x`."""
    if x.dtype == dtypes.BOOL:
        raise DTypeError("cannot negate a bool with -; use ~")
    return Value(fold(Unary("neg", x.raw)), x.weak)


@_lifted
def abs(x: Value) -> Value:
    """The absolute value."""
    return x if x.dtype == dtypes.BOOL else Value(fold(Unary("abs", x.raw)), x.weak)


@_lifted
def invert(x: Value) -> Value:
    """`~x`."""
    if dtypes.is_float(x.dtype):
        raise DTypeError(f"~ needs an integer or a bool, but got {x.dtype}")
    return Value(fold(Unary("not", x.raw)), x.weak)


@_lifted
def bit_length(x: Value) -> Value:
    """The number of binary digits of an integer, without its sign, as in Python."""
    if not dtypes.is_integer(x.dtype):
        raise DTypeError(f"bit_length needs an integer, but got {x.dtype}")
    return Value(fold(Unary("bit_length", x.raw)), x.weak)


@_lifted
def isnan(x: Value) -> Value:
    """Whether `x` is NaN."""
    return x != x if dtypes.is_float(x.dtype) else const(False)


@_lifted
def isinf(x: Value) -> Value:
    """Whether `x` is infinite."""
    return abs(x) == math.inf if dtypes.is_float(x.dtype) else const(False)


@_lifted
def if_then_else(condition: Value, a: Value, b: Value) -> Value:
    """`a` where `condition` is true or non-zero, else `b`. The branch not taken is not read."""
    dtype, weak = common_type(a, b)
    test, taken, other = condition.to(dtypes.BOOL), promoted(a, dtype), promoted(b, dtype)
    if isinstance(test, Const):
        return Value(taken if test.value else other, weak)
    return Value(Select(test, taken, other), weak)


def cast(x: Any, dtype: Any) -> Any:
    """`x.astype(dtype)`."""
    dtype = dtypes.canonical(dtype)
    return _named("cast", "", lambda value: Value(value.to(dtype)))(x)


@_lifted
def all(*conditions: Value) -> Value:
    """Whether every condition holds. All are evaluated; `if_then_else` is what guards a read."""
    return reduce(bitwise_and, [c.astype(dtypes.BOOL) for c in conditions] or [const(True)])


@_lifted
def any(*conditions: Value) -> Value:
    """Whether at least one condition holds. All are evaluated."""
    return reduce(bitwise_or, [c.astype(dtypes.BOOL) for c in conditions] or [const(False)])


def min_value(dtype: Any) -> Value:
    """The value that no other is below: -inf for floats. It is the identity of `max`."""
    dtype = dtypes.canonical(dtype)
    return const(-math.inf if dtypes.is_float(dtype) else dtypes.limits(dtype)[0], dtype)


def max_value(dtype: Any) -> Value:
    """The value that no other is above: inf for floats. It is the identity of `min`."""
    dtype = dtypes.canonical(dtype)
    return const(math.inf if dtypes.is_float(dtype) else dtypes.limits(dtype)[1], dtype)
