"""An intrinsic's text as a module that can be linked into a kernel's, and inlined there."""

import hashlib
from functools import lru_cache

import llvmlite.binding as llvm

from tedsl.errors import DefinitionError
from tedsl.ir import Intrinsic

_HIDDEN = (llvm.Linkage.internal, llvm.Linkage.private)


@lru_cache(maxsize=64)
def module_of(intrinsic: Intrinsic) -> tuple[str, str]:
    """The symbol of its function, and LLVM IR in which nothing else can clash with a name."""
    symbol = "intrinsic." + hashlib.sha256(intrinsic.llvm.encode(errors="replace")).hexdigest()[:16]
    with llvm.create_context() as context, _parsed(intrinsic, context) as module:
        entry = _entry(intrinsic, module)
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration:
                value.linkage = "internal"
            elif not value.name.startswith("llvm."):
                raise _refusal(intrinsic, f"uses @{value.name}, which it does not define")
        for function in (x for x in module.functions if not x.is_declaration):
            if b"noinline" not in b" ".join(function.attributes).split():
                function.add_function_attribute("alwaysinline")
        entry.name, entry.linkage = symbol, "linkonce_odr"
        module.triple = module.data_layout = ""
        return symbol, str(module)


def _refusal(intrinsic: Intrinsic, problem: str) -> DefinitionError:
    return DefinitionError(f"the code of the intrinsic {intrinsic.name} {problem}")


def _parsed(intrinsic: Intrinsic, context: llvm.ContextRef) -> llvm.ModuleRef:
    try:
        module = llvm.parse_assembly(intrinsic.llvm.removeprefix("\ufeff"), context)
        module.verify()
    except (RuntimeError, UnicodeError) as error:
        raise _refusal(intrinsic, f"is rejected by LLVM: {str(error).strip()}") from None
    return module


def _entry(intrinsic: Intrinsic, module: llvm.ModuleRef) -> llvm.ValueRef:
    public = [x for x in module.functions if not x.is_declaration and x.linkage not in _HIDDEN]
    if len(public) != 1:
        problem = f"must define one function that is not internal, but defines {len(public)}"
        raise _refusal(intrinsic, problem)
    types = [x for buffer in intrinsic.buffers for x in ("ptr", *["i64"] * len(buffer.shape))]
    wanted, found = f"void ({', '.join(types)})", str(public[0].global_value_type)
    if found != wanted:
        names = ", then ".join(buffer.name for buffer in intrinsic.buffers)
        rule = f"a pointer and a stride for each axis of {names}"
        raise _refusal(intrinsic, f"has the type {found}, but must have {wanted}: {rule}")
    return public[0]
