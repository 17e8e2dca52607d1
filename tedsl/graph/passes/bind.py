"""Turning some parameters of a module's main function into constants."""

from collections.abc import Mapping
from typing import Any

from tedsl import ir
from tedsl.errors import ArgumentError, DTypeError
from tedsl.graph.ir.expr import Constant, Function, GlobalVar, Var, const
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.traverse import post_order, substitute
from tedsl.graph.ir.types import TensorType
from tedsl.graph.typing.sizes import Given, bind_sizes, with_sizes


def bind_params(mod: Module, params: Mapping[Any, Any]) -> Module:
    """A module whose main takes fewer arguments. The old one stays, for whatever calls it."""
    if not isinstance(params, Mapping):
        raise DTypeError(f"params must map names to arrays, but got {type(params).__name__}")
    main, values = mod["main"], {}
    for key, array in params.items():
        name = key.name if isinstance(key, Var) else key
        found = [p for p in main.params if p is key or (p.name == name and key is name)]
        if len(found) != 1:
            known = ", ".join(param.name for param in main.params)
            raise ArgumentError(f"params has {name!r}, which is not exactly one of ({known})")
        values[found[0]] = _constant_for(found[0], array)
    given = [
        Given(f"params[{param.name!r}]", param.type_annotation, value.data.shape)
        for param, value in values.items()
        if isinstance(param.type_annotation, TensorType)
    ]
    sizes = {var: ir.Const(size) for var, size in bind_sizes(given, {}).items()}
    kept = [param for param in main.params if param not in values]
    old, bound = GlobalVar(max(mod, key=len) + "_unbound"), Module(None, mod.type_definitions)
    calls = {
        node: old
        for function in mod.functions.values()
        for node in post_order(function)
        if isinstance(node, GlobalVar) and node.name == "main"
    }
    for name, function in mod.functions.items():
        bound[old if name == "main" else name] = substitute(function, calls)
    main = Function(kept, substitute(main.body, values | calls), main.ret_type, attrs=main.attrs)
    bound["main"] = with_sizes(main, sizes) if sizes else main
    return bound.reachable()


def _constant_for(param: Var, array: object) -> Constant:
    """The array as a constant of the parameter's dtype."""
    wanted, where = param.type_annotation, f"params[{param.name!r}]"
    if wanted is None:
        return const(array)
    if not isinstance(wanted, TensorType):
        raise DTypeError(f"{where} must be for a tensor, but the parameter is a {wanted}")
    value = const(array, None if hasattr(array, "dtype") else wanted.dtype)
    if (dtype := value.data.dtype) != wanted.dtype:
        raise DTypeError(f"{where} must have dtype {wanted.dtype}, but got {dtype}")
    return value
