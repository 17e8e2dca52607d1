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
from topi.nn.windows import per_axis, spatial_axes, spatial_positions, windows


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
    return lambda data, axis=None, dtype=None, exclusive=False, reverse=False: operator(
        data, axis, dtype or data.dtype, bool(exclusive), reverse
    )


def _rounding_up(name: str) -> Callable[..., Any]:
    """A pool that under `ceil_mode` keeps the last windows, even if they hold only padding."""
    operator, rank = getattr(topi.nn, name), int(name[-2])

    def call(*args: Any, **named: Any) -> Any:
        (bound := signature(operator).bind(*args, **named)).apply_defaults()
        given, result = bound.arguments, operator(*args, **named)
        if not given["ceil_mode"]:
            return result
        sizes = per_axis(given["pool_size"], spatial_axes(rank), "pool_size")
        window = windows(sizes, given["strides"], given["padding"], given["dilation"])
        widths = [(0, 0)] * result.ndim
        for axis, at in spatial_positions(result, given["layout"], rank).items():
            w = window[axis]
            slack = w.before + given["data"].shape[at] + w.after - w.span
            widths[at] = 0, lang.simplified(-(-slack // w.stride) + 1 - result.shape[at])
        fill = tir.min_value(result.dtype).native if name.startswith("max") else 0
        return topi.nn.pad(result, widths, fill)

    return _like(operator, call)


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


_KEEP_DTYPE = f"sum prod mean clip logsumexp {tir.FLOAT_FUNCTIONS}"
FOR_INTEGERS = {
    "divide": _scalar(topi.divide, tir.div),
    **{name: _cumulative(getattr(topi, name)) for name in ("cumsum", "cumprod")},
    **{name: _giving(getattr(topi, name)) for name in _KEEP_DTYPE.split()},
}
"""The operators that differ only on integers."""
CHANGED: dict[str, Callable[..., Any]] = {
    **FOR_INTEGERS,
    **{name: _giving(getattr(topi, name), "int32") for name in ("argmax", "argmin", "argwhere")},
    "floor_mod": _scalar(topi.mod, tir.floormod),
    "mod": _scalar(topi.mod, tir.truncmod),
    "round": _scalar(topi.round, tir.round),
    "where": _where,
}
POOLS = {
    f"nn.{name}": _rounding_up(name)
    for name in (f"{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2, 3))
}
"""These take the place of ours only after `install()`."""
