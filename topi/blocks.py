"""Moving blocks of pixels between an image's channels and its height and width."""

from typing import Literal, TypeAlias

from tedsl import te
from tedsl.errors import ArgumentError
from tedsl.lang import Tensor, Value, exact_quotient
from topi.layout import Layout
from topi.shapes import ravel, unravel
from topi.signature import Size, operator

Plain: TypeAlias = Literal["NCHW", "NHWC"]
Mode: TypeAlias = Literal["DCR", "CRD"]

_ORDERS = {"DCR": "HWC", "CRD": "CHW"}


def _sizes(data: Tensor, block_size: int, layout: str) -> dict[str, Size]:
    if block_size < 1:
        raise ArgumentError(f"block_size must be at least 1, but got {block_size}")
    return Layout(layout).logical_shape(data.shape, "data")


def _divided(size: Size, by: int, data: Tensor) -> Size:
    te.require(size % by == 0, f"{by} does not divide the size {size} of {data.shape}")
    return exact_quotient(size, by)


@operator
def depth_to_space(
    data: Tensor, block_size: int, layout: Plain = "NCHW", mode: Mode = "DCR"
) -> Tensor:
    """Turn each pixel into a square block of pixels, with `block_size ** 2` times fewer channels.

    The old channels run over the block's row, its column and the new channel ("DCR"), or over the
    new channel first ("CRD", PyTorch's `pixel_shuffle`).

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.depth_to_space)(np.arange(4).reshape(1, 4, 1, 1), 2).tolist()
    [[[[0, 1], [2, 3]]]]
    """
    old, order = _sizes(data, block_size, layout), _ORDERS[mode]
    depth = {"C": _divided(old["C"], block_size**2, data), "H": block_size, "W": block_size}
    new = old | {"C": depth["C"]} | {axis: old[axis] * block_size for axis in "HW"}

    def element(*index: Value) -> Value:
        at: dict[str, Size] = dict(zip(layout, index, strict=True))
        inner = [at[axis] if axis == "C" else at[axis] % block_size for axis in order]
        at |= {axis: at[axis] // block_size for axis in "HW"}
        at["C"] = ravel(inner, [depth[axis] for axis in order])
        return data[[at[axis] for axis in layout]]

    return te.compute([new[axis] for axis in layout], element, name="depth_to_space")


@operator
def space_to_depth(
    data: Tensor, block_size: int, layout: Plain = "NCHW", mode: Mode = "DCR"
) -> Tensor:
    """The inverse of `depth_to_space`. With "CRD" it is PyTorch's `pixel_unshuffle`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.space_to_depth)(np.arange(4).reshape(1, 1, 2, 2), 2).shape
    (1, 4, 1, 1)
    """
    old, order = _sizes(data, block_size, layout), _ORDERS[mode]
    depth = {"C": old["C"], "H": block_size, "W": block_size}
    new = old | {axis: _divided(old[axis], block_size, data) for axis in "HW"}
    new["C"] = old["C"] * block_size**2

    def element(*index: Value) -> Value:
        at: dict[str, Size] = dict(zip(layout, index, strict=True))
        inner = dict(zip(order, unravel(at["C"], [depth[axis] for axis in order]), strict=True))
        at |= {"C": inner["C"]} | {axis: at[axis] * block_size + inner[axis] for axis in "HW"}
        return data[[at[axis] for axis in layout]]

    return te.compute([new[axis] for axis in layout], element, name="space_to_depth")
