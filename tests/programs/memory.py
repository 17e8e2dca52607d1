"""Resident memory while kernels are built and dropped, and while one is called. Linux only."""

import gc
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

import tedsl
from tedsl import te

DATA = np.arange(64)
ROWS, BAD_ROWS = np.array([3, 1]), np.array([3, 64])


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def gather(offset: int) -> Callable[..., np.ndarray]:
    """A new kernel for each offset, with symbolic sizes, scratch, a check and a parallel loop."""
    x, rows = te.placeholder((te.var("n"),), "int64"), te.placeholder((2,), "int64")
    shifted = te.compute(x.shape, lambda i: x[i] + offset)
    y = te.compute(rows.shape, lambda i: shifted[rows[i]])
    s = te.create_schedule(y)
    outer, inner = s[shifted].split(shifted.op.axis[0], 2 + offset % 7)
    s[shifted].parallel(outer)
    s[shifted].vectorize(inner)
    return tedsl.build(s, [x, rows, y])


def growth(step: Callable[[int], object], count: int) -> list[float]:
    """Resident memory after each quarter of `count` steps."""
    marks = []
    for quarter in range(4):
        for n in range(quarter * count // 4, (quarter + 1) * count // 4):
            step(n)
        marks.append(resident_megabytes())
    return marks


def building(count: int) -> list[float]:
    return growth(lambda n: np.testing.assert_equal(gather(n)(DATA, ROWS), ROWS + n), count)


def calling(count: int) -> list[float]:
    """Most calls allocate their output. Some are given it, some need a copy, and some fail."""
    kernel, out = gather(1), np.empty(2, "int64")
    unusual = [(DATA, ROWS, out), (DATA[::-1], ROWS), (DATA, BAD_ROWS), (DATA, None)]

    def call(n: int) -> None:
        with suppress(tedsl.TedslError):
            kernel(*(unusual[n % 64] if n % 64 < len(unusual) else (DATA, ROWS)))

    return growth(call, count)
