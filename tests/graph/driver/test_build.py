import io
import json
import pickle
import re
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import graph, te
from tedsl.graph import Any, const, nn
from tedsl.graph.backend import assemble, progress
from tedsl.graph.backend.compiling import Options
from tedsl.graph.driver.regions import compile_region
from tedsl.ir import Allocate
from tedsl.target import parse_target
from tests.graph.compiling import assert_same, function_of, random

A, B = random(2, 3), random(3)


@pytest.fixture(scope="module")
def difference():
    return graph.build(function_of(graph.var("input.1", (2, 3)) - graph.var("out", (3,))))


@pytest.fixture(scope="module")
def network():
    """Three layers on any number of rows, and the same in NumPy."""
    y, weights = graph.var("x", (te.var("n"), 80)), [random(80, 80, seed=n) / 8 for n in range(3)]
    for w in weights:
        y = graph.tanh(nn.dense(y, const(w)))

    def expected(x):
        for w in weights:
            x = np.tanh(x @ w.T)
        return x

    return graph.build(function_of(y)), expected


@pytest.fixture
def programs(monkeypatch):
    """The programs that builds hand to the compiler."""
    seen, compile_program = [], assemble.compile_program
    monkeypatch.setattr(
        assemble, "compile_program", lambda p, *rest: seen.append(p) or compile_program(p, *rest)
    )
    return seen


def test_arguments_go_by_position_by_name_or_in_a_mapping(difference, network):
    assert_same(difference(A, B), A - B)
    assert_same(difference({"out": B, "input.1": A}), A - B)
    run, expected = network
    assert_same(run(x=random(1, 80)), expected(random(1, 80)))
    assert_same(run({"x": random(1, 80)}), expected(random(1, 80)))


@pytest.mark.parametrize(
    ("args", "named", "error", "message"),
    [
        ([A], {}, tedsl.DTypeError, r"takes the arguments \(input.1, out\), but got no 'out'"),
        ([A, B, B], {}, tedsl.DTypeError, "but got 3 arguments"),
        ([A, B], {"input.1": A}, tedsl.DTypeError, "got 'input.1' twice"),
        ([{"input.1": A, "out": B, "c": B}], {}, tedsl.DTypeError, "got 'c' as well"),
        ([A.T, B], {}, tedsl.ShapeError, r"input.1\) must have shape \(2, 3\), but got \(3, 2\)"),
        (
            [A, B.astype("float64")],
            {},
            tedsl.DTypeError,
            "must have dtype float32, but got float64",
        ),
        ([A, B], {"out": B.copy()}, tedsl.ShapeError, r"\(out\) must have shape \(2, 3\)"),
        ([A, B], {"out": (A, A)}, tedsl.DTypeError, "out must be one array, but got a tuple"),
    ],
)
def test_a_wrong_call_is_explained(difference, args, named, error, message):
    with pytest.raises(error, match=message):
        difference(*args, **named)


def test_out_is_filled_even_if_it_is_strided_or_an_argument(difference):
    strided, shared = np.zeros((3, 2), "float32").T, A.copy()
    assert difference(A, B, out=strided) is strided
    difference(shared, B, out=shared)
    assert_same((strided, shared), (A - B, A - B))


def test_tuples_nest_in_arguments_results_and_out():
    vector = graph.TensorType((3,))
    pair = graph.var("pair", graph.TupleType([vector, graph.TupleType([vector])]))
    run = graph.build(graph.Function([pair], [[pair[0] + pair[1][0], []], [-pair[0]]]))
    assert_same(run((B, [A[0]])), ((B + A[0], ()), (-B,)))
    out = ((np.empty_like(B), ()), (np.empty_like(B),))
    assert run((B, [A[0]]), out=out) is out
    assert_same(out, ((B + A[0], ()), (-B,)))
    with pytest.raises(tedsl.DTypeError, match=r"pair\[1\] must be a tuple of 1 values"):
        run((B, B))


