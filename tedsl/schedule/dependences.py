"""The pairs of a stage's iterations that touch one element, in the stage's original axes."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

from tedsl import poly
from tedsl.arith import polynomial
from tedsl.ir import (
    TRUE,
    Compare,
    Expr,
    Load,
    Node,
    Range,
    Unary,
    Var,
    any_of,
    new_var,
    rename_bound,
    replace_nodes,
    substitute,
)
from tedsl.lang.definition import Access, Write, accesses, domain, earlier, in_bounds, same
from tedsl.schedule.state import StageState, State, own_reduction, producer

_MOST_PATHS = 200


class Phase(enum.IntEnum):
    """The parts of a stage, in the order in which they run. With no reduction, all is an update."""

    FILL = enum.auto()
    START = enum.auto()
    UPDATE = enum.auto()
    FINISH = enum.auto()


def phases(stage: StageState) -> Iterator[tuple[Phase, Node, tuple[Expr, ...]]]:
    """Each part of a stage's definition, with when it is evaluated and what then holds."""
    definition, inside = stage.definition, domain(stage.definition.axes)
    for fill in definition.fills:
        yield Phase.FILL, fill.value, domain(fill.axes)
    reduction = own_reduction(stage, definition)
    if reduction is None:
        yield from ((Phase.UPDATE, write, inside) for write in definition.writes)
        return
    yield from ((Phase.START, node, inside) for node in (*reduction.init, *reduction.ranges))
    terms = (*inside, *domain(reduction.ranges))
    yield Phase.UPDATE, reduction.where, terms
    for value in (*reduction.sources, *reduction.step):
        yield Phase.UPDATE, value, (*terms, reduction.where)
    hidden = reduction.replace(init=(), ranges=(), where=TRUE, sources=(), step=())
    for write in definition.writes:
        yield Phase.FINISH, replace_nodes(write, {reduction: hidden}), inside


@dataclass(frozen=True)
class Dependence:
    """Under `conditions`, iteration `first` writes `element`, and a later one, `second`, uses it.

    With `commutes`, the two may swap places, but still may not run at once. A recurrence writes
    when its reduction has finished, so there they count only its axes; `early` marks a read
    that comes before that finish.
    """

    first: tuple[Var, ...]
    second: tuple[Var, ...]
    element: Load
    conditions: tuple[Expr, ...]
    reads: bool
    commutes: bool = False
    early: bool = False

    def example(self, *more: Expr) -> str | None:
        """The smallest pair that also satisfies `more`, in words. None if there is none."""
        shown = [*self.first, *self.second, *self.element.indices]
        witness = poly.find_witness([*self.conditions, *more], shown)
        name = self.element.buffer.name
        if witness is None:
            return None
        if not witness.values:
            return f"two iterations may touch one element of {name}: a proof is beyond the budget"
        at = witness.values
        differing = [p for p in zip(self.first, self.second, strict=True) if at[p[0]] != at[p[1]]]
        one, other = (", ".join(f"{p[0].name}={at[p[n]]}" for p in differing) for n in (0, 1))
        element = f"{name}[{', '.join(str(at[index]) for index in self.element.indices)}]"
        on_data = any(index.reads for index in self.element.indices)
        verb = "read" if self.reads else "update" if self.commutes else "write"
        return (
            f"iteration {other} {f'may {verb}' if on_data else f'{verb}s'} {element}, which "
            f"iteration {one} {'writes' if self.reads else f'also {verb}s'}"
        )


def dependences(state: State, stage: StageState) -> list[Dependence]:
    """Every dependence between two iterations of a stage."""
    definition, found = stage.definition, []
    if stage.reduce or definition.kind == "scatter":
        later, pairs = _later(stage.spans)
        target, when = definition.writes[0].target, definition.writes[0].when
        again = substitute(target, later)
        clash = (
            when,
            substitute(when, later),
            in_bounds(target),
            same(target.indices, again.indices),
        )
        conditions = (*pairs, *clash, *_same_data(target, later))
        commutes = definition.commutes or bool(stage.reduce)
        found.append(Dependence((*later,), (*later.values(),), again, conditions, False, commutes))
    if definition.kind in ("recurrence", "scan"):
        later, pairs = _later(definition.axes)
        targets = {write.target.buffer: write for write in definition.writes}
        for access, early in _timed_reads(state, stage):
            load, write = substitute(access.load, later), targets[access.load.buffer]
            # Conditions on data say nothing about a plain index, and are costly for isl.
            plain = not any(index.reads for index in load.indices)
            known = (substitute(x, later) for x in access.conditions if not (plain and x.reads))
            conditions = (*pairs, *known, write.when, same(write.target.indices, load.indices))
            ends = (*later,), (*later.values(),)
            found.append(Dependence(*ends, load, conditions, True, early=early))
    return list(dict.fromkeys(found))


