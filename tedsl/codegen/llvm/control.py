"""The state of a function being generated, and control flow that may differ by lane.

The body of a vector loop is emitted once, for all lanes together. A uniform condition is a real
branch, and a varying one narrows the mask of active lanes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf
from typing import Any, TypeAlias

from tedsl.arith import polynomial
from tedsl.codegen.llvm.arithmetic import Arithmetic
from tedsl.codegen.llvm.lanes import (
    ALWAYS,
    Lanes,
    Linear,
    Mask,
    compare_linear,
    is_uniform,
    linear_op,
    materialize,
)
from tedsl.codegen.llvm.unit import Unit
from tedsl.ir import Expr, For, Node, Range, Recursive, Var, conjuncts
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import I1, I64, Value, const

Branch: TypeAlias = Callable[[], Recursive[Sequence[Lanes]]]
LoopBody: TypeAlias = Callable[[list[Value]], Recursive[Sequence[Lanes]]]


def is_index(node: Node) -> bool:
    """Whether it is made of sizes and loop counters alone."""
    return not node.reads and all(var.kind != "data" for var in node.variables)


def cannot_wrap(value: Expr) -> bool:
    """Whether it stays well within int64. Otherwise some lanes of a `Linear` may have wrapped."""
    return polynomial(value).is_moderate


class Control:
    """Emits one function, which returns 0, or else 1 after filling in `report`."""

    def __init__(self, unit: Unit, b: Builder, report: Value) -> None:
        self.unit, self.b, self.report = unit, b, report
        self.arithmetic = Arithmetic(b, unit.target)
        self.values: dict[Node, Any] = {}
        """The variables and nodes whose values can be used in the block being written."""
        self.lanes = 0
        self.mask: Mask | None = None
        self.on_failure = "failed"
        """The block that gives back what the function holds, and returns."""
        self.trips: tuple[float, int] = (1, 0)
        """The loops around: the product of the constant extents, and the number of others."""
        self._undo: list[tuple[Node, Any]] = []
        self._masks: dict[Value, Mask] = {}

    def finish(self) -> None:
        self.b.do("ret i32 0")
        self.b.start("failed")
        self.b.do("ret i32 1")

    def remember(self, node: Node, value: Any) -> None:
        self._undo.append((node, None))
        self.values[node] = value

    def assume(self, condition: Expr) -> None:
        """For the rest of the scope, it is known to hold in all active lanes."""
        for part in dict.fromkeys([condition, *conjuncts(condition)]):
            self._undo.append((part, self.values.get(part)))
            self.values[part] = ALWAYS

    def bind(self, var: Var, value: Lanes) -> None:
        if var in self.values:
            for node in [node for node in self.values if var in node.variables]:
                self._undo.append((node, self.values.pop(node)))
        self.remember(var, value)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget, afterwards, what was computed and bound within, and restore the mask."""
        mark, outer = len(self._undo), (self.lanes, self.mask, self.trips)
        yield
        self.lanes, self.mask, self.trips = outer
        while len(self._undo) > mark:
            node, hidden = self._undo.pop()
            if hidden is None:
                self.values.pop(node, None)
            else:
                self.values[node] = hidden

    @contextmanager
    def in_lanes(self, var: Var) -> Iterator[None]:
        """The scope of a vector loop. It always runs, so the indices that all lanes share last."""
        with self.scope():
            mark = len(self._undo)
            yield
            shared = {
                node: self.values[node]
                for node, _ in self._undo[mark:]
                if isinstance(node, Expr) and node.dtype == "int64" and not node.reads
                if var not in node.variables
                and node in self.values
                and is_uniform(self.values[node])
            }
        for node, value in shared.items():
            self.remember(node, value)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Forget, afterwards, what was read from memory within: a store may change it."""
        mark = len(self._undo)
        yield
        for node, _ in self._undo[mark:]:
            if node.reads:
                self.values.pop(node, None)

    def lanes_of(self, node: Node) -> int:
        """The number of lanes if its value may differ between them, and otherwise 0."""
        varies = self.lanes and not all(is_uniform(self.values[var]) for var in node.variables)
        return self.lanes if varies else 0

    def compare_indices(self, op: str, x: Lanes, y: Lanes, near: bool = False) -> Value:
        """Compare int64s, of which those that are `Linear` do not overflow."""
        if (isinstance(x, Linear) or isinstance(y, Linear)) and (
            mask := compare_linear(self.b, op, x, y, near)
        ):
            self._masks[mask.lanes] = mask
            return mask.lanes
        return self.arithmetic.compare(op, "int64", materialize(self.b, x), materialize(self.b, y))

    def narrowed(self, condition: Value) -> Mask:
        """The active lanes in which a varying condition holds."""
        if self.mask:
            condition = self.b.select(self.mask.lanes, condition, const(I1, False))
        return self._masks.get(condition) or Mask(condition, self.b.any(condition))

    def in_all_lanes(self, condition: Expr) -> Value | None:
        """Whether a condition that has been evaluated holds everywhere, if scalars can tell."""
        result = ALWAYS
        for part in conjuncts(condition):
            value: Any = self.values.get(part)
            if not is_uniform(value):
                value = self._masks[value].all if value in self._masks else None
            if value is None:
                return None
            result = self.b.op("and", result, value)
        return result

    def choose(self, condition: Value, then: Branch, other: Branch, lanes: int) -> Recursive[Any]:
        """Branch on a uniform condition, and give the results of the branch taken."""
        b, results = self.b, []
        labels, after = (b.label("then"), b.label("else")), b.label("after")
        b.branch(condition, *labels)
        for label, branch in zip(labels, (then, other), strict=True):
            b.start(label)
            with self.scope():
                values = [materialize(b, value, lanes) for value in (yield branch())]
            results.append([(value, b.block) for value in values])
            b.jump(after)
        b.start(after)
        return [b.phi(*incoming).value for incoming in zip(*results, strict=True)]

    def count_loop(self, span: For | Range, start: Lanes, stop: Lanes) -> None:
        """Add a loop to `trips`. An empty one counts once, since infinity times 0 is NaN."""
        iterations, unknown = self.trips
        first, last = (x.known if isinstance(x, Value) else None for x in (start, stop))
        if first is not None and last is not None:
            self.trips = iterations * float(max(last - first, 1)), unknown
        elif is_index(span.start) and is_index(span.stop):
            self.trips = iterations, unknown + 1
        else:
            self.trips = inf, unknown
        self.unit.note_work(*self.trips)

    def loop(
        self,
        span: For | Range,
        start: Lanes,
        stop: Lanes,
        state: list[Value],
        body: LoopBody,
        can_stop: bool = False,
    ) -> Recursive[list[Value]]:
        """A serial loop that carries `state`, until every active lane has reached its `stop`.

        If it `can_stop` early, the last value of `state` says whether a lane is still running.
        """
        b = self.b
        start, stop = (
            materialize(b, end) if isinstance(end, Linear) and not cannot_wrap(written) else end
            for end, written in ((start, span.start), (stop, span.stop))
        )
        first, last = start, stop
        if not is_uniform(start):
            first = const(I64, 0)
            if isinstance(start, Linear) and isinstance(stop, Linear):
                last = linear_op(b, "sub", stop, start) or stop
            elif is_uniform(stop):
                last = b.splat(stop, self.lanes)
        assert isinstance(first, Value)

        before, head, inside, after = b.block, b.label("loop"), b.label("body"), b.label("done")
        b.jump(head)
        b.start(head)
        counter, *carried = (b.phi((value, before)) for value in (first, *state))
        state = [phi.value for phi in carried]
        index: Lanes = counter.value
        if first is not start:
            index = linear_op(b, "add", start, index) or b.op(
                "add", materialize(b, start), counter.value
            )
        with self.scope():
            if is_uniform(last):
                going = None
                b.branch(b.compare("slt", counter.value, last), inside, after)
            else:
                within = self.compare_indices("lt", index, stop)
                if first is not start and not cannot_wrap(span.start):
                    # A lane that has finished goes on counting, and must not come round again.
                    within = b.op("and", within, self.compare_indices("le", start, index))
                going = self.narrowed(within)
                self.mask = Mask(going.lanes, ALWAYS)
                b.branch(going.any, inside, after)
            b.start(inside)
            if can_stop:
                running = state[-1]
                if not is_uniform(running):
                    going = self.narrowed(running)
                    self.mask, running = Mask(going.lanes, ALWAYS), going.any
                b.leave_if(b.op("xor", running, True), after, rare=False)
            self.bind(span.var, index)
            for phi, result in zip(carried, (yield body(state)), strict=True):
                value = materialize(b, result, phi.value.type.lanes)
                phi.add(b.select(going.lanes, value, phi.value) if going else value, b.block)
        counter.add(b.op("add" if going else "add nsw", counter.value, 1), b.block)
        b.jump(head)
        b.start(after)
        return state

    def fail(self, error: str, *message: str | Value) -> None:
        """End the block by stopping the kernel. Of several threads, the first to fail reports."""
        b = self.b
        code = self.unit.failure_code(error, [p if isinstance(p, str) else None for p in message])
        swap = f"cmpxchg {self.report}, i64 0, i64 {code} monotonic monotonic"
        outcome = b.emit(I64, swap)
        with b.when(b.emit(I1, f"extractvalue {{i64, i1}} {outcome.text}, 1")):
            for place, value in enumerate((p for p in message if isinstance(p, Value)), 1):
                b.store(value, self.report, place)
        b.jump(self.on_failure)
