"""Interning, traversal, folding and printing."""

import gc
import random
import weakref

import pytest

from tedsl.ir import (
    Binary,
    Cast,
    Compare,
    Const,
    Names,
    Select,
    Unary,
    new_var,
    show,
    substitute,
    walk,
)
from tedsl.ir.evaluate import fold
from tests.arith.expressions import random_index, value_of


def test_equal_trees_are_one_object_and_variables_have_identity():
    i = new_var("i")
    assert i * 2 + 1 is i * 2 + 1
    assert new_var("i") is not i


def test_floats_are_told_apart_by_their_bits():
    assert Const(0.0, "float32") is not Const(-0.0, "float32")
    assert Const(float("nan"), "float32") is Const(float("nan"), "float32")


def test_nodes_are_immutable_and_are_freed():
    node = new_var("i") + 1
    with pytest.raises(AttributeError, match="immutable"):
        node.op = "sub"
    reference = weakref.ref(node)
    del node
    gc.collect()
    assert reference() is None


def test_substitution_is_simultaneous():
    i, j = new_var("i"), new_var("j")
    assert substitute(i - j, {i: j, j: i}) is j - i


def test_deep_and_shared_expressions_are_ordinary_input():
    deep = shared = i = new_var("i")
    for _ in range(5000):
        deep = deep + 1
    for _ in range(200):
        shared = shared * shared
    assert show(substitute(deep, {i: Const(7)})) == "7" + " + 1" * 5000
    assert len(list(walk(shared))) == 201
    assert "..." in show(shared)


def test_printed_indices_are_python_with_the_same_value():
    rng, variables = random.Random(0), [new_var(name) for name in "ijn"]
    for _ in range(300):
        expr = random_index(rng, variables, 4)
        values = {var: rng.randint(-9, 9) for var in variables}
        try:
            printed = eval(show(expr), {var.name: value for var, value in values.items()})
        except ZeroDivisionError:
            continue
        assert printed == value_of(expr, values), show(expr)


def test_only_needed_parentheses_are_printed():
    i, j = new_var("i"), new_var("j")
    choice = Select(Compare("le", Const(0), i), Unary("neg", i + j), i - (j - 1))
    assert show(choice * 2 + i * j) == "(-(i + j) if i >= 0 else i - (j - 1)) * 2 + i * j"


def test_any_text_becomes_a_distinct_identifier():
    names = Names()
    wanted = ["a b", "a.b", "for", "", "1st", "é", "a b"]
    given = [names.of(n, text) for n, text in enumerate(wanted)]
    assert given == ["a_b", "a_b_2", "_for", "_", "_1st", "é", "a_b_3"]


@pytest.mark.parametrize(
    ("expr", "value"),
    [
        (Const(127, "int8") + 1, -128),
        (Const(-(2**63)) // -1, -(2**63)),
        (Const(5) % 0, 0),
        (Binary("truncdiv", Const(-7), Const(2)), -3),
        (Cast(Const(float("nan"), "float32"), "int32"), 0),
        (Cast(Const(-2.9, "float64"), "int64"), -2),
    ],
)
def test_folding_wraps_and_never_traps(expr, value):
    assert fold(expr).value == value
