"""A small typed builder of LLVM IR text.

    module = Module()
    b = module.function("twice", F32, [F32])
    b.ret(b.op("fmul", b.params[0], 2.0))

Wherever an instruction has several operands of one type, all but one may be Python numbers, and
scalars are splatted to match vectors.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tedsl.llvm.values import (
    I1,
    I32,
    I64,
    PTR,
    VOID,
    Operand,
    Type,
    Value,
    const,
    const_vector,
    literal,
)


class Module:
    """Functions, declarations and globals, each kept once by name, in order of first use."""

    def __init__(
        self, has_fma: bool = False, attributes: str = "", features: Sequence[str] = ()
    ) -> None:
        self.has_fma, self.features = has_fma, frozenset(features)
        self.attributes = attributes
        """Given to every function."""
        self._items: dict[str, Builder | str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._items

    def function(
        self,
        name: str,
        result: Type,
        params: Sequence[Type],
        attributes: str = "",
        *,
        exported: bool = False,
        noalias: bool = False,
    ) -> Builder:
        """Start a definition. Test `name in module` first if it may exist already."""
        assert name not in self._items, name
        values = [Value(type, f"%p{i}") for i, type in enumerate(params)]
        listed = (f"ptr noalias {v.text}" if noalias and v.type == PTR else str(v) for v in values)
        linkage = "" if exported else "internal "
        header = f"define {linkage}{result} @{name}({', '.join(listed)}) nounwind"
        self._items[name] = builder = Builder(self, f"{header} {attributes} {self.attributes}")
        builder.params, builder.address = values, Value(PTR, f"@{name}")
        return builder

    def add(self, name: str, line: str) -> Value:
        """Add a global or a declaration, unless the name is taken, and give its address."""
        self._items.setdefault(name, line)
        return Value(PTR, f"@{name}")

    def table(self, name: str, element: Type, numbers: Sequence[int | float]) -> Value:
        """The address of a constant array."""
        if name not in self._items:
            listed = ", ".join(f"{element} {literal(element, n)}" for n in numbers)
            self.add(name, f"@{name} = private constant [{len(numbers)} x {element}] [{listed}]")
        return Value(PTR, f"@{name}")

    def __str__(self) -> str:
        return "\n".join(map(str, self._items.values())) + "\n"


class Phi(NamedTuple):
    """A phi node that can be given more incoming values later."""

    value: Value
    lines: list[str]
    position: int

    def add(self, value: Value, block: str) -> None:
        separator = ", " if self.lines[self.position].endswith("]") else " "
        self.lines[self.position] += f"{separator}[{value.text}, %{block}]"


class Builder:
    """Appends instructions to one function. `block` is the label of the block being written."""

    params: list[Value]
    address: Value

    def __init__(self, module: Module, header: str) -> None:
        self.module, self.has_fma, self.block = module, module.has_fma, "entry"
        self._header = header
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def __str__(self) -> str:
        return "\n".join([self._header + " {", "entry:", *self._allocas, *self._lines, "}"])

    def emit(self, type: Type, instruction: str) -> Value:
        """Any instruction with a result, as text."""
        self._count += 1
        self._lines.append(f"  %v{self._count} = {instruction}")
        return Value(type, f"%v{self._count}")

    def do(self, instruction: str) -> None:
        """Any instruction without a result, as text."""
        self._lines.append("  " + instruction)

    # Arithmetic

    def unify(self, *operands: Operand) -> list[Value]:
        """The operands as values of one type."""
        type = None
        for operand in operands:
            if isinstance(operand, Value) and (type is None or operand.type.lanes):
                type = operand.type
        assert type is not None
        values = [
            self.splat(x, type.lanes) if isinstance(x, Value) else const(type, x) for x in operands
        ]
        assert all(value.type == type for value in values), values
        return values

    def op(self, opcode: str, a: Operand, b: Operand) -> Value:
        """A binary instruction, such as "fadd", "lshr" or "add nsw"."""
        a, b = self.unify(a, b)
        return self.emit(a.type, f"{opcode} {a}, {b.text}")

    def fneg(self, a: Value) -> Value:
        return self.emit(a.type, f"fneg {a}")

    def compare(self, predicate: str, a: Operand, b: Operand) -> Value:
        """icmp ("eq", "slt", "ult", ...) or fcmp ("olt", "une", "uno", ...), by the type."""
        a, b = self.unify(a, b)
        opcode = "fcmp" if a.type.is_float else "icmp"
        return self.emit(a.type.of(I1), f"{opcode} {predicate} {a}, {b.text}")

    def select(self, condition: Value, a: Operand, b: Operand) -> Value:
        a, b = self.unify(a, b)
        if condition.type.lanes:
            a, b = self.splat(a, condition.type.lanes), self.splat(b, condition.type.lanes)
        return self.emit(a.type, f"select {condition}, {a}, {b}")

    def cast(self, opcode: str, value: Value, element: Type) -> Value:
        """Convert lane by lane, by "bitcast", "sitofp", "fpext", "zext", "trunc", ..."""
        type = value.type.of(element)
        return value if type == value.type else self.emit(type, f"{opcode} {value} to {type}")

    def resize(self, value: Value, element: Type, signed: bool = True) -> Value:
        """An integer truncated or extended to another width."""
        wider = "sext" if signed else "zext"
        return self.cast("trunc" if element.bits < value.type.bits else wider, value, element)

    def call(self, name: str, result: Type, *args: Value) -> Value:
        """Call a function of the module, or else declare an external one."""
        if name not in self.module:
            types = ", ".join(str(arg.type) for arg in args)
            self.module.add(name, f"declare {result} @{name}({types})")
        return self.call_pointer(Value(PTR, f"@{name}"), result, *args)

    def call_pointer(self, function: Value, result: Type, *args: Value) -> Value:
        instruction = f"call {result} {function.text}({', '.join(map(str, args))})"
        if result != VOID:
            return self.emit(result, instruction)
        self.do(instruction)
        return Value(VOID, "")

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """An intrinsic whose operands and result share a type: "fma", "fabs", "smin", ..."""
        values = self.unify(*operands)
        return self.call(f"llvm.{name}.{values[0].type.suffix}", values[0].type, *values)

    # Vectors

    def splat(self, value: Value, lanes: int) -> Value:
        """A scalar in every lane. A vector, or any value if `lanes` is 0, stays as it is."""
        if value.type.lanes or not lanes:
            return value
        type = value.type.vector(lanes)
        if value.known is not None:
            return Value(type, f"splat ({value})", value.known)
        first = self.emit(type, f"insertelement {type} poison, {value}, i64 0")
        mask = f"<{lanes} x i32> zeroinitializer"
        return self.emit(type, f"shufflevector {first}, {type} poison, {mask}")

    def shuffle(self, a: Value, picks: Sequence[int | None], b: Value | None = None) -> Value:
        """Lanes picked from `a` followed by `b`."""
        other = b or f"{a.type} poison"
        mask = const_vector(I32, picks)
        return self.emit(a.type.vector(len(picks)), f"shufflevector {a}, {other}, {mask}")

    def extract(self, vector: Value, lane: Value | int) -> Value:
        lane = lane if isinstance(lane, Value) else const(I64, lane)
        return self.emit(vector.type.scalar, f"extractelement {vector}, {lane}")

    def insert(self, vector: Value, value: Value, lane: Value | int) -> Value:
        lane = lane if isinstance(lane, Value) else const(I64, lane)
        return self.emit(vector.type, f"insertelement {vector}, {value}, {lane}")

    def any(self, mask: Value) -> Value:
        """Whether some lane is true."""
        if not mask.type.lanes:
            return mask
        return self.call(f"llvm.vector.reduce.or.{mask.type.suffix}", I1, mask)

    # Memory

    def alloca(self, type: Type, count: int = 1, align: int = 0) -> Value:
        """Stack memory, reserved once in the entry block."""
        self._count += 1
        aligned = f", align {align}" if align else ""
        whole = type if count == 1 else f"[{count} x {type}]"
        self._allocas.append(f"  %v{self._count} = alloca {whole}{aligned}")
        return Value(PTR, f"%v{self._count}")

    def offset(self, pointer: Value, element: Type, index: Value | int) -> Value:
        """The address of `pointer[index]`; a vector of them, for a vector of indices."""
        index = index if isinstance(index, Value) else const(I64, index)
        if index.known == 0 and not index.type.lanes:
            return pointer
        return self.emit(index.type.of(PTR), f"getelementptr {element}, {pointer}, {index}")

    def load(self, type: Type, pointer: Value, index: Value | int = 0) -> Value:
        """`pointer[index]`, counted in elements, and aligned as one element is."""
        address = self.offset(pointer, type.scalar, index)
        return self.emit(type, f"load {type}, {address}, align {max(type.bits // 8, 1)}")

    def store(self, value: Value, pointer: Value, index: Value | int = 0) -> None:
        address = self.offset(pointer, value.type.scalar, index)
        # LLVM for Arm aborts on a plain store of three bytes that were narrowed from 64 bits.
        kind = "volatile " if value.type.element == "i8" and value.type.lanes % 4 == 3 else ""
        self.do(f"store {kind}{value}, {address}, align {max(value.type.bits // 8, 1)}")

    # Control flow

    def label(self, hint: str = "block") -> str:
        self._count += 1
        return f"{hint}{self._count}"

    def start(self, label: str) -> None:
        """Begin a block. The one before must have ended with a jump, branch or return."""
        self._lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Value, then: str, otherwise: str, rare: bool = False) -> None:
        """If `rare`, the condition seldom holds."""
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
        self.do(f"br {condition}, label %{then}, label %{otherwise}{weights}")

    def ret(self, value: Value | None = None) -> None:
        self.do(f"ret {value or 'void'}")

    def phi(self, *incoming: tuple[Value, str]) -> Phi:
        """A value that depends on the block that control came from."""
        type = incoming[0][0].type
        phi = Phi(self.emit(type, f"phi {type}"), self._lines, len(self._lines) - 1)
        for value, block in incoming:
            phi.add(value, block)
        return phi

    def leave_if(self, condition: Value, label: str, rare: bool = True) -> None:
        """Go to `label` if the condition holds, and otherwise carry on in a new block."""
        onward = self.label("next")
        self.branch(condition, label, onward, rare)
        self.start(onward)

    @contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[None]:
        """Run what the `with` block emits only if a scalar condition holds. It may return."""
        then, after = self.label("then"), self.label("after")
        self.branch(condition, then, after, rare)
        self.start(then)
        yield
        if not self._lines[-1].startswith(("  ret ", "  br ")):
            self.jump(after)
        self.start(after)

    @contextmanager
    def loop(self, start: Operand, stop: Operand) -> Iterator[Value]:
        """Repeat what the `with` block emits for each integer from `start` up to `stop`."""
        start, stop = (x if isinstance(x, Value) else const(I64, x) for x in (start, stop))
        before, body, after = self.block, self.label("loop"), self.label("done")
        self.branch(self.compare("slt", start, stop), body, after)
        self.start(body)
        counter = self.phi((start, before))
        yield counter.value
        following = self.op("add nsw", counter.value, 1)
        counter.add(following, self.block)
        self.branch(self.compare("slt", following, stop), body, after)
        self.start(after)
