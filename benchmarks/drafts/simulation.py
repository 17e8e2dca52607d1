"""Drafts from physics and training: short last axes, periodic borders, early exit, updates."""

from functools import partial

import numpy as np

import tedsl
from benchmarks.races import Race, floats, in_torch, integers, numba_loops
from tedsl import te
from tedsl.te import Tensor


def n_body() -> Race:
    def forces(position: Tensor, mass: Tensor) -> Tensor:
        j = te.reduce_axis((0, position.shape[0]), name="j")

        def force(i: te.Value, c: te.Value) -> te.Value:
            square = sum((position[j, d] - position[i, d]) ** 2 for d in range(3)) + 0.01
            pull = mass[j] / (square * te.sqrt(square))
            return te.sum((position[j, c] - position[i, c]) * pull, axis=j)

        return te.compute(position.shape, force, name="force")

    def loops(position: np.ndarray, mass: np.ndarray) -> np.ndarray:
        out = np.empty_like(position)
        for i in range(len(position)):
            x = y = z = np.float32(0)
            for j in range(len(position)):
                dx, dy = position[j, 0] - position[i, 0], position[j, 1] - position[i, 1]
                dz = position[j, 2] - position[i, 2]
                square = dx * dx + dy * dy + dz * dz + np.float32(0.01)
                pull = mass[j] / (square * np.sqrt(square))
                x, y, z = x + dx * pull, y + dy * pull, z + dz * pull
            out[i, 0], out[i, 1], out[i, 2] = x, y, z
        return out

    return Race(forces, [floats(2048, 3), abs(floats(2048))], {"Numba": numba_loops(loops)})


