"""tedsl.jit: signatures, the cache, and the forms of arguments and results."""

import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass

import numpy as np
import pytest

import tedsl
import topi
from tedsl import ArgumentError, DefinitionError, DTypeError, ShapeError, te
from tedsl.tracing import jit as jit_module
from tests.topi.helpers import assert_same, random

X = random((3, 8))


def counting(function, **options):
    """The function jitted, and a list that grows each time it is traced."""
    traces = []

    def counted(*args, **kwargs):
        traces.append(args)
        return function(*args, **kwargs)

    return tedsl.jit(counted, **options), traces


@tedsl.jit
def rms_norm(x, weight, eps=1e-6):
    mean_square = topi.mean(x * x, axis=-1, keepdims=True)
    return x * topi.rsqrt(mean_square + eps) * weight


def test_a_decorator_and_three_lines_make_an_rms_norm():
    expected = X / np.sqrt((X * X).mean(-1, keepdims=True) + 1e-6) * X[0]
    assert_same(rms_norm(X, X[0]), expected)
    assert_same(rms_norm(weight=X[0], x=np.asfortranarray(X)), expected)
    assert rms_norm.__name__ == "rms_norm"


@pytest.mark.parametrize(("dynamic", "kernels"), [(False, 4), (True, 3)])
def test_it_compiles_once_for_each_signature(dynamic, kernels):
    double, traces = counting(lambda x: x * 2, dynamic=dynamic)
    for x in [X, X + 1, X[:2], X[0], X.astype("int8"), pickle.loads(pickle.dumps(X))] * 2:
        assert_same(double(x), x * 2)
    assert len(traces) == kernels
    assert double.kernel(X) is double.kernel(X + 1) and len(traces) == kernels


def test_constants_that_compare_equal_are_told_apart():
    times, traces = counting(lambda x, c: x * (c[0] if isinstance(c, list) else c))
    constants = [1, 1.0, True, 0.0, -0.0, np.float32(0), np.float32(-0.0), np.int16(1), np.nan]
    x = np.ones(1, "int8")
    for c in constants * 2:
        assert times(x, c).tobytes() == (x * c).tobytes()
    assert times(x, [1]).dtype == "int8" and times(x, c=[1.0]).dtype == "float64"
    assert len(traces) == len(constants) + 2


def test_equal_objects_that_hold_different_numbers_are_told_apart():
    settings = make_dataclass("Settings", ["scale"], frozen=True)
    scaled = tedsl.jit(lambda x, how, among: x * how.scale * min(among))
    x = np.int8([1, 2])
    for a, b in [(1, 1), (1.0, 1), (1, 1.0)]:
        assert_same(scaled(x, settings(a), {b}), x * a * b)


def test_a_list_that_changes_between_calls_is_read_again():
    total, axes = tedsl.jit(topi.sum), [0]
    assert_same(total(X, axis=axes), X.sum(0))
    axes[0] = 1
    assert_same(total(X, axis=axes), X.sum(1))


def test_arrays_may_be_nested_in_arguments_and_results():
    Pair = namedtuple("Pair", ["low", "high"])

    @tedsl.jit
    def function(named, pair):
        return {
            "sum": named["a"] + named["b"][0],
            "pair": Pair(pair.high, None),
            "one": (pair.low,),
        }

    result = function({"a": X, "b": [X[0], 3]}, Pair(X[1], X[2]))
    assert_same([result["sum"], result["pair"].low, result["one"]], [X + X[0], X[2], (X[1],)])
    assert result["pair"].high is None and type(result["one"]) is tuple


def test_inputs_repeats_and_scalars_may_be_returned():
    @tedsl.jit(dynamic=True)
    def function(x, unused):
        y = x + 1
        return x, y, y, x[0, 1] * 2, x.shape[1], 7

    results = function(X, X)
    assert_same(results, [X, X + 1, X + 1, X[0, 1] * 2, np.int64(8), np.int32(7)])
    assert not np.shares_memory(results[0], X) and not np.shares_memory(results[1], results[2])


