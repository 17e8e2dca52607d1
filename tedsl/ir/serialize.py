"""Programs as JSON: a flat table, in which each entry refers to earlier ones by number.

    {"format": 2, "entries": [["Const", {"int": 8}, "int64"], ["Buffer", "x", [0], "int8"], ...]}

An entry is the name of a class and then its fields, in order. The last entry is the whole. Saved
kernels hold this form, so a class may gain a last field with a default, and any other change to
the classes needs a new `FORMAT` and a conversion from the old one.
"""

import json
import struct
from typing import Any

from tedsl import ir
from tedsl.errors import FileError
from tedsl.ir.expr import Buffer, Var, new_var
from tedsl.ir.node import Node
from tedsl.ir.stmt import Binding, LoopKind, Program

FORMAT = 2
_ENTRIES = (Node, Buffer, Binding, Program)


def to_json(root: Program | Node) -> bytes:
    """The same bytes for all programs that differ only in the identity of their parts."""
    numbers: dict[Any, int] = {}

    def encode(field: Any) -> Any:
        kind = type(field)
        if kind is str or kind is bool:
            return field
        if kind is tuple:
            return [encode(item) for item in field]
        if kind is int:
            return {"int": field}
        if kind is float:
            return {"float": struct.pack(">d", field).hex()}
        return {"loop": field.name} if kind is LoopKind else numbers[field]

    entries: list[list[Any]] = []
    pending: list[Any] = [root]
    while pending:
        item = pending.pop()
        if item in numbers:
            continue
        kind, fields = _described(item)
        missing = [
            part
            for field in fields
            for part in (field if type(field) is tuple else (field,))
            if isinstance(part, _ENTRIES) and part not in numbers
        ]
        if missing:
            pending += [item, *missing[::-1]]
        else:
            numbers[item] = len(entries)
            entries.append([kind, *map(encode, fields)])
    return json.dumps({"format": FORMAT, "entries": entries}, separators=(",", ":")).encode()


def _described(item: Any) -> tuple[str, list[Any]]:
    if type(item) is Var:
        return "Var", [item.name, item.kind, item.dtype]
    kind = Buffer if isinstance(item, Buffer) else type(item)
    return kind.__name__, [getattr(item, name) for name in kind.__match_args__]


def from_json(text: bytes) -> Any:
    """What `to_json` was given, with new variables and buffers."""
    data = json.loads(text)
    if data["format"] not in range(1, FORMAT + 1):
        raise FileError(
            f"this program has format {data['format']}, and this release of tedsl reads "
            f"formats up to {FORMAT}; upgrade tedsl"
        )
    made: list[Any] = []

    def decode(field: Any) -> Any:
        if type(field) is int:
            return made[field]
        match field:
            case list():
                return tuple(map(decode, field))
            case {"int": number}:
                return number
            case {"float": bits}:
                return struct.unpack(">d", bytes.fromhex(bits))[0]
            case {"loop": name}:
                return LoopKind[name]
        return field

    for kind, *fields in data["entries"]:
        make: Any = new_var if kind == "Var" else getattr(ir, kind, None)
        if make is None:
            raise FileError(f"this program holds a {kind}, which is new; upgrade tedsl")
        item = make(*map(decode, fields))
        made.append(_from_format_1(item) if data["format"] == 1 else item)
    return made[-1]


def _from_format_1(item: object) -> object:
    """In format 1, a sum could fuse any product of float32s or float64s."""
    match item:
        case ir.Binary("mul", a, b) if a.dtype in ("float32", "float64"):
            return ir.Binary("fused_mul", a, b)
    return item
