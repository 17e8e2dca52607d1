"""A fake CUDA driver, as C functions, whose kernels run in the interpreter.

Work is done as soon as it is queued. What a real driver would answer with an error, or with
undefined behaviour, is kept as a `Fault`, which `installed` raises at its end.
"""

import ctypes
import gc
import math
import os
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import numpy as np

from tedsl.runtime import native
from tedsl.runtime.cuda import driver
from tedsl.runtime.cuda.driver import CONSTANTS, PROTOTYPES
from tests.gpu.rig.machine import WINDOWS, launch
from tests.gpu.rig.memory import ABSENT, RUBBISH, UNWRITTEN, WRITTEN, Memory, Traffic
from tests.gpu.rig.parsing import Fault, Module

IS_REAL = os.environ.get("TEDSL_TEST_GPU") == "real"
"""Whether the tests that need no fake driver are to run on a GPU, as in `make gpu`."""
_GAP = 1024
_INVALID_VALUE, _NO_DEVICE, _INVALID_DEVICE, _LAUNCH_FAILED = 1, 100, 101, 719
_MESSAGES = {
    _NO_DEVICE: b"no CUDA-capable device is detected",
    _INVALID_DEVICE: b"invalid device ordinal",
}
_WITHOUT_CONTEXT = ("cuInit", "cuDriver", "cuGetError", "cuDevice", "cuCtxPush")
_callbacks = []  # Finalizers call them long after a test has ended.


