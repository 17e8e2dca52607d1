"""Normalisation layers. float16 is worked on in float32."""

from collections.abc import Sequence

import numpy as np

from tedsl import te
from tedsl.errors import ArgumentError, ShapeError
from tedsl.lang import Tensor, Value, elementwise, exact_quotient
from topi.nn.padding import pad_constant
from topi.nn.rows import Index, Rows, Term, widened
from topi.shapes import accumulator, check_shape, normalize_axes, normalize_axis, replaced
from topi.signature import Axes, Size, operator


def _parameter(tensor: Tensor, data: Tensor, axes: Sequence[int], role: str) -> Term:
    """A tensor that lies along `axes` of the data, to be read with the data's index."""
    check_shape(tensor, [data.shape[axis] for axis in axes], role)
    return lambda index: tensor[[index[axis] for axis in axes]].astype(accumulator(data.dtype))


def _optional(tensor: Tensor | None, data: Tensor, axes: Sequence[int], role: str) -> Term | None:
    return None if tensor is None else _parameter(tensor, data, axes, role)


def _affine(data: Tensor, x: Term, gain: Term | None, offset: Term | None, name: str) -> Tensor:
    """`x * gain + offset`, with the shape and dtype of the data."""

    def element(*index: Value) -> Value:
        scaled = x(index) * gain(index) if gain else x(index)
        return (scaled + offset(index) if offset else scaled).astype(data.dtype)

    return te.compute(data.shape, element, name=name)


def _moments(rows: Rows, x: Term, epsilon: float, name: str) -> tuple[Term, Term]:
    """The mean of each row, and the reciprocal of its standard deviation."""
    total = rows.reduce(te.sum, x, f"{name}_sum")
    mean = rows.stage(lambda i: total(i) / rows.length, f"{name}_mean")
    return mean, _inverse_rms(rows, lambda i: x(i) - mean(i), epsilon, name)


def _inverse_rms(rows: Rows, x: Term, epsilon: float, name: str) -> Term:
    squares = rows.reduce(te.sum, lambda i: x(i) * x(i), f"{name}_squares")
    return rows.stage(lambda i: te.rsqrt(squares(i) / rows.length + epsilon), f"{name}_rsqrt")


@operator
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """Batch normalisation at inference: `(x - mean) / sqrt(var + epsilon) * gamma + beta`.

    The four parameters are vectors along `axis`. `scale=False` ignores `gamma`, and
    `center=False` ignores `beta`. Gives the result, and the moving mean and variance unchanged.

    >>> import numpy as np, tedsl, topi
    >>> gamma, beta, mean, var = np.array([[10.0], [1.0], [3.0], [4.0]])
    >>> tedsl.jit(topi.nn.batch_norm)(np.array([[5.0]]), gamma, beta, mean, var, epsilon=0)
    (array([[11.]]), array([3.]), array([4.]))
    """
    x, axis = widened(data), normalize_axis(axis, data.ndim)
    roles = {"gamma": gamma, "beta": beta, "moving_mean": moving_mean, "moving_var": moving_var}
    gain, offset, mean, var = (_parameter(t, data, [axis], role) for role, t in roles.items())
    channels = Rows(data.shape, replaced(range(data.ndim), axis))
    factor = channels.stage(
        lambda i: (gain(i) if scale else 1) / te.sqrt(var(i) + epsilon), "batch_norm_scale"
    )
    return (
        _affine(data, lambda i: x(i) - mean(i), factor, offset if center else None, "batch_norm"),
        elementwise(lambda x: x, moving_mean, name="batch_norm_mean"),
        elementwise(lambda x: x, moving_var, name="batch_norm_var"),
    )


@operator
def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """`(x - mean) / sqrt(var + epsilon) * gamma + beta`, by the mean and biased variance on `axis`.

    `axis` may list several axes; `gamma` and `beta` have their sizes. `scale=False` ignores
    `gamma`, and `center=False` ignores `beta`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.layer_norm)(np.array([[1.0, 5.0]]), np.ones(2), np.zeros(2), epsilon=0)
    array([[-1.,  1.]])
    """
    x, axes = widened(data), normalize_axes(axis, data.ndim)
    gain, offset = _parameter(gamma, data, axes, "gamma"), _parameter(beta, data, axes, "beta")
    mean, factor = _moments(Rows(data.shape, axes), x, epsilon, "layer_norm")
    return _affine(
        data,
        lambda i: (x(i) - mean(i)) * factor(i),
        gain if scale else None,
        offset if center else None,
        "layer_norm",
    )


