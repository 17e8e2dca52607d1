"""The last steps of compilation for a GPU: PTX, the host's object file, and the kernel."""

from typing import SupportsBytes

from tedsl.codegen.gpu.program import generate, to_ptx
from tedsl.codegen.llvm.machine import assemble
from tedsl.constants import header
from tedsl.ir import Program
from tedsl.runtime.cuda.kernel import GpuKernel
from tedsl.runtime.kernel import FORMAT
from tedsl.target.cuda import Gpu


def compile_for_gpu(program: Program, gpu: Gpu, recipe: SupportsBytes) -> GpuKernel:
    """Compile a finalized program, with all that it invokes, as one module."""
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
    return GpuKernel(device, code, generated.signature, source, FORMAT, recipe)
