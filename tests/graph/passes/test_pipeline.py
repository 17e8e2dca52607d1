import numpy as np
import pytest

import tedsl
from tedsl import graph
from tedsl.graph import const, nn, passes
from tests.graph.compiling import (
    assert_same,
    function_of,
    random,
)

X = graph.var("x", (2, 4, 3))
FLAG = graph.var("flag", (), "bool")
ALL = [getattr(passes, name) for name in passes.__all__]


@pytest.mark.parametrize("change", ALL)
def test_each_pass_keeps_the_results_and_signatures_of_a_module_with_control_flow(change):
    mod, loop = graph.Module(), graph.GlobalVar("loop")
    n, x, step = graph.var("n", (), "int32"), graph.var("x", (2, 16)), graph.var("step")
    w, b = random(16, 16) / 4, random(16)
    layer = nn.dropout(nn.bias_add(nn.dense(x, const(w)), graph.sqrt(const(b * b))) * 0.5)
    body = graph.If(n > 0, graph.Let(step, graph.tanh(layer), loop(n - 1, step)), x)
    mod[loop] = graph.Function([n, x], body, graph.TensorType((2, 16)))
    mod["main"] = function_of(loop(const(2), graph.var("start", (2, 16))))
    before = str(mod)

    result = change(mod)
    assert str(mod) == before
    assert all(graph.type_of(result[name]) == graph.type_of(mod[name]) for name in mod)
    expected = data = random(2, 16)
    for _ in range(2):
        expected = np.tanh((expected @ w.T + np.abs(b)) * 0.5)
    assert_same(graph.build(result, opt_level=1)(data), expected)


def test_a_pass_says_what_it_takes():
    with pytest.raises(
        tedsl.DTypeError, match="fuse_ops takes a module or a function, but got str"
    ):
        passes.fuse_ops("main")
