"""Scratch on the heap: sizes that cannot wrap, and memory that is given back after a failure."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tedsl.codegen.llvm.statements import Statements
from tedsl.ir import (
    Allocate,
    Binary,
    Buffer,
    Expr,
    dtypes,
    walk,
)
from tedsl.llvm.values import I1, I64, NULL, PTR, Value, const

MAX_BYTES = 2**56


class HeapStatements(Statements):
    """What a target's allocations are made of."""

    outputs: tuple[Buffer, ...] = ()
    """The program's. An `Allocate` of one makes a result whose shape depends on data."""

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
            size = b.select(overflowed, MAX_BYTES, product)
        # No allocator finds `MAX_BYTES`, so one test catches every way of asking for too much.
        size = b.select(self.overflows(stmt.shape), MAX_BYTES, b.intrinsic("smin", size, MAX_BYTES))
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
                    large = b.compare("sgt", product, MAX_BYTES)
                    result = b.op("or", result, b.op("or", overflowed, large))
        return result

    def _multiply(self, x: Value, y: Value) -> tuple[Value, Value]:
        b, pair = self.b, I64._replace(element="{i64, i1}")
        both = b.call("llvm.smul.with.overflow.i64", pair, x, y)
        return b.emit(I64, f"extractvalue {both}, 0"), b.emit(I1, f"extractvalue {both}, 1")
