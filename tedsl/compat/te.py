"""`tvm.te`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from tedsl import te as ours
from tedsl.compat import tir
from tedsl.compat.missing import lacking
from tedsl.compat.schedule import Schedule, Stage
from tedsl.compat.tir import *  # noqa: F403
from tedsl.compat.values import Expr, Tensor, adapted, stored, unwrap, wrap

var, size_var = tir.Var, tir.SizeVar


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    return Tensor(ours.placeholder(unwrap(shape), dtype or "float32", name))


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
    varargs_names: Any = None,
) -> Any:
    @wraps(fcompute)
    def element(*index: Any) -> Any:
        result = fcompute(*map(Expr, index))
        return tuple(map(stored, result)) if isinstance(result, tuple | list) else stored(result)

    tensors = wrap(ours.compute(unwrap(shape), element, name, tag, attrs))
    return tensors[0] if isinstance(tensors, list) and len(tensors) == 1 else tensors


def reduce_axis(dom: Any, name: str = "rv") -> Any:
    return wrap(ours.reduce_axis(unwrap(dom), name))


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Any = None,
) -> Any:
    tensors = adapted(ours.scan)(init, update, state_placeholder, inputs, name)
    return tensors[0] if isinstance(tensors, list) and len(tensors) == 1 else tensors


def create_schedule(ops: Any) -> Schedule:
    return Schedule(ours.create_schedule(unwrap(ops)))


__getattr__ = lacking("te", "tedsl.te")
__all__ = ["Schedule", "Stage", "Tensor", "compute", "create_schedule", "placeholder"]
__all__ += ["reduce_axis", "scan", "size_var", "var"]
__all__ += tir.__all__
