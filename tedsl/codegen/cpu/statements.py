"""Code for statements: loops of every kind, allocations, and calls of other functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from math import inf, prod

from tedsl.arith import polynomial
from tedsl.codegen.llvm.conversions import IN_MEMORY, IN_REGISTER
from tedsl.codegen.llvm.expressions import Expressions
from tedsl.codegen.llvm.interleaving import HeldStores
from tedsl.codegen.llvm.lanes import ALWAYS, Linear, Mask, is_uniform, materialize
from tedsl.codegen.llvm.memory import Memory
from tedsl.codegen.llvm.unit import Unit
from tedsl.ir import (
    NOTHING,
    Allocate,
    Binary,
    Block,
    Buffer,
    CallIntrinsic,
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
    Program,
    Recursive,
    Stmt,
    Store,
    Timed,
    Var,
    View,
    Views,
    block,
    dtypes,
    loads,
    new_var,
    walk,
)
from tedsl.llvm.builder import I1, I32, I64, NULL, PTR, VOID, Builder, Type, Value, const

# What a function may keep on the stack. Register tiles get more, as the heap would ruin them.
_STACK_BYTES, _STACK_BYTES_WITH_TILES, _TILE_BYTES = 64 << 10, 192 << 10, 4 << 10
_MAX_BYTES = 2**56
# LLVM's time grows faster than the length of a function, so long functions are cut up.
_CALLS_PER_FUNCTION, _NESTS_PER_FUNCTION = 32, 8


def parameter_types(program: Program) -> list[Type]:
    return [PTR] * (1 + len(program.buffers)) + [IN_REGISTER[v.dtype] for v in program.scalars]


def program_function(unit: Unit, program: Program) -> Recursive[str]:
    """The function that runs a program's body, given the report, the buffers and the scalars."""
    if program not in unit.functions:
        unit.functions[program] = name = unit.symbol("program")
        b = unit.module.function(name, I32, parameter_types(program), "noinline", noalias=True)
        params = iter(b.params)
        function = Statements(unit, b, next(params))
        for buffer in program.buffers:
            function.memories[buffer] = Memory(next(params), IN_MEMORY[buffer.dtype])
        for var in program.scalars:
            function.bind(var, next(params))
        function.outputs = program.outputs
        yield function.run(program.body)
        function.finish()
    return unit.functions[program]


def _touches_memory(node: Node) -> bool:
    return node.reads or isinstance(node, Stmt | View)


def _buffers_in(stmt: Stmt) -> list[Buffer]:
    buffers: list[Buffer] = []
    for node in walk(stmt, enter=_touches_memory):
        if isinstance(node, Load | Allocate):
            buffers.append(node.buffer)
        elif isinstance(node, Invoke | View):
            buffers += node.buffers if isinstance(node, Invoke) else [node.base]
    return buffers


