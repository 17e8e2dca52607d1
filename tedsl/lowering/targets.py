"""The passes that suit a schedule: those for a GPU if it binds a loop, or is built for one."""

from dataclasses import replace
from functools import reduce
from typing import Any

from tedsl.ir import Program
from tedsl.ir.stmt import has_launches
from tedsl.lowering import passes
from tedsl.lowering.arguments import parameters
from tedsl.lowering.gpu import passes as gpu
from tedsl.lowering.gpu.assemble import GpuAssembly
from tedsl.lowering.program import make_program
from tedsl.lowering.verify import verify
from tedsl.schedule import Schedule
from tedsl.schedule.binding import is_for_gpu
from tedsl.target import Target
from tedsl.target.cuda import Gpu


def lower(schedule: Any, args: Any, name: str = "kernel", target: Target | None = None) -> Program:
    """The loops of a schedule, still with the user's indices."""
    state = schedule._state if isinstance(schedule, Schedule) else None
    if not state or not (isinstance(target, Gpu) or is_for_gpu(state)):
        return passes.lower(schedule, args, name)
    return _run(make_program(state, parameters(state, args), name, GpuAssembly), gpu.READABLE)


def finalize(program: Program) -> Program:
    """A lowered program in the form that code generation takes."""
    if not has_launches(program.body):
        return passes.finalize(program)
    return verify(_run(program, gpu.FINAL))


def _run(program: Program, listed: list[passes.Pass]) -> Program:
    return replace(program, body=reduce(lambda body, each: each(body), listed, program.body))
