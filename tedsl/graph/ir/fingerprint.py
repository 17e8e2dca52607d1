"""What a graph means, as flat data that can be compared and hashed.

Structural equality, the keys of the cache and the search for groups or regions that are alike all
go by this one description. What is bound is numbered in order of appearance, so names play no part.
"""

import hashlib
import json
from collections.abc import Hashable, Iterable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tedsl import ir
from tedsl.arith import simplify
from tedsl.graph.ir import expr as nodes
from tedsl.graph.ir.attrs import attr_key
from tedsl.graph.ir.data_types import Constructor, TypeData
from tedsl.graph.ir.expr import Constant, Expr, Function, GlobalVar, Var, is_op_call
from tedsl.graph.ir.patterns import Match, Pattern, PatternConstructor
from tedsl.graph.ir.traverse import bound_by, post_order
from tedsl.graph.ir.types import ANY, FuncType, TensorType, Type, TypeVar
from tedsl.ir.serialize import to_json
from tedsl.lang import Value
from tedsl.runtime.archive import checksum

hashes: WeakKeyDictionary[Constant, str] = WeakKeyDictionary()
"""The hash of each constant that has been met, since weights take long to hash."""


class Fingerprinter:
    """Describes the parts of one thing, whose sizes and type variables it numbers together."""

    def __init__(self) -> None:
        self.sizes: dict[ir.Var, ir.Expr] = {}
        """The nameless variable that stands for each size, in order of appearance."""
        self.operators: list[Hashable] = []
        """A description tells operators by name, which two of a user's may share."""
        self.notes: list[str | bool] = []
        """What a description leaves out but compiled code may show: names, and weak sizes."""
        self._type_vars: dict[TypeVar, int] = {}

    def expr(self, root: Expr, given: Iterable[Var] = ()) -> Hashable:
        """A row for each node. The `given` variables are told by position alone."""
        order = list(post_order(root))
        bound = {variable for node in order for variable in bound_by(node)}
        labels: dict[Expr, Hashable] = {variable: -1 - n for n, variable in enumerate(given)}
        rows: list[Hashable] = []
        for node in order:
            if isinstance(node, Var) and node not in bound:
                labels.setdefault(node, node)
                continue
            row = type(node).__name__, self._own(node), *(labels[c] for c in node.children)
            # It makes no difference whether equal constants are one node.
            if isinstance(node, Constant | GlobalVar | Constructor):
                labels[node] = row
            else:
                labels[node] = len(rows)
                rows.append(row)
        return *rows, labels[root]

    def _own(self, node: Expr) -> Hashable:
        match node:
            case nodes.Literal():
                return self.attr(node.number)
            case Constant():
                return self.type(node.cached_type), _Contents(node)
            case GlobalVar(name):
                return name
            case Constructor(name):
                return node.belong_to.name, name
            case Var(name, annotation):
                self.notes.append(name)
                return self.type(annotation)
            case nodes.TupleGetItem(_, index):
                return index
            case nodes.Call(op, _, attrs) if is_op_call(node):
                self.operators.append(op)
                return op.name, self._attrs(attrs)
            case Function():
                return *map(self.type, (*node.type_params, node.ret_type)), self._attrs(node.attrs)
            case Match(_, clauses, complete):
                return complete, *(tuple(map(_pattern, c.pattern.walk())) for c in clauses)
        return None

    def data(self, data: TypeData) -> Hashable:
        header = tuple(map(self.type, data.type_vars))
        return header, *((c.name, *map(self.type, c.inputs)) for c in data.constructors)

    def type(self, item: Type | None) -> Hashable:
        if item is None:
            return None
        if isinstance(item, TypeVar):
            return self._type_vars.setdefault(item, len(self._type_vars))
        if isinstance(item, TensorType):
            return item.dtype, *("?" if size is ANY else self.attr(size) for size in item.shape)
        is_function = isinstance(item, FuncType)
        head = tuple(map(self.type, item.type_params)) if is_function else item.head()  # type: ignore[attr-defined]
        return type(item).__name__, head, *map(self.type, item.parts)

    def _attrs(self, attrs: Mapping[str, Any]) -> Hashable:
        return tuple((name, self.attr(attrs[name])) for name in sorted(attrs))

    def attr(self, value: object) -> Hashable:
        if isinstance(value, tuple):
            return tuple(map(self.attr, value))
        if isinstance(value, Value):
            self.notes.append(value.weak)
            return self.size(value.raw)
        return attr_key(value)

    def size(self, size: ir.Expr) -> ir.Expr:
        if not size.variables:
            return size
        # The order of terms follows the age of the variables, so they are renamed first.
        for var in sorted(size.variables - self.sizes.keys(), key=lambda v: (v.name, v.serial)):
            self.sizes[var] = var.replace(name="", serial=-1 - len(self.sizes))
            self.notes.append(var.name)
        return simplify(ir.substitute(size, self.sizes))


def _pattern(pattern: Pattern) -> Hashable:
    name = pattern.constructor.name if isinstance(pattern, PatternConstructor) else None
    return type(pattern).__name__, name, len(pattern.patterns)


class _Contents:
    """The bytes of a constant, which are read only if all else is equal."""

    def __init__(self, constant: Constant) -> None:
        self.constant, self.bytes = constant, constant.data.reshape(-1).view(np.uint8)

    def __hash__(self) -> int:
        return self.bytes.size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Contents) and np.array_equal(self.bytes, other.bytes)

    def digest(self) -> str:
        if self.constant not in hashes:
            hashes[self.constant] = checksum([self.bytes]).hex()
        return hashes[self.constant]


def digest_of(function: Function) -> str | None:
    """A hash of a straight-line function, names included, that is the same in every process.

    None if the function has control flow, or attributes that are arbitrary Python objects.
    """
    if any(isinstance(x, nodes.If | Match | GlobalVar | Constructor) for x in post_order(function)):
        return None
    described = Fingerprinter()
    rows = described.expr(function)
    formulas = {var: n for n, var in enumerate(described.sizes.values())}

    def plain(item: object) -> object:
        if isinstance(item, ir.Expr):
            return {"size": formulas.setdefault(item, len(formulas))}
        if isinstance(item, _Contents):
            return item.digest()
        if item is float or item is bool:
            return {"type": repr(item)}
        raise TypeError(f"nothing is sure to tell {type(item).__name__}s apart")

    try:
        text = json.dumps([rows, described.notes], default=plain)
    except TypeError:
        return None
    sizes = to_json(ir.Failure("", tuple(formulas)))  # Any node that holds a list would do.
    return hashlib.sha256(text.encode() + sizes).hexdigest()
