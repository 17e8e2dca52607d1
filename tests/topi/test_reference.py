"""Docstrings, and the page that is made of them."""

import doctest
import runpy
from pathlib import Path

import pytest

import tedsl
from topi.layout import Layout
from topi.signature import is_operator, roles

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate_operators.py"))
OPERATORS = [function for family in GENERATOR["operators"]().values() for function, _ in family]


def test_the_reference_page_is_current():
    page = GENERATOR["PAGE"].read_text(encoding="utf-8")
    assert page == GENERATOR["page"](), "run: python docs/generate_operators.py"


def test_every_operator_is_checked_and_fully_annotated():
    assert len(OPERATORS) > 100
    for function in OPERATORS:
        assert is_operator(function) and roles(function), function.__name__


@pytest.mark.parametrize("documented", [*OPERATORS, tedsl.jit, Layout], ids=lambda f: f.__name__)
def test_the_example_runs_when_pasted(documented):
    names = {"Layout": Layout} if documented is Layout else {}
    example = doctest.DocTestParser().get_doctest(documented.__doc__, names, "example", None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
