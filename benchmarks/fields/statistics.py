"""Statistics and learning."""

import numpy as np

import topi
from benchmarks.races import Race, floats, integers, numba_loops
from tedsl import te

f32 = np.float32


def k_means_step() -> Race:
    def define(points, centres):
        d = te.reduce_axis((0, points.shape[1]))
        shape = points.shape[0], centres.shape[0]
        nearest = topi.argmin(
            te.compute(shape, lambda i, c: te.sum((points[i, d] - centres[c, d]) ** 2, axis=d)), 1
        )
        return te.scatter(
            topi.zeros_like(centres),
            points.shape,
            lambda i, j: ((nearest[i], j), points[i, j]),
            "add",
        )

    def loops(points, centres):
        sums = np.zeros_like(centres)
        for i in range(len(points)):
            least, nearest = f32(1e30), 0
            for c in range(len(centres)):
                distance = f32(0)
                for d in range(points.shape[1]):
                    distance += (points[i, d] - centres[c, d]) ** 2
                if distance < least:
                    least, nearest = distance, c
            for d in range(points.shape[1]):
                sums[nearest, d] += points[i, d]
        return sums

    inputs = [integers(50, count, 12, dtype="float32") for count in (30_000, 20)]
    return Race(define, inputs, {"Numba": numba_loops(loops)})


def kernel_density() -> Race:
    def define(samples, grid):
        k = te.reduce_axis((0, samples.shape[0]))
        return te.compute(
            grid.shape, lambda i: te.sum(te.exp(-8 * (grid[i] - samples[k]) ** 2), axis=k)
        )

    def loops(samples, grid):
        out = np.zeros_like(grid)
        for i in range(len(grid)):
            for k in range(len(samples)):
                out[i] += np.exp(f32(-8) * (grid[i] - samples[k]) ** 2)
        return out

    peers = {
        "Numba": numba_loops(loops),
        "NumPy": lambda x, grid: np.exp(-8 * (grid[:, None] - x) ** 2).sum(1),
    }
    return Race(define, [floats(5000), floats(300)], peers)


def correlation_matrix() -> Race:
    def define(x):
        m, k = x.shape[1], te.reduce_axis((0, x.shape[0]))
        centred = x - topi.mean(x, 0, keepdims=True)
        norm = te.compute((m,), lambda j: te.sqrt(te.sum(centred[k, j] ** 2, axis=k)))
        return te.compute(
            (m, m), lambda i, j: te.sum(centred[k, i] * centred[k, j], axis=k) / (norm[i] * norm[j])
        )

    return Race(
        define,
        [floats(5000, 120, dtype="float64")],
        {"NumPy": lambda x: np.corrcoef(x, rowvar=False)},
    )


def bootstrap() -> Race:
    def define(x, draws):
        k = te.reduce_axis((0, draws.shape[1]))
        return te.compute(
            draws.shape[:1], lambda b: te.sum(x[draws[b, k]], axis=k) / draws.shape[1]
        )

    def loops(x, draws):
        out = np.empty(len(draws))
        for b in range(len(draws)):
            total = 0.0
            for k in range(draws.shape[1]):
                total += x[draws[b, k]]
            out[b] = total / draws.shape[1]
        return out

    return Race(
        define,
        [floats(1000, dtype="float64"), integers(1000, 1000, 1000)],
        {"Numba": numba_loops(loops)},
    )


def logistic_gradient() -> Race:
    def define(x, labels, w):
        i, j = te.reduce_axis((0, x.shape[0])), te.reduce_axis((0, x.shape[1]))
        error = te.compute(
            labels.shape, lambda n: te.sigmoid(te.sum(x[n, j] * w[j], axis=j)) - labels[n]
        )
        return te.compute(w.shape, lambda m: te.sum(error[i] * x[i, m], axis=i))

    def loops(x, labels, w):
        out = np.zeros_like(w)
        for i in range(len(x)):
            score = f32(0)
            for j in range(len(w)):
                score += x[i, j] * w[j]
            error = f32(1) / (f32(1) + np.exp(-score)) - labels[i]
            for j in range(len(w)):
                out[j] += error * x[i, j]
        return out

    peers = {
        "Numba": numba_loops(loops),
        "NumPy": lambda x, y, w: (1 / (1 + np.exp(-(x @ w))) - y) @ x,
    }
    return Race(
        define, [floats(50_000, 50), integers(2, 50_000, dtype="float32"), floats(50)], peers
    )


KERNELS = k_means_step, kernel_density, correlation_matrix, bootstrap, logistic_gradient
