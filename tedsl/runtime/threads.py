"""How many threads run parallel loops, and the Python side of the pool in pool.ll."""

import ctypes
import os
from numbers import Integral

from tedsl import host
from tedsl.errors import ArgumentError, DTypeError
from tedsl.runtime.native import MAX_THREADS, load_support, once, support_texts

# The setting, where 0 is none yet. Once the pool is loaded, this is the pool's own variable.
_threads = ctypes.c_int64(0)


def get_num_threads() -> int:
    """How many threads a parallel loop uses, the calling one among them."""
    if not _threads.value:
        _threads.value = _default()
    return _threads.value


def set_num_threads(count: int) -> None:
    """Run parallel loops on `count` threads from now on, the calling one among them."""
    if not isinstance(count, Integral) or isinstance(count, bool):
        raise DTypeError(f"the number of threads must be an integer, but got {count!r}")
    _threads.value = _in_range(int(count), "the number of threads")


def _in_range(count: int, what: str) -> int:
    if not 1 <= count <= MAX_THREADS:
        raise ArgumentError(f"{what} must be from 1 to {MAX_THREADS}, but got {count}")
    return count


def _default() -> int:
    if setting := os.environ.get("TEDSL_NUM_THREADS", "").strip():
        if not setting.removeprefix("-").isdecimal():
            raise ArgumentError(f"TEDSL_NUM_THREADS must be an integer, but is {setting!r}")
        return _in_range(int(setting), "TEDSL_NUM_THREADS")
    return min(host.usable_cpus(), MAX_THREADS)


@once
def pool() -> dict[str, int]:
    """The addresses in the pool's code. Its threads start at the first parallel loop."""
    global _threads
    get_num_threads()
    found = load_support(support_texts(host.triple(), "pool.ll"), {})
    reset = ctypes.PYFUNCTYPE(None)(found["tedsl_reset_pool"])
    reset()
    os.register_at_fork(after_in_child=reset)
    shared = ctypes.c_int64.from_address(found["tedsl_threads"])
    shared.value, _threads = _threads.value, shared
    return found
