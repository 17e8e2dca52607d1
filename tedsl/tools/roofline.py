"""This machine's limits, each measured by a kernel when it is first asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from tedsl import ir, te
from tedsl.driver import build, compile_program
from tedsl.runtime import Kernel, get_num_threads
from tedsl.runtime.aligned import aligned_empty
from tedsl.target import parse_target
from tedsl.tools.timing import Method, time_block, wait_until_idle

_CHAINS = 12  # Enough independent multiply-adds to hide their latency, in any CPU's registers.
_STEPS = 50_000
_SMALLEST, _LARGEST = 16 << 10, 256 << 20
_BURST = Method(10, 0.002, 0.003)


def _least_seconds(call: Callable[[], Any]) -> float:
    """A limit is the best that was seen, since noise only slows a call."""
    wait_until_idle()
    return min(time_block(call, _BURST) for _ in range(_BURST.rounds))


def _multiply_adds(dtype: str, lanes: int, tasks: int) -> Kernel:
    """A kernel that repeats `x = x * a + b` on vectors that never leave their registers."""
    width = _CHAINS * lanes
    given = ir.Buffer("given", (ir.Const(width),), dtype)
    out = ir.Buffer("out", (ir.Const(tasks * width),), dtype)
    held = ir.Buffer("held", given.shape, dtype)
    task, step, lane = map(ir.new_var, ["task", "step", "lane"])

    def chains(buffer: ir.Buffer, start: ir.Expr = ir.ZERO) -> tuple[ir.Load, ...]:
        return tuple(ir.Load(buffer, (start + n * lanes + lane,)) for n in range(_CHAINS))

    def assign(targets: tuple[ir.Load, ...], values: tuple[ir.Expr, ...]) -> ir.Stmt:
        store = ir.Store(targets, values)
        return ir.For(lane, ir.ZERO, ir.Const(lanes), store, ir.LoopKind.VECTOR)

    a, b = chains(given)[:2]
    update = assign(chains(held), tuple(ir.Binary("fused_mul", x, a) + b for x in chains(held)))
    work = [
        assign(chains(held), chains(given)),
        ir.For(step, ir.ZERO, ir.Const(_STEPS), update),
        assign(chains(out, task * width), chains(held)),
    ]
    each = ir.Allocate(held, held.shape, ir.block(work))
    body = ir.For(task, ir.ZERO, ir.Const(tasks), each, ir.LoopKind.PARALLEL)
    return compile_program(ir.Program("multiply_adds", (given, out), (out,), (), (), body))


@cache
def _peak(dtype: str, threads: int) -> float:
    lanes = parse_target().lanes(dtype)
    call = partial(_multiply_adds(dtype, lanes, threads), np.full(_CHAINS * lanes, 0.5, dtype))
    return 2 * _CHAINS * lanes * _STEPS * threads / _least_seconds(call)


@cache
def _streams() -> tuple[Kernel, Kernel]:
    """Kernels on (tasks, rows, width) arrays: one reads its array over and over, one copies it."""
    passes, width = te.var("passes"), 8 * parse_target().lanes("float32")
    x = te.placeholder((te.var("tasks"), te.var("rows"), width), name="x")
    again, row = te.reduce_axis((0, passes), name="again"), te.reduce_axis((0, x.shape[1]))
    total = te.compute((x.shape[0], width), lambda t, j: te.sum(x[t, row, j], axis=[again, row]))
    s = te.create_schedule(total)
    held = s.cache_write(total, "local")
    s[total].parallel(total.op.axis[0])
    s[total].vectorize(total.op.axis[1])
    s[held].compute_at(s[total], total.op.axis[0])
    s[held].reorder(*s[held].op.reduce_axis, held.op.axis[1])
    s[held].vectorize(held.op.axis[1])
    read = build(s, [x, passes, total], name="read")

    twin = te.compute(x.shape, lambda t, i, j: x[t, i, j])
    s = te.create_schedule(twin)
    s[twin].parallel(twin.op.axis[0])
    s[twin].vectorize(twin.op.axis[2])
    return read, build(s, [x, twin], name="copy")


@cache
def _bandwidth(size: int, threads: int) -> float:
    read, copy = _streams()
    row_bytes = 8 * parse_target().vector_bytes
    halves = aligned_empty(
        [2, threads, max(1, size // 2 // threads // row_bytes), row_bytes // 4], "float32"
    )
    halves[...] = 0
    whole, passes = halves.reshape(threads, -1, row_bytes // 4), max(1, (4 << 20) // size)
    reading = _least_seconds(partial(read, whole, passes)) / passes
    return halves.nbytes / min(reading, _least_seconds(partial(copy, *halves)))


def peak(dtype: str = "float32") -> float:
    """The most FLOPs a second, on the present number of threads."""
    return _peak("float64" if dtype == "float64" else "float32", get_num_threads())


def bandwidth(footprint: float) -> float:
    """The most bytes a second, for a call that is repeated on this many bytes."""
    size = 1 << int(min(max(footprint, _SMALLEST), _LARGEST)).bit_length() - 1
    return _bandwidth(size, get_num_threads())


def bandwidths() -> dict[str, float]:
    """Bytes a second from each level of memory."""
    cpu, threads = parse_target(), get_num_threads()
    return {
        "L1": bandwidth(threads * cpu.l1_bytes / 2),
        "L2": bandwidth(threads * cpu.l2_bytes / 2),
        "L3": bandwidth(cpu.l3_bytes / 4),
        "DRAM": bandwidth(8 * cpu.l3_bytes),
    }


@dataclass(frozen=True)
class Bound:
    """The least time that some work could take, and whether "arithmetic" or "memory" sets it."""

    seconds: float
    limit: str


def bound(flops: float, size: float, dtype: str = "float32") -> Bound:
    """The roofline's bound for `flops` operations on `size` bytes."""
    arithmetic, memory = flops / peak(dtype), size / bandwidth(size)
    return Bound(arithmetic, "arithmetic") if arithmetic > memory else Bound(memory, "memory")
