"""Pooling over a sliding window. `topi.nn.pooling` has the one definition."""

from tedsl.lang import Tensor
from topi.nn.pooling import pool
from topi.nn.windows import Ints, Sizes
from topi.signature import operator


@operator
def max_pool1d(
    data: Tensor,
    pool_size: Sizes = 1,
    strides: Ints = 1,
    padding: Sizes = 0,
    layout: str = "NCW",
    ceil_mode: bool = False,
    dilation: Ints = 1,
) -> Tensor:
    """The maximum of each window over the axis W, which `layout` must not split.

    The strides do not default to the window's size. An axis of n cells becomes
    `(n + padding - window) // stride + 1`; `ceil_mode` rounds up, but adds no window that starts
    past the input. `padding` is one number or (left, right). Padding never wins, and NaN always
    does.

    >>> import numpy as np, tedsl, topi
    >>> x = np.array([1.0, 4.0, 3.0, 2.0, 5.0]).reshape(1, 1, 5)
    >>> tedsl.jit(topi.nn.max_pool1d)(x, 2, strides=2, ceil_mode=True).ravel()
    array([4., 3., 5.])
    """
    return pool("max", 1, data, (pool_size, strides, padding, dilation), layout, ceil_mode)


@operator
def max_pool2d(
    data: Tensor,
    pool_size: Sizes = (1, 1),
    strides: Ints = (1, 1),
    padding: Sizes = (0, 0),
    layout: str = "NCHW",
    ceil_mode: bool = False,
    dilation: Ints = (1, 1),
) -> Tensor:
    """The maximum of each window over the axes H and W, which `layout` must not split.

    The strides do not default to the window's size. An axis of n cells becomes
    `(n + padding - window) // stride + 1`; `ceil_mode` rounds up, but adds no window that starts
    past the input. `padding` is one number, (height, width) or (top, left, bottom, right). Padding
    never wins, and NaN always does.

    >>> import numpy as np, tedsl, topi
    >>> x = np.array([1.0, 4.0, 3.0, 2.0, 5.0]).reshape(1, 1, 1, 5)
    >>> tedsl.jit(topi.nn.max_pool2d)(x, (1, 2), strides=2, ceil_mode=True).ravel()
    array([4., 3., 5.])
    """
    return pool("max", 2, data, (pool_size, strides, padding, dilation), layout, ceil_mode)


@operator
def max_pool3d(
    data: Tensor,
    pool_size: Sizes = (1, 1, 1),
    strides: Ints = (1, 1, 1),
    padding: Sizes = (0, 0, 0),
    layout: str = "NCDHW",
    ceil_mode: bool = False,
    dilation: Ints = (1, 1, 1),
) -> Tensor:
    """The maximum of each window over the axes D, H and W, which `layout` must not split.

    The strides do not default to the window's size. An axis of n cells becomes
    `(n + padding - window) // stride + 1`; `ceil_mode` rounds up, but adds no window that starts
    past the input. `padding` is one number, one for each axis, or
    (front, top, left, back, bottom, right). Padding never wins, and NaN always does.

    >>> import numpy as np, tedsl, topi
    >>> x = np.array([1.0, 4.0, 3.0, 2.0, 5.0]).reshape(1, 1, 1, 1, 5)
    >>> tedsl.jit(topi.nn.max_pool3d)(x, (1, 1, 2), strides=2, ceil_mode=True).ravel()
    array([4., 3., 5.])
    """
    return pool("max", 3, data, (pool_size, strides, padding, dilation), layout, ceil_mode)


@operator
def avg_pool1d(
    data: Tensor,
    pool_size: Sizes = 1,
    strides: Ints = 1,
    padding: Sizes = 0,
    layout: str = "NCW",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilation: Ints = 1,
) -> Tensor:
    """The mean of each window over the axis W, which `layout` must not split.

    The strides do not default to the window's size. An axis of n cells becomes
    `(n + padding - window) // stride + 1`; `ceil_mode` rounds up, but adds no window that starts
    past the input. `padding` is one number or (left, right). The divisor counts the cells inside
    the input, and with `count_include_pad` those in the padding too. Integer means round towards
    zero.

    >>> import numpy as np, tedsl, topi
    >>> x = np.array([1.0, 4.0, 3.0, 2.0, 5.0]).reshape(1, 1, 5)
    >>> tedsl.jit(topi.nn.avg_pool1d)(x, 2, strides=2, ceil_mode=True).ravel()
    array([2.5, 2.5, 5. ])
    """
    geometry = pool_size, strides, padding, dilation
    return pool("avg", 1, data, geometry, layout, ceil_mode, count_include_pad)


@operator
def avg_pool2d(
    data: Tensor,
    pool_size: Sizes = (1, 1),
    strides: Ints = (1, 1),
    padding: Sizes = (0, 0),
    layout: str = "NCHW",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilation: Ints = (1, 1),
) -> Tensor:
    """The mean of each window over the axes H and W, which `layout` must not split.

    The strides do not default to the window's size. An axis of n cells becomes
    `(n + padding - window) // stride + 1`; `ceil_mode` rounds up, but adds no window that starts
    past the input. `padding` is one number, (height, width) or (top, left, bottom, right). The
    divisor counts the cells inside the input, and with `count_include_pad` those in the padding
    too. Integer means round towards zero.

    >>> import numpy as np, tedsl, topi
    >>> x = np.array([1.0, 4.0, 3.0, 2.0, 5.0]).reshape(1, 1, 1, 5)
    >>> tedsl.jit(topi.nn.avg_pool2d)(x, (1, 2), strides=2, ceil_mode=True).ravel()
    array([2.5, 2.5, 5. ])
    """
    geometry = pool_size, strides, padding, dilation
    return pool("avg", 2, data, geometry, layout, ceil_mode, count_include_pad)


@operator
def avg_pool3d(
    data: Tensor,
    pool_size: Sizes = (1, 1, 1),
    strides: Ints = (1, 1, 1),
    padding: Sizes = (0, 0, 0),
    layout: str = "NCDHW",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilation: Ints = (1, 1, 1),
) -> Tensor:
    """The mean of each window over the axes D, H and W, which `layout` must not split.

    The strides do not default to the window's size. An axis of n cells becomes
    `(n + padding - window) // stride + 1`; `ceil_mode` rounds up, but adds no window that starts
    past the input. `padding` is one number, one for each axis, or
    (front, top, left, back, bottom, right). The divisor counts the cells inside the input, and with
    `count_include_pad` those in the padding too. Integer means round towards zero.

    >>> import numpy as np, tedsl, topi
    >>> x = np.array([1.0, 4.0, 3.0, 2.0, 5.0]).reshape(1, 1, 1, 1, 5)
    >>> tedsl.jit(topi.nn.avg_pool3d)(x, (1, 1, 2), strides=2, ceil_mode=True).ravel()
    array([2.5, 2.5, 5. ])
    """
    geometry = pool_size, strides, padding, dilation
    return pool("avg", 3, data, geometry, layout, ceil_mode, count_include_pad)
