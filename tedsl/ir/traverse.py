"""Walking and rewriting nodes. Nothing here recurses, and a shared node is visited once."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar, cast

from tedsl.ir.expr import Expr, Load, Reduction, Var, new_var
from tedsl.ir.node import Node

T = TypeVar("T")
N = TypeVar("N", bound=Node)
Recursive: TypeAlias = Generator[Any, Any, T]
"""A function that writes its recursive calls as `result = yield call(...)`; see `unwind`."""


def unwind(call: Recursive[T]) -> T:
    """Run a `Recursive` function on a stack of our own, which Python's limit does not bound."""
    stack, result = [call], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return cast(T, result)


def walk(*roots: Node, enter: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Each distinct node, children first, leaving out subtrees that `enter` rejects."""
    return children_first(roots, enter)


def children_first(roots: Iterable[Any], enter: Callable[[Any], bool] | None) -> Iterator[Any]:
    """`walk`, for any hashable things that have `children`."""
    seen: set[Any] = set()
    stack: list[tuple[Any, Iterator[Any]]] = [(None, iter(roots))]
    while stack:
        for child in stack[-1][1]:
            if child not in seen:
                seen.add(child)
                if enter is None or enter(child):
                    if children := child.children:
                        stack.append((child, iter(children)))
                        break
                    yield child
        else:
            finished = stack.pop()[0]
            if finished is not None:
                yield finished


def rewrite(
    root: N, rule: Callable[[Node], Node | None], enter: Callable[[Node], bool] | None = None
) -> N:
    """Rebuild `root` from the leaves up. `rule` gives a node's replacement, or None to keep it."""
    changed: dict[Node, Node] = {}
    for old in walk(root, enter=enter):
        new = old
        if changed and not changed.keys().isdisjoint(old.children):
            new = old.map_children(lambda child: changed.get(child, child))
        new = rule(new) or new
        if new is not old:
            changed[old] = new
    return cast(N, changed.get(root, root))


def substitute(root: N, values: Mapping[Var, Expr]) -> N:
    """Replace free variables, all at once."""
    replace = cast(Callable[[Node], Node | None], values.get)
    return rewrite(root, replace, lambda node: not node.variables.isdisjoint(values))


def replace_nodes(root: N, replacements: Mapping[Any, Node]) -> N:
    """Replace whole nodes, wherever they stand."""
    return rewrite(root, replacements.get) if replacements else root


def replace_outermost(root: N, replacements: Mapping[Any, Node]) -> N:
    """`replace_nodes`, where one of the nodes to replace may lie inside another."""
    done: dict[Node, Node] = dict(replacements)
    for node in walk(root, enter=lambda each: each not in replacements):
        done[node] = node.map_children(done.__getitem__)
    return cast(N, done[root])


def rewrite_reads(root: N, rule: Callable[[Node], Node | None]) -> N:
    """`rewrite` for a rule that concerns only loads, checks or reductions."""
    return rewrite(root, rule, lambda node: node.reads)


def find(kind: type[N], *roots: Node) -> list[N]:
    """The distinct nodes of one kind, children first."""
    return [node for node in walk(*roots) if isinstance(node, kind)]


def loads(*roots: Node) -> list[Load]:
    """The distinct loads, store targets among them."""
    return [node for node in walk(*roots, enter=lambda n: n.reads) if isinstance(node, Load)]


def rename_bound(root: N) -> N:
    """Give each reduction variables of its own, so that it can be put inside any other."""

    def rule(node: Node) -> Node | None:
        if not isinstance(node, Reduction):
            return None
        fresh = {v: new_var(v.name, v.kind, v.dtype, v.unbounded) for v in node.bound}
        return node.map_children(lambda child: substitute(child, fresh))

    return rewrite_reads(root, rule)
