"""Where a call's arrays live: their device, their library's stream, and how it makes new ones."""

import sys
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tedsl.arrays import numpy_dtype
from tedsl.errors import ArgumentError
from tedsl.runtime.cuda import driver
from tedsl.runtime.cuda.dlpack import CUDA, View, addresses_of, capsule_of, gpu_of, view_of
from tedsl.runtime.cuda.driver import DEFAULT_STREAM
from tedsl.runtime.cuda.memory import Stream


class GpuArray:
    """An array on a GPU, for programs that use no library with arrays of its own there.

    `tedsl.to_gpu` makes one, `np.asarray` copies it back, and DLPack shares it.
    """

    def __init__(self, view: View, gpu: int) -> None:
        self._view, self._gpu = view, gpu
        self.shape, self.dtype, self.ndim = view.shape, view.dtype, view.ndim

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._gpu

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        **options: Any,
    ) -> object:
        if options.get("copy") or options.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError("a GpuArray is shared only where it lies; np.asarray copies it back")
        if stream not in (None, -1, DEFAULT_STREAM):
            wait(self._gpu)
            _outlive_all_streams(self._view, driver.device(self._gpu))
        return capsule_of(self._view, self._gpu, max_version)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("an array on the GPU can reach NumPy only as a copy")
        with (device := driver.device(self._gpu)).current():
            return np.asarray(Stream(device, DEFAULT_STREAM).download(self._view), dtype)

    def __reduce__(self) -> tuple[object, ...]:
        return to_gpu, (np.asarray(self), self._gpu)

    def __repr__(self) -> str:
        return f"<GpuArray {self.dtype}{self.shape} on GPU {self._gpu}>"


def to_gpu(array: np.typing.ArrayLike, gpu: int = 0) -> GpuArray:
    """A copy of an array on a GPU. Kernels that are given such arrays return them too."""
    array = np.asarray(array)
    if not isinstance(gpu, int) or not 0 <= gpu < 2**31:
        raise ArgumentError(f"a GPU is given by its number, from 0, but got {gpu!r}")
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise ArgumentError(f"an array on the GPU holds numbers, but this one holds {array.dtype}")
    with (device := driver.device(gpu)).current():
        stream = Stream(device, DEFAULT_STREAM)
        view = stream.upload(array, "the copy")
        stream.wait()
    return GpuArray(view, gpu)


def wait(gpu: int) -> None:
    """Return when a GPU has done all that it was given, on any stream."""
    driver.device(gpu).call("cuCtxSynchronize")


def _outlive_all_streams(view: View, device: driver.Device) -> None:
    """Memory goes back in the order of its own stream. Later finalizers run first."""
    weakref.finalize(view.owner, device.call, "cuCtxSynchronize").atexit = False


def layout_of(array: object) -> np.ndarray:
    """For an array on a GPU, one with its shape, dtype and addresses, which must not be read."""
    library = Library([(where := f"this {type(array).__name__}", array)])
    with library.stream.device.current():
        view = view_of(array, library.stream.handle, where)
    return addresses_of(view).view(view.dtype)


def copy_into(target: object, source: object) -> None:
    """Between two arrays of one shape and dtype on a GPU."""
    library = Library([("the target", target), ("the source", source)])
    with (stream := library.stream).device.current():
        stream.copy(*(view_of(array, stream.handle, "the array") for array in (source, target)))


def to_host(array: Any) -> np.ndarray:
    """A copy of any library's array on a GPU."""
    library = Library([("the array", array)])
    with library.stream.device.current():
        return library.stream.download(view_of(array, library.stream.handle, "the array"))


class Resident:
    """An array that never changes, such as a weight. Each GPU gets its copy once."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self._views = array, dict[driver.Device, View]()

    def on(self, device: driver.Device) -> View:
        if device not in self._views:
            stream = Stream(device, DEFAULT_STREAM)
            view = stream.upload(self.array, "a constant")
            stream.wait()  # Other streams will read it.
            _outlive_all_streams(view, device)
            self._views.setdefault(device, view)
        return self._views[device]


class Library:
    """The library of the first array on a GPU. With none, arrays are NumPy's, and are copied."""

    def __init__(self, arrays: Iterable[tuple[str, object]]) -> None:
        """`arrays` are the arguments that lie somewhere, each with how a message names it."""
        places = {gpu_of(value): (where, value) for where, value in reversed(list(arrays))}
        if len(places) > 1:
            said = [
                f"{x[0]} is on {'the CPU' if n is None else f'GPU {n}'}" for n, x in places.items()
            ]
            raise ArgumentError(f"{said[-1]}, but {said[0]}; move them to one device")
        gpu = next(iter(places), None)
        self.is_on_host = gpu is None
        self._model: Any = None if gpu is None else places[gpu][1]
        self._name = type(self._model).__module__.partition(".")[0]
        self.stream = Stream(driver.device(gpu or 0), self._current_stream(gpu) or DEFAULT_STREAM)

    def _current_stream(self, gpu: int | None) -> int:
        if self._name == "cupy":
            with self._model.device:
                return int(sys.modules["cupy"].cuda.get_current_stream().ptr)
        if self._is_torch:
            return int(sys.modules["torch"].cuda.current_stream(gpu).cuda_stream)
        return DEFAULT_STREAM

    @property
    def _is_torch(self) -> bool:
        return "torch" in sys.modules and isinstance(self._model, sys.modules["torch"].Tensor)

    @property
    def must_wait(self) -> bool:
        """Whether the library, like JAX, may reuse memory without regard to our stream."""
        return not (self._is_torch or self._name in ("cupy", "tedsl"))

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        """A new array from the library's own allocator, if it has one that follows the stream."""
        if self._is_torch:
            return self._model.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))
        if self._name != "cupy":
            return None
        with self._model.device:
            return sys.modules["cupy"].empty(shape, numpy_dtype(dtype))

    def result(self, view: View) -> Any:
        """A view of our own memory as the caller's kind of array."""
        if self.is_on_host:
            return self.stream.download(view)
        array = GpuArray(view, self.stream.device.number)
        namespace = getattr(self._model, "__array_namespace__", None)
        return namespace().from_dlpack(array) if namespace else array
