import inspect
import pydoc

import numpy as np
import pytest

import topi
from tedsl import DTypeError, ShapeError, graph, te
from tedsl.graph import Any, TensorType, TupleType, type_of
from tedsl.graph.ops.registry import FAMILIES, operator_names
from tedsl.graph.typing.infer import infer_type

n, m = te.var("n"), te.var("m")


def v(*shape, dtype="float32"):
    return graph.var("x", shape, dtype)


@pytest.mark.parametrize("family", ["", *FAMILIES])
def test_every_topi_function_is_an_operator_with_its_signature_and_help(family):
    ours, theirs = (getattr(home, family) if family else home for home in (graph, topi))
    for name in operator_names(family):
        op, function = getattr(ours, name), getattr(theirs, name)
        assert inspect.signature(op) == inspect.signature(function)
        assert inspect.getdoc(function).splitlines()[0] in pydoc.plain(pydoc.render_doc(op))


def test_a_call_has_its_operator_operands_and_all_attributes():
    x, w = v(1, 3, 8, 8), graph.var("w")
    call = graph.nn.conv2d(x, w, padding=[1, np.int32(1)])
    assert (call.op.name, call.args) == ("nn.conv2d", (x, w))
    assert (call.attrs["padding"], call.attrs["groups"]) == ((1, 1), 1)
    assert graph.pow(x, 2).op is graph.power


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: graph.nn.relu("x"), "nn.relu: data must be a graph value, but got 'x'"),
        (lambda: graph.nn.softmax(v(2), axis=1.5), "nn.softmax: axis must be an int"),
        (lambda: graph.nn.softmax(v(2), axis=v()), "axis must be known when the graph is written"),
        (lambda: graph.concatenate(3), "concatenate: data must be a list of graph values"),
        (lambda: graph.exp(v(2), axis=0), "exp: got an unexpected keyword argument 'axis'"),
        (lambda: graph.exp(te.placeholder((2,))), "te tensors go to topi"),
        (lambda: 1 if v() < 3 else 2, "graph.If"),
        (lambda: graph.const("one"), "cannot make a constant of 'one'"),
        (lambda: graph.const([1, 300], "int8"), "300 is outside the range of int8"),
        (lambda: graph.const(np.array([-1]), "uint8"), "-1 is outside the range of uint8"),
    ],
)
def test_an_argument_of_the_wrong_kind_fails_at_the_call(make, message):
    with pytest.raises(DTypeError, match=message):
        make()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        *[(True, "bool"), (1, "int32"), (2**31, "int64"), (0.1, "float32"), (1e300, "float64")],
        *[(np.float64(1), "float64"), (np.ones(2, "uint8"), "uint8"), ([1, 2.5], "float32")],
        *[(np.ones((2, 3), ">i8").T, "int64"), ([[1], [2**40]], "int64")],
    ],
)
def test_a_constant_gets_the_dtype_of_the_rule_and_keeps_its_value(value, dtype):
    constant = graph.const(value)
    assert type_of(constant) == TensorType(np.shape(value), dtype)
    np.testing.assert_array_equal(constant.data, np.array(value, dtype))


def test_a_constant_does_not_follow_later_changes_to_its_array():
    array = np.zeros(2)
    constant = graph.const(array)
    array += 1
    assert not constant.data.any()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float64"])
@pytest.mark.parametrize("other", [2, 1.5, True, np.float32(2), np.ones(3, "int16")])
def test_python_numbers_are_weak_and_numpy_values_are_not(dtype, other):
    x, array = v(3, dtype=dtype), np.ones(3, dtype)
    assert type_of(x * other).dtype == (array * other).dtype
    assert type_of(other / x).dtype == (other / array).dtype


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: v(n, 1) + v(3), (n, 3)),
        (lambda: v(Any()) + v(3, 2), (3, 2)),
        (lambda: v(Any(), 3) * v(Any(), 3), (Any(), 3)),
        (lambda: graph.reshape(v(n, m, 384), (n * m, 384)), (n * m, 384)),
        (lambda: graph.reshape(v(n, 6), (-1, 2)), (3 * n, 2)),
        (lambda: graph.reshape(v(6), v(2, dtype="int64")), (Any(), Any())),
        (lambda: graph.zeros((n, v(dtype="int64")), "float32"), (Any(), Any())),
        (lambda: graph.concatenate([v(n, 2), v(1, 2)]), (n + 1, 2)),
        (lambda: graph.concatenate([v(Any(), 2), v(1, 2)]), (Any(), 2)),
        (lambda: graph.cast(graph.argwhere(v(4, 5)), "float32"), (Any(), 2)),
        (lambda: graph.arange(v(), dtype="float32"), (Any(),)),
        (lambda: graph.strided_slice(v(9, 4), [v(dtype="int32")], [7]), (Any(), 4)),
        (lambda: graph.einsum("ij,jk", v(n, 3), v(3, m)), (n, m)),
    ],
)
def test_sizes_stay_as_exact_as_they_can(make, shape):
    assert type_of(make()) == TensorType(shape)