def fft() -> Race:
    import scipy.fft

    def transform(x: Tensor) -> Tensor:
        """Stockham's algorithm in radix 2. The last axis holds the real and imaginary parts."""
        _, n, _ = x.shape
        angles = -2 * np.pi * np.arange(n // 2) / n
        twiddles = te.constant(np.stack([np.cos(angles), np.sin(angles)], 1).astype("float32"))

        def butterfly(x: Tensor, size: int, b: te.Value, k: te.Value, c: te.Value) -> te.Value:
            j, turn = k // (2 * size) * size + k % size, k % size * (n // 2 // size)
            (re, im), (cos, sin) = x[b, j + n // 2], twiddles[turn]
            odd = te.if_then_else(c == 0, re * cos - im * sin, re * sin + im * cos)
            return te.if_then_else(k // size % 2 == 0, x[b, j, c] + odd, x[b, j, c] - odd)

        for level in range(n.bit_length() - 1):
            x = te.compute(x.shape, partial(butterfly, x, 2**level), name=f"pass{level}")
        return x

    def library(x: np.ndarray) -> np.ndarray:
        return scipy.fft.fft(x.view("complex64")[..., 0]).view("float32").reshape(x.shape)

    return Race(transform, [floats(256, 1024, 2)], {"SciPy": library})


def periodic_laplacian() -> Race:
    def laplacian(u: Tensor) -> Tensor:
        n, m = u.shape

        def at(i: te.Value, j: te.Value) -> te.Value:
            around = u[(i - 1) % n, j] + u[(i + 1) % n, j] + u[i, (j - 1) % m] + u[i, (j + 1) % m]
            return around - 4 * u[i, j]

        return te.compute(u.shape, at, name="laplacian")

    def rolled(u: np.ndarray) -> np.ndarray:
        return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u

    def loops(u: np.ndarray) -> np.ndarray:
        (n, m), out = u.shape, np.empty_like(u)
        for i in range(n):
            for j in range(m):
                around = (
                    u[(i - 1) % n, j] + u[(i + 1) % n, j] + u[i, (j - 1) % m] + u[i, (j + 1) % m]
                )
                out[i, j] = around - np.float32(4) * u[i, j]
        return out

    peers = {"NumPy": rolled, "Numba": numba_loops(loops)}
    return Race(laplacian, [floats(500, 500)], peers, dynamic=True)


def mandelbrot() -> Race:
    def escape(real: Tensor, imaginary: Tensor) -> Tensor:
        def count(i: te.Value, j: te.Value) -> te.Value:
            def step(state: tuple[te.Value, ...]) -> tuple[te.Value, ...]:
                x, y, n = state
                return x * x - y * y + real[j], 2 * x * y + imaginary[i], n + 1

            k = te.reduce_axis((0, 1000), name="k")
            return te.fold((0.0, 0.0, 0), step, axis=k, until=lambda z: z[0] ** 2 + z[1] ** 2 > 4)[
                2
            ]

        return te.compute((*imaginary.shape, *real.shape), count, name="escape")

    def loops(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
        out = np.empty((len(imaginary), len(real)), np.int32)
        for i in range(len(imaginary)):
            for j in range(len(real)):
                x, y, n = np.float32(0), np.float32(0), 0
                while n < 1000 and x * x + y * y <= 4:
                    x, y, n = x * x - y * y + real[j], np.float32(2) * x * y + imaginary[i], n + 1
                out[i, j] = n
        return out

    def nearly(*grid: np.ndarray) -> np.ndarray:
        """Near the border the counts are chaotic, so a hundredth of them may differ."""
        ours, theirs = tedsl.jit(escape)(*grid), peer(*grid)
        return ours if (ours != theirs).mean() < 0.01 else theirs

    peer, axis = numba_loops(loops), np.linspace(-4, 4, 1024, dtype="float32")
    return Race(escape, [axis, axis[::2].copy()], {"Numba": peer}, oracle=nearly)


def adam(in_place: bool) -> Race:
    import torch

    rate, first, second, epsilon = 1e-3, 0.9, 0.999, 1e-8

    def step(w: Tensor, m: Tensor, v: Tensor, g: Tensor) -> tuple[Tensor, ...]:
        mean = te.compute(m.shape, lambda i: first * m[i] + (1 - first) * g[i], name="mean")
        square = te.compute(v.shape, lambda i: second * v[i] + (1 - second) * g[i] ** 2, "square")

        def moved(i: te.Value) -> te.Value:
            return w[i] - rate / (1 - first) * mean[i] / (
                te.sqrt(square[i] / (1 - second)) + epsilon
            )

        return te.compute(w.shape, moved, name="weights"), mean, square

    def fused(w: torch.Tensor, m: torch.Tensor, v: torch.Tensor, g: torch.Tensor) -> object:
        w, m, v = (w, m, v) if in_place else (w.clone(), m.clone(), v.clone())
        settings = {"weight_decay": 0, "eps": epsilon, "amsgrad": False, "maximize": False}
        torch._fused_adam_(
            [w], [g], [m], [v], [], [one], lr=rate, beta1=first, beta2=second, **settings
        )
        return w, m, v

    def loops(w: np.ndarray, m: np.ndarray, v: np.ndarray, g: np.ndarray) -> object:
        f = np.float32
        for i in range(len(w)):
            m[i] = f(first) * m[i] + f(1 - first) * g[i]
            v[i] = f(second) * v[i] + f(1 - second) * g[i] * g[i]
            w[i] -= f(rate / (1 - first)) * m[i] / (np.sqrt(v[i] / f(1 - second)) + f(epsilon))
        return w, m, v

    one, (w, m, v, g) = torch.ones(()), (floats(1 << 22, seed=seed) for seed in range(4))
    peers = {"PyTorch": in_torch(fused), **({"Numba": numba_loops(loops)} if in_place else {})}
    return Race(step, [w, m, v * v, g], peers, updated=(0, 1, 2) if in_place else ())


def scattered_row() -> Race:
    def write(cache: Tensor, row: Tensor, at: Tensor) -> Tensor:
        return te.scatter(cache, row.shape, lambda j: ((at[()], j), row[j]), name="written")

    def assign(cache: np.ndarray, row: np.ndarray, at: np.ndarray) -> np.ndarray:
        cache[at] = row
        return cache

    inputs = [floats(4096, 1024), floats(1024), np.array(1234)]
    return Race(write, inputs, {"NumPy": assign}, updated=(0,), in_mean=False)


def csr(entries: int) -> Race:
    import scipy.sparse

    def product(starts: Tensor, columns: Tensor, values: Tensor, vector: Tensor) -> Tensor:
        def row(i: te.Value) -> te.Value:
            e = te.reduce_axis((starts[i], starts[i + 1]), name="e")
            return te.sum(values[e] * vector[columns[e]], axis=e)

        return te.compute((starts.shape[0] - 1,), row, name="product")

    def loops(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, x: np.ndarray) -> object:
        out = np.empty_like(x)
        for i in range(len(out)):
            total = np.float32(0)
            for e in range(starts[i], starts[i + 1]):
                total += values[e] * x[columns[e]]
            out[i] = total
        return out

    rows = 1_000_000 // entries
    starts = np.cumsum([0, *np.random.default_rng(0).poisson(entries, rows)], dtype="int32")
    columns, values = integers(rows, starts[-1]), floats(starts[-1])
    matrix = scipy.sparse.csr_array((values, columns, starts), (rows, rows))
    peers = {"SciPy": lambda *arrays: matrix @ arrays[-1], "Numba": numba_loops(loops)}
    return Race(product, [starts, columns, values, floats(rows)], peers)


RACES = {
    "n-body": n_body,
    "fft": fft,
    "periodic laplacian": periodic_laplacian,
    "mandelbrot": mandelbrot,
    "adam": partial(adam, False),
    "adam in place": partial(adam, True),
    "scattered row": scattered_row,
    "csr of 5": partial(csr, 5),
    "csr of 50": partial(csr, 50),
}
