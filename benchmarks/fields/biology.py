"""Bioinformatics."""

import numpy as np

import topi
from benchmarks.races import Race, floats, integers, numba_loops
from tedsl import te

f32 = np.float32


def smith_waterman() -> Race:
    def define(a, b):
        def cell(h, i, j):
            match = te.if_then_else(a[i - 1] == b[j - 1], 2, -1)
            best = te.maximum(h[i - 1, j - 1] + match, te.maximum(h[i - 1, j], h[i, j - 1]) - 2)
            return te.if_then_else(te.all(i > 0, j > 0), te.maximum(best, 0), 0)

        return topi.max(te.recurrence((a.shape[0] + 1, b.shape[0] + 1), "int32", cell))

    def loops(a, b):
        h = np.zeros((len(a) + 1, len(b) + 1), np.int32)
        for i in range(1, len(a) + 1):
            for j in range(1, len(b) + 1):
                match = 2 if a[i - 1] == b[j - 1] else -1
                h[i, j] = max(h[i - 1, j - 1] + match, max(h[i - 1, j], h[i, j - 1]) - 2, 0)
        return h.max()

    return Race(
        define, [integers(4, n, dtype="uint8") for n in (900, 1100)], {"Numba": numba_loops(loops)}
    )


def motif_scan() -> Race:
    def define(genome, weights):
        k = te.reduce_axis((0, weights.shape[0]))
        return te.compute(
            (genome.shape[0] - weights.shape[0] + 1,),
            lambda i: te.sum(weights[k, genome[i + k]], axis=k),
        )

    def loops(genome, weights):
        out = np.empty(len(genome) - len(weights) + 1, f32)
        for i in range(len(out)):
            total = f32(0)
            for k in range(len(weights)):
                total += weights[k, genome[i + k]]
            out[i] = total
        return out

    return Race(
        define, [integers(4, 300_000, dtype="uint8"), floats(14, 4)], {"Numba": numba_loops(loops)}
    )


def k_mer_counts() -> Race:
    def define(genome):
        k = te.reduce_axis((0, 6))
        codes = te.compute(
            (genome.shape[0] - 5,),
            lambda i: te.sum(genome[i + k].astype("int32") << (2 * k).astype("int32"), axis=k),
        )
        return te.scatter(
            topi.zeros((4096,), "int32"), codes.shape, lambda i: ((codes[i],), 1), "add"
        )

    def loops(genome):
        counts = np.zeros(4096, np.int32)
        for i in range(len(genome) - 5):
            code = 0
            for k in range(6):
                code += np.int32(genome[i + k]) << (2 * k)
            counts[code] += 1
        return counts

    return Race(define, [integers(4, 1_000_000, dtype="uint8")], {"Numba": numba_loops(loops)})


def hamming_distances() -> Race:
    def define(reads):
        k = te.reduce_axis((0, reads.shape[1]))
        return te.compute(
            (reads.shape[0],) * 2,
            lambda i, j: te.sum((reads[i, k] != reads[j, k]).astype("int32"), axis=k),
        )

    def loops(reads):
        out = np.empty((len(reads), len(reads)), np.int32)
        for i in range(len(reads)):
            for j in range(len(reads)):
                total = np.int32(0)
                for k in range(reads.shape[1]):
                    total += np.int32(reads[i, k] != reads[j, k])
                out[i, j] = total
        return out

    return Race(define, [integers(4, 300, 250, dtype="uint8")], {"Numba": numba_loops(loops)})


def viterbi() -> Race:
    def define(moves, emissions, seen):
        shape, k = (seen.shape[0], moves.shape[0]), te.reduce_axis((0, moves.shape[0]))
        state = te.placeholder(shape)
        first = te.compute((1, shape[1]), lambda _, s: emissions[s, seen[0]])
        best = te.compute(
            shape,
            lambda t, s: te.max(state[t - 1, k] + moves[k, s], axis=k) + emissions[s, seen[t]],
        )
        return te.scan(first, best, state)

    def loops(moves, emissions, seen):
        out = np.empty((len(seen), len(moves)), f32)
        out[0] = emissions[:, seen[0]]
        for t in range(1, len(seen)):
            for s in range(len(moves)):
                best = f32(-1e30)
                for k in range(len(moves)):
                    best = max(best, out[t - 1, k] + moves[k, s])
                out[t, s] = best + emissions[s, seen[t]]
        return out

    return Race(
        define, [floats(40, 40), floats(40, 20), integers(20, 3000)], {"Numba": numba_loops(loops)}
    )


KERNELS = smith_waterman, motif_scan, k_mer_counts, hamming_distances, viterbi