class Statements(Expressions):
    """Emits statements. Wherever one runs, some lane is active."""

    def __init__(self, unit: Unit, b: Builder, report: Value) -> None:
        super().__init__(unit, b, report)
        self.outputs: tuple[Buffer, ...] = ()
        self._stack_bytes = self._nests = self._depth = self._first_lane = 0
        self._held = HeldStores()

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
                    self._held.release(_buffers_in(stmt) if isinstance(stmt, For | If) else None)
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
        b = self.b
        match stmt:
            case For():
                yield self._for(stmt)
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
            case Invoke(callee, buffers, scalars):
                self.unit.note_work(inf)
                name = yield program_function(self.unit, callee)
                pointers = [self.memory(buffer).pointer for buffer in buffers]
                self._call(name, self.report, *pointers, *self.values_of(*scalars))
            case CallIntrinsic(intrinsic, blocks, strides):
                arguments, steps = [], iter(self.values_of(*strides))
                for buffer, first in zip(intrinsic.buffers, blocks, strict=True):
                    memory, (index,) = self.memory(first.buffer), self.values_of(*first.indices)
                    arguments.append(b.offset(memory.pointer, memory.element, index))
                    arguments += islice(steps, len(buffer.shape))
                self.unit.note_work(self.trips[0] * intrinsic.points, self.trips[1])
                b.call(self.unit.link(intrinsic), VOID, *arguments)
            case Timed(counter, body):
                began = b.call("tedsl_clock", I64)
                yield self.run(body)
                elapsed = b.op("sub", b.call("tedsl_clock", I64), began)
                (index,) = self.values_of(*counter.indices)
                address = b.offset(self.memory(counter.buffer).pointer, I64, index)
                b.emit(I64, f"atomicrmw add {address}, {elapsed} monotonic")
            case _:
                raise AssertionError(f"a finalized program holds no {type(stmt).__name__}")

    def _call(self, name: str, *args: Value) -> None:
        status = self.b.call(name, I32, *args)
        self.b.leave_if(self.b.compare("ne", status, 0), self.on_failure)

    def _block(self, stmts: Sequence[Stmt]) -> Recursive[None]:
        if sum(isinstance(stmt, Invoke | Timed) for stmt in stmts) <= _CALLS_PER_FUNCTION:
            for stmt in stmts:
                yield self._straight(stmt)
            return
        self._held.release()
        for start in range(0, len(stmts), _CALLS_PER_FUNCTION):
            yield self._run_apart(block(stmts[start : start + _CALLS_PER_FUNCTION]))

    def _run_apart(self, stmt: Stmt) -> Recursive[None]:
        name, captured = yield self._outline(stmt, [])
        self._call(name, *captured)

    def _for(self, loop: For) -> Recursive[None]:
        if loop.kind is LoopKind.SERIAL and not (self._depth or self.lanes):
            self._nests += 1
            if self._nests > _NESTS_PER_FUNCTION:
                yield self._run_apart(loop)
                return
        start, stop = self.values_of(loop.start, loop.stop)
        self._depth += 1
        with self.scope():
            self.count_loop(loop, start, stop)
            if loop.kind is LoopKind.PARALLEL:
                yield self._parallel_loop(loop, start, stop)
            else:
                yield self.loop(loop, start, stop, [], lambda _: self.run(loop.body))
        self._depth -= 1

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
            register = min(map(self.unit.cpu.lanes, used), default=1)
        while (left := stop - first) > 0:
            lanes = left if left <= register else 1 << (left.bit_length() - 1)
            with self.scope():
                base = const(I64, first)
                self.lanes = lanes if lanes > 1 else 0
                self.bind(loop.var, Linear(base, tuple(range(lanes))) if self.lanes else base)
                self._first_lane = first
                yield self._straight(loop.body)
            first += lanes

    def _parallel_loop(self, loop: For, start: Value, stop: Value) -> Recursive[None]:
        """The pool calls a task with a closure and a range, and the task calls the loop."""
        b, begin, end = self.b, new_var("begin"), new_var("end")
        name, captured = yield self._outline(For(loop.var, begin, end, loop.body), [begin, end])
        closure = b.alloca(I64, len(captured))
        task = self.unit.module.function(self.unit.symbol("task"), I32, [PTR, I64, I64])
        unpacked = []
        for place, value in enumerate(captured):
            b.store(value, b.offset(closure, I64, place))
            unpacked.append(task.load(value.type, task.offset(task.params[0], I64, place)))
        task.ret(task.call(name, I32, *unpacked, *task.params[1:]))
        self._call("tedsl_parallel", task.address, closure, start, stop)

    def _outline(self, stmt: Stmt, extra: list[Var]) -> Recursive[tuple[str, list[Value]]]:
        """Emit `stmt` as a function of the values that it captures, and then of `extra`."""
        buffers, memories, free = _buffers_in(stmt), {}, set(stmt.variables)
        for buffer in buffers:
            if buffer in self.memories and buffer not in memories:
                memories[buffer] = found = self.memories[buffer]
                if isinstance(found, View):
                    buffers.append(found.base)
                    free |= found.offset.variables
        whole = {buffer: m for buffer, m in memories.items() if isinstance(m, Memory)}
        variables = {var: value for var, value in self.values.items() if var in free}
        passed = {var: value for var, value in variables.items() if value.known is None}
        captured = [self.report, *(memory.pointer for memory in whole.values()), *passed.values()]

        name, types = self.unit.symbol("part"), [v.type for v in captured] + [I64] * len(extra)
        b = self.unit.module.function(name, I32, types, "noinline", noalias=True)
        params = iter(b.params)
        inner = Statements(self.unit, b, next(params))
        inner.outputs, inner.trips = self.outputs, self.trips
        inner.memories = memories | {k: Memory(next(params), m.element) for k, m in whole.items()}
        inner.values = variables | dict(zip([*passed, *extra], params, strict=True))
        yield inner.run(stmt)
        inner.finish()
        return name, captured

    def _allocate(self, stmt: Allocate) -> Recursive[None]:
        b, buffer, element = self.b, stmt.buffer, IN_MEMORY[stmt.buffer.dtype]
        shape, outer = self.values_of(*stmt.shape), self.memories.get(buffer)
        known = all(size.known is not None for size in shape)
        count = max(prod(max(size.known, 0) for size in shape), 1) if known else _MAX_BYTES
        size = count * dtypes.itemsize(buffer.dtype)
        limit = _STACK_BYTES_WITH_TILES if size <= _TILE_BYTES else _STACK_BYTES
        on_stack = buffer not in self.outputs and self._stack_bytes + size <= limit
        if not on_stack:
            self._held.release()
        if buffer in self.outputs:
            # What the caller gave is a record to fill: the address of the result, and its shape.
            self.unit.late_outputs.add(buffer)
            record = self.memory(buffer).pointer
            pointer = self._from_heap("malloc", stmt, shape)
            for place, value in enumerate([pointer, *(b.intrinsic("smax", s, 0) for s in shape)]):
                b.store(value, record, place)
            self.memories[buffer] = Memory(pointer, element)
            yield self.run(stmt.body)
        elif on_stack:
            self._stack_bytes += -(-size // 64) * 64
            pointer = b.alloca(element, count, align=64)
            self.memories[buffer] = Memory(pointer, element, count)
            b.call("llvm.lifetime.start.p0", VOID, pointer)
            yield self._straight(stmt.body)
            self._held.release([buffer])
            b.call("llvm.lifetime.end.p0", VOID, pointer)
        else:
            b.module.add("tedsl_acquire", "declare noalias align 64 ptr @tedsl_acquire(i64)")
            pointer = self._from_heap("tedsl_acquire", stmt, shape)
            self.memories[buffer] = Memory(pointer, element)
            with self._finally(lambda: b.call("tedsl_release", VOID, pointer)):
                yield self.run(stmt.body)
        del self.memories[buffer]
        if outer:
            self.memories[buffer] = outer

    @contextmanager
    def _finally(self, clean_up: Callable[[], object]) -> Iterator[None]:
        b, outer, after = self.b, self.on_failure, self.b.label("after")
        self.on_failure = b.label("unwind")
        yield
        clean_up()
        b.jump(after)
        b.start(self.on_failure)
        clean_up()
        b.jump(outer)
        b.start(after)
        self.on_failure = outer

    def _from_heap(self, allocator: str, stmt: Allocate, shape: list[Value], *pool: Value) -> Value:
        b, size = self.b, const(I64, dtypes.itemsize(stmt.buffer.dtype))
        for extent in shape:
            product, overflowed = self._multiply(size, b.intrinsic("smax", extent, 0))
            size = b.select(overflowed, _MAX_BYTES, product)
        # No allocator finds `_MAX_BYTES`, so one test catches every way of asking for too much.
        size = b.select(
            self.overflows(stmt.shape), _MAX_BYTES, b.intrinsic("smin", size, _MAX_BYTES)
        )
        pointer = b.call(allocator, PTR, *pool, b.intrinsic("smax", size, 1))
        with b.when(b.compare("eq", pointer, NULL), rare=True):
            sizes = [part for extent in shape for part in (extent, ", ")][:-1]
            name = f"not enough memory for {stmt.buffer.name}, a {stmt.buffer.dtype} array"
            self.fail("MemoryError", f"{name} of shape [", *sizes, "]")
        return pointer

    def overflows(self, sizes: Sequence[Expr]) -> Value:
        """Whether some product in these sizes is too large to be one."""
        b, result = self.b, const(I1, False)
        for node in walk(*sizes, enter=lambda node: isinstance(node, Expr)):
            match node:
                case Binary("mul", x, y) if node.dtype == "int64" and not node.reads:
                    product, overflowed = self._multiply(*self.values_of(x, y))
                    large = b.compare("sgt", product, _MAX_BYTES)
                    result = b.op("or", result, b.op("or", overflowed, large))
        return result

    def _multiply(self, x: Value, y: Value) -> tuple[Value, Value]:
        b, pair = self.b, I64._replace(element="{i64, i1}")
        both = b.call("llvm.smul.with.overflow.i64", pair, x, y)
        return b.emit(I64, f"extractvalue {both}, 0"), b.emit(I1, f"extractvalue {both}, 1")
