"""What NumPy's functions are given, as operands of topi's operators or of the graph's."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

import tedsl
import topi
from tedsl import te
from tedsl.errors import DTypeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, functions
from tedsl.lang.numpy_syntax import NumPySyntax
from tedsl.tracing.syntax.captured import captured
from tedsl.tracing.syntax.scope import scope
from topi.signature import Number

Array: TypeAlias = Tensor
"""A tensor. A graph value has the same syntax and the same operators, so it passes for one."""
ArrayLike: TypeAlias = Array | Value | Number | np.ndarray | list | tuple
Size: TypeAlias = int | Value
Shape: TypeAlias = tuple[Size, ...]

# The operators whose function of scalars has another name, or none.
_ON_SCALARS: dict[str, Callable[..., Value]] = {
    "bitwise_not": functions.invert,
    "copy": lambda x: x,
    "floor_divide": te.floordiv,
    "greater": lambda a, b: functions.less(b, a),
    "greater_equal": lambda a, b: functions.less_equal(b, a),
    "isfinite": lambda x: ~(te.isnan(x) | te.isinf(x)),
    "logical_and": te.all,
    "logical_not": lambda x: ~te.all(x),
    "logical_or": te.any,
    "logical_xor": lambda a, b: te.all(a) ^ te.all(b),
    "mod": te.floormod,
    "sign": lambda x: te.if_then_else(te.isnan(x), x, (x > 0).astype(x.dtype) - (x < 0)),
    "trunc_mod": te.truncmod,
    "where": te.if_then_else,
}


def is_graph_value(value: object) -> bool:
    return isinstance(value, NumPySyntax) and not isinstance(value, Tensor)


def items(value: object) -> Iterator[object]:
    """What nested lists, tuples and arrays of objects hold."""
    if _is_nested(value):
        for item in value:  # type: ignore[attr-defined]
            yield from items(item)
    else:
        yield value


def _is_nested(value: object) -> bool:
    of_objects = isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0
    return of_objects or isinstance(value, list | tuple)


def is_traced(value: object) -> bool:
    """Whether it holds anything that has no value until the kernel runs."""
    return any(isinstance(item, NumPySyntax | Value) for item in items(value))


def library(*values: object) -> ModuleType:
    """The module whose operators take these values: `tedsl.graph` or `topi`."""
    return tedsl.graph if any(map(is_graph_value, items(values))) else topi


class _Operators:
    """`ops.name(...)` is topi's operator, or the graph's if it is given a graph value."""

    def __getattr__(self, name: str) -> Callable[..., Array]:
        return lambda *args, **named: getattr(library(*args), name)(*args, **named)


class _Elementwise:
    """As `ops`, on anything that broadcasts. On scalars, as in a formula, it gives a scalar."""

    def __getattr__(self, name: str) -> Callable[..., Array]:
        def apply(*args: ArrayLike) -> Array:
            given = operands(*args)
            on_scalars = any(isinstance(x, Value) for x in given) and not any(
                is_graph_value(x) or (isinstance(x, Tensor) and x.ndim) for x in given
            )
            if on_scalars:
                function: Callable[..., Array] = _ON_SCALARS.get(name) or getattr(functions, name)  # type: ignore[assignment]
                return function(*given)
            return getattr(ops, name)(*given)

        return apply


ops, each = _Operators(), _Elementwise()


def operands(*values: ArrayLike) -> list[Array]:
    """As `arrays`, but scalars are left alone, so that Python's numbers stay weak."""
    return [x if isinstance(x, Value | Number) else array(x, values) for x in values]  # type: ignore[misc]


def arrays(*values: ArrayLike) -> list[Array]:
    """Tensors, or graph values if any of these is one."""
    return [array(value, values) for value in values]


def array(value: ArrayLike, beside: object = None) -> Array:
    """`np.asarray`: a tensor, or a graph value if it holds one or is to be used `beside` one."""
    if isinstance(value, NumPySyntax):
        return value
    home = library(value, beside)
    if isinstance(value, Value):
        return home.full(value, (), value.raw.dtype)
    if is_traced(value):
        return home.stack([array(item, (value, beside)) for item in value])  # type: ignore[union-attr]
    data = np.asarray(value)
    if data.dtype.kind not in "biuf" and not isinstance(value, np.ndarray):
        raise DTypeError(f"expected a tensor, an array or a number, but got {value!r}")
    if not data.ndim:
        return home.full(data[()], (), data.dtype)
    if home is not topi:
        return home.const(data)
    constants, key = scope().constants, (data.dtype, data.shape, data.tobytes())
    if key not in constants:
        constants[key] = captured(data).buffer
    return Tensor(constants[key])


def as_tuple(value: object) -> tuple:
    """A shape or a list of axes, which NumPy lets be a lone number."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return tuple(value) if isinstance(value, list | tuple | range) else (value,)


def static(size: Size, need: str) -> int:
    """A size that Python itself has to know."""
    if not isinstance(size, int | np.integer):
        raise DTypeError(
            f"{need} needs a static size, but it is {size}; trace without dynamic=True"
        )
    return int(size)


def float_dtype(dtype: str) -> str:
    """The dtype in which NumPy takes means and norms of this one."""
    return dtype if dtypes.is_float(dtype) else "float64"


def cast(x: Array, dtype: DTypeLike | None) -> Array:
    """`x` in a dtype. None means its own."""
    return x if dtype is None or np.dtype(dtype) == x.dtype else x.astype(dtype)
