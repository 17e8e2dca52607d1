"""Relay's operators. Values are those of `tedsl.graph`, whose `/` is NumPy's until `translated`.

Each of the graph's operators is offered under its own name. Those whose results are not TVM's
(operators.py) or whose arguments are arranged otherwise (forms.py) are replaced by `tvm.<name>`.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from inspect import signature
from typing import Any

from tedsl import graph
from tedsl.compat import versions
from tedsl.compat.forms import FORMS, top
from tedsl.compat.modules import is_installed, node_class
from tedsl.compat.nd import as_numpy
from tedsl.compat.operators import CHANGED, FOR_INTEGERS, POOLS
from tedsl.compat.values import unwrap
from tedsl.errors import TedslError
from tedsl.graph.ir.expr import is_op_call
from tedsl.graph.ir.traverse import rewrite
from tedsl.graph.ops.registry import operator_names
from tedsl.graph.ops.weight_shapes import per_channel
from tedsl.ir import dtypes

_Function = Callable[..., Any]
_REPLACEMENTS = CHANGED | FORMS | POOLS
_SEVERAL_RESULTS = ("split", "topk", "meshgrid", "nn.batch_norm", "mean_variance", "vision.")
_WEIGHTS = {
    **dict.fromkeys(["nn.group_norm", "nn.instance_norm"], per_channel("gamma", "beta")),
    "nn.prelu": per_channel("alpha"),
}
WITHHELD = (
    "unique",
    "vision.all_class_non_max_suppression",
)
"""TVM has these names for operators with other results."""


@cache
def _changed(name: str) -> graph.Op:
    op = graph.register_op(_REPLACEMENTS[name], f"tvm.{name}")
    op.weights = _WEIGHTS.get(name)
    return op


def register_changed() -> None:
    """Let text that names these operators be read."""
    for name in _REPLACEMENTS:
        _changed(name)


def get_op(op_name: str) -> graph.Op:
    """The operator that gives TVM's results, for `relay.Call`."""
    is_changed = op_name in _REPLACEMENTS and (op_name not in POOLS or is_installed())
    return _changed(op_name) if is_changed else graph.get_op(op_name)


def _suits(call: graph.Call, untranslated: bool) -> bool:
    """Whether our own operator gives TVM's result here. Graph passes know only our own."""
    name = call.op.name
    if name in POOLS:
        return not (is_installed() and call.attrs["ceil_mode"])
    with suppress(TedslError):  # If the type is not known yet, the changed operator suits any.
        if name == "where":
            return call.args[0].ndim != 1
        if name in FOR_INTEGERS and dtypes.is_float(dtype := call.args[0].dtype):
            return not (untranslated and dtype == "float64")  # It may be a quotient of integers.
    return name not in CHANGED


def _as_in_tvm(call: graph.Call, untranslated: bool = True) -> graph.Call:
    if _suits(call, untranslated):
        return call
    return graph.Call(_changed(call.op.name), call.args, call.attrs)


def translated(program: Any) -> graph.Module:
    """A module in which `/` truncates integers. Named operators are changed when called."""

    def rule(node: Any) -> graph.Expr | None:
        return _as_in_tvm(node, untranslated=False) if is_op_call(node, "divide") else None

    mod = program if isinstance(program, graph.Module) else graph.Module.from_expr(program)
    return mod.map_functions(lambda function: rewrite(function, rule))


@node_class(lambda value: isinstance(value, graph.Expr) and "astuple" in vars(value))
def TupleWrapper(tuple_value: graph.Expr, size: int | None = None) -> graph.Expr:
    """A graph value can be indexed and unpacked as it is, so it only gains Relay's attributes."""
    vars(tuple_value).update(astuple=lambda: tuple_value, tuple_value=tuple_value)
    return tuple_value


def _ours(name: str, /, *args: Any, **named: Any) -> Any:
    return _as_in_tvm(graph.get_op(name)(*args, **named))


def _pool(name: str, data: Any, *args: Any, **named: Any) -> Any:
    if name in POOLS:
        args, named = args[:2], versions.pool_options(f"relay.{name}", args[2:], named)
    elif len(args) == len(signature(graph.get_op(name)).parameters):
        args, named["out_layout"] = args[:-1], args[-1]
    wanted = named.pop("out_layout", "")
    result = _ours(name, data, *args, **named)
    layout = result.attrs["layout"]
    return graph.layout_transform(result, layout, wanted) if wanted not in ("", layout) else result


