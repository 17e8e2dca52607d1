"""Graphs of operators, with control flow and data types, and their compiler.

types, expr, module               the IR, with data_types and patterns
traverse, equality, scopes        walking, rewriting and comparing it
op, registry, weight_shapes       operators, bound to their functions in topi
infer                             type_of and infer_type
text                              str(mod) and parse
prelude, tensor_arrays            lists, options and arrays of tensors
passes, compiler, building        build; caching keeps its result, an executable
vm                                the executor for control flow
onnx                              from_onnx
"""

import typing
from importlib import import_module

from tedsl.graph.data_types import Constructor, TypeData
from tedsl.graph.equality import structural_equal
from tedsl.graph.errors import GraphError, MatchError, ParseError, TypeCheckError
from tedsl.graph.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Tuple,
    TupleGetItem,
    Var,
    const,
    var,
)
from tedsl.graph.module import Module
from tedsl.graph.op import Op
from tedsl.graph.patterns import (
    Clause,
    Match,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
)
from tedsl.graph.registry import family_member, get_op, operator_names, register_op
from tedsl.graph.traverse import free_vars, post_order
from tedsl.graph.types import (
    Any,
    FuncType,
    GlobalTypeVar,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeVar,
)

# Loaded on first use.
_HOMES = {
    "Data": "vm.values",
    "Executable": "executable",
    "Prelude": "prelude",
    "StaticTensorArrayOps": "tensor_arrays",
    "UnsupportedError": "errors",
    "build": "building",
    "from_onnx": "onnx",
    "get_tensor_array_shape": "tensor_arrays",
    "parse": "text.parser",
    "type_of": "infer",
}
_MODULES = ("image", "nn", "passes", "vision")

__all__ = [
    "Any",
    "Call",
    "Clause",
    "Constant",
    "Constructor",
    "Expr",
    "FuncType",
    "Function",
    "GlobalTypeVar",
    "GlobalVar",
    "GraphError",
    "If",
    "Let",
    "Match",
    "MatchError",
    "Module",
    "Op",
    "ParseError",
    "PatternConstructor",
    "PatternTuple",
    "PatternVar",
    "PatternWildcard",
    "TensorType",
    "Tuple",
    "TupleGetItem",
    "TupleType",
    "Type",
    "TypeCall",
    "TypeCheckError",
    "TypeData",
    "TypeVar",
    "Var",
    "const",
    "free_vars",
    "get_op",
    "post_order",
    "register_op",
    "structural_equal",
    "var",
    *_HOMES,
    *_MODULES,
    *operator_names(),
]


def __getattr__(name: str) -> typing.Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return family_member("", name)


def __dir__() -> list[str]:
    return sorted(__all__)
