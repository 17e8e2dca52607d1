"""Type inference: one rule for each kind of node, with holes for types that come from use.

A rule that needs a type that is still a hole, as an operator needs those of its operands, waits
until the hole is filled.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tedsl.errors import TedslError
from tedsl.graph.errors import GraphError, TypeCheckError
from tedsl.graph.ir import expr as nodes
from tedsl.graph.ir.data_types import Constructor
from tedsl.graph.ir.expr import Call, Expr, Function, GlobalVar, Var
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.patterns import Match
from tedsl.graph.ir.spelling import Spelling
from tedsl.graph.ir.traverse import post_order
from tedsl.graph.ir.types import (
    ANY,
    FuncType,
    TensorType,
    TupleType,
    Type,
    TypeVar,
    map_sizes,
    walk_type,
)
from tedsl.graph.typing import rules
from tedsl.graph.typing.rules import Types
from tedsl.graph.typing.unify import Hole, holes, resized, resolved, unify
from tedsl.ir import Recursive


class _Task:
    """The rule of a node, which may have to wait."""

    def __init__(self, node: Expr, types: Types, where: str, rule: Callable[[], Any]) -> None:
        self.node, self.types, self.where, self.rule = node, types, where, rule


class Solver:
    """Infers the types of some graphs together, and of the global functions that they use."""

    def __init__(self, mod: Module | None, trust_cache: bool) -> None:
        self.mod, self.trust_cache = mod, trust_cache
        self.functions: dict[Function, Types] = {}
        self.signatures: dict[Function, Type] = {}
        self.active: set[Function] = set()
        self.waiting: dict[_Task, None] = {}
        self.ready: deque[_Task] = deque()
        self.forced: _Task | None = None
        self.sizes_change = False

    def visit(self, root: Expr, where: str = "") -> Recursive[Types]:
        """Apply the rule of each node. The types may have holes until `finish`."""
        types: Types = {}
        unsettled: set[Expr] = set()

        def enter(node: Expr) -> bool:
            if node.cached_type is None or (node.children and not self.trust_cache):
                return True
            types[node] = node.cached_type
            return False

        for node, is_done in _schedule(root, enter):
            if not is_done:
                with _explaining(node, types, where):
                    rules.bind(node, types)
                self._drain()
                continue
            if isinstance(node, GlobalVar):
                types[node] = yield self.signature(node)
            else:
                types[node] = self._start(_Task(node, types, where, self._rule(node, types)))
            untyped = isinstance(node, Var) and node.type_annotation is None
            is_open = type(types[node]) is not TensorType and holes(resolved(types[node]))
            if (
                untyped
                or not unsettled.isdisjoint(node.children)
                or (is_open and isinstance(node, GlobalVar))
            ):
                unsettled.add(node)
            elif not is_open and not isinstance(node, GlobalVar):
                node.cached_type = resolved(types[node])
        return types

    def signature(self, name: GlobalVar) -> Recursive[Type]:
        """The type of a global function: as declared, or else as inferred from its body."""
        mod = name.module if self.mod is None else self.mod
        if mod is None:
            raise GraphError(f"{name!r} is not defined in any module")
        function = mod[name]
        if function not in self.signatures:
            declared = [p.type_annotation or Hole() for p in function.params]
            signature = FuncType(declared, function.ret_type or Hole(), function.type_params)
            self.signatures[function] = signature
            if holes(signature):
                yield self.define(name.name, function)
        return self.signatures[function]

    def define(self, name: str, function: Function) -> Recursive[None]:
        """Infer a global function. What its body leaves open in its type, it is polymorphic in."""
        if function in self.functions or function in self.active:
            return
        signature: Any = self.signatures[function]
        before, where = set(self.waiting), f"@{name}"
        self.active.add(function)
        types = self.functions[function] = yield self.visit(function, where)
        self.active.remove(function)
        own: Any = types[function]
        with _explaining(function, types, where):
            unify(
                FuncType(own.arg_types, own.ret_type),
                FuncType(signature.arg_types, signature.ret_type),
            )
        self._drain()
        shared = {id(h) for f in self.active for h in holes(resolved(self.signatures[f]))}
        if not any(id(hole) in shared for hole in holes(resolved(signature))):
            self._force(lambda task: task not in before)
            if name != "main" and self.waiting.keys() <= before:
                for hole in holes(resolved(signature)):
                    hole.target = hole.target or TypeVar("T")
        self.signatures[function] = generalized(signature)

    def finish(self) -> None:
        """Settle all that waits, or say which type is missing."""
        self._force(lambda task: True)
        for task in self.waiting:
            raise missing_type(task.node, task.types, task.where)

    def _force(self, chosen: Callable[[_Task], bool]) -> None:
        """Let each choice whose branches wait for each other go by those that are known."""
        self._drain()
        for task in [task for task in self.waiting if chosen(task)]:
            if task in self.waiting and isinstance(task.node, nodes.If | Match):
                self.forced = task
                self.ready.append(task)
                self._drain()
                self.forced = None

    def _start(self, task: _Task) -> Type:
        result = self._attempt(task)
        self._drain()
        return Hole() if result is None else result

    def _attempt(self, task: _Task) -> Type | None:
        with _explaining(task.node, task.types, task.where):
            result = task.rule()
            if isinstance(result, Type):
                self.waiting.pop(task, None)
                if task.node in task.types:
                    unify(result, task.types[task.node])
                return result
        self.waiting[task] = None
        for hole in result:
            hole.waiting.append(lambda: self.ready.append(task))
        return None

    def _drain(self) -> None:
        while self.ready:
            if (task := self.ready.popleft()) in self.waiting:
                self._attempt(task)

    def _rule(self, node: Expr, types: Types) -> Callable[[], Type | list[Hole]]:
        """A function that gives the node's type, or the holes to wait for before a new try."""
        parts = [types[child] for child in node.children]
        match node:
            case Var(_, annotation):
                return lambda: rules.well_formed(annotation) if annotation else Hole()
            case Constructor():
                return lambda: rules.well_formed(node.signature)
            case nodes.Tuple():
                return lambda: TupleType(parts)
            case nodes.TupleGetItem(_, index):
                return lambda: rules.field(resolved(parts[0]), index)
            case Call(op) if not isinstance(op, Expr):
                return lambda: rules.operator_call(node, parts)
            case Call():
                return self._function_call(parts[0], parts[1:])
            case Function():
                return lambda: rules.function_type(node, parts)
            case nodes.Let():
                return lambda: parts[-1]
            case nodes.If():
                return lambda: self._join(node, parts[1:])
            case Match(_, clauses):
                return lambda: self._join(node, [types[clause.body] for clause in clauses])
        raise GraphError(f"{type(node).__name__} is not a kind of graph value")

    def _join(self, node: Expr, branches: Sequence[Type]) -> Type | list[Hole]:
        unknown = [branch for branch in map(resolved, branches) if isinstance(branch, Hole)]
        if unknown and (self.forced is None or self.forced.node is not node):
            return unknown
        result: Type = Hole()
        for branch in branches:
            if unknown and self.sizes_change:
                # The unknown branch may be a recursive call on other sizes.
                branch = map_sizes(resolved(branch), lambda _: ANY)
            result = unify(branch, result)
        return result

    def _function_call(self, callee: Type, args: list[Type]) -> Callable[[], Type | list[Hole]]:
        checked: list[tuple[FuncType, dict[Any, Any]]] = []

        def rule() -> Type | list[Hole]:
            if not checked:
                checked.append(rules.pass_arguments(resolved(callee), args))
            result, sizes = checked[0][0].ret_type, checked[0][1]
            if sizes and isinstance(hole := resolved(result), Hole):
                self.sizes_change = True
                return [hole]
            return resized(result, sizes)

        return rule


