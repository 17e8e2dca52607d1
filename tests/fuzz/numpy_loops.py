"""Random NumPy loops that assign, compiled in steps, against NumPy.

python -m tests.fuzz.numpy_loops [count] [first seed]
"""

import random
import sys

import numpy as np

import tedsl
from tests.tracing.against_numpy import assert_same

STATEMENTS = [
    "{a}[t] = {b}[t + 1] - t",
    "{a}[t] = {a}[t - 1] + {b}[0]",
    "{a}[:, t] += {b}[t]",
    "{a}[0] = {a}[-1]",
    "{a}[:, 0] = {a}[::-1, 0]",
    "{a}[t, : t + 1] = {a}[: t + 1, t] * 3",
    "{a}[1:t + 2, 3] = {a}[:t + 1, 3]",
    "{a}[t, t] = {b}[:t + 1, 2] @ {a}[1, :t + 1]",
    "{a}[1:-1] = {b}[2:] - {a}[:-2]",
    "{a} += {b}.T",
    "{a} *= 2 * t + 1",
    "{a}[{b} % 3 == 0] = t",
    "{a}[[t, 40], [1, t]] = 7",
    "{a}, {b} = {b}, {a}",
    "{a} = {b}.copy()",
    "{a} = np.roll({b}, t, 1)",
    "total = total + {a}[t]",
    "kept.append({a}.sum(0))",
    "kept[0] = {a}.copy()",
]


def program(seed):
    rng = random.Random(seed)
    pairs = (rng.choices(["x", "y"], k=2) for _ in range(rng.randint(2, 5)))
    body = [rng.choice(STATEMENTS).format(a=a, b=b) for a, b in pairs]
    head = [
        "def f(x, y):",
        "total, kept = x[0] * 1, [y + 1]",
        f"for t in range({rng.choice([5, 18])}):",
    ]
    return "\n    ".join([*head, *(f"    {line}" for line in body), "return total, kept[:3]"])


def fuzz(seed):
    """The arrays are large enough to be written over in place, and integers wrap alike."""
    text, scope = program(seed), {"np": np}
    exec(text, scope)
    ours = np.random.default_rng(seed).integers(-9, 10, (2, 64, 64))
    theirs = ours.copy()
    try:
        results = tedsl.jit(scope["f"], inplace=True)(*ours)
        assert_same((results, ours), (scope["f"](*theirs), theirs))
    except Exception as error:
        error.add_note(f"seed {seed}:\n{text}")
        raise


def main(count=200, first=0):
    for seed in range(first, first + count):
        fuzz(seed)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
