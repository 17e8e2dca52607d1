"""Element types. A dtype is its NumPy name, as a plain string."""

from typing import Any

import numpy as np

from tedsl.errors import DTypeError

BOOL = "bool"
INDEX = "int64"
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "float32", "float64")
ALL = (BOOL, *SIGNED, *UNSIGNED, *FLOATS)
SIZE_LIMIT = 2**48
"""Every size is below this, so that sums of sizes and indices cannot wrap."""

_ITEMSIZE = {name: np.dtype(name).itemsize for name in ALL}
_LIMITS = {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in SIGNED + UNSIGNED}


def canonical(dtype: Any) -> str:
    """The name of a dtype given as a string, a NumPy dtype or a scalar type."""
    try:
        name = None if dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = None
    if name is None or name not in ALL:
        raise DTypeError(f"unsupported dtype {dtype!r}; the dtypes are {', '.join(ALL)}")
    return name


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def is_integer(dtype: str) -> bool:
    return dtype in _LIMITS


def itemsize(dtype: str) -> int:
    return _ITEMSIZE[dtype]


def limits(dtype: str) -> tuple[int, int]:
    """The lowest and highest value of an integer or bool dtype."""
    return (0, 1) if dtype == BOOL else _LIMITS[dtype]


def promote(*dtypes: str) -> str:
    """The dtype that NumPy gives to arithmetic on arrays of these dtypes."""
    return dtypes[0] if len(set(dtypes)) == 1 else np.result_type(*dtypes).name


def to_float(dtype: str) -> str:
    """The dtype of `np.exp` on this one: the narrowest float that holds it."""
    return promote(dtype, "float16")
