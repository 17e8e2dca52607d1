"""Pooling over regions of interest."""

import itertools

from tedsl import te
from tedsl.lang import Tensor, Value, as_value
from topi.nn.windows import Ints, per_axis
from topi.shapes import accumulator, check_float, check_integer, check_rank, check_shape, clamped
from topi.signature import operator


@operator
def roi_align(
    data: Tensor,
    rois: Tensor,
    pooled_size: Ints,
    spatial_scale: float = 1.0,
    sample_ratio: int = -1,
    aligned: bool = False,
    batch_indices: Tensor | None = None,
) -> Tensor:
    """The mean of bilinear samples in each cell of a grid over each box, as in torchvision.

    `data` is (N, C, H, W) and the result (boxes, C, *pooled_size). A row of `rois` is
    `[image, x1, y1, x2, y2]`, or only the box if `batch_indices` has the images. Boxes are
    multiplied by `spatial_scale` and, if `aligned`, moved back by half a pixel. A cell has
    `sample_ratio` samples on each side, or if that is not positive, one for each pixel.

    >>> import numpy as np, tedsl, topi
    >>> image, box = np.arange(4.0).reshape(1, 1, 2, 2), np.array([[0.0, 0, 0, 1, 1]])
    >>> tedsl.jit(topi.vision.roi_align)(image, box, 1).ravel()
    array([1.5])
    """
    check_rank(data, 4, "data")
    check_float(data)
    check_rank(rois, 2, "rois")
    first = int(batch_indices is None)
    check_shape(rois, (rois.shape[0], first + 4), "rois")
    if batch_indices is not None:
        check_integer(batch_indices, "batch_indices")
        check_shape(batch_indices, rois.shape[:1], "batch_indices")
    size, wide = per_axis(pooled_size, "HW", "pooled_size").values(), accumulator(data.dtype)

    def element(r: Value, c: Value, *place: Value) -> Value:
        loops, taps, divisor = [], [], te.const(1, wide)
        for at, cells, length, n in zip(
            place, size, data.shape[2:], (first + 1, first), strict=True
        ):
            start, end = (
                rois[r, m].astype(wide) * spatial_scale - 0.5 * aligned for m in (n, n + 2)
            )
            step = (end - start if aligned else te.maximum(end - start, 1)) / cells
            count = max(sample_ratio, 0) or te.maximum(te.ceil(step).astype("int64"), 0)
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
        image = rois[r, 0].astype("int64") if batch_indices is None else batch_indices[r]
        terms = (data[image, c, y, x] * (u * v) for (y, u), (x, v) in itertools.product(*taps))
        return (te.sum(sum(terms), axis=loops) / divisor).astype(data.dtype)

    return te.compute((rois.shape[0], data.shape[1], *size), element, "roi_align")
