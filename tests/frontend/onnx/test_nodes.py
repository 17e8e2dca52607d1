"""A slice of the onnx package's node tests. `python -m tests.frontend.onnx.node_tests` runs all."""

import re

import pytest

pytest.importorskip("onnx")

from tests.frontend.onnx.node_tests import cases, is_excused, verdict

OUT_OF_SCOPE = re.compile("(?i)float[468]|e[45]m|string")


def fullest_test_of_each_operator():
    found = {}
    for name, case in sorted(cases().items()):
        node, *others = case.model.graph.node
        if not others and not OUT_OF_SCOPE.search(name) and not is_excused(name):
            found.setdefault(node.op_type, []).append((len(node.attribute) + len(node.input), name))
    return [max(tests)[1] for tests in found.values()]


@pytest.mark.parametrize(
    "part", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]
)
def test_a_node_test_of_each_operator_passes_or_is_refused(part):
    verdicts = {name: verdict(cases()[name]) for name in fullest_test_of_each_operator()[part::6]}
    failures = {name: why for name, (word, why) in verdicts.items() if word in ("wrong", "crashed")}
    assert failures == {}
    assert sum(word == "passed" for word, _ in verdicts.values()) >= 0.8 * len(verdicts)
