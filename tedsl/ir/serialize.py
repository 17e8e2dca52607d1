"""Programs as JSON: a flat table (`tedsl.ir.table`), whose entries refer to earlier ones.

    {"format": 2, "entries": [["Const", {"int": 8}, "int64"], ["Buffer", "x", [0], "int8"], ...]}

An entry is the name of a class and then its fields, in order. The last entry is the whole. Saved
kernels hold this form, so a class may gain a last field with a default, and any other change to
the classes needs a new `FORMAT` and a conversion from the old one.

A large constant is only named, by its digest, since the machine code beside it holds its contents.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tedsl import ir
from tedsl.arrays import numpy_dtype
from tedsl.errors import FileError
from tedsl.ir import table
from tedsl.ir.expr import Buffer, Contents, new_var
from tedsl.ir.intrinsics import Intrinsic
from tedsl.ir.node import Node
from tedsl.ir.stmt import Program

FORMAT = 2


class _Writer(table.Writer):
    def __init__(self, root: Program | Intrinsic | Node) -> None:
        super().__init__(self._described)
        self.large: dict[str, memoryview] = {}
        self.add(root)

    def _described(self, item: object) -> table.Description:
        if isinstance(item, Buffer) and not item.contents:
            return "Buffer", [item.name, item.shape, item.dtype]
        if isinstance(item, Contents) and not item.is_small:
            self.large[item.digest] = item.data
            return "LargeContents", [item.digest, item.elements.dtype.name]
        return table.describe(item)


def to_json(root: Program | Intrinsic | Node) -> bytes:
    """The same bytes for all programs that differ only in the identity of their parts."""
    data = {"format": FORMAT, "entries": _Writer(root).entries}
    return json.dumps(data, separators=(",", ":")).encode()


def large_constants(program: Program) -> dict[str, memoryview]:
    """The contents that `to_json` leaves out, by digest."""
    return _Writer(program).large


def from_json(text: bytes, constants: Mapping[str, memoryview] | None = None) -> Any:
    """What `to_json` was given, with new variables and buffers."""
    data = json.loads(text)
    if data["format"] not in range(1, FORMAT + 1):
        raise FileError(
            f"this program has format {data['format']}, and this release of tedsl reads "
            f"formats up to {FORMAT}; upgrade tedsl"
        )

    def make(kind: str, fields: list[Any]) -> object:
        if kind == "LargeContents":
            assert constants
            return Contents(np.frombuffer(constants[fields[0]], numpy_dtype(fields[1])))
        constructor = new_var if kind == "Var" else getattr(ir, kind, None)
        if constructor is None:
            raise FileError(f"this program holds a {kind}, which is new; upgrade tedsl")
        item = constructor(*fields)
        return _from_format_1(item) if data["format"] == 1 else item

    return table.Reader(data["entries"], make).made[-1]


def _from_format_1(item: object) -> object:
    """In format 1, a sum could fuse any product of float32s or float64s."""
    match item:
        case ir.Binary("mul", a, b) if a.dtype in ("float32", "float64"):
            return ir.Binary("fused_mul", a, b)
    return item
