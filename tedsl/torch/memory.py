"""PyTorch's tensors as NumPy's arrays and back, on the same memory."""

from typing import NamedTuple

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

import topi
from tedsl import te
from tedsl.arrays import BFLOAT16, numpy_dtype
from tedsl.errors import DTypeError
from tedsl.lang import Tensor, Value


class Strides(NamedTuple):
    """Where the elements of a tensor lie in a dense array."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    order: tuple[int, ...] | None
    """The tensor's axis for each of the array's, if the array holds each element just once."""

    def read(self, dense: Tensor) -> Tensor:
        if self.order is not None:
            return topi.transpose(dense, np.argsort(self.order).tolist())

        def element(*index: Value) -> Value:
            return dense(sum(at * stride for at, stride in zip(index, self.strides, strict=True)))

        return te.compute(self.shape, element, name=f"{dense.name}.strided")


def dense(tensor: torch.Tensor) -> tuple[torch.Tensor, Strides]:
    """A contiguous view of all the memory that a tensor spans, and how to read the tensor in it."""
    shape, strides = tuple(tensor.shape), tensor.stride()
    order = tuple(sorted(range(len(shape)), key=lambda axis: -strides[axis]))
    if (permuted := tensor.permute(order)).is_contiguous():
        return permuted, Strides(shape, strides, order)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return tensor.as_strided((span,), (1,)), Strides(shape, strides, None)


class _Exported:
    """`Tensor.numpy` would forbid resizing the storage for good, and `__dlpack__` is slow."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __dlpack__(self, **_: object) -> object:
        return to_dlpack(self.tensor)


def as_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype is torch.bfloat16:
        return as_array(tensor.view(torch.int16)).view(numpy_dtype(BFLOAT16))
    try:
        return np.from_dlpack(_Exported(tensor.resolve_neg() if tensor.is_neg() else tensor))  # type: ignore[arg-type]
    except (BufferError, RuntimeError):
        raise DTypeError(
            f"an operator takes dense tensors on the CPU or a GPU, of tedsl's dtypes, but got one "
            f"of {tensor.dtype} on {tensor.device} with the layout {tensor.layout}"
        ) from None


def as_tensor(array: np.ndarray | torch.Tensor) -> torch.Tensor:
    """A kernel that was given tensors on a GPU has returned one."""
    if not isinstance(array, np.ndarray):
        return array
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)
