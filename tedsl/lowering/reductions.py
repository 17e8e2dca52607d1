"""The three parts of a reduction: its start, its updates, and its finish."""

import math
from collections.abc import Collection, Mapping, Sequence

from tedsl.arith import Facts
from tedsl.ir import (
    ONE,
    TRUE,
    ZERO,
    Buffer,
    Compare,
    Const,
    Expr,
    For,
    Load,
    LoopKind,
    Node,
    Reduced,
    Reduction,
    Stmt,
    Store,
    Var,
    block,
    dtypes,
    loads,
    new_var,
    replace_nodes,
    rewrite,
    substitute,
    walk,
)
from tedsl.ir.traverse import replace_outermost
from tedsl.lowering.guards import as_bound
from tedsl.lowering.horizontal import fold_rows, is_worth_folding
from tedsl.lowering.long_sums import exceeds, is_plain_sum, two_sum
from tedsl.lowering.loops import Loop
from tedsl.lowering.nest import Nest
from tedsl.lowering.statements import Body, Level, allocated, only_if

_REGISTER_BYTES = 4096


class AllReduce(Stmt):
    """Combine the `totals` of a GPU's threads that differ only along `axes`, for each of them.

    `step` is the combination of `totals` with another thread's `operands`.
    """

    axes: tuple[LoopKind, ...]
    totals: tuple[Load, ...]
    operands: tuple[Var, ...]
    step: tuple[Expr, ...]
    stage: str


