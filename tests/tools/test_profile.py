import pickle
from pathlib import Path

import numpy as np
import pytest

import tedsl
import topi
from tedsl import graph, te
from tedsl.tools import roofline
from tedsl.tools.counts import cost_of, execution_counts
from tedsl.tools.probes import probed
from tedsl.tools.profile import Profile, StageTime

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _known_limits(monkeypatch):
    monkeypatch.setattr(roofline, "_peak", lambda dtype, threads: 1e11)
    monkeypatch.setattr(roofline, "_bandwidth", lambda size, threads: 5e10)


def two_stages(n):
    a, b = te.placeholder((n, 64), name="A"), te.placeholder((64, 48), name="B")
    k = te.reduce_axis((0, 64), name="k")
    e = te.compute(a.shape, lambda i, j: te.exp(a[i, j]), name="E")
    c = te.compute((n, 48), lambda i, j: te.sum(e[i, k] * b[k, j], axis=k), name="C")
    return a, b, e, c


def arrays(n):
    return RNG.random((n, 64), "float32"), RNG.random((64, 48), "float32")


@pytest.mark.parametrize("n", [37, te.var("n")], ids=["static", "symbolic"])
def test_each_stage_has_its_flops_and_bytes(n):
    a, b, _, c = two_stages(n)
    s = te.create_schedule(c)
    s[c].vectorize(s[c].tile(*c.op.axis, 5, 32)[3])
    result = tedsl.profile(tedsl.build(s, [a, b, c]), *arrays(37))
    assert [(x.name, x.flops, x.bytes) for x in result.stages] == [
        ("E", 37 * 64, 2 * 4 * 37 * 64),
        ("C", 2 * 37 * 64 * 48, 4 * (37 * 64 + 64 * 48 + 37 * 48)),
    ]
    assert [stage.limit for stage in result.stages] == ["memory", "arithmetic"]
    assert 0 < sum(stage.seconds for stage in result.stages) <= result.seconds
    product = result.stages[1]
    assert product.roofline == pytest.approx(product.flops / 1e11 / product.seconds)


def test_a_stage_inside_a_loop_is_shown_under_its_parent_with_its_recomputation():
    a, b, e, c = two_stages(200)
    s = te.create_schedule(c)
    outer, inner = s[c].split(c.op.axis[1], 16)
    s[c].reorder(outer, c.op.axis[0], inner)
    s[c].parallel(outer)
    s[e].compute_at(s[c], outer)
    result = tedsl.profile(tedsl.build(s, [a, b, c]), *arrays(200))
    ((parent, (inner,)),) = [(stage, stage.inside) for stage in result.stages]
    assert (inner.name, inner.flops) == ("E", 3 * 200 * 64)
    assert parent.flops == inner.flops + 2 * 200 * 64 * 48 and 0 < inner.seconds < parent.seconds
    assert "of which E" in str(result)


@pytest.mark.parametrize("n", [0, 1, 50, 3000])
def test_a_triangle_is_counted_by_its_bounds(n):
    x = te.placeholder((n, n), name="x")

    def row(i):
        k = te.reduce_axis((0, i + 1))
        return te.sum(x[i, k], axis=k)

    y = te.compute((n,), row)
    cost = cost_of(execution_counts(tedsl.lower(te.create_schedule(y), [x, y]).body, {}))
    assert cost.flops["float32"] == pytest.approx(n * (n + 1) / 2, rel=0.01 if n > 50 else 0)


def test_reductions_inside_an_expression_are_counted():
    x = te.placeholder((10, 20), name="x")
    k, j = te.reduce_axis((0, 20)), te.reduce_axis((0, 20))
    y = te.compute((10,), lambda i: te.sum(x[i, k], axis=k) / te.max(x[i, j], axis=j))
    cost = cost_of(execution_counts(tedsl.lower(te.create_schedule(y), [x, y]).body, {}))
    assert cost.flops["float32"] == 10 * (20 + 20 + 1)


def test_a_gather_counts_only_the_rows_that_it_reads():
    table, index = np.ones((1000, 8), "float32"), np.arange(3)
    result = tedsl.profile(tedsl.jit(topi.take), table, index, axis=0)
    assert sum(stage.bytes for stage in result.stages) == 2 * 3 * 8 * 4 + 3 * 8


def test_counts_that_depend_on_data_are_marked():
    result = tedsl.profile(tedsl.jit(topi.argwhere), np.arange(20) % 3)
    assert any(stage.is_guess for stage in result.stages) and "depends on data" in str(result)


