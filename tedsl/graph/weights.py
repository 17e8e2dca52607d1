"""The shapes of weights, for those that a graph leaves untyped. See `Op` for what a rule gets."""

from collections.abc import Callable
from typing import Any

from tedsl.errors import ShapeError
from tedsl.graph.types import ANY, TensorType
from topi.layout import Layout

Shapes = dict[str, Any]


def _size(data: TensorType, axis: int) -> Any:
    if not -data.ndim <= axis < data.ndim:
        raise ShapeError(f"axis {axis} is out of range for data of rank {data.ndim}")
    return data.shape[axis]


def _per_channel(*names: str, axis: int = 1) -> Callable[..., Shapes]:
    def rule(data: TensorType, **arguments: Any) -> Shapes:
        return dict.fromkeys(names, (_size(data, arguments.get("axis", axis)),))

    return rule


def _dense(data: TensorType, units: Any, **_: Any) -> Shapes:
    return {} if units is None else {"weight": (units, _size(data, -1))}


def _convolution(transposed: bool = False) -> Callable[..., Shapes]:
    def rule(data: TensorType, channels: Any, kernel_size: Any, **given: Any) -> Shapes:
        if channels is None or kernel_size is None or ANY in map(_plain, data.shape[1:2]):
            return {}
        return {}

    return rule


def _plain(size: Any) -> Any:
    return size if size is ANY else None


WEIGHT_RULES: dict[str, Callable[..., Shapes]] = {
    "nn.dense": _dense,
    "nn.bias_add": _per_channel("bias"),
    "nn.batch_norm": _per_channel("gamma", "beta", "moving_mean", "moving_var"),
    "nn.layer_norm": _per_channel("gamma", "beta"),
}
