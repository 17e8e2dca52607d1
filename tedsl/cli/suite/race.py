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
class Measurement:
    """One row on one number of threads."""

    name: str
    threads: int
    seconds: float
    numpy_seconds: float
    flops: int
    bound: roofline.Bound
    is_trustworthy: bool

    @property
    def ratio(self) -> float:
        return self.numpy_seconds / self.seconds


def run_row(
    row: Row, threads: Sequence[int], method: timing.Method, target: str
) -> list[Measurement]:
    """Check a row against NumPy and time both, on each number of threads."""
    work, results = row.workload(), []
    calls = {row.name: work.call_of(work.compiled(target)), "NumPy": work.numpy_call()}
    for count in threads:
        with timing.equal_threads(count):
            require_same({side: work.result_of(call) for side, call in calls.items()}, "NumPy")
            rounds = timing.time_rounds(calls, method).values()
            is_trustworthy = timing.is_trustworthy(rounds)
            bound = roofline.bound(work.flops, work.bytes, work.dtype)
        ours, numpys = map(statistics.median, rounds)
        results.append(
            Measurement(row.name, count, ours, numpys, work.flops, bound, is_trustworthy)
        )
    return results


@dataclass(frozen=True, repr=False)
class SuiteReport(Report):
    results: Sequence[Measurement]

    def table(self) -> Table:
        rows = [
            [
                result.name,
                str(result.threads),
                duration(result.seconds),
                f"{result.flops / result.seconds / 1e9:.1f}" if result.flops else "",
                f"{result.bound.seconds / result.seconds:.0%}",
                duration(result.numpy_seconds),
                f"{'' if result.is_trustworthy else '? '}{result.ratio:.2f}x",
            ]
            for result in sorted(self.results, key=lambda result: result.threads)
        ]
        notes = [self._mean(count) for count in sorted({result.threads for result in self.results})]
        if not all(result.is_trustworthy for result in self.results):
            notes.append(f"? {timing.BUSY}. Such a row is left out of the mean")
        notes.append(f"CPU: {parse_target().name}; BLAS: {timing.blas_in_use()}")
        headers = ["workload", "threads", "time", "GFLOP/s", "roofline", "NumPy", "ratio"]
        return Table(headers, rows, notes)

    def _mean(self, threads: int) -> str:
        results = [result for result in self.results if result.threads == threads]
        if not (ratios := [result.ratio for result in results if result.is_trustworthy]):
            return f"{counted(threads, 'thread')}: no row to take a mean of"
        of = f" of {len(ratios)} of the {len(results)} rows" if len(ratios) < len(results) else ""
        mean = statistics.geometric_mean(ratios)
        return f"{counted(threads, 'thread')}: {mean:.2f} times NumPy, as a geometric mean{of}"
