"""From a finalized program with launches to LLVM IR for the host, and PTX for the device.

The host's module is as `tedsl.codegen.cpu.program` describes, but for `tedsl.codegen.gpu.host`.
"""

import re
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from tedsl import host
from tedsl.codegen.cpu.program import with_signature
from tedsl.codegen.gpu.device import DeviceModule, emit_kernel
from tedsl.codegen.gpu.host import HostUnit, emit_run
from tedsl.codegen.llvm.machine import optimize
from tedsl.codegen.llvm.unit import Unit
from tedsl.ir import Const, Contents, Program
from tedsl.target.cpu import parse_cpu
from tedsl.target.cuda import Gpu


class Generated(NamedTuple):
    host: str
    signature: dict[str, Any]
    device: str
    entries: list[tuple[str, int]]
    """Each launch's function, with the most shared memory that it may ask for."""
    constants: list[Contents]
    checks: bool
    """Whether a thread may report a failure."""


def generate(program: Program, gpu: Gpu) -> Generated:
    """The programs that it invokes become part of the same two modules."""
    unit = HostUnit(parse_cpu([f"-mtriple={host.triple()}"]), gpu)
    emit_run(unit, program)
    device, entries = Unit(gpu), []
    device.module, device.failures = DeviceModule(gpu.has_fma), unit.failures
    for n, launch in enumerate(unit.launches):
        # Profilers show this name.
        name = f"launch{n}_{re.sub('[^A-Za-z0-9]+', '_', launch.label)[:40]}"
        emit_kernel(device, name, launch)
        size = launch.shared_bytes
        entries.append((name, size.value if isinstance(size, Const) else gpu.shared_bytes))
    text, signature = with_signature(unit, program)
    signature["arithmetic"] = list(gpu.arithmetic)
    source = f'target triple = "{gpu.triple}"\n{device.module}'
    checks = any(launch.fails for launch in unit.launches)
    return Generated(text, signature, source, entries, list(unit.constants.values()), checks)


@cache
def _machine(gpu: Gpu) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(gpu.triple).create_target_machine(cpu=gpu.name, opt=2)


def to_ptx(text: str, gpu: Gpu) -> tuple[str, str]:
    """The PTX of a device's module, and the optimised LLVM IR that it was made from."""
    machine = _machine(gpu)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.data_layout = str(machine.target_data)
        module.verify()
        optimize(module, machine)
        optimized = str(module)
        return machine.emit_assembly(module), optimized
