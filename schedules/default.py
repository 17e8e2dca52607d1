"""`auto`: a schedule for any computation, from its structure alone."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any

from schedules.cpu import planner
from schedules.cpu.candidates import Candidate
from schedules.features import Features
from schedules.gpu import costs as gpu_costs
from schedules.gpu import planner as gpu_planner
from schedules.spelling import open_reductions
from tedsl import te
from tedsl.lang import Operation
from tedsl.target import Target, parse_target
from tedsl.target.cuda import Gpu

Outputs = te.Tensor | Operation | Sequence[te.Tensor | Operation]
Ranking = Sequence[Any]
"""A stage's candidates, of the target's own class. Each has its `cycles`."""
Chooser = Callable[[Features, Ranking], Ranking]


def auto(outputs: Outputs, target: str | Target = "llvm") -> te.Schedule:
    """A fast schedule for these tensors on a target. It can be printed, and edited further.

    >>> import schedules, topi
    >>> from tedsl import te
    >>> s = schedules.auto(topi.nn.softmax(te.placeholder((64, 1000), name="x")))
    >>> "vectorize" in s.as_python()
    True
    """
    return _scheduled(outputs, target, lambda features, ranking: ranking)


def alternatives(outputs: Outputs, target: str | Target = "llvm") -> Iterator[te.Schedule]:
    """The schedules that the cost model ranks next after `auto`'s, each for one other candidate.

    Those that put the lanes on another axis, or pack other operands, come first.
    """
    losses: list[tuple[bool, float, int, int]] = []

    def note(number: Iterator[int], _: Features, ranking: Ranking) -> Ranking:
        stage, kinds = next(number), list(map(_kind, ranking))
        for rank, (kind, candidate) in list(enumerate(zip(kinds, ranking, strict=True)))[1:]:
            loss = candidate.cycles / ranking[0].cycles
            losses.append((kind in kinds[:rank], loss / ranking[0].cycles ** 0.25, stage, rank))
        return ranking

    def pick(stage: int, rank: int) -> Chooser:
        number = count()
        return lambda _, ranking: [ranking[rank], *ranking] if next(number) == stage else ranking

    _scheduled(outputs, target, partial(note, count()))
    for _, _, stage, rank in sorted(losses):
        yield _scheduled(outputs, target, pick(stage, rank))


def _kind(candidate: Candidate | gpu_costs.Candidate) -> object:
    if isinstance(candidate, Candidate):
        return candidate.tile.axis, candidate.packing, candidate.order
    return candidate.kind


def _scheduled(outputs: Outputs, target: str | Target, choose: Chooser) -> te.Schedule:
    s, machine = te.create_schedule(outputs), parse_target(target)
    open_reductions(s, machine)
    return (gpu_planner if isinstance(machine, Gpu) else planner).schedule(s, machine, choose)
