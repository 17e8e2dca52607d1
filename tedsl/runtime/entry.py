"""Making a built-in Python function of a kernel: the Python side of entry.ll."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tedsl.runtime.native import load_support, once
from tedsl.runtime.signature import Param, Signature
from tedsl.runtime.slow_path import SlowPath

_METH_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400
_NEW_FROM_DESCR = 94  # The place of PyArray_NewFromDescr in NumPy's table of C functions.
_INTEGER, _FLOAT, _INPUT, _OUTPUT = range(4)


def _python_api(name: str, result: Any, *params: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *params)((name, ctypes.pythonapi))


@once
def _method() -> int:
    """The address of the PyMethodDef that all kernels share. It is never freed."""
    open_capsule = _python_api(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    )
    table = open_capsule(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    new_array = ctypes.c_int64.from_address(table + 8 * _NEW_FROM_DESCR).value
    entry = load_support("entry.ll", {"PyArray_NewFromDescr": new_array})["tedsl_entry"]
    address: int = _python_api("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)(40)
    fields = struct.pack("4q8s", address + 32, entry, _METH_FASTCALL_WITH_KEYWORDS, 0, b"kernel")
    ctypes.memmove(address, fields, len(fields))
    return address


@cache
def _numbers(dtype: str) -> int:
    """A bit for each of NumPy's numbers for a dtype: C's long and long long are both int64."""
    return sum({1 << np.dtype(code).num for code in "?bBhHiIlLqQefd" if np.dtype(code) == dtype})


def _param_row(param: Param, extents: int) -> list[int]:
    """A %Param. NumPy's built-in dtypes and these types live as long as the process."""
    if param.is_array:
        dtype = np.dtype(param.dtype)
        role, flags = (_OUTPUT, _WRITEABLE) if param.is_output else (_INPUT, 0)
        layout = [flags | _C_CONTIGUOUS | _ALIGNED, len(param.shape), extents]
        return [
            role,
            id(np.ndarray),
            0,
            0,
            0,
            id(dtype),
            _numbers(param.dtype),
            dtype.itemsize,
            *layout,
        ]
    if param.dtype.startswith("float"):
        return [_FLOAT, id(float), param.slot, *[0] * 8]
    low, high = param.limits
    python_type = bool if param.dtype == "bool" else int
    return [_INTEGER, id(python_type), param.slot, low, min(high, 2**63 - 1), *[0] * 6]


def make_function(signature: Signature, library: Any) -> Callable[..., Any]:
    """A function that runs the kernel loaded as `library`, and keeps that loaded."""
    late = any(param.kind == "late output" for param in signature.params)
    if any(len(param.shape) > 64 for param in signature.params):
        return SlowPath(signature, library, _decline)
    # To the native entry, the record that receives a late output is one more input.
    params = [
        Param(p.name, "int64", "input", shape=[1 + len(p.shape)]) if p.kind == "late output" else p
        for p in signature.params
    ]
    slow = SlowPath(signature, library, _entry(signature, params, library, _decline))
    return slow if late else _entry(signature, params, library, slow)


def _decline(*args: Any) -> None:
    return None


def _entry(
    signature: Signature, params: list[Param], library: Any, otherwise: Callable[..., Any]
) -> Callable[..., Any]:
    """The native entry, which passes the calls that it declines on to `otherwise`."""
    raise_failure = signature.raise_failure
    extents = [np.array(param.shape, "int64") for param in params]
    rows = np.array(
        [_param_row(p, e.ctypes.data) for p, e in zip(params, extents, strict=True)], "int64"
    )
    outputs = sum(param.is_output for param in params)
    inputs = -1 if signature.bound_by_outputs else len(params) - outputs
    counts = len(params), inputs, outputs, len(signature.slots)
    functions = library["tedsl_prepare"], library["tedsl_run"]
    addresses = *functions, id(otherwise), id(raise_failure), rows.ctypes.data
    table = struct.pack("11q", *counts, signature.report_words, signature.brief_up_to, *addresses)
    # The function's `self` is the table, followed by everything that the table points to.
    owner = table, library, otherwise, raise_failure, rows, extents
    new_function = _python_api(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    function: Callable[..., Any] = new_function(_method(), owner, None)
    return function
