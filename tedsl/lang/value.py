"""Scalar values as a compute lambda sees them, and NumPy's promotion between them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tedsl import poly
from tedsl.arith import simplify
from tedsl.errors import DTypeError
from tedsl.ir import Binary, Cast, Const, Expr, Node, Range, Select, Unary, dtypes, walk
from tedsl.ir.evaluate import UFUNCS, fold

Weakness = Literal["", "literal", "index"]


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Operand, *other: Any) -> Any:
        from tedsl.lang import functions

        return getattr(functions, name)(*((*other, self) if reflected else (self, *other)))

    return method


class Operand:
    """Python's operators, for values and for whole tensors."""

    __array_ufunc__ = None  # Makes `np.float32(2) * value` come to us.

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __invert__, __abs__ = _operator("negative"), _operator("invert"), _operator("abs")

    def __pos__(self) -> Any:
        return self

    def astype(self, dtype: Any) -> Any:
        """Convert to another dtype, as NumPy does."""
        return _operator("cast")(self, dtype)

    def as_value(self) -> Value:
        raise NotImplementedError


class Value(Operand):
    """A scalar expression.

    A weak value takes the dtype of what it meets, and until then is computed in 64 bits, as
    Python would. Python numbers are weak; indices and sizes are weak only against floats.
    """

    def __init__(self, raw: Expr, weak: Weakness = "") -> None:
        self.raw = raw
        self.weak = weak

    @property
    def dtype(self) -> str:
        if self.weak != "literal":
            return self.raw.dtype
        narrow = "float32" if dtypes.is_float(self.raw.dtype) else "int32"
        wide = any(_literal_dtype(number) != narrow for number in _outcomes(self.raw))
        return self.raw.dtype if wide else narrow

    @property
    def expr(self) -> Expr:
        """The expression with its dtype settled."""
        return self.to(self.dtype)

    @property
    def value(self) -> Any:
        """The Python number of a constant."""
        constant = simplify(self.expr)
        if not isinstance(constant, Const):
            raise DTypeError(
                f"{self} has no value until the kernel runs, so Python cannot use it as a number; "
                "use te's functions on it, and te.reduce_axis in place of a loop"
            )
        return constant.value

    def to(self, dtype: str) -> Expr:
        """The expression converted to `dtype`."""
        return self.raw if self.raw.dtype == dtype else fold(Cast(self.raw, dtype))

    def as_value(self) -> Value:
        return self

    def __hash__(self) -> int:
        return hash(self.raw)

    def __bool__(self) -> bool:
        truth = poly.decide(self.to(dtypes.BOOL))
        if truth is None:
            raise DTypeError(
                f"`{self}` has no truth value until the kernel runs, so Python's if, and, or and "
                "not cannot use it; write te.if_then_else(condition, a, b), te.all(...), "
                "te.any(...) or the operators & | ~"
            )
        return truth

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __index__(self) -> int:
        if isinstance(number := self.value, float):
            raise DTypeError(f"{self} is {self.dtype}, so Python cannot use it as an integer")
        return int(number)

    def __repr__(self) -> str:
        return repr(self.expr)


class Axis(Value):
    """A loop index: an axis of a computation or of a reduction, or a loop made by a schedule."""

    def __init__(self, span: Range) -> None:
        super().__init__(span.var, "index")
        self.span = span

    @property
    def name(self) -> str:
        return self.span.var.name

    @property
    def extent(self) -> int | Value:
        """How many values it takes."""
        return size_value(simplify(self.span.stop - self.span.start))


def size_value(size: Expr) -> int | Value:
    """A size as users see it: a Python int if it is static."""
    return size.value if isinstance(size, Const) else Value(size, "index")


def _outcomes(literal: Expr) -> list[Any]:
    """The numbers that a choice among literals can be; of many, the lowest and the highest."""

    def is_new(node: Node) -> bool:
        numeric = isinstance(node, Expr) and node.dtype == literal.dtype
        return numeric and "_outcomes" not in node.__dict__

    for node in walk(literal, enter=is_new):
        parts = [child.__dict__.get("_outcomes", []) for child in node.children]
        if isinstance(node, Const):
            found = {node.value}
        elif isinstance(node, Select) or dtypes.is_float(literal.dtype):
            found = {number for part in parts for number in part if math.isfinite(number)}
        elif isinstance(node, Binary | Unary):
            operate, cases = UFUNCS[node.op], itertools.product(*parts)
            with np.errstate(all="ignore"):
                found = {int(operate(*np.array(case, literal.dtype))) for case in cases}
        else:
            found = set()
        ordered = sorted(found)
        node.__dict__["_outcomes"] = ordered if len(found) <= 8 else ordered[:4] + ordered[-4:]
    return literal.__dict__["_outcomes"]


