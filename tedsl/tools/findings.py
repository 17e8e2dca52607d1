"""What can be slow in a schedule, each with a step that may cure it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tedsl import ir
from tedsl.ir import LoopKind, dtypes
from tedsl.lang import Operation
from tedsl.lang.definition import compares_indices
from tedsl.lowering.passes import flatten
from tedsl.target import Target
from tedsl.tools.counts import (
    Contents,
    Values,
    Visit,
    evaluate,
    updates_itself,
)
from tedsl.tools.reports import amount, counted, quantity
from tedsl.tools.stages import LoweredSchedule

_NOTABLE = 0.05  # Of all the work. Less is not worth a finding.
_WORTH_THREADS = 200_000  # Simple operations, some tens of microseconds' worth.
_SHUFFLED_STRIDE = 4  # Up to here, a strided load is whole vectors and a shuffle.
_WRITTEN_OUT = LoopKind.UNROLLED, LoopKind.VECTOR


@dataclass(frozen=True)
class Finding:
    """What a stage pays, and what to try. `share` is the part of all the work that it touches.

    `kind` is "recompute", "scratch", "gather", "scalar", "check", "branch", "spill", "latency",
    "short parallel", "fine parallel" or "serial".
    """

    kind: str
    stage: str
    cost: str
    suggestion: str
    share: float = 0


def level_of(size: float, cpu: Target) -> str:
    levels = {"L1": cpu.l1_bytes, "L2": cpu.l2_bytes, "L3": cpu.l3_bytes, "DRAM": math.inf}
    return next(level for level, most in levels.items() if size <= most)


def findings(lowered: LoweredSchedule) -> list[Finding]:
    """Like findings in a tile and in its edges are one, in the words of the largest."""
    found = [*_recomputation(lowered), *_large_scratch(lowered), *_threads(lowered)]
    for visit, contents in lowered.stores:
        share = visit.runs * contents.operations / lowered.work
        for check in (_vectors, _checks, _accumulators):
            if visit.loops and share > _NOTABLE / 50:
                found += [replace(each, share=share) for each in check(lowered, visit, contents)]
    alike: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for each in sorted(found, key=lambda each: -each.share):
        alike[each.kind, each.stage].append(each)
    merged = [replace(same[0], share=sum(x.share for x in same)) for same in alike.values()]
    return sorted((x for x in merged if x.share >= _NOTABLE), key=lambda each: -each.share)


def _recomputation(lowered: LoweredSchedule) -> Iterator[Finding]:
    for op, factor in lowered.recomputed.items():
        stage = lowered.stages[op]
        # An inlined copy costs nothing, however often it is read.
        each = lowered.plain_flops[op] if stage.inlined else lowered.plain_work[op]
        if factor < 1.2 or not each:
            continue
        cost = f"each element is computed {factor:,.1f} times"
        if stage.inlined:
            cost, step = f"{cost}, as it is inlined", "compute_at a loop of its reader"
        else:
            step = "compute_at a loop further out"
            if stage.definition.kind == "compute":  # No other kind slides.
                step += ", or store_at one to reuse what overlaps"
        suggestion = f"s[{op.name}].compute_root(), or {step}"
        yield Finding(
            "recompute", lowered.names[op], cost, suggestion, (factor - 1) * each / lowered.work
        )


def _large_scratch(lowered: LoweredSchedule) -> Iterator[Finding]:
    state, cpu = lowered.schedule._state, lowered.cpu
    for op, size in lowered.scratch.items():
        readers = state.readers.get(op.buffers[0], ())
        if size > cpu.l2_bytes and readers:
            reader = readers[-1]
            while state.stages[reader].inlined:
                reader = state.readers[reader.buffers[0]][-1]
            cost = (
                f"its scratch of {amount(size)} is larger than L2 ({amount(cpu.l2_bytes)}), "
                f"so {reader.name} reads it from {level_of(size, cpu)}"
            )
            step = (
                f"tile {reader.name}, and s[{op.name}].compute_at(s[{reader.name}], a tile's loop)"
            )
            moved = 2 * size / dtypes.itemsize(op.buffers[0].dtype)
            yield Finding(
                "scratch", lowered.names[op], cost, step, min(1, 4 * moved / lowered.work)
            )


def _threads(lowered: LoweredSchedule) -> Iterator[Finding]:
    threads = lowered.threads
    work: dict[int, float] = defaultdict(float)
    parts: dict[int, tuple[Any, Operation]] = {}
    for visit, contents in lowered.stores if threads > 1 else ():
        shared = (loop for loop in visit.loops if loop.stmt.kind is LoopKind.PARALLEL)
        if loop := next(shared, visit.loops[0] if visit.loops else None):
            work[id(loop)] += visit.runs * contents.operations
            parts[id(loop)] = loop, lowered.stage_of(visit)
    for key, (loop, op) in parts.items():
        var, trips, share = loop.stmt.var, round(loop.trips), work[key] / lowered.work
        if loop.stmt.kind is not LoopKind.PARALLEL:
            if work[key] >= _WORTH_THREADS and (free := lowered.free_loops(op)):
                cost = f"{quantity(work[key])} operations run on one of {threads} threads"
                yield Finding(
                    "serial", lowered.names[op], cost, f"s[{op.name}].parallel({free[0]})", share
                )
        elif (busy := trips / (threads * math.ceil(max(trips, 1) / threads))) < 0.8:
            cost = (
                f"the parallel loop {var.name} has {counted(trips, 'iteration')} for {threads} "
                f"threads, which keeps {busy:.0%} of them busy"
            )
            step = f"s[{op.name}].fuse it with the next loop, or split by a smaller factor"
            yield Finding("short parallel", lowered.names[op], cost, step, share)
        elif work[key] / loop.runs < _WORTH_THREADS / 20:
            cost = (
                f"the parallel loop {var.name} starts {counted(round(loop.runs), 'time')}, "
                f"with only {quantity(work[key] / loop.runs)} operations to share"
            )
            yield Finding(
                "fine parallel", lowered.names[op], cost, "an outer parallel loop, or none", share
            )


def _steps(load: ir.Load, loop: Any, values: Values) -> np.ndarray | None:
    """How far an access moves from each iteration of a loop to the next; None if data decides."""
    var = loop.stmt.var
    if var not in load.variables:
        return np.zeros(1, int)
    moving = [index for index in load.indices if var in index.variables]
    if any(index.reads for index in moving):
        return None
    still = tuple(index if index in moving else ir.ZERO for index in load.indices)
    (flat,) = flatten(ir.Load(load.buffer, still)).indices  # type: ignore[arg-type, attr-defined]
    at = {each: np.ravel(values.get(each, 0))[0] for each in flat.variables}
    places = evaluate(flat, {**at, var: np.arange(max(2, min(round(loop.trips), 64)))})
    return np.abs(np.diff(places)) if np.ndim(places) else np.zeros(1, int)


def _vectors(lowered: LoweredSchedule, visit: Visit, contents: Contents) -> Iterator[Finding]:
    op = lowered.stage_of(visit)
    loop = next((loop for loop in visit.loops if loop.stmt.kind is LoopKind.VECTOR), None)
    if loop is None:
        if visit.runs >= 64 and (axis := _best_for_lanes(lowered, op, visit, contents)):
            lanes = lowered.cpu.lanes(op.buffers[0].dtype)
            step = (
                f"split {axis} by {lanes} or more, move the inner part innermost, and vectorize it"
            )
            cost = f"it runs one element at a time, where a vector holds {lanes}"
            yield Finding("scalar", lowered.names[op], cost, step)
        return
    lane, costs, ways = loop.stmt.var.name, [], []
    written_out = {each.stmt.var for each in visit.loops if each.stmt.kind in _WRITTEN_OUT}
    for load in contents.accesses:
        is_fixed = all(x.variables <= written_out and not x.reads for x in load.indices)
        if is_fixed and load.buffer in lowered.allocated_in:
            continue  # A tile in registers, which is shuffled there.
        name, is_write = load.buffer.name, load in visit.stmt.targets  # type: ignore[attr-defined]
        steps = _steps(load, loop, visit.values)
        if steps is None or steps.max() > (1 if is_write else _SHUFFLED_STRIDE):
            how = "at indices from data" if steps is None else f"{steps.max()} elements apart"
            if steps is not None and not is_write:
                ways.append(f"s.cache_read({name}, ...) and reorder_storage to pack it")
        elif _is_uneven(load, loop.stmt.var, written_out):
            how = "at indices that are clamped or divided"
            ways.append(f"give the padding or repeating of {name} a stage of its own")
        else:
            continue
        costs.append(f"{'writes' if is_write else 'reads'} {name} {how}")
    if costs:
        cost = f"the vector loop {lane} {' and '.join(dict.fromkeys(costs))}"
        step = ", or ".join(["vectorize a loop that runs along the last axis", *ways[:1]])
        yield Finding(
            "gather", lowered.names[op], f"{cost}: a gather or scatter, lane by lane", step
        )


def _is_uneven(load: ir.Load, lane: ir.Var, written_out: set[ir.Var]) -> bool:
    """Whether the distances between the lanes are known only when the code runs."""
    return any(
        node.op in ("min", "max", "floordiv", "mod") and not node.variables <= written_out
        for node in ir.find(ir.Binary, *load.indices)
        if lane in node.variables
    )


def _best_for_lanes(
    lowered: LoweredSchedule, op: Operation, visit: Visit, contents: Contents
) -> str | None:
    """The stage's loop along which fewest accesses jump, if it may be vectorized."""
    stage = lowered.stages[op]
    allowed = {*lowered.free_loops(op), *(var.name for var in stage.reducing)}
    allowed -= {var.name for var in stage.loops[:1] if stage.scan}  # That loop is the scan's.
    enclosing, own = visit.loops, {var.name for var in stage.loops}
    while enclosing and enclosing[-1].stmt.var.name not in own:
        enclosing.pop()  # A reduction inside the formula.
    loops = [x for x in enclosing[-len(stage.loops) :] if x.stmt.var.name in allowed]

    def jumps(loop: Any) -> int:
        steps = (_steps(load, loop, visit.values) for load in contents.accesses)
        return sum(each is None or bool(each.max() > 1) for each in steps)

    best = min((loop for loop in reversed(loops) if loop.trips >= 4), key=jumps, default=None)
    return best and best.stmt.var.name


