"""Code for the statements that every target has: stores, branches and vector loops."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from tedsl.arith import polynomial
from tedsl.codegen.llvm.expressions import Expressions
from tedsl.codegen.llvm.interleaving import HeldStores
from tedsl.codegen.llvm.lanes import ALWAYS, Linear, Mask, is_uniform, materialize
from tedsl.codegen.llvm.unit import Unit
from tedsl.ir import (
    NOTHING,
    Allocate,
    Block,
    Buffer,
    Check,
    Const,
    Expr,
    For,
    If,
    Invoke,
    Let,
    Load,
    LoopKind,
    Node,
    Prefetch,
    Recursive,
    Stmt,
    Store,
    View,
    Views,
    loads,
    new_var,
    walk,
)
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import I32, I64, Value, const


def _touches_memory(node: Node) -> bool:
    return node.reads or isinstance(node, Stmt | View)


def buffers_in(stmt: Stmt) -> list[Buffer]:
    buffers: list[Buffer] = []
    for node in walk(stmt, enter=_touches_memory):
        if isinstance(node, Load | Allocate):
            buffers.append(node.buffer)
        elif isinstance(node, Invoke | View):
            buffers += node.buffers if isinstance(node, Invoke) else [node.base]
    return buffers


class Statements(Expressions):
    """Emits statements. Wherever one runs, some lane is active. A target adds loops and scratch."""

    def __init__(self, unit: Unit, b: Builder, report: Value) -> None:
        super().__init__(unit, b, report)
        self._first_lane, self._held = 0, HeldStores()

    def run(self, stmt: Stmt) -> Recursive[Sequence[Value]]:
        """Emit a statement. No strided store is held back across its start or its end."""
        outer, self._held = self._held, HeldStores()
        yield self._straight(stmt)
        self._held.release()
        self._held = outer
        return ()

    def _straight(self, stmt: Stmt) -> Recursive[None]:
        """Emit the next statement of a stretch without branches."""
        match stmt:
            case Store():
                self._store(stmt)
            case Block(stmts):
                yield self._block(stmts)
            case For(kind=LoopKind.VECTOR):
                yield self._vector_loop(stmt)
            case Allocate():
                yield self._allocate(stmt)
            case _:
                if self._held:
                    self._held.release(buffers_in(stmt) if isinstance(stmt, For | If) else None)
                yield self._other(stmt)

    def _store(self, stmt: Store) -> None:
        indices = [target.indices[0] for target in stmt.targets]
        if self._held:
            self._held.release([load.buffer for load in loads(*stmt.values, *indices)])
        operands = self.values_of(*stmt.values, *indices)
        for target, value, index in zip(
            stmt.targets, operands, operands[-len(indices) :], strict=False
        ):
            value = self.arithmetic.to_memory(materialize(self.b, value), target.dtype)
            access, (written,) = self.access(target.buffer, index), target.indices
            if HeldStores.has_gaps(access) and not written.reads:
                constant = polynomial(written).constant
                key = (polynomial(written) - constant).expr(), self._first_lane
                self._held.hold(target.buffer, access, value, key, constant)
            else:
                self._held.release([target.buffer])
                access.store(value)

    def _other(self, stmt: Stmt) -> Recursive[None]:
        match stmt:
            case If():
                yield self._if(stmt)
            case Let(var, value, body):
                if var.kind != "data" and value.reads:
                    self.unit.note_work(inf)
                (bound,) = self.values_of(value)
                with self.scope():
                    self.bind(var, bound)
                    yield self.run(body)
            case Views(views, body):
                with self.scope():
                    for view in views:
                        if view.offset.reads:
                            offset = new_var("offset")
                            self.bind(offset, *self.values_of(view.offset))
                            view = view.replace(offset=offset)
                        self.memories[view.buffer] = view
                    yield self.run(body)
            case Check(condition, failure):
                yield self.check(self.values_of(condition)[0], failure)
            case Prefetch(element):
                self.access(element.buffer, *self.values_of(*element.indices)).prefetch()
            case _:
                raise AssertionError(f"a finalized program holds no {type(stmt).__name__}")

    def _call(self, name: str, *args: Value) -> None:
        status = self.b.call(name, I32, *args)
        self.b.leave_if(self.b.compare("ne", status, 0), self.on_failure)

    def _allocate(self, stmt: Allocate) -> Recursive[None]:
        raise NotImplementedError

    def _block(self, stmts: Sequence[Stmt]) -> Recursive[None]:
        for stmt in stmts:
            yield self._straight(stmt)

    def _if(self, stmt: If) -> Recursive[None]:
        (condition,) = self.values_of(stmt.condition)
        if is_uniform(condition):
            branches = (lambda: self.run(stmt.then)), (lambda: self.run(stmt.otherwise))
            yield self.choose(condition, *branches, 0)
            return
        for taken, body in (
            (condition, stmt.then),
            (self.b.op("xor", condition, True), stmt.otherwise),
        ):
            if body is not NOTHING:
                mask = self.narrowed(taken)
                with self.b.when(mask.any), self.scope():
                    self.mask = Mask(mask.lanes, ALWAYS)
                    yield self.run(body)

    def _vector_loop(self, loop: For) -> Recursive[None]:
        """LLVM takes apart a vector of an odd length that is longer than a register, lane by lane.

        So such a loop runs in pieces: 14 lanes as 8 and 6, say, or 49 as 32, 16 and 1.
        """
        assert isinstance(loop.start, Const) and isinstance(loop.stop, Const)
        first, stop = loop.start.value, loop.stop.value
        register = 1
        if (stop - first).bit_count() > 1:
            used = {n.dtype for n in walk(loop, enter=_touches_memory) if isinstance(n, Expr)}
            register = min(map(self.unit.target.lanes, used), default=1)
        while (left := stop - first) > 0:
            lanes = left if left <= register else 1 << (left.bit_length() - 1)
            with self.in_lanes(loop.var):
                base = const(I64, first)
                self.lanes = lanes if lanes > 1 else 0
                self.bind(loop.var, Linear(base, tuple(range(lanes))) if self.lanes else base)
                self._first_lane = first
                yield self._straight(loop.body)
            first += lanes
