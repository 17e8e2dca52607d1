"""The code that makes a program's launches. It calls the driver through a `CudaCall`."""

from collections.abc import Sequence

from tedsl.codegen.cpu.program import read_slot
from tedsl.codegen.cpu.statements import parameter_types
from tedsl.codegen.gpu.launches import LaunchShape
from tedsl.codegen.gpu.scalar import ScalarStatements
from tedsl.codegen.llvm.conversions import IN_MEMORY
from tedsl.codegen.llvm.lanes import Lanes
from tedsl.codegen.llvm.memory import Memory
from tedsl.codegen.llvm.unit import Unit
from tedsl.cuda_call import OUT_OF_MEMORY, CudaCall
from tedsl.ir import (
    Allocate,
    Buffer,
    Contents,
    Invoke,
    Launch,
    Load,
    Node,
    Program,
    Recursive,
    Stmt,
    dtypes,
    unwind,
)
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import I1, I8, I32, I64, NULL, PTR, Value, const
from tedsl.target.cpu import Cpu
from tedsl.target.cuda import MOST_ALONG, Gpu


class HostUnit(Unit):
    """Also numbers the launches and the large constants, whose addresses a call looks up."""

    def __init__(self, cpu: Cpu, gpu: Gpu) -> None:
        super().__init__(cpu)
        self.gpu = gpu
        self.launches: list[LaunchShape] = []
        self.constants: dict[str, Contents] = {}


def emit_run(unit: HostUnit, program: Program) -> None:
    """`tedsl_run`, whose `data` has addresses on the device, and last that of the `CudaCall`."""
    b = unit.module.function("tedsl_run", I32, [PTR, PTR, PTR], exported=True)
    data, slots, report = b.params
    function = _Host(unit, b, report, b.load(PTR, data, len(program.params)))
    pointers = [b.load(PTR, data, n) for n, x in enumerate(program.params) if isinstance(x, Buffer)]
    scalars = [read_slot(function, slots, n, var.dtype) for n, var in enumerate(program.scalars)]
    name = unwind(_function(unit, program))
    b.ret(b.call(name, I32, report, *pointers, *scalars, function.call))


def _function(unit: HostUnit, program: Program) -> Recursive[str]:
    if program not in unit.functions:
        unit.functions[program] = name = unit.symbol("program")
        b = unit.module.function(name, I32, [*parameter_types(program), PTR], "noinline")
        params = iter(b.params)
        function = _Host(unit, b, next(params), b.params[-1])
        for buffer in program.buffers:
            function.memories[buffer] = Memory(next(params), IN_MEMORY[buffer.dtype])
        for var in program.scalars:
            function.bind(var, next(params))
        function.outputs = program.outputs
        yield function.run(program.body)
        function.finish()
    return unit.functions[program]


def _field(b: Builder, call: Value, name: str) -> Value:
    return b.offset(call, I8, getattr(CudaCall, name).offset)


def _driver(b: Builder, call: Value, name: str, *args: Value | str) -> Value:
    """Call a function of the driver, and give its status. A string names a field of the call."""
    values = [b.load(PTR, _field(b, call, x)) if isinstance(x, str) else x for x in (name, *args)]
    return b.call_pointer(values[0], I32, *values[1:])


