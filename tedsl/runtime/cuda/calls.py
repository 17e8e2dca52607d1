"""Calling a kernel for a GPU: its arguments are checked as on the CPU, and its work is queued."""

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tedsl.arrays import numpy_dtype
from tedsl.constants import constants_in
from tedsl.cuda_call import CudaCall
from tedsl.errors import ArgumentError, DTypeError, ShapeError, TargetError
from tedsl.runtime.arguments import as_array, as_slot
from tedsl.runtime.cuda.arrays import Library, Resident
from tedsl.runtime.cuda.dlpack import View, addresses_of, gpu_of, view_of
from tedsl.runtime.cuda.driver import CONSTANTS, Device
from tedsl.runtime.cuda.memory import Stream, is_plain
from tedsl.runtime.layouts import words
from tedsl.runtime.slow_path import SlowPath
from tedsl.runtime.variants import Codes

_PLAIN_SHARED_BYTES = 48 << 10  # A function must ask if it wants more.
_INT64 = np.dtype("int64")


class _Module:
    """A kernel's PTX and constants, loaded on one device."""

    def __init__(self, name: str, code: Mapping[str, Any], device: Device) -> None:
        driver, gpu = device.driver, f"GPU {device.number} is an sm_{device.architecture}"
        if int(code["architecture"].removeprefix("sm_")) > device.architecture:
            raise TargetError(f"{name} was built for {code['architecture']}, but {gpu}")
        handle = driver.make("cuModuleLoadData", bytes(code["ptx"]) + b"\0")
        weakref.finalize(self, _unload, device, handle).atexit = False
        functions = [
            driver.make("cuModuleGetFunction", handle, x.encode()) for x, _ in code["entries"]
        ]
        for function, (_, size) in zip(functions, code["entries"], strict=True):
            if size > _PLAIN_SHARED_BYTES:
                key = CONSTANTS["CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"]
                driver.call("cuFuncSetAttribute", function, key, min(size, device.shared_bytes))
        contents = constants_in(code["constants"]).values()
        self._views = [Resident(np.frombuffer(data, "uint8")).on(device) for data in contents]
        self.functions, self.constants = words(functions), words([x.address for x in self._views])


def _unload(device: Device, module: int) -> None:
    device.call("cuCtxSynchronize")
    device.call("cuModuleUnload", module)


