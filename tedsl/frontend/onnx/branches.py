"""Values that a condition chooses.

A graph value has one rank. Where the branches of an If differ in rank, both are carried on as an
`Either`, and each later node is converted once for each side, until the ranks agree again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tedsl import graph
from tedsl.errors import ShapeError
from tedsl.frontend.onnx.lists import as_type, content, joined, retyped, type_from
from tedsl.frontend.onnx.values import dtype_of, is_tensor, rank_of, shape_of
from tedsl.graph.errors import GraphError
from tedsl.graph.ir.expr import Expr, Function, Var
from tedsl.graph.ir.types import ANY
from tedsl.graph.prelude.lists import Prelude
from tedsl.graph.typing.infer import type_of


@dataclass(frozen=True, eq=False)
class Either:
    """`sides[0]` if the condition holds, and else `sides[1]`. The other one is a stand-in."""

    condition: Expr
    sides: tuple[Expr, Expr]


def settled(p: Prelude, value: Any) -> Any:
    """The value with one type, which is refused if it has two ranks."""
    if not isinstance(value, Either):
        return value
    both = joined(*map(type_of, value.sides))
    return graph.If(value.condition, *(as_type(p, side, both) for side in value.sides))


def _stand_in(like: Expr) -> Expr:
    sizes = [0 if size is ANY else size for size in shape_of(like)]
    return retyped(graph.zeros(sizes, dtype_of(like)), type_of(like))


def _differ_in_rank(a: Any, b: Any, may_be_shapes: bool) -> bool:
    if not (is_tensor(a) and is_tensor(b) and dtype_of(a) == dtype_of(b)):
        return False
    sizes = [*shape_of(a), *shape_of(b)]
    are_shapes = may_be_shapes and dtype_of(a) == "int64" and list(map(type, sizes)) == [int, int]
    return rank_of(a) != rank_of(b) or (are_shapes and sizes[0] != sizes[1])


def chosen(
    p: Prelude, condition: Expr, ones: Sequence[Any], others: Sequence[Any], shapes: bool = False
) -> list[Any]:
    """`ones` if the condition holds, and else `others`. With `shapes`, a shape keeps its length."""
    if len(ones) != len(others):
        raise GraphError(f"one branch has {len(ones)} outputs, and the other {len(others)}")
    fields: list[tuple[Expr, Expr]] = []
    places: list[slice] = []
    for pair in zip(ones, others, strict=True):
        (a, b), start = (settled(p, value) for value in pair), len(fields)
        if _differ_in_rank(a, b, shapes):
            fields += [(a, _stand_in(a)), (_stand_in(b), b)]
        else:
            both = joined(type_from(p, a), type_from(p, b))
            fields.append((as_type(p, a, both), as_type(p, b, both)))
        places.append(slice(start, len(fields)))
    results = list(graph.If(condition, *map(graph.Tuple, zip(*fields, strict=True))))
    groups = [results[place] for place in places]
    return [Either(condition, (each[0], each[1])) if each[1:] else each[0] for each in groups]


def on_each_side(
    p: Prelude, inputs: Sequence[Any], convert: Callable[[list[Any]], Sequence[Any]]
) -> list[Any]:
    """The results of a node of which some input is an `Either`."""
    condition = next(x.condition for x in inputs if isinstance(x, Either))

    def side(n: int) -> Sequence[Any]:
        is_split = [isinstance(x, Either) and x.condition is condition for x in inputs]
        return convert(
            [x.sides[n] if split else x for x, split in zip(inputs, is_split, strict=True)]
        )

    # A node may take only one of the ranks. The other is an error only if it comes to pass.
    try:
        ones = side(0)
    except ShapeError as error:
        return _only_if(p, graph.logical_not(condition), side(1), str(error))
    try:
        others = side(1)
    except ShapeError as error:
        return _only_if(p, condition, ones, str(error))
    return chosen(p, condition, ones, others, shapes=True)


def _only_if(p: Prelude, condition: Expr, values: Sequence[Any], problem: str) -> list[Expr]:
    some = p.Some(graph.Tuple(settled(p, value) for value in values))
    option = Var("option", type_of(some))
    unwrap = Function([option], content(p, option), attrs={"fails": problem})
    return list(unwrap(graph.If(condition, some, retyped(p.Nothing(), type_of(some)))))
