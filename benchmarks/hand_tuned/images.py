"""Hand schedules for the drafts from image processing."""

from tedsl import te
from tedsl.target import parse_target
from tedsl.te import Schedule, Tensor

LANES, BYTES = (parse_target().lanes(dtype) for dtype in ("float32", "uint8"))


def rgb_blur(blur: Tensor) -> Schedule:
    """Away from the borders, a row of pixels is a row of bytes, whose neighbours are 3 apart."""
    s = te.create_schedule(blur)
    _, x, c = blur.op.axis
    _, lane = s[blur].vectorize(s[blur].fuse(x, c), BYTES)
    s[blur].reorder(*blur.op.reduce_axis, lane)
    for axis in blur.op.reduce_axis:
        s[blur].unroll(axis)
    return s


def luma(grey: Tensor) -> Schedule:
    s = te.create_schedule(grey)
    s[grey].vectorize(s[grey].fuse(*grey.op.axis), 4 * BYTES)
    return s


def unsharp(sharp: Tensor) -> Schedule:
    """A strip of rows is blurred across, and then down while it is in L2."""
    s = te.create_schedule(sharp)
    y, x = sharp.op.axis
    strip, _ = s[sharp].split(y, 48)
    s[sharp].vectorize(x, 4 * LANES)
    s["down"].compute_inline()
    s["across"].compute_at(s[sharp], strip)
    s["across"].vectorize(s["across"].op.axis[1], 4 * LANES)
    return s


def pyramid(blend: Tensor) -> Schedule:
    """Each level is stored. What is half done between two levels lives for one row."""
    s = te.create_schedule(blend)
    for stage in s.stages:
        if stage.name == "up":
            stage.compute_inline()
        else:
            stage.vectorize(stage.op.axis[1], 2 * LANES)
    for n in range(sum(stage.name == "down" for stage in s.stages)):
        rows, down, wide, level = (s[s.tensor(x, n)] for x in ("rows", "down", "wide", "blend"))
        rows.compute_at(down, down.op.axis[0])
        wide.compute_at(level, level.op.axis[0])
        wide.store_root()
    return s


SCHEDULES = {"rgb blur": rgb_blur, "luma": luma, "mirrored unsharp": unsharp, "pyramid": pyramid}
