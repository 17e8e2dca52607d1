"""`tedsl.bench`: check that functions agree, and then time them side by side."""

import copy
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

from tedsl import graph
from tedsl.driver import build
from tedsl.errors import ArgumentError, DTypeError
from tedsl.schedule import Schedule
from tedsl.schedule.binding import is_for_gpu
from tedsl.tools import options, timing
from tedsl.tools.agreement import arrays_in, require_same
from tedsl.tools.reports import (
    FilePath,
    Report,
    Table,
    counted,
    duration,
    plot_label,
    plotting,
    time_axis,
)


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """The seconds per call of each side in each round. `baseline` names the side `against`."""

    rounds: Mapping[str, Sequence[float]]
    baseline: str | None
    conditions: str
    flops: float | None = None
    is_trustworthy: bool = True

    @property
    def times(self) -> dict[str, float]:
        """Each side's median seconds per call."""
        return {name: statistics.median(each) for name, each in self.rounds.items()}

    @property
    def fastest(self) -> str:
        """The name of the fastest function, leaving out `against`."""
        times = self.times
        return min((name for name in times if name != self.baseline), key=times.__getitem__)

    @property
    def seconds(self) -> float:
        """The time of the function, or of the fastest of several."""
        return self.times[self.fastest]

    @property
    def speedup(self) -> float:
        """How many times as fast that is as `against`, or without one, as the first function."""
        return self._yardstick() / self.seconds

    def _yardstick(self) -> float:
        return self.times[next(iter(self.rounds)) if self.baseline is None else self.baseline]

    def table(self) -> Table:
        times = self.times
        spreads = [(max(r) - min(r)) / times[name] for name, r in self.rounds.items()]
        columns = {
            "": list(times),
            "time": [duration(seconds) for seconds in times.values()],
            "spread": [f"{spread:.0%}" for spread in spreads],
        }
        if self.flops:
            columns["GFLOP/s"] = [f"{self.flops / t / 1e9:.1f}" for t in times.values()]
        if len(times) > 1:
            columns["speedup"] = [f"{self._yardstick() / t:.2f}x" for t in times.values()]
        return Table(list(columns), list(zip(*columns.values(), strict=True)), _notes([self]))

    def plot(self, path: FilePath | None = None) -> Any:
        """A matplotlib figure with a bar for each side's speed, also saved if there is a path."""
        times = self.times
        with plotting(path, (7.5, 1.2 + 0.45 * len(times))) as axes:
            colours = ["0.6" if name == self.baseline else "C0" for name in times]
            speeds = [self._yardstick() / seconds for seconds in times.values()]
            bars = axes.barh([plot_label(name) for name in times], speeds, color=colours)
            axes.bar_label(bars, [duration(seconds) for seconds in times.values()], padding=3)
            axes.invert_yaxis()
            axes.margins(x=0.12)
            axes.set_xlabel("speedup")
        return axes.figure


@dataclass(frozen=True, repr=False)
class Sweep(Report):
    """A `Comparison` for each of `sizes`."""

    sizes: Sequence[Any]
    results: Sequence[Comparison]

    @property
    def seconds(self) -> list[float]:
        return [result.seconds for result in self.results]

    @property
    def speedup(self) -> list[float]:
        return [result.speedup for result in self.results]

    def table(self) -> Table:
        first = self.results[0]
        several = len(first.rounds) > 1
        rows = [
            [str(size), *map(duration, each.times.values()), *[f"{each.speedup:.2f}x"] * several]
            for size, each in zip(self.sizes, self.results, strict=True)
        ]
        return Table(["size", *first.rounds, *["speedup"] * several], rows, _notes(self.results))

    def plot(self, path: FilePath | None = None) -> Any:
        """A matplotlib figure with a line for each side, also saved if there is a path."""
        numeric = all(isinstance(size, Real) and float(size) > 0 for size in self.sizes)
        labels = [plot_label(str(size)) for size in self.sizes]
        first = self.results[0]
        with plotting(path) as axes:
            for name in first.rounds:
                heights = [
                    each.flops / each.times[name] / 1e9 if each.flops else each.times[name]
                    for each in self.results
                ]
                style = {"color": "0.4", "linestyle": "--"} if name == first.baseline else {}
                places = self.sizes if numeric else labels
                axes.plot(places, heights, marker="o", label=plot_label(name), **style)
            if numeric:
                axes.set_xscale("log")
                step = len(labels) // 13 + 1
                axes.set_xticks(self.sizes[::step], labels[::step])
                axes.set_xticks([], minor=True)
            if first.flops:
                axes.set(ylabel="GFLOP/s", ylim=(0, None))
            else:
                time_axis(axes)
            axes.set_xlabel("size")
            axes.legend(frameon=False)
        return axes.figure


def _notes(results: Sequence[Comparison]) -> list[str]:
    is_trustworthy = all(result.is_trustworthy for result in results)
    return [results[0].conditions, *([] if is_trustworthy else [f"These figures {timing.BUSY}"])]


