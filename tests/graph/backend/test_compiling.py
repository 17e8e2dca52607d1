"""Each fused group is compiled alone, once, and perhaps in another process."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tedsl import graph, te
from tedsl.graph.backend import compiling
from tests.graph.compiling import assert_same, random


@graph.register_op
def running(x, power):
    return te.compute((x.shape[0] - 1,), lambda i: x[i] + x[i + 1] ** power)


def test_changing_one_layer_compiles_one_group(monkeypatch):
    labels, compiled = [], compiling._compiled
    monkeypatch.setenv("TEDSL_BUILD_JOBS", "1")
    monkeypatch.setattr(
        compiling,
        "_compiled",
        lambda group, *rest: labels.append(group.label) or compiled(group, *rest),
    )
    data = random(9)
    for power, wanted in [(2, ["negative", "running", "exp"]), (3, ["running"]), (2, [])]:
        labels.clear()
        run = graph.build(graph.exp(running(-graph.var("x", (9,)), power)), opt_level=0)
        assert_same(run(data), np.exp(-data[:-1] + (-data[1:]) ** power))
        assert sorted(labels) == sorted(wanted)


@pytest.mark.slow
def test_a_script_needs_no_guard_and_its_saved_graph_loads_without_the_compiler(tmp_path):
    script, path = tmp_path / "script.py", tmp_path / "graph.tedsl"
    script.write_text(f"""
import atexit
from tedsl import graph, te
print("begun", end=" "), atexit.register(print, "ended")
y = graph.var("x", (4,), "int32")
for n in range(4):
    y = graph.register_op(lambda x, n=n: te.compute(x.shape, lambda i: x[i] * 10 + n))(y)
graph.build(y, opt_level=0).save({str(path)!r})
""")
    settings = os.environ | {"TEDSL_BUILD_JOBS": "2", "PYTHONPATH": os.pathsep.join(sys.path)}
    settings.pop("PYTHONUNBUFFERED", None)
    assert subprocess.check_output([sys.executable, script], env=settings) == b"begun ended\n"
    code = (
        f"import sys, numpy, tedsl; print(tedsl.load({str(path)!r})(numpy.int32(range(4))))"
        "; assert not {'topi', 'schedules', 'tedsl.schedule', 'tedsl.driver'} & set(sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"[  123 10123 20123 30123]\n"
