"""Checking one argument against its parameter, and saying what is wrong with it."""

import struct
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from tedsl.arrays import from_dlpack, holds_floats
from tedsl.errors import ArgumentError, DTypeError, ShapeError
from tedsl.runtime.signature import Param, Signature


def _kind_of(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} and shape {value.shape}"
    return f"{value!r:.40} ({type(value).__name__})" if np.isscalar(value) else type(value).__name__


def as_slot(param: Param, value: object, where: str) -> int:
    """The bits that stand for a size or scalar in its slot."""
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item() if value.dtype.kind in "biu" or holds_floats(value) else value
    if param.is_float:
        if not isinstance(value, Real):
            raise DTypeError(f"{where} must be a real number, but got {_kind_of(value)}")
        try:
            return int(struct.unpack("q", struct.pack("d", float(value)))[0])
        except OverflowError:
            raise ArgumentError(f"{where} is too large for {param.dtype}") from None
    if not isinstance(value, Integral):
        wanted = "a bool" if param.dtype == "bool" else "an integer"
        raise DTypeError(f"{where} must be {wanted}, but got {_kind_of(value)}")
    (low, high), number = param.limits, int(value)
    if not low <= number <= high:
        got = number if number.bit_length() < 128 else f"a number of {number.bit_length()} bits"
        if param.kind == "size":
            raise ShapeError(f"{where} is a size, at least 0 and below 2**48, but got {got}")
        raise ArgumentError(f"{where} is {param.dtype}, from {low} to {high}, but got {got}")
    return number


def as_array(param: Param, value: object, where: str) -> np.ndarray:
    """A plain array of the right dtype, in either byte order, on the argument's own memory."""
    if type(value) is np.ndarray:
        array = value
    elif isinstance(value, np.ndarray):
        if isinstance(value, np.ma.MaskedArray):
            raise DTypeError(
                f"{where} is a masked array, and a kernel would ignore its mask; "
                "pass its .filled(value) or its .data"
            )
        array = np.asarray(value)
    elif hasattr(value, "__dlpack__"):
        array = _from_dlpack(value, where)
    elif not param.is_output and isinstance(value, np.generic):
        array = np.asarray(value)
    elif not param.is_output and not param.shape and isinstance(value, int | float):
        # A Python number is weak, as in NumPy.
        bits = np.uint64(as_slot(param, value, where) % 2**64)
        with np.errstate(over="ignore"):
            wide = bits.view("float64") if param.is_float else bits
            array = np.asarray(wide).astype(param.dtype)
    else:
        raise DTypeError(
            f"{where} must be a NumPy array or a DLPack tensor of {param.dtype}, "
            f"but got {_kind_of(value)}"
        )
    if array.dtype != param.dtype and array.dtype != np.dtype(param.dtype).newbyteorder():
        hint = "" if param.is_output else f'; convert it with .astype("{param.dtype}")'
        raise DTypeError(f"{where} must have dtype {param.dtype}, but got {array.dtype}{hint}")
    if param.is_output and not array.flags.writeable:
        raise ArgumentError(f"{where} is an output, but {_why_read_only(value)}")
    return array


def _why_read_only(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        try:
            is_versioned = "versioned" in repr(value.__dlpack__(max_version=(1, 0)))
        except TypeError:
            is_versioned = False
        if not is_versioned:
            return (
                f"this {type(value).__name__} exports DLPack as it was before version 1.0, which "
                "does not tell whether memory may be written; upgrade its library, or pass a NumPy "
                "array on the same memory"
            )
    return "the array is read-only"


def _from_dlpack(value: Any, where: str) -> np.ndarray:
    # PyTorch exports a lazily negated view as its memory holds it, without the sign.
    if getattr(value, "is_neg", bool)():
        raise DTypeError(f"{where} is a lazily negated tensor; pass its .resolve_neg()")
    try:
        return from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise DTypeError(f"{where} cannot be used as an array on the CPU: {error}") from error


def spell_shape(signature: Signature, param: Param) -> str:
    """A declared shape, in the user's names."""
    if param.kind == "late output":
        return _as_tuple(["?"] * len(param.shape))
    return _as_tuple([signature.slots[~e] if e < 0 else str(e) for e in param.shape])


def _as_tuple(parts: Sequence[str]) -> str:
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"
