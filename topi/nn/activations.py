"""Activation functions, softmax and dropout."""

import math
from collections.abc import Callable
from typing import Literal

from tedsl import te
from tedsl.autodiff import breaking_ties, differentiated_as
from tedsl.errors import ArgumentError, ShapeError
from tedsl.lang import Tensor, Value, broadcast_index, elementwise
from topi.nn.rows import Index, Rows, widened
from topi.shapes import normalize_axes
from topi.signature import operator


def _smooth(data: Tensor, function: Callable[[Value], Value], name: str) -> Tensor:
    x = widened(data)
    return te.compute(data.shape, lambda *i: function(x(i)).astype(data.dtype), name=name)


def _leak(x: Value, slope: Value | float) -> Value:
    return te.if_then_else(x > 0, x, (slope * x).astype(x.dtype))


@operator
def relu(data: Tensor) -> Tensor:
    """`maximum(data, 0)`. NaN stays NaN.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.relu)(np.array([-1.0, 2.0]))
    array([0., 2.])
    """
    result = elementwise(lambda x: te.maximum(x, te.const(0, data.dtype)), data, name="relu")
    return breaking_ties(result, "second")


@operator
def leaky_relu(data: Tensor, alpha: float = 0.01) -> Tensor:
    """`x` where it is positive, else `alpha * x`, in the data's dtype.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.leaky_relu)(np.array([-4.0, 2.0]), alpha=0.25)
    array([-1.,  2.])
    """
    return elementwise(lambda x: _leak(x, float(alpha)), data, name="leaky_relu")


@operator
def prelu(data: Tensor, weight: Tensor) -> Tensor:
    """`x` where it is positive, else `weight * x`: one slope, or one for each index of axis 1.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.prelu)(np.array([[-4.0, -4.0, 3.0]]), np.array([0.5, 0.25, 0.5]))
    array([[-2., -1.,  3.]])
    """
    channels = data.shape[1] if data.ndim > 1 else 1
    message = f"weight must hold 1 or {channels} slopes, but has shape {weight.shape}"
    if weight.ndim > 1:
        raise ShapeError(message)
    for size in weight.shape:
        te.require((size == 1) | (size == channels), message)

    def element(*index: Value) -> Value:
        channel = index[1] if data.ndim > 1 else 0
        return _leak(data[index], weight[broadcast_index(weight.shape, [channels], [channel])])

    return te.compute(data.shape, element, name="prelu")


@operator
def gelu(data: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`x` times the standard normal distribution function at `x`, for floats.

    With `approximate="tanh"`, that is `x * (1 + tanh(sqrt(2/pi) * (x + 0.044715 * x**3))) / 2`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.gelu)(np.array([-1.0, 0.0, 1.0])).round(4)
    array([-0.1587,  0.    ,  0.8413])
    """

    def exact(x: Value) -> Value:
        return 0.5 * x * (1 + te.erf(x * math.sqrt(0.5)))

    def cubic(x: Value) -> Value:
        # (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel for negative u.
        scale = 2 * math.sqrt(2 / math.pi)
        return x * te.sigmoid(x * (scale + scale * 0.044715 * (x * x)))

    return _smooth(data, exact if approximate == "none" else cubic, "gelu")


@operator
def silu(data: Tensor) -> Tensor:
    """`x * sigmoid(x)`, for floats. It is also known as swish.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.silu)(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.7311])
    """
    return _smooth(data, lambda x: x * te.sigmoid(x), "silu")


@operator
def softmax(data: Tensor, axis: int = -1) -> Tensor:
    """`exp(x)` over its sum along `axis`. The maximum is subtracted first, so none overflows.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.softmax)(np.array([1000.0, 1000.0, -np.inf]))
    array([0.5, 0.5, 0. ])
    """
    x, rows = widened(data), Rows(data.shape, normalize_axes(axis, data.ndim))
    peak = rows.peak(x, "softmax_max")
    exps = te.compute(data.shape, lambda *i: te.exp(x(i) - peak(i)), name="softmax_exp")
    total = rows.reduce(te.sum, exps.__getitem__, "softmax_sum")
    scale = rows.stage(lambda i: 1 / total(i), "softmax_scale")
    return te.compute(
        data.shape, lambda *i: (exps[i] * scale(i)).astype(data.dtype), name="softmax"
    )


@operator
def log_softmax(data: Tensor, axis: int = -1) -> Tensor:
    """`x - m - log(sum(exp(x - m)))` along `axis`, where `m` is the maximum.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.log_softmax)(np.array([0.0, -1000.0]))
    array([    0., -1000.])
    """
    x, rows = widened(data), Rows(data.shape, normalize_axes(axis, data.ndim))
    peak = rows.peak(x, "log_softmax_max")

    def power(i: Index) -> Value:
        gap = x(i) - peak(i)
        return te.if_then_else(gap == 0, 0, te.exp(gap))

    def as_whole_sum(rest: Tensor) -> Tensor:
        def whole() -> Tensor:
            total = rows.reduce(te.sum, lambda i: te.exp(x(i) - peak(i)), "log_softmax_exps")
            return rows.tensor(total, "log_softmax_total")

        return differentiated_as(rest, whole)

    # The maximum's term, 1, is kept apart. In the sum it would swallow the small ones, and these
    # are all there is to the result for a confident prediction.
    rest = rows.reduce(te.sum, power, "log_softmax_sum", as_whole_sum)
    ties = rows.reduce(te.sum, lambda i: (x(i) == peak(i)).astype(x(i).dtype), "log_softmax_ties")
    log = rows.stage(lambda i: te.log1p(rest(i) + (ties(i) - 1)), "log_softmax_log")
    return te.compute(
        data.shape, lambda *i: (x(i) - peak(i) - log(i)).astype(data.dtype), name="log_softmax"
    )


@operator
def dropout(data: Tensor, rate: float = 0.5) -> Tensor:
    """Dropout at inference: a copy of the data, unscaled. `rate` lies between 0 and 1.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.dropout)(np.array([1.0, 2.0]))
    array([1., 2.])
    """
    if not 0 <= rate <= 1:
        raise ArgumentError(f"rate must lie between 0 and 1, but got {rate}")
    return elementwise(lambda x: x, data, name="dropout")


@operator
def dropout_raw(data: Tensor, rate: float = 0.5) -> tuple[Tensor, Tensor]:
    """Dropout at inference, with its mask: a copy of the data, and ones of the same dtype.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.dropout_raw)(np.array([3.0, 4.0]))
    (array([3., 4.]), array([1., 1.]))
    """
    mask = te.compute(data.shape, lambda *_: te.const(1, data.dtype), name="dropout_mask")
    return dropout(data, rate), mask
