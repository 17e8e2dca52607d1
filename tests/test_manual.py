"""Each page's Python examples run, in order, as one script."""

import re
import runpy
from pathlib import Path

import pytest

from tests.gpu.rig.driver import installed

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    # The operator reference shows docstrings, which are run as doctests.
    return [block for block in blocks if not block.startswith(">>>")]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    """Kernels for a GPU run in the interpreter."""
    if any(re.search(r"^import .*\btorch\b", example, re.M) for example in examples(page)):
        pytest.importorskip("torch")
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples(page)), "utf-8")
    monkeypatch.chdir(tmp_path)
    with installed():
        runpy.run_path(str(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_of_a_page_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
