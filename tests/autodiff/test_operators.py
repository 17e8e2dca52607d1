"""Every operator of topi that takes and gives floats, at the arguments of its own example."""

import doctest
import runpy
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tedsl
import topi
from tedsl.lang.nested import leaves, map_leaves
from tests.autodiff.checking import check, floats_among, normal

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate_operators.py"))
OPERATORS = [function for family in GENERATOR["operators"]().values() for function, _ in family]
# Their examples round to fewer bits than a finite difference needs, or read the bits themselves.
COARSE = {"cast", "dequantize", "reinterpret", "saturate"}
LARGE = {"all_class_non_max_suppression", "contrib_conv2d_nchwc"}


class CalledError(Exception):
    pass


def example_call(operator, monkeypatch):
    def jit(function, **_):
        def call(*args, **named):
            raise CalledError(function, args, named)

        return call

    monkeypatch.setattr(tedsl, "jit", jit)
    scope = {}
    with pytest.raises(CalledError) as called:
        for example in doctest.DocTestParser().get_examples(operator.__doc__):
            exec(example.source, scope)
    monkeypatch.undo()
    return called.value.args


def smooth(array):
    """Moved off the ties, kinks and poles at which examples like to stand."""
    if array.dtype.kind != "f":
        return array
    finite = np.nan_to_num(array.astype("float64"), nan=0.5, posinf=2, neginf=-2)
    return np.asarray(finite * 0.9 + 0.02 + 0.005 * np.tanh(normal(*array.shape)))


def differentiable(operator, monkeypatch):
    """The example as a function of arrays to one tensor, with those arrays; None without floats."""
    function, args, named = example_call(operator, monkeypatch)
    arrays = [smooth(x) for x in leaves((args, named)) if isinstance(x, np.ndarray)]
    if of_integers := arrays and not floats_among(arrays):
        arrays[0] = smooth(arrays[0].astype("float64"))

    def results(*tensors):
        given = iter(tensors)
        stand_in = lambda x: next(given) if isinstance(x, np.ndarray) else x  # noqa: E731
        new_args, new_named = map_leaves(stand_in, (args, named))
        return floats_among(leaves(function(*new_args, **new_named)))

    def first(*tensors):
        return results(*tensors)[0].astype("float64")

    placeholders = [tedsl.te.placeholder(x.shape, x.dtype) for x in arrays]
    with suppress(tedsl.DTypeError) if of_integers else nullcontext():
        return (first, *arrays) if arrays and results(*placeholders) else None


@pytest.mark.parametrize("twice", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_gradients_agree_with_finite_differences(twice, monkeypatch):
    skipped = COARSE | (set() if twice else LARGE)
    cases = {f: differentiable(f, monkeypatch) for f in OPERATORS if f.__name__ not in skipped}
    assert sum(map(bool, cases.values())) > 130
    for operator in filter(cases.get, cases):
        try:
            check(*cases[operator], twice=twice)
        except Exception as error:
            error.add_note(f"in {operator.__name__}")
            raise


def test_causal_attention_has_a_second_derivative_in_its_row_of_one_key():
    query, key, value = (normal(3, 4, seed=seed) for seed in (5, 6, 7))
    causal = partial(topi.nn.scaled_dot_product_attention, is_causal=True)
    check(causal, query, key, value, twice=True)
