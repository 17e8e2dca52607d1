"""Greedy suppression: which boxes overlap, and which of them then stay."""

from collections.abc import Callable

from tedsl import te
from tedsl.lang import Axis, Tensor, Value
from topi.shapes import accumulator
from topi.signature import Size


def overlaps(boxes: Tensor, start: int) -> Callable[[Value, Value, Value], Value]:
    """The intersection over union of boxes i and j of a batch entry, as a function (b, i, j)."""

    def side(extreme: Callable[..., Value], column: int) -> Tensor:
        def element(b: Axis, i: Axis) -> Value:
            corners = boxes[b, i, column], boxes[b, i, column + 2]
            return extreme(*corners).astype(accumulator(boxes.dtype))

        return te.compute(boxes.shape[:2], element, name="nms_side")

    spans = [(side(te.minimum, column), side(te.maximum, column)) for column in (start, start + 1)]

    def area(b: Value, i: Value, j: Value) -> Value:
        width, height = (
            te.maximum(te.minimum(high[b, i], high[b, j]) - te.maximum(low[b, i], low[b, j]), 0)
            for low, high in spans
        )
        return width * height

    areas = te.compute(boxes.shape[:2], lambda b, i: area(b, i, i), name="nms_area")

    def overlap(b: Value, i: Value, j: Value) -> Value:
        union = areas[b, i] + areas[b, j] - area(b, i, j)
        return te.if_then_else(union > 0, area(b, i, j) / union, 0)

    return overlap


def survivors(
    present: Tensor,
    contends: Tensor,
    suppresses: Callable[[Value, Value, Value], Value],
    most: Size,
    first: Callable[[Value], Size] | None = None,
) -> Tensor:
    """Which of the sorted rows that are `present` stay. Only one that `contends` is compared.

    With `first`, the rows are several lists end to end, and that of row i starts at `first(i)`.
    """
    batch, rows = present.shape

    def has_room(before: Tensor, b: Value, i: Value) -> Value:
        count = before[b, i] - before[b, first(i)] if first else before[b, i]
        return (count < most) | (most < 0)

    # Element [b, i] counts the contenders that survive among the first i rows. A row survives
    # where the count steps up, and once there is no room left, no more boxes are compared.
    def count(before: Tensor, b: Axis, after: Axis) -> Value:
        i = after - 1
        j = te.reduce_axis((first(i) if first else 0, i), name="j")
        beaten = te.max(suppresses(b, j, i), axis=j, where=before[b, j + 1] > before[b, j])
        survives = te.if_then_else(contends[b, i] & has_room(before, b, i), ~beaten, False)
        return te.if_then_else(after > 0, before[b, i] + survives.astype("int32"), 0)

    before = te.recurrence((batch, rows + 1), "int32", count, name="nms_survivors")

    def stays(b: Axis, i: Axis) -> Value:
        bystander = present[b, i] & has_room(before, b, i)
        return te.if_then_else(contends[b, i], before[b, i + 1] > before[b, i], bystander)

    return te.compute(present.shape, stays, name="nms_kept")
