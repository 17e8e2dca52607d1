"""Functions of several tensors or numbers, broadcast together, element by element."""

from collections.abc import Sequence
from functools import reduce

from tedsl import te
from tedsl.errors import ArgumentError
from tedsl.lang import Tensor, elementwise, functions
from topi.signature import Operand, operator


@operator
def add(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs + rhs`, broadcast together and promoted as in NumPy.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.add)(np.array([[10], [20]]), np.array([1, 2]))
    array([[11, 12],
           [21, 22]])
    """
    return elementwise(functions.add, lhs, rhs, name="add")


@operator
def subtract(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs - rhs`, broadcast together and promoted as in NumPy.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.subtract)(np.array([1, 2, 3]), 2)
    array([-1,  0,  1])
    """
    return elementwise(functions.subtract, lhs, rhs, name="subtract")


@operator
def multiply(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs * rhs`, broadcast together and promoted as in NumPy.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.multiply)(np.array([1, 2, 3]), 2)
    array([2, 4, 6])
    """
    return elementwise(functions.multiply, lhs, rhs, name="multiply")


@operator
def divide(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs / rhs`, broadcast together. It is true division: integers give float64.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.divide)(np.array([1, 2, 3]), 2)
    array([0.5, 1. , 1.5])
    """
    return elementwise(functions.divide, lhs, rhs, name="divide")


@operator
def floor_divide(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs // rhs`, broadcast together. An integer divided by 0 gives 0.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.floor_divide)(np.array([7, -7]), 2)
    array([ 3, -4])
    """
    return elementwise(te.floordiv, lhs, rhs, name="floor_divide")


@operator
def mod(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs % rhs`, broadcast together, with the sign of `rhs`. An integer modulo 0 gives 0.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.mod)(np.array([7, -7]), 3)
    array([1, 2])
    """
    return elementwise(te.floormod, lhs, rhs, name="mod")


@operator
def trunc_divide(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs / rhs` rounded towards zero, as in C, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.trunc_divide)(np.array([7, -7]), 2)
    array([ 3, -3])
    """
    return elementwise(te.truncdiv, lhs, rhs, name="trunc_divide")


@operator
def trunc_mod(lhs: Operand, rhs: Operand) -> Tensor:
    """The remainder with the sign of `lhs`, as C's `%` and `fmod` give, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.trunc_mod)(np.array([7, -7]), 3)
    array([ 1, -1])
    """
    return elementwise(te.truncmod, lhs, rhs, name="trunc_mod")


@operator
def power(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs ** rhs`, broadcast together and promoted as in NumPy.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.power)(np.array([1, 2, 3]), 2)
    array([1, 4, 9])
    """
    return elementwise(te.power, lhs, rhs, name="power")


@operator
def maximum(lhs: Operand, rhs: Operand) -> Tensor:
    """The larger of each pair of elements, broadcast together. NaN wins.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.maximum)(np.array([1, 2, 3]), 2)
    array([2, 2, 3])
    """
    return elementwise(te.maximum, lhs, rhs, name="maximum")


@operator
def minimum(lhs: Operand, rhs: Operand) -> Tensor:
    """The smaller of each pair of elements, broadcast together. NaN wins.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.minimum)(np.array([1, 2, 3]), 2)
    array([1, 2, 2])
    """
    return elementwise(te.minimum, lhs, rhs, name="minimum")


@operator
def copysign(lhs: Operand, rhs: Operand) -> Tensor:
    """The magnitude of `lhs` with the sign of `rhs`, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.copysign)(np.array([1.0, -2.0]), -0.0)
    array([-1., -2.])
    """
    return elementwise(te.copysign, lhs, rhs, name="copysign")


@operator
def left_shift(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs << rhs` for integers, broadcast together. A shift by the width or more gives 0.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.left_shift)(np.array([1, 2, 3]), 2)
    array([ 4,  8, 12])
    """
    return elementwise(functions.left_shift, lhs, rhs, name="left_shift")


