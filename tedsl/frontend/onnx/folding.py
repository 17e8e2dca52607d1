"""Shape arithmetic at import, so that it costs no kernel and named dimensions stay symbolic.

A rule takes arrays of entries (see `values`) and attributes. Whatever it declines or fails on is
left to the operator's converter, which also explains what is wrong with it.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tedsl import te
from tedsl.frontend.onnx.files import BITS, dtype_from
from tedsl.frontend.onnx.values import (
    MOST_ENTRIES,
    SHAPE_DTYPES,
    boxed,
    dtype_of,
    from_entries,
    known,
)
from tedsl.graph.ir.expr import Expr
from tedsl.lang import Value, as_value, decided, simplified


class _DeclinedError(Exception):
    """The result cannot be had at import."""


def _settled(entry: Any) -> Any:
    if not isinstance(entry, Value):
        return entry
    if entry.dtype != "bool":
        return simplified(entry)
    return entry if (truth := decided(entry)) is None else truth


def _each(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    def rule(*operands: np.ndarray) -> np.ndarray:
        if any(isinstance(entry, Expr) for x in operands for entry in x.flat):
            raise _DeclinedError
        cells = np.broadcast(*operands, 0)
        return boxed((_settled(function(*cell[:-1])) for cell in cells), cells.shape)

    return rule


def _ints(x: Any) -> Any:
    """Entries that must be plain numbers, as nested lists. An attribute is left as it is."""
    if not isinstance(x, np.ndarray):
        return x
    if not all(isinstance(entry, int) for entry in x.flat):
        raise _DeclinedError
    return x.tolist()


def _small(shape: Sequence[int]) -> Sequence[int]:
    if math.prod(shape) > MOST_ENTRIES:
        raise _DeclinedError
    return shape


def _signed(plain: Callable[..., Any], truncating: Callable[..., Any]) -> Callable[..., Any]:
    """Rounding towards zero, in the form that size algebra knows best where the two agree."""

    def function(a: Any, b: Any) -> Any:
        if isinstance(b, int) and b == 0:
            raise _DeclinedError
        return (plain if decided(as_value(a >= 0) & (b >= 0)) else truncating)(a, b)

    return _each(function)


def _mod(a: np.ndarray, b: np.ndarray, fmod: int) -> np.ndarray:
    return _signed(operator.mod, te.truncmod if fmod else te.floormod)(a, b)


def _where(condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _each(te.if_then_else)(condition, a, b)


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    index, count = [slice(None)] * x.ndim, len(starts)
    axes = range(count) if axes is None else _ints(axes)
    steps = [1] * count if steps is None else _ints(steps)
    for axis, start, end, step in zip(axes, _ints(starts), _ints(ends), steps, strict=True):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def _reshape(x: np.ndarray, shape: np.ndarray, allowzero: int = 0) -> np.ndarray:
    sizes = enumerate(_ints(shape))
    return x.reshape([size if size or allowzero else x.shape[n] for n, size in sizes])


def _range(*limits: np.ndarray, stash_type: int = 1) -> np.ndarray:
    entries = range(*map(_ints, limits))
    return boxed(entries, _small([len(entries)]))


def _filled(shape: np.ndarray, value: Any = None) -> np.ndarray:
    if (fill := known(value)) is None:
        raise _DeclinedError
    return np.broadcast_to(fill.reshape(()), _small(_ints(shape)))


def _total(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    def rule(x: Any, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        if x.ndim != 1 or noop_with_empty_axes or _ints(axes) not in (None, [0], [-1]):
            raise _DeclinedError
        return reduce(_each(function), x.reshape(-1, 1)).reshape([1] * keepdims)

    return rule


_TESTS: dict[str, Callable[..., Any]] = {
    "Equal": _each(operator.eq),
    "Less": _each(operator.lt),
    "LessOrEqual": _each(operator.le),
    "Greater": _each(operator.gt),
    "GreaterOrEqual": _each(operator.ge),
    "And": _each(te.all),
    "Or": _each(te.any),
    "Not": _each(lambda x: ~as_value(x)),
}
_RULES: dict[str, Callable[..., Any]] = {
    **_TESTS,
    "Add": _each(operator.add),
    "Sub": _each(operator.sub),
    "Mul": _each(operator.mul),
    "Div": _signed(operator.floordiv, te.truncdiv),
    "Mod": _mod,
    "Neg": _each(operator.neg),
    "Abs": _each(abs),
    "Min": lambda *xs: reduce(_each(te.minimum), xs),
    "Max": lambda *xs: reduce(_each(te.maximum), xs),
    "Where": _where,
    "ReduceProd": _total(operator.mul),
    "ReduceSum": _total(operator.add),
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
    "Gather": lambda x, indices, axis: np.take(x, np.array(_ints(indices), "int64"), axis),
    "Slice": _slice,
    "Reshape": _reshape,
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _ints(axes)),
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(_ints(axes))),
    "Expand": lambda x, to: np.broadcast_to(x, _small(np.broadcast_shapes(x.shape, _ints(to)))),
    "Range": _range,
    "ConstantOfShape": _filled,
}


def converted(x: Expr, dtype: str) -> Expr | None:
    """A cast of known entries, if they stay known."""
    if (entries := known(x)) is None or dtype not in SHAPE_DTYPES:
        return None
    try:
        if "bool" in (dtype, dtype_of(x)):
            entries = _each(lambda entry: as_value(entry).astype(dtype))(entries)
        return from_entries(entries, dtype)
    except (_DeclinedError, OverflowError):
        return None


def folded(op_type: str, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Expr | None:
    """The result of a node whose inputs are all known at import, if it is known too."""
    if op_type == "Cast":
        return None if attrs["to"] in BITS else converted(inputs[0], dtype_from(attrs["to"]))
    operands = [known(x) for x in inputs]
    unknown = any(x is not None and e is None for x, e in zip(inputs, operands, strict=True))
    if unknown or op_type not in _RULES:
        return None
    try:
        result = _RULES[op_type](*operands, **attrs)
        result = result if isinstance(result, np.ndarray) else boxed([result], ())
        dtype = "bool" if op_type in _TESTS else dtype_of(attrs.get("value", inputs[0]))
        _small(result.shape)
        return from_entries(result, dtype_of(inputs[1]) if op_type == "Where" else dtype)
    except (_DeclinedError, ArithmeticError, IndexError, TypeError, ValueError):
        return None
