"""Attributes: the arguments of an operator that are fixed when a graph is written."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from tedsl import ir
from tedsl.arith import simplify
from tedsl.lang import Value

NO_ATTRS: Mapping[str, Any] = MappingProxyType({})


def frozen_attrs(attrs: Mapping[str, Any] | None) -> Mapping[str, Any]:
    return MappingProxyType({k: frozen(v) for k, v in attrs.items()}) if attrs else NO_ATTRS


def frozen(value: object) -> Any:
    """An attribute in its one form: tuples for lists, Python's numbers, dtypes by name."""
    if value is None or type(value) in (int, str, bool, float):
        return value
    if isinstance(value, np.generic | np.ndarray):
        return frozen(value.tolist())
    if isinstance(value, list | tuple | range):
        return tuple(map(frozen, value))
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if isinstance(value, Value):
        expr = simplify(value.raw)
        return expr.value if isinstance(expr, ir.Const) else Value(expr, value.weak)
    return value


def attr_key(value: Any) -> Any:
    """A hashable stand-in for an attribute, or a mapping of them, that tells 1 from 1.0."""
    if isinstance(value, tuple):
        return tuple(map(attr_key, value))
    if value is None or type(value) is int or isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return Mapping, *((name, attr_key(item)) for name, item in value.items())
    if isinstance(value, Value):
        return value.raw
    if isinstance(value, float):
        return float, value.hex()
    return type(value), value if value.__hash__ else _ByIdentity(value)


class _ByIdentity:
    """Holds on to an unhashable object, so that its address is not used again."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value
