"""Arrays that start on a cache line."""

import math
from collections.abc import Sequence

import numpy as np

ALIGNMENT = 64


def aligned_empty(shape: Sequence[int], dtype: str) -> np.ndarray:
    """Like `np.empty`, but starting on a cache line."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, "uint8")
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALIGNMENT)


def aligned(array: np.ndarray) -> np.ndarray:
    """A C-ordered array that starts on a cache line: the one given, if it is one."""
    if array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0:
        return array
    result = aligned_empty(array.shape, array.dtype.name)
    result[...] = array
    return result
