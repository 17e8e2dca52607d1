"""How to time calls so that the figures can be compared.

Idle workers of OpenBLAS and ONNX Runtime spin for up to 0.1 s, and slow whatever runs next. So the
sides take turns in blocks of calls, not in single ones. Before each block the process waits until
it is idle, and then warms up. A side's time is the median over the rounds.
"""

import hashlib
import importlib.util
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import TypeVar

from tedsl.runtime import get_num_threads, set_num_threads
from tedsl.runtime.cuda import driver
from tedsl.tools import BLAS_OVERRIDES, options

K = TypeVar("K")
_GLANCE, _PATIENCE = 0.008, 0.5
_PROBE_SECONDS = 0.04  # Several of the scheduler's time slices.
_LEAST_FREE, _MOST_DEVIATION = 0.8, 0.15

BUSY = "cannot be trusted: the machine was busy, or the rounds disagreed"


@dataclass(frozen=True)
class Method:
    """How many rounds to run, and the seconds of each side's warm-up and timed block in one."""

    rounds: int = 5
    warm_up: float = 0.02
    block: float = 0.02

    def __post_init__(self) -> None:
        options.whole(self.rounds, "rounds", 1)


CAREFUL, QUICK = Method(), Method(3, 0.004, 0.008)


def wait_until_idle() -> None:
    """Sleep until no thread of this process is busy, or until it seems that one always will be."""
    deadline = time.perf_counter() + _PATIENCE
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(_GLANCE)
        if time.process_time() - before < _GLANCE / 4:
            return


def _seconds_per_call(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in repeat(None, count):
        call()
    driver.finish()  # A call on a GPU returns as soon as its work is queued.
    return (time.perf_counter() - start) / count


def time_block(call: Callable[[], object], method: Method = CAREFUL) -> float:
    """The seconds per call in one block, whose length is learnt while warming up."""
    warm, count = time.perf_counter() + method.warm_up, 1
    each = _seconds_per_call(call, count)
    while (left := warm - time.perf_counter()) > 0:
        count = max(1, min(4 * count, int(left / each)))
        each = _seconds_per_call(call, count)
    return _seconds_per_call(call, max(1, round(method.block / each)))


def time_rounds(
    calls: Mapping[K, Callable[[], object]], method: Method = CAREFUL
) -> dict[K, list[float]]:
    """Each side's seconds per call in each round."""
    rounds: dict[K, list[float]] = {side: [] for side in calls}
    for _ in range(method.rounds):
        for side, call in calls.items():
            wait_until_idle()
            rounds[side].append(time_block(call, method))
    return rounds


def time_calls(calls: Mapping[K, Callable[[], object]], method: Method = CAREFUL) -> dict[K, float]:
    """Each side's median seconds per call."""
    return {side: statistics.median(each) for side, each in time_rounds(calls, method).items()}


def _free_share() -> float:
    """The share of a short while in which this thread had a core.

    It repeats one small task, which releases the GIL. Waiting for a core stretches a few of the
    repeats and leaves the others alone. A CPU clock would miss what a hypervisor takes.
    """
    data, marks = bytes(1 << 18), [time.perf_counter()]
    while marks[-1] < marks[0] + _PROBE_SECONDS or len(marks) < 8:
        hashlib.sha512(data)
        marks.append(time.perf_counter())
    repeats = [end - start for start, end in pairwise(marks)]
    return statistics.quantiles(repeats)[0] / statistics.mean(repeats)


def is_trustworthy(sides: Iterable[Sequence[float]]) -> bool:
    """Whether the rounds just timed agree, and each of the present threads has a core to itself.

    One thread that waits for its core stalls all the others, so on a busy machine a parallel
    call can be 30 times slower in every round alike.
    """
    for rounds in sides:
        median = statistics.median(rounds)
        if statistics.median(abs(each - median) for each in rounds) > _MOST_DEVIATION * median:
            return False
    wait_until_idle()
    with ThreadPoolExecutor(threads := get_num_threads()) as pool:
        shares = [pool.submit(_free_share) for _ in range(threads)]
    return min(share.result() for share in shares) >= _LEAST_FREE


def controls_blas() -> bool:
    """Whether NumPy's threads can be set, which takes threadpoolctl."""
    return importlib.util.find_spec("threadpoolctl") is not None


@contextmanager
def equal_threads(count: int | None = None) -> Iterator[int]:
    """Give tedsl, and the BLAS and OpenMP libraries loaded so far, one number of threads."""
    with ExitStack() as undo:
        undo.callback(set_num_threads, get_num_threads())
        set_num_threads(get_num_threads() if count is None else count)
        if controls_blas():
            from threadpoolctl import threadpool_limits

            undo.enter_context(threadpool_limits(get_num_threads()))
        yield get_num_threads()


def blas_in_use() -> str:
    """The BLAS libraries that are loaded, each with the kernel that it chose for this CPU."""
    if not controls_blas():
        return "unknown, on its own number of threads (install tedsl[bench] to see and set both)"
    from threadpoolctl import threadpool_info

    found = [
        f"{each['internal_api']} {each['version']}, {each.get('architecture', 'default')} kernel"
        for each in threadpool_info()
        if each["user_api"] == "blas"
    ]
    return "; ".join(dict.fromkeys(found)) or "the system's"


def warn_of_slow_blas() -> None:
    """Warn the caller's caller if the environment keeps OpenBLAS from choosing its best kernel."""
    for name in BLAS_OVERRIDES:
        if value := os.environ.get(name):
            message = f"{name}={value} can make NumPy's matmul much slower; unset it to compare"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
