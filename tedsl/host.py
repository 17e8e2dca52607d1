"""The machine that this process runs on. LLVM is loaded only once something is asked of it."""

from functools import cache
from pathlib import Path


def triple() -> str:
    import llvmlite.binding as llvm

    return llvm.get_process_triple()


def cpu_name() -> str:
    import llvmlite.binding as llvm

    return llvm.get_host_cpu_name()


@cache
def features() -> frozenset[str]:
    """The CPU's features, by LLVM's names."""
    import llvmlite.binding as llvm

    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def caches() -> dict[str, int]:
    """The sizes of the data caches, where the system tells them."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = (
                (folder / n).read_text().strip() for n in ("type", "level", "size")
            )
            if kind != "Instruction" and int(level) <= 3:
                sizes[f"l{level}_bytes"] = int(size.removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    return {name: size for name, size in sizes.items() if size}
