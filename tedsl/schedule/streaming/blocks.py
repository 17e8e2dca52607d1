"""The stages that work on one block of terms."""

from collections.abc import Sequence
from functools import reduce

from tedsl.arith import Facts, at_least_zero, exact, highest, simplify
from tedsl.ir import (
    FALSE,
    TRUE,
    ZERO,
    Binary,
    Buffer,
    Cast,
    Compare,
    Const,
    Expr,
    Load,
    Node,
    Range,
    Reduced,
    Reduction,
    Select,
    Var,
    all_of,
    new_var,
    rewrite,
    substitute,
    walk,
    within,
)
from tedsl.ir.traverse import replace_outermost
from tedsl.lang.compute import define_compute
from tedsl.lang.definition import Write
from tedsl.schedule.inline import inline
from tedsl.schedule.loops import count
from tedsl.schedule.new_stages import guarded
from tedsl.schedule.state import StageState, producer
from tedsl.schedule.streaming.chain import Link, ReductionChain
from tedsl.schedule.streaming.masks import on_indices
from tedsl.schedule.streaming.repair import Repair, deferred_parts, without_guards


class Blocks:
    """New stages, each with the number of the block as its first axis.

    m.block[b, i] = max(x[i, b * 64 + k] for k in range(64))
    e.block[b, i, k] = exp(x[i, b * 64 + k] - m.block[b, i])
    o.block[b, i, d] = sum(e.block[b, i, k] * v[b * 64 + k, d] for k in range(64))
    """

    def __init__(self, chain: ReductionChain, length: int) -> None:
        self.chain, self.length = chain, length
        self.count = simplify((count(chain.last.start, chain.last.stop) + (length - 1)) // length)
        self.stages: list[StageState] = []
        """Producers first."""
        self.rows: list[StageState] = []
        """The new stages that belong to no block: whether a row has any terms."""
        self.block = new_var("block")
        self._links: dict[Buffer, tuple[Load, Repair]] = {}
        self._copies: dict[tuple[Buffer, int], tuple[Buffer, Buffer]] = {}
        self._in_terms: dict[Buffer, Write] = {}
        """What each copy stands for, in terms of running statistics and of all the terms."""
        self._has_terms: dict[Buffer, Expr] = {}

    def _add(self, old: StageState, axes: Sequence[Range], value: Expr, inlined: bool) -> Buffer:
        """The axes are the old stage's, so that those still name its loops."""
        block = Range(new_var("block"), ZERO, self.count)
        value = simplify(substitute(value, {self.block: block.var}), Facts.of([block, *axes]))
        op = define_compute(f"{old.name}.block", (block, *axes), [value])
        assert op.definition
        stage = StageState.of(op, op.definition)
        self.stages.append(stage.but(inlined=inlined, replaces=old.op, block_terms=old.block_terms))
        return op.buffers[0]

    def _position(self, k: Expr) -> Expr:
        return self.chain.last.start + self.block * self.length + k

    def of(self, link: Link) -> tuple[Load, Repair]:
        """A link's result for one block, and how to join those."""
        if link.result not in self._links:
            k, term = link.k, self._unfinished(link.term, link.k)
            repair = Repair(self.chain, link, self.chain.expanded(inline(term, self._in_terms)))
            masks = all_of(Compare("lt", k, link.stop), *filter(on_indices, repair.masks))
            where = substitute(guarded(masks, link.where), {k: self._position(k)})
            term = self._in_block(term, k)
            if self.length == 1:
                value: Expr = substitute(Select(where, term, link.reduction.init[0]), {k: ZERO})
            else:
                span = Range(k, ZERO, Const(self.length))
                value = Reduced(
                    link.reduction.replace(ranges=(span,), where=where, sources=(term,))
                )
            inlined = self.length == 1 and link is self.chain.last
            buffer = self._add(link.stage, link.stage.definition.axes, value, inlined)
            self._links[link.result] = Load(buffer, (self.block, *link.own.indices)), repair
        return self._links[link.result]

    def _unfinished(self, term: Expr, k: Var) -> Expr:
        """A term that needs no complete statistic. It reads copies of the stages that did."""
        chain, replaced = self.chain, dict[Expr, Expr]()

        def enter(node: Node) -> bool:
            if isinstance(node, Load) and node.buffer in chain.dependent:
                replaced[node] = self._copy(node, k) or chain.opened(node)
            return node.reads and node not in replaced

        list(walk(term, enter=enter))
        term = without_guards(chain, replace_outermost(term, replaced), k)[0]
        return rewrite(replace_outermost(term, deferred_parts(chain, term, k)), _without_ones)

    def _copy(self, load: Load, k: Var) -> Load | None:
        """An element of the copy of an element-wise stage, if one of its axes runs along `k`."""
        along = [n for n, index in enumerate(load.indices) if k in index.variables]
        old = self.chain.state.stages[producer(load.buffer)]
        if len(along) != 1 or load.indices[along[0]] is not k or old.reduce:
            return None
        if (key := (load.buffer, along[0])) not in self._copies:
            write = old.definition.writes[old.op.buffers.index(load.buffer)]
            axes, span = list(old.definition.axes), old.definition.axes[along[0]]
            value = self._unfinished(write.value, span.var)
            zero = simplify(Cast(ZERO, load.dtype))
            exists = within(self._position(span.var), span.start, span.stop)
            stored = Select(exists, self._in_block(value, span.var), zero)
            axes[along[0]] = Range(span.var, ZERO, Const(self.length))
            buffer = self._add(old, axes, stored, old.inlined or isinstance(value, Load))
            whole = Buffer(old.name, load.buffer.shape, load.dtype)
            self._in_terms[whole] = Write(Load(whole, write.target.indices), value)
            self._copies[key] = whole, buffer
        return Load(self._copies[key][0], load.indices)

    def _in_block(self, term: Expr, k: Var) -> Expr:
        """An unfinished term, with `k` counted from the start of a block and reading its stages."""
        copies = {whole: (n, buffer) for (_, n), (whole, buffer) in self._copies.items()}

        def rule(node: Node) -> Node | None:
            if isinstance(node, Load) and node.buffer in copies:
                n, buffer = copies[node.buffer]
                return Load(buffer, (self.block, *node.indices[:n], k, *node.indices[n + 1 :]))
            if isinstance(node, Load) and node.buffer in self.chain.empty:
                link = self.chain.links[node.buffer]
                value = substitute(self.of(link)[0], link.at(node))
                return Select(self.chain.is_empty(value, link), Const(1.0, node.dtype), value)
            return None

        return rewrite(substitute(term, {k: self._position(k)}), rule)

    def block_mask(self, masks: Sequence[Expr], k: Var) -> Expr:
        """What holds for a block if the masks hold for any of its terms."""
        facts, found = Facts().inside(k, ZERO, Const(self.length)), []
        for mask in (substitute(mask, {k: self._position(k)}) for mask in masks):
            if isinstance(mask, Compare) and mask.op in ("lt", "le"):
                most = highest(exact(mask.b) - exact(mask.a) - (mask.op == "lt"), {k}, facts)
                found += [at_least_zero(most)] if most else []
        return all_of(*found)

    def has_terms(self, link: Link) -> Expr:
        """Whether any term of a link's element is not skipped."""
        if link.result not in self._has_terms:
            where = reduce(guarded, self.of(link)[1].skips, all_of())
            found: Expr = simplify(Compare("lt", link.start, link.stop))
            if where is not TRUE:
                seen, span = new_var("seen", "data", "bool"), Range(link.k, link.start, link.stop)
                search = Reduction(
                    "fold", (seen,), (FALSE,), (span,), TRUE, (), (), (where,), (seen,)
                )
                axes = tuple(x for x in link.stage.definition.axes if x.var in where.variables)
                op = define_compute(f"{link.stage.name}.any", axes, [Reduced(search)])
                assert op.definition
                self.rows.append(StageState.of(op, op.definition))
                found = op.definition.writes[0].target
            self._has_terms[link.result] = found
        return self._has_terms[link.result]


def _without_ones(node: Node) -> Node | None:
    match node:
        case Binary("mul" | "div", other, Const(1)) | Binary("mul", Const(1), other):
            return other
    return None
