"""Compiled graphs in the cache on disk."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tedsl.driver import cache
from tedsl.graph.backend.compiling import Options
from tedsl.graph.ir.expr import Function
from tedsl.graph.ir.fingerprint import digest_of
from tedsl.graph.ops.registry import has_users_ops
from tedsl.graph.runtime.executable import Executable
from tedsl.graph.runtime.region import Region
from tedsl.runtime.stored import kernel_from_data
from tedsl.target import parse_target

T = TypeVar("T", Executable, Region)


def cached(kind: type[T], function: Function, options: Options, compile: Callable[[], T]) -> T:
    """What `compile` makes of a function, which is a `kind`.

    This entry spares the passes and the folding of weights. A function that cannot be keyed goes
    through those each time, and only its groups are cached.
    """
    key = _key(kind, function, options)
    if key and (data := cache.get(key)):
        return kind.from_data(data, kernel_from_data)
    made = compile()
    # A log that a tuner is writing, or the compiler itself, may have changed during the build.
    if key and (options.log is None or key == _key(kind, function, options)):
        is_region = isinstance(getattr(made, "run", made), Region)  # A machine caches its regions.
        if is_region and cache.source_is_as_imported():
            cache.put(key, made.as_data())
    return made


def _key(kind: type, function: Function, options: Options) -> str | None:
    log = options.log
    if not cache.is_on() or options.groups is not None:
        return None
    if not isinstance(log, str | os.PathLike | None):
        return None
    if has_users_ops(function) or (digest := digest_of(function)) is None:
        return None
    try:
        records = b"" if log is None else Path(log).read_bytes()
    except (OSError, ValueError):
        return None
    # Constants are folded on this CPU, whatever the target is.
    settings = options.target, parse_target(), options.opt_level, records
    return cache.key_of(kind.__name__, digest, repr(settings))
