"""The functions of the CUDA driver that are used, and its devices."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from typing import Any
from weakref import WeakSet

from tedsl.cuda_call import DRIVER_FUNCTIONS, OUT_OF_MEMORY
from tedsl.errors import TargetError
from tedsl.runtime import native

_Handle, _Address = c_void_p, c_uint64
PROTOTYPES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(_Handle), c_int],
    "cuCtxPushCurrent_v2": [_Handle],
    "cuCtxPopCurrent_v2": [POINTER(_Handle)],
    "cuCtxSynchronize": [],
    "cuModuleLoadData": [POINTER(_Handle), c_void_p],
    "cuModuleUnload": [_Handle],
    "cuModuleGetFunction": [POINTER(_Handle), _Handle, c_char_p],
    "cuFuncSetAttribute": [_Handle, c_int, c_int],
    "cuLaunchKernel": [_Handle, *[c_uint] * 7, _Handle, POINTER(c_void_p), POINTER(c_void_p)],
    "cuMemPoolCreate": [POINTER(_Handle), c_void_p],
    "cuMemPoolSetAttribute": [_Handle, c_int, c_void_p],
    "cuMemAllocFromPoolAsync": [POINTER(_Address), c_size_t, _Handle, _Handle],
    "cuMemFreeAsync": [_Address, _Handle],
    "cuMemsetD8Async": [_Address, c_ubyte, c_size_t, _Handle],
    "cuMemcpyHtoDAsync_v2": [_Address, c_void_p, c_size_t, _Handle],
    "cuMemcpyDtoHAsync_v2": [c_void_p, _Address, c_size_t, _Handle],
    "cuStreamSynchronize": [_Handle],
}
"""The parameters of each. All return a status, which is 0 for success."""
CONSTANTS = {
    "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75,
    "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76,
    "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 97,
    "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": 8,
    "CU_MEMPOOL_ATTR_RELEASE_THRESHOLD": 4,
    "CU_MEM_ALLOCATION_TYPE_PINNED": 1,
    "CU_MEM_LOCATION_TYPE_DEVICE": 1,
    "CUDA_ERROR_OUT_OF_MEMORY": OUT_OF_MEMORY,
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": 222,
}
DEFAULT_STREAM = 1
"""The driver and DLPack both know it by this number."""
_OLDEST = 11020  # CUDA 11.2 brought the pools of memory that follow a stream's order.
_KEPT_BYTES = 1 << 30  # What the pool keeps for later calls, of all that was given back.
_in_use: "WeakSet[Device]" = WeakSet()


def open_library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


class Driver:
    """The library. A function that fails raises an error."""

    def __init__(self) -> None:
        try:
            self._library = open_library()
        except OSError as error:
            raise TargetError(
                f"a kernel for cuda needs NVIDIA's driver, which did not load: {error}"
            ) from None
        self._process, self._functions = os.getpid(), dict[str, Any]()
        self.version = self.make("cuDriverGetVersion")
        if self.version < _OLDEST:
            raise self._too_old(f"tedsl needs {_spelled(_OLDEST)}")
        self.call("cuInit", 0)
        self.addresses = [
            ctypes.cast(getattr(self._library, name), c_void_p).value for name in DRIVER_FUNCTIONS
        ]
        self.devices: dict[int, Device] = {}

    def call(self, name: str, *args: object) -> None:
        if name not in self._functions:
            prototype = ctypes.CFUNCTYPE(c_int, *PROTOTYPES[name])
            self._functions[name] = ctypes.cast(getattr(self._library, name), prototype)
        if status := self._functions[name](*args):
            raise self.error(status, name)

    def make(self, name: str, *args: object) -> Any:
        """Call a function whose first parameter receives its result."""
        result = PROTOTYPES[name][0]._type_()
        self.call(name, ctypes.byref(result), *args)
        return result.value

    def error(self, status: int, name: str) -> Exception:
        if status == OUT_OF_MEMORY:
            return MemoryError("the GPU is out of memory")
        if status == CONSTANTS["CUDA_ERROR_UNSUPPORTED_PTX_VERSION"]:
            return self._too_old("this kernel's PTX is newer; build it for an older -arch, or")
        if os.getpid() != self._process:
            return TargetError('CUDA does not survive a fork; start processes by "spawn"')
        text = c_char_p(b"an unknown error")
        if name != "cuGetErrorString":
            self.call("cuGetErrorString", status, ctypes.byref(text))
        return TargetError(
            f"the CUDA driver failed in {name}: {(text.value or b'').decode()} ({status})"
        )

    def _too_old(self, because: str) -> TargetError:
        return TargetError(
            f"NVIDIA's driver supports {_spelled(self.version)}, but {because}: update it"
        )


def _spelled(version: int) -> str:
    return f"CUDA {version // 1000}.{version % 1000 // 10}"


class Device:
    """One GPU, in the primary context, which is the one that other libraries use too."""

    def __init__(self, driver: Driver, number: int) -> None:
        self.driver, self.number = driver, number
        handle = driver.make("cuDeviceGet", number)

        def attribute(name: str) -> int:
            key = CONSTANTS[f"CU_DEVICE_ATTRIBUTE_{name}"]
            return int(driver.make("cuDeviceGetAttribute", key, handle))

        self.architecture = 10 * attribute("COMPUTE_CAPABILITY_MAJOR")
        self.architecture += attribute("COMPUTE_CAPABILITY_MINOR")
        self.shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._context = driver.make("cuDevicePrimaryCtxRetain", handle)
        # A CUmemPoolProps: the kind of memory, no handles to share, and where it lies.
        kinds = (
            CONSTANTS["CU_MEM_ALLOCATION_TYPE_PINNED"],
            0,
            CONSTANTS["CU_MEM_LOCATION_TYPE_DEVICE"],
        )
        with self.current():
            self.pool = driver.make("cuMemPoolCreate", (c_int * 22)(*kinds, number))
            threshold = CONSTANTS["CU_MEMPOOL_ATTR_RELEASE_THRESHOLD"]
            driver.call("cuMemPoolSetAttribute", self.pool, threshold, (c_uint64 * 1)(_KEPT_BYTES))
        _in_use.add(self)
        self.copiers: dict[tuple[int, int], int] = {}
        """The functions that copy strided arrays, by rank and bytes in an element."""

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the driver's calls on this thread go to this device."""
        self.driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self.driver.make("cuCtxPopCurrent_v2")

    def call(self, name: str, *args: object) -> None:
        """Call a function from any thread, unless this process is a fork, which has no GPU."""
        if os.getpid() == self.driver._process:
            with self.current():
                self.driver.call(name, *args)


@native.once
def driver() -> Driver:
    return Driver()


def finish() -> None:
    """Return when each GPU in use has done all that it was given, by any library."""
    for each in list(_in_use):
        each.call("cuCtxSynchronize")


def device(number: int) -> Device:
    found = driver()
    return found.devices.get(number) or found.devices.setdefault(number, Device(found, number))
