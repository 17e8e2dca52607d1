import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import tedsl
import topi
from schedules.records import Log, computation_key, cpu_key
from tedsl import te
from tests.tuning.tuned import X, squares

SAMPLE = (Path(__file__).parent / "samples" / "log-1.jsonl").read_text()
HERE = SAMPLE.replace("Example CPU (x86-64-v3, 256-bit)", cpu_key())
KEY = json.loads(SAMPLE.splitlines()[0])["computation"]


def steps_used(tmp_path, content, x=X):
    path = tmp_path / "log.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    function = tedsl.jit(squares, te.create_schedule, log=path)
    np.testing.assert_array_equal(function(x), x * x)
    return function.schedule_for(function.trace(x)).as_python()


def test_a_log_of_format_1_gives_its_winner(tmp_path):
    assert "split(j, 8)" in steps_used(tmp_path, HERE)


def test_with_no_winner_the_fastest_trial_is_used(tmp_path):
    assert "split(j, 16)" in steps_used(tmp_path, "\n".join(HERE.splitlines()[:-1]))


def test_records_of_another_cpu_or_shape_are_not_used(tmp_path):
    assert "split" not in steps_used(tmp_path, SAMPLE)
    assert "split" not in steps_used(tmp_path, HERE, X[1:])


@pytest.mark.parametrize(
    "content",
    [
        HERE.replace("\n", "\r\n"),
        "\ufeff" + HERE,
        f"\n{HERE}\n  \n",
        HERE + HERE[:40],
        HERE[:5] + "\n" + HERE,
    ],
    ids=["crlf", "bom", "blank lines", "torn end", "torn start"],
)
def test_a_log_reads_as_editors_and_kills_leave_it(tmp_path, content):
    assert "split(j, 8)" in steps_used(tmp_path, content)


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["plain", "bom"])
@pytest.mark.parametrize("ending", ["\n", "", "\r\n", "\n" + HERE[:60], "\n" + HERE[:21]])
def test_every_record_of_joined_logs_is_read(tmp_path, mark, ending):
    (one := tmp_path / "one.jsonl").write_text(HERE)
    (joined := tmp_path / "all.jsonl").write_bytes((3 * (mark + HERE.rstrip() + ending)).encode())
    assert len(Log(one).records(KEY)) == 5
    assert Log(joined).records(KEY) == 3 * Log(one).records(KEY)


def test_a_record_after_a_torn_line_is_whole(tmp_path):
    (path := tmp_path / "log.jsonl").write_text(HERE + HERE[:40])
    before = Log(path).records(KEY)
    added = dataclasses.replace(before[0], name='new\n"\u2028')
    Log(path).append(added)
    assert Log(path).records(KEY) == [*before, added]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HERE.replace('"format": 1', '"format": 2'), "line 1 of .* has format 2"),
        (HERE + "shopping list\n", "line 6 of .* is not a tuning record"),
        (HERE.rstrip() + ",", "line 5 of .* is not a tuning record"),
        ("[1, 2]", "line 1 of .* is not a tuning record"),
        (HERE.replace('"threads": 1', '"threads": "one"'), "has no valid 'threads'"),
        (b"\x08\x96\xff", "not UTF-8"),
    ],
    ids=["newer", "text", "comma", "other json", "field", "binary"],
)
def test_other_files_are_refused_and_left_alone(tmp_path, content, message):
    with pytest.raises(tedsl.FileError, match=message):
        steps_used(tmp_path, content)
    before = (path := tmp_path / "log.jsonl").read_bytes()
    with pytest.raises(tedsl.FileError, match=message):
        tedsl.tune(squares, X, log=path)
    assert path.read_bytes() == before


def test_a_step_in_a_log_is_proved_again(tmp_path):
    with pytest.warns(UserWarning, match="is not used: .*'__init__'"):
        assert "split" not in steps_used(tmp_path, HERE.replace("vectorize", "__init__"))


def test_a_missing_log_is_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="there is no tuning log"):
        np.testing.assert_array_equal(tedsl.jit(squares, log=tmp_path / "none")(X), X * X)


def test_the_key_depends_on_all_but_names():
    def key(function, shape=(4, 4), dtype="float32", name="x"):
        a, b = (te.placeholder(shape, dtype, name + n) for n in "ab")
        return computation_key([function(a, b)])

    assert key(topi.matmul) == key(topi.matmul, name="other")
    keys = [
        key(topi.matmul),
        key(topi.matmul, (5, 5)),
        key(topi.matmul, (te.var("n"),) * 2),
        key(topi.matmul, dtype="float64"),
        key(topi.nn.dense),
        key(lambda a, b: topi.matmul(a, a)),
        key(lambda a, b: a + 1),
        key(lambda a, b: a + 2),
    ]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("steps", [[1], [[]], [["split"]]])
def test_a_search_resumes_past_steps_that_make_no_sense(tmp_path, steps):
    edits = {"steps": steps, "threads": tedsl.get_num_threads()}
    records = (json.dumps(json.loads(line) | edits) for line in HERE.splitlines())
    (log := tmp_path / "log.jsonl").write_text("\n".join(records))
    kernel = tedsl.tune(squares, X, log=log, trials=3, seed=0, quiet=True)
    np.testing.assert_array_equal(kernel(X), X * X)
