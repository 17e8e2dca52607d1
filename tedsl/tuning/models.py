"""Tuning a graph: its fused groups one by one, each with time in proportion to its share."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

import schedules
from schedules.records import computation_key
from tedsl import graph, ir
from tedsl.graph.backend.compiling import Options
from tedsl.graph.backend.groups import Group
from tedsl.graph.driver.building import build_with
from tedsl.graph.ir.module import as_module
from tedsl.lang import Tensor
from tedsl.target import parse_target
from tedsl.tools import timing
from tedsl.tools.agreement import require_same
from tedsl.tools.probes import Part, probed
from tedsl.tools.profile import measure
from tedsl.tools.reports import Report, Table, duration
from tedsl.tuning.problem import Problem, sample
from tedsl.tuning.search import Search, Settings
from tedsl.tuning.spaces import Neighbourhood
from tedsl.tuning.summary import Tuning

_LEAST_SECONDS = 8  # For one group. A shorter search spends most of its time starting and ending.


@dataclass(frozen=True, repr=False)
class GraphTuning(Report):
    """Each group that was tuned, with its share of the time before, and the graph's two times."""

    groups: Sequence[tuple[Tuning, float]]
    seconds: float
    default_seconds: float

    @property
    def speedup(self) -> float:
        return self.default_seconds / self.seconds

    def table(self) -> Table:
        def cells(each: "Tuning | GraphTuning") -> list[str]:
            return [duration(each.default_seconds), duration(each.seconds), f"{each.speedup:.2f}x"]

        rows = [[x.name, f"{share:.0%}", str(len(x.trials)), *cells(x)] for x, share in self.groups]
        rows.append(["the whole graph", "100%", "", *cells(self)])
        return Table(["group", "share", "trials", "default", "tuned", "speedup"], rows)


def _problem(part: Part, group: Group, tolerance: float | None) -> Problem:
    assert part.program
    sizes = {var: int(size) for var, size in part.sizes.items()}
    inputs = [sample(x, sizes) for x in part.program.params if x not in part.program.outputs]
    outputs = [tensor.buffer for tensor in group.outputs]
    params = [x.buffer if isinstance(x, Tensor) else cast(ir.Var, x.raw) for x in group.arguments]
    name = f"{part.name} {part.shape}"
    return Problem(name, outputs, (*params, *outputs), inputs, tolerance)


def _hottest(
    run: graph.Executable, arrays: Sequence[np.ndarray], groups: Mapping[ir.Program, Group]
) -> Iterator[tuple[Part, Group, float]]:
    """Each distinct computation, by its longest use, with its group and share of the time."""
    twin, probes = probed(run)
    whole, times = measure(partial(twin, *arrays), probes)
    alike = defaultdict(list)
    for part in sorted(times, key=times.__getitem__, reverse=True):
        if part.program and part.program in groups:
            group = groups[part.program]
            alike[computation_key(group.outputs)].append((part, group, times[part] / whole))
    totals = [(*uses[0][:2], sum(share for *_, share in uses)) for uses in alike.values()]
    yield from sorted(totals, key=lambda each: -each[2])


def tune_graph(
    mod: graph.Module | graph.Expr,
    arrays: Sequence[np.ndarray],
    seconds: float,
    settings: Settings,
    tolerance: float | None,
) -> graph.Executable:
    """The built graph, whose `tuning` tells what each group gained."""
    deadline = time.monotonic() + seconds
    settings.log.records("")
    settings.log.append()  # A bad log is refused before the long build.
    groups: dict[ir.Program, Group] = {}
    plain = build_with(as_module(mod), Options(parse_target(), groups=groups))
    expected = plain(*arrays)
    deadline -= min(seconds / 4, 1 + time.monotonic() - (deadline - seconds))  # For the last build.
    waiting, done = list(_hottest(plain, arrays, groups)), list[tuple[Tuning, float]]()
    while waiting and ((left := deadline - time.monotonic()) > _LEAST_SECONDS / 2 or not done):
        affordable = waiting[: int(left / _LEAST_SECONDS) + 1]
        part, group, share = waiting.pop(0)
        fair = left * share / (sum(each[2] for each in affordable) or 1)
        problem = _problem(part, group, tolerance)
        space = Neighbourhood(problem, schedules.auto(group.outputs), settings.rng)
        kernel: Any = Search(problem, space, settings).run(
            min(max(fair, _LEAST_SECONDS), max(left, 0))
        )
        done.append((kernel.tuning, share))

    tuned = graph.build(mod, log=settings.log.path or settings.log)
    require_same(
        {"the default graph": expected, "the tuned one": tuned(*arrays)},
        "the default graph",
        tolerance,
    )
    before, after = timing.time_calls(
        {run: partial(run, *arrays) for run in (plain, tuned)}
    ).values()
    best: Any = tuned if after < before else plain
    best.tuning = GraphTuning(done, min(before, after), before)
    return cast(graph.Executable, best)
