"""A seeded slice of the schedule fuzzer, and proof that its guards can fail."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import tedsl
from tedsl import lowering, te
from tedsl.driver import compile_program
from tedsl.ir import Load, Reduction, find, rewrite
from tedsl.schedule.extraction import merged
from tests.fuzz import expressions
from tests.fuzz.guards import Fenced, suspicious
from tests.fuzz.pipelines import Pipeline
from tests.fuzz.schedules import SCHEDULES_PER_PIPELINE, fuzz, refusal_rate
from tests.fuzz.steps import ON_NESTED, PRIMITIVES


def test_random_schedules_give_the_interpreters_answer_and_few_legal_steps_are_refused():
    counts = Counter()
    for seed in range(160):
        fuzz(seed, counts)
    assert set(counts) >= PRIMITIVES - set(ON_NESTED)
    assert counts["refused"] and refusal_rate(counts) < 0.05


def test_random_schedules_take_nested_reductions_apart_and_merge_them():
    def has_sum_of_sums(number):
        stages = te.create_schedule(Pipeline(number).outputs).stages
        return any(merged(x) for stage in stages for x in find(Reduction, stage.op.definition))

    counts = Counter()
    for number in filter(has_sum_of_sums, range(0, 2000, 4)):
        for n in range(SCHEDULES_PER_PIPELINE):
            fuzz(number * SCHEDULES_PER_PIPELINE + n, counts)
        if set(counts) >= set(ON_NESTED):
            break
    assert set(counts) >= set(ON_NESTED)


@pytest.mark.parametrize("seed", range(20))
def test_automatic_schedules_give_the_interpreters_answer(seed):
    fuzz(seed, Counter(), auto=True)


def test_a_read_past_the_end_of_scratch_is_caught():
    x = te.placeholder((4,), "int32")
    middle = te.compute((4,), lambda i: x[i] + 1, name="middle")
    out = te.compute((4,), lambda i: middle[3 - i])
    program = lowering.finalize(tedsl.lower(te.create_schedule(out), [x, out]))

    def off_by_one(node):
        if isinstance(node, Load) and node.buffer.name == "middle":
            return node.replace(indices=(node.indices[0] + 1,))

    kernel = compile_program(suspicious(replace(program, body=rewrite(program.body, off_by_one))))
    with pytest.raises(tedsl.BoundsError, match=r"wild access to middle\[4\] of 4"):
        kernel(np.zeros(4, "int32"))


def test_a_write_beside_a_fenced_array_is_noticed():
    fenced = Fenced(np.zeros(3, "int32"))
    assert fenced.is_intact()
    np.lib.stride_tricks.as_strided(fenced.array, (4,))[3] = 0
    assert not fenced.is_intact()


def test_random_formulas_over_all_dtypes_give_the_interpreters_answer():
    for seed in range(60):
        expressions.check(seed)