def _checks(lowered: LoweredSchedule, visit: Visit, contents: Contents) -> Iterator[Finding]:
    name, loop = lowered.names[lowered.stage_of(visit)], visit.loops[-1].stmt.var

    def checked(load: ir.Load) -> bool:
        return bool(ir.find(ir.Checked, *load.indices))

    if checks := [node for node in contents.nodes if isinstance(node, ir.Checked)]:
        read = [*filter(checked, contents.accesses), *ir.loads(checks[-1].value)[::-1]]
        cost = f"an index{f' of {read[0].buffer.name}' if read else ''} is checked"
        step = "clamp the index with te.maximum and te.minimum, so that it is proved in bounds"
        if any(loop in check.condition.variables for check in checks):
            yield Finding("check", name, f"{cost} in every iteration of {loop.name}", step)
    tests: list[Any] = [n for n in contents.nodes if isinstance(n, ir.Select)]
    tests += [each.stmt for each in visit.enclosing if isinstance(each.stmt, ir.If)]
    for test in (test.condition for test in tests):
        if loop in test.variables and compares_indices(test) and not test.reads:
            cost = f"`{ir.show(test)[:100]}` is tested in every iteration of {loop.name}"
            step = "give padding a stage of its own, or split by a factor that divides the extent"
            # Once an element, as where the padding is written, it is the price of the definition.
            if updates_itself(visit.stmt):  # type: ignore[arg-type]
                yield Finding("branch", name, cost, step)
            return


