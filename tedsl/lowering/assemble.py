"""Putting the stages' nests inside one another, as the schedule places them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from tedsl.arith import Facts
from tedsl.ir import (
    ZERO,
    Allocate,
    Buffer,
    Compare,
    Const,
    Expr,
    Load,
    LoopKind,
    Node,
    Stmt,
    Var,
    all_of,
    block,
    loads,
    rewrite_reads,
)
from tedsl.ir.traverse import N
from tedsl.lang import Operation
from tedsl.lang.definition import Definition, domain
from tedsl.lowering import storage
from tedsl.lowering.boxes import along, divisible_axes, resumable_axes
from tedsl.lowering.long_sums import block_inner_sums, split_long_sums
from tedsl.lowering.loops import Loop, SharedLoops
from tedsl.lowering.nest import Nest
from tedsl.lowering.prefetch import prefetch
from tedsl.lowering.reductions import Accumulator
from tedsl.lowering.regions import Context, Reference, Span, covering, whole
from tedsl.lowering.statements import Body, common_guards, group_statement, plain_body
from tedsl.schedule.dependences import reach
from tedsl.schedule.state import ROOT, Site, StageState, State, producer

Depth = tuple[Operation | None, int]
"""A depth in a stage's nest, or with no stage, the root."""

_TOP: Depth = (None, 0)


@dataclass
class _Part:
    """What one stage computes at its site."""

    stage: StageState
    box: dict[Var, Span]
    conditions: list[Expr]