def _later(spans: tuple[Range, ...]) -> tuple[dict[Var, Var], tuple[Expr, ...]]:
    """A second variable for each span, and the conditions that make those a later iteration."""
    later, inside = {span.var: new_var(span.var.name) for span in spans}, domain(spans)
    ordered = earlier((*later,), (*later.values(),))
    return later, (*inside, *(substitute(each, later) for each in inside), ordered)


def _timed_reads(state: State, stage: StageState) -> Iterator[tuple[Access, bool]]:
    """`_own_reads`, each with whether it comes before the finish of the stage's reduction."""
    if not stage.reduce:
        yield from ((access, False) for access in _own_reads(state, stage))
        return
    for phase, root, known in phases(stage):
        value = root.value if isinstance(root, Write) else root
        for access in accesses(value, lambda load: load.buffer in stage.op.buffers, known):
            yield access, phase is not Phase.FINISH


def _same_data(target: Load, later: dict[Var, Var]) -> Iterator[Expr]:
    """Data read at equal indices is equal."""
    for index in target.indices:
        for atom in polynomial(index).atoms():
            if atom.reads:
                used = tuple(var for var in later if var in atom.variables)
                moved = Unary("not", same(used, tuple(later[var] for var in used)))
                yield any_of(moved, Compare("eq", atom, substitute(atom, later)))


def _own_reads(state: State, stage: StageState) -> Iterator[Access]:
    """A recurrence's reads of itself, or a scan's reads of its states through all of its steps."""

    def wanted(load: Load) -> bool:
        source = state.stages.get(producer(load.buffer))
        return source is not None and stage.op in (source.op, source.scan)

    pending = [
        access
        for write in stage.definition.writes
        for access in accesses(write.value, wanted, (write.when,))
    ]
    for _ in range(_MOST_PATHS):
        if not pending:
            return
        access = pending.pop(0)
        step = state.stages[producer(access.load.buffer)]
        if step is stage:
            yield access
        elif step.definition.kind == "compute":
            axes = (axis.var for axis in step.definition.axes)
            at = dict(zip(axes, access.load.indices, strict=True))
            for value in step.definition.values:
                pending += accesses(substitute(rename_bound(value), at), wanted, access.conditions)
        else:
            break
    # What is too tangled to follow may read any earlier step.
    for buffer in stage.op.buffers:
        index = tuple(new_var("any") for _ in buffer.shape)
        yield Access(Load(buffer, index), (Compare("lt", index[0], stage.definition.axes[0].var),))


def independent_axes(state: State, stage: StageState) -> set[Var]:
    """The axes along which a recurrence or scan never looks, so that a part can be computed alone.

    A scan's reads of its first steps count too, though they depend on no iteration.
    """
    axes = stage.definition.axes
    free = dict(enumerate(axis.var for axis in axes))
    for access in _own_reads(state, stage):
        for n, var in list(free.items()):
            moves = Compare("ne", access.load.indices[n], var)
            if moves.a is not var and poly.is_possible([*domain(axes), *access.conditions, moves]):
                del free[n]
    return set(free.values())


def looks_ahead(state: State, stage: StageState, dimension: int) -> bool:
    """Whether a recurrence may read an element that lies further along a dimension."""
    axes = stage.definition.axes
    return any(
        poly.is_possible(
            [*domain(axes), *access.conditions, Compare("lt", axes[dimension].var, at)]
        )
        for access in _own_reads(state, stage)
        for at in [access.load.indices[dimension]]
    )


def reach(state: State, stage: StageState, dimension: int) -> int | None:
    """How far back along a dimension a recurrence or scan reads, if there is a limit."""
    axes, found = stage.definition.axes, 0
    for access in _own_reads(state, stage):
        distance = axes[dimension].var - access.load.indices[dimension]
        if (most := poly.maximum(distance, [*domain(axes), *access.conditions])) is None:
            return None
        found = max(found, most)
    return found
