"""What passes share: applying one to a module, and asking what a call does."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from typing import Any, cast

from tedsl.errors import DTypeError
from tedsl.graph.attrs import attr_key
from tedsl.graph.compiler.access import Pattern, Use, formula_of, pattern_of
from tedsl.graph.compiler.nested import leaves, map_leaves, unpacked
from tedsl.graph.expr import (
    Call,
    Constant,
    Expr,
    Function,
    Literal,
    Tuple,
    TupleGetItem,
    is_op_call,
)
from tedsl.graph.infer import infer_type, type_of
from tedsl.graph.module import Module
from tedsl.graph.op import apply_op
from tedsl.graph.traverse import post_order
from tedsl.graph.types import ANY, TensorType, size_variables
from tedsl.lang import Tensor, placeholder, var

GROUP = {"Primitive": 1}
"""The attributes of a function that is one fused group."""
_MOST_REMEMBERED = 4096
_patterns: dict[Any, Pattern] = {}


def graph_pass(change: Callable[..., Any]) -> Callable[..., Any]:
    """Make a change to a typed function into a pass, which also takes a module or a bare value."""

    @wraps(change)
    def run(program: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(program, Module | Expr):
            raise DTypeError(
                f"{change.__name__} takes a module or a function, but got {type(program).__name__}"
            )
        typed = infer_type(cast(Any, program))
        if isinstance(typed, Module):
            return typed.map_functions(lambda function: change(function, *args, **kwargs))
        return change(typed, *args, **kwargs)

    return run


def is_group_call(node: Expr) -> bool:
    return isinstance(node, Call) and isinstance(node.op, Function) and "Primitive" in node.op.attrs


def projected(node: Expr) -> Expr | None:
    """The field itself, if a node takes it from a tuple that is made on the spot."""
    if isinstance(node, TupleGetItem) and isinstance(node.tuple_value, Tuple):
        return node.tuple_value.fields[node.index]
    return None


def tensor_type(node: Expr) -> TensorType:
    """The type of a node that is known to be a tensor."""
    found = type_of(node)
    assert isinstance(found, TensorType)
    return found


def operands_of(call: Call) -> list[Expr]:
    """The arguments of a call, with those of a list among them spliced in."""
    return leaves(_spliced(call.args))


def _spliced(args: Iterable[Expr]) -> tuple[Any, ...]:
    return tuple(_spliced(arg.fields) if isinstance(arg, Tuple) else arg for arg in args)


def with_operands(call: Call, change: Callable[[Expr], Expr]) -> Expr:
    """The call, with `change` applied to each of `operands_of(call)` that is not a literal."""

    def changed(arg: Expr) -> Expr:
        if isinstance(arg, Tuple):
            return Tuple(map(changed, arg.fields))
        return arg if isinstance(arg, Literal) else change(arg)

    return call.with_children([changed(arg) for arg in call.args])


def _traced(call: Call) -> tuple[list[list[Tensor]], list[Tensor]]:
    """The placeholders of each operand, and the tensors that the operator makes of them."""
    inputs: list[list[Tensor]] = []

    def tensor(type: TensorType) -> Tensor:
        return placeholder([var() if size is ANY else size for size in type.shape], type.dtype)

    def stand_in(operand: Expr) -> Any:
        value = map_leaves(tensor, unpacked(type_of(operand)))
        inputs.append(leaves(value))
        return value

    return inputs, leaves(apply_op(call, map_leaves(stand_in, _spliced(call.args))))


def pattern(call: Call) -> Pattern:
    """How a call reads each of `operands_of(call)`."""

    def described(operand: Expr) -> Any:
        return attr_key(operand.number) if isinstance(operand, Literal) else type_of(operand)

    key = call.op, attr_key(call.attrs), map_leaves(described, _spliced(call.args))
    if (found := _patterns.get(key)) is None:
        inputs, outputs = _traced(call)
        found = pattern_of(leaves(inputs), outputs)
        uses = iter(found.uses)
        by_operand = [max([next(uses) for _ in tensors], default=Use.SHAPE) for tensors in inputs]
        if len(_patterns) >= _MOST_REMEMBERED:
            _patterns.clear()
        found = _patterns[key] = replace(found, uses=tuple(by_operand))
    return found


def formula(call: Call) -> Any:
    """The arithmetic of a call that is element-wise, with broadcasting. None for any other."""
    if not all(isinstance(type_of(value), TensorType) for value in (call, *call.args)):
        return None
    inputs, (output,) = _traced(call)
    return formula_of(leaves(inputs), output)


class Constants:
    """Tells which values can be worked out before the graph runs."""

    def __init__(self) -> None:
        self._known: dict[Expr, bool] = {}

    def __contains__(self, value: Expr) -> bool:
        known = self._known
        for node in post_order(value, enter=lambda node: node not in known):
            computed = is_op_call(node) or isinstance(node, Tuple | TupleGetItem)
            known[node] = isinstance(node, Constant) or (
                computed and all(known[child] for child in node.children) and _is_fixed(node)
            )
        return known[value]


def _is_fixed(node: Expr) -> bool:
    """Whether no attribute has a symbolic size in it."""
    return not isinstance(node, Call) or not size_variables(*node.attrs.values())
