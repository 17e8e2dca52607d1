"""Convolutions. `topi.nn.filtering` has their one definition."""

from tedsl.errors import ShapeError
from tedsl.lang import Tensor, require
from topi.nn.filtering import Operands, convolve
from topi.nn.windows import Ints, Padding, Sizes, layout_over
from topi.signature import DType, Size, operator


@operator
def conv1d(
    data: Tensor,
    weight: Tensor,
    strides: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: Size = 1,
    channels: Size | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCW",
    kernel_layout: str = "OIW",
    out_layout: str = "",
    out_dtype: DType = "",
) -> Tensor:
    """Cross-correlate sequences with filters. Padding is with zeros, and there is no bias.

    Data (N, C, W) and weight (O, C/groups, KW) give O channels, each of which reads only its own
    group of the input's. An axis of n cells becomes `(n + padding - span) // stride + 1`, where
    `span = dilation * (K - 1) + 1`. `padding` is one number or (left, right), or "VALID" for none,
    or "SAME" for `span - 1` in all, with the odd cell first. `channels` and `kernel_size`, if
    given, must match the weight. The layouts may order and block the axes in any way, such as "NWC"
    or "NCW8c". `out_layout` and `out_dtype` default to the data's; the operands are cast to
    `out_dtype` first.

    >>> import numpy as np, tedsl, topi
    >>> x, w = np.arange(4).reshape(1, 1, 4), np.array([1, 10]).reshape(1, 1, 2)
    >>> tedsl.jit(topi.nn.conv1d)(x, w).ravel()
    array([10, 21, 32])
    """
    of = Operands(1, data, weight, (data_layout, kernel_layout, out_layout), groups, channels)
    return convolve(of, of.windows(kernel_size, strides, padding, dilation), out_dtype, "conv1d")


@operator
def conv2d(
    data: Tensor,
    weight: Tensor,
    strides: Ints = (1, 1),
    padding: Padding = (0, 0),
    dilation: Ints = (1, 1),
    groups: Size = 1,
    channels: Size | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: DType = "",
) -> Tensor:
    """Cross-correlate images with filters. Padding is with zeros, and there is no bias.

    Data (N, C, H, W) and weight (O, C/groups, KH, KW) give O channels, each of which reads only its
    own group of the input's. An axis of n cells becomes `(n + padding - span) // stride + 1`, where
    `span = dilation * (K - 1) + 1`. `padding` is one number, (height, width) or
    (top, left, bottom, right), or "VALID" for none, or "SAME" for `span - 1` in all, with the odd
    cell first. `channels` and `kernel_size`, if given, must match the weight. The layouts may order
    and block the axes in any way, such as "NHWC" or "NCHW8c". `out_layout` and `out_dtype` default
    to the data's; the operands are cast to `out_dtype` first.

    >>> import numpy as np, tedsl, topi
    >>> x, w = np.arange(4).reshape(1, 1, 1, 4), np.array([1, 10]).reshape(1, 1, 1, 2)
    >>> tedsl.jit(topi.nn.conv2d)(x, w).ravel()
    array([10, 21, 32])
    """
    of = Operands(2, data, weight, (data_layout, kernel_layout, out_layout), groups, channels)
    return convolve(of, of.windows(kernel_size, strides, padding, dilation), out_dtype, "conv2d")


@operator
def conv3d(
    data: Tensor,
    weight: Tensor,
    strides: Ints = (1, 1, 1),
    padding: Padding = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    groups: Size = 1,
    channels: Size | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCDHW",
    kernel_layout: str = "OIDHW",
    out_layout: str = "",
    out_dtype: DType = "",
) -> Tensor:
    """Cross-correlate volumes with filters. Padding is with zeros, and there is no bias.

    Data (N, C, D, H, W) and weight (O, C/groups, KD, KH, KW) give O channels, each of which reads
    only its own group of the input's. An axis of n cells becomes
    `(n + padding - span) // stride + 1`, where `span = dilation * (K - 1) + 1`. `padding` is one
    number, one for each axis, or (front, top, left, back, bottom, right), or "VALID" for none, or
    "SAME" for `span - 1` in all, with the odd cell first. `channels` and `kernel_size`, if given,
    must match the weight. The layouts may order and block the axes in any way, such as "NDHWC" or
    "NCDHW8c". `out_layout` and `out_dtype` default to the data's; the operands are cast to
    `out_dtype` first.

    >>> import numpy as np, tedsl, topi
    >>> x, w = np.arange(4).reshape(1, 1, 1, 1, 4), np.array([1, 10]).reshape(1, 1, 1, 1, 2)
    >>> tedsl.jit(topi.nn.conv3d)(x, w).ravel()
    array([10, 21, 32])
    """
    of = Operands(3, data, weight, (data_layout, kernel_layout, out_layout), groups, channels)
    return convolve(of, of.windows(kernel_size, strides, padding, dilation), out_dtype, "conv3d")


