"""A CPU's functions: their stack, their threads, their calls, and where long ones are cut."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from math import inf, prod

from tedsl.codegen.llvm.conversions import IN_MEMORY, IN_REGISTER
from tedsl.codegen.llvm.heap import MAX_BYTES, HeapStatements
from tedsl.codegen.llvm.memory import Memory
from tedsl.codegen.llvm.statements import buffers_in
from tedsl.codegen.llvm.unit import Unit
from tedsl.ir import (
    Allocate,
    CallIntrinsic,
    For,
    Invoke,
    LoopKind,
    Program,
    Recursive,
    Stmt,
    Timed,
    Var,
    View,
    block,
    dtypes,
    new_var,
)
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import I32, I64, PTR, VOID, Type, Value

# What a function may keep on the stack. Register tiles get more, as the heap would ruin them.
_STACK_BYTES, _STACK_BYTES_WITH_TILES, _TILE_BYTES = 64 << 10, 192 << 10, 4 << 10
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
        function = CpuStatements(unit, b, next(params))
        for buffer in program.buffers:
            function.memories[buffer] = Memory(next(params), IN_MEMORY[buffer.dtype])
        for var in program.scalars:
            function.bind(var, next(params))
        function.outputs = program.outputs
        yield function.run(program.body)
        function.finish()
    return unit.functions[program]


class CpuStatements(HeapStatements):
    """Emits the statements of one function, and the functions that it cuts out of them."""

    def __init__(self, unit: Unit, b: Builder, report: Value) -> None:
        super().__init__(unit, b, report)
        self._stack_bytes = self._nests = self._depth = 0

    def _other(self, stmt: Stmt) -> Recursive[None]:
        b = self.b
        match stmt:
            case For():
                yield self._for(stmt)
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
                yield from super()._other(stmt)

    def _block(self, stmts: Sequence[Stmt]) -> Recursive[None]:
        if sum(isinstance(stmt, Invoke | Timed) for stmt in stmts) <= _CALLS_PER_FUNCTION:
            yield from super()._block(stmts)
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
        buffers, memories, free = buffers_in(stmt), {}, set(stmt.variables)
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
        inner = CpuStatements(self.unit, b, next(params))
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
        count = max(prod(max(size.known, 0) for size in shape), 1) if known else MAX_BYTES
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
