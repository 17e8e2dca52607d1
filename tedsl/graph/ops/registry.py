"""Operators by name. Each function that topi exports is one; users add theirs."""

import itertools
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from tedsl.errors import ArgumentError, DTypeError
from tedsl.graph.errors import GraphError
from tedsl.graph.ir.expr import Function, is_op_call
from tedsl.graph.ir.traverse import post_order
from tedsl.graph.ops.op import Op
from tedsl.graph.ops.retired import ONNX_OPERATORS
from tedsl.graph.ops.weight_shapes import WEIGHT_RULES
from tedsl.lang.sizes import check_name

FAMILIES = ("nn", "image", "random", "vision")
_HOMES = {"": "topi", **{family: f"topi.{family}" for family in FAMILIES}}

_users_ops: dict[str, Op] = {}


def operator_names(family: str = "") -> list[str]:
    """The names of the built-in operators at the top level, or in a family such as nn."""
    return [name for name in _home(family).__all__ if name not in FAMILIES]


def _home(family: str) -> Any:
    return import_module(_HOMES[family])


@cache
def _builtin(name: str) -> Op | None:
    family, dot, short = name.rpartition(".")
    if family == "onnx" and short in ONNX_OPERATORS:
        return Op(name, ONNX_OPERATORS[short])
    if (dot and not family) or family not in _HOMES or short not in operator_names(family):
        return None
    function = getattr(_home(family), short)
    if function.__name__ != short and function.__name__ in operator_names(family):
        return _builtin(f"{family}{dot}{function.__name__}")
    return Op(name, function, WEIGHT_RULES.get(name))


def has_users_ops(*functions: Function) -> bool:
    """What a user's function does may depend on globals or files, so no name can stand for it."""
    operators = {node.op for node in post_order(*functions) if is_op_call(node)}
    return any(_builtin(op.name) is not op for op in operators)


def get_op(name: str) -> Op:
    """The operator of this name, such as "nn.conv2d"."""
    op = _users_ops.get(check_name(name)) or _builtin(name)
    if op is None:
        hint = _elsewhere(name) or "; add it with graph.register_op"
        raise GraphError(f"there is no operator {name!r}{hint}")
    return op


# Pickles name this function, and so must find it in every later release.
get_op.__module__ = "tedsl.graph"


def _elsewhere(name: str) -> str:
    """A hint, if an operator of this name is in another family."""
    short = name.rpartition(".")[2]
    names = [short, *(f"{family}.{short}" for family in FAMILIES)]
    return next((f"; did you mean {found}?" for found in names if _builtin(found)), "")


def family_member(family: str, name: str) -> Op:
    """What `graph.add` or `graph.nn.relu` stands for."""
    op = _builtin(f"{family}.{name}" if family else name)
    if op is None:
        module = ".".join(filter(None, ["tedsl.graph", family]))
        raise AttributeError(f"module {module!r} has no attribute {name!r}{_elsewhere(name)}")
    return op


def register_op(fn: Callable[..., Any], name: str | None = None) -> Op:
    """Turn a function of `te` tensors into an operator on graph values. Also a decorator.

    Arguments that are graph values reach it as tensors, and the others as they are. Its types and
    how it fuses follow from what it computes. In text, a name means the last one to have it.

    >>> from tedsl import graph, te
    >>> @graph.register_op
    ... def steps(x, lag=1):
    ...     return te.compute((x.shape[0] - lag,), lambda i: x[i + lag] - x[i])
    >>> graph.type_of(steps(graph.var("x", (8,)), lag=2))
    Tensor[(6,), float32]
    """
    if not callable(fn) or isinstance(fn, Op):
        raise DTypeError(f"register_op needs a function of te tensors, but got {fn!r}")
    if name is None:
        name = _name_for(fn)
    elif _builtin(check_name(name)):
        raise ArgumentError(f"{name} is a built-in operator; choose another name")
    _users_ops[name] = Op(name, fn)
    return _users_ops[name]


def _name_for(fn: Callable[..., Any]) -> str:
    own = getattr(fn, "__name__", "")
    stem = own if own.isidentifier() else "op"
    # A plain function that is defined again is a new draft. Lambdas and closures are new functions.
    replaces = stem == own and not getattr(fn, "__closure__", None)
    for name in itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2))):
        taken = name in _users_ops and _users_ops[name].function is not fn and not replaces
        if not taken and not _builtin(name):
            break
    return name
