"""The operators and arguments that Relay has, against NumPy and PyTorch."""

import itertools

import numpy as np
import pytest

import topi
from tedsl.errors import ShapeError
from tests.topi.helpers import assert_same, check, check_like_numpy, random, run, symbolic


@pytest.mark.parametrize("dynamic", [False, True])
def test_grids_and_products_are_numpys(dynamic):
    def calls(library, a, b, v):
        grid = (
            library.meshgrid if library is topi else lambda xs, **named: np.meshgrid(*xs, **named)
        )
        return [
            *grid([v, a[0, 0]], indexing="xy"),
            *grid([v, library.max(v), a[0, 0]], indexing="ij"),
            library.tensordot(a, b, ([2, 1], [0, 1])),
            library.tensordot(a, b, 1),
            library.tensordot(v, v, 0),
        ]

    arrays = random((2, 3, 4), "int32"), random((4, 3, 5), "int32"), random(6, "int32")
    check_like_numpy(calls, *arrays, dynamic=dynamic)


def test_sums_masks_and_dilation():
    x, lengths = random((3, 4, 2), "int16"), np.array([0, 2, 9])
    spaced = np.full((5, 4, 4), 7, "int16")
    spaced[::2, :, ::3] = x

    def calls(x, lengths):
        return [
            topi.elemwise_sum([x, x[0], x]),
            topi.sequence_mask(x, lengths, -1, axis=1),
            topi.nn.dilate(x, [2, 1, 3], 7),
            topi.all(x, 0, exclude=True),
            topi.any(x > 7, [0, 2], exclude=True),
        ]

    masked = np.where((np.arange(4) < lengths[:, None])[..., None], x, -1)
    expected = [2 * x + x[0], masked, spaced, x.all((1, 2)), (x > 7).any(1)]
    assert_same(run(calls, x, lengths, dynamic=True), expected)


def test_the_last_of_equal_extremes():
    def calls(x):
        return [
            topi.argmax(x, 1, select_last_index=True),
            topi.argmin(x, keepdims=True, select_last_index=True),
        ]

    check(
        calls, lambda x: [np.array([2, 3]), np.array([[5]])], np.array([[0, 4, 4, 1], [2, 0, 1, 2]])
    )


def test_volumes_and_even_windows_are_pytorchs():
    torch = pytest.importorskip("torch")

    def calls(x):
        return [
            topi.image.resize3d(x, (4, 2, 7)),
            topi.nn.upsampling3d(x, 2, 1, 3),
            topi.nn.upsampling3d(x, 2, 2, 1, "NCDHW", "trilinear", "align_corners"),
            topi.nn.lrn(x, 4, alpha=0.5),
        ]

    x, library = random((1, 5, 2, 3, 4)), torch.nn.functional
    expected = [
        library.interpolate(t := torch.from_numpy(x), (4, 2, 7), mode="trilinear"),
        library.interpolate(t, scale_factor=(2, 1, 3)),
        library.interpolate(t, (4, 6, 4), mode="trilinear", align_corners=True),
        library.local_response_norm(t, 4, 0.5, k=2),
    ]
    assert_same(run(calls, x), expected)


def test_crops_sample_a_plane_exactly():
    planes = np.fromfunction(lambda n, y, x, c: 100 * n + 7 * y + x + c / 2, (2, 5, 9, 3))
    boxes = np.array([[0, 0, 1, 1], [0.9, 0.3, 0.1, 0.6], [-0.5, 0.5, 0.5, 1.5]])
    images = np.array([1, 0, 1])
    for method, place in [
        ("bilinear", lambda at: at),
        ("nearest_neighbor", lambda at: (at + 0.5) // 1),
    ]:
        expected = np.full((3, 3, 4, 3), -1.0)
        for n, i, j in itertools.product(range(3), range(3), range(4)):
            y, x = 4 * np.linspace(*boxes[n, ::2], 3)[i], 8 * np.linspace(*boxes[n, 1::2], 4)[j]
            if 0 <= y <= 4 and 0 <= x <= 8:
                expected[n, i, j] = 100 * images[n] + 7 * place(y) + place(x) + np.arange(3) / 2
        given = planes, boxes, images, (3, 4), "NHWC", method, -1
        assert_same(run(topi.image.crop_and_resize, *given), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: topi.tensordot(x, x, 1), "do not match"),
        (lambda x: topi.tensordot(x, x, 3), "do not share 3 axes"),
        (lambda x: topi.meshgrid([x]), "needs vectors"),
        (lambda x: topi.nn.dilate(x, [1, 0]), "positive stride"),
        (lambda x: topi.sequence_mask(x, symbolic(2)), "valid_length"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(call, message):
    with pytest.raises(ShapeError, match=message):
        call(symbolic(2, 3))
