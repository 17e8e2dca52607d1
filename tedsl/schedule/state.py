"""What a schedule says about each stage. The state is immutable: a step makes a new one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tedsl.errors import ScheduleError
from tedsl.ir import (
    Buffer,
    Expr,
    Intrinsic,
    Load,
    LoopKind,
    Node,
    Range,
    Recursive,
    Reduction,
    Var,
    rewrite_reads,
    unwind,
)
from tedsl.ir.traverse import N
from tedsl.lang import Operation, Output
from tedsl.lang.definition import Definition, buffers_read, main_reduction, outer_reductions


@dataclass(frozen=True)
class Split:
    """`parent = outer * (inner's extent) + inner`; `count` is the extent of one of the two."""

    parent: Var
    outer: Var
    inner: Var
    count: int | Expr
    counts_inner: bool


@dataclass(frozen=True)
class Fuse:
    """`fused = outer * (inner's extent) + inner`."""

    outer: Var
    inner: Var
    fused: Var


@dataclass(frozen=True)
class Skew:
    """`skewed = inner + factor * outer`, shifted to start at 0."""

    outer: Var
    inner: Var
    skewed: Var
    factor: int


Relation = Split | Fuse | Skew


@dataclass(frozen=True)
class Site:
    """The start of the body of one of a stage's loops, or with no stage, outside all loops."""

    op: Operation | None = None
    loop: Var | None = None


ROOT = Site()


@dataclass(frozen=True, eq=False)
class StageState:
    """One operation's loops, and where it is computed and stored."""

    op: Operation
    definition: Definition
    reduce: tuple[Range, ...]
    loops: tuple[Var, ...]
    scan: Operation | None = None
    """The scan of which this is a step."""
    relations: tuple[Relation, ...] = ()
    units: tuple[Var, ...] = ()
    """Loops of one iteration that stand for no axis."""
    kinds: Mapping[Var, LoopKind] = field(default_factory=dict)
    inlined: bool = False
    scope: str = ""
    """Inside a GPU's launch: "shared" by the threads of a block, "local" to each, or as needed."""
    compute_at: Site = ROOT
    compute_with: Site | None = None
    """The last loop that it shares with another stage, which leads their group."""
    follows: Mapping[Var, Var] | None = None
    """If its loops are kept like those of that leader, its axis for each of the leader's."""
    store_at: Site | None = None
    storage_order: tuple[int, ...] | None = None
    storage_blocks: Mapping[int, int] = field(default_factory=dict)
    """The dimensions that are stored in blocks, each with their length."""
    alignments: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    prefetches: tuple[tuple[Buffer, Var, int], ...] = ()
    tensorized: tuple[Var, Intrinsic] | None = None
    """The outermost of the loops that an intrinsic stands for."""
    block_terms: int | None = None
    """The most terms that a float reduction may add in a row."""
    replaces: Operation | None = None
    """The operation whose work this has taken over, and by which it can be looked up."""

    @staticmethod
    def of(op: Operation, definition: Definition, scan: Operation | None = None) -> StageState:
        """The stage with its loops as they are written."""
        reduction = main_reduction(definition)
        reduce = reduction.ranges if reduction else ()
        loops = tuple(span.var for span in (*definition.axes, *reduce))
        return StageState(op, definition, reduce, loops, scan)

    def but(self, **changes: Any) -> StageState:
        return replace(self, **changes)

    @property
    def name(self) -> str:
        return self.op.name

    def kind(self, loop: Var) -> LoopKind:
        return self.kinds.get(loop, LoopKind.SERIAL)

    @property
    def spans(self) -> tuple[Range, ...]:
        """The axes, then those of the reduction."""
        return (*self.definition.axes, *self.reduce)

    def family(self, *axes: Var) -> list[Var]:
        """The loops that were made from these axes, outermost first."""
        found = self.descendants(*axes)
        return [loop for loop in self.loops if loop in found]

    def descendants(self, *axes: Var) -> set[Var]:
        """The axes and everything made from them, be it a loop still or not."""
        found = set(axes)
        for relation in self.relations:
            match relation:
                case Split(parent, outer, inner) if parent in found:
                    found |= {outer, inner}
                case Fuse(outer, inner, fused) if found & {outer, inner}:
                    found.add(fused)
                case Skew(outer, inner, skewed) if found & {outer, inner}:
                    found |= {outer, skewed}
        return found

    @property
    def reducing(self) -> list[Var]:
        """The loops of the reduction."""
        return self.family(*(span.var for span in self.reduce)) if self.reduce else []

    @property
    def reduce_depth(self) -> int:
        """How many loops lie outside the reduction."""
        if not self.reduce:
            return len(self.loops)
        # An intrinsic adds to sums that have all been started.
        firsts = (self.reducing[0], self.tensorized and self.tensorized[0])
        return next(n for n, loop in enumerate(self.loops) if loop in firsts)


