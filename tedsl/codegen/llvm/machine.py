"""From LLVM IR to an object file."""

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from tedsl.llvm.machine import target_machine

NEXT_MODULE = "\n; The next module\n"
"""Between texts that are linked into one. LLVM prints no such line."""


def assemble(text: str, triple: str) -> tuple[bytes, str]:
    """The object file, and the optimised LLVM IR that it was made from."""
    machine, (first, *others) = target_machine(triple), text.split(NEXT_MODULE)
    # A context never frees its types and constants, so each kernel has its own.
    with llvm.create_context() as context, llvm.parse_assembly(first, context) as module:
        module.data_layout = str(machine.target_data)
        for other in others:
            module.link_in(llvm.parse_assembly(other, context))
        for function in module.functions if others else ():
            if function.linkage is llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        module.verify()
        optimize(module, machine)
        optimized = str(module)
        return machine.emit_object(module), optimized


def optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """The schedule has decided what is unrolled and vectorised, so LLVM does neither.

    It simplifies each function at level 1. Level 2, or the passes over whole modules that would
    follow, take longer and leave the inner loops as they are.
    """
    with llvm.create_pipeline_tuning_options(speed_level=1) as options:
        options.loop_unrolling = options.loop_interleaving = False
        options.loop_vectorization = options.slp_vectorization = False
        with llvm.create_pass_builder(machine, options) as builder:
            first = llvm.create_new_module_pass_manager()
            first.add_always_inliner_pass()
            first.add_post_order_function_attributes_pass()
            _run(first, module, builder)
            for function in module.functions:
                if not function.is_declaration:
                    _run(builder.getFunctionPassManager(), function, builder)


def _run(
    passes: NewPassManager, code: llvm.ModuleRef | llvm.ValueRef, builder: llvm.PassBuilder
) -> None:
    passes.run(code, builder)
    # llvmlite's own `close` finds an empty `_dispose` first, and so frees nothing.
    NewPassManager._dispose(passes)
    passes.detach()
