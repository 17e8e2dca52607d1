"""The conditions outside of which a reduction's term changes nothing."""

import math
from collections.abc import Callable, Iterator, Mapping

from tedsl.arith import simplify
from tedsl.ir import (
    FALSE,
    TRUE,
    Binary,
    Cast,
    Const,
    Expr,
    Node,
    Reduction,
    Select,
    Unary,
    dtypes,
    walk,
)
from tedsl.ir.traverse import replace_outermost

Doubt = Callable[[Node], bool]
"""Whether a value may be infinite or NaN. Any other is taken to be finite."""


def on_indices(condition: Expr) -> bool:
    return not condition.reads and all(var.kind != "data" for var in condition.variables)


def conditions_in(term: Expr) -> Iterator[Expr]:
    """Those that select, and those that are used as numbers."""
    for node in walk(term, enter=lambda node: not isinstance(node, Reduction)):
        match node:
            case Select(condition) | Cast(condition) if condition.dtype == dtypes.BOOL:
                yield condition


def masks_in(term: Expr, identity: float, doubt: Doubt) -> dict[Expr, Expr]:
    """Each condition whose one value makes the term the identity, with its other value.

    exp((x if k <= i else -inf) - m) * v        ->      {k <= i: True}
    """
    return {
        condition: needed
        for condition in conditions_in(term)
        for needed, other in ((TRUE, FALSE), (FALSE, TRUE))
        if constant(term, {condition: other}, (lambda _: False) if on_indices(condition) else doubt)
        == identity
    }


def required(masks: Mapping[Expr, Expr]) -> list[Expr]:
    return [x if needed is TRUE else simplify(Unary("not", x)) for x, needed in masks.items()]


def constant(term: Expr, given: Mapping[Expr, Expr], doubt: Doubt) -> float | None:
    """The term's value where some nodes have the `given` ones, if that settles it."""
    done: dict[Node, Node] = {}
    term = replace_outermost(term, given)
    for old in walk(term, enter=lambda x: isinstance(x, Expr)):
        new = old.map_children(lambda child: done.get(child, child))
        if isinstance(new, Expr) and any(isinstance(child, Const) for child in new.children):
            new = _absorbed(simplify(new), doubt)
        done[old] = new
    result = done[term]
    return result.value if isinstance(result, Const) else None


def _absorbed(node: Expr, doubt: Doubt) -> Expr:
    """A node of which one constant operand decides the value."""
    if not dtypes.is_float(node.dtype):
        return node
    match node:
        case Unary("exp" | "exp2", Const(value)) if not math.isfinite(value):
            return Const(0.0, node.dtype) if value < 0 else node.a
        case Binary("pow", Const(value), Const(power)) if power > 0 and not abs(value) > 0:
            return node.a
        case Binary("add" | "sub" | "mul" | "div" as op, a, b):
            for known, other in ((a, b), (b, a)):
                if not isinstance(known, Const):
                    continue
                if math.isnan(known.value):
                    return known
                scales = op == "mul" or (op == "div" and known is a)
                if known.value == 0 and scales and not doubt(other):
                    return known
                if math.isinf(known.value) and op in ("add", "sub"):
                    return Const(-known.value, node.dtype) if (op, known) == ("sub", b) else known
    return node
