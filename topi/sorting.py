"""How lines are sorted: as integer keys, by counting. Every method here is stable.

A short line counts for each key the keys below it, which vectors do without a branch. A long one
is sorted by one digit after another. Either is a few plain loops, whatever the length.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tedsl import te
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, as_value, decided, simplified
from tedsl.lang.distribute import distribute
from topi.shapes import clamped, fixed, is_exactly, named, product
from topi.signature import Size

Reader: TypeAlias = Callable[..., Value]

_SHORT_LINE = 96  # For each byte of a key. Up to here, comparing all pairs beats a pass for it.
_DIGIT, _WIDE_DIGIT = 8, 11  # The counts of a wide digit still lie in the first cache.
_LONG_LINE = 4096  # From here, a pass saved outweighs those counts.
_GROUPS = 4  # For each element wanted. With more groups, fewer of the best share one.


def _bits(dtype: str) -> int:
    return 8 * dtypes.itemsize(dtype)


def key_of(x: Value, descending: bool, signed_zeros: bool = False) -> Value:
    """A signed integer of the same width that sorts as `x` does, with NaN as the largest.

    Only with `signed_zeros` does -0.0 come before 0.0, so that `value_of` can give it back.
    """
    signed = f"int{_bits(x.dtype)}"
    lowest, highest = dtypes.limits(signed)
    key = x.astype(signed) if x.dtype == "bool" else te.reinterpret(x, signed)
    if dtypes.is_float(x.dtype):
        sign = key >> (_bits(signed) - 1)  # A branch on it could not be predicted.
        key = (key & highest) ^ sign
        key = te.if_then_else(te.isnan(x), highest, key if signed_zeros else key - sign)
    elif x.dtype in dtypes.UNSIGNED:
        key = key ^ lowest
    return ~key if descending else key


def value_of(key: Value, dtype: str, descending: bool) -> Value:
    """The inverse of `key_of` with `signed_zeros`."""
    lowest, highest = dtypes.limits(key.dtype)
    key = ~key if descending else key
    if dtypes.is_float(dtype):
        return te.reinterpret(key ^ ((key >> (_bits(dtype) - 1)) & highest), dtype)
    return (key ^ lowest if dtype in dtypes.UNSIGNED else key).astype(dtype)


def position_dtype(size: Size) -> str:
    """The narrowest usual dtype that counts to `size`. Narrow ones fill more vector lanes."""
    return "int32" if isinstance(size, int) and size < 2**31 else "int64"


def bucket_starts(shape: Sequence[Size], bucket: Reader, buckets: Size, name: str) -> Tensor:
    """For each line of `shape` and each bucket, how many elements lie in earlier buckets."""
    *lines, size = shape
    dtype = position_dtype(size)
    zeros = te.compute((*lines, buckets), lambda *_: te.const(0, dtype), name=f"{name}.zeros")
    counts = te.scatter(
        zeros, shape, lambda *i: ((*i[:-1], bucket(*i)), 1), "add", f"{name}.counts"
    )

    def start(starts: Tensor, *index: Value) -> Value:
        before = (*index[:-1], index[-1] - 1)
        return te.if_then_else(index[-1] > 0, starts[before] + counts[before], 0)

    return te.recurrence(counts.shape, dtype, start, name=f"{name}.starts")


def _by_rank(keys: Tensor, size: Size, item: Reader, name: str) -> Tensor:
    shape, k = (*keys.shape[:-1], size), te.reduce_axis((0, size))
    # A count as wide as the keys keeps to their lanes.
    dtype = dtypes.promote(keys.dtype, "int16")
    ranks = te.compute(
        shape,
        lambda *i: te.sum((keys[(*i[:-1], k)] < keys[i]).astype(dtype), axis=k),
        name=f"{name}.ranks",
    )
    starts = te.compute(shape, lambda *i: i[-1].astype("int32"), name=f"{name}.starts")
    return distribute(shape, [item], lambda *i: ranks[i], starts, name)[0]


def _digit(key: Reader, whole: int, shift: int, bits: int) -> Reader:
    sign = 2 ** (bits - 1) if shift + bits == whole else 0
    return lambda *index: ((key(*index) >> shift).astype("int64") + sign) & (2**bits - 1)


def _by_digits(keys: Tensor, size: Size, buckets: Size, item: Reader | None, name: str) -> Tensor:
    """The lowest digit goes first. `buckets` may be 0 if `size` is."""
    shape, bits, step = (*keys.shape[:-1], size), _bits(keys.dtype), _digit_bits(keys)
    moving: list[Reader] = [keys] if item is None else [keys, item]
    for shift in range(0, bits, step):
        stage, width = f"{name}.digit{shift // step}", min(step, bits - shift)
        digit = _digit(moving[0], bits, shift, width)
        starts = bucket_starts(shape, digit, buckets, stage)
        needed = moving if shift + step < bits else moving[-1:]
        *moved, _ = distribute(shape, needed, digit, starts, stage)
        moving = [*moved]
    return moved[-1]


def _is_lone_line(keys: Tensor) -> bool:
    """Then the buckets cost little time and memory, however short it turns out to be."""
    return is_exactly(product(keys.shape[:-1]), 1)


def _digit_bits(keys: Tensor) -> int:
    is_long = decided(keys.shape[-1] >= _LONG_LINE)
    is_long = _is_lone_line(keys) if is_long is None else is_long
    return _WIDE_DIGIT if is_long and _bits(keys.dtype) > 16 else _DIGIT


def _size_if(condition: Value, size: Size, name: str) -> Size:
    """`size` or 0, in a stage of its own, so that no proof has to look into it."""
    chosen = te.if_then_else(condition, as_value(size).astype("int64"), 0)
    return fixed(te.compute((), lambda: chosen, name)[()])


def sorted_lines(keys: Tensor, name: str, item: Reader | None = None) -> Reader:
    """What reads the keys in order along their last axis, or else `item(*index)` of each."""
    size, limit = keys.shape[-1], _SHORT_LINE * dtypes.itemsize(keys.dtype)
    buckets, carried = 2 ** _digit_bits(keys), keys if item is None else item
    if decided(size <= limit):
        return _by_rank(keys, size, carried, name)
    if decided(size > limit) or _is_lone_line(keys):
        return _by_digits(keys, size, buckets, item, name)
    # Both methods are compiled, and the one that does not suit gets empty lines.
    few = _size_if(size <= limit, size, f"{name}.short")
    many = _size_if(size > limit, size, f"{name}.long")
    short = _by_rank(keys, few, carried, name)
    long = _by_digits(keys, many, _size_if(size > limit, buckets, f"{name}.buckets"), item, name)
    return lambda *index: te.if_then_else(index[-1] < few, short[index], long[index])


def sorted_positions(keys: Tensor, name: str) -> Reader:
    """What reads the positions that would sort the keys along their last axis."""
    return sorted_lines(keys, name, lambda *i: i[-1].astype(position_dtype(keys.shape[-1])))


def first_positions(keys: Tensor, count: Size, name: str) -> Reader:
    """`sorted_positions`, for only the first `count` places of each line.

    Each group of keys has a least one, and `count` keys at least reach the bar that is the
    `count`th of those. Hardly more do, and only they are sorted.
    """
    *lines, size = keys.shape
    # An odd number of groups seldom falls in step with a period of the data.
    groups = simplified(_GROUPS * count + 33)
    if decided(size <= 2 * groups):
        return sorted_positions(keys, name)
    if not isinstance(groups, int):
        groups = named(te.minimum(groups, size), f"{name}.groups")
    last, dtype = te.max_value(keys.dtype), position_dtype(size)

    def least(*index: Value) -> Value:
        # Keys past the last whole turn join no group, which can only raise the bar.
        turn = te.reduce_axis((0, size // te.maximum(groups, 1)))
        return te.min(keys[(*index[:-1], clamped(turn * groups + index[-1], size))], axis=turn)

    best = sorted_lines(te.compute((*lines, groups), least, name=f"{name}.best"), f"{name}.best")
    bar = te.compute(lines, lambda *i: best(*i, clamped(count - 1, groups)), name=f"{name}.bar")
    k = te.reduce_axis((0, size))
    below = te.compute(
        lines, lambda *i: te.sum((keys[(*i, k)] < bar[i]).astype(dtype), axis=k), f"{name}.below"
    )
    # Those at the bar come after those below it, so that a flood of them can be cut off.
    chosen, _ = distribute(
        keys.shape,
        [lambda *i: i[-1].astype(dtype)],
        lambda *i: (keys[i] == bar[i[:-1]]).astype("int64"),
        te.compute((*lines, 2), lambda *i: below[i[:-1]] * i[-1].astype(dtype), f"{name}.starts"),
        f"{name}.chosen",
        when=lambda *i: keys[i] <= bar[i[:-1]],
    )
    every = [te.reduce_axis((0, n)) for n in lines]
    most = te.compute((), lambda: te.max(below[every], axis=every), f"{name}.most")
    length = named(te.minimum(te.maximum(most[()].astype("int64"), count), size), f"{name}.length")

    def candidate(*index: Value) -> Value:
        at = chosen[index]
        return te.if_then_else(at < 0, last, keys[(*index[:-1], clamped(at, size))])

    candidates = te.compute((*lines, length), candidate, name=f"{name}.candidates")
    return sorted_lines(candidates, name, chosen)
