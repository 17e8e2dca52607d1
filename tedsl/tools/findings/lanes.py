"""Faults of vectors and of register tiles."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tedsl.analysis.operations import widest_dtype
from tedsl.ir import dtypes
from tedsl.target.base import SPARE_REGISTERS
from tedsl.tools.findings.finding import Fault
from tedsl.tools.reports import counted
from tedsl.tools.stages import LoweredSchedule
from tedsl.tools.statements import Loop, Statement

_BUSY_ENOUGH = 0.6  # Of the lanes.
_ENOUGH_SUMS = 4  # Registers.


def faults(lowered: LoweredSchedule, statement: Statement) -> Iterator[Fault]:
    checks = (_gathers, _idle_lanes, _sums) if statement.vector else (_scalar, _sums)
    for check in checks:
        yield from (replace(each, tile=statement.extents) for each in check(lowered, statement))


def _widest(statement: Statement) -> str:
    """The dtype that decides how many lanes fill a register."""
    found = [widest_dtype(node) for node in statement.operations if node.reads]
    found += [load.dtype for load in statement.narrowed.accesses]
    return max(found, key=dtypes.itemsize, default=statement.op.buffers[0].dtype)


def _best_for_lanes(lowered: LoweredSchedule, statement: Statement, lanes: int) -> str | None:
    """The stage's axis or loop that may be vectorized, fills most lanes, and jumps least."""
    stage = lowered.stages[statement.op]
    allowed = {*lowered.free_loops(statement.op), *(var.name for var in stage.reducing)}
    allowed -= {var.name for var in stage.loops[:1] if stage.scan}  # That loop is the scan's.
    enclosing, own = list(statement.loops), {var.name for var in stage.loops}
    if stage.definition.kind == "recurrence":  # A step may name the axes of its reduction too.
        inner = {axis.name for axis in lowered.schedule[statement.op].op.reduce_axis}
        allowed, own = allowed | inner, own | inner
    while enclosing and enclosing[-1].stmt.var.name not in own:
        enclosing.pop()  # A reduction inside the formula.
    loops = [x for x in enclosing[-len(own) :] if x.stmt.var.name in allowed]

    def cycles(loop: Loop) -> float:
        costs, total = statement.target.costs, 1.0
        for load, access in statement.accesses.items():
            stride = access.stride(loop.stmt.var)
            jumps = stride is None or abs(stride) > costs.shuffled_stride
            each = lanes * costs.gathered_lane if jumps else max(abs(stride or 0), 1) * costs.load
            total += each * statement.runs(load) / statement.visit.runs
        return total / min(loop.trips, lanes)

    others = (x for x in reversed(loops) if x.trips >= 4 and x is not statement.vector)
    best = min(others, key=cycles, default=None)
    return best.stmt.var.name if best else None


def _scalar(lowered: LoweredSchedule, statement: Statement) -> Iterator[Fault]:
    lanes = lowered.target.lanes(_widest(statement))
    if statement.visit.runs >= 64 and (axis := _best_for_lanes(lowered, statement, lanes)):
        step = f"split {axis} by {lanes} or more, move the inner part innermost, and vectorize it"
        cost = f"it runs one element at a time, where a vector holds {lanes}"
        yield Fault("scalar", statement.op, cost, step, statement.cycles)


def _idle_lanes(lowered: LoweredSchedule, statement: Statement) -> Iterator[Fault]:
    assert statement.vector
    dtype, loop = _widest(statement), statement.vector
    lanes, name = lowered.target.lanes(dtype), loop.stmt.var.name
    used, held = loop.trips * statement.busy_lanes, statement.registers(dtype) * lanes
    if used >= _BUSY_ENOUGH * held:
        return
    cost = f"the vector loop {name} keeps {used:.3g} of {held} lanes of {dtype} busy"
    stage = lowered.stages[statement.op]
    is_split = all(span.var.name != name for span in stage.spans)
    if is_split and statement.busy_lanes == 1:
        step = f"split by {lanes} or a multiple of it"
    elif is_split and held > lanes:
        step = f"split by {lanes}, so that fewer lanes are masked"
    elif axis := _best_for_lanes(lowered, statement, lanes):
        step = f"unroll {name} and give the lanes to {axis}, split by {lanes}; or fuse the two"
    else:
        return
    yield Fault("idle lanes", statement.op, cost, step, statement.cycles * (1 - used / held))


def _gathers(lowered: LoweredSchedule, statement: Statement) -> Iterator[Fault]:
    assert statement.vector
    costs, ways, cycles = [], [], 0.0
    for load, access in statement.accesses.items():
        is_lookup = not any(access.stride(loop.stmt.var) for loop in statement.loops)
        if not is_lookup and (how := statement.scattered(load)):  # No loop would serve a lookup.
            name, is_write = load.buffer.name, load in statement.targets
            costs.append(f"{'writes' if is_write else 'reads'} {name} {how}")
            cycles += statement.access_cycles(load)
            if how.endswith("apart") and not is_write:
                ways.append(f"s.cache_read({name}, ...) and reorder_storage to pack it")
            elif how.endswith("divided"):
                ways.append(f"give the padding or repeating of {name} a stage of its own")
    if costs:
        cost = (
            f"the vector loop {statement.vector.stmt.var.name} {' and '.join(dict.fromkeys(costs))}"
        )
        step = ", or ".join(["vectorize a loop that runs along the last axis", *ways[:1]])
        yield Fault(
            "gather", statement.op, f"{cost}: a gather or scatter, lane by lane", step, cycles
        )


def _sums(lowered: LoweredSchedule, statement: Statement) -> Iterator[Fault]:
    """Look at the sums that the unrolled and vector loops inside a reduction's loop keep."""
    loop, targets, target = statement.innermost, statement.targets, lowered.target
    if not loop or not statement.is_chain:
        return
    tile, dtype, name = statement.sums, statement.contents.values[-1].dtype, loop.stmt.var.name
    counts = (statement.registers(dtype) if x is statement.vector else round(x.trips) for x in tile)
    registers = max(len(targets), 1) * math.prod(counts)
    if registers > target.vector_registers - SPARE_REGISTERS:
        shape = " x ".join(f"{round(each.trips)} ({each.stmt.var.name})" for each in tile)
        cost = (
            f"the register tile {shape} needs {registers} registers, and the CPU has "
            f"{target.vector_registers}, so it spills in every iteration of {name}"
        )
        step = "a smaller tile, such as {} x {}".format(*target.register_tile(dtype))
        yield Fault("spill", statement.op, cost, step, statement.cycles)
    elif tile and registers < _ENOUGH_SUMS and loop.trips >= 32 and statement.waiting:
        cost = (
            f"with {counted(registers, 'register')} of sums, each iteration of {name} waits for "
            "the one before"
        )
        step = "a wider vector loop, or unroll another axis inside the reduction, for 8 or more"
        if not targets and lowered.stages[statement.op].definition.kind == "compute":
            step = f"s.extract_reductions({statement.op.name}), and then {step}"
        share = statement.waiting / (statement.busy + statement.waiting)
        yield Fault("latency", statement.op, cost, step, share * statement.cycles)