def _transposed(name: str, *args: Any, **named: Any) -> Any:
    call = graph.get_op(name)(*args, **named)
    attrs, shape, inputs = call.attrs, None, None
    with suppress(TedslError):
        shape = call.args[1].shape
        inputs = (
            None
            if len(attrs["data_layout"]) > len(shape)
            else call.args[0].shape[attrs["data_layout"].find("C")]
        )
    given = attrs["kernel_layout"], shape, inputs, attrs["channels"], attrs["groups"]
    return call.with_attrs(kernel_layout=versions.transposed_kernel_layout(f"relay.{name}", *given))


def _take(
    data: Any, indices: Any, axis: Any = None, batch_dims: Any = 0, mode: Any = "clip"
) -> Any:
    return graph.take(data, indices, axis, versions.take_mode(batch_dims, mode))


def _topk(
    data: Any,
    k: Any = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Any:
    return top(graph, data, k, axis, ret_type, is_ascend, dtype)


def _strided_slice(*args: Any, **named: Any) -> Any:
    if len(args) > 4:
        mode = args[5] if len(args) > 5 else named.pop("slice_mode", "end")
        args = (*args[:4], *versions.slice_options(args[4], mode))
    return graph.strided_slice(*args, **named)


def _resize3d(data: Any, size: Any, *args: Any, **named: Any) -> Any:
    is_early = versions.is_early_resize(args, named)
    return (graph.image.resize3d if is_early else _changed("image.resize3d"))(
        data, size, *args, **named
    )


def _mean_variance(
    data: Any,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Any:
    given = data, axis, keepdims, exclude
    return [_ours("mean", *given), _changed("variance")(*given, unbiased)]


_BY_HAND: dict[str, _Function] = {
    "arange": lambda start, stop=None, step=1, dtype="float32": graph.arange(
        start, stop, step, dtype
    ),
    "argsort": lambda data, axis=-1, is_ascend=True, dtype="int32": graph.cast(
        graph.argsort(data, axis, not is_ascend), dtype
    ),
    "einsum": lambda data, equation: graph.einsum(equation, *data),
    "floor_mod": lambda lhs, rhs: _changed("floor_mod")(lhs, rhs),
    "gather_nd": lambda *args, index_rank=None, **named: graph.gather_nd(*args[:3], **named),
    "mean_variance": _mean_variance,
    "reverse": lambda data, axis: graph.flip(data, axis),
    "scatter_elements": graph.scatter,
    "sort": lambda data, axis=-1, is_ascend=True: graph.sort(data, axis, not is_ascend),
    "strided_slice": _strided_slice,
    "take": _take,
    "topk": _topk,
    "image.resize3d": _resize3d,
    "nn.depth_to_space": graph.depth_to_space,
    "nn.space_to_depth": graph.space_to_depth,
}


def _form_of(name: str) -> _Function:
    if name in _BY_HAND:
        return _BY_HAND[name]
    if name in FORMS:
        function, form = lambda *args, **named: _changed(name)(*args, **named), FORMS[name]
    elif "_pool" in name and name.endswith("d"):
        return lambda data, *args, **named: _pool(name, data, *args, **named)
    else:
        function = partial(_transposed if name.endswith("d_transpose") else _ours, name)
        form = graph.get_op(name)
    vars(function).update(__signature__=signature(form), __doc__=form.__doc__)
    return function


def _offered(name: str) -> _Function:
    """The operator on TVM's sizes and arrays."""
    function = versions.under_any_names(_form_of(name), f"relay.{name}")

    def call(*args: Any, **named: Any) -> Any:
        named = {key: unwrap(as_numpy(value)) for key, value in named.items()}
        result = function(*unwrap(as_numpy(args)), **named)
        result = graph.Tuple(result) if isinstance(result, list) else result
        return TupleWrapper(result) if name.startswith(_SEVERAL_RESULTS) else result

    call.__name__, call.__doc__ = function.__name__, function.__doc__
    if name in _BY_HAND:
        vars(call)["__signature__"] = signature(function)
    return call


def family(prefix: str) -> dict[str, _Function]:
    """The operators of `relay`, `relay.nn`, `relay.image` or `relay.vision`, by short names."""
    own = (f"{prefix}.{short}".lstrip(".") for short in operator_names(prefix))
    parts = {
        name: name.rpartition(".") for name in (*own, *FORMS, *_BY_HAND) if name not in WITHHELD
    }
    return {short: _offered(name) for name, (home, _, short) in parts.items() if home == prefix}
