"""A computation as the default schedules see it: the stages that stay, and what each one reads."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable
from functools import cached_property

from tedsl import te
from tedsl.analysis import Box, Formula, Interval, footprint, typical_length
from tedsl.arith import Facts, as_extremes, simplify
from tedsl.ir import (
    ZERO,
    Binary,
    Buffer,
    Compare,
    Const,
    DataSize,
    Expr,
    Load,
    Node,
    Range,
    Var,
    find,
    loads,
    substitute,
)
from tedsl.lang import Operation
from tedsl.lang.definition import buffers_read
from tedsl.schedule.extraction import is_size
from tedsl.target import Target

SHORT_AXIS = 4
"""An axis no longer than this, such as that of xyz or RGBA, may be unrolled whole."""
_MOST_CASES = 16
_MOST_UPSTREAM = 32
_SHORT_SUM = 9  # Terms. Lowering writes such a reduction out wherever it stands.
_MOST_COPIES = 32  # Of the loads of an inlined formula, which bounds the size of the code.
_MOST_DIVISIONS = 16
_INDEX_STEP = 0.25  # Cycles for a clamp or a division of an index, which mostly leaves the loop.
_RIMS = 400  # Over the length of a row: what the masked loads at its ends add to each vector.
_HANDOVER = 2.5  # Cycles to store a vector, and to bring it back from a cache.


class StageInfo:
    """One stage. Unless it is inlined, `formula` and `loads` have all that is inlined into it."""

    def __init__(self, op: Operation, is_output: bool, in_scan: bool) -> None:
        assert op.definition
        self.op, self.definition, self.buffers = op, op.definition, op.buffers
        self.tensor = op.output(0)
        self.is_output = is_output
        """Whether all of it must be stored: for the caller, or for a size."""
        self.in_scan = in_scan
        self.rounds = 1
        """How often all of it is computed: a step of a scan counts as one time of it."""
        self.inlined = False
        self.times_read = 0
        """How many different loads of it there are."""
        self.axes, self.reduce = list(op.axis), list(op.reduce_axis)
        self.spans = {axis.span.var: axis.span for axis in (*self.axes, *self.reduce)}
        self.box: dict[Var, Interval] = {}
        self._static = {self.axes[0].span.var} if in_scan else set()
        for var, span in self.spans.items():
            length = span.stop if span.start is ZERO else simplify(span.stop - span.start)
            self._static.update([var] if isinstance(length, Const) else [])
            self.box[var] = 0, (self._ragged_length(span) or typical_length(span, self.box)) - 1
        if in_scan:
            time = self.axes[0].span.var
            self.rounds, self.box[time] = self.box[time][1] + 1, (0, 0)
        self.extents = {var: high + 1 for var, (_, high) in self.box.items()}
        self.formula = Formula(dict(self.box))
        self.expressions: list[Node] = []
        """What `formula` was made of: its own definition, and a copy of each inlined one."""
        self.loads: list[Load] = []
        self.readers: list[StageInfo] = []
        self.producers: list[StageInfo] = []
        self.sources: dict[Buffer, StageInfo] = {}
        """The inlined stages that it reads."""
        self.initial: set[Load] = set()
        """Those of `loads` that only give it its initial contents."""
        self._bounded: dict[Load, Load] = {}

    @property
    def is_compute(self) -> bool:
        return self.definition.kind == "compute"

    @property
    def is_movable(self) -> bool:
        """Whether it may be computed inside a loop of its readers."""
        return self.is_compute and not self.is_output

    @property
    def has_producers(self) -> bool:
        """Whether other stages may come to be computed in its loops."""
        return any(producer.is_movable for producer in self.producers)

    @cached_property
    def upstream(self) -> list[StageInfo]:
        """The stage, and the nearest of those that may be computed inside it."""
        found = [self]
        for each in found:
            if len(found) < _MOST_UPSTREAM:
                found += [x for x in each.producers if x.is_movable and x not in found]
        return found

    @property
    def elements(self) -> int:
        return math.prod(self.extents[axis.span.var] for axis in self.axes)

    def is_static(self, var: Var) -> bool:
        return var in self._static

    def is_short(self, var: Var) -> bool:
        return self.extents[var] <= SHORT_AXIS and self.is_static(var)

    def value_of(self, load: Load) -> Expr:
        """Its formula, for the element that a reader loads."""
        value = self.definition.values[self.buffers.index(load.buffer)]
        axes = (axis.span.var for axis in self.axes)
        return substitute(value, dict(zip(axes, load.indices, strict=True)))

    @cached_property
    def facts(self) -> Facts:
        return Facts.of(self.spans.values())

    def footprint(self, load: Load, box: Box) -> list[Interval]:
        """The part of a tensor that one of its loads reads, over a box of its loops."""
        if load not in self._bounded:
            self._bounded[load] = load.map_children(lambda index: as_extremes(index, self.facts))
        return footprint(self._bounded[load], {**self.formula.box, **box})

    def _ragged_length(self, span: Range) -> int | None:
        """If rows whose ends are data divide a static tensor among them, their mean length."""
        reads = loads(*self.definition.values) if span.reads else []
        pairs = (x for load in reads for x in zip(load.indices, load.buffer.shape, strict=True))
        sizes = [size.value for i, size in pairs if i is span.var and isinstance(size, Const)]
        rows = [var for var in span.variables if var in self.box and self.is_static(var)]
        if not (sizes and rows and span.start.reads):
            return None
        return max(1, min(sizes) // math.prod(self.box[var][1] + 1 for var in rows))

    def repeats(self, loops: Iterable[Var]) -> int:
        return math.prod(self.formula.box[var][1] + 1 for var in loops)


def case_axes(tests: Iterable[Expr], extents: dict[Var, int]) -> set[Var]:
    """The short axes whose value picks a formula, which only unrolling makes cheap."""
    equal = (test for test in tests if isinstance(test, Compare) and test.op == "eq")
    chosen = {test.a for test in equal if isinstance(test.b, Const)}
    return {var for var, extent in extents.items() if var in chosen and 1 < extent <= _MOST_CASES}


def analyze(s: te.Schedule, target: Target, kept: Container[te.Tensor] = ()) -> list[StageInfo]:
    """Every stage, readers first, with the choice of what to inline made but not yet applied.

    The `kept` tensors are never inlined.
    """
    ops = [stage.op for stage in s.stages]
    roots = [part for op in ops for part in (op.definition, *op.buffers[0].shape, *op.requirements)]
    whole = set(buffers_read(*find(DataSize, *filter(None, roots))))
    whole.update(buffer for op in s.outputs for buffer in op.buffers)
    pending: dict[Buffer, dict[tuple[StageInfo, Load], None]] = defaultdict(dict)

    def note(reader: StageInfo, *values: Node) -> None:
        reader.expressions += values
        for load in reader.formula.add(*values):
            pending[load.buffer][reader, load.map_children(simplify)] = None

    def note_initial(reader: StageInfo, *values: Expr) -> None:
        for load in loads(*values):
            if (reader, load) not in pending[load.buffer]:
                pending[load.buffer][reader, load] = None
                reader.initial.add(load)

    stages = []
    for op in reversed(ops):
        in_scan = s[op]._stage.scan is not None
        stages.append(stage := StageInfo(op, not whole.isdisjoint(op.buffers), in_scan))
        reads = [read for buffer in stage.buffers for read in pending[buffer]]
        stage.times_read = len(reads)
        stage.readers = list(dict.fromkeys(reader for reader, _ in reads))
        stage.inlined = stage.tensor not in kept and _pays_to_inline(stage, reads, target)
        if stage.inlined:
            for reader, load in reads:
                del pending[load.buffer][reader, load]
                reader.sources[load.buffer] = stage
                if load in reader.initial:
                    note_initial(reader, stage.value_of(load))
                else:
                    note(reader, stage.value_of(load))
            continue
        for reader in stage.readers:
            reader.producers.append(stage)
        for write in stage.definition.writes:
            note(stage, write.value, write.when, *write.target.indices)
        note_initial(stage, *(fill.value for fill in stage.definition.fills))
    for remaining in pending.values():
        for reader, load in remaining:
            reader.loads.append(load)
    return stages


def _pays_to_inline(stage: StageInfo, reads: list[tuple[StageInfo, Load]], target: Target) -> bool:
    """Whether computing it at each read takes fewer cycles than storing it once."""
    if stage.is_output or not stage.is_compute:
        return False
    # Simplifying an index takes longer with each division that inlining nests in it.
    divisions = (sum(map(_is_not_linear, find(Binary, *load.indices))) for _, load in reads)
    if max(divisions, default=0) > _MOST_DIVISIONS:
        return False
    own = Formula(dict(stage.box))
    own.add(*stage.definition.values)
    ranges = [span for reduction in own.reductions for span in reduction.ranges]
    inner = {span.var for span in ranges}
    terms = math.prod(own.box[var][1] + 1 for var in inner)
    is_written_out = all(isinstance(end, Const) for span in ranges for end in span.children[1:])
    if terms > _SHORT_SUM or not is_written_out or case_axes(own.tests, stage.extents):
        return False

    def times(loops: frozenset[Var]) -> int:
        return math.prod(own.box[var][1] + 1 for var in loops & inner)

    costs, reads_each = target.costs, sum(times(own.loops_of(load)) for load in own.loads)
    cycles = sum(costs.throughput(x.name, x.dtype) * times(x.variables) for x in own.operations)
    if reads_each > SHORT_AXIS and not all(_keeps_rows(stage, *read) for read in reads):
        return False
    indices = [index for load in own.loads for index in load.indices]
    cycles += reads_each * costs.load + _INDEX_STEP * sum(
        map(_is_not_linear, find(Binary, *indices))
    )
    cycles += sum(index.reads for index in indices) * costs.gathered_lane * target.lanes("float32")
    if len(reads) > 2 or any(is_window(reader, load) for reader, load in reads):
        cycles += sum(tap_cycles(stage, load, target) for load in own.loads)
    # A scatter goes an element at a time, where a stage of its own would take a vector.
    lanes = {"scatter": target.lanes(stage.tensor.dtype)}
    evaluations = sum(
        _evaluations(stage, x, load) * lanes.get(x.definition.kind, 1) for x, load in reads
    )
    evaluations /= stage.elements * stage.rounds
    if reads_each * len(reads) > _MOST_COPIES and len(reads) > 1 and cycles > costs.load:
        return False
    return (evaluations - 1) * cycles <= _HANDOVER + evaluations * costs.load


def is_window(reader: StageInfo, load: Load) -> bool:
    """Whether neighbouring elements of a reader take overlapping runs, as with `x[i + k]`."""
    axes = {axis.span.var for axis in reader.axes}
    steps = {axis.span.var for axis in reader.reduce if reader.extents[axis.span.var] > 1}
    return any(index.variables & axes and index.variables & steps for index in load.indices)


def tap_cycles(stage: StageInfo, load: Load, target: Target) -> float:
    """What a vector of a read costs beyond a plain load, for lanes along a stage's rows."""
    axes = [x.span.var for x in stage.axes if stage.extents[x.span.var] > 1]
    row = next((var for var in reversed(axes) if not stage.is_short(var)), None)
    moving = [x for x in load.indices if any(not stage.is_short(v) for v in x.variables & {*axes})]
    if row not in load.variables or any(index.reads for index in load.indices):
        return 0
    if row not in moving[-1].variables:
        return target.lanes(load.dtype) * target.costs.gathered_lane
    # Where a row is static and its lanes are plain, those of its rims are constant shuffles.
    is_plain = stage.is_static(row) and row is axes[-1]
    limits = (x for x in find(Binary, moving[-1]) if x.op in ("min", "max", "mod"))
    has_rims = not is_plain and any(row in x.variables for x in limits)
    return has_rims * _RIMS / stage.extents[row]