@operator
def rms_norm(
    data: Tensor,
    normalized_shape: Size | Sequence[Size],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """`x / sqrt(mean(x**2) + eps) * weight` over the last axes, as in PyTorch.

    Those axes, and `weight`, have the shape `normalized_shape`. `eps` defaults to the machine
    epsilon of float32, or of float64 for float64 data.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.rms_norm)(np.array([[1.0, 7.0]]), [2])
    array([[0.2, 1.4]])
    """
    x = widened(data)
    sizes = normalized_shape if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    check_shape(data, (*data.shape[: max(data.ndim - len(sizes), 0)], *sizes), "data")
    axes = range(data.ndim - len(sizes), data.ndim)
    eps = float(np.finfo(accumulator(data.dtype)).eps) if eps is None else eps
    factor = _inverse_rms(Rows(data.shape, axes), x, eps, "rms_norm")
    gain = _optional(weight, data, axes, "weight")
    return _affine(data, lambda i: x(i) * factor(i), gain, None, "rms_norm")


@operator
def group_norm(
    data: Tensor,
    num_groups: Size,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias` on data of shape (N, C, ...), as in PyTorch.

    The channels form `num_groups` equal runs. The mean and biased variance are those of one run
    in one batch entry. `weight` and `bias` have shape (C,).

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.group_norm)(np.array([[1.0, 3.0, 10.0, 2.0]]), 2, eps=0)
    array([[-1.,  1.,  1., -1.]])
    """
    x = widened(data)
    if data.ndim < 2:
        raise ShapeError(f"data must have shape (N, C, ...), but has shape {data.shape}")
    channels = data.shape[1]
    message = f"num_groups must be positive and divide the {channels} channels, not {num_groups}"
    te.require(num_groups > 0, message)
    run = exact_quotient(channels, num_groups)
    te.require(run * num_groups == channels, message)
    groups = Rows(replaced(data.shape, 1, num_groups, run), range(2, data.ndim + 1))
    mean, factor = _moments(
        groups, lambda i: x((i[0], i[1] * run + i[2], *i[3:])), eps, "group_norm"
    )

    def standard(index: Index) -> Value:
        group = index[0], index[1] // run
        return (x(index) - mean(group)) * factor(group)

    gain, offset = _optional(weight, data, [1], "weight"), _optional(bias, data, [1], "bias")
    return _affine(data, standard, gain, offset, "group_norm")


@operator
def l2_normalize(data: Tensor, eps: float, axis: Axes = None) -> Tensor:
    """`x / sqrt(max(sum(x**2), eps))`, with the sum over `axis`: one, several, or None for all.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.l2_normalize)(np.array([3.0, 4.0]), 1e-12)
    array([0.6, 0.8])
    """
    x, rows = widened(data), Rows(data.shape, normalize_axes(axis, data.ndim))
    squares = rows.reduce(te.sum, lambda i: x(i) * x(i), "l2_normalize_squares")
    factor = rows.stage(lambda i: te.rsqrt(te.maximum(squares(i), eps)), "l2_normalize_rsqrt")
    return _affine(data, x, factor, None, "l2_normalize")


@operator
def lrn(
    data: Tensor,
    size: int = 5,
    axis: int = 1,
    bias: float = 2,
    alpha: float = 1e-5,
    beta: float = 0.75,
) -> Tensor:
    """Local response normalisation: `x / (bias + alpha / size * S) ** beta`.

    `S` sums `x**2` over the centred window of `size` on `axis`, with zeros outside the data. An
    even window has its extra cell first, as in PyTorch.

    >>> import numpy as np, tedsl, topi
    >>> x = np.ones((1, 3, 1, 1))
    >>> tedsl.jit(topi.nn.lrn)(x, size=3, bias=2, alpha=3, beta=1).ravel()
    array([0.25, 0.2 , 0.25])
    """
    x, axis = widened(data), normalize_axis(axis, data.ndim)
    if size < 1:
        raise ArgumentError(f"size must be positive, but got {size}")
    squares = te.compute(data.shape, lambda *i: x(i) * x(i), name="lrn_square")
    widths = replaced([(0, 0)] * data.ndim, axis, (size // 2, (size - 1) // 2))
    padded, k = pad_constant(squares, widths, 0, "lrn_pad"), te.reduce_axis((0, size), name="k")
    sums = te.compute(
        data.shape,
        lambda *i: te.sum(padded[replaced(i, axis, i[axis] + k)], axis=k),
        name="lrn_sum",
    )
    return _affine(
        data, lambda i: x(i) / (bias + alpha / size * sums[i]) ** beta, None, None, "lrn"
    )
