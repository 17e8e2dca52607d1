"""Random computations, whose gradients must agree with finite differences and with PyTorch.

python -m tests.fuzz.gradients [count] [first seed]

A computation is text. It is tensors to tedsl, and Python loops over scalars to PyTorch.
"""

import itertools
import random
import sys

import numpy as np

from tedsl import te
from tests.autodiff.checking import check, interpreter_of, normal, pullback

PLACES = np.array([3, 0, 3, 1, 2, 0, 4])
BORDERS = ["clamp", "wrap", "zero", "zero"]
INDICES = [
    *["{a}"] * 5,
    "{a} + {b}",
    "{a} - {b} + {n}",
    "{n} * {a} + {b}",
    "{n} - {a}",
    "({a} + {n}) // 2",
    "({a} * 3 + {b}) % ({n} + 1)",
    "abs({a} - {n})",
    "{a} * {b}",
    "places[{a} % 7]",
    "{n}",
]
FORMULAS = [
    "{a} * {b}",
    "{a} - {b}",
    "m.sin({a})",
    "m.tanh({a} + {b})",
    "{a} / (2 + m.cos({b}))",
    "m.maximum({a}, {b} + 0.3)",
    "choose({a} > 0.1, lambda: m.log({a}), lambda: {b})",
    "choose({i} <= {j}, lambda: {a}, lambda: {b})",
]
RANGES = ["0, 3", "1, 3", "0, {i} + 1", "{i}, {i} + 2", "{i}, 3", "0, places[{i} % 7]"]
REDUCERS = ["sum", "sum", "sum", "max", "prod", "fold"]


class Text:
    def __init__(self, seed):
        self.rng, self.ranks = random.Random(seed), {"t0": 2, "t1": 1}

    def index(self, loops):
        a, b = self.rng.choices(loops, k=2)
        return self.rng.choice(INDICES).format(a=a, b=b, n=self.rng.randint(1, 3))

    def formula(self, loops, depth):
        rng = self.rng
        if depth == 0 or rng.random() < 0.2:
            name = rng.choice([*self.ranks, list(self.ranks)[-1]])
            index = ", ".join(self.index(loops) for _ in range(self.ranks[name]))
            return f"read({name}, {rng.choice(BORDERS)!r}, {index})"
        i, j = rng.choices(loops, k=2)
        if rng.random() < 0.35:
            k = f"k{len(loops)}"
            term, bounds = self.formula([*loops, k], depth - 1), rng.choice(RANGES).format(i=i)
            return f"over({rng.choice(REDUCERS)!r}, {bounds}, lambda {k}: {term})"
        a, b = (self.formula(loops, depth - 1) for _ in range(2))
        return f"({rng.choice(FORMULAS).format(a=a, b=b, i=i, j=j)})"

    def stage(self):
        rng, name = self.rng, f"t{len(self.ranks)}"
        loops = ["i", "j"][: rng.randint(1, 2)]
        shape, names = tuple(rng.randint(1, 4) for _ in loops), ", ".join(loops)
        value, kind = (
            self.formula(loops, 2),
            rng.choice(["compute"] * 4 + ["recurrence", "scatter"]),
        )
        if kind == "scatter":
            combine = rng.choice([None, "add", "mul"])
            write = f"lambda {names}: (({self.index(loops)}) % 5, {value})"
            line = f"scatter(t1, {shape}, {write}, {combine!r})"
        elif kind == "recurrence":
            back = ", ".join(["i - 1", *(self.index(loops) for _ in loops[1:])])
            step = f"m.sin(read(r, 'zero', {back})) + {value}"
            line = f"recurrence({shape}, lambda r, {names}: {step})"
        else:
            line = f"compute({shape}, lambda {names}: {value})"
        self.ranks[name] = 1 if kind == "scatter" else len(loops)
        return f"{name} = {line}"

    def program(self):
        lines = [self.stage() for _ in range(self.rng.randint(1, 3))]
        return "\n    ".join(["def f(t0, t1):", *lines, f"return {list(self.ranks)[-1]}"])


