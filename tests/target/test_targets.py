"""Targets are checked before LLVM sees them, and foreign code is never run."""

import pytest

from tedsl import ArgumentError, TargetError
from tedsl.ir import Cast, Unary, block
from tedsl.runtime import Kernel
from tedsl.target import parse_target
from tedsl.target.cpu import _FAMILIES
from tests.codegen.programs import AVX512, NEON, X86, at, buffer, build, each, put, size


def awkward_kernel(target):
    n = size()
    x, y, z = buffer("x", [n], "float64"), buffer("y", [n], "float16"), buffer("z", [n], "uint64")

    def body(i):
        half = Cast(at(x, i), "float16")
        return block([put(y, i, Unary("floor", half * half)), put(z, i, Cast(half, "uint64"))])

    return build([x], [y, z], block(each(n, lanes, body) for lanes in (0, 3)), target)


@pytest.mark.parametrize(
    ("target", "lanes", "registers", "has_fma"),
    [
        (f"{X86} -mcpu=x86-64", 4, 16, False),
        (f"{X86} -mcpu=x86-64-v3", 8, 16, True),
        (f"{X86} -mcpu=znver4", 16, 32, True),
        (f"{X86} -mcpu=znver4 -mattr=-avx512f", 8, 16, True),
        (f"{X86} -mattr=+avx2", 8, 16, False),
        ("llvm -mtriple=aarch64-linux-gnu", 4, 32, True),
    ],
)
def test_a_target_tells_its_registers(target, lanes, registers, has_fma):
    cpu = parse_target(target)
    assert (cpu.lanes("float32"), cpu.vector_registers, cpu.has_fma) == (lanes, registers, has_fma)
    assert parse_target(cpu) is cpu


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("metal", "unknown target 'metal'"),
        ("cuda -arch=sm_35", "try one of sm_75"),
        ("cuda -mcpu=haswell", "unknown option '-mcpu=haswell' for cuda"),
        ("", "unknown target"),
        (f"{X86} -mcpu=haswel", "try one of haswell"),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=haswell", "unknown aarch64 CPU"),
        ("llvm -mtriple=riscv64-linux-gnu", "unsupported triple"),
        ("llvm -mattr=+warp", "feature 'warp'"),
        ("llvm -O3", "unknown target option"),
        ("llvm -fma=fast", "-fma is on or off, but got 'fast'"),
    ],
)
def test_an_unknown_target_is_refused(target, message):
    with pytest.raises(TargetError, match=message):
        parse_target(target)


def test_llvm_knows_every_listed_cpu(capfd):
    y = buffer("y", [1], "int64")
    for arch, families in _FAMILIES.items():
        for name in " ".join(families.values()).split():
            build([], [y], put(y, 0, y.shape[0]), f"llvm -mtriple={arch}-linux-gnu -mcpu={name}")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("target", [X86, f"{X86} -mcpu=haswell", AVX512, NEON])
def test_conversions_and_rounding_call_no_library(target):
    source = awkward_kernel(target).get_source("asm")
    assert not any(helper in source for helper in ("__trunc", "__extend", "__fix", "floorf"))


def test_code_for_another_machine_refuses_to_run():
    other = "aarch64" if parse_target().is_x86 else "x86_64"
    with pytest.raises(TargetError, match=f"it was built for {other}"):
        awkward_kernel(f"llvm -mtriple={other}-linux-gnu")()
    code, signature, source, _ = awkward_kernel("llvm").parts
    with pytest.raises(TargetError, match="this CPU lacks future"):
        Kernel(code, {**signature, "features": ["future"]}, source)()


def test_source_comes_in_two_formats():
    with pytest.raises(ArgumentError, match='"ll" and "asm"'):
        awkward_kernel("llvm").get_source("c")