@pytest.mark.parametrize("opt_level", [0, 3])
def test_every_result_is_new_memory(opt_level):
    x, table = graph.var("x", (2, 3)), const(B)
    y = -x
    body = [x, x, table, y, y, graph.reshape(y, (6,)), graph.reshape(x, (3, 2))]
    results = graph.build(function_of(body), opt_level=opt_level)(A)
    assert_same(results, (A, A, B, -A, -A, -A.ravel(), A.reshape(3, 2)))
    arrays = [*results, A, table.data]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


def test_params_become_constants_that_later_changes_do_not_reach():
    x, w, weight = graph.var("x", (2, 3)), graph.var("w"), A.copy()
    run = graph.build(graph.Function([x, w], nn.dense(x, w, units=2)), params={"w": weight})
    weight[:] = 0
    assert run.names == ("x",)
    assert_same(run(A), A @ A.T)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"params": {"v": B}},
            tedsl.ArgumentError,
            r"params has 'v', which is not exactly one of \(x\)",
        ),
        ({"params": {"x": A}}, tedsl.ShapeError, r"params\['x'\] must have shape \(3,\), but got"),
        (
            {"params": {"x": np.ones(3)}},
            tedsl.DTypeError,
            "must have dtype float32, but got float64",
        ),
        ({"params": [B]}, tedsl.DTypeError, "params must map names to arrays"),
        ({"opt_level": 7}, tedsl.ArgumentError, "opt_level must be 0, 1, 2 or 3"),
        ({"target": "metal"}, tedsl.TargetError, "unknown target 'metal'"),
    ],
)
def test_a_wrong_option_is_explained(options, error, message):
    with pytest.raises(error, match=message):
        graph.build(function_of(-graph.var("x", (3,))), **options)


def test_params_settle_the_sizes_that_they_show():
    n = te.var("n")
    x, w = graph.var("x", (n,)), graph.var("w", (n,))
    run = graph.build(function_of(x + w + graph.ones((n,), "float32")), params={"w": B})
    assert_same(run(B), 2 * B + 1)
    with pytest.raises(tedsl.ShapeError, match=r"must have shape \(3,\), but got \(1,\)"):
        run(B[:1])


def test_a_recursive_main_keeps_its_parameters_for_its_own_calls():
    mod, main = graph.Module(), graph.GlobalVar("main")
    n, total = graph.var("n", (), "int32"), graph.var("total", (), "int32")
    body = graph.If(n > 0, main(n - 1, total + n), total)
    mod[main] = graph.Function([n, total], body, graph.TensorType((), "int32"))
    assert graph.build(mod, params={"total": 100})(4) == 110


def test_one_unknown_size_is_equal_to_itself_so_a_residual_is_fused():
    x = graph.var("x", (Any(), 3))
    run = graph.build(function_of(nn.dense(x, graph.var("w", (3, 3))) + x))
    assert run.run.plan["groups"] == ["dense + add"]


def test_many_unknown_sizes_broadcast_together():
    vectors = [graph.var(f"x{n}", (Any(),)) for n in range(30)]
    arrays = [random(1 + 2 * (n % 2), seed=n) for n in range(30)]
    assert_same(graph.build(function_of(sum(vectors)))(*arrays), sum(arrays))


def test_one_build_serves_every_size_and_many_threads(network):
    run, expected = network
    inputs = [random(rows, 80) for rows in (0, 1, 7, 64, 301)] * 8
    with ThreadPoolExecutor(4) as pool:
        assert_same(tuple(pool.map(run, inputs)), tuple(map(expected, inputs)))


