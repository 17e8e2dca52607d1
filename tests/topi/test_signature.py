"""Arguments are checked against annotations."""

import inspect
from collections.abc import Sequence

import numpy as np
import pytest

import tedsl
import topi
from tedsl import ArgumentError, DTypeError, ShapeError, te
from tests.topi.helpers import run, symbolic
from topi.signature import DType, DynamicSizes, Operand, operator, roles

X = te.placeholder((2, 3), name="x")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: topi.sum(X, axis="0"), DTypeError, "sum: axis must be an int or a list"),
        (lambda: topi.sum(X, axis=1.0), DTypeError, "sum: axis must be .* but got 1.0"),
        (lambda: topi.sum(X, axis=True), DTypeError, "sum: axis must be"),
        (lambda: topi.sum(X, keepdims="no"), DTypeError, "sum: keepdims must be a bool"),
        (lambda: topi.sum(X, dim=0), DTypeError, "sum: .* argument 'dim'"),
        (lambda: topi.sum(X, 2), ShapeError, "sum: axis 2 is out of range"),
        (lambda: topi.sum(X, [0, -2]), ArgumentError, "sum: .* names an axis twice"),
        (lambda: topi.exp(np.ones(3)), DTypeError, "exp: data must be a tensor.* tedsl.jit"),
        (lambda: topi.add(X, "1"), DTypeError, "add: rhs must be a tensor or a number"),
        (lambda: topi.cast(X, "float8"), DTypeError, "cast: dtype must be a dtype"),
        (lambda: topi.stack(X), DTypeError, r"stack: data must be a list \(each a tensor\)"),
        (lambda: topi.take(X, 0, mode="clamp"), ArgumentError, "take: mode must be one of 'raise'"),
        (lambda: topi.einsum("i", 3), DTypeError, "einsum: operands must be"),
    ],
)
def test_a_wrong_argument_names_the_operator_and_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_integers_of_every_kind_mix_and_come_out_as_python_ints():
    shape = topi.zeros([np.int32(2), np.uint8(3), tedsl.const(4), np.array(5), 6], np.int8).shape
    assert shape == (2, 3, 4, 5, 6) and {type(size) for size in shape} == {int}
    assert topi.sum(X, np.array([0]), keepdims=np.True_).shape == (1, 3)


def test_roles_tell_inputs_from_attributes():
    @operator
    def sample(
        a: te.Tensor,
        b: Sequence[te.Tensor],
        c: Operand,
        d: te.Tensor | None = None,
        e: DynamicSizes = (),
        f: DType = "",
    ) -> te.Tensor:
        return a

    expected = ["tensor", "tensors", "operand", "optional", "dynamic", "attribute"]
    assert roles(sample) == dict(zip("abcdef", expected, strict=True))
    assert list(inspect.signature(sample).parameters) == list("abcdef")


def test_a_requirement_holds_for_every_result_and_for_nothing_else():
    with pytest.raises(ShapeError, match=r"split: cannot cut .* into 2 equal sections"):
        run(lambda x: topi.split(x, 2)[1], np.arange(5), dynamic=True)
    x = symbolic("n")
    topi.split(x, 2)
    assert not topi.exp(x).op.requirements
