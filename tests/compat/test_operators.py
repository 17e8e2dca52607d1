"""Operators in TVM's forms, through Relay and through topi, against NumPy and PyTorch."""

import numpy as np
import pytest

import tedsl
import tedsl.compat as tvm
import topi as native
from tedsl.compat import relay, te, topi
from tedsl.compat.relay_ops import WITHHELD
from tests.topi.helpers import assert_same, random

X, INTS = random((2, 4, 3, 5)), random((3, 4), "int32")
PLACES = np.int32([[-1, 0, 2, 2], [1, 0, -3, 2]])
SLOPE = random(4, seed=1)


def through_relay(function, *arrays):
    inputs = [relay.var(f"x{n}", shape=x.shape, dtype=x.dtype) for n, x in enumerate(arrays)]
    with tvm.transform.PassContext(opt_level=1):
        run = relay.create_executor().evaluate(
            relay.Function(inputs, relay.Tuple(function(*inputs)))
        )
    return [result.numpy() for result in run(*arrays)]


def through_topi(function, *arrays):
    inputs = [te.placeholder(x.shape, x.dtype) for x in arrays]
    outputs = function(*inputs)
    results = [tvm.nd.empty(y.shape, y.dtype) for y in outputs]
    tvm.build(te.create_schedule([y.op for y in outputs]), [*inputs, *outputs])(*arrays, *results)
    return [result.numpy() for result in results]


def check(route, cases, *arrays):
    """`cases` pairs a function of all the arrays with its right result."""
    assert_same(route(lambda *xs: [f(*xs) for f, _ in cases], *arrays), [y for _, y in cases])


def scattered():
    np.add.at(result := INTS.copy(), (PLACES, np.arange(4)), PLACES)
    return result


def test_whatever_topi_has_is_offered():
    for family in ("", "nn", "image", "vision"):
        ours, *theirs = (getattr(m, family) if family else m for m in (native, relay, topi))
        names = [n for n in ours.__all__ if callable(getattr(ours, n))]
        names = [n for n in names if f"{family}.{n}".lstrip(".") not in WITHHELD]
        assert all(callable(getattr(module, name)) for module in theirs for name in names)


def test_relays_arguments():
    windows = np.lib.stride_tricks.sliding_window_view(INTS, (2, 2))[:, ::2]
    cases = [
        (lambda x, p: relay.variance(x, 0, exclude=True), np.int32(INTS.var(1))),
        (lambda x, p: relay.std(x.astype("float32"), unbiased=True), np.float32(INTS.std(ddof=1))),
        (lambda x, p: relay.mean_variance(x, 1, True)[0], np.int32(INTS.mean(1, keepdims=True))),
        (lambda x, p: relay.scatter_add(x, p, p, 0), scattered()),
        (lambda x, p: relay.gather(x, 0, p % 3), np.take_along_axis(INTS, PLACES, 0)),
        (lambda x, p: relay.strided_slice(x, [1], [4], [2], axes=[1]), INTS[:, 1::2]),
        (lambda x, p: relay.strided_slice(x, [1, 1], [1, 2], [1, 1], "size"), INTS[1:2, 1:3]),
        (lambda x, p: relay.nn.pad(x, [(-1, 0), (1, -2)]), np.pad(INTS[1:, :2], [(0, 0), (1, 0)])),
        (lambda x, p: relay.nn.mirror_pad(x, [(2, 1)] * 2), np.pad(INTS, (2, 1), "symmetric")),
        (lambda x, p: relay.cumsum(x, 1, exclusive=True), INTS.cumsum(1, "int32") - INTS),
        (lambda x, p: relay.argmax(p, 1, select_last_index=True), np.int32([3, 3])),
        (lambda x, p: relay.all(p > 0, 1, exclude=True), (PLACES > 0).all(0)),
        (lambda x, p: relay.take(x, p, 1, "wrap"), INTS[:, PLACES]),
        (lambda x, p: relay.gather_nd(x, relay.const([[3, 0, 1]]), 1), INTS[range(3), [3, 0, 1]]),
        (
            lambda x, p: relay.one_hot(p, relay.const(1), relay.const(0), 3, -1, "int8"),
            np.int8(PLACES[..., None] == range(3)),
        ),
        (lambda x, p: relay.meshgrid([x[0], p[:, 0]])[0], INTS[0, :, None].repeat(2, 1)),
        (lambda x, p: relay.einsum([x, p], "ik,jk->ij"), INTS @ PLACES.T),
        (lambda x, p: relay.nn.matmul(x, p, transpose_b=True), INTS @ PLACES.T),
        (lambda x, p: relay.adv_index([x, p % 3]), INTS[PLACES]),
        (lambda x, p: relay.sliding_window(x, 0, [2, 2], [1, 2]), windows),
        (lambda x, p: relay.trilu(x, 1, upper=False), np.tril(INTS, 1)),
        (
            lambda x, p: relay.searchsorted(relay.const([0, 2]), p, True),
            np.int32(np.searchsorted([0, 2], PLACES, "right")),
        ),
        (lambda x, p: relay.add(lhs=x, rhs=relay.cast_like(relay.const(1.5), x)), INTS + 1),
    ]
    check(through_relay, cases, INTS, PLACES)


