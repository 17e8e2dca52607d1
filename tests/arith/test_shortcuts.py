"""What spares the prover its search must never disagree with plain Python."""

import itertools
import random

import pytest

from tedsl.arith import Facts, exact, simplify
from tedsl.arith.box import Box
from tedsl.ir import ONE, ZERO, Binary, Compare, Const, Select, new_var, rewrite
from tedsl.ir.evaluate import fold


def value_of(expr, values):
    def rule(node):
        if isinstance(node, Select):
            return node.a if node.condition.value else node.b
        return Const(values[node]) if node in values else fold(node)

    return rewrite(expr, rule).value


def random_index(rng, leaves, depth):
    if not depth:
        return rng.choice([*leaves, Const(rng.randint(-3, 5))])
    a, b = (random_index(rng, leaves, rng.randrange(depth)) for _ in "ab")
    op = rng.choice(["add", "sub", "mul", "floordiv", "mod", "min", "max", "select"])
    return Select(Compare("lt", a, b), b + 1, a) if op == "select" else Binary(op, a, b)


def test_a_box_holds_every_value():
    i, j, n = new_var("i"), new_var("j"), new_var("n", "size")
    box, rng = Box({i: (Const(-2), Const(3)), j: (ZERO, n)}), random.Random(0)
    points = [{i: a, j: b, n: c} for a in (-2, 0, 1, 2) for c in (1, 4) for b in range(c)]
    for _ in range(150):
        low, high = box.span(exact(index := random_index(rng, [i, j, n], 3)))
        assert all(low <= value_of(index, point) <= high for point in points), index


@pytest.mark.parametrize("seed", range(10))
def test_broadcast_sizes_and_indices_keep_their_values(seed):
    rng, i = random.Random(seed), new_var("i")
    sizes = [new_var(name, "size") for name in "abc"]
    made, index = list(sizes), i
    for _ in range(6):
        a, b = rng.choices(made, k=2)
        made.append(Select(Compare("ne", a, ONE), a, b))
    for size in rng.sample(made, 3):
        index = Select(Compare("ne", size, ONE), index, Const(rng.randint(0, 1)))
    for expr in made[-1], index:
        simple = simplify(expr, Facts())
        for values in itertools.product([0, 1, 5], repeat=3):
            point = {i: 3, **dict(zip(sizes, values, strict=True))}
            assert value_of(simple, point) == value_of(expr, point)
