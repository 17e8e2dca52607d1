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

from importlib import import_module
from typing import Any as _Anything

from tedsl.graph.errors import GraphError, MatchError, ParseError, TypeCheckError
from tedsl.graph.ir.data_types import Constructor, TypeData
from tedsl.graph.ir.equality import structural_equal
from tedsl.graph.ir.expr import (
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
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.patterns import (
    Clause,
    Match,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
)
from tedsl.graph.ir.traverse import free_vars, post_order
from tedsl.graph.ir.types import (
    Any,
    FuncType,
    GlobalTypeVar,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeVar,
)
from tedsl.graph.ops.op import Op
from tedsl.graph.ops.registry import family_member, get_op, operator_names, register_op

# Loaded on first use.
_HOMES = {
    "Data": "runtime.values",
    "Executable": "runtime.executable",
    "Prelude": "prelude.lists",
    "StaticTensorArrayOps": "prelude.tensor_arrays",
    "UnsupportedError": "errors",
    "build": "backend.building",
    "from_onnx": "onnx",
    "get_tensor_array_shape": "prelude.tensor_arrays",
    "parse": "text.parser",
    "type_of": "typing.infer",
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


def __getattr__(name: str) -> _Anything:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return family_member("", name)


def __dir__() -> list[str]:
    return sorted(__all__)
