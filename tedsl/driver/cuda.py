"""The last steps of compilation for a GPU: PTX, the host's object file, and the kernel."""

from collections.abc import Mapping

from tedsl.codegen.gpu.program import generate, to_ptx
from tedsl.codegen.llvm.machine import assemble
from tedsl.constants import header
from tedsl.driver.cpu import Callee
from tedsl.driver.recipes import Recipe
from tedsl.errors import TargetError
from tedsl.ir import Invoke, Program, Store, find
from tedsl.ir.stmt import has_launches
from tedsl.runtime.cuda.kernel import GpuKernel
from tedsl.runtime.kernel import FORMAT
from tedsl.target.cuda import Gpu


def compile_callee(program: Program, gpu: Gpu) -> Callee:
    """Nothing yet: a program and all that it invokes become one module."""
    return Callee(b"", b"", ())


def compile_program(program: Program, gpu: Gpu, callees: Mapping[Program, Callee]) -> GpuKernel:
    bodies = [program.body, *(call.callee.body for call in find(Invoke, program.body))]
    if not has_launches(program.body) and find(Store, *bodies):
        raise TargetError(f"{program.name} was lowered for a CPU; build it again for the GPU")
    generated = generate(program, gpu)
    ptx, optimized = to_ptx(generated.device, gpu)
    constants = (header(each.digest, len(each.data)) + each.data for each in generated.constants)
    device = {
        "architecture": gpu.name,
        "ptx": ptx.encode(),
        "source": optimized.encode(),
        "entries": generated.entries,
        "constants": b"".join(constants),
        "checks": generated.checks,
    }
    code, source = assemble(generated.host, generated.signature["triple"])
    return GpuKernel(device, code, generated.signature, source, FORMAT, Recipe(program))
