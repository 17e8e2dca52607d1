"""Reductions over any set of axes. Each statistic is a stage of its own."""

from collections.abc import Callable, Sequence

from tedsl import te
from tedsl.autodiff import held_constant
from tedsl.ir import dtypes
from tedsl.lang import Axis, Tensor, Value, decided, elementwise, simplified
from topi.axes import DynamicAxes
from topi.extrema import position_of_extremum
from topi.reduced_axes import ReducedAxes
from topi.reshaping import squeeze
from topi.shapes import (
    accumulator,
    check_broadcasts,
    narrowed,
    shape_from,
    sum_dtype,
)
from topi.signature import Axes, DType, DynamicSizes, Number, Size, operator


def _mean_dtype(dtype: str) -> str:
    return dtype if dtypes.is_float(dtype) else "float64"


@operator
def sum(
    data: Tensor, axis: DynamicAxes = None, keepdims: bool = False, exclude: bool = False
) -> Tensor:
    """Add up the elements over the listed axes, over all (None), or with `exclude` over the rest.

    `keepdims` leaves reduced axes with size 1. Bools and integers give int64, or uint64 if
    unsigned. float16 is added in float32. Here and in `prod`, `mean`, `max`, `min` and `logsumexp`,
    the list may be an integer vector that is known only at run time.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.sum)(np.array([[1, 2], [3, 4]]), axis=1)
    array([3, 7])
    """
    dtype = sum_dtype(data.dtype)
    total = ReducedAxes(data, axis, keepdims, exclude).accumulated(te.sum, dtype, "sum")
    return narrowed(total, dtype, "sum")


@operator
def prod(
    data: Tensor, axis: DynamicAxes = None, keepdims: bool = False, exclude: bool = False
) -> Tensor:
    """Multiply the elements over the listed axes, over all (None), or with `exclude` over the rest.

    `keepdims` leaves reduced axes with size 1. Bools and integers give int64, or uint64 if
    unsigned.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.prod)(np.array([[1, 2], [3, 4]]), axis=0)
    array([3, 8])
    """
    dtype = sum_dtype(data.dtype)
    total = ReducedAxes(data, axis, keepdims, exclude).accumulated(te.prod, dtype, "prod")
    return narrowed(total, dtype, "prod")


@operator
def mean(
    data: Tensor, axis: DynamicAxes = None, keepdims: bool = False, exclude: bool = False
) -> Tensor:
    """The average over the listed axes, over all (None), or with `exclude` over the rest.

    `keepdims` leaves reduced axes with size 1. Integers give float64, and no elements give NaN.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.mean)(np.array([[1, 2], [3, 4]]), axis=1)
    array([1.5, 3.5])
    """
    over, dtype = ReducedAxes(data, axis, keepdims, exclude), _mean_dtype(data.dtype)
    total = over.accumulated(te.sum, dtype, "mean.sum")
    return elementwise(lambda x: (x / over.count).astype(dtype), total, name="mean")


def _spread(
    over: ReducedAxes, dtype: DType | None, ddof: float, last: Callable[..., Value], name: str
) -> Tensor:
    """`last` of the variance. Subtracting the mean first keeps the digits of a small one."""
    dtype = dtypes.canonical(dtype or _mean_dtype(over.data.dtype))
    total = over.accumulated(te.sum, _mean_dtype(dtype), f"{name}.sum")
    centre = elementwise(lambda x: x / over.count, total, name=f"{name}.mean")
    squares = over.stage(
        te.sum, lambda x, index: (x.astype(centre.dtype) - centre[index]) ** 2, f"{name}.squares"
    )
    freedom = te.maximum(over.count - ddof, 0)
    return elementwise(lambda x: last(x / freedom).astype(dtype), squares, name=name)


