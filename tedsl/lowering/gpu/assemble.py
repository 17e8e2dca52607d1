"""Putting nests together for a GPU: where launches begin, and what the threads of a block share."""

from collections.abc import Collection, Mapping, Sequence

from tedsl.arith import Facts
from tedsl.ir import (
    Atomic,
    Buffer,
    Compare,
    Const,
    Expr,
    If,
    Launch,
    LoopKind,
    Node,
    Stmt,
    Store,
    block,
    new_var,
    rewrite,
    substitute,
)
from tedsl.lang import Operation
from tedsl.lang.definition import Definition, Fill
from tedsl.lowering.assemble import Assembly, Depth
from tedsl.lowering.gpu.launches import as_launch
from tedsl.lowering.gpu.nodes import Cooperative, is_statement
from tedsl.lowering.loops import Loop
from tedsl.lowering.nest import Nest
from tedsl.lowering.regions import Context
from tedsl.lowering.statements import Body
from tedsl.schedule.binding import bound_loops, has_blocks, host_depth, is_in_launch
from tedsl.schedule.legality import free_loops
from tedsl.schedule.loops import count
from tedsl.schedule.placement import describe, readers_of
from tedsl.schedule.state import RefusalError, StageState, State

_FILLING_THREADS = 256


class GpuAssembly(Assembly):
    """A stage inside a launch is either private to each thread, or cooperative.

    A cooperative stage covers what all threads of the block read, and lives in shared memory.
    """

    def __init__(
        self, state: State, definitions: Mapping[Operation, Definition], outputs: Collection[Buffer]
    ) -> None:
        self._cooperative: set[Operation] = set()
        super().__init__(state, definitions, outputs)

    def _place(self, group: Sequence[StageState]) -> None:
        try:
            if any(stage.tensorized for stage in group):
                raise RefusalError("it is tensorized, and intrinsics are for CPUs")
            if is_in_launch(self.state, group[0]):
                reasons = list(filter(None, map(self._why_cooperative, group)))
                for stage in group:
                    self._check_inside_launch(stage, reasons)
                self._cooperative.update(stage.op for stage in group if reasons)
            super()._place(group)
        except RefusalError as refusal:
            raise refusal.for_step(f"lower {group[0].name}") from None

    def _check_inside_launch(self, stage: StageState, reasons: Sequence[str]) -> None:
        if has_blocks(stage):
            raise RefusalError(
                f"it has a loop over blocks, but is computed at "
                f"{describe(self.state, self.state.site(stage))}, which is inside one block",
                "bind its loops to threads, or compute it at the root",
            )
        if reasons and stage.scope == "local":
            raise RefusalError(
                f'it is "local", so each thread has a copy of its own, but {reasons[0]}',
                'make it "shared", or compute it inside its reader\'s loops over threads',
            )

    def _why_cooperative(self, stage: StageState) -> str | None:
        state, site = self.state, self.state.site(stage)
        around = {kind for kind in self._at(self._depth(site)).kinds.values() if kind.is_thread}
        for each in (stage, *(step for step in state.stages.values() if step.scan is stage.op)):
            if each.scope == "shared" and not each.inlined:
                return f"{each.name} is shared"
            for loop in bound_loops(each):
                if loop not in each.reducing or each.kind(loop) in around:
                    return f"{each.name}'s loop {loop.name} is bound to {each.kind(loop).value}"
        outer = {x.op for y in state.path(site) if y.op for x in state.group(state.stages[y.op])}
        for reader, _ in readers_of(state, stage) if around else ():
            for op in (reader.op, *(each.op for each in state.path(state.site(reader)))):
                if op and op in self._cooperative and op not in outer:
                    return f"all threads read it together, for {op.name}"
        return None

    def _context(self, stage: StageState, depth: Depth) -> Context:
        """For a cooperative stage, the loops over threads are running, and their guards void."""
        context = self._at(depth)
        if stage.op not in self._cooperative or not any(
            x.is_thread for x in context.kinds.values()
        ):
            return context
        relaxed = Context(Facts(), {})
        for var, kind in context.kinds.items():
            stop = context.facts.loops[var][1]
            if kind.is_thread:
                continue
            if stop.reads or any(
                x.kind == "index" and x not in relaxed.kinds for x in stop.variables
            ):
                raise RefusalError(
                    f"all threads compute it together, but the loop {var.name} around it may not "
                    f"run equally often in each: its extent is {stop}",
                    f"compute it outside {var.name}",
                )
            relaxed = Loop(var, stop, kind).body_of(relaxed)
        return relaxed

    def _storage_depth(self, stage: StageState, compute: Depth) -> Depth:
        """Storage is kept across iterations only by one thread, along the loops of one nest."""
        store = super()._storage_depth(stage, compute)
        if stage.op in self._cooperative or store[0] is not compute[0] or store[0] is None:
            return compute
        return compute if store[1] <= self._loops_on_host(store[0]) else store

    def _loops_on_host(self, op: Operation) -> int:
        """`host_depth` in a stage's nest, where a loop that goes by strips has become two."""
        stage = self.state.stages[op]
        depth = 0 if is_in_launch(self.state, stage) else host_depth(self.state, stage)
        return depth and self.nests[op].depths[stage.loops[depth - 1]]

    def _place_prefetches(self, stage: StageState) -> None:
        """A GPU hides the wait for memory behind its other warps."""

    def _body(self, nest: Nest) -> Body:
        body, stage = super()._body(nest), self.state.stages[nest.op]
        if stage.definition.commutes and set(bound_loops(stage)) - set(
            free_loops(self.state, stage)
        ):
            body.levels[-1].before = rewrite(body.levels[-1].before, _as_atomic, is_statement)
        return body

    def _statement(self, group: Sequence[StageState]) -> Stmt:
        is_inside = is_in_launch(self.state, group[0])
        if is_inside and group[0].op not in self._cooperative:
            return super()._statement(group)
        fills = []
        for nest in (self.nests[stage.op] for stage in group):
            threads = [loop for loop in nest.loops if loop.kind.is_thread] if is_inside else None
            fills += [_spread_fill(fill, nest.label, threads) for fill in nest.fills]
            nest.fills = []
        stmt = super()._statement(group)
        if is_inside:
            return Cooperative(block([*fills, stmt]))
        return block(
            [*map(Launch, fills), stmt if host_depth(self.state, group[0]) else Launch(stmt)]
        )

    def _with_attached(self, nest: Nest, number: int, stmt: Stmt) -> Stmt:
        starts = number == self._loops_on_host(nest.op)
        return super()._with_attached(nest, number, Launch(stmt) if starts else stmt)

    def root_statement(self, op: Operation) -> Stmt | None:
        stages = self.state.stages.values()
        shared = {self.scratch[buffer] for each in self._cooperative for buffer in each.buffers}
        computes = [
            x for stage in stages if stage.definition.kind == "compute" for x in stage.op.buffers
        ]
        owned = {self.scratch.get(buffer, buffer) for buffer in computes}

        def rule(node: Node) -> Node | None:
            return as_launch(node.body, shared, owned) if isinstance(node, Launch) else None

        try:
            stmt = super().root_statement(op)
            return stmt and rewrite(stmt, rule, is_statement)
        except RefusalError as refusal:
            raise refusal.for_step(f"lower {op.name}") from None


