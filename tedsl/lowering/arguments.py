"""A kernel's parameters, and how each call learns its sizes from them."""

from collections.abc import Iterable
from typing import Any

from tedsl.arith import solve
from tedsl.errors import DefinitionError, DTypeError, ScheduleError
from tedsl.ir import Binding, Buffer, DataSize, Expr, Var, find
from tedsl.lang import Output, Tensor, Value
from tedsl.schedule.placement import describe
from tedsl.schedule.state import ROOT, State, producer


def parameters(state: State, args: Any) -> tuple[Buffer | Var, ...]:
    """The arguments as IR, once it is sure that they fit the schedule."""
    if not isinstance(args, list | tuple):
        raise DTypeError(f"args must be a list of tensors, sizes and scalars, but got {args!r}")
    params: dict[Buffer | Var, None] = {}
    for arg in args:
        param = _parameter(arg)
        if param in params:
            raise DefinitionError(f"{param.name} is listed twice among the arguments")
        if isinstance(param, Buffer):
            _check_listed(state, param)
        params[param] = None
    for buffer in state.readers:
        if producer(buffer).definition is None and not buffer.contents and buffer not in params:
            reader = state.readers[buffer][0].name
            raise DefinitionError(f"{reader} reads {buffer.name}, which is not among the arguments")
    for op in state.outputs:
        if not any(buffer in params for buffer in op.buffers):
            raise DefinitionError(f"the output {op.name} is not among the arguments")
    return tuple(params)


def _parameter(arg: Any) -> Buffer | Var:
    if isinstance(arg, Tensor):
        return arg.buffer
    if isinstance(arg, Value) and isinstance(arg.raw, Var) and arg.raw.kind != "index":
        return arg.raw
    raise DTypeError(f"an argument is a tensor, a te.var or a te.scalar, but got {arg!r}")


def _check_listed(state: State, buffer: Buffer) -> None:
    op = producer(buffer)
    if buffer.contents:
        raise DefinitionError(f"{buffer.name} is a constant, so it is no argument of a kernel")
    if op.definition is None:
        if find(DataSize, *buffer.shape):
            raise DefinitionError(f"the shape of the input {buffer.name} cannot depend on data")
        return
    if op not in state.stages:
        raise DefinitionError(f"{buffer.name} is among the arguments, but not in the schedule")
    stage = state.stages[op]
    site = state.site(stage)
    laid_out = stage.storage_order or stage.storage_blocks or stage.alignments
    if stage.inlined or site != ROOT or laid_out:
        how = f"computed at {describe(state, site)}" if site != ROOT else "laid out otherwise"
        raise ScheduleError(
            f"cannot pass {buffer.name} as an argument\n"
            f"  because: it is {'inlined' if stage.inlined else how}\n"
            "  hint: list it among the outputs of the schedule"
        )


def _directness(buffer: Buffer, size: Expr) -> tuple[bool, bool, int]:
    is_output = isinstance(buffer, Output) and buffer.op.definition is not None
    return is_output, not isinstance(size, Var), len(size.variables)


def bindings_of(buffers: Iterable[Buffer], given: Iterable[Var] = ()) -> tuple[Binding, ...]:
    """Solve shapes for the sizes that they give away: inputs first, and `n` before `n + 1`."""
    known, bindings = set(given), list[Binding]()
    sizes = [(b, n, size) for b in buffers for n, size in enumerate(b.shape) if size.variables]
    sizes = [entry for entry in sizes if not find(DataSize, entry[2])]
    sizes.sort(key=lambda entry: _directness(entry[0], entry[2]))
    while True:
        for buffer, axis, size in sizes:
            unknown = list(size.variables - known)
            if len(unknown) == 1 and (solution := solve(size, unknown[0])):
                bindings.append(Binding(unknown[0], buffer, axis, *solution))
                known.add(unknown[0])
                break
        else:
            return tuple(bindings)


def bind_sizes(params: tuple[Buffer | Var, ...], needed: Iterable[Var]) -> tuple[Binding, ...]:
    """`bindings_of` a kernel's parameters, which must leave no size or scalar unknown."""
    listed = [param for param in params if isinstance(param, Var)]
    buffers = [param for param in params if isinstance(param, Buffer)]
    bindings = bindings_of(buffers, listed)
    sizes = [size for buffer in buffers for size in buffer.shape if not find(DataSize, size)]
    unknown = set(needed).union(*(size.variables for size in sizes))
    unknown -= {*listed, *(binding.var for binding in bindings)}
    for var in sorted(unknown, key=lambda var: var.serial):
        reason = "is a scalar" if var.kind == "data" else "cannot be learnt from the arrays' shapes"
        raise DefinitionError(f"{var.name} {reason}, so it must be listed among the arguments")
    return bindings
