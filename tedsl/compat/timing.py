"""What `time_evaluator` gives."""

import timeit
from collections.abc import Callable

import numpy as np


class Timing:
    """The seconds that one call took, in each repeat."""

    def __init__(
        self,
        call: Callable[[], object],
        number: int,
        repeat: int,
        min_ms: float,
        wait: Callable[[], None] = lambda: None,
    ) -> None:
        """`wait` returns when the device has done what it was given."""

        def seconds(count: int) -> float:
            return timeit.timeit(call, number=count) + timeit.timeit(wait, number=1)

        seconds(1)
        while min_ms and seconds(number) < min_ms / 1000:
            number *= 2
        self.results = tuple(seconds(number) / number for _ in range(repeat))
        statistics = (float(f(self.results)) for f in (np.mean, np.median, min, max, np.std))
        self.mean, self.median, self.min, self.max, self.std = statistics

    def __repr__(self) -> str:
        return f"mean {self.mean * 1e3:.4f} ms, std {self.std * 1e3:.4f} ms"
