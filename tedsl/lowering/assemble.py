"""Putting the stages' nests inside one another, as the schedule places them."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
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
    Store,
    Var,
    block,
    loads,
    rewrite,
    rewrite_reads,
    within,
)
from tedsl.ir.traverse import N
from tedsl.lang import Operation
from tedsl.lang.definition import Definition
from tedsl.lowering import storage
from tedsl.lowering.nest import Loop, Nest
from tedsl.lowering.prefetch import prefetch
from tedsl.lowering.regions import Context, Reference, covering, whole
from tedsl.lowering.statements import nest_statement
from tedsl.schedule.dependences import independent_axes
from tedsl.schedule.state import ROOT, Site, Split, StageState, State, producer

Depth = tuple[Operation | None, int]
"""A depth in a stage's nest, or with no stage, the root."""

_TOP: Depth = (None, 0)


def _labelled(stmt: Stmt, label: str) -> Stmt:
    """Mark a stage's stores as its own. Those of the stages inside it are marked already."""

    def rule(node: Node) -> Node | None:
        return node.replace(stage=label) if isinstance(node, Store) and not node.stage else None

    return rewrite(stmt, rule, lambda node: isinstance(node, Stmt))


class Assembly:
    """All nests, made readers first, since a stage's box is what its readers' loops ask for."""

    def __init__(
        self, state: State, definitions: Mapping[Operation, Definition], outputs: Collection[Buffer]
    ) -> None:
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
        stages = [stage for stage in state.stages.values() if not stage.inlined]
        for stage in reversed(stages):
            self._place(stage, definitions[stage.op])
        for stage in stages:
            self._fold_history(stage)
            self._place_prefetches(stage)
        self.scratch = {b: Buffer(b.name, at.shape(), b.dtype) for b, at in self.layouts.items()}
        self._unused = {self.scratch[buffer] for buffer in self.stored[_TOP]}
        self.statements: dict[Operation, Stmt] = {}
        labels = state.labels()
        for op in (stage.op for stage in stages):
            stmt = nest_statement(
                self.nests[op], partial(self._with_attached, op), op in self.box_sized
            )
            self.statements[op] = _labelled(stmt, labels[op])

    def _depth(self, site: Site) -> Depth:
        return (site.op, self.nests[site.op].depths[site.loop]) if site.op and site.loop else _TOP

    def _at(self, depth: Depth) -> Context:
        return self.nests[depth[0]].contexts[depth[1]] if depth[0] else self._root

    def _place(self, stage: StageState, definition: Definition) -> None:
        depth = self._depth(self.state.site(stage))
        context, buffers = self._at(depth), stage.op.buffers
        axes = {axis.var: axis for axis in stage.definition.axes}
        spans, box, conditions = [whole(ZERO, size) for size in buffers[0].shape], {}, list[Expr]()
        references = [reference for buffer in buffers for reference in self.references[buffer]]
        divisible = self._divisible(stage) if depth != _TOP else {}
        if stage.scan and 0 not in divisible:
            self._timeless.add(stage.scan)
        for n, var in divisible.items():
            indices = [(reference.indices[n], reference.facts) for reference in references]
            if stage.scan and n == 0 and stage.scan not in self._timeless:
                # A box may be larger than what is read, but no later step can be computed yet.
                indices = [(self._time_of(stage.scan), context.facts)]
            spans[n] = box[var] = covering(indices, context.facts, axes[var].start, axes[var].stop)
            conditions += [
                within(var, axes[var].start, axes[var].stop),
                Compare("le", var, spans[n].last),
            ]

        if definition.kind == "compute":
            pairs = zip(definition.axes, stage.definition.axes, strict=True)
            conditions += [
                within(a.var, a.start, a.stop) for a, all_of_it in pairs if a != all_of_it
            ]

        store = self._storage_depth(stage, depth)
        layout = storage.Layout(tuple(spans), stage)
        if store != depth:
            layout, fresh = storage.kept_across(stage, spans, self._at(store), context)
            conditions += fresh
        elif depth != _TOP:
            self.box_sized.add(stage.op)

        nest = self.nests[stage.op] = Nest(stage, definition, box, conditions, context)
        self._depth_of_loop.update((x.var, (stage.op, n)) for n, x in enumerate(nest.loops, 1))
        for buffer, reference in nest.references():
            self.references[buffer].append(reference)
        self.computed[depth].insert(0, stage.op)
        for buffer in buffers:
            if buffer not in self.outputs:
                own = tuple(whole(ZERO, size) for size in buffer.shape)
                self.layouts[buffer] = layout if box else storage.Layout(own, stage)
                self.stored[store].append(buffer)

    def _time_of(self, op: Operation) -> Expr:
        """The value of axis 0 of a scan or recurrence, in terms of its loops."""
        return self.nests[op].values[self.state.stages[op].definition.axes[0].var]

    def _divisible(self, stage: StageState) -> dict[int, Var]:
        """The dimensions of which a part can be computed alone, each with its axis."""
        definition, shape = stage.definition, stage.op.buffers[0].shape
        if definition.kind == "compute":
            return dict(enumerate(axis.var for axis in definition.axes))
        steps = [s for s in self.state.stages.values() if s.scan is stage.op and not s.inlined]
        if steps or any(buffer.shape != shape for buffer in stage.op.buffers):
            return {}
        # A scatter's domain, and a scan's time, may cover only some of the tensor.
        index = definition.writes[0].target.indices
        found = {
            n: axis.var
            for n, size in enumerate(shape)
            for axis in definition.axes
            if index[n] is axis.var
            and ((axis.start, axis.stop) == (ZERO, size) or (stage.scan and n == 0))
        }
        free = {var for var in found.values() if index.count(var) == 1}
        # The order was proved for whole axes, and a part of one changes what it is fused with.
        mixed = {x for r in stage.relations if not isinstance(r, Split) for x in (r.outer, r.inner)}
        free = {var for var in free if mixed.isdisjoint(stage.descendants(var))}
        if free and definition.kind != "scatter":
            free &= independent_axes(self.state, stage)
        return {n: var for n, var in found.items() if var in free}

    def _storage_depth(self, stage: StageState, compute: Depth) -> Depth:
        """Where the schedule says, but inside any loop whose iterations would share it at once.

        A step of a scan keeps nothing from one time to the next, as the states have changed.
        """
        if stage.store_at is None or compute == _TOP:
            return compute
        site, each_time = stage.store_at, self.state.site(stage.but(compute_at=ROOT))
        store = self._depth(site if self.state.encloses(each_time, site) else each_time)
        outside = self._at(store).kinds
        for var, kind in self._at(compute).kinds.items():
            if var not in outside and kind in (LoopKind.PARALLEL, LoopKind.VECTOR):
                store = self._depth_of_loop[var]
        return store

    def _fold_history(self, stage: StageState) -> None:
        """Drop old steps, if time is the outermost loop of a scan or recurrence at the root."""
        definition = stage.definition
        if definition.kind not in ("scan", "recurrence") or not definition.axes:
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
            depth, turns = self._busiest_loops(op, own)
            layout = self.layouts.get(buffer)
            order = layout.order if layout else range(len(buffer.shape))
            self.hints[depth].append(prefetch(buffer, order, references, facts, var, ahead, turns))

    def _busiest_loops(self, op: Operation, start: int) -> tuple[Depth, list[Loop]]:
        """The plain loops inside a depth, on into a reduction that is computed in them, if any."""
        own = self.nests[op].plain_loops_from(start)
        for count in range(len(own), -1, -1):
            for attached in self.computed[op, start + count]:
                inner = self.nests[attached].plain_loops_from(0)
                inner = list(takewhile(lambda loop: isinstance(loop.stop, Const), inner))
                if any(loop.reduces for loop in inner):
                    return (attached, len(inner)), [*own[:count], *inner]
        return (op, start + len(own)), own

    def _with_attached(self, op: Operation, depth: int, stmt: Stmt) -> Stmt:
        attached = [self.statements[other] for other in self.computed[op, depth]]
        stmt = block([*self.hints[op, depth], *attached, stmt])
        for buffer in self.stored[op, depth]:
            stmt = Allocate(self.scratch[buffer], self.scratch[buffer].shape, stmt)
        return stmt

    def _is_allocated(self, buffer: Buffer, context: Context) -> bool:
        stage = self.state.stages.get(producer(buffer))
        if stage and stage.inlined:
            return False
        homes = [depth for depth, buffers in self.stored.items() if buffer in buffers]
        return all(set(self._at(home).kinds) <= set(context.kinds) for home in homes)

    def root_statement(self, op: Operation) -> Stmt | None:
        """The statement of a stage, if it is at the root, with all that is placed inside it."""
        if op not in self.nests or self.state.site(self.state.stages[op]) != ROOT:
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
