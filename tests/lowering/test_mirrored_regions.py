"""A producer that is read through a mirrored border is still computed a strip at a time."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import te

MIRRORS = {
    "reflect": lambda i, n: te.if_then_else(i < 0, -i, te.if_then_else(i >= n, 2 * n - 2 - i, i)),
    "symmetric": lambda i, n: te.if_then_else(
        i >= n, 2 * n - 1 - i, te.if_then_else(i < 0, -1 - i, i)
    ),
    "reflect by abs": lambda i, n: n - 1 - te.abs(n - 1 - te.abs(i)),
}


@pytest.mark.parametrize("n", [100, te.var("n")])
@pytest.mark.parametrize("mode", MIRRORS)
def test_a_strip_needs_only_its_own_rows_and_their_neighbours(mode, n):
    x, mirror = te.placeholder((n,), "int64", "x"), MIRRORS[mode]
    a = te.compute(x.shape, lambda i: x[i] * 3, name="a")
    b = te.compute(x.shape, lambda i: a[mirror(i - 2, n)] - a[mirror(i + 2, n)], name="b")
    s = te.create_schedule(b)
    s[a].compute_at(s[b], s[b].split(b.op.axis[0], 16)[0])
    assert int(re.search(r"a = empty\(\((\d+),\)", str(tedsl.lower(s, [x, b])))[1]) < 40

    kernel = tedsl.build(s, [x, b])
    for length in [100] if isinstance(n, int) else [3, 16, 17, 33, 100]:
        data = np.arange(length) ** 2
        padded = 3 * np.pad(data, 2, mode.split()[0])
        assert_array_equal(kernel(data), padded[:-4] - padded[4:])
