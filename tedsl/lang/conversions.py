"""Conversions other than `astype`. Given whole tensors, each works element by element."""

from typing import Any

from numpy.typing import DTypeLike

from tedsl.errors import DTypeError
from tedsl.ir import Reinterpret, dtypes
from tedsl.ir.evaluate import fold
from tedsl.lang.functions import clamp, if_then_else, maximum, minimum
from tedsl.lang.operators import named
from tedsl.lang.value import Value, const, lifted


def reinterpret(x: Any, dtype: DTypeLike) -> Any:
    """The bits of `x` as another dtype of the same width, like NumPy's `view`.

    >>> from tedsl import te
    >>> hex(te.reinterpret(te.const(1.0), "uint32").value)
    '0x3f800000'
    """
    name = dtypes.canonical(dtype)
    return lifted(named("reinterpret", "", lambda value: _reinterpret(value, name)))(x)


def _reinterpret(x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return Value(x.expr)
    if dtype == dtypes.BOOL:
        raise DTypeError(f"cannot reinterpret {x.dtype} as bool, which has only two values")
    if dtypes.itemsize(x.dtype) != dtypes.itemsize(dtype):
        raise DTypeError(
            f"cannot reinterpret {x.dtype} as {dtype}, which has another width; "
            ".astype converts the value"
        )
    if dtypes.is_float(x.dtype) or dtypes.is_float(dtype):
        return Value(fold(Reinterpret(x.expr, dtype)))
    return Value(x.to(dtype))


def saturate(x: Any, dtype: DTypeLike) -> Any:
    """`x.astype(dtype)`, but a value beyond the finite range of `dtype` becomes its nearer end.

    In an integer dtype, a float's fraction is dropped, as by `astype`, and NaN becomes 0.

    >>> from tedsl import te
    >>> te.saturate(300, "uint8").value, te.saturate(-1e9, "float16").value
    (255, -65504.0)
    """
    name = dtypes.canonical(dtype)
    if name == dtypes.BOOL:
        raise DTypeError("cannot saturate to bool; compare instead, as in x > 0")
    return lifted(named("saturate", "", lambda value: _saturate(value, name)))(x)


def _ends(dtype: str) -> tuple[float, float]:
    if not dtypes.is_float(dtype):
        return dtypes.limits(dtype)
    return -dtypes.largest(dtype), dtypes.largest(dtype)


def _saturate(x: Value, dtype: str) -> Value:
    source = dtypes.computed_in(x.raw.dtype)
    value, (low, high), (lowest, highest) = Value(x.to(source)), _ends(dtype), _ends(source)
    if not dtypes.is_float(source):
        value = maximum(value, int(low)) if low > lowest else value
        return (minimum(value, int(high)) if high < highest else value).astype(dtype)
    if dtypes.is_float(dtype):
        value = value.astype(dtype) if high > highest else value
        return clamp(value, low, high).astype(dtype)
    if const(high, source).value == high:
        return clamp(value, float(low), float(high)).astype(dtype)
    # The upper end is no float of this dtype, but the next whole number is.
    inside = maximum(value, float(low)).astype(dtype)
    return if_then_else(value >= float(high + 1), const(high, dtype), inside)
