"""The arrays that constants hold."""

from typing import Any

import numpy as np

from tedsl import lang
from tedsl.arrays import from_dlpack
from tedsl.errors import DTypeError
from tedsl.ir import dtypes
from tedsl.runtime.aligned import aligned_empty


def copied(value: Any, dtype: Any = None) -> np.ndarray:
    """A new array from an array, a number or nested lists of numbers. See `const` for its dtype."""
    if isinstance(value, np.ma.MaskedArray):
        raise DTypeError("a constant would lose the mask of a masked array; use its .filled()")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        value = from_dlpack(value)
    if isinstance(value, list | tuple):
        cells = np.array(value, object)
        scalars = [lang.const(cell, dtype) for cell in cells.flat]
        kinds = {scalar.dtype for scalar in scalars} or {dtype or "float32"}
        if any(isinstance(cell, float) for cell in cells.flat) and dtype is None:
            kinds = {kind for kind in kinds if dtypes.is_float(kind)}
        return cells.astype(dtypes.promote(*map(dtypes.canonical, kinds)))
    if not isinstance(value, np.ndarray):
        scalar = lang.const(value, dtype)
        return np.array(scalar.value, scalar.dtype)
    given = dtypes.canonical(value.dtype)
    dtype = given if dtype is None else dtypes.canonical(dtype)
    if dtype != given and dtypes.is_integer(dtype) and value.size:
        lang.const(value.min(), dtype), lang.const(value.max(), dtype)  # Refuses what would wrap.
    # On a cache line, so that an executable can share the array and need not copy it.
    copy = aligned_empty(value.shape, dtype)
    copy[...] = value
    return copy
