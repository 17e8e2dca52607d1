"""`tedsl bench`: the suite on the default schedules, beside NumPy."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tedsl.cli.suite.rows import Row
from tedsl.target import parse_target
from tedsl.tools import roofline, timing
from tedsl.tools.agreement import require_same
from tedsl.tools.reports import Report, Table, counted, duration


@dataclass(frozen=True)
class Lap:
    """One row on one number of threads."""

    name: str
    threads: int
    seconds: float
    numpy_seconds: float
    flops: int
    bound: roofline.Bound

    @property
    def ratio(self) -> float:
        return self.numpy_seconds / self.seconds


def run_row(row: Row, threads: Sequence[int], method: timing.Method, target: str) -> list[Lap]:
    """Check a row against NumPy and time both, on each number of threads."""
    work, laps = row.workload(), []
    calls = {row.name: work.call_of(work.compiled(target)), "NumPy": work.numpy_call()}
    for count in threads:
        with timing.equal_threads(count):
            require_same({side: work.result_of(call) for side, call in calls.items()}, "NumPy")
            ours, numpys = timing.time_calls(calls, method).values()
            bound = roofline.bound(work.flops, work.bytes, work.dtype)
        laps.append(Lap(row.name, count, ours, numpys, work.flops, bound))
    return laps


@dataclass(frozen=True, repr=False)
class Race(Report):
    laps: Sequence[Lap]

    def table(self) -> Table:
        rows = [
            [
                lap.name,
                str(lap.threads),
                duration(lap.seconds),
                f"{lap.flops / lap.seconds / 1e9:.1f}" if lap.flops else "",
                f"{lap.bound.seconds / lap.seconds:.0%}",
                duration(lap.numpy_seconds),
                f"{lap.ratio:.2f}x",
            ]
            for lap in sorted(self.laps, key=lambda lap: lap.threads)
        ]
        notes = []
        for count in sorted({lap.threads for lap in self.laps}):
            mean = statistics.geometric_mean(x.ratio for x in self.laps if x.threads == count)
            notes.append(f"{counted(count, 'thread')}: {mean:.2f} times NumPy, as a geometric mean")
        notes.append(f"CPU: {parse_target().name}; BLAS: {timing.blas_in_use()}")
        headers = ["workload", "threads", "time", "GFLOP/s", "roofline", "NumPy", "ratio"]
        return Table(headers, rows, notes)
