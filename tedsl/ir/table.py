"""Nodes, and what holds them, as JSON data: a flat table whose entries refer to earlier ones.

An entry is the name of a class and then its fields. Among those, a bare number refers to an entry,
and a number that stands for itself is `{"int": 8}` or `{"float": "3ff0000000000000"}`.
"""

import base64
import dataclasses
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tedsl.arrays import numpy_dtype
from tedsl.ir.expr import Var
from tedsl.ir.node import Node
from tedsl.ir.stmt import LoopKind

Description: TypeAlias = tuple[str, Sequence[object]]
"""The name of a class, and the arguments from which it makes an object."""


class IndescribableError(TypeError):
    """Something is no node, dataclass or plain data, so that no table is sure to hold all of it."""


def describe(item: object) -> Description:
    """A variable is told by its place in the table, and not by its serial number."""
    if type(item) is Var:
        return "Var", [item.name, item.kind, item.dtype, *[True] * item.unbounded]
    if isinstance(item, Node):
        names: Sequence[str] = item.__match_args__
        return type(item).__name__, [getattr(item, name) for name in names]
    if dataclasses.is_dataclass(item):
        declared = next(c for c in type(item).__mro__ if "__dataclass_fields__" in vars(c))
        return declared.__name__, [getattr(item, field.name) for field in dataclasses.fields(item)]
    raise IndescribableError(f"cannot write down a {type(item).__name__}")


class Writer:
    """Makes the same table of all things that differ only in the identity of their parts."""

    def __init__(self, describe: Callable[[object], Description] = describe) -> None:
        self.entries: list[list[object]] = []
        self._describe = describe
        self._numbers: dict[int, int] = {}
        self._alive: list[object] = []  # Or another object could take an address in `_numbers`.

    def add(self, root: object) -> object:
        """Enter all that `root` holds, and give the field that stands for it."""
        pending: list[object] = []
        self._encode(root, pending)
        pending.reverse()
        while pending:
            item = pending.pop()
            if id(item) in self._numbers:
                continue
            kind, fields = self._describe(item)
            missing: list[object] = []
            entry = [kind, *[self._encode(field, missing) for field in fields]]
            if missing:
                pending += [item, *missing[::-1]]
            else:
                self._numbers[id(item)] = len(self.entries)
                self._alive.append(item)
                self.entries.append(entry)
        return self._encode(root, pending)

    def _encode(self, field: Any, missing: list[object]) -> object:
        """A field as JSON data, which is void if this adds to the `missing` entries."""
        if (number := self._numbers.get(id(field))) is not None:
            return number
        match field:
            case Node():
                pass
            case str() | bool() | None:
                return field
            case tuple() | list():
                return [self._encode(item, missing) for item in field]
            case LoopKind():
                return {"loop": field.name}
            case int():
                return {"int": field}
            case float():
                return {"float": struct.pack(">d", field).hex()}
            case Mapping():
                return {"items": self._encode(list(field.items()), missing)}
            case np.ndarray() | np.generic():
                return self.encode_array(np.asarray(field))
        missing.append(field)
        return None

    def encode_array(self, array: np.ndarray) -> object:
        content = base64.b64encode(array.tobytes()).decode()
        return {"array": content, "dtype": array.dtype.name, "shape": array.shape}


class Reader:
    """Makes each entry of a table again, by `make(kind, fields)`."""

    def __init__(self, entries: Iterable[list[Any]], make: Callable[[str, list[Any]], Any]) -> None:
        self.made: list[Any] = []
        for kind, *fields in entries:
            self.made.append(make(kind, list(map(self.decode, fields))))

    def decode(self, field: object) -> Any:
        """What a field stands for. Every sequence comes back as a tuple."""
        if type(field) is int:
            return self.made[field]
        match field:
            case list():
                return tuple(map(self.decode, field))
            case {"int": number}:
                return number
            case {"float": bits}:
                return struct.unpack(">d", bytes.fromhex(bits))[0]
            case {"loop": name}:
                return LoopKind[name]
            case {"items": pairs}:
                return dict(self.decode(pairs))
            case {"array": content, "dtype": dtype, "shape": shape}:
                return np.frombuffer(base64.b64decode(content), numpy_dtype(dtype)).reshape(shape)
        return field
