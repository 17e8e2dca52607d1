"""`auto`: a schedule for any computation, from its structure alone."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count

from schedules.cpu import planner
from schedules.cpu.candidates import Candidate
from schedules.cpu.preparation import Chooser
from schedules.features import Features
from schedules.spelling import open_reductions
from tedsl import te
from tedsl.lang import Operation
from tedsl.target import Target, parse_target

Outputs = te.Tensor | Operation | Sequence[te.Tensor | Operation]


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

    def note(
        number: Iterator[int], _: Features, ranking: Sequence[Candidate]
    ) -> Sequence[Candidate]:
        stage, kinds = next(number), [(x.tile.axis, x.packing, x.order) for x in ranking]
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


def _scheduled(outputs: Outputs, target: str | Target, choose: Chooser) -> te.Schedule:
    s, machine = te.create_schedule(outputs), parse_target(target)
    open_reductions(s, machine)
    return planner.schedule(s, machine, choose)