class FakeDriver:
    """Its methods named cu... are those of cuda.h. All its devices have one memory."""

    def __init__(
        self, version=12040, gpus=2, architecture=86, memory=1 << 26, counts=False, speculates=False
    ):
        self.speculates = speculates
        self.version, self.gpus, self.architecture = version, gpus, architecture
        self.memory = Memory("global", memory, UNWRITTEN if speculates else WRITTEN)
        self.allocations = {}
        self.traffic = Traffic() if counts else None
        self.faults, self.calls, self.launches = [], Counter(), []
        self._objects, self._contexts = [None], threading.local()
        self.library = SimpleNamespace(**{name: self._as_c_function(name) for name in PROTOTYPES})

    def _as_c_function(self, name):
        def function(*args):
            self.calls[name] += 1
            try:
                if not name.startswith(_WITHOUT_CONTEXT) and not self._stack:
                    raise Fault(f"{name} is called with no current context")
                return getattr(self, name)(*args) or 0
            except BaseException as fault:  # ctypes would swallow even Ctrl-C.
                self.faults.append(fault)
                return _LAUNCH_FAILED

        _callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int, *PROTOTYPES[name])(function))
        return _callbacks[-1]

    @property
    def _stack(self):
        return vars(self._contexts).setdefault("stack", [])

    def _handle(self, thing):
        self._objects.append(thing)
        return len(self._objects) - 1

    def allocate(self, size):
        """The first gap that is wide enough, as an address on the device."""
        start = _GAP
        for taken, length in sorted(self.allocations.items()):
            if start + size + _GAP <= taken:
                break
            start = -(-(taken + length + _GAP) // 256) * 256
        if start + size + _GAP > len(self.memory.bytes):
            return None
        self.allocations[start] = size
        self.memory.state[start : start + size] = UNWRITTEN
        self.memory.bytes[start : start + size + _GAP] = RUBBISH
        return WINDOWS["global"] + start

    def write(self, address, data):
        span = self._span(address, len(data), UNWRITTEN)
        self.memory.bytes[span], self.memory.state[span] = np.frombuffer(data, np.uint8), WRITTEN

    def read(self, address, size):
        return self.memory.bytes[self._span(address, size, WRITTEN)].tobytes()

    def _span(self, address, size, least):
        span = slice(address - WINDOWS["global"], address - WINDOWS["global"] + size)
        states = self.memory.state[span] if span.start >= 0 else ()
        if len(states) < size or (size and states.min() < least):
            raise Fault("a copy touches memory that is out of range, or uninitialised")
        return span

    def cuInit(self, flags):
        return 0 if self.gpus else _NO_DEVICE

    def cuDriverGetVersion(self, version):
        version[0] = self.version

    def cuGetErrorString(self, status, text):
        text[0] = _MESSAGES.get(status, b"unspecified launch failure")

    def cuDeviceGet(self, device, number):
        device[0] = number
        return 0 if 0 <= number < self.gpus else _INVALID_DEVICE

    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = {75: self.architecture // 10, 76: self.architecture % 10, 97: 99 << 10}[
            attribute
        ]

    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = self._handle(device)

    def cuCtxPushCurrent_v2(self, context):
        self._stack.append(context)

    def cuCtxPopCurrent_v2(self, context):
        context[0] = self._stack.pop()

    def cuCtxSynchronize(self):
        pass

    def cuStreamSynchronize(self, stream):
        pass

    def cuModuleLoadData(self, handle, image):
        module = Module(ctypes.string_at(image).decode())
        if module.version > (self.version // 1000 - 4, self.version % 1000 // 10):
            return CONSTANTS["CUDA_ERROR_UNSUPPORTED_PTX_VERSION"]
        module.symbols = dict(module.variables)
        for name, variable in module.variables.items():
            if variable.space in ("global", "const"):
                module.symbols[name] = self.allocate(variable.size)
                self.write(module.symbols[name], variable.contents.ljust(variable.size, b"\0"))
        handle[0] = self._handle(module)

    def cuModuleUnload(self, handle):
        for address in self._objects[handle].symbols.values():
            if isinstance(address, int):
                self._free(address)
        self._objects[handle] = None

    def cuModuleGetFunction(self, handle, module, name):
        entry = self._objects[module].entry(name.decode())
        handle[0] = self._handle(SimpleNamespace(module=module, entry=entry, shared=48 << 10))

    def cuFuncSetAttribute(self, function, attribute, value):
        self._objects[function].shared = value
        return 0 if attribute == 8 and value <= 99 << 10 else _INVALID_VALUE

    def cuLaunchKernel(self, handle, *rest):
        function, grid, block, (shared, stream, arguments, _) = (
            self._objects[handle],
            rest[:3],
            rest[3:6],
            rest[6:],
        )
        entry, limits = function.entry, (2**31 - 1, 65535, 65535, 1024, 1024, 64)
        fits = all(1 <= extent <= limit for extent, limit in zip(grid + block, limits, strict=True))
        if not fits or math.prod(block) > entry.most_threads or shared > function.shared:
            raise Fault(f"cannot launch {grid} blocks of {block} threads with {shared} bytes")
        self.launches.append(
            SimpleNamespace(name=entry.name, grid=grid, block=block, stream=stream)
        )
        values = [
            ctypes.string_at(arguments[n], x) for n, x in enumerate(entry.parameters.values())
        ]
        self.memory.forget(max(map(sum, self.allocations.items()), default=0) + _GAP)
        symbols = self._objects[function.module].symbols
        launch(
            entry, symbols, self.memory, grid, block, shared, values, self.traffic, self.speculates
        )

    def cuMemPoolCreate(self, pool, properties):
        pool[0] = self._handle(ctypes.string_at(properties, 88))

    def cuMemPoolSetAttribute(self, pool, attribute, value):
        pass

    def cuMemAllocFromPoolAsync(self, address, size, pool, stream):
        address[0] = self.allocate(size) or 0
        return 0 if address[0] else CONSTANTS["CUDA_ERROR_OUT_OF_MEMORY"]

    def cuMemFreeAsync(self, address, stream):
        self._free(address)

    def _free(self, address):
        start = address - WINDOWS["global"]
        self.memory.state[start : start + self.allocations.pop(start)] = ABSENT

    def cuMemsetD8Async(self, address, byte, size, stream):
        self.write(address, bytes([byte]) * size)

    def cuMemcpyHtoDAsync_v2(self, address, source, size, stream):
        self.write(address, ctypes.string_at(source, size))

    def cuMemcpyDtoHAsync_v2(self, target, address, size, stream):
        ctypes.memmove(target, self.read(address, size), size)


@contextmanager
def installed(**options):
    """Make tedsl use a new fake driver, in place of the real one or of none."""
    fake = FakeDriver(**options)
    with (
        mock.patch.object(driver, "open_library", lambda: fake.library),
        mock.patch.object(driver, "driver", native.once(driver.Driver)),
    ):
        try:
            yield fake
        finally:
            gc.collect(0)
            if fake.faults:
                raise fake.faults[0]


def somewhere(**options):
    """The real driver if that is asked for, and else a fake one."""
    return nullcontext() if IS_REAL else installed(**options)
