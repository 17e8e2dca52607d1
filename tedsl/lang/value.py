"""Scalar values as a compute lambda sees them, and Python's operators on them and on tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tedsl import poly
from tedsl.arith import from_sympy, is_sympy, simplify
from tedsl.errors import DTypeError
from tedsl.ir import Const, Expr, Range, dtypes
from tedsl.lang import operators as ops
from tedsl.lang.numpy_syntax import NumPyOperand, is_in_formula, syntax
from tedsl.lang.promotion import Scalar, literal_dtype, promoted, typed_constant


def lifted(function: ops.Operator) -> Callable[..., Any]:
    """Let a function of scalars take numbers, and map it over tensors."""

    @wraps(function)
    def apply(*operands: Any) -> Any:
        if any(map(_is_array_data, operands)) and not is_in_formula():
            operands = tuple(syntax("array")(x) if _is_array_data(x) else x for x in operands)
        tensors = [x for x in operands if isinstance(x, Array)]
        if tensors and (any(t.ndim for t in tensors) or not any(map(_is_element, operands))):
            return tensors[0]._elementwise(apply, operands)
        result = function(*map(as_value, operands))
        return result if isinstance(result, Value) else Value(result.raw, result.weak)

    return apply


def _is_array_data(operand: object) -> bool:
    return isinstance(operand, list) or (isinstance(operand, np.ndarray) and operand.ndim > 0)


def _is_element(operand: object) -> bool:
    """Whether it belongs inside a formula, where a rank-0 tensor stands for its one element."""
    if not isinstance(operand, Value):
        return False
    return operand.raw.reads or any(var.kind != "size" for var in operand.raw.variables)


def _operator(function: ops.Operator, reflected: bool = False) -> Callable[..., Any]:
    apply = lifted(function)

    def method(self: Operand, *other: Any) -> Any:
        return apply(*other, self) if reflected else apply(self, *other)

    return method


class Operand(NumPyOperand):
    """Python's operators, for values and for whole tensors."""

    __add__, __radd__ = _operator(ops.add), _operator(ops.add, True)
    __sub__, __rsub__ = _operator(ops.subtract), _operator(ops.subtract, True)
    __mul__, __rmul__ = _operator(ops.multiply), _operator(ops.multiply, True)
    __truediv__, __rtruediv__ = _operator(ops.divide), _operator(ops.divide, True)
    __floordiv__, __rfloordiv__ = _operator(ops.floordiv), _operator(ops.floordiv, True)
    __mod__, __rmod__ = _operator(ops.floormod), _operator(ops.floormod, True)
    __pow__, __rpow__ = _operator(ops.power), _operator(ops.power, True)
    __and__, __rand__ = _operator(ops.bitwise_and), _operator(ops.bitwise_and, True)
    __or__, __ror__ = _operator(ops.bitwise_or), _operator(ops.bitwise_or, True)
    __xor__, __rxor__ = _operator(ops.bitwise_xor), _operator(ops.bitwise_xor, True)
    __lshift__, __rlshift__ = _operator(ops.left_shift), _operator(ops.left_shift, True)
    __rshift__, __rrshift__ = _operator(ops.right_shift), _operator(ops.right_shift, True)
    __lt__, __gt__ = _operator(ops.less), _operator(ops.less, True)
    __le__, __ge__ = _operator(ops.less_equal), _operator(ops.less_equal, True)
    __eq__, __ne__ = _operator(ops.equal), _operator(ops.not_equal)
    __neg__, __invert__, __abs__ = (
        _operator(ops.negative),
        _operator(ops.invert),
        _operator(ops.abs),
    )

    def __pos__(self) -> Any:
        return self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def astype(self, dtype: DTypeLike) -> Any:
        """Convert to another dtype, as NumPy does."""
        return lifted(ops.cast_to(dtype))(self)

    def as_value(self) -> Value:
        raise NotImplementedError


class Array(Operand):
    """An operand with any number of axes, on which functions work element by element."""

    @property
    def ndim(self) -> int:
        raise NotImplementedError

    def _elementwise(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Array:
        raise NotImplementedError


class Value(Operand, Scalar):
    """A scalar expression."""

    @property
    def value(self) -> Any:
        """The Python number of a constant."""
        constant = simplify(self.expr)
        if not isinstance(constant, Const):
            raise DTypeError(
                f"{self} has no value until the kernel runs, so Python cannot use it as a number; "
                "use te's functions on it, te.reduce_axis in place of a loop, and like=x, as in "
                "np.zeros(shape, like=x), for an array that it is assigned into"
            )
        return constant.value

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

    def item(self) -> Any:
        """As Python's numbers are, it is weak."""
        return syntax("array")(self).item()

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


def const(value: Any, dtype: DTypeLike | None = None) -> Value:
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
    dtype = literal_dtype(value) if dtype is None else dtypes.canonical(dtype)
    return Value(typed_constant(value, dtype))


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
        return Value(typed_constant(operand, wide), "literal")
    if is_sympy(operand):
        return Value(from_sympy(operand), "index")
    if isinstance(operand, complex):
        raise DTypeError(
            f"there are no complex dtypes, but got {operand}; keep the real and imaginary parts "
            "in tensors of their own"
        )
    advice = (
        "; pass arrays in through te.placeholder or te.constant"
        if isinstance(operand, np.ndarray)
        else ""
    )
    shown = "an array" if advice else repr(operand)
    raise DTypeError(f"expected a number or a scalar expression, but got {shown}{advice}")


def as_index(operand: Any, role: str) -> Expr:
    """An integer as an int64 expression. `role` says what it is for, in an error."""
    if isinstance(operand, float | np.floating) and float(operand).is_integer():
        operand = int(operand)
    if not (isinstance(operand, Operand | int | np.integer) or is_sympy(operand)):
        raise DTypeError(f"{role} must be an integer, but got {operand!r}")
    value = as_value(operand)
    if not dtypes.is_integer(value.raw.dtype):
        raise DTypeError(
            f"{role} must be an integer, but `{value}` is {value.dtype}; "
            'use // to divide, or .astype("int64")'
        )
    return promoted(value, dtypes.INDEX)
