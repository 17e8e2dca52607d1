"""The steps of compilation: schedule, program, LLVM IR, object file, kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tedsl.codegen.cpu.program import generate
from tedsl.codegen.llvm.machine import assemble
from tedsl.driver import cache
from tedsl.errors import DTypeError
from tedsl.ir import Program
from tedsl.ir.serialize import from_json, to_json
from tedsl.runtime import Kernel
from tedsl.target import Target, parse_target
from tedsl.target.cpu import Cpu


@dataclass(frozen=True)
class _Recipe:
    """A kernel's program, which is written out only if the kernel is saved."""

    program: Program

    def __bytes__(self) -> bytes:
        return to_json(self.program)


def lower(s: Any, args: Sequence[Any], name: str = "kernel") -> Program:
    """The loop nest that a schedule stands for. It prints as Python-like text."""
    from tedsl import lowering

    if not isinstance(name, str):
        raise DTypeError(f"a kernel's name is a string, but got {name!r}")
    return lowering.lower(s, args, name)


def build(
    s: Any, args: Sequence[Any], target: str | Target = "llvm", name: str = "kernel"
) -> Kernel:
    """Compile a schedule into a kernel whose arguments are `args`: tensors, sizes and scalars."""
    from tedsl import lowering

    target = parse_target(target)
    return compile_program(lowering.finalize(lower(s, args, name)), target)


def compile_program(program: Program, target: str | Target = "llvm") -> Kernel:
    """Compile a finalized program."""
    cpu = parse_target(target)
    assert isinstance(cpu, Cpu)
    text, signature = generate(program, cpu)
    code, optimized = _assembled(text, cpu)
    return Kernel(code, signature, optimized, recipe=_Recipe(program))


def _assembled(text: str, cpu: Cpu) -> tuple[bytes, str]:
    """`assemble`, through the cache. The text names its own triple, CPU and features."""
    if not cache.is_on():
        return assemble(text, cpu)
    key = cache.key_of("object", text)
    if found := cache.get(key):
        return found["code"], found["source"].decode()
    code, optimized = assemble(text, cpu)
    cache.put(key, {"code": code, "source": optimized.encode()})
    return code, optimized


def program_of(kernel: Kernel) -> Program:
    """The finalized program that a kernel was compiled from, in this process or another."""
    assert kernel.recipe is not None
    if not isinstance(kernel.recipe, _Recipe):
        kernel.recipe = _Recipe(from_json(bytes(kernel.recipe)))
    return kernel.recipe.program


def target_of(kernel: Kernel) -> Cpu:
    """A target for which `program_of(kernel)` compiles to the same code."""
    signature = kernel.signature
    features, arithmetic = tuple(signature.features), tuple(signature.arithmetic)
    return Cpu(signature.triple, signature.cpu, features, arithmetic=arithmetic)
