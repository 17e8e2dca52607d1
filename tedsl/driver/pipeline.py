"""The steps of compilation: schedule, program, and a kernel from the target's back end."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from tedsl.driver import cache, cpu
from tedsl.errors import DTypeError
from tedsl.ir import Program
from tedsl.ir.lifetimes import compiling
from tedsl.runtime.kernel import Kernel
from tedsl.runtime.stored import kernel_from_data
from tedsl.target import Target, parse_target
from tedsl.target.cuda import Gpu

if TYPE_CHECKING:
    from tedsl.lang import Tensor, Value
    from tedsl.schedule import Schedule


def lower(
    s: Schedule, args: Sequence[Tensor | Value], name: str = "kernel", target: str | Target = "llvm"
) -> Program:
    """The loop nest that a schedule stands for. It prints as Python-like text.

    One that binds a loop is lowered for a GPU, whatever the `target`.
    """
    from tedsl import lowering

    if not isinstance(name, str):
        raise DTypeError(f"a kernel's name is a string, but got {name!r}")
    return lowering.lower(s, args, name, parse_target(target))


def build(
    s: Schedule, args: Sequence[Tensor | Value], target: str | Target = "llvm", name: str = "kernel"
) -> Kernel:
    """Compile a schedule into a kernel whose arguments are `args`: tensors, sizes and scalars."""
    state = getattr(s, "_state", s)
    return _cached(state, args, parse_target(target), name, partial(compile_schedule, s))


def compile_schedule(
    s: Schedule, args: Sequence[Tensor | Value], target: Target, name: str
) -> Kernel:
    """`build`, without a look in the cache before the schedule is lowered."""
    from tedsl.lowering import finalize

    return compile_program(finalize(lower(s, args, name, target)), target)


def build_with(
    builder: Callable[[Sequence[Tensor], Sequence[Tensor], Target, str], Kernel],
    outputs: Sequence[Tensor],
    args: Sequence[Tensor],
    target: str | Target = "llvm",
    name: str = "kernel",
) -> Kernel:
    """`builder(outputs, args, target, name)`, but a kernel in the cache is not even scheduled.

    The builder is told by its name, so it must be a function of tedsl's own, whose source the
    cache's keys cover.
    """
    from tedsl.lang import producers_first
    from tedsl.lang.requirements import claim_requirements

    # Making the schedule would do this, and so change the computation after it was keyed.
    claim_requirements(producers_first(tensor.op for tensor in outputs)[::-1])
    machine, what = parse_target(target), (builder.__module__, builder.__qualname__, outputs)
    return _cached(what, args, machine, name, partial(builder, outputs))


@compiling()
def _cached(
    what: object,
    args: Sequence[Tensor | Value],
    target: Target,
    name: str,
    make: Callable[..., Kernel],
) -> Kernel:
    """The kernel that `what` decides. One that is found is not lowered again."""
    from tedsl.lang.serialize import fingerprint

    digest = fingerprint(what, args, target, name) if cache.is_on() else None
    key = digest and cache.key_of("kernel", digest)
    if key and (data := cache.get(key)):
        return kernel_from_data(data, partial(cpu.stored_in_place, data))
    kernel = make(args, target, name)
    # A module that was edited before its late import is not the one that the key stands for.
    if key and cache.source_is_as_imported():
        cache.put(key, kernel.as_data())
    return kernel


def compile_callee(program: Program, target: Target) -> cpu.Callee:
    """Compile the body of a finalized program, whose outputs' shapes do not depend on data."""
    return _back_end(target).compile_callee(program, target)


def compile_program(
    program: Program,
    target: str | Target = "llvm",
    callees: Mapping[Program, cpu.Callee] | None = None,
) -> Kernel:
    """Compile a finalized program. Of those that it invokes, `callees` are only linked."""
    machine = parse_target(target)
    return _back_end(machine).compile_program(program, machine, callees or {})


def _back_end(target: Target) -> ModuleType:
    return import_module("tedsl.driver.cuda") if isinstance(target, Gpu) else cpu
