"""The reduction that joins the results of the blocks, repairing them as it goes."""

import math
from collections.abc import Sequence

from tedsl import poly
from tedsl.arith import simplify
from tedsl.ir import (
    TRUE,
    ZERO,
    Compare,
    Const,
    Expr,
    Load,
    Range,
    Reduced,
    Reduction,
    Select,
    Unary,
    Var,
    all_of,
    any_of,
    conjuncts,
    loads,
    new_var,
    replace_nodes,
    substitute,
)
from tedsl.ir.traverse import replace_outermost
from tedsl.lang.definition import domain
from tedsl.schedule.streaming.blocks import Blocks
from tedsl.schedule.streaming.chain import Link
from tedsl.schedule.streaming.masks import on_indices, required


class Joined:
    """One reduction over the blocks, with a field for a link and for each statistic that it needs.

    m, o = max(m, m.block[b, i]), o * exp(m - new m) + o.block[b, i, d] * exp(m.block[b, i] - new m)
    """

    def __init__(self, blocks: Blocks, link: Link, loop: Var) -> None:
        self.blocks, self.chain, self.link = blocks, blocks.chain, link
        self._links = {**self.chain.links, link.result: link}
        self._state: dict[Load, Var] = {}
        self._operands: dict[Load, Var] = {}
        written = link.stage.definition.values
        values = [
            self.chain.opened(replace_nodes(x, {Reduced(link.reduction): link.own}))
            for x in written
        ]
        values = [self._finished(value) for value in values]

        fields = list(self._state)
        sources = [self._at(field, blocks.of(self._links[field.buffer])[0]) for field in fields]
        reduction = Reduction(
            "stream",
            tuple(self._state.values()),
            tuple(self._at(x, self._links[x.buffer].reduction.init[0]) for x in fields),
            (Range(loop, ZERO, blocks.count),),
            substitute(blocks.block_mask(self._common_masks(), link.k), {blocks.block: loop}),
            tuple(self._operands.values()),
            tuple(substitute(source, {blocks.block: loop}) for source in sources),
            tuple(map(self._step, fields)),
        )
        results = {var: Reduced(reduction, n) for n, var in enumerate(reduction.state)}
        self.values = [substitute(value, results) for value in values]

    def _at(self, field: Load, value: Expr) -> Expr:
        """Something of a link's, for one of its elements."""
        link = self._links[field.buffer]
        return simplify(substitute(value, {**link.at(field), link.k: self.link.k}))

    def _finished(self, value: Expr) -> Expr:
        """A formula with the results of statistics in terms of the fields."""
        needed = [load for load in loads(value) if load.buffer in self._links]
        return replace_outermost(value, {field: self._result(field) for field in needed})

    def _result(self, field: Load) -> Expr:
        if field not in self._state:
            self._state[field] = new_var(field.buffer.name, "data", field.dtype)
            self._operands[field] = new_var("item", "data", field.dtype)
        link, result = self._links[field.buffer], self._state[field]
        repair, zero = self.blocks.of(link)[1], Const(0.0, field.dtype)
        value: Expr = result
        if repair.running:
            running = self._finished(self._at(field, repair.running))
            if math.isnan(repair.if_empty):
                is_empty = self.chain.is_empty(running, self._links[repair.running.buffer])
                value = Select(is_empty, Const(math.nan, field.dtype), value)
        if repair.factor:
            value = value * self._finished(self._at(field, repair.factor))
        conditions = required(repair.guards)
        if value is not result:
            # The first test adds nothing to the second, but keeps the reduction out of a branch.
            conditions.append(any_of(Compare("ne", result, zero), self.blocks.has_terms(link)))
        condition = self._finished(self._at(field, all_of(*conditions)))
        return value if condition is TRUE else Select(condition, value, zero)

    def _step(self, field: Load) -> Expr:
        link = self._links[field.buffer]
        repair, parts = self.blocks.of(link)[1], [self._state[field], self._operands[field]]
        values: list[Expr] = list(parts)
        if repair.running and repair.rescale:
            running = self._at(field, repair.running)
            assert isinstance(running, Load)
            for n, old in enumerate((self._state[running], self._operands[running])):
                change = {repair.old: old, repair.new: self._step(running)}
                factor = substitute(self._at(field, repair.rescale), change)
                is_empty = self.chain.is_empty(old, self._links[running.buffer])
                values[n] = parts[n] * Select(is_empty, Const(1.0, field.dtype), factor)
        carried = (*link.reduction.state, *link.reduction.operands)
        return substitute(
            self._at(field, link.reduction.step[0]), dict(zip(carried, values, strict=True))
        )

    def _common_masks(self) -> list[Expr]:
        """The masks on indices outside of which no field has a term."""
        masks = [
            [self._at(field, x) for x in self.blocks.of(self._links[field.buffer])[1].masks]
            for field in self._state
        ]
        inside = domain(
            (*self.link.stage.definition.axes, Range(self.link.k, self.link.start, self.link.stop))
        )

        def follows(mask: Expr, others: Sequence[Expr]) -> bool:
            known = [*inside, *filter(on_indices, others)]
            return mask in others or not poly.is_possible([*known, Unary("not", mask)])

        candidates = conjuncts(all_of(*(x for each in masks for x in each if on_indices(x))))
        return [mask for mask in candidates if all(follows(mask, each) for each in masks)]
