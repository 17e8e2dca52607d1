from collections import Counter

import numpy as np
import pytest

import tedsl
from tedsl import graph, te
from tedsl.graph import nn, passes
from tests.graph.compiling import (
    arguments_for,
    assert_same,
    calls,
    conv2d,
    function_of,
    operators,
    random,
)

IN, OUT = "NCHW>NCHW16c", "NCHW16c>NCHW"


def setting(**changes):
    return lambda attrs, inputs, tinfos, out_type: nn.conv2d(*inputs, **attrs | changes)


BLOCKED = setting(data_layout="NCHW16c")


class Parts:
    """The variables of the scenarios, for images with sides of this size."""

    def __init__(self, side):
        self.side = side
        self.x, self.z = (graph.var(name, (1, 64, side, side)) for name in "xz")
        self.nhwc = graph.var("nhwc", (1, side, side, 64))
        self.b, self.s = graph.var("b", (64,)), graph.var("s", (64, 1, 1))

    def conv(self, x=None, channels=64, **attrs):
        weight = graph.var("w", (64, channels, 3, 3))
        return nn.conv2d(self.x if x is None else x, weight, padding=1, **attrs)

    def conv_nhwc(self):
        return self.conv(self.nhwc, data_layout="NHWC")


def long_way(p):
    y = graph.Tuple([nn.bias_add(p.conv(), p.b)])[0]
    return nn.batch_flatten(graph.cast(nn.max_pool2d(nn.relu(y), (2, 2)), "float64"))


def two_results(p):
    y = nn.relu(p.conv())
    return graph.Tuple([nn.relu(p.conv(y)), nn.batch_flatten(y)])


def two_fallbacks(p):
    y = p.conv()
    return graph.Tuple([nn.lrn(y), nn.batch_flatten(y)])


def blocked_batch(p):
    x = graph.var("x", (1, 16, 64, p.side, p.side))
    return p.conv(x, data_layout="N16nCHW") + p.s


# Each is a graph, the hook, and every transform as "operand source>destination consumers".
SCENARIOS = {
    "kept": (lambda p: nn.relu(p.conv()), lambda *_: None, []),
    "two convolutions": (
        lambda p: nn.relu(p.conv(nn.relu(p.conv()))),
        BLOCKED,
        [f"x {IN} conv2d", f"relu {OUT} end"],
    ),
    "bias, tuple, pool and cast": (
        long_way,
        setting(data_layout="NCHW16c", kernel_layout="OIHW16i"),
        [
            f"x {IN} conv2d",
            "w OIHW>OIHW16i conv2d",
            "expand_dims CHW>CHW16c add",
            f"cast {OUT} batch_flatten",
        ],
    ),
    "two results": (
        two_results,
        BLOCKED,
        [f"x {IN} conv2d", f"relu {OUT} tuple", f"relu {OUT} batch_flatten"],
    ),
    "shared input": (
        lambda p: nn.global_max_pool2d(nn.relu(p.conv()) + nn.relu(p.conv())),
        BLOCKED,
        [f"x {IN} conv2d conv2d", f"global_max_pool2d {OUT} end"],
    ),
    "shared fallback": (
        two_fallbacks,
        BLOCKED,
        [f"x {IN} conv2d", f"conv2d {OUT} lrn batch_flatten"],
    ),
    **{
        name: (
            make,
            BLOCKED,
            [
                f"x {IN} conv2d",
                "expand_dims CHW>CHW16c add",
                "s CHW>CHW16c multiply",
                f"multiply {OUT} end",
            ],
        )
        for name, make in {
            "scale on the left": lambda p: p.s * nn.bias_add(p.conv(), p.b),
            "scale on the right": lambda p: nn.bias_add(p.conv(), p.b) * p.s,
        }.items()
    },
    **{
        f"one element of rank {rank}": (
            lambda p, rank=rank: p.conv() + graph.var("k", (1,) * rank),
            BLOCKED,
            [f"x {IN} conv2d", f"add {OUT} end"],
        )
        for rank in range(3)
    },
    "a plane": (
        lambda p: p.conv() + graph.var("m", (p.side, p.side)),
        BLOCKED,
        [f"x {IN} conv2d", "expand_dims CHW>CHW1c add", f"add {OUT} end"],
    ),
    "a variable on the right": (
        lambda p: p.conv() + p.z,
        BLOCKED,
        [f"x {IN} conv2d", f"z {IN} add", f"add {OUT} end"],
    ),
    "a variable on the left": (
        lambda p: p.z + p.conv(),
        BLOCKED,
        [f"x {IN} conv2d", f"conv2d {OUT} add"],
    ),
    "a variable of higher rank": (
        lambda p: p.conv() + graph.var("v", (2, 1, 64, p.side, p.side)),
        BLOCKED,
        [f"x {IN} conv2d", f"conv2d {OUT} add"],
    ),
    "blocked batch": (
        blocked_batch,
        setting(data_layout="NCHW"),
        ["x N16nCHW>NCHW conv2d", "add NCHW>N16nCHW end"],
    ),
    "channels last": (
        lambda p: p.conv_nhwc() + p.b,
        BLOCKED,
        ["nhwc NHWC>NCHW16c conv2d", "expand_dims HWC>CHW16c add", "add NCHW16c>NHWC end"],
    ),
    "upsampling and pool": (
        lambda p: nn.avg_pool2d(nn.upsampling(p.conv(), 2, 2), (2, 2), (2, 2)),
        BLOCKED,
        [f"x {IN} conv2d", f"avg_pool2d {OUT} end"],
    ),
    "pool with split width": (
        lambda p: nn.max_pool2d(p.conv(), (2, 2)),
        setting(data_layout="NCHW4w"),
        ["x NCHW>NCHW4w conv2d", "conv2d NCHW4w>NCHW max_pool2d"],
    ),
    "concatenate": (
        lambda p: graph.concatenate([p.conv(), p.conv(), p.conv()], 1),
        BLOCKED,
        [f"x {IN} conv2d conv2d conv2d", f"concatenate {OUT} end"],
    ),
    "concatenate channels last": (
        lambda p: graph.concatenate([p.conv_nhwc(), p.conv_nhwc(), p.conv_nhwc()], 3),
        BLOCKED,
        ["nhwc NHWC>NCHW16c conv2d conv2d conv2d", "concatenate NCHW16c>NHWC end"],
    ),
    "concatenate with a variable": (
        lambda p: graph.concatenate([p.conv(), p.z], 1),
        BLOCKED,
        [f"x {IN} conv2d", f"conv2d {OUT} tuple"],
    ),
    "pad of the image": (
        lambda p: nn.pad(p.conv(), [(0, 0), (0, 0), (1, 2), (3, 0)]),
        BLOCKED,
        [f"x {IN} conv2d", f"pad {OUT} end"],
    ),
    "pad of the channels": (
        lambda p: nn.pad(p.conv(), [(0, 0), (16, 0), (1, 1), (1, 1)]),
        BLOCKED,
        [f"x {IN} conv2d", f"conv2d {OUT} pad"],
    ),
    "mean of the image": (
        lambda p: graph.mean(p.conv(), 1, exclude=True) + p.b,
        BLOCKED,
        [f"x {IN} conv2d", "b C>C16c add", "add C16c>C end"],
    ),
    "less the largest channel": (
        lambda p: (y := p.conv()) - graph.max(y, -3, keepdims=True),
        BLOCKED,
        [f"x {IN} conv2d", f"subtract {OUT} end"],
    ),
    "sum of the channels": (
        lambda p: graph.sum(p.conv_nhwc(), 3),
        BLOCKED,
        ["nhwc NHWC>NCHW16c conv2d"],
    ),
    "three channels": (
        lambda p: p.conv(graph.var("x", (1, 3, p.side, p.side)), channels=3),
        BLOCKED,
        [],
    ),
}


