"""The steps of compilation: schedule, program, LLVM IR, object file, kernel."""

from collections.abc import Sequence
from typing import Any

from tedsl.codegen.machine import assemble
from tedsl.codegen.program import generate
from tedsl.codegen.target import Cpu, parse_target
from tedsl.errors import DTypeError
from tedsl.ir import Program
from tedsl.runtime import Kernel


def lower(s: Any, args: Sequence[Any], name: str = "kernel") -> Program:
    """The loop nest that a schedule stands for. It prints as Python-like text."""
    from tedsl import lowering

    if not isinstance(name, str):
        raise DTypeError(f"a kernel's name is a string, but got {name!r}")
    return lowering.lower(s, args, name)


def build(s: Any, args: Sequence[Any], target: str | Cpu = "llvm", name: str = "kernel") -> Kernel:
    """Compile a schedule into a kernel whose arguments are `args`: tensors, sizes and scalars."""
    from tedsl import lowering

    cpu = parse_target(target)
    return compile_program(lowering.finalize(lower(s, args, name)), cpu)


def compile_program(program: Program, target: str | Cpu = "llvm") -> Kernel:
    """Compile a finalized program."""
    cpu = parse_target(target)
    text, signature = generate(program, cpu)
    code, optimized = assemble(text, cpu)
    return Kernel(code, signature, optimized)
