"""What the host and the device must agree on about a launch: its shape and its parameters."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tedsl.arith import simplify
from tedsl.errors import ScheduleError
from tedsl.ir import (
    ONE,
    ZERO,
    Allocate,
    Binary,
    Buffer,
    Check,
    Checked,
    Compare,
    Const,
    Expr,
    Failure,
    For,
    Launch,
    LoopKind,
    Stmt,
    Store,
    Var,
    dtypes,
    find,
    loads,
)
from tedsl.target.cuda import MOST_ALONG, MOST_THREADS, Gpu

ALIGNMENT = 16
"""Of every array on the device, so that one access can move this many bytes."""
_MOST_PARAMETERS = 512


@dataclass(frozen=True)
class LaunchShape:
    """A launch in parts. Its function takes `buffers`, `scalars`, and a report if it `fails`."""

    label: str
    loops: dict[LoopKind, For]
    offsets: dict[Buffer, Expr]
    """Where each array lies in shared memory."""
    shared_bytes: Expr
    body: Stmt
    buffers: list[Buffer]
    scalars: list[Var]
    fails: bool

    @staticmethod
    def of(launch: Launch) -> "LaunchShape":
        body, loops, offsets = launch.body, {}, {}
        end: Expr = ZERO
        while True:
            if isinstance(body, For) and body.kind.is_bound:
                loops[body.kind] = body
            elif isinstance(body, Allocate) and body.scope == "shared":
                offsets[body.buffer] = end
                end = simplify(
                    end + (size_in_bytes(body) + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT
                )
            else:
                break
            body = body.body
        inside = {each.buffer for each in find(Allocate, launch)}
        used = dict.fromkeys(load.buffer for load in loads(body))
        buffers = [x for x in used if x not in inside and not (x.contents and x.contents.is_small)]
        scalars = [var for var in find(Var, launch) if var in launch.variables]
        label = next((store.stage for store in reversed(find(Store, body))), "")
        fails = bool(find(Checked, body))
        return LaunchShape(label, loops, offsets, end, body, buffers, scalars, fails)

    def extent(self, kind: LoopKind) -> Expr:
        return self.loops[kind].stop if kind in self.loops else ONE

    @property
    def threads(self) -> Expr:
        extents = (self.extent(kind) for kind in MOST_ALONG if kind.is_thread)
        return simplify(math.prod(extents, start=ONE))

    def checks(self, gpu: Gpu) -> Iterator[Check]:
        """The limits that depend on sizes. One that is passed for all sizes is an error now."""
        limits = [
            (self.extent(kind), most, f"along {kind.value}") for kind, most in MOST_ALONG.items()
        ]
        limits += [
            (self.threads, MOST_THREADS, "threads in a block"),
            (self.shared_bytes, gpu.shared_bytes, f"bytes of shared memory on {gpu.name}"),
            (Const(len(self.buffers) + len(self.scalars) + 1), _MOST_PARAMETERS, "parameters"),
        ]
        for amount, most, what in limits:
            rest = f" {what}, and the limit is {most}"
            if not isinstance(amount, Const):
                message = (f"with these sizes, {self.label} needs ", amount, rest)
                yield Check(Compare("le", amount, Const(most)), Failure("ShapeError", message))
            elif amount.value > most:
                raise self.refusal(f"it needs {amount.value}{rest}")

    def refusal(self, because: str) -> ScheduleError:
        hint = "compute what it reads at inner loops, so that each part is smaller"
        return ScheduleError(f"cannot launch {self.label}\n  because: {because}\n  hint: {hint}")


def size_in_bytes(stmt: Allocate) -> Expr:
    sizes = (Binary("max", size, ZERO) for size in stmt.shape)
    return simplify(math.prod(sizes, start=Const(dtypes.itemsize(stmt.buffer.dtype))))
