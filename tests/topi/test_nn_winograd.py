import itertools

import numpy as np
import pytest

import tedsl
from tests.topi.helpers import assert_same, check, random, run, symbolic
from tests.topi.nn_oracles import convolve, packed
from topi import layout_transform, nn
from topi.nn.toom_cook import transforms


def winograd(x, w, tile, kernel_layout="OIHW", **options):
    u = nn.contrib_conv2d_winograd_weight_transform(w, tile)
    if kernel_layout != "OIHW":
        u = layout_transform(u, "HWOI", kernel_layout)
    options |= {"channels": w.shape[0], "kernel_size": w.shape[2:], "kernel_layout": kernel_layout}
    return nn.contrib_conv2d_winograd_without_weight_transform(x, u, tile, **options)


def test_the_matrices_correlate_exactly_for_every_tile_and_filter():
    for tile, taps in itertools.product(range(2, 9), range(3, 8)):
        data, weight, output = (np.array(m, object) for m in transforms(tile, taps))
        d, g = random(tile + taps - 1, "int64"), random(taps, "int64", 1)
        actual = output @ ((weight @ g.astype(object)) * (data @ d.astype(object)))
        assert actual.tolist() == np.correlate(d, g).tolist()


def test_the_smallest_matrices_are_the_customary_ones():
    assert transforms(2, 3) == (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    )


@pytest.mark.parametrize(
    ("tile", "taps", "dtype", "tolerance"),
    [(2, 3, "float16", 3e-2), (4, 3, "float32", 3e-5), (3, 5, "float64", 1e-11)],
)
def test_winograd_equals_convolution_with_partial_tiles(tile, taps, dtype, tolerance):
    check(
        lambda x, w: winograd(x, w, tile, padding=(1, 0, 2, 1)),
        lambda x, w: convolve(x.astype("float64"), w, padding=(1, 0, 2, 1)).astype(dtype),
        random((2, 3, 8, 10), dtype),
        random((4, 3, taps, taps), dtype, 1),
        tolerance=tolerance,
    )


@pytest.mark.parametrize(
    ("data", "kernel", "out"),
    [("NCHW4c", "HWOI8o", "NCHW8c"), ("NHWC", "OIHW", "NCHW4c"), ("NCHW4c", "HWOI2i4o", "NCHW")],
)
def test_winograd_runs_on_blocked_layouts(data, kernel, out):
    x, w = random((2, 8, 5, 6)), random((16, 8, 3, 3), seed=1)
    actual = run(
        lambda x, w: winograd(x, w, 2, kernel, padding=1, data_layout=data, out_layout=out),
        packed(x, "NCHW", data),
        w,
    )
    assert_same(actual, packed(convolve(x, w, padding=1), "NCHW", out))


def test_one_winograd_kernel_serves_any_image_size():
    x, w = symbolic("n", 2, "h", "w"), symbolic(3, 2, 3, 3)
    out = winograd(x, w, 2, padding=1)
    kernel = tedsl.build(tedsl.te.create_schedule(out), [x, w, out])
    for shape in [(1, 2, 1, 1), (2, 2, 5, 4)]:
        data, weight = random(shape), random((3, 2, 3, 3))
        assert_same(kernel(data, weight), convolve(data, weight, padding=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile_size": 9}, "tile_size must be 2 to 8"),
        ({"tile_size": 4}, "transformed filters of 6 by 6"),
        ({"strides": 2}, "strides, dilation and groups must be 1"),
        ({"channels": None}, "channels and kernel_size must be given"),
        ({"kernel_size": (3, 5)}, "must be a square of 3 to 7"),
        ({"out_dtype": "int32"}, "out_dtype must be a float"),
    ],
)
def test_winograd_refuses_what_it_cannot_compute(options, message):
    options = {"tile_size": 2, "channels": 5, "kernel_size": 3} | options
    with pytest.raises(tedsl.TedslError, match=message):
        nn.contrib_conv2d_winograd_without_weight_transform(
            symbolic(1, 2, 8, 8), symbolic(4, 4, 5, 2), **options
        )
