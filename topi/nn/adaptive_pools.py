"""Pooling to a given size. `topi.nn.pooling` has the one definition."""

from tedsl.lang import Tensor
from topi.nn.pooling import adaptive_pool
from topi.nn.windows import Sizes
from topi.signature import operator


@operator
def global_max_pool1d(data: Tensor, layout: str = "NCW") -> Tensor:
    """The maximum over the axis W, which stays with size 1 and must not be split.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.global_max_pool1d)(np.arange(8.0).reshape(1, 1, 8))
    array([[[7.]]])
    """
    return adaptive_pool("max", 1, data, 1, layout, "global_max_pool1d")


@operator
def global_max_pool2d(data: Tensor, layout: str = "NCHW") -> Tensor:
    """The maximum over the axes H and W, which stay with size 1 and must not be split.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.global_max_pool2d)(np.arange(8.0).reshape(1, 1, 2, 4))
    array([[[[7.]]]])
    """
    return adaptive_pool("max", 2, data, 1, layout, "global_max_pool2d")


@operator
def global_max_pool3d(data: Tensor, layout: str = "NCDHW") -> Tensor:
    """The maximum over the axes D, H and W, which stay with size 1 and must not be split.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.global_max_pool3d)(np.arange(8.0).reshape(1, 1, 2, 2, 2))
    array([[[[[7.]]]]])
    """
    return adaptive_pool("max", 3, data, 1, layout, "global_max_pool3d")


@operator
def global_avg_pool1d(data: Tensor, layout: str = "NCW") -> Tensor:
    """The mean over the axis W, which stays with size 1 and must not be split.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.global_avg_pool1d)(np.arange(8.0).reshape(1, 1, 8))
    array([[[3.5]]])
    """
    return adaptive_pool("avg", 1, data, 1, layout, "global_avg_pool1d")


@operator
def global_avg_pool2d(data: Tensor, layout: str = "NCHW") -> Tensor:
    """The mean over the axes H and W, which stay with size 1 and must not be split.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.global_avg_pool2d)(np.arange(8.0).reshape(1, 1, 2, 4))
    array([[[[3.5]]]])
    """
    return adaptive_pool("avg", 2, data, 1, layout, "global_avg_pool2d")


@operator
def global_avg_pool3d(data: Tensor, layout: str = "NCDHW") -> Tensor:
    """The mean over the axes D, H and W, which stay with size 1 and must not be split.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.global_avg_pool3d)(np.arange(8.0).reshape(1, 1, 2, 2, 2))
    array([[[[[3.5]]]]])
    """
    return adaptive_pool("avg", 3, data, 1, layout, "global_avg_pool3d")


@operator
def adaptive_max_pool1d(
    data: Tensor, output_size: Sizes | None = None, layout: str = "NCW"
) -> Tensor:
    """The maximum of windows that bring W to `output_size`; None keeps the size.

    From n cells to m, output i covers `floor(i * n / m)` up to `ceil((i + 1) * n / m)`. `layout`
    must not split a pooled axis.

    >>> import numpy as np, tedsl, topi
    >>> x = np.arange(1.0, 6.0).reshape(1, 1, 5)
    >>> tedsl.jit(topi.nn.adaptive_max_pool1d)(x, 3).ravel()
    array([2., 4., 5.])
    """
    return adaptive_pool("max", 1, data, output_size, layout, "adaptive_max_pool1d")


@operator
def adaptive_max_pool2d(
    data: Tensor, output_size: Sizes | None = None, layout: str = "NCHW"
) -> Tensor:
    """The maximum of windows that bring H and W to `output_size`; None keeps the size.

    From n cells to m, output i covers `floor(i * n / m)` up to `ceil((i + 1) * n / m)`. `layout`
    must not split a pooled axis.

    >>> import numpy as np, tedsl, topi
    >>> x = np.arange(1.0, 6.0).reshape(1, 1, 1, 5)
    >>> tedsl.jit(topi.nn.adaptive_max_pool2d)(x, (1, 3)).ravel()
    array([2., 4., 5.])
    """
    return adaptive_pool("max", 2, data, output_size, layout, "adaptive_max_pool2d")


@operator
def adaptive_max_pool3d(
    data: Tensor, output_size: Sizes | None = None, layout: str = "NCDHW"
) -> Tensor:
    """The maximum of windows that bring D, H and W to `output_size`; None keeps the size.

    From n cells to m, output i covers `floor(i * n / m)` up to `ceil((i + 1) * n / m)`. `layout`
    must not split a pooled axis.

    >>> import numpy as np, tedsl, topi
    >>> x = np.arange(1.0, 6.0).reshape(1, 1, 1, 1, 5)
    >>> tedsl.jit(topi.nn.adaptive_max_pool3d)(x, (1, 1, 3)).ravel()
    array([2., 4., 5.])
    """
    return adaptive_pool("max", 3, data, output_size, layout, "adaptive_max_pool3d")


@operator
def adaptive_avg_pool1d(
    data: Tensor, output_size: Sizes | None = None, layout: str = "NCW"
) -> Tensor:
    """The mean of windows that bring W to `output_size`; None keeps the size.

    From n cells to m, output i covers `floor(i * n / m)` up to `ceil((i + 1) * n / m)`. `layout`
    must not split a pooled axis.

    >>> import numpy as np, tedsl, topi
    >>> x = np.arange(1.0, 6.0).reshape(1, 1, 5)
    >>> tedsl.jit(topi.nn.adaptive_avg_pool1d)(x, 3).ravel()
    array([1.5, 3. , 4.5])
    """
    return adaptive_pool("avg", 1, data, output_size, layout, "adaptive_avg_pool1d")


@operator
def adaptive_avg_pool2d(
    data: Tensor, output_size: Sizes | None = None, layout: str = "NCHW"
) -> Tensor:
    """The mean of windows that bring H and W to `output_size`; None keeps the size.

    From n cells to m, output i covers `floor(i * n / m)` up to `ceil((i + 1) * n / m)`. `layout`
    must not split a pooled axis.

    >>> import numpy as np, tedsl, topi
    >>> x = np.arange(1.0, 6.0).reshape(1, 1, 1, 5)
    >>> tedsl.jit(topi.nn.adaptive_avg_pool2d)(x, (1, 3)).ravel()
    array([1.5, 3. , 4.5])
    """
    return adaptive_pool("avg", 2, data, output_size, layout, "adaptive_avg_pool2d")


@operator
def adaptive_avg_pool3d(
    data: Tensor, output_size: Sizes | None = None, layout: str = "NCDHW"
) -> Tensor:
    """The mean of windows that bring D, H and W to `output_size`; None keeps the size.

    From n cells to m, output i covers `floor(i * n / m)` up to `ceil((i + 1) * n / m)`. `layout`
    must not split a pooled axis.

    >>> import numpy as np, tedsl, topi
    >>> x = np.arange(1.0, 6.0).reshape(1, 1, 1, 1, 5)
    >>> tedsl.jit(topi.nn.adaptive_avg_pool3d)(x, (1, 1, 3)).ravel()
    array([1.5, 3. , 4.5])
    """
    return adaptive_pool("avg", 3, data, output_size, layout, "adaptive_avg_pool3d")
