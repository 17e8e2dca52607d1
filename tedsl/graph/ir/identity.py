"""A hash of all that a straight-line function means, which is the same in every process."""

import hashlib
import json
from typing import Any
from weakref import WeakKeyDictionary

from tedsl import ir
from tedsl.graph.ir import expr as nodes
from tedsl.graph.ir.expr import Constant, Expr, Function, is_op_call
from tedsl.graph.ir.traverse import post_order
from tedsl.graph.ir.types import ANY, TensorType, TupleType
from tedsl.ir.serialize import to_json
from tedsl.lang import Value
from tedsl.runtime.archive import checksum

hashes: WeakKeyDictionary[Constant, str] = WeakKeyDictionary()
"""The hash of each constant that has been met, since weights take long to hash."""


class _OpaqueError(Exception):
    """Something has no description that is sure to tell it from all that differs."""


def digest_of(function: Function) -> str | None:
    """None if the function has control flow, or attributes that are arbitrary Python objects.

    Operators are told by their names.
    """
    sizes: dict[ir.Expr, int] = {}

    def plain(value: Any) -> Any:
        if value is None or type(value) in (int, str, bool, float):
            return value
        match value:
            case tuple():
                return list(map(plain, value))
            case Value():
                return {"size": sizes.setdefault(value.raw, len(sizes)), "weak": value.weak}
            case TensorType(shape, dtype):
                return {dtype: ["?" if size is ANY else plain(size) for size in shape]}
            case TupleType(fields):
                return {"tuple": plain(fields)}
        raise _OpaqueError

    rows: list[Any] = []
    # A constant is told by its value, since it makes no difference whether equal ones are one node.
    labels: dict[Expr, Any] = {}
    try:
        for node in post_order(function):
            row = type(node).__name__, plain(_own_fields(node)), [labels[c] for c in node.children]
            if isinstance(node, Constant):
                labels[node] = row, node
            else:
                labels[node] = len(rows)
                rows.append(row)
    except _OpaqueError:
        return None
    digest = hashlib.sha256(json.dumps(rows, default=_content).encode())
    digest.update(to_json(ir.Failure("", tuple(sizes))))  # Any node that holds a list would do.
    return digest.hexdigest()


def _own_fields(node: Any) -> Any:
    match node:
        case nodes.Var(name, annotation):
            return name, annotation
        case Constant():
            return node.cached_type, getattr(node, "number", None)
        case nodes.Call() if is_op_call(node):
            return node.op.name, tuple(node.attrs.items())
        case nodes.TupleGetItem(_, index):
            return index
        case Function():
            return node.ret_type, node.type_params, tuple(node.attrs.items())
        case nodes.Call() | nodes.Tuple() | nodes.Let():
            return None
    raise _OpaqueError


def _content(constant: Constant) -> str:
    if constant not in hashes:
        hashes[constant] = checksum([constant.data.reshape(-1).view("uint8")]).hex()
    return hashes[constant]
