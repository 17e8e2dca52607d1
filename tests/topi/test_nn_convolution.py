import numpy as np
import pytest

import tedsl
from tedsl import te
from tedsl.ir import Binary, find
from tedsl.lang import producers_first
from tests.topi.helpers import assert_same, check, random, run, symbolic
from tests.topi.nn_oracles import convolve, convolve_transposed, packed, with_torch
from topi import nn


def geometry(seed):
    rng, rank = np.random.default_rng(seed), (2, 1, 2, 3)[seed % 4]
    options = {
        "strides": rng.integers(1, 5, rank),
        "padding": rng.integers(0, 3, 2 * rank),
        "dilation": rng.integers(1, 4, rank),
        "groups": int(rng.integers(1, 4)),
    }
    return rng, rank, rng.integers(1, 4, rank), options


@pytest.mark.parametrize("seed", range(12))
def test_convolution_matches_its_definition_for_any_geometry(seed):
    rng, rank, taps, options = geometry(seed)
    sizes = options["dilation"] * (taps - 1) + rng.integers(1, 6, rank)
    inputs, outputs = rng.integers(1, 4, 2)
    x = random((2, inputs * options["groups"], *sizes), "int32")
    w = random((outputs * options["groups"], inputs, *taps), "int32", 1)
    conv = getattr(nn, f"conv{rank}d")
    check(lambda x, w: conv(x, w, **options), lambda x, w: convolve(x, w, **options), x, w)


@pytest.mark.parametrize("seed", range(12))
def test_transposed_convolution_matches_its_definition_for_any_geometry(seed):
    rng, rank, taps, options = geometry(seed)
    options["output_padding"] = rng.integers(0, options["strides"])
    inputs, outputs = rng.integers(1, 4, 2)
    x = random((2, inputs * options["groups"], *rng.integers(4, 7, rank)), "int32")
    w = random((x.shape[1], outputs, *taps), "int32", 1)
    conv = getattr(nn, f"conv{rank}d_transpose")
    check(
        lambda x, w: conv(x, w, **options), lambda x, w: convolve_transposed(x, w, **options), x, w
    )


def test_convolutions_agree_with_pytorch():
    f = pytest.importorskip("torch").nn.functional
    check(
        lambda x, w: [
            nn.conv2d(x, w, (2, 1), (1, 2), (1, 2), groups=2),
            nn.conv2d_transpose(x, w, (2, 3), (1, 0), (2, 1), 2, output_padding=(1, 2)),
        ],
        with_torch(
            lambda x, w: [
                f.conv2d(x, w, None, (2, 1), (1, 2), (1, 2), groups=2),
                f.conv_transpose2d(x, w, None, (2, 3), (1, 0), (1, 2), 2, (2, 1)),
            ]
        ),
        random((2, 4, 7, 6)),
        random((4, 2, 3, 2), seed=1),
    )


LAYOUTS = [
    ("NHWC", "HWIO", "", 8),
    ("NCHW", "OIHW3i16o", "NCHW16c", 3),
    ("NCHW", "OIHW1i16o", "NCHW16c", 3),
    ("NCHW8c", "OIHW8i16o", "NCHW16c", 16),
    ("NCHW8c", "OIHW8i16o", "NCHW", 16),
    ("NCHW4c", "OIHW8i4o", "NHWC8c", 16),
    ("NCHW4c", "OIHW", "", 8),
]


