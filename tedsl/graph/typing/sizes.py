"""Learning size variables from the shapes of arrays, by the same rules as a kernel's call."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from tedsl import ir
from tedsl.arith import simplify
from tedsl.errors import ShapeError
from tedsl.graph.ir.expr import Expr, Function, Var, is_op_call
from tedsl.graph.ir.traverse import rewrite
from tedsl.graph.ir.types import TensorType, Type, map_sizes, size_variables
from tedsl.lang import Value
from tedsl.lowering.arguments import bindings_of

Sizes = Mapping[ir.Var, int]


class Given(NamedTuple):
    """An array of this shape, for a value of this type, which errors call `name`."""

    name: str
    type: TensorType
    shape: tuple[int, ...]


@lru_cache(maxsize=256)
def bindings_for(sizes: tuple[ir.Expr, ...], known: frozenset[ir.Var]) -> tuple[ir.Binding, ...]:
    """How to learn the other variables of some sizes. Each `axis` is a position in `sizes`."""
    # A quotient leaves its variable in doubt, and a guess could fail a later check.
    exact = [
        ir.ZERO if any(x.op == "floordiv" for x in ir.find(ir.Binary, s)) else s for s in sizes
    ]
    return bindings_of([ir.Buffer("sizes", tuple(exact), "bool")], known)


def solved(binding: ir.Binding, extent: int, known: Sizes) -> int:
    """The variable of a binding, given the value of its size."""
    if binding.buffer.shape[binding.axis] is binding.var:
        return extent
    return max(_value(binding.value(ir.Const(extent)), known) or 0, 0)


def _value(size: ir.Expr, known: Sizes) -> int | None:
    if isinstance(size, ir.Var):
        return known.get(size)
    value = simplify(ir.substitute(size, {var: ir.Const(n) for var, n in known.items()}))
    return value.value if isinstance(value, ir.Const) else None


def bind_sizes(arrays: Iterable[Given], known: Sizes) -> dict[ir.Var, int]:
    """The sizes that are `known` or that the arrays tell, once it is sure that every array fits."""
    arrays, sizes = list(arrays), dict(known)
    extents: dict[ir.Expr, int] = {}
    for _, type, shape in arrays:
        for size, extent in zip(type.shape, shape, strict=False):
            if isinstance(size, Value):
                extents.setdefault(size.raw, extent)
    values = list(extents.values())
    for binding in bindings_for(tuple(extents), frozenset(known)):
        sizes[binding.var] = solved(binding, values[binding.axis], sizes)
    for name, type, shape in arrays:
        wanted = [_value(s.raw, sizes) if isinstance(s, Value) else s for s in type.shape]
        pairs = zip(wanted, shape, strict=False)
        if len(wanted) != len(shape) or any(isinstance(a, int) and a != b for a, b in pairs):
            told = (f" with {v.name} = {sizes[v]}" for v in size_variables(type) if v in sizes)
            raise ShapeError(f"{name} must have shape {type.shape}{''.join(told)}, but got {shape}")
    return sizes


def _fixed(item: object, sizes: Mapping[ir.Var, ir.Expr]) -> Any:
    """A type or an attribute, with numbers in the place of some sizes."""
    if isinstance(item, Type):
        return map_sizes(item, lambda size: _fixed(size, sizes))
    if isinstance(item, tuple):
        return tuple(_fixed(part, sizes) for part in item)
    return Value(ir.substitute(item.raw, sizes), item.weak) if isinstance(item, Value) else item


def with_sizes(function: Function, sizes: Mapping[ir.Var, ir.Expr]) -> Function:
    """The function with other sizes for some variables, in its types and attributes."""

    def rule(node: Expr) -> Expr | None:
        if isinstance(node, Var):
            return Var(node.name, _fixed(node.type_annotation, sizes))
        if isinstance(node, Function):
            result = _fixed(node.ret_type, sizes)
            return Function(node.params, node.body, result, node.type_params, node.attrs)
        if is_op_call(node):
            return node.with_attrs(**{name: _fixed(v, sizes) for name, v in node.attrs.items()})
        return None

    return rewrite(function, rule)
