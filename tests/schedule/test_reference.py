"""The loops that the manual shows for each step are those that its example prints."""

import re
from pathlib import Path

import pytest

from tedsl import te

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["schedules.md", "lessons/attention.md"])
def test_each_example_prints_what_follows_it(page, capsys):
    scope, text = {}, (DOCS / page).read_text("utf-8")
    examples = re.findall(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", text, re.S)
    while not examples[-1][1]:
        examples.pop()
    for code, shown in examples:
        if shown or "build(" not in code:
            exec(code, scope)
            assert capsys.readouterr().out == shown, code


def test_the_reference_names_every_step():
    methods = {**vars(te.Schedule), **vars(te.Stage)}
    steps = [name for name, method in methods.items() if hasattr(method, "is_step")]
    text = (DOCS / "schedules.md").read_text("utf-8")
    assert [name for name in steps if not re.search(rf"\*\*`(s\.)?{name}\(", text)] == []
