"""`tvm.topi`: each of our operators, in TVM's form and with TVM's results where it has one."""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import schedules
import topi as ours
from tedsl.compat import relay_ops, tir, topi_nn, versions
from tedsl.compat.forms import FORMS, top
from tedsl.compat.missing import lacking
from tedsl.compat.modules import submodule
from tedsl.compat.operators import CHANGED
from tedsl.compat.schedule import Schedule
from tedsl.compat.target import Target
from tedsl.compat.values import adapted, matched, unwrap
from tedsl.errors import DTypeError
from tedsl.graph.ops.registry import operator_names
from tedsl.lang import functions

_Function = Callable[..., Any]


def _reduction(function: _Function) -> _Function:
    """An empty list of axes means all of them."""
    return lambda data, axis=None, keepdims=False: function(
        data, None if axis == [] else axis, keepdims
    )


def _position(function: _Function) -> _Function:
    return lambda data, axis=None, keepdims=False, select_last_index=False: function(
        data, None if axis == [] else axis, keepdims, select_last_index=select_last_index
    )


def _matmul(a: Any, b: Any, transp_a: bool = False, transp_b: bool = False) -> Any:
    return ours.matmul(ours.transpose(a) if transp_a else a, ours.transpose(b) if transp_b else b)


def _take(a: Any, indices: Any, axis: Any = None, batch_dims: Any = 0, mode: Any = "clip") -> Any:
    return ours.take(a, indices, axis, versions.take_mode(batch_dims, mode))


def _argsort(
    data: Any,
    valid_count: Any = None,
    axis: int = -1,
    is_ascend: Any = True,
    dtype: str = "float32",
) -> Any:
    if valid_count is not None:
        raise DTypeError("argsort: valid_count is not supported; give the axis by name")
    return ours.argsort(data, axis, not is_ascend).astype(dtype)


def _strided_slice(
    a: Any, begin: Any, end: Any, strides: Any = None, axes: Any = None, slice_mode: Any = "end"
) -> Any:
    return ours.strided_slice(a, begin, end, strides, *versions.slice_options(axes, slice_mode))


_AS_IN_TIR = f"{tir.FLOAT_FUNCTIONS} abs ceil floor isfinite isinf isnan power round trunc"
_AS_IN_TE = (
    "add subtract multiply left_shift right_shift bitwise_and bitwise_or bitwise_xor less "
    "less_equal equal not_equal"
)
_ON_OUR_TENSORS: dict[str, _Function] = {
    **{name: getattr(ours, name) for name in operator_names()},
    **{
        f"{home}.{name}": getattr(getattr(ours, home), name)
        for home in ("image", "nn", "vision")
        for name in operator_names(home)
    },
    **CHANGED,
    **{name: FORMS[name] for name in ("scatter_add", "sliding_window", "trilu")},
    **{name: _reduction(CHANGED[name]) for name in ("prod", "sum")},
    **{name: _position(CHANGED[name]) for name in ("argmax", "argmin")},
    **{name: _reduction(getattr(ours, name)) for name in ("all", "any", "max", "min")},
    "adv_index": lambda data, indices: FORMS["adv_index"]([data, *indices]),
    "arange": lambda start, stop=None, step=1, dtype="float32": ours.arange(
        start, stop, step, dtype
    ),
    "argsort": _argsort,
    "argwhere": lambda output_shape, condition: CHANGED["argwhere"](condition),
    "clip": lambda x, a_min, a_max: CHANGED["clip"](x, a_min, a_max),
    "flip": lambda a, axis=0: ours.flip(a, axis),
    "full": lambda shape, dtype, fill_value: ours.full(fill_value, shape, dtype),
    "identity": ours.copy,
    "matmul": _matmul,
    "reshape": lambda a, newshape: ours.reshape(a, newshape, allowzero=True),
    "scatter_elements": ours.scatter,
    "searchsorted": lambda sorted_sequence, values, right=False, out_dtype="int64": FORMS[
        "searchsorted"
    ](sorted_sequence, values, right, out_dtype),
    "shape": ours.shape_of,
    "sort": lambda data, axis=-1, is_ascend=True: ours.sort(data, axis, not is_ascend),
    "strided_slice": _strided_slice,
    "take": _take,
    "topk": lambda data, k=1, axis=-1, ret_type="both", is_ascend=False, dtype="int64": top(
        ours, data, k, axis, ret_type, is_ascend, dtype
    ),
    **topi_nn.OPERATORS,
}
_ELEMENTWISE: dict[str, _Function] = {
    **{name: getattr(tir, name) for name in _AS_IN_TIR.split()},
    **{name: matched(getattr(functions, name)) for name in _AS_IN_TE.split()},
    **{"greater": matched(operator.gt), "greater_equal": matched(operator.ge)},
    **{"divide": tir.div, "floor_divide": tir.floordiv, "floor_mod": tir.floormod},
    "cast": lambda data, dtype: data.astype(dtype),
    **{"maximum": tir.Max, "minimum": tir.Min, "mod": tir.truncmod},
}
_OPERATORS = {
    name: versions.under_any_names(_ELEMENTWISE.get(name) or adapted(function), f"topi.{name}")
    for name, function in _ON_OUR_TENSORS.items()
    if name not in relay_ops.WITHHELD
}


def _family(home: str) -> dict[str, _Function]:
    parts = {name: name.rpartition(".") for name in _OPERATORS}
    return {short: _OPERATORS[name] for name, (own, _, short) in parts.items() if own == home}


def _default_schedule(target: str | None, outs: Any, *args: object, **named: object) -> Schedule:
    return Schedule(schedules.auto(unwrap(outs), str(Target(target))))


def _for_target(name: str, target: str | None, *aliases: str) -> Any:
    """A module in which `schedule_dense`, `schedule_injective` and the like are all the default."""
    module = submodule(
        f"{__name__}.{name}", "topi.nn and schedules.auto", *aliases, **_family("nn")
    )
    missing = module.__getattr__
    module.__getattr__ = lambda name: (
        partial(_default_schedule, target) if name.startswith("schedule_") else missing(name)
    )
    return module


def _get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """Constants become ints, and other sizes stay as they are."""
    return tuple(x if isinstance(x := unwrap(size), int) else size for size in in_tuple)


nn, image, vision = (
    submodule(f"{__name__}.{home}", "the package topi", **_family(home))
    for home in ("nn", "image", "vision")
)
nn.utils = nn.util = submodule(
    f"{__name__}.nn.utils", "topi.nn", "util", get_pad_tuple=nn.get_pad_tuple
)
generic = x86 = _for_target("generic", None, "x86")
cuda = _for_target("cuda", "cuda")
utils = util = submodule(
    f"{__name__}.utils", "tensor.shape", "util", get_const_int=int, get_const_tuple=_get_const_tuple
)
_missing = lacking("topi", "the package topi")


def __getattr__(name: str) -> Any:
    return _OPERATORS.get(name) or _missing(name)


__all__ = ["cuda", "generic", "image", "nn", "util", "utils", "vision", "x86", *_family("")]
