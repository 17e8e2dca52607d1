"""What detection networks need: suppression, regions of interest and sampling on a grid."""

import itertools
import math
from typing import Any

import topi
from tedsl import te
from tedsl.frontend.onnx.operators.resizing import clamped, cubic
from tedsl.lang import Tensor, Value, as_value
from topi.shapes import accumulator, check_rank


def _overlap(a: list[Value], b: list[Value]) -> Value:
    """The intersection over the union of two boxes, each as both starts and then both ends."""
    sides = [te.minimum(a[n + 2], b[n + 2]) - te.maximum(a[n], b[n]) for n in (0, 1)]
    shared = te.maximum(sides[0], 0) * te.maximum(sides[1], 0)
    union = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - shared
    return te.if_then_else(shared > 0, shared / union, 0)


def suppress(
    boxes: Tensor, scores: Tensor, most: Any, overlap: Any, least_score: Any, centred: bool
) -> Tensor:
    """ONNX's NonMaxSuppression: a row of batch, class and box for each box that is kept."""
    check_rank(boxes, 3, "boxes")
    check_rank(scores, 3, "scores")
    batch, _, count = scores.shape
    te.require(
        (boxes.shape[0] == batch) & (boxes.shape[1] == count) & (boxes.shape[2] == 4),
        f"boxes of shape {boxes.shape} do not suit scores of shape {scores.shape}",
    )
    order = topi.argsort(scores, descending=True)

    def corner(b: Value, c: Value, i: Value, n: Value) -> Value:
        one, two = (boxes[b, clamped(order[b, c, i], count), n % 2 + half] for half in (0, 2))
        one, two = (one - two / 2, one + two / 2) if centred else (one, two)
        return te.if_then_else(n < 2, te.minimum(one, two), te.maximum(one, two))

    corners = te.compute((*scores.shape, 4), corner, "corners")

    def running(kept: Tensor, b: Value, c: Value, i: Value) -> Value:
        """How many of the boxes up to i are kept."""

        def before(at: Value) -> Value:
            return te.if_then_else(at > 0, kept[b, c, at - 1], 0)

        wanted = before(i) < as_value(most)
        if least_score is not None:
            wanted &= scores[b, c, clamped(order[b, c, i], count)] > as_value(least_score)
        k = te.reduce_axis((0, i))
        close = _overlap(*([corners[b, c, at, n] for n in range(4)] for at in (i, k)))
        hit = te.if_then_else(kept[b, c, k] > before(k), close > as_value(overlap), False)
        return before(i) + te.if_then_else(wanted, ~te.max(hit, axis=k), False).astype("int64")

    totals = te.recurrence(scores.shape, "int64", running, "kept")
    rows = topi.argwhere(
        te.compute(
            scores.shape,
            lambda b, c, i: totals[b, c, i] > te.if_then_else(i > 0, totals[b, c, i - 1], 0),
        )
    )
    return te.compute(
        rows.shape,
        lambda r, n: te.if_then_else(n < 2, rows[r, n], order[rows[r, 0], rows[r, 1], rows[r, 2]]),
        "suppress",
    )


def roi_align(
    data: Tensor,
    rois: Tensor,
    images: Tensor,
    size: tuple[int, int],
    scale: float,
    samples: int,
    half_pixel: bool,
) -> Tensor:
    """The mean of bilinear samples in each cell of a grid over each box `(x1, y1, x2, y2)`."""
    check_rank(data, 4, "X")
    wide = accumulator(data.dtype)

    def element(r: Value, c: Value, *place: Value) -> Value:
        loops, taps, divisor = [], [], te.const(1, wide)
        for at, cells, length, n in zip(place, size, data.shape[2:], (1, 0), strict=True):
            start, end = (rois[r, m].astype(wide) * scale - 0.5 * half_pixel for m in (n, n + 2))
            step = (end - start if half_pixel else te.maximum(end - start, 1)) / cells
            count = samples or te.maximum(te.ceil(step).astype("int64"), 0)
            loops.append(te.reduce_axis((0, count)))
            parts = as_value(count).astype(wide)
            where = start + at * step + (loops[-1].astype(wide) + 0.5) * step / parts
            counts = ((where >= -1) & (where <= length)).astype(wide)
            where = clamped(where, length)
            low, rest = te.floor(where).astype("int64"), where - te.floor(where)
            taps.append(
                [(clamped(low + m, length), counts * w) for m, w in enumerate((1 - rest, rest))]
            )
            divisor *= te.maximum(parts, 1)
        terms = (data[images[r], c, y, x] * (u * v) for (y, u), (x, v) in itertools.product(*taps))
        return (te.sum(sum(terms), axis=loops) / divisor).astype(data.dtype)

    return te.compute((rois.shape[0], data.shape[1], *size), element, "roi_align")


def _reflected(at: Value, low: Any, span: Any) -> Value:
    phase = abs(at - low) % (2 * span)
    return te.if_then_else(span > 0, low + te.minimum(phase, 2 * span - phase), low)


def grid_sample(data: Tensor, grid: Tensor, mode: str, padding: str, aligned: bool) -> Tensor:
    """Sample the data where the grid says, from -1 to 1 on each spatial axis, last axis first."""
    sizes, wide = data.shape[2:], "float64" if data.dtype == "float64" else "float32"
    check_rank(grid, data.ndim, "grid")
    te.require(
        (grid.shape[-1] == len(sizes)) & (grid.shape[0] == data.shape[0]),
        f"a grid of shape {grid.shape} does not suit data of shape {data.shape}",
    )
    width = {"nearest": 1, "linear": 2, "cubic": 4}[mode]

    def padded(at: Value, size: Value) -> Value:
        if padding == "reflection":
            at = _reflected(at, 0, size - 1) if aligned else _reflected(at, -0.5, size)
        return at if padding == "zeros" else clamped(at, size)

    def tap(unit: Value, length: Any, k: Value) -> tuple[Value, Value, Value]:
        """The cell of tap k, its weight and whether it is inside."""
        size = as_value(length).astype(wide)
        at = (unit + 1) / 2 * (size - 1) if aligned else ((unit + 1) * size - 1) / 2
        at = at if mode == "cubic" else padded(at, size)
        cell = te.round(at) if mode == "nearest" else te.floor(at) + (k + 1 - width // 2)
        weight = cubic(abs(cell - at), -0.75) if mode == "cubic" else 1 - abs(cell - at)
        cell = padded(cell, size)
        inside = (cell >= 0) & (cell < size)
        return clamped(cell.astype("int64"), length), weight, inside

    def element(n: Value, c: Value, *place: Value) -> Value:
        loops = [te.reduce_axis((0, width)) for _ in sizes]
        units = [grid[(n, *place, m)].astype(wide) for m in reversed(range(len(sizes)))]
        cells, weights, inside = zip(*map(tap, units, sizes, loops), strict=True)
        item = data[(n, c, *cells)] * (1 if mode == "nearest" else math.prod(weights))
        return te.sum(te.if_then_else(te.all(*inside), item, 0), axis=loops).astype(data.dtype)

    return te.compute((*data.shape[:2], *grid.shape[1:-1]), element, "grid_sample")
