"""NumPy arrays of every dtype: NumPy itself lacks bfloat16, which ml_dtypes gives it.

That package is slow to import, so it is loaded when the dtype is first named.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

BFLOAT16 = "bfloat16"
# DLPack's codes for kinds of elements, and where each kind of capsule has its code and width.
_UNSIGNED, _BFLOAT = 1, 4
_CODE_AT = {b"dltensor": 20, b"dltensor_versioned": 52}


def numpy_dtype(dtype: DTypeLike) -> np.dtype:
    """`np.dtype`. Once this has been given "bfloat16", all of NumPy knows that name."""
    if isinstance(dtype, str) and dtype == BFLOAT16:
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(dtype)


def holds_floats(array: np.ndarray | np.generic) -> bool:
    return array.dtype.kind == "f" or _is_bfloat16(array)


def _is_bfloat16(array: np.ndarray | np.generic) -> bool:
    return array.dtype.kind == "V" and array.dtype.name == BFLOAT16


def standard(array: np.ndarray) -> np.ndarray:
    """The same numbers in a dtype of NumPy's own, which all its functions and files take."""
    return array.astype("float32") if _is_bfloat16(array) else array


def from_dlpack(tensor: Any) -> np.ndarray:
    """`np.from_dlpack`, for bfloat16 too."""
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):
        return np.from_dlpack(_Bits(tensor)).view(numpy_dtype(BFLOAT16))


class _Bits:
    """Exports a tensor of bfloat16 as uint16. Any other is left to be refused again."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        name = _python_api("PyCapsule_GetName", ctypes.c_char_p)(capsule)
        start = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_char_p)(capsule, name)
        element = (ctypes.c_uint8 * 2).from_address(start + _CODE_AT[name])
        if list(element) == [_BFLOAT, 16]:
            element[0] = _UNSIGNED
        return capsule


def _python_api(name: str, result: Any, *rest: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *rest)((name, ctypes.pythonapi))
