"""sympy gives compound sizes their normal form, and its expressions may be sizes."""

import subprocess
import sys

import numpy as np
import pytest
import sympy
from numpy.testing import assert_array_equal

import tedsl
import topi
from tedsl import te

N, M = sympy.symbols("N M", integer=True, nonnegative=True)


def size_of(size):
    return te.placeholder((size,)).shape[0]


def learning(size, *others):
    """A kernel that gives the `n` that it learns from an array of the length `size(n, ...)`."""
    n = te.var("n")
    x = te.placeholder((size(n, *others),), "uint8", name="x")
    found = te.compute((), lambda: n)
    return tedsl.build(te.create_schedule(found), [x, *others, found])


def loads_sympy(shape):
    code = f"""
import sys
from tedsl import te
n = te.var("n")
x = te.placeholder({shape})
x * 2 + x
sys.exit("sympy" in sys.modules)
"""
    return subprocess.run([sys.executable, "-c", code]).returncode


def test_only_compound_sizes_load_sympy():
    assert not loads_sympy("(3, n, n + 0)")
    assert loads_sympy("(n * (n + 1),)")


def test_common_factors_cancel_in_a_shape():
    n, m = te.var("n"), te.var("m")
    assert str(size_of((n * n + 3 * n + 2) // (n + 1))) == "n + 2"
    assert str(size_of((n * m + n) // (2 * m + 2))) == "n // 2"
    assert size_of((n * n - 1) % (n + 1)) == 0


@pytest.mark.parametrize(
    "size",
    [
        lambda n, m: 2 * n % 8 % 4,
        lambda n, m: n * m // m,
        lambda n, m: (n * m + n) % (3 * m + 3),
        lambda n, m: (n * n + n) // (n + 1) // 2 + (n + 3) // 4,
    ],
)
def test_normal_forms_and_sympy_expressions_have_pythons_values(size):
    n, m = te.var("n"), te.var("m")
    zeros = te.compute((size(n, m),), lambda i: 0)
    kernel = tedsl.build(te.create_schedule(zeros), [n, m, zeros])
    formula = te.to_sympy(size(n, m))
    for a in range(9):
        with np.errstate(divide="ignore"):
            assert len(kernel(a, 0)) == size(np.int64(a), np.int64(0))
        for b in range(1, 4):
            values = {te.to_sympy(n): sympy.Integer(a), te.to_sympy(m): sympy.Integer(b)}
            assert len(kernel(a, b)) == size(a, b) == formula.xreplace(values)


@pytest.mark.parametrize(
    "size",
    [
        N**2 + 2 * N,
        N // 2,
        sympy.ceiling(N / 4),
        N % 3,
        sympy.Max(N - 3, 1),
        N * (N + 1) / 2,
        sympy.Integer(5),
    ],
    ids=str,
)
def test_a_sympy_expression_is_a_size(size):
    x = te.placeholder((N,), "int32")
    y = te.compute(size, lambda i: i + N)
    kernel = tedsl.build(te.create_schedule(y), [x, y])
    for length in range(7):
        expected = np.arange(int(size.subs(N, length))) + length
        assert_array_equal(kernel(np.zeros(length, "int32")), expected)


def test_equal_symbols_are_one_size():
    a = te.placeholder((N, M))
    b = te.placeholder((sympy.Symbol("M", integer=True, nonnegative=True), 2))
    assert a.shape[1] == b.shape[0]
    assert te.to_sympy(topi.reshape(a, (-1,)).shape[0]) == N * M
    k = te.reduce_axis((0, M))
    c = te.compute((N, 2), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    with pytest.raises(tedsl.ShapeError, match="M"):
        tedsl.build(te.create_schedule(c), [a, b, c])(np.ones((2, 3), "f"), np.ones((4, 2), "f"))


def test_to_sympy_names_variables_and_comes_back():
    first, second = te.var("n"), te.var("n")
    n, other = sympy.symbols("n n_2", integer=True, nonnegative=True)
    assert te.to_sympy(7) == 7
    assert te.to_sympy(first + 2 * second) == n + 2 * other
    assert te.to_sympy((first + 1) // 2) == sympy.floor((n + 1) / 2)
    assert size_of(3 * te.to_sympy(first + 1)) == 3 * first + 3


@pytest.mark.parametrize(
    ("size", "message"),
    [
        (sympy.Symbol("x"), "integer=True"),
        (N / 2, "a fraction is written with //"),
        (sympy.sqrt(N), r"`sqrt\(N\)` is no size"),
        (2**N, "is no size"),
    ],
    ids=str,
)
def test_what_may_not_be_a_whole_number_is_no_size(size, message):
    with pytest.raises(tedsl.DTypeError, match=message):
        te.placeholder((size,))


@pytest.mark.parametrize(
    "size",
    [
        lambda n: n * n,
        lambda n: n**3 + 5,
        lambda n: (n + 2) * (2 * n + 1),
        lambda n: n * (n + 1) // 2,
        lambda n: 3 * n // 2,
    ],
)
def test_a_call_learns_a_variable_from_a_polynomial(size):
    kernel = learning(size)
    for n in (0, 1, 2, 7, 100):
        assert kernel(np.zeros(size(n), "uint8")) == n
    with pytest.raises(tedsl.ShapeError, match="x"):
        kernel(np.zeros(size(7) + 1, "uint8"))


def test_a_polynomial_may_use_sizes_that_are_known():
    kernel = learning(lambda n, m: m * n * n + n, te.var("m"))
    assert kernel(np.zeros(2**16 * 9 + 3, "uint8"), 2**16) == 3


@pytest.mark.parametrize("size", [lambda n: n // 2, lambda n: (n - 3) * (n - 3), lambda n: n % 4])
def test_a_size_that_two_values_share_teaches_nothing(size):
    with pytest.raises(tedsl.DefinitionError, match="n cannot be learnt"):
        learning(size)
