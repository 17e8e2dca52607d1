"""`tvm.relay`."""

import typing
from collections.abc import Callable

import numpy as np

from tedsl import graph
from tedsl.compat import relay_ops
from tedsl.compat.executors import build, create_executor
from tedsl.compat.ir import IRModule
from tedsl.compat.missing import lacking, namespace
from tedsl.compat.nd import NDArray, as_numpy
from tedsl.compat.transform import PassContext, Sequential
from tedsl.compat.values import unwrap
from tedsl.errors import ArgumentError
from tedsl.graph import passes

_AS_IN_GRAPH = (
    "Any Call Clause Constructor Expr FuncType Function GlobalTypeVar GlobalVar If Let Match "
    "PatternConstructor PatternTuple PatternVar PatternWildcard Prelude Tuple TupleGetItem "
    "TupleType TypeCall TypeData TypeVar Var Constant"
)
_PASSES = {
    "AlterOpLayout": passes.alter_op_layout,
    "CanonicalizeOps": passes.canonicalize_ops,
    "DeadCodeElimination": passes.eliminate_dead_code,
    "EliminateCommonSubexpr": passes.eliminate_common_subexpressions,
    "FoldConstant": passes.fold_constants,
    "FoldScaleAxis": passes.fold_scales,
    "FuseOps": passes.fuse_ops,
    "InferType": passes.infer_type,
    "SimplifyInference": passes.simplify_inference,
}


def TensorType(shape: typing.Any, dtype: typing.Any = "float32") -> graph.TensorType:
    return graph.TensorType(unwrap(shape), dtype)


def scalar_type(dtype: typing.Any) -> graph.TensorType:
    return TensorType((), dtype)


def var(
    name_hint: str,
    type_annotation: typing.Any = None,
    shape: typing.Any = None,
    dtype: typing.Any = "float32",
) -> typing.Any:
    if shape is not None and type_annotation is not None:
        raise ArgumentError("relay.var takes a type_annotation or a shape, but not both")
    if isinstance(type_annotation, str):
        shape, dtype = (), type_annotation
    return graph.var(name_hint, unwrap(type_annotation if shape is None else shape), dtype)


def const(value: typing.Any, dtype: typing.Any = None) -> graph.Constant:
    """Without `dtype`, NumPy's int64 and float64 become 32-bit too."""
    array = np.asarray(as_numpy(value))
    if dtype is None and not isinstance(value, NDArray):
        dtype = {"int64": "int32", "float64": "float32"}.get(array.dtype.name)
    return graph.const(array, dtype)


def _pass(change: Callable[..., typing.Any]) -> Callable[..., typing.Any]:
    """TVM's options to a pass choose how far it goes, and never what the module computes."""
    return lambda *args, **options: lambda mod: IRModule.of(change(relay_ops.translated(mod)))


def _visit(expr: graph.Expr, fvisit: Callable[[graph.Expr], typing.Any]) -> None:
    for node in graph.post_order(expr):
        fvisit(node)


def _from_onnx(
    model: typing.Any, shape: typing.Any = None, *, freeze_params: bool = True
) -> typing.Any:
    """The weights are always constants of the module."""
    return IRModule.of(graph.from_onnx(model, shape)), {}


transform = namespace(
    "relay.transform",
    "tedsl.graph.passes",
    PassContext=PassContext,
    Sequential=Sequential,
    **{name: _pass(change) for name, change in _PASSES.items()},
)
analysis = namespace(
    "relay.analysis", "tedsl.graph", free_vars=graph.free_vars, post_order_visit=_visit
)
frontend = namespace("relay.frontend", "tedsl.graph.from_onnx", from_onnx=_from_onnx)
build_config = PassContext
build_module = namespace(
    "relay.build_module", "tedsl.graph.build", build=build, create_executor=create_executor
)
nn = namespace("relay.nn", "tedsl.graph.nn", **relay_ops.family("nn"))
vision = namespace("relay.vision", "tedsl.graph.vision", **relay_ops.family("vision"))
_OPERATORS = relay_ops.family("")
op = namespace("relay.op", "tedsl.graph", nn=nn, vision=vision, get=graph.get_op, **_OPERATORS)


def __getattr__(name: str) -> typing.Any:
    if name in _AS_IN_GRAPH.split():
        return getattr(graph, name)
    return _OPERATORS.get(name) or lacking("relay", "tedsl.graph")(name)


__all__ = [
    *("TensorType", "analysis", "build", "build_config", "build_module", "const"),
    *("create_executor", "frontend", "nn", "op", "scalar_type", "transform", "var", "vision"),
    *_AS_IN_GRAPH.split(),
    *_OPERATORS,
]
