"""The schedule fuzzer: `python -m tests.fuzz.schedules --count 1000 --seed 0`.

Each seed names a random pipeline and random steps. The kernel must give the interpreter's answer
and touch nothing else, and each refused step must leave the schedule as it was. In pipelines of
floats, no step reorders a reduction, and the kernel must give the very bits that it gives with no
schedule, which with `-fma=off` are the interpreter's.
"""

import argparse
import faulthandler
import multiprocessing
import os
import random
import sys
import traceback
from collections import Counter
from functools import lru_cache

import numpy as np

import schedules
import tedsl
from tedsl import lowering, te
from tedsl.driver import compile_program
from tedsl.ir import DataSize, find
from tedsl.schedule import record
from tedsl.target import parse_target
from tests.fuzz import intrinsics
from tests.fuzz.brute_force import Trace, keeps_order, was_legal
from tests.fuzz.chains import ChainPipeline
from tests.fuzz.floats import FloatPipeline, bits, reorders_a_reduction
from tests.fuzz.guards import POISON, Fenced, suspicious
from tests.fuzz.pipelines import Pipeline
from tests.fuzz.steps import random_step

SCHEDULES_PER_PIPELINE = 8
TARGETS = ["llvm"] * 4
if "x86_64" in parse_target("llvm").triple:
    TARGETS.append("llvm -mcpu=x86-64")


class Case:
    """A pipeline, some inputs, and the interpreter's run on each."""

    def __init__(self, number, exact=False):
        self.rounds = not exact and number % 4 == 3
        kind = FloatPipeline if self.rounds else ChainPipeline if number % 5 == 2 else Pipeline
        pipeline = kind(number)
        self.outputs, self.args = pipeline.outputs, [*pipeline.inputs, *pipeline.outputs]
        self.inputs = [pipeline.data(n) for n in range(3 if pipeline.sizes else 1)]
        self.traces = [Trace(self.outputs, given) for given in self.inputs]

    def random_schedule(self, rng, counts):
        s = te.create_schedule(self.outputs)
        for _ in range(rng.choice([3, 6, 9, 12, 16])):
            if step := random_step(rng, s):
                before = s._state, list(s._steps)
                try:
                    step[2](s)
                    if self.rounds and reorders_a_reduction(s):
                        s = self.replayed(record.to_data(s)[: len(before[1])])
                        continue
                    counts["accepted"] += 1
                    counts[step[0]] += 1
                except tedsl.ScheduleError as error:
                    assert s._state is before[0] and len(s._steps) == len(before[1])
                    # What an intrinsic demands of its loops is no question of order.
                    calls = step[0] == "tensorize" or any(x._stage.tensorized for x in s.stages)
                    legal = not calls and was_legal(s, step, error, self.args, self.traces[0])
                    counts["refused though legal" if legal else "refused"] += 1
        return s

    def check(self, s, seed):
        for stage in s._state.stages.values():
            if stage.definition.kind != "compute":
                assert keeps_order(stage, self.traces[0]), f"{stage.name} is out of order"
        try:
            program = tedsl.lower(s, self.args)
        except tedsl.ScheduleError as error:
            if str(error).startswith("cannot tensorize"):  # Only lowering knows a placed box.
                return
            raise
        if seed % 7 < 2:
            rebuilt = self.replayed(record.to_data(s)) if seed % 7 else self.from_source(s)
            assert str(tedsl.lower(rebuilt, self.args)) == str(program), "rebuilt otherwise"
        program = lowering.finalize(program)
        target = TARGETS[seed % len(TARGETS)]
        unscheduled = None
        if self.rounds and seed % 3:
            unscheduled = tedsl.build(te.create_schedule(self.outputs), self.args, target)
        elif self.rounds:
            target += " -fma=off"
        kernel = compile_program(suspicious(program) if seed % 2 else program, target)
        for given, trace in zip(self.inputs, self.traces, strict=True):
            expected = [trace.arrays[tensor.buffer] for tensor in self.outputs]
            if unscheduled:
                unscheduled(*given.values(), *(expected := [np.empty_like(x) for x in expected]))
            self.compare(kernel, given, expected)

    def compare(self, kernel, given, expected):
        inputs = [Fenced(array) for array in given.values()]
        outputs = [Fenced(np.full_like(array, POISON)) for array in expected]
        if any(find(DataSize, *tensor.buffer.shape) for tensor in self.outputs):
            outputs = []
        results = kernel(*(fenced.array for fenced in inputs + outputs))
        results = results if isinstance(results, tuple) else [results]
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(bits(result), bits(wanted), strict=True)
        assert all(fenced.is_intact() for fenced in inputs + outputs), "a guard zone was written"
        assert all(map(np.array_equal, (x.array for x in inputs), given.values()))

    def replayed(self, data):
        return record.replay(te.create_schedule(self.outputs), data)

    def from_source(self, s):
        names = {tensor.name.split(".")[0]: tensor for tensor in self.outputs}
        exec(s.as_python(), scope := {"te": te, **names, **intrinsics.MADE})
        return scope["s"]

    def shrunk(self, s, seed):
        """The schedule without the steps that its failure does not need."""
        data = record.to_data(s)
        for n in reversed(range(len(data))):
            try:
                shorter = self.replayed(data[:n] + data[n + 1 :])
            except tedsl.ScheduleError:
                continue
            try:
                self.check(shorter, seed)
            except Exception:
                s, data = shorter, record.to_data(shorter)
        return s