class GpuCalls(SlowPath):
    def __init__(self, codes: Codes, device_code: Mapping[str, Any]) -> None:
        super().__init__(codes, lambda *_: None)
        self._device_code, self._modules = device_code, dict[Device, _Module]()

    def __call__(self, *args: Any, **named: Any) -> Any:
        signature, params, given = self.signature, self.signature.params, self._match(args, named)
        slots, arrays = words([0] * len(signature.slots)), dict[int, Any]()
        for n, value in given.items():
            if not params[n].is_array:
                slots[params[n].slot] = as_slot(params[n], value, self._where[n])
            elif isinstance(value, Resident):
                arrays[n] = value.array
            elif gpu_of(value) is None:
                arrays[n] = as_array(params[n], value, self._where[n])
        # A number goes wherever the arrays are.
        placed = [n for n in given if hasattr(given[n], "__dlpack__") and params[n].is_array]
        placed = [n for n in placed if n not in arrays or arrays[n].ndim or params[n].is_output]
        library = Library((self._where[n], given[n]) for n in placed)
        # PyTorch exports only the tensors of the current device.
        with library.stream.device.current():
            arrays |= {
                n: self._view(n, given[n], library.stream) for n in placed if n not in arrays
            }
            shapes = self._shapes(arrays, slots, words([0] * signature.report_words))
            outputs = self._run_on(library, given, arrays, shapes, slots)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _view(self, n: int, value: object, stream: Stream) -> View:
        param, where = self.signature.params[n], self._where[n]
        view = view_of(value, stream.handle, where)
        if view.dtype.name != param.dtype:
            raise DTypeError(f"{where} must have dtype {param.dtype}, but got {view.dtype}")
        if param.is_output and not view.writable:
            raise ArgumentError(f"{where} is an output, but the array is read-only")
        return view

    def _run_on(
        self,
        library: Library,
        given: Mapping[int, Any],
        arrays: Mapping[int, Any],
        shapes: Mapping[int, Sequence[int]],
        slots: ctypes.Array[ctypes.c_int64],
    ) -> list[Any]:
        """The outputs. Each is computed where it is to end up, if it can be."""
        params, stream = self.signature.params, library.stream
        working, targets, results = self._usable(stream, given, arrays), dict(arrays), dict(given)

        def ask_the_library(n: int, shape: Sequence[int]) -> None:
            if n not in given and (array := library.empty(shape, params[n].dtype)) is not None:
                results[n], targets[n] = array, view_of(array, stream.handle, params[n].name)

        for n in (n for n in self._outputs if n not in working and n not in self._late):
            ask_the_library(n, shapes[n])
            if n in targets and n not in given:
                working[n] = targets[n]
            else:
                working[n] = stream.empty(shapes[n], numpy_dtype(params[n].dtype), params[n].name)
        records = {n: words([0] * (1 + len(params[n].shape))) for n in self._late}
        addresses = {n: view.address for n, view in working.items()}
        addresses |= {n: ctypes.addressof(record) for n, record in records.items()}
        try:
            self._launch(stream, [addresses.get(n, 0) for n in range(len(params))], slots)
        finally:
            for n, (address, *shape) in ((n, x) for n, x in records.items() if x[0]):
                working[n] = stream.adopt(address, shape, numpy_dtype(params[n].dtype))
        for n in self._late:
            ask_the_library(n, working[n].shape)
        for n in self._outputs:
            if n in targets and targets[n] is not working[n]:
                self._fill(stream, n, working[n], targets[n])
        if library.must_wait:
            stream.wait()
        return [results[n] if n in results else library.result(working[n]) for n in self._outputs]

    def _usable(
        self, stream: Stream, given: Mapping[int, Any], arrays: Mapping[int, Any]
    ) -> dict[int, View]:
        """Each input on the device, and those outputs that can be written where they lie."""
        working = {}
        for n in set(self._inputs) & arrays.keys():
            if isinstance(given[n], Resident):
                working[n] = given[n].on(stream.device)
            else:
                bring = stream.plain if isinstance(arrays[n], View) else stream.upload
                working[n] = bring(arrays[n], self.signature.params[n].name)
        outputs = [n for n in self._outputs if n in arrays]
        if outputs:
            spans = {n: addresses_of(x) if isinstance(x, View) else x for n, x in arrays.items()}
            overlaps = self._overlaps(
                spans, {n: spans[n] for n in spans if isinstance(arrays[n], View)}
            )
            apart = [n for n, others in overlaps.items() if not others and n not in self._late]
            working |= {n: arrays[n] for n in apart if is_plain(arrays[n])}
        return working

    def _fill(self, stream: Stream, n: int, result: View, target: View | np.ndarray) -> None:
        if target.shape != result.shape:
            raise ShapeError(
                f"{self._where[n]} has shape {target.shape}, but these inputs give a result of "
                f"shape {result.shape}; leave out the outputs to have them allocated"
            )
        if isinstance(target, View):
            stream.copy(result, target)
        else:
            target[...] = stream.download(result)

    def _launch(self, stream: Stream, data: list[int], slots: ctypes.Array[ctypes.c_int64]) -> None:
        """Queue the launches. Only if a thread may fail, wait to see whether one did."""
        signature, device, driver = self.signature, stream.device, stream.driver
        if device not in self._modules:
            self._modules.setdefault(device, _Module(signature.name, self._device_code, device))
        tables = map(
            ctypes.addressof, (self._modules[device].functions, self._modules[device].constants)
        )
        call, failure = CudaCall(*driver.addresses, device.pool, stream.handle, *tables), None
        if self._device_code["checks"]:
            failure = stream.empty([signature.report_words], _INT64, "a report")
            driver.call(
                "cuMemsetD8Async", failure.address, 0, 8 * signature.report_words, stream.handle
            )
            call.report = failure.address
        run, report = self._codes.usual.library["tedsl_run"], words([0] * signature.report_words)
        stopped = self._call(run, words([*data, ctypes.addressof(call)]), slots, report, 0)
        if call.status:
            raise driver.error(call.status, f"a launch of {signature.name}")
        # What the host has read may follow from a thread's failure, so that comes first.
        if failure and (reported := stream.download(failure))[0]:
            signature.raise_failure(reported.tobytes())
        if stopped:
            signature.raise_failure(bytes(report))
