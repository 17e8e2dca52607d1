"""Where each node of a graph is computed: in the innermost scope that holds all its uses."""

from __future__ import annotations

from tedsl.graph.errors import GraphError
from tedsl.graph.ir.data_types import Constructor
from tedsl.graph.ir.expr import Constant, Expr, Function, GlobalVar, If, Let, Var
from tedsl.graph.ir.patterns import Match
from tedsl.graph.ir.traverse import bound_by, post_order


class Scope:
    """The body of a function, a branch or a `Let`: `nodes` are computed in order, for `result`."""

    def __init__(self, parent: Scope | None, result: Expr) -> None:
        self.parent, self.result = parent, result
        self.nodes: list[Expr] = []
        self.depth: int = parent.depth + 1 if parent else 0
        # A skew-binary skip pointer finds an ancestor in logarithmic time.
        self.far: Scope = parent or self
        if parent and parent.depth - parent.far.depth == parent.far.depth - parent.far.far.depth:
            self.far = parent.far.far

    def ancestor(self, depth: int) -> Scope:
        scope = self
        while scope.parent and scope.depth > depth:
            scope = scope.far if scope.far.depth >= depth else scope.parent
        return scope

    def meet(self, other: Scope) -> Scope:
        """The innermost scope that holds both."""
        a, b = self.ancestor(other.depth), other.ancestor(self.depth)
        while a is not b and a.parent and b.parent:
            a, b = (a.parent, b.parent) if a.far is b.far else (a.far, b.far)
        return a


def is_atom(node: Expr) -> bool:
    """Whether a node is a name or a constant, which there is no need to compute."""
    return isinstance(node, Var | Constant | GlobalVar | Constructor)


def _uses(node: Expr) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """The children computed beside a node, and those that have scopes of their own."""
    match node:
        case Function(_, body):
            return (), (body,)
        case If(cond, true_branch, false_branch):
            return (cond,), (true_branch, false_branch)
        case Match(value, clauses):
            return (value,), tuple(clause.body for clause in clauses)
        case Let(_, value, body):
            return (value,), (body,)
    return node.children, ()


class Scopes:
    """The scopes of a graph: `top`, and for each node that has any, its `inner` ones.

    Atoms are in no scope's `nodes`.
    """

    def __init__(self, root: Expr) -> None:
        self.top = Scope(None, root)
        self.inner: dict[Expr, list[Scope]] = {}
        self.home: dict[Expr, Scope] = {root: self.top}
        self.let_names: dict[Expr, list[Var]] = {}
        """For a function that is the value of a `Let`, the variable by which it may call itself."""
        self.order = list(post_order(root))
        for node in reversed(self.order):
            if is_atom(node):
                continue
            if isinstance(node, Let) and isinstance(node.value, Function):
                self.let_names.setdefault(node.value, []).append(node.var)
            beside, bodies = _uses(node)
            placed = [(child, self.home[node]) for child in beside]
            if bodies:
                self.inner[node] = [Scope(self.home[node], body) for body in bodies]
                placed += zip(bodies, self.inner[node], strict=True)
            for child, scope in placed:
                known = self.home.setdefault(child, scope)
                if known is not scope:
                    self.home[child] = known.meet(scope)
        for node in self.order:
            if not is_atom(node):
                self.home[node].nodes.append(node)

    def check_variables(self) -> list[Var]:
        """The free variables, once it is sure that the others are used only where bound."""
        binders: dict[Expr, list[Scope]] = {}
        for node, scopes in self.inner.items():
            if isinstance(node, Match):
                pairs = [
                    (v, s) for c, s in zip(node.clauses, scopes, strict=True) for v in c.variables
                ]
            else:
                pairs = [(variable, scopes[0]) for variable in bound_by(node)]
            if isinstance(node, Let) and isinstance(node.value, Function):
                pairs.append((node.var, self.inner[node.value][0]))
            for variable, scope in pairs:
                binders.setdefault(variable, []).append(scope)
        uses = [(c, self.home[n]) for n in self.order if n.children for c in _uses(n)[0]]
        uses += [(scope.result, scope) for scopes in self.inner.values() for scope in scopes]
        for variable, scope in uses:
            if variable in binders and not any(
                scope.ancestor(binder.depth) is binder for binder in binders[variable]
            ):
                raise GraphError(
                    f"{variable!r} is used outside the function, Let or clause that binds it, or "
                    "a value computed from it is shared by two that bind it"
                )
        return [node for node in self.order if isinstance(node, Var) and node not in binders]
