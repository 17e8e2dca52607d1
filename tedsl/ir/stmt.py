"""Statement nodes: the loop IR that lowering produces and code generation consumes."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tedsl.ir.dtypes import INDEX, SIZE_LIMIT
from tedsl.ir.expr import Buffer, Cast, Compare, Const, Expr, Failure, Load, Select, Var
from tedsl.ir.highlight import highlighted
from tedsl.ir.node import Node
from tedsl.ir.traverse import walk

CACHE_LINE = 64
"""The bytes that one `Prefetch` brings."""


class Stmt(Node):
    """Something to do."""


class LoopKind(enum.Enum):
    """How a loop runs. The value is the name that stands for `range` in printed code."""

    SERIAL = "range"
    UNROLLED = "unrolled"
    VECTOR = "vectorized"
    PARALLEL = "parallel"
    BLOCK_X = "blockIdx.x"
    BLOCK_Y = "blockIdx.y"
    BLOCK_Z = "blockIdx.z"
    THREAD_X = "threadIdx.x"
    THREAD_Y = "threadIdx.y"
    THREAD_Z = "threadIdx.z"

    @property
    def is_block(self) -> bool:
        return self.value.startswith("block")

    @property
    def is_thread(self) -> bool:
        return self.value.startswith("thread")

    @property
    def is_bound(self) -> bool:
        """Whether its iterations are the blocks or the threads of a GPU."""
        return self.is_block or self.is_thread


class For(Stmt):
    """Run `body` for `var` = `start`, ..., `stop` - 1, with both bounds evaluated once.

    The iterations of a vector or parallel loop are independent. A vector loop has constant bounds
    and runs its body once, with a lane for each iteration. It holds serial loops, whose bounds
    may differ by lane, but no other kind of loop.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Stmt
    kind: LoopKind = LoopKind.SERIAL

    def _derived(self) -> dict[str, Any]:
        return {"variables": self.variables - {self.var}}


class Store(Stmt):
    """`targets = values`, as in Python: everything is evaluated before anything is written.

    `stage` is the label of the stage that it is part of, for `explain` and `profile`.
    """

    targets: tuple[Load, ...]
    values: tuple[Expr, ...]
    stage: str = ""


class Block(Stmt):
    """Statements in order. Make one with `block`."""

    stmts: tuple[Stmt, ...]


NOTHING = Block(())


def block(stmts: Iterable[Stmt]) -> Stmt:
    """The statements in order, with inner blocks spliced in."""
    flat = [s for stmt in stmts for s in (stmt.stmts if isinstance(stmt, Block) else [stmt])]
    return flat[0] if len(flat) == 1 else Block(tuple(flat))


class If(Stmt):
    """Run one of two branches. In a vector loop, the condition may differ by lane."""

    condition: Expr
    then: Stmt
    otherwise: Stmt = NOTHING


class Let(Stmt):
    """Evaluate `value` once, and call it `var` in `body`."""

    var: Var
    value: Expr
    body: Stmt

    def _derived(self) -> dict[str, Any]:
        return {"variables": self.variables - {self.var}}


class Allocate(Stmt):
    """Give `buffer` uninitialised memory of `shape` elements for the length of `body`.

    If the buffer is one of the program's outputs, its shape depends on data, and the memory
    outlives the call as that result. With the `scope` "shared", a GPU's block has it in common.
    """

    buffer: Buffer
    shape: tuple[Expr, ...]
    body: Stmt
    scope: str = ""


class View(Node):
    """`buffer` is the part of `base` that starts `offset` bytes in."""

    buffer: Buffer
    base: Buffer
    offset: Expr


class Views(Stmt):
    """Name parts of buffers for the length of `body`. A graph carves up its arena so."""

    views: tuple[View, ...]
    body: Stmt


class Check(Stmt):
    """Stop the kernel with `failure` unless `condition` holds.

    A `routine` check tells nothing about the computation, and is left out of printed loops.
    """

    condition: Expr
    failure: Failure
    routine: bool = False

    def _derived(self) -> dict[str, Any]:
        return {"reads": True}


