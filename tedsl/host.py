"""The machine that this process runs on. LLVM is loaded only once something is asked of it."""

import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_ROOT = Path("/")
# LLVM does not report these features of an Arm CPU. Linux lists them under other names.
_ARM_FEATURES = {"dotprod": "asimddp", "fullfp16": "asimdhp", "i8mm": "i8mm", "bf16": "bf16"}


def _text(path: str | Path) -> str:
    """One of the system's files, or nothing on a system without it."""
    try:
        return (_ROOT / path).read_text().strip()
    except (OSError, ValueError):
        return ""


def triple() -> str:
    import llvmlite.binding as llvm

    return llvm.get_process_triple()


def cpu_name() -> str:
    """LLVM's name for the CPU, such as "znver4"."""
    import llvmlite.binding as llvm

    return llvm.get_host_cpu_name()


def model() -> str:
    """The maker's name for the CPU, or else its architecture."""
    found = re.search(r"^model name\s*: (.*)", _text("proc/cpuinfo"), re.MULTILINE)
    return found[1] if found else platform.machine()


@cache
def features() -> frozenset[str]:
    """The CPU's features, by LLVM's names."""
    import llvmlite.binding as llvm

    reported = {name for name, present in llvm.get_host_cpu_features().items() if present}
    if triple().startswith("x86_64"):
        return frozenset({"sse2", *reported})
    if sys.platform == "darwin":
        return frozenset({"neon", "dotprod", "fullfp16", *reported})  # Since the first, the M1.
    cores = re.findall(r"^Features\s*:(.*)", _text("proc/cpuinfo"), re.MULTILINE) or [""]
    listed = set.intersection(*(set(core.split()) for core in cores))
    return frozenset(
        {"neon", *reported, *(n for n, word in _ARM_FEATURES.items() if word in listed)}
    )


def caches() -> dict[str, int]:
    """The sizes of the data caches, where the system tells them."""
    sizes = {}
    for folder in (_ROOT / "sys/devices/system/cpu/cpu0/cache").glob("index*"):
        kind, level, size = (_text(folder / name) for name in ("type", "level", "size"))
        if kind != "Instruction" and level in ("1", "2", "3") and size[:-1].isdecimal():
            sizes[f"l{level}_bytes"] = int(size[:-1]) << 10
    return {name: size for name, size in sizes.items() if size}


def usable_cpus() -> int:
    """How many CPUs this process may keep busy, by its affinity and its container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    """The quota in CPUs, rounded up, of each control group that holds this process and has one."""
    for controllers, group in re.findall(r"^\d+:(.*?):/(.*)", _text("proc/self/cgroup"), re.M):
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 names its controllers. A container sees its own group at the top.
        top = Path("sys/fs/cgroup", "cpu" if controllers else "")
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for folder in Path(group), *Path(group).parents:
            limit = " ".join(_text(top / folder / name) for name in files)
            if found := re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", limit):
                yield math.ceil(int(found[1]) / int(found[2]))
