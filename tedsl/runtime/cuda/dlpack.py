"""Arrays on a GPU, from other libraries and to them, through DLPack's capsules."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any, NamedTuple

import numpy as np

from tedsl.arrays import BFLOAT16, numpy_dtype
from tedsl.errors import DTypeError

CUDA, CUDA_MANAGED = 2, 13
"""DLPack's kinds of device that a kernel can read."""
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL, _BFLOAT, _READ_ONLY = 6, 4, 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("manager", c_uint64 * 2),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class View(NamedTuple):
    """Elements on a device, which stay there for as long as `owner` lives. Strides are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    owner: object
    writable: bool = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def __array_interface__(self) -> dict[str, object]:
        """So that NumPy can reason about the addresses. Nothing may read them."""
        type = f"u{self.dtype.itemsize}" if self.dtype.name == BFLOAT16 else self.dtype.str
        data = self.address or 256, False
        return {
            "version": 3,
            "data": data,
            "shape": self.shape,
            "strides": self.strides,
            "typestr": type,
        }


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    strides = [itemsize]
    for extent in reversed(shape):
        strides.append(strides[-1] * max(extent, 1))
    return tuple(strides[-2::-1])


def gpu_of(value: object) -> int | None:
    """The number of the GPU that an array of any library lies on; None for anything else."""
    if isinstance(value, type | np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    kind, number = value.__dlpack_device__()
    return int(number) if kind in (CUDA, CUDA_MANAGED) else None


def _opened(capsule: object) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    address = _address_in(capsule, name := _name_of(capsule))
    if name == b"dltensor":
        return _Tensor.from_address(address), 0
    versioned = _Versioned.from_address(address)
    return versioned.tensor, versioned.flags


def view_of(array: Any, stream: int, where: str) -> View:
    """An array's memory, which its library makes ready for the work that is queued on `stream`."""
    # PyTorch exports a lazily negated view as its memory holds it, without the sign.
    if getattr(array, "is_neg", bool)():
        raise DTypeError(f"{where} is a lazily negated tensor; pass its .resolve_neg()")
    try:
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            capsule = array.__dlpack__(stream=stream)
        tensor, flags = _opened(capsule)
        dtype = numpy_dtype(
            "bool" if tensor.code == _BOOL else f"{_KINDS[tensor.code]}{tensor.bits}"
        )
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise DTypeError(f"{where} cannot be used as an array on the GPU: {error}") from error
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = dense_strides(shape, dtype.itemsize)
    if tensor.strides:
        strides = tuple(stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim])
    address = tensor.data + tensor.byte_offset
    return View(address, shape, strides, dtype, capsule, not flags & _READ_ONLY)


class _Exported:
    """NumPy would take a `View` for a sequence."""

    def __init__(self, view: View) -> None:
        self.view, self.__array_interface__ = view, view.__array_interface__


class _Addresses(np.ndarray):
    def __repr__(self) -> str:
        return f"<the addresses of {self.dtype}{self.shape} on a GPU>"

    __str__ = __repr__


def addresses_of(view: View) -> np.ndarray:
    """An array that must never be read, and that keeps the view alive."""
    return np.asarray(_Exported(view)).view(_Addresses)


def capsule_of(view: View, gpu: int, max_version: tuple[int, int] | None) -> object:
    """NumPy makes the capsule, as its deleter is safe on any thread, and this sets the device."""
    capsule = addresses_of(view).__dlpack__(max_version=max_version)
    tensor, _ = _opened(capsule)
    tensor.device_type, tensor.device_id = CUDA, gpu
    if view.dtype.name == BFLOAT16:
        tensor.code = _BFLOAT
    return capsule
