"""Making a built-in Python function of a kernel: the tables for the code in entry_code.py."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tedsl.runtime import layouts, native
from tedsl.runtime.entry_code import entry_module
from tedsl.runtime.layouts import KernelTable, ParamRow, Role
from tedsl.runtime.signature import Param
from tedsl.runtime.slow_path import SlowPath
from tedsl.runtime.variants import Codes

_METH_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_NEW_FROM_DESCR = 94  # The place of PyArray_NewFromDescr in NumPy's table of C functions.


def _python_api(name: str, result: Any, *params: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *params)((name, ctypes.pythonapi))


@native.once
def _method() -> int:
    """The address of the PyMethodDef that all kernels share. It is never freed."""
    open_capsule = _python_api(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    )
    table = open_capsule(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    imports = {
        "PyArray_NewFromDescr": ctypes.c_int64.from_address(table + 8 * _NEW_FROM_DESCR).value,
        "tedsl_call": native.services()["tedsl_call"],
    }
    entry = native.load_support([str(entry_module())], imports)["tedsl_entry"]
    address: int = _python_api("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)(40)
    fields = struct.pack("4q8s", address + 32, entry, _METH_FASTCALL_WITH_KEYWORDS, 0, b"kernel")
    ctypes.memmove(address, fields, len(fields))
    return address


@cache
def _numbers(dtype: str) -> int:
    """A bit for each of NumPy's numbers for a dtype: C's long and long long are both int64."""
    return sum({1 << np.dtype(code).num for code in "?bBhHiIlLqQefd" if np.dtype(code) == dtype})


def _param_row(param: Param, extents: int) -> ParamRow:
    if param.is_array:
        dtype = np.dtype(param.dtype)
        return ParamRow(
            role=Role.OUTPUT if param.is_output else Role.INPUT,
            type=id(np.ndarray),
            dtype=id(dtype),
            numbers=_numbers(param.dtype),
            itemsize=dtype.itemsize,
            flags=layouts.C_CONTIGUOUS | layouts.ALIGNED | layouts.WRITEABLE * param.is_output,
            rank=len(param.shape),
            extents=extents,
        )
    if param.is_float:
        return ParamRow(Role.FLOAT, id(float), param.slot)
    low, high = param.limits
    python_type = bool if param.dtype == "bool" else int
    return ParamRow(Role.INTEGER, id(python_type), param.slot, low, min(high, 2**63 - 1))


def make_function(codes: Codes) -> Callable[..., Any]:
    """A function that runs a kernel, and keeps its code loaded."""
    params = codes.usual.signature.params
    if not layouts.are_as_declared() or any(len(p.shape) > layouts.MOST_AXES for p in params):
        return SlowPath(codes, _decline)
    late = any(param.kind == "late output" for param in params)
    # To the native entry, the record that receives a late output is one more input.
    plain = [
        Param(p.name, "int64", "input", shape=[1 + len(p.shape)]) if p.kind == "late output" else p
        for p in params
    ]
    slow = SlowPath(codes, _entry(codes, plain, _decline))
    return slow if late else _entry(codes, plain, slow)


def _decline(*args: object) -> None:
    return None


def _entry(codes: Codes, params: list[Param], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """The native entry, which passes the calls that it declines on to `otherwise`."""
    signature = codes.usual.signature
    extents = [layouts.words(param.shape) for param in params]
    rows = (ParamRow * len(params))(*map(_param_row, params, map(ctypes.addressof, extents)))
    table = KernelTable(
        count=len(params),
        params=ctypes.addressof(rows),
        inputs=-1 if signature.bound_by_outputs else sum(not p.is_output for p in params),
        slots=len(signature.slots),
        report_words=signature.report_words,
        brief_up_to=signature.brief_up_to,
        flushes=signature.flushes_subnormals,
        prepare=codes.usual.library["tedsl_prepare"],
        variants=ctypes.addressof(codes.table),
        otherwise=id(otherwise),
    )
    # The function's `self` also holds everything that the table points to.
    owner = ctypes.addressof(table), table, rows, extents, codes, otherwise
    new_function = _python_api(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    function: Callable[..., Any] = new_function(_method(), owner, None)
    return function
