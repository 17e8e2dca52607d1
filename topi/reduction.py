"""Reductions over any set of axes. Each statistic is a stage of its own."""

from collections.abc import Callable, Sequence
from typing import Any

from tedsl import te
from tedsl.autodiff import held_constant
from tedsl.errors import ArgumentError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, as_value, decided, elementwise, simplified
from topi.arranging import flip
from topi.axes import DynamicAxes, listed_axes_apart
from topi.reshaping import reshaped, squeeze
from topi.shapes import (
    accumulator,
    check_broadcasts,
    narrowed,
    normalize_axes,
    product,
    ravel,
    shape_from,
    sum_dtype,
)
from topi.signature import Axes, DType, DynamicSizes, Number, operator

_BLOCK = 256


class _Over:
    """The axes of a tensor that are reduced, and the stages that reduce them."""

    def __init__(
        self, data: Tensor, axis: DynamicAxes, keepdims: bool, exclude: bool = False
    ) -> None:
        self.squeezed: Tensor | None = None
        if isinstance(axis, Tensor):
            if exclude:
                raise ArgumentError("exclude needs a list of axes, not a tensor")
            self.squeezed = None if keepdims else axis
            data = listed_axes_apart(data, axis)
            axis, keepdims = range(1, data.ndim, 2), False
        listed = normalize_axes(axis, data.ndim)
        inverted = bool(exclude) and axis is not None
        self.data, self.keepdims = data, keepdims
        self.axes = [n for n in range(data.ndim) if (n in listed) != inverted]
        self.sizes = [data.shape[n] for n in self.axes]
        self.count = product(self.sizes)

    def stage(self, reducer: Callable[..., Any], term: Callable[..., Any], name: str) -> Tensor:
        """Reduce `term(element, index of the result)`."""
        data = self.data
        # With no axis to reduce, one of a single step still gives the reducer's kind of result.
        ks = [te.reduce_axis((0, size), f"k{n}") for n, size in enumerate(self.sizes or [1])]
        reduced = dict(zip(self.axes, ks, strict=False))
        kept = [n for n in range(data.ndim) if self.keepdims or n not in reduced]

        def element(*index: Any) -> Any:
            at = dict(zip(kept, index, strict=True)) | reduced
            return reducer(term(data[[at[n] for n in range(data.ndim)]], index), axis=ks)

        result = te.compute([1 if n in reduced else data.shape[n] for n in kept], element, name)
        return result if self.squeezed is None else squeeze(result, self.squeezed)

    def accumulated(self, reducer: Callable[..., Any], dtype: str, name: str) -> Tensor:
        """Reduce the elements in `dtype`, or in float32 for float16."""
        return self.stage(reducer, lambda x, _: x.astype(accumulator(dtype)), name)

    def require_elements(self, name: str) -> None:
        for size in self.sizes:
            te.require(size > 0, f"{name}: cannot reduce an empty axis of {self.data.shape}")

    def best(self, reducer: Callable[..., Any], name: str) -> Tensor:
        """Reduce by something that has no answer for no elements."""
        self.require_elements(name)
        return self.stage(reducer, lambda x, _: x, name)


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
    total = _Over(data, axis, keepdims, exclude).accumulated(te.sum, dtype, "sum")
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
    total = _Over(data, axis, keepdims, exclude).accumulated(te.prod, dtype, "prod")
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
    over, dtype = _Over(data, axis, keepdims, exclude), _mean_dtype(data.dtype)
    total = over.accumulated(te.sum, dtype, "mean.sum")
    return elementwise(lambda x: (x / over.count).astype(dtype), total, name="mean")


def _spread(over: _Over, dtype: Any, ddof: float, last: Callable[..., Any], name: str) -> Tensor:
    """`last` of the variance. Subtracting the mean first keeps the digits of a small one."""
    dtype = dtype or _mean_dtype(over.data.dtype)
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
    return _spread(_Over(data, axis, keepdims), dtype, ddof, lambda x: x, "variance")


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
    return _spread(_Over(data, axis, keepdims), dtype, ddof, te.sqrt, "std")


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
    over = _Over(data, axis, keepdims, exclude)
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
    over = _Over(data, axis, keepdims, exclude)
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
    over = _Over(data, axis, keepdims)
    top = held_constant(over.accumulated(te.max, dtype, "logsumexp.max"))
    shift = elementwise(lambda x: te.if_then_else(te.isinf(x), 0, x), top, name="logsumexp.shift")
    total = over.stage(
        te.sum, lambda x, at: te.exp(x.astype(top.dtype) - shift[at]), "logsumexp.sum"
    )
    return elementwise(lambda x, by: (te.log(x) + by).astype(dtype), total, shift, name="logsumexp")


