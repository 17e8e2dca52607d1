"""Long float sums on the default schedules, against float64."""

import numpy as np
import pytest

import tedsl
from tedsl import te

N = 3 << 19


def by_fixed_rows(x):
    def row(c):
        k = te.reduce_axis((0, x.shape[0] - c), name="k")
        return te.sum(x[k, c], axis=k)

    return te.compute(x.shape[1:], row)


SUMS = {
    "all": (lambda x: x.sum(), None),
    "columns": (lambda x: x.sum(0), None),
    "rows": (lambda x: x.reshape(2, -1).sum(1), None),
    "wide columns": (lambda x: x.reshape(-1, 192).sum(0), None),
    "gram": (lambda x: x.T @ x, None),
    "wide gram": (lambda x: x.reshape(-1, 24).T @ x.reshape(-1, 24), None),
    "squares": (lambda x: (x * x).mean(0), None),
    "two in a formula": (lambda x: x.sum(0) / (x * x).sum(0), None),
    "triangle": (by_fixed_rows, lambda x: [x[: len(x) - c, c].sum() for c in range(3)]),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_is_within_a_hundred_thousandth(name, dynamic):
    function, oracle = SUMS[name]
    x = np.random.default_rng(0).uniform(250, 320, (N, 3)).astype("float32")
    expected = (oracle or function)(x.astype("float64"))
    np.testing.assert_allclose(tedsl.jit(function, dynamic=dynamic)(x), expected, rtol=1e-5)
