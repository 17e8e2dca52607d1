"""Code for expressions. Methods that may go deep are generators, run by `tedsl.ir.unwind`."""

from contextlib import nullcontext
from functools import partial
from typing import Any

from tedsl.arith import Facts, exact
from tedsl.codegen.llvm import division, nibbles
from tedsl.codegen.llvm.constants import constant_address
from tedsl.codegen.llvm.control import cannot_wrap, is_index
from tedsl.codegen.llvm.conversions import IN_MEMORY, IN_REGISTER
from tedsl.codegen.llvm.lanes import ALWAYS, Lanes, Linear, Mask, is_uniform, linear_op, materialize
from tedsl.codegen.llvm.memory import Memory, MemoryAccess, records_of
from tedsl.codegen.llvm.plan import Plan
from tedsl.codegen.llvm.reductions import Reductions, given
from tedsl.codegen.llvm.unit import Unit
from tedsl.ir import (
    Binary,
    Buffer,
    Cast,
    Checked,
    Compare,
    Const,
    Expr,
    Failure,
    Load,
    Node,
    Recursive,
    Reduced,
    Reduction,
    Reinterpret,
    Select,
    Unary,
    View,
    unwind,
    walk,
)
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import I1, I8, I32, I64, Type, Value, const, const_vector


def _is_fixed(node: Node) -> bool:
    return not node.reads and all(var.kind == "size" for var in node.variables)


