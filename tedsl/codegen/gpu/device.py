"""The code of one thread. It is all scalar: LLVM joins neighbouring accesses that are aligned."""

import math
import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

from tedsl.arith import polynomial
from tedsl.arith.ranges import Ranges, holds
from tedsl.codegen.gpu.launches import ALIGNMENT, LaunchShape, size_in_bytes
from tedsl.codegen.gpu.scalar import ScalarStatements
from tedsl.codegen.llvm.control import is_index
from tedsl.codegen.llvm.conversions import IN_MEMORY, IN_REGISTER
from tedsl.codegen.llvm.lanes import Lanes
from tedsl.codegen.llvm.memory import Memory
from tedsl.codegen.llvm.unit import Unit
from tedsl.ir import (
    Allocate,
    Atomic,
    Barrier,
    Binary,
    Buffer,
    Cast,
    Const,
    Expr,
    For,
    Load,
    Node,
    Recursive,
    Shuffle,
    Stmt,
    Store,
    dtypes,
    find,
    loads,
    unwind,
)
from tedsl.llvm.builder import Builder, Module
from tedsl.llvm.values import I1, I8, I32, I64, NULL, PTR, VOID, Type, Value, const
from tedsl.target.cuda import LOCAL_BYTES, MOST_ALONG, MOST_THREADS, WARP

_SHARED = f"@tedsl_shared = external addrspace(3) global [0 x i8], align {ALIGNMENT}"
_ATOMIC = 'syncscope("device") monotonic'
_SMALL = 2**30  # Elements. An offset within so small an array fits in 32 bits.


class DeviceModule(Module):
    """Every function is inlined, since a call on a GPU goes through slow memory."""

    def function(
        self, name: str, result: Type, params: Sequence[Type], attributes: str = "", **options: Any
    ) -> Builder:
        return super().function(name, result, params, "alwaysinline", **options)

    def __str__(self) -> str:
        """A name in PTX has no dots, and LLVM would leave them in."""
        return re.sub(r"@tedsl[.\w]+", lambda name: name[0].replace(".", "_"), super().__str__())

    def kernel(
        self, name: str, params: Sequence[Type], private: Sequence[bool], threads: int
    ) -> Builder:
        """The `private` pointers are those whose memory no other thread changes meanwhile."""
        values = [Value(type, f"%p{n}") for n, type in enumerate(params)]
        marks = ["noalias " * alone for alone in private] + [""] * len(params)
        listed = ", ".join(
            f"{x.type} {mark}{x.text}" for x, mark in zip(values, marks, strict=False)
        )
        # LLVM would make a memcpy of some loops, and a loop over bytes of that.
        attributes = f'nounwind "no-builtins" "nvvm.maxntid"="{threads}"'
        header = f"define ptx_kernel void @{name}({listed}) {attributes}"
        self._items[name] = builder = Builder(self, header)
        builder.params = values
        return builder


def emit_kernel(unit: Unit, name: str, launch: LaunchShape) -> None:
    """Add a launch's function to a unit whose module is a `DeviceModule`."""
    assert isinstance(unit.module, DeviceModule)
    # LLVM would move an access through a `noalias` pointer past a barrier.
    stores = find(Store, launch.body) if find(Barrier, launch.body) else find(Atomic, launch.body)
    contested = {target.buffer for store in stores for target in store.targets}
    types = [PTR] * len(launch.buffers) + [_as_parameter(var.dtype) for var in launch.scalars]
    threads = launch.threads.value if isinstance(launch.threads, Const) else MOST_THREADS
    private = [buffer not in contested for buffer in launch.buffers]
    b = unit.module.kernel(name, types + [PTR] * launch.fails, private, threads)
    unwind(_Thread(unit, b, launch).run(launch.body))
    b.ret()


def _as_parameter(dtype: str) -> Type:
    return I8 if dtype == dtypes.BOOL else IN_REGISTER[dtype]


