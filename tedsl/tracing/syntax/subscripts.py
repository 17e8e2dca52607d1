"""`x[key]` and `x[key] = value`.

An assignment makes a new tensor. Where it replaces much of the old one, that is a formula that
chooses between the two, and fuses with its neighbours. Where it replaces little, or where data say
what it replaces, it is a scatter.
"""

import math
from collections.abc import Callable, Sequence

import topi
from tedsl import te
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, broadcast_index, broadcast_shapes, decided, simplified
from tedsl.tracing.syntax import views
from tedsl.tracing.syntax.indexing import (
    WHOLE,
    Index,
    Region,
    check_mask,
    parsed,
    picked,
    positions,
    sliced,
)
from tedsl.tracing.syntax.operands import Array, ArrayLike, Shape, Size, is_graph_value
from tedsl.tracing.syntax.selections import note_selection, spread
from tedsl.tracing.syntax.views import View
from topi.indexing import from_either_end
from topi.shapes import check_broadcasts, is_exactly, is_read
from topi.slicing import Window

Combine = str | Callable[[Value, Value], Value] | None


class Slice(View):
    """`base[basic]`."""

    def __init__(self, base: Tensor, region: Region) -> None:
        self.region = region
        dense = views.is_contiguous(base) and _is_contiguous(region, base.shape)
        super().__init__(base, region.read, lambda old, new: _patched(old, region, new), dense)

    def __call__(self, *indices: Size) -> Value:
        # `x[0][i]` in a formula is `x[0, i]`, with no stage between them to schedule.
        if len(indices) == self.ndim and self._is_row:
            return self.base(*self.region.source(indices))  # type: ignore[arg-type]
        return super().__call__(*indices)

    @property
    def _is_row(self) -> bool:
        if len(self.region.parts) != self.base.ndim:
            return False
        parts = zip(self.region.parts, self.base.shape, strict=True)
        return all(_is_whole(part, size) for part, size in parts if isinstance(part, Window))


def _is_whole(part: Size | Window, size: Size) -> bool:
    if not isinstance(part, Window):
        return False
    return is_exactly(part.step, 1) and bool(decided((part.start == 0) & (part.length == size)))


def _is_contiguous(region: Region, shape: Shape) -> bool:
    """Whether the region is one run of elements: positions, a plain window, and whole axes."""
    parts = list(zip((part for part in region.parts if part is not None), shape, strict=True))
    while parts and _is_whole(*parts[-1]):
        parts.pop()
    if parts and isinstance(last := parts[-1][0], Window) and is_exactly(last.step, 1):
        parts.pop()
    return not any(isinstance(part, Window) for part, _ in parts)


def getitem(x: Array, key: object) -> Array | Value:
    """`x[key]`: a view for a basic index, a scalar for one of integers alone, and else a copy."""
    index = parsed(x, key)
    if is_graph_value(x):
        part = sliced(x, index.basic)
        return picked(part, index) if index.picks else part
    region = Region.of(x, index.basic)
    if not index.picks:
        entries = key if isinstance(key, tuple) else (key,)
        scalar = not region.kept and not any(entry is ... for entry in entries)
        return x(*region.source(())) if scalar else Slice(x, region)
    part = x if _selects_all(index) else region.read(x)
    result = picked(part, index)
    mask = index.picks.get(0)
    if mask is not None and mask.dtype == dtypes.BOOL and len(index.picks) == 1:
        note_selection(result, part, mask)
    return result


def _selects_all(index: Index) -> bool:
    return all(entry is WHOLE for entry in index.basic)


def _lone_mask(x: Tensor, index: Index) -> Tensor | None:
    """The mask, if the picks are one mask that covers every axis."""
    mask = index.picks.get(0)
    covers = mask is not None and mask.dtype == dtypes.BOOL and mask.ndim == x.ndim
    return mask if covers else None


def setitem(x: Array, key: object, value: ArrayLike, combine: Combine = None) -> None:
    """`x[key] = value`; or with `combine`, as for `te.scatter`, what a ufunc's `at` does."""
    views.check_writable(x)
    index = parsed(x, key)
    region = Region.of(x, index.basic)
    if not index.picks and _is_view_of(value, x, region) and not combine:
        return  # The last step of `x[key] += y`, which has already written through the view.
    new, old = views.stored(value, x.dtype), views.snapshot(x)
    if not index.picks:
        views.rebind(x, _patched(old, region, new, combine))
    elif _selects_all(index):
        views.rebind(x, _put(old, index, new, combine))
    else:
        views.rebind(x, _patched(old, region, _put(region.read(old), index, new, combine)))


