"""`rfactor` on a scatter."""

import numpy as np
import pytest

import tedsl
from tedsl import te


def binned(combine, dtype):
    bins = te.placeholder((te.var("n"),), "uint8", name="bins")
    values, start = te.placeholder(bins.shape, dtype), te.placeholder((7,), dtype)
    out = te.scatter(start, bins.shape, lambda i: (bins[i], values[i], bins[i] != 3), combine)
    return [bins, values, start, out]


@pytest.mark.parametrize(
    ("combine", "dtype", "ufunc"),
    [
        ("add", "int32", np.add),
        ("add", "float16", np.add),
        ("max", "float32", np.maximum),
        ("min", "uint8", np.minimum),
        ("max", "bool", np.maximum),
    ],
)
def test_threads_scatter_into_private_copies(combine, dtype, ufunc):
    *_, out = args = binned(combine, dtype)
    s = te.create_schedule(out)
    part, _ = s[out].split(out.op.axis[0], nparts=4)
    with pytest.raises(tedsl.ScheduleError, match="rfactor gives each iteration a private copy"):
        s[out].parallel(part)
    copies = s.rfactor(out, part)
    assert copies.shape == (4, 7)
    s[copies].parallel(copies.op.axis[0])
    s[out].vectorize(s[out].op.axis[0])
    kernel, rng = tedsl.build(s, args), np.random.default_rng(0)
    for n in (0, 1, 101):
        bins = rng.integers(0, 6, n, "uint8")
        values, start = (rng.integers(-5, 5, size).astype(dtype) for size in (n, 7))
        wanted = start.copy()
        ufunc.at(wanted, bins[bins != 3], values[bins != 3])
        np.testing.assert_array_equal(kernel(bins, values, start), wanted, strict=True)
    with pytest.raises(tedsl.BoundsError):
        kernel(bins + 7, values, start)


def test_writes_that_must_come_in_order_get_no_copies():
    out = binned(None, "int32")[-1]
    with pytest.raises(tedsl.ScheduleError, match="must come in order"):
        te.create_schedule(out).rfactor(out, out.op.axis[0])
