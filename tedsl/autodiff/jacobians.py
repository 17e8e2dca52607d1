"""A Jacobian is the gradient for every unit head at once."""

from collections.abc import Sequence

from tedsl.autodiff.copies import copied, readers_of, with_loads
from tedsl.autodiff.derivatives import converted
from tedsl.autodiff.nests import index_of, new_axes, tabulate
from tedsl.autodiff.scans import Loops, Writes
from tedsl.ir import Buffer, Expr, Load
from tedsl.lang import Operation, Output, Scan, producers_first
from tedsl.lang.definition import same


def for_unit_heads(results: Sequence[Output], head: Output) -> list[Output]:
    """Each result for every `head` that is one at one element, under that element's index."""
    ops = producers_first(result.op for result in results)
    scans = [op for op in readers_of({head}, ops) if isinstance(op, Scan)]
    while True:  # A scan's states depend on the head if any of its steps does.
        moving = readers_of({head, *(state for op in scans for state in op.states)}, ops)
        if scans == (scans := [op for op in moving if isinstance(op, Scan)]):
            break
    timed = {b for op in scans for each in (op, *op.body) for b in each.buffers}
    timed.update(state for op in scans for state in op.states)
    changed = [b for op in moving for b in op.buffers] + [s for op in scans for s in op.states]

    def widened(buffer: Buffer, own: Sequence[Expr], new: Sequence[Expr]) -> tuple[Expr, ...]:
        """The new axes come first, but for a scan's time."""
        at = int(buffer in timed)
        return (*own[:at], *new, *own[at:])

    buffers: dict[Buffer, Output] = {
        b: Output(b.name, widened(b, b.shape, head.shape), b.dtype) for b in changed
    }

    def element(load: Load, which: tuple[Expr, ...]) -> Expr | None:
        if load.buffer is head:
            return converted(same(load.indices, which), head.dtype)
        if load.buffer not in buffers:
            return None
        return Load(buffers[load.buffer], widened(load.buffer, load.indices, which))

    def change(axes: Loops, writes: Writes) -> tuple[Loops, Writes]:
        new, at = (
            new_axes(head.shape, ["row"] * len(head.shape)),
            int(writes[0].target.buffer in timed),
        )
        changed = (with_loads(w, lambda load: element(load, index_of(new))) for w in writes)
        return (*axes[:at], *new, *axes[at:]), tuple(changed)

    for state in (state for op in scans for state in op.states):
        Operation(state.name, [buffers[state]])
    for op in moving:
        twin = copied(op, buffers, change)
        if isinstance(op, Scan) and isinstance(twin, Scan):
            twin.states = tuple(buffers[state] for state in op.states)
            twin.body = tuple(buffers[step.buffers[0]].op for step in op.body)

    def whole(result: Output) -> Output:
        if result in buffers and result not in timed:
            return buffers[result]
        rows, own = new_axes(head.shape), new_axes(result.shape)
        load = Load(result, index_of(own))
        return tabulate(result.name, (*rows, *own), element(load, index_of(rows)) or load)

    return list(map(whole, results))
