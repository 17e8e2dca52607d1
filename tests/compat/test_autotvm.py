"""A script in the style of AutoTVM's tutorial on templates."""

import numpy as np
import pytest

import tedsl
import tedsl.compat as tvm
from tedsl.compat import autotvm, te

seen = []


@autotvm.template("tests/product")
def product(N, L, M, dtype):
    A, B = te.placeholder((N, L), dtype, "A"), te.placeholder((L, M), dtype, "B")
    k = te.reduce_axis((0, L), name="k")
    C = te.compute((N, M), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s, (y, x) = te.create_schedule(C.op), C.op.axis
    seen.append(cfg := autotvm.get_config())
    cfg.define_split("tile_x", x, num_outputs=2, filter=lambda split: split.size[-1] >= 4)
    cfg.define_knob("threads_on", ["rows", "sum"])
    xo, xi = cfg["tile_x"].apply(s, C, x)
    s[C].reorder(y, xo, k, xi)
    s[C].vectorize(xi)
    s[C].parallel(y if cfg["threads_on"].val == "rows" else k)
    return s, [A, B, C]


ARGS = 6, 5, 8, "float32"


def test_a_template_is_tuned_and_then_takes_its_best_configuration(tmp_path):
    task, log = autotvm.task.create("tests/product", args=ARGS, target="llvm"), tmp_path / "a.log"
    assert len(task.config_space) == 4
    results = {}

    def note(tuner, inputs, outcomes):
        results[repr(inputs[0].config)] = outcomes[0]

    option = autotvm.measure_option(builder="local", runner=autotvm.LocalRunner(60, number=5))
    (tuner := autotvm.tuner.RandomTuner(task)).tune(
        n_trial=10, measure_option=option, callbacks=[autotvm.callback.log_to_file(log), note]
    )
    assert {name: result.error_no for name, result in results.items()} == {
        f"tile_x=[-1, {n}], threads_on={on!r}": int(on == "sum")
        for n in (4, 8)
        for on in ("rows", "sum")
    }
    best = min((name for name in results if "rows" in name), key=lambda name: results[name].costs)
    with autotvm.apply_history_best(log), tvm.target.Target("llvm"):
        function = tvm.build(*product(*ARGS))
        assert repr(seen[-1]) == repr(tuner.best_config) == best and not seen[-1].is_fallback
        product(4, 4, 4, "float32")
        assert seen[-1].is_fallback

    a, b = np.float32(np.arange(30).reshape(6, 5)), np.float32(np.arange(40).reshape(5, 8))
    function(tvm.nd.array(a), tvm.nd.array(b), c := tvm.nd.empty((6, 8)))
    tvm.testing.assert_allclose(c.numpy(), a @ b)


@pytest.mark.parametrize("name", ["GridSearchTuner", "GATuner", "XGBTuner"])
def test_each_tuner_reaches_every_configuration(name):
    task = autotvm.task.create("tests/product", (4, 4, 720, "int32"), "llvm")
    tuner = getattr(autotvm.tuner, name)(task)
    for index in tuner.indices():
        tuner.times[index] = index
        if not tuner.has_next():
            break
    assert sorted(tuner.times) == list(range(2 * 27))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[1], [2], [3], [6]]),
        ({"policy": "power2"}, [[1], [2], [4]]),
        ({"policy": "verbose", "max_factor": 4}, [[1], [2], [3], [4]]),
        ({"policy": "candidate", "candidate": [[-1, 5]]}, [[5]]),
        (
            {"num_outputs": 3, "max_factor": 3},
            [[1, 1], [2, 1], [3, 1], [1, 2], [3, 2], [1, 3], [2, 3]],
        ),
    ],
)
def test_the_splits_of_six(options, expected):
    cfg = autotvm.get_config()
    cfg.define_split("tile", cfg.axis(6), **options)
    assert [split.size[1:] for split in cfg.space_map["tile"]] == expected


def test_mistakes_are_named(tmp_path):
    for attempt, message in [
        (lambda: autotvm.task.create("nothing", (), "llvm"), "no template is named"),
        (lambda: autotvm.apply_history_best(tmp_path / "none.log"), "there is no tuning log"),
        (lambda: autotvm.get_config()["tile"], "has not been defined"),
        (lambda: product(4, 4, te.var("m"), "float32"), "only a constant extent"),
    ]:
        with pytest.raises(tedsl.TedslError, match=message):
            attempt()
