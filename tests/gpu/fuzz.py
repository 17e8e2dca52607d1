"""The schedule fuzzer, for GPUs: `python -m tests.gpu.fuzz --count 2000 --seed 0`.

Each seed names a random pipeline, and random steps with bindings and scopes among them. A schedule
is either refused, or its PTX gives the language's answer in the strict interpreter, with no race.
"""

import argparse
import os
import random
import sys
import traceback
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from itertools import count

import numpy as np

import schedules
import tedsl
from tedsl import lowering, te
from tedsl.driver import compile_program
from tedsl.ir import Atomic, Barrier, Shuffle, walk
from tedsl.schedule import record
from tedsl.schedule.binding import has_blocks
from tests.fuzz.floats import bits
from tests.fuzz.schedules import Case
from tests.fuzz.steps import random_step
from tests.gpu.rig.driver import somewhere

THREADS = ["threadIdx.x"] * 4 + ["threadIdx.y"] * 2 + ["threadIdx.z"]
BLOCKS = ["blockIdx.x", "blockIdx.x", "blockIdx.y", "blockIdx.z"]
SCHEDULES_PER_PIPELINE = 8


def _bind(rng, s, stage):
    is_attached = stage._stage.compute_at.op is not None
    axes = THREADS + BLOCKS * (not is_attached or rng.random() < 0.05)
    if stage._stage.scope == "local" and rng.random() < 0.9:
        stage.set_scope("shared")
    if stage.loops:
        loop = rng.choice(stage.loops)
        if rng.random() < 0.4:
            loop = rng.choice(stage.split(loop, rng.choice([2, 3, 4, 8, 32, 64])))
        stage.bind(loop, te.thread_axis(rng.choice(axes)))


def _attach(rng, s, stage):
    """To a reader, either the stage or a copy of one of its inputs."""
    if rng.random() < 0.5 and stage.op.input_tensors and stage.loops:
        scope = rng.choice(["shared", "shared", "local"])
        copy = s.cache_read(rng.choice(stage.op.input_tensors), scope, [stage.op.output(0)])
        s[copy].compute_at(stage, rng.choice(stage.loops))
        return _bind(rng, s, s[copy])
    readers = [x for x in s.stages if x.loops and set(stage.op.buffers) & set(x.op.inputs)]
    if readers and (not has_blocks(stage._stage) or rng.random() < 0.1):
        reader = rng.choice(readers)
        stage.compute_at(reader, rng.choice(reader.loops))


def _scope(rng, s, stage):
    stage.set_scope(rng.choice(["shared", "shared", "local"]))


def _any(rng, s, stage):
    if step := random_step(rng, s):
        step[2](s)


class GpuCase(Case):
    def random_schedule(self, rng):
        s = te.create_schedule(self.outputs)
        steps = [_any] * rng.choice([0, 2, 5])
        steps += rng.choices([_bind, _attach, _scope, _any], [6, 4, 1, 2], k=rng.choice([4, 8, 14]))
        for step in steps:
            with suppress(tedsl.ScheduleError):
                step(rng, s, rng.choice(s.stages))
        return s

    def check(self, s, seed):
        """The program, or None if it is refused."""
        try:
            program = tedsl.lower(s, self.args, target="cuda")
            kernel = compile_program(lowering.finalize(program), "cuda")
        except tedsl.ScheduleError as error:
            assert "because:" in str(error)
            return None
        if seed % 16 < 2:
            rebuilt = self.replayed(record.to_data(s)) if seed % 16 else self.from_source(s)
            assert str(tedsl.lower(rebuilt, self.args, target="cuda")) == str(program)
        # Unwritten memory gives rubbish here, which must not reach a result. LLVM reads some ahead
        # of the condition that guards it, and a box may have elements that nothing uses.
        with somewhere(memory=1 << 22, speculates=True):
            for given, trace in zip(self.inputs, self.traces, strict=True):
                try:
                    self.compare(kernel, given, [trace.arrays[x.buffer] for x in self.outputs])
                except tedsl.ShapeError as error:
                    assert "and the limit is" in str(error)
                    return None
        return program

    def compare(self, kernel, given, expected):
        outputs = [np.empty_like(array) for array in expected]
        kernel(*given.values(), *outputs)
        for result, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(bits(result), bits(wanted), strict=True)


@lru_cache(maxsize=1)
def case_of(number):
    return GpuCase(number, exact=True)


def fuzz(seed, counts, auto=False):
    """Check one schedule, or raise with a note that says which."""
    case = case_of(seed if auto else seed // SCHEDULES_PER_PIPELINE)
    s = schedules.auto(case.outputs, "cuda") if auto else case.random_schedule(random.Random(seed))
    try:
        program = case.check(s, seed)
        assert program or not auto, "the default schedule is refused"
    except Exception as error:
        error.add_note(f"seed {seed}\n{(s if auto else case.shrunk(s, seed)).as_python()}")
        raise
    counts["right" if program else "refused"] += 1
    kinds = {type(node) for node in walk(program.body)} if program else set()
    counts.update(f"with a {kind.__name__.lower()}" for kind in kinds & {Atomic, Barrier, Shuffle})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="how many schedules are to run")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--auto", action="store_true", help="try schedules.auto, not random steps")
    options, counts = parser.parse_args(), Counter()
    os.environ["TEDSL_CACHE_MB"] = "0"  # These kernels would only push useful ones out.
    for seed in count(options.seed):
        try:
            fuzz(seed, counts, options.auto)
        except Exception:
            counts["failures"] += 1
            print(traceback.format_exc(limit=-3), flush=True)
        is_over = counts["right"] + counts["failures"] >= options.count
        if is_over or seed % 100 == 99:
            print(", ".join(f"{n} {what}" for what, n in counts.most_common()), flush=True)
        if is_over:
            return bool(counts["failures"])


if __name__ == "__main__":
    sys.exit(main())
