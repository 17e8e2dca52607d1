"""The simplifier, the prover, intervals and isl, against a listing of every point."""

import random

import pytest

from tedsl import poly
from tedsl.arith import Facts, cancel, exact, highest, lowest, simplify, solve
from tedsl.ir import TRUE, ZERO, Binary, Buffer, Compare, Const, Load, new_var, show, within
from tests.arith.expressions import random_condition, random_index, value_of

i, j, n = new_var("i"), new_var("j"), new_var("n", "size")
VARIABLES = [i, j, n]


def random_nest(rng):
    """The facts inside two loops and a condition, the same as conditions, and the points."""
    stop = rng.choice([n, Const(4), (n + 3) // 4, n - 1])
    start, end = rng.choice([(ZERO, Const(4)), (ZERO, n), (i, i + 3), (Const(-2), i)])
    condition = random_condition(rng, VARIABLES, 1) if rng.random() < 0.5 else TRUE
    points = [
        {n: size, i: outer, j: inner}
        for size in (0, 1, 2, 5, 9)
        for outer in range(value_of(stop, {n: size}))
        for inner in range(*(value_of(x, {n: size, i: outer}) for x in (start, end)))
    ]
    facts = Facts().inside(i, ZERO, stop).inside(j, start, end).given(condition)
    conditions = [within(i, ZERO, stop), within(j, start, end), condition]
    return facts, conditions, [point for point in points if value_of(condition, point)]


@pytest.mark.parametrize("seed", range(3))
def test_simplifying_keeps_the_value(seed):
    rng = random.Random(seed)
    for _ in range(300):
        facts, _, points = random_nest(rng)
        expr = rng.choice([random_index, random_condition])(rng, VARIABLES, 3)
        simple = simplify(expr, facts)
        for point in points:
            assert value_of(simple, point) == value_of(expr, point), (expr, simple, point)


@pytest.mark.parametrize("seed", range(2))
def test_proofs_and_bounds_hold_at_every_point(seed):
    rng, proofs, bounds = random.Random(seed), 0, 0
    for _ in range(300):
        facts, _, points = random_nest(rng)
        expr = random_index(rng, VARIABLES, 3)
        running = rng.choice([{j}, {i, j}])
        proved = facts.nonnegative(exact(expr))
        low, high = (end(exact(expr), running, facts) for end in (lowest, highest))
        proofs, bounds = proofs + proved, bounds + bool(low and high)
        low, high = (end.expr() if end else None for end in (low, high))
        assert all(running.isdisjoint(end.variables) for end in (low, high) if end)
        for point in points:
            value = value_of(expr, point)
            assert value >= 0 or not proved, (expr, point)
            assert low is None or value_of(low, point) <= value, (expr, low, point)
            assert high is None or value <= value_of(high, point), (expr, high, point)
    assert proofs > 50 and bounds > 150


def test_isl_finds_exactly_the_sizes_at_which_a_point_exists():
    rng, answered = random.Random(0), 0
    for _ in range(120):
        _, conditions, points = random_nest(rng)
        test = random_condition(rng, VARIABLES, 2)
        actual = {point[n] for point in points if value_of(test, point)}
        assert poly.is_possible([*conditions, test]) or not actual
        witness = poly.find_witness([*conditions, test], VARIABLES)
        if witness and witness.certain:
            assert all(value_of(condition, witness.values) for condition in (*conditions, test))
        if (sizes := poly.sizes_where_possible([*conditions, test])) is not None:
            answered += 1
            assert {size for size in (0, 1, 2, 5, 9) if value_of(sizes, {n: size})} == actual
    assert answered > 80


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        ((i * 4 + j) // 4, "i"),
        ((i * 4 + j) % 4, "j"),
        ((i * 4 + j) // 8, "i // 2"),
        (i // 3 * 3 + i % 3, "i"),
        ((j * n + i) // n, "j"),
        (n // 2 // 2, "n // 4"),
        (Binary("min", i, n), "i"),
        (Compare("lt", j * n + i, n * 4), "True"),
    ],
)
def test_the_usual_indices_come_out_short(expr, text):
    assert show(simplify(expr, Facts().inside(i, ZERO, n).inside(j, ZERO, Const(4)))) == text


def test_nothing_is_assumed_of_data_that_may_overflow():
    data = Load(Buffer("x", (), "int64"), ())
    assert simplify(data * 4 // 4) is not data
    assert simplify(Compare("lt", data, data + 1)) is not TRUE


def test_sizes_cancel_and_solve():
    m = new_var("m", "size")
    assert cancel(n * m + m, n + 1) is m
    assert cancel(n + 1, m) is None
    assert solve(n * 2 + m, n)[:2] == (m, Const(2))
    assert solve(n * n, n).higher == (Const(1),) and solve(n // 2, n) is None
