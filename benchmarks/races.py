"""A kernel beside its peers, and the command that checks and times a list of them on one thread."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

import tedsl
from tedsl import te
from tedsl.tools import timing
from tedsl.tools.agreement import require_same
from tedsl.tools.reports import duration

Function = Callable[..., object]
Scheduler = Callable[..., te.Schedule]


@dataclass
class Race:
    """Every side takes `inputs`, and returns new arrays or updates those numbered in `updated`."""

    define: Function
    """A function of tensors, or if `is_built`, one of arrays."""
    inputs: Sequence[np.ndarray]
    peers: Mapping[str, Function] = field(default_factory=dict)
    dynamic: bool = False
    updated: Sequence[int] = ()
    tolerance: float | None = None
    oracle: Function | None = None
    """If the peers compute something else, as another form of tedsl's may: the right result."""
    is_built: bool = False
    in_mean: bool = True

    def compiled(self, schedule: Scheduler | None = None) -> Function:
        if self.is_built:
            return self.define
        function = tedsl.jit(self.define, schedule, self.dynamic)
        function.kernel(*self.inputs)
        if not self.updated:
            return function

        def update(*arrays: np.ndarray) -> object:
            targets = tuple(arrays[n] for n in self.updated)
            return function(*arrays, out=targets if targets[1:] else targets[0])

        return update

    def check(self, sides: Mapping[str, Function]) -> None:
        """`sides` are tedsl's."""
        judges = {"the oracle": self.oracle} if self.oracle else self.peers
        results = {k: f(*map(np.copy, self.inputs)) for k, f in {**judges, **sides}.items()}
        require_same(results, next(iter(judges)), self.tolerance)

    def seconds(self, sides: Mapping[str, Function], method: timing.Method) -> dict[str, float]:
        calls = {name: partial(function, *self.inputs) for name, function in sides.items()}
        with timing.equal_threads(1):
            return timing.time_calls(calls, method)


Races = Mapping[str, Callable[[], Race]]


def floats(*shape: int, seed: int = 0, dtype: str = "float32") -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(high: int, *shape: int, seed: int = 0, dtype: str = "int32") -> np.ndarray:
    return np.random.default_rng([seed, *shape]).integers(0, high, shape).astype(dtype)


def numba_loops(function: Function) -> Function:
    import numba

    return numba.njit(function, fastmath=True, error_model="numpy")


def in_torch(function: Function) -> Function:
    """A function of PyTorch's tensors as one of arrays."""
    import torch

    torch.set_num_threads(1)
    return lambda *arrays: function(*map(torch.from_numpy, arrays))


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="parts of the names of the rows to run")
    parser.add_argument("--quick", action="store_true", help="time fewer and shorter rounds")
    parser.add_argument("--check", action="store_true", help="check the results, and time nothing")
    parser.add_argument("--json", type=Path, help="write the ratios here")
    return parser


def chosen(races: Races, names: Sequence[str]) -> Races:
    found = {k: make for k, make in races.items() if not names or any(x in k for x in names)}
    return found or sys.exit(f"no such row; there are: {', '.join(races)}")


def run(
    races: Races, options: argparse.Namespace, schedules: Mapping[str, Scheduler] | None = None
) -> None:
    """Print the fastest peer's time over tedsl's for each race, and their geometric mean."""
    ratios, method = {}, timing.QUICK if options.quick else timing.CAREFUL
    print(f"{'':<34}{'tedsl':>10}{'peer':>10}{'ratio':>8}{'compile':>10}")
    for name, make in chosen(races, options.names).items():
        race, start = make(), time.process_time()
        ours = {"tedsl": race.compiled((schedules or {}).get(name))}
        compiling = time.process_time() - start
        race.check(ours)
        if options.check:
            print(f"{name:<34}right", flush=True)
            continue
        seconds = race.seconds({**ours, **race.peers}, method)
        own = seconds.pop("tedsl")
        peer = min(seconds, key=seconds.__getitem__)
        ratio = seconds[peer] / own
        ratios.update({name: ratio} if race.in_mean else {})
        figures = f"{duration(own):>10}{duration(seconds[peer]):>10}{ratio:>7.2f}x"
        print(
            f"{name:<34}{figures}{duration(compiling):>10}  {peer}{'' if race.in_mean else ' *'}",
            flush=True,
        )
    if options.json:
        options.json.write_text(json.dumps(ratios, indent=1) + "\n")
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values())
        print(
            f"{mean:.2f} times the fastest peer, as a geometric mean of {len(ratios)} rows", end=""
        )
        print(f" (none with *); the worst is {worst}, at {ratios[worst]:.2f}")