def _literal_dtype(number: bool | int | float) -> str:
    if isinstance(number, bool):
        return dtypes.BOOL
    if isinstance(number, float):
        with np.errstate(over="ignore"):
            overflows = math.isfinite(number) and np.isinf(np.float32(number))
        return "float64" if overflows else "float32"
    return "int32" if -(2**31) <= number < 2**31 else "int64"


def const(value: Any, dtype: Any = None) -> Value:
    """A constant. Without `dtype`, a NumPy value keeps its own, and Python numbers are 32-bit.

    An int or float that 32 bits cannot hold is 64-bit instead; nothing wraps.

    >>> import tedsl
    >>> tedsl.const(1).dtype, tedsl.const(2**40).dtype, tedsl.const(0.1).dtype
    ('int32', 'int64', 'float32')
    """
    if isinstance(value, Value) and isinstance(simplify(value.expr), Const):
        value, dtype = value.value, value.dtype if dtype is None else dtype
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value, dtype = value.item(), value.dtype if dtype is None else dtype
    if not isinstance(value, int | float):
        raise DTypeError(f"cannot make a constant of {value!r}: it is not a bool, int or float")
    dtype = _literal_dtype(value) if dtype is None else dtypes.canonical(dtype)
    if dtypes.is_integer(dtype):
        low, high = dtypes.limits(dtype)
        if not low <= value <= high:
            raise DTypeError(f"{value} is outside the range of {dtype}, {low} to {high}")
    try:
        with np.errstate(over="ignore"):
            return Value(Const(np.dtype(dtype).type(value).item(), dtype))
    except OverflowError:
        raise DTypeError(f"{value} is outside the range of {dtype}") from None


def convert(value: Any) -> Any:
    """`const` for numbers, also inside lists and tuples. Expressions and tensors are left alone."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(convert, value))
    return value if isinstance(value, Operand) else const(value)


def as_value(operand: Any) -> Value:
    """Anything that may stand in a scalar expression, as a `Value`."""
    if isinstance(operand, Operand):
        return operand.as_value()
    if isinstance(operand, np.generic | np.ndarray | bool) and np.ndim(operand) == 0:
        return const(operand)
    if isinstance(operand, float):
        return Value(Const(float(operand), "float64"), "literal")
    if isinstance(operand, int):
        wide = "int64" if operand < 2**63 else "uint64"
        return Value(const(operand, wide).raw, "literal")
    advice = "; pass arrays in through te.placeholder" if isinstance(operand, np.ndarray) else ""
    shown = "an array" if advice else repr(operand)
    raise DTypeError(f"expected a number or a scalar expression, but got {shown}{advice}")


def common_type(*values: Value) -> tuple[str, Weakness]:
    """The dtype in which NumPy would combine the values, and how weak the result is."""
    strong = [v.raw.dtype for v in values if not v.weak]
    weak_float = any(v.weak and dtypes.is_float(v.raw.dtype) for v in values)
    index = any(v.weak == "index" for v in values)
    if not strong:
        return ("float64", "literal") if weak_float else ("int64", "index" if index else "literal")
    dtype = dtypes.promote(*strong)
    if dtypes.is_float(dtype) or len(strong) == len(values):
        return dtype, ""
    if weak_float:
        return "float64", ""
    return dtypes.promote(dtype, "int64") if index or dtype == dtypes.BOOL else dtype, ""


def fits(value: Value, dtype: str) -> bool:
    """Whether every integer literal that `value` may be is in the range of `dtype`."""
    if value.weak != "literal" or not dtypes.is_integer(dtype):
        return True
    low, high = dtypes.limits(dtype)
    numbers = _outcomes(value.raw) if dtypes.is_integer(value.raw.dtype) else []
    return all(low <= number <= high for number in numbers)


def promoted(value: Value, dtype: str) -> Expr:
    """`value.to(dtype)`, but a Python int that does not fit is an error, as in NumPy."""
    for number in () if fits(value, dtype) else _outcomes(value.raw):
        const(number, dtype)
    return value.to(dtype)


def as_index(operand: Any, role: str) -> Expr:
    """An integer as an int64 expression. `role` says what it is for, in an error."""
    if isinstance(operand, float | np.floating) and float(operand).is_integer():
        operand = int(operand)
    if not isinstance(operand, Operand | int | np.integer):
        raise DTypeError(f"{role} must be an integer, but got {operand!r}")
    value = as_value(operand)
    if not dtypes.is_integer(value.raw.dtype):
        raise DTypeError(
            f"{role} must be an integer, but `{value}` is {value.dtype}; "
            'use // to divide, or .astype("int64")'
        )
    return promoted(value, dtypes.INDEX)
