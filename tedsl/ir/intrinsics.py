"""Hand-written code with a formula that says what it does, and the statement that calls it."""

import math
from dataclasses import dataclass
from itertools import islice

from tedsl.ir.expr import Buffer, Const, Expr, Load, Range
from tedsl.ir.node import Node
from tedsl.ir.stmt import For, LoopKind, Stmt, Store
from tedsl.ir.traverse import rewrite_reads


@dataclass(frozen=True, eq=False, repr=False)
class Intrinsic:
    """The function in `llvm` does `target = value` at each point of `axes` and then `reduce`.

    Make one with `te.intrinsic`. `limits` has, for each input, None or its lowest and highest
    value. `features` are those that the CPU must have.
    """

    name: str
    llvm: str
    features: tuple[str, ...]
    inputs: tuple[Buffer, ...]
    limits: tuple[tuple[int, int] | None, ...]
    axes: tuple[Range, ...]
    reduce: tuple[Range, ...]
    target: Load
    value: Expr

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return self.target.buffer, *self.inputs

    @property
    def points(self) -> int:
        """How many iterations it stands for."""
        stops = (span.stop for span in (*self.axes, *self.reduce))
        return math.prod(stop.value for stop in stops if isinstance(stop, Const))

    def __repr__(self) -> str:
        return f"Intrinsic({self.name!r})"


class CallIntrinsic(Stmt):
    """Run an intrinsic on blocks of memory: its output, then its inputs.

    Each of `blocks` is the first element of one. `strides` has, for each block in turn, the
    elements from one index of each axis to the next, which for a last axis is 1.
    """

    intrinsic: Intrinsic
    blocks: tuple[Load, ...]
    strides: tuple[Expr, ...]
    stage: str = ""

    def described(self, written_out: bool = False) -> Stmt:
        """Loops that do the same: plain ones, or unrolled ones around a vector."""
        intrinsic, strides = self.intrinsic, iter(self.strides)
        blocks = {
            buffer: (first, list(islice(strides, len(buffer.shape))))
            for buffer, first in zip(intrinsic.buffers, self.blocks, strict=True)
        }

        def in_block(node: Node) -> Node | None:
            if not isinstance(node, Load):
                return None
            first, steps = blocks[node.buffer]
            for index, stride in zip(node.indices, steps if first.indices else (), strict=False):
                first = Load(
                    first.buffer, (*first.indices[:-1], first.indices[-1] + index * stride)
                )
            return first

        stmt: Stmt = rewrite_reads(
            Store((intrinsic.target,), (intrinsic.value,), self.stage), in_block
        )
        for span in reversed((*intrinsic.reduce, *intrinsic.axes)):
            kind = LoopKind.VECTOR if span in intrinsic.axes[-1:] else LoopKind.UNROLLED
            stmt = For(
                span.var, span.start, span.stop, stmt, kind if written_out else LoopKind.SERIAL
            )
        return stmt
