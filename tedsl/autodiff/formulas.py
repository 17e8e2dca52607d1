"""The chain rule through one formula, from its result down to the elements that it reads.

    y[i] = sum(a[i, k] * x[k] for k)      ->      for i, k: x.grad[k] += y.grad[i] * a[i, k]

An adjoint travels with the conditions under which its node counts, so a branch that is not taken
is neither read nor multiplied by zero.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace

from tedsl.autodiff import derivatives, folds, reductions
from tedsl.autodiff.marks import Ties
from tedsl.autodiff.nests import Nest, and_then, negation, stored, summed, zero
from tedsl.ir import (
    FALSE,
    TRUE,
    Binary,
    Buffer,
    Cast,
    Compare,
    Const,
    Expr,
    Load,
    Node,
    Reduced,
    Reduction,
    Select,
    Unary,
    any_of,
    dtypes,
    rename_bound,
    replace_nodes,
    walk,
)
from tedsl.lang.definition import outer_reductions

Ways = dict[tuple[Expr, ...], Expr]
"""The parts of a node's adjoint, by the conditions under which each applies."""


@dataclass(frozen=True)
class Contribution:
    """`for nest: adjoint of target += value`."""

    nest: Nest
    target: Load
    value: Expr
    masked: bool = False
    """Whether a zero in it may stand for a branch that was not taken."""


@dataclass(frozen=True)
class Chain:
    """The chain rule for the formulas of one operation."""

    name: str
    active: Container[Buffer]
    """The tensors whose adjoints are wanted."""
    ties: Ties = "even"
    inline: bool = False
    """Whether the adjoints must stay in one formula, as those of a recurrence do."""
    known: dict[Expr, list[tuple[Nest, Expr]]] = field(default_factory=dict)
    """Loads that stand for nodes, each within a nest."""

    def remember(self, node: Expr, nest: Nest, load: Expr) -> None:
        if isinstance(node, Reduced | Binary | Unary):
            self.known.setdefault(node, []).append((nest, load))

    def value(self, node: Expr, nest: Nest) -> Expr:
        """A node's value, with each reduction that it needs computed once and for all."""
        if found := self._recalled(node, nest):
            return found
        loads: dict[Expr, Expr] = {}
        for reduction in outer_reductions(node, conditional=False):
            fields = [Reduced(reduction, n) for n in range(len(reduction.state))]
            if not all(self._recalled(each, nest) for each in fields):
                kept = stored(f"{self.name}.{reduction.name}", nest, fields)
                for each, load in zip(fields, kept, strict=True):
                    self.remember(each, nest, load)
            loads.update({each: self._recalled(each, nest) or each for each in fields})
        return replace_nodes(node, loads)

    def _recalled(self, node: Expr, nest: Nest) -> Expr | None:
        places = self.known.get(node, ())
        return next((load for outer, load in places if nest[: len(outer)] == outer), None)

    def contributions(
        self, root: Expr, nest: Nest, adjoint: Expr, mask: Expr | None = None
    ) -> Iterator[Contribution]:
        """What `root` adds to adjoints, given its own. It is of no account where `mask` is 0."""
        nodes = self._active_nodes(root)
        ways: dict[Node, Ways] = {node: {} for node in nodes}
        ways[root] = {(): adjoint}
        for node in reversed(nodes):
            if not ways[node]:
                continue
            conditions, total = _merged(ways[node])
            inner = (*nest, *conditions)
            if isinstance(node, Load):
                yield Contribution(inner, node, _cleared(total, mask), mask is not None)
            elif isinstance(node, Reduced):
                yield from self._through_reduction(node, inner, total, mask)
            else:
                known = lambda x, inner=inner: self.value(x, inner)  # noqa: E731
                for operand, more, share in derivatives.shares(node, total, known, self.ties):
                    if operand in ways and FALSE not in more:
                        new = (c for c in more if c not in conditions and c is not TRUE)
                        _add(ways[operand], (*conditions, *new), share)

    def _active_nodes(self, root: Expr) -> list[Expr]:
        """The floats outside reductions that depend on an active tensor, operands first."""
        found: dict[Node, None] = {}
        for node in walk(root, enter=lambda node: node.reads):
            is_source = isinstance(node, Load) and node.buffer in self.active
            if is_source or (not isinstance(node, Load) and any(x in found for x in node.children)):
                if not isinstance(node, Expr) or dtypes.is_float(node.dtype):
                    found[node] = None
        own = walk(root, enter=lambda node: node in found and not isinstance(node, Reduction))
        return [node for node in own if isinstance(node, Expr)]

    def partial(self, root: Expr, nest: Nest, source: Buffer, adjoint: Expr) -> Expr:
        """The adjoint of the one element of `source` that `root` reads."""
        chain = replace(self, active={source}, inline=True)
        parts = chain.contributions(root, nest, adjoint, adjoint)
        terms = [summed(part.nest[len(nest) :], part.value) for part in parts]
        return sum(terms[1:], terms[0]) if terms else zero(dtypes.computed_in(source.dtype))

    def _through_reduction(
        self, node: Reduced, nest: Nest, adjoint: Expr, mask: Expr | None
    ) -> Iterator[Contribution]:
        if not self.inline and not _is_plain(adjoint):
            (adjoint,) = stored(
                f"{self.name}.{node.reduction.name}.grad", nest, [_cleared(adjoint, mask)]
            )
        # The adjoint may hold this very reduction, whose loops must not capture ours.
        own = rename_bound(node)
        if reductions.is_sum(own):
            loops, source = reductions.loops_of(own.reduction), own.reduction.sources[own.index]
            # A sum of products stays one, which can be tiled.
            dense = _is_product(source)
            for part in self.contributions(
                source, (*nest, *loops), adjoint, None if dense else mask
            ):
                yield replace(part, masked=mask is not None)
        elif reductions.is_extreme(own):
            result = self.value(node, nest)
            source = own.reduction.sources[own.index]
            inner, share = reductions.winners(self.name, own, nest, result, adjoint, self.ties)
            yield from self.contributions(source, inner, share, mask)
        else:
            for value, inner, weight in folds.steps(self.name, own, nest, self.partial):
                share = derivatives.converted(adjoint, weight.dtype) * weight
                yield from self.contributions(value, inner, share, share)