def test_a_call_is_one_kernel_and_allocates_only_its_result(network):
    run, x = network[0], random(1000, 80)
    tracemalloc.start()
    result = run(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(run.run.kernels) == 1
    assert peak < 1.1 * result.nbytes


def test_equal_groups_share_their_loops(network):
    assert len(network[0].run.programs) == 3
    assert len(set(network[0].run.programs)) == 1


def test_groups_that_differ_only_in_the_names_of_sizes_share_their_loops():
    run = graph.build(function_of([graph.exp(graph.var(n, (te.var(n), 3))) for n in "ab"]))
    assert len(set(run.run.programs)) == 1
    assert_same(run(A, A[:1]), (np.exp(A), np.exp(A[:1])))


def test_an_executable_pickles_and_its_parts_are_plain(network):
    run, expected = network
    copy = pickle.loads(pickle.dumps(run))
    assert_same(copy(x=random(4, 80)), expected(random(4, 80)))
    assert json.loads(json.dumps(run.run.plan)) == copy.run.plan
    assert all(array.ctypes.data % 64 == 0 for array in (*run.run.constants, *copy.run.constants))


def test_a_large_constant_is_shared_with_its_graph():
    table = const(random(500, 64))
    run = graph.build(function_of(graph.take(table, graph.var("rows", (2,), "int64"), 0)))
    assert np.shares_memory(run.run.constants[0], table.data)
    assert_same(run(np.array([3, -1])), table.data[[3, -1]])
    with pytest.raises(tedsl.BoundsError, match="500"):
        run(np.array([3, 500]))


def test_a_chain_reuses_two_buffers_and_its_reshapes_cost_nothing(programs):
    y = graph.var("x", (32, 32))
    for _ in range(10):
        y = graph.reshape(graph.reshape(-y, (-1,)), (32, 32))
    run = graph.build(function_of(y), opt_level=0)
    assert run.run.plan["groups"] == ["negative"] * 10
    assert isinstance(arena := programs[0].body, Allocate)
    assert arena.shape[0].value == 2 * 32 * 32 * 4
    assert_same(run(random(32, 32)), random(32, 32))


def test_sizes_are_learnt_through_sums_and_products():
    n, m = te.var("n"), te.var("m")
    x, y = graph.var("x", (2 * n + 1,)), graph.var("y", (m * m,))
    run = graph.build(function_of([graph.strided_slice(x, [0], [n]), -y]))
    assert_same(run(B, random(4)), (B[:1], -random(4)))
    with pytest.raises(tedsl.ShapeError, match=r"\(x\) must have shape"):
        run(B[:2], random(4))


def test_a_size_that_no_argument_tells_is_refused():
    body = graph.var("x", (1,)) + graph.ones((te.var("width"),), "float32")
    with pytest.raises(tedsl.ShapeError, match="uses the size width, which the shapes"):
        graph.build(function_of(body))


def test_what_inference_cannot_decide_is_checked_at_the_call():
    x = graph.var("x", (Any(),))
    run = graph.build(function_of(graph.reshape(x, (-1, 2))))
    assert run(random(6)).shape == (3, 2)
    with pytest.raises(tedsl.ShapeError, match="reshape"):
        run(B)
    declared = graph.build(graph.Function([x], -x, graph.TensorType((3,))))
    with pytest.raises(tedsl.ShapeError, match=r"Tensor\[\(3,\), float32\] would have 6 on axis 0"):
        declared(random(6))


def test_sizes_that_no_memory_can_hold_are_an_error():
    x = graph.var("x", (te.var("n"),))
    cube = graph.expand_dims(x, 1, 2) * graph.expand_dims(x, 1) * x
    run = graph.build(function_of(graph.sum(cube)), opt_level=0)
    assert run(np.ones(3, "float32")) == 27
    with pytest.raises(MemoryError):
        run(np.zeros(2**19, "float32"))
    with pytest.raises((MemoryError, tedsl.ShapeError), match=r"memory|does not fit in int64"):
        run(np.zeros(2**22, "float32"))


@pytest.mark.parametrize("opt_level", [0, 3])
def test_shapes_that_depend_on_data_flow_through_the_rest(opt_level):
    x = graph.var("x", (Any(), 3))
    doubled = graph.reshape(x * 2, (-1,))
    places = graph.argwhere(doubled > 0)
    picked = graph.take(doubled, graph.reshape(places, (-1,)))
    steps = graph.arange(graph.ndarray_size(picked, "int64") + 1)
    run = graph.build(function_of([picked + 1, places, places, steps]), opt_level=opt_level)
    for data in (A, -np.abs(A), A[:0], random(9, 3)):
        found = np.argwhere(data.ravel() > 0)
        expected = (2 * data[data > 0] + 1, found, found, np.arange(len(found) + 1))
        assert_same(run(data), expected)
    out = tuple(map(np.empty_like, expected))
    assert_same(run(data, out=out), expected)
    with pytest.raises(tedsl.ShapeError, match=r"out\[0\] has shape"):
        run(A, out=out)


def test_a_region_keeps_a_tuple_of_one_and_sees_through_lets():
    x, y = graph.var("x", (3,)), graph.var("y")
    region = compile_region(
        graph.Function([x], graph.Let(y, -x, graph.Tuple([y * y]))), Options(parse_target())
    )
    assert region.plan["groups"] == ["negative + multiply"]
    assert_same(region(B), (B * B,))


def test_a_graph_may_have_no_arguments_or_no_results():
    assert_same(graph.build(graph.Function([], const(B) + 1))(), B + 1)
    assert graph.build(graph.Function([graph.var("x", (3,))], []))(B) == ()


@pytest.mark.slow
@pytest.mark.parametrize("opt_level", [0, 3])
def test_a_chain_of_ten_thousand_operators_builds(opt_level):
    y = graph.var("x", (3,), "int32")
    for _ in range(5000):
        y = 1 - y * 3
    expected = data = np.arange(3, dtype="int32")
    for _ in range(5000):
        expected = 1 - expected * 3
    assert_array_equal(graph.build(function_of(y), opt_level=opt_level)(data), expected)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_build_shows_progress_only_on_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    graph.build(function_of(-graph.var("x", (3,))))
    assert ("building a graph" in stream.getvalue()) == is_terminal


@pytest.mark.parametrize("make", [const, graph.Constant])
def test_a_constant_does_not_follow_its_array(make):
    array = np.ones(5000, "float32")
    run = graph.build(function_of(graph.var("x", (5000,)) + make(array)))
    array[:] = 7
    assert (run(array) == 8).all()
    with pytest.raises(tedsl.DTypeError, match="would lose the mask"):
        make(np.ma.masked_less(array, 0))


def test_an_argument_given_twice_or_taken_for_out_is_explained(difference):
    with pytest.raises(tedsl.DTypeError, match="got no 'out'; pass that one as"):
        difference({"input.1": A}, out=B)
    with pytest.raises(tedsl.DTypeError, match="got 'x' twice"):
        graph.build(graph.var("x", (3,)) + 1)({"x": B}, x=B)


def test_a_module_in_the_wrong_place_is_explained():
    function = function_of(1 << graph.var("x", (3,), "int32"))
    assert graph.build(function)(np.arange(3, dtype="int32")).tolist() == [1, 2, 4]
    with pytest.raises(tedsl.DTypeError, match=r"use Module\.from_expr"):
        graph.Module(function)
    for walk in (graph.post_order, graph.free_vars, graph.type_of):
        with pytest.raises(tedsl.DTypeError, match=r'its main function is mod\["main"\]'):
            walk(graph.Module.from_expr(function))


def test_an_operator_of_another_family_is_pointed_out():
    with pytest.raises(AttributeError, match=r"did you mean nn\.relu"):
        _ = graph.relu
    with pytest.raises(graph.GraphError, match="did you mean add"):
        graph.get_op("nn.add")


def test_pickles_name_only_what_is_public():
    function = function_of(graph.var("x", (3,)) + 1)
    for item in (function, graph.Module.from_expr(function), nn.relu):
        assert re.findall(rb"c(tedsl.*)\n", pickle.dumps(item, 0)) == [b"tedsl.graph"]
        assert repr(pickle.loads(pickle.dumps(item))) == repr(item)
