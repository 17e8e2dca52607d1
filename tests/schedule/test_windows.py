"""`precompute(windows=True)` gives a stencil one padded copy of what its taps share."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import schedules
import tedsl
from tedsl import ScheduleError, te
from tests.fuzz import stencils

RNG = np.random.default_rng(0)
WEIGHTS = np.array([1, -2, 3, 5, 7])


def integers(*shape):
    return RNG.integers(-9, 10, shape)


def filtered(x, w, stride=1, backwards=False, inner=lambda value: value):
    k, n = te.reduce_axis((0, 5), name="k"), x.shape[0]
    step = 2 - k if backwards else k - 2
    return te.compute(
        ((n + stride - 1) // stride,),
        lambda i: te.sum(inner(x[te.clamp(i * stride + step, 0, n - 1)]) * w[k], axis=k),
    )


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_a_clamped_filter_reads_a_padded_copy(stride, backwards):
    x, w = te.placeholder((te.var("n"),), "int64", "x"), te.placeholder((5,), "int64", "w")
    s = te.create_schedule(y := filtered(x, w, stride, backwards))
    assert s.precompute(y, x, windows=True).ndim == 1
    kernel = tedsl.build(s, [x, w, y])
    assert kernel(integers(0), WEIGHTS).shape == (0,)
    for data in map(integers, (1, 2, 5, 40)):
        taps = sliding_window_view(np.pad(data, 2, "edge"), 5)[::stride]
        assert_array_equal(kernel(data, WEIGHTS), taps @ WEIGHTS[:: -1 if backwards else 1])


def test_a_whole_window_takes_its_function_along_and_not_its_weights():
    x, w = te.placeholder((20,), "int64", "x"), te.placeholder((5,), "int64", "w")
    s = te.create_schedule(y := filtered(x, w, inner=lambda value: value * value))
    copy = s.precompute(y, x, whole=True, windows=True)
    assert copy.shape == (24,) and [t.name for t in copy.op.input_tensors] == ["x"]
    data = integers(20)
    expected = sliding_window_view(np.pad(data**2, 2, "edge"), 5) @ WEIGHTS
    assert_array_equal(tedsl.build(s, [x, w, y])(data, WEIGHTS), expected)


def test_a_read_that_is_no_window_is_refused():
    x, k = te.placeholder((4, 5), name="x"), te.reduce_axis((0, 5), name="k")
    y = te.compute((4,), lambda i: te.sum(x[i, k], axis=k))
    with pytest.raises(ScheduleError, match="does not move with a sum"):
        te.create_schedule(y).precompute(y, x, windows=True)


def test_gaps_between_windows_are_not_copied_where_they_may_be_out_of_bounds():
    x, k = te.placeholder((4,), name="x"), te.reduce_axis((0, 2), name="k")
    y = te.compute((3,), lambda i: te.sum(x[(i * 8 + k) % 8], axis=k))
    with pytest.raises(ScheduleError):
        te.create_schedule(y).precompute(y, x, windows=True)


@pytest.mark.parametrize("transposed", [False, True])
def test_default_schedules_of_stencils_copy_borders_and_transposes_once(transposed):
    def blur(x):
        rows, columns = x.shape[::-1] if transposed else x.shape
        a, b = te.reduce_axis((-1, 2)), te.reduce_axis((-1, 2))

        def tap(i, j):
            at = te.clamp(i + a, 0, rows - 1), te.clamp(j + b, 0, columns - 1)
            return x[at[::-1] if transposed else at]

        return te.compute((rows, columns), lambda i, j: te.sum(tap(i, j), axis=[a, b]))

    assert (
        "x_padded"
        in schedules.auto(blur(te.placeholder((te.var(), te.var()), name="x"))).as_python()
    )
    compiled = tedsl.jit(blur, dynamic=True)
    for shape in (1, 1), (3, 70), (70, 19), (131, 67):
        x = integers(*shape).astype("float32")
        windows = sliding_window_view(np.pad(x.T if transposed else x, 1, "edge"), (3, 3))
        assert_array_equal(compiled(x), windows.sum((2, 3)))


def test_a_sum_of_everything_has_no_windows():
    x, k = te.placeholder((5,), name="x"), te.reduce_axis((0, 5), name="k")
    y = te.compute((), lambda: te.sum(x[k], axis=k))
    with pytest.raises(ScheduleError, match="does not move with a sum"):
        te.create_schedule(y).precompute(y, x, windows=True)


@pytest.mark.parametrize("seed", range(10))
def test_random_stencils_give_numpys_answer(seed):
    stencils.fuzz(seed)
