"""The hooks through which NumPy's syntax reaches values, tensors and graph values.

That syntax defines new tensors, so it is written above this file.
`_SYNTAX` is the one link upwards.
"""

import threading
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from tedsl.errors import DTypeError
from tedsl.ir import dtypes

T = TypeVar("T")

_SYNTAX = {
    "elementwise": "tedsl.lang.broadcast",
    "compare": "tedsl.lang.broadcast",
    "array": "tedsl.tracing.syntax",
    "array_function": "tedsl.tracing.syntax",
    "array_ufunc": "tedsl.tracing.syntax",
    "attribute": "tedsl.tracing.syntax",
    "augmented": "tedsl.tracing.syntax",
    "getitem": "tedsl.tracing.syntax",
    "length": "tedsl.tracing.syntax",
    "setitem": "tedsl.tracing.syntax",
    "unstack": "tedsl.tracing.syntax",
}


def syntax(name: str) -> Callable[..., Any]:
    return getattr(import_module(_SYNTAX[name]), name)


class _Formulas(threading.local):
    depth = 0


_formulas = _Formulas()


def as_formula(function: Callable[..., T], *arguments: object) -> T:
    """Call a function that defines an element. Within it, a negative index is out of bounds."""
    _formulas.depth += 1
    try:
        return function(*arguments)
    finally:
        _formulas.depth -= 1


def is_in_formula() -> bool:
    return _formulas.depth > 0


class NumPyOperand:
    """What NumPy's functions hand back to us, so that `np.exp(x)` is an expression."""

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **named: object
    ) -> Any:
        return syntax("array_ufunc")(ufunc, method, inputs, named)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: tuple[object, ...],
        named: Mapping[str, object],
    ) -> Any:
        return syntax("array_function")(self, function, args, named)

    def __round__(self, digits: int | None = None) -> Any:
        rounded = np.round(self, digits or 0)  # type: ignore[call-overload]
        return rounded.astype(dtypes.INDEX) if digits is None else rounded


class NumPySyntax(NumPyOperand):
    """What has the methods of an array as well: a tensor or a graph value."""

    def __setitem__(self, key: object, value: object) -> None:
        syntax("setitem")(self, key, value)

    def __pos__(self) -> Any:
        return np.positive(self)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise DTypeError(
            "a tensor has no values until its kernel runs, so it cannot become a NumPy array, be "
            "assigned into one or index one; make that array a tensor, with like=x as in "
            "np.zeros(shape, like=x) or np.array(items, like=x), or with te.constant. To convert "
            "a tensor, use .astype"
        )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or not hasattr(np.ndarray, name):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return syntax("attribute")(self, name)