@operator
def variance(
    data: Tensor,
    axis: Axes = None,
    dtype: DType | None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """NumPy's `var`: the sum of squared distances from the mean, over the count less `ddof`.

    It reduces the listed axes, or all (None). Without `dtype`, integers give float64.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.variance)(np.array([1, 3, 5]), ddof=1)
    array(4.)
    """
    return _spread(ReducedAxes(data, axis, keepdims), dtype, ddof, lambda x: x, "variance")


@operator
def std(
    data: Tensor,
    axis: Axes = None,
    dtype: DType | None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The standard deviation over the listed axes or all (None), dividing by the count less `ddof`.

    Without `dtype`, integers give float64.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.std)(np.array([1, 3, 5]), ddof=1)
    array(2.)
    """
    return _spread(ReducedAxes(data, axis, keepdims), dtype, ddof, te.sqrt, "std")


@operator
def max(
    data: Tensor,
    axis: DynamicAxes = None,
    keepdims: bool = False,
    exclude: bool = False,
    initial: Number | None = None,
) -> Tensor:
    """The largest element over the listed axes, over all (None), or with `exclude` over the rest.

    `keepdims` leaves reduced axes with size 1. NaN wins. `initial` counts as one more element,
    and without it an empty axis is an error.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.max)(np.array([[1, 5], [3, 4]]), axis=1)
    array([5, 4])
    """
    over = ReducedAxes(data, axis, keepdims, exclude)
    if initial is None:
        return over.best(te.max, "max")
    found = over.stage(te.max, lambda x, _: x, "max.elements")
    return elementwise(te.maximum, found, te.const(initial, data.dtype), name="max")


@operator
def min(
    data: Tensor,
    axis: DynamicAxes = None,
    keepdims: bool = False,
    exclude: bool = False,
    initial: Number | None = None,
) -> Tensor:
    """The smallest element over the listed axes, over all (None), or with `exclude` over the rest.

    `keepdims` leaves reduced axes with size 1. NaN wins. `initial` counts as one more element,
    and without it an empty axis is an error.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.min)(np.array([[1, 5], [3, 4]]), axis=1)
    array([1, 3])
    """
    over = ReducedAxes(data, axis, keepdims, exclude)
    if initial is None:
        return over.best(te.min, "min")
    found = over.stage(te.min, lambda x, _: x, "min.elements")
    return elementwise(te.minimum, found, te.const(initial, data.dtype), name="min")


@operator
def logsumexp(data: Tensor, axis: DynamicAxes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(data)))` over the listed axes or all (None), without overflow.

    Integers give float64, and no elements give -inf.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.logsumexp)(np.array([1000.0, 1000.0])).round(4)
    np.float64(1000.6931)
    """
    dtype = _mean_dtype(data.dtype)
    if isinstance(axis, Tensor) and not keepdims:
        return squeeze(logsumexp(data, axis, keepdims=True), axis)
    over = ReducedAxes(data, axis, keepdims)
    top = held_constant(over.accumulated(te.max, dtype, "logsumexp.max"))
    shift = elementwise(lambda x: te.if_then_else(te.isinf(x), 0, x), top, name="logsumexp.shift")
    total = over.stage(
        te.sum, lambda x, at: te.exp(x.astype(top.dtype) - shift[at]), "logsumexp.sum"
    )
    return elementwise(lambda x, by: (te.log(x) + by).astype(dtype), total, shift, name="logsumexp")


@operator
def argmax(
    data: Tensor,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    select_last_index: bool = False,
) -> Tensor:
    """The int64 position of the first largest element, or of the first NaN, along the listed axes.

    None lists all, and `exclude` takes the rest. Over several axes, the position is row-major
    within them. `select_last_index` gives the last such position. An empty axis is an error.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.argmax)(np.array([[1, 5, 5], [7, 4, 2]]), axis=1)
    array([1, 0])
    """
    return position_of_extremum(
        ReducedAxes(data, axis, keepdims, exclude), te.max, "argmax", select_last_index
    )


@operator
def argmin(
    data: Tensor,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    select_last_index: bool = False,
) -> Tensor:
    """The int64 position of the first smallest element, or of the first NaN, along the listed axes.

    None lists all, and `exclude` takes the rest. Over several axes, the position is row-major
    within them. `select_last_index` gives the last such position. An empty axis is an error.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.argmin)(np.array([[1, 5, 5], [7, 4, 0]]))
    array(5)
    """
    return position_of_extremum(
        ReducedAxes(data, axis, keepdims, exclude), te.min, "argmin", select_last_index
    )


@operator
def any(data: Tensor, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """Whether some element is non-zero, over the listed axes or all (None). False for none.

    `exclude` takes the other axes.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.any)(np.array([[0, 0], [0, 3]]), axis=1)
    array([False,  True])
    """
    return ReducedAxes(data, axis, keepdims, exclude).accumulated(te.max, "bool", "any")


@operator
def all(data: Tensor, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """Whether every element is non-zero, over the listed axes or all (None). True for none.

    `exclude` takes the other axes.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.all)(np.array([[1, 2], [0, 3]]), axis=1)
    array([ True, False])
    """
    return ReducedAxes(data, axis, keepdims, exclude).accumulated(te.min, "bool", "all")


def _collapsed(data: Tensor, shape: Sequence[Size], name: str) -> Tensor:
    check_broadcasts(shape, data.shape, name)
    extra = data.ndim - len(shape)
    ks = {
        # A symbolic size may turn out to be 1, and only then is its axis summed.
        n: te.reduce_axis((0, te.if_then_else(target == 1, size, 1)), f"k{n}")
        for n, (size, target) in enumerate(zip(data.shape, [1] * extra + [*shape], strict=True))
        if not decided(size == target) and decided(target == 1) is not False
    }

    def element(*index: Axis) -> Value:
        at = [simplified(i + ks.get(n, 0)) for n, i in enumerate([0] * extra + [*index])]
        term = data[at].astype(accumulator(data.dtype))
        return te.sum(term, axis=list(ks.values())) if ks else term

    return narrowed(te.compute(shape, element, name=name), data.dtype, name)


@operator
def collapse_sum_to(data: Tensor, shape: DynamicSizes) -> Tensor:
    """Undo a broadcast from `shape`: sum the extra leading axes and those where `shape` has a 1.

    The dtype stays that of the data.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.collapse_sum_to)(np.ones((4, 2, 3)), (2, 1)).tolist()
    [[12.0], [12.0]]
    """
    return _collapsed(data, shape_from(shape, "collapse_sum_to"), "collapse_sum_to")


@operator
def collapse_sum_like(data: Tensor, collapse_type: Tensor) -> Tensor:
    """Undo a broadcast from the shape of `collapse_type`, by summing the axes that it would add.

    The values of `collapse_type` are not read, and the dtype stays that of the data.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.collapse_sum_like)(np.ones((4, 3)), np.zeros(3))
    array([4., 4., 4.])
    """
    return _collapsed(data, collapse_type.shape, "collapse_sum_like")
