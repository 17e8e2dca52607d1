"""The part of a stage that its readers can need, where the rest would read out of bounds."""

from collections.abc import Collection, Iterator

from tedsl import poly
from tedsl.arith import simplify
from tedsl.ir import ZERO, Buffer, Expr, Node, Range, Recursive, unwind
from tedsl.lang import Operation
from tedsl.lang.definition import Access, Definition, accesses, domain
from tedsl.schedule.state import State


class NeededParts:
    """Definitions without the margins that no reader touches.

        u[t] = x[t - 1]     for t in range(n)       ->      for t in range(1, n)
        y[t] = u[t + 1]     for t in range(n - 1)

    The readers are narrowed too, so that none computes anything from what is left out.
    """

    def __init__(self, state: State, outputs: Collection[Buffer]) -> None:
        self._state, self._outputs = state, outputs
        self.narrowed: dict[Operation, Definition] = {}

    def narrow(self, op: Operation) -> Definition:
        return unwind(self._narrow(op))

    def _narrow(self, op: Operation) -> Recursive[Definition]:
        definition = self._state.stages[op].definition
        if definition.kind != "compute" or any(b in self._outputs for b in op.buffers):
            return definition
        if op not in self.narrowed:
            reads: list[Access] = []
            for reader in dict.fromkeys(
                each for buffer in op.buffers for each in self._state.readers.get(buffer, ())
            ):
                reads += _reads(op, reader, (yield self._narrow(reader)))
            reads = [read for read in reads if poly.is_possible(read.conditions)]
            axes = tuple(_trimmed(axis, n, reads) for n, axis in enumerate(definition.axes))
            self.narrowed[op] = definition.replace(axes=axes)
        return self.narrowed[op]


def _reads(op: Operation, reader: Operation, definition: Definition) -> Iterator[Access]:
    sizes = [size for buffer in reader.buffers for size in buffer.shape]
    nests: list[tuple[Node, tuple[Range, ...]]] = [
        *((write, definition.axes) for write in definition.writes),
        *((fill.value, fill.axes) for fill in definition.fills),
        *((node, ()) for node in (*definition.axes, *sizes, *reader.requirements)),
    ]
    for root, axes in nests:
        yield from accesses(root, lambda load: load.buffer in op.buffers, domain(axes))


def _trimmed(axis: Range, dimension: int, reads: list[Access]) -> Range:
    def margin(distances: list[Expr]) -> int:
        pairs = zip(distances, reads, strict=True)
        least = [poly.maximum(ZERO - distance, read.conditions) for distance, read in pairs]
        return max(min((-(value or 0) for value in least), default=0), 0)

    indices = [read.load.indices[dimension] for read in reads]
    low = margin([index - axis.start for index in indices])
    high = margin([axis.stop - 1 - index for index in indices])
    return Range(axis.var, simplify(axis.start + low), simplify(axis.stop - high))
