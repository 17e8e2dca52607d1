"""A name is only text, from a definition to a saved file."""

import pickle

import numpy as np
import pytest

import tedsl
from tedsl import graph, te

NAMES = ["two words", '"it\'s"\\', "é中\U0001f600", "", "a\n;\0%0 @x {} $y", "\ud800", "1"]
NAMES += ["malloc", "exp", "memcpy", "tedsl_run", "llvm.trap", "floor", "min", "for"]


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_everything_in_a_kernel_may_have_one_name(name, tmp_path):
    n, m, bias = te.var(name), te.var(name), te.scalar(name, "float64")
    x, rows = te.placeholder((n, m), "float64", name), te.placeholder((n + 1,), "int32", name)
    k = te.reduce_axis((0, m), name)
    total = te.compute((n,), lambda i: te.sum(te.exp(x[i, k]), axis=k), name)
    y = te.compute(rows.shape, lambda i: total[rows[i]] + bias, name)
    s = te.create_schedule(y)
    s[total].split(k, 4)
    s[total].parallel(total.op.axis[0])
    args = [x, rows, bias, y]
    assert "parallel" in str(tedsl.lower(s, args, name))
    kernel = pickle.loads(pickle.dumps(tedsl.build(s, args, name=name)))
    kernel.export(tmp_path / "k")

    data, picks = np.arange(6.0).reshape(2, 3), np.array([1, 0, 1], "int32")
    np.testing.assert_allclose(kernel(data, picks, 2.0), np.exp(data).sum(1)[picks] + 2)
    with pytest.raises(tedsl.BoundsError) as caught:
        kernel(data, picks + 1, 2.0)
    assert kernel.name == name and name in str(caught.value)


@pytest.mark.parametrize("name", NAMES[:8], ids=ascii)
def test_a_graphs_parameter_may_have_any_name(name):
    x = graph.var(name, (), "int32")
    for body in x * 2, graph.If(x > 0, x * 2, x):
        graph.build(function := graph.Function([x], body))
        assert pickle.loads(pickle.dumps(graph.build(function)))({name: np.int32(4)}) == 8
