"""The statistics that a reduction reads: earlier reductions over the same terms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tedsl.arith import Facts, exact, highest, lowest, simplify
from tedsl.ir import (
    Binary,
    Buffer,
    Compare,
    Const,
    Expr,
    Load,
    Node,
    Reduced,
    Reduction,
    Select,
    Unary,
    Var,
    all_of,
    dtypes,
    find,
    loads,
    replace_nodes,
    substitute,
    within,
)
from tedsl.lang import Operation
from tedsl.lang.definition import Write, main_reduction
from tedsl.schedule.inline import inline
from tedsl.schedule.new_stages import guarded
from tedsl.schedule.state import RefusalError, StageState, State, own_reduction, producer


@dataclass(frozen=True, eq=False)
class Link:
    """A stage that reduces one float along one axis, `k`, from `start` to `stop` where `where`."""

    stage: StageState
    reduction: Reduction
    start: Expr
    stop: Expr
    where: Expr
    result: Buffer
    """Stands for the reduction's result, before the rest of the stage's formula uses it."""

    @staticmethod
    def of(stage: StageState) -> "Link":
        reduction = main_reduction(stage.definition)
        if stage.scan or stage.definition.kind != "compute":
            raise RefusalError(f"{stage.name} is a recurrence, or a step of a scan")
        if not reduction or len(reduction.ranges) != 1 or len(reduction.state) != 1:
            raise RefusalError(f"{stage.name} is not a reduction of one value along one axis")
        if not dtypes.is_float(dtype := reduction.state[0].dtype):
            raise RefusalError(f"{stage.name} reduces {dtype}, and only floats can be repaired")
        (span,), facts = reduction.ranges, Facts.of(stage.definition.axes)
        low = lowest(exact(span.start), set(facts.loops), facts)
        high = highest(exact(span.stop), set(facts.loops), facts)
        if span.reads or low is None or high is None:
            raise RefusalError(
                f"the bounds of {span.var.name} are read from data",
                "give the axis its greatest length, and the sum a `where`",
            )
        start, stop = simplify(low.expr()), simplify(high.expr())
        inside = simplify(
            within(span.var, span.start, span.stop), Facts().inside(span.var, start, stop)
        )
        result = Buffer(stage.name, stage.op.buffers[0].shape, dtype)
        return Link(stage, reduction, start, stop, guarded(inside, reduction.where), result)

    @property
    def k(self) -> Var:
        return self.reduction.ranges[0].var

    @property
    def term(self) -> Expr:
        return self.reduction.sources[0]

    @property
    def own(self) -> Load:
        return Load(self.result, tuple(axis.var for axis in self.stage.definition.axes))

    def at(self, element: Load) -> dict[Var, Expr]:
        """The values of the stage's axes for one of its elements."""
        axes = (axis.var for axis in self.stage.definition.axes)
        return dict(zip(axes, element.indices, strict=True))

    @property
    def extremum(self) -> str | None:
        return _extremum(self.reduction)


def _extremum(reduction: Reduction) -> str | None:
    """Which of "max" and "min" a reducer of floats is, whether or not it skips NaN."""
    pair = {*reduction.state, *reduction.operands}
    match reduction.step[0]:
        case Binary("max" | "min" as op, a, b) if {a, b} == pair:
            pass
        case Select(Compare("lt" | "le", a, b), x, y) if {a, b} == {x, y} == pair:
            op = "max" if x is b else "min"
        case _:
            return None
    first, identity = reduction.init[0], -math.inf if op == "max" else math.inf
    return op if isinstance(first, Const) and first.value == identity else None


