"""Putting machine code into this process: kernels, and the support code that they share."""

import ctypes
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cache, wraps
from importlib import resources
from itertools import count
from string import Template
from typing import TypeVar

import llvmlite.binding as llvm

T = TypeVar("T")

MAX_THREADS = 1024
# How much scratch memory each thread keeps for its next call.
_KEPT_BYTES = 256 << 20
_SHORTHAND = re.compile(r"(%\w+)\((%[\w.]+), (\d+)\)|(%[\w.]+)\[(%[\w.]+)\]")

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


@cache
def machine(triple: str, opt: int = 2) -> llvm.TargetMachine:
    if triple == llvm.get_process_triple():  # The other targets would take megabytes.
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(opt=opt, reloc="pic", codemodel="small")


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
    return library.link(llvm.create_lljit_compiler(machine(llvm.get_process_triple())), "code")


def support_text(file: str, triple: str) -> str:
    """One of this package's .ll files, as LLVM IR for a machine."""
    source = Template(resources.files(__package__).joinpath(file).read_text("utf-8"))
    is_x86, is_linux = triple.startswith("x86_64"), "linux" in triple
    text = source.substitute(
        max_threads=MAX_THREADS,
        kept_bytes=_KEPT_BYTES,
        pause="@llvm.x86.sse2.pause()" if is_x86 else "@llvm.aarch64.hint(i32 1)",
        # CLOCK_MONOTONIC, _SC_NPROCESSORS_ONLN and PTHREAD_ONCE_INIT, on Linux or else macOS.
        monotonic=1 if is_linux else 6,
        online_cpus=84 if is_linux else 58,
        once_initializer=0 if is_linux else 0x30B1BCBA,
    )
    return _expand_addresses(text)


def load_support(file: str, imports: Mapping[str, int]) -> dict[str, int]:
    """Compile one of this package's .ll files, for good, and give the addresses it exports."""
    text = support_text(file, llvm.get_process_triple())
    with llvm.parse_assembly(text) as module:
        module.triple = llvm.get_process_triple()
        # This code is short and mostly calls, so optimising it would only delay the first kernel.
        code = machine(module.triple, opt=0).emit_object(module)
    names = re.findall(r"^(?:define \w+ )?@(tedsl_\w+)", text, re.MULTILINE)
    library = link([code], names, imports)
    library.detach()
    return {name: library[name] for name in names}


def _expand_addresses(text: str) -> str:
    """Write out the shorthands that entry.ll explains."""
    lines, serials = [], count()

    def expand(match: re.Match[str]) -> str:
        structure, pointer, field, array, index = match.groups()
        name = f"%address.{next(serials)}"
        if structure:
            lines.append(f"{name} = getelementptr {structure}, ptr {pointer}, i64 0, i32 {field}")
        else:
            lines.append(f"{name} = getelementptr i64, ptr {array}, i64 {index}")
        return name

    for line in text.splitlines():
        lines.append(_SHORTHAND.sub(expand, line.partition(";")[0]))
    return "\n".join(lines)


@once
def services() -> dict[str, int]:
    """The addresses of the scratch allocator and the clock."""
    found = load_support("services.ll", {})
    ctypes.CFUNCTYPE(None)(found["tedsl_start_services"])()
    return found
