"""Exponentials, logarithms and roots, element by element."""

from tedsl import te
from tedsl.lang import Tensor, elementwise
from topi.signature import operator


@operator
def exp(data: Tensor) -> Tensor:
    """e to the power of each element. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.exp)(np.array([0.0, 1.0])).round(4)
    array([1.    , 2.7183])
    """
    return elementwise(te.exp, data, name="exp")


@operator
def exp2(data: Tensor) -> Tensor:
    """2 to the power of each element. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.exp2)(np.array([-1.0, 3.0])).round(4)
    array([0.5, 8. ])
    """
    return elementwise(te.exp2, data, name="exp2")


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
def log10(data: Tensor) -> Tensor:
    """The logarithm to base 10. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.log10)(np.array([1.0, 1000.0])).round(4)
    array([0., 3.])
    """
    return elementwise(te.log10, data, name="log10")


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