class Prefetch(Stmt):
    """Hint that `element` is needed soon. It may lie outside its buffer."""

    element: Load


class Invoke(Stmt):
    """Run the body of another program, whose failure is this one's too.

    `buffers` stand for its buffer parameters, and `scalars` for its `Program.scalars`. Shapes
    are not checked against each other, and what it writes overlaps nothing else that it is given.
    """

    callee: Program
    buffers: tuple[Buffer, ...]
    scalars: tuple[Expr, ...]


class Timed(Stmt):
    """Run `body`, and add the nanoseconds it took to the int64 `counter`, atomically."""

    counter: Load
    body: Stmt


class Launch(Stmt):
    """Run `body` on a GPU, after all earlier launches. A program with one keeps its arrays there.

    Outermost in `body` are the loops over blocks, the shared allocations and the loops over
    threads. What lies inside them is the program of one thread, and has no bound loop.
    """

    body: Stmt


class Barrier(Stmt):
    """Wait for all threads of the block, and see what they have written."""


class Shuffle(Stmt):
    """`target` = the `source` of the lane whose number is this one's xor `distance`, in a warp."""

    target: Load
    source: Load
    distance: int


class Atomic(Store):
    """A store of one value, between whose read and write of the target no other thread comes."""

    targets: tuple[Load, ...]
    values: tuple[Expr, ...]
    stage: str = ""


def has_launches(program: Stmt) -> bool:
    stmts = walk(program, enter=lambda node: isinstance(node, Stmt))
    return any(
        isinstance(x, Launch) or (isinstance(x, Invoke) and has_launches(x.callee.body))
        for x in stmts
    )


@dataclass(frozen=True)
class Binding:
    """How a call learns `var` from the size of `buffer` on `axis`, which rises with it and is

        (offset + scale * var + higher[0] * var**2 + higher[1] * var**3 + ...) // divisor

    The coefficients use only scalar parameters and sizes bound earlier.
    """

    var: Var
    buffer: Buffer
    axis: int
    offset: Expr
    scale: Expr
    higher: tuple[Expr, ...] = ()
    divisor: int = 1

    def value(self, extent: Expr) -> Expr:
        """The largest value of `var` that makes the size at most `extent`."""
        limit = extent if self.divisor == 1 else extent * self.divisor + (self.divisor - 1)
        if not self.higher:
            return (limit - self.offset) // self.scale
        # Bit by bit, and in floats, which are exact up to any size and do not wrap beyond.
        room = Cast(limit - self.offset, "float64")
        coefficients = [Cast(each, "float64") for each in (self.scale, *self.higher)]
        root: Expr = Const(0.0, "float64")
        for bit in reversed(
            range((SIZE_LIMIT * self.divisor).bit_length() // len(coefficients) + 1)
        ):
            trial = root + Const(2.0**bit, "float64")
            size = coefficients[-1] * trial
            for coefficient in reversed(coefficients[:-1]):
                size = (size + coefficient) * trial
            root = Select(Compare("le", size, room), trial, root, eager=True)
        return Cast(root, INDEX)


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A whole kernel.

    A call binds sizes by `bindings`, in order, checks that each is nonnegative and that every
    argument has its declared shape, tests `requirements`, and only then allocates any outputs
    that were left out and runs `body`. An output whose shape depends on data is the exception:
    `body` has an `Allocate` for it. No output overlaps another buffer while `body` runs.
    """

    name: str
    params: tuple[Buffer | Var, ...]
    outputs: tuple[Buffer, ...]
    bindings: tuple[Binding, ...]
    requirements: tuple[Check, ...]
    body: Stmt

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(p for p in self.params if isinstance(p, Buffer))

    @property
    def scalars(self) -> tuple[Var, ...]:
        """The variables that `body` may use: scalar parameters, then bound sizes."""
        listed = [p for p in self.params if isinstance(p, Var)]
        return (*listed, *(binding.var for binding in self.bindings))

    def _repr_html_(self) -> str:
        return highlighted(repr(self))