def _position_of_extreme(
    over: _Over, extreme: Callable[..., Any], name: str, last: bool = False
) -> Tensor:
    """The first place that holds the extreme, or the last."""
    if last:
        backwards = _Over(flip(over.data, over.axes), over.axes, over.keepdims)
        found = _position_of_extreme(backwards, extreme, name)
        return elementwise(lambda at: over.count - 1 - at, found, name=name)
    size, kept = over.count, over.data.ndim - len(over.axes)
    in_rows = over.axes and over.axes[0] == kept
    if in_rows and not (isinstance(size, int) and size < 4 * _BLOCK):
        return _position_by_blocks(over, extreme, name)
    return _position_in_two_passes(over, extreme, name)


def _position_in_two_passes(over: _Over, extreme: Callable[..., Any], name: str) -> Tensor:
    """Two plain passes beat one over pairs in vectors."""
    best = over.best(extreme, name)
    # Positions as narrow as the values fill as many vector lanes.
    narrow = "int32" if isinstance(over.count, int) and over.count < 2**31 else "int64"

    def first(found: Value, axis: Sequence[Any]) -> Any:
        position = as_value(ravel(axis, [k.extent for k in axis])).astype(narrow)
        candidate = te.if_then_else(found, position, te.max_value(narrow))
        return te.min(candidate, axis=axis).astype("int64")

    return over.stage(first, lambda x, index: (x == best[index]) | te.isnan(x), f"{name}_position")


def _position_by_blocks(over: _Over, extreme: Callable[..., Any], name: str) -> Tensor:
    """In long rows, find the first block that holds the extreme, and search only that one."""
    over.require_elements(name)
    lines, size = over.data.shape[: over.axes[0]], over.count
    data = reshaped(over.data, (*lines, size), f"{name}_rows")
    length = simplified(te.minimum(size, _BLOCK))
    k = te.reduce_axis((0, length))

    def start(block: Any) -> Any:
        """The last block may overlap the one before."""
        return te.maximum(te.minimum(block * _BLOCK, size - length), 0)

    def peak(*index: Any) -> Any:
        return extreme(data[(*index[:-1], start(index[-1]) + k)], axis=k)

    peaks = te.compute((*lines, (size + _BLOCK - 1) // _BLOCK), peak, name=f"{name}_peaks")
    block = _position_in_two_passes(_Over(peaks, -1, False), extreme, name)
    inside = te.compute(
        (*lines, length), lambda *i: data[(*i[:-1], start(block[i[:-1]]) + i[-1])], f"{name}_block"
    )
    place = _position_in_two_passes(_Over(inside, -1, False), extreme, name)
    shape = (*lines, *[1] * len(over.axes)) if over.keepdims else lines
    return te.compute(
        shape, lambda *i: start(block[i[: len(lines)]]) + place[i[: len(lines)]], f"{name}_position"
    )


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
    return _position_of_extreme(
        _Over(data, axis, keepdims, exclude), te.max, "argmax", select_last_index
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
    return _position_of_extreme(
        _Over(data, axis, keepdims, exclude), te.min, "argmin", select_last_index
    )


@operator
def any(data: Tensor, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """Whether some element is non-zero, over the listed axes or all (None). False for none.

    `exclude` takes the other axes.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.any)(np.array([[0, 0], [0, 3]]), axis=1)
    array([False,  True])
    """
    return _Over(data, axis, keepdims, exclude).accumulated(te.max, "bool", "any")


@operator
def all(data: Tensor, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """Whether every element is non-zero, over the listed axes or all (None). True for none.

    `exclude` takes the other axes.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.all)(np.array([[1, 2], [0, 3]]), axis=1)
    array([ True, False])
    """
    return _Over(data, axis, keepdims, exclude).accumulated(te.min, "bool", "all")


def _collapsed(data: Tensor, shape: Sequence[Any], name: str) -> Tensor:
    check_broadcasts(shape, data.shape, name)
    extra = data.ndim - len(shape)
    ks = {
        # A symbolic size may turn out to be 1, and only then is its axis summed.
        n: te.reduce_axis((0, te.if_then_else(target == 1, size, 1)), f"k{n}")
        for n, (size, target) in enumerate(zip(data.shape, [1] * extra + [*shape], strict=True))
        if not decided(size == target) and decided(target == 1) is not False
    }

    def element(*index: Any) -> Any:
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
