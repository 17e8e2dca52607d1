import numpy as np
import pytest

import tedsl
from tedsl import graph
from tedsl.graph import const, nn, passes
from tests.graph.compiling import (
    assert_same,
    calls,
    function_of,
    operators,
    random,
)

X = graph.var("x", (2, 4, 3))


@pytest.mark.parametrize(("axis", "new"), [(0, 2), (1, 1), (-2, 1), (2, 0), (-1, 0)])
def test_bias_add_becomes_a_broadcast(axis, new):
    bias = graph.var("bias", ((2, 4, 3)[axis],))
    result = passes.canonicalize_ops(function_of(nn.bias_add(X, bias, axis)))
    assert operators(result) == ["expand_dims", "add"][new == 0 :]
    assert [call.attrs["num_newaxis"] for call in calls(result, "expand_dims")] == [new][
        : new and 1
    ]


def test_bias_add_keeps_the_datas_dtype_and_its_check_of_the_length():
    wide = function_of(nn.bias_add(X, graph.var("bias", (4,), "float64")))
    assert graph.type_of(passes.canonicalize_ops(wide).body).dtype == "float32"
    run = graph.build(function_of(nn.bias_add(X, graph.var("bias", (graph.Any(),)))))
    with pytest.raises(tedsl.ShapeError, match="bias"):
        run(random(2, 4, 3), random(1))


def test_a_square_is_a_product_unless_that_would_change_the_dtype():
    whole = graph.var("whole", (3,), "int32")
    body = graph.Tuple([X**2, X ** const(2.0), X**2.5, whole**2.0])
    expected = ["multiply", "multiply", "power", "power"]
    assert operators(passes.canonicalize_ops(function_of(body))) == expected


def test_constant_sizes_become_attributes():
    result = passes.canonicalize_ops(function_of(graph.reshape(X, const([-1, 3]))))
    assert graph.type_of(result.body).shape == (8, 3)


@pytest.mark.parametrize(("dtype", "flags"), [("float32", True), ("float16", False)])
def test_batch_norm_becomes_plain_arithmetic(dtype, flags):
    x, vectors = graph.var("x", (2, 4, 3), dtype), [graph.var(name) for name in "gbmv"]
    function = function_of(nn.batch_norm(x, *vectors, center=flags, scale=flags))
    result = passes.simplify_inference(function)
    assert "nn.batch_norm" not in operators(result)

    data, (g, b, m, v) = random(2, 4, 3, dtype=dtype), np.abs(random(4, 4, 1, dtype=dtype)) + 0.5
    expected = (data - m) / np.sqrt(v + 1e-5) * (g if flags else 1) + (b if flags else 0)
    found = graph.build(result, opt_level=1)(data, *(vector[:, 0] for vector in (g, b, m, v)))
    assert_same(found, (expected, m[:, 0], v[:, 0]), 1e-5 if dtype == "float32" else 2e-3)


def test_dropout_is_removed_and_its_mask_is_ones():
    result = passes.simplify_inference(function_of(nn.dropout_raw(nn.dropout(X))))
    assert operators(result) == ["ones_like"]
    assert result.body.fields[0] is X
