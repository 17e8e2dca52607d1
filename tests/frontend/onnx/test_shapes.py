"""Named dimensions, `shapes=`, and shape arithmetic at import."""

import numpy as np
import pytest

from tedsl import graph, te
from tedsl.errors import ArgumentError, ShapeError
from tests.frontend.onnx.helpers import assert_matches_onnx_runtime, model, normal, operators

TWO_INPUTS = "(float[n, m] x, float[n, ?] y) => (float[n, ?] z) { z = Concat<axis = 1>(x, y) }"


def result_of(mod):
    return str(graph.type_of(mod["main"]).ret_type)


def test_named_dimensions_are_shared_between_inputs():
    mod = graph.from_onnx(model("(float[n, m] x, float[m, 3] y) => (float z) { z = MatMul(x, y) }"))
    assert result_of(mod) == "Tensor[(n, 3), float32]"
    with pytest.raises(ShapeError, match="y"):
        graph.build(mod)(normal(2, 4), normal(5, 3))


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ({"n": 2, "m": 3, "y": (None, 4)}, "(2, 7)"),
        ({"x": (2, 3), "y": [None, np.int64(1)]}, "(2, 4)"),
        ({"n": te.var("rows"), "x": (None, 1), "y": (None, 1)}, "(rows, 2)"),
    ],
)
def test_shapes_fixes_sizes_by_dimension_or_by_input(shapes, expected):
    assert result_of(graph.from_onnx(model(TWO_INPUTS), shapes)) == f"Tensor[{expected}, float32]"


@pytest.mark.parametrize(
    ("shapes", "error", "message"),
    [
        ({"batch": 2}, ArgumentError, r"the named dimensions are \['n', 'm'\]"),
        ({"x": (2,)}, ShapeError, r"but the model declares \('n', 'm'\)"),
        ({"x": (2, 3), "y": (4, 3)}, ShapeError, "'n' both 2 and 4"),
        ({"n": -1}, ArgumentError, "sizes from 0 up"),
    ],
)
def test_shapes_that_do_not_fit_the_model_are_explained(shapes, error, message):
    with pytest.raises(error, match=message):
        graph.from_onnx(model(TWO_INPUTS), shapes)


def test_a_chain_of_shape_operators_leaves_only_the_reshape():
    text = """(float[b, s, 12] x) => (float y) {
        shape = Shape(x)
        b = Gather(shape, zero)
        s = Gather(shape, one)
        rows = Mul(b, s)
        listed = Unsqueeze(rows, first)
        last = Slice(shape, minus, far)
        quarter = Div(last, four)
        target = Concat<axis = 0>(listed, quarter, minus)
        y = Reshape(x, target)
    }"""
    mod = graph.from_onnx(
        model(text, zero=0, one=1, four=4, first=[0], minus=[-1], far=[2**63 - 1])
    )
    assert operators(mod) == ["reshape"]
    assert result_of(mod) == "Tensor[(b * s, 3, 4), float32]"


def test_the_idiom_for_expand_keeps_sizes_symbolic():
    text = """(float[n, m] x, float[1, 3] row) => (float[?, ?] y) {
        n = Shape<end = 1>(x)
        wanted = Concat<axis = 0>(n, minus)
        rank = Shape(wanted)
        ones = ConstantOfShape<value = int64[1] {1}>(rank)
        marks = Mul(ones, minus)
        is_kept = Equal(wanted, marks)
        target = Where(is_kept, ones, wanted)
        y = Expand(row, target)
    }"""
    mod = graph.from_onnx(source := model(text, minus=[-1]))
    assert (operators(mod), result_of(mod)) == (["broadcast_to"], "Tensor[(n, 3), float32]")
    assert_matches_onnx_runtime(source, {"x": normal(4, 2), "row": normal(1, 3)})


def test_shape_arithmetic_rounds_and_wraps_as_a_kernel_does():
    text = """(float[n] x) => (q, r, f, w, c, t) {
        n = Shape(x)
        below = Sub(n, ten)
        q = Div(below, four)
        r = Mod(below, four)
        f = Mod<fmod = 1>(below, four)
        w = Cast<to = 6>(large)
        c = Cast<to = 1>(below)
        t = Less(n, four)
    }"""
    source = model(text, ten=[10], four=[4], large=[2**32 + 5])
    assert_matches_onnx_runtime(source, {"x": normal(3)}, {"x": normal(17)})
    fixed = graph.build(graph.from_onnx(source, {"n": 3}))(normal(3))
    assert [array.item() for array in fixed] == [-1, 1, -3, 5, -7, True]


def test_sizes_beside_one_that_depends_on_data_stay_known():
    text = """(float[n, 6] x, bool[n] mask) => (float[?, 2, 3] y) {
        kept = Compress<axis = 0>(x, mask)
        rows = Shape<end = 1>(kept)
        target = Concat<axis = 0>(rows, rest)
        y = Reshape(kept, target)
    }"""
    source = model(text, rest=[2, 3])
    assert result_of(graph.from_onnx(source)) == "Tensor[(?, 2, 3), float32]"
    assert_matches_onnx_runtime(source, {"x": normal(3, 6), "mask": np.array([True, False, True])})


def test_sizes_computed_in_floats_from_constants_are_static():
    text = """(float[1, 1, 4, 6] x) => (float y) {
        shape = Shape(x)
        real = Cast<to = 1>(shape)
        scaled = Mul(real, scales)
        sizes = Cast<to = 7>(scaled)
        y = Resize(x, , , sizes)
    }"""
    mod = graph.from_onnx(model(text, scales=np.float32([1, 1, 1.5, 0.5])))
    assert result_of(mod) == "Tensor[(1, 1, 6, 3), float32]"


def test_expand_checks_sizes_that_may_not_fit():
    text = "(float[n] x, float[m] like) => (float[k] y) { s = Shape(like) y = Expand(x, s) }"
    fitting = [{"x": normal(n), "like": normal(m)} for n, m in [(1, 3), (3, 1), (3, 3), (1, 0)]]
    assert_matches_onnx_runtime(model(text), *fitting)
    with pytest.raises(ShapeError, match="broadcast"):
        graph.build(graph.from_onnx(model(text)))(normal(2), normal(3))


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("sizes", [("h", "w"), ("d", "h", "w")])
def test_an_affine_grid_takes_symbolic_sizes(align, sizes):
    rank = len(sizes)
    text = f"""(float[n, {rank}, {rank + 1}] theta, float[n, 1, {", ".join(sizes)}] like) => (y) {{
        s = Shape(like)
        y = AffineGrid<align_corners = {align}>(theta, s)
    }}"""
    runs = [
        {"theta": normal(n, rank, rank + 1), "like": normal(n, 1, *shape[-rank:])}
        for n, *shape in [(2, 3, 4, 5), (1, 2, 1 + align, 3)]
    ]
    assert_matches_onnx_runtime(model(text, 20), *runs)


def test_one_name_for_two_sizes_is_explained_and_placeholders_name_nothing():
    def built(name):
        source = model("(float[n] a, float[n] b) => (y) { y = Concat<axis = 0>(a, b) }")
        for value in source.graph.input:
            value.type.tensor_type.shape.dim[0].dim_param = name
        return graph.build(graph.from_onnx(source))

    with pytest.raises(ShapeError, match="rename one with shapes="):
        built("n")(normal(2), normal(3))
    for name in ("None", "-1", "*"):
        assert built(name)(normal(2), normal(3)).shape == (5,)
