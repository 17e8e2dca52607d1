"""How the time to build a chain of operators grows with its length.

python benchmarks/graph_build.py
"""

import time

import numpy as np

from benchmarks import without_cache
from tedsl import graph

STEPS = [
    (graph.tanh, np.tanh),
    (lambda x: x * 1.5, lambda x: x * 1.5),
    (graph.negative, np.negative),
    (lambda x: x + 0.25, lambda x: x + 0.25),
]


def build_seconds(length: int, opt_level: int) -> float:
    """Build a chain of `length` operators, and check it against NumPy."""
    data = expected = np.linspace(-1, 1, 64, dtype="float32").reshape(4, 16)
    x = result = graph.var("x", data.shape)
    for n in range(length):
        ours, numpys = STEPS[n % len(STEPS)]
        result, expected = ours(result), numpys(expected)
    start = time.perf_counter()
    chain = graph.build(graph.Function([x], result), opt_level=opt_level)
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(chain(data), expected, atol=1e-4)
    return seconds


def main() -> None:
    build_seconds(10, 3)  # Imports are not part of the figures.
    print("opt_level  1,000 operators  10,000 operators  ratio")
    for opt_level in (0, 3):
        short, long = (build_seconds(length, opt_level) for length in (1_000, 10_000))
        print(f"{opt_level:9}  {short:13.2f} s  {long:14.2f} s  {long / short:5.1f}")


if __name__ == "__main__":
    without_cache()
    main()
