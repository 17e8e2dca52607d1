"""What passes share: applying one to a module, and asking what a call does."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, Self, cast
from weakref import WeakKeyDictionary

from tedsl.errors import DTypeError
from tedsl.graph.backend.access import Indexing, OpPattern, formula_of, pattern_of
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
from tedsl.graph.ir.traverse import post_order
from tedsl.graph.ir.types import TensorType, size_variables
from tedsl.graph.ops.relation import TracedCall, trace_of
from tedsl.graph.typing.infer import infer_type, type_of
from tedsl.lang import Tensor
from tedsl.lang.nested import leaves

P = ParamSpec("P")
_patterns: WeakKeyDictionary[TracedCall, OpPattern] = WeakKeyDictionary()


class GraphPass(Generic[P]):
    """A change to a typed function, made into a pass that also takes a module or a bare value."""

    def __init__(self, on_typed: Callable[Concatenate[Expr, P], Expr]) -> None:
        self.on_typed = on_typed
        """The change itself, for a caller that has inferred the types already."""
        self.__name__ = on_typed.__name__
        update_wrapper(self, on_typed)

    def __call__(self, program: Any, *args: P.args, **kwargs: P.kwargs) -> Any:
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


def _trace(call: Call) -> TracedCall:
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
    trace = _trace(call)
    inputs = list(_placeholders(call.args, trace.operands))
    if trace not in _patterns:
        _patterns[trace] = pattern_of(leaves(inputs), leaves(trace.result))
    uses = iter(_patterns[trace].uses)
    by_operand = [max([next(uses) for _ in tensors], default=Indexing.SHAPE) for tensors in inputs]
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
