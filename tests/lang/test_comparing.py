"""`==` between tensors is element-wise as a value, and identity as a truth value."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
import topi
from tedsl import te
from tests.lang.running import check, like

A, B = np.int32([[0, 1, 2], [2, 1, 0]]), np.int32([0, 5, 2])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: a == b, A == B),
        (lambda a, b: a != b, A != B),
        (lambda a, b: a == a, A == A),
        (lambda a, b: a * (a != b), A * (A != B)),
        (lambda a, b: ~(a == b) | (a == 0), ~(A == B) | (A == 0)),
        (lambda a, b: (a == b) == (b != a), np.zeros_like(A, bool)),
        (lambda a, b: (a == b).astype("int8"), (A == B).astype("int8")),
        (lambda a, b: topi.where(a == b, 9, a), np.where(A == B, 9, A)),
        (lambda a, b: topi.sum(a == b, axis=1), np.sum(A == B, axis=1)),
        (lambda a, b: te.compute((3,), lambda j: (a == b)[0, j]), (A == B)[0]),
    ],
)
def test_a_comparison_used_as_a_value_is_element_wise(function, expected):
    a, b = like(A, "a"), like(B, "b")
    check(function(a, b), {a: A, b: B}, expected)
    assert_array_equal(tedsl.jit(function)(A, B), expected, strict=True)


def test_a_comparison_used_as_a_truth_value_asks_whether_two_tensors_are_one():
    a, b, c = te.placeholder((2, 3)), te.placeholder((2, 3)), te.placeholder((7,), "int8")
    assert a == a and a != b and bool(a == c) is False
    assert c in [a, b, None, "c", c] and c not in (a, b)
    assert [a, b, c].index(c) == 2 and [a, b] == [a, b] and [a, b] != [b, a]
    assert {a: 1, b: 2}[b] == 2


def test_searching_a_list_requires_nothing_of_symbolic_sizes():
    a, b = te.placeholder((te.var("n"),)), te.placeholder((te.var("m"),))
    assert a not in [b]
    ends = te.compute((), lambda: a[0] + b[0])
    kernel = tedsl.build(te.create_schedule(ends), [a, b, ends])
    assert kernel(np.ones(2, "float32"), np.ones(3, "float32")) == 2


def test_a_comparison_that_cannot_be_made_is_refused_where_it_is_used():
    a, b = te.placeholder((2,)), te.placeholder((3,))
    with pytest.raises(tedsl.ShapeError, match=r"cannot broadcast shapes \(2,\) and \(3,\)"):
        (a == b) * 2
    with pytest.raises(tedsl.DTypeError, match="but got 'text'"):
        (a == "text") * 2
