import numpy as np
import pytest

import tedsl
from tedsl import graph, lowering, te
from tedsl.graph import const, nn, passes
from tests.graph.compiling import assert_same, calls, conv2d, function_of, operators, random

X = graph.var("x", (2, 4, 3))
FLAG = graph.var("flag", (), "bool")
ALL = [getattr(passes, name) for name in passes.__all__]


def as_written(function, *arrays):
    return graph.build(function, opt_level=0)(*arrays)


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


def test_a_batch_norm_after_a_convolution_leaves_only_a_bias():
    w, bias, (g, b, m, v) = random(8, 4, 3, 3), random(8), np.abs(random(4, 8)) + 0.5
    y = nn.bias_add(nn.conv2d(graph.var("x", (1, 4, 5, 5)), const(w)), const(bias))
    function = function_of(nn.batch_norm(y, *map(const, (g, b, m, v)))[0])
    for name in ("simplify_inference", "canonicalize_ops", "fold_scales", "fold_constants"):
        function = getattr(passes, name)(function)
    assert operators(function) == ["nn.conv2d", "add"]
    x, (bias, g, b, m, v) = random(1, 4, 5, 5), (a[:, None, None] for a in (bias, g, b, m, v))
    assert_same(as_written(function, x), (conv2d(x, w) + bias - m) / np.sqrt(v + 1e-5) * g + b)


def test_scales_on_both_sides_of_a_matrix_are_folded():
    w, before, after, x = random(5, 3), random(3), random(5), random(2, 4, 3)
    body = [nn.dense(X * const(before), const(w)) / 4, const(after) * (X @ const(w.T) + 1)]
    result = passes.fold_constants(passes.fold_scales(function_of(body)))
    assert operators(result) == ["nn.dense", "matmul", "add"]
    assert_same(as_written(result, x), ((x * before) @ w.T / 4, after * (x @ w.T + 1)))


def test_a_scale_stays_where_folding_would_change_values_or_repeat_work():
    y = nn.dense(X, const(random(4, 3)))
    whole = nn.dense(graph.cast(X, "int8"), const(np.ones((4, 3), "int8")))
    for body in (y * const(random(4, 1)), y * np.inf, y / 0, 2 / y, [y, y * 2], whole * 2):
        function = passes.infer_type(function_of(body))
        assert graph.structural_equal(passes.fold_scales(function), function)


def test_equal_calls_become_one_but_unequal_attributes_and_literals_do_not():
    body = [
        graph.exp(X + 1),
        graph.exp(X + 1),
        X + 1.5,
        graph.sum(X, 0),
        graph.sum(X, 1),
        X * 0.0,
        X * -0.0,
    ]
    result = passes.eliminate_common_subexpressions(function_of(body))
    assert operators(result) == ["add", "exp", "add", "sum", "sum", "multiply", "multiply"]


def test_equal_calls_in_different_branches_are_not_hoisted():
    index, other = graph.var("index", (), "int32"), graph.var("other", (), "bool")
    inner = graph.If(other, graph.take(X, index), const(0.0))
    body = graph.If(FLAG, graph.take(X, index), inner)
    assert len(calls(passes.eliminate_common_subexpressions(function_of(body)), "take")) == 2


def test_unused_bindings_and_fields_are_dropped():
    a, b, c = (graph.var(name) for name in "abc")
    used = graph.Let(c, -X, graph.Tuple([b, c])[1])
    body = graph.Let(a, graph.exp(X), graph.Let(b, graph.tanh(a), used))
    assert operators(passes.eliminate_dead_code(function_of(body))) == ["negative"]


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


@pytest.mark.parametrize("change", ALL)
def test_each_pass_keeps_the_results_and_signatures_of_a_module_with_control_flow(change):
    mod, loop = graph.Module(), graph.GlobalVar("loop")
    n, x, step = graph.var("n", (), "int32"), graph.var("x", (2, 16)), graph.var("step")
    w, b = random(16, 16) / 4, random(16)
    layer = nn.dropout(nn.bias_add(nn.dense(x, const(w)), graph.sqrt(const(b * b))) * 0.5)
    body = graph.If(n > 0, graph.Let(step, graph.tanh(layer), loop(n - 1, step)), x)
    mod[loop] = graph.Function([n, x], body, graph.TensorType((2, 16)))
    mod["main"] = function_of(loop(const(2), graph.var("start", (2, 16))))
    before = str(mod)

    result = change(mod)
    assert str(mod) == before
    assert all(graph.type_of(result[name]) == graph.type_of(mod[name]) for name in mod)
    expected = data = random(2, 16)
    for _ in range(2):
        expected = np.tanh((expected @ w.T + np.abs(b)) * 0.5)
    assert_same(graph.build(result, opt_level=1)(data), expected)


def test_a_pass_says_what_it_takes():
    with pytest.raises(
        tedsl.DTypeError, match="fuse_ops takes a module or a function, but got str"
    ):
        passes.fuse_ops("main")


def test_a_computed_scale_that_is_infinite_stays_out_of_the_weights():
    x, divisor = graph.var("x", (1, 2)), nn.relu(graph.const([-1.0, 2.0]))
    layer = nn.dense(x, graph.const([[1.0, 0.0], [3.0, 1.0]]))
    for y in (layer / divisor, layer * (1 / divisor)):
        assert graph.build(y)(np.ones((1, 2), "float32")).tolist() == [[np.inf, 2]]
