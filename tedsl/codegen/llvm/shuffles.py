"""Rearranging whole vectors: joining them, and taking a column out of a tile."""

from collections.abc import Sequence

from tedsl.llvm.builder import Builder
from tedsl.llvm.values import Value


def from_several(b: Builder, vectors: Sequence[Value], picks: Sequence[int]) -> Value:
    """Lanes picked from two or more vectors laid end to end."""
    parts = list(vectors)
    while len(parts) > 2:
        pairs = (parts[n : n + 2] for n in range(0, len(parts), 2))
        parts = [_joined(b, pair[0], pair[1]) if len(pair) == 2 else pair[0] for pair in pairs]
    return _joined(b, parts[0], parts[1], picks)


def _joined(b: Builder, first: Value, second: Value, picks: Sequence[int] = ()) -> Value:
    count, total = first.type.lanes, first.type.lanes + second.type.lanes
    width = max(count, total - count)

    def padded(value: Value) -> Value:
        lanes = value.type.lanes
        return (
            value
            if lanes == width
            else b.shuffle(value, [*range(lanes), *[None] * (width - lanes)])
        )

    places = [pick if pick < count else pick - count + width for pick in picks or range(total)]
    return b.shuffle(padded(first), places, padded(second))


def column_of(b: Builder, rows: list[Value], column: int) -> Value:
    """Halve a square tile's rows again and again, keeping the even or the odd elements of a pair.

    Each shuffle is one instruction, since it either stays within 128-bit groups or moves whole
    groups. The columns of a tile share most shuffles, which LLVM finds.
    """
    lanes, group = len(rows), 128 // rows[0].type.bits
    while len(rows) > 1:
        unit, span = (1, group) if len(rows) * group > lanes else (group, lanes)
        picks = [
            side + start + place + n
            for start in range(0, lanes, span)
            for side in (0, lanes)
            for place in range(column % 2 * unit, span, 2 * unit)
            for n in range(unit)
        ]
        rows = [b.shuffle(rows[n], picks, rows[n + 1]) for n in range(0, len(rows), 2)]
        column //= 2
    return rows[0]
