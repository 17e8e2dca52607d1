"""What in a call's arguments decides its kernel, and which of them are arrays."""

from collections.abc import Hashable

import numpy as np

from tedsl.arrays import from_dlpack
from tedsl.errors import DTypeError
from tedsl.lang import Value
from tedsl.lang.numpy_syntax import NumPySyntax
from tedsl.runtime.cuda.arrays import layout_of
from tedsl.runtime.cuda.dlpack import gpu_of

ON_GPU = object()
"""In a key, it comes before each array that lies on a GPU."""
_PLAIN = frozenset([int, bool, str, type(None)])


def as_array(value: object) -> np.ndarray | None:
    """A NumPy view of an array of any library; None for anything else.

    Of an array on a GPU, it has only the layout, and must not be read.
    """
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, type) or not hasattr(value, "__dlpack__"):
        return None
    if gpu_of(value) is not None:
        return layout_of(value)
    try:
        return from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise DTypeError(f"cannot use this {type(value).__name__} as an array: {error}") from None


def describe(value: object, dynamic: bool, key: list[object], arrays: list[object]) -> None:
    """Append to `key` all that compiling depends on in an argument, and to `arrays` its arrays.

    Equal keys must mean equal kernels, so 1, 1.0 and True differ, as do 0.0 and -0.0.
    """
    kind = type(value)
    if kind in _PLAIN:
        key += kind, value
    elif type(value) is float:
        key += kind, value.hex()
    elif isinstance(value, list | tuple):
        key += kind, len(value)
        for item in value:
            describe(item, dynamic, key, arrays)
    elif isinstance(value, dict):
        key += kind, len(value)
        for name, item in value.items():
            describe(name, dynamic, key, [])
            describe(item, dynamic, key, arrays)
    elif isinstance(value, np.generic):
        key += kind, value.dtype, value.tobytes()
    elif gpu_of(value) is not None:
        shape, dtype = tuple(value.shape), value.dtype  # type: ignore[attr-defined]
        key += ON_GPU, len(shape) if dynamic else shape, dtype
        arrays.append(value)
    elif (array := as_array(value)) is not None:
        key += array.ndim if dynamic else array.shape, array.dtype
        arrays.append(value)
    elif isinstance(value, NumPySyntax):
        key.append(kind)  # No kernel is compiled for a call on tensors.
    elif isinstance(value, Value):
        key += Value, value.raw, value.weak
    elif isinstance(value, set | slice):
        key += kind, repr(value), frozenset(value) if isinstance(value, set) else None
    elif kind.__eq__ is object.__eq__ or isinstance(value, np.dtype):
        key += kind, _hashable(value)
    else:  # Two dataclasses, say, are equal if one holds 1 and the other 1.0.
        key += kind, _hashable(value), repr(value)


def arrays_among(arguments: object) -> list[object]:
    """The arrays that a kernel takes in place of a function's arguments."""
    arrays: list[object] = []
    describe(arguments, False, [], arrays)
    return arrays


def _hashable(value: object) -> Hashable:
    try:
        hash(value)
    except TypeError:
        raise DTypeError(
            "an argument that is not an array is compiled in as a constant, so it must be hashable "
            f"or a list, tuple, set or dict, but got a {type(value).__name__}"
        ) from None
    return value
