"""Faults of parallel loops, and of their absence."""

import math
from collections import defaultdict
from collections.abc import Iterator

from tedsl.ir import LoopKind
from tedsl.tools.findings.finding import Fault
from tedsl.tools.reports import counted, quantity
from tedsl.tools.stages import LoweredSchedule
from tedsl.tools.statements import Loop, Statement

_WORTH_THREADS = 200_000  # Simple operations, some tens of microseconds' worth.


def faults(lowered: LoweredSchedule) -> Iterator[Fault]:
    inside: dict[Loop, list[Statement]] = defaultdict(list)
    for statement in lowered.statements if lowered.threads > 1 else ():
        shared = [loop for loop in statement.loops if loop.stmt.kind is LoopKind.PARALLEL]
        for loop in (shared or statement.loops)[:1]:
            inside[loop].append(statement)
    for loop, statements in inside.items():
        yield from _of_loop(lowered, loop, statements)


def _of_loop(lowered: LoweredSchedule, loop: Loop, inside: list[Statement]) -> Iterator[Fault]:
    op, threads, name, trips = inside[-1].op, lowered.threads, loop.stmt.var.name, round(loop.trips)
    operations = sum(each.visit.runs * each.contents.operations for each in inside)
    cycles = sum(each.cycles for each in inside)
    if loop.stmt.kind is not LoopKind.PARALLEL:
        if operations >= _WORTH_THREADS and (free := lowered.free_loops(op)):
            cost = f"{quantity(operations)} operations run on one of {threads} threads"
            yield Fault("serial", op, cost, f"s[{op.name}].parallel({free[0]})", cycles)
    elif (busy := trips / (threads * math.ceil(max(trips, 1) / threads))) < 0.8:
        cost = (
            f"the parallel loop {name} has {counted(trips, 'iteration')} for {threads} "
            f"threads, which keeps {busy:.0%} of them busy"
        )
        step = f"s[{op.name}].fuse it with the next loop, or split by a smaller factor"
        yield Fault("short parallel", op, cost, step, cycles)
    elif operations / loop.runs < _WORTH_THREADS / 20:
        cost = (
            f"the parallel loop {name} starts {counted(round(loop.runs), 'time')}, "
            f"with only {quantity(operations / loop.runs)} operations to share"
        )
        yield Fault("fine parallel", op, cost, "an outer parallel loop, or none", cycles)
