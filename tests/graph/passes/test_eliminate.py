from tedsl import graph
from tedsl.graph import const, passes
from tests.graph.compiling import calls, function_of, operators

X = graph.var("x", (2, 4, 3))

FLAG = graph.var("flag", (), "bool")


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
