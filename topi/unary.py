"""Functions of one tensor, element by element."""

from typing import Any

from tedsl import te
from tedsl.errors import DTypeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, elementwise, functions
from topi.signature import DType, Number, operator


@operator
def exp(data: Tensor) -> Tensor:
    """e to the power of each element. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.exp)(np.array([0.0, 1.0])).round(4)
    array([1.    , 2.7183])
    """
    return elementwise(te.exp, data, name="exp")


@operator
def expm1(data: Tensor) -> Tensor:
    """`exp(x) - 1`, accurate near 0. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.expm1)(np.array([0.0, 1.0])).round(4)
    array([0.    , 1.7183])
    """
    return elementwise(te.expm1, data, name="expm1")


@operator
def log(data: Tensor) -> Tensor:
    """The natural logarithm. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.log)(np.array([1.0, 10.0])).round(4)
    array([0.    , 2.3026])
    """
    return elementwise(te.log, data, name="log")


@operator
def log2(data: Tensor) -> Tensor:
    """The logarithm to base 2. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.log2)(np.array([1.0, 8.0])).round(4)
    array([0., 3.])
    """
    return elementwise(te.log2, data, name="log2")


@operator
def log1p(data: Tensor) -> Tensor:
    """`log(1 + x)`, accurate near 0. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.log1p)(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.6931])
    """
    return elementwise(te.log1p, data, name="log1p")


@operator
def sqrt(data: Tensor) -> Tensor:
    """The square root, NaN below zero. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.sqrt)(np.array([4, 9]))
    array([2., 3.])
    """
    return elementwise(te.sqrt, data, name="sqrt")


@operator
def rsqrt(data: Tensor) -> Tensor:
    """`1 / sqrt(x)`. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.rsqrt)(np.array([4.0, 16.0])).round(4)
    array([0.5 , 0.25])
    """
    return elementwise(te.rsqrt, data, name="rsqrt")


@operator
def sin(data: Tensor) -> Tensor:
    """The sine of angles in radians. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.sin)(np.array([0.0, np.pi / 6])).round(4)
    array([0. , 0.5])
    """
    return elementwise(te.sin, data, name="sin")


@operator
def cos(data: Tensor) -> Tensor:
    """The cosine of angles in radians. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.cos)(np.array([0.0, np.pi / 3])).round(4)
    array([1. , 0.5])
    """
    return elementwise(te.cos, data, name="cos")


@operator
def tanh(data: Tensor) -> Tensor:
    """The hyperbolic tangent. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.tanh)(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.7616])
    """
    return elementwise(te.tanh, data, name="tanh")


@operator
def sigmoid(data: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.sigmoid)(np.array([0.0, 2.0])).round(4)
    array([0.5   , 0.8808])
    """
    return elementwise(te.sigmoid, data, name="sigmoid")


@operator
def erf(data: Tensor) -> Tensor:
    """The error function. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.erf)(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.8427])
    """
    return elementwise(te.erf, data, name="erf")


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

    return elementwise(clipped, a, name="clip")