@dataclass(frozen=True)
class State:
    """All stages, producers first."""

    outputs: tuple[Operation, ...]
    stages: Mapping[Operation, StageState]
    readers: Mapping[Buffer, tuple[Operation, ...]]

    @staticmethod
    def of(outputs: tuple[Operation, ...], stages: list[StageState]) -> State:
        readers: dict[Buffer, tuple[Operation, ...]] = {}
        for stage in stages:
            for buffer in _reads(stage):
                readers[buffer] = (*readers.get(buffer, ()), stage.op)
        return State(outputs, {stage.op: stage for stage in stages}, readers)

    def with_stage(self, stage: StageState) -> State:
        """This state with other loops or sites for one stage, whose definition is the same."""
        return State(self.outputs, {**self.stages, stage.op: stage}, self.readers)

    def needed(self) -> list[StageState]:
        """The stages that the outputs need, each moved before its readers if need be."""
        found, stages = dict[Operation, None](), self.stages

        def visit(op: Operation) -> Recursive[None]:
            sources = {producer(buffer) for buffer in _reads(stages[op])} & stages.keys()
            for source in sorted(sources - {stages[op].scan}, key=position.__getitem__):
                if source not in found:
                    yield visit(source)
            found[op] = None

        live, pending = set(self.outputs), list(self.outputs)
        while pending:
            sources = {producer(buffer) for buffer in _reads(stages[pending.pop()])}
            pending += (sources & stages.keys()) - live
            live.update(pending)
        position = {op: n for n, op in enumerate(stages)}
        for op in (op for op in stages if op in live and op not in found):
            unwind(visit(op))
        return [stages[op] for op in found]

    def labels(self) -> dict[Operation, str]:
        """Each stage's name, with a number if an earlier stage has it too."""
        labelled: dict[str, Operation] = {}
        uses = Counter[str]()
        for op in self.stages:
            label = op.name
            while label in labelled:
                uses[op.name] += 1
                label = f"{op.name} #{uses[op.name] + 1}"
            labelled[label] = op
        return {op: label for label, op in labelled.items()}

    @cached_property
    def groups(self) -> dict[Operation, list[Operation]]:
        """The stages that share loops, producers first, under their leader."""
        leaders = {s.op: s.compute_with.op for s in self.stages.values() if s.compute_with}
        groups: dict[Operation, list[Operation]] = {op: [] for op in leaders.values() if op}
        for op in self.stages if groups else ():
            if (leader := leaders.get(op) or op) in groups:
                groups[leader].append(op)
        return groups

    def group_leader(self, stage: StageState) -> StageState:
        site = stage.compute_with
        return self.stages[site.op] if site and site.op else stage

    def group(self, stage: StageState) -> list[StageState]:
        """A stage and those that share loops with it."""
        ops = self.groups.get(self.group_leader(stage).op)
        return [self.stages[op] for op in ops] if ops else [stage]

    def shared_depth(self, stage: StageState) -> int:
        """How many loops a stage shares with others."""
        sites = (each.compute_with for each in self.group(stage))
        return next((self.depth(site) for site in sites if site), 0)

    def depth(self, site: Site) -> int:
        """How many loops of its own stage lie around a site."""
        return self.stages[site.op].loops.index(site.loop) + 1 if site.op else 0

    def site(self, stage: StageState) -> Site:
        """Where a stage is computed."""
        site = self.group_leader(stage).compute_at
        return self.outermost_site(stage) if site.op is None else site

    def outermost_site(self, stage: StageState) -> Site:
        """The root, or for a step of a scan, the loop over time."""
        if stage.scan is None:
            return ROOT
        scan = self.stages[stage.scan]
        return Site(scan.op, scan.family(scan.definition.axes[0].var)[-1])

    def path(self, site: Site) -> Iterator[Site]:
        """The site, the site of the stage that holds it, and so on, up to the root."""
        while site.op is not None:
            yield site
            site = self.site(self.stages[site.op])

    def encloses(self, outer: Site, inner: Site) -> bool:
        """Whether `inner` is `outer`, or lies inside it."""
        if outer.op is None:
            return True
        stage, depth = self.stages[outer.op], self.depth(outer)
        sharing = self.group(stage) if depth <= self.shared_depth(stage) else [stage]
        ops = [each.op for each in sharing]
        return any(step.op in ops and self.depth(step) >= depth for step in self.path(inner))


def own_reduction(stage: StageState, definition: Definition) -> Reduction | None:
    """The reduction that the stage's loops carry out, among any that inlining brought in."""
    axes = [span.var for span in stage.reduce]
    found = outer_reductions(*definition.values) if axes else []
    return next((r for r in found if [span.var for span in r.ranges] == axes), None)


def _reads(stage: StageState) -> list[Buffer]:
    sizes = [size for buffer in stage.op.buffers for size in buffer.shape]
    read = buffers_read(stage.definition, *sizes, *stage.op.requirements)
    return [buffer for buffer in read if buffer not in stage.op.buffers]


def redirect(root: N, buffers: Mapping[Buffer, Buffer]) -> N:
    """The node with some buffers replaced by others."""

    def rule(node: Node) -> Node | None:
        if isinstance(node, Load) and node.buffer in buffers:
            return Load(buffers[node.buffer], node.indices)
        return None

    return rewrite_reads(root, rule)


def producer(buffer: Buffer) -> Operation:
    assert isinstance(buffer, Output)
    return buffer.op


class RefusalError(Exception):
    """Why a state is not allowed. The step that led to it turns this into a `ScheduleError`."""

    def __init__(self, because: str, hint: str = "") -> None:
        self.because, self.hint = because, hint

    def for_step(self, asked: str) -> ScheduleError:
        hint = f"\n  hint: {self.hint}" if self.hint else ""
        return ScheduleError(f"cannot {asked}\n  because: {self.because}{hint}")
