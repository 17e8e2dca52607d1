"""`tedsl.explain`: what a schedule costs, read from its loops without running them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import schedules
from tedsl import ir
from tedsl.analysis import TYPICAL_SIZE
from tedsl.driver import lower
from tedsl.errors import ArgumentError, DTypeError, TargetError
from tedsl.lang import Operation, Tensor
from tedsl.runtime import get_num_threads
from tedsl.schedule import Schedule
from tedsl.schedule.binding import is_for_gpu
from tedsl.target import Target, parse_target
from tedsl.target.cuda import Gpu
from tedsl.tools.findings import Finding, findings
from tedsl.tools.formulas import bytes_of, flops_of
from tedsl.tools.options import whole
from tedsl.tools.reports import Report, Table, amount, counted, quantity
from tedsl.tools.stages import LoweredSchedule, level_of
from tedsl.tracing.jit import Jit
from tedsl.tracing.signatures import arrays_among, as_array

if TYPE_CHECKING:
    import sympy


@dataclass(frozen=True)
class Placement:
    """Where a stage runs, how often each element is computed, and the scratch that holds them."""

    name: str
    place: str
    recomputed: float | None
    scratch_bytes: float
    fits: str
    share: float = 0
    """Of the estimated time."""


@dataclass(frozen=True, repr=False)
class Explanation(Report):
    """A line for each of the `stages`, and `findings`, those that touch most time first.

    `flops` are those of the formulas and `bytes` those of the arguments, as sympy expressions.
    """

    stages: Sequence[Placement]
    findings: Sequence[Finding]
    conditions: str
    flops: "sympy.Expr"
    bytes: "sympy.Expr"

    def table(self) -> Table:
        rows = [
            [
                stage.name,
                stage.place,
                "" if stage.recomputed is None else f"{stage.recomputed:,.2f}x",
                amount(stage.scratch_bytes) if stage.scratch_bytes else "",
                stage.fits,
                f"{stage.share:.0%}" if stage.share else "",
            ]
            for stage in self.stages
        ]
        flops = quantity(int(self.flops)) if self.flops.is_Integer else self.flops
        size = amount(int(self.bytes)) if self.bytes.is_Integer else f"{self.bytes} bytes"
        notes = [f"{flops} FLOPs, on arguments of {size}", self.conditions, ""]
        for n, finding in enumerate(self.findings, 1):
            notes += [f"{n}. {finding.stage}: {finding.cost}", f"   try: {finding.suggestion}"]
        headers = ["stage", "computed", "work", "scratch", "fits in", "time"]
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
    call's. `sizes` gives symbolic sizes their values, by variable or by name; the default is 256.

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
    is_bound = isinstance(s, Schedule) and is_for_gpu(s._state)
    if is_bound or isinstance(cpu := parse_target(target), Gpu):
        raise TargetError(
            "explain knows only CPUs; for a GPU, see tedsl.lower and the kernel's PTX"
        )
    if isinstance(s, Jit):
        traced = s.trace(*args)
        views = [view for view in map(as_array, arrays_among(args)) if view is not None]
        pairs = zip(traced.inputs, views, strict=True)
        shapes = [zip(tensor.shape, view.shape, strict=True) for tensor, view in pairs]
        sizes = {**dict(chain(*shapes) if s.dynamic else ()), **(sizes or {})}
        s, args = s.schedule_for(traced, cpu), traced.arguments
    program = lower(s, args)
    threads = get_num_threads() if threads is None else whole(threads, "threads", 1)
    values = _sizes(program, sizes or {})
    lowered = LoweredSchedule(s, program, values, cpu, threads)

    def default() -> LoweredSchedule:
        best = schedules.auto(s.outputs, cpu)
        stored = {
            op for op, x in best._state.stages.items() if not x.inlined and not x.compute_at.op
        }
        kept = [
            x for x in args if not isinstance(x, Tensor) or not x.op.definition or x.op in stored
        ]
        return LoweredSchedule(best, lower(best, kept), values, cpu, threads)

    stages = [
        Placement(
            lowered.names[op],
            _place(lowered, op),
            lowered.recomputed.get(op),
            scratch := lowered.scratch.get(op, 0),
            level_of(scratch, cpu) if scratch else "",
            lowered.stage_cycles.get(op, 0) / lowered.cycles,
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
    totals = flops_of(s._originals), bytes_of(program.buffers)
    return Explanation(
        stages, findings(lowered, default), "; ".join(filter(None, conditions)), *totals
    )


def _sizes(program: ir.Program, given: Mapping[Any, int]) -> dict[ir.Var, int]:
    known = [var for var in program.scalars if var.kind == "size"]
    values = dict.fromkeys(known, TYPICAL_SIZE)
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
    return (
        f"in {lowered.names[site.op]}'s loop {site.loop.name}"
        if site.op and site.loop
        else "at the root"
    )
