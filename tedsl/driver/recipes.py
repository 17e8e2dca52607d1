"""The program that a kernel keeps, so that it can be explained, or compiled again."""

from dataclasses import dataclass

from tedsl.ir import Program
from tedsl.ir.serialize import from_json, to_json
from tedsl.runtime.kernel import Kernel


@dataclass(frozen=True)
class Recipe:
    """A kernel's program, which is written out only if the kernel is saved."""

    program: Program

    def __bytes__(self) -> bytes:
        return to_json(self.program)


def program_of(kernel: Kernel) -> Program:
    """The finalized program that a kernel was compiled from, in this process or another."""
    assert kernel.recipe is not None
    if not isinstance(kernel.recipe, Recipe):
        kernel.recipe = Recipe(from_json(bytes(kernel.recipe), kernel.constants))
    return kernel.recipe.program
