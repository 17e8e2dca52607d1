"""Walking and rewriting graphs. Nothing here recurses, and a shared node is visited once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

from tedsl.graph.ir.expr import Expr, Function, Let, Var, as_expr
from tedsl.graph.ir.patterns import Match
from tedsl.ir.traverse import children_first

E = TypeVar("E", bound=Expr)


def post_order(*roots: Expr, enter: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each distinct node once, after its children. Nodes that `enter` rejects are left out whole.

    The bodies of inner functions are entered, but not the definitions of global variables.
    """
    return children_first(tuple(map(as_expr, roots)), enter)


def rebuilt(node: Expr, children: Sequence[Expr]) -> Expr:
    """`node.with_children(children)`, or the node itself if they are the ones that it has."""
    same = all(new is old for new, old in zip(children, node.children, strict=True))
    return node if same else node.with_children(children)


def rewrite_pairs(
    root: E, rule: Callable[[Any, Any], Expr | None], enter: Callable[[Expr], bool] | None = None
) -> E:
    """Rebuild `root` from the leaves up, keeping what is shared shared.

    `rule(old, new)` sees each node as it was, and with its children rewritten. It gives the
    replacement, or None to keep `new`.
    """
    done: dict[Expr, Expr] = {}
    for old in post_order(root, enter=enter):
        new = rebuilt(old, [done.get(child, child) for child in old.children])
        replacement = rule(old, new)
        done[old] = new if replacement is None else replacement
    return cast(E, done.get(root, root))


def rewrite(
    root: E, rule: Callable[[Any], Expr | None], enter: Callable[[Expr], bool] | None = None
) -> E:
    """`rewrite_pairs` for a rule that needs only the node with its children rewritten."""
    return rewrite_pairs(root, lambda _, new: rule(new), enter)


def substitute(root: E, values: Mapping[Any, Expr]) -> E:
    """Replace nodes, such as free variables, all at once."""
    return rewrite_pairs(root, lambda old, _: values.get(old))


def bound_by(node: Expr) -> tuple[Var, ...]:
    """The variables that a node itself binds."""
    if isinstance(node, Function):
        return node.params
    if isinstance(node, Match):
        return tuple(variable for clause in node.clauses for variable in clause.variables)
    return (node.var,) if isinstance(node, Let) else ()


def free_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` uses and nothing in it binds, in order of first use."""
    nodes = list(post_order(expr))
    bound = {variable for node in nodes for variable in bound_by(node)}
    return [node for node in nodes if isinstance(node, Var) and node not in bound]


def users(*roots: Expr) -> dict[Expr, list[Expr]]:
    """For each node, in post order, the nodes that have it as a child: once for each use."""
    found: dict[Expr, list[Expr]] = {}
    for node in post_order(*roots):
        found[node] = []
        for child in node.children:
            found[child].append(node)
    return found
