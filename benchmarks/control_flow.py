"""Loops in graphs: an LSTM against the same loop in NumPy, and how filling an array scales.

Run with `python -m benchmarks.control_flow`. Times are the least of several runs.
"""

import timeit
from functools import partial

import numpy as np

from tedsl import graph
from tests.programs.loops import fill_and_stack, lstm, numpy_lstm

HIDDEN, STEPS = 128, 200


def seconds(function, repeat):
    return min(timeit.repeat(function, "import gc; gc.enable()", number=1, repeat=repeat))


def main():
    rng = np.random.default_rng(0)
    shapes = [(4 * HIDDEN, HIDDEN), (4 * HIDDEN, HIDDEN), (4 * HIDDEN,), (STEPS, 1, HIDDEN)]
    *weights, x = (rng.normal(0, 0.1, shape).astype("float32") for shape in shapes)
    ours, theirs = partial(graph.build(lstm(*weights)), x), partial(numpy_lstm, *weights, x)
    np.testing.assert_allclose(ours(), theirs(), atol=1e-5)
    fast, slow = seconds(ours, 50), seconds(theirs, 50)
    print(f"LSTM, hidden {HIDDEN}, {STEPS} steps, batch 1")
    print(f"  tedsl {fast * 1e3:.2f} ms, NumPy {slow * 1e3:.2f} ms: {slow / fast:.2f}x as fast")

    fill = graph.build(fill_and_stack())
    small, large = (seconds(partial(fill, count), 3) for count in (10_000, 100_000))
    print("Filling and stacking a tensor array")
    print(
        f"  10,000 slots {small * 1e3:.0f} ms, 100,000 {large * 1e3:.0f} ms: {large / small:.1f}x"
    )


if __name__ == "__main__":
    main()
