"""Suppression for boxes that have a score in every class."""

from tedsl import te
from tedsl.lang import Tensor, Value
from tedsl.lang.distribute import distribute
from topi.ordering import argsort, argwhere
from topi.shapes import (
    check_float,
    check_rank,
    check_shape,
    clamped,
    pick,
    scalar_from,
    size_from,
)
from topi.signature import DynamicSize, Scalar, operator
from topi.sorting import bucket_starts
from topi.vision.overlap import overlaps, survivors

_BLOCK = 64


def _above(scores: Tensor, threshold: Scalar | None) -> Tensor:
    """The indices of the scores above the threshold, a row for each.

    There are usually few, so vectors first find the blocks that hold any.
    """
    *lines, size = scores.shape
    k = te.reduce_axis((0, _BLOCK))

    def passes(b: Value, c: Value, at: Value) -> Value:
        least = None if threshold is None else scalar_from(threshold, "score_threshold")
        return te.if_then_else(
            at < size, True if least is None else scores[b, c, at] > least, False
        )

    blocks = argwhere(
        te.compute(
            (*lines, (size + _BLOCK - 1) // _BLOCK),
            lambda b, c, n: te.max(passes(b, c, n * _BLOCK + k), axis=k),
            name="nms_blocks",
        )
    )

    def index(block: Value, lane: Value) -> list[Value]:
        return [blocks[block, 0], blocks[block, 1], blocks[block, 2] * _BLOCK + lane]

    inside = te.compute((blocks.shape[0], _BLOCK), lambda *at: passes(*index(*at)), "nms_passes")
    found = argwhere(inside)
    return te.compute(
        (found.shape[0], 3), lambda i, n: pick(n, index(found[i, 0], found[i, 1])), "nms_candidates"
    )


@operator
def all_class_non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: DynamicSize = -1,
    iou_threshold: Scalar = 0.5,
    score_threshold: Scalar | None = None,
    center_point_box: bool = False,
) -> Tensor:
    """ONNX's NonMaxSuppression: an int64 row of batch, class and box for each box that stays.

    `boxes` (B, N, 4) holds two opposite corners or, with `center_point_box`, the centre and the
    sides. `scores` is (B, classes, N). In each class, the boxes whose score is above
    `score_threshold` are taken by falling score, stably. One is dropped if its intersection over
    union with an earlier survivor is above `iou_threshold`. A negative maximum sets no limit.

    >>> import numpy as np, tedsl, topi
    >>> boxes, scores = np.array([[[0.0, 0, 2, 2], [0, 0, 2, 3]]]), np.array([[[0.8, 0.9]]])
    >>> tedsl.jit(topi.vision.all_class_non_max_suppression)(boxes, scores).tolist()
    [[0, 0, 1]]
    """
    check_rank(scores, 3, "scores")
    batch, classes, size = scores.shape
    check_shape(boxes, (batch, size, 4), "boxes")
    check_float(boxes, "boxes")
    rows = _above(scores, score_threshold)
    count = rows.shape[0]

    def line(row: Value) -> Value:
        return clamped(rows[row, 0] * classes + rows[row, 1], batch * classes)

    own_scores = te.compute(
        (count,), lambda i: scores[[rows[i, n] for n in range(3)]], "nms_scores"
    )
    by_score = argsort(own_scores, descending=True)
    starts = bucket_starts((count,), line, batch * classes, "nms_lines")
    order, _ = distribute((count,), [by_score], lambda i: line(by_score[i]), starts, "nms_lines")

    def corner(_: Value, i: Value, n: Value) -> Value:
        box = rows[order[i], 0], rows[order[i], 2]
        if not center_point_box:
            return boxes[(*box, n)]
        centre, half = boxes[(*box, n % 2)], boxes[(*box, n % 2 + 2)] / 2
        return te.if_then_else(n < 2, centre - half, centre + half)

    overlap = overlaps(te.compute((1, count, 4), corner, name="nms_corners"), 0)
    limit = scalar_from(iou_threshold, "iou_threshold")
    firsts = te.compute((count,), lambda i: starts[line(order[i])], name="nms_first")
    every = te.compute((1, count), lambda *_: True, name="nms_present")
    kept = argwhere(
        survivors(
            every,
            every,
            lambda b, j, i: overlap(b, i, j) > limit,
            size_from(max_output_boxes_per_class, "max_output_boxes_per_class"),
            first=lambda i: te.maximum(te.minimum(firsts[i], i), 0),
        )
    )
    return te.compute((kept.shape[0], 3), lambda r, n: rows[order[kept[r, 1]], n], name="nms")
