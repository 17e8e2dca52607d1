"""The work of a build, counted in Python's calls, grows about as the program does."""

import cProfile

import pytest

from tests.fuzz import slow_builds
from tests.scaling.families import FAMILIES, long_sum

QUICK = ["integer terms", "inlined stages", "nested stages", "reshapes", "binary search"]
EXCESS = {"broadcast sum": 4}  # The size of each partial sum names all the operands before it.


def calls_to_build(case):
    with cProfile.Profile() as profile:
        kernel = case.build()
    case.check(kernel)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        *((name, 3) for name in QUICK),
        *(pytest.param(name, 10, marks=pytest.mark.slow) for name in FAMILIES),
    ],
)
def test_the_work_grows_as_the_program_does(name, factor, monkeypatch):
    monkeypatch.setenv("TEDSL_CACHE_MB", "0")
    make, size = FAMILIES[name]
    large = calls_to_build(make(factor * size))
    assert large < EXCESS.get(name, 1.7) * factor * calls_to_build(make(size))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_random_recipes_build_in_proportion(seed, monkeypatch):
    monkeypatch.setenv("TEDSL_CACHE_MB", "0")
    assert slow_builds.fuzz(seed) is None


def test_an_expression_deeper_than_pythons_stack_compiles():
    case = long_sum(1200, "int64")
    case.check(case.build())
