"""The examples in the manual of release 0.1 run unedited."""

import doctest
import runpy

import numpy as np
import pytest

import tedsl
import topi
from tests.promises.examples import RELEASE

QUICK = {"architecture", "graph-text", "kernels", "language", "schedules"}
PAGES = [
    pytest.param(page, id=page.stem, marks=() if page.stem in QUICK else pytest.mark.slow)
    for page in sorted((RELEASE / "manual").glob("*.python"))
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(page))


@pytest.mark.slow
def test_the_examples_of_the_operators_print_what_they_printed():
    text = (RELEASE / "manual" / "operators.pycon").read_text()
    names = {"np": np, "tedsl": tedsl, "topi": topi}
    examples = doctest.DocTestParser().get_doctest(text, names, "operators", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted > 100 and not failed
