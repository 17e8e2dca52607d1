"""What passes share: applying one to a module, and asking what a call does."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeGuard, cast
from weakref import WeakKeyDictionary

import numpy as np

from tedsl import ir
from tedsl.analysis import TYPICAL_SIZE, typical
from tedsl.errors import DTypeError
from tedsl.graph.backend.access import Indexing, Kind, OpPattern, pattern_of
from tedsl.graph.backend.formulas import formula_of
from tedsl.graph.ir.expr import (
    Call,
    Expr,
    Function,
    Literal,
    Tuple,
    TupleGetItem,
    is_op_call,
)
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.types import ANY, TensorType, tensor_types
from tedsl.graph.ops.relation import TracedCall, trace_of
from tedsl.graph.typing.infer import infer_type, tensor_type, type_of
from tedsl.ir import dtypes
from tedsl.lang import Tensor
from tedsl.lang.nested import leaves
from tedsl.lang.sizes import as_size

P = ParamSpec("P")
_patterns: WeakKeyDictionary[TracedCall, OpPattern] = WeakKeyDictionary()


class GraphPass(Generic[P]):
    """A change to a typed function, made into a pass that also takes a module or a bare value."""

    def __init__(self, on_typed: Callable[Concatenate[Expr, P], Expr]) -> None:
        self.on_typed = on_typed
        """The change itself, for a caller that has inferred the types already."""
        self.__name__ = on_typed.__name__
        update_wrapper(self, on_typed)

    def __call__(self, program: object, *args: P.args, **kwargs: P.kwargs) -> Any:
        if not isinstance(program, Module | Expr):
            raise DTypeError(
                f"{self.__name__} takes a module or a function, but got {type(program).__name__}"
            )
        if isinstance(program, Expr):
            return self.on_typed(infer_type(program), *args, **kwargs)
        return infer_type(program).map_functions(
            lambda function: cast(Function, self.on_typed(function, *args, **kwargs))
        )

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        return self  # With this, help() shows a pass as a function, with its signature.

    def __reduce__(self) -> str:
        return self.__name__


def projected(node: Expr) -> Expr | None:
    """The field itself, if a node takes it from a tuple that is made on the spot."""
    if isinstance(node, TupleGetItem) and isinstance(node.tuple_value, Tuple):
        return node.tuple_value.fields[node.index]
    return None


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


def traced(call: Call) -> TracedCall:
    """What a call computes, from placeholders."""
    return trace_of(call, [type_of(arg) for arg in call.args])


def _placeholders(args: Iterable[Expr], given: Iterable[Any]) -> Iterator[list[Tensor]]:
    """The tensors that stand for each operand: none for a literal, and several for a tuple."""
    for arg, value in zip(args, given, strict=True):
        if isinstance(arg, Tuple):
            yield from _placeholders(arg.fields, value)
        else:
            yield [] if isinstance(arg, Literal) else leaves(value)


def pattern(call: Call) -> OpPattern:
    """How a call reads each of `operands_of(call)`."""
    trace = traced(call)
    inputs = list(_placeholders(call.args, trace.operands))
    if trace not in _patterns:
        _patterns[trace] = pattern_of(leaves(inputs), leaves(trace.result))
    uses = iter(_patterns[trace].uses)
    by_operand = [max([next(uses) for _ in tensors], default=Indexing.SHAPE) for tensors in inputs]
    return replace(_patterns[trace], uses=tuple(by_operand))


def formula(call: Call) -> ir.Expr | None:
    """The arithmetic of a call that is element-wise, with broadcasting. None for any other."""
    if not all(isinstance(type_of(value), TensorType) for value in (call, *call.args)):
        return None
    trace = traced(call)
    return formula_of(leaves(list(_placeholders(call.args, trace.operands))), trace.result)


def only_moves(node: Expr) -> TypeGuard[Call]:
    """Whether each element of a call's result is one of its only operand, a tensor."""
    if not is_op_call(node) or len(node.args) != 1:
        return False
    of_tensors = all(isinstance(type_of(x), TensorType) for x in (node, *node.args))
    return of_tensors and pattern(node).kind is Kind.MOVE and not pattern(node).pads


def typical_elements(value: Expr) -> int:
    """How many elements a value's tensors have, with a guess for each size that is not static."""
    return sum(
        math.prod(TYPICAL_SIZE if size is ANY else typical(as_size(size)) for size in type.shape)
        for type in tensor_types(type_of(value))
    )


def widens(node: Expr) -> TypeGuard[Call]:
    """Whether a node is a cast to a larger dtype, which changes no value."""
    if not is_op_call(node, "cast"):
        return False
    source, target = (tensor_type(x).dtype for x in (node.args[0], node))
    return dtypes.itemsize(source) < dtypes.itemsize(target) and np.can_cast(source, target)
