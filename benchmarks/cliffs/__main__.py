"""Look for cliffs in the default schedules, on one thread.

    python -m benchmarks.cliffs                   the programs of seeds 0 to 9
    python -m benchmarks.cliffs 10-99
    python -m benchmarks.cliffs 7 --verbose       every time, and the schedule of each cliff

Each seed is a random program. It is written in each spelling that differs from the plain one in one
way, and in a few that differ in several. All are checked against NumPy. A cliff is a spelling that
is 1.5 times slower than its best sibling, or 1.2 times slower than with no schedule.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

import schedules
import tedsl
from benchmarks import without_cache
from benchmarks.cliffs.programs import Program
from benchmarks.cliffs.writers import Oracle, Spelling, TensorWriter
from tedsl import te
from tedsl.lang.serialize import computation_key
from tedsl.tools import timing
from tedsl.tools.agreement import difference
from tedsl.tools.reports import duration

SIBLING, UNSCHEDULED = 1.5, 1.2
_MIXED = 3  # Spellings that differ from the plain one in several ways.


@dataclass
class Variant:
    """A program in one spelling."""

    writer: TensorWriter
    result: te.Tensor
    expected: np.ndarray

    def call(self, s: te.Schedule) -> Callable[[], object]:
        """A call into an array that is made once. Its result has been checked."""
        kernel = tedsl.build(s, [*self.writer.parameters, self.result])
        out = kernel(*self.writer.arguments)
        if how := difference(out + 1, self.expected + 1, 1e-3):  # A result may cancel to 0.
            sys.exit(f"wrong result with {self.writer.spelling}: {how}\n{s.as_python()}")
        return partial(kernel, *self.writer.arguments, out)


def _variants(seed: int) -> tuple[str, dict[Spelling, Variant]]:
    """What the program does, and each spelling that makes a difference to it."""
    program = Program(seed, oracle := Oracle())
    values, found = oracle.values(program.result), dict[str, Variant]()

    def is_new(spelling: Spelling) -> bool:
        array = Program(seed, writer := TensorWriter(spelling)).result
        variant = Variant(writer, writer.result(array), writer.laid_out(values, array.shape))
        return found.setdefault(computation_key([variant.result]), variant) is variant

    is_new(Spelling())
    options = {
        knob.name: [
            knob.default,
            *(x for x in knob.metadata["options"] if is_new(Spelling(**{knob.name: x}))),
        ]
        for knob in fields(Spelling)
    }
    for _ in range(_MIXED):
        is_new(Spelling(**{name: program.rng.choice(each) for name, each in options.items()}))
    return ", ".join(program.steps), {each.writer.spelling: each for each in found.values()}


def _seconds_if_close(call: Callable[[], object], rival: float) -> float:
    """One call is enough to tell that it is far slower than its rival."""
    start = time.perf_counter()
    call()
    once = time.perf_counter() - start
    return once if once > 3 * rival + 1e-4 else timing.time_calls({"": call}, timing.QUICK)[""]


def _cliffs(seed: int, options: argparse.Namespace) -> Iterator[Spelling]:
    what, variants = _variants(seed)
    print(f"{seed}: {what}; {len(variants)} spellings", flush=True)
    chosen = {spelling: schedules.auto(each.result) for spelling, each in variants.items()}
    calls = {spelling: variants[spelling].call(s) for spelling, s in chosen.items()}
    if options.check:
        return
    seconds = timing.time_calls(calls, timing.QUICK if options.quick else timing.CAREFUL)
    best = min(seconds, key=seconds.__getitem__)
    for spelling, variant in variants.items():
        own = seconds[spelling]
        plain = _seconds_if_close(variant.call(te.create_schedule(variant.result)), own)
        is_cliff = own > SIBLING * seconds[best] or own > UNSCHEDULED * plain
        if is_cliff or options.verbose:
            ratios = f"{own / seconds[best]:5.2f}x of '{best}', {own / plain:.2f}x of no schedule"
            print(f"  {'CLIFF' if is_cliff else '':5} {duration(own):>9} {ratios}: {spelling}")
        if is_cliff:
            print(*[chosen[spelling].as_python() + "\n"] * options.verbose, end="", flush=True)
            yield spelling


def _seeds(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("seeds", nargs="*", type=_seeds, default=[range(10)], help="as 7 or 10-19")
    parser.add_argument("--quick", action="store_true", help="time fewer and shorter rounds")
    parser.add_argument("--check", action="store_true", help="check the results, and time nothing")
    parser.add_argument("--verbose", action="store_true", help="show every time, and schedules")
    options = parser.parse_args()
    without_cache()
    seeds = [seed for each in options.seeds for seed in each]
    with timing.equal_threads(1):
        cliffs = [spelling for seed in seeds for spelling in _cliffs(seed, options)]
    if not options.check:
        causes = Counter(way for spelling in cliffs for way in str(spelling).split(", "))
        listed = "".join(f"\n  {count} with {way}" for way, count in causes.most_common())
        print(f"{len(cliffs)} cliffs in {len(seeds)} programs{listed}")
    sys.exit(bool(cliffs))


if __name__ == "__main__":
    main()
