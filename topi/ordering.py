"""Operators in which order matters: running totals, sorting and compaction."""

from collections.abc import Callable, Sequence
from typing import Literal

from tedsl import te
from tedsl.autodiff import differentiated_as
from tedsl.lang import Tensor, Value
from tedsl.lang.distribute import distribute
from topi.indexing import take_along_axis
from topi.reshaping import along, flattened, reshaped, with_axis_in_middle
from topi.searching import bisect
from topi.shapes import (
    accumulator,
    check_rank,
    clamped,
    fixed,
    narrowed,
    normalize_axis,
    pick,
    replaced,
    size_from,
    sum_dtype,
    unravel,
)
from topi.signature import DType, DynamicSize, Size, operator
from topi.sorting import first_positions, key_of, sorted_lines, sorted_positions, value_of


def _running(
    data: Tensor,
    axis: int | Tensor | None,
    dtype: DType | None,
    name: Literal["cumsum", "cumprod"],
    exclusive: bool,
    reverse: bool,
) -> Tensor:
    if isinstance(axis, Tensor):
        totals = _running(with_axis_in_middle(data, axis), 1, dtype, name, exclusive, reverse)
        return reshaped(totals, data.shape, name)
    data, at = along(data, axis)
    result = str(dtype or sum_dtype(data.dtype))
    wide, identity = accumulator(result), int(name == "cumprod")

    def mirrored(index: Sequence[Size]) -> Sequence[Size]:
        return replaced(index, at, data.shape[at] - 1 - index[at]) if reverse else index

    def element(total: Tensor, *index: Value) -> Value:
        previous = replaced(index, at, index[at] - 1)
        item = data[mirrored(previous if exclusive else index)].astype(result).astype(wide)
        step = total[previous] * item if identity else total[previous] + item
        return te.if_then_else(index[at] > 0, step, identity if exclusive else item)

    totals = te.recurrence(data.shape, wide, element, name=name)
    if reverse:
        return te.compute(data.shape, lambda *i: totals[mirrored(i)].astype(result), name=name)
    return narrowed(totals, result, name)


