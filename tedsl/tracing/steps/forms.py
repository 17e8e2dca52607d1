"""What operations have in common when they differ only in their tensors, names and numbers."""

from collections.abc import Callable, Hashable, Iterator, Sequence

from tedsl.ir import Buffer, Const, Load, Node, Var, walk
from tedsl.lang import Operation, Output, Scan


def _roots(ops: Sequence[Operation]) -> Iterator[Node]:
    """All that there is to know of some operations. A load at a tensor's shape stands for that."""
    for op in ops:
        assert op.definition
        yield from (Load(buffer, buffer.shape) for buffer in (*op.inputs, *op.buffers))
        yield from (op.definition, *op.requirements)


class Form:
    """Operations as a `key`, and the `numbers` and `buffers` that fill its blanks, in order."""

    def __init__(self, ops: Sequence[Operation]) -> None:
        self.ops, self.numbers = ops, list[Const]()
        self.nodes = list(walk(*_roots(ops), enter=lambda node: type(node) is not Const))
        self.buffers: dict[Buffer, int] = {}
        self._places: dict[Node, int] = {}
        rows = []
        for place, node in enumerate(self.nodes):
            self._places[node] = place
            rows.append(self._row(node))
        scans = (op for op in ops if isinstance(op, Scan))
        states = tuple(self.buffers.get(state) for op in scans for state in op.states)
        self.key: Hashable = tuple(rows), tuple(self._places[x] for x in _roots(ops)), states

    def _row(self, node: Node) -> Hashable:
        if isinstance(node, Var):
            return node.kind, node.dtype, node.unbounded
        names: Sequence[str] = node.__match_args__
        return type(node), *[self._field(getattr(node, name)) for name in names]

    def _field(self, field: object) -> Hashable:
        if type(field) is Const:
            self.numbers.append(field)
            return field.dtype
        if isinstance(field, Node):
            return self._places[field]
        if isinstance(field, Buffer):
            return self.buffers.setdefault(field, len(self.buffers)), field.dtype
        return tuple(map(self._field, field)) if isinstance(field, tuple) else (field,)

    def filled(
        self, numbers: Sequence[Node], keep: Callable[[Buffer], bool]
    ) -> dict[Buffer, Output]:
        """Define copies of the operations, with other numbers. This gives each tensor's copy.

        The tensors that they read become placeholders, unless they are to be kept.
        """
        given, made = iter(numbers), dict[Node, Node]()
        copies: dict[Buffer, Output] = {}
        for node in self.nodes:
            new = node.map_children(lambda x: next(given) if type(x) is Const else made[x])
            if isinstance(node, Load) and isinstance(new, Load) and not keep(old := node.buffer):
                if old not in copies:  # The first load of a tensor is that of its shape.
                    copies[old] = Output(old.name, new.indices, old.dtype)
                    Operation(old.name, [copies[old]])
                new = new.replace(buffer=copies[old])
            made[node] = new
        for op in self.ops:
            assert op.definition
            buffers = [copies[buffer] for buffer in op.buffers]
            twin = type(op)(op.name, buffers, made[op.definition], op.tag, op.attrs)  # type: ignore[arg-type]
            twin.requirements = tuple(made[check] for check in op.requirements)  # type: ignore[misc]
            if isinstance(op, Scan) and isinstance(twin, Scan):
                twin.states = tuple(copies.get(state, state) for state in op.states)
                twin.body = tuple(copies[step.buffers[0]].op for step in op.body)
        return copies