@pytest.mark.parametrize(
    ("data", "kernel", "out", "channels", "groups"),
    [
        *((*row, 1) for row in LAYOUTS),
        ("N2nCHW2w", "OIHW", "", 2, 1),
        ("NCHW2c", "OIHW3i", "NCHW", 6, 1),
        ("NCHW4c", "OIHW2i4o", "", 12, 2),
    ],
)
def test_layouts_move_elements_and_change_no_value(data, kernel, out, channels, groups):
    x, w = random((2, channels, 5, 6), "int32"), random((16, channels // groups, 3, 3), "int32", 1)
    layouts = {"data_layout": data, "kernel_layout": kernel, "out_layout": out}
    actual = run(
        lambda x, w: nn.conv2d(x, w, padding=1, groups=groups, **layouts),
        packed(x, "NCHW", data),
        packed(w, "OIHW", kernel),
    )
    assert_same(actual, packed(convolve(x, w, padding=1, groups=groups), "NCHW", out or data))


@pytest.mark.parametrize(("data", "kernel", "out", "channels"), LAYOUTS)
def test_no_index_of_the_sum_divides(data, kernel, out, channels):
    x = symbolic(*packed(np.empty((1, channels, 5, 5)), "NCHW", data).shape)
    w = symbolic(*packed(np.empty((16, channels, 3, 3)), "OIHW", kernel).shape)
    result = nn.conv2d(x, w, data_layout=data, kernel_layout=kernel, out_layout=out)
    (total,) = [op for op in producers_first([result.op]) if op.reduce_axis]
    assert total.input_tensors == [x, w]
    assert {node.op for node in find(Binary, total.definition)} == {"add", "mul"}


def test_transposed_convolution_takes_layouts():
    x, w = random((1, 4, 3, 3), "int32"), random((4, 8, 3, 2), "int32", 1)
    layouts = {"data_layout": "NCHW2c", "kernel_layout": "HWOI4o", "out_layout": "NHWC"}
    actual = run(
        lambda x, w: nn.conv2d_transpose(x, w, 2, **layouts),
        packed(x, "NCHW", "NCHW2c"),
        packed(w, "IOHW", "HWOI4o"),
    )
    assert_same(
        actual, packed(convolve_transposed(x, w, (2, 2), [0] * 4, (1, 1), 1, 0), "NCHW", "NHWC")
    )


def test_blocked_convolutions_take_their_layouts_from_the_kernel():
    x, w, depthwise = random((1, 16, 5, 5)), random((8, 16, 3, 3)), random((16, 1, 3, 3))
    actual = run(
        lambda x, w, d: [
            nn.contrib_conv2d_nchwc(x, w),
            nn.contrib_depthwise_conv2d_nchwc(x, d, padding=1),
        ],
        packed(x, "NCHW", "NCHW8c"),
        packed(w, "OIHW", "OIHW8i4o"),
        packed(depthwise, "OIHW", "OIHW1i8o"),
    )
    expected = [
        packed(convolve(x, w), "NCHW", "NCHW4c"),
        packed(convolve(x, depthwise, padding=1, groups=16), "NCHW", "NCHW8c"),
    ]
    assert_same(actual, expected)


def test_same_padding_puts_the_odd_cell_first():
    check(
        lambda x, w: [nn.conv2d(x, w, padding="SAME"), nn.conv2d(x, w, padding="VALID")],
        lambda x, w: [convolve(x, w, padding=(1, 2, 0, 1)), convolve(x, w)],
        random((1, 2, 4, 5)),
        random((2, 2, 2, 4)),
    )


def test_narrow_operands_are_summed_in_a_wide_dtype():
    halves, octets = np.ones((1, 4096, 1, 1), "float16"), np.full((1, 4, 1, 1), 100, "int8")
    actual = run(lambda h, b: [nn.conv2d(h, h), nn.conv2d(b, b, out_dtype="int32")], halves, octets)
    assert [(x.item(), x.dtype) for x in actual] == [(4096, "float16"), (40000, "int32")]


def test_output_padding_is_filled_by_the_same_formula():
    ones, line = np.ones((1, 1, 3, 3), "float32"), np.array([1, 2, 1, 2, 1, 1], "float32")
    actual = run(lambda x: nn.conv2d_transpose(x, x, 2, 1, output_padding=1), ones)
    assert_same(actual[0, 0], np.outer(line, line))


def test_an_infinite_input_of_a_transposed_convolution_reaches_only_its_window():
    x = np.array([[[1, np.inf, 1]]])
    actual = run(lambda x, w: nn.conv1d_transpose(x, w, 2), x, np.ones((1, 1, 3)))
    assert actual.ravel().tolist() == [1, 1, np.inf, np.inf, np.inf, 1, 1]


def test_padded_convolution_keeps_symbolic_sizes_and_needs_no_check():
    x = symbolic("n", "c", "h", "w")
    n, c, h, w = x.shape
    result = nn.conv2d(x, te.placeholder((8, c, 3, 3)), padding=1)
    assert str(result.shape) == str((n, 8, h, w))
    assert not any(op.requirements for op in producers_first([result.op]))


def test_one_kernel_convolves_any_size_and_checks_the_groups():
    conv = tedsl.jit(lambda x, w: nn.conv2d(x, w, 2, 1, groups=2), dynamic=True)
    for shape, filters in [((2, 4, 5, 7), (6, 2, 3, 2)), ((0, 2, 3, 3), (2, 1, 3, 3))]:
        x, w = random(shape), random(filters)
        assert_same(conv(x, w), convolve(x, w, 2, 1, groups=2))
    with pytest.raises(tedsl.ShapeError, match="groups=2"):
        conv(random((1, 5, 4, 4)), random((2, 2, 3, 3)))


def test_one_kernel_transposes_a_convolution_of_any_size():
    conv = tedsl.jit(lambda x, w: nn.conv1d_transpose(x, w, 3, (1, 0)), dynamic=True)
    for length, taps in [(4, 5), (2, 2)]:
        x, w = random((2, 3, length)), random((3, 2, taps))
        assert_same(conv(x, w), convolve_transposed(x, w, (3,), (1, 0), (1,), 1, 0))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"groups": 3}, tedsl.ShapeError, "groups=3 must divide the 4 input channels"),
        ({"groups": 2}, tedsl.ShapeError, "has 4 channels, which do not match weight"),
        ({"groups": 0}, tedsl.ArgumentError, "groups must be at least 1"),
        ({"channels": 5}, tedsl.ShapeError, "channels is 5"),
        ({"kernel_size": (3, 2)}, tedsl.ShapeError, r"kernel_size is \(3, 2\)"),
        ({"strides": 0}, tedsl.ArgumentError, "strides must be at least 1"),
        ({"strides": 1.5}, tedsl.DTypeError, "strides must be an int"),
        ({"padding": (1, 1, 1)}, tedsl.ArgumentError, "padding must be one number"),
        ({"padding": -1}, tedsl.ArgumentError, "padding must be at least 0"),
        ({"dilation": 3}, tedsl.ShapeError, "window of 7 cells does not fit an axis of 6"),
        ({"data_layout": "NCW"}, tedsl.ArgumentError, "data_layout must have the axes NCHW"),
        ({"out_layout": "NCHW4c"}, tedsl.ShapeError, "multiple of 4, not 6"),
    ],
)
def test_a_bad_attribute_is_named(options, error, message):
    with pytest.raises(error, match=f"conv2d: .*{message}"):
        nn.conv2d(symbolic(1, 4, 6, 6), symbolic(6, 4, 3, 3), **options)


def test_output_padding_stays_below_the_stride():
    with pytest.raises(tedsl.ArgumentError, match="output_padding must be less than the stride"):
        nn.conv2d_transpose(symbolic(1, 1, 3, 3), symbolic(1, 1, 3, 3), 2, output_padding=2)
