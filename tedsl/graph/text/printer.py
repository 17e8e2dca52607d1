"""Writing modules as text: a node to a line, its type in a comment, and big constants last."""

from base64 import b64encode
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from tedsl.arrays import holds_floats, standard
from tedsl.errors import TedslError
from tedsl.graph.ir import expr as nodes
from tedsl.graph.ir.data_types import TypeData
from tedsl.graph.ir.expr import Constant, Expr, Function, Let, Var, is_op_call
from tedsl.graph.ir.module import Module, data_types
from tedsl.graph.ir.patterns import Match
from tedsl.graph.ir.scopes import Scope, Scopes
from tedsl.graph.ir.spelling import VERSION, Spelling, as_tuple, quoted
from tedsl.graph.ir.traverse import bound_by, post_order, users
from tedsl.graph.typing.infer import module_types
from tedsl.graph.typing.rules import Types
from tedsl.ir import Recursive, unwind

_MOST_INLINE = 16


def show_module(mod: Module, with_data: bool = True) -> str:
    """The text of a module. It has no types in comments if the module is not well typed."""
    types: dict[str, Types] = {}
    with suppress(TedslError):
        types = module_types(mod)
    definitions = data_types(mod)
    printer = _Printer(definitions)
    names = Counter(c.name for data in definitions.values() for c in data.constructors)
    names.update({n.op.name for n in post_order(*mod.functions.values()) if is_op_call(n)})
    printer.unclear = {name for name, count in names.items() if count > 1}
    parts = [printer.data_type(data) for data in definitions.values()]
    for name, function in mod.functions.items():
        parts.append(printer.text(function, types.get(name, {}), f"def @{quoted(name, ())}"))
    if printer.sizes:
        # In order of age, which the order of the terms of a size goes by.
        sizes = sorted(printer.sizes, key=lambda size: size.serial)
        parts.insert(0, f"size {', '.join(map(printer.size, sizes))}")
    if printer.constants:
        parts.append("\n".join(printer.data(c, with_data) for c in printer.constants))
    return "\n\n".join([f"tedsl graph {VERSION}", *parts]) + "\n"


def show_expr(expr: Expr) -> str:
    """The text of one value, without the contents of its big constants."""
    return _Printer({}).text(expr, {}, "")