def generalized(signature: FuncType) -> Type:
    """A global function's type, with every type variable in it as a parameter."""
    plain: Any = resolved(signature)
    inner = {v for t in walk_type(*plain.parts) if isinstance(t, FuncType) for v in t.type_params}
    found = [t for t in walk_type(plain) if isinstance(t, TypeVar) and t not in inner]
    return FuncType(plain.arg_types, plain.ret_type, dict.fromkeys([*plain.type_params, *found]))


def _schedule(root: Expr, enter: Callable[[Expr], bool]) -> Iterator[tuple[Expr, bool]]:
    """`post_order`, but a `Let`, `If` or `Match` also comes, with False, before its bodies."""
    seen: set[Expr] = set()
    pending: list[tuple[Expr, bool | None]] = [(root, None)]
    while pending:
        node, is_done = pending.pop()
        if is_done is not None:
            yield node, is_done
        elif node not in seen:
            seen.add(node)
            if enter(node):
                steps: list[Any] = [(child, None) for child in node.children]
                if isinstance(node, Match):
                    steps[1:1] = [(v, None) for clause in node.clauses for v in clause.variables]
                    steps.insert(1 + sum(len(c.variables) for c in node.clauses), (node, False))
                elif isinstance(node, nodes.If | nodes.Let):
                    steps.insert(1 if isinstance(node, nodes.If) else 2, (node, False))
                if isinstance(node, nodes.Let) and isinstance(node.value, Function):
                    steps[1:1] = [*((p, None) for p in node.value.params), (node, False)]
                pending += [(node, True), *steps[::-1]]


@contextmanager
def _explaining(node: Expr, types: Types, where: str) -> Iterator[None]:
    """Add the node and the types of its parts to an error."""
    try:
        yield
    except TedslError as error:
        known = {child: resolved(types[child]) for child in node.children if child in types}
        place = f" in {where}" if where not in ("", "@main") else ""
        summary, *parts = Spelling().summary(node, known)
        lines = [f"cannot type {summary}{place}", *parts, f"because: {error}"]
        error.args = ("\n  ".join(lines),)
        raise


def missing_type(node: Expr, types: Types, where: str) -> TypeCheckError:
    """The error for a node whose type nothing determines."""
    untyped = [
        x
        for x in post_order(node)
        if isinstance(x, Var) and x in types and holes(resolved(types[x]))
    ]
    place = f" in {where}" if where not in ("", "@main") else ""
    if not untyped:
        return TypeCheckError(
            f"cannot infer the type of {Spelling().summary(node, {})[0]}{place}; "
            "give the functions that it calls a ret_type"
        )
    return TypeCheckError(
        f"cannot infer the type of {', '.join(map(repr, untyped[:5]))}{place}; give graph.var a "
        "shape or, for a weight, give its operator units, or channels and kernel_size"
    )
