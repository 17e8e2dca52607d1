"""Graphs of operators, with control flow and data types, and their compiler.

Each layer imports only those below it in this list.

prelude     lists, options and arrays of tensors
driver      build, and its cache
vm          the executor for control flow
passes      simplifying, folding, layouts and fusion
backend     from fused groups to native code
text        str(mod), parse and to_dot
typing      type_of and infer_type
ops         operators, bound to their functions in topi
runtime     executables
ir          nodes, types and modules; walking and comparing them
"""

from importlib import import_module
from typing import Any as _Anything

import tedsl.graph.lazy as _lazy
from tedsl.graph.errors import GraphError, MatchError, ParseError, TypeCheckError, UnsupportedError
from tedsl.graph.ir.data_types import Constructor, TypeData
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
from tedsl.graph.ir.module import Module, structural_equal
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

_MODULES = ("image", "nn", "passes", "random", "vision")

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
    "UnsupportedError",
    "Var",
    "const",
    "free_vars",
    "get_op",
    "post_order",
    "register_op",
    "structural_equal",
    "var",
    *_lazy.PUBLIC,
    *_MODULES,
    *operator_names(),
]


def __getattr__(name: str) -> _Anything:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _lazy.PUBLIC:
        return _lazy.lookup(name)
    return family_member("", name)


def __dir__() -> list[str]:
    return sorted(__all__)