class Accumulator:
    """Where a reduction keeps its state, and the statements that use it.

        total = empty((4, 8))               # the other loops inside, and the reduction's lanes
        for j in range(4): total[j, :] = 0
        for k in range(n // 8):
            for j in range(4): total[j, :] += ...
        for j in range(4): out[i, j] = finish(sum of total[j, :])

    A result that needs no finishing is accumulated in place, unless registers could hold it.
    """

    def __init__(self, nest: Nest, box_sized: bool, attached: Mapping[Buffer, int]) -> None:
        """With `box_sized`, the stage has scratch of just the size of its box. `attached` gives
        the depth of each tensor that is computed in the nest."""
        assert nest.reduction and nest.reduce_depth is not None
        self.nest, self.reduction, self.depth = nest, nest.reduction, nest.reduce_depth
        self.fields = range(len(self.reduction.state))
        self.spatial = [loop for loop in nest.loops[self.depth :] if not loop.reduces]
        self.inside = max(n for n, loop in enumerate(nest.loops, 1) if loop.reduces)
        self.threads = tuple(x.kind for x in nest.loops if x.reduces and x.kind.is_thread)
        """The axes of a GPU's threads along which each has a part of the result."""
        self.shared, self.skipped = self._shared_fields(attached)

        self.held = held = [*self.spatial, *filter(None, [nest.lanes])]
        results = tuple(Reduced(self.reduction, n) for n in self.fields)
        plain = nest.definition.values == results and not (
            nest.lanes or self.shared or self.threads
        )
        alone = box_sized and all(loop.stop is ONE for loop in nest.loops[: self.depth])
        self.in_place = plain and (alone or not _fits_registers(held, self.reduction))
        self.scratch: list[Buffer] = []
        self.totals = self._targets() if self.in_place else self._allocate(held)

    def body(self) -> Body:
        nest, reduction = self.nest, self.reduction
        levels = [Level() for _ in range(len(nest.loops) + 1)]
        own = [n for n in self.fields if n not in self.shared]
        steps = [reduction.step[n] for n in own]
        sources = [nest.in_loops(source) for source in reduction.sources]
        if self.shared:
            levels[self.inside].before, steps = self._update_shared(steps, sources)
        update = self._combine([self.totals[n] for n in own], steps, self.totals, sources)
        levels[-1].before = only_if([nest.in_loops(nest.where)], update)

        start = self._start(own, ())
        start = block([self._start(self.shared, self.skipped), start]) if self.shared else start
        levels[self.depth] = Level(start, scratch=self.scratch)
        if not self.in_place:
            levels[self.depth].after = self._finish_together() or self._each(
                self.spatial, self._finish()
            )
        return Body(nest, levels)

    def carry_blocks(self, body: Body, depth: int, terms: int) -> None:
        """Empty the totals into a second set of them after each iteration of the loop at `depth`.

        None of that runs unless there are more than `terms` terms in all.
        """
        nest, reduction, totals = self.nest, self.reduction, self.totals
        highs = tuple(self._element(var.dtype, self.held, ()) for var in reduction.state)
        init = tuple(map(nest.in_loops, reduction.init))
        inner = [loop for loop in self.held if loop in nest.loops[depth:]]
        if is_plain_sum(reduction):
            sums, errors = zip(*map(two_sum, highs, totals), strict=True)
            carry: list[Stmt] = [Store((*highs, *totals), (*sums, *errors), nest.label)]
            whole = tuple(map(Expr.__add__, highs, totals))
        else:
            carry = [self._combine(highs, reduction.step, highs, totals)]
            carry, whole = [*carry, Store(totals, init, nest.label)], highs

        def if_long(loops: Sequence[Loop], *stmts: Stmt) -> Stmt:
            each = [self._each(loops, stmt, guarded=self._guards_start) for stmt in stmts]
            return only_if([self._is_long(terms)], block(each))

        # The second set is indexed by a running loop, which keeps it out of a CPU's registers.
        start = if_long(self.held, Store(highs, init, nest.label))
        start = (
            start if any(x.is_bound for x in nest.contexts[-1].kinds.values()) else _rolled(start)
        )
        finish = if_long(self.held, Store(totals, whole, nest.label))
        outer, level = body.levels[self.depth], body.levels[depth]
        outer.before, outer.after = block([outer.before, start]), block([finish, outer.after])
        level.after = block([level.after, if_long(inner, *carry)])

    def _is_long(self, terms: int) -> Expr:
        ranges, nest = self.reduction.ranges, self.nest
        long = nest.in_loops(exceeds(ranges, terms))
        inner = {loop.var for loop in nest.loops[self.depth :]}
        unsafe = long.reads and (self.spatial or len(ranges) > 1)
        return TRUE if unsafe or not inner.isdisjoint(long.variables) else long

    @property
    def _guards_start(self) -> bool:
        """Whether the points outside the tensor may not even be started."""
        return self.in_place or any(value.reads for value in self.reduction.init)

    def _targets(self) -> tuple[Load, ...]:
        return tuple(self.nest.in_loops(write.target) for write in self.nest.definition.writes)

    def _allocate(self, held: Sequence[Loop]) -> tuple[Load, ...]:
        return tuple(
            self._element(var.dtype, held, self.skipped if n in self.shared else ())
            for n, var in enumerate(self.reduction.state)
        )

    def _element(self, dtype: str, loops: Sequence[Loop], skipped: Collection[Loop]) -> Load:
        """An element of new scratch, which has one for each iteration of some loops.

        On a GPU, each thread has scratch of its own.
        """
        loops = [x for x in loops if x not in skipped and not x.kind.is_bound]
        name = self.reduction.name
        self.scratch.append(Buffer(f"{self.nest.name}.{name}", tuple(x.stop for x in loops), dtype))
        return Load(self.scratch[-1], tuple(loop.var for loop in loops))

    def _each(
        self,
        loops: Sequence[Loop],
        stmt: Stmt,
        skipped: Collection[Loop] = (),
        guarded: bool = True,
    ) -> Stmt:
        """A statement in some of the nest's loops. Of those `skipped`, only the first iteration."""
        for loop in reversed(loops):
            own = guarded and not loop.reduces
            guards = self.nest.guards[self.nest.loops.index(loop) + 1] if own else []
            stmt = only_if(guards, stmt)
            if loop in skipped:
                runs = [Compare("lt", ZERO, loop.stop)] if guarded else []
                stmt = only_if(runs, substitute(stmt, {loop.var: ZERO}))
            else:
                stmt = loop.enclosing(stmt)
        return stmt

    def _start(self, fields: Sequence[int], skipped: Collection[Loop]) -> Stmt:
        nest, init = self.nest, [self.nest.in_loops(self.reduction.init[n]) for n in fields]
        stmt: Stmt = Store(tuple(self.totals[n] for n in fields), tuple(init), nest.label)
        stmt = nest.lanes.enclosing(stmt) if nest.lanes else stmt
        return self._each(self.spatial, stmt, skipped, self._guards_start)

    def _combine(
        self,
        targets: Sequence[Load],
        steps: Sequence[Expr],
        totals: Sequence[Expr],
        items: Sequence[Expr],
    ) -> Store:
        """`targets = steps(totals, items)`."""
        carried = (*self.reduction.state, *self.reduction.operands)
        values = dict(zip(carried, (*totals, *items), strict=True))
        stored = (substitute(self.nest.in_loops(step), values) for step in steps)
        return Store(tuple(targets), tuple(stored), self.nest.label)

    def _finish(self) -> Stmt:
        """Combine the upper half of the lanes into the lower until one is left, and use that."""
        nest, lanes = self.nest, self.nest.lanes

        def of_lane(lane: Expr) -> tuple[Load, ...]:
            return tuple(substitute(x, {lanes.var: lane}) if lanes else x for x in self.totals)

        stmts: list[Stmt] = []
        count = lanes.stop.value if lanes and isinstance(lanes.stop, Const) else 1
        while count > 1:
            lane, kept = new_var("lane"), (count + 1) // 2
            lower = of_lane(lane)
            halving = self._combine(lower, self.reduction.step, lower, of_lane(lane + kept))
            stmts.append(Loop(lane, Const(count - kept), LoopKind.VECTOR).enclosing(halving))
            count = kept
        if self.threads:
            reduction, totals = self.reduction, of_lane(ZERO)
            step = self._combine(totals, reduction.step, totals, reduction.operands).values
            stmts.append(AllReduce(self.threads, totals, reduction.operands, step, nest.label))
        return block([*stmts, self._store_results(of_lane(ZERO))])

    def _finish_together(self) -> Stmt | None:
        """`_finish` for unrolled rows, whose lanes are combined side by side."""
        nest, lanes, steps = self.nest, self.nest.lanes, self.reduction.step
        if not (lanes and self.spatial) or self.threads:
            return None
        *outer, row = self.spatial
        rows, count = (getattr(loop.stop, "value", 0) for loop in (row, lanes))
        is_plain = not any(x.reads or row.var in nest.in_loops(x).variables for x in steps)
        if row.kind is not LoopKind.UNROLLED or not (is_plain and is_worth_folding(rows, count)):
            return None
        stmts, scratch, results = fold_rows(
            self.totals,
            row.var,
            rows,
            lanes.var,
            count,
            lambda to, *x: self._combine(to, steps, *x),
        )
        store = only_if(nest.guards[nest.loops.index(row) + 1], self._store_results(results))
        # In a recurrence, a row may finish with the result of the one before.
        kind = LoopKind.VECTOR if nest.definition.kind == "compute" else row.kind
        stmt = block([*stmts, Loop(row.var, row.stop, kind).enclosing(store)])
        return self._each(outer, allocated(scratch, stmt))

    def _store_results(self, totals: Sequence[Load]) -> Stmt:
        nest = self.nest
        results = {Reduced(self.reduction, n): total for n, total in enumerate(totals)}
        values = [nest.in_loops(replace_nodes(value, results)) for value in nest.definition.values]
        return Store(self._targets(), tuple(values), nest.label)

    def _shared_fields(self, attached: Mapping[Buffer, int]) -> tuple[list[int], list[Loop]]:
        """The fields that are the same in all iterations of some inner loops, and those loops.

        A streamed product has a sum for each column, but only one maximum for the whole row.
        """
        nest, inner = self.nest, self.nest.loops[self.inside :]
        if nest.lanes or self.threads or nest.is_shared(self.inside + 1) or len(self.fields) == 1:
            return [], []
        depths = range(self.inside + 1, len(nest.loops) + 1)
        masks = [nest.where, *(guard for n in depths for guard in nest.reduce_guards[n])]
        needs = {n: [nest.in_loops(x) for x in (*masks, *self._inputs(n))] for n in self.fields}
        used = {n: frozenset().union(*(x.variables for x in needs[n])) for n in self.fields}
        everything = frozenset().union(*used.values())
        shared = [
            n
            for n in self.fields
            if any(loop.var in everything - used[n] for loop in inner)
            and all(attached.get(x.buffer, 0) <= self.inside for x in loads(*needs[n]))
        ]
        skipped = [loop for loop in inner if all(loop.var not in used[n] for n in shared)]
        # The first iteration of a skipped loop stands for all, so it must run if any other does.
        first_runs = all(
            (as_bound(guard, loop.var, Facts()) or ("start",))[0] == "stop"
            for guard in (guard for n in depths for guard in nest.guards[n])
            for loop in skipped
            if loop.var in guard.variables
        )
        fixed = all(x.var not in loop.stop.variables for x in skipped for loop in inner)
        worthwhile = shared and any(loop.var in everything for loop in skipped)
        return (shared, skipped) if worthwhile and first_runs and fixed else ([], [])

    def _inputs(self, field: int) -> list[Expr]:
        """All that a field's value depends on, through other fields too."""
        reduction, fields = self.reduction, [field]
        for n in fields:
            uses = reduction.step[n].variables
            pairs = enumerate(zip(reduction.state, reduction.operands, strict=True))
            fields += [k for k, pair in pairs if k not in fields and not uses.isdisjoint(pair)]
        parts = (reduction.init, reduction.sources, reduction.step)
        return [part[n] for n in fields for part in parts]

    def _update_shared(
        self, steps: Sequence[Expr], sources: Sequence[Expr]
    ) -> tuple[Stmt, list[Expr]]:
        """The update of the shared fields, and the other fields' `steps` for use after it.

        It also stores each part of those steps that depends on the shared fields alone.
        """
        nest, reduction, inner = self.nest, self.reduction, self.nest.loops[self.inside :]
        known = {v for n in self.shared for v in (reduction.state[n], reduction.operands[n])}
        kept: dict[Expr, Load] = {}

        def enter(node: Node) -> bool:
            if isinstance(node, Expr) and node.variables and node.variables <= known:
                kept[node] = self._element(node.dtype, self.spatial, self.skipped)
            return node not in kept

        list(walk(*steps, enter=enter))
        targets = [*(self.totals[n] for n in self.shared), *kept.values()]
        values = [*(reduction.step[n] for n in self.shared), *kept]
        update: Stmt = self._combine(targets, values, self.totals, sources)
        masks = [g for n in range(self.inside, len(nest.loops)) for g in nest.reduce_guards[n + 1]]
        update = only_if(masks, only_if([nest.in_loops(nest.where)], update))
        return self._each(inner, update, self.skipped), [replace_outermost(x, kept) for x in steps]


def _rolled(stmt: Stmt) -> Stmt:
    def rule(node: Node) -> Node | None:
        is_unrolled = isinstance(node, For) and node.kind is LoopKind.UNROLLED
        return node.replace(kind=LoopKind.SERIAL) if is_unrolled else None

    return rewrite(stmt, rule, lambda node: isinstance(node, Stmt))


def _fits_registers(loops: Sequence[Loop], reduction: Reduction) -> bool:
    stops = [loop.stop for loop in loops if not loop.kind.is_bound]
    sizes = [stop.value if isinstance(stop, Const) else math.inf for stop in stops]
    width = sum(dtypes.itemsize(var.dtype) for var in reduction.state)
    return math.prod(sizes) * width <= _REGISTER_BYTES
