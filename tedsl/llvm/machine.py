"""LLVM's code generators."""

from functools import cache

import llvmlite.binding as llvm

from tedsl import host


@cache
def target_machine(triple: str, opt: int = 2) -> llvm.TargetMachine:
    """Each function names its own CPU and features, so one machine serves a whole architecture."""
    if triple == host.triple():  # The other targets would take megabytes.
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(opt=opt, reloc="pic", codemodel="small")