def _is_view_of(value: object, x: Tensor, region: Region) -> bool:
    return isinstance(value, Slice) and value.base is x and value.region.key == region.key


def _reader(new: Tensor | Value, shape: Shape) -> Callable[[Sequence[Size]], Value]:
    """From an index into `shape` to the element of `new` that is assigned there."""
    if isinstance(new, Value):
        return lambda _: new
    extra = max(new.ndim - len(shape), 0)
    check_broadcasts(new.shape, (*[1] * extra, *shape), "assignment")
    return lambda index: new(*[0] * extra, *broadcast_index(new.shape[extra:], shape, index))


def _patched(old: Tensor, region: Region, new: Tensor | Value, combine: Combine = None) -> Tensor:
    """`old` with `new` in a region."""
    element = _reader(new, region.shape)
    if combine or _is_sparse(region, old.shape):
        return te.scatter(
            old, region.shape, lambda *i: (region.source(i), element(i)), combine, "assign"
        )

    def choose(*index: Value) -> Value:
        given, sizes, inside, within = iter(index), iter(old.shape), [], []
        for part in region.parts:
            if part is None:
                within.append(0)
                continue
            at, size = next(given), next(sizes)
            start, length, step = part if isinstance(part, Window) else Window(part, 1)
            low = start if step == 1 else start - length + 1
            inside += [] if decided(low <= 0) else [at >= low]
            inside += [] if decided(low + length >= size) else [at < low + length]
            within += [simplified((at - start) * step)] if isinstance(part, Window) else []
        return te.if_then_else(te.all(*inside), element(within), old(*index))

    return te.compute(old.shape, choose, name="assign")


def _is_sparse(region: Region, shape: Shape) -> bool:
    """Whether a region leaves out most of the tensor, or has gaps, or is placed by data."""
    share = 1.0
    for part, size in zip((p for p in region.parts if p is not None), shape, strict=True):
        start, length, step = part if isinstance(part, Window) else Window(part, 1)
        if is_read(start) or not isinstance(step, int) or abs(step) > 1:
            return True
        if isinstance(length, int):
            share *= length / (max(size, 1) if isinstance(size, int) else math.inf)
    return share < 0.5


def _put(old: Tensor, index: Index, new: Tensor | Value, combine: Combine) -> Tensor:
    """`old` with `new` where the picks of an index say."""
    (first, mask), *others = index.picks.items()
    if mask.dtype == dtypes.BOOL and not others and not combine:
        check_mask(old, first, mask)
        after = old.ndim - first - mask.ndim
        # A value that is the same for all that the mask picks needs no positions.
        if isinstance(new, Value) or new.ndim <= after:
            element = _reader(new, old.shape[old.ndim - after :])
            return te.compute(
                old.shape,
                lambda *i: te.if_then_else(
                    mask(*i[first : first + mask.ndim]), element(i[old.ndim - after :]), old(*i)
                ),
                name="assign",
            )
        if _lone_mask(old, index) is not None and (whole := spread(new, mask)) is not None:
            return topi.where(mask, whole, old)
    return _scattered(old, positions(old, index.picks), index.adjacent, new, combine)


def _scattered(
    old: Tensor, picks: dict[int, Tensor], adjacent: bool, new: Tensor | Value, combine: Combine
) -> Tensor:
    shape = broadcast_shapes(*(pick.shape for pick in picks.values()), name="index")
    others = [axis for axis in range(old.ndim) if axis not in picks]
    start = min(picks) if adjacent else 0
    sizes = [old.shape[axis] for axis in others]
    domain = (*sizes[:start], *shape, *sizes[start:])
    element = _reader(new, domain)

    def write(*point: Value) -> tuple[list[Value], Value]:
        own = point[start : start + len(shape)]
        at = dict(zip(others, point[:start] + point[start + len(shape) :], strict=True))
        for axis, pick in picks.items():
            position = pick(*broadcast_index(pick.shape, shape, own))
            at[axis] = from_either_end(position, old.shape[axis])
        return [at[axis] for axis in range(old.ndim)], element(point)

    return te.scatter(old, domain, write, combine, "assign")
