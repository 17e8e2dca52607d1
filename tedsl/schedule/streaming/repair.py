"""The proof that a sum can go on while the statistics in its terms are still changing.

For a term `g(m, x)` that reads the running maximum `m`, sympy derives `g(m', x) / g(m, x)`. If that
is the same for every `x`, multiplying by it repairs a whole partial sum, as it distributes over it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from tedsl import poly
from tedsl.arith import simplify
from tedsl.arith.factors import Reals, is_algebraic, quotient
from tedsl.ir import (
    FALSE,
    TRUE,
    Binary,
    Compare,
    Const,
    Expr,
    Load,
    Node,
    Select,
    Unary,
    Var,
    all_of,
    conjuncts,
    dtypes,
    loads,
    new_var,
    rewrite,
    substitute,
    walk,
)
from tedsl.ir.traverse import replace_outermost
from tedsl.lang.definition import domain
from tedsl.lang.rounding import added_fields
from tedsl.schedule.state import RefusalError
from tedsl.schedule.streaming.chain import Link, ReductionChain
from tedsl.schedule.streaming.masks import constant, masks_in, on_indices, required

if TYPE_CHECKING:
    import sympy


def without_guards(chain: ReductionChain, term: Expr, k: Var) -> tuple[Expr, dict[Expr, Expr]]:
    """An opened term as it is in an ordinary row, and the conditions that this assumed.

    exp(x - (0 if m == -inf else m)) / l if l > 0 else 0    ->      exp(x - m) / l, {l > 0: True}
    """
    assumed: dict[Expr, Expr] = {}

    def rule(node: Node) -> Node | None:
        match node:
            case Compare(op, a, b) if (found := _tests_emptiness(chain, op, a, b)) is not None:
                return found
            case Select(test, a, b) if k in node.variables and k not in test.variables:
                if chain.depends(test) and Const(0.0, node.dtype) in (a, b):
                    assumed[test] = TRUE if k in a.variables else FALSE
                    return a if k in a.variables else b
        return None

    return simplify(rewrite(term, rule)), assumed


def _tests_emptiness(chain: ReductionChain, op: str, a: Expr, b: Expr) -> Expr | None:
    for statistic, other in ((a, b), (b, a)):
        if isinstance(statistic, Load) and chain.empty.get(statistic.buffer) is other:
            is_above = (chain.links[statistic.buffer].extremum == "max") == (statistic is b)
            return TRUE if op == "ne" or (op != "eq" and is_above) else FALSE
    return None


def deferred_parts(chain: ReductionChain, term: Expr, k: Var) -> dict[Expr, Expr]:
    """The largest parts that are fixed along `k` and need a complete statistic, each with the 1
    that stands in for it until then."""
    found: dict[Expr, Expr] = {}

    def enter(node: Node) -> bool:
        fixed = isinstance(node, Expr) and dtypes.is_float(node.dtype) and k not in node.variables
        if isinstance(node, Expr) and fixed and not chain.running(node) and chain.depends(node):
            found[node] = Const(1.0, node.dtype)
        return node.reads and node not in found

    list(walk(term, enter=enter))
    return found


class Repair:
    """How a link's result follows from those of its blocks. Making one proves it, or refuses."""

    def __init__(self, chain: ReductionChain, link: Link, in_block: Expr) -> None:
        """`in_block` is the term that the blocks use, expanded."""
        self.chain, self.link, dtype = chain, link, link.result.dtype
        self.running: Load | None = None
        self.old, self.new = (new_var(name, "data", dtype) for name in ("old", "new"))
        self.rescale: Expr | None = None
        """The factor for a partial result, as `running` goes from `old` to `new`."""
        self.factor: Expr | None = None
        """The factor for the result, in terms of the other statistics."""
        self.if_empty = 0.0
        """Each term, in a row where `running` saw nothing that counts."""

        if chain.depends(link.where):
            raise self._refusal(f"which terms count depends on a statistic: {link.where}")
        self._written = chain.expanded(link.term)
        term, self.guards = without_guards(chain, self._written, link.k)
        self._masks = self._masks_of(link, term)
        self.masks = conjuncts(all_of(chain.expanded(link.where), *required(self._masks)))
        """What holds for each term that counts."""
        self.skips = conjuncts(link.where)
        """Those of them without which a term is skipped, or is 0 even in an empty row."""
        if chain.depends(self._written):
            if not added_fields(link.reduction):
                raise self._refusal(f"a factor does not distribute over {link.reduction.name}")
            self._prove(self._counted(term), self._counted(in_block))

    def _masks_of(self, link: Link, term: Expr) -> dict[Expr, Expr]:
        identity = link.reduction.init[0]
        if not isinstance(identity, Const) or not (link.extremum or added_fields(link.reduction)):
            return {}
        found = masks_in(term, identity.value, lambda node: bool(self.chain.running(node)))
        return {x: needed for x, needed in found.items() if not self.chain.depends(x)}

    def _counted(self, term: Expr) -> Expr:
        return simplify(replace_outermost(term, self._masks))

    def _refusal(self, because: str) -> RefusalError:
        hint = "compute_at computes the statistics of a row just before the pass that reads them"
        return RefusalError(f"{self.link.stage.name} has no repair: {because}", hint)

    def _prove(self, term: Expr, in_block: Expr) -> None:
        chain, k = self.chain, self.link.k
        deferred = deferred_parts(chain, term, k)
        if len(running := chain.running(term)) > 1:
            raise self._refusal(f"its terms read both {running[0]} and {running[1]}")
        self.running = next(iter(running), None)
        source = self._source() if self.running else None
        self._reals = reals = self._translation([term, in_block], deferred, source)
        whole, part = reals.of(term), reals.of(in_block)
        for node in reals.parts(whole):
            if chain.depends(node) and node not in deferred and not self._is_pivot(node):
                raise self._refusal(f"`{node}` is no product of a statistic and the rest")

        factor = quotient(whole, part) if part != 0 else whole
        self._check_uniform(factor)
        logs = [x for x in deferred if isinstance(x, Unary) and x.op == "log"]
        if stray := {*reals.parts(factor)} - {*deferred} | {*reals.exponents(factor)} - {*logs}:
            worst = min(map(str, stray))
            raise self._refusal(f"without `{worst}`, which comes last, its terms could overflow")
        self.factor = None if factor == 1 else reals.expr(factor, self.link.result.dtype)
        for guard, needed in self.guards.items():
            if (
                constant(self._written, {guard: FALSE if needed is TRUE else TRUE}, chain.depends)
                != 0
            ):
                raise self._refusal(f"its terms are neither multiples nor 0 unless {guard}")
        empty: dict[Expr, Expr] = {}
        if source:
            self._prove_rescaling(part, source)
            empty = self._prove_empty_rows(source, deferred_parts(chain, self._written, k))
        for mask, needed in self._masks.items():
            given = {**self.guards, **empty, mask: FALSE if needed is TRUE else TRUE}
            if constant(self._written, given, chain.depends) == 0:
                self.skips += required({mask: needed})

    def _source(self) -> Expr:
        """The running statistic's own term, once it is sure to have seen each of ours."""
        assert self.running
        chain, other = self.chain, self.chain.links[self.running.buffer]
        at = {**other.at(self.running), other.k: self.link.k}
        source, where = (chain.expanded(substitute(x, at)) for x in (other.term, other.where))
        masks = self._masks_of(other, source)
        known = [*domain(self.link.stage.spans), *filter(on_indices, self.masks)]
        for mask in conjuncts(all_of(where, *required(masks))):
            if mask not in self.masks and poly.is_possible([*known, Unary("not", mask)]):
                raise self._refusal(
                    f"{other.stage.name} sees a term only if {mask}, but it adds the others too, "
                    "and a block's own value would not keep those in range"
                )
        return self._counted(replace_outermost(source, masks))

    def _is_pivot(self, node: Node) -> bool:
        """Whether it is the running statistic, perhaps kept from infinity by a constant."""
        match node:
            case Binary(op, Load() as x, Const()) | Binary(op, Const(), Load() as x):
                return x is self.running and op == self.chain.links[x.buffer].extremum
        return node is self.running

    def _translation(
        self, terms: list[Expr], deferred: Mapping[Expr, Expr], source: Expr | None
    ) -> Reals:
        """Whatever has neither a statistic nor a part of the `source` in it is one symbol."""
        inner = walk(source, enter=is_algebraic) if source else ()
        shown = {x for node in inner for x in node.children} | {source, *deferred.values()}
        for node in walk(*terms):
            if node in deferred or node is self.running or not shown.isdisjoint(node.children):
                shown.add(node)
        return Reals(lambda node: node in deferred or node not in shown)

    def _check_uniform(self, factor: sympy.Expr) -> None:
        varying = [x for x in self._reals.parts(factor) if self.link.k in x.variables]
        if not varying:
            return
        cases = [
            f"by {value:.3g} where {' and '.join(f'{x} = {at}' for x, at in point.items())}"
            for point, value in self._reals.disagreement(factor, varying)
        ]
        raise self._refusal(
            "a change of the earlier result does not scale all of its terms alike"
            + (f": it scales one {cases[0]}, but one {cases[1]}" if cases else "")
        )

    def _prove_rescaling(self, part: sympy.Expr, source: Expr) -> None:
        assert self.running
        reals, running = self._reals, self.running
        pivots = list(filter(self._is_pivot, reals.parts(part)))
        self.old, self.new = (new_var(name, "data", running.dtype) for name in ("old", "new"))
        old, new = (
            part.subs(
                {reals.symbol(x): reals.of(replace_outermost(x, {running: m})) for x in pivots}
            )
            for m in (self.old, self.new)
        )
        rescale = quotient(new, old)
        self._check_uniform(rescale)
        self.rescale = reals.expr(rescale, self.link.result.dtype)

        # A block's own extremum must keep its terms in range, as that of the row does.
        term = reals.of(source)
        if math.isinf(self._empty().value):
            at_peak = quotient(part.subs({reals.symbol(x): term for x in pivots}))
            is_safe = all(self.link.k not in x.variables for x in reals.exponents(at_peak))
        else:
            scaled = [reals.symbol(x) for x in pivots] + [term.args[0] if term.args else term]
            is_safe = quotient(part.subs({x: 2 * x for x in scaled}, simultaneous=True), part) == 1
        if not is_safe:
            raise self._refusal(
                f"{running} is the extremum of {source}, which does not keep `{self._written}` in "
                "range, so a block could overflow"
            )

    def _empty(self) -> Const:
        assert self.running
        value = self.chain.empty[self.running.buffer]
        assert isinstance(value, Const)
        return value

    def _prove_empty_rows(self, source: Expr, deferred: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
        """Find `if_empty`, and give the values that such a row has."""
        assert self.running
        empty = self._empty()
        inner = [source.a] if isinstance(source, Unary) and not empty.value else []
        given: dict[Expr, Expr] = dict.fromkeys([self.running, source, *inner], empty)
        # The source may be spelled out anew, but then with the same loads.
        term = self._counted(replace_outermost(self._written, {**self.guards, **deferred}))
        value = constant(term, given, lambda _: False)
        if value is None:
            reads: dict[Expr, Expr] = {
                x: empty
                for x in loads(source)
                if self.link.k in x.variables and x.dtype == empty.dtype
            }
            value = constant(term, {**reads, self.running: empty}, lambda _: False)
        if value is None or abs(value) > 0:
            raise self._refusal(f"its terms are neither 0 nor NaN where {self.running} is {empty}")
        self.if_empty = value
        return given
