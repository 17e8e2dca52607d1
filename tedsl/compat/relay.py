"""`tvm.relay`."""

import typing
from collections.abc import Callable

import numpy as np

from tedsl import graph
from tedsl.compat import containers, executors, layout_hooks, relay_ops, relay_testing
from tedsl.compat import prelude as _prelude
from tedsl.compat import transform as _transform
from tedsl.compat.executors import bind, build, create_executor
from tedsl.compat.ir import IRModule
from tedsl.compat.missing import lacking
from tedsl.compat.modules import node_class, submodule
from tedsl.compat.nd import NDArray, as_numpy
from tedsl.compat.prelude import Prelude
from tedsl.compat.relay_ops import TupleWrapper
from tedsl.compat.values import unwrap
from tedsl.errors import ArgumentError
from tedsl.graph import passes

_EXPRESSIONS = "Call Constant Expr Function GlobalVar If Let Tuple TupleGetItem Var"
_TYPES = "Any FuncType GlobalTypeVar TupleType Type TypeCall TypeVar"
_DATA_TYPES = (
    "Clause Constructor Match PatternConstructor PatternTuple PatternVar PatternWildcard TypeData"
)
_PASSES: dict[str, Callable[..., graph.Module]] = {
    "AlterOpLayout": layout_hooks.alter_op_layout,
    "CanonicalizeOps": passes.canonicalize_ops,
    "DeadCodeElimination": passes.eliminate_dead_code,
    "EliminateCommonSubexpr": passes.eliminate_common_subexpressions,
    "FoldConstant": passes.fold_constants,
    "FoldScaleAxis": passes.fold_scales,
    "FuseOps": passes.fuse_ops,
    "InferType": passes.infer_type,
    "RemoveUnusedFunctions": graph.Module.reachable,
    "SimplifyInference": passes.simplify_inference,
}


@node_class(lambda value: isinstance(value, graph.TensorType))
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


def _from_graph(names: str) -> dict[str, typing.Any]:
    return {name: getattr(graph, name) for name in names.split()}


def _module(path: str, instead: str = "tedsl.graph", /, **members: object) -> typing.Any:
    return submodule(f"{__name__}.{path}", instead, **members)


def _family(name: str) -> typing.Any:
    """It is both relay.<name> and relay.op.<name>."""
    path = f"{__name__}.{name}"
    return submodule(path, f"tedsl.graph.{name}", f"op.{name}", **relay_ops.family(name))


expr = _module(
    "expr", TupleWrapper=TupleWrapper, bind=bind, const=const, var=var, **_from_graph(_EXPRESSIONS)
)
function = _module("function", Function=graph.Function)
ty = _module("ty", TensorType=TensorType, scalar_type=scalar_type, **_from_graph(_TYPES))
adt = _module("adt", **_from_graph(_DATA_TYPES))
prelude = _module(
    "prelude",
    Prelude=Prelude,
    StaticTensorArrayOps=_prelude.StaticTensorArrayOps,
    get_tensor_array_shape=graph.get_tensor_array_shape,
)
loops = _module("loops", while_loop=_prelude.while_loop)
transform = _module(
    "transform",
    "tedsl.graph.passes",
    **{name: getattr(_transform, name) for name in _transform.__all__},
    **{name: _pass(change) for name, change in _PASSES.items()},
)
analysis = _module("analysis", free_vars=graph.free_vars, post_order_visit=_visit)
frontend = _module("frontend", "tedsl.graph.from_onnx", from_onnx=_from_onnx)
build_config = _transform.PassContext
build_module = _module(
    "build_module",
    "tedsl.graph.build",
    bind_params_by_name=executors.bind_params_by_name,
    build=build,
    create_executor=create_executor,
)
backend = _module(
    "backend",
    interpreter=_module("backend.interpreter", ConstructorValue=containers.ConstructorValue),
)
testing = _module(
    "testing",
    create_workload=relay_testing.create_workload,
    init=_module("testing.init", create_workload=relay_testing.create_workload),
    mlp=_module("testing.mlp", get_workload=relay_testing.mlp_workload),
    rand=relay_testing.rand,
    resnet=_module("testing.resnet", get_workload=relay_testing.resnet_workload),
    run_infer_type=relay_testing.run_infer_type,
    run_opt_pass=relay_testing.run_opt_pass,
    temp_op_attr=_module("testing.temp_op_attr", TempOpAttr=layout_hooks.TempOpAttr),
)
nn, image, vision = map(_family, ["nn", "image", "vision"])
op = _module(
    "op",
    get=relay_ops.get_op,
    register_alter_op_layout=layout_hooks.register_alter_op_layout,
    **{"nn": nn, "image": image, "vision": vision, **relay_ops.family("")},
)
op.tensor = op.transform = op.reduce = op.algorithm = op
_OTHERS = {name: getattr(m, name) for m in (op, expr, ty, adt) for name in m.__all__}
load_param_dict, save_param_dict = executors.load_param_dict, executors.save_param_dict
_missing = lacking("relay", "tedsl.graph")


def __getattr__(name: str) -> typing.Any:
    return _OTHERS[name] if name in _OTHERS else _missing(name)


__all__ = [
    *("Prelude", "adt", "analysis", "backend", "build", "build_config", "build_module"),
    *("create_executor", "expr", "frontend", "function", "load_param_dict", "loops", "op"),
    *("prelude", "save_param_dict", "testing", "transform", "ty", *_OTHERS),
]