def bench(
    fn: Any,
    *arrays: Any,
    against: Callable[..., Any] | None = None,
    args: Sequence[Any] | None = None,
    sizes: Iterable[Any] | None = None,
    flops: Any = None,
    threads: int | None = None,
    rounds: int = 5,
    tolerance: float | None = None,
) -> Any:
    """Time `fn(*arrays)`, and beside it `against(*arrays)`. Raise if their results differ.

    `fn` may also be a dict from names to functions, or a list of functions. A schedule may stand
    for a function, if `args` lists its kernel's arguments. With `sizes`, the arrays are replaced
    by one function that makes them for a size. `flops` adds GFLOP/s: a number, or a function of
    the size. Every side gets `threads` threads. The result prints as a table, has `.seconds` and
    `.speedup`, and draws itself with `.plot()`.

    >>> import numpy as np, tedsl, topi
    >>> result = tedsl.bench(tedsl.jit(topi.exp), np.ones(1000, "float32"), against=np.exp)
    >>> list(result.times), result.speedup > 0
    (['exp', 'numpy.exp'], True)
    """
    options.check_amount(tolerance, "tolerance")
    method, sides = timing.Method(rounds), _sides(fn, args)
    baseline = None
    if against is not None:
        baseline = _unused(_name_of(against), sides)
        sides[baseline] = _runnable(against, args)
        timing.warn_of_slow_blas()

    def compare(given: Sequence[Any], work: Any) -> Comparison:
        options.check_amount(work, "flops")
        if len(sides) > 1:
            results = {name: _result_of(side, given) for name, side in sides.items()}
            require_same(results, baseline or next(iter(sides)), tolerance)
        else:
            _result_of(next(iter(sides.values())), given)  # A first call may compile.
        with timing.equal_threads(threads) as count:
            times = timing.time_rounds({n: partial(f, *given) for n, f in sides.items()}, method)
            is_trustworthy = timing.is_trustworthy(times.values())
        conditions = f"median of {counted(rounds, 'round')} on {counted(count, 'thread')}"
        blas = f"; BLAS: {timing.blas_in_use()}" if baseline else ""
        work = float(work) if work else None
        return Comparison(times, baseline, conditions + blas, work, is_trustworthy)

    if sizes is None:
        return compare(arrays, flops)
    listed = list(sizes) if isinstance(sizes, Iterable) else []
    if not listed or len(arrays) != 1 or not callable(arrays[0]):
        raise ArgumentError(
            "a sweep takes a list of sizes, and in place of the arrays one function that makes "
            "them, as in bench(fn, lambda n: (np.ones(n), np.ones(n)), sizes=[10, 100])"
        )
    results = []
    for size in listed:
        made = arrays[0](size)
        given = made if isinstance(made, tuple | list) else [made]
        results.append(compare(given, flops(size) if callable(flops) else flops))
    return Sweep(listed, results)


def _result_of(function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
    """What a call on copies of the arrays returns, or if nothing, what it leaves in them."""
    copies = copy.deepcopy(arrays)
    result = function(*copies)
    if isinstance(result, Mapping):
        return {key: arrays_in(part) for key, part in result.items()}
    return arrays_in(copies if result is None else result)


def _sides(fn: Any, args: Sequence[Any] | None) -> dict[str, Callable[..., Any]]:
    if isinstance(fn, Mapping):
        named = [(str(name), each) for name, each in fn.items()]
    else:
        named = [(_name_of(f), f) for f in (fn if isinstance(fn, list | tuple) else [fn])]
    if not named:
        raise ArgumentError("bench needs at least one function to time")
    sides: dict[str, Callable[..., Any]] = {}
    for name, each in named:
        sides[_unused(name, sides)] = _runnable(each, args)
    return sides


def _runnable(fn: Any, args: Sequence[Any] | None) -> Callable[..., Any]:
    if isinstance(fn, graph.Expr | graph.Module):
        raise DTypeError("to time a graph, give it to graph.build first")
    if callable(fn):
        return fn
    if not isinstance(fn, Schedule):
        raise DTypeError(f"bench times functions and schedules, but got {type(fn).__name__}")
    if args is None:
        raise ArgumentError("to time a schedule, list its kernel's arguments: args=[A, B, C]")
    return build(fn, args, "cuda" if is_for_gpu(fn._state) else "llvm")


def _name_of(fn: Any) -> str:
    name = getattr(fn, "__name__", None) or getattr(fn, "name", None) or type(fn).__name__.lower()
    home = str(getattr(fn, "__module__", type(fn).__module__)).partition(".")[0]
    return f"{home}.{name}" if home in ("numpy", "scipy", "torch") else str(name).strip("<>")


def _unused(name: str, taken: Mapping[str, Any]) -> str:
    options = (name, *(f"{name} {n}" for n in range(2, len(taken) + 2)))
    return next(option for option in options if option not in taken)
