"""Resizing images. `topi.nn.resampling` has the definition, which `nn.upsampling` shares."""

from tedsl.lang import Tensor
from topi.nn.resampling import Coordinates, Method, VolumeMethod, resample
from topi.nn.windows import per_axis
from topi.shapes import sizes_from
from topi.signature import DType, DynamicSizes, Size, operator


def _sizes(size: DynamicSizes, axes: str) -> list[Size]:
    given = sizes_from(size, "size")
    return list(per_axis(given[0] if len(given) == 1 else given, axes, "size", least=0).values())


@operator
def resize(
    data: Tensor,
    size: DynamicSizes,
    layout: str = "NCHW",
    method: Method = "bilinear",
    coordinate_transformation_mode: Coordinates = "half_pixel",
    out_dtype: DType | None = None,
) -> Tensor:
    """Resample the axes H and W, which `layout` must not split, to `size`. Nothing is antialiased.

    From n cells to m, output i reads position `(i + 0.5) * n / m - 0.5` ("half_pixel"),
    `i * n / m` ("asymmetric") or `i * (n - 1) / (m - 1)` ("align_corners"), and taps outside the
    image read its edge. "nearest_neighbor" rounds that position for "align_corners", and otherwise
    reads cell `i * n // m`. "bicubic" uses the coefficient -0.5, where PyTorch has -0.75.
    Interpolation is in floating point. The result is then cast to `out_dtype`, by default the
    data's; an integer is truncated, and stops at the ends of its range.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.image.resize)(np.array([[[[0.0, 6.0]]]]), (1, 4)).ravel()
    array([0. , 1.5, 4.5, 6. ])
    """
    sizes, dtype = _sizes(size, "HW"), str(out_dtype or data.dtype)
    return resample(data, sizes, layout, method, coordinate_transformation_mode, dtype)


@operator
def resize3d(
    data: Tensor,
    size: DynamicSizes,
    layout: str = "NCDHW",
    method: VolumeMethod = "trilinear",
    coordinate_transformation_mode: Coordinates = "half_pixel",
    out_dtype: DType | None = None,
) -> Tensor:
    """`resize` of the axes D, H and W.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.image.resize3d)(np.array([[[[[0.0]], [[6.0]]]]]), (4, 1, 1)).ravel()
    array([0. , 1.5, 4.5, 6. ])
    """
    sizes, dtype = _sizes(size, "DHW"), str(out_dtype or data.dtype)
    return resample(data, sizes, layout, method, coordinate_transformation_mode, dtype)
