"""TVM's expressions and tensors, as faces on ours that keep TVM's dtypes.

TVM's indices and Python ints are int32, its Python floats are float32, and neither is weak. So an
`Expr` carries the dtype that TVM would give it. Arithmetic on indices and integer constants alone
stays in our own 64-bit form underneath, which is what schedules can reason about.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from tedsl import ir, lang
from tedsl.compat.missing import MissingNameError, lacking
from tedsl.errors import DTypeError
from tedsl.ir import dtypes
from tedsl.lang.functions import truncdiv
from tedsl.lang.reduce import ReduceAxis

# A `te.var` is a size if a shape has used it, and else a scalar of any sign.
_scalar_twins: WeakKeyDictionary[ir.Var, ir.Var] = WeakKeyDictionary()
_sizes: WeakSet[ir.Var] = WeakSet()


def lifted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function of `Expr`s take numbers, and map it over tensors."""

    @wraps(function)
    def call(*operands: Any) -> Any:
        has_expr = any(isinstance(x, Expr) for x in operands)
        if not any(isinstance(x, Tensor) and (x.ndim or not has_expr) for x in operands):
            return function(*map(as_expr, operands))

        def element(*values: Any) -> lang.Value:
            return stored(function(*map(as_expr, values)))

        natives = [x.native if isinstance(x, Tensor) else x for x in operands]
        return Tensor(lang.elementwise(element, *natives, name=f"T_{function.__name__}"))

    return call


def _common_dtype(a: str, b: str) -> str:
    """A float beats an integer, then the wider wins, and then the unsigned."""
    return max(a, b, key=lambda d: (dtypes.is_float(d), d != "bool", dtypes.itemsize(d), d[0]))


