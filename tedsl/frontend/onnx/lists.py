"""Lists, options and loops: what control flow and sequences are made of.

A sequence is a Python tuple for as long as its length is known at import, and so costs nothing.
Otherwise it is a `List` of the prelude, and an optional value is an `Option`.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tedsl import graph
from tedsl.errors import DTypeError
from tedsl.frontend.onnx.values import scalar
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.expr import Expr, Function, Let, Var
from tedsl.graph.ir.types import ANY, TensorType, TupleType, Type, TypeCall, map_sizes, same_size
from tedsl.graph.prelude.lists import Prelude
from tedsl.graph.typing.infer import type_of

Step = Callable[[Expr, Expr, list[Any]], tuple[Expr, list[Any], list[Expr]]]
"""From the count, the condition and the carried values: the next of the last two, and results."""


def is_a(found: Type | None, name: str) -> bool:
    return isinstance(found, TypeCall) and found.func.name == name


def type_from(p: Prelude, value: Any) -> Type | None:
    """The type of a value or sequence. An empty sequence has None, which fits any."""
    if not isinstance(value, tuple):
        return type_of(value)
    return p.List(loose(reduce(joined, map(type_of, value)))) if value else None


def loose(found: Any) -> Any:
    """The type without symbolic sizes, which an empty list could not tell."""
    return map_sizes(found, lambda _: ANY)


def joined(a: Any, b: Any) -> Any:
    """The most exact type that covers both."""
    if a is None or b is None or a == b:
        return b if a is None else a
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        if a.dtype != b.dtype:
            raise DTypeError(f"a value cannot hold both {a.dtype} and {b.dtype}")
        if a.ndim != b.ndim:
            raise UnsupportedError(
                "a value whose rank changes at run time (if sizes decide, use shapes=)"
            )
        sizes = zip(a.shape, b.shape, strict=True)
        return TensorType([x if same_size(x, y) else ANY for x, y in sizes], a.dtype)
    if is_a(a, "Option") != is_a(b, "Option"):
        optional, plain = (a, b) if is_a(a, "Option") else (b, a)
        return optional.with_parts([joined(optional.args[0], plain)])
    if type(a) is not type(b):
        raise DTypeError(f"a value cannot be both {a} and {b}")
    return a.with_parts([joined(a.args[0], b.args[0])])


def retyped(value: Expr, wanted: Type) -> Expr:
    """The value with sizes forgotten, or with sizes that are checked at run time."""
    name = Var("value", wanted)
    return value if type_of(value) == wanted else Let(name, value, name)


def as_type(p: Prelude, value: Any, wanted: Type | None) -> Expr:
    """A value or sequence as a graph value of a type that covers its own."""
    if wanted is None:
        return p.Nil()
    if is_a(wanted, "Option") and not is_a(type_from(p, value), "Option"):
        return p.Some(as_type(p, value, wanted.parts[0]))
    if isinstance(value, tuple):
        items = [retyped(item, wanted.parts[0]) for item in reversed(value)]
        value = reduce(lambda rest, item: p.Cons(item, rest), items, p.Nil())
    return retyped(value, wanted)


def as_value(p: Prelude, value: Any) -> Expr:
    return as_type(p, value, type_from(p, value))


def content(p: Prelude, optional: Expr) -> Expr:
    """What an optional value holds. If it is empty, that is an error at run time."""
    item = Var("item", type_of(optional).parts[0])
    some = graph.PatternConstructor(p.Some, [graph.PatternVar(item)])
    return graph.Match(optional, [graph.Clause(some, item)], complete=False)


def choose(value: Expr, constructor: Any, if_made_so: Expr, otherwise: Expr) -> Expr:
    """One of two values, by whether a list or an option is this constructor without fields."""
    patterns = graph.PatternConstructor(constructor, []), graph.PatternWildcard()
    return graph.Match(value, list(map(graph.Clause, patterns, (if_made_so, otherwise))))


def merged(p: Prelude, items: Expr, axis: int, new_axis: bool) -> Expr:
    """The tensors of a list stacked or concatenated, as those of a tensor array are."""
    item: Any = type_of(items).parts[0]
    if axis and not new_axis:
        order = [axis, *(n for n in range(item.ndim) if n != axis)]
        x = Var("x", item)
        items = p.map(Function([x], graph.transpose(x, order)), items)
        return graph.transpose(merged(p, items, 0, False), list(map(order.index, range(item.ndim))))
    whole = TensorType((ANY, *item.shape[not new_axis :]), item.dtype)
    xs, x, a, b = Var("xs", type_of(items)), Var("x", item), Var("a", whole), Var("b", whole)
    rows = p.map(Function([x], retyped(graph.expand_dims(x, 0) if new_axis else x, whole)), xs)
    body = p.foldr1(Function([a, b], graph.concatenate([a, b])), rows)
    result = Function([xs], body, whole, attrs={"native": "stack" if new_axis else "join"})(items)
    return (
        graph.transpose(result, [*range(1, axis + 1), 0, *range(axis + 1, whole.ndim)])
        if axis
        else result
    )


def repeated(
    p: Prelude, trips: Any, condition: Any, first: Sequence[Any], step: Step
) -> tuple[list[Expr], list[tuple[Expr, TensorType]]]:
    """A loop: its last carried values and, for each result of a step, a list and the item's type.

    `trips` or `condition` may be None. A carried size that changes is forgotten, and the step is
    then converted again.
    """
    types = [type_from(p, value) for value in first]
    while True:
        count, going = Var("count", TensorType((), "int64")), Var("going", TensorType((), "bool"))
        carried: list[Any] = [() if t is None else Var("carried", t) for t in types]
        goes_on, following, results = step(count, going, carried)
        wider = [joined(t, type_from(p, x)) for t, x in zip(types, following, strict=True)]
        if wider == types:
            break
        types = wider
    if None in types:
        raise UnsupportedError("a loop that carries a sequence which stays empty")
    items: list[Any] = list(map(type_of, results))
    done = [Var("done", p.List(loose(item))) for item in items]
    state, loop = [*carried, *done], Var("loop")
    grown = [
        p.Cons(retyped(x, loose(t)), xs) for x, t, xs in zip(results, items, done, strict=True)
    ]
    tests = [*([] if trips is None else [count < trips]), *([] if condition is None else [going])]
    again = loop(
        count + 1,
        scalar(goes_on),
        *(as_type(p, *x) for x in zip(following, types, strict=True)),
        *grown,
    )
    body = graph.If(reduce(graph.logical_and, tests), again, graph.Tuple(state))
    function = Function([count, going, *state], body, TupleType(map(type_of, state)))
    start = [graph.const(0, "int64"), graph.const(True) if condition is None else condition]
    start += [as_type(p, *pair) for pair in zip(first, types, strict=True)]
    last = Let(loop, function, loop(*start, *(p.Nil() for _ in done)))
    fields = [graph.TupleGetItem(last, n) for n in range(len(state))]
    ends = [
        content(p, field) if is_a(t, "Option") and not is_a(type_from(p, x), "Option") else field
        for field, t, x in zip(fields, types, following, strict=False)
    ]
    return ends, list(zip(map(p.rev, fields[len(types) :]), items, strict=True))
