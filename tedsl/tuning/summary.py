"""What a search found."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from schedules.records import Record
from tedsl import te
from tedsl.ir.printer import highlighted
from tedsl.tools.reports import FilePath, Report, Table, counted, duration, plotting, time_axis


@dataclass(frozen=True, repr=False)
class Tuning(Report):
    """The winning `schedule` and its time beside the default's, both measured after the search.

    The first `resumed` of the `trials` were already in the log.
    """

    name: str
    schedule: te.Schedule
    choices: Mapping[str, str] | None
    seconds: float
    default_seconds: float
    trials: Sequence[Record]
    resumed: int

    @property
    def speedup(self) -> float:
        return self.default_seconds / self.seconds

    def as_python(self) -> str:
        """The source of a function to give to `tedsl.jit` as its `schedule`."""
        lines = self.schedule.as_python().splitlines()
        parameter = lines[0].removeprefix("s = te.create_schedule(").removesuffix(")")
        if len(self.schedule.outputs) > 1 or self.schedule.outputs[0].num_outputs > 1:
            firsts = "(op.output(0) for op in te.create_schedule(outputs).outputs)"
            lines, parameter = [f"[{parameter.strip('[]')}] = {firsts}", *lines], "outputs"
        return "\n    ".join([f"def schedule({parameter}):", *lines, "return s"])

    def table(self) -> Table:
        rows = [
            ["default", duration(self.default_seconds), "1.00x"],
            ["tuned", duration(self.seconds), f"{self.speedup:.2f}x"],
        ]
        failures = Counter(each.error.partition(":")[0] for each in self.trials if each.error)
        counts = [
            counted(len(self.trials), "trial"),
            *[f"{self.resumed} from the log"] * (self.resumed > 0),
        ]
        notes = [", ".join([*counts, *(f"{n} {how}" for how, n in failures.items())])]
        if self.choices:
            notes.append(", ".join(f"{name}={value}" for name, value in self.choices.items()))
        return Table([self.name, "time", "speedup"], rows, notes)

    def __repr__(self) -> str:
        return f"{self.table().text()}\n\n{self.as_python()}"

    def _repr_html_(self) -> str:
        return self.table().html() + highlighted(self.as_python())

    def plot(self, path: FilePath | None = None) -> Any:
        """A matplotlib figure of each trial's time and the best so far, by model of CPU."""
        with plotting(path) as axes:
            for n, cpu in enumerate(dict.fromkeys(each.cpu for each in self.trials)):
                timed = {
                    x: r.seconds for x, r in enumerate(self.trials, 1) if r.cpu == cpu and r.seconds
                }
                best = [min(t for before, t in timed.items() if before <= x) for x in timed]
                axes.scatter(list(timed), list(timed.values()), 12, f"C{n}", alpha=0.5)
                axes.step(list(timed), best, f"C{n}", where="post", label=f"best on {cpu}")
            axes.axhline(self.default_seconds, color="0.4", linestyle="--", label="default")
            axes.set_xlabel("trial")
            axes.xaxis.get_major_locator().set_params(integer=True)
            time_axis(axes)
            axes.figure.legend(frameon=False, loc="outside upper right", ncols=2)
        return axes.figure
