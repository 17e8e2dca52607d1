import threading

import numpy as np
import pytest

from tedsl.cli import main as cli
from tedsl.cli.suite import SUITE, Row, random_rows, select
from tedsl.cli.suite.race import Measurement, SuiteReport
from tedsl.tools import roofline, timing


def shrunk(row):
    """The row at sizes that compile and run at once."""
    small = {"m": 7, "k": 9, "n": 11, "side": 9, "inputs": 3, "outputs": 4, "channels": 5}
    return Row(row.make, {key: small.get(key, value) for key, value in row.sizes.items()})


ROWS = {row.name: row for row in map(shrunk, [*SUITE, *random_rows(1)[:4]])}


@pytest.mark.parametrize("name", ROWS)
def test_tedsl_and_numpy_fill_the_output_alike(name):
    work = ROWS[name].workload()
    ours = work.result_of(work.call_of(work.compiled()))
    np.testing.assert_allclose(ours, work.result_of(work.numpy_call()), 1e-4, 1e-4, False)


def test_the_suite_has_23_rows_of_which_7_have_constant_weights():
    assert len({row.name for row in SUITE}) == 23
    with_weights = [row.family for row in SUITE if row.workload().has_weights]
    assert with_weights == ["dense"] * 2 + ["conv"] * 4 + ["depthwise"]


def test_flops_and_bytes_are_the_textbooks():
    work = select(["conv 3x3, 64"])[0].workload()
    assert work.flops == 2 * 64 * 64 * 9 * 56 * 56
    assert work.bytes == 4 * (2 * 64 * 56 * 56 + 64 * 64 * 9)


def test_a_family_name_picks_only_its_rows():
    assert [row.sizes["n"] for row in select(["matmul"])] == [64, 256, 1000, 1024]
    assert [row.family for row in select(["axis 1", "layer_norm"])] == [
        "layer norm",
        "sum",
        "argmax",
    ]
    assert select([]) == list(SUITE)


def test_random_rows_follow_their_seed():
    assert random_rows(3) == random_rows(3) != random_rows(4)
    assert all(min(row.workload().out_shape) > 0 for seed in range(20) for row in random_rows(seed))


def test_the_command_prints_time_speed_and_ratio(capsys):
    assert cli.main(["bench", "64x64x64", "--quick", "--rounds", "1"]) == 0
    header, _, row, *_ = capsys.readouterr().out.splitlines()
    assert header.split() == [
        "workload",
        "threads",
        "time",
        "GFLOP/s",
        "roofline",
        "NumPy",
        "ratio",
    ]
    assert row.startswith("matmul 64x64x64") and row.endswith("x")


def test_a_mistake_on_the_command_line_is_one_message(capsys):
    assert cli.main(["bench", "matmull"]) == 1
    assert capsys.readouterr().err.startswith("tedsl bench: no workload is called 'matmull'; there")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_kernel_for_the_peak_does_all_its_arithmetic(dtype):
    given = np.linspace(0.5, 0.9, 12 * 4).astype(dtype)
    a, b = given.reshape(12, 4)[:2]
    out = roofline._multiply_adds(dtype, 4, 2)(given)
    np.testing.assert_allclose(out.reshape(-1, 4), np.tile(b / (1 - a), (24, 1)), 1e-5)


def test_the_roofline_is_set_by_the_scarcer_resource():
    assert roofline.bound(1e12, 1e4) == roofline.Bound(1e12 / roofline.peak(), "arithmetic")
    assert roofline.bound(1, 1e4) == roofline.Bound(1e4 / roofline.bandwidth(1e4), "memory")


class Clock(threading.local):
    """Each reading is 1 ms after the last; with `wait`, every third is that much later still."""

    def __init__(self, wait):
        self.wait, self.readings = wait, 0

    def perf_counter(self):
        self.readings += 1
        return self.readings * 1e-3 + self.readings // 3 * self.wait

    def process_time(self):
        return 0

    def sleep(self, seconds):
        pass


@pytest.mark.parametrize(
    ("wait", "rounds", "expected"),
    [
        (0, [1.0, 1.02, 0.99, 3.0, 1.01], True),
        (0, [1.0, 2.0, 0.7, 3.0, 1.4], False),
        (3e-3, [32.0, 32.0, 32.1], False),
    ],
    ids=["one outlier", "rounds disagree", "steadily busy"],
)
def test_a_figure_is_trusted_if_rounds_agree_and_cores_are_free(
    monkeypatch, wait, rounds, expected
):
    monkeypatch.setattr(timing, "time", Clock(wait))
    assert timing.is_trustworthy([[1.0, 1.0], rounds]) is expected


def test_the_command_says_when_the_machine_is_busy(monkeypatch, capsys):
    monkeypatch.setattr(timing, "time", Clock(3e-3))
    monkeypatch.setattr(roofline, "bound", lambda *work: roofline.Bound(1e-6, "memory"))
    assert cli.main(["bench", "64x64x64", "--quick", "--threads", "1"]) == 0
    out = capsys.readouterr().out
    assert "cannot be trusted: the machine was busy" in out and "times NumPy" not in out


def test_an_untrusted_row_is_marked_and_left_out_of_the_mean():
    bound = roofline.Bound(1e-6, "memory")
    rows = [("a", 2.0, True), ("b", 32.62, False), ("c", 8.0, True)]
    text = str(SuiteReport([Measurement(name, 1, 1.0, t, 0, bound, ok) for name, t, ok in rows]))
    assert "? 32.62x" in text
    assert "4.00 times NumPy, as a geometric mean of 2 of the 3 rows" in text