def _blocked_layouts(
    kernel: Tensor, data_layout: str, kernel_layout: str, out_layout: str
) -> tuple[str, str, str]:
    """The layouts of a blocked convolution. The kernel's shape settles those left at default."""
    if kernel_layout == "OIHW":
        if kernel.ndim != 6 or not all(isinstance(size, int) for size in kernel.shape[4:]):
            raise ShapeError(
                f"kernel must have shape (O/y, C/x, KH, KW, x, y) with static x and y, "
                f"unless kernel_layout is given, but has shape {kernel.shape}"
            )
        kernel_layout = "OIHW{}i{}o".format(*kernel.shape[4:])
    block = layout_over(kernel_layout, "OIHW", "kernel_layout").factors.get("O")
    return data_layout, kernel_layout, out_layout or (f"NCHW{block}c" if block else "")


@operator
def contrib_conv2d_nchwc(
    data: Tensor,
    kernel: Tensor,
    strides: Ints = (1, 1),
    padding: Padding = (0, 0),
    dilation: Ints = (1, 1),
    groups: Size = 1,
    channels: Size | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCHW8c",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: DType = "",
) -> Tensor:
    """`conv2d` on operands whose channels are split into blocks, which suits vector units.

    Data (N, C/x, H, W, x) and kernel (O/y, C/x, KH, KW, x, y) give (N, O/y, OH, OW, y).
    `data_layout` names x. Left at their defaults, `kernel_layout` and `out_layout` follow the
    kernel's shape. The other arguments are those of `conv2d`.

    >>> import numpy as np, tedsl, topi
    >>> x, w = np.ones((1, 2, 5, 5, 8)), np.ones((3, 2, 3, 3, 8, 4))
    >>> tedsl.jit(topi.nn.contrib_conv2d_nchwc)(x, w).shape
    (1, 3, 3, 3, 4)
    """
    layouts = _blocked_layouts(kernel, data_layout, kernel_layout, out_layout)
    of = Operands(2, data, kernel, layouts, groups, channels)
    return convolve(of, of.windows(kernel_size, strides, padding, dilation), out_dtype, "conv2d")


@operator
def contrib_depthwise_conv2d_nchwc(
    data: Tensor,
    kernel: Tensor,
    strides: Ints = (1, 1),
    padding: Padding = (0, 0),
    dilation: Ints = (1, 1),
    groups: Size = 1,
    channels: Size | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCHW8c",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: DType = "",
) -> Tensor:
    """`conv2d` with one group for each channel, on operands whose channels are split into blocks.

    Data (N, C/x, H, W, x) and kernel (O/y, 1, KH, KW, 1, y) give (N, O/y, OH, OW, y). `groups` is
    C, also when left at 1. `data_layout` names x. Left at their defaults, `kernel_layout` and
    `out_layout` follow the kernel's shape. The other arguments are those of `conv2d`.

    >>> import numpy as np, tedsl, topi
    >>> x, w = np.ones((1, 2, 5, 5, 8)), np.ones((2, 1, 3, 3, 1, 8))
    >>> tedsl.jit(topi.nn.contrib_depthwise_conv2d_nchwc)(x, w).shape
    (1, 2, 3, 3, 8)
    """
    layouts = _blocked_layouts(kernel, data_layout, kernel_layout, out_layout)
    inputs = layout_over(data_layout, "NCHW", "data_layout").logical_shape(data.shape, "data")["C"]
    message = f"groups must equal the {inputs} channels, but got {groups}"
    require((groups == 1) | (groups == inputs), message)
    of = Operands(2, data, kernel, layouts, inputs, channels)
    return convolve(of, of.windows(kernel_size, strides, padding, dilation), out_dtype, "conv2d")