def _accumulators(lowered: LoweredSchedule, visit: Visit, contents: Contents) -> Iterator[Finding]:
    """Look at the sums that the unrolled and vector loops inside a reduction's loop keep."""
    store: Any = visit.stmt
    if not updates_itself(store):
        return
    target, tile = store.targets[0], list[Any]()
    for loop in reversed(visit.loops):
        if loop.stmt.kind not in _WRITTEN_OUT:
            break
        tile.insert(0, loop)
    apart = {*target.variables, *lowered.allocated_in.get(target.buffer, ())}
    if loop in tile or loop.stmt.var in apart:  # Its iterations add to sums of their own.
        return
    tile = [each for each in tile if each.stmt.var in target.variables]
    cpu, name = lowered.cpu, lowered.names[lowered.stage_of(visit)]
    lanes = cpu.lanes(target.dtype)
    registers = len(store.targets) * math.prod(_registers(tile, lanes))
    shape = " x ".join(f"{round(each.trips)} ({each.stmt.var.name})" for each in tile)
    most = cpu.vector_registers - 2
    if registers > most:
        cost = (
            f"the register tile {shape} needs {registers} registers, and the CPU has "
            f"{cpu.vector_registers}, so it spills in every iteration of {loop.stmt.var.name}"
        )
        rows, width = (most - 2) // (most // 7), most // 7 * lanes
        yield Finding("spill", name, cost, f"a smaller tile, such as {rows} x {width}")
    elif tile and registers < 4 and loop.trips >= 32 and contents.flops:
        cost = (
            f"with {counted(registers, 'register')} of sums, each iteration of "
            f"{loop.stmt.var.name} waits for the one before"
        )
        step = "a wider vector loop, or unroll another axis inside the reduction, for 8 or more"
        yield Finding("latency", name, cost, step)


def _registers(tile: Sequence[Any], lanes: int) -> Iterator[int]:
    for loop in tile:
        yield math.ceil(loop.trips / (lanes if loop.stmt.kind is LoopKind.VECTOR else 1))
