"""Measure the worst error of each maths function, in ULPs, and print the table of docs/maths.md.

    python -m benchmarks.maths_accuracy [--count N] [--every-float32] [function ...]

The arguments and the true values are those of the tests, in larger numbers.
"""

import argparse
from collections.abc import Iterator

import numpy as np

from tests.codegen.maths.kernels import TARGETS, kernel
from tests.codegen.maths.oracle import BOUNDS, UNARY, arguments, truth, ulps

_BATCH = 20_000


def batches(op: str, dtype: str, count: int, every_float32: bool) -> Iterator[list[np.ndarray]]:
    if every_float32 and dtype == "float32" and op in UNARY:
        for start in range(0, 2**32, 2**16):
            yield [(np.arange(2**16, dtype="uint32") + start).view("float32")]
        return
    if (op, dtype) == ("erf", "float64"):
        count //= 10  # Its true values come from mpmath, one by one.
    for start in range(0, count, _BATCH):
        yield arguments(op, dtype, min(_BATCH, count - start), seed=start)


def worst_errors(op: str, dtype: str, count: int, every_float32: bool) -> list[float]:
    """The largest error on each target."""
    worst = [0.0] * len(TARGETS)
    for args in batches(op, dtype, count, every_float32):
        true = truth(op, *args)
        for i, target in enumerate(TARGETS):
            errors = ulps(kernel(op, dtype, 16, target)(*args), true)
            worst[i] = max(worst[i], float(errors.max()))
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the worst error of each maths function.")
    parser.add_argument("functions", nargs="*", default=list(BOUNDS), help=" ".join(BOUNDS))
    parser.add_argument("--count", type=int, default=500_000, help="arguments per random family")
    parser.add_argument("--every-float32", action="store_true", help="takes minutes per function")
    options = parser.parse_args()
    if unknown := set(options.functions) - set(BOUNDS):
        parser.error(f"unknown functions: {' '.join(sorted(unknown))}")

    dtypes = ["float32", "float64"]
    columns = [dtype + note for dtype in dtypes for note in ["", ", no FMA"][: len(TARGETS)]]
    print("| Function | Bound |", " | ".join(columns), "|\n|" + "---|" * (len(columns) + 2))
    within = True
    for op in options.functions:
        errors = [
            error
            for dtype in dtypes
            for error in worst_errors(op, dtype, options.count, options.every_float32)
        ]
        print(f"| `{op}` | {BOUNDS[op]} |", " | ".join(f"{e:.2f}" for e in errors), "|", flush=True)
        within &= max(errors) <= BOUNDS[op]
    if not within:
        raise SystemExit("an error is above its bound")


if __name__ == "__main__":
    main()