def matched(function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
    """Our function of two values, on operands that are first given one dtype as TVM would."""

    def call(a: Expr, b: Expr) -> Expr:
        dtype = _common_dtype(a.dtype, b.dtype)
        a, b = a.astype(dtype), b.astype(dtype)
        if a.native.weak and b.native.weak:
            result = function(a.native, b.native)
        else:
            result = function(a.native.astype(dtype), b.native.astype(dtype))
        return Expr(result, dtype if result.weak else None)

    call.__name__ = name or function.__name__
    return lifted(call)


def _divide(a: lang.Value, b: lang.Value) -> Any:
    if not dtypes.is_float(a.dtype):
        raise DTypeError(
            "`/` on integers is ambiguous, as in TVM; use //, te.truncdiv, or .astype to a float"
        )
    return a / b


def quotient(a: lang.Value, b: lang.Value) -> Any:
    """TVM's `div`, which truncates for integers."""
    return a / b if dtypes.is_float(a.dtype) else truncdiv(a, b)


def _both(function: Callable[..., Any], on_tensors: Any = None) -> tuple[Any, Any]:
    """An operator's method, and its reflected method."""
    scalar, whole = matched(function), matched(on_tensors or function)

    def call(a: Any, b: Any) -> Any:
        return (whole if isinstance(a, Tensor) or isinstance(b, Tensor) else scalar)(a, b)

    return call, lambda a, b: call(b, a)


class _Operators:
    __array_ufunc__ = None
    __add__, __radd__ = _both(operator.add)
    __sub__, __rsub__ = _both(operator.sub)
    __mul__, __rmul__ = _both(operator.mul)
    __truediv__, __rtruediv__ = _both(_divide, quotient)
    __floordiv__, __rfloordiv__ = _both(operator.floordiv)
    __mod__, __rmod__ = _both(operator.mod)
    __and__, __rand__ = _both(operator.and_)
    __or__, __ror__ = _both(operator.or_)
    __xor__, __rxor__ = _both(operator.xor)
    __lshift__, __rlshift__ = _both(operator.lshift)
    __rshift__, __rrshift__ = _both(operator.rshift)
    __lt__, __gt__ = _both(operator.lt)
    __le__, __ge__ = _both(operator.le)
    equal, not_equal = _both(operator.eq)[0], _both(operator.ne)[0]

    def __neg__(self) -> Any:
        return lifted(lambda x: x * as_expr(-1).astype(x.dtype))(self)

    def __invert__(self) -> Any:
        return lifted(lambda x: Expr(~x.native, x.dtype))(self)


class Expr(_Operators):
    """A scalar expression."""

    def __init__(self, native: lang.Value, dtype: str | None = None) -> None:
        self.native, self.dtype = native, dtype or ("int32" if native.weak else native.dtype)

    def astype(self, dtype: Any) -> Expr:
        dtype = dtypes.canonical(dtype)
        if self.native.weak and dtype in ("int32", "int64") and dtypes.is_integer(self.dtype):
            return Expr(self.native, dtype)
        if self.native.weak == "literal" and dtypes.is_float(dtype):
            return Expr(self.native.astype(dtype))  # 0.1 keeps its digits in float64, as in TVM.
        return Expr(self.native.astype(self.dtype).astype(dtype))

    @property
    def value(self) -> Any:
        return self.native.value

    @property
    def name(self) -> str:
        return str(self.native)

    def same_as(self, other: object) -> bool:
        return isinstance(other, Expr) and other.native.raw is self.native.raw

    def __eq__(self, other: Any) -> Any:
        return self.equal(other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return self.not_equal(other) if _is_operand(other) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.native)

    def __bool__(self) -> bool:
        match self.native.raw:
            case ir.Compare("eq" | "ne" as op, ir.Var() as a, b):  # As in `axis in axes`.
                return (a is b) == (op == "eq")
        return bool(self.native)

    def __int__(self) -> int:
        return int(self.native)

    def __index__(self) -> int:
        return self.native.__index__()

    def __repr__(self) -> str:
        return repr(self.native)


class IterVar(Expr):
    """An axis."""

    native: lang.Axis

    @property
    def var(self) -> Expr:
        return Expr(self.native)

    @property
    def dom(self) -> Any:
        start = wrap(lang.simplified(lang.Value(self.native.span.start, "index")))
        return SimpleNamespace(min=start, extent=wrap(self.native.extent))


class IntImm(int):
    """A static size."""

    dtype = "int32"
    value = property(int)

    def astype(self, dtype: Any) -> Expr:
        return as_expr(self).astype(dtype)


class _Face:
    """Equal to every other face on the same thing."""

    def __init__(self, native: Any) -> None:
        self.native = native

    def same_as(self, other: Any) -> bool:
        return isinstance(other, _Face) and other.native is self.native

    def __eq__(self, other: Any) -> bool:
        return self.same_as(other)

    def __hash__(self) -> int:
        return id(self.native)

    def __repr__(self) -> str:
        return repr(self.native)


class Operation(_Face):
    """What produces tensors: `axis`, `reduce_axis`, `scan_axis`, `input_tensors`, `output`, ..."""

    @property
    def reduce_axis(self) -> list[IterVar]:
        """They may be reduced over again, in a new computation."""
        return [IterVar(ReduceAxis(axis.span)) for axis in self.native.reduce_axis]

    @property
    def body(self) -> list[Expr]:
        """The formula of each output."""
        if self.native.definition is None:
            raise MissingNameError(f"{self.name} is a placeholder, so it has no body")
        return [Expr(lang.Value(value)) for value in self.native.definition.values]

    def __getattr__(self, name: str) -> Any:
        if name == "native" or not hasattr(self.native, name):
            lacking("Operation", "tedsl.te")(name)
        found = getattr(self.native, name)
        return adapted(found) if callable(found) else wrap(found)


class Tensor(_Face, _Operators):
    shape = property(lambda self: wrap(self.native.shape))
    op = property(lambda self: Operation(self.native.op))
    name = property(lambda self: self.native.name)
    dtype = property(lambda self: self.native.dtype)
    ndim = property(lambda self: self.native.ndim)
    value_index = property(lambda self: self.native.op.buffers.index(self.native.buffer))
    __iter__ = None

    def __init__(self, native: lang.Tensor, given: tuple[Any, ...] = ()) -> None:
        """`given` are the first indices, so that `A[i][j]` reads as `A[i, j]`."""
        self.native, self._given = native, given

    def __getitem__(self, indices: Any) -> Any:
        given = (*self._given, *(indices if isinstance(indices, tuple | list) else [indices]))
        if len(given) < self.ndim:
            return Tensor(self.native, given)
        return Expr(self.native[tuple(as_expr(index).native for index in given)])

    def __call__(self, *indices: Any) -> Any:
        return self[indices]

    def __bool__(self) -> bool:
        raise DTypeError(
            f"the tensor {self.name} has no truth value; use topi.where, or test it with `is None`"
        )

    def astype(self, dtype: Any) -> Any:
        return Tensor(self.native.astype(dtype))


def _is_operand(value: Any) -> bool:
    return isinstance(value, _Operators | int | float | np.generic)


def as_expr(value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, Tensor):
        return Expr(value.native.as_value())
    native = lang.as_value(value.item() if isinstance(value, np.generic) else value)
    return Expr(native, None if native.weak == "index" else native.dtype)


def variable(name: str, dtype: str) -> Expr:
    size = lang.var(name)
    _scalar_twins[size.raw] = ir.new_var(name, "data")  # type: ignore[index]
    return Expr(size, dtype)


def stored(value: Any) -> lang.Value:
    """An element of a tensor, in which each `te.var` that is not a size has become a scalar."""
    expr = as_expr(value)
    raw = expr.native.to(expr.dtype)
    twins = {v: _scalar_twins[v] for v in raw.variables if v in _scalar_twins and v not in _sizes}
    return lang.Value(ir.substitute(raw, twins))


def parameters_for(argument: Any) -> list[Any]:
    """What stands for one of a kernel's arguments. A `te.var` may have been used in both ways."""
    raw = argument.native.raw if isinstance(argument, Expr) else None
    if not isinstance(raw, ir.Var) or raw not in _scalar_twins:
        return [unwrap(argument)]
    return [lang.Value(_scalar_twins[raw]), *[argument.native] * (raw in _sizes)]


def wrap(value: Any) -> Any:
    """One of our values as TVM's."""
    match value:
        case tuple() | list():
            return [wrap(item) for item in value]
        case lang.Tensor():
            return Tensor(value)
        case lang.Operation():
            return Operation(value)
        case lang.Value():
            return IterVar(value) if isinstance(value, lang.Axis) else Expr(value)
    return IntImm(value) if type(value) is int else value


def unwrap(value: Any) -> Any:
    """One of TVM's values as ours. The variables in an expression are sizes from here on."""
    match value:
        case tuple() | list():
            return [unwrap(item) for item in value]
        case Expr():
            _sizes.update(value.native.raw.variables)
            return value.value if isinstance(value.native.raw, ir.Const) else value.native
        case _Face():
            return value.native
    return int(value) if isinstance(value, IntImm) else value


def adapted(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of our functions, on TVM's values."""

    @wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        return wrap(function(*unwrap(args), **{key: unwrap(v) for key, v in named.items()}))

    return call