def layers(rows):
    x = y = graph.var("x", (rows, 32))
    for _ in range(2):
        y = graph.nn.relu(graph.nn.dense(y, graph.const(RNG.random((32, 32), "float32") - 0.5)))
    return graph.Function([x], graph.transpose(graph.nn.softmax(y)))


@pytest.mark.parametrize("rows", [6, graph.Any()], ids=["static", "symbolic"])
def test_a_graph_is_profiled_by_group_even_after_pickling(rows):
    run, x = pickle.loads(pickle.dumps(graph.build(layers(rows)))), RNG.random((6, 32), "float32")
    np.testing.assert_array_equal(probed(run)[0](x), run(x))
    dense = [stage for stage in tedsl.profile(run, x=x).stages if "dense" in stage.name]
    assert sum(stage.calls for stage in dense) == 2 and {stage.shape for stage in dense} == {"6x32"}
    assert sum(stage.flops for stage in dense) == 2 * (2 * 32 + 1) * 6 * 32


def test_only_the_branch_that_runs_is_profiled():
    x, flag = graph.var("x", (8,)), graph.var("flag", (), "bool")
    run = graph.build(graph.Function([x, flag], graph.If(flag, graph.exp(x), graph.tanh(x))))
    result = tedsl.profile(run, np.ones(8, "float32"), np.array(False))
    assert [(stage.name, stage.flops) for stage in result.stages] == [("tanh", 8)]


def test_the_roofline_plot_has_a_dot_for_each_stage(tmp_path):
    pytest.importorskip("matplotlib")
    a, b, _, c = two_stages(8)
    result = tedsl.profile(tedsl.build(te.create_schedule(c), [a, b, c]), *arrays(8))
    dots = result.plot(tmp_path / "roofline.png").axes[0].collections
    expected = [[s.flops / s.bytes, s.flops / s.seconds / 1e9] for s in result.stages]
    assert sorted(dot.get_offsets()[0].tolist() for dot in dots) == sorted(expected)


def test_mistakes_are_named():
    with pytest.raises(tedsl.DTypeError, match="a kernel, a jit function or a built graph"):
        tedsl.profile(np.exp, np.ones(3))
    a, b, _, c = two_stages(8)
    with pytest.raises(tedsl.ShapeError, match=r"A.*\(8, 64\)"):
        tedsl.profile(tedsl.build(te.create_schedule(c), [a, b, c]), *arrays(9))


def test_stages_with_one_name_have_a_row_each():
    x = te.placeholder((100,), name="x")
    y = te.compute(x.shape, lambda i: x[i] + 1)
    z = te.compute(x.shape, lambda i: y[i] * y[i] + 1)
    result = tedsl.profile(tedsl.build(te.create_schedule(z), [x, z]), np.ones(100, "float32"))
    assert [(s.name, s.flops) for s in result.stages] == [("compute", 100), ("compute #2", 200)]


def test_integer_work_on_data_is_counted_and_arithmetic_on_indices_is_not():
    a, b = te.placeholder((6, 40), "int8", name="a"), te.placeholder((20, 7), "int8", name="b")
    k = te.reduce_axis((0, 20))
    c = te.compute((6, 7), lambda i, j: te.sum(a[i, 2 * k + 1].astype("int32") * b[k, j], axis=k))
    kernel = tedsl.build(te.create_schedule(c), [a, b, c])
    result = tedsl.profile(kernel, np.ones((6, 40), "int8"), np.ones((20, 7), "int8"))
    assert (result.flops, result.integer_ops) == (0, 2 * 6 * 7 * 20)
    assert "int ops" in str(result) and "1.68k" in str(result)


def test_rows_can_be_sorted_by_time():
    stages = [StageTime(name, seconds, 0) for name, seconds in [("a", 1), ("b", 3), ("c", 2)]]
    lines = str(Profile(stages, 6, 1, 1e9).by_time()).splitlines()
    assert [line.split()[0] for line in lines[2:5]] == ["b", "c", "a"]


@pytest.mark.parametrize("name", ["kernel", "graph"])
def test_programs_that_were_saved_without_labels_are_profiled(name):
    (path,) = Path(__file__).parents[1].rglob(f"{name}_v1.tedsl")
    x = np.ones((3, 4), "float32")
    args = (x, np.array([2, 0], "int32"), 2.0) if name == "kernel" else (x,)
    result = tedsl.profile(tedsl.load(path), *args)
    if name == "kernel":
        assert [(s.name, s.flops) for s in result.stages] == [("scaled", 2 * 12), ("y", 2 * 4)]
    else:
        assert any(
            "dense" in stage.name and stage.flops >= 2 * 3 * 4 * 2 for stage in result.stages
        )
