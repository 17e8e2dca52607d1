"""Sequences and optional values."""

from collections.abc import Callable
from typing import Any

from tedsl import graph
from tedsl.errors import BoundsError, ShapeError
from tedsl.frontend.onnx import lists
from tedsl.frontend.onnx.files import declared_sizes, dtype_from
from tedsl.frontend.onnx.values import (
    axis_of,
    cast,
    dynamic,
    rank_of,
    scalar,
    single,
    sizes_of,
)
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.expr import Expr, Function, Let, Var
from tedsl.graph.ir.types import ANY, TensorType, Type
from tedsl.graph.typing.infer import type_of
from topi.shapes import normalize_axis

_MOST_PARTS = 256  # More are cut in a loop, so that the graph stays small.


def _known_position(items: Any, position: Any, room: int) -> int | None:
    """The position, if both it and the sequence are known at import. `room` is 1 to insert."""
    if not isinstance(items, tuple):
        return None
    at = len(items) + room - 1 if position is None else single(position)
    if not isinstance(at, int):
        return None
    if not -len(items) <= at < len(items) + room:
        raise BoundsError(f"position {at} is out of range for a sequence of length {len(items)}")
    return at + len(items) if at < 0 else at


def _as_list(p: Any, items: Any) -> Expr:
    if isinstance(items, tuple) and not items:
        raise UnsupportedError("reading a sequence that is empty at first, so of unknown rank")
    return lists.as_value(p, items)


def _position(p: Any, items: Expr, position: Expr) -> Expr:
    at = cast(graph.clip(scalar(position), -(2**30), 2**30), "int32")
    return graph.where(at < 0, at + p.length(items), at)


def _edited(p: Any, items: Expr, position: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """The list with `change` applied to all that is from a position on."""
    edit, rest, left = (
        Var("edit"),
        Var("rest", type_of(items)),
        Var("left", TensorType((), "int32")),
    )
    later = p.Cons(p.hd(rest), edit(p.tl(rest), left - 1))
    function = Function(
        [rest, left], graph.If(graph.equal(left, 0), change(rest), later), type_of(items)
    )
    return Let(edit, function, edit(items, _position(p, items, position)))


def _at(items: Any, position: Expr, *, scope: Any) -> Expr:
    if items != () and (at := _known_position(items, position, 0)) is not None:
        return items[at]
    items = _as_list(p := scope.prelude, items)
    return p.nth(items, _position(p, items, position))


def _insert(items: Any, x: Expr, position: Any = None, *, scope: Any) -> Any:
    if (at := _known_position(items, position, 1)) is not None:
        return (*items[:at], x, *items[at:])
    p = scope.prelude
    both = lists.joined(lists.type_from(p, items), lists.type_from(p, (x,)))
    items, x = lists.as_type(p, items, both), lists.retyped(x, both.args[0])
    if position is None:
        return p.concat(items, p.Cons(x, p.Nil()))
    return _edited(p, items, position, lambda rest: p.Cons(x, rest))


def _erase(items: Any, position: Any = None, *, scope: Any) -> Any:
    if items != () and (at := _known_position(items, position, 0)) is not None:
        return items[:at] + items[at + 1 :]
    p, position = scope.prelude, graph.const(-1) if position is None else position
    return _edited(p, _as_list(p, items), position, p.tl)


def _length(items: Any, *, scope: Any) -> Expr:
    if isinstance(items, tuple):
        return graph.const(len(items), "int64")
    return cast(scope.prelude.length(items), "int64")


def _concat(items: Any, *, axis: int, new_axis: int, scope: Any) -> Expr:
    if isinstance(items, tuple) and items:
        return (graph.stack if new_axis else graph.concatenate)(items, axis)
    items = _as_list(scope.prelude, items)
    axis = normalize_axis(axis, type_of(items).parts[0].ndim + bool(new_axis))  # type: ignore[attr-defined]
    return lists.merged(scope.prelude, items, axis, bool(new_axis))


def _split(x: Expr, split: Any = None, *, axis: int, keepdims: int, scope: Any) -> Any:
    if split is not None and rank_of(split):
        return tuple(graph.split_with_sizes(x, dynamic(split), axis))
    axis, length = axis_of(x, axis), 1 if split is None else single(split)
    if isinstance(length, int) and length < 1:
        raise ShapeError(f"the parts must have a length above 0, but got {length}")

    def part(n: Any) -> Expr:
        if split is None and not keepdims:
            return graph.take(x, n, axis)
        return graph.strided_slice(x, [n * length], [(n + 1) * length], axes=[axis])

    size = sizes_of(x)[axis]
    count = (
        (length + size - 1) // length if isinstance(length, Expr) else (size + length - 1) // length
    )
    if isinstance(count, int) and count <= _MOST_PARTS:
        return tuple(map(part, range(count)))
    _, [(parts, _)] = lists.repeated(
        scope.prelude, count, None, [], lambda n, going, _: (going, [], [part(n)])
    )
    return parts


def _declared(p: Any, declared: Any) -> Type:
    if declared.HasField("sequence_type"):
        return p.List(_declared(p, declared.sequence_type.elem_type))
    if (sizes := declared_sizes(declared)) is None:
        raise UnsupportedError("an empty Optional of unknown rank")
    shape = [size if isinstance(size, int) else ANY for size in sizes]
    return TensorType(shape, dtype_from(declared.tensor_type.elem_type))


def _optional(x: Any = None, *, scope: Any, type: Any = None) -> Expr:
    p = scope.prelude
    if x is None and type is not None:
        return lists.retyped(p.Nothing(), p.Option(_declared(p, type)))
    return p.Some(_as_list(p, () if x is None else x))


def _has_element(x: Any = None, *, scope: Any) -> Expr:
    if isinstance(x, Expr) and lists.is_a(type_of(x), "Option"):
        return lists.choose(x, scope.prelude.Nothing, graph.const(False), graph.const(True))
    return graph.const(x is not None)


def _get_element(x: Any, *, scope: Any) -> Any:
    is_optional = isinstance(x, Expr) and lists.is_a(type_of(x), "Option")
    return lists.content(scope.prelude, x) if is_optional else x


TABLE: dict[str, Callable[..., Any]] = {
    "ConcatFromSequence": _concat,
    "Optional": _optional,
    "OptionalGetElement": _get_element,
    "OptionalHasElement": _has_element,
    "SequenceAt": _at,
    "SequenceConstruct": lambda *xs: xs,
    "SequenceEmpty": lambda dtype=None: (),
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": _length,
    "SplitToSequence": _split,
}
