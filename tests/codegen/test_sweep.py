"""LLVM compiles every operation, on every dtype and number of lanes, for each target."""

import random

import pytest

from tests.codegen.sweep import CASES, TARGETS, failures

ONCE_FATAL = [f"neon to_{to} float32 {n}" for to in ("int8", "uint8") for n in (3, 7, 11)]
ONCE_FATAL.append("avx2 runs_of_4 float32 64")


def test_a_sample_builds():
    assert list(failures([*ONCE_FATAL, *random.Random(0).sample(CASES, 40)])) == []


def test_a_child_that_dies_is_reported_and_the_sweep_goes_on():
    found = list(failures(["no such case here", "neon add int8 4", "nor is this one"]))
    assert [line.partition(":")[0] for line in found] == ["no such case here", "nor is this one"]


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_every_case_builds(target):
    assert list(failures(case for case in CASES if case.split()[0] == target)) == []
