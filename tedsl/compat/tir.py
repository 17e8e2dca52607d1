"""`tvm.tir`: scalar functions and reducers. `te` has the same ones."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tedsl import ir, lang
from tedsl import te as ours
from tedsl.compat import values
from tedsl.compat.missing import lacking
from tedsl.compat.modules import node_class, submodule
from tedsl.compat.values import Expr, IterVar, as_expr, lifted, matched, quotient, variable
from tedsl.ir import dtypes


def const(value: Any, dtype: Any = None) -> Expr:
    """Without `dtype`, a NumPy scalar keeps its own."""
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        value, dtype = value.item(), dtype or value.dtype
    expr = as_expr(value)
    return expr if dtype is None else expr.astype(dtype)


def _is_node(value: object, kind: type[ir.Node]) -> bool:
    return isinstance(value, Expr) and isinstance(value.native.raw, kind)


def _is_constant(value: Any, is_float: bool) -> bool:
    is_constant = isinstance(value, values.IntImm) or _is_node(value, ir.Const)
    return is_constant and dtypes.is_float(value.dtype) == is_float


@node_class(lambda value: isinstance(value, Expr | values.IntImm))
def PrimExpr(value: Any) -> Expr:
    return const(value)


@node_class(lambda value: _is_node(value, ir.Var))
def Var(name: str = "tindex", dtype: Any = "int32") -> Expr:
    """A size if some shape uses it, and else a scalar argument of any sign."""
    dtype = dtypes.canonical(dtype)
    return variable(name, dtype) if dtype in ("int32", "int64") else Expr(ours.scalar(name, dtype))


@node_class(lambda value: _is_node(value, ir.Var) and value.native.raw.kind == "size")
def SizeVar(name: str = "size", dtype: Any = "int32") -> Expr:
    return Expr(ours.var(name), dtypes.canonical(dtype))


@node_class(lambda value: _is_node(value, ir.Cast))
def Cast(dtype: Any, value: Any) -> Expr:
    return const(value, dtype)


@node_class(lambda value: _is_constant(value, is_float=False))
def IntImm(dtype: Any, value: Any) -> Expr:
    return const(value, dtype)


@node_class(lambda value: _is_constant(value, is_float=True))
def FloatImm(dtype: Any, value: Any) -> Expr:
    return const(value, dtype)


def min_value(dtype: Any) -> Expr:
    """The lowest finite value."""
    is_float = dtypes.is_float(dtypes.canonical(dtype))
    return -max_value(dtype) if is_float else Expr(ours.min_value(dtype))


def max_value(dtype: Any) -> Expr:
    """The highest finite value."""
    is_float = dtypes.is_float(dtype := dtypes.canonical(dtype))
    return Expr(lang.const(dtypes.largest(dtype), dtype) if is_float else ours.max_value(dtype))


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    """The result keeps the operand's dtype, even an integer one, unless it is a truth value."""

    def call(x: Expr) -> Expr:
        result = Expr(function(x.native.astype(x.dtype)))
        return result if result.dtype == "bool" else result.astype(x.dtype)

    call.__name__ = function.__name__
    return lifted(call)


def _round(x: Any) -> Any:
    """Halves go away from zero."""
    if not dtypes.is_float(x.dtype):
        return x
    whole = ours.trunc(x)
    away = ours.if_then_else(x < 0, whole - 1, whole + 1)
    return ours.if_then_else(ours.abs(x - whole) >= 0.5, away, whole)


FLOAT_FUNCTIONS = (
    "acos acosh asin asinh atan atanh cos cosh erf exp exp2 log log10 log1p log2 rsqrt sigmoid "
    "sin sinh sqrt tan tanh"
)
_UNARY = f"{FLOAT_FUNCTIONS} abs ceil floor isinf isnan popcount trunc"
_AS_OURS = {name: _unary(getattr(ours, name)) for name in _UNARY.split()}
_AS_OURS |= {name: matched(getattr(ours, name)) for name in ("atan2", "copysign", "hypot")}
round, nearbyint = _unary(_round), _unary(ours.round)
isfinite = _unary(lambda x: ~(ours.isnan(x) | ours.isinf(x)))
likely = as_expr

div, truncdiv, truncmod = matched(quotient), matched(ours.truncdiv), matched(ours.truncmod)
floordiv, floormod, power = matched(ours.floordiv), matched(ours.floormod), matched(ours.power)
indexdiv, indexmod, fmod, pow = floordiv, floormod, truncmod, power
Min, Max = matched(ours.minimum), matched(ours.maximum)


@lifted
def if_then_else(condition: Expr, a: Expr, b: Expr) -> Any:
    return matched(lambda a, b: ours.if_then_else(condition.native, a, b))(a, b)


Select = if_then_else


@lifted
def all(*conditions: Expr) -> Expr:
    return Expr(ours.all(*(condition.native for condition in conditions)))


@lifted
def any(*conditions: Expr) -> Expr:
    return Expr(ours.any(*(condition.native for condition in conditions)))


def _each(change: Callable[[Any], Any], items: Any) -> Any:
    return tuple(map(change, items)) if isinstance(items, tuple | list) else change(items)


def _settled(item: Any) -> Any:
    return (expr := as_expr(item)).native.astype(expr.dtype)


def _reducer(native: Callable[..., Any], combine: Callable[..., Any]) -> Callable[..., Any]:
    def reducer(expr: Any, axis: Any, where: Any = None, init: Any = None, *more: Any) -> Any:
        """Reduce over `axis`; or, given values in its place, combine those."""
        # An axis of the computation itself is a value, as in te.min(n - 1, i).
        is_axis = isinstance(axis, IterVar) and type(axis.native) is not lang.Axis
        if not is_axis and not isinstance(axis, tuple | list):
            return reduce(combine, [x for x in (expr, axis, where, init, *more) if x is not None])
        axes = _each(lambda each: as_expr(each).native, axis)
        test = None if where is None else as_expr(where).native
        result = _each(Expr, native(_each(_settled, expr), axis=axes, where=test))
        return result if init is None else combine(_each(as_expr, init), result)

    return reducer


def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    def combine(a: Any, b: Any) -> Any:
        return _each(_settled, fcombine(_each(Expr, a), _each(Expr, b)))

    native = ours.comm_reducer(combine, lambda *kinds: _each(_settled, fidentity(*kinds)), name)
    return _reducer(native, fcombine)


sum = _reducer(ours.sum, lambda a, b: as_expr(a) + b)
min, max = _reducer(ours.min, Min), _reducer(ours.max, Max)

_missing = lacking("tir", "tedsl.te")


def __getattr__(name: str) -> Any:
    return _AS_OURS.get(name) or _missing(name)


__all__ = [
    *("Cast", "FloatImm", "IntImm", "IterVar", "Max", "Min", "PrimExpr", "Select", "SizeVar"),
    *("Var", "all", "any", "comm_reducer", "const", "div", "floordiv", "floormod", "fmod"),
    *("if_then_else", "indexdiv", "indexmod", "isfinite", "likely", "max", "max_value", "min"),
    *("min_value", "nearbyint", "pow", "power", "round", "sum", "truncdiv", "truncmod", *_AS_OURS),
]
_everything = {name: (globals() | _AS_OURS)[name] for name in __all__}
expr = op = submodule(f"{__name__}.expr", "tedsl.te", "op", **_everything)
