"""Exact functions of one tensor, element by element: rounding, tests, bits and casts."""

from typing import Any

from tedsl import te
from tedsl.autodiff import breaking_ties
from tedsl.errors import DTypeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, elementwise, functions
from topi import exponentials, trigonometry
from topi.signature import DType, Number, operator


def __getattr__(name: str) -> Any:
    """Pickles of release 0.1 look here for `exp`, `sin` and their like."""
    return getattr(exponentials if hasattr(exponentials, name) else trigonometry, name)


@operator
def floor(data: Tensor) -> Tensor:
    """Round down. Integers are left as they are.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.floor)(np.array([-1.5, 1.5]))
    array([-2.,  1.])
    """
    return elementwise(te.floor, data, name="floor")


@operator
def ceil(data: Tensor) -> Tensor:
    """Round up. Integers are left as they are.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.ceil)(np.array([-1.5, 1.5]))
    array([-1.,  2.])
    """
    return elementwise(te.ceil, data, name="ceil")


@operator
def trunc(data: Tensor) -> Tensor:
    """Round towards zero. Integers are left as they are.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.trunc)(np.array([-1.5, 1.5]))
    array([-1.,  1.])
    """
    return elementwise(te.trunc, data, name="trunc")


@operator
def round(data: Tensor) -> Tensor:
    """Round to the nearest whole number, and halves to the even one.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.round)(np.array([0.5, 1.5, 2.5, 2.6]))
    array([0., 2., 2., 3.])
    """
    return elementwise(te.round, data, name="round")


@operator
def negative(data: Tensor) -> Tensor:
    """`-x` for each element.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.negative)(np.array([1, -2]))
    array([-1,  2])
    """
    return elementwise(functions.negative, data, name="negative")


@operator
def abs(data: Tensor) -> Tensor:
    """The absolute value of each element.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.abs)(np.array([1, -2]))
    array([1, 2])
    """
    return elementwise(te.abs, data, name="abs")


@operator
def sign(data: Tensor) -> Tensor:
    """-1, 0 or 1 by the sign of each element, and NaN for NaN.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.sign)(np.array([-2.5, 0.0, 7.0]))
    array([-1.,  0.,  1.])
    """
    return elementwise(_sign, data, name="sign")


def _sign(x: Value) -> Value:
    if x.dtype == dtypes.BOOL:
        raise DTypeError("bools have no sign; cast them to an integer dtype")
    sign = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    return te.if_then_else(te.isnan(x), x, sign)


@operator
def isnan(data: Tensor) -> Tensor:
    """Whether each element is NaN.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.isnan)(np.array([1.0, np.nan, np.inf]))
    array([False,  True, False])
    """
    return elementwise(te.isnan, data, name="isnan")


@operator
def isinf(data: Tensor) -> Tensor:
    """Whether each element is infinite, of either sign.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.isinf)(np.array([1.0, np.nan, np.inf]))
    array([False, False,  True])
    """
    return elementwise(te.isinf, data, name="isinf")


@operator
def isfinite(data: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.isfinite)(np.array([1.0, np.nan, np.inf]))
    array([ True, False, False])
    """
    return elementwise(lambda x: ~(te.isnan(x) | te.isinf(x)), data, name="isfinite")


@operator
def logical_not(data: Tensor) -> Tensor:
    """Whether each element is zero.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.logical_not)(np.array([0, 3]))
    array([ True, False])
    """
    return elementwise(lambda x: ~x.astype("bool"), data, name="logical_not")


@operator
def bitwise_not(data: Tensor) -> Tensor:
    """`~x` for each element of an integer or bool tensor.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.bitwise_not)(np.array([0, 3]))
    array([-1, -4])
    """
    return elementwise(functions.invert, data, name="bitwise_not")


@operator
def popcount(data: Tensor) -> Tensor:
    """How many bits of each integer are set. Those of a negative one are its two's complement.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.popcount)(np.int8([7, -1]))
    array([3, 8], dtype=int8)
    """
    return elementwise(te.popcount, data, name="popcount")


@operator
def copy(data: Tensor) -> Tensor:
    """A new tensor with the same elements.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.copy)(np.array([1, 2]))
    array([1, 2])
    """
    return elementwise(lambda x: x, data, name="copy")


@operator
def cast(data: Tensor, dtype: DType) -> Tensor:
    """Convert to another dtype, as NumPy's `astype` does: floats are truncated, integers wrap.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.cast)(np.array([1.9, -1.9]), "int32")
    array([ 1, -1], dtype=int32)
    """
    return elementwise(lambda x: x.astype(dtype), data, name="cast")


@operator
def saturate(data: Tensor, dtype: DType) -> Tensor:
    """`cast`, but a value beyond the finite range of `dtype` becomes its nearer end.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.saturate)(np.array([-5, 7, 300]), "uint8")
    array([  0,   7, 255], dtype=uint8)
    """
    return elementwise(lambda x: te.saturate(x, dtype), data, name="saturate")


@operator
def reinterpret(data: Tensor, dtype: DType) -> Tensor:
    """The bits of each element as another dtype of the same width, like NumPy's `view`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.reinterpret)(np.int8([1, -1]), "uint8")
    array([  1, 255], dtype=uint8)
    """
    return elementwise(lambda x: te.reinterpret(x, dtype), data, name="reinterpret")


@operator
def clip(a: Tensor, a_min: Number | None, a_max: Number | None) -> Tensor:
    """Limit each element to the range from `a_min` to `a_max`; None leaves that side open.

    NaN stays NaN. Integers clipped by a float become float64.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.clip)(np.array([-5, 2, 9]), 0, 6)
    array([0, 2, 6])
    """
    if dtypes.is_integer(a.dtype):
        # A bound that the dtype cannot hold limits nothing, and is no error in NumPy either.
        lowest, highest = dtypes.limits(a.dtype)
        a_min = None if type(a_min) is int and a_min <= lowest else a_min
        a_max = None if type(a_max) is int and a_max >= highest else a_max

    def clipped(x: Any) -> Any:
        x = x if a_min is None else te.maximum(x, a_min)
        return x if a_max is None else te.minimum(x, a_max)

    return breaking_ties(elementwise(clipped, a, name="clip"), "first")
