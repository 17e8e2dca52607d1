"""Wherever isl's budget ends, the answer is "unknown": never an error, and never a wrong one."""

import pytest

from tedsl import poly
from tedsl.ir import ZERO, Compare, Const, new_var, within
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
