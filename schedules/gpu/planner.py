"""The default schedule for a GPU. From readers to producers, each gets its cheapest launch."""

from collections.abc import Callable, Sequence
from functools import cache

from schedules import accuracy
from schedules.features import Features
from schedules.gpu import loops, partials, products, rows, transposes
from schedules.gpu.costs import Candidate
from schedules.gpu.ordered import schedule_ordered
from schedules.stages import StageInfo, analyze
from tedsl import te
from tedsl.ir import Reduction, find
from tedsl.target import Target

Chooser = Callable[[Features, Sequence[Candidate]], Sequence[Candidate]]
"""Given a stage's candidates from the cheapest on, puts first the one to take."""


def schedule(s: te.Schedule, target: Target, choose: Chooser) -> te.Schedule:
    @cache
    def features_of(stage: StageInfo) -> Features:
        return Features(s, stage, target, {}, divisions=())

    @cache
    def candidates(stage: StageInfo) -> list[Candidate]:
        features = features_of(stage)
        return [
            *rows.candidates(s, features, features_of),
            *products.candidates(s, features, features_of),
            *transposes.candidates(s, features),
        ]

    @cache
    def alone(stage: StageInfo) -> float:
        return min(each.cycles for each in candidates(stage) if len(each.members) == 1)

    stages = analyze(s, target)
    reductions = [
        stage for stage in stages if stage.reduce and stage.is_compute and not stage.inlined
    ]
    if sum(partials.cut(s, features_of(stage)) for stage in reductions):
        stages = analyze(s, target)
    for stage in stages:
        if stage.inlined:
            s[stage.tensor].compute_inline()
    placed = {stage for stage in stages if stage.inlined}
    for stage in stages:
        if stage in placed:
            continue
        if not stage.is_compute:
            steps = [x for x in stages if s[x.tensor]._stage.scan is stage.op and not x.inlined]
            schedule_ordered(s, features_of(stage), bool(steps))
            continue
        # A producer that a launch takes in needs none of its own.
        ranking = sorted(candidates(stage), key=lambda x: x.cycles - sum(map(alone, x.members[1:])))
        chosen = choose(features_of(stage), ranking)[0]
        placed.update(members := chosen.apply())
        for producer in dict.fromkeys(x for member in members for x in member.producers):
            is_alone = producer not in placed and set(producer.readers) <= set(members)
            if is_alone and loops.is_light(producer) and _is_in_order(features_of(producer)):
                s[producer.tensor].compute_inline()
                placed.add(producer)
    for face in s.stages:
        if any(map(accuracy.may_be_long, find(Reduction, face._stage.definition))):
            face.sum_in_blocks(accuracy.MOST_TERMS)
    return s


def _is_in_order(features: Features) -> bool:
    """Whether it reads neighbours for neighbours. To redo that is cheaper than a launch."""
    last = features.long_axes[-1:]
    return all(x.stride(var) in (0, 1) for x in features.reads.values() for var in last)
