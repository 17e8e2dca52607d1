"""Graphics and vision."""

import numpy as np

import topi
from benchmarks.races import Race, floats, integers, numba_loops
from tedsl import te

f32 = np.float32


def alpha_blend() -> Race:
    def define(top, bottom):
        def at(y, x, c):
            alpha = top[y, x, 3].astype("int32")
            return ((top[y, x, c] * alpha + bottom[y, x, c] * (255 - alpha) + 127) // 255).astype(
                "uint8"
            )

        return te.compute(top.shape, at)

    def loops(top, bottom):
        out = np.empty_like(top)
        for y in range(top.shape[0]):
            for x in range(top.shape[1]):
                alpha = np.int32(top[y, x, 3])
                for c in range(4):
                    out[y, x, c] = (
                        top[y, x, c] * alpha + bottom[y, x, c] * (255 - alpha) + 127
                    ) // 255
        return out

    images = [integers(256, 720, 1280, 4, seed=seed, dtype="uint8") for seed in range(2)]
    return Race(define, images, {"Numba": numba_loops(loops)})


def sobel() -> Race:
    def define(p):
        shape = p.shape[0] - 2, p.shape[1] - 2
        gx = te.compute(
            shape,
            lambda y, x: sum(w * (p[y + d, x + 2] - p[y + d, x]) for d, w in enumerate((1, 2, 1))),
        )
        gy = te.compute(
            shape,
            lambda y, x: sum(w * (p[y + 2, x + d] - p[y, x + d]) for d, w in enumerate((1, 2, 1))),
        )
        return te.sqrt(gx * gx + gy * gy)

    def loops(p):
        out = np.empty((p.shape[0] - 2, p.shape[1] - 2), f32)
        for y in range(out.shape[0]):
            for x in range(out.shape[1]):
                gx = (
                    p[y, x + 2]
                    - p[y, x]
                    + f32(2) * (p[y + 1, x + 2] - p[y + 1, x])
                    + p[y + 2, x + 2]
                    - p[y + 2, x]
                )
                gy = (
                    p[y + 2, x]
                    - p[y, x]
                    + f32(2) * (p[y + 2, x + 1] - p[y, x + 1])
                    + p[y + 2, x + 2]
                    - p[y, x + 2]
                )
                out[y, x] = np.sqrt(gx * gx + gy * gy)
        return out

    return Race(define, [floats(720, 1280)], {"Numba": numba_loops(loops)})


def ray_spheres() -> Race:
    def define(rays, spheres):
        s = te.reduce_axis((0, spheres.shape[0]))

        def nearest(r):
            along = sum(rays[r, c] * spheres[s, c] for c in range(3))
            inside = along * along - sum(spheres[s, c] ** 2 for c in range(3)) + spheres[s, 3] ** 2
            return te.min(te.if_then_else(inside > 0, along - te.sqrt(inside), 1e9), axis=s)

        return te.compute(rays.shape[:1], nearest)

    def loops(rays, spheres):
        out = np.empty(len(rays), f32)
        for r in range(len(rays)):
            best = f32(1e9)
            for s in range(len(spheres)):
                x, y, z, radius = spheres[s, 0], spheres[s, 1], spheres[s, 2], spheres[s, 3]
                along = rays[r, 0] * x + rays[r, 1] * y + rays[r, 2] * z
                inside = along * along - (x * x + y * y + z * z) + radius * radius
                if inside > 0:
                    best = min(best, along - np.sqrt(inside))
            out[r] = best
        return out

    rays = floats(20_000, 3)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    return Race(define, [rays, floats(100, 4)], {"Numba": numba_loops(loops)}, tolerance=1e-2)


def skinning() -> Race:
    def define(points, weights, joints, bones):
        b, k = te.reduce_axis((0, 4)), te.reduce_axis((0, 4))
        return te.compute(
            (points.shape[0], 3),
            lambda v, c: te.sum(
                weights[v, b] * bones[joints[v, b], c, k] * points[v, k], axis=[b, k]
            ),
        )

    def loops(points, weights, joints, bones):
        out = np.empty((len(points), 3), f32)
        for v in range(len(points)):
            for c in range(3):
                total = f32(0)
                for b in range(4):
                    for k in range(4):
                        total += weights[v, b] * bones[joints[v, b], c, k] * points[v, k]
                out[v, c] = total
        return out

    inputs = [
        floats(50_000, 4),
        floats(50_000, 4, seed=1),
        integers(64, 50_000, 4),
        floats(64, 3, 4),
    ]
    return Race(define, inputs, {"Numba": numba_loops(loops)})


def block_matching() -> Race:
    def define(left, right):
        y, x = te.reduce_axis((0, 16)), te.reduce_axis((0, 16))

        def cost(row, column, d):
            i, j = 16 * row + y, 16 * column + x
            return te.sum(
                te.abs(left[i, j].astype("int32") - right[i, j + d].astype("int32")), axis=[y, x]
            )

        return topi.argmin(te.compute((left.shape[0] // 16, left.shape[1] // 16, 64), cost), 2)

    def loops(left, right):
        out = np.empty((left.shape[0] // 16, left.shape[1] // 16), np.int64)
        for row in range(out.shape[0]):
            for column in range(out.shape[1]):
                least = 1 << 30
                for d in range(64):
                    total = 0
                    for i in range(16 * row, 16 * row + 16):
                        for x in range(16):
                            total += abs(
                                np.int32(left[i, 16 * column + x])
                                - np.int32(right[i, 16 * column + x + d])
                            )
                    if total < least:
                        least, out[row, column] = total, d
        return out

    images = [integers(256, 480, width, dtype="uint8") for width in (640, 704)]
    return Race(define, images, {"Numba": numba_loops(loops)})


KERNELS = alpha_blend, sobel, ray_spheres, skinning, block_matching
