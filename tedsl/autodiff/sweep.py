"""Reverse mode over operations: each one's adjoint is complete once its readers have had theirs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tedsl.autodiff import scans
from tedsl.autodiff.adjoints import Adjoint, accumulated, axes_of, gathered
from tedsl.autodiff.copies import with_loads
from tedsl.autodiff.formulas import Chain, Contribution
from tedsl.autodiff.marks import STAND_IN, is_held_constant, stand_in_for, ties_of
from tedsl.autodiff.nests import filled, index_of, zero
from tedsl.autodiff.scatters import Scatter
from tedsl.errors import DefinitionError
from tedsl.ir import Buffer, Expr, Load, Reinterpret, Var, dtypes, find, substitute
from tedsl.lang import Operation, Output, Scan, Value, placeholder, producers_first, recurrence
from tedsl.lang.definition import buffers_read


def seed(target: Output, adjoint: Adjoint) -> Contribution:
    """A whole adjoint, as one contribution."""
    axes = axes_of(target)
    value, _ = adjoint.at(index_of(axes))
    return Contribution(adjoint.nest(axes), Load(target, index_of(axes)), value, adjoint.masked)


class Sweep:
    """One pass backwards over `ops`, towards the tensors `sources`."""

    def __init__(
        self, ops: Sequence[Operation], sources: Iterable[Buffer], timed: bool = False
    ) -> None:
        """`timed` says that the operations are to become the steps of a scan."""
        self.timed = timed
        self.ops, self.active = _with_stand_ins(ops), set(sources)
        self.adjoints: dict[Buffer, Adjoint] = {}
        self.pending: dict[Buffer, list[Contribution]] = {}
        """What is yet to be added up: in the end, all that goes to tensors outside `ops`."""
        self.moving = set(self.active)
        """All that depends on the sources, integers too."""
        for op in self.ops:
            if not is_held_constant(op) and not self.moving.isdisjoint(op.inputs):
                self.moving.update(op.buffers)
                if (
                    STAND_IN in op.attrs
                    or not self.active.isdisjoint(op.inputs)
                    or self._from_bits(op)
                ):
                    self.active.update(b for b in op.buffers if dtypes.is_float(b.dtype))

    def _from_bits(self, op: Operation) -> bool:
        """Whether it makes floats of bits that depend on the sources."""
        assert op.definition
        made = (x for x in find(Reinterpret, op.definition) if dtypes.is_float(x.dtype))
        return not self.moving.isdisjoint(buffers_read(*made))

    def run(self, seeds: Iterable[Contribution]) -> "Sweep":
        self._add(seeds)
        for op in reversed(self.ops):
            for buffer in op.buffers:
                if adjoint := accumulated(buffer, self.pending.pop(buffer, []), self.timed):
                    self.adjoints[buffer] = adjoint
            reached = not self.adjoints.keys().isdisjoint(op.buffers)
            if reached and not is_held_constant(op) and not self.moving.isdisjoint(op.inputs):
                self._add(self._through(op))
        return self

    def _add(self, parts: Iterable[Contribution]) -> None:
        for part in parts:
            if part.target.buffer in self.active:
                self.pending.setdefault(part.target.buffer, []).append(part)

    def _through(self, op: Operation) -> Iterator[Contribution]:
        assert op.definition
        if isinstance(op, Scan):
            yield from self._through_scan(op)
            return
        if (stand_in := stand_in_for(op)) is not None:
            yield seed(stand_in.buffer, self.adjoints[op.buffers[0]])
            return
        if self._from_bits(op):
            raise DefinitionError(
                f"gradient: {op.name} makes floats with te.reinterpret, which has no derivative; "
                "write it with arithmetic, or put te.stop_gradient around it"
            )
        chain = Chain(op.name, self.active.intersection(op.inputs), ties_of(op))
        if op.definition.kind == "scatter":
            yield from Scatter(op, chain, self.adjoints[op.buffers[0]]).contributions()
            return
        axes, adjoints = op.definition.axes, self.adjoints
        for write in op.definition.writes:
            chain.remember(write.value, axes, write.target)
        if op.definition.kind == "recurrence":
            adjoints = {op.buffers[0]: _carried_back(op, chain, adjoints[op.buffers[0]])}
        for write in op.definition.writes:
            if adjoint := adjoints.get(write.target.buffer):
                yield from chain.contributions(
                    write.value, adjoint.nest(axes), *adjoint.at(index_of(axes))
                )

    def _through_scan(self, op: Scan) -> Iterator[Contribution]:
        """First each state's whole adjoint, with what later steps add; then all that steps read."""
        steps, results = scans.unrolled(op)
        floats = {
            s: r for s, r in zip(op.buffers, results, strict=True) if dtypes.is_float(s.dtype)
        }
        unknowns = {state: _unknown(state) for state in floats}
        # A state that nothing uses at some time has a zero there.
        seeds = [seed(floats[state], Adjoint(unknowns[state], True)) for state in floats]
        later = Sweep(steps, floats, timed=True).run(seeds).pending
        equations = {}
        for state, unknown in unknowns.items():
            own = [seed(state, self.adjoints[state])] if state in self.adjoints else []
            total = accumulated(state, [*own, *later.get(state, [])], timed=True)
            nothing = filled(unknown.name, unknown.shape, zero(unknown.dtype))
            equations[unknown] = total.buffer if total else nothing
        whole = scans.solved_backwards(equations, f"{op.name}.grad")

        seeds = [seed(floats[state], Adjoint(whole[unknowns[state]], True)) for state in floats]
        for parts in Sweep(steps, self.active - set(op.buffers)).run(seeds).pending.values():
            yield from parts


def _with_stand_ins(ops: Sequence[Operation]) -> list[Operation]:
    found: dict[Operation, None] = {}
    for op in ops:
        if (stand_in := stand_in_for(op)) is not None:
            found.update(dict.fromkeys(producers_first([stand_in.op])))
        found[op] = None
    return list(found)


def _unknown(buffer: Output) -> Output:
    shape = [Value(size, "index") for size in buffer.shape]
    return placeholder(shape, dtypes.computed_in(buffer.dtype), f"{buffer.name}.grad").buffer


def _carried_back(op: Operation, chain: Chain, adjoint: Adjoint) -> Adjoint:
    """The whole adjoint of a recurrence, with what later elements add: a recurrence in reverse."""
    assert op.definition
    (result,), axes = op.buffers, axes_of(op.buffers[0])
    unknown, which = _unknown(result), scans.ordered_axes(op)
    inner, loops = replace(chain, active={result}, inline=True), op.definition.axes
    given = Adjoint(unknown, adjoint.masked).at(index_of(loops))
    if not (parts := list(inner.contributions(op.definition.values[0], loops, *given))):
        return adjoint
    total = sum(gathered(parts, axes), adjoint.at(index_of(axes))[0])

    def element(own: object, *point: Value) -> Value:
        def access(load: Load) -> Expr | None:
            if load.buffer is not unknown:
                return None
            return Load(own.buffer, scans.mirrored_index(load.indices, result, which))  # type: ignore[attr-defined]

        index = scans.mirrored_index([x.raw for x in point], result, which)
        at: dict[Var, Expr] = dict(zip(index_of(axes), index, strict=True))
        return Value(with_loads(substitute(total, at), access))

    backwards = recurrence(unknown.tensor.shape, unknown.dtype, element, unknown.name)
    return Adjoint(scans.mirrored(backwards.buffer, which, unknown.name), adjoint.masked)
