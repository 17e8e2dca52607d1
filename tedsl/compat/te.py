"""`tvm.te`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import topi
from tedsl import te as ours
from tedsl.compat import tir
from tedsl.compat.missing import lacking
from tedsl.compat.modules import node_class, submodule
from tedsl.compat.schedule import AutoInlineInjective, Schedule, Stage, ThreadAxis
from tedsl.compat.tir import *  # noqa: F403
from tedsl.compat.values import Expr, Operation, Tensor, adapted, stored, unwrap, wrap
from tedsl.errors import DTypeError

var, size_var, thread_axis = tir.Var, tir.SizeVar, ThreadAxis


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


def gradient(output: Tensor, inputs: Any, head: Tensor | None = None) -> list[Tensor]:
    """`head` may have more axes than `output`, before those. Each gradient then has them too."""
    if head is None or head.ndim == output.ndim:
        return list(adapted(ours.gradient)(output, inputs, head))
    jacobians = ours.gradient(output.native, unwrap(inputs))
    return [Tensor(topi.tensordot(head.native, each, output.ndim)) for each in jacobians]


def create_schedule(ops: Any) -> Schedule:
    return Schedule(ours.create_schedule(unwrap(ops)))


def _operation_class(name: str, kind: str | None) -> type:
    def make() -> None:
        raise DTypeError(f"te.{name} is only for isinstance; take the op of a tensor")

    def test(op: object) -> bool:
        return isinstance(op, Operation) and getattr(op.native.definition, "kind", None) == kind

    make.__name__ = name
    made: type = node_class(test)(make)
    return made


PlaceholderOp = _operation_class("PlaceholderOp", None)
ComputeOp, ScanOp = _operation_class("ComputeOp", "compute"), _operation_class("ScanOp", "scan")
_CLASSES = ["ComputeOp", "Operation", "PlaceholderOp", "ScanOp", "Tensor"]
tensor = submodule(f"{__name__}.tensor", "tedsl.te", **{name: globals()[name] for name in _CLASSES})
schedule = submodule(
    f"{__name__}.schedule",
    "tedsl.te.Schedule",
    AutoInlineInjective=AutoInlineInjective,
    Schedule=Schedule,
    Stage=Stage,
    create_schedule=create_schedule,
)

__getattr__ = lacking("te", "tedsl.te")
__all__ = ["Schedule", "Stage", "compute", "create_schedule", "placeholder", "reduce_axis", "scan"]
__all__ += ["gradient", "schedule", "size_var", "tensor", "thread_axis", "var"]
__all__ += [*_CLASSES, *tir.__all__]
