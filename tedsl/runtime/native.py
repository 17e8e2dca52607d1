"""Putting machine code into this process: kernels, and the support code that they share."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, wraps
from importlib import resources
from typing import TypeVar

import llvmlite.binding as llvm

from tedsl import host
from tedsl.llvm.machine import target_machine
from tedsl.runtime.system import system_module

T = TypeVar("T")

MAX_THREADS = 1024
"""As many as pool.ll has room for."""

_lock = threading.RLock()
# A child must not inherit a lock that another thread holds, as it has no such thread.
for _held in (llvm.ffi.lib._lock._lock, _lock):
    os.register_at_fork(
        before=_held.acquire, after_in_parent=_held.release, after_in_child=_held.release
    )


def once(make: Callable[[], T]) -> Callable[[], T]:
    """Like `functools.cache`, but threads that ask at the same time get the same result."""
    cached = cache(make)

    @wraps(make)
    def get() -> T:
        with _lock:
            return cached()

    return get


def link(
    objects: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int]
) -> llvm.ResourceTracker:
    """Load object files. The result maps `exports` to addresses, and unloads them when dropped."""
    library = llvm.JITLibraryBuilder().add_current_process()
    for code in objects:
        library.add_object_img(code)
    for name in exports:
        library.export_symbol(name)
    for name, address in imports.items():
        library.import_symbol(name, address)
    # A JIT never forgets a library's name and tables, so each library has a JIT of its own.
    # LLVM's older linker maps code and constants apart, and aborts if they land 2 GiB apart.
    jit = llvm.create_lljit_compiler(target_machine(host.triple()), use_jit_link=True)
    return library.link(jit, "code")


def support_texts(triple: str, *files: str) -> list[str]:
    """Some of this package's .ll files, and what they need to know of a machine."""
    folder = resources.files(__package__)
    return [*(folder.joinpath(f).read_text("utf-8") for f in files), str(system_module(triple))]


@contextmanager
def linked_module(triple: str, texts: Iterable[str]) -> Iterator[llvm.ModuleRef]:
    """Several texts of LLVM IR as one module. A context never frees, so it has its own."""
    with llvm.create_context() as context, llvm.parse_assembly("", context) as module:
        module.triple, module.data_layout = triple, str(target_machine(triple).target_data)
        for text in texts:
            module.link_in(llvm.parse_assembly(text, context))
        yield module


def load_support(texts: Iterable[str], imports: Mapping[str, int]) -> dict[str, int]:
    """Compile and load some LLVM IR, for good, and give the addresses that it exports."""
    with linked_module(host.triple(), texts) as module:
        defined = (x for x in (*module.functions, *module.global_variables) if not x.is_declaration)
        names = [value.name for value in defined if value.name.startswith("tedsl_")]
        # This code is short and mostly calls, so optimising it would only delay the first kernel.
        code = target_machine(module.triple, opt=0).emit_object(module)
    library = link([code], names, imports)
    library.detach()
    return {name: library[name] for name in names}


@once
def services() -> dict[str, int]:
    """The addresses of the scratch allocator, the clock and `tedsl_call`."""
    found = load_support(support_texts(host.triple(), "services.ll"), {})
    ctypes.CFUNCTYPE(None)(found["tedsl_start_services"])()
    return found
