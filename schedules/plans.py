"""What was decided for each stage, and the steps that tell a schedule so."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from schedules.features import Features
from schedules.nests import LoopNest, PlannedLoop, Progress
from schedules.sites import LoopLevel
from schedules.stages import StageInfo
from tedsl import te
from tedsl.errors import ScheduleError
from tedsl.ir import Var


@dataclass(eq=False)
class Plan:
    """The loops of one stage, and where they lie."""

    features: Features
    nest: LoopNest
    roles: dict[Var, Var]
    """For each of the stage's axes, that of the nest, which may be another stage's."""
    cycles: float
    path: Sequence[LoopLevel]
    """The sites around it, outermost first."""
    sites: Sequence[LoopLevel]
    """Its own."""
    store: LoopLevel | None = None
    """Where its window is kept, if that slides."""
    leader: Plan | None = None
    """The stage with which it shares its loops."""
    prefetches: list[tuple[te.Tensor, PlannedLoop, int]] = field(default_factory=list)
    _progress: Progress | None = None

    @property
    def stage(self) -> StageInfo:
        return self.features.stage

    def arrange(self, s: te.Schedule) -> None:
        """Take those steps on the stage's own loops that are not taken yet."""
        if self._progress is None:
            own = {axis.span.var: axis for axis in (*self.stage.axes, *self.stage.reduce)}
            self._progress = self.nest.start({role: own[var] for var, role in self.roles.items()})
        self.nest.apply(s[self.stage.tensor], self._progress)

    def axis(self, loop: PlannedLoop | None) -> te.Axis:
        """The stage's axis that a loop of the nest became."""
        if not (self._progress and loop and loop in self._progress.axes):
            raise ScheduleError(f"{self.stage.op.name} has no such loop")
        return self._progress.axes[loop]


def take_steps(s: te.Schedule, plans: Sequence[Plan]) -> None:
    """`plans` has readers first. The plans are estimates: whatever is refused is left out."""
    hosts = {plan.stage: plan for plan in plans}
    for plan in plans:
        with suppress(ScheduleError):
            plan.arrange(s)
    for plan in plans:
        stage = s[plan.stage.tensor]
        if plan.leader:
            with suppress(ScheduleError):
                stage.compute_with(
                    s[plan.leader.stage.tensor], plan.leader.axis(plan.nest.inner_site)
                )
        for site in reversed(plan.path):
            with suppress(ScheduleError):
                stage.compute_at(s[site.host.tensor], hosts[site.host].axis(site.loop))
                break
        if store := plan.store:
            with suppress(ScheduleError):
                stage.store_at(s[store.host.tensor], hosts[store.host].axis(store.loop))
        for tensor, loop, ahead in plan.prefetches:
            with suppress(ScheduleError):
                stage.prefetch(tensor, plan.axis(loop), ahead)
