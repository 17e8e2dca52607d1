"""A partly indexed tensor, inside a formula."""

import numpy as np
import pytest

import tedsl
from tedsl import te


def test_a_short_row_unpacks_into_its_elements():
    def determinants(m):
        def at(i):
            (a, b), (c, d) = m[i]
            return a * d - b * c

        return te.compute(m.shape[:1], at)

    m = np.arange(20).reshape(5, 2, 2) ** 2
    assert tedsl.jit(determinants)(m).tolist() == np.linalg.det(m).round().tolist()


@pytest.mark.parametrize("length", [65, te.var("n")])
def test_going_through_a_long_row_in_python_names_the_reduction(length):
    x = te.placeholder((4, length), name="x")
    with pytest.raises(TypeError, match=r"a row of x has .* te\.sum"):
        te.compute((4,), lambda i: sum(x[i]))
