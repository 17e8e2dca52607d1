"""Our operators, changed to give TVM's results where those are not NumPy's.

They have our signatures and take our tensors, so they serve both `topi` and `relay`.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any

import topi
from tedsl import lang
from tedsl.compat import tir
from tedsl.compat.values import unwrap, wrap
from tedsl.errors import ShapeError


def _like(model: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    function.__dict__["__signature__"] = signature(model)
    return function


def _giving(operator: Callable[..., Any], dtype: str | None = None) -> Callable[..., Any]:
    """The result has this dtype, or else that of the first operand."""

    def call(data: Any, *args: Any, **named: Any) -> Any:
        result = operator(data, *args, **named)
        wanted = dtype or named.get("dtype") or data.dtype
        return result if result.dtype == wanted else result.astype(wanted)

    return _like(operator, call)


def _scalar(model: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    return _like(model, lambda *operands: unwrap(function(*wrap(operands))))


def _cumulative(operator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda data, axis=None, dtype=None: operator(data, axis, dtype or data.dtype)


def _where(condition: Any, x: Any, y: Any) -> Any:
    """Early versions match a 1-D condition to the first axis, and later ones to the last."""
    shape = getattr(x, "shape", ())
    if condition.ndim == 1 < len(shape) and lang.decided(condition.shape[0] == 1) is not True:
        first, last = (lang.decided(condition.shape[0] == shape[n]) for n in (0, -1))
        if first and last is False:
            condition = topi.expand_dims(condition, -1, len(shape) - 1)
        elif first is not False:
            raise ShapeError(
                "where: versions of TVM differ on which axis a 1-D condition belongs to; "
                "give it as many axes as the values"
            )
    return topi.where(condition, x, y)


_KEEP_DTYPE = "sum prod mean clip exp log log2 sqrt rsqrt tanh sigmoid erf sin cos"
FOR_INTEGERS = {
    "divide": _scalar(topi.divide, tir.div),
    **{name: _cumulative(getattr(topi, name)) for name in ("cumsum", "cumprod")},
    **{name: _giving(getattr(topi, name)) for name in _KEEP_DTYPE.split()},
}
"""The operators that differ only on integers."""
CHANGED = {
    **FOR_INTEGERS,
    **{name: _giving(getattr(topi, name), "int32") for name in ("argmax", "argmin", "argwhere")},
    "floor_mod": _scalar(topi.mod, tir.floormod),
    "mod": _scalar(topi.mod, tir.truncmod),
    "round": _scalar(topi.round, tir.round),
    "where": _where,
}
