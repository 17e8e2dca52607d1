"""Finalized programs built by hand, and arrays that trap any access beyond their ends."""

import ctypes
import mmap

import numpy as np

from tedsl.driver import compile_program
from tedsl.ir import (
    ONE,
    TRUE,
    ZERO,
    Binding,
    Buffer,
    Compare,
    Const,
    Expr,
    For,
    If,
    Load,
    LoopKind,
    Program,
    Range,
    Reduced,
    Reduction,
    Store,
    Var,
    new_var,
)
from tedsl.target import parse_target

VECTOR, PARALLEL = LoopKind.VECTOR, LoopKind.PARALLEL
X86, NEON = "llvm -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-linux-gnu"
AVX512 = f"{X86} -mcpu=skylake-avx512"
_HOST = parse_target("llvm")
TARGETS = ["llvm"] + (["llvm -mcpu=x86-64"] if _HOST.is_x86 else [])
if "avx512f" in _HOST.features:
    TARGETS.append("llvm -mcpu=x86-64-v3")


def expr(value):
    return value if isinstance(value, Expr) else Const(value)


def size(name="n"):
    return new_var(name, "size")


def buffer(name, shape, dtype="float32"):
    return Buffer(name, tuple(map(expr, shape)), dtype)


def at(array, index):
    return Load(array, (expr(index),))


def put(array, index, value):
    return Store((at(array, index),), (value,))


def less(a, b):
    return Compare("lt", expr(a), expr(b))


def loop(stop, body, kind=LoopKind.SERIAL, start=0):
    i = new_var("i")
    return For(i, expr(start), expr(stop), body(i), kind)


def each(count, lanes, body):
    """`body(i)` for every i below `count`, in vectors that are all masked; scalar for 0 lanes."""
    if not lanes:
        return loop(count, body)

    def guarded(i):
        return If(less(i, count), body(i))

    vectors = (expr(count) + (lanes - 1)) // lanes
    return loop(vectors, lambda o: loop(lanes, lambda i: guarded(o * lanes + i), VECTOR))


def total(start, stop, term, where=lambda k: TRUE):
    k = new_var("k")
    source = term(k)
    state, operand = (new_var(name, "data", source.dtype) for name in "sx")
    zero = Const(np.dtype(source.dtype).type(0).item(), source.dtype)
    ranges = (Range(k, expr(start), expr(stop)),)
    return Reduced(
        Reduction(
            "sum", (state,), (zero,), ranges, where(k), (operand,), (source,), (state + operand,)
        )
    )


def program(inputs, outputs, body, requirements=(), name="f"):
    """Each size that is not a parameter is bound by the first axis that has it as its extent."""
    params, bindings = (*inputs, *outputs), {}
    for param in params:
        for axis, extent in enumerate(getattr(param, "shape", ())):
            if isinstance(extent, Var) and extent.kind == "size" and extent not in params:
                bindings.setdefault(extent, Binding(extent, param, axis, ZERO, ONE))
    return Program(
        name, params, tuple(outputs), tuple(bindings.values()), tuple(requirements), body
    )


def build(inputs, outputs, body, target="llvm", **options):
    return compile_program(program(inputs, outputs, body, **options), target)


def fenced(values, side="end"):
    """A copy of `values` that ends or starts at a page that may not be touched."""
    page = mmap.PAGESIZE
    length = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, length + 2 * page), "uint8")
    for fence in (0, page + length):
        address = ctypes.c_void_p(memory.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    first = page + (length - values.nbytes if side == "end" else 0)
    copy = memory[first : first + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy
