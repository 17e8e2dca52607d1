"""The structures that the native entry reads: CPython's and NumPy's, and the tables of a kernel."""

import ctypes
import enum
import sys
from collections.abc import Sequence
from ctypes import Structure, c_int8, c_int32, c_int64, c_void_p
from functools import cache

import numpy as np

C_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400
MOST_AXES = 64


class Object(Structure):
    """Any Python object. What comes before its type depends on how Python was built."""

    _fields_ = (("counts", c_int8 * (object.__basicsize__ - 8)), ("type", c_void_p))


class Array(Structure):
    _fields_ = (
        ("head", Object),
        ("data", c_void_p),
        ("rank", c_int32),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("base", c_void_p),
        ("dtype", c_void_p),
        ("flags", c_int32),
    )


class DType(Structure):
    _fields_ = (
        ("head", Object),
        ("scalar_type", c_void_p),
        ("kind", c_int8),
        ("code", c_int8),
        ("byte_order", c_int8),
        ("unused", c_int8),
        ("number", c_int32),
    )


@cache
def are_as_declared() -> bool:
    """Whether this interpreter's objects have those layouts. Nothing unchecked is dereferenced."""
    if sys.implementation.name != "cpython":
        return False
    sample = np.zeros((2, 3), ">i2")
    array, dtype = Array.from_address(id(sample)), DType.from_address(id(sample.dtype))
    flags = C_CONTIGUOUS | ALIGNED | WRITEABLE
    return (
        (array.head.type, array.data, array.rank) == (id(np.ndarray), sample.ctypes.data, 2)
        and (array.dtype, array.flags & flags) == (id(sample.dtype), flags)
        and (dtype.byte_order, dtype.number) == (ord(">"), sample.dtype.num)
        and (c_int64 * 2).from_address(array.shape)[:] == [2, 3]
    )


class Role(enum.IntEnum):
    INTEGER = 0
    FLOAT = 1
    INPUT = 2
    OUTPUT = 3


class ParamRow(Structure):
    """What one argument must be. NumPy's built-in dtypes and these types are never freed."""

    _fields_ = (
        ("role", c_int64),
        ("type", c_void_p),
        # Of a scalar:
        ("slot", c_int64),
        ("lowest", c_int64),
        ("highest", c_int64),
        # Of an array:
        ("dtype", c_void_p),
        ("numbers", c_int64),  # A bit for each of NumPy's numbers for that dtype.
        ("itemsize", c_int64),
        ("flags", c_int64),
        ("rank", c_int64),
        ("extents", c_void_p),  # As in `Param.shape`.
    )


class VariantRow(Structure):
    """Code for one way in which arguments coincide."""

    _fields_ = (
        ("aliases", c_void_p),  # For each parameter, the output that is its memory, or -1.
        ("run", c_void_p),
        ("raise_failure", c_void_p),
    )


class Variants(Structure):
    """The usual code, in which no arguments coincide, and then any that works in place."""

    _fields_ = (("count", c_int64), ("rows", VariantRow * 8))


class KernelTable(Structure):
    _fields_ = (
        ("count", c_int64),
        ("params", c_void_p),
        ("inputs", c_int64),  # -1 if they do not tell the shapes of the outputs.
        ("slots", c_int64),
        ("report_words", c_int64),
        ("brief_up_to", c_int64),
        ("flushes", c_int64),
        ("prepare", c_void_p),
        ("variants", c_void_p),
        ("otherwise", c_void_p),
    )


def words(values: Sequence[int]) -> ctypes.Array[c_int64]:
    return (c_int64 * len(values))(*values)
