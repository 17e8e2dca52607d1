"""Putting patches back into an image."""

from tedsl import te
from tedsl.errors import ArgumentError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, exact_quotient
from topi.nn.windows import Ints, Sizes, windows
from topi.shapes import check_rank, clamped, product, ravel, shape_from
from topi.signature import DynamicSizes, operator


@operator
def col2im(
    data: Tensor,
    image_shape: DynamicSizes,
    block_shape: DynamicSizes,
    strides: Ints = 1,
    padding: Sizes = 0,
    dilation: Ints = 1,
) -> Tensor:
    """Add up patches (N, C * cells of a block, blocks) into images (N, C, *image_shape).

    This is PyTorch's `fold`, for any number of axes. The blocks lie where the windows of a
    convolution would. Both shapes may be integer vectors that are known only at run time.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.col2im)(np.array([[[1, 2], [10, 20]]]), (3,), (2,))
    array([[[ 1, 12, 20]]])
    """
    check_rank(data, 3, "data")
    sizes = shape_from(image_shape, "col2im", "image_shape")
    block = shape_from(block_shape, "col2im", "block_shape")
    if len(sizes) != len(block) or not sizes:
        raise ArgumentError(f"image_shape {sizes} and block_shape {block} must have the same axes")
    for size in block:
        te.require(size > 0, f"col2im: block_shape {block} cannot be empty")
    by_axis = {chr(ord("Z") - n): size for n, size in enumerate(block)}
    every = list(windows(by_axis, strides, padding, dilation).values())
    counts = [w.count(size) for w, size in zip(every, sizes, strict=True)]
    channels = exact_quotient(data.shape[1], product(block))
    message = f"col2im: data {data.shape} does not hold {tuple(counts)} blocks of shape {block}"
    te.require(channels * product(block) == data.shape[1], message)
    te.require(product(counts) == data.shape[2], message)

    def element(n: Value, c: Value, *cell: Value) -> Value:
        # Only every few taps of a window can land on a cell, so the sum runs over the windows.
        lags = [te.reduce_axis((0, (w.span - 1) // w.stride + 1)) for w in every]
        places, taps, lands = [], [], []
        for w, at, lag, count in zip(every, cell, lags, counts, strict=True):
            place = (at + w.before) // w.stride - lag
            offset = (at + w.before) % w.stride + lag * w.stride
            places.append(place)
            taps.append(offset // w.dilation)
            lands += [place >= 0, place < count, offset < w.span, offset % w.dilation == 0]
        index = ravel((c, *taps), (channels, *block)), ravel(places, counts)
        item = data[(n, *map(clamped, index, data.shape[1:]))]
        wide = item.astype(dtypes.computed_in(data.dtype))
        return te.sum(wide, axis=lags, where=te.all(*lands)).astype(data.dtype)

    return te.compute((data.shape[0], channels, *sizes), element, name="col2im")
