"""Choosing among detected boxes: by score, and by overlap with better ones."""

import math

from tedsl import te
from tedsl.errors import ArgumentError
from tedsl.lang import Axis, Tensor, Value, as_value
from topi.ordering import argsort, true_positions
from topi.shapes import (
    check_float,
    check_integer,
    check_rank,
    check_shape,
    clamped,
    scalar_from,
    size_from,
)
from topi.signature import DynamicSize, Scalar, operator
from topi.vision.overlap import overlaps, survivors


def _check_columns(data: Tensor, role: str, first: int, count: int = 1) -> None:
    if first < 0:
        raise ArgumentError(f"{role} cannot be negative, but got {first}")
    message = f"{role}={first} needs rows of {first + count} columns, but data is {data.shape}"
    te.require(first + count <= data.shape[2], message)


def _check_boxes(data: Tensor, score_index: int, id_index: int) -> None:
    check_rank(data, 3, "data")
    _check_columns(data, "score_index", score_index)
    if id_index >= 0:
        _check_columns(data, "id_index", id_index)


def _gathered(source: Tensor, positions: Tensor, name: str) -> Tensor:
    """The rows of `source` at `positions`, and -1 where the position is -1."""

    def element(b: Axis, i: Axis, *column: Axis) -> Value:
        at = positions[b, i]
        return te.if_then_else(at >= 0, source[(b, clamped(at, source.shape[1]), *column)], -1)

    return te.compute(source.shape, element, name=name)


@operator
def get_valid_counts(
    data: Tensor, score_threshold: Scalar, id_index: int = 0, score_index: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """Keep the boxes whose score is above the threshold and whose class is not negative.

    `data` has shape (B, N, K), one box in each row; `id_index < 0` means that there is no class
    column. Gives the number of valid boxes (B,), those boxes moved up in order (B, N, K), and
    their original row numbers (B, N). The remaining rows are -1, and the integers are int32.

    >>> import numpy as np, tedsl, topi
    >>> boxes = np.array([[[0, 0.1], [0, 0.9], [-1, 0.8]]])
    >>> [x.tolist() for x in tedsl.jit(topi.vision.get_valid_counts)(boxes, 0.5)]
    [[1], [[[0.0, 0.9], [-1.0, -1.0], [-1.0, -1.0]]], [[1, -1, -1]]]
    """
    _check_boxes(data, score_index, id_index)
    threshold = scalar_from(score_threshold, "score_threshold")

    def is_valid(b: Axis, i: Axis) -> Value:
        classified = data[b, i, id_index] >= 0 if id_index >= 0 else True
        return (data[b, i, score_index] > threshold) & classified

    counts, positions = true_positions(te.compute(data.shape[:2], is_valid, name="valid"), "valid")
    return counts.astype("int32"), _gathered(data, positions, "valid"), positions.astype("int32")


@operator
def non_max_suppression(
    data: Tensor,
    valid_count: Tensor,
    indices: Tensor,
    max_output_size: DynamicSize = -1,
    iou_threshold: Scalar = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Drop each box that overlaps a better one. It takes fields 1, 0 and 2 of `get_valid_counts`.

    Rows default to `[class, score, x1, y1, x2, y2]`. The first `valid_count` are sorted by falling
    score, stably, and cut to `top_k` if that is positive. In that order, a row is dropped if its
    intersection over union with an earlier survivor is at least `iou_threshold`, provided that
    their classes match, `force_suppress` is set or `id_index < 0`. Everything after
    `max_output_size` survivors is dropped, unless that is negative. A row whose score is not
    positive is neither compared nor counted, and one of negative class suppresses none. An
    `iou_threshold` that is not positive lets all valid rows through, in their order.

    Gives the survivors' entries of `indices`, padded with -1 (B, N), and their number (B, 1), as
    int32. With `return_indices=False` it gives the sorted rows instead, the dropped ones all -1,
    and `invalid_to_bottom` moves those to the end.

    >>> import numpy as np, tedsl, topi
    >>> def detect(boxes):
    ...     count, valid, rows = topi.vision.get_valid_counts(boxes, 0.5)
    ...     return topi.vision.non_max_suppression(valid, count, rows)
    >>> boxes = np.array([[[0, 0.8, 0, 0, 2, 2], [0, 0.9, 0, 0, 2, 3], [1, 0.7, 0, 0, 2, 2]]])
    >>> [x.tolist() for x in tedsl.jit(detect)(boxes)]
    [[[1, 2, -1]], [[2]]]
    """
    _check_boxes(data, score_index, id_index)
    check_float(data)
    _check_columns(data, "coord_start", coord_start, 4)
    shape = data.shape[:2]
    for role, tensor, rank in ("valid_count", valid_count, 1), ("indices", indices, 2):
        check_integer(tensor, role)
        check_shape(tensor, shape[:rank], role)
    threshold = scalar_from(iou_threshold, "iou_threshold")
    active = as_value(threshold > 0)
    most = te.if_then_else(active, size_from(max_output_size, "max_output_size"), -1)

    def key(b: Axis, i: Axis) -> Value:
        score = data[b, i, score_index]
        return te.if_then_else(active & (i < valid_count[b]) & ~te.isnan(score), score, -math.inf)

    def is_present(b: Axis, i: Axis) -> Value:
        return (i < valid_count[b]) & (~active | (i < top_k) if top_k > 0 else True)

    def suppresses(b: Value, j: Value, i: Value) -> Value:
        close = overlap(b, i, j) >= threshold
        if id_index < 0:
            return close
        first, second = boxes[b, j, id_index], boxes[b, i, id_index]
        return close & (first >= 0) & (True if force_suppress else first == second)

    order = argsort(te.compute(shape, key, name="nms_key"), axis=1, descending=True)
    boxes = _gathered(data, order, "nms_sorted")
    overlap = overlaps(boxes, coord_start)
    present = te.compute(shape, is_present, name="nms_present")
    contends = te.compute(
        shape, lambda b, i: active & present[b, i] & (boxes[b, i, score_index] > 0), "nms_contends"
    )
    kept = survivors(present, contends, suppresses, most)

    if not (return_indices or invalid_to_bottom):
        return te.compute(
            data.shape, lambda b, i, k: te.if_then_else(kept[b, i], boxes[b, i, k], -1), name="nms"
        )
    counts, positions = true_positions(kept, "nms_packed")
    if not return_indices:
        return _gathered(boxes, positions, "nms")
    names = _gathered(indices.astype("int32"), order, "nms_indices")
    number = te.compute((shape[0], 1), lambda b, _: counts[b].astype("int32"), name="nms_count")
    return _gathered(names, positions, "nms"), number