class ReductionChain:
    """The statistics of one reduction, and formulas with those laid bare.

    A *running* statistic is an extremum that keeps the terms in range, as in `exp(x - max(x))`.
    Each block uses its own. Any other is left out of the terms, and applied once it is complete.
    """

    def __init__(self, state: State, last: Link) -> None:
        self.state, self.last = state, last
        self.links: dict[Buffer, Link] = {}
        """The statistics, by their `result`."""
        self._formulas: dict[Buffer, Write] = {
            write.target.buffer: write
            for stage in state.stages.values()
            if stage.definition.kind == "compute" and not find(Reduction, stage.definition)
            for write in stage.definition.writes
        }
        self._discover()
        self.dependent = self._dependent()
        """The tensors that are statistics, or formulas of them."""
        self._through = {b: w for b, w in self._formulas.items() if b in self.dependent}
        self.empty = {x.result: value for x in self.links.values() if (value := self._empty(x))}
        """For each running statistic, its value in a row with no terms that count."""

    def _discover(self) -> None:
        pending, found = [self.last], dict[Operation, Link]()
        while pending:
            reader = pending.pop()
            data = self._terms_read(reader, {}, reader.k)
            for load in loads(*map(self.expanded, reader.stage.definition.values)):
                op = producer(load.buffer)
                link = None if op in found else self.link_like_last(op)
                if link and reader.k not in load.variables:
                    if data & self._terms_read(link, link.at(load), reader.k):
                        found[op] = link
                        pending.append(link)
        for link in found.values():
            self.links[link.result] = link
            for write in link.stage.definition.writes:
                value = replace_nodes(write.value, {Reduced(link.reduction): link.own})
                self._formulas[write.target.buffer] = write.replace(value=value)

    def link_like_last(self, op: Operation) -> Link | None:
        """A stage as a link, if it reduces over the same range as the last."""
        if op not in self.state.stages or not self.state.stages[op].reduce:
            return None
        try:
            link = Link.of(self.state.stages[op])
        except RefusalError:
            return None
        return link if (link.start, link.stop) == (self.last.start, self.last.stop) else None

    def _terms_read(self, link: Link, at: Mapping[Var, Expr], k: Var) -> set[Load]:
        term = self.expanded(substitute(link.term, {**at, link.k: k}))
        return {load for load in loads(term) if k in load.variables}

    def _dependent(self) -> set[Buffer]:
        found = {b for link in self.links.values() for b in (link.result, *link.stage.op.buffers)}
        for buffer in (b for op in self.state.stages for b in op.buffers if b in self._formulas):
            if any(load.buffer in found for load in loads(self._formulas[buffer].value)):
                found.add(buffer)
        return found

    def _empty(self, link: Link) -> Expr | None:
        if not link.extremum or self.depends(all_of(link.where), link.term):
            return None
        terms = [self.expanded(each.term) for each in (self.last, *self.links.values())]
        powers = [node for node in find(Unary, *terms) if node.op in ("exp", "exp2")]
        if any(load.buffer is link.result for load in loads(*powers)):
            return link.reduction.init[0]
        match link.extremum, self.expanded(link.term):
            case "max", Unary("abs"):
                return Const(0.0, link.result.dtype)
        return None

    def depends(self, *roots: Node) -> bool:
        """Whether something reads a statistic."""
        return any(load.buffer in self.dependent for load in loads(*roots))

    def running(self, root: Node) -> list[Load]:
        """The running statistics that an opened formula reads."""
        return [load for load in loads(root) if load.buffer in self.empty]

    def opened(self, root: Expr) -> Expr:
        """A formula in terms of the statistics' results, and of tensors that need none."""
        return simplify(inline(root, self._through))

    def expanded(self, root: Expr) -> Expr:
        """`opened`, with every other element-wise stage written out too."""
        return simplify(inline(root, self._formulas))

    def is_empty(self, statistic: Expr, link: Link) -> Expr:
        """Whether a value of a running statistic is that of a row with no terms that count."""
        ends: Sequence[Expr] = (statistic, self.empty[link.result])
        return Compare("le", *(ends if link.extremum == "max" else ends[::-1]))


def can_stream(state: State, stage: StageState) -> bool:
    """Whether a stage is a reduction that reads a running statistic. `stream` may still refuse."""
    others = (own_reduction(x, x.definition) for x in state.stages.values() if x is not stage)
    if not stage.reduce or not any(x and _extremum(x) for x in others):
        return False
    try:
        return bool(ReductionChain(state, Link.of(stage)).empty)
    except RefusalError:
        return False
