"""Structural equality of graphs and modules."""

from typing import Any

import numpy as np

from tedsl import ir
from tedsl.arith import simplify
from tedsl.graph.ir.attrs import attr_key
from tedsl.graph.ir.data_types import Constructor, TypeData
from tedsl.graph.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    Literal,
    TupleGetItem,
    Var,
    as_expr,
)
from tedsl.graph.ir.module import Module, data_types
from tedsl.graph.ir.patterns import Match, Pattern, PatternConstructor
from tedsl.graph.ir.traverse import bound_by, post_order
from tedsl.graph.ir.types import FuncType, TensorType, Type, TypeVar
from tedsl.lang import Value


def structural_equal(a: Expr | Module, b: Expr | Module) -> bool:
    """Whether two values or modules are the same, up to the names of what they bind.

    They must share nodes alike, but for constants, which count by value. Free variables must be
    the same objects. Global functions and data types are told by name.
    """
    return _outline(a) == _outline(b)


def _outline(item: Expr | Module) -> Any:
    if not isinstance(item, Module):
        return _Outline().expr(as_expr(item))
    types = {name: _Outline().data(data) for name, data in data_types(item).items()}
    return types, {name: _Outline().expr(f) for name, f in item.functions.items()}


class _Bytes:
    def __init__(self, data: np.ndarray) -> None:
        self.data = data.reshape(-1).view(np.uint8)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bytes) and np.array_equal(self.data, other.data)


class _Outline:
    """A flat description in which what is bound is numbered in order of appearance."""

    def __init__(self) -> None:
        self.numbers: dict[Any, int] = {}

    def number(self, item: Any) -> int:
        return self.numbers.setdefault(item, len(self.numbers))

    def data(self, data: TypeData) -> Any:
        header = [self.type(parameter) for parameter in data.type_vars]
        return header, [(c.name, [self.type(t) for t in c.inputs]) for c in data.constructors]

    def expr(self, root: Expr) -> list[Any]:
        nodes = list(post_order(root))
        bound = {variable for node in nodes for variable in bound_by(node)}
        labels: dict[Expr, Any] = {}
        lines: list[Any] = []
        for node in nodes:
            if isinstance(node, Var) and node not in bound:
                labels[node] = node
            elif isinstance(node, Constant | GlobalVar | Constructor):
                labels[node] = (type(node), self.details(node))
            else:
                labels[node] = len(lines)
                lines.append((type(node), self.details(node), [labels[c] for c in node.children]))
        return [*lines, labels[root]]

    def details(self, node: Expr) -> Any:
        match node:
            case Literal():
                return attr_key(node.number)
            case Constant(data):
                return data.shape, data.dtype, _Bytes(data)
            case GlobalVar(name):
                return name
            case Constructor(name):
                return node.belong_to.name, name
            case Var(_, annotation):
                return self.type(annotation)
            case TupleGetItem(_, index):
                return index
            case Call(op, _, attrs) if not isinstance(op, Expr):
                return op.name, {name: self.attr(value) for name, value in attrs.items()}
            case Function():
                types = [self.type(t) for t in (*node.type_params, node.ret_type)]
                return types, {name: self.attr(value) for name, value in node.attrs.items()}
            case Match(_, clauses, complete):
                return complete, [[_pattern(p) for p in c.pattern.walk()] for c in clauses]
        return None

    def attr(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self.attr, value))
        if not isinstance(value, Value):
            return attr_key(value)
        # The order of terms follows the age of the variables, so they are renamed first.
        order = sorted(value.raw.variables, key=lambda v: (v.name, v.serial))
        names = {v: v.replace(name="", serial=-1 - self.number(v)) for v in order}
        return simplify(ir.substitute(value.raw, names))

    def type(self, item: Type | None) -> Any:
        if item is None:
            return None
        if isinstance(item, TypeVar):
            return TypeVar, self.number(item)
        if isinstance(item, TensorType):
            return self.attr(item.shape), item.dtype
        head = list(map(self.type, item.type_params)) if isinstance(item, FuncType) else item.head()
        return type(item), head, [self.type(part) for part in item.parts]


def _pattern(pattern: Pattern) -> Any:
    name = pattern.constructor.name if isinstance(pattern, PatternConstructor) else None
    return type(pattern), name, len(pattern.patterns)
