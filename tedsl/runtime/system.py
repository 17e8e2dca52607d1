"""What differs between architectures and systems, as the symbols that the .ll files declare."""

from tedsl.llvm.builder import Builder, Module
from tedsl.llvm.values import I32, I64, VOID, const

_CONSTANTS = {  # On Linux, and on macOS.
    "tedsl_monotonic_clock": (1, 6),  # CLOCK_MONOTONIC
    "tedsl_online_cpus": (84, 58),  # _SC_NPROCESSORS_ONLN
}
_ONCE_INITIALIZERS = 0, 0x30B1BCBA  # PTHREAD_ONCE_INIT


def system_module(triple: str) -> Module:
    """The constants of the C library, a pause for spinning waits, and the floating-point mode."""
    module, system = Module(), int("linux" not in triple)
    for name, values in _CONSTANTS.items():
        module.add(name, f"@{name} = constant i32 {values[system]}")
    module.add("once", f"@tedsl_once = global [2 x i64] [i64 {_ONCE_INITIALIZERS[system]}, i64 0]")

    pause = module.function("tedsl_pause", VOID, [], exported=True)
    get_mode = module.function("tedsl_float_mode", I64, [], exported=True)
    set_mode = module.function("tedsl_set_float_mode", VOID, [I64], exported=True)
    flush_bits = (_x86 if triple.startswith("x86_64") else _arm)(pause, get_mode, set_mode)
    pause.ret()
    set_mode.ret()
    module.add("flush", f"@tedsl_flush_bits = constant i64 {flush_bits}")
    return module


def _x86(pause: Builder, get_mode: Builder, set_mode: Builder) -> int:
    pause.call("llvm.x86.sse2.pause", VOID)
    get_mode.call("llvm.x86.sse.stmxcsr", VOID, mode := get_mode.alloca(I32))
    get_mode.ret(get_mode.resize(get_mode.load(I32, mode), I64, signed=False))
    set_mode.store(set_mode.resize(set_mode.params[0], I32), mode := set_mode.alloca(I32))
    set_mode.call("llvm.x86.sse.ldmxcsr", VOID, mode)
    return 1 << 15 | 1 << 6  # Flush to zero, and denormals are zeros.


def _arm(pause: Builder, get_mode: Builder, set_mode: Builder) -> int:
    pause.call("llvm.aarch64.hint", VOID, const(I32, 1))
    get_mode.ret(get_mode.call("llvm.aarch64.get.fpcr", I64))
    set_mode.call("llvm.aarch64.set.fpcr", VOID, set_mode.params[0])
    return 1 << 24  # Flush to zero, operands too.
