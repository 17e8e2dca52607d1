"""Reading `x[...]` as NumPy does: integers, slices, None, the ellipsis, and arrays."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tedsl import te
from tedsl.errors import ArgumentError, BoundsError, DefinitionError, DTypeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, decided, simplified
from tedsl.lang.nested import map_leaves
from tedsl.tracing.syntax.operands import (
    Array,
    Shape,
    Size,
    array,
    cast,
    is_graph_value,
    is_traced,
    ops,
)
from tedsl.tracing.syntax.scope import scope
from topi.indexing import from_either_end
from topi.shapes import is_exactly
from topi.slicing import Window, window

Entry = Size | slice | Array | None
"""One entry of an index. An array in it holds integers or bools."""
WHOLE = slice(None)


class Index(NamedTuple):
    """An index, as a basic one and then the arrays that pick from what that gives."""

    basic: tuple[Size | slice | None, ...]
    """An integer or a slice for each axis, with None wherever an axis is new."""
    picks: dict[int, Array]
    """By the first axis that it covers, each array of integers or bools."""
    adjacent: bool
    """Whether the picks stand side by side, so that their axes stay there and do not go first."""


def parsed(x: Array, key: object) -> Index:
    entries = [_entry(item, x) for item in (key if isinstance(key, tuple) else (key,))]
    used = sum(map(_axes_used, entries))
    if sum(entry is ... for entry in entries) > 1:
        raise BoundsError("an index can have only one ellipsis")
    if used > x.ndim:
        raise BoundsError(f"an index for {used} axes is too long for the shape {x.shape}")
    advanced = any(map(_is_array, entries))
    basic: list[Size | slice | None] = []
    picks, places = {}, []
    for place, entry in enumerate(entries if any(e is ... for e in entries) else [*entries, ...]):
        if entry is ...:
            basic += [WHOLE] * (x.ndim - used)
        elif advanced and entry is not None and not isinstance(entry, slice):
            # Beside an array, an integer is one of rank 0. A lone bool picks from a new axis.
            pick = array(entry, x)  # type: ignore[arg-type]
            lone = pick.dtype == dtypes.BOOL and not pick.ndim
            picks[len(basic)] = ops.reshape(pick, (1,)) if lone else pick
            basic += [None] if lone else [WHOLE] * _axes_used(pick)
            places.append(place)
        else:
            basic.append(entry)  # type: ignore[arg-type]
    return Index(tuple(basic), picks, not places or places[-1] - places[0] < len(places))


def _entry(item: object, x: Array) -> object:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        parts = (item.start, item.stop, item.step)
        return slice(*(None if part is None else _integer(part) for part in parts))
    if not is_traced(item):
        data = np.asarray(item)
        item = data.astype("int64") if isinstance(item, list) and not data.size else data
    if not isinstance(item, Value | np.ndarray):
        item = array(item, x)  # type: ignore[arg-type]
    if item.dtype != dtypes.BOOL and np.dtype(item.dtype).kind not in "iu":
        raise DTypeError(
            f"an index must hold integers or bools, but holds {item.dtype}; "
            'use // to divide, or .astype("int64")'
        )
    is_scalar = isinstance(item, Value) or (not item.ndim and not is_graph_value(item))
    return _integer(item) if is_scalar and item.dtype != dtypes.BOOL else array(item, x)


def _integer(item: object) -> Size:
    if type(item) is int and abs(item) < dtypes.SIZE_LIMIT:
        return item
    if is_graph_value(item):
        return item  # type: ignore[return-value]
    value = simplified(item[()] if isinstance(item, np.ndarray) else item)
    if isinstance(value, Value) and any(var.kind == "index" for var in value.raw.variables):
        raise DefinitionError(
            f"a slice or an array cannot be used together with the loop index `{value}`; "
            "inside te.compute, give an integer for each axis and sum with te.reduce_axis"
        )
    return value


def _is_array(entry: object) -> bool:
    return isinstance(entry, Tensor) or is_graph_value(entry)


def _axes_used(entry: object) -> int:
    if entry is None or entry is ...:
        return 0
    return entry.ndim if _is_array(entry) and entry.dtype == dtypes.BOOL else 1  # type: ignore[attr-defined]


class Region(NamedTuple):
    """The elements that a basic index selects from a tensor."""

    parts: tuple[Size | Window | None, ...]
    """A position or a window for each axis of the tensor, with None wherever an axis is new."""

    @staticmethod
    def of(x: Tensor, basic: Sequence[Size | slice | None]) -> "Region":
        axes = iter(range(x.ndim))
        return Region(tuple(None if e is None else _part(x, next(axes), e) for e in basic))

    @property
    def kept(self) -> list[Window | None]:
        """The parts that are axes of the result."""
        return [part for part in self.parts if part is None or isinstance(part, Window)]

    @property
    def shape(self) -> Shape:
        return tuple(1 if part is None else part.length for part in self.kept)

    @property
    def key(self) -> object:
        """Equal for two regions only if they are the same."""
        return map_leaves(lambda n: n.raw if isinstance(n, Value) else n, self.parts)

    def source(self, index: Sequence[Value]) -> tuple[Size, ...]:
        """Where an element of the region lies in the tensor."""
        given, result = iter(index), []
        for part in self.parts:
            if isinstance(part, Window):
                at = next(given) if is_exactly(part.step, 1) else next(given) * part.step
                result.append(at if is_exactly(part.start, 0) else simplified(part.start + at))
            elif part is None:
                next(given)
            else:
                result.append(part)
        return tuple(result)

    def read(self, x: Tensor) -> Tensor:
        return te.compute(self.shape, lambda *index: x(*self.source(index)), name=f"{x.name}.slice")


def _part(x: Tensor, axis: int, entry: Size | slice) -> Size | Window:
    size = x.shape[axis]
    if not isinstance(entry, slice):
        return _position(entry, size, axis)
    step = 1 if entry.step is None else entry.step
    if not isinstance(step, int):
        te.require(step != 0, "the step of a slice cannot be 0")
    elif step == 0:
        raise ArgumentError("the step of a slice cannot be 0")
    return window(size, entry.start, entry.stop, step)


def _position(at: Size, size: Size, axis: int) -> Size:
    """An index counted from the front. What is not known here is checked where it is read."""
    if isinstance(at, int):
        if isinstance(size, int) and not -size <= at < size:
            raise BoundsError(f"index {at} is out of bounds for axis {axis} with size {size}")
        return simplified(at + size) if at < 0 else at
    return at if decided((-size <= at) & (at < 0)) is False else from_either_end(at, size)


def sliced(x: Array, basic: Sequence[Size | slice | None]) -> Array:
    """`x[basic]`, from operators that a graph can hold."""
    entries = [entry for entry in basic if entry is not None]
    slices = [entry if isinstance(entry, slice) else WHOLE for entry in entries]
    if any(part is not None for s in slices for part in (s.start, s.stop, s.step)):
        begin, end = [s.start for s in slices], [s.stop for s in slices]
        x = ops.strided_slice(x, begin, end, [1 if s.step is None else s.step for s in slices])
    for axis, entry in reversed(list(enumerate(entries))):
        if not isinstance(entry, slice):
            known = isinstance(entry, int) and isinstance(x.shape[axis], int)
            x = ops.take(x, _position(entry, x.shape[axis], axis) if known else entry, axis)
    for axis, entry in enumerate(e for e in basic if e is None or isinstance(e, slice)):
        if entry is None:
            x = ops.expand_dims(x, axis)
    return x


def nonzero(mask: Array) -> tuple[Array, ...]:
    """For each axis, the positions along it of the elements that are true."""
    if is_graph_value(mask):
        found = ops.argwhere(mask)
    elif mask.buffer in (known := scope().coordinates):
        found = known[mask.buffer].tensor
    else:
        found = known.setdefault(mask.buffer, ops.argwhere(mask).buffer).tensor
    return tuple(ops.take(found, axis, 1, "fast") for axis in range(mask.ndim))


def positions(x: Array, picks: dict[int, Array]) -> dict[int, Array]:
    """The picks as an array of integers for each axis that they cover."""
    result: dict[int, Array] = {}
    for axis, pick in picks.items():
        if pick.dtype == dtypes.BOOL:
            check_mask(x, axis, pick)
        result.update(enumerate(nonzero(pick) if pick.dtype == dtypes.BOOL else [pick], axis))
    return result


def check_mask(x: Array, axis: int, mask: Array) -> None:
    covered = x.shape[axis : axis + mask.ndim]
    message = f"a mask of shape {mask.shape} does not match the axes {covered} that it indexes"
    for size, expected in zip(mask.shape, covered, strict=True):
        if isinstance(size, int) and isinstance(expected, int) and size != expected:
            raise BoundsError(message)
        if isinstance(x, Tensor):
            te.require(size == expected, message)


def picked(x: Array, index: Index) -> Array:
    """What the picks of an index take from `x`, to which its basic part has been applied."""
    by_axis = positions(x, index.picks)
    first = min(by_axis)
    if len(by_axis) == 1:
        return ops.take(x, by_axis[first], first)
    picks = [cast(pick, dtypes.INDEX) for pick in by_axis.values()]
    common = reduce(ops.add, picks)  # For its shape.
    stacked = ops.stack([ops.broadcast_to_like(pick, common) for pick in picks])
    order = [*by_axis, *(axis for axis in range(x.ndim) if axis not in by_axis)]
    result = ops.gather_nd(ops.transpose(x, order) if order != sorted(order) else x, stacked)
    if not index.adjacent or not first:
        return result
    axes = list(range(result.ndim))
    new, rest = axes[: common.ndim], axes[common.ndim :]
    return ops.transpose(result, [*rest[:first], *new, *rest[first:]])
