"""Division by a symbolic size is a multiplication by its reciprocal, and exact."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import te
from tests.codegen.assembly import inner_loops
from tests.codegen.programs import X86


def divided(lanes, target="llvm"):
    n, x = te.var("n"), te.placeholder((te.var("count"),), "int64")
    quotient, remainder = te.compute(x.shape, lambda i: (x[i] // n, x[i] % n))
    s = te.create_schedule(quotient)
    if lanes:
        s[quotient].vectorize(quotient.op.axis[0], lanes)
    return tedsl.build(s, [x, n, quotient, remainder], target)


@pytest.mark.parametrize("lanes", [0, 4])
def test_quotients_and_remainders_are_numpys(lanes):
    kernel, random = divided(lanes), np.random.default_rng(0)
    for n in [0, 1, 2, 3, 7, 49, 500, 2**31 - 1, 2**32 + 1, 2**48 - 1]:
        multiples = random.integers(-(2**48), 2**48, 64) // max(n, 1) * n
        any_size = random.integers(-(2**63), 2**63, 200) >> random.integers(0, 64, 200)
        ends = [0, 1, -1, 2**63 - 1, -(2**63)]
        x = np.concatenate([multiples - 1, multiples, multiples + 1, any_size, ends])
        with np.errstate(divide="ignore"):
            assert_array_equal(kernel(x, n), np.divmod(x, n))


def test_a_size_that_is_negative_divides_indices():
    n = te.var("n")
    y = te.compute((41,), lambda i: (i - 20) // (n - 5) * 100 + (i - 20) % (n - 5))
    kernel, i = tedsl.build(te.create_schedule(y), [n, y]), np.arange(41) - 20
    for size in [0, 4, 6, 12]:
        assert_array_equal(kernel(size), i // (size - 5) * 100 + i % (size - 5))


@pytest.mark.parametrize("lanes", [0, 4])
def test_no_loop_holds_a_division(lanes):
    loops = inner_loops(divided(lanes, f"{X86} -mcpu=haswell"))
    assert loops and not any("div" in loop for loop in loops)


def test_a_quotient_of_a_loop_divided_by_a_size_needs_no_library():
    x = te.placeholder((te.var("m"), te.var("n")), "int32", "x")
    m, n = x.shape
    y = te.compute((m * n * 7,), lambda f: x[f // 7 // n, f // 7 % n] & 1)
    data = np.arange(15, dtype="int32").reshape(3, 5)
    kernel = tedsl.build(te.create_schedule(y), [x, y])
    assert kernel(data).tolist() == (data.ravel() & 1).repeat(7).tolist()
    z = te.compute((m * 7,), lambda f: x[f // 7 // n % m, 0] & 1)
    kernel = tedsl.build(te.create_schedule(z), [x, z])
    assert kernel(data).tolist() == (data[np.arange(21) // 7 // 5 % 3, 0] & 1).tolist()
    assert "i128" not in kernel.get_source("ll").split("\n", 4)[-1]
