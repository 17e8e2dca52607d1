"""Operators in which order matters: running totals, sorting and compaction."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from tedsl import te
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, as_value, simplified
from topi.reshaping import along, flattened, reshaped, with_axis_in_middle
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

_MOST_SWEEPS = 16  # For a larger k, sorting the whole axis takes fewer passes over it.
_PIECE = 256
_SHORTEST_BLOCK, _USUAL_BLOCK = 8, 32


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


def _bisect(low: Any, high: Any, steps: Any, passed: Callable[[Value], Any]) -> Any:
    """The first position from `low` that is not `passed`, or `high`; within 2**steps of `low`."""

    def halve(bounds: tuple[Value, Value]) -> tuple[Any, Any]:
        low, high = bounds
        middle = (low + high) >> 1
        beyond = (low < high) & passed(middle)
        return te.if_then_else(beyond, middle + 1, low), te.if_then_else(beyond, high, middle)

    bounds = tuple(as_value(bound).astype("int64") for bound in (low, high))
    return te.fold(bounds, halve, axis=te.reduce_axis((0, steps), name="halving"))[0]


def first_above(rising: Tensor, value: Any) -> Any:
    """The position of the first element of a sorted vector that is above `value`."""
    (size,) = rising.shape
    return _bisect(0, size, te.bit_length(size), lambda at: rising[clamped(at, size)] <= value)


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
            return (
                _precedes(item, value, False) if side == "left" else ~_precedes(value, item, False)
            )

        return _bisect(0, size, te.bit_length(size), passed)

    return te.compute(values.shape, lambda *index: place(values[index]), name="searchsorted")


def _precedes(a: Value, b: Value, descending: bool) -> Any:
    """Whether `a` sorts strictly before `b`, with NaN as the largest value."""
    a, b = (b, a) if descending else (a, b)
    return (a < b) | (te.isnan(b) & ~te.isnan(a))


def _merge_sources(keys: Tensor, descending: bool, name: str) -> Callable[..., Any]:
    """For each pass t and position, where in pass t - 1 its element lies.

    Pass t merges neighbouring sorted runs of 2**(t - 1) elements along the last axis. Each piece
    of its result finds its own start by bisection, so that pieces do not wait for one another.
    """
    *outer, size = keys.shape

    def element(source: Tensor, t: Any, *index: Any) -> Any:
        *line, piece, step = index
        width, i = 1 << (t - 1), piece * _PIECE + step
        start = i & (-2 * width)
        middle, end = te.minimum(start + width, size), te.minimum(start + 2 * width, size)

        def overtakes(left: Any, right: Any) -> Any:
            a, b = (keys[(t - 1, *line, clamped(at, size))] for at in (left, right))
            return _precedes(b, a, descending)

        # The cursors of the two runs add up to i + middle. One follows the element last taken.
        low, high = te.maximum(start, i + middle - end), te.minimum(middle, i)
        found = _bisect(low, high, t, lambda left: ~overtakes(left, i + middle - left - 1))
        following = te.if_then_else(step > 0, source[(t, *line, piece, step - 1)] + 1, found)
        one = te.if_then_else(i == start, start, following)
        other = i + middle - one
        left, right = te.minimum(one, other), te.maximum(one, other)
        return te.if_then_else(
            (right < end) & ((left >= middle) | overtakes(left, right)), right, left
        )

    shape = (*outer, (size + _PIECE - 1) // _PIECE, te.minimum(size, _PIECE))
    source = te.recurrence(shape, "int64", element, name=f"{name}.source")
    return lambda *index: source[(*index[:-1], index[-1] // _PIECE, index[-1] % _PIECE)]


def _sorted(
    data: Tensor, axis: int, descending: bool, name: str, order: bool, length: Any = None
) -> list[Tensor]:
    """A stable merge sort: the first `length` values, and with `order` where each came from."""
    size, lines = data.shape[axis], replaced(data.shape, axis)
    passes = simplified(te.bit_length(te.maximum(size - 1, 0)))
    first, every = (1, *lines, size), (passes + 1, *lines, size)
    inits = [
        te.compute(first, lambda _, *i: data[(*i[:axis], i[-1], *i[axis:-1])], f"{name}.keys"),
        *([te.compute(first, lambda *index: index[-1], f"{name}.positions")] if order else []),
    ]
    states = [te.placeholder(every, init.dtype, f"{init.name}.state") for init in inits]
    source = _merge_sources(states[0], descending, name)

    def merged(state: Tensor) -> Tensor:
        def element(t: Any, *index: Any) -> Any:
            return state[(t - 1, *index[:-1], clamped(source(t, *index), size))]

        return te.compute(every, element, name=f"{name}.merged")

    def last_pass(result: Tensor) -> Tensor:
        return te.compute(
            replaced(data.shape, axis, size if length is None else length),
            lambda *index: result[(passes, *replaced(index, axis), index[axis])],
            name=name,
        )

    results = te.scan(inits, list(map(merged, states)), states, name=f"{name}.passes")
    return list(map(last_pass, results))


@operator
def sort(data: Tensor, axis: int | None = -1, descending: bool = False) -> Tensor:
    """Sort along `axis`, or the flattened data. NaN counts as the largest value.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.sort)(np.array([3.0, np.nan, 1.0, 2.0]))
    array([ 1.,  2.,  3., nan])
    """
    return _sorted(*along(data, axis), descending, "sort", order=False)[0]


@operator
def argsort(data: Tensor, axis: int | None = -1, descending: bool = False) -> Tensor:
    """The int64 positions that would sort `data` along `axis`, or flattened.

    Equal elements keep their order, in both directions. NaN counts as the largest value.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.argsort)(np.array([3, 1, 3, 2]))
    array([1, 3, 0, 2])
    """
    return _sorted(*along(data, axis), descending, "argsort", order=True)[1]


def _selected(data: Tensor, axis: int, descending: bool, length: int) -> list[Tensor]:
    """The first values and positions of a sort, each found by one sweep along the axis."""
    size, shape = data.shape[axis], replaced(data.shape, axis, length)

    def read(index: tuple[Any, ...], position: Any) -> Any:
        return data[replaced(index, axis, clamped(position, size))]

    def next_best(found: Tensor, *index: Any) -> Any:
        rank, k = index[axis], te.reduce_axis((0, size))
        previous = te.if_then_else(rank > 0, found[replaced(index, axis, rank - 1)], 0)
        bar, item = read(index, previous), read(index, k)
        later = _precedes(bar, item, descending)
        tied = ~_precedes(item, bar, descending) & (k > previous)

        def step(best: tuple[Value, Value]) -> tuple[Any, Any]:
            better = (best[1] < 0) | _precedes(item, best[0], descending)
            wins = ((rank == 0) | later | tied) & better
            return te.if_then_else(wins, item, best[0]), te.if_then_else(wins, k, best[1])

        return te.fold((te.const(0, data.dtype), te.const(-1, "int64")), step, axis=k)[1]

    positions = te.recurrence(shape, "int64", next_best, name="topk.positions")
    return [te.compute(shape, lambda *i: read(i, positions[i]), name="topk"), positions]


def _first(data: Tensor, axis: int, descending: bool, length: Any) -> list[Tensor]:
    """The first values and positions of a sort."""
    if isinstance(length, int) and length <= _MOST_SWEEPS:
        return _selected(data, axis, descending, length)
    return _sorted(data, axis, descending, "topk", order=True, length=fixed(length))


def _first_by_blocks(
    data: Tensor, axis: int, descending: bool, length: int, block: int
) -> list[Tensor]:
    """`_first`, among just the `length` blocks of the axis whose own first elements come first."""
    size, k = data.shape[axis], te.reduce_axis((0, block))
    last = te.min_value(data.dtype) if descending else te.max_value(data.dtype)
    if dtypes.is_float(data.dtype) and not descending:
        last = te.const(math.nan, data.dtype)
    best = te.comm_reducer(
        lambda a, b: te.if_then_else(_precedes(b, a, descending), b, a), lambda _: last, "best"
    )

    def along_axis(extent: Any, element: Callable[..., Any], name: str) -> Tensor:
        shape = replaced(data.shape, axis, extent)
        return te.compute(shape, lambda *index: element(index, index[axis]), f"topk.{name}")

    def padded(index: tuple[Any, ...], at: Any) -> Any:
        return te.if_then_else((at >= 0) & (at < size), data[replaced(index, axis, at)], last)

    blocks = simplified(te.maximum((size + block - 1) // block, length))
    peaks = along_axis(blocks, lambda i, n: best(padded(i, n * block + k), axis=k), "peaks")
    # The blocks go back into their order, so that the earliest of equal elements still wins.
    chosen = _first(_first(peaks, axis, descending, length)[1], axis, False, length)[0]

    def origin(index: tuple[Any, ...], at: Any) -> Any:
        return chosen[replaced(index, axis, clamped(at // block, length))] * block + at % block

    candidates = along_axis(length * block, lambda i, at: padded(i, origin(i, at)), "candidates")
    values, places = _first(candidates, axis, descending, length)
    return [values, along_axis(length, lambda i, _: origin(i, places[i]), "origins")]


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
    block = 0
    if isinstance(count, int) and count > 0:
        # This makes the blocks about as many as the elements of the chosen ones.
        block = 1 << (size // count).bit_length() // 2 if isinstance(size, int) else _USUAL_BLOCK
    if block >= _SHORTEST_BLOCK:
        values, positions = _first_by_blocks(data, dim, largest, count, block)
    else:
        values, positions = _first(data, dim, largest, count)
    return values, positions


def true_positions(mask: Tensor, name: str = "compact") -> tuple[Tensor, Tensor]:
    """For each line along the last axis: how many elements are non-zero, and where they are.

    Both are int64. The positions rise, have the shape of `mask`, and are padded with -1.
    """
    chosen = mask if mask.dtype == "bool" else mask.astype("bool")
    k = te.reduce_axis((0, mask.shape[-1]))
    counts = te.compute(
        mask.shape[:-1],
        lambda *line: te.sum(chosen[(*line, k)].astype("int64"), axis=k),
        name=f"{name}.count",
    )
    ranks = cumsum(chosen, axis=-1)
    positions = te.scatter(
        te.compute(mask.shape, lambda *index: te.const(-1, "int64"), name=f"{name}.padding"),
        mask.shape,
        lambda *i: ((*i[:-1], clamped(ranks[i] - 1, mask.shape[-1])), i[-1], chosen[i]),
        name=f"{name}.positions",
    )
    return counts, positions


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
