"""The image drafts in Halide, scheduled by hand for one thread. Its axes are NumPy's, reversed."""

from collections.abc import Callable, Sequence

import halide as hl
import numpy as np

Peer = Callable[[np.ndarray], np.ndarray]
x, y, z, c, inner = (hl.Var(name) for name in ("x", "y", "z", "c", "inner"))


def _input(image: np.ndarray) -> hl.ImageParam:
    """With its sizes compiled in, as tedsl has them."""
    given = hl.ImageParam(hl.Buffer(image).type(), image.ndim)
    _fix(given, image)
    return given


def _fix(buffer: hl.ImageParam, like: np.ndarray) -> None:
    for n, (size, stride) in enumerate(zip(like.shape[::-1], like.strides[::-1], strict=True)):
        buffer.dim(n).set_bounds(0, size).set_stride(stride // like.itemsize)


def _peer(given: hl.ImageParam, result: hl.Func, like: np.ndarray) -> Peer:
    _fix(result.output_buffer(), like)
    compiled = result.compile_to_callable([given])

    def call(image: np.ndarray) -> np.ndarray:
        compiled(image, out := np.empty_like(like))
        return out

    return call


def _func(variables: Sequence[hl.Var], value: hl.Expr) -> hl.Func:
    func = hl.Func()
    func[tuple(variables)] = value
    return func


def _weighed(taps: Sequence[float], term: Callable[[int], hl.Expr]) -> hl.Expr:
    first, *rest = (hl.f32(tap) * term(d) for d, tap in enumerate(taps, -(len(taps) // 2)))
    return sum(rest, first)


def rgb_blur(image: np.ndarray) -> Peer:
    given, (h, w, _) = _input(image), image.shape
    edged = hl.BoundaryConditions.repeat_edge(given, [(hl.Expr(), hl.Expr()), (0, w), (0, h)])
    wide = _func([c, x, y], hl.u16(edged[c, x, y]))
    down = _func([c, x, y], wide[c, x, y - 1] + wide[c, x, y] + wide[c, x, y + 1])
    blur = _func([c, x, y], hl.u8((down[c, x - 1, y] + down[c, x, y] + down[c, x + 1, y]) / 9))
    blur.unroll(c).vectorize(x, 32)
    down.compute_at(blur, y).reorder_storage(x, c, y).unroll(c).vectorize(x, 32)
    return _peer(given, blur, image)


def luma(image: np.ndarray) -> Peer:
    given = _input(image)
    r, g, b = (hl.u16(given[n, x, y]) for n in range(3))
    result = _func([x, y], hl.u8((77 * r + 150 * g + 29 * b + 128) >> 8))
    result.vectorize(x, 32)
    return _peer(given, result, np.empty(image.shape[:2], "uint8"))


def unsharp(image: np.ndarray, taps: Sequence[float], mirror: bool) -> Peer:
    given, borders = _input(image), hl.BoundaryConditions
    edged = (borders.mirror_interior if mirror else borders.repeat_edge)(given)
    down = _func([x, y], _weighed(taps, lambda d: edged[x, y + d]))
    sharp = _func([x, y], 2 * given[x, y] - _weighed(taps, lambda d: down[x + d, y]))
    sharp.vectorize(x, 16)
    down.compute_at(sharp, y).vectorize(x, 16)
    return _peer(given, sharp, image)


def _edge(index: hl.Expr, size: int) -> hl.Expr:
    return hl.clamp(hl.likely(index), 0, size - 1)


def pyramid(image: np.ndarray, taps: Sequence[float], levels: int) -> Peer:
    def blended(fine: hl.Func, w: int, h: int, levels: int) -> hl.Func:
        if levels == 1:
            return fine
        rows = _func([x, y], _weighed(taps, lambda d: fine[x, _edge(2 * y + d, h)]))
        down = _func([x, y], _weighed(taps, lambda d: rows[_edge(2 * x + d, w), y]))
        down.compute_root().vectorize(x, 16)
        rows.compute_at(down, y).vectorize(x, 16)
        coarse = blended(down, w // 2, h // 2, levels - 1)
        tall = _func([x, y], (coarse[x, y / 2] + coarse[x, _edge((y + 1) / 2, h // 2)]) / 2)
        up = (tall[x / 2, y] + tall[_edge((x + 1) / 2, w // 2), y]) / 2
        blend = _func([x, y], (fine[x, y] + up) / 2)
        blend.compute_root().split(x, x, inner, 2, hl.TailStrategy.RoundUp).unroll(inner).vectorize(
            x, 8
        )
        blend.bound(x, 0, w)
        tall.compute_at(blend, y).vectorize(x, 16)
        return blend

    given = _input(image)
    return _peer(given, blended(given, *image.shape[::-1], levels), image)


def bilateral_grid(image: np.ndarray, taps: Sequence[float], cell: int, bins: int) -> Peer:
    given, (h, w) = _input(image), image.shape
    grid, r = _func([x, y, z, c], hl.f32(0)), hl.RDom([(0, cell), (0, cell)])
    r.where((x < w // cell) & (y < h // cell))
    pixel = given[hl.min(x * cell + r.x, w - 1), hl.min(y * cell + r.y, h - 1)]
    level = hl.clamp(hl.i32(pixel * bins + hl.f32(0.5)), 0, bins)
    grid[x, y, level, c] += hl.mux(c, [pixel, hl.f32(1)])
    deep = _func([x, y, z, c], _weighed(taps, lambda d: grid[x, y, _edge(z + d, bins + 2), c]))
    across = _func(
        [x, y, z, c], _weighed(taps, lambda d: deep[_edge(x + d, w // cell + 1), y, z, c])
    )
    down = _func(
        [x, y, z, c], _weighed(taps, lambda d: across[x, _edge(y + d, h // cell + 1), z, c])
    )

    depth = given[x, y] * bins
    low = hl.clamp(hl.i32(depth), 0, bins)
    shares = hl.f32(y % cell) / cell, hl.f32(x % cell) / cell, depth - low

    def mixed(channel: int, *steps: int) -> hl.Expr:
        if len(steps) == 3:
            return down[x / cell + steps[1], y / cell + steps[0], low + steps[2], channel]
        return hl.lerp(mixed(channel, *steps, 0), mixed(channel, *steps, 1), shares[len(steps)])

    sliced = _func([x, y], mixed(0) / mixed(1))
    sliced.vectorize(x, 8)
    grid.compute_at(deep, y).vectorize(x, 8).update().reorder(c, r.x, r.y, x, y).unroll(c)
    for each in (deep, across, down):
        each.compute_root().reorder(c, x, z, y).bound(c, 0, 2).vectorize(x, 8).unroll(c)
    return _peer(given, sliced, image)
