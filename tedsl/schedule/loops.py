"""From a stage's splits, fuses and skews to its loops' extents and its axes' values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tedsl.arith import Facts, cancel, exact, highest, lowest, simplify
from tedsl.arith.polynomial import magnitude
from tedsl.ir import (
    ONE,
    ZERO,
    Binary,
    Cast,
    Checked,
    Compare,
    Const,
    Expr,
    Failure,
    Range,
    Var,
    dtypes,
    new_var,
    substitute,
    within,
)
from tedsl.schedule.state import Fuse, RefusalError, Skew, Split, StageState

MOST_UNROLLED = 1024
MOST_LANES = 4096


@dataclass
class Loops:
    """Each loop counts from 0 up to its extent; a point counts only where all guards hold."""

    ranges: list[Range]
    """One for each loop of the stage, with a fresh variable."""
    extents: dict[Var, Expr]
    """Those of the axes."""
    values: dict[Var, Expr]
    """The axes in terms of the loops."""
    guards: list[Expr]
    reduce_guards: list[Expr]


def count(start: Expr, stop: Expr) -> Expr:
    """How many values a range has. Written so, it cannot wrap for an empty range read from data."""
    return simplify(Binary("max", stop, start) - start)


def rectangular_ranges(stage: StageState) -> dict[Var, Range]:
    """The reduction's ranges that cannot be loop bounds as they are, each widened to a box.

    That happens when a bound uses an axis whose loops are not all further out.
    """
    facts, widened = Facts(), {}
    for span in stage.spans:
        needs = {v for v in span.start.variables | span.stop.variables if v.kind == "index"}
        first = stage.loops.index(stage.family(span.var)[0]) if needs else 0
        late = [loop for loop in stage.family(*needs) if stage.loops.index(loop) >= first]
        if late:
            low = lowest(exact(span.start), set(facts.loops), facts)
            high = highest(exact(span.stop), set(facts.loops), facts)
            on_data = any(e.reads for pair in (span.children, *facts.loops.values()) for e in pair)
            if low is None or high is None or on_data:
                raise RefusalError(
                    f"the bounds of {span.var.name}, {span.start} and {span.stop}, are known only "
                    f"inside the loop {late[-1].name}",
                    f"keep the loops of {span.var.name} inside {late[-1].name}",
                )
            widened[span.var] = Range(span.var, low.expr(), high.expr())
        facts = facts.inside(span.var, span.start, span.stop)
    return widened


def extents_of(stage: StageState, given: Mapping[Var, Expr]) -> dict[Var, Expr]:
    """The extent of each loop and of all that it was made from, `given` those of the axes."""
    extents = {**dict.fromkeys(stage.units, ONE), **given}
    for relation in stage.relations:
        match relation:
            case Split(parent, outer, inner, Expr() as size):
                extents[outer], extents[inner] = _split_by_size(extents[parent], size)
            case Split(parent, outer, inner, int() as number, counts_inner):
                total = extents[parent]
                if isinstance(total, Const):
                    number = max(1, min(number, total.value))
                pair = simplify((total + (number - 1)) // number), Const(number)
                extents[outer], extents[inner] = pair if counts_inner else pair[::-1]
            case Fuse(outer, inner, fused):
                extents[fused] = simplify(extents[outer] * extents[inner])
            case Skew(outer, inner, skewed, factor):
                extents[skewed] = count(ZERO, extents[inner] + (extents[outer] - 1) * abs(factor))
    return extents


def _split_by_size(total: Expr, size: Expr) -> tuple[Expr, Expr]:
    """Only a factor of the whole may be 0 or less, since then there is nothing to cover."""
    if Facts().nonnegative(exact(size)) and (quotient := cancel(total, size)):
        return quotient, size
    size = simplify(Binary("max", size, ONE))
    return simplify((total + size - 1) // size), size


def check_is_size(loop: Var, extent: Expr) -> None:
    """Refuse a loop that cannot become an axis of a tensor."""
    if extent.reads or any(var.kind != "size" for var in extent.variables):
        raise RefusalError(
            f"{loop.name} runs {extent} times, which is not a size for a tensor",
            "split it by a factor, and use the inner loop",
        )


def whole_extents(stage: StageState) -> dict[Var, Expr]:
    """`extents_of`, where the stage is computed whole."""
    return extents_of(stage, {span.var: box_of(span, stage)[1] for span in stage.spans})


def iteration_of(stage: StageState) -> dict[Var, Expr]:
    """The value of each loop in terms of the axes, where the stage is computed whole."""
    widened = rectangular_ranges(stage)
    spans = [widened.get(span.var, span) for span in stage.spans]
    extents = extents_of(stage, {span.var: box_of(span, stage)[1] for span in spans})
    at: dict[Var, Expr] = dict.fromkeys(stage.units, ZERO)
    at.update((span.var, span.var - span.start) for span in spans)
    for relation in stage.relations:
        match relation:
            case Split(parent, outer, inner):
                at[outer], at[inner] = at[parent] // extents[inner], at[parent] % extents[inner]
            case Fuse(outer, inner, fused):
                at[fused] = at[outer] * extents[inner] + at[inner]
            case Skew(outer, inner, skewed, factor):
                at[skewed] = at[inner] + at[outer] * factor + (extents[outer] - 1) * max(-factor, 0)
    return at


def box_of(span: Range, stage: StageState) -> tuple[Expr, Expr]:
    """A range as `(start, extent)`."""
    # The sizes of tensors are checked to be nonnegative before any loop runs.
    if span.start is ZERO and span in stage.definition.axes:
        return ZERO, span.stop
    extent = count(span.start, span.stop)
    on_data = extent.reads or any(var.kind == "data" for var in extent.variables)
    if on_data and magnitude(exact(extent)) >= 2**62:
        # So wide a range would wrap around, here or when it is split, and seem empty.
        fits = Compare("lt", Cast(extent, "uint64"), Const(dtypes.SIZE_LIMIT, "uint64"))
        where = f"in {stage.name}, {span.var.name} would run from "
        message = (where, span.start, " to ", span.stop, ", but a range has under 2**48 values")
        extent = Checked(fits, Failure("BoundsError", message), extent)
    return span.start, extent


def resolve(
    stage: StageState,
    boxes: Mapping[Var, tuple[Expr, Expr]] | None = None,
    given: Sequence[Var] = (),
) -> Loops:
    """The stage's loops over the `(start, extent)` of each axis in `boxes`, and all of the rest.

    The first loops take the variables `given`.
    """
    widened, spans = rectangular_ranges(stage), stage.spans
    boxes = {**{s.var: box_of(widened.get(s.var, s), stage) for s in spans}, **(boxes or {})}
    extents = extents_of(stage, {axis: extent for axis, (_, extent) in boxes.items()})

    # A loop may be an axis too, so it gets a variable of its own before the two are mixed.
    counters = {loop: new_var(loop.name) for loop in stage.loops}
    counters.update(zip(stage.loops, given, strict=False))
    offsets: dict[Var, Expr] = dict(counters)
    guards: list[Expr] = []
    reduce_guards: list[Expr] = []
    for relation in reversed(stage.relations):
        reduces = relation.inner in stage.descendants(*(span.var for span in stage.reduce))
        kept = reduce_guards if reduces else guards
        match relation:
            case Split(parent, outer, inner):
                offsets[parent] = offsets[outer] * extents[inner] + offsets[inner]
                kept.append(Compare("lt", offsets[parent], extents[parent]))
            case Fuse(outer, inner, fused):
                offsets[outer] = offsets[fused] // extents[inner]
                offsets[inner] = offsets[fused] % extents[inner]
            case Skew(outer, inner, skewed, factor):
                shift = offsets[outer] if factor > 0 else extents[outer] - 1 - offsets[outer]
                offsets[inner] = offsets[skewed] - shift * abs(factor)
                kept.append(within(offsets[inner], ZERO, extents[inner]))
    reduce_guards += [within(s.var, s.start, s.stop) for s in spans if s.var in widened]

    # Bounds may use earlier axes, whose values are put in until none is left.
    values = {span.var: boxes[span.var][0] + offsets[span.var] for span in spans}

    def closed(expr: Expr) -> Expr:
        while not expr.variables.isdisjoint(values):
            expr = substitute(expr, values)
        return expr

    return Loops(
        [Range(counters[loop], ZERO, closed(extents[loop])) for loop in stage.loops],
        {axis: closed(extent) for axis, (_, extent) in boxes.items()},
        {axis: closed(value) for axis, value in values.items()},
        [closed(guard) for guard in guards],
        [closed(guard) for guard in reduce_guards],
    )
