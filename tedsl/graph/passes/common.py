"""What passes share: applying one to a module, and asking what a call does."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import wraps
from typing import Any, cast
from weakref import WeakKeyDictionary

from tedsl.errors import DTypeError
from tedsl.graph.backend.access import Pattern, Use, formula_of, pattern_of
from tedsl.graph.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    Literal,
    Tuple,
    TupleGetItem,
    is_op_call,
)
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.nested import leaves
from tedsl.graph.ir.traverse import post_order
from tedsl.graph.ir.types import TensorType, size_variables
from tedsl.graph.ops.relation import Trace, trace_of
from tedsl.graph.typing.infer import infer_type, type_of
from tedsl.lang import Tensor

GROUP = {"Primitive": 1}
"""The attributes of a function that is one fused group."""
_patterns: WeakKeyDictionary[Trace, Pattern] = WeakKeyDictionary()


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


def _trace(call: Call) -> Trace:
    return trace_of(call, [type_of(arg) for arg in call.args])


def _placeholders(args: Iterable[Expr], given: Iterable[Any]) -> Iterator[list[Tensor]]:
    """The tensors that stand for each operand: none for a literal, and several for a tuple."""
    for arg, value in zip(args, given, strict=True):
        if isinstance(arg, Tuple):
            yield from _placeholders(arg.fields, value)
        else:
            yield [] if isinstance(arg, Literal) else leaves(value)


def pattern(call: Call) -> Pattern:
    """How a call reads each of `operands_of(call)`."""
    trace = _trace(call)
    inputs = list(_placeholders(call.args, trace.operands))
    if trace not in _patterns:
        _patterns[trace] = pattern_of(leaves(inputs), leaves(trace.result))
    uses = iter(_patterns[trace].uses)
    by_operand = [max([next(uses) for _ in tensors], default=Use.SHAPE) for tensors in inputs]
    return replace(_patterns[trace], uses=tuple(by_operand))


def formula(call: Call) -> Any:
    """The arithmetic of a call that is element-wise, with broadcasting. None for any other."""
    if not all(isinstance(type_of(value), TensorType) for value in (call, *call.args)):
        return None
    trace = _trace(call)
    return formula_of(leaves(list(_placeholders(call.args, trace.operands))), trace.result)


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