def test_several_results_index_unpack_and_have_a_length():
    parts = graph.split(v(6), [1, 3])
    assert len(parts) == 3
    assert [type_of(part).shape for part in parts] == [(1,), (2,), (3,)]
    assert type_of(parts[-1]).shape == (3,)
    assert len(graph.nn.batch_norm(*map(graph.var, "abcde"))) == 3


def test_untyped_weights_get_their_types_from_use():
    x = graph.var("x", (n, 9, 9, 8), "float64")
    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
    y = graph.nn.conv2d(x, graph.var("w"), channels=4, kernel_size=(3, 2), groups=2, **layouts)
    y = graph.nn.batch_norm(y, *map(graph.var, "abcd"), axis=3)[0]
    y = graph.nn.conv2d_transpose(y, graph.var("t"), channels=6, kernel_size=1)
    y = graph.nn.bias_add(graph.nn.dense(y, graph.var("u"), units=5), graph.var("bias"))
    typed = infer_type(graph.Module.from_expr(y))["main"]
    shapes = {param.name: type_of(param).shape for param in typed.params[1:]}
    assert shapes == {
        **{"w": (3, 2, 4, 4), "t": (7, 6, 1, 1), "u": (5, 4), "bias": (6,)},
        **dict.fromkeys("abcd", (4,)),
    }
    assert typed.ret_type == TensorType((n, 6, 8, 5), "float64")


def test_a_weight_may_be_used_before_the_call_that_types_it():
    w = graph.var("w")
    both = graph.Tuple([graph.transpose(w), graph.nn.dense(v(2, 3), w, units=4)])
    assert type_of(both) == TupleType([TensorType((3, 4)), TensorType((2, 4))])
    assert type_of(graph.nn.dense(v(2, 7), w, units=1)).shape == (2, 1)


def test_a_type_error_shows_the_call_the_operand_types_and_the_rule():
    with pytest.raises(ShapeError) as error:
        type_of(graph.nn.dense(v(2, 3), graph.var("w", (4, 5)), units=4))
    call, data, weight, rule = str(error.value).split("\n  ")
    assert call == "cannot type nn.dense(%x, %w, units=4)"
    assert (data, weight) == ("%x: Tensor[(2, 3), float32]", "%w: Tensor[(4, 5), float32]")
    assert rule.startswith("because: dense")


def test_a_variable_that_nothing_types_is_named():
    with pytest.raises(graph.TypeCheckError, match="cannot infer the type of %w"):
        type_of(graph.nn.dense(v(2, 3), graph.var("w")))


def test_a_registered_function_is_typed_from_what_it_computes():
    @graph.register_op
    def halves(x, *, axis=0):
        te.require(x.shape[axis] % 2 == 0, "halves needs an even size")
        return topi.split(x, 2, axis)

    left, _ = halves(v(3, 2 * n), axis=1)
    assert type_of(left) == TensorType((3, n))
    with pytest.raises(ShapeError, match="halves needs an even size"):
        type_of(halves(v(3)))


def test_registered_functions_do_not_take_each_others_names():
    ops = [graph.register_op(f) for f in (lambda x: x + 1, lambda x: x + 2, topi.exp)]
    assert len({op.name for op in ops} | {"exp"}) == 4
    with pytest.raises(ValueError, match="exp is a built-in operator"):
        graph.register_op(topi.log, "exp")


@pytest.mark.slow
def test_a_chain_of_ten_thousand_operators_is_typed_printed_and_read_back():
    y = v(4)
    for _ in range(5000):
        y = graph.tanh(y) + 1
        assert type_of(y).shape == (4,)
    mod = graph.Module.from_expr(y)
    assert graph.parse(str(mod)) == mod


def typed_main(definitions):
    mod = graph.Prelude().mod
    return type_of(infer_type(graph.parse(f"{mod}\nsize n\n{definitions}"))["main"]).ret_type


PARAMS = (
    "%c: Tensor[(), bool], %a: Tensor[(2,), int8], %b: Tensor[(3,), int8], %q: Tensor[(?,), int8]"
)


