"""Removing what is computed twice, and what is never used."""

from typing import Any

from tedsl.graph.ir.attrs import attr_key
from tedsl.graph.ir.expr import Constant, Expr, Let, Literal, Tuple, TupleGetItem, is_op_call
from tedsl.graph.ir.scopes import Scope, Scopes
from tedsl.graph.ir.traverse import post_order, rebuilt, rewrite, rewrite_pairs
from tedsl.graph.passes.common import GraphPass, projected

# Larger constants are seldom equal, and comparing them would mean reading every weight.
_COMPARED_BYTES = 256


@GraphPass
def eliminate_common_subexpressions(function: Expr) -> Expr:
    """Make one node of equal calls to an operator.

        exp(x) + exp(x)     ->      y = exp(x); y + y

    Calls in different branches stay apart: shared, they would run even if neither is taken.
    """
    scopes, branches = Scopes(function), {}
    pending: list[tuple[Scope, Scope]] = [(scopes.top, scopes.top)]
    for scope, branch in pending:
        for node in scope.nodes:
            branches[node] = branch
            inner = scopes.inner.get(node, ())
            pending += [(each, branch if isinstance(node, Let) else each) for each in inner]
    first: dict[Any, Expr] = {}

    def rule(old: Expr, new: Any) -> Expr | None:
        key: Any
        if isinstance(new, Literal):
            key = Literal, attr_key(new.number)
        elif isinstance(new, Constant) and new.data.nbytes <= _COMPARED_BYTES:
            key = new.cached_type, new.data.tobytes()
        elif is_op_call(new):
            key = branches[old], new.op, attr_key(new.attrs), new.args
        elif isinstance(new, Tuple | TupleGetItem):
            key = branches[old], type(new), getattr(new, "index", None), new.children
        else:
            return None
        return first.setdefault(key, new)

    return rewrite_pairs(function, rule)


@GraphPass
def eliminate_dead_code(function: Expr) -> Expr:
    """Drop each `Let` whose variable no result needs, and the fields of a tuple that none reads.

    let a = exp(x); (a, x)[1]       ->      let a = exp(x); x       ->      x
    """
    function = rewrite(function, projected)
    values = {node.var: node.value for node in post_order(function) if isinstance(node, Let)}
    live: set[Expr] = set()
    pending = [function]
    for node in pending:
        if node not in live:
            live.add(node)
            pending += [node.body] if isinstance(node, Let) else node.children
            pending += [values[node]] if node in values else []

    def rule(node: Expr) -> Expr | None:
        return node.body if isinstance(node, Let) and node.var not in live else None

    return rewrite(function, rule)


def inline_lets(function: Any) -> Any:
    """A function without branches or closures, with each bound value in its variable's place."""
    values: dict[Expr, Expr] = {n.var: n.value for n in post_order(function) if isinstance(n, Let)}
    done: dict[Expr, Expr] = {}

    def meaning(node: Expr) -> Expr:
        while node not in done:
            node = values[node]
        return done[node]

    for node in post_order(function, enter=lambda node: node not in values):
        if isinstance(node, Let):
            done[node] = meaning(node.body)
        else:
            done[node] = rebuilt(node, [meaning(child) for child in node.children])
    return done[function]
