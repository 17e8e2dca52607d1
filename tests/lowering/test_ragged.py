"""A ragged row of gathers takes a plain loop if it is short, and vectors if it is long."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import te

LENGTHS = [0, 1, 5, 15, 16, 17, 50]
STARTS = np.cumsum([0, *LENGTHS], dtype="int32")


def sparse(gathers=True):
    starts, columns, x = (te.placeholder((te.var(name),), "int32", name) for name in "scx")

    def row(i):
        e = te.reduce_axis((starts[i], starts[i + 1]), name="e")
        return te.sum(x[columns[e]] if gathers else x[e] * columns[e], axis=e) + i

    y = te.compute((starts.shape[0] - 1,), row, name="y")
    s = te.create_schedule(y)
    s[y].vectorize(y.op.reduce_axis[0], 8)
    return s, [starts, columns, x, y]


@pytest.mark.parametrize("gathers", [False, True])
def test_only_rows_of_gathers_choose(gathers):
    assert ("int64(sum(" in str(tedsl.lower(*sparse(gathers)))) == gathers


def test_rows_of_every_length_are_right_and_checked():
    kernel, x = tedsl.build(*sparse()), np.arange(9, dtype="int32") ** 2
    columns = np.random.default_rng(0).integers(0, 9, STARTS[-1], "int32")
    rows = np.split(x[columns], STARTS[1:-1])
    assert_array_equal(kernel(STARTS, columns, x), [row.sum() + i for i, row in enumerate(rows)])
    for entry in 3, 60, STARTS[-1] - 1:
        with pytest.raises(tedsl.BoundsError, match=r"x.*-4"):
            kernel(STARTS, np.where(np.arange(len(columns)) == entry, -4, columns), x)
    for last in 4, 60, STARTS[-1] - 1:
        with pytest.raises(tedsl.BoundsError, match=f"c.*{last}"):
            kernel(STARTS, columns[:last], x)
