"""`tvm.topi`: the operators whose signatures and results are known, each in TVM's form."""

import operator
from collections.abc import Callable
from typing import Any

import schedules
import topi as ours
from tedsl import te
from tedsl.compat import tir
from tedsl.compat.missing import lacking, namespace
from tedsl.compat.operators import CHANGED
from tedsl.compat.schedule import Schedule
from tedsl.compat.values import adapted, matched, unwrap
from tedsl.errors import ArgumentError
from tedsl.lang import functions

_Function = Callable[..., Any]


def _reduction(function: _Function) -> _Function:
    """An empty list of axes means all of them."""
    return lambda data, axis=None, keepdims=False: function(
        data, None if axis == [] else axis, keepdims
    )


def _matmul(a: Any, b: Any, transp_a: bool = False, transp_b: bool = False) -> Any:
    return ours.matmul(ours.transpose(a) if transp_a else a, ours.transpose(b) if transp_b else b)


def _take(a: Any, indices: Any, axis: Any = None, *, mode: Any = "clip") -> Any:
    return ours.take(a, indices, axis, mode)


def _dense(data: Any, weight: Any, bias: Any = None, out_dtype: Any = None) -> Any:
    product = ours.nn.dense(data, weight, out_dtype=out_dtype or "")
    return product if bias is None else product + bias.astype(product.dtype)


def _conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    dilation: Any = 1,
    data_layout: str = "NCHW",
    *,
    kernel_layout: str = "",
    out_dtype: Any = None,
    layout: str = "",
    groups: Any = 1,
) -> Any:
    layout = layout or data_layout
    kernel_layout = kernel_layout or ("OIHW" if layout == "NCHW" else "HWIO")
    options: Any = {
        "data_layout": layout,
        "kernel_layout": kernel_layout,
        "out_dtype": out_dtype or "",
    }
    return ours.nn.conv2d(input, filter, strides, padding, dilation, groups, **options)


def _conv2d_in(layout: str) -> _Function:
    return lambda Input, Filter, stride, padding, dilation, out_dtype=None: _conv2d(
        Input, Filter, stride, padding, dilation, layout, out_dtype=out_dtype
    )


def _depthwise_conv2d_nchw(
    Input: Any, Filter: Any, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
) -> Any:
    """The filter is (channels, multiplier, height, width)."""
    weight, groups = ours.reshape(Filter, (-3, -2)), Input.shape[1]
    weight = ours.expand_dims(weight, 1)
    return _conv2d(Input, weight, stride, padding, dilation, out_dtype=out_dtype, groups=groups)


def _pad(
    data: Any, pad_before: Any, pad_after: Any = None, pad_value: Any = 0.0, name: str = "PadInput"
) -> Any:
    widths = list(zip(pad_before, pad_after or pad_before, strict=True))
    return ours.nn.pad(data, widths, te.const(pad_value, data.dtype).value)


def _pooling(form: str, pool_type: str) -> Any:
    if pool_type not in ("max", "avg"):
        raise ArgumentError(f'pool_type must be "max" or "avg", but got {pool_type!r}')
    return getattr(ours.nn, f"{form}{pool_type}_pool2d")


def _pool2d(
    data: Any,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> Any:
    more = [count_include_pad] if pool_type == "avg" else []
    pool = _pooling("", pool_type)
    return pool(data, kernel, stride, padding, layout, ceil_mode, *more, dilation=dilation)


_AS_OURS = (
    "broadcast_to cast concatenate expand_dims full_like gather_nd layout_transform ndarray_size "
    "negative repeat sign split squeeze stack tile transpose bitwise_not logical_and logical_not "
    "logical_or logical_xor"
)
_AS_IN_TIR = (
    "abs ceil cos erf exp floor isfinite isinf isnan log log2 power round rsqrt sigmoid sin sqrt "
    "tanh trunc"
)
_AS_IN_TE = (
    "add subtract multiply left_shift right_shift bitwise_and bitwise_or bitwise_xor less "
    "less_equal equal not_equal"
)
_ON_OUR_TENSORS: dict[str, _Function] = {
    **{name: getattr(ours, name) for name in _AS_OURS.split()},
    **{name: CHANGED[name] for name in ("cumprod", "cumsum", "where")},
    **{name: _reduction(CHANGED[name]) for name in ("argmax", "argmin", "prod", "sum")},
    **{name: _reduction(getattr(ours, name)) for name in ("all", "any", "max", "min")},
    "clip": lambda x, a_min, a_max: CHANGED["clip"](x, a_min, a_max),
    "flip": lambda a, axis=0: ours.flip(a, axis),
    "full": lambda shape, dtype, fill_value: ours.full(fill_value, shape, dtype),
    "identity": ours.copy,
    "matmul": _matmul,
    "reshape": lambda a, newshape: ours.reshape(a, newshape, allowzero=True),
    "shape": ours.shape_of,
    "strided_slice": lambda a, begin, end, strides=None: ours.strided_slice(a, begin, end, strides),
    "take": _take,
}
_NN: dict[str, _Function] = {
    **{name: getattr(ours.nn, name) for name in ("leaky_relu", "log_softmax", "relu", "softmax")},
    "adaptive_pool": lambda data, output_size, pool_type, layout="NCHW": _pooling(
        "adaptive_", pool_type
    )(data, output_size, layout),
    "batch_matmul": lambda x, y, **options: ours.nn.batch_matmul(x, y, **options),
    "conv2d": _conv2d,
    "conv2d_nchw": _conv2d_in("NCHW"),
    "conv2d_nhwc": _conv2d_in("NHWC"),
    "dense": _dense,
    "depthwise_conv2d_nchw": _depthwise_conv2d_nchw,
    "flatten": ours.nn.batch_flatten,
    "global_pool": lambda data, pool_type, layout="NCHW": _pooling("global_", pool_type)(
        data, layout
    ),
    "pad": _pad,
    "pool": lambda data, kernel, stride, *rest, **named: _pool2d(
        data, kernel, stride, 1, *rest, **named
    ),
    "pool2d": _pool2d,
}
_ELEMENTWISE: dict[str, _Function] = {
    **{name: getattr(tir, name) for name in _AS_IN_TIR.split()},
    **{name: matched(getattr(functions, name)) for name in _AS_IN_TE.split()},
    **{"greater": matched(operator.gt), "greater_equal": matched(operator.ge)},
    **{"divide": tir.div, "floor_divide": tir.floordiv, "floor_mod": tir.floormod},
    **{"maximum": tir.Max, "minimum": tir.Min, "mod": tir.truncmod},
}


class _Schedules:
    """Each of TVM's `schedule_dense`, `schedule_injective` and the like is `schedules.auto`."""

    def __getattr__(self, name: str) -> _Function:
        if not name.startswith("schedule_"):
            lacking("topi.x86", "topi.nn and schedules.auto")(name)
        return lambda outs: Schedule(schedules.auto(unwrap(outs)))


generic = x86 = _Schedules()
nn = namespace("topi.nn", "the package topi", **{k: adapted(f) for k, f in _NN.items()})
utils = util = namespace(
    "topi.utils", "tensor.shape", get_const_int=int, get_const_tuple=lambda s: tuple(unwrap(s))
)
_OPERATORS = _ELEMENTWISE | {name: adapted(f) for name, f in _ON_OUR_TENSORS.items()}


def __getattr__(name: str) -> Any:
    return _OPERATORS.get(name) or lacking("topi", "the package topi")(name)


__all__ = ["generic", "nn", "util", "utils", "x86", *_OPERATORS]
