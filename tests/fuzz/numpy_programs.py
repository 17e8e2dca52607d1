"""Random NumPy programs with views and assignment. Each gives NumPy's answer, or is refused.

python -m tests.fuzz.numpy_programs [count] [first seed]
"""

import random
import sys

import numpy as np

import tedsl
from tests.tracing.against_numpy import assert_same, interpreted

VIEWS = [
    *["{a}[{key}]"] * 4,
    "{a}",
    "{a}.T",
    "{a}.reshape(-1)",
    "{a}.ravel()",
    "{a}.reshape(2, -1)",
    "{a}.squeeze()",
    "{a}.swapaxes(0, -1)",
    "np.flip({a}, 0)",
    "np.expand_dims({a}, 1)",
    "np.split({a}, [1])[1]",
    "np.einsum('...i->i...', {a})",
    "np.diagonal({a})",
]
COPIES = [
    "{a}[{picks}]",
    "{a} + {b}",
    "{a} * 2",
    "+{a}",
    "{a}.copy()",
    "{a}.flatten()",
    "{a}.astype('int64')",
    "{a}.sum(0)",
    "np.zeros_like({a})",
    "np.ones({a}.shape, 'int64')",
    "np.roll({a}, 1, 0)",
    "np.where({a} == {b}, 1, {a})",
]
WRITES = [
    "{a}[{key}] = {number}",
    "{a}[{key}] = {b}[{key}]",
    "{a}[{key}] = {b}[{other}]",
    "{a}[{key}] += {b}[{key}]",
    "{a}[{key}] *= 3",
    "{a}[1:] = {a}[:-1]",
    "{a}[{picks}] = {number}",
    "{a}[{picks}] = {a}[{picks}] - 1",
    "{a}[{picks}] += 5",
    "{a}[{a} % 2 == 0] *= 3",
    "{a}[{a} > 2] = {b}[{a} > 2]",
    "{a} += {b}",
    "{a} -= {number}",
    "{a}.fill({number})",
    "np.add({b}, 1, out={a})",
    "np.add.at({a}, [0, 0], 2)",
    "np.copyto({a}, {b}, where={a} > 0)",
]
REFUSALS = ["depends on the layout", "is not static"]


def _entry(rng):
    def bound():
        return rng.choice(["", "", rng.randint(-4, 4)])

    return rng.choice(
        [str(rng.randint(-2, 2)), ":", "None", "...", f"::{rng.choice([-2, -1, 2])}"]
        + [f"{bound()}:{bound()}"] * 4
    )


def _statement(rng, names):
    a, b = rng.choice(names), rng.choice(names)
    key, other = (", ".join(_entry(rng) for _ in range(rng.randint(1, 3))) for _ in range(2))
    pick = rng.choice(["[1, 0]", "[-1]", "[[0], [1]]", f"{b} > 1"])
    picks = rng.choice([pick, f"{_entry(rng)}, {pick}", f"{pick}, {_entry(rng)}", f"{pick}, [0]"])
    if rng.random() < 0.5:
        template = rng.choice(WRITES)
    else:
        template = f"v{len(names)} = {rng.choice(VIEWS + COPIES)}"
    return template.format(a=a, b=b, key=key, other=other, picks=picks, number=rng.randint(-9, 9))


def _arguments(seed):
    """The second is not C-ordered."""
    data = np.random.default_rng(seed).integers(-5, 6, (3, 12))
    return data[0].reshape(3, 4).copy(), data[1].reshape(4, 3).copy().T, data[2, :4].copy()


def program(seed):
    """The text of a function that NumPy accepts."""
    rng, names, lines = random.Random(seed), ["v0", "v1", "v2"], []

    def run(statements):
        scope = dict(zip(names, _arguments(seed), strict=False), np=np)
        exec("\n".join(statements), scope)
        return scope

    while len(lines) < 8:
        line = _statement(rng, names)
        try:
            scope = run([*lines, line])
        except (AttributeError, IndexError, TypeError, ValueError):
            continue
        new = scope.get(f"v{len(names)}")
        if new is None or isinstance(new, np.ndarray):
            lines.append(line)
            names += [] if new is None else [f"v{len(names)}"]
    return "\n    ".join(["def f(v0, v1, v2):", *lines, f"return {', '.join(names[3:])}"])


def fuzz(seed, compiled=False):
    """Whether the program was traced. If it was, it must agree with NumPy."""
    text, scope = program(seed), {"np": np}
    exec(text, scope)
    ours, theirs = _arguments(seed), _arguments(seed)
    try:
        if compiled:
            results = tedsl.jit(scope["f"], inplace=True)(*ours)
        else:
            results = interpreted(scope["f"], *ours, inplace=True)
        assert_same((results, ours), (scope["f"](*theirs), theirs))
    except Exception as error:
        # NumPy's `ufunc.at` writes even to a read-only view.
        reasons = [*REFUSALS, "is read-only"] if ".at(" in text else REFUSALS
        if isinstance(error, tedsl.TedslError) and any(why in str(error) for why in reasons):
            return False
        error.add_note(f"seed {seed}:\n{text}")
        raise
    return True


def main(count=1000, first=0):
    seeds = range(first, first + count)
    print(sum(fuzz(seed, compiled=seed % 10 == 0) for seed in seeds), "of", count, "traced")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
