"""Where the largest or smallest element lies, for `argmax` and `argmin`."""

from collections.abc import Callable, Sequence

from tedsl import te
from tedsl.lang import Axis, Tensor, Value, as_value, elementwise, simplified
from topi.arranging import flip
from topi.reduced_axes import ReducedAxes
from topi.reshaping import reshaped
from topi.shapes import ravel

_BLOCK = 256


def position_of_extremum(
    over: ReducedAxes, reducer: Callable[..., Value], name: str, last: bool = False
) -> Tensor:
    """The first place that holds the extremum, or the last."""
    if last:
        backwards = ReducedAxes(flip(over.data, over.axes), over.axes, over.keepdims)
        found = position_of_extremum(backwards, reducer, name)
        return elementwise(lambda at: over.count - 1 - at, found, name=name)
    size, kept = over.count, over.data.ndim - len(over.axes)
    in_rows = over.axes and over.axes[0] == kept
    if in_rows and not (isinstance(size, int) and size < 4 * _BLOCK):
        return _position_by_blocks(over, reducer, name)
    return _position_in_two_passes(over, reducer, name)


def _position_in_two_passes(over: ReducedAxes, reducer: Callable[..., Value], name: str) -> Tensor:
    """Two plain passes beat one over pairs in vectors."""
    best = over.best(reducer, name)
    # Positions as narrow as the values fill as many vector lanes.
    narrow = "int32" if isinstance(over.count, int) and over.count < 2**31 else "int64"

    def first(found: Value, axis: Sequence[Axis]) -> Value:
        position = as_value(ravel(axis, [k.extent for k in axis])).astype(narrow)
        candidate = te.if_then_else(found, position, te.max_value(narrow))
        return te.min(candidate, axis=axis).astype("int64")

    return over.stage(first, lambda x, index: (x == best[index]) | te.isnan(x), f"{name}_position")


def _position_by_blocks(over: ReducedAxes, reducer: Callable[..., Value], name: str) -> Tensor:
    """In long rows, find the first block that holds the extremum, and search only that one."""
    over.require_elements(name)
    lines, size = over.data.shape[: over.axes[0]], over.count
    data = reshaped(over.data, (*lines, size), f"{name}_rows")
    length = simplified(te.minimum(size, _BLOCK))
    k = te.reduce_axis((0, length))

    def start(block: Value) -> Value:
        """The last block may overlap the one before."""
        return te.maximum(te.minimum(block * _BLOCK, size - length), 0)

    def peak(*index: Axis) -> Value:
        return reducer(data[(*index[:-1], start(index[-1]) + k)], axis=k)

    peaks = te.compute((*lines, (size + _BLOCK - 1) // _BLOCK), peak, name=f"{name}_peaks")
    block = _position_in_two_passes(ReducedAxes(peaks, -1, False), reducer, name)
    inside = te.compute(
        (*lines, length), lambda *i: data[(*i[:-1], start(block[i[:-1]]) + i[-1])], f"{name}_block"
    )
    place = _position_in_two_passes(ReducedAxes(inside, -1, False), reducer, name)
    shape = (*lines, *[1] * len(over.axes)) if over.keepdims else lines
    return te.compute(
        shape, lambda *i: start(block[i[: len(lines)]]) + place[i[: len(lines)]], f"{name}_position"
    )