@operator
def right_shift(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs >> rhs` for integers, broadcast together. A shift by the width or more gives 0 or -1.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.right_shift)(np.array([8, -8]), 2)
    array([ 2, -2])
    """
    return elementwise(functions.right_shift, lhs, rhs, name="right_shift")


@operator
def bitwise_and(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs & rhs` for integers or bools, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.bitwise_and)(np.array([1, 2, 3]), 2)
    array([0, 2, 2])
    """
    return elementwise(functions.bitwise_and, lhs, rhs, name="bitwise_and")


@operator
def bitwise_or(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs | rhs` for integers or bools, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.bitwise_or)(np.array([1, 2, 3]), 2)
    array([3, 2, 3])
    """
    return elementwise(functions.bitwise_or, lhs, rhs, name="bitwise_or")


@operator
def bitwise_xor(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs ^ rhs` for integers or bools, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.bitwise_xor)(np.array([1, 2, 3]), 2)
    array([3, 0, 1])
    """
    return elementwise(functions.bitwise_xor, lhs, rhs, name="bitwise_xor")


@operator
def logical_and(lhs: Operand, rhs: Operand) -> Tensor:
    """Whether both of each pair of elements are non-zero, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.logical_and)(np.array([0, 0, 5]), np.array([0, 1, 2]))
    array([False, False,  True])
    """
    return elementwise(te.all, lhs, rhs, name="logical_and")


@operator
def logical_or(lhs: Operand, rhs: Operand) -> Tensor:
    """Whether either of each pair of elements is non-zero, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.logical_or)(np.array([0, 0, 5]), np.array([0, 1, 2]))
    array([False,  True,  True])
    """
    return elementwise(te.any, lhs, rhs, name="logical_or")


@operator
def logical_xor(lhs: Operand, rhs: Operand) -> Tensor:
    """Whether exactly one of each pair of elements is non-zero, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.logical_xor)(np.array([0, 0, 5]), np.array([0, 1, 2]))
    array([False,  True, False])
    """
    return elementwise(lambda a, b: te.all(a) ^ te.all(b), lhs, rhs, name="logical_xor")


@operator
def equal(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs == rhs` as bools, broadcast together. NaN equals nothing.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.equal)(np.array([1, 2, 3]), 2)
    array([False,  True, False])
    """
    return elementwise(functions.equal, lhs, rhs, name="equal")


@operator
def not_equal(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs != rhs` as bools, broadcast together. NaN differs from everything.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.not_equal)(np.array([1, 2, 3]), 2)
    array([ True, False,  True])
    """
    return elementwise(functions.not_equal, lhs, rhs, name="not_equal")


@operator
def less(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs < rhs` as bools, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.less)(np.array([1, 2, 3]), 2)
    array([ True, False, False])
    """
    return elementwise(functions.less, lhs, rhs, name="less")


@operator
def less_equal(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs <= rhs` as bools, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.less_equal)(np.array([1, 2, 3]), 2)
    array([ True,  True, False])
    """
    return elementwise(functions.less_equal, lhs, rhs, name="less_equal")


@operator
def greater(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs > rhs` as bools, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.greater)(np.array([1, 2, 3]), 2)
    array([False, False,  True])
    """
    return elementwise(lambda a, b: functions.less(b, a), lhs, rhs, name="greater")


@operator
def greater_equal(lhs: Operand, rhs: Operand) -> Tensor:
    """`lhs >= rhs` as bools, broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.greater_equal)(np.array([1, 2, 3]), 2)
    array([False,  True,  True])
    """
    return elementwise(lambda a, b: functions.less_equal(b, a), lhs, rhs, name="greater_equal")


@operator
def where(condition: Operand, x: Operand, y: Operand) -> Tensor:
    """`x` where `condition` is non-zero and `y` elsewhere, all three broadcast together.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.where)(np.array([True, False]), np.array([1, 2]), -1)
    array([ 1, -1])
    """
    return elementwise(te.if_then_else, condition, x, y, name="where")


@operator
def elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    """The sum of one or more tensors, broadcast together and added in their order.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(lambda x: topi.elemwise_sum([x, x, x]))(np.array([1, 2]))
    array([3, 6])
    """
    if not xs:
        raise ArgumentError("it needs at least one tensor")
    return elementwise(lambda *terms: reduce(functions.add, terms), *xs, name="elemwise_sum")