class _Host(ScalarStatements):
    unit: HostUnit

    def __init__(self, unit: HostUnit, b: Builder, report: Value, call: Value) -> None:
        super().__init__(unit, b, report)
        self.call = call

    def emit(self, stmt: Stmt) -> Recursive[None]:
        match stmt:
            case Launch():
                yield self._launch(LaunchShape.of(stmt))
            case Allocate():
                yield self._allocate(stmt)
            case Invoke(callee, buffers, scalars):
                name = yield _function(self.unit, callee)
                pointers = [self.memory(buffer).pointer for buffer in buffers]
                self._call(name, self.report, *pointers, *self.values_of(*scalars), self.call)
            case _:
                raise AssertionError(f"the host runs no {type(stmt).__name__}")

    def memory(self, buffer: Buffer) -> Memory:
        if not buffer.contents:
            return super().memory(buffer)
        constants = self.unit.constants
        constants.setdefault(buffer.contents.digest, buffer.contents)
        address = self._entry("constants", list(constants).index(buffer.contents.digest))
        return Memory(address, IN_MEMORY[buffer.dtype])

    def _entry(self, table: str, number: int) -> Value:
        return self.b.load(PTR, self.b.load(PTR, _field(self.b, self.call, table)), number)

    def _require(self, name: str, *args: Value | str) -> None:
        """Call the driver. If that fails, keep its status and stop."""
        b = self.b
        status = _driver(b, self.call, name, *args)
        with b.when(b.compare("ne", status, 0), rare=True):
            b.store(status, _field(b, self.call, "status"))
            b.jump(self.on_failure)

    def _launch(self, launch: LaunchShape) -> Recursive[None]:
        b, function = self.b, self._entry("functions", len(self.unit.launches))
        self.unit.launches.append(launch)
        for check in launch.checks(self.unit.gpu):
            yield self.run(check)
        arguments = [self.memory(buffer).pointer for buffer in launch.buffers]
        arguments += [
            b.cast("zext", x, I8) if x.type == I1 else x for x in self.values_of(*launch.scalars)
        ]
        arguments += [b.load(PTR, _field(b, self.call, "report"))] * launch.fails
        cells, addresses = (b.alloca(I64, len(arguments) + 1) for _ in range(2))
        for n, argument in enumerate(arguments):
            b.store(argument, cell := b.offset(cells, I64, n))
            b.store(cell, addresses, n)
        axes = sorted(MOST_ALONG, key=lambda kind: kind.value)
        sizes = [
            b.resize(x, I32) for x in self.values_of(*map(launch.extent, axes), launch.shared_bytes)
        ]
        self._require("cuLaunchKernel", function, *sizes, "stream", addresses, NULL)

    def _operate(self, node: Node) -> Lanes:
        """To learn a size from data, the host waits for the device."""
        if not isinstance(node, Load):
            return super()._operate(node)
        b, memory = self.b, self.memory(node.buffer)
        source = b.offset(memory.pointer, memory.element, self.values[node.indices[0]])
        cell, size = b.alloca(I64), const(I64, dtypes.itemsize(node.dtype))
        self._require("cuMemcpyDtoHAsync_v2", cell, source, size, "stream")
        self._require("cuStreamSynchronize", "stream")
        return self.arithmetic.from_memory(b.load(memory.element, cell), node.dtype)

    def _allocate(self, stmt: Allocate) -> Recursive[None]:
        b, buffer, shape = self.b, stmt.buffer, self.values_of(*stmt.shape)
        record = self.memory(buffer).pointer if buffer in self.outputs else None
        pointer = self._from_heap(_allocator(b), stmt, shape, self.call)
        self.memories[buffer] = Memory(pointer, IN_MEMORY[buffer.dtype])
        if record is None:
            with self._finally(lambda: _driver(b, self.call, "cuMemFreeAsync", pointer, "stream")):
                yield self.run(stmt.body)
            return
        self.unit.late_outputs.add(buffer)
        fields: Sequence[Value] = [pointer, *(b.intrinsic("smax", size, 0) for size in shape)]
        for place, value in enumerate(fields):
            b.store(value, record, place)
        yield self.run(stmt.body)


def _allocator(caller: Builder) -> str:
    """A function that gives memory on the device, or null. It keeps any reason but a lack."""
    if "allocate" not in caller.module:
        b = caller.module.function("allocate", PTR, [PTR, I64], "noinline")
        (call, size), cell = b.params, b.alloca(PTR)
        status = _driver(b, call, "cuMemAllocFromPoolAsync", cell, size, "pool", "stream")
        b.store(
            b.select(b.compare("eq", status, OUT_OF_MEMORY), 0, status), _field(b, call, "status")
        )
        b.ret(b.select(b.compare("eq", status, 0), b.load(PTR, cell), NULL))
    return "allocate"
