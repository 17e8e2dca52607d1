"""Transposed convolutions. `topi.nn.filtering` has their one definition."""

from tedsl.lang import Tensor
from topi.nn.filtering import Operands, convolve_transposed
from topi.nn.windows import Ints, Padding, Sizes
from topi.signature import DType, Size, operator


@operator
def conv1d_transpose(
    data: Tensor,
    weight: Tensor,
    strides: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: Size = 1,
    channels: Size | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCW",
    kernel_layout: str = "IOW",
    out_layout: str = "",
    output_padding: Ints = 0,
    out_dtype: DType = "",
) -> Tensor:
    """The transpose of `conv1d`: each input cell adds a scaled filter to the result.

    Data (N, C, W) and weight (C, O/groups, KW) give O channels. An axis of n cells becomes
    `stride * (n - 1) + dilation * (K - 1) + 1`, less the padding, which crops, plus
    `output_padding`, which extends the far end and is less than the stride or the dilation.
    `padding` is one number or (left, right), "VALID" or "SAME". `channels` and `kernel_size`, if
    given, must match the weight. The layouts may order and block the axes in any way, such as "NWC"
    or "NCW8c". `out_layout` and `out_dtype` default to the data's; the operands are cast to
    `out_dtype` first.

    >>> import numpy as np, tedsl, topi
    >>> x, w = np.array([1, 10]).reshape(1, 1, 2), np.array([1, 2, 3]).reshape(1, 1, 3)
    >>> tedsl.jit(topi.nn.conv1d_transpose)(x, w, strides=2).ravel()
    array([ 1,  2, 13, 20, 30])
    """
    layouts = data_layout, kernel_layout, out_layout
    of = Operands(1, data, weight, layouts, groups, channels, transposed=True)
    window = of.windows(kernel_size, strides, padding, dilation)
    return convolve_transposed(of, window, output_padding, out_dtype, "conv1d_transpose")


@operator
def conv2d_transpose(
    data: Tensor,
    weight: Tensor,
    strides: Ints = (1, 1),
    padding: Padding = (0, 0),
    dilation: Ints = (1, 1),
    groups: Size = 1,
    channels: Size | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str = "",
    output_padding: Ints = (0, 0),
    out_dtype: DType = "",
) -> Tensor:
    """The transpose of `conv2d`: each input cell adds a scaled filter to the result.

    Data (N, C, H, W) and weight (C, O/groups, KH, KW) give O channels. An axis of n cells becomes
    `stride * (n - 1) + dilation * (K - 1) + 1`, less the padding, which crops, plus
    `output_padding`, which extends the far end and is less than the stride or the dilation.
    `padding` is one number, (height, width) or (top, left, bottom, right), "VALID" or "SAME".
    `channels` and `kernel_size`, if given, must match the weight. The layouts may order and block
    the axes in any way, such as "NHWC" or "NCHW8c". `out_layout` and `out_dtype` default to the
    data's; the operands are cast to `out_dtype` first.

    >>> import numpy as np, tedsl, topi
    >>> x, w = np.array([1, 10]).reshape(1, 1, 1, 2), np.array([1, 2, 3]).reshape(1, 1, 1, 3)
    >>> tedsl.jit(topi.nn.conv2d_transpose)(x, w, strides=2).ravel()
    array([ 1,  2, 13, 20, 30])
    """
    layouts = data_layout, kernel_layout, out_layout
    of = Operands(2, data, weight, layouts, groups, channels, transposed=True)
    window = of.windows(kernel_size, strides, padding, dilation)
    return convolve_transposed(of, window, output_padding, out_dtype, "conv2d_transpose")


@operator
def conv3d_transpose(
    data: Tensor,
    weight: Tensor,
    strides: Ints = (1, 1, 1),
    padding: Padding = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    groups: Size = 1,
    channels: Size | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCDHW",
    kernel_layout: str = "IODHW",
    out_layout: str = "",
    output_padding: Ints = (0, 0, 0),
    out_dtype: DType = "",
) -> Tensor:
    """The transpose of `conv3d`: each input cell adds a scaled filter to the result.

    Data (N, C, D, H, W) and weight (C, O/groups, KD, KH, KW) give O channels. An axis of n cells
    becomes `stride * (n - 1) + dilation * (K - 1) + 1`, less the padding, which crops, plus
    `output_padding`, which extends the far end and is less than the stride or the dilation.
    `padding` is one number, one for each axis, or (front, top, left, back, bottom, right), "VALID"
    or "SAME". `channels` and `kernel_size`, if given, must match the weight. The layouts may order
    and block the axes in any way, such as "NDHWC" or "NCDHW8c". `out_layout` and `out_dtype`
    default to the data's; the operands are cast to `out_dtype` first.

    >>> import numpy as np, tedsl, topi
    >>> x, w = np.array([1, 10]).reshape(1, 1, 1, 1, 2), np.array([1, 2, 3]).reshape(1, 1, 1, 1, 3)
    >>> tedsl.jit(topi.nn.conv3d_transpose)(x, w, strides=2).ravel()
    array([ 1,  2, 13, 20, 30])
    """
    layouts = data_layout, kernel_layout, out_layout
    of = Operands(3, data, weight, layouts, groups, channels, transposed=True)
    window = of.windows(kernel_size, strides, padding, dilation)
    return convolve_transposed(of, window, output_padding, out_dtype, "conv3d_transpose")
