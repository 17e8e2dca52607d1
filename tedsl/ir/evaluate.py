"""What each scalar operation means, in NumPy's terms: for constant folding and the interpreter."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tedsl.arrays import holds_floats, numpy_dtype
from tedsl.ir import dtypes
from tedsl.ir.expr import Binary, Cast, Compare, Const, Expr, Reinterpret, Unary


def _truncdiv(a: Any, b: Any) -> Any:
    if holds_floats(a):
        return np.trunc(a / b)
    return np.floor_divide(a - np.fmod(a, b), b)


def _power(a: Any, b: Any) -> Any:
    if a.dtype.kind == "i" and b < 0:
        return np.power(a, b & 1) if a in (1, -1) else a.dtype.type(0)
    return np.power(a, b)


_ELEMENTARY: dict[str, Callable[..., Any]] = {
    "pow": _power,
    "powi": np.power,
    "hypot": np.hypot,
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sigmoid": lambda a: a.dtype.type(np.exp(-np.logaddexp(0, -np.float64(a)))),
    "erf": lambda a: a.dtype.type(math.erf(a)),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.asin,
    "acos": np.acos,
    "atan": np.atan,
    "atan2": np.atan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.asinh,
    "acosh": np.acosh,
    "atanh": np.atanh,
}

UFUNCS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "fused_mul": np.multiply,
    "div": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "truncdiv": _truncdiv,
    "truncmod": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "abs": np.abs,
    "not": np.invert,
    "bit_length": lambda a: a.dtype.type(int(a).bit_length()),
    "popcount": lambda a: np.bitwise_count(a.view(f"u{a.itemsize}")).astype(a.dtype),
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: np.reciprocal(np.sqrt(a)),
    "copysign": np.copysign,
    **_ELEMENTARY,
}

APPROXIMATE = frozenset(_ELEMENTARY)
"""Operations whose float result may differ from NumPy's in the last places."""


def convert(value: Any, dtype: str) -> Any:
    """A NumPy scalar as `Cast` converts it."""
    if holds_floats(value) and dtypes.is_integer(dtype):
        wide = "uint64" if dtype == "uint64" and value >= 0 else "int64"
        low, high = dtypes.limits(wide)
        value = np.dtype(wide).type(
            0 if np.isnan(value) else int(max(low, min(float(value), high)))
        )
    return value.astype(dtype)


def as_scalar(constant: Const) -> Any:
    return numpy_dtype(constant.dtype).type(constant.value)


def fold(expr: Expr) -> Expr:
    """The value of an operation whose operands are all constants; anything else, unchanged.

    Approximate functions and fused products stay, so that a result does not depend on what a
    schedule made constant.
    """
    operands = [child for child in expr.children if isinstance(child, Const)]
    if len(operands) != len(expr.children):
        return expr
    with np.errstate(all="ignore"):
        match expr:
            case Cast(_, dtype):
                return Const(convert(as_scalar(operands[0]), dtype).item(), dtype)
            case Reinterpret(_, dtype):
                # A constant is a Python float, which may not keep the bits of a NaN.
                bits = as_scalar(operands[0]).view(dtype).item()
                return expr if math.isnan(bits) else Const(bits, dtype)
            case Binary(op) | Compare(op) | Unary(op) if op != "fused_mul":
                if op not in APPROXIMATE or dtypes.is_integer(expr.dtype):
                    return Const(UFUNCS[op](*map(as_scalar, operands)).item(), expr.dtype)
    return expr
