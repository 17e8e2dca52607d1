"""Physics."""

import numpy as np

import topi
from benchmarks.races import Race, floats, integers, numba_loops
from tedsl import te

f32 = np.float32

DIRECTIONS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)])
WEIGHTS = (np.outer([1, 4, 1], [1, 4, 1]).ravel() / 36).astype(f32)


def wave_step() -> Race:
    def define(u, old, speed):
        def at(z, y, x):
            inside = te.all(
                *(te.all(i > 0, i < n - 1) for i, n in zip((z, y, x), u.shape, strict=True))
            )
            around = sum(u[z + d, y, x] + u[z, y + d, x] + u[z, y, x + d] for d in (-1, 1))
            return te.if_then_else(
                inside,
                2 * u[z, y, x] - old[z, y, x] + speed[z, y, x] * (around - 6 * u[z, y, x]),
                0,
            )

        return te.compute(u.shape, at)

    def loops(u, old, speed):
        out = np.zeros_like(u)
        for z in range(1, u.shape[0] - 1):
            for y in range(1, u.shape[1] - 1):
                for x in range(1, u.shape[2] - 1):
                    around = (
                        u[z - 1, y, x]
                        + u[z + 1, y, x]
                        + u[z, y - 1, x]
                        + u[z, y + 1, x]
                        + u[z, y, x - 1]
                        + u[z, y, x + 1]
                    )
                    out[z, y, x] = (
                        f32(2) * u[z, y, x]
                        - old[z, y, x]
                        + speed[z, y, x] * (around - f32(6) * u[z, y, x])
                    )
        return out

    return Race(
        define,
        [floats(100, 100, 100, seed=seed) for seed in range(3)],
        {"Numba": numba_loops(loops)},
    )


def lattice_boltzmann() -> Race:
    def define(f):
        (h, w, _), e, weights = f.shape, te.constant(DIRECTIONS), te.constant(WEIGHTS)
        q = te.reduce_axis((0, 9))
        moved = te.compute(f.shape, lambda y, x, i: f[(y - e[i, 0]) % h, (x - e[i, 1]) % w, i])
        density = te.compute((h, w), lambda y, x: te.sum(moved[y, x, q], axis=q))
        speed = te.compute(
            (h, w, 2),
            lambda y, x, c: te.sum(moved[y, x, q] * e[q, c].astype(f32), axis=q) / density[y, x],
        )

        def relaxed(y, x, i):
            v, u = speed[y, x]
            along = e[i, 0].astype(f32) * v + e[i, 1].astype(f32) * u
            rest = (
                weights[i]
                * density[y, x]
                * (1 + 3 * along + 4.5 * along**2 - 1.5 * (u * u + v * v))
            )
            return moved[y, x, i] + 0.8 * (rest - moved[y, x, i])

        return te.compute(f.shape, relaxed)

    def loops(f):
        (h, w, _), out = f.shape, np.empty_like(f)
        for y in range(h):
            for x in range(w):
                density = v = u = f32(0)
                for i in range(9):
                    out[y, x, i] = part = f[
                        (y - DIRECTIONS[i, 0]) % h, (x - DIRECTIONS[i, 1]) % w, i
                    ]
                    density, v, u = (
                        density + part,
                        v + part * f32(DIRECTIONS[i, 0]),
                        u + part * f32(DIRECTIONS[i, 1]),
                    )
                v, u = v / density, u / density
                for i in range(9):
                    along = f32(DIRECTIONS[i, 0]) * v + f32(DIRECTIONS[i, 1]) * u
                    terms = (
                        f32(1)
                        + f32(3) * along
                        + f32(4.5) * along * along
                        - f32(1.5) * (u * u + v * v)
                    )
                    out[y, x, i] += f32(0.8) * (WEIGHTS[i] * density * terms - out[y, x, i])
        return out

    return Race(define, [1 + abs(floats(200, 300, 9))], {"Numba": numba_loops(loops)})


def lennard_jones() -> Race:
    def define(r):
        i = te.reduce_axis((0, r.shape[0]))
        j = te.reduce_axis((0, i))
        gaps = [r[i, c] - r[j, c] for c in range(3)]
        square = sum((d - 20 * te.round(d / 20)) ** 2 for d in gaps)
        sixth = 1 / square**3
        return te.compute(
            (), lambda: te.sum(te.if_then_else(square < 9, sixth * sixth - sixth, 0), axis=[i, j])
        )

    def loops(r):
        energy = 0.0
        for i in range(len(r)):
            for j in range(i):
                square = 0.0
                for c in range(3):
                    d = r[i, c] - r[j, c]
                    square += (d - 20 * np.rint(d / 20)) ** 2
                if square < 9:
                    sixth = 1 / square**3
                    energy += sixth * sixth - sixth
        return energy

    return Race(
        define, [20 * np.random.default_rng(0).random((1500, 3))], {"Numba": numba_loops(loops)}
    )


def ising_sweep() -> Race:
    def define(spins, noise):
        n = spins.shape[0]

        def at(i, j):
            field = (
                spins[(i + 1) % n, j]
                + spins[(i - 1) % n, j]
                + spins[i, (j + 1) % n]
                + spins[i, (j - 1) % n]
            )
            flips = te.all(
                (i + j) % 2 == 0, noise[i, j] < te.exp(-0.8 * (spins[i, j] * field).astype(f32))
            )
            return te.if_then_else(flips, -spins[i, j], spins[i, j])

        return te.compute(spins.shape, at)

    def loops(spins, noise):
        n, out = len(spins), spins.copy()
        for i in range(n):
            for j in range(i % 2, n, 2):
                field = (
                    spins[(i + 1) % n, j]
                    + spins[(i - 1) % n, j]
                    + spins[i, (j + 1) % n]
                    + spins[i, (j - 1) % n]
                )
                if noise[i, j] < np.exp(f32(-0.8) * f32(spins[i, j] * field)):
                    out[i, j] = -spins[i, j]
        return out

    inputs = [
        2 * integers(2, 600, 600, dtype="int8") - 1,
        integers(97, 600, 600, dtype="float32") / 97,
    ]
    return Race(define, inputs, {"Numba": numba_loops(loops)})


def charge_deposit() -> Race:
    def define(x):
        def share(p, side):
            cell = te.floor(x[p])
            return (cell.astype("int32") + side,), te.if_then_else(
                side == 0, 1 - (x[p] - cell), x[p] - cell
            )

        return te.scatter(topi.zeros((1025,), "float64"), (x.shape[0], 2), share, "add")

    def loops(x):
        grid = np.zeros(1025)
        for p in range(len(x)):
            cell = np.floor(x[p])
            grid[int(cell)] += 1 - (x[p] - cell)
            grid[int(cell) + 1] += x[p] - cell
        return grid

    return Race(
        define, [1024 * np.random.default_rng(0).random(500_000)], {"Numba": numba_loops(loops)}
    )


KERNELS = wave_step, lattice_boltzmann, lennard_jones, ising_sweep, charge_deposit
