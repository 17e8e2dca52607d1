"""Wherever isl's budget ends, the answer is "unknown": never an error, and never a wrong one."""

import pytest

from tedsl import poly
from tedsl.ir import ZERO, Compare, Const, all_of, any_of, new_var, within
from tedsl.poly import solver

N, K = new_var("n", "size"), new_var("k")
CONDITIONS = [within(K, ZERO, N), Compare("eq", K % 3, Const(2)), Compare("lt", K, Const(10))]


@pytest.mark.parametrize(
    "ask",
    [
        lambda: poly.find_witness(CONDITIONS, [K]),
        lambda: poly.maximum(K, CONDITIONS),
        lambda: poly.sizes_where_possible(CONDITIONS),
        lambda: poly.is_possible(CONDITIONS),
    ],
)
def test_the_budget_may_end_in_any_call(ask):
    right, context = ask(), solver._isl()[1]
    try:
        for budget in range(1, 20_000):
            context.set_max_operations(budget)
            answer = ask()
            if answer == right and budget > 400:
                break
            assert answer in (right, None, poly.Witness({}, False))
        assert answer == right
    finally:
        context.set_max_operations(solver._BUDGET)


def test_a_witness_is_found_where_fixing_one_value_empties_a_case():
    a, b, c = (new_var(name) for name in "abc")
    above = all_of(Compare("lt", a, b), Compare("lt", b, c), Compare("lt", c, N))
    below = all_of(Compare("lt", b, N), Compare("lt", a, c), Compare("le", c, b))
    for cases in (above, below), (below, above):
        witness = poly.find_witness([Compare("le", ZERO, a), any_of(*cases)], [a, b, c])
        assert witness.values == {N: 2, a: 0, b: 1, c: 1}