class _Thread(ScalarStatements):
    def __init__(self, unit: Unit, b: Builder, launch: LaunchShape) -> None:
        super().__init__(unit, b, b.params[-1] if launch.fails else NULL)
        self._launch, self._ranges, self._local_bytes = launch, Ranges(lambda _: None), 0
        params = iter(b.params)
        for buffer in launch.buffers:
            self.memories[buffer] = Memory(next(params), IN_MEMORY[buffer.dtype])
        for var in launch.scalars:
            self.bind(var, b.resize(next(params), I1) if var.dtype == dtypes.BOOL else next(params))
        for buffer, offset in launch.offsets.items():
            b.module.add("tedsl_shared", _SHARED)
            start = b.emit(PTR, "addrspacecast ptr addrspace(3) @tedsl_shared to ptr")
            pointer = b.offset(start, I8, *self.values_of(offset))
            self.memories[buffer] = Memory(pointer, IN_MEMORY[buffer.dtype])
        for kind, loop in launch.loops.items():
            name = (
                f"llvm.nvvm.read.ptx.sreg.{'tid' if kind.is_thread else 'ctaid'}.{kind.value[-1]}"
            )
            b.module.add(name, f"declare i32 @{name}()")
            stop = loop.stop if isinstance(loop.stop, Const) else Const(MOST_ALONG[kind])
            index = b.emit(I32, f"call range(i32 0, {stop.value}) i32 @{name}()")
            self.bind(loop.var, b.resize(index, I64, signed=False))
            self._ranges = self._ranges.inside(loop.replace(stop=stop))

    def memory(self, buffer: Buffer) -> Memory:
        """A large constant is a parameter."""
        found = self.memories.get(buffer)
        return found if isinstance(found, Memory) else super().memory(buffer)

    def repeat(self, loop: For) -> Recursive[None]:
        outside, self._ranges = self._ranges, self._ranges.inside(loop)
        yield super().repeat(loop)
        self._ranges = outside

    def emit(self, stmt: Stmt) -> Recursive[None]:
        b = self.b
        match stmt:
            case Atomic((target,), (value,)) if not self.memory(target.buffer).private:
                yield self._update(target, value)
            case Store(targets, values):
                with self.reading():
                    operands = yield self.evaluate(*values, *(x.indices[0] for x in targets))
                    for target, value in zip(targets, operands, strict=False):
                        self._write(target, self.arithmetic.to_memory(value, target.dtype))
            case Shuffle(target, source, distance):
                own, _ = self.values_of(source, *target.indices)
                bits = self.arithmetic.to_memory(own, source.dtype)
                self._write(target, self._shuffled(bits, distance))
            case Barrier():
                b.call("llvm.nvvm.barrier.cta.sync.aligned.all", VOID, const(I32, 0))
            case Allocate(buffer, _, body):
                count = max(self._reserve(stmt) // dtypes.itemsize(buffer.dtype), 1)
                pointer = b.alloca(IN_MEMORY[buffer.dtype], count, ALIGNMENT)
                self.memories[buffer] = Memory(pointer, IN_MEMORY[buffer.dtype], count)
                yield self.run(body)
            case _:
                raise AssertionError(f"a launch holds no {type(stmt).__name__}")

    def _reserve(self, stmt: Allocate) -> int:
        """The bytes of an array that each thread has to itself."""
        size, name = size_in_bytes(stmt), stmt.buffer.name
        if not isinstance(size, Const):
            raise self._launch.refusal(
                f"each thread would keep {name}, whose shape, {list(stmt.shape)}, is not constant"
            )
        self._local_bytes += size.value
        if self._local_bytes > LOCAL_BYTES:
            raise self._launch.refusal(
                f"with {name}, each thread would keep {self._local_bytes} bytes, and the limit is "
                f"{LOCAL_BYTES}"
            )
        return int(size.value)

    def _operate(self, node: Node) -> Lanes:
        match node:
            case Load(buffer):
                (address, alignment), type = self._address(node), IN_MEMORY[buffer.dtype]
                value = self.b.emit(type, f"load {type}, {address}, align {alignment}")
                return self.arithmetic.from_memory(value, buffer.dtype)
            case Binary("floordiv" | "mod" as op, x, y) if node.dtype == dtypes.INDEX:
                # A GPU has 32-bit integers, and makes wider ones of several.
                if all(holds("uint32", self._ranges.of(operand)) for operand in (x, y)):
                    if isinstance(y, Const) and y.value:
                        top, opcode = (
                            self.b.resize(self.values[x], I32),
                            {"mod": "urem"}.get(op, "udiv"),
                        )
                        return self.b.resize(self.b.op(opcode, top, y.value), I64, signed=False)
                return self.arithmetic.binary(op, node.dtype, self.values[x], self.values[y])
        return super()._operate(node)

    def _write(self, target: Load, value: Value) -> None:
        address, alignment = self._address(target)
        self.b.do(f"store {value}, {address}, align {alignment}")

    def _address(self, element: Load) -> tuple[Value, int]:
        """Where an element is, whose index has been evaluated, and how that is aligned.

        The constant term is added last, so that LLVM sees which accesses are neighbours.
        """
        b, buffer, (index,) = self.b, element.buffer, element.indices
        memory, size = self.memory(buffer), dtypes.itemsize(buffer.dtype)
        if not is_index(index):
            return b.offset(memory.pointer, memory.element, self.values[index]), size
        whole = polynomial(index)
        moving = whole - whole.constant
        count = math.prod(x.value if isinstance(x, Const) else _SMALL for x in buffer.shape)
        offset = moving.expr()
        if count < _SMALL and moving.terms and all(abs(x) < _SMALL for x in whole.terms.values()):
            terms: list[Expr] = [
                math.prod((Cast(atom, "int32") for atom in atoms), start=Const(factor, "int32"))
                for atoms, factor in moving.terms.items()
            ]
            offset = Cast(reduce(Expr.__add__, terms), dtypes.INDEX)
        address = b.offset(memory.pointer, memory.element, *self.values_of(offset))
        alignment = math.gcd(ALIGNMENT, *(factor * size for factor in whole.terms.values()))
        return b.offset(address, memory.element, whole.constant), alignment

    def _shuffled(self, value: Value, distance: int) -> Value:
        """The value in the lane whose number differs from this one's by the bits of `distance`."""
        b, wide = self.b, I64 if value.type.bits == 64 else I32
        bits = b.resize(b.cast("bitcast", value, value.type.integer), wide, signed=False)
        everyone, rest = const(I32, -1), (const(I32, distance), const(I32, WARP - 1))
        result = const(wide, 0)
        for shift in range(0, wide.bits, 32):
            word = b.resize(b.op("lshr", bits, shift), I32)
            word = b.call("llvm.nvvm.shfl.sync.bfly.i32", I32, everyone, word, *rest)
            result = b.op("or", result, b.op("shl", b.resize(word, wide, signed=False), shift))
        return b.cast("bitcast", b.resize(result, value.type.integer), value.type)

    def _update(self, target: Load, value: Expr) -> Recursive[None]:
        """`target = value`, atomically: by one instruction if there is one, or by retrying."""
        b, dtype = self.b, target.dtype
        with self.scope():
            yield self.evaluate(*target.indices)
            address, _ = self._address(target)
            if (opcode := _instruction(target, value)) and isinstance(value, Binary):
                (item,) = yield self.evaluate(value.a if value.b is target else value.b)
                b.emit(item.type, f"atomicrmw {opcode} {address}, {item} {_ATOMIC}")
                return
            # A narrow element is changed within its word.
            element = IN_MEMORY[dtype]
            word = I64 if element.bits == 64 else I32
            within = b.op("and", b.cast("ptrtoint", address, I64), word.bits // 8 - 1)
            address = b.offset(address, I8, b.op("sub", 0, within))
            shift = b.resize(b.op("mul", within, 8), word)
            first = b.emit(word, f"load atomic {word}, {address} {_ATOMIC}, align {word.bits // 8}")
            before, again, after = b.block, b.label("again"), b.label("updated")
            b.jump(again)
            b.start(again)
            seen = b.phi((first, before))
            old = b.resize(b.op("lshr", seen.value, shift), element.integer)
            self.remember(
                target, self.arithmetic.from_memory(b.cast("bitcast", old, element), dtype)
            )
            new = self.arithmetic.to_memory((yield self.evaluate(value))[0], dtype)
            change = b.op("xor", old, b.cast("bitcast", new, element.integer))
            wanted = b.op(
                "xor", seen.value, b.op("shl", b.resize(change, word, signed=False), shift)
            )
            swap = b.emit(word, f"cmpxchg {address}, {seen.value}, {wanted} {_ATOMIC} monotonic")
            pair = f"extractvalue {{{word}, i1}} {swap.text}"
            seen.add(b.emit(word, f"{pair}, 0"), b.block)
            b.branch(b.emit(I1, f"{pair}, 1"), after, again)
            b.start(after)

    def fail(self, error: str, *message: str | Value) -> None:
        """Report, and go on."""
        self.on_failure = self.b.label("reported")
        super().fail(error, *message)
        self.b.start(self.on_failure)


def _instruction(target: Load, value: Expr) -> str | None:
    """The `atomicrmw` that does an update, if the GPU has it."""
    if not isinstance(value, Binary) or dtypes.itemsize(value.dtype) < 4:
        return None
    if target not in value.children or target in loads(value.a if value.b is target else value.b):
        return None
    if dtypes.is_float(value.dtype):
        return "fadd" if value.op == "add" else None
    unsigned = "u" * (value.dtype in dtypes.UNSIGNED)
    return {"add": "add", "min": f"{unsigned}min", "max": f"{unsigned}max"}.get(value.op)
