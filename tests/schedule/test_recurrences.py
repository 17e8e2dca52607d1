"""The loops of a reduction inside a recurrence."""

import numpy as np
import pytest

import tedsl
from tedsl import te
from tedsl.schedule import record


def cholesky(a, sums):
    def element(low, i, j):
        k = te.reduce_axis((0, j), "k")
        rest = a[i, j] - te.sum(low[i, k] * low[j, k], axis=k)
        square = a[j, j] - te.sum(low[j, k] * low[j, k], axis=k) if sums == 2 else rest
        return te.if_then_else(j > i, 0, te.if_then_else(i == j, te.sqrt(square), rest / low[j, j]))

    return te.recurrence(a.shape, a.dtype, element, name="low")


@pytest.mark.parametrize(("size", "sums"), [(37, 1), (37, 2), (te.var("n"), 1)])
def test_cholesky_sums_several_rows_at_once_in_vectors(size, sums):
    a = te.placeholder((size, size), "float64")
    low = cholesky(a, sums)
    s = te.create_schedule(low)
    (i, j), (k,) = low.op.axis, low.op.reduce_axis
    assert len(s[low].loops) == 2
    band, row = s[low].unroll(i, 4)
    steps, lanes = s[low].vectorize(k, 4)
    s[low].reorder(band, j, steps, row, lanes)

    data = np.random.default_rng(0).normal(size=(37, 37))
    data = data @ data.T + np.eye(37)
    np.testing.assert_allclose(tedsl.build(s, [a, low])(data), np.linalg.cholesky(data), atol=1e-12)
    exec(s.as_python(), scope := {"te": te, "low": low})
    for again in (scope["s"], record.replay(te.create_schedule(low), record.to_data(s))):
        assert str(tedsl.lower(again, [a, low])) == str(tedsl.lower(s, [a, low]))


def test_peeling_lets_the_rows_of_a_band_share_the_loop_over_those_above():
    n = te.var("n")
    low, b = te.placeholder((n, n), "float64"), te.placeholder((n, 5), "float64")

    def element(x, i, j):
        k = te.reduce_axis((0, i), "k")
        return (b[i, j] - te.sum(low[i, k] * x[k, j], axis=k)) / low[i, i]

    x = te.recurrence(b.shape, b.dtype, element, name="x")
    s = te.create_schedule(x)
    (i, j), (k,) = x.op.axis, x.op.reduce_axis
    band, row = s[x].unroll(i, 3)
    with pytest.raises(tedsl.ScheduleError, match="peel"):
        s[x].reorder(band, k, row, j)
    s[x].peel(k, 3)
    s[x].reorder(band, k, row, j)
    s[x].vectorize(j)
    with pytest.raises(tedsl.ScheduleError, match="would run together"):
        s[x].split(band, 2), s[x].reorder(k, s[x].loops[1])

    rng = np.random.default_rng(0)
    matrix, sides = np.tril(rng.normal(size=(11, 11))) + 5 * np.eye(11), rng.normal(size=(11, 5))
    np.testing.assert_allclose(matrix @ tedsl.build(s, [low, b, x])(matrix, sides), sides)


def test_a_sum_cannot_run_beside_one_whose_result_it_needs():
    low = cholesky(te.placeholder((8, 8)), 1)
    s = te.create_schedule(low)
    (i, j), (k,) = low.op.axis, low.op.reduce_axis
    with pytest.raises(tedsl.ScheduleError, match=r"j=1 reads low\[1, 0\].* would run together"):
        s[low].reorder(i, k, j)
    with pytest.raises(tedsl.ScheduleError, match=r"iteration k=1 updates low\[0, 2\]"):
        s[low].parallel(k)
    assert len(s[low].loops) == 2
    s[low].reorder(j, k, i)
    with pytest.raises(tedsl.ScheduleError, match=r"i=1 reads low\[0, 0\], which iteration i=0"):
        s[low].vectorize(i)
