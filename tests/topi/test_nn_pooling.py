import itertools

import numpy as np
import pytest

import tedsl
from tests.topi.helpers import assert_same, check, random, run, symbolic
from tests.topi.nn_oracles import packed, pool, with_torch
from topi import nn


@pytest.mark.parametrize("seed", range(12))
def test_pooling_matches_its_definition_for_any_geometry(seed):
    rng, rank = np.random.default_rng(seed), (2, 1, 2, 3)[seed % 4]
    taps, dilation = rng.integers(1, 4, rank), rng.integers(1, 3, rank)
    options = {
        "pool_size": taps,
        "strides": rng.integers(1, 4, rank),
        "padding": rng.integers(0, 3, 2 * rank),
        "ceil_mode": seed % 3 > 0,
        "dilation": dilation,
    }
    cases = [("max", options), ("avg", options), ("avg", options | {"count_include_pad": True})]
    check(
        lambda x: [getattr(nn, f"{kind}_pool{rank}d")(x, **given) for kind, given in cases],
        lambda x: [pool(kind, x, **given) for kind, given in cases],
        random((1, 2, *(dilation * (taps - 1) + rng.integers(1, 6, rank)))),
        dynamic=seed in (1, 2),
    )


def test_ceil_mode_counts_windows_as_the_definition_does():
    for n, k, s, before, after in itertools.product((3, 4, 5), (1, 3), (1, 2, 3), (0, 1), range(4)):
        expected = pool("max", np.zeros((1, 1, n)), [k], [s], [before, after], True, [1])
        actual = nn.max_pool1d(symbolic(1, 1, n), k, s, (before, after), ceil_mode=True)
        assert actual.shape == expected.shape


def test_pooling_agrees_with_pytorch():
    f = pytest.importorskip("torch").nn.functional
    check(
        lambda x: [
            nn.max_pool2d(x, 3, 2, 1, ceil_mode=True, dilation=(1, 2)),
            nn.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=True),
            nn.adaptive_max_pool2d(x, (3, 11)),
            nn.adaptive_avg_pool3d(x, (2, 4, 3), layout="CDHW"),
        ],
        with_torch(
            lambda x: [
                f.max_pool2d(x, 3, 2, 1, (1, 2), ceil_mode=True),
                f.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
                f.adaptive_max_pool2d(x, (3, 11)),
                f.adaptive_avg_pool3d(x, (2, 4, 3)),
            ]
        ),
        random((2, 3, 8, 7)),
    )


def test_ceil_mode_adds_no_window_past_the_input():
    assert nn.avg_pool2d(symbolic(1, 1, 17, 17), 2, 2, 1, ceil_mode=True).shape == (1, 1, 9, 9)
    assert nn.max_pool2d(symbolic(1, 1, 5, 5), 2, 2, 1, ceil_mode=True).shape == (1, 1, 3, 3)


def test_the_divisor_never_counts_the_overhang():
    actual = run(
        lambda x: [nn.avg_pool1d(x, 3, 2, 1, "W", True, counts) for counts in (False, True)],
        np.array([1.0, 2, 3, 4]),
    )
    assert [each.tolist() for each in actual] == [[1.5, 3, 4], [1, 3, 2]]


def test_integers_neither_overflow_nor_lose_to_the_padding():
    actual = run(
        lambda x: [nn.max_pool1d(x, 2, 2, 1, "W"), nn.avg_pool1d(x, 2, 2, layout="W")],
        np.array([-128, -127, 127, 126], "int8"),
    )
    assert_same(actual, [np.int8([-128, 127, 126]), np.int8([-127, 126])])


def test_nan_wins_a_maximum():
    assert_same(
        run(lambda x: nn.max_pool1d(x, 2, layout="W"), np.array([1, np.nan, 2, 3])),
        np.array([np.nan, np.nan, 3]),
    )


@pytest.mark.parametrize("layout", ["NHWC", "NCHW4c"])
def test_other_axes_pass_through(layout):
    x = random((2, 8, 5, 4))
    actual = run(
        lambda x: [nn.max_pool2d(x, 3, 2, 1, layout), nn.global_avg_pool2d(x, layout)],
        packed(x, "NCHW", layout),
    )
    expected = pool("max", x, (3, 3), (2, 2), [1] * 4, False, (1, 1)), x.mean((2, 3), keepdims=True)
    assert_same(actual, [packed(each, "NCHW", layout) for each in expected])


@pytest.mark.parametrize("dynamic", [False, True])
def test_adaptive_windows_cover_the_input(dynamic):
    x = np.arange(1.0, 6.0).reshape(1, 1, 1, 5)
    actual = run(
        lambda x: [
            nn.adaptive_avg_pool2d(x, (1, 3)),
            nn.adaptive_max_pool2d(x, (1, 7)),
            nn.adaptive_max_pool2d(x),
            nn.global_max_pool2d(x),
        ],
        x,
        dynamic=dynamic,
    )
    expected = [[1.5, 3, 4.5], [1, 2, 3, 3, 4, 5, 5], [1, 2, 3, 4, 5], [5]]
    assert [each.ravel().tolist() for each in actual] == expected


def test_a_float16_mean_is_summed_in_float32():
    assert run(nn.global_avg_pool2d, np.full((1, 1, 64, 64), 100, "float16")).item() == 100


def test_pooled_sizes_stay_simple():
    x = symbolic("n", "c", "h", "w")
    assert str(nn.max_pool2d(x, 3, 1, 1).shape) == "(n, c, h, w)"
    assert str(nn.avg_pool2d(x, 2, 2).shape) == "(n, c, h // 2, w // 2)"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.max_pool2d(symbolic(1, 1, 4, 2, 2), layout="NCHW2w"), "axes HW, unsplit"),
        (lambda: nn.max_pool2d(symbolic(1, 4, 4)), "does not have the layout NCHW"),
        (lambda: nn.avg_pool2d(symbolic(1, 1, 4, 4), 0), "pool_size must be at least 1"),
        (lambda: nn.avg_pool2d(symbolic(1, 1, 4, 4), 5), "window of 5 cells does not fit"),
        (lambda: nn.global_max_pool2d(symbolic(1, 1, 0, 4)), r"axis H of .* is empty"),
    ],
)
def test_bad_pooling_arguments_are_named(call, message):
    with pytest.raises(tedsl.TedslError, match=message):
        call()
