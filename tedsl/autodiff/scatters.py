"""Gradients of scatters."""

from collections.abc import Iterator, Sequence

from tedsl.arith import simplify
from tedsl.autodiff.adjoints import Adjoint
from tedsl.autodiff.copies import defined
from tedsl.autodiff.derivatives import converted
from tedsl.autodiff.formulas import Chain, Contribution
from tedsl.autodiff.nests import (
    Nest,
    flattened,
    guarded,
    index_of,
    new_axes,
    stored,
    tabulate,
    unflattened,
)
from tedsl.autodiff.reductions import may_round_otherwise, reaches
from tedsl.ir import (
    TRUE,
    ZERO,
    Binary,
    Compare,
    Const,
    Expr,
    Load,
    Range,
    Select,
    dtypes,
    loads,
    replace_nodes,
    substitute,
)
from tedsl.lang import Operation, Output
from tedsl.lang.definition import Definition, Fill, Write

_NONE = Const(-1)


class Scatter:
    """The parts of a scatter, and the ways in which its adjoint reaches them."""

    def __init__(self, op: Operation, chain: Chain, adjoint: Adjoint) -> None:
        assert op.definition
        self.name, self.chain, self.adjoint, self.result = op.name, chain, adjoint, op.buffers[0]
        (self.write,), (self.fill,) = op.definition.writes, op.definition.fills
        self.axes, self.at, self.element = (
            op.definition.axes,
            self.write.target.indices,
            self.fill.target.indices,
        )
        self.nest: Nest = (*self.axes, *{self.write.when} - {TRUE})

    def contributions(self) -> Iterator[Contribution]:
        old, value = self.write.target, self.write.value
        if not self._reads_itself(value):
            return self._replacing()
        if isinstance(value, Binary) and value.a is old and not self._reads_itself(value.b):
            if value.op == "add":
                return self._both(value.b, (), ())
            if value.op in ("min", "max"):
                return self._extremum(value.op, value.b)
        return self._in_order()

    def _reads_itself(self, value: Expr) -> bool:
        return any(load.buffer is self.result for load in loads(value))

    def _both(
        self, item: Expr, writes: Nest, stays: Nest, adjoint: Adjoint | None = None
    ) -> Iterator[Contribution]:
        """Pass an element's adjoint to each item that `writes` it, and its start if it `stays`."""
        adjoint = adjoint or self.adjoint
        yield from self.chain.contributions(item, (*self.nest, *writes), *adjoint.at(self.at))
        yield from self._start(stays, adjoint)

    def _start(self, stays: Nest, adjoint: Adjoint) -> Iterator[Contribution]:
        nest = (*self.fill.axes, *stays)
        return self.chain.contributions(self.fill.value, nest, *adjoint.at(self.element))

    def _alike(self, name: str, start: Expr, op: str, item: Expr, *conditions: Expr) -> Output:
        """A scatter to the same places, which combines other items by `op`."""
        buffer = Output(f"{self.name}.{name}", self.result.shape, start.dtype)
        target = Load(buffer, self.at)
        when = guarded((self.write.when, *conditions), TRUE) if conditions else self.write.when
        writes = (Write(target, Binary(op, target, item), when),)
        fills = (Fill(self.fill.axes, Load(buffer, self.element), start),)
        return defined(buffer, Definition("scatter", self.axes, writes, fills, True))

    def _replacing(self) -> Iterator[Contribution]:
        """Only the last write to an element counts."""
        place = flattened(self.axes)[0]
        last = self._alike("last", _NONE, "max", place)
        wins = Compare("eq", Load(last, self.at), place)
        return self._both(
            self.write.value, (wins,), (Compare("lt", Load(last, self.element), ZERO),)
        )

    def _extremum(self, op: str, item: Expr) -> Iterator[Contribution]:
        """The items that equal the result share its adjoint, and so does the start."""
        candidate, result = item, self.result
        if may_round_otherwise(item):
            (candidate,) = stored(f"{self.name}.candidates", self.nest, [item])
            result = self._alike(op, self.fill.value, op, candidate)
        wins = reaches(candidate, Load(result, self.at), op)
        stays = reaches(self.fill.value, Load(result, self.element), op)
        count = self._alike("ties", converted(stays, "int32"), "add", Const(1, "int32"), wins)
        whole = self.adjoint.at(self.element)[0]
        share = Binary("div", whole, converted(Load(count, self.element), whole.dtype))
        shared = Adjoint(tabulate(f"{self.name}.grad", self.fill.axes, share), self.adjoint.masked)
        return self._both(item, (wins,), (stays,), shared)

    def _in_order(self) -> Iterator[Contribution]:
        """For any combiner: each write is a fold's step, from the one before it to that element.

        As for a fold, one recurrence keeps the values, and one gives their weights, last first.
        """
        count = flattened(self.axes)[1]
        (step,) = every = new_axes([count], ["write"])
        point, back = unflattened(step.var, self.axes), count - 1 - step.var
        when = substitute(self.write.when, point)
        at = tuple(substitute(index, point) for index in self.at)
        before, last = self._neighbours(every, at, when)
        mirrored = [substitute(x, {step.var: back}) for x in (*at, when)]
        after, _ = self._neighbours(every, mirrored[:-1], mirrored[-1])

        values = Output(f"{self.name}.values", (count,), self.result.dtype)
        start = substitute(self.fill.value, dict(zip(index_of(self.fill.axes), at, strict=True)))
        old = _linked(values, before, step.var, start)
        formula = substitute(self.write.value, point)
        new = replace_nodes(formula, {Load(self.result, at): old})
        _recurrence(values, step, guarded([when], new))

        wide = dtypes.computed_in(self.result.dtype)
        olds = tabulate(f"{self.name}.old", every, guarded([when], old))
        alone = replace_nodes(formula, {Load(self.result, at): Load(olds, (step.var,))})
        slope = self.chain.partial(alone, (step, when), olds, Const(1.0, wide))
        slopes = tabulate(f"{self.name}.slopes", every, guarded([when], slope))
        weights = Output(f"{self.name}.weights", (count,), wide)
        link = Load(after, (step.var,))
        later = Load(weights, (link,)) * Load(slopes, (count - 1 - link,))
        _recurrence(weights, step, Select(Compare("le", ZERO, link), later, Const(1.0, wide)))

        share = self.adjoint.at(at)[0] * Load(weights, (back,))
        yield from self.chain.contributions(new, (step, when), share, share)
        untouched = Compare("lt", last, ZERO)
        yield from self._start((untouched,), self.adjoint)

    def _neighbours(
        self, every: Sequence[Range], at: Sequence[Expr], when: Expr
    ) -> tuple[Output, Expr]:
        """For each write, the one before it to the same element; and an element's last. -1 is none.

        One scatter keeps both: each write first copies its element's entry, and then replaces it.
        """
        (step,), (flat, size) = every, flattened(self.fill.axes)
        table = Output(f"{self.name}.links", (simplify(step.stop + size),), dtypes.INDEX)
        own = step.stop + substitute(flat, dict(zip(index_of(self.fill.axes), at, strict=True)))
        (phase,), (entry,) = new_axes([Const(2)], ["phase"]), new_axes(table.shape)
        copies = Compare("eq", phase.var, ZERO)
        target = Load(table, (Select(copies, step.var, own),))
        write = Write(target, Select(copies, Load(table, (own,)), step.var), when)
        fill = Fill((entry,), Load(table, (entry.var,)), _NONE)
        defined(table, Definition("scatter", (step, phase), (write,), (fill,)))
        return table, Load(table, (step.stop + flat,))


def _linked(values: Output, links: Output, write: Expr, start: Expr) -> Expr:
    link = Load(links, (write,))
    return Select(Compare("le", ZERO, link), Load(values, (link,)), start)


def _recurrence(buffer: Output, axis: Range, value: Expr) -> None:
    defined(buffer, Definition("recurrence", (axis,), (Write(Load(buffer, (axis.var,)), value),)))
