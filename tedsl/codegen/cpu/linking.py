"""Callees of `Invoke` that are compiled alone, as object files to link with their callers.

Such a module exports one function, which takes the report, the buffers and the scalars. It numbers
its failures by itself, so each caller has a table that turns those numbers into its own.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from tedsl.codegen.cpu.statements import parameter_types, program_function
from tedsl.codegen.llvm.unit import Unit
from tedsl.ir import Program, unwind
from tedsl.llvm.values import I32, I64
from tedsl.target.cpu import Cpu

SERVICES = ("tedsl_parallel", "tedsl_acquire", "tedsl_release", "tedsl_clock")
"""What a module may import from `tedsl.runtime`."""


class Linkage(NamedTuple):
    """What a caller needs to know of a callee, as plain data."""

    symbol: str
    failures: Sequence[tuple[str, Sequence[str | None]]]
    imports: Sequence[str]


def generate_callee(program: Program, cpu: Cpu) -> tuple[str, Linkage]:
    """The LLVM IR of a finalized program's body. Equal code gets an equal symbol."""
    unit = Unit(cpu)
    body = unwind(program_function(unit, program))
    symbol = "callee." + hashlib.sha256(str(unit.module).encode()).hexdigest()[:32]
    b = unit.module.function(symbol, I32, parameter_types(program), exported=True)
    b.ret(b.call(body, I32, *b.params))
    imports = [name for name in SERVICES if name in unit.module]
    return unit.source(), Linkage(symbol, list(unit.failures), imports)


def declare_callee(unit: Unit, program: Program, linkage: Linkage) -> None:
    """Make each `Invoke` of `program` in this unit call the code that `linkage` describes."""
    if not linkage.failures:
        unit.functions[program] = linkage.symbol
        return
    unit.functions[program] = name = unit.symbol("caller")
    codes = [0, *(unit.failure_code(error, message) for error, message in linkage.failures)]
    table = unit.module.table(f"{name}.failures", I64, codes)
    b = unit.module.function(name, I32, parameter_types(program), "noinline")
    report, status = b.params[0], b.call(linkage.symbol, I32, *b.params)
    with b.when(b.compare("ne", status, 0), rare=True):
        b.store(b.load(I64, b.offset(table, I64, b.load(I64, report))), report)
    b.ret(status)
