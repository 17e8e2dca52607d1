"""Drafts from image processing: interleaved colours, borders, and pipelines of several stages."""

from collections.abc import Callable
from functools import partial

import numpy as np

import tedsl
import topi
from benchmarks.races import Race, floats, integers, numba_loops
from tedsl import te
from tedsl.te import Tensor, Value

TAPS = (0.03, 0.11, 0.22, 0.28, 0.22, 0.11, 0.03)
BINOMIAL = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
LEVELS, CELL, BINS = 4, 8, 10


def _halide(name: str, image: np.ndarray, *options: object) -> dict[str, Callable[..., object]]:
    from benchmarks.drafts import in_halide

    return {"Halide by hand": getattr(in_halide, name)(image, *options)}


def clamped(i: Value, n: int) -> Value:
    return te.clamp(i, 0, n - 1)


def mirrored(i: Value, n: int) -> Value:
    return te.if_then_else(i < 0, -i, te.if_then_else(i >= n, 2 * n - 2 - i, i))


def rgb_blur() -> Race:
    def blur(image: Tensor) -> Tensor:
        h, w, _ = image.shape
        dy, dx = te.reduce_axis((-1, 2), name="dy"), te.reduce_axis((-1, 2), name="dx")

        def mean(y: Value, x: Value, c: Value) -> Value:
            pixel = image[clamped(y + dy, h), clamped(x + dx, w), c]
            return (te.sum(pixel.astype("uint16"), axis=[dy, dx]) // 9).astype("uint8")

        return te.compute(image.shape, mean, name="blur")

    image = integers(256, 1024, 1536, 3, dtype="uint8")
    return Race(blur, [image], _halide("rgb_blur", image))


def luma(against_planar: bool) -> Race:
    def weighed(red: Value, green: Value, blue: Value) -> Value:
        r, g, b = (x.astype("int32") for x in (red, green, blue))
        return ((77 * r + 150 * g + 29 * b + 128) >> 8).astype("uint8")

    def interleaved(image: Tensor) -> Tensor:
        return te.compute(image.shape[:2], lambda y, x: weighed(*image[y, x]), name="luma")

    @tedsl.jit
    def planar(image: Tensor) -> Tensor:
        return te.compute(
            image.shape[1:], lambda y, x: weighed(*(image[c, y, x] for c in range(3)))
        )

    image = integers(256, 1080, 1920, 3, dtype="uint8")
    if not against_planar:
        return Race(interleaved, [image], _halide("luma", image))
    planes = image.transpose(2, 0, 1).copy()
    return Race(interleaved, [image], {"tedsl, planar": lambda _: planar(planes)}, in_mean=False)


def padding(mode: str) -> Race:
    peers = {"NumPy": lambda x: np.pad(x, 3, mode)}
    pad = partial(topi.nn.pad, pad_width=((3, 3), (3, 3)), pad_mode=mode)
    return Race(pad, [floats(500, 500)], peers, dynamic=True)


def unsharp(border: Callable[[Value, int], Value]) -> Race:
    def sharpen(image: Tensor) -> Tensor:
        (h, w), taps = image.shape, list(enumerate(TAPS, -3))
        across = te.compute(
            (h, w), lambda y, x: sum(t * image[y, border(x + d, w)] for d, t in taps), "across"
        )
        down = te.compute(
            (h, w), lambda y, x: sum(t * across[border(y + d, h), x] for d, t in taps), "down"
        )
        return te.compute((h, w), lambda y, x: 2 * image[y, x] - down[y, x], name="sharp")

    image = floats(1024, 1536)
    return Race(sharpen, [image], _halide("unsharp", image, TAPS, border is mirrored))


def _halved(image: Tensor) -> Tensor:
    (h, w), taps = image.shape, list(enumerate(BINOMIAL, -2))
    rows = te.compute(
        (h // 2, w), lambda y, x: sum(t * image[clamped(2 * y + d, h), x] for d, t in taps), "rows"
    )
    return te.compute(
        (h // 2, w // 2),
        lambda y, x: sum(t * rows[y, clamped(2 * x + d, w)] for d, t in taps),
        "down",
    )


def _doubled(image: Tensor) -> Tensor:
    h, w = image.shape
    wide = te.compute(
        (h, 2 * w), lambda y, x: (image[y, x // 2] + image[y, clamped((x + 1) // 2, w)]) / 2, "wide"
    )
    return te.compute(
        (2 * h, 2 * w), lambda y, x: (wide[y // 2, x] + wide[clamped((y + 1) // 2, h), x]) / 2, "up"
    )


def pyramid() -> Race:
    def blended(image: Tensor, levels: int = LEVELS) -> Tensor:
        """The mean of an image and of the same one level down, doubled."""
        if levels == 1:
            return image
        coarse = _doubled(blended(_halved(image), levels - 1))
        return te.compute(image.shape, lambda y, x: (image[y, x] + coarse[y, x]) / 2, name="blend")

    image = floats(1024, 1536)
    return Race(blended, [image], _halide("pyramid", image, BINOMIAL, LEVELS))


def _blurred(grid: Tensor, axis: int) -> Tensor:
    def at(*index: Value) -> Value:
        before, after = index[:axis], index[axis + 1 :]
        moved = (clamped(index[axis] + d, grid.shape[axis]) for d in range(-2, 3))
        return sum(t * grid[*before, i, *after] for t, i in zip(BINOMIAL, moved, strict=True))

    return te.compute(grid.shape, at, name="blurred")


def bilateral_grid() -> Race:
    def smoothed(image: Tensor) -> Tensor:
        h, w = image.shape
        shape = h // CELL + 1, w // CELL + 1, BINS + 2, 2

        def splat(y: Value, x: Value, c: Value) -> tuple[tuple[Value, ...], Value]:
            z = clamped((image[y, x] * BINS + 0.5).astype("int32"), BINS + 1)
            return (y // CELL, x // CELL, z, c), te.if_then_else(c == 0, image[y, x], 1.0)

        grid = te.scatter(topi.zeros(shape, "float32"), (h, w, 2), splat, "add", name="grid")
        for axis in (2, 1, 0):
            grid = _blurred(grid, axis)

        def sliced(y: Value, x: Value) -> Value:
            level = image[y, x] * BINS
            z = clamped(level.astype("int32"), BINS + 1)
            shares = (
                (y % CELL).astype("float32") / CELL,
                (x % CELL).astype("float32") / CELL,
                level - z.astype("float32"),
            )

            def mixed(c: int, *steps: int) -> Value:
                if len(steps) == 3:
                    return grid[y // CELL + steps[0], x // CELL + steps[1], z + steps[2], c]
                low, high = mixed(c, *steps, 0), mixed(c, *steps, 1)
                return low + (high - low) * shares[len(steps)]

            return mixed(0) / mixed(1)

        return te.compute(image.shape, sliced, name="sliced")

    image = np.random.default_rng(0).random((1024, 1536), "float32")
    return Race(smoothed, [image], _halide("bilateral_grid", image, BINOMIAL, CELL, BINS))


def equalisation() -> Race:
    def equalised(image: Tensor) -> Tensor:
        empty = topi.zeros((256,), "int32")
        counts = te.scatter(empty, image.shape, lambda y, x: ((image[y, x],), 1), "add", "counts")
        below, pixels = topi.cumsum(counts, 0), image.shape[0] * image.shape[1]
        table = te.compute(
            (256,), lambda v: (below[v].astype("int64") * 255 // pixels).astype("uint8")
        )
        return te.compute(image.shape, lambda y, x: table[image[y, x]], name="equalised")

    def loops(image: np.ndarray) -> np.ndarray:
        counts, out = np.zeros(256, np.int64), np.empty_like(image)
        for y in range(image.shape[0]):
            for x in range(image.shape[1]):
                counts[image[y, x]] += 1
        table = (np.cumsum(counts) * 255 // image.size).astype(np.uint8)
        for y in range(image.shape[0]):
            for x in range(image.shape[1]):
                out[y, x] = table[image[y, x]]
        return out

    return Race(
        equalised, [integers(200, 1024, 1536, dtype="uint8")], {"Numba": numba_loops(loops)}
    )


RACES = {
    "rgb blur": rgb_blur,
    "luma": partial(luma, False),
    "luma against planar": partial(luma, True),
    "reflect padding": partial(padding, "reflect"),
    "wrap padding": partial(padding, "wrap"),
    "clamped unsharp": partial(unsharp, clamped),
    "mirrored unsharp": partial(unsharp, mirrored),
    "pyramid": pyramid,
    "bilateral grid": bilateral_grid,
    "histogram equalisation": equalisation,
}
