import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from tedsl import graph
from tedsl.graph import nn, passes
from tests.graph.compiling import function_of

NAME = 'a"]; n0 -> n0 [label="\\N &lt; <b>\n'


def drawing():
    x, w = graph.var(NAME, (1, 16, 4, 4)), graph.var("w", (16, 16, 1, 1))
    mod = graph.Module.from_expr(function_of(nn.relu(nn.conv2d(x, w))))
    hooks = {"nn.conv2d": lambda attrs, inputs, *_: nn.conv2d(*inputs, data_layout="NCHW8c")}
    return passes.fuse_ops(passes.alter_op_layout(mod, hooks)).to_dot()


def test_the_drawing_shows_groups_types_and_layouts():
    _, _, first, second = drawing().split("subgraph")
    assert r"nn.conv2d\nTensor[(1, 2, 4, 4, 8), float32]\nNCHW8c" in first
    assert r"nn.relu\nTensor[(1, 2, 4, 4, 8), float32]\nNCHW8c" in first
    assert r"layout_transform\nTensor[(1, 16, 4, 4), float32]\nNCHW" in second


def test_control_flow_is_drawn():
    x, flag = graph.var("x", (2,)), graph.var("flag", (), "bool")
    text = graph.Module.from_expr(graph.If(flag, x, -x)).to_dot()
    assert r"if\nTensor[(2,), float32]" in text
    assert text.count("->") == 4


def test_a_name_stays_text():
    assert r'"%a\"]; n0 -> n0 [label=\"\\N &amp;lt; <b>\\n\nTensor' in drawing()


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_shows_a_name_as_it_was_given():
    svg = subprocess.run(["dot", "-Tsvg"], input=drawing(), capture_output=True, text=True).stdout
    assert "%" + NAME.replace("\n", "\\n") in ElementTree.fromstring(svg).itertext()
