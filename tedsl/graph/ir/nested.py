"""Values that may be tuples of tuples. Types nest only so deep, so these may recurse."""

from collections.abc import Callable
from typing import Any

from tedsl.graph.ir.types import TupleType, Type


def leaves(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [leaf for field in value for leaf in leaves(field)]
    return [value]


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map_leaves(change, field) for field in value)
    return change(value)


def unpacked(type: Type) -> Any:
    """A type with Python's tuples in the place of tuple types."""
    return tuple(map(unpacked, type.fields)) if isinstance(type, TupleType) else type
