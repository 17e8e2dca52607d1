"""NVIDIA's assembler and header, from its Python packages. Neither needs a GPU."""

import os
import re
import subprocess
import tempfile
from importlib import resources
from pathlib import Path

import pytest


def _folder(package):
    return resources.files(pytest.importorskip(f"nvidia.{package}"))


def header():
    return (_folder("cuda_runtime") / "include" / "cuda.h").read_text("utf-8")


def assemble(ptx):
    """For each kernel, by name, what ptxas says of its registers, stack and spills."""
    architecture = re.search(r"\.target (\w+)", ptx)[1]
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "kernel.ptx")).write_text(ptx)
        program = _folder("cuda_nvcc") / "bin" / "ptxas"
        command = [program, "-v", f"-arch={architecture}", "-o", os.devnull, source]
        done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    pattern = r"properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill.*?Used (\d+) reg"
    return {
        name: {"stack": int(stack), "spills": int(spills), "registers": int(registers)}
        for name, stack, spills, registers in re.findall(pattern, done.stderr, re.S)
    }
