"""Element types. A dtype is its NumPy name, as a plain string, and one row of `TABLE`."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tedsl.arrays import numpy_dtype
from tedsl.errors import DTypeError


class DType(NamedTuple):
    """What the compiler knows about an element type."""

    kind: Literal["bool", "signed", "unsigned", "float"]
    itemsize: int
    fraction: int = 0
    """How many bits of a float's significand are stored."""
    computed_in: str | None = None
    """For a float that is only a storage format, the dtype that does its arithmetic."""


TABLE = {
    "bool": DType("bool", 1),
    "int8": DType("signed", 1),
    "int16": DType("signed", 2),
    "int32": DType("signed", 4),
    "int64": DType("signed", 8),
    "uint8": DType("unsigned", 1),
    "uint16": DType("unsigned", 2),
    "uint32": DType("unsigned", 4),
    "uint64": DType("unsigned", 8),
    "float16": DType("float", 2, fraction=10, computed_in="float32"),
    "bfloat16": DType("float", 2, fraction=7, computed_in="float32"),
    "float32": DType("float", 4, fraction=23),
    "float64": DType("float", 8, fraction=52),
}

BOOL = "bool"
INDEX = "int64"
ALL = tuple(TABLE)
SIGNED = tuple(name for name in ALL if TABLE[name].kind == "signed")
UNSIGNED = tuple(name for name in ALL if TABLE[name].kind == "unsigned")
FLOATS = tuple(name for name in ALL if TABLE[name].kind == "float")
SIZE_LIMIT = 2**48
"""Every size is below this, so that sums of sizes and indices cannot wrap."""

_LIMITS = {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in SIGNED + UNSIGNED}


def canonical(dtype: DTypeLike | None) -> str:
    """The name of a dtype given as a string, a NumPy dtype or a scalar type."""
    if isinstance(dtype, str) and dtype in TABLE:
        numpy_dtype(dtype)  # From here on, NumPy is given the name.
        return str(dtype)
    try:
        name = None if dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = None
    if name is None or name not in TABLE:
        raise DTypeError(f"unsupported dtype {dtype!r}; the dtypes are {', '.join(ALL)}")
    return name


class Name(str):
    """A dtype as a tensor tells it: a name that also acts as NumPy's dtype, as NumPy code expects.

    `x.dtype == np.float32`, `x.dtype.kind` and `x.dtype.type(2)` all work.
    """

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return str.__eq__(self, other)
        return isinstance(other, type | np.dtype) and numpy_dtype(str(self)) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __getattr__(self, name: str) -> object:
        if name not in ("char", "itemsize", "kind", "name", "type"):
            raise AttributeError(f"a tensor's dtype has no attribute {name!r}")
        return getattr(numpy_dtype(str(self)), name)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


NAMES = {name: Name(name) for name in TABLE}


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def is_integer(dtype: str) -> bool:
    return dtype in _LIMITS


def is_narrow_float(dtype: str) -> bool:
    """Whether it is a float that is computed in a wider one, and then rounded."""
    return TABLE[dtype].computed_in is not None


def computed_in(dtype: str) -> str:
    """The dtype of the registers that hold it, and of long sums: its own, unless it is narrow."""
    return TABLE[dtype].computed_in or dtype


def itemsize(dtype: str) -> int:
    return TABLE[dtype].itemsize


def limits(dtype: str) -> tuple[int, int]:
    """The lowest and highest value of an integer or bool dtype."""
    return (0, 1) if dtype == BOOL else _LIMITS[dtype]


def largest(dtype: str) -> float:
    """The highest finite value of a float dtype."""
    row = TABLE[dtype]
    exponent_bits = 8 * row.itemsize - 1 - row.fraction
    return math.ldexp(2 - 2.0**-row.fraction, 2 ** (exponent_bits - 1) - 1)


def promote(*dtypes: str) -> str:
    """The dtype that NumPy gives to arithmetic on arrays of these dtypes."""
    return dtypes[0] if len(set(dtypes)) == 1 else np.result_type(*dtypes).name


def to_float(dtype: str) -> str:
    """The dtype of `np.exp` on this one: the narrowest float that holds it."""
    return dtype if is_float(dtype) else promote(dtype, "float16")
