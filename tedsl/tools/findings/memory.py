"""Faults of placement: recomputation, large scratch, and passes over memory."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from schedules.traffic import pass_cycles
from tedsl.errors import ScheduleError
from tedsl.ir.stmt import CACHE_LINE
from tedsl.lang import Operation
from tedsl.tools.findings.finding import Fault
from tedsl.tools.reports import amount, counted
from tedsl.tools.stages import LoweredSchedule, Pass, level_of
from tedsl.tools.statements import Statement


def faults(lowered: LoweredSchedule) -> Iterator[Fault]:
    for check in (_recomputation, _large_scratch, _passes):
        yield from check(lowered)


def _stored_reader(lowered: LoweredSchedule, op: Operation) -> Operation | None:
    """The last stage that reads this one, itself or through inlined ones."""
    for buffer in op.buffers:
        for reader in lowered.schedule._state.readers.get(buffer, ())[-1:]:
            return _stored_reader(lowered, reader) if lowered.stages[reader].inlined else reader
    return None


def _recomputation(lowered: LoweredSchedule) -> Iterator[Fault]:
    for op, factor in lowered.recomputed.items():
        stage, cost = lowered.stages[op], f"each element is computed {factor:,.1f} times"
        if factor < 1.2:
            continue
        if not stage.inlined:
            cycles, step = lowered.stage_cycles[op], "compute_at a loop further out"
            if stage.definition.kind == "compute":  # No other kind slides.
                step += ", or store_at one to reuse what overlaps"
        elif reader := _stored_reader(lowered, op):
            # An inlined copy costs nothing, however often it is read.
            own = factor * sum(v.runs * x.flops.total() for v, x in lowered.as_written[op])
            inside = [x for x in lowered.statements if x.op is reader]
            flops = sum(x.visit.runs * x.contents.flops.total() for x in inside)
            cycles = sum(x.cycles for x in inside) * min(own / max(flops, 1), 1)
            cost, step = f"{cost}, as it is inlined", "compute_at a loop of its reader"
        else:
            continue
        suggestion = f"s[{op.name}].compute_root(), or {step}"
        yield Fault("recompute", op, cost, suggestion, cycles * (1 - 1 / factor))


def _large_scratch(lowered: LoweredSchedule) -> Iterator[Fault]:
    target = lowered.target
    for op, size in lowered.scratch.items():
        if size > target.l2_bytes and (reader := _stored_reader(lowered, op)):
            cost = (
                f"its scratch of {amount(size)} is larger than L2 ({amount(target.l2_bytes)}), "
                f"so {reader.name} reads it from {level_of(size, target)}"
            )
            step = (
                f"tile {reader.name}, and s[{op.name}].compute_at(s[{reader.name}], a tile's loop)"
            )
            # Fresh memory is fetched, written back, and fetched again.
            yield Fault("scratch", op, cost, step, pass_cycles(3 * size, size, target))


def _passes(lowered: LoweredSchedule) -> Iterator[Fault]:
    """Loop nests that each go over one large argument, and could share their outer loop."""
    target = lowered.target
    for buffer in lowered.program.buffers:
        nests = [x for x in lowered.passes if x.touched.get(buffer, 0) > target.l2_bytes]
        for first, second in pairwise(nests):
            if step := _joining(lowered, first, second):
                size, names = second.touched[buffer], [x.op.name for x in nests]
                cost = (
                    f"{', '.join(names[:-1])} and {names[-1]} each make a pass of their own over "
                    f"{buffer.name}, whose {amount(size)} lie in {level_of(size, target)}"
                )
                yield Fault("passes", second.op, cost, step, pass_cycles(size, size, target))


def _joining(lowered: LoweredSchedule, first: Pass, second: Pass) -> str | None:
    """A step that puts two nests under one loop, if it can be proved."""
    s = lowered.schedule.copy()
    if first.op is second.op or not s[second.op].loops:
        return None
    loop = s[second.op].loops[0]
    with suppress(ScheduleError):
        s[first.op].compute_with(s[second.op], loop)
        return f"s[{first.op.name}].compute_with(s[{second.op.name}], {loop.name})"
    return None


def of_tile(lowered: LoweredSchedule, statement: Statement) -> Iterator[Fault]:
    yield from _sweeps(lowered, statement)
    yield from _long_strides(lowered, statement)


def _long_strides(lowered: LoweredSchedule, statement: Statement) -> Iterator[Fault]:
    """An inner loop that walks down a column, where that costs more than all the arithmetic."""
    if not (loop := statement.innermost) or statement.traffic < 2 * statement.busy:
        return
    for load, access in statement.accesses.items():
        stride, size = abs(access.stride(loop.stmt.var) or 0), lowered.bytes_of(load.buffer)
        row = math.prod(x.trips for x in statement.tile if x.stmt.var in access.variables)
        jumps = stride > 2 * row and stride * access.itemsize > CACHE_LINE
        if jumps and size > lowered.target.l1_bytes and not statement.scattered(load):
            name, buffer = loop.stmt.var.name, load.buffer.name
            cost = (
                f"each iteration of {name} moves {stride:,} elements on in {buffer}, so that it "
                "mostly waits for the caches"
            )
            step = f"move a loop along the last axis of {buffer} inside {name}"
            if load not in statement.targets and any(
                x.stmt.var not in access.variables for x in statement.loops
            ):
                step += f", or s.cache_read({buffer}, ...) panels of it, outside their reuse"
            yield Fault("stride", statement.op, cost, step, statement.traffic, statement.extents)
            return


def _sweeps(lowered: LoweredSchedule, statement: Statement) -> Iterator[Fault]:
    """Loops in each of whose iterations the same elements are read, more of them than L2 holds."""
    target = lowered.target
    for load, access in statement.accesses.items():
        size, whole = float(access.itemsize), lowered.bytes_of(load.buffer)
        for n, loop in reversed(list(enumerate(statement.loops))):
            var = loop.stmt.var
            if var in access.variables or var in lowered.allocated_in.get(load.buffer, ()):
                size = min(size * loop.trips, whole)
            elif size > target.l2_bytes and loop.trips >= 2:
                inner = [x.stmt.var for x in statement.loops[n:] if x.stmt.var in access.variables]
                cost = (
                    f"each of the {counted(round(loop.trips), 'iteration')} of {var.name} makes a "
                    f"pass over {amount(size)} of {load.buffer.name}, in {level_of(size, target)}"
                )
                parts = 2 ** math.ceil(math.log2(2 * size / target.l2_bytes))
                step = (
                    f"split {inner[0].name} with nparts={parts}, and move that outside {var.name}"
                )
                again = pass_cycles(size * loop.runs * (loop.trips - 1), size, target)
                cycles = min(again, statement.traffic)
                yield Fault("passes", statement.op, cost, step, cycles, statement.extents)
                break
