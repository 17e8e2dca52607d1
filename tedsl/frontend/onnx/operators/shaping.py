"""Shape operators whose axes and amounts may be known only at run time.

`Ints` is a list of ints and size expressions, or an integer vector of static length.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import topi
from tedsl import te
from tedsl.errors import ShapeError
from tedsl.lang import Tensor, as_value, broadcast_shapes, simplified
from topi.nn.padding import pad_constant
from topi.reshaping import reshaped
from topi.shapes import (
    is_read,
    named,
    normalize_axis,
    pick,
    product,
    ravel,
    replaced,
    shape_from,
    sizes_from,
)

Ints: TypeAlias = Any


def sizes(entries: Sequence[Any], shape: Sequence[int], dtype: str) -> Tensor:
    """A small tensor of these numbers, size expressions and rank-0 tensors."""
    return te.compute(shape, lambda *index: pick(ravel(index, shape), entries, dtype), name="sizes")


def _axes(axes: Ints, rank: int) -> list[Any]:
    """Distinct axes, counted from the front."""
    found: list[Any] = []
    for axis in sizes_from(axes, "axes"):
        te.require((axis >= -rank) & (axis < rank), f"an axis is out of range for rank {rank}")
        axis = simplified(te.if_then_else(axis < 0, axis + rank, axis))
        te.require(te.all(*(axis != other for other in found)), "an axis is listed twice")
        found.append(axis)
    return found


def _spread(values: Sequence[Any], axes: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """For each axis, the value that is listed for it, or else its entry of `others`."""
    if len(values) != len(axes):
        raise ShapeError(f"got {len(values)} entries for {len(axes)} axes")
    result = list(others)
    for value, axis in zip(values, axes, strict=True):
        result = [simplified(te.if_then_else(axis == n, value, x)) for n, x in enumerate(result)]
    return result


def _listed(axes: Ints, rank: int) -> list[Any]:
    """For each axis, 1 if it is listed and 0 if not."""
    chosen = _axes(axes, rank)
    return [named(flag, "listed") for flag in _spread([1] * len(chosen), chosen, [0] * rank)]


def unsqueeze(data: Tensor, axes: Tensor) -> Tensor:
    """Insert axes of size 1 at these places of the result."""
    flags = _listed(axes, data.ndim + axes.shape[0])
    shape = [
        named(te.if_then_else(flag == 1, 1, pick(n - sum(flags[:n]), data.shape)), "unsqueeze.size")
        for n, flag in enumerate(flags)
    ]
    return reshaped(data, shape, "unsqueeze")


def squeeze(data: Tensor, axes: Tensor) -> Tensor:
    """Remove these axes, each of size 1."""
    flags = _listed(axes, data.ndim)
    for flag, size in zip(flags, data.shape, strict=True):
        te.require((flag == 0) | (size == 1), f"a listed axis of {data.shape} does not have size 1")
    places = [te.if_then_else(flag == 1, -1, n - sum(flags[:n])) for n, flag in enumerate(flags)]
    shape = _spread(data.shape, places, [1] * (data.ndim - axes.shape[0]))
    return reshaped(data, [named(size, "squeeze.size") for size in shape], "squeeze")


def pair_axes(data: Tensor, axes: Tensor) -> Tensor:
    """Each axis as two, `(1, n)` if it is listed and else `(n, 1)`. Reduce over the odd ones."""
    shape = [
        named(te.if_then_else(flag == second, size, 1), "pair.size")
        for flag, size in zip(_listed(axes, data.ndim), data.shape, strict=True)
        for second in (0, 1)
    ]
    return te.compute(
        shape, lambda *i: data[[a + b for a, b in zip(i[::2], i[1::2], strict=True)]], name="pairs"
    )


def around(data: Tensor, axis: Tensor) -> Tensor:
    """The data with three axes: all before `axis`, that one, and all after it."""
    (at,) = _axes(axis, data.ndim)
    shape = [
        product([te.if_then_else(test(n), size, 1) for n, size in enumerate(data.shape)])
        for test in (at.__gt__, at.__eq__, at.__lt__)
    ]
    return reshaped(data, [named(size, "around.size") for size in shape], "around")


def extreme(data: Tensor, axes: Sequence[int], keepdims: bool, largest: bool) -> Tensor:
    """`max` or `min`, which of no elements is the lowest or highest value of the dtype."""
    loops = {axis: te.reduce_axis((0, data.shape[axis])) for axis in axes}
    kept = [n for n in range(data.ndim) if keepdims or n not in axes]

    def element(*index: Any) -> Any:
        item = data[[loops[n] if n in loops else index[kept.index(n)] for n in range(data.ndim)]]
        return (te.max if largest else te.min)(item, axis=list(loops.values())) if loops else item

    return te.compute([1 if n in loops else data.shape[n] for n in kept], element, name="extreme")


def expand(data: Tensor, shape: Ints) -> Tensor:
    """The data broadcast together with a shape."""
    both = broadcast_shapes(data.shape, shape_from(shape, "expand"), name="expand")
    return topi.broadcast_to(data, both)


def slice(data: Tensor, starts: Ints, ends: Ints, axes: Ints = None, steps: Ints = None) -> Tensor:
    """ONNX's Slice. Unlike Python's, going backwards from before the start gives element 0."""
    starts, ends = sizes_from(starts, "starts"), sizes_from(ends, "ends")
    steps = [1] * len(starts) if steps is None else sizes_from(steps, "steps")
    chosen, rank = _axes(range(len(starts)) if axes is None else axes, data.ndim), data.ndim
    strides = _spread(steps, chosen, [1] * rank)
    begin = [
        simplified(te.if_then_else(step < 0, te.maximum(start, -size), start))
        for start, step, size in zip(
            _spread(starts, chosen, [0] * rank), strides, data.shape, strict=True
        )
    ]
    return topi.strided_slice(data, begin, _spread(ends, chosen, data.shape), strides)


def split(data: Tensor, lengths: Ints, axis: int) -> tuple[Tensor, ...]:
    """The parts of these lengths, which must add up to the size of the axis."""
    lengths, size = (
        shape_from(lengths, "split", "lengths"),
        data.shape[normalize_axis(axis, data.ndim)],
    )
    te.require(sum(lengths) == size, f"the lengths {lengths} do not add up to {size}")

    def part(start: Any, length: Any) -> Tensor:
        return te.compute(
            replaced(data.shape, axis, length),
            lambda *index: data[replaced(index, axis, index[axis] + start)],
            name="split",
        )

    return tuple(map(part, accumulate(lengths, initial=0), lengths))


def pad(data: Tensor, pads: Ints, value: Any, axes: Ints = None, mode: Any = "constant") -> Tensor:
    """ONNX's Pad: all starts and then all ends, of which a negative one removes elements."""
    pads, chosen = (
        sizes_from(pads, "pads"),
        _axes(range(data.ndim) if axes is None else axes, data.ndim),
    )
    before, after = (
        [_signed(width) for width in _spread(side, chosen, [0] * data.ndim)]
        for side in (pads[: len(chosen)], pads[len(chosen) :])
    )
    for a, size, b in zip(before, data.shape, after, strict=True):
        te.require(a + size + b >= 0, f"the pads remove more than all of shape {data.shape}")
    if mode == "constant":
        return pad_constant(data, list(zip(before, after, strict=True)), as_value(value), "pad")
    ends = [
        te.maximum(size + te.minimum(b, 0), 0) for size, b in zip(data.shape, after, strict=True)
    ]
    kept = topi.strided_slice(data, [te.maximum(-a, 0) for a in before], ends)
    widths = [(te.maximum(a, 0), te.maximum(b, 0)) for a, b in zip(before, after, strict=True)]
    return topi.nn.pad(kept, widths, 0, mode)


def _signed(number: Any) -> Any:
    """A number that may be negative, in a stage of its own if it comes from data."""
    return te.compute((), lambda: number, name="amount")[()] if is_read(number) else number