class _Printer(Spelling):
    def __init__(self, definitions: dict[str, TypeData]) -> None:
        super().__init__(definitions)
        self.definitions = definitions
        self.constants: dict[Constant, int] = {}

    def data_type(self, data: TypeData) -> str:
        self.forget_type_vars(self.definitions)
        lines = [f"type {quoted(data.header.name)}{self.type_list(data.type_vars)} {{"]
        for constructor in data.constructors:
            fields = ", ".join(map(self.type, constructor.inputs))
            lines.append(f"  {quoted(constructor.name)}{f'({fields})' if fields else ''},")
        return "\n".join([*lines, "}"])

    def data(self, constant: Constant, with_data: bool) -> str:
        assert constant.cached_type
        stored = constant.data.astype(constant.data.dtype.newbyteorder("<"), copy=False)
        content = f'"{b64encode(stored.tobytes()).decode()}"' if with_data else "..."
        return f"data ${self.constants[constant]}: {self.type(constant.cached_type)} = {content}"

    def text(self, root: Expr, types: Types, title: str) -> str:
        """A value, or with a title the definition of a function."""
        self.forget_type_vars(self.definitions)
        self.scopes, self.users, self.types = Scopes(root), users(root), types
        self.lines: list[str] = []
        self.temporaries = 0
        self._name_variables()
        if isinstance(root, Function):
            unwind(self._function(root, "", title or "fn", ""))
        else:
            unwind(self._scope(self.scopes.top, ""))
        return "\n".join(self.lines)

    def _name_variables(self) -> None:
        """A variable gets a suffix if its name and the place of its binder do not identify it."""
        variables = [node for node in self.scopes.order if isinstance(node, Var)]
        bindings = Counter(variable for node in self.scopes.inner for variable in bound_by(node))
        for node in self.scopes.inner:
            if isinstance(node, Let) and isinstance(node.value, Function):
                bindings[node.var] += len(self.users[node.value]) > 1
        total, seen = Counter(variable.name for variable in variables), Counter[str]()
        for variable in variables:
            if total[variable.name] > 1 or bindings[variable] > 1:
                seen[variable.name] += 1
                self.names[variable] = f"{self.var(variable)}'{seen[variable.name]}"

    def _scope(self, scope: Scope, indent: str) -> Recursive[None]:
        while True:
            result = scope.result
            is_last = bool(scope.nodes) and scope.nodes[-1] is result
            for node in scope.nodes[: -1 if is_last else None]:
                if not self._is_written_in_let(node):
                    name = f"%{self.temporaries}"
                    self.temporaries += 1
                    yield self._node(node, indent, f"{name} = ", ";")
                    self.names[node] = name
            if not (is_last and isinstance(result, Let)):
                yield self._node(result, indent, "", "")
                return
            yield self._binding(result, indent)
            scope = self.scopes.inner[result][0]

    def _is_written_in_let(self, node: Expr) -> bool:
        user = self.users[node][0]
        return (
            len(self.users[node]) == 1
            and isinstance(user, Let)
            and user.value is node
            and not isinstance(node, Let)
        )

    def _binding(self, let: Let, indent: str) -> Recursive[None]:
        yield self._node(let.value, indent, f"let {self.binder(let.var)} = ", ";")

    def _node(self, node: Expr, indent: str, before: str, after: str) -> Recursive[None]:
        inner, deeper = self.scopes.inner.get(node), indent + "  "
        if node in self.names or inner is None:
            shown = node in self.types and node not in self.names and node.children
            comment = f"  # {self.type(self.types[node])}" if shown else ""
            self.lines.append(f"{indent}{before}{self._simple(node)}{after}{comment}")
            return
        if isinstance(node, Function):
            yield self._function(node, indent, before + "fn", after)
            return
        if isinstance(node, Let):
            self.lines.append(f"{indent}{before}{{")
            yield self._binding(node, deeper)
            yield self._scope(inner[0], deeper)
        elif isinstance(node, nodes.If):
            self.lines.append(f"{indent}{before}if {self._simple(node.cond)} {{")
            yield self._scope(inner[0], deeper)
            self.lines.append(f"{indent}}} else {{")
            yield self._scope(inner[1], deeper)
        elif isinstance(node, Match):
            word = "match" if node.complete else "match?"
            self.lines.append(f"{indent}{before}{word} {self._simple(node.value)} {{")
            for clause, scope in zip(node.clauses, inner, strict=True):
                head = f"{self.pattern(clause.pattern)} => "
                if scope.nodes in ([], [clause.body]) and not isinstance(clause.body, Let):
                    yield self._node(clause.body, deeper, head, ",")
                else:
                    self.lines.append(f"{deeper}{head}{{")
                    yield self._scope(scope, deeper + "  ")
                    self.lines.append(f"{deeper}}},")
        self.lines.append(f"{indent}}}{after}")

    def _function(self, function: Function, indent: str, title: str, after: str) -> Recursive[None]:
        head = f"{indent}{title}{self.type_list(function.type_params)}"
        params = [self.binder(parameter) for parameter in function.params]
        tail = f" -> {self.type(function.ret_type)}" if function.ret_type else ""
        tail += f" with({', '.join(self.attrs(function.attrs))})" if function.attrs else ""
        if len(line := f"{head}({', '.join(params)}){tail} {{") <= 100 or len(params) < 2:
            self.lines.append(line)
        else:
            self.lines += [
                f"{head}(",
                *(f"{indent}    {p}," for p in params),
                f"{indent}){tail} {{",
            ]
        yield self._scope(self.scopes.inner[function][0], indent + "  ")
        self.lines.append(f"{indent}}}{after}")

    def _simple(self, node: Expr) -> str:
        """A node that has a name already, or whose children all have."""
        match node:
            case _ if node in self.names:
                return self.names[node]
            case nodes.Literal():
                return f"weak({self.attr(node.number)})"
            case Constant(data):
                inline = _inline(data)
                return inline or f"${self.constants.setdefault(node, len(self.constants))}"
            case nodes.Tuple(fields):
                return as_tuple(map(self._simple, fields))
            case nodes.TupleGetItem(value, index):
                return f"{self._target(value)}.{index}"
            case nodes.Call(op, args) if isinstance(op, Expr):
                return f"{self._target(op)}({', '.join(map(self._simple, args))})"
            case nodes.Call():
                return self.operator_call(node, self._simple)
        return self.brief(node)

    def _target(self, node: Expr) -> str:
        return f"({self._simple(node)})" if isinstance(node, Constant) else self._simple(node)


def _inline(data: np.ndarray) -> str | None:
    """A small constant as numbers, if they read back to the same bits."""
    if not 0 < data.size <= _MOST_INLINE:
        return None
    shown = standard(data)
    if holds_floats(data):
        back = np.array([float(str(number)) for number in shown.flat], data.dtype)
        if back.tobytes() != data.tobytes():
            return None

    def show(part: Any) -> str:
        return f"[{', '.join(map(show, part))}]" if np.ndim(part) else str(part).lower()

    return f"{data.dtype}({show(shown[()])})"
