"""C programs around exported kernels, for this machine or for an emulated Arm."""

import os
import shutil
import subprocess

import pytest

_INCLUDES = ["dlfcn.h", "pthread.h", "stdio.h", "stdlib.h", "unistd.h"]
_OPTIONS = ["-std=gnu99", "-Wall", "-Werror", "-pthread", "-lm", "-ldl"]
_QEMU = ["-L", "/usr/aarch64-linux-gnu", "-cpu", "neoverse-n1"]


def tool(name):
    """The path of a program. Without it a test is skipped, except in CI, which installs it."""
    return shutil.which(name) or (pytest.fail if os.environ.get("CI") else pytest.skip)(
        f"needs {name}"
    )


def run_c(folder, body, before="", arm=False):
    """The lines that a program prints, with every header and object file in a folder."""
    compiler = tool("aarch64-linux-gnu-gcc" if arm else "cc")
    emulator = [tool("qemu-aarch64"), *_QEMU] if arm else []
    headers = [*(f'"{h.name}"' for h in folder.glob("*.h")), *(f"<{h}>" for h in _INCLUDES)]
    includes = "".join(f"#include {header}\n" for header in headers)
    (folder / "main.c").write_text(f"{includes}{before}\nint main(void) {{{body}}}\n")
    command = [compiler, "main.c", *folder.glob("*.o"), *_OPTIONS, "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    done = subprocess.run(
        [*emulator, "./main"], cwd=folder, capture_output=True, check=True, timeout=60
    )
    return done.stdout.decode().splitlines()
