import numpy as np
import pytest

from tedsl import graph, lowering, te
from tedsl.graph import const, nn, passes
from tests.graph.compiling import (
    assert_same,
    function_of,
    operators,
    random,
)

X = graph.var("x", (2, 4, 3))

FLAG = graph.var("flag", (), "bool")


def test_constants_are_folded_to_numpys_values_and_aligned():
    a, b = random(4, 3), random(3)
    first, second = graph.split(graph.exp(const(a)) + const(b), 2)
    body = graph.Tuple([X + graph.reshape(graph.tile(first, (2, 1)), (1, 4, 3)), second])
    result = passes.fold_constants(function_of(body))
    assert operators(result) == ["add"]
    added, kept = result.body.fields[0].args[1].data, result.body.fields[1].data
    assert_same((added, kept), (np.tile((np.exp(a) + b)[:2], (1, 2, 1)), (np.exp(a) + b)[2:]))
    assert added.ctypes.data % 64 == 0


def test_weights_of_many_sizes_are_folded_by_one_kernel(monkeypatch):
    lowered, lower = [], lowering.lower
    monkeypatch.setattr(lowering, "lower", lambda *a: lowered.append(a) or lower(*a))
    weights = [random(10 * n, 10 * n + 1) for n in range(1, 6)]
    result = passes.fold_constants(function_of([graph.transpose(const(w)) * 2 for w in weights]))
    assert_same(tuple(field.data for field in result.body.fields), tuple(w.T * 2 for w in weights))
    assert len(lowered) == 1


def test_a_static_shape_is_a_constant_and_a_symbolic_one_needs_no_values():
    result = passes.fold_constants(function_of(graph.shape_of(graph.exp(X))))
    assert result.body.data.tolist() == [2, 4, 3]
    y = graph.exp(graph.var("y", (te.var("n"), 3)))
    run = graph.build(function_of([graph.shape_of(y), graph.ndarray_size(y)]))
    assert not any("exp" in group for group in run.run.plan["groups"])
    assert [value.tolist() for value in run(random(5, 3))] == [[5, 3], 15]


def test_a_large_fill_is_not_stored():
    big = graph.var("big", (512, 512))
    body = big + graph.broadcast_to(graph.sqrt(const(random(512) ** 2)), (512, 512))
    assert operators(passes.fold_constants(function_of(body))) == ["broadcast_to", "add"]


def test_a_constant_with_a_data_dependent_shape_is_folded():
    result = passes.fold_constants(function_of(graph.argwhere(const([0, 3, 0, 5]))))
    assert result.body.data.tolist() == [[1], [3]]


def test_a_constant_that_fails_does_so_only_if_its_branch_is_taken():
    table = const([1.0, 2.0])
    body = graph.If(FLAG, graph.take(table, const(7)), graph.take(table, const(1)))
    result = passes.fold_constants(function_of(body))
    assert operators(result) == ["take"]
    assert result.body.false_branch.data == 2


@pytest.mark.parametrize(
    "move",
    [
        lambda m, x: m.transpose(m.reshape(m.transpose(x, (2, 0, 1)), (8, 3))),
        lambda m, x: m.flip(x[1:, ::2, 1], 1),
        lambda m, x: m.broadcast_to(m.exp(x)[1, 2, 3], (2, 2)),
        lambda m, x: m.roll(x, 1, 2)[:, ::-1],
    ],
)
def test_moves_of_constants_fold_to_numpys_values(move):
    data = random(2, 3, 4)
    assert_same(passes.fold_constants(move(np, graph.const(data))).data, move(np, data))


def test_packing_a_weight_compiles_nothing(monkeypatch):
    monkeypatch.delattr("tedsl.graph.passes.fold.assemble")
    w = random(8, 32)
    packed = nn.contrib_dense_weight_pack(graph.transpose(w), 16, 4)
    assert_same(passes.fold_constants(packed).data, w.reshape(2, 4, 2, 16).transpose(2, 0, 3, 1), 0)