def altered(body, hook=BLOCKED):
    return passes.alter_op_layout(passes.canonicalize_ops(function_of(body)), {"nn.conv2d": hook})


def transforms(function):
    def name(node):
        if isinstance(node, graph.Call):
            return node.op.__name__
        return {graph.Tuple: "tuple", graph.Function: "end"}.get(type(node)) or node.name

    nodes = list(graph.post_order(function))
    return Counter(
        f"{name(call.args[0])} {call.attrs['src_layout']}>{call.attrs['dst_layout']} "
        + " ".join(name(node) for node in nodes if any(child is call for child in node.children))
        for call in calls(function, "layout_transform")
    )


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_scenario_has_its_transforms_and_keeps_its_signature(scenario):
    make, hook, expected = SCENARIOS[scenario]
    body = make(Parts(56))
    before = str(function_of(body))
    result = altered(body, hook)
    assert transforms(result) == Counter(expected)
    assert graph.type_of(result) == graph.type_of(function_of(body))
    assert str(function_of(body)) == before


def test_every_scenario_keeps_its_values():
    # One program for all of them, since they have most of their kernels in common.
    bodies = [(make(Parts(4)), hook) for make, hook, _ in SCENARIOS.values()]
    changed = [altered(body, hook) for body, hook in bodies]
    params = [param for function in changed for param in function.params]
    written = graph.Function(params, [body for body, _ in bodies])
    ours = graph.Function(params, [function.body for function in changed])
    arrays = arguments_for(written)
    assert_same(graph.build(ours, opt_level=0)(*arrays), graph.build(written, opt_level=0)(*arrays))


def test_followers_get_new_attributes():
    def attrs(scenario, *names):
        make, hook, _ = SCENARIOS[scenario]
        return [call.attrs for call in calls(altered(make(Parts(56)), hook), *names)]

    followers = attrs("upsampling and pool", "nn.upsampling", "nn.avg_pool2d")
    assert [each["layout"] for each in followers] == ["NCHW16c", "NCHW16c"]
    assert attrs("pool with split width", "nn.max_pool2d")[0]["layout"] == "NCHW"
    assert attrs("concatenate channels last", "concatenate")[0]["axis"] == 1
    assert attrs("pad of the image", "nn.pad")[0]["pad_width"][2:] == ((1, 2), (3, 0), (0, 0))


