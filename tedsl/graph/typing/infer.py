"""The types of graph values."""

from typing import Any, TypeVar, get_args, get_origin

from tedsl.errors import DTypeError
from tedsl.graph.errors import GraphError, TypeCheckError
from tedsl.graph.ir.expr import Expr, Function, GlobalVar, Tuple, Var, as_expr, is_op_call
from tedsl.graph.ir.module import Module, as_module
from tedsl.graph.ir.scopes import Scopes
from tedsl.graph.ir.traverse import rewrite_pairs
from tedsl.graph.ir.types import TensorType, TupleType, Type, map_type
from tedsl.graph.typing.rules import Types
from tedsl.graph.typing.solver import Solver, generalized, missing_type
from tedsl.graph.typing.unify import Hole, holes, resolved
from tedsl.ir import unwind

P = TypeVar("P", Module, Function, Expr)


def type_of(expr: object, mod: Module | None = None) -> Type:
    """The type of a graph value. Global variables mean what they do in `mod`, if it is given.

    Nodes remember their types, so this costs only as much as there are new nodes, unless they
    depend on untyped variables; `passes.infer_type` gives those their types for good.

    >>> from tedsl import graph, te
    >>> graph.type_of(graph.var("x", (te.var("n"), 1), "int8") + graph.var("y", (3,)))
    Tensor[(n, 3), float32]
    """
    expr = as_expr(expr)
    if expr.cached_type is not None:
        return expr.cached_type
    solver = Solver(mod, trust_cache=True)
    types = unwind(solver.visit(expr))
    solver.finish()
    _check_known(expr, types, "")
    return _closed(types[expr])


def tensor_type(node: Expr) -> TensorType:
    """The type of a node that is known to be a tensor."""
    found = type_of(node)
    assert isinstance(found, TensorType)
    return found


def _check_known(root: Expr, types: Types, where: str) -> None:
    for node in root.params if isinstance(root, Function) else [root]:
        found = resolved(types[node])
        if isinstance(found, Hole) or (isinstance(node, Var) and holes(found)):
            raise missing_type(node, types, where)


def _closed(found: Type) -> Type:
    """What nothing constrains, such as the elements of a list that stays empty, is `()`."""
    return map_type(resolved(found), lambda t: TupleType(()) if isinstance(t, Hole) else None)


def module_types(mod: Module) -> dict[str, Types]:
    """Check a whole module, and give the type of each node of each function."""
    for name, function in mod.functions.items():
        if free := Scopes(function).check_variables():
            raise GraphError(
                f"{name} uses {', '.join(map(repr, free[:5]))}, which is not among its parameters; "
                "graph.free_vars(body) lists all that a body needs"
            )
    solver = Solver(mod, trust_cache=False)
    for name, function in mod.functions.items():
        unwind(solver.signature(GlobalVar(name)))
        unwind(solver.define(name, function))
    solver.finish()
    result = {}
    for name, function in mod.functions.items():
        types = solver.functions[function]
        _check_known(function, types, f"@{name}")
        result[name] = {node: _closed(found) for node, found in types.items()}
    return result


def infer_type(program: P) -> P:
    """Check a module or function, and give one whose variables and results state their types."""
    mod, typed = as_module(program), Module()
    types = module_types(mod)
    names = {name: GlobalVar(name) for name in mod.functions}
    typed.type_definitions = dict(mod.type_definitions)
    for name, function in mod.functions.items():
        typed[names[name]] = _annotated(function, types[name], names)
    if isinstance(program, Module):
        return typed
    return typed["main"] if isinstance(program, Function) else typed["main"].body


def _annotated(root: Function, types: Types, names: dict[str, GlobalVar]) -> Function:
    def rule(old: Expr, new: Any) -> Expr | None:
        found: Any = types[old]
        if isinstance(old, GlobalVar):
            return names[old.name]
        if isinstance(old, Var) and old.type_annotation is None:
            return Var(old.name, found)
        if isinstance(old, Function):
            found = generalized(found) if old is root else found
            if old.ret_type is None or old.type_params != found.type_params:
                return Function(new.params, new.body, found.ret_type, found.type_params, new.attrs)
        return None

    return rewrite_pairs(root, rule)


def field_count(expr: Expr) -> int:
    """How many fields a tuple-typed value has, even if it depends on variables that are untyped."""
    if isinstance(expr, Tuple):
        return len(expr.fields)
    if is_op_call(expr):
        returns = expr.op.__signature__.return_annotation
        if get_origin(returns) is tuple and ... not in get_args(returns):
            return len(get_args(returns))
    try:
        found = type_of(expr)
    except TypeCheckError as error:
        error.args = (f"cannot count the fields of this value: {error}",)
        raise
    if not isinstance(found, TupleType):
        raise DTypeError(f"a {found} is not a tuple, so it has no len() and cannot be unpacked")
    return len(found.fields)
