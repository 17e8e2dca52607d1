"""The expression fuzzer: `python -m tests.fuzz.expressions --count 1000 --seed 0`.

Each seed names a random formula over all dtypes, with scalars, casts, gathers, reductions and
folds. Under a random loop shape, the kernel must give exactly the interpreter's answer.
"""

import argparse
import faulthandler
import operator
import random

import ml_dtypes  # noqa: F401  (It gives NumPy bfloat16.)
import numpy as np

import tedsl
from tedsl import te
from tedsl.ir import dtypes
from tedsl.lang.interpreter import interpret
from tests.fuzz.schedules import TARGETS

BINARY = [
    *(getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "pow")),
    *(getattr(operator, name) for name in ("and_", "or_", "xor", "lshift", "rshift")),
    *(getattr(operator, name) for name in ("lt", "le", "eq", "ne")),
    *(te.minimum, te.maximum, te.truncdiv, te.truncmod, te.copysign),
]
UNARY = [operator.neg, operator.invert, te.abs, te.floor, te.round, te.isnan, te.bit_length]
UNARY += [te.popcount]
ROUNDED_APART = (operator.mul, operator.pow)  # On floats, by fusing or by approximation.
LITERALS = [0, 1, -1, 2, 3, 7, 8, 63, 64, 100, -128, 2**31, 0.5, True]
LITERALS += [-(2**63), -(2**63) + 5, 2**61 + 1, 2**63 - 6, 2**63 - 1]  # Some wrap mid-vector.


def awkward_values(rng, dtype, count):
    if dtypes.is_float(dtype):
        pool = [0, 1, -1, 0.5, -2.5, 3, 100, 6e4, -6e4, 2**-20, np.inf, -np.inf, np.nan]
        pool += [3e9, -1e19, 1e19] * (dtype != "float16")
    else:
        low, high = dtypes.limits(dtype)
        pool = [n for n in (*range(-3, 10), 31, 64, 100) if low <= n <= high]
        pool += [low, low + 1, high, high - 1, high // 2 + 1]
    return np.array([rng.choice(pool) for _ in range(count)], dtype)


class Formula:
    """Random expressions, and the inputs that they have come to use."""

    def __init__(self, rng):
        self.rng, self.length, self.given = rng, rng.choice([5, 16, 21]), {}
        self.size = rng.choice([self.length, te.var("n")])
        self.tensor()

    def tensor(self):
        dtype = self.rng.choice([*dtypes.ALL, "int64", "int32"])
        x = te.placeholder((self.size,), dtype, name="x")
        self.given[x] = awkward_values(self.rng, dtype, self.length)
        return x

    def leaf(self, scope):
        rng, choice = self.rng, self.rng.random()
        if choice < 0.45:
            return self.tensor()[scope[0]]
        if choice < 0.55:
            scalar = te.scalar("a", rng.choice(dtypes.ALL))
            self.given[scalar] = awkward_values(rng, scalar.dtype, 1).item()
            return scalar
        return rng.choice([*scope, self.size] if choice < 0.8 else LITERALS)

    def value(self, scope, depth):
        while True:
            try:
                with np.errstate(all="ignore"):
                    value = self.operation(scope, depth) if depth else self.leaf(scope)
            except (tedsl.DTypeError, tedsl.DefinitionError):
                continue
            if depth == 0 or isinstance(value, te.Value):
                return value

    def operation(self, scope, depth):
        rng, choice = self.rng, self.rng.random()

        def part(*more):
            return self.value([*scope, *more], rng.randrange(depth))

        def typed(*more):
            return te.maximum(value := part(*more), value)

        def index():
            wild = typed().astype("int64")
            return rng.choice([wild % self.size, te.maximum(te.minimum(wild, self.size - 1), 0)])

        if choice < 0.12:
            return self.conversion(typed(), index)
        if choice < 0.5:
            op, a, b = rng.choice(BINARY), typed(), part()
            if op is te.copysign:
                a, b = (te.if_then_else(x != x, 0, x) for x in (a, typed()))
            result = op(*rng.sample([a, b], 2))
            return None if op in ROUNDED_APART and dtypes.is_float(result.dtype) else result
        if choice < 0.58:
            return rng.choice(UNARY)(typed())
        if choice < 0.72:
            return typed().astype(rng.choice(dtypes.ALL))
        if choice < 0.82:
            return te.if_then_else(part(), part(), part())
        if choice < 0.88:
            return self.tensor()[index()]
        k = te.reduce_axis((rng.choice([0, -2, scope[0], index()]), rng.choice([3, index()])))
        where = rng.choice([None, part(k)])
        if choice < 0.94:
            item = typed(k)
            exact = [] if dtypes.is_float(item.dtype) else [te.sum, te.prod]
            return rng.choice([te.max, te.min, *exact])(item, axis=k, where=where)
        until = rng.choice([None, lambda s: typed(k, s) > 2])
        return te.fold(
            typed(), lambda s: typed(k, s).astype(s.dtype), axis=k, where=where, until=until
        )

    def conversion(self, value, index):
        """These also give values of narrow ranges, from which lanes are narrowed."""
        rng, dtype = self.rng, self.rng.choice(dtypes.ALL)
        match rng.randrange(5):
            case 0:
                return te.clamp(value, *sorted(rng.sample([-(2**15), -3, 0, 9, 255, 2**16], 2)))
            case 1:
                return te.saturate(value, dtype)
            case 2:  # The sign and the payload of a NaN are not promised.
                return None if dtypes.is_float(value.dtype) else te.reinterpret(value, dtype)
            case 3:
                return te.constant(awkward_values(rng, dtype, 32))[index() % 32]
        return value.astype(rng.choice(["uint8", "int8"])).astype("int32") * rng.choice([1, 129])


def check(seed):
    """Assert that the formula of this seed compiles to what it means."""
    formula = Formula(rng := random.Random(seed))
    outputs = te.compute((formula.size,), lambda i: [formula.value([i], 4) for _ in range(2)])
    s = te.create_schedule(outputs)
    stage = s[outputs[0]]
    outer, inner = stage.split(stage.loops[0], rng.choice([3, 4, 8, 16]))
    rng.choice([stage.vectorize, stage.vectorize, stage.unroll, stage.parallel])(inner)
    if rng.random() < 0.3:
        for tensor in s.extract_reductions(outputs[0]):
            s[tensor].vectorize(s[tensor].loops[-1]) if s[tensor].loops else None
            s[tensor].compute_at(stage, rng.choice([outer, inner]))
    try:
        kernel = tedsl.build(s, [*formula.given, *outputs], rng.choice(TARGETS))
        results = kernel(*formula.given.values())
    except tedsl.ShapeError as error:
        assert "does not fit in int64" in str(error)
        return
    for result, wanted in zip(results, interpret(outputs, formula.given), strict=True):
        np.testing.assert_array_equal(result, wanted, f"seed {seed}", strict=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    faulthandler.enable()
    for number in range(options.seed, options.seed + options.count):
        check(number)