def test_out_is_filled_and_returned():
    x, negative = X.copy(), tedsl.jit(topi.negative)
    assert negative(x, out=x) is x
    assert_same(x, -X)
    halves = np.empty((2, 3, 4), "float32")
    tedsl.jit(topi.split)(X, 2, axis=1, out=list(halves))
    assert_same(list(halves), np.split(X, 2, axis=1))
    with pytest.raises(ArgumentError, match="negative has 1 results, but out holds 2"):
        negative(x, out=(x, x))
    with pytest.raises(ShapeError, match="negative"):
        negative(x, out=x[0])


def test_a_dict_given_as_out_is_filled_by_key():
    both = tedsl.jit(lambda x: {"up": x + 1, "down": x - 1})
    down, up = np.empty((2, *X.shape), X.dtype)
    both(X, out={"down": down, "up": up})
    assert_same([up, down], [X + 1, X - 1])
    with pytest.raises(ArgumentError, match=r"hold out\['up'\], out\['down'\]"):
        both(X, out={"down": down, "other": up})


def test_dlpack_tensors_are_arrays():
    class Foreign:
        __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__

    double, traces = counting(lambda x: x * 2)
    assert_same([double(Foreign()), double(X)], [X * 2, X * 2])
    assert len(traces) == 1


def test_a_schedule_function_replaces_the_default():
    def by_fours(y):
        s = te.create_schedule(y)
        s[y].vectorize(s[y].split(y.op.axis[1], factor=4)[1])
        return s

    double = tedsl.jit(lambda x: x * 3, schedule=by_fours)
    assert_same(double(X), X * 3)
    assert "<4 x float>" in double.kernel(X).get_source("ll")


def test_a_requirement_is_checked_even_if_an_input_is_returned():
    @tedsl.jit(dynamic=True)
    def even(x):
        te.require(x.shape[0] % 2 == 0, "an even length is needed")
        return x

    assert_same(even(X[0]), X[0])
    with pytest.raises(ShapeError, match="an even length is needed"):
        even(X[0, :3])


def test_jitted_functions_nest_and_serve_as_methods():
    class Layer:
        @tedsl.jit
        def apply(self, x):
            return rms_norm(x, 2.0) + 1

    assert_same(Layer().apply(X), rms_norm(X, 2.0) + 1)


def test_jitted_functions_pickle():
    assert pickle.loads(pickle.dumps(rms_norm)) is rms_norm
    assert_same(pickle.loads(pickle.dumps(tedsl.jit(topi.abs)))(X), abs(X))


def test_operators_stay_compiled_between_calls_of_jit():
    assert tedsl.jit(topi.abs).kernel(X) is tedsl.jit(topi.abs).kernel(X)


def test_threads_share_one_compilation():
    double, traces = counting(lambda x: x * 2)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(double, [X + n for n in range(16)]))
    assert_same(results, [(X + n) * 2 for n in range(16)])
    assert len(traces) == 1


def test_the_oldest_kernel_is_forgotten(monkeypatch):
    monkeypatch.setattr(jit_module, "MOST_KERNELS", 2)
    shifted, traces = counting(lambda x, n: x + n)
    for n in (1, 2, 3, 3, 2, 1):
        assert_same(shifted(X, n), X + n)
    assert [args[1] for args in traces] == [1, 2, 3, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tedsl.jit(3), DTypeError, "jit needs a function"),
        (lambda: tedsl.jit(tedsl.jit(abs).kernel(X)), DTypeError, "jit needs a function"),
        (lambda: tedsl.jit(getattr)(X, "name"), DTypeError, "must return tensors or scalars"),
        (lambda: tedsl.jit(abs)(te.placeholder(X.shape), out=X), ArgumentError, "call on arrays"),
        (lambda: tedsl.jit(abs, schedule="auto"), DTypeError, "schedule must be a function"),
        (lambda: tedsl.jit(lambda x: None)(X), DefinitionError, "at least one tensor"),
        (lambda: tedsl.jit(lambda x: "x")(X), DTypeError, "must return tensors or scalars"),
        (lambda: tedsl.jit(lambda x: x)(X * 1j), DTypeError, "x has the unsupported dtype"),
        (lambda: tedsl.jit(lambda x: x * 1j)(X), DTypeError, "no complex dtypes, but got 1j"),
        (lambda: tedsl.jit(lambda x, y: x)(X, bytearray()), DTypeError, "must be hashable"),
        (lambda: tedsl.jit(lambda x: x)(np.ma.array(X)), DTypeError, "masked array"),
    ],
)
def test_mistakes_get_clear_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
