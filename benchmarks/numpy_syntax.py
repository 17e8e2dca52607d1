"""NumPy programs under `jit` against themselves: `python -m benchmarks.numpy_syntax`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

import tedsl
from benchmarks import races, without_cache
from benchmarks.numpy_programs import PROGRAMS


def race(program: races.Function, dtype: str, *shapes: Sequence[int]) -> races.Race:
    rng = np.random.default_rng(0)
    inputs = [(rng.random(shape) / 2).astype(dtype) for shape in shapes]
    return InPlaceRace(program, inputs, {"NumPy": program})


class InPlaceRace(races.Race):
    def compiled(self, schedule: races.Scheduler | None = None) -> races.Function:
        jitted = tedsl.jit(self.define, inplace=True)
        jitted.kernel(*self.inputs)
        return jitted

    def check(self, sides: dict[str, races.Function]) -> None:
        results = {}
        for name, function in {**self.peers, **sides}.items():
            copies = [x.copy() for x in self.inputs]
            results[name] = function(*copies), copies
        races.require_same(results, "NumPy")

    def seconds(
        self, sides: dict[str, races.Function], method: races.timing.Method
    ) -> dict[str, float]:
        """Each call starts from the same data, which must not decay to subnormals or overflow."""
        written = tedsl.jit(self.define, inplace=True).trace(*self.inputs).written
        starts = {n: self.inputs[n].copy() for n in written}

        def afresh(function: races.Function, *arrays: np.ndarray) -> object:
            for n, start in starts.items():
                arrays[n][...] = start
            return function(*arrays)

        return super().seconds({name: partial(afresh, f) for name, f in sides.items()}, method)


RACES = {program.__name__: partial(race, program, *given) for program, given in PROGRAMS.items()}

if __name__ == "__main__":
    without_cache()
    tedsl.jit(np.exp)(np.ones(1))  # The first row is not to pay for the imports.
    races.run(RACES, races.arguments(__doc__).parse_args())
