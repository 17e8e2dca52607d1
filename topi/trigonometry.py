"""Circular and hyperbolic functions and their inverses, element by element."""

from tedsl import te
from tedsl.lang import Tensor, elementwise
from topi.signature import Operand, operator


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
def tan(data: Tensor) -> Tensor:
    """The tangent of angles in radians. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.tan)(np.array([0.0, 1.0])).round(4)
    array([0.    , 1.5574])
    """
    return elementwise(te.tan, data, name="tan")


@operator
def asin(data: Tensor) -> Tensor:
    """The inverse sine, from -π/2 to π/2. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.asin)(np.array([0.0, 1.0])).round(4)
    array([0.    , 1.5708])
    """
    return elementwise(te.asin, data, name="asin")


@operator
def acos(data: Tensor) -> Tensor:
    """The inverse cosine, from 0 to π. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.acos)(np.array([-1.0, 1.0])).round(4)
    array([3.1416, 0.    ])
    """
    return elementwise(te.acos, data, name="acos")


@operator
def atan(data: Tensor) -> Tensor:
    """The inverse tangent, from -π/2 to π/2. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.atan)(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.7854])
    """
    return elementwise(te.atan, data, name="atan")


@operator
def atan2(y: Operand, x: Operand) -> Tensor:
    """The angle of the point `(x, y)`, from -π to π, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.atan2)(np.array([1.0, -1.0]), -1).round(4)
    array([ 2.3562, -2.3562])
    """
    return elementwise(te.atan2, y, x, name="atan2")


@operator
def hypot(x: Operand, y: Operand) -> Tensor:
    """`sqrt(x * x + y * y)`, broadcast together, without overflow on the way.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.hypot)(np.array([3.0, 0.0]), 4)
    array([5., 4.])
    """
    return elementwise(te.hypot, x, y, name="hypot")


@operator
def sinh(data: Tensor) -> Tensor:
    """The hyperbolic sine. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.sinh)(np.array([0.0, 1.0])).round(4)
    array([0.    , 1.1752])
    """
    return elementwise(te.sinh, data, name="sinh")


@operator
def cosh(data: Tensor) -> Tensor:
    """The hyperbolic cosine. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.cosh)(np.array([0.0, 1.0])).round(4)
    array([1.    , 1.5431])
    """
    return elementwise(te.cosh, data, name="cosh")


@operator
def tanh(data: Tensor) -> Tensor:
    """The hyperbolic tangent. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.tanh)(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.7616])
    """
    return elementwise(te.tanh, data, name="tanh")


@operator
def asinh(data: Tensor) -> Tensor:
    """The inverse hyperbolic sine. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.asinh)(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.8814])
    """
    return elementwise(te.asinh, data, name="asinh")


@operator
def acosh(data: Tensor) -> Tensor:
    """The inverse hyperbolic cosine, NaN below 1. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.acosh)(np.array([1.0, 2.0])).round(4)
    array([0.   , 1.317])
    """
    return elementwise(te.acosh, data, name="acosh")


@operator
def atanh(data: Tensor) -> Tensor:
    """The inverse hyperbolic tangent, NaN beyond ±1. Integers are converted to float.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.atanh)(np.array([0.0, 0.5])).round(4)
    array([0.    , 0.5493])
    """
    return elementwise(te.atanh, data, name="atanh")
