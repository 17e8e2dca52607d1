"""The shapes of weights, for those that a graph leaves untyped. See `Op` for what a rule gets."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tedsl.errors import ShapeError
from tedsl.graph.ir.types import ANY, TensorType
from tedsl.lang.sizes import requirements
from topi.layout import Layout

Shapes = dict[str, Any]


def _listed(value: object, count: int = 1) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,) * count


def _size(data: TensorType, axis: int) -> Any:
    if not -data.ndim <= axis < data.ndim:
        raise ShapeError(f"axis {axis} is out of range for data of rank {data.ndim}")
    return data.shape[axis]


def per_channel(*names: str) -> Callable[..., Shapes]:
    def rule(data: TensorType, axis: object = 1, **_: object) -> Shapes:
        return dict.fromkeys(names, tuple(_size(data, a) for a in _listed(axis)))

    return rule


def _dense(data: TensorType, units: object, **_: object) -> Shapes:
    return {} if units is None else {"weight": (units, _size(data, -1))}


def _convolution(data: TensorType, transposed: bool = False, **given: Any) -> Shapes:
    outputs, window, groups = given["channels"], given["kernel_size"], given["groups"]
    layout, kernel = Layout(given["data_layout"]), Layout(given["kernel_layout"])
    if outputs is None or window is None:
        return {}
    if data.ndim != len(layout.axes) or "C" not in layout.axes:
        raise ShapeError(f"shape {data.shape} does not have the layout {layout}")
    if (inputs := data.shape[layout.axes.index("C")]) is ANY:
        return {}
    inputs *= layout.factors.get("C", 1)
    spatial = [axis for axis in "DHW" if axis in kernel.axes]
    window = _listed(window, len(spatial))
    sizes = dict(zip(spatial, window, strict=False), O=outputs, I=inputs)
    if groups < 1 or len(window) != len(spatial) or set(sizes) != set(kernel.primal):
        raise ShapeError(f"no {kernel} weight has kernel_size={window} and groups={groups}")
    sizes["O" if transposed else "I"] //= groups
    with requirements():  # The operator states them again, for its own tensors.
        return dict.fromkeys(("weight", "kernel"), kernel.physical_shape(sizes))


WEIGHT_RULES: dict[str, Callable[..., Shapes]] = {
    "nn.dense": _dense,
    "nn.bias_add": per_channel("bias"),
    "nn.prelu": per_channel("weight"),
    "nn.batch_norm": per_channel("gamma", "beta", "moving_mean", "moving_var"),
    "nn.layer_norm": per_channel("gamma", "beta"),
    "nn.group_norm": per_channel("weight", "bias"),
    "nn.rms_norm": lambda normalized_shape, **_: {"weight": _listed(normalized_shape)},
    **{f"nn.conv{rank}d": _convolution for rank in (1, 2, 3)},
    **{f"nn.conv{rank}d_transpose": partial(_convolution, transposed=True) for rank in (1, 2, 3)},
    "nn.contrib_conv2d_nchwc": _convolution,
    "nn.contrib_depthwise_conv2d_nchwc": _convolution,
}
