"""Programs in the style of PolyBench and of scientific code, written for NumPy alone."""

import numpy as np

STEPS = 50


def gemm(c, a, b):
    c[:] = 1.5 * a @ b + 1.2 * c


def two_products(a, b, c, d):
    return 1.5 * a @ b @ c + 1.2 * d


def three_products(a, b, c, d):
    return (a @ b) @ (c @ d)


def atax(a, x):
    return (a @ x) @ a


def gesummv(a, b, x):
    return 1.5 * a @ x + 1.2 * b @ x


def gemver(a, u1, v1, u2, v2, y, z):
    a = a + np.outer(u1, v1) + np.outer(u2, v2)
    x = 1.2 * y @ a + z
    return 1.5 * a @ x


def doitgen(a, c):
    r, q, p = a.shape
    return np.reshape(np.reshape(a, (r, q, 1, p)) @ c, (r, q, p))


def correlation(data):
    centred = data - data.mean(axis=0)
    centred = centred / (data.std(axis=0) * len(data) ** 0.5)
    return centred.T @ centred


def jacobi_1d(a, b):
    for _ in range(STEPS):
        b[1:-1] = 0.33333 * (a[:-2] + a[1:-1] + a[2:])
        a[1:-1] = 0.33333 * (b[:-2] + b[1:-1] + b[2:])


def jacobi_2d(a, b):
    def relax(new, old):
        around = old[1:-1, :-2] + old[1:-1, 2:] + old[2:, 1:-1] + old[:-2, 1:-1]
        new[1:-1, 1:-1] = 0.2 * (old[1:-1, 1:-1] + around)

    for _ in range(STEPS):
        relax(b, a)
        relax(a, b)


def heat_3d(u):
    for _ in range(STEPS):
        middle = u[1:-1, 1:-1, 1:-1]
        middle += (
            0.125 * (u[2:, 1:-1, 1:-1] - 2.0 * middle + u[:-2, 1:-1, 1:-1])
            + 0.125 * (u[1:-1, 2:, 1:-1] - 2.0 * middle + u[1:-1, :-2, 1:-1])
            + 0.125 * (u[1:-1, 1:-1, 2:] - 2.0 * middle + u[1:-1, 1:-1, :-2])
        )


def fdtd_2d(ex, ey, hz, source):
    for t in range(STEPS):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def gray_scott(u, v):
    def laplacian(x):
        return np.roll(x, 1, 0) + np.roll(x, -1, 0) + np.roll(x, 1, 1) + np.roll(x, -1, 1) - 4 * x

    for _ in range(STEPS):
        reaction = u * v * v
        u += 0.16 * laplacian(u) - reaction + 0.035 * (1 - u)
        v += 0.08 * laplacian(v) + reaction - 0.095 * v


def distances(a, b):
    return np.sqrt(((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=-1))


def arc_distance(latitude_1, longitude_1, latitude_2, longitude_2):
    across = np.cos(latitude_1) * np.cos(latitude_2) * np.sin((longitude_2 - longitude_1) / 2) ** 2
    share = np.sin((latitude_2 - latitude_1) / 2) ** 2 + across
    return 2 * np.arctan2(np.sqrt(share), np.sqrt(1 - share))


def n_body(positions, masses):
    gaps = positions[None, :, :] - positions[:, None, :]
    cubes = ((gaps**2).sum(-1) + 0.01) ** 1.5
    return (gaps * (masses / cubes)[:, :, None]).sum(1)


def k_means_step(points, centres):
    nearest = np.argmin(((points[:, None] - centres) ** 2).sum(2), axis=1)
    members = (nearest[:, None] == np.arange(len(centres))).astype(points.dtype)
    return members.T @ points / np.maximum(members.sum(0), 1)[:, None]


def mlp(x, w1, b1, w2, b2, w3, b3):
    x = np.maximum(x @ w1 + b1, 0)
    x = np.maximum(x @ w2 + b2, 0)
    x = x @ w3 + b3
    exps = np.exp(x - x.max(axis=-1, keepdims=True))
    return exps / exps.sum(axis=-1, keepdims=True)


def sinkhorn(cost):
    def logsumexp(x, axis):
        top = x.max(axis, keepdims=True)
        return np.log(np.exp(x - top).sum(axis)) + top.squeeze(axis)

    f, g = np.zeros(cost.shape[0], cost.dtype), np.zeros(cost.shape[1], cost.dtype)
    for _ in range(40):
        f = -0.1 * logsumexp((g[None, :] - cost) / 0.1, 1)
        g = -0.1 * logsumexp((f[:, None] - cost) / 0.1, 0)
    return np.exp((f[:, None] + g[None, :] - cost) / 0.1)


def conjugate_gradient(a, b):
    a = a + a.T + 0.1 * len(b) * np.eye(len(b))
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    error = residual @ residual
    for _ in range(20):
        moved = a @ direction
        step = error / (direction @ moved)
        x += step * direction
        residual -= step * moved
        error, previous = residual @ residual, error
        direction = residual + error / previous * direction
    return x


# Each program, with the dtype and the shapes of its arguments.
PROGRAMS = {
    gemm: ("float64", (400, 440), (400, 480), (480, 440)),
    two_products: ("float64", (320, 440), (440, 360), (360, 480), (320, 480)),
    three_products: ("float64", (320, 400), (400, 360), (360, 480), (480, 440)),
    atax: ("float64", (1900, 2100), (2100,)),
    gesummv: ("float64", (1300, 1300), (1300, 1300), (1300,)),
    gemver: ("float64", (1000, 1000), *[(1000,)] * 6),
    doitgen: ("float64", (60, 60, 128), (128, 128)),
    correlation: ("float64", (700, 600)),
    jacobi_1d: ("float64", (20000,), (20000,)),
    jacobi_2d: ("float64", (350, 350), (350, 350)),
    heat_3d: ("float64", (50, 50, 50)),
    fdtd_2d: ("float64", *[(300, 340)] * 3, (STEPS,)),
    gray_scott: ("float32", (256, 256), (256, 256)),
    distances: ("float32", (600, 16), (500, 16)),
    arc_distance: ("float64", *[(200000,)] * 4),
    n_body: ("float64", (600, 3), (600,)),
    k_means_step: ("float64", (10000, 8), (16, 8)),
    mlp: ("float32", (128, 784), (784, 512), (512,), (512, 256), (256,), (256, 10), (10,)),
    sinkhorn: ("float32", (128, 128)),
    conjugate_gradient: ("float64", (500, 500), (500,)),
}
