"""Operators whose arguments Relay arranges in another way than topi does, on our tensors.

`relay` offers each under its key in `FORMS`, and `tvm.topi` those whose form is the same there.
"""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Literal

import topi
from tedsl import te
from tedsl.errors import ArgumentError
from tedsl.te import Tensor, Value
from topi.nn.windows import Ints, per_axis, spatial_axes, spatial_positions
from topi.shapes import normalize_axes, normalize_axis
from topi.signature import Axes

_INTERPOLATIONS = {
    "nearest_neighbor": "nearest",
    **dict.fromkeys(["linear", "bilinear", "trilinear"], "linear"),
    **dict.fromkeys(["cubic", "bicubic"], "cubic"),
}


def _spread(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def spread(
        data: Tensor,
        axis: Axes = None,
        keepdims: bool = False,
        exclude: bool = False,
        unbiased: bool = False,
    ) -> Tensor:
        if exclude and axis is not None:
            axis = sorted({*range(data.ndim)} - {*normalize_axes(axis, data.ndim)})
        return topi.cast(operator(data, axis, None, int(unbiased), keepdims), data.dtype)

    return spread


def _reordered(data: Tensor, source: str, target: str) -> Tensor:
    return data if source == target else topi.layout_transform(data, source, target)


def _resizing(rank: int) -> Callable[..., Tensor]:
    def resize(
        data: Tensor,
        size: Any,
        roi: Any = None,
        layout: str = f"NC{spatial_axes(rank)}",
        method: str = "linear",
        coordinate_transformation_mode: Any = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Tensor:
        if method not in _INTERPOLATIONS:
            raise ArgumentError(f"method must be one of {[*_INTERPOLATIONS]}, but got {method!r}")
        mode, dtype = _INTERPOLATIONS[method], out_dtype or data.dtype
        aligned = coordinate_transformation_mode == "align_corners"
        rounding = rounding_method or ("round" if aligned else "floor")
        is_wide = mode == "nearest" or data.dtype.startswith("float")
        resized = topi.image.interpolate(
            data if is_wide else data.astype("float32"),
            [size] * rank if isinstance(size, int) else size,
            axes=list(spatial_positions(data, layout, rank).values()),
            mode=mode,  # type: ignore[arg-type]
            coordinate_transformation_mode=coordinate_transformation_mode,
            nearest_mode="round_prefer_ceil" if rounding == "round" else rounding,  # type: ignore[arg-type]
            cubic_coeff_a=cubic_alpha,
            exclude_outside=bool(cubic_exclude),
            roi=roi,
            extrapolation_value=extrapolation_value,
        )
        return resized if resized.dtype == dtype else resized.astype(dtype)

    return resize


def _grid_sample(
    data: Tensor,
    grid: Tensor,
    method: Literal["nearest", "bilinear", "bicubic"] = "bilinear",
    layout: str = "NCHW",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """The grid has its coordinates on axis 1."""
    if layout not in ("NCHW", "NCDHW"):
        raise ArgumentError(f'grid_sample: layout must be "NCHW" or "NCDHW", but got {layout!r}')
    grid = topi.transpose(grid, [0, *range(2, grid.ndim), 1])
    return topi.image.grid_sample(data, grid, method, padding_mode, align_corners)


def _roi_align(
    data: Tensor,
    rois: Tensor,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    layout: str = "NCHW",
    mode: str | bytes | int = "avg",
) -> Tensor:
    if mode not in ("avg", b"avg", 0):
        raise ArgumentError(f'roi_align: only the mode "avg" is supported, but got {mode!r}')
    images = _reordered(data, layout, "NCHW")
    pooled = topi.vision.roi_align(images, rois, pooled_size, spatial_scale, sample_ratio)
    return _reordered(pooled, "NCHW", layout)


def _prelu(data: Tensor, alpha: Tensor, axis: int = 1) -> Tensor:
    slope = topi.reshape(alpha, [-1, *[1] * (data.ndim - 1 - normalize_axis(axis, data.ndim))])
    return topi.where(data > 0, data, data * slope)


def _group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: Any,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    order = [0, axis, *(n for n in range(1, data.ndim) if n != axis)]
    weight, bias = gamma if scale else None, beta if center else None
    result = topi.nn.group_norm(topi.transpose(data, order), num_groups, weight, bias, epsilon)
    return topi.transpose(result, [order.index(n) for n in range(data.ndim)])


def _instance_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    channels = data.shape[normalize_axis(axis, data.ndim)]
    return _group_norm(data, gamma, beta, channels, axis, epsilon, center, scale)


def _mirror_pad(data: Tensor, pad_width: Sequence[Any], mode: str = "SYMMETRIC") -> Tensor:
    """ "SYMMETRIC" repeats the edge, and "REFLECT" does not."""
    if mode != "SYMMETRIC":
        return topi.nn.pad(data, pad_width, pad_mode=mode.lower())  # type: ignore[arg-type]
    sides = list(zip(data.shape, pad_width, strict=True))

    def element(*index: Value) -> Value:
        places = ((at - before, n) for at, (n, (before, _)) in zip(index, sides, strict=True))
        return data[[te.minimum(te.maximum(at, -1 - at), 2 * n - 1 - at) for at, n in places]]

    return te.compute([n + sum(width) for n, width in sides], element, name="mirror_pad")


def _sliding_window(data: Tensor, axis: int, window_shape: Ints, strides: Ints) -> Tensor:
    """The axes from `axis` on become the window's places, and then its cells."""
    axis = normalize_axis(axis, data.ndim)
    names = "".join(map(str, range(axis, data.ndim)))
    for n, size in enumerate(per_axis(window_shape, names, "window_shape").values(), axis):
        data = topi.sliding_window(data, size, n)
    steps = list(per_axis(strides, names, "strides").values())
    ends = data.shape[axis : axis + len(steps)]
    return topi.strided_slice(
        data, [0] * len(steps), ends, steps, axes=range(axis, axis + len(steps))
    )


def _searchsorted(
    sorted_sequence: Tensor, values: Tensor, right: bool = False, dtype: str = "int32"
) -> Tensor:
    return topi.searchsorted(sorted_sequence, values, "right" if right else "left").astype(dtype)


def _matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    units: int | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    a = topi.transpose(tensor_a) if transpose_a else tensor_a
    return topi.nn.dense(a, tensor_b if transpose_b else topi.transpose(tensor_b), units, out_dtype)


def top(
    library: Any, data: Any, k: Any, axis: int, ret_type: str, is_ascend: bool, dtype: str
) -> Any:
    """`topk` by the operators of `library`, which is topi or the graph. A `k` below 1 means all."""
    if isinstance(k, Integral) and int(k) < 1:
        found = [each(data, axis, not is_ascend) for each in (library.sort, library.argsort)]
    else:
        found = library.topk(data, k, axis, not is_ascend)
    results = {"values": found[0], "indices": library.cast(found[1], dtype)}
    if ret_type not in ("both", *results):
        raise ArgumentError(f'ret_type must be "both", "values" or "indices", not {ret_type!r}')
    return results.get(ret_type, list(results.values()))


def _trilu(data: Tensor, k: Any, upper: bool = True) -> Tensor:
    return (topi.triu if upper else topi.tril)(data, k)


def _scatter_add(data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0) -> Tensor:
    return topi.scatter(data, indices, updates, axis, "add")


FORMS: dict[str, Callable[..., Any]] = {
    "adv_index": lambda inputs: inputs[0][tuple(inputs[1:])],
    "cast_like": lambda data, dtype_like: topi.cast(data, dtype_like.dtype),
    "scatter_add": _scatter_add,
    "searchsorted": _searchsorted,
    "sliding_window": _sliding_window,
    "std": _spread(topi.std),
    "trilu": _trilu,
    "variance": _spread(topi.variance),
    "image.grid_sample": _grid_sample,
    **{f"image.resize{rank}d": _resizing(rank) for rank in (1, 2, 3)},
    "nn.group_norm": _group_norm,
    "nn.instance_norm": _instance_norm,
    "nn.matmul": _matmul,
    "nn.mirror_pad": _mirror_pad,
    "nn.prelu": _prelu,
    "vision.roi_align": _roi_align,
}