@pytest.mark.parametrize(
    ("helpers", "body", "expected"),
    [
        ("", "if %c { %a } else { %q }", "Tensor[(?,), int8]"),
        ("", "Cons(%a, Cons(%q, Nil()))", "List[Tensor[(?,), int8]]"),
        ("", "@map(fn(%x) { divide(%x, 2) }, Cons(%a, Nil()))", "List[Tensor[(2,), float64]]"),
        (
            "",
            "@map(Some, @zip(Cons(%c, Nil()), Cons((), Nil())))",
            "List[Option[(Tensor[(), bool], ())]]",
        ),
        ("def @id(%x) { %x }", "(@id(%a), @id(%c))", "(Tensor[(2,), int8], Tensor[(), bool])"),
        (
            "def @twice(%x: Tensor[(n,), int8]) { concatenate((%x, %x)) }",
            "(@twice(%a), @twice(%b), @twice(%q))",
            "(Tensor[(4,), int8], Tensor[(6,), int8], Tensor[(?,), int8])",
        ),
        (
            "def @even(%k) { if equal(%k, 0) { true } else { @odd(subtract(%k, 1)) } }"
            "def @odd(%k) { if equal(%k, 0) { false } else { @even(subtract(%k, 1)) } }",
            "@even(7)",
            "Tensor[(), bool]",
        ),
        (
            "def @grow(%c: Tensor[(), bool], %x: Tensor[(n,), int8])"
            "{ if %c { %x } else { @grow(true, concatenate((%x, %x))) } }",
            "@grow(%c, %a)",
            "Tensor[(?,), int8]",
        ),
        (
            "",
            "let %f = fn(%x: Tensor[(?,), int8]) { if %c { %x } else { %f(%a) } }; %f(%b)",
            "Tensor[(?,), int8]",
        ),
        ("", "let %id = fn[T](%x: T) { %x }; (%id(%c), %id(()))", "(Tensor[(), bool], ())"),
    ],
)
def test_control_flow_is_inferred(helpers, body, expected):
    assert str(typed_main(f"{helpers} def @main({PARAMS}) {{ {body} }}")) == expected


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("if %c { %a } else { %b }", ShapeError, r"shape \(3,\) is not \(2,\)"),
        ("if %a { %a } else { %a }", DTypeError, "int8 is not bool"),
        ("Cons(%a, %a)", graph.TypeCheckError, r"is not List\["),
        ("@hd(%a, %a)", graph.TypeCheckError, "takes 1 arguments, but got 2"),
        ('fn(%w) { nn.bias_add(%a, %w, axis="q") }', DTypeError, "axis must be an int"),
        ("%a(%a)", graph.TypeCheckError, "is not a function"),
        ("(%a, %b).2", graph.TypeCheckError, "has no field 2"),
        ("exp(Some(%a))", graph.TypeCheckError, "an operator takes tensors"),
        ("fn(%f) { %f(%f) }", graph.TypeCheckError, "contain itself"),
        ("fn[T](%x: T) -> T { %a }", graph.TypeCheckError, "is not T"),
        ("fn(%x: List) { %x }", graph.TypeCheckError, "List takes 1 types"),
        ("match Some(%a) { Nil => %a, _ => %a }", graph.TypeCheckError, "is not List"),
        ("match Some(%a) { Some(%x) => %x }", graph.TypeCheckError, "no clause matches Nothing"),
        (
            "match (Some(%a), Cons(%a, Nil())) { (Nothing, _) => %a, (_, Nil) => %a,"
            "(Some(_), Cons(_, Nil)) => %a }",
            graph.TypeCheckError,
            r"no clause matches \(Some\(_\), Cons\(_, Cons\(_, _\)\)\)",
        ),
    ],
)
def test_ill_typed_control_flow_is_refused(body, error, message):
    with pytest.raises(error, match=message):
        typed_main(f"def @main({PARAMS}) {{ {body} }}")


def test_variables_and_functions_must_be_in_scope():
    x, y = graph.var("x", ()), graph.var("y", ())
    with pytest.raises(graph.GraphError, match="uses %y, which is not among its parameters"):
        infer_type(graph.Function([x], x + y))
    with pytest.raises(graph.GraphError, match="%y is used outside"):
        infer_type(graph.Function([x], graph.Let(y, x, y) + y))
    with pytest.raises(graph.GraphError, match="does not define 'missing'"):
        infer_type(graph.Function([x], graph.GlobalVar("missing")(x)))
