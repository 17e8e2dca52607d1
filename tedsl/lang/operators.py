"""What Python's operators, and the functions like them, do to scalars."""

from collections.abc import Callable

from numpy.typing import DTypeLike

from tedsl.errors import DTypeError
from tedsl.ir import FALSE, TRUE, Binary, Compare, Const, Expr, Select, Unary, dtypes
from tedsl.ir.evaluate import fold
from tedsl.lang.promotion import Scalar, common_type, fits, promoted

Operator = Callable[..., Scalar]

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


def named(name: str, doc: str, function: Operator) -> Operator:
    """The function, with the name that a tensor of its results takes."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _binary(name: str, op: str, doc: str) -> Operator:
    def function(a: Scalar, b: Scalar) -> Scalar:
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
        return Scalar(_operation(actual, promoted(a, dtype), promoted(b, dtype)), weak)

    return named(name, doc, function)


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


def _comparison(name: str, op: str) -> Operator:
    def function(a: Scalar, b: Scalar) -> Scalar:
        dtype, _ = common_type(a, b)
        integers = dtypes.is_integer(a.raw.dtype) and dtypes.is_integer(b.raw.dtype)
        if not (fits(a, dtype) and fits(b, dtype)) or (integers and dtype == "float64"):
            if "uint64" in (a.raw.dtype, b.raw.dtype):
                return Scalar(_compare_across_signs(op, a, b))
            dtype = "int64"
        return Scalar(fold(Compare(op, a.to(dtype), b.to(dtype))))

    return named(name, "Compare, giving a bool.", function)


def _compare_across_signs(op: str, a: Scalar, b: Scalar) -> Expr:
    """No dtype holds both uint64 and negative numbers, yet NumPy compares them exactly."""
    signed = b if a.raw.dtype == "uint64" else a
    if_negative = op == "ne" or (op != "eq" and signed is a)
    negative = Compare("lt", signed.to("int64"), Const(0))
    return Select(
        negative, TRUE if if_negative else FALSE, Compare(op, a.to("uint64"), b.to("uint64"))
    )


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


def negative(x: Scalar) -> Scalar:
    """`-x`."""
    if x.dtype == dtypes.BOOL:
        raise DTypeError("cannot negate a bool with -; use ~")
    return Scalar(fold(Unary("neg", x.raw)), x.weak)


def abs(x: Scalar) -> Scalar:
    """The absolute value."""
    return x if x.dtype == dtypes.BOOL else Scalar(fold(Unary("abs", x.raw)), x.weak)


def invert(x: Scalar) -> Scalar:
    """`~x`."""
    if dtypes.is_float(x.dtype):
        raise DTypeError(f"~ needs an integer or a bool, but got {x.dtype}")
    return Scalar(fold(Unary("not", x.raw)), x.weak)


def cast_to(dtype: DTypeLike) -> Operator:
    """The function `x.astype(dtype)`."""
    name = dtypes.canonical(dtype)
    return named("cast", "", lambda x: Scalar(x.to(name)))
