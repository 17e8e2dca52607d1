import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import schedules
import tedsl
import topi
from schedules.records import cpu_key
from tedsl import graph, te
from tedsl.cli import main as cli
from tedsl.ir import LoopKind
from tedsl.schedule.record import to_data
from tedsl.tools.timing import equal_threads
from tedsl.tracing.trace import trace
from tedsl.tuning import trials
from tedsl.tuning.problem import Problem
from tedsl.tuning.spaces import Neighbourhood
from tests.tuning.tuned import X, lines, squares, template

tune = partial(tedsl.tune, seed=np.int64(0), quiet=True, timeout=50)


def problem_of(function, *arrays, expected=()):
    traced = trace(function, arrays)
    results, params = ([t.buffer for t in each] for each in (traced.outputs, traced.arguments))
    return Problem("f", results, params, arrays, None, expected)


def wait_for(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_template_is_searched_to_its_end_and_resumed(tmp_path, capsys):
    log = tmp_path / "log.jsonl"
    first = tune(squares, X, template=template, log=log, trials=4).tuning
    assert len(first.trials) == 5 and first.trials[0].choices == {"width": "1", "rows": "1"}

    kernel = tune(squares, X, template=template, log=log, quiet=False)
    result = kernel.tuning
    assert_array_equal(kernel(X), X * X)
    assert result.resumed == 5 and result.seconds <= result.default_seconds
    tried = [tuple(each["choices"].values()) for each in lines(log)]
    assert len(tried) == len(set(tried)) == 12
    assert result.as_python() in capsys.readouterr().out and "<table>" in result._repr_html_()

    exec(result.as_python(), pasted := {"te": te})
    for function in (tedsl.jit(squares, pasted["schedule"]), tedsl.jit(squares, log=log)):
        assert to_data(function.schedule_for(function.trace(X))) == to_data(result.schedule)
    if pytest.importorskip("matplotlib"):
        assert len(result.plot().axes[0].collections[0].get_offsets()) == 12


def test_a_function_with_constants_and_several_results_is_tuned_around_auto():
    def both(x, scale):
        return topi.sum(x, 1) * scale, topi.exp(x)

    kernel = tune(both, X, 3, trials=3)
    for ours, numpys in zip(kernel(X), (X.sum(1) * 3, np.exp(X)), strict=True):
        assert_allclose(ours, numpys, 1e-5)
    assert [each.error for each in kernel.tuning.trials] == [None] * 4
    exec(kernel.tuning.as_python(), pasted := {"te": te})
    assert_allclose(tedsl.jit(both, pasted["schedule"])(X, 3)[1], np.exp(X), 1e-5)


def test_tuning_a_jit_function_fills_its_own_log(tmp_path):
    function = tedsl.jit(squares, dynamic=True, log=(log := tmp_path / "log"))
    log.touch()
    before = function.kernel(X)
    assert_array_equal(tune(function, X, trials=0)(X[:3, :5]), X[:3, :5] ** 2)
    assert len(lines(log, "winner")) == 1 and function.kernel(X) is not before


def test_changes_to_a_schedule_are_varied_and_keep_the_result():
    problem = problem_of(lambda a, b: topi.exp(topi.nn.dense(a, b) / 64), X, X)
    space = Neighbourhood(problem, schedules.auto(problem.outputs), Random(0))
    found = {}
    while len(found) < 40:
        try:
            steps = space.proposes([space.default]).steps
        except tedsl.ScheduleError:
            continue
        found[str(steps)] = steps
    assert len({step[0] for steps in found.values() for step in steps}) > 5
    for steps in list(found.values())[:5]:
        assert_allclose(problem.kernel(steps)(X, X), np.exp(X @ X.T / 64), 1e-5)


def test_the_first_proposals_put_the_lanes_on_other_axes():
    problem = problem_of(lambda a, b: topi.nn.dense(a, b), X, X)
    space = Neighbourhood(problem, te.create_schedule(problem.outputs), Random(0))
    first = [space.proposes([]).steps for _ in range(space.explores)]
    assert first[0] == to_data(schedules.auto(problem.outputs))

    def lane_axes(steps):
        state = problem.schedule(steps)._state
        (product,) = (stage for stage in state.stages.values() if stage.reduce)
        lanes = {loop for loop, kind in product.kinds.items() if kind is LoopKind.VECTOR}
        return tuple(not lanes.isdisjoint(product.family(span.var)) for span in product.spans)

    assert len({axes for axes in map(lane_axes, first) if any(axes)}) > 1
    assert_allclose(problem.kernel(first[-1])(X, X), X @ X.T, 1e-5)


def test_a_search_on_one_thread_keeps_the_parallel_loops():
    problem = problem_of(topi.exp, np.ones((512, 512), "float32"))
    with equal_threads(1):
        space = Neighbourhood(problem, schedules.auto(problem.outputs), Random(0))
    for _ in range(100):
        with suppress(tedsl.ScheduleError):
            assert [step[0] for step in space.proposes([space.default]).steps].count(
                "parallel"
            ) == 1


def long_sum(x):
    return te.compute((), lambda: sum(x[0, n % 64] * n for n in range(1500)))


@pytest.mark.parametrize(
    ("function", "oracle"),
    [
        (lambda x: topi.cumsum(x, 1), lambda x: x.cumsum(1)),
        (lambda x: topi.argsort(-x), lambda x: np.argsort(-x)),
        (lambda x: topi.argwhere(x > 0.5), lambda x: np.argwhere(x > 0.5)),
        (long_sum, lambda x: sum(x[0, n % 64] * n for n in range(1500))),
    ],
    ids=["recurrence", "scan", "size from data", "long"],
)
def test_any_computation_can_be_sent_to_a_worker(function, oracle):
    arrived = Problem.unpacked(problem_of(function, X).packed())
    assert_allclose(arrived.kernel([])(*arrived.inputs), oracle(X), 1e-4)


def test_a_child_reports_wrong_refused_and_endless_candidates():
    def endless(x):
        k = te.reduce_axis((0, 2**45))
        return te.compute((), lambda: te.sum(te.sin(x[0, k % 64]), axis=k))

    def outcome(name, problem, steps=(), to_beat=1):
        return trials.run(
            trials.Job(0, name, list(steps), 1, 50, to_beat, problem and problem.packed())
        )

    try:
        assert outcome("unknown", None).needs_problem
        assert outcome("wrong", problem_of(squares, X, expected=[X])).error.startswith(
            "wrong result"
        )
        assert outcome("wrong", None, [["nonsense", 1]]).error.startswith("refused")
        stuck = problem_of(endless, X, expected=[np.float32(0)])
        assert outcome("endless", stuck, to_beat=0).error == "timed out"
        assert outcome("right", problem_of(squares, X, expected=[X * X])).seconds > 0
    finally:
        trials.close_children()


class Pretender(ThreadPoolExecutor):
    """Runs nothing, and answers each job as it is told to."""

    def __init__(self, answer):
        super().__init__(1)
        self.answer = answer

    def submit(self, fn, job):
        return super().submit(self.answer, job)


def test_the_final_overrules_a_lucky_trial(monkeypatch):
    def answer(job):
        return trials.Outcome(1e-12, cpu=cpu_key())

    # In the final, the default is first, and so is the fastest.
    monkeypatch.setattr("tedsl.tuning.search.Search._once", lambda self, kernel: 1e-6)
    monkeypatch.setattr("tedsl.tools.timing.time_calls", lambda c: {n: 1 + n for n in c})
    with Pretender(answer) as executor:
        result = tune(squares, X, template=template, executor=executor).tuning
    assert result.choices == {"width": "1", "rows": "1"} and result.speedup == 1


@pytest.mark.slow
def test_times_from_different_cpus_are_ranked_apart(tmp_path, monkeypatch):
    def answer(job):
        width, rows = (step[3] for step in job.steps if step[0] == "split")
        return trials.Outcome(1e-9 / width if rows == 1 else 1 / width, cpu=f"model {rows}")

    built, kernel_of = [], Problem.kernel
    monkeypatch.setattr(
        Problem, "kernel", lambda p, steps: built.append(steps) or kernel_of(p, steps)
    )
    with Pretender(answer) as executor:
        tune(squares, X, template=template, executor=executor, log=(log := tmp_path / "log"))
    finalists = {tuple(step[3] for step in steps if step[0] == "split") for steps in built}
    assert finalists == {(1, 1), *((width, rows) for width in (8, 16, 32) for rows in (1, 2))}
    assert [each["cpu"] for each in lines(log, "winner")] == [cpu_key()]


def test_a_broken_executor_ends_the_search_with_the_best_so_far():
    with Pretender(lambda job: 1 / 0) as executor, pytest.warns(RuntimeWarning, match="ZeroDiv"):
        kernel = tune(squares, X, template=template, executor=executor)
    assert_array_equal(kernel(X), X * X)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_an_interrupted_search_loses_no_finished_trial(tmp_path, how):
    log = tmp_path / "log.jsonl"
    script = (
        "import signal, sys, tedsl; from tests.tuning.tuned import *\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "tedsl.tune(squares, X, log=sys.argv[1])"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script, log], env=environment) as search:
        try:
            wait_for(lambda: len(lines(log)) >= 3)
        finally:
            # Python drops a KeyboardInterrupt that lands in a finaliser, so press again.
            while search.poll() is None:
                search.send_signal(how)
                time.sleep(0.5)
    finished = lines(log)
    assert search.returncode != 0 and not lines(log, "winner")
    assert tune(squares, X, log=log, trials=0).tuning.resumed == len(finished) >= 3


@pytest.mark.slow
def test_a_search_on_a_dask_cluster_survives_the_loss_of_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    log, killed_at = tmp_path / "log.jsonl", []
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        victim = min(client.run(os.getpid).values())

        def kill():
            wait_for(lambda: len(lines(log)) >= 3)
            os.kill(victim, signal.SIGKILL)
            killed_at.append(len(lines(log)))

        (killer := threading.Thread(target=kill)).start()
        kernel = tune(squares, X, template=template, log=log, executor=client.get_executor())
        killer.join()
    assert_array_equal(kernel(X), X * X)
    assert killed_at[0] < 12 and [each["error"] for each in lines(log)] == [None] * 12


def test_the_command_tunes_a_model_and_graph_build_uses_its_log(tmp_path, capsys):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["": 17]>
        net (float[batch, 64] x, float[64, 64] w) => (float[batch, 64] y) { y = MatMul(x, w) }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "net.onnx")
    assert cli.main(["tune", str(path)]) == 1
    assert "give its sizes with --shape" in capsys.readouterr().err
    assert cli.main(["tune", str(path), "--shape", "batch=32", "--seconds", "1"]) == 0
    assert "the whole graph" in capsys.readouterr().out

    # A winner with no steps shows in the loops, which are then neither tiled nor vectorized.
    log, mod = tmp_path / "net.tuning.jsonl", graph.from_onnx(path, {"batch": 32})
    records = schedules.records.Log(log)
    records.append(replace(records.records(lines(log, "winner")[0]["computation"])[-1], steps=[]))
    plain, default = graph.build(mod, log=log), graph.build(mod)
    assert "x float>" not in plain.run.kernels[0].get_source()
    assert "x float>" in default.run.kernels[0].get_source()
    assert_allclose(plain(X, X.T @ X), X @ (X.T @ X), 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 0}, "seconds must be a finite number above 0"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"trials": -1}, "trials must be"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"template": lambda y, choose: te.create_schedule(y + 1)}, "outputs that it is given"),
        ({"executor": 4}, "client.get_executor()"),
        ({"log": 3}, "path of a tuning log"),
        ({"log": "/missing/folder/log"}, "cannot write the tuning log"),
        ({"template": lambda y, choose: None}, "must return its schedule"),
        ({"template": lambda y, choose: choose("n", [])}, "choose takes a name and some options"),
    ],
)
def test_mistakes_are_named_before_the_search(options, message):
    with pytest.raises(tedsl.TedslError, match=message):
        tune(squares, X, **options)
