"""Whether a step is legal, found with no proof: by listing every iteration and every access."""

from collections import defaultdict

from tedsl import DefinitionError, ScheduleError
from tedsl.ir import ONE, ZERO, Allocate, LoopKind, Stmt, loads
from tedsl.lang import Axis, Scan, producers_first
from tedsl.lang.definition import accesses
from tedsl.lang.interpreter import Interpreter
from tedsl.lowering.arguments import parameters
from tedsl.lowering.program import make_program
from tedsl.schedule.loops import resolve, whole_extents
from tedsl.schedule.recurrences import with_reduction_loops
from tedsl.schedule.state import RefusalError, own_reduction

PLACING = ("compute_at", "store_at", "store_root", "compute_root", "compute_inline")


class Trace(Interpreter):
    """A run that notes, for each iteration of an ordered stage, which elements it touches."""

    def __init__(self, outputs, given):
        super().__init__(given)
        self.given = given
        ops = producers_first(tensor.op for tensor in outputs)
        scans = [op for op in ops if isinstance(op, Scan)]
        self.aliases = {s: b for op in scans for s, b in zip(op.states, op.buffers, strict=True)}
        self.steps = {buffer for op in scans for step in op.body for buffer in step.buffers}
        self.sources = {}  # For each element of a scan's step, all that it was computed from.
        self.touched = defaultdict(dict)
        self.reads, self.writes = set(), set()
        self.run_all(ops)

    def load(self, element):
        self.reads |= {(self.aliases.get(element[0], element[0]), element[1])}
        self.reads |= self.sources.get(element, set())
        return super().load(element)

    def store(self, element, value):
        self.writes.add(element)
        if element[0] in self.steps:
            self.sources[element] = set(self.reads)
        super().store(element, value)

    def perform(self, writes, point):
        self.reads, self.writes = set(), set()
        super().perform(writes, point)
        op = writes[0].target.buffer.op
        axes = [axis.var for axis in op.definition.axes]
        if op.definition.kind != "compute" and all(axis in point for axis in axes):
            own = {element for element in self.reads if element[0].op is op}
            self.touched[op][tuple(point[axis] for axis in axes)] = own, self.writes
        self.reads = set()


def keeps_order(stage, trace):
    """Whether no two iterations that conflict are swapped, or may run at once."""
    if stage.op.buffers[0] not in trace.arrays:
        trace = Trace([stage.op.output(0)], trace.given)  # The private copies of a scatter.
    loops, own = resolve(stage), [x for x in stage.loops if x not in stage.reducing]
    ranges, times = [loops.ranges[stage.loops.index(loop)] for loop in own], {}
    for point in trace.points(ranges, trace.scalars):
        if all(trace.value(guard, point) for guard in loops.guards):
            at = tuple(trace.value(loops.values[x.var], point) for x in stage.definition.axes)
            times[at] = tuple(point[span.var] for span in ranges)
    assert set(times) == set(trace.touched[stage.op]), "the loops do not cover the domain"

    writers = defaultdict(list)
    for at, (reads, writes) in trace.touched[stage.op].items():
        summed = _read_by_reduction(stage, trace, at)
        for element, first in {(x, time) for x in reads | writes for time in writers[x]}:
            second = times[at]
            differs = next(n for n in range(len(first)) if first[n] != second[n])
            if stage.kind(own[differs]) in (LoopKind.PARALLEL, LoopKind.VECTOR):
                return False
            if second < first and not stage.definition.commutes:
                return False
            if element in summed and differs >= stage.reduce_depth:
                return False
        for element in writes:
            writers[element].append(times[at])
    return True


def _read_by_reduction(stage, trace, at):
    """The elements of a recurrence that the loops of its reduction read in one iteration."""
    reduction, found = own_reduction(stage, stage.definition), set()
    scope = dict(zip((axis.var for axis in stage.definition.axes), at, strict=True))
    for access in accesses(reduction, lambda x: x.buffer in stage.op.buffers) if reduction else ():
        for point in trace.points(reduction.ranges, {**trace.scalars, **scope}):
            if all(trace.value(condition, point) for condition in access.conditions):
                index = tuple(int(trace.value(x, point)) for x in access.load.indices)
                found.add((access.load.buffer, index))
    return found


def in_scope(stmt, buffers):
    """Whether every access lies inside its buffer's allocation."""
    if isinstance(stmt, Allocate):
        buffers = buffers | {stmt.buffer}
    inner = [child for child in stmt.children if isinstance(child, Stmt)]
    own = loads(*(child for child in stmt.children if child not in inner))
    return all(x.buffer in buffers for x in own) and all(in_scope(x, buffers) for x in inner)


def _storage_is_reached(state, args):
    order = list(state.stages)
    for n, stage in enumerate(state.stages.values()):
        if stage.compute_at.op in order[: n + 1]:
            return False
    try:
        program = make_program(state, parameters(state, args), "forced")
    except (KeyError, DefinitionError):  # The site, or a loop that a box needs, does not exist.
        return False
    except RecursionError:  # A size is computed inside a loop whose extent it is.
        return False
    return in_scope(program.body, set(program.buffers))


def was_legal(s, step, error: ScheduleError, args, trace):
    """Whether a refused step would have given the right answer. In doubt, it says yes."""
    name, tensor, take = step
    forced = s.copy()
    stage = s._state.stages[tensor.op]
    named = [x.span.var for x in take.arguments if isinstance(x, Axis)]
    forced._state = with_reduction_loops(s._state, stage, named)
    forced._in_step = True  # Takes the step with no proof.
    try:
        take(forced)
    except RefusalError:
        # Such a step has no meaning, like inlining an output, but for mixing loops of two kinds.
        return "is a loop of the reduction and" in str(error)
    state = forced._state
    if state.groups:
        return False  # Only the answers of those that are taken check steps between stages.
    stage = state.stages[tensor.op]
    if "is computed at" in str(error) or "does not read" in str(error) or name in PLACING:
        return _storage_is_reached(state, args)
    # All iterations of a reduction's loop update one element.
    racing = [x for x in stage.reducing if stage.kind(x) is LoopKind.PARALLEL]
    if any(whole_extents(stage)[loop] not in (ZERO, ONE) for loop in racing):
        return False
    if stage.definition.kind != "compute":
        return keeps_order(stage, trace)
    time = stage.definition.axes[0].var if stage.scan else None
    return stage.kind(time) not in (LoopKind.PARALLEL, LoopKind.VECTOR)
