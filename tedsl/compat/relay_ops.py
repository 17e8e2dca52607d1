"""Relay's operators. Values are those of `tedsl.graph`, whose `/` is NumPy's until `translated`."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from numbers import Integral
from typing import Any

from tedsl import graph
from tedsl.compat.nd import as_numpy
from tedsl.compat.operators import CHANGED, FOR_INTEGERS
from tedsl.compat.values import unwrap
from tedsl.errors import ArgumentError, DTypeError, TedslError
from tedsl.graph.ir.expr import is_op_call
from tedsl.graph.ir.traverse import rewrite
from tedsl.ir import dtypes

_Function = Callable[..., Any]
# The operators that have Relay's names and meaning, by how many arguments all its versions take
# in our order. The others must be given by name.
_SHARED = {
    1: "abs argwhere bitwise_not ceil copy cos erf exp floor isfinite isinf isnan log log2 "
    "logical_not negative ones_like round rsqrt sigmoid sign sin sqrt tanh trunc zeros_like "
    "nn.batch_flatten nn.relu",
    2: "add bitwise_and bitwise_or bitwise_xor broadcast_to broadcast_to_like cast "
    "collapse_sum_like collapse_sum_to concatenate divide equal floor_divide full_like gather_nd "
    "greater greater_equal left_shift less less_equal logical_and logical_or logical_xor maximum "
    "minimum mod multiply ndarray_size not_equal ones power reshape_like right_shift shape_of "
    "squeeze stack subtract tile transpose zeros nn.dropout nn.dropout_raw nn.global_avg_pool2d "
    "nn.global_max_pool2d nn.leaky_relu nn.log_softmax nn.softmax",
    3: "all any clip cumprod cumsum expand_dims full layout_transform repeat reshape slice_like "
    "split where nn.adaptive_avg_pool2d nn.adaptive_max_pool2d nn.avg_pool1d nn.avg_pool2d "
    "nn.avg_pool3d nn.bias_add nn.l2_normalize nn.max_pool1d nn.max_pool2d nn.max_pool3d "
    "nn.batch_matmul",
    4: "argmax argmin max mean min prod strided_slice sum nn.dense nn.pad",
    14: "nn.batch_norm nn.conv1d nn.conv2d nn.conv2d_transpose nn.conv3d nn.layer_norm nn.lrn "
    "nn.upsampling vision.get_valid_counts vision.multibox_prior vision.non_max_suppression",
}


@cache
def _changed(name: str) -> graph.Op:
    return graph.register_op(CHANGED[name], f"tvm.{name}")


def register_changed() -> None:
    """Let text that names these operators be read."""
    for name in CHANGED:
        _changed(name)


def _as_in_tvm(node: Any) -> graph.Expr | None:
    if not is_op_call(node, *CHANGED):
        return None
    with suppress(TedslError):  # If the type is not known yet, the changed operator suits any.
        operands = [graph.type_of(arg) for arg in node.args]
        if node.op.name in FOR_INTEGERS and dtypes.is_float(getattr(operands[0], "dtype", "")):
            return None
        if node.op.name == "where" and getattr(operands[0], "ndim", 0) != 1:
            return None
    return graph.Call(_changed(node.op.name), node.args, node.attrs)


def translated(program: Any) -> graph.Module:
    """A module in which `/` truncates integers. Named operators are changed when called."""

    def rule(node: Any) -> graph.Expr | None:
        return _as_in_tvm(node) if is_op_call(node, "divide") else None

    mod = program if isinstance(program, graph.Module) else graph.Module.from_expr(program)
    return mod.map_functions(lambda function: rewrite(function, rule))


def _shared(name: str, positional: int) -> _Function:
    def call(*args: Any, **named: Any) -> Any:
        if len(args) > positional:
            raise DTypeError(
                f"relay.{name}: versions of TVM differ after the first {positional} arguments, "
                "so give the others by name"
            )
        named = {key: unwrap(as_numpy(value)) for key, value in named.items()}
        result = graph.get_op(name)(*unwrap(as_numpy(args)), **named)
        if name == "nn.conv2d_transpose" and result.attrs["kernel_layout"] == "OIHW":
            raise ArgumentError(
                f'relay.{name}: versions of TVM differ on kernel_layout="OIHW"; put the input '
                'channels first in the weight, and say "IOHW"'
            )
        result.astuple = lambda: result  # type: ignore[attr-defined]
        return result if (changed := _as_in_tvm(result)) is None else changed

    call.__name__ = name.rpartition(".")[2]
    return call


def _take(data: Any, indices: Any, axis: Any = None, *, mode: str = "clip") -> Any:
    return graph.take(data, indices, axis, mode)


def _topk(
    data: Any,
    k: Any = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Any:
    """A `k` below 1 means all."""
    if isinstance(k, Integral) and int(k) < 1:
        found = [each(data, axis, not is_ascend) for each in (graph.sort, graph.argsort)]
    else:
        found = graph.topk(data, k, axis, not is_ascend)
    values, indices = found[0], graph.cast(found[1], dtype)
    both: Any = graph.Tuple([values, indices])
    both.astuple = lambda: both
    return {"both": both, "values": values, "indices": indices}[ret_type]


OPERATORS: dict[str, _Function] = {
    **{name: _shared(name, count) for count, names in _SHARED.items() for name in names.split()},
    "arange": lambda start, stop=None, step=1, dtype="float32": graph.arange(
        start, stop, step, dtype
    ),
    "argsort": lambda data, axis=-1, is_ascend=True, dtype="int32": graph.cast(
        graph.argsort(data, axis, not is_ascend), dtype
    ),
    "floor_mod": lambda lhs, rhs: _changed("floor_mod")(lhs, rhs),
    "reverse": lambda data, axis: graph.flip(data, axis),
    "sort": lambda data, axis=-1, is_ascend=True: graph.sort(data, axis, not is_ascend),
    "take": _take,
    "topk": _topk,
}


def family(prefix: str) -> dict[str, _Function]:
    """The operators of `relay`, `relay.nn` or `relay.vision`, by their short names."""
    parts = {name: name.rpartition(".") for name in OPERATORS}
    return {short: OPERATORS[name] for name, (home, _, short) in parts.items() if home == prefix}
