"""`tvm.nd`: arrays, which on the CPU are NumPy's, and devices."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tedsl import arrays
from tedsl.compat.missing import lacking
from tedsl.errors import ShapeError, TargetError, TedslError
from tedsl.runtime.aligned import aligned_empty
from tedsl.runtime.cuda import driver
from tedsl.runtime.cuda.arrays import GpuArray, to_gpu, wait

_DEVICE_TYPES = {"llvm": 1, "cpu": 1, "c": 1, "1": 1, "cuda": 2, "gpu": 2, "nvptx": 2, "2": 2}


@dataclass(frozen=True, repr=False)
class Device:
    """The CPU, or one of NVIDIA's GPUs. The types are numbered as in DLPack."""

    device_type: int = 1
    device_id: int = 0

    @property
    def is_gpu(self) -> bool:
        return self.device_type == 2

    @property
    def exist(self) -> bool:
        with suppress(TedslError):
            return not self.is_gpu or bool(driver.device(self.device_id))
        return False

    def sync(self) -> None:
        """On the CPU, a call has finished when it returns."""
        if self.is_gpu:
            wait(self.device_id)

    def __repr__(self) -> str:
        return f"{'cuda' if self.is_gpu else 'cpu'}({self.device_id})"


def cpu(dev_id: int = 0) -> Device:
    return Device()


def cuda(dev_id: int = 0) -> Device:
    return Device(2, dev_id)


gpu = cuda


def _type_of(target: object) -> int | None:
    return _DEVICE_TYPES.get(str(target).partition(" ")[0])


def device(dev_type: Any, dev_id: int = 0) -> Device:
    if _type_of(dev_type) is None:
        raise TargetError(f'there is no device {dev_type!r}; use "llvm" or "cuda"')
    return cpu() if _type_of(dev_type) == 1 else cuda(dev_id)


def is_enabled(dev_type: Any) -> bool:
    """Whether this machine can run code for a target."""
    return _type_of(dev_type) is not None and device(dev_type).exist


class NDArray:
    shape = property(lambda self: self.data.shape)
    dtype = property(lambda self: self.data.dtype.name)

    def __init__(self, data: np.ndarray | GpuArray) -> None:
        self.data = data

    @property
    def device(self) -> Device:
        return cuda(self.data.__dlpack_device__()[1]) if isinstance(self.data, GpuArray) else cpu()

    ctx = context = device

    def numpy(self) -> np.ndarray:
        """A copy."""
        return np.array(self.data)

    asnumpy = numpy

    def copyfrom(self, source: Any) -> "NDArray":
        source = np.asarray(as_numpy(source))
        if source.shape != self.shape:
            raise ShapeError(f"cannot copy an array of shape {source.shape} into {self.shape}")
        if isinstance(self.data, GpuArray):
            self.data = to_gpu(source.astype(self.data.dtype), self.device.device_id)
        else:
            self.data[...] = source
        return self

    def copyto(self, target: Any) -> "NDArray":
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self, target)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.data, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.data.__dlpack_device__()

    def __str__(self) -> str:
        return str(self.numpy())

    def __repr__(self) -> str:
        return f"<NDArray shape={self.shape}, {self.device}>\n{self.numpy()!r}"


def as_numpy(value: Any) -> Any:
    """The array inside an `NDArray`, in tuples and lists too. Anything else is left as it is."""
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(as_numpy, value))
    return value.data if isinstance(value, NDArray) else value


def array(arr: Any, device: Any = None, *, ctx: Any = None) -> NDArray:
    source = np.asarray(as_numpy(arr))
    if (where := device or ctx) and where.is_gpu:
        return NDArray(to_gpu(source, where.device_id))
    return empty(source.shape, source.dtype).copyfrom(source)


def empty(shape: Any, dtype: Any = "float32", device: Any = None, *, ctx: Any = None) -> NDArray:
    """It starts on a cache line, as TVM's arrays do."""
    shape = shape if isinstance(shape, Iterable) else [shape]
    data = aligned_empty([int(size) for size in shape], arrays.numpy_dtype(dtype).name)
    return array(data, where) if (where := device or ctx) and where.is_gpu else NDArray(data)


def from_dlpack(tensor: Any) -> NDArray:
    return NDArray(arrays.from_dlpack(tensor))


__getattr__ = lacking("nd", "NumPy")
__all__ = ["NDArray", "array", "cpu", "cuda", "device", "empty", "from_dlpack", "gpu"]
