"""`tvm.nd`: arrays, which here are NumPy's, and the one device."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tedsl import arrays
from tedsl.compat.missing import lacking
from tedsl.errors import ShapeError, TargetError
from tedsl.runtime.aligned import aligned_empty


class Device:
    device_type, device_id, exist = 1, 0, True

    def sync(self) -> None:
        """A call has finished when it returns."""

    def __repr__(self) -> str:
        return "cpu(0)"


_CPU = Device()


def cpu(dev_id: int = 0) -> Device:
    return _CPU


def is_cpu(dev_type: Any) -> bool:
    return str(dev_type).partition(" ")[0] in ("llvm", "cpu", "c", "1")


def device(dev_type: Any, dev_id: int = 0) -> Device:
    if not is_cpu(dev_type):
        raise TargetError(f'there is no device {dev_type!r}: tedsl runs on CPUs; use "llvm"')
    return _CPU


class NDArray:
    shape = property(lambda self: self.data.shape)
    dtype = property(lambda self: self.data.dtype.name)
    device = ctx = context = _CPU

    def __init__(self, data: np.ndarray) -> None:
        self.data = data

    def numpy(self) -> np.ndarray:
        """A copy."""
        return self.data.copy()

    asnumpy = numpy

    def copyfrom(self, source: Any) -> "NDArray":
        source = np.asarray(as_numpy(source))
        if source.shape != self.shape:
            raise ShapeError(f"cannot copy an array of shape {source.shape} into {self.shape}")
        self.data[...] = source
        return self

    def copyto(self, target: Any) -> "NDArray":
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.data, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.data.__dlpack_device__()

    def __str__(self) -> str:
        return str(self.data)

    def __repr__(self) -> str:
        return f"<NDArray shape={self.shape}, cpu(0)>\n{self.data!r}"


def as_numpy(value: Any) -> Any:
    """The array inside an `NDArray`, in tuples and lists too. Anything else is left as it is."""
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(as_numpy, value))
    return value.data if isinstance(value, NDArray) else value


def array(arr: Any, device: Any = None, *, ctx: Any = None) -> NDArray:
    source = np.asarray(as_numpy(arr))
    return empty(source.shape, source.dtype).copyfrom(source)


def empty(shape: Any, dtype: Any = "float32", device: Any = None, *, ctx: Any = None) -> NDArray:
    """It starts on a cache line, as TVM's arrays do."""
    shape = shape if isinstance(shape, Iterable) else [shape]
    return NDArray(aligned_empty([int(size) for size in shape], arrays.numpy_dtype(dtype).name))


def from_dlpack(tensor: Any) -> NDArray:
    return NDArray(arrays.from_dlpack(tensor))


__getattr__ = lacking("nd", "NumPy")
__all__ = ["NDArray", "array", "cpu", "device", "empty", "from_dlpack"]
