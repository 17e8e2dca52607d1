"""`tedsl.explain`: what a schedule costs, read from its loops without running them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from tedsl import ir
from tedsl.driver import lower
from tedsl.errors import ArgumentError, DTypeError
from tedsl.lang import Operation
from tedsl.runtime import get_num_threads
from tedsl.target import Target, parse_target
from tedsl.tools.counts import elements, execution_counts, loops_over, stores, updates_itself
from tedsl.tools.findings import Finding, findings, level_of
from tedsl.tools.options import whole
from tedsl.tools.reports import Report, Table, amount, counted
from tedsl.tools.stages import LoweredSchedule
from tedsl.tracing.jit import Jit
from tedsl.tracing.signatures import arrays_among

_ASSUMED_SIZE = 1024


@dataclass(frozen=True)
class Placement:
    """Where a stage runs, how often each element is computed, and the scratch that holds them."""

    name: str
    place: str
    recomputed: float | None
    scratch_bytes: float
    fits: str


@dataclass(frozen=True, repr=False)
class Explanation(Report):
    """A line for each of the `stages`, and `findings`, those that touch most work first."""

    stages: Sequence[Placement]
    findings: Sequence[Finding]
    conditions: str

    def table(self) -> Table:
        rows = [
            [
                stage.name,
                stage.place,
                "" if stage.recomputed is None else f"{stage.recomputed:,.2f}x",
                amount(stage.scratch_bytes) if stage.scratch_bytes else "",
                stage.fits,
            ]
            for stage in self.stages
        ]
        notes = [self.conditions, ""]
        for n, finding in enumerate(self.findings, 1):
            notes += [f"{n}. {finding.stage}: {finding.cost}", f"   try: {finding.suggestion}"]
        headers = ["stage", "computed", "work", "scratch", "fits in"]
        return Table(headers, rows, notes if self.findings else [*notes, "No findings."], 2)


def explain(
    s: Any,
    args: Sequence[Any],
    target: str | Target = "llvm",
    sizes: Mapping[Any, int] | None = None,
    threads: int | None = None,
) -> Explanation:
    """What a schedule costs, and for each finding a step to try. Nothing is compiled or run.

    `s` and `args` are a schedule and its kernel's arguments, or a jit function and the list of a
    call's. `sizes` gives symbolic sizes their values, by variable or by name; the default is 1024.

    >>> import tedsl
    >>> from tedsl import te
    >>> x = te.placeholder((100_000,), name="x")
    >>> y = te.compute(x.shape, lambda i: 2 * x[i], name="y")
    >>> [each.kind for each in tedsl.explain(te.create_schedule(y), [x, y], threads=1).findings]
    ['scalar']
    """
    if not isinstance(args, list | tuple) or not isinstance(sizes, Mapping | None):
        raise DTypeError(
            'explain takes lists and dicts, as in explain(s, [A, B], sizes={"n": 50}) or '
            "explain(jit_function, [a, b])"
        )
    cpu = parse_target(target)
    if isinstance(s, Jit):
        traced = s.trace(*args)
        pairs = zip(traced.inputs, arrays_among(args), strict=True)
        shapes = [zip(tensor.shape, array.shape, strict=True) for tensor, array in pairs]
        sizes = {**dict(chain(*shapes) if s.dynamic else ()), **(sizes or {})}
        s, args = s.schedule_for(traced, cpu), traced.arguments
    program = lower(s, args)
    threads = get_num_threads() if threads is None else whole(threads, "threads", 1)
    values = _sizes(program, sizes or {})
    lowered = LoweredSchedule(s, execution_counts(program.body, values), values, cpu, threads)
    lowered.recomputed = _recomputation(lowered)
    stages = [
        Placement(
            lowered.names[op],
            _place(lowered, op),
            lowered.recomputed.get(op),
            scratch := lowered.scratch.get(op, 0),
            level_of(scratch, cpu) if scratch else "",
        )
        for op in s._state.stages
    ]
    caches = f"L1 {amount(cpu.l1_bytes)}, L2 {amount(cpu.l2_bytes)}, L3 {amount(cpu.l3_bytes)}"
    conditions = [
        f"{cpu.name}, {counted(threads, 'thread')}",
        f"{cpu.vector_registers} registers of {cpu.vector_bytes} bytes",
        caches,
        ", ".join(f"{var.name} = {value}" for var, value in values.items()),
    ]
    return Explanation(stages, findings(lowered), "; ".join(filter(None, conditions)))


def _sizes(program: ir.Program, given: Mapping[Any, int]) -> dict[ir.Var, int]:
    known = [var for var in program.scalars if var.kind == "size"]
    values = dict.fromkeys(known, _ASSUMED_SIZE)
    for key, value in given.items():
        found = [var for var in known if var is getattr(key, "raw", None) or var.name == str(key)]
        if not found:
            names = ", ".join(var.name for var in known) or "none"
            raise ArgumentError(f"sizes has {key!r}, but the symbolic sizes are: {names}")
        values.update(dict.fromkeys(found, whole(value, f"the size {key}")))
    return values


def _place(lowered: LoweredSchedule, op: Operation) -> str:
    state = lowered.schedule._state
    site = state.site(state.stages[op])
    if state.stages[op].inlined:
        return "inline"
    return f"in {lowered.names[site.op]}'s loop {site.loop.name}" if site.op else "at the root"


def _recomputation(lowered: LoweredSchedule) -> dict[Operation, float]:
    """How many elements of each stage are computed, over how many it has.

    A stored one's are counted in the loops. An inlined one's are its readers' reads of it.
    """
    computed: dict[Operation, float] = defaultdict(float)
    for visit, _ in stores(lowered.visits):
        store: Any = visit.stmt
        if store.targets and not updates_itself(store):
            op = lowered.stage_of(visit)
            if store.targets[0].buffer.name == op.buffers[0].name:
                computed[op] += visit.runs
    factors, reads = {}, defaultdict[ir.Buffer, float](float)
    for op, stage in reversed(lowered.schedule._state.stages.items()):
        definition, factor = stage.definition, 1.0
        nests = [
            (definition.axes, definition.values),
            *((f.axes, (f.value,)) for f in definition.fills),
        ]
        once = ir.block(loops_over(axes, ir.Store((), values)) for axes, values in nests)
        size = elements(op.buffers[0].shape, lowered.sizes)
        if definition.kind != "scatter" and not stage.scan and 0 < size < float("inf"):
            count = max(reads[b] for b in op.buffers) if stage.inlined else computed[op]
            factor = factors[op] = count / size
        for visit, contents in stores(execution_counts(once, lowered.sizes)):
            lowered.plain_work[op] += visit.runs * contents.operations
            lowered.plain_flops[op] += visit.runs * contents.flops.total()
            for load in contents.accesses:
                reads[load.buffer] += factor * visit.runs
    return factors