case_of = lru_cache(maxsize=1)(Case)


def fuzz(seed, counts, auto=False):
    """Check one schedule, or raise with a note that says which."""
    s = None
    try:
        case = case_of(seed, exact=True) if auto else case_of(seed // SCHEDULES_PER_PIPELINE)
        s = (
            schedules.auto(case.outputs)
            if auto
            else case.random_schedule(random.Random(seed), counts)
        )
        case.check(s, seed)
    except Exception as error:
        error.add_note(f"seed {seed}" + (f"\n{case.shrunk(s, seed).as_python()}" if s else ""))
        raise


def refusal_rate(counts):
    """The share of legal steps that were refused."""
    wrongly = counts["refused though legal"]
    return wrongly / max(wrongly + counts["accepted"], 1)


def _work(seeds, auto, parent):
    """In a process of its own, so that a crash or a hang loses neither the seed nor the run."""
    faulthandler.enable()
    for seed in seeds:
        faulthandler.dump_traceback_later(120, exit=True)
        counts = Counter(schedules=1)
        try:
            fuzz(seed, counts, auto)
        except Exception:
            counts["failures"] += 1
            print(traceback.format_exc(limit=-4), flush=True)
        parent.send(counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="how many schedules")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--auto", action="store_true", help="try schedules.auto, not random steps")
    options = parser.parse_args()
    os.environ["TEDSL_CACHE_MB"] = "0"  # These kernels would only push useful ones out.
    counts, seeds = Counter(), range(options.seed, options.seed + options.count)
    while left := seeds[counts["schedules"] :]:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.Process(target=_work, args=(left, options.auto, theirs))
        worker.start()
        theirs.close()
        for seed in left:
            try:
                counts.update(ours.recv())
            except EOFError:
                print(f"seed {seed} crashed or hung\n", flush=True)
                counts.update(schedules=1, failures=1)
                break
            if counts["schedules"] % 200 == 0:
                print(_summary(counts), flush=True)
        worker.join()
    print(_summary(counts))
    return bool(counts["failures"])


def _summary(counts):
    return (
        f"{counts['schedules']} schedules, {counts['failures']} failures; {counts['accepted']} "
        f"steps taken, {counts['refused']} rightly refused, {refusal_rate(counts):.1%} of the "
        "legal ones refused"
    )


if __name__ == "__main__":
    sys.exit(main())