class InTedsl:
    m = te

    def __init__(self):
        self.places, self.compute = te.constant(PLACES), te.compute

    def choose(self, condition, a, b):
        return te.if_then_else(condition, a(), b())

    def read(self, x, border, *index):
        pairs = list(zip(index, x.shape, strict=True))
        if border == "zero":
            return te.if_then_else(te.all(*((i >= 0) & (i < n) for i, n in pairs)), x(*index), 0)
        return x(*(i % n if border == "wrap" else te.clamp(i, 0, n - 1) for i, n in pairs))

    def over(self, reducer, start, stop, term):
        k = te.reduce_axis((start, stop))
        if reducer == "fold":
            return te.fold(te.const(0.5, "float64"), lambda s: te.sin(s) + term(k), axis=k)
        total = getattr(te, reducer)(term(k), axis=k)
        return te.if_then_else(te.isinf(total), 0, total) if reducer == "max" else total

    def recurrence(self, shape, element):
        return te.recurrence(shape, "float64", element)

    def scatter(self, start, shape, write, combine):
        return te.scatter(
            start, shape, write, (lambda a, b: a * b) if combine == "mul" else combine
        )


class InPyTorch:
    """Arrays of objects, each a scalar that autograd follows."""

    def __init__(self):
        import torch

        self.m, self.places = torch, PLACES
        self.number = lambda value: torch.tensor(value, dtype=torch.float64)

    def choose(self, condition, a, b):
        return a() if condition else b()

    def read(self, x, border, *index):
        pairs = list(zip(index, x.shape, strict=True))
        if border == "zero":
            return x[index] if all(0 <= i < n for i, n in pairs) else self.number(0)
        return x[tuple(i % n if border == "wrap" else min(max(i, 0), n - 1) for i, n in pairs)]

    def over(self, reducer, start, stop, term):
        terms, state = [term(k) for k in range(start, stop)], self.number(0.5)
        if reducer == "fold":
            for value in terms:
                state = state.sin() + value
            return state
        return getattr(self.m.stack(terms), reducer)() if terms else self.number(reducer == "prod")

    def recurrence(self, shape, element):
        result = np.empty(shape, object)
        for index in np.ndindex(shape):
            result[index] = element(result, *index)
        return result

    def compute(self, shape, element):
        return self.recurrence(shape, lambda _, *index: element(*index))

    def scatter(self, start, shape, write, combine):
        result = start.copy()
        for at, value in itertools.starmap(write, np.ndindex(shape)):
            result[at] = {None: value, "add": result[at] + value, "mul": result[at] * value}[
                combine
            ]
        return result


def _defined(text, library):
    scope = {name: getattr(library, name) for name in dir(library) if not name.startswith("_")}
    exec(text, scope)
    return scope["f"]


def _compare_with_pytorch(text, function, arrays):
    library = InPyTorch()
    tensors = [library.m.tensor(x, requires_grad=True) for x in arrays]
    result = _defined(text, library)(
        *(library.compute(x.shape, lambda *i, x=x: x[i]) for x in tensors)
    )
    head = normal(*result.shape, seed=5)
    total = sum(result[i] * head[i] for i in np.ndindex(head.shape)) + 0 * tensors[0].sum()
    expected = library.m.autograd.grad(total, tensors, materialize_grads=True)
    found = interpreter_of(pullback(function), (head, *arrays))(head, *arrays)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), 1e-9, 1e-9)


def fuzz(seed, pytorch=False, **options):
    text = Text(seed).program()
    arrays = normal(3, 4, seed=seed), normal(5, seed=seed)
    try:
        function = _defined(text, InTedsl())
        if pytorch:
            _compare_with_pytorch(text, function, arrays)
        else:
            check(function, *arrays, **options)
    except Exception as error:
        error.add_note(f"seed {seed}:\n{text}")
        raise


def main(count=1000, first=0):
    for seed in range(first, first + count):
        fuzz(seed, pytorch=seed % 2 == 1, compiled=seed % 10 == 0, twice=seed % 8 == 2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
