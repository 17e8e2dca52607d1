"""Values that enter and leave Relay's executors."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from tedsl import graph
from tedsl.compat import nd
from tedsl.ir import Recursive, unwind


class ADT(list[Any]):
    """A tuple."""

    tag = 0


class ConstructorValue:
    """A value of a data type."""

    constructor: graph.Constructor
    fields: list[Any]
    tag = property(lambda self: self.constructor.tag)

    def __init__(self, constructor: graph.Constructor, fields: Iterable[Any]) -> None:
        self.constructor, self.fields = constructor, list(fields)

    def __repr__(self) -> str:
        return f"{self.constructor.name}({', '.join(map(repr, self.fields))})"


class _ListValue(list[Any], ConstructorValue):
    """One of the prelude's lists. It is a Python list of its items too."""

    def __init__(self, items: Iterable[Any], constructors: Mapping[str, graph.Constructor]) -> None:
        super().__init__(items)
        self._constructors = constructors
        self.constructor = constructors["Cons" if self else "Nil"]

    @cached_property
    def fields(self) -> list[Any]:  # type: ignore[override]
        return [self[0], _ListValue(self[1:], self._constructors)] if self else []


def to_tvm(result: object, constructors: Mapping[str, graph.Constructor]) -> Any:
    """An executable's result as TVM's executors give it."""
    done: dict[int, ConstructorValue] = {}

    def convert(value: object) -> Recursive[object]:
        if not isinstance(value, graph.Data | tuple | list):
            return nd.NDArray(value) if isinstance(value, np.ndarray) else value
        if id(value) in done:  # A tree may share its branches.
            return done[id(value)]
        parts = []
        for part in value.fields if isinstance(value, graph.Data) else value:
            parts.append((yield convert(part)))
        if isinstance(value, graph.Data):
            made = ConstructorValue(constructors[value.constructor], parts)
            return done.setdefault(id(value), made)
        return ADT(parts) if isinstance(value, tuple) else _ListValue(parts, constructors)

    return unwind(convert(result))


def from_tvm(argument: object, wanted: graph.Type | None) -> Any:
    """An argument as an executable takes it. Like TVM, it converts tensors to the wanted dtype."""

    def convert(value: Any, wanted: graph.Type | None) -> Recursive[object]:
        value = value.data if isinstance(value, nd.NDArray | graph.Constant) else value
        if isinstance(wanted, graph.TensorType) and not isinstance(value, graph.Expr):
            return np.asarray(value).astype(wanted.dtype, copy=False)
        if not isinstance(value, ConstructorValue | tuple | list):
            return value
        given = value if isinstance(value, tuple | list) else value.fields
        types = list(wanted.parts) if wanted and isinstance(value, tuple | list) else []
        if isinstance(wanted, graph.TypeCall):
            types *= len(given)
        parts = []
        for n, part in enumerate(given):
            parts.append((yield convert(part, types[n] if n < len(types) else None)))
        return parts if isinstance(value, tuple | list) else graph.Data(value.constructor, *parts)

    return unwind(convert(argument, wanted))
