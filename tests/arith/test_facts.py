"""Work is shared under the outermost facts that concern it, and nothing that they tell is lost."""

from tedsl.arith import Facts, simplify
from tedsl.ir import ZERO, Compare, Const, new_var

n, i, j = new_var("n", "size"), new_var("i"), new_var("j")


def test_a_constant_loop_and_its_cases_concern_only_its_variable():
    outer = Facts().inside(i, ZERO, n)
    case = outer.inside(j, ZERO, Const(6)).given(Compare("eq", j, Const(2)))
    assert case.concerning(frozenset([i, n])) is outer
    assert case.concerning(frozenset([i, j])) is case


def test_a_condition_reaches_a_loop_whose_bounds_use_its_variable():
    triangle = Facts().inside(i, ZERO, Const(100)).inside(j, ZERO, i)
    assert simplify(j % 8, triangle) is j % 8
    assert simplify(j % 8, triangle.given(Compare("lt", i, Const(8)))) is j


def test_a_condition_on_a_size_settles_its_quotient_inside_loops():
    small = Facts().inside(i, ZERO, n).given(Compare("lt", n, Const(16)))
    assert simplify(n // 16, small.inside(j, ZERO, n)) is ZERO