class Assembly:
    """All nests, made readers first, since a stage's box is what its readers' loops ask for."""

    def __init__(
        self, state: State, definitions: Mapping[Operation, Definition], outputs: Collection[Buffer]
    ) -> None:
        state, self._block_loops = split_long_sums(state)
        self.state = state
        self.nests: dict[Operation, Nest] = {}
        self.references: dict[Buffer, list[Reference]] = defaultdict(list)
        self.layouts: dict[Buffer, storage.Layout] = {}
        self.computed: dict[Depth, list[Operation]] = defaultdict(list)
        self.stored: dict[Depth, list[Buffer]] = defaultdict(list)
        self.hints: dict[Depth, list[Stmt]] = defaultdict(list)
        self.box_sized: set[Operation] = set()
        self.outputs = outputs
        self._root = Context(Facts(), {})
        self._timeless: set[Operation] = set()
        """The scans with a step that runs over all times, and so reads its producers at each."""
        self._depth_of_loop: dict[Var, Depth] = {}
        self._shared_contexts: dict[Depth, Context] = {}
        self._step_limits: dict[Operation, list[Expr]] = defaultdict(list)
        self._definitions, self._labels = definitions, state.labels()
        stages = [stage for stage in state.stages.values() if not stage.inlined]
        # A group runs in the place of its last stage.
        groups = [group for stage in stages if (group := state.group(stage))[-1] is stage]
        for group in reversed(groups):
            self._place(group)
        for stage in stages:
            self._fold_history(stage)
        self.scratch = {b: Buffer(b.name, at.shape(), b.dtype) for b, at in self.layouts.items()}
        for stage in stages:
            self._place_prefetches(stage)
        self._unused = {self.scratch[buffer] for buffer in self.stored[_TOP]}
        self.statements: dict[Operation, Stmt] = {}
        for group in groups:
            self.statements[group[-1].op] = self._statement(group)

    def _statement(self, group: Sequence[StageState]) -> Stmt:
        bodies = [self._body(self.nests[stage.op]) for stage in group]
        return group_statement(bodies, len(bodies[0].nest.shared), self._with_attached)

    def _context(self, stage: StageState, depth: Depth) -> Context:
        """What stands still, and what is known, while a stage is computed at a depth."""
        return self._at(depth)

    def _depth(self, site: Site) -> Depth:
        if site.op is None or site.loop is None:
            return _TOP
        return self._depth_in(self.nests[site.op], self.nests[site.op].depths[site.loop])

    def _depth_in(self, nest: Nest, depth: int) -> Depth:
        """A shared loop goes by the name of its group's leader."""
        stage = self.state.stages[nest.op]
        return (self.state.group_leader(stage) if nest.is_shared(depth) else stage).op, depth

    def _at(self, depth: Depth) -> Context:
        if depth[0] is None:
            return self._root
        return self._shared_contexts.get(depth) or self.nests[depth[0]].contexts[depth[1]]

    def _place(self, group: Sequence[StageState]) -> None:
        depth = self._depth(self.state.site(group[0]))
        context, parts = self._context(group[0], depth), [self._part(x, depth) for x in group]
        shared, inside = SharedLoops(), context
        if len(group) > 1:
            members = [(part.stage, part.box) for part in parts]
            shared = SharedLoops.of(members, self.state.shared_depth(group[0]), context.facts)
        for part in parts:
            op = part.stage.op
            label, definition = self._labels[op], self._definitions[op]
            nest = Nest(part.stage, label, definition, part.box, part.conditions, context, shared)
            self.nests[op] = nest
            for n, loop in enumerate(nest.loops, 1):
                self._depth_of_loop[loop.var] = self._depth_in(nest, n)
            for buffer, reference in nest.references():
                self.references[buffer].append(reference)
        for n, loop in enumerate(shared.loops, 1):
            inside = inside.inside(loop.var, ZERO, loop.stop, loop.kind)
            inside = inside.given(all_of(*common_guards([self.nests[x.op] for x in group], n)))
            self._shared_contexts[self.state.group_leader(group[0]).op, n] = inside
        self.computed[depth].insert(0, group[-1].op)

    def _part(self, stage: StageState, depth: Depth) -> _Part:
        """Find the box that a stage's readers need at a depth, and give it storage."""
        context, buffers = self._context(stage, depth), stage.op.buffers
        part = _Part(stage, {}, list(self._step_limits[stage.op]))
        if stage.definition.kind == "compute":
            needed = zip(self._definitions[stage.op].axes, stage.definition.axes, strict=True)
            part.conditions += domain(tuple(axis for axis, written in needed if axis != written))
        spans = [whole(ZERO, size) for size in buffers[0].shape]
        divisible = divisible_axes(self.state, stage) if depth != _TOP else {}
        if stage.scan and 0 not in divisible:
            self._timeless.add(stage.scan)
        for n, var in divisible.items():
            spans[n] = part.box[var] = self._span_read(stage, n, var, context)
            self._limit_steps(stage, n, spans[n])

        store = self._storage_depth(stage, depth)
        layout = storage.Layout(tuple(spans), stage)
        if store != depth:
            layout = self._kept_across(part, spans, self._at(store), context)
        elif depth != _TOP:
            self.box_sized.add(stage.op)
        for axis in stage.definition.axes:
            if span := part.box.get(axis.var):
                part.conditions += [*domain((axis,)), Compare("le", axis.var, span.last)]
        for buffer in buffers:
            if buffer not in self.outputs:
                own = tuple(whole(ZERO, size) for size in buffer.shape)
                self.layouts[buffer] = layout if part.box else storage.Layout(own, stage)
                self.stored[store].append(buffer)
        return part

    def _span_read(self, stage: StageState, dimension: int, var: Var, context: Context) -> Span:
        references = [each for buffer in stage.op.buffers for each in self.references[buffer]]
        indices = [(each.indices[dimension], each.facts) for each in references]
        if stage.scan and dimension == 0 and stage.scan not in self._timeless:
            # A box may be larger than what is read, but no later step can be computed yet.
            indices = [(self._time_of(stage.scan), context.facts)]
        axis = next(axis for axis in stage.definition.axes if axis.var is var)
        # The first steps of a scan are not among its iterations.
        start = ZERO if stage.definition.kind == "scan" else axis.start
        return covering(indices, context.facts, start, axis.stop)

    def _limit_steps(self, scan: StageState, dimension: int, span: Span) -> None:
        """Keep a scan's steps, whose boxes may be rounded up, to the part of it that exists."""
        lines = along(self.state, scan, dimension) if scan.definition.kind == "scan" else None
        for op, n in (lines or {}).items():
            var = self.state.stages[op].definition.axes[n].var
            limits = [Compare("le", span.start, var), Compare("le", var, span.last)]
            self._step_limits[op] += limits

    def _kept_across(
        self, part: _Part, spans: list[Span], store: Context, compute: Context
    ) -> storage.Layout:
        """The storage of a stage that outlives an iteration. `part` loses what is there already."""
        stage = part.stage
        for n, var in resumable_axes(self.state, stage).items():
            if var not in part.box:
                box = [*spans[:n], self._span_read(stage, n, var, compute), *spans[n + 1 :]]
                found = storage.resumed(stage, box, n, reach(self.state, stage, n), store, compute)
                if found:
                    layout, part.box[var] = found
                    return layout
        layout, fresh = storage.kept_across(stage, spans, store, compute)
        part.conditions += fresh
        return layout

    def _time_of(self, op: Operation) -> Expr:
        """The value of axis 0 of a scan or recurrence, in terms of its loops."""
        return self.nests[op].values[self.state.stages[op].definition.axes[0].var]

    def _storage_depth(self, stage: StageState, compute: Depth) -> Depth:
        """Where the schedule says, but inside any loop whose iterations would share it at once.

        A step of a scan keeps nothing from one time to the next, as the states have changed.
        """
        if stage.store_at is None or compute == _TOP:
            return compute
        site, each_time = stage.store_at, self.state.outermost_site(stage)
        store = self._depth(site if self.state.encloses(each_time, site) else each_time)
        outside = self._at(store).kinds
        for var, kind in self._at(compute).kinds.items():
            if var not in outside and kind not in (LoopKind.SERIAL, LoopKind.UNROLLED):
                store = self._depth_of_loop[var]
        return store

    def _fold_history(self, stage: StageState) -> None:
        """Drop old steps, if time is the outermost loop of a scan or recurrence at the root."""
        definition = stage.definition
        if definition.kind not in ("scan", "recurrence") or not definition.axes:
            return
        if self.nests[stage.op].shared:
            return
        axis = definition.axes[0].var
        in_order = stage.family(axis) == [axis] == [stage.loops[0]]
        time = self._time_of(stage.op)
        serial = stage.kind(axis) is LoopKind.SERIAL
        if in_order and serial and time.variables and self.state.site(stage) == ROOT:
            for buffer in self.layouts.keys() & stage.op.buffers:
                layout, references = self.layouts[buffer], self.references[buffer]
                self.layouts[buffer] = storage.folded_history(layout, references, time)

    def _place_prefetches(self, stage: StageState) -> None:
        op, nest = stage.op, self.nests[stage.op]
        for buffer, loop, ahead in stage.prefetches:
            own = nest.depths[loop]
            if not self._is_allocated(buffer, nest.contexts[own - 1]):
                continue
            facts, var = nest.contexts[own].facts, nest.loops[own - 1].var
            references, written = self.references[buffer], op.buffers[0]
            if written.shape == buffer.shape and not any(var in x.facts.loops for x in references):
                references = self.references[written]
            where, turns = self._busiest_loops(op, own)
            if layout := self.layouts.get(buffer):
                buffer, references = self.scratch[buffer], list(map(layout.stored, references))
            hint = prefetch(buffer, references, facts, var, ahead, turns)
            self.hints[self._depth_in(*where)].append(hint)

    def _busiest_loops(self, op: Operation, start: int) -> tuple[tuple[Nest, int], list[Loop]]:
        """The plain loops inside a depth, on into a reduction that is computed in them, if any."""
        own = self.nests[op].plain_loops_from(start)
        for count in range(len(own), -1, -1):
            for attached in self.computed[op, start + count]:
                inner = self.nests[attached].plain_loops_from(0)
                inner = list(takewhile(lambda loop: isinstance(loop.stop, Const), inner))
                if any(loop.reduces for loop in inner):
                    return (self.nests[attached], len(inner)), [*own[:count], *inner]
        return (self.nests[op], start + len(own)), own

    def _body(self, nest: Nest) -> Body:
        body = self._reduction_body(nest) if nest.reduction else plain_body(nest)
        if terms := self.state.stages[nest.op].block_terms:
            for level in body.levels:
                level.before = block_inner_sums(level.before, terms, nest.contexts[-1].facts)
                level.after = block_inner_sums(level.after, terms, nest.element_context.facts)
        return body

    def _reduction_body(self, nest: Nest) -> Body:
        depths: dict[Buffer, int] = {
            buffer: n
            for n in range(len(nest.loops) + 1)
            for op in self.computed[nest.op, n]
            for stage in self.state.group(self.state.stages[op])
            for buffer in stage.op.buffers
        }
        accumulator = Accumulator(nest, nest.op in self.box_sized, depths)
        body, terms = accumulator.body(), self.state.stages[nest.op].block_terms
        if terms and (loop := self._block_loops.get(nest.op)):
            accumulator.carry_blocks(body, nest.depths[loop], terms)
        return body

    def _with_attached(self, nest: Nest, number: int, stmt: Stmt) -> Stmt:
        depth = self._depth_in(nest, number)
        attached = [self.statements[op] for op in self.computed[depth]]
        stmt = block([*self.hints[depth], *attached, stmt])
        for buffer in self.stored[depth]:
            stmt = Allocate(self.scratch[buffer], self.scratch[buffer].shape, stmt)
        return stmt

    def _is_allocated(self, buffer: Buffer, context: Context) -> bool:
        stage = self.state.stages.get(producer(buffer))
        if stage and stage.inlined:
            return False
        homes = [depth for depth, buffers in self.stored.items() if buffer in buffers]
        return all(set(self._at(home).kinds) <= set(context.kinds) for home in homes)

    def root_statement(self, op: Operation) -> Stmt | None:
        """The statement of a stage, if it is at the root and the last of its group."""
        if op not in self.statements or self.state.site(self.state.stages[op]) != ROOT:
            return None
        return self.in_storage(self.statements[op])

    def root_scratch(self, stmt: Stmt) -> list[Buffer]:
        """The storage at the root that a statement is the first to use."""
        used = dict.fromkeys(load.buffer for load in loads(stmt) if load.buffer in self._unused)
        self._unused -= set(used)
        return list(used)

    def in_storage(self, root: N) -> N:
        """A node with each index into a tensor made an index into its storage."""

        def rule(node: Node) -> Node | None:
            if isinstance(node, Load) and node.buffer in self.layouts:
                index = self.layouts[node.buffer].index(node.indices)
                return Load(self.scratch[node.buffer], index)
            return None

        return rewrite_reads(root, rule)
