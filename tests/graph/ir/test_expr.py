import numpy as np
import pytest

import tedsl
from tedsl import graph, te

X, Y = graph.var("x", (3,)), graph.var("y", (3,))
A, B = np.array([0, 1, 2], "float32"), np.array([0, np.nan, 3], "float32")


def test_equality_is_element_wise_as_a_value():
    def results(where, x, y):
        masks = x == y, x != y, y == y, 1 == x, A == y, (x == 0) | (y == 3)  # noqa: SIM300
        return where(x == 0, 9.0, x), x * (x != 1), *masks

    found = graph.build(graph.Function([X, Y], results(graph.where, X, Y)))(A, B)
    for ours, expected in zip(found, results(np.where, A, B), strict=True):
        assert (ours.dtype, ours.tolist()) == (expected.dtype, expected.tolist())


def test_equality_chooses_a_branch():
    run = graph.build(graph.If(graph.sum(X) == 3, X, -X))
    assert (run(A).tolist(), run(2 * A).tolist()) == ([0, 1, 2], [0, -2, -4])


def test_a_value_is_compared_with_a_size():
    n = te.var("n")
    x = graph.var("x", (n,), "int64")
    assert graph.build(x == n)(np.array([2, 5])).tolist() == [True, False]


def test_equality_as_a_truth_value_asks_whether_two_nodes_are_one():
    assert X == X and X != Y and not (X == Y) and not (X != X)  # noqa: SIM201, SIM202
    assert not (X == 0) and X != 0 and X != A and X != [1, 2] and X != 2**80  # noqa: SIM201
    assert (X == X) & (Y != X) and (X == Y) | True and (X == X) == True  # noqa: E712
    assert X in [Y, 3, "x", None, X] and Y not in (X, A) and [X, Y].index(Y) == 1
    assert {X: 1, Y: 2}[Y] == 2 and (X, Y) == (X, Y)


def test_what_has_no_elements_is_compared_to_a_plain_bool():
    function = graph.Function([X], X)
    assert (function == function) is True and (X == None) is False and (X != "x") is True  # noqa: E711


def test_other_values_have_no_truth():
    for value in (X, X < 1, (X == 1) & (X < 1), (X == 1) + 1):
        with pytest.raises(tedsl.DTypeError, match="no truth value"):
            bool(value)


def test_a_comparison_with_a_list_is_refused_as_a_value():
    with pytest.raises(tedsl.DTypeError, match="cannot type equal"):
        graph.build(graph.where(X == [0, 1, 2], X, Y))
