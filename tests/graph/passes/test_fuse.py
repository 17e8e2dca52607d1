import math

import numpy as np
import pytest

from tedsl import graph, te
from tedsl.graph import nn, passes
from tedsl.graph.ir.expr import is_group_call
from tests.graph.compiling import assert_same, calls, function_of, random

N = te.var("n")
X, Y = graph.var("x", (N, 32)), graph.var("y", (N, 32))
W, B = graph.var("w", (32, 32)), graph.var("b", (32,))
IMAGE, FILTER = graph.var("image", (1, 8, 6, 6)), graph.var("filter", (8, 8, 3, 3))


def groups(body):
    fused = passes.fuse_ops(function_of(body))
    assert graph.type_of(fused) == graph.type_of(function_of(body))
    found = [node.op for node in graph.post_order(fused) if is_group_call(node)]
    return [" ".join(call.op.__name__ for call in calls(group)) for group in found]


def gelu(x):
    return x * (graph.erf(x / math.sqrt(2)) + 1) * 0.5


def layer_norm(x):
    centred = x - graph.mean(x, -1, keepdims=True)
    return centred / graph.sqrt(graph.mean(centred**2, -1, keepdims=True) + 1e-5) * B


def byte(x):
    return graph.cast(graph.round(x), "int8")


GELU = "divide erf add multiply multiply"
LAYER_NORM = "mean subtract power mean add sqrt divide multiply"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (graph.exp(graph.transpose(X + Y)), ["add transpose exp"]),
        (graph.exp(graph.reshape(X + Y, (-1,))), ["add reshape exp"]),
        (graph.sqrt(graph.sum(X * Y, 1)), ["multiply sum sqrt"]),
        (graph.concatenate([-X, graph.exp(Y)]), ["negative exp concatenate"]),
        (gelu(nn.dense(X, W) + B) + Y, [f"dense add {GELU} add"]),
        (layer_norm(X + Y), [f"add {LAYER_NORM}"]),
        (layer_norm(nn.dense(X, W) + Y), ["dense add", LAYER_NORM]),
        (nn.softmax(X @ W / 2), ["matmul divide", "softmax"]),
        (nn.dense(graph.exp(X), W), ["exp", "dense"]),
        (nn.dense(X, graph.transpose(graph.exp(W))), ["exp", "transpose dense"]),
        (nn.conv2d(nn.pad(IMAGE, [(0, 0)] * 2 + [(1, 1)] * 2), FILTER), ["pad conv2d"]),
        (nn.dense(nn.dense(X, W), W), ["dense", "dense"]),
        (nn.dense(X, W) + nn.dense(Y, W), ["dense", "dense add"]),
        (nn.dense(X @ W @ W, W) + (Y @ W + B), ["matmul", "matmul", "matmul add", "dense add"]),
        (nn.relu(X @ W) + graph.tanh(Y @ W), ["matmul relu", "matmul tanh add"]),
        (
            byte(X @ W).astype("float32") + Y @ W @ W,
            ["matmul round cast", "matmul", "cast matmul add"],
        ),
        (nn.softmax(nn.dense(X, Y) / 2) @ Y, ["dense divide softmax matmul"]),
        (layer_norm(X @ graph.const(random(32, 32))) @ W, ["matmul", LAYER_NORM, "matmul"]),
        (
            nn.conv2d(
                graph.layout_transform(byte(IMAGE), "NCHW", "NCHW4c"), FILTER, data_layout="NCHW4c"
            ),
            ["round cast layout_transform", "conv2d"],
        ),
        (graph.transpose(nn.conv2d(IMAGE, FILTER), (0, 2, 1, 3)), ["conv2d transpose"]),
        (graph.transpose(nn.dense(X, W)), ["dense", "transpose"]),
        (graph.reshape(nn.relu(nn.dense(X, W)), (-1,)), ["dense relu", "reshape"]),
        (graph.sum(graph.sum(X, 1)), ["sum", "sum"]),
        (graph.exp(graph.cumsum(-X, 0)), ["negative", "cumsum", "exp"]),
    ],
)
def test_what_is_fused(body, expected):
    assert groups(body) == expected


def test_a_value_that_two_groups_need_is_computed_once():
    shared = graph.exp(X)
    assert groups(graph.Tuple([shared + 1, shared * 2])) == ["exp", "add", "multiply"]
    assert groups(graph.Tuple([shared, shared * 2])) == ["exp", "multiply"]


def test_attention_is_one_group_unless_its_weights_are_needed_too():
    scores = graph.reshape(nn.dense(X, W), (-1, 1, 32)) + B
    weights = graph.reshape(nn.softmax(scores), (-1, 32))
    assert groups(weights @ W) == ["dense reshape add softmax reshape matmul"]
    assert groups(graph.Tuple([weights @ W, weights]))[-1] == "matmul"


def test_each_part_of_a_split_is_fused_into_its_own_consumer():
    left, right = graph.split(X, 2, axis=1)
    assert groups(graph.Tuple([graph.tanh(left), -right])) == ["split tanh", "split negative"]


def test_a_users_operators_fuse_as_the_built_in_ones_do():
    @graph.register_op
    def product(a, b):
        k = te.reduce_axis((0, a.shape[1]))
        return te.compute(a.shape, lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))

    @graph.register_op
    def cube(a):
        return te.compute(a.shape, lambda *i: a[i] * a[i] * a[i])

    body = cube(product(cube(X), W))
    assert groups(body) == ["cube", "product cube"]
    x, w = random(5, 32), random(32, 32)
    assert_same(graph.build(function_of(body))(x, w), (x**3 @ w) ** 3)


def test_a_group_has_a_largest_size():
    body = X
    for _ in range(200):
        body = graph.tanh(body)
    assert sorted(len(group.split()) for group in groups(body)) == [8, 64, 64, 64]


def test_fusing_twice_is_fusing_once():
    fused = passes.fuse_ops(function_of(layer_norm(nn.dense(X, W) + Y)))
    assert graph.structural_equal(passes.fuse_ops(fused), fused)


def test_groups_form_inside_branches_but_do_not_cross_them():
    flag = graph.var("flag", (), "bool")
    body = -graph.If(flag, graph.exp(X) + 1, graph.tanh(Y) * 2)
    assert groups(body) == ["exp add", "tanh multiply", "negative"]


def test_a_transformer_layer_written_in_primitives_matches_numpy():
    def layer(m, x, weights, constant, softmax):
        def heads(w, order):
            return m.transpose(m.reshape(x @ constant(w), (batch, length, 2, 16)), order)

        batch, length = x.shape[:2] if m is np else (0, 0)
        q, k, v, o = weights
        scores = softmax(heads(q, (0, 2, 1, 3)) @ heads(k, (0, 2, 3, 1)) / 16)
        mixed = m.transpose(scores @ heads(v, (0, 2, 1, 3)), (0, 2, 1, 3))
        y = m.reshape(mixed, (batch, length, 32)) @ constant(o) + x
        centred = y - m.mean(y, -1, keepdims=True)
        return centred / m.sqrt(m.mean(centred**2, -1, keepdims=True) + 1e-5)

    def softmax(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    weights = [random(32, 32, seed=n) / 4 for n in range(4)]
    x = graph.var("x", (te.var("batch"), te.var("length"), 32))
    run = graph.build(function_of(layer(graph, x, weights, graph.const, nn.softmax)))
    assert len(run.run.plan["groups"]) == 6
    for shape in [(1, 1), (2, 7), (3, 20)]:
        data = random(*shape, 32)
        assert_same(run(data), layer(np, data, weights, np.asarray, softmax))
