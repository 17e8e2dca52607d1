import numpy as np
import pytest

import tedsl
from tests.topi.helpers import check, random, symbolic
from tests.topi.nn_oracles import with_torch
from topi import nn


def standard(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    ("dtype", "dynamic"), [("float16", False), ("float32", False), ("float64", True)]
)
def test_normalisations_follow_their_formulas(dtype, dynamic):
    def ours(x, gamma, beta):
        return [
            nn.layer_norm(x, gamma, beta, axis=1),
            nn.layer_norm(x, gamma, beta, axis=1, center=False, scale=False),
            nn.group_norm(x, 2, gamma, beta),
            nn.rms_norm(x, x.shape[1:], eps=0.5),
            nn.l2_normalize(x, 1e-3, [0, 2]),
        ]

    def formulas(x, gamma, beta):
        x, gamma, beta = x.astype("float64"), gamma[:, None], beta[:, None]
        results = [
            standard(x, 1) * gamma + beta,
            standard(x, 1),
            standard(x.reshape(2, 2, -1), 2).reshape(x.shape) * gamma + beta,
            x / np.sqrt((x * x).mean((1, 2), keepdims=True) + 0.5),
            x / np.sqrt((x * x).sum((0, 2), keepdims=True)),
        ]
        return [result.astype(dtype) for result in results]

    # Squares of these overflow float16.
    x = random((2, 6, 5), dtype) * 300
    check(ours, formulas, x, *random((2, 6), dtype, 1), dynamic=dynamic)


def test_a_large_mean_does_not_swamp_the_variance():
    x = np.float32([[9999, 10000, 10001, 10000]])
    check(nn.layer_norm, lambda x, *_: standard(x, 1), x, *np.float32([[1] * 4, [0] * 4]))


@pytest.mark.parametrize("affine", [False, True])
def test_batch_norm_gives_its_statistics_back(affine):
    def formula(x, gamma, beta, mean, var):
        plain = (x - mean) / np.sqrt(var + 0.1)
        return plain * gamma + beta if affine else plain, mean, var

    arrays = random((2, 3, 4)), *abs(random((4, 4), seed=1))
    check(lambda *x: nn.batch_norm(*x, -1, 0.1, affine, affine), formula, *arrays, dynamic=affine)


@pytest.mark.parametrize(("axis", "size"), [(1, 3), (3, 9)])
def test_lrn_sums_a_centred_window(axis, size):
    def formula(x):
        cells = np.arange(x.shape[axis])
        near = (abs(cells[:, None] - cells) <= size // 2).astype(x.dtype)
        sums = np.moveaxis(np.moveaxis(x * x, axis, -1) @ near, -1, axis)
        return x / (2 + 0.5 / size * sums) ** 0.75

    check(lambda x: nn.lrn(x, size, axis, alpha=0.5), formula, random((2, 5, 2, 4)))


def test_normalisations_agree_with_pytorch():
    f = pytest.importorskip("torch").nn.functional
    check(
        lambda x, w: [
            nn.rms_norm(x, [3, 5], w),
            nn.layer_norm(x, w, w, [-2, -1]),
            nn.group_norm(x, 4),
            nn.lrn(x, alpha=1e6),
        ],
        with_torch(
            lambda x, w: [
                f.rms_norm(x, [3, 5], w),
                f.layer_norm(x, [3, 5], w, w),
                f.group_norm(x, 4),
                f.local_response_norm(x, 5, alpha=1e6, k=2),
            ]
        ),
        random((2, 4, 3, 5)) / 1000,
        random((3, 5)),
    )


def test_l2_normalize_leaves_zeros_alone():
    check(lambda x: nn.l2_normalize(x, 1e-12), lambda x: x, np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, v: nn.layer_norm(x, v, v), r"gamma must have shape \(5,\)"),
        (lambda x, v: nn.batch_norm(x, v, v, v, x), r"moving_var must have shape \(6,\)"),
        (lambda x, v: nn.group_norm(x, 4), "divide the 6 channels, not 4"),
        (lambda x, v: nn.group_norm(x, 0), "num_groups must be positive"),
        (lambda x, v: nn.rms_norm(x, 4), r"data must have shape \(2, 6, 4\)"),
        (lambda x, v: nn.lrn(x, 0), "size must be positive"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(tedsl.TedslError, match=message):
        call(symbolic(2, 6, 5), symbolic(6))