def test_a_hook_may_rewrite_an_operand_and_sees_the_original_types():
    seen = []

    def doubling(attrs, inputs, tinfos, out_type):
        seen.append([type.shape for type in (*tinfos, out_type)])
        return nn.conv2d(inputs[0], inputs[1] * 2, **attrs)

    result = altered(nn.relu(Parts(4).conv()), doubling)
    x, w = arguments_for(result)
    assert not transforms(result)
    assert seen == [[(1, 64, 4, 4), (64, 64, 3, 3), (1, 64, 4, 4)]]
    assert_same(graph.build(result, opt_level=1)(x, w), np.maximum(conv2d(x, 2 * w, 1), 0))


def test_a_hook_may_choose_the_blocked_operator():
    def hook(attrs, inputs, tinfos, out_type):
        return nn.contrib_conv2d_nchwc(*inputs, padding=1, out_layout="NCHW16c")

    expected = ["x NCHW>NCHW8c", "w OIHW>OIHW8i16o", f"contrib_conv2d_nchwc {OUT}"]
    found = transforms(altered(Parts(4).conv(), hook))
    assert [text.rpartition(" ")[0] for text in found] == expected


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (
            lambda attrs, inputs, *_: nn.relu(inputs[0]),
            "None or a call to an operator with 2 inputs",
        ),
        (setting(padding=0), r"turns a Tensor\[\(1, 64, 4, 4\).* into a Tensor\[\(1, 64, 2, 2\)"),
        (setting(data_layout="NCHW16"), "'NCHW16' is not a layout"),
    ],
)
def test_a_wrong_hook_is_named(hook, message):
    with pytest.raises(tedsl.ArgumentError, match=message):
        altered(Parts(4).conv(), hook)


@pytest.mark.parametrize("channels", [te.var("c"), graph.Any()])
def test_a_factor_that_may_not_divide_is_ignored(channels):
    x, w = graph.var("x", (1, channels, 4, 4)), graph.var("w", (64, channels, 3, 3))
    assert not transforms(altered(nn.conv2d(x, w)))


def test_an_operand_that_may_or_may_not_broadcast_over_a_split_axis_falls_back():
    result = altered(Parts(4).conv() * graph.var("s", (graph.Any(), 1, 1)))
    assert transforms(result) == Counter([f"x {IN} conv2d", f"conv2d {OUT} multiply"])


@pytest.mark.parametrize(
    ("function", "follows"),
    [
        (lambda x: te.compute(x.shape, lambda *i: x[i] * x[i] + 1), True),
        (lambda x: te.compute(x.shape, lambda *i: x[i] / x.shape[1]), False),
        (lambda x: te.compute(x.shape, lambda *i: x[i] * i[1]), False),
        (lambda x: te.compute(x.shape, lambda n, c, h, w: x[n, c, h, w] + 1), False),
        (lambda x: te.compute(x.shape, lambda *i: x[(*i[:2], i[3], i[2], *i[4:])]), False),
    ],
)
def test_a_users_operator_follows_only_if_no_layout_can_change_its_meaning(function, follows):
    result = altered(graph.register_op(function)(Parts(4).conv()))
    assert (operators(result)[-1] == "layout_transform") == follows


def test_every_function_and_branch_of_a_module_is_rewritten():
    p, flag, mod = Parts(4), graph.var("flag", (), "bool"), graph.Module()
    mod["layer"] = function_of(nn.relu(Parts(4).conv()))
    called = mod.get_global_var("layer")(p.z, graph.var("u", (64, 64, 3, 3)))
    mod["main"] = function_of(graph.If(flag, nn.relu(p.conv()), called))
    result = passes.alter_op_layout(mod, {"nn.conv2d": BLOCKED})
    assert [len(calls(result[name], "layout_transform")) for name in ("layer", "main")] == [2, 2]


def test_swapping_height_and_width_between_convolutions_survives():
    u, v, data = random(32, 32, 1, 1), random(32, 32, 1, 1, seed=1), random(1, 32, 3, 5)
    y = graph.transpose(nn.conv2d(graph.var("x", data.shape), graph.const(u)), (0, 1, 3, 2))
    run = graph.build(function_of(nn.conv2d(y, graph.const(v))))
    assert_same(run(data), conv2d(conv2d(data, u).swapaxes(2, 3), v))


def test_channels_last_with_bias_and_a_one_element_scale_survives():
    w, b, data = random(3, 3, 32, 32), random(32), random(1, 5, 5, 32)
    x = graph.var("x", data.shape)
    y = nn.conv2d(x, graph.const(w), padding=1, data_layout="NHWC", kernel_layout="HWIO")
    y = nn.relu(nn.bias_add(y, graph.const(b), axis=3)) * graph.const([0.5])
    expected = conv2d(data.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), 1).transpose(0, 2, 3, 1)
    assert_same(graph.build(function_of(y))(data), np.maximum(expected + b, 0) / 2)
