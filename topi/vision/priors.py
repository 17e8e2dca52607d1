"""The anchor boxes of a single-shot detector."""

import math
from collections.abc import Sequence

from tedsl import te
from tedsl.errors import ArgumentError
from tedsl.lang import Axis, Tensor, Value, as_value
from topi.shapes import check_rank, pick, unravel
from topi.signature import Size, operator


def _centre(cell: Size, cells: Size, step: float, offset: float) -> Value:
    position = as_value(cell).astype("float64") + offset
    return position * step if step > 0 else position / cells


@operator
def multibox_prior(
    data: Tensor,
    sizes: Sequence[float] = (1.0,),
    ratios: Sequence[float] = (1.0,),
    steps: tuple[float, float] = (-1.0, -1.0),
    offsets: tuple[float, float] = (0.5, 0.5),
    clip: bool = False,
) -> Tensor:
    """Anchor boxes `[x1, y1, x2, y2]` around each cell of NCHW data, whose values are not read.

    The result is float32, of shape (1, H * W * A, 4) with `A = len(sizes) + len(ratios) - 1`.
    Cells go in row-major order. Each gives every size with ratio 1, then `sizes[0]` with each of
    `ratios[1:]`. A box is `size * (H / W) * sqrt(ratio)` wide and `size / sqrt(ratio)` high.
    `steps` and `offsets` are (y, x): cell i is centred on `(i + offset) * step`, and a step that
    is not positive means 1/H or 1/W. `clip` clamps the corners to [0, 1].

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.vision.multibox_prior)(np.zeros((1, 3, 1, 2))).tolist()
    [[[0.0, 0.0, 0.5, 1.0], [0.5, 0.0, 1.0, 1.0]]]
    """
    check_rank(data, 4, "data")
    if not sizes or not ratios:
        raise ArgumentError(f"sizes and ratios cannot be empty, but got {sizes} and {ratios}")
    if not all(ratio > 0 for ratio in ratios[1:]):
        raise ArgumentError(f"ratios must be positive, but got {ratios}")
    height, width = data.shape[2:]
    boxes = [(size, 1.0) for size in sizes] + [(sizes[0], math.sqrt(r)) for r in ratios[1:]]
    half_widths = [size * root / 2 for size, root in boxes]
    half_heights = [size / root / 2 for size, root in boxes]

    def element(_: Axis, anchor: Axis, corner: Axis) -> Value:
        i, j, box = unravel(anchor, (height, width, len(boxes)))
        y, x = _centre(i, height, steps[0], offsets[0]), _centre(j, width, steps[1], offsets[1])
        dx = pick(box, half_widths, "float64") * height / width
        dy = pick(box, half_heights, "float64")
        value = pick(corner, [x - dx, y - dy, x + dx, y + dy], "float64")
        return (te.minimum(te.maximum(value, 0), 1) if clip else value).astype("float32")

    return te.compute((1, height * width * len(boxes), 4), element, name="multibox_prior")