def _keeps_rows(stage: StageInfo, reader: StageInfo, load: Load) -> bool:
    """Whether a reader goes along the stage's last axis. If not, each of its loads would jump."""
    pairs = zip(stage.axes, load.indices, strict=True)
    last = [index for axis, index in pairs if stage.extents[axis.span.var] > 1][-1:]
    own = [var for var in reader.spans if reader.extents[var] > 1 and not reader.is_short(var)]
    axes = [x.span.var for x in reader.axes if reader.extents[x.span.var] > 1]
    return all(not x.variables.isdisjoint([*axes[-1:], *own[-1:]]) for x in last)


def _is_not_linear(node: Binary) -> bool:
    return node.op not in ("add", "sub", "mul") and not is_size(node)


def _evaluations(stage: StageInfo, reader: StageInfo, load: Load) -> float:
    """How often a reader would evaluate the formula that one of its loads stands for."""
    if load in reader.initial:
        return 0
    used = reader.formula.loops_of(load)
    reduce = {axis.span.var for axis in reader.reduce}
    around = used.union(var for var in reader.spans if var not in reduce or used & reduce)
    # Along a short axis that it does not use, the unrolled copies share it.
    loops = [var for var in around if var in used or not reader.is_short(var)]
    count = reader.repeats(loops) * reader.rounds
    # A piece of a join is read under a condition, and each of its elements only once.
    moving = [index.variables & used for index in load.indices]
    is_piece = all(len(each) <= 1 for each in moving) and not any(x.reads for x in load.indices)
    if is_piece and reader.formula.tests and reader.repeats(used) * reader.rounds == count:
        if not any(map(_is_not_linear, find(Binary, *load.indices))):
            return min(count, stage.elements * stage.rounds)
    return count