def test_topis_arguments():
    spaced = np.insert(PLACES, [1, 2, 3], 0, axis=1)
    cases = [
        (lambda x, p: topi.scatter_add(x, p, p), scattered()),
        (lambda x, p: topi.cast(x=x, dtype="int8"), np.int8(INTS)),
        (lambda x, p: topi.subtract(rhs=1, lhs=x), INTS - 1),
        (lambda x, p: topi.concatenate(a_tuple=[x, p], axis=0), np.concatenate([INTS, PLACES])),
        (lambda x, p: topi.argmin(p, axis=0, select_last_index=True), np.int32([0, 1, 1, 1])),
        (lambda x, p: topi.argsort(x, axis=0), np.float32(INTS.argsort(0, kind="stable"))),
        (lambda x, p: topi.topk(x, 2, ret_type="values"), np.sort(INTS)[:, :1:-1]),
        (lambda x, p: topi.elemwise_sum([x, x]), 2 * INTS),
        (lambda x, p: topi.tensordot(x, p, ((1,), (1,))), INTS @ PLACES.T),
        (lambda x, p: topi.nn.dilate(p, (1, 2), name="spaced"), spaced),
        (lambda x, p: topi.strided_slice(x, [2], [4], axes=[1]), INTS[:, 2:]),
        (lambda x, p: topi.arange(3), np.float32([0, 1, 2])),
    ]
    check(through_topi, cases, INTS, PLACES)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def test_relays_layers_are_pytorchs(torch):
    F, t, slope = torch.nn.functional, torch.from_numpy(X), torch.from_numpy(SLOPE)
    grid = F.grid_sample(t, t[:, :2].permute(0, 2, 3, 1), align_corners=True)
    late = (2, 2), (1, 1), (1, 2), (1, 1), "NCHW", "NHWC"
    cases = [
        (lambda x, s: relay.nn.prelu(x, s), F.prelu(t, slope)),
        (lambda x, s: relay.nn.group_norm(x, s, s, 2), F.group_norm(t, 2, slope, slope)),
        (
            lambda x, s: relay.nn.instance_norm(x, s, s, center=False),
            F.instance_norm(t, weight=slope),
        ),
        (
            lambda x, s: relay.nn.max_pool2d(x, (2, 2), (1, 1), (1, 1), "NCHW"),
            F.max_pool2d(t, 2, 1, 1),
        ),
        (
            lambda x, s: relay.nn.max_pool2d(x, *late),
            F.max_pool2d(t, 2, 1, 1, (1, 2)).permute(0, 2, 3, 1),
        ),
        (lambda x, s: relay.nn.avg_pool2d(x, (2, 2), (2, 2), (0, 0)), F.avg_pool2d(t, 2)),
        (lambda x, s: relay.nn.global_avg_pool2d(x, "NCHW", ""), t.mean((2, 3), keepdim=True)),
        (lambda x, s: relay.nn.depth_to_space(x, 2, mode="CRD"), F.pixel_shuffle(t, 2)),
        (lambda x, s: relay.image.grid_sample(x, x[:, :2]), grid),
        (lambda x, s: relay.image.resize2d(x, (4, 7)), F.interpolate(t, (4, 7), mode="bilinear")),
        (
            lambda x, s: relay.image.resize(x, (6, 7), "NCHW", "nearest_neighbor"),
            F.interpolate(t, (6, 7)),
        ),
        (
            lambda x, s: relay.image.resize2d(x, (6, 7), None, "NCHW", "cubic", cubic_alpha=-0.75),
            F.interpolate(t, (6, 7), mode="bicubic"),
        ),
        (
            lambda x, s: relay.image.resize3d(x[None], (2, 2, 2), method="linear"),
            F.interpolate(t[None], 2, mode="trilinear"),
        ),
        (lambda x, s: relay.logsumexp(x, 1), t.logsumexp(1)),
    ]
    check(through_relay, cases, X, SLOPE)


