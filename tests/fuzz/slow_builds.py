"""Look for programs whose builds take far more than their share of work.

    python -m tests.fuzz.slow_builds [count] [first seed]

A random recipe of steps is built once, and then repeated four times over. Work is counted in
Python's calls and in lines of LLVM IR, so a busy machine changes nothing.
"""

import cProfile
import os
import random
import sys
from functools import reduce

import numpy as np

import schedules
import tedsl
import topi
from tedsl import te

REPEATS = 4
MOST_GROWTH = 3 * REPEATS
SMALL = 1_000_000, 3000  # Calls and lines below which no growth matters.


def _moved(x, row, column):
    return te.compute(x.shape, lambda i, j: x[row(i, x.shape[0]), column(j, x.shape[1])])


def _running(x):
    def element(y, i, j):
        return te.if_then_else(i > 0, y[i - 1, j], 0) + x[i, j]

    return te.recurrence(x.shape, x.dtype, element)


INDICES = {
    "same": lambda i, n: i,
    "flipped": lambda i, n: n - 1 - i,
    "clamped": lambda i, n: te.clamp(i + 1, 0, n - 1),
    "rolled": lambda i, n: (i + 2) % n,
    "halved": lambda i, n: i // 2,
    "chosen": lambda i, n: te.if_then_else(i % 3 == 0, i // 3, i),
}
# Each keeps the shape. It is given the latest value, and an input of its own.
STEPS = {
    "broadcast": lambda x, other: x + other,
    "reuse": lambda x, other: topi.where(x > other, x * x, x - other),
    "shuffle": lambda x, _: topi.reshape(topi.transpose(x), x.shape),
    "centre": lambda x, _: x - topi.max(x, 0, keepdims=True),
    "scale": lambda x, _: x * topi.sum(x, 1, keepdims=True).astype(x.dtype),
    "running": lambda x, _: _running(x),
    "pad": lambda x, _: te.compute(
        x.shape, lambda i, j: te.if_then_else(j > 0, x[i, j - 1], 0) + x[i, j]
    ),
    "lookup": lambda x, _: te.compute(
        x.shape, lambda i, j: x[i, x[i, j].astype("int64") % x.shape[1]]
    ),
    **{
        f"{a} by {b}": lambda x, _, a=a, b=b: _moved(x, INDICES[a], INDICES[b])
        for a, b in zip(INDICES, [*[*INDICES][1:], "same"], strict=True)
    },
}


def work(steps, shape, dtype):
    """The calls that a build takes, and the lines of its LLVM IR."""
    sizes = ([size or te.var("n") for size in shape] for _ in range(2))
    first, other = (te.placeholder(each, dtype) for each in sizes)
    with cProfile.Profile() as profile:
        y = reduce(lambda x, step: STEPS[step](x, other), steps, first)
        kernel = tedsl.build(schedules.auto(y), [first, other, y])
    calls = sum(entry.callcount for entry in profile.getstats())
    return np.array([calls, kernel.get_source().count("\n")])


def fuzz(seed):
    """What is wrong with the builds of one recipe, if anything."""
    rng = random.Random(seed)
    steps, dtype = rng.choices(list(STEPS), k=3), rng.choice(["uint8", "int32", "float32"])
    shape = rng.choice([(6, 10), (64, 64), (100, 37), (None, 16), (None, None)])
    small, large = (work(steps * count, shape, dtype) for count in (1, REPEATS))
    if (large <= np.maximum(MOST_GROWTH * small, SMALL)).all():
        return None
    return f"seed {seed}: {steps} on {dtype} {shape}: calls and lines {small}, and then {large}"


def main(count=100, first=0):
    os.environ["TEDSL_CACHE_MB"] = "0"
    found = [print(fault, flush=True) for n in range(count) if (fault := fuzz(first + n))]
    print(f"{len(found)} of {count} builds grow too fast")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