def _as_atomic(node: Node) -> Node | None:
    return Atomic(node.targets, node.values, node.stage) if isinstance(node, Store) else None


def _spread_fill(fill: Fill, label: str, threads: Sequence[Loop] | None) -> Stmt:
    """One flat loop over the elements: for the `threads` of one block, or else for a launch."""
    outer = LoopKind.SERIAL
    if threads is None:
        outer, threads = (
            LoopKind.BLOCK_X,
            [Loop(new_var("_"), Const(_FILLING_THREADS), LoopKind.THREAD_X)],
        )
    usable = (x for x in threads if isinstance(x.stop, Const) and x.stop.value > 0)
    loops = [Loop(new_var("fill"), x.stop, x.kind) for x in usable]
    turn = new_var("fill")
    flat: Expr = turn
    width: Expr = Const(1)
    for loop in loops:
        flat, width = flat * loop.stop + loop.var, width * loop.stop
    values, total, rest = {}, Const(1) * 1, flat
    for axis in reversed(fill.axes):
        extent = count(axis.start, axis.stop)
        values[axis.var] = axis.start + (rest if axis is fill.axes[0] else rest % extent)
        total, rest = total * extent, rest // extent
    stmt: Stmt = If(
        Compare("lt", flat, total), substitute(Store((fill.target,), (fill.value,), label), values)
    )
    for loop in reversed([Loop(turn, (total + width - 1) // width, outer), *loops]):
        stmt = loop.enclosing(stmt)
    return stmt
