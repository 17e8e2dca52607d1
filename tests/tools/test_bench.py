import itertools
import time

import numpy as np
import pytest

import tedsl
import topi
from tedsl import graph, te
from tedsl.tools import timing
from tedsl.tools.agreement import difference
from tedsl.tools.bench import Comparison, Sweep

X = np.linspace(-1, 1, 64, dtype="float32")


def doubling():
    x = te.placeholder((64,), name="x")
    return x, te.compute((64,), lambda i: 2 * x[i], name="y")


def test_bench_names_both_sides_and_relates_their_times():
    result = tedsl.bench(tedsl.jit(topi.exp), X, against=np.exp, rounds=1, flops=64)
    assert result.seconds == result.times["exp"] > 0
    assert result.speedup == result.times["numpy.exp"] / result.seconds
    assert "GFLOP/s" in str(result) and "median of 1 round on" in str(result)


def test_a_different_result_is_refused_with_its_place():
    with pytest.raises(tedsl.ArgumentError, match=r"lambda differs .* at \[63\], not 1.0; 1 of 64"):
        tedsl.bench(lambda x: np.minimum(x, 0.99), X, against=np.copy)


def test_sides_that_fill_one_output_are_still_told_apart():
    def negate(x, out):
        np.negative(x, out)

    out = np.zeros_like(X)
    with pytest.raises(tedsl.ArgumentError, match="differs"):
        tedsl.bench(np.negative, X, out, against=np.positive)
    with pytest.raises(tedsl.ArgumentError, match="array 1 has"):
        tedsl.bench(negate, X, out, against=lambda x, out: np.copyto(out, x))


@pytest.mark.parametrize(
    ("found", "expected", "how"),
    [
        ([np.nan, np.inf, 0.0], [np.nan, np.inf, 0.0], None),
        (np.float32([1.00001, 1e-7]), np.float32([1, 0]), None),
        (np.float64([1.00001]), np.float64([1]), "1 of 1"),
        (np.float32([1e30, 2, 1, 1]), np.float32([1e30, 1, 1, 1]), "1 of 4"),
        (np.array([2**60]), np.array([2**60 + 1]), "1 of 1"),
        (np.float32([np.nan]), np.float32([1]), "nan at [0]"),
        (np.ones((1, 3)), np.ones(3), "shape (1, 3), not (3,)"),
        ((X, X), X, "2 arrays, not 1"),
        (np.ones(0), np.ones(0), None),
    ],
)
def test_results_agree_only_up_to_rounding(found, expected, how):
    said = difference(found, expected)
    assert said is None if how is None else how in said


def test_several_schedules_race_at_once():
    x, y = doubling()
    plain, vector = te.create_schedule(y), te.create_schedule(y)
    vector[y].vectorize(y.op.axis[0])
    result = tedsl.bench({"plain": plain, "vector": vector}, X, args=[x, y], rounds=1)
    assert result.seconds == result.times[result.fastest] == min(result.times.values())
    assert result.speedup == result.times["plain"] / result.seconds
    with pytest.raises(tedsl.ArgumentError, match="args="):
        tedsl.bench(plain, X)


def test_a_sweep_makes_arrays_for_each_size():
    seen = set()

    def note(x):
        seen.add(len(x))

    sweep = tedsl.bench(note, np.ones, sizes=[3, 5], rounds=1, flops=lambda n: n * n)
    assert seen == {3, 5} and [each.flops for each in sweep.results] == [9, 25]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tedsl.bench(3, X), "functions and schedules, but got int"),
        (lambda: tedsl.bench({}, X), "at least one function"),
        (lambda: tedsl.bench(np.exp, X, rounds=0), "rounds must be"),
        (lambda: tedsl.bench(np.exp, X, sizes=[1]), "one function that makes"),
        (lambda: tedsl.bench(np.exp, X, threads=0), "number of threads"),
        (lambda: tedsl.bench(np.exp, X, tolerance="loose"), "tolerance must be a number"),
        (lambda: tedsl.bench(np.exp, X, flops=-1), "flops must be a number of at least 0"),
        (lambda: tedsl.bench(graph.Function([], graph.const(1))), "graph.build first"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tedsl.TedslError, match=message):
        call()


def test_sides_take_turns_in_blocks():
    order = []
    calls = {side: lambda side=side: (order.append(side), time.sleep(1e-4)) for side in "ab"}
    timing.time_rounds(calls, timing.Method(3, 0.001, 0.001))
    blocks = [(side, len(list(run))) for side, run in itertools.groupby(order)]
    assert [side for side, _ in blocks] == list("ababab")
    assert all(count > 1 for _, count in blocks)


def test_every_side_gets_the_same_threads_and_they_are_restored():
    threadpoolctl = pytest.importorskip("threadpoolctl")

    def counts():
        pools = threadpoolctl.threadpool_info()
        return [tedsl.get_num_threads(), *(pool["num_threads"] for pool in pools)]

    before = counts()
    with timing.equal_threads(1):
        assert set(counts()) == {1}
    assert counts() == before


def test_an_override_of_the_blas_kernel_is_warned_of(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    with pytest.warns(RuntimeWarning, match="OPENBLAS_CORETYPE=Haswell"):
        tedsl.bench(np.exp, X, against=np.exp, rounds=1)


NASTY = "<b>[red]$\\x$\x1b"
RESULT = Comparison({NASTY: [1e-3, 3e-3, 2e-3], "_other": [8e-3]}, "_other", "here", 4e6)


def test_the_table_has_the_medians_and_keeps_names_as_text():
    cells = str(RESULT).splitlines()[2].split()
    assert cells == ["<b>[red]$\\x$\\x1b", "2", "ms", "100%", "2.0", "4.00x"]
    assert "&lt;b&gt;" in RESULT._repr_html_() and "<b>" not in RESULT._repr_html_()


def test_plots_show_each_side_and_are_saved(tmp_path):
    pytest.importorskip("matplotlib")
    bars = RESULT.plot(tmp_path / "bars.png").axes[0].patches
    assert [bar.get_width() for bar in bars] == [4, 1]
    axes = Sweep([8, 16], [RESULT, RESULT]).plot(tmp_path / "lines.svg").axes[0]
    assert [list(line.get_ydata()) for line in axes.lines] == [[2, 2], [0.5, 0.5]]
    assert len(axes.get_legend().texts) == 2
    assert (tmp_path / "bars.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(tedsl.FileError, match="cannot write the plot"):
        RESULT.plot(tmp_path / "missing" / "bars.png")


def test_schedules_and_loops_render_in_a_notebook_with_names_escaped():
    x = te.placeholder((4,), name="<script>")
    y = te.compute((4,), lambda i: te.if_then_else(i < 2, x[i], 0), name="y")
    s = te.create_schedule(y)
    s.cache_read(x, "local", [y])
    assert "&lt;script&gt;" in s._repr_html_() and "<script>" not in s._repr_html_()
    page = tedsl.lower(s, [x, y])._repr_html_()
    assert "<pre" in page and "&lt;" in page


def test_dicts_are_compared_by_key():
    def named(x):
        return {"a": x, "b": -x}

    tedsl.bench(named, X, against=lambda x: {"b": -x, "a": x}, rounds=1)
    with pytest.raises(tedsl.ArgumentError, match="differs"):
        tedsl.bench(named, X, against=lambda x: {"b": x, "a": -x})
    with pytest.raises(tedsl.ArgumentError, match=r"the keys \['a', 'b'\], not \['a', 'c'\]"):
        tedsl.bench(named, X, against=lambda x: {"a": x, "c": -x})
