"""What an operator's annotations mean, and the decorator that enforces them.

A parameter annotated `Tensor`, `Tensor | None`, `Sequence[Tensor]` or `Operand` is an input. Any
other is an attribute; one whose annotation admits a `Tensor`, as `DynamicSize` and `DynamicSizes`
do, may also be computed at run time. `roles` tells them apart.
"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, TypeVar, Union, cast, get_args, get_origin
from typing import get_type_hints as annotations

import numpy as np

from tedsl.errors import ArgumentError, DTypeError, TedslError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, keeping_requirements, simplified

F = TypeVar("F", bound=Callable[..., Any])

Number: TypeAlias = np.generic | bool | int | float
"""A NumPy scalar keeps its dtype, and a Python number is weak."""
Operand: TypeAlias = Tensor | Value | Number
"""A tensor, or a scalar that broadcasts against one."""
Scalar: TypeAlias = bool | float | Value | Tensor
"""A number, or a tensor that holds one."""
DType: TypeAlias = str | np.dtype | type
"""Arrives as the dtype's name, or as ""."""
Axes: TypeAlias = int | Sequence[int] | None
Size: TypeAlias = int | Value
"""An integer or a size expression. It arrives as a Python int if it is constant."""
DynamicSize: TypeAlias = int | Value | Tensor
"""A size, or a rank-0 integer tensor that holds one."""
DynamicSizes: TypeAlias = Sequence[DynamicSize] | DynamicSize
"""A list of those, a lone one, or a 1-D integer tensor of static length."""

Role: TypeAlias = Literal["tensor", "optional", "tensors", "operand", "dynamic", "attribute"]

_INPUTS: dict[Any, Role] = {
    Tensor: "tensor",
    Tensor | None: "optional",
    Sequence[Tensor]: "tensors",
    Operand: "operand",
}
_WORDS = {
    Tensor: "a tensor",
    Value: "a scalar expression",
    NoneType: "None",
    bool: "a bool",
    int: "an int",
    float: "a number",
    str: "a string",
    Number: "a number",
    Operand: "a tensor or a number",
    DType: "a dtype",
    DynamicSize: "an int, a size expression or a tensor",
    DynamicSizes: "a list of ints or size expressions, or a tensor",
}


class _MismatchError(Exception):
    """A value does not have the annotated type."""


def roles(function: Callable[..., Any]) -> dict[str, Role]:
    """For each parameter of an operator, whether it is an input or an attribute, and which sort."""
    hints = annotations(function)
    return {
        name: _INPUTS.get(hints[name], "dynamic" if _admits_tensor(hints[name]) else "attribute")
        for name in inspect.signature(function).parameters
    }


def _admits_tensor(hint: Any) -> bool:
    return hint is Tensor or any(map(_admits_tensor, get_args(hint)))


def operator(function: F) -> F:
    """Make an annotated function of tensors an operator.

    Arguments are checked against the annotations and arrive in one form: NumPy and constant
    integers as Python ints, lists as tuples, dtypes as names. Errors name the operator, and what
    the function requires of sizes holds for each of its results.
    """
    name, signature, hints = function.__name__, inspect.signature(function), annotations(function)
    traced = keeping_requirements(function, name)

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise DTypeError(f"{name}: {error}") from None
        try:
            for parameter, value in bound.arguments.items():
                starred = signature.parameters[parameter].kind is inspect.Parameter.VAR_POSITIONAL
                hint = cast(Any, Sequence)[hints[parameter]] if starred else hints[parameter]
                bound.arguments[parameter] = checked_argument(parameter, value, hint)
            return traced(*bound.args, **bound.kwargs)
        except TedslError as error:
            if not str(error).startswith((f"{name}:", f"{name} ")):
                error.args = (f"{name}: {error}",)
            raise

    checked.__dict__["operator"] = checked
    return cast(F, checked)


def is_operator(function: Any) -> bool:
    """Whether `function` is an operator itself, and not merely a wrapper around one."""
    return getattr(function, "operator", None) is function


def checked_argument(parameter: str, value: Any, hint: Any) -> Any:
    """An argument in the one form that its annotation stands for, or an error that names it."""
    try:
        return _conformed(value, hint)
    except _MismatchError:
        shown = repr(value)
        if isinstance(value, np.ndarray) and _admits_tensor(hint):
            shown = "an array; to call an operator on arrays, wrap it in tedsl.jit"
        misspelt = isinstance(value, str) and get_origin(hint) is Literal
        error = ArgumentError if misspelt else DTypeError
        raise error(f"{parameter} must be {_described(hint)}, but got {shown}") from None


def _conformed(value: Any, hint: Any) -> Any:
    """`value` in the one form that `hint` stands for."""
    origin, members = get_origin(hint), get_args(hint)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if origin in (Union, UnionType):
        if np.dtype in members and value is not None:
            return value if isinstance(value, str) and not value else _dtype(value)
        for member in members:
            with suppress(_MismatchError):
                return _conformed(value, member)
    elif origin is Literal:
        if isinstance(value, str | int | None) and value in members:
            return value
    elif origin in (Sequence, tuple):
        if isinstance(value, list | tuple | range | np.ndarray):
            if origin is Sequence or members[-1] is ...:
                return tuple(_conformed(item, members[0]) for item in value)
            if len(value) == len(members):
                return tuple(map(_conformed, value, members))
    elif hint in (bool, int, float):
        return _number(value, hint)
    elif hint is Any or isinstance(value, origin or hint):
        return value
    raise _MismatchError


def _dtype(value: Any) -> str:
    try:
        return dtypes.canonical(value)
    except DTypeError:
        raise _MismatchError from None


def _number(value: Any, kind: type) -> Any:
    if isinstance(value, Value):
        with suppress(DTypeError):
            value = simplified(value) if dtypes.is_integer(value.dtype) else value.value
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    if kind is bool and type(value) is int and value in (0, 1):
        # A flag may be 0 or 1. It is not converted, since `Number` tries bool before int.
        return value
    raise _MismatchError


def _described(hint: Any) -> str:
    origin, members = get_origin(hint), get_args(hint)
    if hint in _WORDS:
        return _WORDS[hint]
    if origin is Literal:
        return f"one of {', '.join(map(repr, members))}"
    if origin is tuple and members[-1] is not ...:
        return f"a tuple ({', '.join(map(_described, members))})"
    if origin in (Sequence, tuple):
        return f"a list (each {_described(members[0])})"
    if np.dtype in members:
        return "a dtype or None"
    return " or ".join(map(_described, members)) if members else f"a {hint.__name__}"
