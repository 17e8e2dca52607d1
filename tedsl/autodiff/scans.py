"""Turning a scan into plain operations, and plain operations into a scan that runs backwards."""

from collections.abc import Mapping, Sequence

from tedsl.arith import simplify
from tedsl.autodiff.copies import copied, readers_of, with_loads
from tedsl.autodiff.nests import (
    and_then,
    filled,
    index_of,
    new_axes,
    restricted,
    tabulate,
    zero,
)
from tedsl.ir import ZERO, Buffer, Compare, Expr, Load, Range, Select, loads, substitute
from tedsl.lang import Operation, Output, Scan, Value, placeholder, producers_first, scan
from tedsl.lang.definition import Write

Loops = tuple[Range, ...]
Writes = tuple[Write, ...]


def unrolled(op: Scan) -> tuple[list[Operation], list[Output]]:
    """The steps of a scan that has run, as operations over all times at once, and what they give.

    They read the scan's results in place of its states, and give those same results again.
    """
    assert op.definition
    given, length = op.definition.axes[0].start, op.definition.axes[0].stop
    buffers: dict[Buffer, Output] = dict(zip(op.states, op.buffers, strict=True))
    for buffer in (buffer for step in op.body for buffer in step.buffers):
        buffers[buffer] = Output(buffer.name, (length, *buffer.shape[1:]), buffer.dtype)

    def renamed(load: Load) -> Expr | None:
        return Load(buffers[load.buffer], load.indices) if load.buffer in buffers else None

    def change(axes: Loops, writes: Writes) -> tuple[Loops, Writes]:
        runs, changed = simplify(Compare("le", given, axes[0].var)), []
        for write in (with_loads(write, renamed) for write in writes):
            if write.target.indices == index_of(axes) and write.when is Write.when:
                changed.append(write.replace(value=restricted([runs], write.value)))
            else:
                changed.append(write.replace(when=and_then(runs, write.when)))
        return (axes[0].replace(stop=length), *axes[1:]), tuple(changed)

    ops, results = [copied(step, buffers, change) for step in op.body], []
    for buffer, write, fill in zip(
        op.buffers, op.definition.writes, op.definition.fills, strict=True
    ):
        axes = new_axes(buffer.shape, [axis.var.name for axis in op.definition.axes])
        assert isinstance(write.value, Load)
        update = Load(buffers.get(write.value.buffer, write.value.buffer), index_of(axes))
        first = substitute(fill.value, dict(zip(index_of(fill.axes), index_of(axes), strict=True)))
        results.append(
            tabulate(buffer.name, axes, Select(Compare("lt", axes[0].var, given), first, update))
        )
    return [*ops, *(result.op for result in results)], results


def solved_backwards(equations: Mapping[Output, Output], name: str) -> dict[Output, Output]:
    """The values of placeholders that equal tensors which depend on their own later rows.

    What is read at a later time becomes a state of one scan, whose time is mirrored.
    """
    ops = readers_of(set(equations), producers_first(buffer.op for buffer in equations.values()))
    length = next(iter(equations)).shape[0]
    mirrors: dict[Buffer, Output] = {
        b: Output(b.name, b.shape, b.dtype) for op in ops for b in op.buffers
    }
    states: dict[Buffer, Output] = {}

    def mirror(time: Expr) -> Expr:
        return simplify(length - 1 - time)

    def state_of(buffer: Buffer) -> Output:
        if buffer not in states:
            shape = [Value(size, "index") for size in buffer.shape]
            states[buffer] = placeholder(shape, buffer.dtype, f"{buffer.name}.state").buffer
        return states[buffer]

    def change(axes: Loops, writes: Writes) -> tuple[Loops, Writes]:
        time = axes[0].var

        def access(load: Load) -> Expr | None:
            buffer = equations.get(load.buffer, load.buffer)  # type: ignore[call-overload]
            if buffer not in mirrors:
                return Load(buffer, load.indices)
            at = mirror(load.indices[0])
            return Load(
                mirrors[buffer] if at is time else state_of(buffer), (at, *load.indices[1:])
            )

        return axes, tuple(with_loads(substitute(w, {time: mirror(time)}), access) for w in writes)

    for op in ops:
        copied(op, mirrors, change)
    for buffer in equations.values():
        if buffer in mirrors:
            state_of(buffer)
    if not states:
        return dict(equations)
    inits = [filled(f"{name}.none", (ZERO, *b.shape[1:]), zero(b.dtype)).tensor for b in states]
    updates = [mirrors[buffer].tensor for buffer in states]
    results = scan(inits, updates, [state.tensor for state in states.values()], name=name)
    backwards = {buffer: result.buffer for buffer, result in zip(states, results, strict=True)}
    return {
        unknown: mirrored(backwards[buffer], [0], name) if buffer in backwards else buffer
        for unknown, buffer in equations.items()
    }


def mirrored(buffer: Output, which: Sequence[int], name: str) -> Output:
    axes = new_axes(buffer.shape)
    return tabulate(name, axes, Load(buffer, mirrored_index(index_of(axes), buffer, which)))


def mirrored_index(index: Sequence[Expr], buffer: Buffer, which: Sequence[int]) -> tuple[Expr, ...]:
    return tuple(
        simplify(buffer.shape[n] - 1 - at) if n in which else at for n, at in enumerate(index)
    )


def ordered_axes(op: Operation) -> list[int]:
    """The axes along which a recurrence reads other elements than its own."""
    assert op.definition
    own = [load for load in loads(*op.definition.values) if load.buffer is op.buffers[0]]
    axes = enumerate(index_of(op.definition.axes))
    return [n for n, var in axes if any(simplify(load.indices[n]) is not var for load in own)]
