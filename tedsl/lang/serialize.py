"""Computations as tables (`tedsl.ir.table`): to send to another process, and to tell them apart."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from tedsl import ir
from tedsl.ir import table
from tedsl.lang import definition
from tedsl.lang.tensor import Operation, Output, Tensor, producers_first
from tedsl.lang.value import Value


class _Writer(table.Writer):
    """A tensor's operation may read that tensor, so operations are entered after their buffers."""

    def __init__(self) -> None:
        super().__init__(self._described)
        self._operations: list[Operation] = []

    def _described(self, item: object) -> table.Description:
        match item:
            case Output():
                self._operations.append(item.op)
                return "Output", [_attributes(item, but=("op", "tensor"))]
            case Operation():
                # `attrs` are the user's own notes, which may be any objects and change no code.
                kept = _attributes(item, but=("attrs", "serial", "_read"))
                return "Operation", [type(item).__name__, kept]
            case Tensor():
                return "Tensor", [item.buffer]
            case Value():
                return "Value", [item.raw, item.weak]
        return table.describe(item)

    def text(self, root: object) -> bytes:
        whole = self.add(root)
        while self._operations:
            self.add(self._operations.pop())
        return json.dumps([whole, self.entries], separators=(",", ":")).encode()


class _Hasher(_Writer):
    def encode_array(self, array: np.ndarray) -> object:
        content = np.ascontiguousarray(array).reshape(-1).view("uint8")
        return [hashlib.sha256(content.data).hexdigest(), array.dtype.name, array.shape]


def _attributes(item: object, but: Sequence[str]) -> dict[str, object]:
    return {name: value for name, value in sorted(vars(item).items()) if name not in but}


def fingerprint(*things: object) -> str | None:
    """A hash of tensors, sizes, the states of schedules and plain data, and of all behind them.

    It covers names, requirements and constants, and is the same in every process that runs this
    release. It is None if something among them is an arbitrary Python object.
    """
    try:
        return hashlib.sha256(_Hasher().text(things)).hexdigest()
    except table.IndescribableError:
        return None


def pack(root: object) -> bytes:
    """Buffers and variables, in any tuples, with their computations. Only this release reads it."""
    return _Writer().text(root)


def unpack(text: bytes) -> Any:
    """What `pack` was given, with new variables, buffers and operations."""
    whole, entries = json.loads(text)
    return table.Reader(entries, _make).decode(whole)


def _make(kind: str, fields: list[Any]) -> object:
    if kind == "Output":
        buffer = object.__new__(Output)
        vars(buffer).update(fields[0])
        return buffer
    if kind == "Operation":
        name, attributes = fields
        classes: list[type[Operation]] = [Operation, *Operation.__subclasses__()]
        cls = next(c for c in classes if c.__name__ == name)
        op = object.__new__(cls)
        Operation.__init__(op, attributes["name"], attributes["buffers"])
        vars(op).update(attributes)
        return op
    make = ir.new_var if kind == "Var" else getattr(ir, kind, None) or getattr(definition, kind)
    return make(*fields)


def computation_key(outputs: Sequence[Tensor]) -> str:
    """A hash of formulas, shapes and dtypes that tuning logs store, so that it may never change.

    Names play no part. Nor do fields at their defaults, so that a node can gain one without voiding
    every log.
    """
    numbers: dict[object, int] = {}

    def plain(field: object) -> object:
        if isinstance(field, ir.Node | ir.Buffer):
            return [numbers.setdefault(field, len(numbers))]
        return tuple(map(plain, field)) if isinstance(field, tuple) else field

    ops = producers_first(tensor.op for tensor in outputs)
    rows = [plain(tuple((b, b.shape, b.dtype) for b in op.buffers)) for op in ops]
    sizes = [size for op in ops for buffer in op.buffers for size in buffer.shape]
    for node in ir.walk(*sizes, *(op.definition for op in ops if op.definition)):
        names: Sequence[str] = node.__match_args__
        values = {name: getattr(node, name) for name in names if name not in ("name", "serial")}
        kept = (x for name, x in values.items() if x != vars(type(node)).get(name, ...))
        rows.append(plain((type(node).__name__, node, *kept)))
    rows.append(plain(tuple(tensor.buffer for tensor in outputs)))
    return hashlib.sha256(ascii(rows).encode()).hexdigest()[:32]
