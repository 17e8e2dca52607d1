"""A module: global functions and data types, by name."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from tedsl.errors import DTypeError
from tedsl.graph.errors import GraphError
from tedsl.graph.ir.data_types import Constructor, TypeData
from tedsl.graph.ir.expr import Expr, Function, GlobalVar, Var, as_expr
from tedsl.graph.ir.fingerprint import Fingerprinter
from tedsl.graph.ir.patterns import Match, PatternConstructor
from tedsl.graph.ir.traverse import free_vars, post_order
from tedsl.graph.ir.types import GlobalTypeVar, Type, TypeCall, walk_type
from tedsl.graph.lazy import lookup


class Module:
    """Functions and data types that may refer to each other. `graph.build` runs the one named main.

    Get or set a function with `mod[name]` or `mod[global_var]`, and a data type with
    `mod[global_type_var]`. `==` is structural, and `str(mod)` is text that `graph.parse` reads.
    """

    def __init__(
        self,
        functions: Mapping[Any, Function] | None = None,
        type_definitions: Mapping[Any, TypeData] | None = None,
    ) -> None:
        self.functions: dict[str, Function] = {}
        self.type_definitions: dict[str, TypeData] = {}
        self._global_vars: dict[str, GlobalVar] = {}
        if not all(isinstance(x, Mapping | None) for x in (functions, type_definitions)):
            raise DTypeError(
                "Module takes dicts of definitions by name; for one function, use Module.from_expr"
            )
        for key, value in [*(type_definitions or {}).items(), *(functions or {}).items()]:
            self[key] = value

    @classmethod
    def from_expr(cls, expr: Any) -> Module:
        """A module whose main is this function, or this value as a function of its free variables.

        The global functions that it uses come along.
        """
        main = as_expr(expr)
        main = main if isinstance(main, Function) else Function(free_vars(main), main)
        mod, pending = cls(), [main]
        while pending:
            for node in post_order(pending.pop()):
                if not isinstance(node, GlobalVar) or node.module is None:
                    continue
                function = node.module[node]
                if node.name not in mod:
                    mod._global_vars[node.name], mod.functions[node.name] = node, function
                    pending.append(function)
                elif mod[node] is not function and not structural_equal(mod[node], function):
                    raise GraphError(f"this uses two different functions named {node.name!r}")
        if mod.functions.get("main", main) is not main:
            raise GraphError(
                "this calls another function named main; add it to that module instead"
            )
        mod["main"] = main
        return mod

    def __getitem__(self, key: str | GlobalVar | GlobalTypeVar) -> Any:
        name = key.name if isinstance(key, GlobalVar | GlobalTypeVar) else key
        if not isinstance(key, GlobalTypeVar) and name in self.functions:
            return self.functions[name]
        if not isinstance(key, GlobalVar) and name in self.type_definitions:
            return self.type_definitions[name]
        raise GraphError(f"the module does not define {name!r}")

    def __setitem__(self, key: str | GlobalVar | GlobalTypeVar, value: Any) -> None:
        if isinstance(value, TypeData) and key in (value.header, value.header.name):
            self.type_definitions[value.header.name] = value
        elif isinstance(value, Function) and isinstance(key, str | GlobalVar):
            if isinstance(key, str):
                # A variable that came from another module goes on meaning that module's function.
                known = self._global_vars.get(key)
                key = known if known is not None and known.module is self else GlobalVar(key)
            key.module = self
            self._global_vars[key.name], self.functions[key.name] = key, value
        else:
            raise DTypeError(
                "a module holds a Function under a name or GlobalVar, or a TypeData under its "
                f"header, but got {type(value).__name__} under {key!r}"
            )

    def __contains__(self, key: str | GlobalVar | GlobalTypeVar) -> bool:
        if isinstance(key, GlobalTypeVar):
            return key.name in self.type_definitions
        return (key if isinstance(key, str) else key.name) in self.functions

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def get_global_var(self, name: str) -> GlobalVar:
        """The variable through which to call the function of this name."""
        if name not in self.functions:
            raise GraphError(f"the module has no function {name!r}")
        return self._global_vars[name]

    def get_global_type_var(self, name: str) -> GlobalTypeVar:
        if name not in self.type_definitions:
            raise GraphError(f"the module has no data type {name!r}")
        return self.type_definitions[name].header

    def get_constructor(self, name: str) -> Constructor:
        """The constructor of this name, of whichever data type has one."""
        for data in self.type_definitions.values():
            for constructor in data.constructors:
                if constructor.name == name:
                    return constructor
        raise GraphError(f"the module has no constructor {name!r}")

    def map_functions(self, change: Callable[[Function], Function]) -> Module:
        """A new module with `change`, which must keep signatures, applied to each function."""
        mod = Module(type_definitions=self.type_definitions)
        mod._global_vars = dict(self._global_vars)
        mod.functions = {name: change(function) for name, function in self.functions.items()}
        return mod

    def copy(self) -> Module:
        return self.map_functions(lambda function: function)

    def reachable(self, entry: str = "main") -> Module:
        """A new module without the functions that `entry` never uses."""
        needed, pending = {entry}, [self[entry]]
        while pending:
            for node in post_order(pending.pop()):
                if isinstance(node, GlobalVar) and node.name not in needed:
                    needed.add(node.name)
                    pending.append(self[node])
        mod = self.copy()
        mod.functions = {name: f for name, f in self.functions.items() if name in needed}
        return mod

    def to_dot(self) -> str:
        """A drawing of the module, in Graphviz's language."""
        return lookup("to_dot")(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Module) and structural_equal(self, other)

    def __str__(self) -> str:
        return lookup("show_module")(self)

    def __repr__(self) -> str:
        return lookup("show_module")(self, with_data=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return lookup("parse"), (str(self),)


def as_module(program: Module | Expr) -> Module:
    return program if isinstance(program, Module) else Module.from_expr(program)


def structural_equal(a: Expr | Module, b: Expr | Module) -> bool:
    """Whether two values or modules are the same, up to the names of what they bind.

    They must share nodes alike, but for constants, which count by value. Free variables must be
    the same objects. Global functions and data types are told by name.
    """
    return _fingerprint(a) == _fingerprint(b)


def _fingerprint(item: Expr | Module) -> Hashable:
    if not isinstance(item, Module):
        return Fingerprinter().expr(as_expr(item))
    types = {(name, Fingerprinter().data(data)) for name, data in data_types(item).items()}
    functions = {(name, Fingerprinter().expr(f)) for name, f in item.functions.items()}
    return frozenset(types), frozenset(functions)


def data_types(mod: Module) -> dict[str, TypeData]:
    """The data types that a module defines, and then any others that it uses."""
    headers = [data.header for data in mod.type_definitions.values()]
    types: list[Type | None] = []
    for node in post_order(*mod.functions.values()):
        if isinstance(node, Constructor):
            headers.append(node.belong_to)
        elif isinstance(node, Match):
            patterns = [p for clause in node.clauses for p in clause.pattern.walk()]
            headers += [
                p.constructor.belong_to for p in patterns if isinstance(p, PatternConstructor)
            ]
        elif isinstance(node, Var | Function):
            types.append(node.type_annotation if isinstance(node, Var) else node.ret_type)
    found: dict[str, TypeData] = {}
    while headers or types:
        headers += [t.func for t in walk_type(*filter(None, types)) if isinstance(t, TypeCall)]
        new = {h.name: h.data for h in headers if h.name not in found and h.data is not None}
        found.update(new)
        headers, types = (
            [],
            [t for data in new.values() for c in data.constructors for t in c.inputs],
        )
    return found