def test_topis_layers_are_pytorchs(torch):
    F, weight = torch.nn.functional, random((4, 2, 2, 2), seed=2)
    t, w, nn = torch.from_numpy(X), torch.from_numpy(weight), topi.nn

    def last(x):
        return topi.transpose(x, (0, 2, 3, 1))

    depthwise = F.conv2d(t, w.reshape(8, 1, 2, 2), groups=4).permute(0, 2, 3, 1)
    cases = [
        (lambda x, w: nn.group_conv2d_nchw(x, w, 1, 1, 1, 2), F.conv2d(t, w, padding=1, groups=2)),
        (
            lambda x, w: nn.conv2d_transpose_nchw(x, w, 2, 0, "float32", 1),
            F.conv_transpose2d(t, w, None, 2, 0, 1),
        ),
        (
            lambda x, w: nn.depthwise_conv2d_nhwc(
                last(x), topi.transpose(w, (2, 3, 0, 1)), 1, 0, 1
            ),
            depthwise,
        ),
        (lambda x, w: nn.pool(x, (2, 2), (1, 1), (1, 1, 1, 1), "avg"), F.avg_pool2d(t, 2, 1, 1)),
        (
            lambda x, w: nn.pool3d(topi.expand_dims(x, 0), [2] * 3, [2] * 3, [0] * 6, "max"),
            F.max_pool3d(t[None], 2),
        ),
        (lambda x, w: nn.lrn(x, 2, 1, 0.5, 0.75, 1), F.local_response_norm(t, 2, 0.5)),
        (
            lambda x, w: topi.image.resize2d(x, [0.0] * 4, (2, 9)),
            F.interpolate(t, (2, 9), mode="bilinear"),
        ),
    ]
    check(through_topi, cases, X, weight)
    pooled = nn.global_pool(te.placeholder(X.shape), "max")
    assert topi.generic.schedule_pool([pooled], "NCHW").outputs == [pooled.op]


def test_the_two_meanings_of_a_transposed_kernels_layout(torch):
    def convolved(weight, layout, **named):
        order = ["IOHW".index(axis) for axis in layout]
        named |= {"kernel_layout": "HWIO"}
        call = lambda x, w: [relay.nn.conv2d_transpose(x, w, **named)]  # noqa: E731
        expected = torch.conv_transpose2d(torch.from_numpy(X), torch.from_numpy(weight))
        assert_same(through_relay(call, X, weight.transpose(order).copy()), [expected])

    for layout in ("HWIO", "HWOI"):
        convolved(random((4, 3, 2, 2)), layout, channels=3)
    with pytest.warns(UserWarning, match='I from TVM 0.9 on, and O in earlier .* "HWOI"'):
        convolved(random((4, 4, 2, 2)), "HWIO", channels=4)


def test_boxes_in_either_layout():
    x = np.fromfunction(lambda n, y, x, c: 10 * y + x + 100 * c, (1, 8, 8, 2), dtype="float32")
    box = np.float32([[0, 2, 4, 10, 8]])
    expected = np.float32([[[[32, 132], [34, 134]]]])
    cases = [(lambda x, b: relay.vision.roi_align(x, b, (1, 2), 0.5, 2, "NHWC"), expected)]
    check(through_relay, cases, x, box)
    check(
        through_topi,
        [(lambda x, b: topi.vision.roi_align_nhwc(x, b, (1, 2), 0.5, 2), expected)],
        x,
        box,
    )
    with pytest.raises(tedsl.TedslError, match='only the mode "avg"'):
        through_relay(lambda x, b: [relay.vision.roi_align(x, b, 1, 1.0, mode="max")], x, box)