def _is_plain(value: Expr) -> bool:
    return isinstance(value.value if isinstance(value, Cast) else value, Load | Const)


def _is_product(value: Expr) -> bool:
    is_product = isinstance(value, Binary) and value.op == "mul" and value.a is not value.b
    return is_product and all(map(_is_plain, value.children))  # type: ignore[arg-type]


def _cleared(value: Expr, mask: Expr | None) -> Expr:
    """`value`, but zero for the NaN of zero times infinity. Its own derivative is unchanged."""
    if mask is None or _is_plain(value) or (isinstance(value, Unary) and value.a is mask):
        return value
    stray = Binary("and", Compare("eq", mask, zero(mask.dtype)), Compare("ne", value, value))
    return Select(stray, zero(value.dtype), value)


def _add(ways: Ways, conditions: tuple[Expr, ...], share: Expr) -> None:
    ways[conditions] = ways[conditions] + share if conditions in ways else share


def _merged(ways: Ways) -> tuple[tuple[Expr, ...], Expr]:
    """One adjoint for all the ways to a node, and the conditions under which any applies."""
    tests: Ways = dict.fromkeys(ways, TRUE)
    while len(ways) > 1:
        longest = max(ways, key=len)
        outer, last = longest[:-1], longest[-1]
        value, test, sibling = ways.pop(longest), tests.pop(longest), (*outer, negation(last))
        if sibling in ways:
            value, other = Select(last, value, ways.pop(sibling)), tests.pop(sibling)
            test = TRUE if test is other is TRUE else Select(last, test, other)
        else:
            value, test = Select(last, value, zero(value.dtype)), and_then(last, test)
        _add(ways, outer, value)
        before = tests.get(outer, FALSE)
        tests[outer] = TRUE if TRUE in (before, test) else any_of(before, test)
    ((conditions, value),) = ways.items()
    return (*conditions, *{tests[conditions]} - {TRUE}), value
