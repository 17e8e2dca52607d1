import pytest

from tedsl import graph, te
from tedsl.graph import nn
from tedsl.graph.backend.access import Indexing, Kind
from tedsl.graph.passes.common import pattern

N = te.var("n")

X, Y = graph.var("x", (N, 32)), graph.var("y", (N, 32))

W, B = graph.var("w", (32, 32)), graph.var("b", (32,))

IMAGE, FILTER = graph.var("image", (1, 8, 6, 6)), graph.var("filter", (8, 8, 3, 3))


@pytest.mark.parametrize(
    ("call", "kind", "uses"),
    [
        (graph.exp(X), Kind.MAP, [Indexing.ELEMENTWISE]),
        (X + B, Kind.MAP, [Indexing.ELEMENTWISE, Indexing.BROADCAST]),
        (graph.transpose(X), Kind.MOVE, [Indexing.INJECTIVE]),
        (nn.pad(X, [(1, 1), (1, 1)]), Kind.MOVE, [Indexing.INJECTIVE]),
        (graph.sum(X, 1), Kind.REDUCTION, [Indexing.INJECTIVE]),
        (nn.dense(X, W), Kind.CONTRACTION, [Indexing.REUSED, Indexing.REUSED]),
        (nn.max_pool2d(IMAGE, 3, padding=1), Kind.CONTRACTION, [Indexing.REUSED]),
        (graph.zeros_like(X), Kind.MOVE, [Indexing.SHAPE]),
        (graph.cumsum(X, 0), Kind.OPAQUE, [Indexing.REUSED]),
        (graph.argwhere(X), Kind.OPAQUE, [Indexing.REUSED]),
    ],
)
def test_a_calls_class_follows_from_its_indices(call, kind, uses):
    assert (pattern(call).kind, list(pattern(call).uses)) == (kind, uses)


@pytest.mark.parametrize(
    ("call", "is_view"),
    [
        (graph.reshape(X, (-1, 4, 8)), True),
        (graph.reshape(X, (-1,)), True),
        (graph.reshape(IMAGE, (3, 32, 3)), True),
        (graph.expand_dims(X, 1), True),
        (nn.batch_flatten(IMAGE), True),
        (graph.transpose(IMAGE, (1, 0, 2, 3)), True),
        (graph.layout_transform(graph.var("s", (32, 1, 1)), "CHW", "CHW16c"), True),
        (graph.layout_transform(IMAGE, "NCHW", "NCHW4c"), False),
        (graph.transpose(W), False),
        (graph.flip(B), False),
    ],
)
def test_a_call_that_keeps_flat_positions_is_a_view(call, is_view):
    assert pattern(call).view == is_view
