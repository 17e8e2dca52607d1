"""Values in nested tuples, lists and dicts, as functions of tensors take and return them."""

from collections.abc import Callable
from typing import Any


def leaves(value: Any) -> list[Any]:
    """All that is not a tuple, list or dict, from left to right."""
    if not isinstance(value, tuple | list | dict):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [leaf for item in items for leaf in leaves(item)]


def map_with_paths(change: Callable[[Any, str], Any], value: Any, path: str = "") -> Any:
    """The same nesting with `change(leaf, its path)` in place of each leaf. A path is like x[0]."""
    if isinstance(value, dict):
        return {k: map_with_paths(change, item, f"{path}[{k!r}]") for k, item in value.items()}
    if not isinstance(value, list | tuple):
        return change(value, path)
    items = [map_with_paths(change, item, f"{path}[{n}]") for n, item in enumerate(value)]
    if hasattr(value, "_make"):
        return value._make(items)
    return items if isinstance(value, list) else tuple(items)


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """The same nesting with `change(leaf)` in place of each leaf."""
    return map_with_paths(lambda leaf, _: change(leaf), value)
