"""What can be slow in a schedule, each with a step that may cure it.

lanes        vectors and register tiles
arithmetic   dtypes, divisions, checks and masks
memory       recomputation, scratch and passes over memory
threads      parallel loops
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from tedsl.tools.findings import arithmetic, lanes, memory, threads
from tedsl.tools.findings.finding import Fault, Finding
from tedsl.tools.reports import counted
from tedsl.tools.stages import LoweredSchedule

_NOTABLE = 0.05  # Of all the time. Less is not worth a finding.


def findings(lowered: LoweredSchedule, default: Callable[[], LoweredSchedule]) -> list[Finding]:
    """The notable ones, largest first.

    A tile is not faulted if the `default` schedule has it too, since the cost model then knows of
    none that is better.
    """
    of_tiles = list(_of_tiles(lowered))
    if _merged(lowered, of_tiles):
        best = default()
        ours, chosen = _by_tile(lowered, of_tiles), _by_tile(best, _of_tiles(best))
        # The default may have such a tile only at an edge.
        worse = {tile for tile, cycles in ours.items() if cycles > 2 * chosen[tile]}
        of_tiles = [each for each in of_tiles if _tile_of(lowered, each) in worse]
    others = (each for module in (arithmetic, memory, threads) for each in module.faults(lowered))
    return _merged(lowered, [*of_tiles, *others])


def _of_tiles(lowered: LoweredSchedule) -> Iterator[Fault]:
    for statement in (each for each in lowered.statements if each.loops):
        yield from lanes.faults(lowered, statement)
        yield from memory.of_tile(lowered, statement)


def _tile_of(lowered: LoweredSchedule, fault: Fault) -> Hashable:
    """The same in two schedules of one computation, whose new stages are different objects."""
    op = lowered.stages[fault.op].replaces or fault.op
    return fault.kind, op if op in lowered.schedule._originals else op.name, fault.tile


def _by_tile(lowered: LoweredSchedule, faults: Iterable[Fault]) -> dict[Hashable, float]:
    cycles: dict[Hashable, float] = defaultdict(float)
    for each in faults:
        cycles[_tile_of(lowered, each)] += each.cycles
    return cycles


def _merged(lowered: LoweredSchedule, faults: Iterable[Fault]) -> list[Finding]:
    """Like faults of a stage are one finding, in the words of the largest.

    So are those of several stages that are notable only together.
    """
    faults = sorted(faults, key=lambda each: -each.cycles)
    cycles: dict[Hashable, float] = defaultdict(float)
    for each in faults:
        cycles[each.kind, each.op] += each.cycles
    alike: dict[Hashable, list[Fault]] = defaultdict(list)
    for each in faults:
        is_notable = cycles[each.kind, each.op] >= _NOTABLE * lowered.cycles
        alike[each.kind, is_notable and each.op].append(each)
    found = []
    for same in alike.values():
        first, others = same[0], len({each.op for each in same}) - 1
        share = min(sum(each.cycles for each in same) / lowered.cycles, 1)
        cost = first.cost + f" (and likewise in {counted(others, 'other stage')})" * bool(others)
        if share >= _NOTABLE * (2 if others else 1):
            found.append(
                Finding(first.kind, lowered.names[first.op], cost, first.suggestion, share)
            )
    return sorted(found, key=lambda each: -each.share)
