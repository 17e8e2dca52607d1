"""Operators that take evenly spaced parts of a tensor."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise, zip_longest
from typing import Literal, NamedTuple, TypeAlias

from tedsl import te
from tedsl.errors import ArgumentError, DTypeError, ShapeError
from tedsl.lang import Tensor, as_value, exact_quotient, simplified
from topi.axes import axes_from, spread
from topi.shapes import (
    is_exactly,
    is_read,
    named,
    normalize_axes,
    normalize_axis,
    replaced,
    shape_from,
    sizes_from,
)
from topi.signature import Axes, DynamicSize, DynamicSizes, Size, operator

Bounds: TypeAlias = Sequence[DynamicSize | None] | Tensor

# Beyond any size, yet safe to add and subtract. Files often say "to the end" with 2**63 - 1.
_FAR = 2**47  # Past the end of any array, yet allowed as a size that is read from data.
_MOST_SECTIONS = 10_000


class Window(NamedTuple):
    """The positions `start + i * step` for i below `length`."""

    start: Size
    length: Size
    step: Size = 1


def _position(bound: Size, size: Size) -> Size:
    """Where a bound of a slice points. That may be outside the axis."""
    if not isinstance(bound, int):
        bound = _limited(bound)
        return te.if_then_else(bound < 0, bound + size, bound)
    if abs(bound) >= _FAR:
        return size if bound > 0 else -1
    return bound + size if bound < 0 else bound


def _limited(number: Size) -> Size:
    if isinstance(number, int):
        return max(-_FAR, min(number, _FAR))
    return te.maximum(te.minimum(number, _FAR), -_FAR) if is_read(number) else number


def window(size: Size, begin: Size | None, end: Size | None, step: Size = 1) -> Window:
    """Python's `begin:end:step` on an axis.

    Each end is clamped on one side only, since passing the other leaves the slice empty anyway.
    That keeps the start of `x[1:]` a plain 1 when the size is symbolic.
    """
    step = _limited(step)
    if all(isinstance(x, int | None) for x in (size, begin, end, step)) and step:
        places = range(size)[begin:end:step]
        return Window(places.start, len(places), step)
    forward = step > 0
    first, last = 0, size - 1
    if begin is not None:
        at = _position(begin, size)
        first, last = te.maximum(at, 0), te.minimum(at, size - 1)
    above, below = size, -1
    if end is not None:
        at = _position(end, size)
        above, below = te.minimum(at, size), te.maximum(at, -1)
    distance = te.if_then_else(forward, above - first, last - below)
    length = te.maximum((distance - 1) // abs(step) + 1, 0)
    start = te.if_then_else(forward, first, last)
    return Window(named(start, "slice.start"), named(length, "slice.length"), step)


def _sized_window(size: Size, begin: Size, length: Size) -> Window:
    """`length` positions from `begin`, as far as the axis goes; all the rest if it is negative."""
    rest = window(size, begin, None)
    if length is None:
        return rest
    wanted = te.if_then_else(length < 0, rest.length, te.minimum(_limited(length), rest.length))
    return Window(rest.start, named(wanted, "slice.length"))


def _sliced(data: Tensor, windows: Mapping[int, Window], name: str) -> Tensor:
    every = [windows.get(axis, Window(0, size)) for axis, size in enumerate(data.shape)]
    return te.compute(
        [w.length for w in every],
        lambda *index: data[
            [simplified(w.start + i * w.step) for w, i in zip(every, index, strict=True)]
        ],
        name=name,
    )


def _for_every_axis(
    entries: Sequence[Sequence[Size | None]], axes: Sequence[Size], shape: Sequence[Size]
) -> list[tuple[Size, ...]]:
    """The begin, end and stride of each axis, from those of `axes` that are read at run time."""
    begins, ends, steps = [], [], []
    for first, last, step in entries:
        if first is None or last is None:
            raise ArgumentError("axes that are known only at run time need each begin and end")
        begins.append(first)
        ends.append(last)
        steps.append(1 if step is None else step)
    lists = (begins, [0] * len(shape)), (ends, shape), (steps, [1] * len(shape))
    return list(zip(*(spread(given, axes, whole) for given, whole in lists), strict=True))


@operator
def strided_slice(
    data: Tensor,
    begin: Bounds,
    end: Bounds,
    strides: Bounds | None = None,
    slice_mode: Literal["end", "size", "clamp"] = "end",
    axes: DynamicSizes | None = None,
) -> Tensor:
    """Take `begin[n]:end[n]:strides[n]` of each axis n, or of `axes[n]`, as a Python slice does.

    An entry that is None or missing means what it does in a slice. With `slice_mode="size"`,
    `end[n]` is a length (negative: all the rest) and `strides` is ignored. With "clamp", as in
    ONNX, going backwards from before the start takes element 0. Each list may be an integer vector
    that is known only at run time.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.strided_slice)(np.arange(10), [-2], [None], [-3])
    array([8, 5, 2])
    """
    lists = {"begin": begin, "end": end, "strides": () if strides is None else strides}
    entries = list(zip_longest(*(sizes_from(given, role) for role, given in lists.items())))
    if len(entries) > data.ndim:
        raise ShapeError(f"got bounds for {len(entries)} axes, but data has shape {data.shape}")
    chosen = axes_from(range(len(entries)) if axes is None else axes, data.ndim)
    if len(chosen) != len(entries):
        raise ShapeError(f"got bounds for {len(entries)} axes, but {len(chosen)} are listed")
    if not all(isinstance(axis, int) for axis in chosen):
        entries, chosen = _for_every_axis(entries, chosen, data.shape), list(range(data.ndim))
    windows = {}
    for axis, (first, last, step) in zip(map(int, chosen), entries, strict=True):
        if slice_mode == "size":
            windows[axis] = _sized_window(data.shape[axis], first, last)
            continue
        step = 1 if step is None else step
        if is_exactly(step, 0):
            raise ArgumentError("a stride cannot be 0")
        te.require(step != 0, "strided_slice: a stride cannot be 0")
        if slice_mode == "clamp" and first is not None:
            inside = te.maximum(first, -data.shape[axis])
            first = simplified(te.if_then_else(step < 0, inside, first))
        windows[axis] = window(data.shape[axis], first, last, step)
    return _sliced(data, windows, "strided_slice")


@operator
def slice_like(data: Tensor, shape_like: Tensor, axes: Axes = None) -> Tensor:
    """Keep the first `shape_like.shape[a]` entries of each listed axis a; None lists all in both.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.slice_like)(np.arange(5), np.zeros(3))
    array([0, 1, 2])
    """
    shared = range(min(data.ndim, shape_like.ndim))
    windows = {}
    for axis in normalize_axes(shared if axes is None else axes, data.ndim):
        message = f"slice_like: cannot cut axis {axis} of {data.shape} to {shape_like.shape}"
        te.require(axis in shared and shape_like.shape[axis] <= data.shape[axis], message)
        windows[axis] = Window(0, shape_like.shape[axis])
    return _sliced(data, windows, "slice_like")


@operator
def split(data: Tensor, indices_or_sections: DynamicSizes, axis: int = 0) -> tuple[Tensor, ...]:
    """Cut `data` along an axis, into a number of equal parts or at a list of points.

    The number must divide the size. The points are bounds of Python slices, so parts may be
    empty; they may be an integer vector that is known only at run time.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.split)(np.arange(5), [1, 3])
    (array([0]), array([1, 2]), array([3, 4]))
    """
    axis = normalize_axis(axis, data.ndim)
    size, cuts = data.shape[axis], indices_or_sections
    if isinstance(cuts, int):
        if not 0 < cuts <= _MOST_SECTIONS:
            raise ArgumentError(f"there can be 1 to {_MOST_SECTIONS} sections, but got {cuts}")
        te.require(size % cuts == 0, f"split: cannot cut {size} into {cuts} equal sections")
        length = exact_quotient(size, cuts)
        windows = [Window(n * length, length) for n in range(cuts)]
    elif isinstance(cuts, Sequence) or (isinstance(cuts, Tensor) and cuts.ndim):
        points = [None, *sizes_from(cuts, "indices_or_sections"), None]
        windows = [window(size, begin, end) for begin, end in pairwise(points)]
    else:
        raise DTypeError(f"the number of sections must be static, but got {as_value(cuts)}")
    return tuple(_sliced(data, {axis: w}, f"split.{n}") for n, w in enumerate(windows))


@operator
def split_with_sizes(data: Tensor, sizes: DynamicSizes, axis: int = 0) -> tuple[Tensor, ...]:
    """Cut `data` along an axis into parts of these sizes, which must add up to the axis's.

    They may be an integer vector that is known only at run time.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.split_with_sizes)(np.arange(5), [2, 3])
    (array([0, 1]), array([2, 3, 4]))
    """
    axis, lengths = normalize_axis(axis, data.ndim), shape_from(sizes, "split_with_sizes", "sizes")
    size = data.shape[axis]
    te.require(sum(lengths) == size, f"the lengths {lengths} do not add up to {size}")
    windows = map(Window, accumulate(lengths, initial=0), lengths)
    return tuple(_sliced(data, {axis: w}, f"split.{n}") for n, w in enumerate(windows))


@operator
def sliding_window(data: Tensor, size: Size, axis: int = -1) -> Tensor:
    """Every run of `size` elements along an axis. The elements of a run lie on a new last axis.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.sliding_window)(np.arange(4), 3)
    array([[0, 1, 2],
           [1, 2, 3]])
    """
    axis = normalize_axis(axis, data.ndim)
    message = f"sliding_window: a window of {size} does not fit axis {axis} of {data.shape}"
    te.require((size >= 0) & (size <= data.shape[axis]), message)
    return te.compute(
        (*replaced(data.shape, axis, data.shape[axis] - size + 1), size),
        lambda *index: data[replaced(index[:-1], axis, index[axis] + index[-1])],
        name="sliding_window",
    )
