"""How well the cost model ranks: its choice beside the candidates that it put next, on one thread.

    python -m benchmarks.ranking                  the drafts and the kernels from six fields
    python -m benchmarks.ranking blur --quick

"loss" is the time of the default schedule over that of the fastest candidate. "search" is the share
of a cold build that `schedules.auto` takes.
"""

import statistics
import time
from collections.abc import Callable
from itertools import islice

import schedules
import tedsl
from benchmarks import races, without_cache
from benchmarks.drafts import DRAFTS
from benchmarks.fields import RACES
from schedules.default import alternatives
from tedsl import te
from tedsl.tools import timing

CANDIDATES, CLOSE = 8, 1.2


def search_share(race: races.Race) -> float:
    traced = tedsl.jit(race.define, dynamic=race.dynamic).trace(*race.inputs)
    start = time.process_time()
    s = schedules.auto(traced.outputs)
    searching = time.process_time() - start
    tedsl.build(s, traced.arguments)
    return searching / (time.process_time() - start)


def sides(race: races.Race) -> dict[str, races.Function]:
    def ranked(rank: int) -> Callable[..., te.Schedule]:
        return lambda outputs: next(islice(alternatives(outputs), rank, None))

    found = {"default": race.compiled()}
    for rank in range(CANDIDATES):
        try:
            found[f"candidate {rank + 1}"] = race.compiled(ranked(rank))
        except StopIteration:
            break
    return found


def main() -> None:
    options, losses, shares = races.arguments(__doc__).parse_args(), [], []
    print(f"{'':<34}{'loss':>8}{'search':>8}  fastest")
    for name, make in races.chosen({**DRAFTS, **RACES}, options.names).items():
        if (race := make()).is_built:
            continue
        shares.append(search_share(race))
        race.check(compiled := sides(race))
        if options.check:
            continue
        seconds = race.seconds(compiled, timing.QUICK if options.quick else timing.CAREFUL)
        fastest = min(seconds, key=seconds.__getitem__)
        losses.append(seconds["default"] / seconds[fastest])
        print(f"{name:<34}{losses[-1]:>7.2f}x{shares[-1]:>8.0%}  {fastest}", flush=True)
    close = sum(loss <= CLOSE for loss in losses)
    print(
        f"the default is within {CLOSE - 1:.0%} of the fastest for {close} of {len(losses)} kernels"
    )
    print(f"the search takes {statistics.median(shares):.0%} of a cold build, as a median")


if __name__ == "__main__":
    without_cache()
    main()
