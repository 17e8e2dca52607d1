"""Where the maxima of pooling came from, and putting them back there."""

from tedsl import te
from tedsl.errors import ShapeError
from tedsl.lang import Tensor, Value
from topi.creation import zeros
from topi.nn.windows import Ints, Sizes, per_axis, spatial_axes, windows
from topi.reshaping import flattened, reshaped
from topi.shapes import check_integer, check_rank, check_shape, product, ravel, shape_from
from topi.signature import DynamicSizes, operator


@operator
def max_pool_indices(
    data: Tensor,
    maxima: Tensor,
    pool_size: Sizes,
    strides: Ints = 1,
    padding: Sizes = 0,
    dilation: Ints = 1,
    column_major: bool = False,
) -> Tensor:
    """For `maxima`, a max pool of `data` (N, C, ...), the int64 position of each in the flat data.

    The window is given as it was to the pool. Of equal cells, the first counts. With
    `column_major`, the spatial axes are flattened in reverse order.

    >>> import numpy as np, tedsl, topi
    >>> def pool(x):
    ...     return topi.nn.max_pool_indices(x, topi.nn.max_pool1d(x, 2, 2), 2, 2)
    >>> tedsl.jit(pool)(np.array([[[1.0, 4.0, 3.0, 2.0]]])).ravel()
    array([1, 2])
    """
    if not 3 <= data.ndim <= 5:
        raise ShapeError(f"data must have 1 to 3 spatial axes, but has shape {data.shape}")
    check_rank(maxima, data.ndim, "maxima")
    sizes, order = data.shape[2:], -1 if column_major else 1
    kernel = per_axis(pool_size, spatial_axes(len(sizes)), "pool_size")
    every = windows(kernel, strides, padding, dilation).values()

    def element(n: Value, c: Value, *place: Value) -> Value:
        taps = [te.reduce_axis((0, w.size)) for w in every]
        cell = [w.cell(at, tap) - w.before for w, at, tap in zip(every, place, taps, strict=True)]
        inside = te.all(*((at >= 0) & (at < size) for at, size in zip(cell, sizes, strict=True)))
        item = data[(n, c, *cell)]
        wins = te.if_then_else(inside, (item == maxima[(n, c, *place)]) | te.isnan(item), False)
        flat = ravel((n, c, *cell[::order]), (*data.shape[:2], *sizes[::order]))
        none = te.const(-1, "int64")
        return te.fold(none, lambda at: te.if_then_else((at < 0) & wins, flat, at), axis=taps)

    return te.compute(maxima.shape, element, "max_pool_indices")


@operator
def max_unpool(data: Tensor, indices: Tensor, shape: DynamicSizes) -> Tensor:
    """Zeros of `shape`, with `data` at the flat positions that `max_pool_indices` gave.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.max_unpool)(np.array([[[4, 3]]]), np.array([[[1, 2]]]), (1, 1, 4))
    array([[[0, 4, 3, 0]]])
    """
    check_integer(indices, "indices")
    check_shape(indices, data.shape, "indices")
    sizes, at, items = shape_from(shape, "max_unpool"), flattened(indices), flattened(data)
    flat = te.scatter(zeros([product(sizes)], data.dtype), at.shape, lambda i: (at[i], items[i]))
    return reshaped(flat, sizes, "max_unpool")
