"""Compiled graphs in the cache on disk."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tedsl.driver import cache
from tedsl.graph.ir.expr import Function
from tedsl.graph.ir.fingerprint import digest_of
from tedsl.graph.ops.registry import has_users_ops
from tedsl.graph.runtime.region import Region
from tedsl.runtime import Kernel
from tedsl.target import Target, parse_target

T = TypeVar("T")


def cached(
    kind: Any, function: Function, cpu: Target, opt_level: int, log: Any, compile: Callable[[], T]
) -> T:
    """What `compile` makes of a function: a `kind`, which has `as_data` and `from_data`.

    Most of the time of a build goes on passes, schedules and lowering, which this entry spares.
    A function that cannot be keyed is compiled each time, and only its machine code is cached.
    """
    key = _key(kind, function, cpu, opt_level, log)
    if key and (data := cache.get(key)):
        found: T = kind.from_data(data, Kernel.from_data)
        return found
    made: Any = compile()
    # A log that a tuner is writing, or the compiler itself, may have changed during the build.
    if key and (log is None or key == _key(kind, function, cpu, opt_level, log)):
        is_region = isinstance(getattr(made, "run", made), Region)  # A machine caches its regions.
        if is_region and cache.source_is_as_imported():
            cache.put(key, made.as_data())
    return made


def _key(kind: Any, function: Function, cpu: Target, opt_level: int, log: Any) -> str | None:
    if not cache.is_on() or not isinstance(log, str | os.PathLike | None):
        return None
    if has_users_ops(function) or (digest := digest_of(function)) is None:
        return None
    try:
        records = b"" if log is None else Path(log).read_bytes()
    except (OSError, ValueError):
        return None
    # Constants are folded on this CPU, whatever the target is.
    return cache.key_of(kind.__name__, digest, repr((cpu, parse_target(), opt_level, records)))
