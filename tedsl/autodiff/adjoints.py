"""Adding up the contributions to one tensor: as gathers, and as scatters where data say where."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tedsl.arith import Facts, exact, simplify
from tedsl.arith.division import divide
from tedsl.autodiff.copies import defined
from tedsl.autodiff.derivatives import wide
from tedsl.autodiff.formulas import Contribution
from tedsl.autodiff.inversion import inverted
from tedsl.autodiff.nests import (
    Nest,
    guarded,
    index_of,
    is_data,
    new_axes,
    restricted,
    summed,
    tabulate,
    zero,
)
from tedsl.autodiff.pieces import Piece
from tedsl.ir import (
    FALSE,
    ONE,
    TRUE,
    Binary,
    Compare,
    Const,
    Expr,
    Load,
    Range,
    Var,
    dtypes,
    substitute,
)
from tedsl.lang import Output
from tedsl.lang.definition import Definition, Fill, Write

_SHORT = 16  # A loop up to this long keeps its fixed bounds, so that it can be unrolled.


class Adjoint(NamedTuple):
    """The gradient with respect to one tensor."""

    buffer: Output
    masked: bool = False
    """Whether a zero in it may stand for an element that nothing used."""
    support: tuple[tuple[Var, ...], tuple[Expr, ...]] = (), ()
    """An index, and conditions on it without which the element is zero."""

    def nest(self, axes: Sequence[Range]) -> Nest:
        """The points of `axes` that matter: under a causal mask, a triangle."""
        index, conditions = self.support
        point: dict[Var, Expr] = dict(zip(index, index_of(axes), strict=False))
        return (*axes, *(substitute(condition, point) for condition in conditions))

    def at(self, index: Sequence[Expr]) -> tuple[Expr, Expr | None]:
        """An element, and the mask that `Chain.contributions` takes with it."""
        value = wide(Load(self.buffer, tuple(index)))
        return value, value if self.masked else None


def axes_of(target: Output) -> tuple[Range, ...]:
    """Loops over a tensor, named as its own are."""
    definition = target.op.definition
    named = definition and definition.kind != "scatter"
    return new_axes(target.shape, [axis.name for axis in target.op.axis] if named else ())


def accumulated(target: Output, parts: Sequence[Contribution], timed: bool) -> Adjoint | None:
    """The sum of the contributions to a tensor; None if there are none.

    `timed` says that axis 0 is the time of a scan, which must stay the first of every stage.
    """
    axes, name = axes_of(target), f"{target.name}.grad"
    found = [(part, piece) for part in parts for piece in inverted(part, axes)]
    if not found:
        return None
    masked = all(part.masked or piece.conditions or piece.unsolved for part, piece in found)
    # With no loop, an index from data is that of one element, which a comparison picks out.
    gathers = [_searching(x, axes) for _, x in found if not (x.unsolved and x.loops)]
    scatters = [piece for _, piece in found if piece.unsolved and piece.loops]
    kept = axes[:timed]
    terms = [_term(x, axes, name if len(found) > 1 else None, kept) for x in gathers]
    total = sum(terms[1:], terms[0]) if terms else zero(dtypes.computed_in(target.dtype))
    total = _scattered(total, scatters, axes, name, kept) if scatters else total

    whole = index_of(axes), target.shape
    is_stored = isinstance(total, Load) and (total.indices, total.buffer.shape) == whole
    result = total.buffer if is_stored else tabulate(name, axes, total)  # type: ignore[attr-defined]
    lone = gathers[0] if len(found) == 1 and gathers and not gathers[0].loops else None
    support = tuple(c for c in lone.conditions if not is_data(c)) if lone else ()
    return Adjoint(result, masked, (index_of(axes), support))


def gathered(parts: Sequence[Contribution], axes: Sequence[Range]) -> list[Expr]:
    """The terms of an adjoint, all in one formula."""
    pieces = (_searching(piece, axes) for part in parts for piece in inverted(part, axes))
    return [_term(piece, axes, None, ()) for piece in pieces]


def _searching(piece: Piece, axes: Sequence[Range]) -> Piece:
    """A piece that tests its indices from data against the element's, and so needs no scatter."""
    hits = [Compare("eq", index, axes[n].var) for n, index in piece.unsolved.items()]
    return replace(piece, conditions=(*piece.conditions, *hits), unsolved={})


def _term(piece: Piece, axes: Sequence[Range], name: str | None, kept: Sequence[Range]) -> Expr:
    """What a piece adds to an element. With `name`, a sum gets a stage, so that it can be tiled."""
    own = set(index_of(piece.loops))
    outside = [c for c in piece.conditions if own.isdisjoint(c.variables) and not is_data(c)]
    pins = any(isinstance(c, Compare) and c.op == "eq" for c in outside) or _is_rim(outside, axes)
    outside = outside if pins else []
    piece = replace(piece, conditions=tuple(c for c in piece.conditions if c not in outside))
    loops, conditions = _tightened(piece, axes)
    total = summed((*loops, *conditions), piece.value)
    if name and loops:
        used = [axis for axis in axes if axis.var in total.variables or axis in kept]
        unused = set(index_of(axes)).difference(index_of(used))
        tests = [c for c in outside if unused.isdisjoint(c.variables)]
        rest = (c.variables.isdisjoint(index_of(used)) for c in outside if c not in tests)
        # What applies only at a border stays in line, unless its stage can be that border alone.
        if not pins or (unused and all(rest)):
            total = Load(tabulate(name, used, restricted(tests, total)), index_of(used))
    return guarded(outside, total)


def _is_rim(conditions: Sequence[Expr], axes: Sequence[Range]) -> bool:
    """Whether conditions leave just one value to an axis that has others."""
    facts = Facts.of(axes)
    for condition in conditions:
        facts = facts.given(condition)
    ends = ((exact(a.var), exact(a.stop - 1 - a.var)) for a in axes if a.stop is not ONE)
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


def _scattered(
    start: Expr, pieces: Sequence[Piece], axes: Sequence[Range], name: str, kept: Sequence[Range]
) -> Load:
    """The element of a tensor of `start`, to which each piece has been added where its indices say.

    If data choose the last index, an axis on which no index depends goes last in that tensor. A
    write is then a vector, as for the channels of an image that is warped.
    """
    indices = [index for piece in pieces for index in piece.unsolved.values()]
    chosen = {axes[n] for piece in pieces for n in piece.unsolved}
    free = [a for a in axes if a not in chosen and all(a.var not in x.variables for x in indices)]
    last = (
        [a for a in free if a not in kept and a.stop is not ONE][-1:] if axes[-1] in chosen else []
    )
    layout = [*(axis for axis in axes if axis not in last), *last]
    for piece in pieces:
        places = {axes[n]: index for n, index in piece.unsolved.items()}
        first = min(map(layout.index, places))
        loops = (*layout[:first], *piece.loops, *(a for a in layout[first:] if a not in places))
        buffer = Output(name, tuple(axis.stop for axis in layout), start.dtype)
        target = Load(buffer, tuple(places.get(axis, axis.var) for axis in layout))
        # The conditions on indices are repeated where the prover of bounds can see them.
        value = guarded((c for c in piece.conditions if not c.reads), piece.value)
        when = guarded(piece.conditions, TRUE, FALSE)
        own = new_axes(buffer.shape)
        first_value = substitute(start, dict(zip(index_of(layout), index_of(own), strict=True)))
        fill = Fill(own, Load(buffer, index_of(own)), first_value)
        defined(
            buffer,
            Definition("scatter", loops, (Write(target, target + value, when),), (fill,), True),
        )
        start = result = Load(buffer, index_of(layout))
    return result
