"""The steps of compilation: schedule, program, LLVM IR, object file, kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tedsl.codegen.cpu.linking import Linkage, generate_callee
from tedsl.codegen.cpu.program import generate
from tedsl.codegen.llvm.machine import assemble
from tedsl.constants import constants_in, has_constants, with_constants
from tedsl.driver import cache
from tedsl.driver.intrinsics import check_intrinsic
from tedsl.errors import DTypeError, TargetError
from tedsl.ir import Buffer, CallIntrinsic, Program, Stmt, Store, find, walk
from tedsl.ir.lifetimes import compiling
from tedsl.ir.serialize import from_json, large_constants, to_json
from tedsl.ir.stmt import has_launches
from tedsl.runtime.kernel import FORMAT, Kernel
from tedsl.runtime.signature import Signature
from tedsl.runtime.variants import Aliases
from tedsl.target import Target, parse_target
from tedsl.target.cpu import Cpu
from tedsl.target.cuda import Gpu

if TYPE_CHECKING:
    from tedsl.lang import Tensor, Value
    from tedsl.schedule import Schedule


@dataclass(frozen=True)
class _Recipe:
    """A kernel's program, which is written out only if the kernel is saved."""

    program: Program

    def __bytes__(self) -> bytes:
        return to_json(self.program)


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
        return Kernel.from_data(data, partial(stored_in_place, data))
    kernel = make(args, target, name)
    # A module that was edited before its late import is not the one that the key stands for.
    if key and cache.source_is_as_imported():
        cache.put(key, kernel.as_data())
    return kernel


class Callee(NamedTuple):
    """A program that is compiled alone, for others to invoke. It is plain data."""

    code: bytes
    source: bytes
    linkage: Sequence[Any]


def compile_callee(program: Program, target: Target) -> Callee:
    """Compile the body of a finalized program, whose outputs' shapes do not depend on data."""
    if not isinstance(target, Cpu):
        return Callee(b"", b"", ())  # All that runs on a GPU becomes one module.
    _check_intrinsics(program, target)
    text, linkage = generate_callee(program, target)
    code, optimized = _object_file(program, text, target)
    return Callee(code, optimized.encode(), linkage)


def compile_program(
    program: Program, target: str | Target = "llvm", callees: Mapping[Program, Callee] | None = None
) -> Kernel:
    """Compile a finalized program. Of those that it invokes, `callees` are only linked."""
    machine = parse_target(target)
    _check_suits(program, machine)
    if isinstance(machine, Gpu):
        from tedsl.driver.cuda import compile_for_gpu

        return compile_for_gpu(program, machine, _Recipe(program))
    assert isinstance(machine, Cpu)
    _check_intrinsics(program, machine)
    return _compiled(program, machine, callees or {})


def _check_suits(program: Program, target: Target) -> None:
    if has_launches(program.body) == isinstance(target, Gpu):
        return
    if not isinstance(target, Gpu):
        raise TargetError(f'{program.name} is scheduled for a GPU, so it needs target="cuda"')
    if find(Store, program.body):
        raise TargetError(f"{program.name} was lowered for a CPU; build it again for the GPU")


def _check_intrinsics(program: Program, cpu: Cpu) -> None:
    calls = walk(program.body, enter=lambda node: isinstance(node, Stmt))
    for intrinsic in dict.fromkeys(x.intrinsic for x in calls if isinstance(x, CallIntrinsic)):
        check_intrinsic(intrinsic, cpu, partial(_compiled, cpu=cpu, callees={}))


def _compiled(program: Program, cpu: Cpu, callees: Mapping[Program, Callee]) -> Kernel:
    linkages = {each: Linkage(*callee.linkage) for each, callee in callees.items()}
    text, signature = generate(program, cpu, linkages.items())
    code, optimized = _object_file(program, text, cpu)
    linked = {linkages[each].symbol: (c.code, c.source) for each, c in callees.items()}
    in_place = None if callees else partial(_in_place, program, cpu)
    recipe = _Recipe(program)
    return Kernel(code, signature, optimized, FORMAT, recipe, [*linked.values()], in_place)


def _in_place(program: Program, target: Target, aliases: Aliases) -> tuple[Kernel, Aliases] | None:
    """A program's kernel for those of `aliases` that are proved safe, if any are."""
    from tedsl.lowering.in_place import in_place

    buffers = {n: param for n, param in enumerate(program.params) if isinstance(param, Buffer)}
    changed, safe = in_place(program, {buffers[n]: buffers[out] for n, out in aliases.items()})
    held = {n: out for n, out in aliases.items() if buffers[n] in safe}
    return (compile_program(changed, target), held) if held else None


def stored_in_place(data: Mapping[str, Any], aliases: Aliases) -> tuple[Kernel, Aliases] | None:
    """`_in_place`, for a kernel's data."""
    if data["program"] is None or data.get("linked"):
        return None
    program = from_json(data["program"], constants_in(data["code"]))
    return _in_place(program, _target(Signature.from_data(data["signature"])), aliases)


def _object_file(program: Program, text: str, cpu: Cpu) -> tuple[bytes, str]:
    """The machine code of a program's LLVM IR, with its constants, and the optimised IR."""
    code, optimized = _assembled(text, cpu)
    if has_constants(code):
        code = with_constants(code, large_constants(program))
    return code, optimized


def _assembled(text: str, cpu: Cpu) -> tuple[bytes, str]:
    """`assemble`, through the cache. The text names its own triple, CPU and features."""
    if not cache.is_on():
        return assemble(text, cpu.triple)
    key = cache.key_of("object", text)
    if found := cache.get(key):
        return found["code"], found["source"].decode()
    code, optimized = assemble(text, cpu.triple)
    cache.put(key, {"code": code, "source": optimized.encode()})
    return code, optimized


def program_of(kernel: Kernel) -> Program:
    """The finalized program that a kernel was compiled from, in this process or another."""
    assert kernel.recipe is not None
    if not isinstance(kernel.recipe, _Recipe):
        kernel.recipe = _Recipe(from_json(bytes(kernel.recipe), kernel.constants))
    return kernel.recipe.program


def target_of(kernel: Kernel) -> Cpu:
    """A target for which `program_of(kernel)` compiles to the same code."""
    return _target(kernel.signature)


def _target(signature: Signature) -> Cpu:
    features, arithmetic = tuple(signature.features), tuple(signature.arithmetic)
    return Cpu(signature.triple, signature.cpu, features, arithmetic=arithmetic)
