"""Signal processing."""

import numpy as np

from benchmarks.races import Race, floats, integers, numba_loops
from tedsl import te

f32 = np.float32


def fir_filter() -> Race:
    def define(x, taps):
        k = te.reduce_axis((0, taps.shape[0]))
        return te.compute(
            (x.shape[0] - taps.shape[0] + 1,), lambda i: te.sum(x[i + k] * taps[k], axis=k)
        )

    def loops(x, taps):
        out = np.empty(len(x) - len(taps) + 1, f32)
        for i in range(len(out)):
            total = f32(0)
            for k in range(len(taps)):
                total += x[i + k] * taps[k]
            out[i] = total
        return out

    return Race(
        define, [floats(200_000), floats(63)], {"Numba": numba_loops(loops), "NumPy": np.correlate}
    )


def biquad_bank() -> Race:
    import scipy.signal

    def define(x):
        def step(y, c, t):
            past = te.if_then_else(t > 0, 1.2 * y[c, t - 1], 0) - te.if_then_else(
                t > 1, 0.5 * y[c, t - 2], 0
            )
            return 0.3 * x[c, t] + past

        return te.recurrence(x.shape, x.dtype, step)

    def loops(x):
        out = np.empty_like(x)
        for c in range(x.shape[0]):
            last = before = f32(0)
            for t in range(x.shape[1]):
                last, before = f32(0.3) * x[c, t] + f32(1.2) * last - f32(0.5) * before, last
                out[c, t] = last
        return out

    peers = {
        "Numba": numba_loops(loops),
        "SciPy": lambda x: scipy.signal.lfilter(f32([0.3]), f32([1, -1.2, 0.5]), x),
    }
    return Race(define, [floats(64, 8000)], peers)


def decimation() -> Race:
    def define(x, taps):
        k = te.reduce_axis((0, taps.shape[0]))
        length = (x.shape[0] - taps.shape[0]) // 4 + 1
        return te.compute((length, 2), lambda i, c: te.sum(x[4 * i + k, c] * taps[k], axis=k))

    def loops(x, taps):
        out = np.empty(((len(x) - len(taps)) // 4 + 1, 2), f32)
        for i in range(len(out)):
            left = right = f32(0)
            for k in range(len(taps)):
                left += x[4 * i + k, 0] * taps[k]
                right += x[4 * i + k, 1] * taps[k]
            out[i, 0], out[i, 1] = left, right
        return out

    return Race(define, [floats(200_000, 2), floats(48)], {"Numba": numba_loops(loops)})


def autocorrelation() -> Race:
    def define(x):
        def at(frame, lag):
            t = te.reduce_axis((0, x.shape[1] - lag))
            return te.sum(x[frame, t] * x[frame, t + lag], axis=t)

        return te.compute((x.shape[0], 200), at)

    def loops(x):
        out = np.empty((len(x), 200), f32)
        for frame in range(len(x)):
            for lag in range(200):
                total = f32(0)
                for t in range(x.shape[1] - lag):
                    total += x[frame, t] * x[frame, t + lag]
                out[frame, lag] = total
        return out

    return Race(define, [floats(100, 1024)], {"Numba": numba_loops(loops)})


def beamforming() -> Race:
    def define(x, delays):
        m = te.reduce_axis((0, x.shape[0]))
        return te.compute(
            (delays.shape[0], 4000), lambda b, t: te.sum(x[m, t + delays[b, m]], axis=m)
        )

    def loops(x, delays):
        out = np.zeros((len(delays), 4000), f32)
        for b in range(len(delays)):
            for m in range(len(x)):
                row = x[m, delays[b, m] :]
                for t in range(4000):
                    out[b, t] += row[t]
        return out

    return Race(define, [floats(32, 4100), integers(100, 90, 32)], {"Numba": numba_loops(loops)})


KERNELS = fir_filter, biquad_bank, decimation, autocorrelation, beamforming
