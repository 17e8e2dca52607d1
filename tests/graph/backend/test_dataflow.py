"""A decoder's step, against NumPy."""

import numpy as np

import tedsl
from tedsl import graph, te
from tedsl.graph import nn
from tests.graph.compiling import assert_same, random

WEIGHT = random(8, 16)


def step(x, cache, softmax):
    """Two heads of queries share one of keys and values."""
    batch, tokens, _ = x.shape
    queries = np.transpose(np.reshape(x @ WEIGHT, (batch, tokens, 2, 8)), (0, 2, 1, 3))
    cache = np.concatenate([cache, x[:, None]], 2)
    shared = np.broadcast_to(cache, (batch, 2, *cache.shape[2:]))
    return softmax(queries @ np.swapaxes(shared, 2, 3) / np.float32(8)) @ cache, cache


def test_a_graph_with_a_growing_cache_has_kernels_for_one_token():
    batch, past, tokens = map(te.var, ["batch", "past", "tokens"])
    x, cache = graph.var("x", (batch, tokens, 8)), graph.var("cache", (batch, 1, past, 8))
    run = graph.build(graph.Function([x, cache], graph.Tuple(step(x, cache, nn.softmax))))
    assert len(run.run.programs) == len(run.run.plan["groups"]) + 2
    _, attention = [x for x in run.run.programs if "softmax" in x.name][::-1]
    assert {size.name for size in attention.scalars} == {"batch", "past"}
    for rows, old, new in [(1, 0, 5), (1, 5, 1), (3, 20, 1), (1, 0, 1)]:
        given = random(rows, new, 8), random(rows, 1, old, 8)
        expected = step(*given, lambda y: np.exp(y) / np.exp(y).sum(-1, keepdims=True))
        assert_same(run(*given), expected)
    assert str(tedsl.profile(run, *given)).count("softmax") == 1
