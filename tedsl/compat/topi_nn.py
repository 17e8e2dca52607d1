"""The operators of `tvm.topi.nn`, `image` and `vision` whose form is not ours, on our tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import topi as ours
from tedsl import te
from tedsl.compat.forms import FORMS
from tedsl.compat.modules import is_installed
from tedsl.compat.operators import POOLS
from tedsl.errors import ArgumentError
from topi.nn.windows import Ints, Padding, per_axis, spatial_axes, windows

_Function = Callable[..., Any]


def _dense(data: Any, weight: Any, bias: Any = None, out_dtype: Any = None) -> Any:
    product = ours.nn.dense(data, weight, out_dtype=out_dtype or "")
    return product if bias is None else product + bias.astype(product.dtype)


def _convolved(
    data: Any, weight: Any, geometry: Sequence[Any], layout: str, kernel: str, out_dtype: Any
) -> Any:
    """`geometry` is the strides, the padding, the dilation and the groups."""
    axes = spatial_axes(data.ndim - 2)
    kernel = kernel or (f"OI{axes}" if layout.startswith("NC") else f"{axes}IO")
    options = {"data_layout": layout, "kernel_layout": kernel, "out_dtype": out_dtype or ""}
    return getattr(ours.nn, f"conv{len(axes)}d")(data, weight, *geometry, **options)


def _convolution(default_layout: str) -> _Function:
    def convolution(
        input: Any,
        filter: Any,
        strides: Any = 1,
        padding: Any = "VALID",
        dilation: Any = 1,
        data_layout: str = default_layout,
        kernel_layout: str = "",
        out_dtype: Any = None,
        *,
        layout: str = "",
        groups: Any = 1,
    ) -> Any:
        if kernel_layout.islower() and "I" not in kernel_layout:  # Early versions have no such.
            kernel_layout, out_dtype = "", kernel_layout
        geometry = strides, padding, dilation, groups
        return _convolved(input, filter, geometry, layout or data_layout, kernel_layout, out_dtype)

    return convolution


def _convolution_in(layout: str, grouped: bool = False) -> _Function:
    def convolution(
        Input: Any, Filter: Any, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
    ) -> Any:
        return with_groups(Input, Filter, stride, padding, dilation, 1, out_dtype)

    def with_groups(
        Input: Any,
        Filter: Any,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: Any = 1,
        out_dtype: Any = None,
    ) -> Any:
        if isinstance(groups, str):  # Early versions have no groups in three dimensions.
            groups, out_dtype = 1, groups
        return _convolved(Input, Filter, (stride, padding, dilation, groups), layout, "", out_dtype)

    return with_groups if grouped else convolution


def _depthwise_in(layout: str) -> _Function:
    """The filter is (channels, multiplier, height, width), or for NHWC has those first two last."""

    def depthwise(
        Input: Any, Filter: Any, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
    ) -> Any:
        Filter = Filter if layout == "NCHW" else ours.transpose(Filter, (2, 3, 0, 1))
        weight = ours.expand_dims(ours.reshape(Filter, (-3, -2)), 1)
        geometry = stride, padding, dilation, Input.shape[layout.index("C")]
        return _convolved(Input, weight, geometry, layout, "OIHW", out_dtype)

    return depthwise


def _conv2d_blocked(
    data: Any,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    layout: str,
    out_layout: str,
    out_dtype: Any = "float32",
) -> Any:
    options: Any = {"data_layout": layout, "out_layout": out_layout, "out_dtype": out_dtype}
    return ours.nn.contrib_conv2d_nchwc(data, kernel, stride, padding, dilation, **options)


def _transposed(
    Input: Any,
    Filter: Any,
    strides: Any,
    padding: Any,
    out_dtype: Any = "",
    output_padding: Any = 0,
) -> Any:
    convolve = getattr(ours.nn, f"conv{Input.ndim - 2}d_transpose")
    return convolve(
        Input, Filter, strides, padding, output_padding=output_padding, out_dtype=out_dtype or ""
    )


def _batch_matmul(
    x: Any,
    y: Any,
    oshape: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Any:
    return ours.nn.batch_matmul(x, y, out_dtype or "", transpose_a, transpose_b)


def _pad(
    data: Any, pad_before: Any, pad_after: Any = None, pad_value: Any = 0.0, name: str = "PadInput"
) -> Any:
    widths = list(zip(pad_before, pad_after or pad_before, strict=True))
    return ours.nn.pad(data, widths, te.const(pad_value, data.dtype).value)


def _mirror_pad(data: Any, pad_before: Any, pad_after: Any = None, mode: str = "SYMMETRIC") -> Any:
    widths = list(zip(pad_before, pad_after or pad_before, strict=True))
    return FORMS["nn.mirror_pad"](data, widths, mode)


def _get_pad_tuple(padding: Padding, kernel: Ints) -> list[Any]:
    """The cells above, to the left, below and to the right."""
    sides = windows(per_axis(kernel, "HW", "kernel"), 1, padding, 1).values()
    return [*(each.before for each in sides), *(each.after for each in sides)]


def _pooling(form: str, pool_type: str, rank: int) -> Any:
    if pool_type not in ("max", "avg"):
        raise ArgumentError(f'pool_type must be "max" or "avg", but got {pool_type!r}')
    name = f"{form}{pool_type}_pool{rank}d"
    return (is_installed() and POOLS.get(f"nn.{name}")) or getattr(ours.nn, name)


def _pool(rank: int) -> _Function:
    def pool(
        data: Any,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = f"NC{spatial_axes(rank)}",
        count_include_pad: bool = True,
    ) -> Any:
        more = [count_include_pad] if pool_type == "avg" else []
        operator = _pooling("", pool_type, rank)
        return operator(data, kernel, stride, padding, layout, ceil_mode, *more, dilation=dilation)

    def in_any_version(data: Any, kernel: Any, stride: Any, *rest: Any, **named: Any) -> Any:
        """Early versions have no dilation."""
        is_later = len(rest) > 1 and not isinstance(rest[1], str)
        if is_later or "dilation" in named or (len(rest) == 1 and "padding" in named):
            return pool(data, kernel, stride, *rest, **named)
        return pool(data, kernel, stride, 1, *rest, **named)

    return in_any_version


def _adaptive_pool(rank: int) -> _Function:
    default = f"NC{spatial_axes(rank)}"
    return lambda data, output_size, pool_type, layout=default: _pooling(
        "adaptive_", pool_type, rank
    )(data, output_size, layout)


def _group_norm(
    data: Any,
    gamma: Any,
    beta: Any,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
) -> Any:
    if len(axes) != data.ndim - 2:
        raise ArgumentError("group_norm: axes must be all but those of the batch and the channels")
    return FORMS["nn.group_norm"](data, gamma, beta, num_groups, channel_axis, epsilon)


def _rms_norm(data: Any, weight: Any, axis: Sequence[int], epsilon: float = 1e-5) -> Any:
    if sorted(n % data.ndim for n in axis) != list(range(data.ndim - len(axis), data.ndim)):
        raise ArgumentError(f"rms_norm: axis must list the last axes, but got {axis}")
    return ours.nn.rms_norm(data, data.shape[-len(axis) :], weight, epsilon)


def _later_resize(name: str, data: Any, roi: Any, size: Any, *args: Any, **named: Any) -> Any:
    return FORMS[name](data, size, roi, *args, **named)


def _resize3d(data: Any, *args: Any, **named: Any) -> Any:
    """Later versions have `roi` before `size`."""
    if "roi" in named or (len(args) > 1 and not isinstance(args[1], str)):
        return _later_resize("image.resize3d", data, *args, **named)
    return ours.image.resize3d(data, *args, **named)


def _roi_align_in(layout: str) -> _Function:
    def roi_align(
        data: Any,
        rois: Any,
        pooled_size: Any,
        spatial_scale: float,
        mode: Any = "avg",
        sample_ratio: int = -1,
    ) -> Any:
        if isinstance(mode, int) and sample_ratio == -1:  # Early versions have no mode.
            mode, sample_ratio = "avg", mode
        given = pooled_size, spatial_scale, sample_ratio, layout, mode
        return FORMS["vision.roi_align"](data, rois, *given)

    return roi_align


OPERATORS: dict[str, _Function] = {
    "image.grid_sample": FORMS["image.grid_sample"],
    **{name: partial(_later_resize, name) for name in ("image.resize1d", "image.resize2d")},
    "image.resize3d": _resize3d,
    **{f"nn.adaptive_pool{name}": _adaptive_pool(n) for n, name in enumerate(["1d", "", "3d"], 1)},
    "nn.batch_matmul": _batch_matmul,
    **{f"nn.conv{n}d": _convolution(f"NC{spatial_axes(n)}") for n in (1, 2, 3)},
    **{
        f"nn.conv{len(x) - 2}d_{x.lower()}": _convolution_in(x)
        for x in ("NCW", "NWC", "NCHW", "NHWC")
    },
    **{f"nn.conv3d_{x.lower()}": _convolution_in(x, grouped=True) for x in ("NCDHW", "NDHWC")},
    **{f"nn.conv{len(x) - 2}d_transpose_{x}": _transposed for x in ("ncw", "nchw", "ncdhw")},
    **{f"nn.depthwise_conv2d_{x.lower()}": _depthwise_in(x) for x in ("NCHW", "NHWC")},
    **{f"nn.group_conv2d_{x.lower()}": _convolution_in(x, grouped=True) for x in ("NCHW", "NHWC")},
    "nn.conv2d_NCHWc": _conv2d_blocked,
    "nn.dense": _dense,
    "nn.depth_to_space": ours.depth_to_space,
    "nn.flatten": ours.nn.batch_flatten,
    "nn.get_pad_tuple": _get_pad_tuple,
    "nn.global_pool": lambda data, pool_type, layout="NCHW": _pooling("global_", pool_type, 2)(
        data, layout
    ),
    "nn.group_norm": _group_norm,
    "nn.lrn": lambda data, size, axis=1, alpha=0.0001, beta=0.75, bias=2: ours.nn.lrn(
        data, size, axis, bias, alpha, beta
    ),
    "nn.mirror_pad": _mirror_pad,
    "nn.pad": _pad,
    **{f"nn.pool{n}d": _pool(n) for n in (1, 2, 3)},
    "nn.pool": _pool(2),
    "nn.prelu": lambda x, slope, axis=1: FORMS["nn.prelu"](x, slope, axis),
    "nn.rms_norm": _rms_norm,
    "nn.space_to_depth": ours.space_to_depth,
    "vision.roi_align": FORMS["vision.roi_align"],
    **{f"vision.roi_align_{x.lower()}": _roi_align_in(x) for x in ("NCHW", "NHWC")},
}