@operator
def cumsum(
    data: Tensor,
    axis: int | Tensor | None = None,
    dtype: DType | None = None,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """The running total along `axis`, which may be a rank-0 tensor, or of the flattened data.

    Without `dtype`, bools and integers give int64, or uint64 if unsigned. With `exclusive`, a total
    leaves out its own element. With `reverse`, it runs from the end.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.cumsum)(np.array([1, 2, 3]))
    array([1, 3, 6])
    """
    return _running(data, axis, dtype, "cumsum", exclusive, reverse)


@operator
def cumprod(
    data: Tensor,
    axis: int | Tensor | None = None,
    dtype: DType | None = None,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """The running product along `axis`, or of the flattened data, with the options of `cumsum`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.cumprod)(np.array([2, 3, 4]))
    array([ 2,  6, 24])
    """
    return _running(data, axis, dtype, "cumprod", exclusive, reverse)


@operator
def searchsorted(data: Tensor, values: Tensor, side: Literal["left", "right"] = "left") -> Tensor:
    """Where each value would go in a sorted vector: before its equals, or after them.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.searchsorted)(np.array([1, 3, 3, 7]), np.array([3, 8]))
    array([1, 4])
    """
    check_rank(data, 1, "data")
    (size,) = data.shape
    te.require(size > 0, "searchsorted: data cannot be empty")

    def place(value: Value) -> Value:
        def passed(at: Value) -> Value:
            item = data[clamped(at, size)]
            return _precedes(item, value) if side == "left" else ~_precedes(value, item)

        return bisect(0, size, te.bit_length(size), passed)

    return te.compute(values.shape, lambda *index: place(values[index]), name="searchsorted")


def _precedes(a: Value, b: Value) -> Value:
    """Whether `a` sorts strictly before `b`, with NaN as the largest value."""
    return (a < b) | (te.isnan(b) & ~te.isnan(a))


def _keys(
    data: Tensor, axis: int, descending: bool, name: str, signed_zeros: bool = False
) -> Tensor:
    """The sort key of each element, with `axis` moved to the end."""
    return te.compute(
        (*replaced(data.shape, axis), data.shape[axis]),
        lambda *i: key_of(data[(*i[:axis], i[-1], *i[axis:-1])], descending, signed_zeros),
        name=f"{name}.keys",
    )


def _moved_back(line: Callable[..., Value], shape: Sequence[Size], axis: int, name: str) -> Tensor:
    return te.compute(shape, lambda *i: line(*replaced(i, axis), i[axis]), name=name)


@operator
def sort(data: Tensor, axis: int | None = -1, descending: bool = False) -> Tensor:
    """Sort along `axis`, or the flattened data. NaN counts as the largest value.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.sort)(np.array([3.0, np.nan, 1.0, 2.0]))
    array([ 1.,  2.,  3., nan])
    """
    data, at = along(data, axis)
    keys = sorted_lines(_keys(data, at, descending, "sort", signed_zeros=True), "sort")
    result = _moved_back(
        lambda *i: value_of(keys(*i), data.dtype, descending), data.shape, at, "sort"
    )
    return differentiated_as(
        result, lambda: take_along_axis(data, argsort(data, at, descending), at)
    )


@operator
def argsort(data: Tensor, axis: int | None = -1, descending: bool = False) -> Tensor:
    """The int64 positions that would sort `data` along `axis`, or flattened.

    Equal elements keep their order, in both directions. NaN counts as the largest value.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.argsort)(np.array([3, 1, 3, 2]))
    array([1, 3, 0, 2])
    """
    data, at = along(data, axis)
    order = sorted_positions(_keys(data, at, descending, "argsort"), "argsort")
    return _moved_back(lambda *i: order(*i).astype("int64"), data.shape, at, "argsort")


@operator
def topk(
    data: Tensor, k: DynamicSize, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest values along `dim`, and their int64 positions, as in PyTorch.

    They come best first, whatever `sorted` says, and of equal ones the earliest. NaN counts as
    the largest value. `k` may be a rank-0 tensor.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.topk)(np.array([5, 9, 1, 7]), 2)
    (array([9, 7]), array([1, 3]))
    """
    dim, count = normalize_axis(dim, data.ndim, "dim"), size_from(k, "k")
    size = data.shape[dim]
    te.require((count >= 0) & (count <= size), f"topk: k must be from 0 to {size}, but is {count}")
    shape = replaced(data.shape, dim, fixed(count))
    order = first_positions(_keys(data, dim, largest, "topk"), fixed(count), "topk")
    places = _moved_back(lambda *i: order(*i).astype("int64"), shape, dim, "topk.positions")
    values = te.compute(shape, lambda *i: data[replaced(i, dim, clamped(places[i], size))], "topk")
    return values, places


def true_positions(mask: Tensor, name: str = "compact") -> tuple[Tensor, Tensor]:
    """For each line along the last axis: how many elements are non-zero, and where they are.

    Both are int64. The positions rise, have the shape of `mask`, and are padded with -1.
    """
    lines = mask.shape[:-1]
    starts = te.compute((*lines, 1), lambda *_: te.const(0, "int64"), name=f"{name}.start")
    positions, ends = distribute(
        mask.shape,
        [lambda *i: i[-1].astype("int64")],
        lambda *_: te.const(0, "int64"),
        starts,
        f"{name}.positions",
        when=lambda *i: mask[i].astype("bool"),
    )
    return te.compute(lines, lambda *i: ends[(*i, 0)], name=f"{name}.count"), positions


@operator
def argwhere(data: Tensor) -> Tensor:
    """The int64 indices of the non-zero elements, one row for each, in row-major order.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.argwhere)(np.array([[0, 7], [8, 0]])).tolist()
    [[0, 1], [1, 0]]
    """
    count, positions = true_positions(flattened(data), "argwhere")
    return te.compute(
        (count[()], data.ndim),
        lambda row, axis: pick(axis, unravel(positions[row], data.shape)),
        name="argwhere",
    )
