"""A last look at a program, since LLVM answers a malformed one by ending the process."""

from tedsl.ir import ZERO, Allocate, Const, DataSize, For, Load, LoopKind, Program, walk
from tedsl.lowering.loops import WIDEST_VECTOR


def verify(program: Program) -> Program:
    """Assert what code generation relies on, and return the program."""
    unbound = program.body.variables - set(program.scalars)
    assert not unbound, f"unbound variables: {unbound}"
    available, used = set(program.buffers), set()
    for node in walk(program.body):
        assert not isinstance(node, DataSize), f"{node} has no variable"
        match node:
            case Load(buffer, indices):
                assert len(indices) == 1, f"{node} is not flat"
                used.add(buffer)
            case Allocate(buffer):
                available.add(buffer)
            case For(var, start, stop, _, kind):
                assert kind is not LoopKind.UNROLLED, f"{var} is not unrolled"
                fixed = start is ZERO and isinstance(stop, Const) and stop.value <= WIDEST_VECTOR
                assert fixed or kind is not LoopKind.VECTOR, f"{var} is not a vector"
    missing = [buffer for buffer in used - available if not buffer.contents]
    assert not missing, f"no storage for {missing}"
    return program
