"""Tensors whose values are compiled in."""

import numpy as np
from numpy.typing import ArrayLike

from tedsl.arrays import from_dlpack
from tedsl.errors import DTypeError, ShapeError
from tedsl.ir import Contents, dtypes
from tedsl.lang.sizes import as_shape, check_name
from tedsl.lang.tensor import Operation, Output, Tensor

_MOST_BYTES = 2**30  # Code reaches its data by 32-bit offsets.


def constant(array: ArrayLike, name: str = "constant") -> Tensor:
    """A tensor that holds a copy of `array`, and that is no argument of a kernel.

    An array keeps its dtype. Python numbers, in lists too, are 32-bit if they fit, as in `const`.

    >>> from tedsl import te
    >>> te.constant([0.25, 0.5, 0.25], name="taps")
    Tensor('taps', (3,), float32)
    """
    values = _as_array(array, check_name(name))
    dtype, shape = dtypes.canonical(values.dtype.name), as_shape(values.shape, name)
    if values.nbytes > _MOST_BYTES:
        raise ShapeError(
            f"{name} has {values.nbytes} bytes, but a constant has at most 2**30; "
            "pass it in through te.placeholder"
        )
    elements = np.array(values, dtype, order="C").reshape(-1)
    elements.flags.writeable = False
    return Operation(name, [Output(name, shape, dtype, Contents(elements))]).output(0)


def _as_array(array: ArrayLike, name: str) -> np.ndarray:
    try:
        if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray | Tensor):
            array = from_dlpack(array)
        values = None if isinstance(array, Tensor) else np.asarray(array)
    except (BufferError, RuntimeError, TypeError, ValueError):
        values = None
    if values is None or values.dtype.kind in "OSU":
        raise DTypeError(f"{name} needs an array of numbers, but got a {type(array).__name__}")
    first = array
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if hasattr(first, "dtype") or values.dtype.name not in ("int64", "float64"):
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype("int32" if values.dtype.kind == "i" else "float32")
    fits = narrow == values if values.dtype.kind == "i" else np.isinf(narrow) == np.isinf(values)
    return narrow if np.all(fits) else values
