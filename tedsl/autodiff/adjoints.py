"""Adding up the contributions to one tensor: as gathers, and as scatters where data say where."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tedsl.arith import Facts, exact, simplify
from tedsl.arith.division import divide
from tedsl.autodiff.derivatives import wide
from tedsl.autodiff.formulas import Contribution
from tedsl.autodiff.inversion import Piece, inverted
from tedsl.autodiff.nests import (
    guarded,
    index_of,
    is_data,
    new_axes,
    summed,
    tabulate,
    zero,
)
from tedsl.ir import FALSE, TRUE, Binary, Compare, Const, Expr, Load, Range, Var, dtypes, substitute
from tedsl.lang import Output, Value, scatter

_SHORT = 16  # A loop up to this long keeps its fixed bounds, so that it can be unrolled.


class Adjoint(NamedTuple):
    """The gradient with respect to one tensor."""

    buffer: Output
    masked: bool = False
    """Whether a zero in it may stand for an element that nothing used."""

    def at(self, index: Sequence[Expr]) -> tuple[Expr, Expr | None]:
        """An element, and the mask that `Chain.contributions` takes with it."""
        value = wide(Load(self.buffer, tuple(index)))
        return value, value if self.masked else None


def axes_of(target: Output) -> tuple[Range, ...]:
    """Loops over a tensor, named as its own are."""
    definition = target.op.definition
    named = definition and definition.kind != "scatter"
    return new_axes(target.shape, [axis.name for axis in target.op.axis] if named else ())


def accumulated(target: Output, parts: Sequence[Contribution]) -> Adjoint | None:
    """The sum of the contributions to a tensor; None if there are none."""
    axes, name = axes_of(target), f"{target.name}.grad"
    found = [(part, piece) for part in parts for piece in inverted(part, axes)]
    if not found:
        return None
    masked = all(part.masked or piece.conditions or piece.unsolved for part, piece in found)
    gathers = [piece for _, piece in found if not piece.unsolved]
    terms = [_term(piece, axes, name if len(gathers) > 1 else None) for piece in gathers]
    total = sum(terms[1:], terms[0]) if terms else zero(dtypes.computed_in(target.dtype))
    if isinstance(total, Load) and (total.indices, total.buffer.shape) == (
        index_of(axes),
        target.shape,
    ):
        result = total.buffer
    else:
        result = tabulate(name, axes, total)
    assert isinstance(result, Output)
    for _, piece in found:
        result = _scattered(result, piece, axes, name) if piece.unsolved else result
    return Adjoint(result, masked)


def gathered(parts: Sequence[Contribution], axes: Sequence[Range]) -> list[Expr]:
    """The terms of an adjoint, all in one formula. An index from data is searched for."""
    terms = []
    for piece in (piece for part in parts for piece in inverted(part, axes)):
        hits = [Compare("eq", index, axes[n].var) for n, index in piece.unsolved.items()]
        terms.append(_term(replace(piece, conditions=(*piece.conditions, *hits)), axes, None))
    return terms


def _term(piece: Piece, axes: Sequence[Range], name: str | None) -> Expr:
    """What a piece adds to an element. With `name`, a sum gets a stage, so that it can be tiled."""
    own = set(index_of(piece.loops))
    outside = [c for c in piece.conditions if own.isdisjoint(c.variables) and not is_data(c)]
    # What applies only at a border is left in line, where it costs nothing elsewhere.
    rare = any(isinstance(c, Compare) and c.op == "eq" for c in outside) or _is_rim(outside, axes)
    if rare:
        piece = replace(piece, conditions=tuple(c for c in piece.conditions if c not in outside))
    loops, conditions = _tightened(piece, axes)
    total = guarded(outside if rare else (), summed((*loops, *conditions), piece.value))
    return (
        Load(tabulate(name, axes, total), index_of(axes)) if name and loops and not rare else total
    )


def _is_rim(conditions: Sequence[Expr], axes: Sequence[Range]) -> bool:
    """Whether conditions leave just one value to an axis that has others."""
    facts = Facts.of(axes)
    for condition in conditions:
        facts = facts.given(condition)
    ends = ((exact(a.var), exact(a.stop - 1 - a.var)) for a in axes if a.stop is not Const(1))
    return bool(conditions) and any(facts.nonnegative(-gap) for pair in ends for gap in pair)


def _tightened(piece: Piece, axes: Sequence[Range]) -> tuple[list[Range], list[Expr]]:
    """The loops of a piece with its linear conditions as their bounds, and the other conditions."""
    loops, left, facts = list(piece.loops), [], Facts.of(axes)
    for condition in piece.conditions:
        using = [n for n, loop in enumerate(loops) if loop.var in condition.variables]
        size = piece.loops[using[-1]].stop if using else None
        is_long = size and not (isinstance(size, Const) and size.value <= _SHORT)
        if is_long and (narrower := _bounded(loops[using[-1]], condition, facts)):
            loops[using[-1]] = narrower
        else:
            left.append(condition)
    return loops, left


def _bounded(loop: Range, condition: Expr, facts: Facts) -> Range | None:
    """The part of a loop in which a condition holds, if that is a range."""
    if not isinstance(condition, Compare) or condition.op not in ("lt", "le") or is_data(condition):
        return None
    if condition.a.dtype != dtypes.INDEX:
        return None
    slack = exact(condition.b) - exact(condition.a) - (condition.op == "lt")
    factor, rest = slack.collect(loop.var)
    if not factor.value or any(loop.var in atom.variables for atom in rest.atoms()):
        return None
    reach = divide(rest, factor if factor.value > 0 else -factor, facts)[0]
    if factor.value > 0:
        return loop.replace(start=simplify(Binary("max", loop.start, (-reach).expr()), facts))
    return loop.replace(stop=simplify(Binary("min", loop.stop, (reach + 1).expr()), facts))


def _scattered(start: Output, piece: Piece, axes: Sequence[Range], name: str) -> Output:
    """`start`, with a piece added where its indices say. Its last axes stay the innermost loops."""
    first = min(piece.unsolved)
    after = [axis for n, axis in enumerate(axes) if n > first and n not in piece.unsolved]
    loops = (*axes[:first], *piece.loops, *after)
    index = [piece.unsolved.get(n, axis.var) for n, axis in enumerate(axes)]
    when = guarded(piece.conditions, TRUE, FALSE) if piece.conditions else TRUE
    # The conditions on indices are repeated where the prover of bounds can see them.
    value = guarded((c for c in piece.conditions if not c.reads), piece.value)

    def write(*point: Value) -> tuple[list[Value], Value, Value]:
        at: dict[Var, Expr] = {loop.var: x.raw for loop, x in zip(loops, point, strict=True)}
        *where, term, test = (Value(substitute(x, at)) for x in (*index, value, when))
        return where, term, test

    return scatter(
        start.tensor, [Value(loop.stop, "index") for loop in loops], write, "add", name
    ).buffer