class Expressions(Reductions):
    """Evaluates expressions, each shared node once in the blocks that its value reaches."""

    def __init__(self, unit: Unit, b: Builder, report: Value) -> None:
        super().__init__(unit, b, report)
        self.memories: dict[Buffer, Memory | View] = {}

    def values_of(self, *exprs: Expr) -> list[Any]:
        """The operands of one statement."""
        with self.reading():
            return unwind(self.evaluate(*exprs))

    def memory(self, buffer: Buffer) -> Memory:
        """Views are worked out where they are used, so that thousands cost no registers."""
        if buffer.contents:
            return Memory(constant_address(self.b, buffer.contents), IN_MEMORY[buffer.dtype])
        found, offsets = self.memories[buffer], []
        while isinstance(found, View):
            offsets.append(found.offset)
            found = self.memories[found.base]
        if not offsets:
            return found
        pointer = found.pointer
        for offset in self.values_of(*offsets):
            pointer = self.b.offset(pointer, I8, offset)
        return Memory(pointer, IN_MEMORY[buffer.dtype])

    def access(self, buffer: Buffer, index: Lanes) -> MemoryAccess:
        return MemoryAccess(self.b, self.unit.target, self.memory(buffer), index, self.mask)

    def evaluate(self, *roots: Expr) -> Recursive[list[Any]]:
        """Cheap arithmetic is safe anywhere, so it comes first. The rest follows a plan."""
        values, planned = self.values, list[Node]()
        for node in walk(*roots, enter=lambda n: n not in values and type(n) is not Failure):
            if node.reads:
                planned.append(node)
            elif isinstance(node, Expr) and values.keys() >= node.variables:
                if all(x in values for x in node.children) and not self._divides_lanes(node):
                    self.remember(node, self._operate(node))
                else:
                    planned.append(node)
        return (yield from self._follow(Plan(planned), *roots))

    def _divides_lanes(self, node: Expr) -> bool:
        match node:
            case Binary("floordiv" | "mod", x, y) if self.lanes and y.variables:
                return not is_uniform(self.values[x])
        return False

    def _follow(self, plan: Plan, *roots: Expr) -> Recursive[list[Any]]:
        for node in plan.steps(*roots):
            if isinstance(node, Select) and not node.eager:
                value = yield self._select(plan, node)
            elif isinstance(node, Checked):
                yield self._check_once(node)
                (value,) = yield self._follow(plan, node.value)
            elif isinstance(node, Reduction):
                value = yield self.reduce(node)
            else:
                value = self._operate(node)
            self.remember(node, value)
        return [self.values[root] for root in roots]

    def _operate(self, node: Node) -> Lanes:
        """A node whose operands have been evaluated."""
        b, arithmetic = self.b, self.arithmetic
        operands = [self.values[child] for child in node.children]
        match node:
            case Const(value, dtype):
                return const(IN_REGISTER[dtype], value)
            case Load(buffer):
                access = self.access(buffer, *operands)
                if isinstance(access.index, Linear):
                    access.records = records_of(node)
                return arithmetic.from_memory(access.load(), buffer.dtype)
            case Reduced(_, index):
                return operands[0][index]
            case Binary(op) if node.dtype == "int64":
                result = linear_op(b, op, *operands) or self._divide_linear(node, *operands)
                if result:
                    return result
            case Unary("neg") if isinstance(operands[0], Linear):
                return linear_op(b, "sub", const(I64, 0), operands[0]) or operands[0]
            case Compare(op, x, y) if Linear in map(type, operands):
                if all(is_uniform(self.values[side]) or cannot_wrap(side) for side in (x, y)):
                    return self.compare_indices(op, operands[0], operands[1], cannot_wrap(y - x))
        operands = [materialize(b, operand) for operand in operands]
        if (permute := self.unit.target.table_permute) and (nibble := nibbles.nibble_of(node)):
            source = self.values.get(nibble.source)
            if (
                isinstance(source, Value)
                and source.type.lanes % nibbles.LANES == 0 < source.type.lanes
            ):
                return nibbles.looked_up(b, permute, nibble, source)
        match node:
            case Binary("floordiv" | "mod" as op) if self._divides_by_size(node):
                top, size = operands
                return division.divide(b, op, top, size, Facts().nonnegative(exact(node.b)))
            case Binary(op):
                return arithmetic.binary(op, node.dtype, *operands)
            case Compare(op, x):
                return arithmetic.compare(op, x.dtype, *operands)
            case Unary(op):
                return arithmetic.unary(op, node.dtype, *operands)
            case Cast(value, dtype):
                return arithmetic.cast(operands[0], value.dtype, dtype)
            case Reinterpret(value, dtype):
                bits = arithmetic.to_memory(operands[0], value.dtype)
                return arithmetic.from_memory(b.cast("bitcast", bits, IN_MEMORY[dtype]), dtype)
            case Select():
                return b.select(*operands)
        raise AssertionError(f"a finalized program holds no {type(node).__name__}")

    def _divide_linear(self, node: Binary, x: Lanes, y: Lanes) -> Value | None:
        """Divide the base once, and leave only small numbers to divide in 32-bit lanes."""
        if node.op not in ("floordiv", "mod") or not isinstance(x, Linear) or x.scale:
            return None
        if not (is_uniform(y) and y.known and 0 < y.known < 2**29 and cannot_wrap(node.a)):
            return None
        b, divide = self.b, self.arithmetic.binary
        left_over = b.resize(divide("mod", "int64", x.base, y), I32)
        small = b.op("add", left_over, const_vector(I32, x.offsets))
        part = b.resize(divide(node.op, "int32", small, const(I32, y.known)), I64)
        return (
            part if node.op == "mod" else b.op("add", divide("floordiv", "int64", x.base, y), part)
        )

    def _divides_by_size(self, node: Binary) -> bool:
        """Whether many numbers are divided by one, which no loop changes."""
        size = node.b
        if node.dtype != "int64" or not (size.variables and _is_fixed(size)) or _is_fixed(node.a):
            return False
        return cannot_wrap(node.a) or Facts().nonnegative(exact(size))

    def _select(self, plan: Plan, node: Select) -> Recursive[Lanes]:
        b, condition = self.b, self.values[node.condition]
        if plan.is_harmless(node.a) and plan.is_harmless(node.b):
            yield self._follow(plan, node.a, node.b)
            return self._operate(node)

        def branch(expr: Expr) -> Recursive[list[Any]]:
            done = plan.done
            values = yield self._follow(plan, expr)
            plan.done = done
            return values

        if is_uniform(condition):
            branches = (lambda: branch(node.a)), (lambda: branch(node.b))
            return (yield self.choose(condition, *branches, self.lanes_of(node)))[0]
        results = []
        for taken, expr in (condition, node.a), (b.op("xor", condition, True), node.b):
            with self.scope():
                self.mask = mask = self.narrowed(taken)
                # Of a tree of index ranges, such as a concatenation, most lie outside a vector.
                if (
                    isinstance(expr, Select)
                    and is_index(node.condition)
                    and expr not in self.values
                ):
                    unused = [const(IN_REGISTER[node.dtype], 0)]
                    needed, skipped = partial(branch, expr), partial(given, unused)
                    values = yield self.choose(mask.any, needed, skipped, self.lanes)
                else:
                    values = yield branch(expr)
                results.append(materialize(b, values[0]))
        return b.select(condition, *results)

    def _check_once(self, node: Checked) -> Recursive[None]:
        """Where scalars show that all lanes pass, no vector is compared."""
        b, condition = self.b, self.values[node.condition]
        if condition is not ALWAYS:
            passes = None if is_uniform(condition) else self.in_all_lanes(node.condition)
            with b.when(b.op("xor", passes, True), rare=True) if passes else nullcontext():
                yield self.check(condition, node.failure)
            self.assume(node.condition)

    def check(self, condition: Value, failure: Failure) -> Recursive[None]:
        """Fail, with the values of the first lane at fault, unless it holds in all active lanes."""
        b, faulty = self.b, self.b.op("xor", condition, True)
        if not is_uniform(faulty):
            mask: Mask | None = self.narrowed(faulty)
            faulty = mask.any if mask else faulty
        elif mask := self.mask:
            faulty = b.select(mask.any, faulty, const(I1, False))
        with b.when(faulty, rare=True), self.scope():
            self.mask = mask and Mask(mask.lanes, ALWAYS)
            message: list[str | Value] = []
            for part in failure.message:
                if isinstance(part, str):
                    message.append(part)
                else:
                    value = self._in_first_lane(materialize(b, (yield self.evaluate(part))[0]))
                    message.append(self.arithmetic.cast(value, part.dtype, "int64"))
            self.fail(failure.error, *message)

    def _in_first_lane(self, value: Value) -> Value:
        if not value.type.lanes:
            return value
        if self.mask is None:
            return self.b.extract(value, 0)
        type = Type(f"i{self.lanes}")
        bits = self.b.emit(type, f"bitcast {self.mask.lanes} to {type}")
        return self.b.extract(value, self.b.call(f"llvm.cttz.{type}", type, bits, ALWAYS))
