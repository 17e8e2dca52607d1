"""`tedsl.profile`: where the time goes, and how far each part is from this machine's limits."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tedsl.runtime import Kernel, get_num_threads
from tedsl.tools import roofline, timing
from tedsl.tools.probes import Part, Probe, long_inner_stages, probed
from tedsl.tools.reports import (
    FilePath,
    Report,
    Table,
    amount,
    counted,
    duration,
    plot_label,
    plotting,
    quantity,
)
from tedsl.tracing.jit import Jit
from tedsl.tracing.signatures import arrays_among

_MOST_LABELS = 10


@dataclass(frozen=True)
class StageTime:
    """A stage of a kernel, or all `calls` of one fused group of a graph.

    `bytes` is what it must read and write at the least, and `roofline` is the share of its time
    that its arithmetic or those bytes would take at this machine's limit. The stages `inside` run
    in its loops, so their time and FLOPs are part of its own.
    """

    name: str
    seconds: float
    flops: float
    bytes: float = 0
    roofline: float = 0
    limit: str = ""
    calls: int = 1
    shape: str = ""
    is_guess: bool = False
    inside: Sequence["StageTime"] = ()
    integer_ops: float = 0

    @property
    def operations(self) -> float:
        return self.flops + self.integer_ops


@dataclass(frozen=True, repr=False)
class Profile(Report):
    """The `stages` of a call that takes `seconds` in all."""

    stages: Sequence[StageTime]
    seconds: float
    threads: int
    peak: float

    @property
    def flops(self) -> float:
        return sum(stage.flops for stage in self.stages)

    @property
    def integer_ops(self) -> float:
        return sum(stage.integer_ops for stage in self.stages)

    def by_time(self) -> "Profile":
        """This profile with the longest stages first."""
        return replace(self, stages=sorted(self.stages, key=lambda stage: -stage.seconds))

    def table(self) -> Table:
        def cells(stage: StageTime, indent: str = "") -> list[str]:
            about, seconds = "~" * stage.is_guess, max(stage.seconds, 1e-9)
            integers = (
                about + quantity(stage.integer_ops),
                f"{stage.integer_ops / seconds / 1e9:.1f}",
            )
            return [
                indent + stage.name,
                *[stage.shape, str(stage.calls)] * is_graph,
                duration(stage.seconds),
                f"{stage.seconds / self.seconds:.0%}",
                about + quantity(stage.flops),
                f"{stage.flops / seconds / 1e9:.1f}",
                *(integers if self.integer_ops else ()),
                about + amount(stage.bytes) if stage.limit else "",
                f"{stage.bytes / seconds / 1e9:.1f}" if stage.limit else "",
                f"{stage.roofline:.0%}" if stage.limit else "",
                stage.limit,
            ]

        is_graph = any(stage.shape for stage in self.stages)
        rows = []
        for stage in self.stages:
            rows += [cells(stage), *(cells(inner, "  of which ") for inner in stage.inside)]
        headers = ["group", "output", "calls"] if is_graph else ["stage"]
        headers += ["time", "share", "FLOPs", "GFLOP/s"]
        headers += ["int ops", "GOP/s"] if self.integer_ops else []
        headers += ["bytes", "GB/s", "roofline", "limit"]
        between = max(0, 1 - sum(stage.seconds for stage in self.stages) / self.seconds)
        notes = [
            f"{duration(self.seconds)} a call on {counted(self.threads, 'thread')}, "
            f"{between:.0%} of it outside these; {self.flops / self.seconds / 1e9:.1f} GFLOP/s "
            f"of a peak of {self.peak / 1e9:.0f}"
        ]
        if any(stage.is_guess for stage in self.stages):
            notes.append("~ depends on data: such a loop is counted once, and a branch as taken")
        return Table(headers, rows, notes, 1 + is_graph)

    def plot(self, path: FilePath | None = None) -> Any:
        """The roofline as a matplotlib figure, also saved if there is a path.

        Each stage that does arithmetic is a dot, whose area is its share of the time.
        """
        shown = [s for s in self.by_time().stages if s.operations and s.bytes and s.seconds]
        xs = [stage.operations / stage.bytes for stage in shown]
        ys = [stage.operations / stage.seconds / 1e9 for stage in shown]
        with timing.equal_threads(self.threads):
            slopes = {level: speed / 1e9 for level, speed in roofline.bandwidths().items()}
        peak, left = self.peak / 1e9, min([0.1, *xs]) / 2
        right = 2 * max([2 * peak / min(slopes.values()), *xs])
        with plotting(path, (9, 4.8)) as axes:
            for (level, slope), style in zip(slopes.items(), (":", "-.", "--", "-"), strict=True):
                label = f"{level}, {slope:.0f} GB/s"
                roof = [left, peak / slope, right], [left * slope, peak, peak]
                axes.plot(*roof, style, color="0.45", linewidth=1, label=label)
            axes.annotate(f"peak, {peak:.0f} GFLOP/s", (right, peak * 1.08), ha="right", size=9)
            for n, (stage, x, y) in enumerate(zip(shown, xs, ys, strict=True)):
                share, named = stage.seconds / self.seconds, n < _MOST_LABELS
                name = stage.name if len(stage.name) < 36 else stage.name[:32] + "..."
                label = (
                    plot_label(f"{name} {stage.shape}".strip() + f" ({share:.0%})") if named else ""
                )
                colour = f"C{n}" if named else "0.7"
                axes.scatter(x, y, 15 + 400 * share, colour, alpha=0.8, label=label, zorder=3)
            axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(None, 2 * peak))
            axes.set(
                xlabel="FLOPs per byte", ylabel=f"GFLOP/s on {counted(self.threads, 'thread')}"
            )
            axes.xaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_major_formatter("{x:g}")
            legend = axes.figure.legend(frameon=False, loc="outside right upper", fontsize=8)
            for dot in legend.legend_handles[len(slopes) :]:
                dot.set_sizes([30])
        return axes.figure


def profile(fn: Any, /, *arrays: Any, **named: Any) -> Profile:
    """Time each stage of a kernel or jit function, or each fused group of a built graph.

    The arguments are those of a call, which is repeated on a copy that is compiled with timers.
    The result prints as a table, and draws the roofline with `.plot()`.

    >>> import numpy as np, tedsl, topi
    >>> x = np.ones((64, 64), "float32")
    >>> tedsl.profile(tedsl.jit(topi.matmul), x, x).flops == 2 * 64**3
    True
    """
    if isinstance(fn, Jit):
        named.pop("out", None)
        fn, arrays, named = fn.kernel(*arrays, **named), tuple(arrays_among((arrays, named))), {}
    twin, probes = probed(fn)
    fn(*arrays, **named)  # A wrong argument is explained in the terms of the original.
    seconds, times = measure(partial(twin, *arrays, **named), probes)
    stages = [_stage(part, each) for part, each in times.items() if part.calls]
    if isinstance(fn, Kernel) and (nested := long_inner_stages(fn, arrays)):
        stages = _with_inner_stages(stages, Probe(fn, nested=nested), arrays)
    dtype = _main_dtype([part for probe in probes for part in probe.parts])
    return Profile(stages, seconds, get_num_threads(), roofline.peak(dtype))


def measure(call: Callable[[], Any], probes: Sequence[Probe]) -> tuple[float, dict[Part, float]]:
    """The median seconds of a call, and of each part."""
    for counting in (True, False):
        for probe in probes:
            probe.counting = counting
        call()
    timing.wait_until_idle()
    count, rounds = max(1, round(timing.CAREFUL.block / timing.time_block(call))), []
    for _ in range(timing.CAREFUL.rounds):
        for probe in probes:
            probe.counters[:] = 0
        start = time.perf_counter_ns()
        for _ in range(count):
            call()
        rounds.append([time.perf_counter_ns() - start, *(n for p in probes for n in p.counters)])
    # The parts come from one round, so that they add up.
    whole, *parts = np.array(sorted(rounds)[len(rounds) // 2]) / count / 1e9
    listed = [part for probe in probes for part in probe.parts]
    return float(whole), dict(zip(listed, map(float, parts), strict=True))


def _main_dtype(parts: Sequence[Part]) -> str:
    wide = sum(part.cost.flops["float64"] for part in parts)
    return "float64" if 2 * wide > sum(sum(p.cost.flops.values()) for p in parts) else "float32"


def _stage(part: Part, seconds: float) -> StageTime:
    cost, flops = part.cost, sum(part.cost.flops.values())
    operations = flops + cost.integer_ops
    least = roofline.bound(operations / part.calls, cost.bytes / part.calls, _main_dtype([part]))
    share = part.calls * least.seconds / max(seconds, 1e-9)
    figures = seconds, flops, cost.bytes, share, least.limit
    return StageTime(
        part.name, *figures, round(part.calls), part.shape, cost.is_guess, (), cost.integer_ops
    )


def _with_inner_stages(
    stages: list[StageTime], probe: Probe, arrays: Sequence[Any]
) -> list[StageTime]:
    """Inner timers slow their loops, so they give only shares, in a run apart on one thread."""
    with timing.equal_threads(1):
        times = measure(partial(probe, *arrays), [probe])[1]
    parents, result = [part for part in times if part.calls and not part.parent], []
    for stage, parent in zip(stages, parents, strict=True):
        scale = stage.seconds / max(times[parent], 1e-9)
        inside = [
            StageTime(
                part.name,
                scale * seconds,
                sum(part.cost.flops.values()),
                integer_ops=part.cost.integer_ops,
            )
            for part, seconds in times.items()
            if part.parent is parent
        ]
        result.append(replace(stage, inside=inside))
    return result
